"""Validate a plugin's rule set. It is applied in the main process, where no worker limit protects a cycle."""

import math
from collections.abc import Sequence

import pandas as pd

from eduwatch.api.dataset import Dataset
from eduwatch.api.rule import Rule, stringify_column_names
from eduwatch.api.ruleset import Points, RuleSet
from eduwatch.api.tree import Fork, Tree
from eduwatch.conditions import TypedFrame, parse
from eduwatch.errors import Problem

ROUNDING_TOLERANCE = 1e-6
# Without a tree, every rule is evaluated on every student.
MAX_LISTED_RULES = 10_000
MAX_TREE_NODES = 200_000
MAX_TOTAL_CONDITION_LENGTH = 20_000_000
# Totals of points stay exact both as int64 and as the floats that conditions compute with.
MAX_INTEGER = 10**9


def validate_rule_set(rule_set: RuleSet, frame: pd.DataFrame) -> None:
    """Raise `Problem` if `rule_set` is malformed, too large, or not applicable to the columns of `frame`."""
    _validate_size(rule_set)
    if not _is_share(rule_set.base_rate):
        raise Problem(f"base_rate is {rule_set.base_rate!r}; give a number between 0 and 1.")
    if not rule_set.classes or not all(map(_is_label, rule_set.classes)):
        raise Problem("classes must be flags, finite numbers or strings; give Target.of(data).classes.")
    if rule_set.event is not None and rule_set.event not in rule_set.classes:
        raise Problem(f"event is {rule_set.event!r}; give one of classes, or None.")
    if rule_set.points:
        _validate_points(rule_set, rule_set.points)
    if rule_set.tree:
        _validate_tree(rule_set.tree, len(rule_set.rules), len(rule_set.classes))
    sample = TypedFrame(stringify_column_names(frame.head(1)))
    for number, rule in enumerate((*rule_set.rules, rule_set.otherwise), 1):
        try:
            _validate_rule(rule, sample)
        except Problem as problem:
            raise Problem(f"Rule {number}: {problem}") from None


def select_alerting_rules(rule_set: RuleSet, data: Dataset, share: float) -> list[Rule]:
    """Return `rule_set.top(data, share)`, or raise `Problem` if its conditions cannot be evaluated."""
    try:
        alerting_rules, typed = rule_set.top(data, share), TypedFrame(stringify_column_names(data.frame))
        for rule in alerting_rules:
            parse(rule.condition).holds(typed)
    except Exception as error:  # The input is a plugin's, so any error fails only that plugin's run.
        raise Problem(
            f"The {len(rule_set.rules):,} rules cannot be combined into conditions that select the top"
            f" {share:.0%} of students; return fewer or simpler rules. {error}"
        ) from None
    return alerting_rules


def _validate_size(rule_set: RuleSet) -> None:
    rule_count = len(rule_set.rules)
    if rule_set.tree:
        count, limit, unit = rule_count + len(rule_set.tree.forks), MAX_TREE_NODES, "rules and forks"
    else:
        count, limit, unit = rule_count, MAX_LISTED_RULES, "rules"
    if count > limit:
        raise Problem(f"The rule set has {count:,} {unit}; return at most {limit:,}.")
    if (length := sum(len(str(rule.condition)) for rule in rule_set.rules)) > MAX_TOTAL_CONDITION_LENGTH:
        raise Problem(
            f"The conditions total {length:,} characters; return at most {MAX_TOTAL_CONDITION_LENGTH:,}."
        )


def _validate_rule(rule: Rule, sample: TypedFrame) -> None:
    if not isinstance(rule.condition, str):
        raise Problem(f"condition is {rule.condition!r}; give a string.")
    if not _is_label(rule.prediction):
        raise Problem(f"prediction is {rule.prediction!r}; give one of the target's classes.")
    if not _is_share(rule.probability):
        raise Problem(f"probability is {rule.probability!r}; give a number between 0 and 1.")
    for name, minimum in (("support", 0), ("hits", 0), ("points", -MAX_INTEGER)):
        if not (isinstance(value := getattr(rule, name), int) and minimum <= value <= MAX_INTEGER):
            raise Problem(f"{name} is {value!r}; give a whole number from {minimum:,} to {MAX_INTEGER:,}.")
    parse(rule.condition).holds(sample)


def _validate_points(rule_set: RuleSet, points: Points) -> None:
    if rule_set.tree:
        raise Problem("The rule set has both points and tree; give one of them.")
    if not (_is_finite(points.intercept) and _is_finite(points.per_point)):
        raise Problem(f"points is {points!r}; give finite numbers.")


def _validate_tree(tree: Tree, rule_count: int, class_count: int) -> None:
    if len(tree.shares) != rule_count or not all(
        len(shares) == class_count and all(map(_is_share, shares)) for shares in tree.shares
    ):
        raise Problem(
            f"tree.shares must have a row for each of the {rule_count:,} rules,"
            f" with a number between 0 and 1 for each of the {class_count:,} classes."
        )
    if not tree.forks:
        raise Problem("tree.forks is empty; give at least the root, or leave tree out.")
    referenced_forks: set[int] = set()
    for index, fork in enumerate(tree.forks):
        try:
            _validate_branches(fork)
            for child in fork.children:
                _validate_child(child, range(index + 1, len(tree.forks)), rule_count, referenced_forks)
        except Problem as problem:
            raise Problem(f"tree.forks[{index}]: {problem}") from None


def _validate_branches(fork: Fork) -> None:
    branch_count, weights = len(fork.children), fork.weights
    if len(weights) != branch_count or not _are_finite(weights) or min(weights, default=0) < 0:
        raise Problem(f"weights must have a finite number, 0 or more, for each of {branch_count} children.")
    if not sum(weights):
        raise Problem("weights sum to 0; give at least one child a positive weight.")
    if not _are_finite(fork.cuts) or list(fork.cuts) != sorted(fork.cuts):
        raise Problem("cuts must be finite numbers in ascending order.")
    if not all(map(_is_label, fork.values)):
        raise Problem("values must be flags, finite numbers or strings.")
    if (required_count := len(fork.values) or len(fork.cuts) + 1) > branch_count:
        raise Problem(f"cuts or values define {required_count} branches; give as many children.")
    if not (isinstance(fork.missing, int) and -1 <= fork.missing < branch_count):
        raise Problem(f"missing is {fork.missing!r}; give an index into children, or -1.")


def _validate_child(child: object, later_forks: range, rule_count: int, referenced_forks: set[int]) -> None:
    """A cycle would never end, and forks with several parents can take exponential time."""
    if not isinstance(child, int):
        raise Problem(f"child {child!r} is not an integer; give a fork's index, or ~ a rule's.")
    if child < 0:
        if ~child >= rule_count:
            raise Problem(f"child {child} refers to rules[{~child}]; give an index below {rule_count}.")
    elif child not in later_forks or child in referenced_forks:
        raise Problem(f"child {child} must be the index of a later fork that has no other parent.")
    else:
        referenced_forks.add(child)


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _are_finite(values: Sequence[object]) -> bool:
    return all(map(_is_finite, values))


def _is_label(value: object) -> bool:
    return isinstance(value, str) or _is_finite(value)


def _is_share(value: object) -> bool:
    return isinstance(value, int | float) and -ROUNDING_TOLERANCE <= value <= 1 + ROUNDING_TOLERANCE
