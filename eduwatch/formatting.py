"""Format values for display, and sanitize user text for terminals and spreadsheets."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TextIO

import numpy as np
import pandas as pd

# Control codes other than tab and newline, and the marks that reverse the direction of text.
CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
INVISIBLE_CHARACTERS = re.compile("[\ufeff\u200b]")
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@＝＋－＠]|\t")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def replace_control_characters(text: str) -> str:
    """Replace control characters in `text` with U+FFFD, so that it cannot inject terminal escapes."""
    return CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))


@lru_cache(maxsize=4096)  # Header detection asks for each cell of a file's first rows several times.
def normalize_name(name: str) -> str:
    """Return the comparison key of a column `name`: NFKC, case-folded and without whitespace."""
    return "".join(unicodedata.normalize("NFKC", INVISIBLE_CHARACTERS.sub("", name)).casefold().split())


def collapse_whitespace(text: str) -> str:
    """Return `text` on one line, with single spaces and no control characters."""
    return " ".join(replace_control_characters(text).split())


def escape_braces(text: str) -> str:
    """Double the braces in `text`, so that a rule's template reproduces it literally."""
    return text.replace("{", "{{").replace("}", "}}")


def to_json_value(value: Any) -> Any:
    """Convert `value` to a JSON type: missing to None, integral floats to int, and dates to str."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, float):
        return int(value) if value.is_integer() else value if math.isfinite(value) else None
    return value if isinstance(value, str | int | list | dict) else str(value)


def format_value(value: Any, digits: int = 3) -> str:
    """Format `value` with `digits` significant digits and at least one decimal; "" if it is missing."""
    value = to_json_value(value)
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if abs(value) < 1e-6:
        return f"{value:.{digits}g}"
    min_digits = max(digits, len(str(int(abs(value)))) + 1)
    # A mark of 39.96 must not read as 40 beside a rule that says "under 40".
    texts = [
        np.format_float_positional(value, precision, fractional=False, trim="-")
        for precision in range(min_digits, min_digits + 3)
    ]
    return next((text for text in texts if "." in text), texts[0])


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write `header` and `rows` to `stream` as CSV, escaping cells that a spreadsheet would evaluate."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_escape_csv_cell, header))
    writer.writerows(map(_escape_csv_cell, row) for row in rows)


def _escape_csv_cell(value: Any) -> Any:
    value = to_json_value(value)
    if not isinstance(value, str):
        return value
    text = replace_control_characters(value)
    return f"'{text}" if _FORMULA_PREFIX.match(text) and not _NUMBER.fullmatch(text) else text
