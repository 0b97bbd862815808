"""A decision tree over a rule set's rules, for fast matching and for weighting unroutable rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from eduwatch.api.rule import Label
from eduwatch.conditions import TypedFrame, parse, quote_name


@dataclass(frozen=True)
class Fork:
    """An internal node, which splits on one feature.

    Parameters
    ----------
    feature : str
        The column to test.
    children : sequence of int
        For each branch, the index of a later fork, or `~index` of a rule.
    weights : sequence of float
        The proportions in which a row that matches no branch is distributed over all branches.
    cuts : sequence of float, default=()
        Ascending thresholds. A number takes the first branch whose cut it does not exceed, or else the branch
        after the last cut.
    values : sequence of labels, default=()
        For a categorical feature, the category of each branch.
    missing : int, default=-1
        The branch for a missing value; -1 distributes the row by `weights`.
    """

    feature: str
    children: Sequence[int]
    weights: Sequence[float]
    cuts: Sequence[float] = ()
    values: Sequence[Label] = ()
    missing: int = -1


@dataclass(frozen=True)
class Tree:
    """A decision tree whose leaves are the rules of a `RuleSet`.

    Parameters
    ----------
    forks : sequence of Fork
        The internal nodes. `forks[0]` is the root.
    shares : array-like of shape (n_rules, n_classes)
        The class probabilities at each leaf.
    """

    forks: Sequence[Fork]
    shares: Sequence[Sequence[float]]

    def descend(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the rule index (-1 if distributed) and the class probabilities of each row of `frame`."""
        resolver, leaves = _BranchResolver(frame), np.array(self.shares)
        matched, blended = np.full(len(frame), -1), np.zeros((len(frame), leaves.shape[1]))
        # A weight of None marks rows that have not been distributed over several branches.
        stack: list[tuple[int, np.ndarray, np.ndarray | None]] = [(0, np.arange(len(frame)), None)]
        while stack:
            node_index, rows, weight = stack.pop()
            if node_index < 0 and weight is None:
                matched[rows] = ~node_index
            elif node_index < 0 and weight is not None:
                blended[rows] += weight[:, None] * leaves[~node_index]
            else:
                fork = self.forks[node_index]
                stack += _distribute_rows(fork, resolver.get_branches(fork, rows), rows, weight)
        return matched, np.where(matched[:, None] < 0, blended, leaves[matched])


def _distribute_rows(
    fork: Fork, branches: np.ndarray, rows: np.ndarray, weight: np.ndarray | None
) -> list[tuple[int, np.ndarray, np.ndarray | None]]:
    """Split `rows` by `branches` into (child, rows, weights); rows with branch -1 go to every child."""
    unrouted, total_weight = branches < 0, sum(fork.weights)
    unrouted_rows, steps = rows[unrouted], []
    for branch, (child, branch_weight) in enumerate(zip(fork.children, fork.weights, strict=True)):
        mask, share = branches == branch, branch_weight / total_weight
        if weight is not None:
            mask |= unrouted & (share > 0)
            steps.append((child, rows[mask], np.where(unrouted, weight * share, weight)[mask]))
            continue
        steps.append((child, rows[mask], None))
        if len(unrouted_rows) and share:
            steps.append((child, unrouted_rows, np.full(len(unrouted_rows), share)))
    return [step for step in steps if len(step[1])]


class _BranchResolver:
    """Maps rows of `frame` to branches, converting each column only once."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._typed = TypedFrame(frame)
        self._numbers = cache(self._read_numbers)
        self._categories = cache(self._read_categories)

    def get_branches(self, fork: Fork, rows: np.ndarray) -> np.ndarray:
        if not fork.values:
            numbers = self._numbers(fork.feature)[rows]
            return np.where(np.isnan(numbers), fork.missing, np.searchsorted(fork.cuts, numbers))
        codes, code_by_value = self._categories(fork.feature)
        # Index -1 is for missing values, and -2 for categories that do not occur in this frame.
        branch_by_code = np.full(len(code_by_value) + 2, -1)
        branch_by_code[[code_by_value.get(value, -2) for value in fork.values]] = range(len(fork.values))
        branch_by_code[-1] = fork.missing
        return np.asarray(branch_by_code.take(codes[rows]))

    def _read_categories(self, feature: str) -> tuple[np.ndarray, dict[Label, int]]:
        self._check_column(feature, "{} IS MISSING")
        codes, values = categories(self._typed.frame[feature])
        return codes, {value: code for code, value in enumerate(values)}

    def _read_numbers(self, feature: str) -> np.ndarray:
        self._check_column(feature, "{} = 0")
        return np.broadcast_to(self._typed.get_column(feature).values, len(self._typed.frame)).astype(float)

    def _check_column(self, feature: str, condition_template: str) -> None:
        # Evaluating a condition raises the standard error for an absent column or a wrong type.
        parse(condition_template.format(quote_name(feature))).holds(self._typed)


def categories(column: pd.Series) -> tuple[np.ndarray, list[Label]]:
    """Return the code of each value of `column` (-1 if missing), and the sorted distinct values.

    Values are converted to strings unless all are numbers, as in conditions.
    """
    if isinstance(column.array, pd.Categorical):
        codes, unique_values = column.array.codes, column.array.categories
    else:
        codes, unique_values = pd.factorize(column)
    values = unique_values.tolist()
    if not all(isinstance(value, int | float) for value in values):
        values = list(map(str, values))
    ordered = sorted(set(values))
    if values != ordered:
        code_by_value = {value: code for code, value in enumerate(ordered)}
        codes = np.array([*map(code_by_value.get, values), -1], dtype=np.int32).take(codes)
    return codes, ordered
