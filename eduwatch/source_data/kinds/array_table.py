"""A table of NumPy arrays, for transforms that run many times per cycle.

On a cohort's few thousand rows, a DataFrame's overhead per operation is ten times the cost of the operation.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

# By `dtype.kind`. Text is stored as objects.
_MISSING_VALUES: Mapping[str, object] = {"O": "", "f": np.nan, "M": "NaT", "b": False, "i": -1}


class ArrayTable(dict[str, np.ndarray]):
    """Maps each column name to an array. All arrays have the same length."""

    @classmethod
    def concat(cls, tables: Sequence["ArrayTable"], names: Sequence[str]) -> "ArrayTable":
        """Concatenate the columns `names` of `tables`."""
        return cls({name: np.concatenate([table[name] for table in tables]) for name in names})

    @property
    def row_count(self) -> int:
        return len(next(iter(self.values())))

    def assign(self, **columns: np.ndarray) -> "ArrayTable":
        """Return a copy with `columns` added or replaced."""
        return ArrayTable(self | columns)

    def select_columns(self, *names: str) -> "ArrayTable":
        """Return only the columns `names`."""
        return ArrayTable({name: self[name] for name in names})

    def select_rows(self, selection: np.ndarray) -> "ArrayTable":
        """Return the rows in `selection`, which is a mask or indices."""
        return ArrayTable({name: column[selection] for name, column in self.items()})

    def encode_keys(self, keys: Sequence[str]) -> np.ndarray:
        """Return for each row a code from 0 that is equal where the columns `keys` are equal."""
        codes = np.zeros(self.row_count, np.int64)
        for key in keys:
            key_codes, distinct_values = pd.factorize(self[key])
            codes = codes * len(distinct_values) + key_codes
        return codes if len(keys) == 1 else pd.factorize(codes)[0]

    def drop_duplicates(self, keys: Sequence[str], *, keep_last: bool = False) -> "ArrayTable":
        """Keep the first row, or with `keep_last` the last, of each combination of `keys`."""
        return self.select_rows(
            ~pd.Index(self.encode_keys(keys)).duplicated("last" if keep_last else "first")
        )

    def look_up_rows(self, other: "ArrayTable", keys: Sequence[str]) -> "ArrayTable":
        """Return for each row the row of `other` with the same `keys`, or missing values if there is none.

        `keys` must be unique in `other`.
        """
        codes, other_codes = self._encode_shared_keys(other, keys)
        indices = pd.Index(other_codes).get_indexer(pd.Index(codes))
        return ArrayTable(
            {
                name: np.append(column, np.array([_MISSING_VALUES[column.dtype.kind]], column.dtype))[indices]
                for name, column in other.items()
            }
        )

    def join(self, other: "ArrayTable", keys: Sequence[str]) -> "ArrayTable":
        """Return the inner join with `other` on `keys`, in row order. Without `keys`, the cross join.

        A column in both tables is taken from `other`.
        """
        codes, other_codes = self._encode_shared_keys(other, keys)
        order = np.argsort(other_codes, kind="stable")
        starts = np.searchsorted(other_codes[order], codes, "left")
        counts = np.searchsorted(other_codes[order], codes, "right") - starts
        indices = np.repeat(np.arange(len(codes)), counts)
        other_indices = order[np.arange(len(indices)) + (starts + counts - counts.cumsum())[indices]]
        return self.select_rows(indices).assign(**other.select_rows(other_indices))

    def _encode_shared_keys(self, other: "ArrayTable", keys: Sequence[str]) -> list[np.ndarray]:
        if not keys:
            return [np.zeros(table.row_count, np.int64) for table in (self, other)]
        return np.split(ArrayTable.concat([self, other], keys).encode_keys(keys), [self.row_count])


def fill_missing(values: np.ndarray, defaults: np.ndarray | float) -> np.ndarray:
    """Return `values` with `defaults` in place of NaN, NaT or empty text."""
    return np.where(values == "" if values.dtype == object else np.isnan(values), defaults, values)


def sum_by_key(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return for each row the sum of the `values` that share its code in `keys`."""
    return np.asarray(np.bincount(keys, values)[keys])


def reduce_by_key(values: np.ndarray, keys: np.ndarray, function: np.ufunc) -> np.ndarray:
    """Return for each row the `np.fmin` or `np.fmax`, as `function`, of the `values` that share its key."""
    results = np.empty(keys.max(initial=-1) + 1, values.dtype)
    results[keys] = values
    function.at(results, keys, values)
    return np.asarray(results[keys])


def find_median_by_key(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return for each row the median of the `values`, NaN aside, that share its code in `keys`."""
    return np.asarray(pd.Series(values).groupby(keys).median().to_numpy()[keys])


def rank_by_key(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the rank from 1 of each of `values` among those that share its key. Ties get their mean rank."""
    return pd.Series(values).groupby(keys).rank().to_numpy()
