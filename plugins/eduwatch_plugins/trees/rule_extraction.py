"""Conversion of a fitted tree to IF-THEN rules and a chart."""

import math
from collections import deque
from functools import cache, partial
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
import pandas as pd

import eduwatch
from eduwatch import literal
from eduwatch_plugins.preprocessing import EncodedFeature
from eduwatch_plugins.trees.discretization import DiscretizedFeature
from eduwatch_plugins.trees.nodes import LEAF, MULTIWAY, NodeArrays

MAX_CHART_NODES = 80


class _FeatureTest(NamedTuple):
    """A path's constraint on one feature: a `label`, the interval (`low`, `high`], or missing."""

    low: float = -math.inf
    high: float = math.inf
    label: eduwatch.Label | None = None
    or_missing: bool = False

    def intersect(self, earlier: "_FeatureTest") -> "_FeatureTest":
        """Return the conjunction of this test and `earlier`."""
        low, high = max(self.low, earlier.low), min(self.high, earlier.high)
        return _FeatureTest(low, high, self.label, self.or_missing and earlier.or_missing)

    def format_condition(self, name: str) -> str:
        """Return this test as a condition on the feature `name`."""
        if self.label is not None:
            return f"{name} = {literal(self.label)}"
        if self.low >= self.high:
            return f"{name} IS MISSING" if self.or_missing else "FALSE"
        bounds = [f"{name} > {literal(self.low)}"] if self.low > -math.inf else []
        bounds += [f"{name} <= {literal(self.high)}"] if self.high < math.inf else []
        if not bounds:
            return f"{name} IS NOT MISSING"
        return f"({' AND '.join(bounds)} OR {name} IS MISSING)" if self.or_missing else " AND ".join(bounds)


_ONLY_MISSING = _FeatureTest(low=math.inf, or_missing=True)


class _Branch(NamedTuple):
    """A branch to the child at `offset`. `test` and `text` include the path's earlier test of the feature."""

    offset: int
    test: _FeatureTest
    text: str
    caption: str


class _Split(NamedTuple):
    """The `branches` of a fork, and the fields that `eduwatch.Fork` needs to select one."""

    branches: list[_Branch]
    cuts: list[float]
    values: list[eduwatch.Label]
    missing: int


class RuleExtractor:
    """Walks the tree breadth first, and collects its forks and leaves, with each one's node and condition."""

    def __init__(self, nodes: NodeArrays) -> None:
        self._nodes = nodes
        # The same splits recur all over a large tree.
        self._get_split = cache(partial(build_split, nodes))
        self._splits: list[_Split] = []
        self.forks: list[eduwatch.Fork] = []
        self.fork_nodes: list[int] = []
        self.fork_conditions: list[str] = []
        self.leaves: list[int] = []
        self.conditions: list[str] = []
        if nodes.feature[0] == LEAF:
            self.leaves, self.conditions = [0], ["TRUE"]
        else:
            self._traverse_tree()

    def build_chart(self, classes: tuple[eduwatch.Label, ...], shares: np.ndarray) -> eduwatch.Chart:
        """Chart the top of the tree with `classes` and their `shares`; truncated forks end in "…"."""
        # Each entry has a fork's index or a leaf's complement, its parent's row, and its branch's caption.
        entries, rows = [(0 if self.forks else ~0, -1, "")], []
        for row, (index, parent, caption) in enumerate(entries):
            if index < 0:
                text = self._format_leaf(self.leaves[~index], classes, shares)
            elif row and len(entries) + len(self.forks[index].children) > MAX_CHART_NODES:
                text = f"{self.forks[index].feature} …"
            else:
                text, branches = self.forks[index].feature, self._splits[index].branches
                children = zip(self.forks[index].children, branches, strict=True)
                entries += [(child, row, branch.caption) for child, branch in children]
            rows.append((text, parent, caption))
        table = pd.DataFrame(rows, columns=["node", "parent", "branch"])
        return eduwatch.Chart(table, "tree", "node", "parent", "branch")

    def _format_leaf(self, node: int, classes: tuple[eduwatch.Label, ...], shares: np.ndarray) -> str:
        class_counts, predicted = self._nodes.class_counts[:, node], shares[:, node].argmax()
        if not class_counts.any():
            return "no rows"
        return f"{classes[predicted]} ({class_counts[predicted]:.0f} of {class_counts.sum():.0f})"

    def _traverse_tree(self) -> None:
        nodes, leaves, fork_nodes = self._nodes, self.leaves, self.fork_nodes
        feature_indices, cuts, missing_offsets, first_children, child_counts = nodes.table.tolist()
        sizes, is_populated = (
            nodes.class_counts.sum(axis=0).tolist(),
            nodes.class_counts.any(axis=0).tobytes(),
        )
        fork_nodes.append(0)
        # For each fork that is still to visit: the last branch taken on each feature, by feature index.
        paths: deque[dict[int, _Branch]] = deque([{}])
        self.fork_conditions.append("TRUE")
        for node in fork_nodes:
            path, feature_index, first_child = paths.popleft(), feature_indices[node], first_children[node]
            earlier = path.get(feature_index)
            split = self._get_split(
                feature_index,
                cuts[node],
                missing_offsets[node],
                is_populated[first_child : first_child + child_counts[node]],
                earlier and earlier.test,
            )
            prefix, suffix = _format_other_tests(path, feature_index)
            children, weights = [], []
            for branch in split.branches:
                child = first_child + branch.offset
                condition = (
                    f"{prefix}{branch.text}{suffix}" if prefix or suffix else _strip_parentheses(branch.text)
                )
                weights.append(sizes[child])
                if feature_indices[child] == LEAF:
                    children.append(~len(leaves))
                    leaves.append(child)
                    self.conditions.append(condition)
                else:
                    children.append(len(fork_nodes))
                    fork_nodes.append(child)
                    self.fork_conditions.append(condition)
                    paths.append(path | {feature_index: branch})
            name = nodes.features[feature_index].name
            self.forks.append(eduwatch.Fork(name, children, weights, split.cuts, split.values, split.missing))
            self._splits.append(split)


def _format_other_tests(path: dict[int, _Branch], feature_index: int) -> tuple[str, str]:
    """Return the text of `path` before and after its test of `feature_index`, which is last if it is new."""
    texts = [branch.text for branch in path.values()]
    if feature_index not in path:
        return " AND ".join([*texts, ""]), ""
    index = list(path).index(feature_index)
    return " AND ".join([*texts[:index], ""]), " AND ".join(["", *texts[index + 1 :]])


def _strip_parentheses(text: str) -> str:
    return text[1:-1] if text[0] == "(" else text


def build_split(
    nodes: NodeArrays,
    feature_index: int,
    cut: int,
    missing: int,
    is_populated: bytes,
    earlier: _FeatureTest | None,
) -> _Split:
    """Describe a fork of `nodes`. `is_populated` masks its children; `earlier` is the path's test."""
    feature, branches = nodes.features[feature_index], []
    tests = _build_tests(feature, cut, missing, is_populated, nodes.fractional)
    for offset, test in tests.items():
        merged = test.intersect(earlier) if earlier else test
        text = merged.format_condition(eduwatch.quote_name(feature.name))
        branches.append(_Branch(offset, merged, text, _format_caption(test, merged.or_missing)))
    return _Split(
        branches,
        cuts=[test.high for test in tests.values() if test.high < math.inf],
        values=[test.label for test in tests.values() if test.label is not None],
        missing=next((index for index, test in enumerate(tests.values()) if test.or_missing), -1),
    )


def _build_tests(
    feature: EncodedFeature, cut: int, missing: int, is_populated: bytes, fractional: bool
) -> dict[int, _FeatureTest]:
    """Return the test of each branch of a fork on `feature`, by the offset of its child."""
    # A feature that was never missing gets no clause about it.
    has_missing = not fractional and feature.has_missing
    if cut == 0:
        return {1: _FeatureTest(), 0: _ONLY_MISSING}
    if cut != MULTIWAY:
        threshold = feature.get_threshold(cut)
        return {
            0: _FeatureTest(high=threshold, or_missing=has_missing and missing == 0),
            1: _FeatureTest(low=threshold, or_missing=has_missing and missing == 1),
        }
    # The textbook has a leaf even for a value that no row brought here.
    labels = {
        offset: label for offset, label in enumerate(feature.labels) if fractional or is_populated[offset]
    }
    if isinstance(feature, DiscretizedFeature):
        edges = [-math.inf, *map(float, list(labels.values())[:-1]), math.inf]
        tests = dict(zip(labels, starmap(_FeatureTest, pairwise(edges)), strict=True))
    else:
        tests = {offset: _FeatureTest(label=label) for offset, label in labels.items()}
    return tests | ({missing: _ONLY_MISSING} if has_missing and is_populated[missing] else {})


def _format_caption(test: _FeatureTest, or_missing: bool) -> str:
    """A branch's caption, under a node that already names the feature."""
    if test.label is not None:
        return str(test.label)
    text = (
        test._replace(or_missing=or_missing)
        .format_condition("")
        .replace("OR  IS", "or")
        .replace("AND ", "and")
        .replace(" IS ", "")
    )
    return text.strip("( )").lower()


def estimate_class_shares(nodes: NodeArrays, smoothing: float) -> np.ndarray:
    """Return the class shares of `nodes`, adding `smoothing` rows distributed as in the parent."""
    # However little is added, it gives a node without rows its parent's shares, and settles a tie.
    pseudo_count, shares = max(smoothing, 1e-9), nodes.class_counts / nodes.class_counts[:, 0].sum()
    for forks in nodes.get_forks_by_depth(np.arange(1)):
        children, _ = nodes.get_children(forks)
        class_counts = nodes.class_counts[:, children] + pseudo_count * np.repeat(
            shares[:, forks], nodes.child_count[forks], axis=1
        )
        shares[:, children] = class_counts / class_counts.sum(axis=0)
    return np.asarray(shares)
