"""The expression language of rules, `where`, `when` and formulas: parsing, evaluation and printing."""

from eduwatch.conditions.columns import TypedFrame
from eduwatch.conditions.expression import Expression, parse
from eduwatch.conditions.nodes import literal, quote_name

__all__ = ["Expression", "TypedFrame", "literal", "parse", "quote_name"]
