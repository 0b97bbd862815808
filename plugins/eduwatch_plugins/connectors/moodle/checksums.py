"""Detect changed rows by checksum. Moodle records no deletions, and not every edit sets `timemodified`."""

from collections.abc import Generator, Mapping
from typing import Any

import pandas as pd

import eduwatch

# A generator of one table's changes, which returns that table's part of the cursor.
TableReader = Generator[eduwatch.Change, None, dict[str, Any]]


def compute_checksums(rows: pd.DataFrame, key: str) -> pd.Series:
    """Return a checksum of `rows` for each value of their column `key`, independent of row order."""
    # One NULL turns a column of integers into floats, which must not change the other rows' checksums.
    numbers = {name: cells.astype(float) for name, cells in rows.select_dtypes("number").items()}
    row_hashes = pd.util.hash_pandas_object(
        rows.assign(**{str(name): numbers[name] for name in numbers}), False
    )
    return (row_hashes % 2**40).astype("int64").groupby(rows[key]).sum()


def find_changed_keys(previous: Mapping[str, int], current: Mapping[str, int]) -> list[str]:
    """Return the keys whose checksums differ between `previous` and `current`, or that only one has."""
    return sorted(key for key in {*previous, *current} if previous.get(key) != current.get(key))


def to_cursor(checksums: pd.Series) -> dict[str, int]:
    """Return `checksums` as a JSON object."""
    return dict(zip(map(str, checksums.index.tolist()), checksums.tolist(), strict=True))
