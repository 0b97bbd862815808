"""Supplementary output of an algorithm: titled numbers, text, tables and charts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from eduwatch.errors import Problem, format_suggestion
from eduwatch.formatting import to_json_value

ChartKind = Literal["line", "bar", "scatter", "tree"]

MAX_CELLS = 1_000_000
MAX_TEXT_LENGTH = 1_000_000
# The boolean parameter by which an algorithm offers details that are too large to store with each run.
FULL_DETAILS_PARAMETER = "full_details"


@dataclass(frozen=True, eq=False)
class Chart:
    """A table and the specification of its plot.

    Parameters
    ----------
    table : DataFrame
        The data. For a tree, one row per node.
    kind : {"line", "bar", "scatter", "tree"}
        The plot type.
    x : str
        The column on the x axis. For a tree, the node's text.
    y : str
        The column on the y axis. For a tree, the row index of the parent (-1 for the root).
    group : str, default=None
        The column that determines colour. For a tree, the text of the incoming branch.
    markers : mapping of str to sequence of float, default={}
        For a line or scatter chart, the x values at which to draw vertical lines, by legend label.
    """

    table: pd.DataFrame
    kind: ChartKind
    x: str
    y: str
    group: str | None = None
    markers: Mapping[str, Sequence[float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in get_args(ChartKind):
            suggestion = format_suggestion(str(self.kind), get_args(ChartKind))
            raise Problem(f"There is no kind of chart '{self.kind}'; {suggestion}")
        if not isinstance(self.table, pd.DataFrame):
            raise Problem(f"A chart's table is a {type(self.table).__name__}; give a DataFrame.")
        object.__setattr__(self, "table", flatten_labels(self.table))
        for name in (self.x, self.y, self.group):
            if name is not None and str(name) not in self.table:
                suggestion = format_suggestion(str(name), map(str, self.table))
                raise Problem(f"A chart's table has no column '{name}'; {suggestion}")


Detail = int | float | str | pd.DataFrame | Chart
Details = dict[str, Detail]


def details_to_json(details: Details) -> list[dict[str, Any]]:
    """Encode `details` as strict JSON values, in a list so that sorting keys preserves their order."""
    if not isinstance(details, dict):
        raise Problem(f"details is a {type(details).__name__}; give a dict from titles to values.")
    return [{"title": str(title), **_detail_to_json(title, detail)} for title, detail in details.items()]


def details_from_json(items: list[dict[str, Any]]) -> Details:
    """Decode the `items` that `details_to_json` returned."""
    return {item["title"]: _detail_from_json(item) for item in items}


def _detail_to_json(title: str, detail: object) -> dict[str, Any]:
    if isinstance(detail, Chart):
        detail = replace(detail)  # Validates it again, since its table may have been modified.
        names = {
            "x": str(detail.x),
            "y": str(detail.y),
            "group": None if detail.group is None else str(detail.group),
        }
        markers = {str(label): list(map(to_json_value, values)) for label, values in detail.markers.items()}
        chart = {"kind": detail.kind, **names, "markers": markers}
        return _detail_to_json(title, detail.table) | {"chart": chart}
    if isinstance(detail, pd.Series):
        detail = detail.to_frame(detail.name or "value")
    if isinstance(detail, pd.DataFrame) and flatten_labels(detail).size <= MAX_CELLS:
        return {"table": _table_to_json(detail)}
    if isinstance(detail, int | float | np.integer | np.floating | np.bool_):
        return {"value": to_json_value(detail)}
    if isinstance(detail, str) and len(detail) <= MAX_TEXT_LENGTH:
        return {"value": detail}
    if isinstance(detail, str | pd.DataFrame):
        raise Problem(
            f"The detail '{title}' has over a million cells or characters; show a summary or a sample."
        )
    raise Problem(
        f"The detail '{title}' is a {type(detail).__name__}; give a number, text, DataFrame or Chart."
    )


def _detail_from_json(item: dict[str, Any]) -> Detail:
    if "table" not in item:
        return float("nan") if item["value"] is None else item["value"]
    names, columns = item["table"]["names"], item["table"]["columns"]
    table = pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)
    return Chart(table, **item["chart"]) if "chart" in item else table


def _table_to_json(table: pd.DataFrame) -> dict[str, Any]:
    table = flatten_labels(table)
    return {"names": list(table), "columns": [_column_to_json(column) for _, column in table.items()]}


def flatten_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with string column names, and its index as leading columns.

    An unnamed integer index is not converted.
    """
    if table.index.names != [None] or (not pd.api.types.is_integer_dtype(table.index) and len(table)):
        table = table.reset_index(names=[name or "" for name in table.index.names], allow_duplicates=True)
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in table]
    return table.set_axis(names, axis=1)


def _column_to_json(column: pd.Series) -> list[Any]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf" and np.isfinite(column).all():
        return column.tolist()
    return [str(cell) if isinstance(cell, list | dict) else to_json_value(cell) for cell in column.tolist()]
