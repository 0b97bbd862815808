"""Tree induction for ID3 and C4.5. All the nodes of a level are split at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eduwatch_plugins.trees.histograms import build_histogram
from eduwatch_plugins.trees.nodes import MULTIWAY, Level, NodeArrays
from eduwatch_plugins.trees.splits import EPSILON, Splits, find_multiway_splits, find_threshold_splits

# Values per batch of features: few calls on small levels, cache locality on large ones.
_MAX_BATCH_VALUES = 40_000


@dataclass(frozen=True, eq=False)
class TreeBuilder:
    """Grows `nodes` in place, limited by `min_leaf` rows, `max_depth` and `min_gain` bits per row."""

    nodes: NodeArrays
    min_leaf: float
    max_depth: int
    use_gain_ratio: bool
    min_gain: float = 0.0
    penalize_thresholds: bool = False

    def build_tree(self) -> Splits:
        """Grow the tree and return each feature's best split at the root."""
        nodes = self.nodes
        level, open_nodes = nodes.get_root_level(), np.arange(1)
        nodes.class_counts[:, open_nodes] = nodes.count_classes(level, open_nodes)
        splits = root_splits = self.find_splits(level, open_nodes, np.arange(len(nodes.features)))
        # Features with negligible gain at the root would be selected deeper only by chance.
        feature_indices = np.flatnonzero(
            root_splits.gain[:, 0].clip(min=0) >= self.min_gain * len(level.rows)
        )
        for depth in range(self.max_depth if len(feature_indices) else 0):
            if depth or len(feature_indices) < len(nodes.features):
                splits = self.find_splits(level, open_nodes, feature_indices)
            open_nodes = self._split_nodes(open_nodes, splits)
            # A category that allows no split at this depth allows none on the subsets below.
            is_exhausted = ((splits.below == MULTIWAY) & (splits.choices == 0)).all(axis=1)
            feature_indices = feature_indices[~is_exhausted[feature_indices]]
            level = nodes.get_next_level(level)
            nodes.class_counts[:, open_nodes] = nodes.count_classes(level, open_nodes)
            sizes = nodes.class_counts.sum(axis=0)
            is_splittable = (sizes >= 2 * self.min_leaf - EPSILON) & (
                nodes.class_counts.max(axis=0) < sizes - EPSILON
            )
            level, open_nodes = (
                level.filter_rows(is_splittable.take(level.nodes)),
                open_nodes[is_splittable[open_nodes]],
            )
            if not len(open_nodes):
                break
        return root_splits

    def find_splits(self, level: Level, open_nodes: np.ndarray, feature_indices: np.ndarray) -> Splits:
        """Return the best splits of `level`; each field has shape (features, `open_nodes`)."""
        nodes, node_count = self.nodes, len(open_nodes)
        node_to_index = np.empty(len(nodes), dtype=np.int32)
        node_to_index[open_nodes] = np.arange(node_count)
        node_indices, classes = (
            node_to_index.take(level.nodes),
            nodes.classes.take(level.rows).astype(np.int32),
        )
        results = np.zeros((len(Splits._fields), len(nodes.features), node_count))
        for batch in self._iter_feature_batches(feature_indices, len(node_indices)):
            features = [nodes.features[index] for index in batch]
            codes = np.array([nodes.codes[index].take(level.rows) for index in batch])
            shape = (len(nodes.class_counts), node_count, max(feature.size for feature in features) + 1)
            histogram = build_histogram(codes, node_indices, classes, level.weights, shape)
            if features[0].labels:
                splits = find_multiway_splits(histogram, self.min_leaf, nodes.fractional)
            else:
                directions = np.repeat([feature.direction for feature in features], node_count)
                splits = find_threshold_splits(histogram, self.min_leaf, nodes.fractional, directions)
            for field, values in zip(results, splits, strict=True):
                field[batch] = values.reshape(len(batch), node_count)
        return Splits(*results)

    def _iter_feature_batches(self, feature_indices: np.ndarray, row_count: int) -> Iterator[list[int]]:
        step = max(1, _MAX_BATCH_VALUES // row_count)
        for labelled in (False, True):
            same_type = [
                index
                for index in feature_indices.tolist()
                if bool(self.nodes.features[index].labels) == labelled
            ]
            yield from (same_type[start : start + step] for start in range(0, len(same_type), step))

    def _split_nodes(self, open_nodes: np.ndarray, splits: Splits) -> np.ndarray:
        """Apply the best of `splits` to each of `open_nodes` with positive gain; return the children."""
        nodes = self.nodes
        # Quinlan (1996): picking one of many thresholds costs the bits that it takes to say which.
        gain = splits.gain - (np.log2(splits.choices.clip(min=1)) if self.penalize_thresholds else 0)
        allowed = (splits.choices > 0) & ((gain > EPSILON) | (splits.below == MULTIWAY))
        scores = gain * allowed
        if self.use_gain_ratio:
            scores *= self._has_average_gain(scores, allowed, open_nodes) / splits.information.clip(
                min=EPSILON
            )
        best = scores.max(axis=0)
        column = np.flatnonzero(best > EPSILON)
        # Among equals the first feature wins, whatever the rounding.
        forks, feature = open_nodes[column], (scores >= best - 1e-9).argmax(axis=0)[column]
        below, above, missing = (field[feature, column].astype(int) for field in splits[3:])
        sizes, is_multiway = (
            np.array([encoded_feature.size for encoded_feature in nodes.features])[feature],
            below == MULTIWAY,
        )
        child_counts = np.where(is_multiway, sizes + (not nodes.fractional), 2)
        first_children = len(nodes) + child_counts.cumsum() - child_counts
        cut = self.find_midpoint_codes(feature, below, above)
        nodes.table[:, forks] = (
            feature,
            cut,
            np.where(is_multiway, sizes, missing),
            first_children,
            child_counts,
        )
        nodes.add_leaves(child_counts.sum())
        return nodes.get_children(forks)[0]

    def _has_average_gain(self, gain: np.ndarray, allowed: np.ndarray, open_nodes: np.ndarray) -> np.ndarray:
        """Mask the splits with at least average `gain`; the ratio alone favours unbalanced splits."""
        # As in C4.5, a feature with nearly a value for each row does not push the average up.
        is_low_cardinality = np.array(
            [
                len(encoded_feature.labels) < 0.3 * len(self.nodes.classes)
                for encoded_feature in self.nodes.features
            ]
        )
        counted = allowed & (is_low_cardinality | ~is_low_cardinality.any())[:, None]
        average = (gain * counted).sum(axis=0) / counted.sum(axis=0).clip(min=1)
        tolerance = 1e-3 * self.nodes.class_counts[:, open_nodes].sum(axis=0)
        return np.asarray(counted.any(axis=0) & (gain >= average - tolerance))

    def find_midpoint_codes(self, feature: np.ndarray, below: np.ndarray, above: np.ndarray) -> np.ndarray:
        """Return, as C4.5 does, the largest code not past the midpoint of `below` and `above`."""
        cut = below.copy()
        for index in np.unique(feature[below > 0]).tolist():
            numbers, mask = self.nodes.features[index].numbers, (feature == index) & (below > 0)
            assert numbers is not None
            middle = (numbers[below[mask] - 1] + numbers[above[mask] - 1]) / 2
            cut[mask] = np.minimum(np.searchsorted(numbers, middle, side="right"), above[mask] - 1)
        return cut
