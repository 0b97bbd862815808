"""The result of a `RuleLearner`: rules as data, which are stored and applied without the plugin's code."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from eduwatch.api.dataset import Dataset
from eduwatch.api.details import Details
from eduwatch.api.rule import Label, Rule, Target, stringify_column_names
from eduwatch.api.top_selection import TopSelector, compute_row_limit, exceeds_base_rate
from eduwatch.api.tree import Fork, Tree
from eduwatch.conditions import TypedFrame, parse

# The `share` of a cohort that a supervised model alerts on, where its settings give none.
DEFAULT_SHARE = 0.1
# Pseudo-rows at the overall class frequencies, added so that low support never gives probability 0 or 1.
_PRIOR_WEIGHT = 2


@dataclass(frozen=True)
class Points:
    """The mapping of a scorecard's total to log-odds: `intercept + total * per_point`."""

    intercept: float
    per_point: float

    def probability(self, total: np.ndarray) -> np.ndarray:
        """Return the probability of the event for each number of points in `total`."""
        return np.asarray(0.5 + 0.5 * np.tanh(0.5 * (self.intercept + total * self.per_point)))


@dataclass(frozen=True, eq=False, repr=False)
class RuleSet:
    """An ordered list of IF-THEN rules. By default, the first matching rule applies to a row.

    Parameters
    ----------
    rules : sequence of Rule
        The rules, in order of precedence.
    otherwise : Rule
        The default for rows that match no rule.
    base_rate : float
        The frequency of `event` in the training data.
    classes : sequence of labels, default=(False, True)
        The classes of the target.
    event : label or None, default=True
        The class that probabilities refer to. If None, they refer to the predicted class.
    points : Points, default=None
        Makes this a scorecard: the points of all matching rules are summed.
    tree : Tree, default=None
        A tree whose leaves are `rules`. A row that matches none gets a weighted mean of its reachable leaves.
    details : dict, default={}
        Numbers, text, tables and charts to display, by title.
    """

    rules: Sequence[Rule]
    otherwise: Rule
    base_rate: float
    classes: Sequence[Label] = (False, True)
    event: Label | None = True
    points: Points | None = None
    tree: Tree | None = None
    details: Details = field(default_factory=dict)

    @classmethod
    def of(cls, rules: Sequence[Rule], target: Target, **rest: Any) -> "RuleSet":
        """Build a rule set from `rules` learned on `target`. `rest` may set `points`, `tree`, `details`."""
        overall = target.overall
        return cls(rules, overall, overall.probability, target.classes, target.event, **rest)

    @classmethod
    def from_conditions(
        cls, conditions: Iterable[str], data: Dataset, details: Details | None = None
    ) -> "RuleSet":
        """Build a rule set from conditions, estimating each rule's statistics from training data.

        Parameters
        ----------
        conditions : iterable of str
            Conditions in order of precedence. Each row counts towards its first match.
        data : Dataset
            The training data, with a target.
        details : dict, default=None
            Numbers, text, tables and charts to display, by title.
        """
        target, all_conditions = Target.of(data), [*conditions, "TRUE"]
        tallies = np.zeros((len(all_conditions), len(target.classes)))
        np.add.at(tallies, (_find_first_match(all_conditions, target.frame), target.codes), 1)
        smoothed = tallies + _PRIOR_WEIGHT * target.tally() / max(len(target.codes), 1)
        shares = smoothed / (tallies.sum(axis=1, keepdims=True) + _PRIOR_WEIGHT)
        *rules, otherwise = target.rules(all_conditions, tallies, shares)
        return replace(cls.of(rules, target, details=details or {}), otherwise=otherwise)

    def predict(self, frame: pd.DataFrame) -> pd.Series:
        """Return the most probable class of each row of `frame`."""
        if self.tree:
            choices, choice_indices = (
                self.classes,
                self.tree.descend(stringify_column_names(frame))[1].argmax(axis=1),
            )
        elif self.points:
            choices = sorted(self.classes, key=lambda label: label == self.event)
            choice_indices = (self.probability(frame).to_numpy() > 0.5).astype(int)
        else:
            choices = [rule.prediction for rule in (*self.rules, self.otherwise)]
            choice_indices = self.match(frame).to_numpy()
        return pd.Series(choices).take(choice_indices).set_axis(frame.index)

    def probability(self, frame: pd.DataFrame) -> pd.Series:
        """Return the probability of `event` (if None, of the predicted class) for each row of `frame`."""
        if self.tree:
            shares = self.tree.descend(stringify_column_names(frame))[1].clip(max=1)
            probabilities = (
                shares.max(axis=1) if self.event is None else shares[:, self.classes.index(self.event)]
            )
        elif self.points:
            probabilities = self.points.probability(self._compute_total_points(frame))
        else:
            probabilities = np.array([rule.probability for rule in (*self.rules, self.otherwise)])[
                self.match(frame)
            ]
        return pd.Series(probabilities, frame.index, dtype=float)

    def class_probabilities(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the probability of each of `classes`, as columns, for each row of `frame`.

        Without a `tree`, a rule records one probability, and the other classes share the remainder equally.
        """
        if self.tree:
            shares = self.tree.descend(stringify_column_names(frame))[1]
        else:
            probability = self.probability(frame).to_numpy()[:, None]
            labels = self.predict(frame) if self.event is None else [self.event]
            is_recorded = np.array(labels, object)[:, None] == np.array(self.classes, object)
            shares = np.where(is_recorded, probability, (1 - probability) / max(len(self.classes) - 1, 1))
        return pd.DataFrame(shares, frame.index, list(self.classes))

    def match(self, frame: pd.DataFrame) -> pd.Series:
        """Return the index in `rules` of the rule that applies to each row of `frame`; -1 for none."""
        if self.tree:
            return pd.Series(self.tree.descend(stringify_column_names(frame))[0], frame.index)
        order = self._get_evaluation_order()
        first_matches = _find_first_match(
            [self.rules[index].condition for index in order], stringify_column_names(frame)
        )
        return pd.Series(np.array([*order, -1])[first_matches], frame.index)

    def reasons(self, frame: pd.DataFrame) -> list[list[int]]:
        """Return, per row of `frame`, the indices of matching rules that raise risk, strongest first."""
        if not self.points:
            raises_risk = [self._exceeds_base_rate(rule.probability) for rule in self.rules] + [False]
            return [[index] if raises_risk[index] else [] for index in self.match(frame).tolist()]
        order = np.array(
            [index for index in self._get_evaluation_order() if self.rules[index].points > 0], dtype=int
        )
        matches = self._evaluate_conditions(frame)[order].T
        rule_indices, ends = order[matches.nonzero()[1]].tolist(), matches.sum(axis=1).cumsum().tolist()
        return [rule_indices[start:end] for start, end in pairwise([0, *ends])]

    def top(self, data: Dataset, share: float) -> list[Rule]:
        """Express the highest-risk rows as rules.

        Parameters
        ----------
        data : Dataset
            The cohort to select from.
        share : float
            The fraction of rows to select, from 0 to 1. A positive value allows at least one row.

        Returns
        -------
        list of Rule
            Rules that together match exactly the selected rows. Rows at or below `base_rate`, or without a
            matching rule, are excluded. Extra conditions break ties; `share` is exceeded only if the
            highest-ranked rows are indistinguishable.
        """
        limit = compute_row_limit(share, len(data.frame))
        if self.event is None or not limit:
            return []
        probability, matched = self.probability(data.frame).to_numpy(), self.match(data.frame).to_numpy()
        selector = TopSelector(
            data, probability, matched, eligible=self._exceeds_base_rate(probability) & (matched >= 0)
        )
        if self.points:
            return selector.select_by_points(
                self.rules, self._compute_total_points(data.frame), self.event, limit
            )
        return selector.select_by_rules(self.rules, limit, overlapping=not self.tree)

    def to_dict(self) -> dict[str, Any]:
        """Return the rule set as JSON values, without `details`."""
        forks = [dict(vars(fork)) for fork in self.tree.forks] if self.tree else []
        return {
            "rules": [dict(vars(rule)) for rule in self.rules],
            "otherwise": dict(vars(self.otherwise)),
            "base_rate": self.base_rate,
            "classes": list(self.classes),
            "event": self.event,
            "points": dict(vars(self.points)) if self.points else None,
            "tree": {"forks": forks, "shares": self.tree.shares} if self.tree else None,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "RuleSet":
        """Rebuild a rule set from `stored`, a result of `to_dict`."""
        points, tree = stored["points"], stored["tree"]
        return cls(
            rules=[Rule(**rule) for rule in stored["rules"]],
            otherwise=Rule(**stored["otherwise"]),
            base_rate=stored["base_rate"],
            classes=tuple(stored["classes"]),
            event=stored["event"],
            points=Points(**points) if points else None,
            tree=Tree([Fork(**fork) for fork in tree["forks"]], tree["shares"]) if tree else None,
        )

    def table(self) -> pd.DataFrame:
        """Return a DataFrame with one row per rule."""
        table = pd.DataFrame([vars(rule) for rule in self.rules], columns=list(vars(self.otherwise)))
        return table.drop(columns="prediction" if self.points else "points")

    def __repr__(self) -> str:
        lines = [f"IF {rule.condition} THEN {self._format_conclusion(rule)}" for rule in self.rules[:50]]
        if len(self.rules) > len(lines):
            lines.append(f"... and {len(self.rules) - len(lines)} more; see .table()")
        if not self.points and not self.tree and self.otherwise.support:
            lines.append(f"OTHERWISE {self._format_conclusion(self.otherwise)}")
        return "\n  ".join([self._format_title(), *lines])

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            table = self.table().to_html(max_rows=100, float_format="{:.2f}".format)
        return f"<p>{self._format_title()}</p>{table}"

    def _format_title(self) -> str:
        rule_count = len(self.rules)
        return f"RuleSet of {rule_count} rule{'s' * (rule_count != 1)}, base rate {self.base_rate:.0%}"

    def _format_conclusion(self, rule: Rule) -> str:
        conclusion = (
            f"{rule.points:+} points" if self.points else f"{rule.prediction}, {rule.probability:.0%}"
        )
        return f"{conclusion} ({rule.hits} of {rule.support})"

    def _exceeds_base_rate(self, probability: Any) -> Any:
        return (self.event is not None) & exceeds_base_rate(probability, self.base_rate)

    def _get_evaluation_order(self) -> list[int]:
        return sorted(
            range(len(self.rules)), key=lambda index: -self.rules[index].points if self.points else 0
        )

    def _evaluate_conditions(self, frame: pd.DataFrame) -> np.ndarray:
        """Return a boolean array of shape (n_rules, n_rows): which rules match which rows of `frame`."""
        typed = TypedFrame(stringify_column_names(frame))
        matches = [parse(rule.condition).holds(typed) for rule in self.rules]
        return np.array(matches, dtype=bool).reshape(len(self.rules), len(frame))

    def _compute_total_points(self, frame: pd.DataFrame) -> np.ndarray:
        rule_points = (
            rule.points * matches
            for rule, matches in zip(self.rules, self._evaluate_conditions(frame), strict=True)
        )
        return sum(rule_points, np.zeros(len(frame), dtype=int))


def _find_first_match(conditions: Sequence[str], frame: pd.DataFrame) -> np.ndarray:
    first_matches, typed = np.full(len(frame), -1), TypedFrame(frame)
    for index in reversed(range(len(conditions))):
        first_matches[parse(conditions[index]).holds(typed)] = index
    return first_matches
