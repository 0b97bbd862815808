"""Tables of a grown tree's nodes: class counts, entropy, and the gain of each feature."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import eduwatch
from eduwatch_plugins.trees.builder import TreeBuilder
from eduwatch_plugins.trees.nodes import MULTIWAY, Level, NodeArrays
from eduwatch_plugins.trees.rule_extraction import RuleExtractor, build_split
from eduwatch_plugins.trees.splits import EPSILON, Splits, compute_entropy

DEFAULT_FORK_COUNT = 5


def build_gain_table(nodes: NodeArrays, node: int, splits: Splits) -> pd.DataFrame:
    """Tabulate the `splits` of `node` by feature, in bits per row and in descending order of gain."""
    class_counts = nodes.class_counts[:, [node]]
    row_count = class_counts.sum()
    gain = splits.gain[:, 0].clip(min=0) / row_count
    information = np.where(gain > 0, splits.information[:, 0] / row_count, 0)
    order = np.argsort(-gain, kind="stable")
    columns = {
        "feature": np.array([feature.name for feature in nodes.features], dtype=object),
        "entropy after": compute_entropy(class_counts) / row_count - gain,
        "gain": gain,
        "split information": information,
        "gain ratio": gain / information.clip(min=EPSILON),
    }
    return pd.DataFrame({title: values[order] for title, values in columns.items()})


@dataclass(frozen=True)
class NodeInspector:
    """Describes the unpruned tree of `builder`. Nodes with rows are numbered from 1, level by level."""

    builder: TreeBuilder
    extractor: RuleExtractor
    classes: tuple[eduwatch.Label, ...]

    def build_tables(self, node_number: int | None) -> eduwatch.Details:
        """List all nodes, with the counts and gains at `node_number`, or else at the first forks."""
        nodes, extractor = self.builder.nodes, self.extractor
        conditions = pd.Series(
            extractor.fork_conditions + extractor.conditions, extractor.fork_nodes + extractor.leaves
        ).sort_index()
        conditions = conditions[nodes.class_counts[:, conditions.index].sum(axis=0) > 0]
        numbers = {node: number for number, node in enumerate(conditions.index, 1)}
        if node_number and node_number > len(numbers):
            raise eduwatch.Problem(f"node is {node_number}, but the tree has nodes 1 to {len(numbers)}.")
        selected = (
            [conditions.index[node_number - 1]]
            if node_number
            else sorted(extractor.fork_nodes)[:DEFAULT_FORK_COUNT] or [0]
        )
        gain_tables, count_tables = {}, {}
        for node in selected:
            level = self._find_rows(node)
            splits = self.builder.find_splits(level, np.array([node]), np.arange(len(nodes.features)))
            gain_tables[numbers[node]] = build_gain_table(nodes, node, splits)
            count_tables[numbers[node]] = self._count_values(level, splits)
        features = dict(zip(extractor.fork_nodes, (fork.feature for fork in extractor.forks), strict=True))
        keys = {
            "node": list(numbers.values()),
            "condition": conditions.tolist(),
            "split on": [features.get(node) for node in numbers],
        }
        return {
            "Nodes": self._append_counts(pd.DataFrame(keys), nodes.class_counts[:, conditions.index]),
            "Class counts by node": _concatenate_by_node(count_tables),
            "Gain by node": _concatenate_by_node(gain_tables),
        }

    def _find_rows(self, node: int) -> Level:
        nodes = self.builder.nodes
        levels = nodes.iter_levels(nodes.get_root_level(), np.arange(1))
        level = next(level for level, level_nodes in levels if node in level_nodes)
        return level.filter_rows(level.nodes == node)

    def _count_values(self, level: Level, splits: Splits) -> pd.DataFrame:
        """Count the classes of `level` by each feature's value, or side of its best threshold."""
        nodes, keys, counts = self.builder.nodes, [], []
        feature_indices, classes = np.arange(len(nodes.features)), nodes.classes[level.rows]
        # A number without an allowed threshold gets cut 0, which separates only the missing values.
        below = np.where(splits.choices[:, 0] > 0, splits.below[:, 0], 0).astype(int)
        cuts = self.builder.find_midpoint_codes(feature_indices, below, splits.above[:, 0].astype(int))
        for index, feature in enumerate(nodes.features):
            cut, codes = MULTIWAY if feature.labels else int(cuts[index]), feature.codes[level.rows]
            offset_count = len(feature.labels) or 2
            branches = build_split(nodes, index, cut, offset_count, b"\1" * (offset_count + 1), None).branches
            captions = {branch.offset: branch.caption for branch in branches} | {offset_count: "missing"}
            offsets = np.where(codes == 0, offset_count, codes - 1 if feature.labels else codes > cut)
            table = np.zeros((offset_count + 1, len(self.classes)))
            np.add.at(table, (offsets, classes), 1 if level.weights is None else level.weights)
            populated = np.flatnonzero(table.any(axis=1))
            keys += [(feature.name, captions[offset]) for offset in populated.tolist()]
            counts.append(table[populated])
        return self._append_counts(pd.DataFrame(keys, columns=["feature", "value"]), np.vstack(counts).T)

    def _append_counts(self, keys: pd.DataFrame, class_counts: np.ndarray) -> pd.DataFrame:
        row_counts = class_counts.sum(axis=0)
        totals = pd.DataFrame({"rows": row_counts, "entropy": compute_entropy(class_counts) / row_counts})
        return pd.concat(
            [keys, pd.DataFrame(class_counts.T, columns=list(map(str, self.classes))), totals], axis=1
        )


def _concatenate_by_node(tables: dict[int, pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(tables, names=["node"])
    return table.reset_index(level="node", allow_duplicates=True).reset_index(drop=True)
