"""The kind `outlier`: a score for each student, and a flag for the unusual ones."""

from typing import Any

import pandas as pd

from eduwatch.api.algorithms import OutlierDetector
from eduwatch.api.dataset import Dataset
from eduwatch.api.kinds.base import AlgorithmKind, EncodedResult
from eduwatch.api.kinds.columns import encode_columns, require_finite
from eduwatch.api.results import Outliers
from eduwatch.errors import Problem

_TEMPLATE = '''\
import eduwatch


class $title(eduwatch.OutlierDetector):
    """Flags students who are far from the median in the direction of concern."""

    name = "$name"

    limit: float = 3.0
    """The threshold, in standard deviations."""

    def fit(self, data: eduwatch.Dataset) -> eduwatch.Outliers:
        # data.frame has a row for each student and a column for each feature. Any value may be missing.
        score = data.deviation.max(axis=1).fillna(0)
        flagged = score > self.limit
        details = {"Medians of those flagged": data.numeric[flagged].median().to_frame("median")}
        return eduwatch.Outliers(score=score, flagged=flagged, details=details)


@eduwatch.hookimpl
def register_algorithms():
    return [$title]
'''


def _encode_result(result: Outliers, frame: pd.DataFrame) -> EncodedResult:
    return {}, encode_columns(frame.index, labels=result.labels, score=result.score, flagged=result.flagged)


def _decode_result(
    header: dict[str, Any], columns: pd.DataFrame, data: Dataset
) -> tuple[Outliers, pd.DataFrame]:
    score = require_finite(columns, "score", "fill them in, as with score.fillna(0)").astype(float)
    flagged = require_finite(columns, "flagged", "make them False")
    if flagged.dtype.kind != "b":
        raise Problem("flagged holds numbers; give True or False, as with score > limit.")
    flagged = flagged.astype(bool)
    labels = data.numbered(columns["labels"]) if "labels" in columns else None
    return Outliers(score, flagged, labels), pd.DataFrame({"score": score, "flagged": flagged})


KIND = AlgorithmKind(
    OutlierDetector,
    Outliers,
    _encode_result,
    _decode_result,
    _TEMPLATE,
    class_suffix="Detector",
    outputs={"score": "float", "flagged": "bool"},
    alert_selection="flagged",
)
