"""Detect each column's number and date format at import, and normalize its cells when they are read."""

import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eduwatch.config.sources import SourceSettings
from eduwatch.readers.cells import MISSING_MARKERS, CellParseError
from eduwatch.readers.numbers import DecimalMark, detect_decimal_mark, is_number, parse_numbers
from eduwatch.readers.table import TextTable
from eduwatch.readers.timestamps import is_day_first, parse_times
from eduwatch.store.columns import DictionaryColumn
from eduwatch.store.imports import ColumnFormat

_SAMPLE_SIZE = 500
# Three digits after a point are excluded: the point could be a thousands separator.
_PLAIN_NUMBER_PATTERN = r"^-?\d{1,15}(\.(\d{1,2}|\d{4,}))?$"
_AMBIGUOUS_NUMBER_PATTERN = r"\D*[1-9]\d{0,2}[.,]\d{3}\D*"
# These rule out names, ids and dates cheaply. A college imports thousands of small files, each with several.
_NON_NUMERIC_TEXT = re.compile(r"(?![e元])[a-z\u4e00-\u9fff]|\d[-/:]\d", re.IGNORECASE)
_NUMERIC_DATE_PATTERN = r"^\D{0,12}\d\d?\D+\d+\D+\d"


def is_plain_numeric(texts: pa.Array) -> bool:
    """Return whether all `texts` are numbers that parse without a known decimal mark."""
    return bool(pc.all(pc.match_substring_regex(texts, _PLAIN_NUMBER_PATTERN), min_count=0).as_py())


def detect_column_format(
    header: str, column: DictionaryColumn, source: SourceSettings, first_chunk: TextTable
) -> ColumnFormat:
    """Detect the kind, decimal mark and date order of `column`, which is headed `header` in `source`.

    The other columns of `first_chunk` determine the decimal mark if `column` is ambiguous.
    """
    if is_plain_numeric(column.dictionary):
        return ColumnFormat(
            header, "blank" if column.dictionary.null_count == len(column.dictionary) else "number"
        )
    sample = {
        index: text
        for index, text in enumerate(column.dictionary[:_SAMPLE_SIZE].to_pylist())
        if text and text.lower() not in MISSING_MARKERS
    }
    if not sample:
        return ColumnFormat(header, "blank")
    is_numeric = np.array([text in source.values for text in sample.values()])
    if not all(map(_NON_NUMERIC_TEXT.search, sample.values())):
        is_numeric |= is_number(pd.Series(sample, dtype="str")).to_numpy()
    if not is_numeric.any():
        dates = column.dictionary.filter(pc.match_substring_regex(column.dictionary, _NUMERIC_DATE_PATTERN))
        return ColumnFormat(header, day_first=is_day_first(pd.Series(dates, dtype="str")) if dates else None)
    texts = column.get_distinct_values()
    counts = np.bincount(column.codes[: _SAMPLE_SIZE * 100], minlength=_SAMPLE_SIZE)[list(sample)]
    decimal_mark = (
        source.decimal
        or detect_decimal_mark(texts[texts.str.contains("[.,]")])
        or first_chunk.get_decimal_mark(header)
    )
    return ColumnFormat(
        header, "number" if counts[is_numeric].sum() * 2 >= counts.sum() else "text", decimal_mark
    )


def are_formats_compatible(part: Mapping[str, ColumnFormat], whole: Mapping[str, ColumnFormat]) -> bool:
    """Return whether rows with the formats `part` add nothing to those of a file with the formats `whole`."""
    return list(part) == list(whole) and all(
        each.kind in ("blank", whole[name].kind)
        and each.decimal in (None, whole[name].decimal)
        and each.day_first in (None, whole[name].day_first)
        for name, each in part.items()
    )


def merge_column_kinds(kinds: Mapping[str, str], formats: Mapping[str, ColumnFormat]) -> dict[str, str]:
    """Return the kind of each column of a file with `formats`, given the `kinds` of earlier files.

    The first file with values in a column determines its kind, so that a feature never changes type.
    """
    return {
        name: column_format.kind if kinds.get(name, "blank") == "blank" else kinds[name]
        for name, column_format in formats.items()
    }


def find_numeric_columns(kinds: Mapping[str, str]) -> frozenset[str]:
    """Return the names of the numeric columns in `kinds`."""
    return frozenset(name for name, kind in kinds.items() if kind == "number")


def standardize_column(
    column: DictionaryColumn, column_format: ColumnFormat, timezone: str, decimal: DecimalMark | None = None
) -> DictionaryColumn:
    """Convert `column` from `column_format` to decimal points and year-first dates in `timezone`.

    The setting `decimal` resolves ambiguous numbers such as 1,250, even in files imported before it was set.
    """
    has_commas = column_format.decimal is not None and "," in (column_format.decimal, decimal)
    if not has_commas and column_format.day_first is None:
        return column
    column = column.compact()
    texts = column.get_distinct_values()
    if has_commas:
        decimal_marks = np.where(
            texts.str.fullmatch(_AMBIGUOUS_NUMBER_PATTERN),
            decimal or str(column_format.decimal),
            str(column_format.decimal),
        )
        texts = texts.mask(
            is_number(texts) & (decimal_marks == ","), texts.str.replace(".", "").str.replace(",", ".")
        )
    else:
        with suppress(CellParseError):  # A text column that contains some dates is left unchanged.
            texts = parse_times(texts, timezone, None, column_format.day_first).astype("str")
    return column.replace_dictionary(texts)


def canonicalize_numbers(column: DictionaryColumn, column_format: ColumnFormat) -> pa.Array:
    """Return the dictionary of the numeric `column` in a canonical form: 70, 70.0 and 7,0e1 are equal."""
    if is_plain_numeric(column.dictionary):
        return column.dictionary.cast(pa.float64()).cast(pa.large_string())
    texts = column.get_distinct_values()
    numeric_texts = texts.where(is_number(texts) & ~texts.str.contains(r"^\d{16}"))  # 16+ digits: a code.
    with suppress(CellParseError):
        numbers = pa.array(parse_numbers(numeric_texts, {}, column_format.decimal or "."))
        return pc.coalesce(numbers.cast(pa.large_string()), column.dictionary)
    return column.dictionary
