"""Dictionary-encoded text columns, so that operations run once per distinct value."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Selection = np.ndarray | slice


@dataclass(frozen=True)
class DictionaryColumn:
    """A text column whose row i is `dictionary[codes[i]]`. A blank is a null in `dictionary`."""

    codes: np.ndarray
    dictionary: pa.Array

    @classmethod
    def from_values(cls, cells: Any) -> Self:
        cells = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.large_string())
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.combine_chunks()
        encoded = cells.dictionary_encode(null_encoding="encode")
        return cls(encoded.indices.to_numpy(), encoded.dictionary.cast(pa.large_string()))

    @classmethod
    def from_series(cls, values: pd.Series | np.ndarray) -> Self:
        """Encode `values`, which are numbers, timestamps or text, as text. An empty text becomes null."""
        codes, distinct_values = pd.factorize(values, use_na_sentinel=False)
        texts = pa.array(distinct_values, from_pandas=True).cast(pa.large_string())
        # Distinct numbers or timestamps have distinct texts, and none is empty.
        if values.dtype.kind in "fM":
            return cls(codes.astype(np.int32), texts)
        distinct = cls.from_values(pc.if_else(pc.equal(texts, ""), None, texts))
        return cls(distinct.codes[codes], distinct.dictionary)

    @classmethod
    def from_constant(cls, text: str | None, length: int) -> Self:
        return cls(np.zeros(length, np.int32), pa.array([text], pa.large_string()))

    @classmethod
    def concat(cls, parts: Sequence["DictionaryColumn"]) -> "DictionaryColumn":
        if len(parts) < 2:
            return parts[0] if parts else cls.from_constant(None, 0)
        merged = cls.from_values(pa.concat_arrays([part.dictionary for part in parts]))
        codes = np.empty(sum(len(part.codes) for part in parts), np.int32)
        row_offset = dictionary_offset = 0
        for part in parts:
            merged.codes[dictionary_offset:].take(
                part.codes, out=codes[row_offset : row_offset + len(part.codes)], mode="clip"
            )
            row_offset, dictionary_offset = (
                row_offset + len(part.codes),
                dictionary_offset + len(part.dictionary),
            )
        return cls(codes, merged.dictionary)

    def __getitem__(self, rows: Selection) -> "DictionaryColumn":
        return DictionaryColumn(self.codes[rows], self.dictionary)

    def take_or_null(self, indices: np.ndarray) -> "DictionaryColumn":
        """Return the rows at `indices`, with a null for -1."""
        dictionary = self.dictionary
        if not dictionary.null_count:
            dictionary = pa.concat_arrays([dictionary, pa.nulls(1, dictionary.type)])
        null_code = np.int32(dictionary.is_null().index(True).as_py())
        return DictionaryColumn(np.append(self.codes, null_code)[indices], dictionary)

    def compact(self) -> "DictionaryColumn":
        """Return the same rows without unused dictionary entries."""
        codes, rows = self.codes.astype(np.intp), np.arange(len(self.codes), dtype=np.int32)
        index_by_code = np.empty(len(self.dictionary), np.int32)
        index_by_code[codes[::-1]] = rows[::-1]  # The first row index of each code.
        used_codes = codes[index_by_code[codes] == rows]
        index_by_code[used_codes] = rows[: len(used_codes)]
        return DictionaryColumn(index_by_code[codes], self.dictionary.take(used_codes))

    def replace_dictionary(self, texts: Any) -> "DictionaryColumn":
        """Return the column with each dictionary entry replaced by the same index of `texts`."""
        distinct = DictionaryColumn.from_values(texts)
        return DictionaryColumn(distinct.codes[self.codes], distinct.dictionary)

    def replace_texts(self, replacements: Mapping[str, str | None]) -> "DictionaryColumn":
        """Return the column with each text that is a key of `replacements` replaced by its value."""
        return self.replace_dictionary([replacements.get(text, text) for text in self.dictionary.to_pylist()])

    def get_distinct_values(self) -> pd.Series:
        return pd.Series(self.dictionary, dtype="str")

    def to_arrow(self) -> pa.Array:
        return self.dictionary.take(self.codes)

    def to_series(self) -> pd.Series:
        return pd.Series(self.to_arrow(), dtype="str")

    def to_categorical(self) -> pd.Categorical:
        distinct = self.dictionary.dictionary_encode()
        codes = distinct.indices.fill_null(-1).to_numpy().take(self.codes)
        return pd.Categorical.from_codes(codes, pd.Index(distinct.dictionary, dtype="str"), validate=False)

    def to_numpy(self) -> np.ndarray:
        """Return the rows as an array of Python strings, with "" for a blank."""
        return np.asarray(self.dictionary.fill_null("").to_numpy(zero_copy_only=False)[self.codes])

    def is_null(self) -> np.ndarray:
        mask: np.ndarray = self.dictionary.is_null().to_numpy(zero_copy_only=False)[self.codes]
        return mask

    def equals(self, text: str) -> np.ndarray:
        """Return a mask of the rows that equal `text`."""
        mask: np.ndarray = self.codes == np.int32(self.dictionary.index(text).as_py())
        return mask

    def contains(self, text: str) -> np.ndarray:
        """Return a mask of the rows that contain `text`, ignoring case."""
        return np.asarray(
            pc.match_substring(self.dictionary, text, ignore_case=text.lower() != text.upper()).fill_null(
                False
            )
        ).take(self.codes)

    def find_indices(self, texts: Any) -> np.ndarray:
        """Return each row's first index in `texts`, or -1."""
        dictionary_indices = pc.index_in(self.dictionary, pa.array(texts, pa.large_string()), skip_nulls=True)
        indices: np.ndarray = dictionary_indices.fill_null(-1).to_numpy()[self.codes]
        return indices


@dataclass(frozen=True)
class StoredRows:
    """Rows of a source: their ids, seconds since midnight, and columns by normalized name."""

    row_ids: np.ndarray
    seconds: np.ndarray
    columns: Mapping[str, DictionaryColumn]

    @classmethod
    def concat(cls, parts: Sequence["StoredRows"], names: Iterable[str]) -> Self:
        return cls(
            np.concatenate([np.empty(0, np.int64), *(part.row_ids for part in parts)]),
            np.concatenate([np.empty(0, np.int32), *(part.seconds for part in parts)]),
            {name: DictionaryColumn.concat([part.get_column(name) for part in parts]) for name in names},
        )

    def __len__(self) -> int:
        return len(self.row_ids)

    def __getitem__(self, rows: Selection) -> "StoredRows":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return StoredRows(self.row_ids[rows], self.seconds[rows], columns)

    def get_column(self, name: str) -> DictionaryColumn:
        return self.columns.get(name) or DictionaryColumn.from_constant(None, len(self))

    def compact(self) -> "StoredRows":
        return StoredRows(
            self.row_ids, self.seconds, {name: column.compact() for name, column in self.columns.items()}
        )


def group_indices_by_key(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct integer in `keys`, ascending, with the indices where it occurs."""
    if len(keys):
        # numpy sorts 16-bit numbers in linear time.
        sort_keys = (keys - keys.min()).astype(np.uint16) if np.ptp(keys) < 1 << 16 else keys
        order = np.argsort(sort_keys, kind="stable")
        sort_keys = sort_keys[order]
        for indices in np.split(order, np.flatnonzero(sort_keys[1:] != sort_keys[:-1]) + 1):
            yield int(keys[indices[0]]), indices
