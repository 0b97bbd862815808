"""The ID3 and C4.5 learners: their parameters, fitting and result details."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, FiniteFloat

import eduwatch
from eduwatch_plugins.full_details import FullDetails, truncate_tables
from eduwatch_plugins.preprocessing import EncodedFeature, build_calibration_details, encode_training_data
from eduwatch_plugins.trees.builder import TreeBuilder
from eduwatch_plugins.trees.discretization import discretize_feature, find_cuts
from eduwatch_plugins.trees.node_details import NodeInspector, build_gain_table
from eduwatch_plugins.trees.nodes import NodeArrays
from eduwatch_plugins.trees.pruning import PessimisticPruner, prune_by_evidence
from eduwatch_plugins.trees.rule_extraction import RuleExtractor, estimate_class_shares
from eduwatch_plugins.trees.splits import compute_entropy

# The bits that each further leaf must save.
_LEAF_PENALTY_BITS = 2.0
_MAX_DEPTH = 200
_PUBLISHED_CONFIDENCE = 0.25


class _TreeLearner(eduwatch.RuleLearner):
    min_leaf: FiniteFloat | None = Field(default=None, gt=0)
    """A split needs two branches with this many rows; below 1, this share of all rows. Usually 0.02."""

    max_depth: int | None = Field(default=None, ge=1, le=_MAX_DEPTH)
    """The most splits on the way from the root to a leaf. Usually 6, which keeps rules short."""

    smoothing: FiniteFloat | None = Field(default=None, ge=0, le=1e9)
    """A node's rate counts this many extra rows at its parent's rate. Usually half the root of all rows."""

    min_gain: float | None = Field(default=None, ge=0, le=1)
    """Drop features that gain fewer bits than this over all rows. Usually 0; 0.001 where id3 prunes."""

    node: int | None = Field(default=None, ge=1)
    """The node whose counts and gains `full_details` shows. Left out, the first five that split."""

    full_details: FullDetails = False

    _PUBLISHED_MIN_LEAF: ClassVar[int]

    @abstractmethod
    def _prune_tree(self, nodes: NodeArrays) -> None:
        """Prune `nodes` in place, if the parameters ask for it."""

    @property
    @abstractmethod
    def _uses_published_defaults(self) -> bool:
        """Whether unset parameters take the published defaults instead of eduwatch's."""

    def _get_min_leaf_rows(self, row_count: int) -> float:
        min_leaf = self.min_leaf or (self._PUBLISHED_MIN_LEAF if self._uses_published_defaults else 0.02)
        return min_leaf if min_leaf >= 1 else max(2, min_leaf * row_count)

    @property
    def _depth_limit(self) -> int:
        return self.max_depth or (_MAX_DEPTH if self._uses_published_defaults else 6)

    def _bin_feature(self, feature: EncodedFeature) -> EncodedFeature:
        """Bin `feature` at round thresholds near percentiles: nearly as accurate, and more readable."""
        row_count = len(feature.codes)
        bin_count = max(100, int(2 * row_count / self._get_min_leaf_rows(row_count)))
        exact = self._uses_published_defaults or feature.labels or feature.size <= bin_count
        return feature if exact else feature.bin_by_quantiles(bin_count)

    def _fit_tree(
        self, builder: TreeBuilder, target: eduwatch.Target, notes: eduwatch.Details
    ) -> eduwatch.RuleSet:
        """Grow the tree of `builder` on `target` and prune it. Add `notes` to its details."""
        nodes, row_count = builder.nodes, len(target.codes)
        root_splits = builder.build_tree()
        gains = root_splits.gain[:, 0].clip(min=0) / row_count
        if dropped := [
            feature.name
            for feature, gain in zip(nodes.features, gains, strict=True)
            if gain < builder.min_gain
        ]:
            notes["Dropped for next to no gain"] = ", ".join(dropped)
        if self.full_details:
            notes |= self._describe_unpruned_tree(builder, target)
        self._prune_tree(nodes)
        extractor, estimated = RuleExtractor(nodes), self._estimate_shares(nodes)
        shares, class_counts = estimated.T[extractor.leaves], nodes.class_counts.T[extractor.leaves]
        details: eduwatch.Details = {
            "Entropy": float(compute_entropy(nodes.class_counts[:, :1])[0] / row_count),
            "Gain by feature": build_gain_table(nodes, 0, root_splits),
            "Leaves": len(extractor.leaves),
            "Tree": extractor.build_chart(target.classes, estimated),
        }
        if notes.get("Leaves before pruning") == details["Leaves"]:
            del notes["Tree before pruning"]
        details |= notes
        if target.event is not None:
            event_index = target.classes.index(target.event)
            details |= build_calibration_details(
                shares[:, event_index], class_counts.sum(axis=1), class_counts[:, event_index]
            )
        tree = eduwatch.Tree(extractor.forks, shares.tolist()) if extractor.forks else None
        rules = target.rules(extractor.conditions, class_counts, shares)
        return eduwatch.RuleSet.of(rules, target, tree=tree, details=details)

    def _get_smoothing(self, nodes: NodeArrays) -> float:
        default_smoothing = 0 if self._uses_published_defaults else math.sqrt(len(nodes.classes)) / 2
        return default_smoothing if self.smoothing is None else self.smoothing

    def _estimate_shares(self, nodes: NodeArrays) -> np.ndarray:
        return estimate_class_shares(nodes, self._get_smoothing(nodes))

    def _get_limits(self, builder: TreeBuilder) -> dict[str, float]:
        """Return the values that `builder` and pruning use for the parameters that may be unset."""
        return {
            "min_leaf": builder.min_leaf,
            "max_depth": builder.max_depth,
            "min_gain": builder.min_gain,
            "smoothing": self._get_smoothing(builder.nodes),
        }

    def _describe_unpruned_tree(self, builder: TreeBuilder, target: eduwatch.Target) -> eduwatch.Details:
        extractor = RuleExtractor(builder.nodes)
        return {
            "Limits in effect": ", ".join(
                f"{name} = {value:g}" for name, value in self._get_limits(builder).items()
            ),
            "Leaves before pruning": len(extractor.leaves),
            "Tree before pruning": extractor.build_chart(
                target.classes, self._estimate_shares(builder.nodes)
            ),
            **truncate_tables(NodeInspector(builder, extractor, target.classes).build_tables(self.node)),
        }


class ID3(_TreeLearner):
    """A decision tree that splits many ways by information gain, with numbers cut into ranges."""

    name = "id3"

    ranges: int = Field(default=4, ge=2, le=50)
    """The most ranges that a number is cut into, where `cuts` gives none."""

    cuts: dict[str, Annotated[list[FiniteFloat], Field(min_length=1, max_length=100)]] = Field(default={})
    """Your own ranges for some features, as the top of each but the last: { mark = [59, 79] }."""

    prune: bool = True
    """Remove the branches that chance would explain. Off, the tree grows until its leaves are pure."""

    _PUBLISHED_MIN_LEAF: ClassVar[int] = 1

    @property
    def _uses_published_defaults(self) -> bool:
        return not self.prune

    def fit(self, data: eduwatch.Dataset) -> eduwatch.RuleSet:
        """Grow a tree on `data`, prune it if `prune` is set, and return a rule for each leaf."""
        target, features, notes = encode_training_data(data)
        numbers = [str(name) for name in data.frame.select_dtypes("number")]
        if unknown := [name for name in self.cuts if name not in numbers]:
            raise eduwatch.Problem(
                f"cuts names '{unknown[0]}', which is not a numeric feature; correct or remove it."
            )
        min_rows, default_min_gain = self._get_min_leaf_rows(len(target.codes)), 0.001 if self.prune else 0
        min_gain = default_min_gain if self.min_gain is None else self.min_gain
        features = [self._discretize_feature(feature, target, min_rows) for feature in features]
        nodes = NodeArrays(features, target.codes, len(target.classes), fractional=False)
        builder = TreeBuilder(nodes, min_rows, self._depth_limit, use_gain_ratio=False, min_gain=min_gain)
        return self._fit_tree(builder, target, notes)

    def _prune_tree(self, nodes: NodeArrays) -> None:
        if self.prune:
            prune_by_evidence(nodes, _LEAF_PENALTY_BITS)

    def _discretize_feature(
        self, feature: EncodedFeature, target: eduwatch.Target, min_rows: float
    ) -> EncodedFeature:
        if feature.numbers is None:
            return feature
        cuts = self.cuts.get(feature.name) or find_cuts(
            self._bin_feature(feature), target, self.ranges, min_rows
        )
        return discretize_feature(feature, cuts)


class C45(_TreeLearner):
    """A decision tree that splits by gain ratio and finds thresholds in numbers."""

    name = "c45"

    confidence: float | None = Field(default=None, ge=1e-9, le=0.5)
    """Prune by expected errors, as published (0.25); lower prunes more. Default: keep what sharpens rates."""

    missing: Literal["branch", "fractional"] = "branch"
    """A missing value goes down one branch, which the rule names, or in part down all, as published."""

    prune: bool = True
    """Cut the grown tree back."""

    raising: bool = True
    """When pruning by expected errors, a subtree may give way to its largest branch."""

    _PUBLISHED_MIN_LEAF: ClassVar[int] = 2

    @property
    def _uses_published_defaults(self) -> bool:
        return self.missing == "fractional" or self.confidence is not None

    def fit(self, data: eduwatch.Dataset) -> eduwatch.RuleSet:
        """Grow a tree on `data`, prune it if `prune` is set, and return a rule for each leaf."""
        target, features, notes = encode_training_data(data)
        features = [self._bin_feature(feature) for feature in features]
        if self._uses_published_defaults or not target.is_boolean:
            features = [replace(feature, direction=0) for feature in features]
        nodes = NodeArrays(
            features, target.codes, len(target.classes), fractional=self.missing == "fractional"
        )
        min_rows = self._get_min_leaf_rows(len(target.codes))
        builder = TreeBuilder(
            nodes,
            min_rows,
            self._depth_limit,
            use_gain_ratio=True,
            min_gain=self.min_gain or 0,
            penalize_thresholds=self._uses_published_defaults,
        )
        return self._fit_tree(builder, target, notes)

    def _prune_tree(self, nodes: NodeArrays) -> None:
        if self.prune and self._uses_published_defaults:
            PessimisticPruner(nodes, self.confidence or _PUBLISHED_CONFIDENCE, self.raising).prune()
        elif self.prune:
            prune_by_evidence(nodes, _LEAF_PENALTY_BITS)

    def _get_limits(self, builder: TreeBuilder) -> dict[str, float]:
        confidence = {"confidence": self.confidence or _PUBLISHED_CONFIDENCE}
        return super()._get_limits(builder) | (
            confidence if self.prune and self._uses_published_defaults else {}
        )
