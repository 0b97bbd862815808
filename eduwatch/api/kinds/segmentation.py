"""The kind `segmentation`: a band for each student, along one order."""

from typing import Any

import numpy as np
import pandas as pd

from eduwatch.api.algorithms import Segmenter
from eduwatch.api.dataset import Dataset
from eduwatch.api.kinds.base import AlgorithmKind, EncodedResult
from eduwatch.api.kinds.columns import encode_columns, require_column
from eduwatch.api.results import Segments
from eduwatch.errors import Problem

_TEMPLATE = '''\
import numpy as np
from pydantic import Field

import eduwatch


class $title(eduwatch.Segmenter):
    """Cuts students into bands of equal size on the first numeric feature."""

    name = "$name"

    k: int = Field(default=4, ge=1)
    """The maximum number of bands."""

    def fit(self, data: eduwatch.Dataset) -> eduwatch.Segments:
        # data.frame has a row for each student and a column for each feature. Any value may be missing.
        numbers = data.numeric.dropna(axis=1, how="all")
        if numbers.empty:
            raise eduwatch.Skip("No feature has any numbers yet.")
        values = numbers.iloc[:, 0]
        labels = np.ceil(values.rank(pct=True) * self.k)  # A student without a value gets no band.
        boundaries = values.groupby(labels).min().tolist()[1:]
        return eduwatch.Segments(labels, boundaries=boundaries, details={"Feature": values.name})


@eduwatch.hookimpl
def register_algorithms():
    return [$title]
'''


def _encode_result(result: Segments, frame: pd.DataFrame) -> EncodedResult:
    try:
        loss = None if result.loss is None else float(result.loss)
        header = {"loss": loss, "boundaries": [float(boundary) for boundary in result.boundaries]}
    except (TypeError, ValueError):
        raise Problem("loss must be a number and boundaries a list of numbers; or leave them out.") from None
    return header, encode_columns(frame.index, labels=result.labels)


def _decode_result(
    header: dict[str, Any], columns: pd.DataFrame, data: Dataset
) -> tuple[Segments, pd.DataFrame]:
    if not np.isfinite([header["loss"] or 0.0, *header["boundaries"]]).all():
        raise Problem("loss or boundaries are missing or infinite; give finite numbers, or leave them out.")
    labels = data.numbered(require_column(columns, "labels"))
    outputs = pd.DataFrame({"band": labels.astype(float) if labels.hasnans else labels})
    return Segments(labels, header["loss"], header["boundaries"]), outputs


KIND = AlgorithmKind(
    Segmenter,
    Segments,
    _encode_result,
    _decode_result,
    _TEMPLATE,
    class_suffix="Segmenter",
    outputs={"band": "Int64"},
    group_output="band",
)
