"""The `full_details` parameter, and the tables that grow with the input and so depend on it."""

from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

import eduwatch

MAX_CELLS = 1_000_000  # The plugin API's limit for one detail.

FullDetails = Annotated[
    bool, Field(description="Add the per-row and step-by-step tables and charts. `analyze` turns it on.")
]


def build_row_table(columns: dict[str, np.ndarray], index: pd.Index) -> pd.DataFrame:
    """Tabulate `columns` on `index`, after a column `row` that counts from 1."""
    return pd.DataFrame({"row": np.arange(1, len(index) + 1), **columns}, index)


def truncate_tables(details: eduwatch.Details) -> eduwatch.Details:
    """Return `details` with each table cut to `MAX_CELLS`, and a note after each that was cut."""
    truncated: eduwatch.Details = {}
    for title, detail in details.items():
        truncated[title] = detail
        if isinstance(detail, pd.DataFrame) and detail.size > MAX_CELLS:
            row_count = MAX_CELLS // detail.shape[1]
            truncated[title] = detail.head(row_count)
            truncated[f"Rows omitted from: {title}"] = len(detail) - row_count
    return truncated
