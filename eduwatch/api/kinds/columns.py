"""Encode and validate the fields of a result that have one value per student."""

import numpy as np
import pandas as pd

from eduwatch.api.rule_validation import ROUNDING_TOLERANCE
from eduwatch.errors import Problem


def encode_columns(index: pd.Index, **fields: object) -> pd.DataFrame:
    """Return a column in the order of `index` for each of `fields` that is not None."""
    return pd.DataFrame(
        {name: encode_column(name, values, index) for name, values in fields.items() if values is not None},
        pd.RangeIndex(len(index)),
    )


def encode_column(name: str, values: object, index: pd.Index) -> pd.Series:
    """Return `values` as numbers in the order of `index`, or raise `Problem` that names the field `name`."""
    return _to_plain_values(name, _align_to_index(name, values, index))


def _align_to_index(name: str, values: object, index: pd.Index) -> pd.Series:
    """Return `values` in the order of `index`, or raise `Problem` that names the field `name`."""
    hint = "give pd.Series(values, index=data.frame.index)"
    if not isinstance(values, pd.Series | pd.Categorical | np.ndarray | list) or np.ndim(values) != 1:
        raise Problem(f"{name} is a {type(values).__name__} that is not one value for each student; {hint}.")
    if len(values) != len(index):
        raise Problem(
            f"{name} has {len(values):,} values for {len(index):,} students; drop no row, and {hint}."
        )
    if isinstance(values, pd.Series) and not values.index.equals(index):
        if not (values.index.is_unique and index.isin(values.index).all()):
            raise Problem(f"{name} is not on the index of data.frame; {hint}.")
        values = values.reindex(index)
    return pd.Series(values).reset_index(drop=True)


def _to_plain_values(name: str, values: pd.Series) -> pd.Series:
    if name == "labels":  # Labels may have any type, and are renumbered later.
        codes = pd.Series(pd.factorize(values)[0])
        return codes.where(codes >= 0)
    values = values.infer_objects()
    if values.dtype.kind not in "biuf":
        raise Problem(
            f"{name} holds {values.dtype} values; give {'True or False' if name == 'flagged' else 'numbers'}."
        )
    return values


def require_column(columns: pd.DataFrame, name: str) -> pd.Series:
    if name not in columns:
        raise Problem(f"{name} is None; give a value for each student.")
    return columns[name]


def require_finite(columns: pd.DataFrame, name: str, hint: str) -> pd.Series:
    if invalid_count := int(
        (~np.isfinite(require_column(columns, name).to_numpy(float, na_value=np.nan))).sum()
    ):
        raise Problem(
            f"{name} is missing or infinite for {invalid_count:,} of {len(columns):,} students; {hint}."
        )
    return columns[name]


def require_unit_interval(values: pd.Series, name: str) -> pd.Series:
    values = values.astype(float)
    if values.min() < -ROUNDING_TOLERANCE or values.max() > 1 + ROUNDING_TOLERANCE:
        raise Problem(f"{name} runs from {values.min():g} to {values.max():g}; keep it between 0 and 1.")
    return pd.Series(values.to_numpy().clip(0, 1), values.index, name=values.name, copy=False)
