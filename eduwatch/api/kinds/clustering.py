"""The kind `clustering`: a cluster for each student."""

from typing import Any

import pandas as pd

from eduwatch.api.algorithms import Clusterer
from eduwatch.api.dataset import Dataset
from eduwatch.api.kinds.base import AlgorithmKind, EncodedResult
from eduwatch.api.kinds.columns import encode_columns, require_finite, require_unit_interval
from eduwatch.api.results import Clusters

_TEMPLATE = '''\
import pandas as pd
from pydantic import Field

import eduwatch


class $title(eduwatch.Clusterer):
    """Groups students around centres, by k-means on the numeric features."""

    name = "$name"

    k: int = Field(default=3, ge=1)
    """The maximum number of clusters."""

    def fit(self, data: eduwatch.Dataset) -> eduwatch.Clusters:
        # data.frame has a row for each student and a column for each feature. Any value may be missing.
        if data.numeric.empty:
            raise eduwatch.Skip("There are no features that are numbers.")
        points = ((data.numeric - data.numeric.mean()) / data.numeric.std()).fillna(0)
        centres = points.sample(min(self.k, len(points)), random_state=self.seed)
        for _ in range(10):
            distances = [((points - centre) ** 2).sum(axis=1) for _, centre in centres.iterrows()]
            labels = pd.concat(distances, axis=1).idxmin(axis=1)
            centres = points.groupby(labels).mean()
        labels = data.numbered(labels).rename("cluster")
        return eduwatch.Clusters(labels, details={"Means": data.numeric.groupby(labels).mean()})


@eduwatch.hookimpl
def register_algorithms():
    return [$title]
'''


def _encode_result(result: Clusters, frame: pd.DataFrame) -> EncodedResult:
    return {}, encode_columns(frame.index, labels=result.labels, membership=result.membership)


def _decode_result(
    header: dict[str, Any], columns: pd.DataFrame, data: Dataset
) -> tuple[Clusters, pd.DataFrame]:
    labels = data.numbered(require_finite(columns, "labels", "put every student in a cluster"))
    membership = pd.Series(1.0, columns.index)
    if "membership" in columns:
        membership = require_unit_interval(
            require_finite(columns, "membership", "fill them in, or leave it out"), "membership"
        )
    return Clusters(labels, membership), pd.DataFrame({"cluster": labels, "membership": membership})


KIND = AlgorithmKind(
    Clusterer,
    Clusters,
    _encode_result,
    _decode_result,
    _TEMPLATE,
    class_suffix="Clusterer",
    outputs={"cluster": "Int64", "membership": "float"},
    group_output="cluster",
)
