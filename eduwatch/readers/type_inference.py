"""Infer column types for a table that has no settings."""

from collections.abc import Iterable

import pandas as pd

from eduwatch.readers.cells import MISSING_MARKERS
from eduwatch.readers.numbers import is_number, parse_plain_numbers
from eduwatch.readers.table import TextTable

# How R, pandas, SQL, Weka and spreadsheets write a missing number.
_MISSING_NUMBER_MARKERS = [
    *MISSING_MARKERS,
    "na",
    "nan",
    "null",
    "none",
    "?",
    ".",
    "#div/0!",
    "#value!",
    "#ref!",
]
_IDENTIFIER_PATTERN = r"0\d+|\d{16,}"


def infer_column_types(table: TextTable) -> pd.DataFrame:
    """Return `table` with numeric columns as floats. Others, and identifiers like `00601`, stay text."""
    return pd.DataFrame({name: _convert_column(table, name) for name in table.frame.columns})


def _convert_column(table: TextTable, name: str) -> "pd.Series[float] | pd.Series[str]":
    texts = table.frame[name]
    if parse_plain_numbers(texts) is None:
        distinct = texts.dropna().drop_duplicates()
        non_missing = distinct[~distinct.str.lower().isin(_MISSING_NUMBER_MARKERS)]
        if not (is_number(non_missing.head(20)).all() and is_number(non_missing).all()):
            return texts
    if texts.str.fullmatch(_IDENTIFIER_PATTERN).any():
        return texts
    return read_inferred_numbers(table, name, ())


def read_inferred_numbers(table: TextTable, name: str, missing_tokens: Iterable[str]) -> "pd.Series[float]":
    """Read the column `name` of `table` as numbers, with the usual markers and `missing_tokens` as NaN."""
    return table.read_numbers(name, dict.fromkeys([*_MISSING_NUMBER_MARKERS, *missing_tokens], float("nan")))
