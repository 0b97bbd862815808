"""Select the students that a supervised model alerts on, as conditions that a rule file can reproduce."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from eduwatch.api.dataset import Dataset
from eduwatch.api.rule import Label, Rule, stringify_column_names
from eduwatch.api.tie_breaking import break_tie
from eduwatch.conditions import TypedFrame, literal, nodes, parse, quote_name


@dataclass(frozen=True, eq=False)
class TopSelector:
    """Selects the highest-risk rows of `data` among those where the mask `eligible` is true.

    `probability` and `matched` are the results of `RuleSet.probability` and `RuleSet.match`.
    """

    data: Dataset
    probability: np.ndarray
    matched: np.ndarray
    eligible: np.ndarray

    def select_by_rules(self, rules: Sequence[Rule], limit: int, *, overlapping: bool) -> list[Rule]:
        """Select `rules` by descending probability up to `limit` rows, restricting the last to fit.

        `overlapping` means that a row can match several rules.
        """
        match_counts, selected_rules = np.bincount(self.matched[self.eligible]), list[Rule]()
        for rule_index in sorted(
            np.flatnonzero(match_counts).tolist(), key=lambda index: -rules[index].probability
        ):
            rule, tie_conditions = rules[rule_index], [""]
            exclusions = self._build_exclusions(rules, rule_index) if overlapping else []
            if match_counts[rule_index] > limit:
                tied = self.matched == rule_index
                tie_conditions = break_tie(
                    self.data, self.probability, tied, limit, require_selection=not selected_rules
                )
            selected_rules += [
                replace(rule, condition=_join_conjuncts(rule.condition, *exclusions, tie_condition))
                for tie_condition in tie_conditions
            ]
            if (limit := limit - match_counts[rule_index]) <= 0:
                break
        return selected_rules

    def select_by_points(
        self, rules: Sequence[Rule], total: np.ndarray, event: Label, limit: int
    ) -> list[Rule]:
        """Return at most one rule, a threshold on the `total` points of `rules`, for `limit` rows."""
        ranked = np.sort(total[self.eligible])[::-1].tolist()
        if not ranked:
            return []
        terms = [f"{rule.points} * ({_format_truth_test(rule.condition, 'TRUE')})" for rule in rules]
        min_points = ranked[:limit][-1]
        if len(ranked) > limit and ranked[limit] == min_points:
            higher_count = ranked.index(min_points)
            tie_conditions = break_tie(
                self.data,
                self.probability,
                total == min_points,
                limit - higher_count,
                require_selection=not higher_count,
            )
            if tie_conditions != [""]:
                # Points are integers: with one more, only the selected tied rows reach the threshold.
                terms += (
                    [f"({_format_truth_test(' OR '.join(tie_conditions), 'TRUE')})"] if tie_conditions else []
                )
                min_points += 1
        condition = f"{' + '.join(terms)} >= {min_points}"
        flagged = parse(condition).holds(stringify_column_names(self.data.frame))
        return [Rule(condition, event, float(self.probability[flagged].mean()), points=min_points)]

    def select_by_probability(self, column: str, limit: int) -> list[Rule]:
        """Return thresholds on `column`, the name of `probability` in conditions, for up to `limit` rows."""
        ranked = np.sort(self.probability[self.eligible])[::-1].tolist()
        if not ranked:
            return []
        cutoff, name = ranked[:limit][-1], quote_name(column)
        if len(ranked) <= limit or ranked[limit] < cutoff:
            return [Rule(f"{name} >= {literal(cutoff)}", True, cutoff)]
        higher_count, tied = ranked.index(cutoff), self.probability == cutoff
        tie_conditions = break_tie(
            self.data, self.probability, tied, limit - higher_count, require_selection=not higher_count
        )
        conditions = [f"{name} > {literal(cutoff)}"] if higher_count else []
        conditions += [_join_conjuncts(f"{name} = {literal(cutoff)}", tie) for tie in tie_conditions]
        return [Rule(condition, True, cutoff) for condition in conditions]

    def _build_exclusions(self, rules: Sequence[Rule], rule_index: int) -> list[str]:
        """Return conditions that exclude the rows that match rule `rule_index` and an earlier rule."""
        matched_indices = np.unique(
            self.matched[parse(rules[rule_index].condition).holds(stringify_column_names(self.data.frame))]
        )
        return [
            _format_truth_test(rules[index].condition, "NOT TRUE")
            for index in matched_indices[matched_indices != rule_index]
        ]


def compute_row_limit(share: float, row_count: int) -> int:
    """Return how many of `row_count` rows fit into `share`: at least one, if `share` is positive."""
    return max(1, math.floor(share * row_count + 1e-9)) if share > 0 else 0


def exceeds_base_rate(probability: Any, base_rate: float) -> Any:
    """Return whether `probability`, a number or an array, is above `base_rate` by more than rounding."""
    return probability > base_rate + 1e-9


class PointsCutoff(NamedTuple):
    """A scorecard selects totals above `points`, and totals equal to it where `tie_condition` is true."""

    points: int
    tie_condition: str | None
    """None if every student at the cutoff is selected."""
    restriction: str | None = None
    """A condition from `restrict_rules`, which every selected student also meets."""


def restrict_rules(rules: Sequence[Rule], restriction: str, data: Dataset) -> list[Rule]:
    """Add `restriction` to those of `rules` that match a row of `data` which does not meet it."""
    frame = TypedFrame(stringify_column_names(data.frame))
    is_excluded = ~parse(restriction).holds(frame)
    return [
        replace(rule, condition=_join_conjuncts(rule.condition, restriction))
        if (parse(rule.condition).holds(frame) & is_excluded).any()
        else rule
        for rule in rules
    ]


def parse_points_cutoff(condition: str) -> PointsCutoff:
    """Recover the cutoff from the `condition` that `TopSelector.select_by_points` generated."""
    comparison, *restrictions = _split_conjuncts(condition)
    restriction = " AND ".join(str(nodes.strip_parentheses(part)) for part in restrictions) or None
    match comparison:
        case nodes.Comparison(
            nodes.Arithmetic([*_, nodes.Parenthesized(nodes.Is(tie))], [*_, "+"]), _, threshold
        ):
            return PointsCutoff(int(str(threshold)) - 1, str(nodes.strip_parentheses(tie)), restriction)
        case nodes.Comparison(_, _, threshold):
            return PointsCutoff(int(str(threshold)), None, restriction)
    raise ValueError(f"condition is not a comparison of total points: {condition!r}")


def find_source_rule(rules: Sequence[Rule], condition: str) -> tuple[int, str]:
    """Find the rule from which `TopSelector.select_by_rules` generated `condition`.

    Returns its index in `rules`, and the restrictions that `condition` adds to it (empty if none).
    """
    conjuncts = _split_conjuncts(condition)
    # The first match wins, so no earlier rule can be implied by a condition that selects any student.
    for index, rule in enumerate(rules):
        required = _split_conjuncts(rule.condition)
        if all(
            any(conjunct == part or _implies(conjunct, part) for conjunct in conjuncts) for part in required
        ):
            return index, " AND ".join(str(part) for part in conjuncts if part not in required)
    raise ValueError(f"condition implies none of the rules: {condition!r}")


def _format_truth_test(condition: str, truth_value: str) -> str:
    root = parse(condition).root
    needs_parentheses = isinstance(root, nodes.Junction | nodes.Not | nodes.Is)
    return f"({root}) IS {truth_value}" if needs_parentheses else f"{root} IS {truth_value}"


def _join_conjuncts(*conditions: str) -> str:
    """Join `conditions` with AND, omitting any bound that a later one implies."""
    if not any(conditions[1:]):
        return conditions[0]
    parts = [part for condition in conditions if condition for part in _split_conjuncts(condition)]
    essential_parts = [
        part
        for index, part in enumerate(parts)
        if not any(_implies(later, part) for later in parts[index + 1 :])
    ]
    return " AND ".join(map(str, essential_parts))


def _split_conjuncts(condition: str) -> list[nodes.Node]:
    root = parse(condition).root
    if not isinstance(root, nodes.Junction):
        return [root]
    return list(root.operands) if root.operator == "AND" else [nodes.Parenthesized(root)]


def _implies(premise: nodes.Node, conclusion: nodes.Node) -> bool:
    match premise, conclusion:
        case (
            nodes.Comparison(name, operator, nodes.Constant(float(bound))),
            nodes.Comparison(other_name, other_operator, nodes.Constant(float(other_bound))),
        ) if name == other_name and operator[0] == other_operator[0]:
            return bound > other_bound if operator[0] == ">" else operator[0] == "<" and bound < other_bound
    return False
