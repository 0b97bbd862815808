"""The algorithm kinds, each described by one module. Other modules read `KINDS`, and never compare names."""

from collections.abc import Mapping

from eduwatch.api.kinds import clustering, outlier, predictor, segmentation, tree_rule
from eduwatch.api.kinds.base import AlgorithmKind

__all__ = ["KINDS", "AlgorithmKind"]

KINDS: Mapping[str, AlgorithmKind] = {
    kind.name: kind
    for kind in (clustering.KIND, outlier.KIND, tree_rule.KIND, segmentation.KIND, predictor.KIND)
}
