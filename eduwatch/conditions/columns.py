"""Convert DataFrame columns to typed arrays for evaluation, and match text columns."""

from collections.abc import Callable, Collection
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from eduwatch.conditions.type_checking import ValueType
from eduwatch.errors import Problem, format_suggestion

# Up to this many options, one comparison per option is faster than `isin`.
_MAX_DIRECT_COMPARISONS = 4


class TypedColumn(NamedTuple):
    """Numbers and flags are arrays, times are datetime64, and text stays a Series. Missing is NaN or NaT."""

    type: ValueType
    values: Any


class TypedFrame:
    """Converts each column of `frame` on first use, so that many conditions can share the result."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self._columns: dict[str, TypedColumn] = {}

    def get_column(self, name: str) -> TypedColumn:
        """Return the column `name`. Raise `Problem` if there is none."""
        if name not in self._columns:
            require_name(name, self.frame.columns)
            self._columns[name] = to_typed_column(self.frame[name])
        return self._columns[name]


def require_name(name: str, known_names: Collection[str] | pd.Index) -> None:
    """Raise `Problem` unless `name` is one of `known_names`."""
    if name not in known_names:
        raise Problem(f"Nothing is called '{name}'; {format_suggestion(name, map(str, known_names))}")


def to_typed_column(series: pd.Series) -> TypedColumn:
    """Convert `series`. An empty or all-missing series has type "any", since its dtype is arbitrary."""
    array, dtype = series.array, series.dtype
    if len(array) == 0 or (pd.isna(array[0]) and pd.isna(array).all()):
        return TypedColumn("any", np.nan)
    if isinstance(dtype, pd.CategoricalDtype):
        is_text = dtype.categories.inferred_type == "string"
        return TypedColumn("text", series) if is_text else to_typed_column(series.astype(object))
    if isinstance(dtype, np.dtype) and (dtype.kind in "iu" or dtype == np.float64):
        return TypedColumn("number", np.asarray(array))
    inferred_type = infer_dtype(series) if dtype.kind == "O" else dtype.kind
    if inferred_type in ("b", "boolean"):
        return TypedColumn("flag", series.to_numpy(float, na_value=np.nan))
    if inferred_type in ("f", "i", "u", "floating", "integer", "mixed-integer-float", "decimal"):
        return TypedColumn("number", series.to_numpy(float, na_value=np.nan))
    if inferred_type in ("M", "date", "datetime", "datetime64"):
        return TypedColumn("time", pd.to_datetime(series).dt.tz_localize(None).to_numpy())
    return TypedColumn("text", series if dtype == "str" else series.astype("str"))


def match_equal(texts: pd.Series, options: list[str], expected: bool) -> np.ndarray:
    """Return a mask of the non-missing `texts` whose membership in `options` equals `expected`."""
    array = texts.array
    if len(options) > _MAX_DIRECT_COMPARISONS:
        return match_text(texts, lambda values: values.isin(options), expected)
    if isinstance(array, pd.Categorical):
        codes, categories = array.codes, array.categories
        matches = [codes == categories.get_loc(option) for option in options if option in categories]
    else:
        matches = [np.asarray(array == option) for option in options]
    mask: np.ndarray = reduce(np.logical_or, matches) if matches else np.zeros(len(array), dtype=bool)
    return mask if expected else ~(mask | pd.isna(array))


def match_text(texts: pd.Series, predicate: Callable[[pd.Series], Any], expected: bool) -> np.ndarray:
    """Return a mask of the non-missing `texts` for which `predicate` equals `expected`.

    A categorical is evaluated once per category.
    """
    if isinstance(texts.array, pd.Categorical):
        category_mask = match_text(pd.Series(texts.array.categories, dtype="str"), predicate, expected)
        return np.append(category_mask, False).take(texts.array.codes)  # The code of a missing value is -1.
    mask: np.ndarray = (np.asarray(predicate(texts), dtype=bool) == expected) & ~pd.isna(texts.array)
    return mask
