"""The kind `predictor`: any supervised model, which fits and predicts inside its worker."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from eduwatch.api.algorithms import Predictor
from eduwatch.api.dataset import Dataset
from eduwatch.api.kinds.base import AlgorithmKind, EncodedResult
from eduwatch.api.kinds.columns import encode_column, encode_columns, require_finite, require_unit_interval
from eduwatch.api.results import Predictions
from eduwatch.errors import Problem, format_suggestion

_TEMPLATE = '''\
import numpy as np
from pydantic import Field

import eduwatch


class $title(eduwatch.Predictor):
    """A logistic regression on standardized features, fitted by gradient descent."""

    name = "$name"

    penalty: float = Field(default=0.01, ge=0, le=1)
    """The strength of the L2 regularization."""

    def fit_predict(self, training: eduwatch.Dataset, data: eduwatch.Dataset) -> eduwatch.Predictions:
        # training holds earlier students, and training.target is True for those who met the outcome.
        if training.target.nunique() < 2:
            raise eduwatch.Skip("All earlier students had the same outcome.")
        mean, std = training.numeric.mean(), training.numeric.std().replace(0, 1)
        inputs, target = ((training.numeric - mean) / std).fillna(0).to_numpy(), training.target.to_numpy()
        weights, intercept = np.zeros(inputs.shape[1]), 0.0
        for _ in range(200):
            errors = compute_sigmoid(inputs @ weights + intercept) - target
            weights -= (errors @ inputs / len(errors) + self.penalty * weights) * 4 / (len(weights) + 4)
            intercept -= errors.mean()
        # A student's largest contributions become the reasons for their alert.
        contributions = ((data.numeric - mean) / std).fillna(0) * weights
        return eduwatch.Predictions(compute_sigmoid(contributions.sum(axis=1) + intercept), contributions)


def compute_sigmoid(log_odds):
    return (1 + np.tanh(log_odds / 2)) / 2


@eduwatch.hookimpl
def register_algorithms():
    return [$title]
'''


def _encode_result(result: Predictions, frame: pd.DataFrame) -> EncodedResult:
    columns: dict[Hashable, Any] = dict(encode_columns(frame.index, probability=result.probability).items())
    if result.contributions is not None:
        for name, values in _label_contributions(result.contributions, frame).items():
            column = encode_column(f"contributions[{name!r}]", values, frame.index)
            # Keyed by index, as a feature may be named "probability". Single precision suffices to rank them.
            columns[str(frame.columns.get_loc(name))] = column.to_numpy(np.float32, na_value=np.nan)
    return {}, pd.DataFrame(columns, copy=False)


def _label_contributions(contributions: object, frame: pd.DataFrame) -> pd.DataFrame:
    """Return `contributions` with features of `frame` as its columns, or raise `Problem`."""
    if isinstance(contributions, np.ndarray):
        for features in (frame.columns, Dataset(frame).numeric.columns):
            if contributions.shape == (len(frame), len(features)):
                return pd.DataFrame(contributions, frame.index, features)
    if not isinstance(contributions, pd.DataFrame) or not contributions.columns.is_unique:
        type_name, shape = type(contributions).__name__, getattr(contributions, "shape", ())
        raise Problem(
            f"contributions is a {type_name} of shape {shape}, and data.frame has shape {frame.shape};"
            " give a row for each student and one column for each feature."
        )
    for name in contributions:
        if name not in frame:
            hint = format_suggestion(str(name), map(str, frame))
            raise Problem(f"contributions has a column '{name}', which is no feature; {hint}")
    return contributions


def _decode_result(
    header: dict[str, Any], columns: pd.DataFrame, data: Dataset
) -> tuple[Predictions, pd.DataFrame]:
    probability = require_unit_interval(
        require_finite(columns, "probability", "impute missing features"), "probability"
    )
    del columns["probability"]
    contributions = columns.astype(np.float32)
    contributions.columns = data.frame.columns.take([int(index) for index in contributions.columns])
    return Predictions(probability, None if contributions.empty else contributions), probability.to_frame()


KIND = AlgorithmKind(
    Predictor,
    Predictions,
    _encode_result,
    _decode_result,
    _TEMPLATE,
    class_suffix="Predictor",
    outputs={"probability": "float"},
    is_supervised=True,
    predicts_in_worker=True,
    alert_selection="top_share",
)
