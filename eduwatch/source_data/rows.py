"""Source rows in memory, and the parsing of their columns as numbers, timestamps or text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from eduwatch.conditions import Expression
from eduwatch.conditions.type_checking import ColumnUse
from eduwatch.config.sources import SourceSettings
from eduwatch.readers.cells import CellParseError
from eduwatch.readers.numbers import parse_numbers
from eduwatch.readers.timestamps import parse_times
from eduwatch.source_data.column_formats import is_plain_numeric
from eduwatch.source_data.identifiers import to_storage_name
from eduwatch.store.columns import DictionaryColumn, Selection
from eduwatch.store.source_rows import NO_DAY

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_SECONDS_PER_DAY = 86_400


def split_timestamps(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split `times` into day ordinals and seconds since midnight. NaT becomes `NO_DAY` and 0."""
    epoch_days, seconds = np.divmod(times.astype("datetime64[s]").view(np.int64), _SECONDS_PER_DAY)
    is_valid = ~np.isnat(times)
    return np.where(is_valid, epoch_days + _EPOCH_ORDINAL, NO_DAY).astype(np.int32), (
        seconds * is_valid
    ).astype(np.int32)


def to_timestamps(day_ordinals: np.ndarray, seconds: np.ndarray | int = 0) -> np.ndarray:
    """Combine `day_ordinals` and `seconds` since midnight into timestamps. `NO_DAY` becomes NaT."""
    times = ((day_ordinals.astype(np.int64) - _EPOCH_ORDINAL) * _SECONDS_PER_DAY + seconds).view(
        "datetime64[s]"
    )
    return np.where(day_ordinals == NO_DAY, np.datetime64("NaT"), times)


@dataclass(frozen=True)
class SourceRows:
    """Columnar rows. `import_ids` holds the latest import whose file contained each row."""

    day_ordinals: np.ndarray
    seconds: np.ndarray
    import_ids: np.ndarray
    columns: Mapping[str, DictionaryColumn]

    @classmethod
    def concat(cls, parts: Sequence["SourceRows"], names: Sequence[str]) -> Self:
        """Concatenate `parts`, keeping the columns in `names`."""
        day_ordinals, seconds, import_ids = (
            np.concatenate([np.empty(0, np.int32), *(getattr(part, field) for part in parts)])
            for field in ("day_ordinals", "seconds", "import_ids")
        )
        return cls(
            day_ordinals,
            seconds,
            import_ids,
            {name: DictionaryColumn.concat([part.columns[name] for part in parts]) for name in names},
        )

    def __len__(self) -> int:
        return len(self.day_ordinals)

    def __getitem__(self, selection: Selection) -> "SourceRows":
        columns = {name: column[selection] for name, column in self.columns.items()}
        return SourceRows(
            self.day_ordinals[selection], self.seconds[selection], self.import_ids[selection], columns
        )

    def with_columns(self, columns: Mapping[str, DictionaryColumn]) -> "SourceRows":
        """Return a copy with `columns` added or replaced."""
        return replace(self, columns={**self.columns, **columns})

    def get_day_slice(self, first_ordinal: int, last_ordinal: int) -> slice:
        """Return the slice from `first_ordinal` through `last_ordinal`. Rows must be sorted by date."""
        return slice(
            *np.searchsorted(
                self.day_ordinals, np.array([first_ordinal, last_ordinal + 1], self.day_ordinals.dtype)
            ).tolist()
        )


@dataclass(frozen=True)
class ColumnParser:
    """Parses the columns of the source `name`. `numeric` names those detected as numeric at import."""

    name: str
    source: SourceSettings
    timezone: str
    numeric: frozenset[str]

    def resolve_use(self, column: str, use: ColumnUse) -> ColumnUse:
        """Resolve a `use` of "any" or "order" to the type of `column`. Other uses are unchanged."""
        if use not in ("any", "order"):
            return use
        if self._is_time_column(column):
            return "time"
        return "number" if to_storage_name(column) in self.numeric else "time" if use == "order" else "text"

    def get_columns_to_load(self, uses: Iterable[tuple[str, ColumnUse]]) -> list[str]:
        """Return the columns in `uses`, except the time column read as a time, which is always loaded."""
        return [
            name
            for name, use in uses
            if not (self._is_time_column(name) and self.resolve_use(name, use) == "time")
        ]

    def read_numbers(self, rows: SourceRows, column: str) -> np.ndarray:
        """Parse `column` of `rows` as floats, with NaN for missing cells."""
        cells = rows.columns[to_storage_name(column)]
        if is_plain_numeric(cells.dictionary) and not self.source.values:
            return np.asarray(cells.dictionary.cast(pa.float64())).take(cells.codes)
        with self._add_error_context(column):
            return np.asarray(parse_numbers(_get_referenced_values(cells), self.source.values, ".")).take(
                cells.codes
            )

    def read_times(self, rows: SourceRows, column: str) -> np.ndarray:
        """Parse `column` of `rows` as timestamps, with NaT for missing cells."""
        if self._is_time_column(column):
            return to_timestamps(rows.day_ordinals, rows.seconds)
        cells = rows.columns[to_storage_name(column)]
        with self._add_error_context(column):
            times = parse_times(_get_referenced_values(cells), self.timezone, self.source.time_format)
        return np.asarray(times).take(cells.codes)

    def evaluate_condition(self, condition: Expression, rows: SourceRows) -> np.ndarray:
        """Return a mask of the `rows` that match `condition`."""
        columns = {name: self._read_typed_column(rows, name, use) for name, use in condition.uses.items()}
        return condition.holds(pd.DataFrame(columns, pd.RangeIndex(len(rows)), copy=False))

    def _is_time_column(self, column: str) -> bool:
        name = to_storage_name(column)
        return name == to_storage_name(self.source.time or "") and name not in self.source.canonical_columns

    def _read_typed_column(
        self, rows: SourceRows, column: str, use: ColumnUse
    ) -> "np.ndarray | pd.Categorical":
        match self.resolve_use(column, use):
            case "number":
                return self.read_numbers(rows, column)
            case "time":
                return self.read_times(rows, column)
        cells = rows.columns[to_storage_name(column)]
        return cells.to_categorical()

    @contextmanager
    def _add_error_context(self, column: str) -> Iterator[None]:
        try:
            yield
        except CellParseError as error:
            hint = (
                " Once the file is corrected, `imports undo` its earlier import." if self.source.time else ""
            )
            raise error.with_context(
                f"Rows already imported into {self.name}, column '{column}': ", hint
            ) from None


def _get_referenced_values(column: DictionaryColumn) -> "pd.Series[str]":
    """Return the dictionary of `column` with unreferenced values null: a slice shares it with later days."""
    is_referenced = np.zeros(len(column.dictionary), bool)
    is_referenced[column.codes] = True
    return column.get_distinct_values().where(is_referenced)


def find_latest_indices(keys: Sequence[np.ndarray], sort_keys: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Return the index of the last row of each combination of `keys`, by `sort_keys` and then index."""
    sorted_indices = np.lexsort([*reversed(sort_keys), *keys])
    is_last = np.ones(len(sorted_indices), bool)
    is_last[:-1] = np.any([np.diff(key[sorted_indices]) != 0 for key in keys], axis=0)
    return np.sort(sorted_indices[is_last])
