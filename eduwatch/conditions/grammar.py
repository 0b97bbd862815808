"""Parse expression text into a syntax tree. No input is passed to `eval`."""

import math
from functools import cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from eduwatch.conditions import nodes
from eduwatch.conditions.nodes import LETTER, NAME, Node
from eduwatch.errors import Problem, format_suggestion

MAX_LENGTH = 50_000
MAX_DEPTH = 100
FUNCTIONS = ("weekday", "hour")

# Operators, parentheses and quotes include their typographic and full-width variants.
# Only the keywords ignore case, because case-folding the ranges of LETTER is slow to compile.
_GRAMMAR = rf"""
?disjunction: conjunction (_OR conjunction)*
?conjunction: negation (_AND negation)*
?negation: state | NOT negation
?state: test | test _IS negated (MISSING | FLAG)
?test: sum
    | sum COMPARE sum                                               -> comparison
    | sum negated _IN _OPEN constant (_COMMA constant)* _CLOSE      -> membership
    | sum negated _BETWEEN sum _AND sum                             -> between
    | sum negated _CONTAINS TEXT                                    -> contains
negated: NOT?
?sum: product ((PLUS | MINUS) product)*
?product: signed (TIMES signed)*
?signed: atom | MINUS signed
?atom: literal | name
    | NAME _OPEN name _CLOSE                                        -> call
    | _OPEN disjunction _CLOSE                                      -> parenthesized
?constant: literal | MINUS literal                                  -> signed
literal: NUMBER | TEXT | FLAG
name: NAME | QUOTED

_OR.2: /(?i:or)(?!{LETTER})/
_AND.2: /(?i:and)(?!{LETTER})/
NOT.2: /(?i:not)(?!{LETTER})/
_IS.2: /(?i:is)(?!{LETTER})/
_IN.2: /(?i:in)(?!{LETTER})/
_BETWEEN.2: /(?i:between)(?!{LETTER})/
_CONTAINS.2: /(?i:contains)(?!{LETTER})/
MISSING.2: /(?i:missing|null)(?!{LETTER})/
FLAG.2: /(?i:true|false)(?!{LETTER})/
COMPARE: /<=|>=|<>|!=|==|[<>=≤≥≠]/
PLUS: "+"
MINUS: "-"
TIMES: "*" | "/"
_OPEN: "(" | "（"
_CLOSE: ")" | "）"
_COMMA: "," | "，"
NUMBER: /([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?/
TEXT: /'([^']|'')*'|"([^"]|"")*"|[‘’][^‘’]*[‘’]|[“”][^“”]*[“”]/
QUOTED: /`([^`]|``)*`/
NAME: /{NAME}/
%ignore /\s+/
"""
_OPERATOR_ALIASES = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
_HINTS_BY_CHARACTER = {
    "'\"‘’“”`": "close the quote that opens there",
    "&|!": "write AND, OR or NOT",
    "%": "write the number without a percent sign",
    ",，": "write decimals with a point, and lists as IN (1, 2)",
    "[]{}": "use round brackets",
    ")）": "check the brackets, and that nothing is left out before this one",
    "<>=≤≥≠": "compare two things at a time with = != < <= > or >=, and join comparisons with AND or OR",
}


def parse_tree(text: str) -> Node:
    """Return the root node of `text`. Raise `Problem` if it is invalid, too long or too deeply nested."""
    if len(text) > MAX_LENGTH:
        raise Problem(f"The condition is longer than {MAX_LENGTH:,} characters; split it up.")
    if not text.strip():
        raise Problem("The condition is empty; write one such as mark < 40.")
    try:
        root: Node = _get_parser().parse(text)  # type: ignore[assignment]  # the builder makes it a Node
    except UnexpectedInput as error:
        raise Problem(_format_syntax_error(error, text)) from None
    if any(depth > MAX_DEPTH for _, depth in root.walk()):
        raise Problem(f"The condition is nested more than {MAX_DEPTH} deep; use fewer brackets.")
    return root


@cache
def _get_parser() -> Lark:
    return Lark(_GRAMMAR, start="disjunction", parser="lalr", transformer=_SyntaxTreeBuilder())


def _format_syntax_error(error: UnexpectedInput, text: str) -> str:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        hint = "close the bracket" if "_CLOSE" in (error.accepts or ()) else "complete it"
        return f"The condition ends too soon, at column {len(text.rstrip()) + 1}; {hint}."
    start = error.pos_in_stream or 0
    excerpt = text[start:].split()[0][:20]
    default_hint = (
        "put text in 'quotes', a name with spaces or signs in `backticks`, and AND or OR between tests"
    )
    hint = next(
        (hint for characters, hint in _HINTS_BY_CHARACTER.items() if excerpt[0] in characters), default_hint
    )
    if isinstance(error, UnexpectedToken) and error.token.type in ("TEXT", "QUOTED"):
        hint = "put a comparison such as = before it, or a list in brackets"
    return f"The condition cannot be read at column {start + 1} ({excerpt!r}); {hint}."


def _unquote_token(token: str) -> str:
    return token[1:-1].replace(token[0] * 2, token[0])


@v_args(inline=True)
class _SyntaxTreeBuilder(Transformer[Token, Node]):
    """Builds nodes during parsing. Lark requires each method to be named after its grammar rule."""

    def disjunction(self, *operands: Node) -> Node:
        return nodes.Junction("OR", operands)

    def conjunction(self, *operands: Node) -> Node:
        return nodes.Junction("AND", operands)

    def negation(self, _: Token, operand: Node) -> Node:
        return nodes.Not(operand)

    def negated(self, *keyword: Token) -> bool:
        return bool(keyword)

    def state(self, operand: Node, negated: bool, keyword: Token) -> Node:
        return nodes.Is(
            operand, negated, "MISSING" if keyword.type == "MISSING" else _normalize_flag(keyword)
        )

    def comparison(self, left: Node, operator: Token, right: Node) -> Node:
        return nodes.Comparison(left, _OPERATOR_ALIASES.get(operator, str(operator)), right)

    def between(self, operand: Node, negated: bool, low: Node, high: Node) -> Node:
        return nodes.Between(operand, negated, low, high)

    def membership(self, operand: Node, negated: bool, *options: Node) -> Node:
        constants = tuple(option for option in options if isinstance(option, nodes.Constant))
        if len(constants) < len(options):
            raise Problem("A list after IN has a minus before something that is not a number; remove it.")
        return nodes.In(operand, negated, constants)

    def contains(self, operand: Node, negated: bool, text: Token) -> Node:
        return nodes.Contains(operand, negated, _unquote_token(text))

    def sum(self, *parts: Any) -> Node:
        return nodes.Arithmetic(parts[::2], tuple(map(str, parts[1::2])))

    def product(self, *parts: Any) -> Node:
        return self.sum(*parts)

    def signed(self, _: Token, operand: Node) -> Node:
        if isinstance(operand, nodes.Constant) and isinstance(operand.value, float):
            return nodes.Constant(-operand.value)
        return nodes.Negative(operand)

    def call(self, function: Token, column: nodes.Name) -> Node:
        if function.lower() not in FUNCTIONS:
            hint = format_suggestion(function, FUNCTIONS)
            raise Problem(f"There is no function '{function}' (column {function.column}); {hint}")
        return nodes.Call(function.lower(), column)

    def parenthesized(self, inner: Node) -> Node:
        return nodes.Parenthesized(inner)

    def name(self, token: Token) -> Node:
        return nodes.Name(_unquote_token(token) if token.type == "QUOTED" else str(token))

    def literal(self, token: Token) -> Node:
        if token.type == "TEXT":
            return nodes.Constant(_unquote_token(token))
        if token.type == "FLAG":
            return nodes.Constant(_normalize_flag(token) == "TRUE")
        if math.isinf(float(token)):
            raise Problem(f"The number at column {token.column} is too large; use one below 1e308.")
        return nodes.Constant(float(token))


def _normalize_flag(token: Token) -> str:
    return "TRUE" if token[0] in "tT" else "FALSE"
