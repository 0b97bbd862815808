"""Recognize rows that annotate a table and hold no data: Markdown fences, and a row of units."""

import re

import pandas as pd

FENCE_PATTERN = r"^(```+|~~~+) ?[\w-]*$"

_PLACEHOLDER_CELL = re.compile(r":?[-–—]+:?")
_UNIT_CELL = re.compile(
    r"[(\[（]\D*[)\]）]|[%#$€£¥]|[ymdhs]{2,4}([-/.: ]+[ymdhs]{2,4})+|(out of |/ ?)\d+"
    r"|id|text|string|integer|int|float|number|numeric|boolean|date|time|datetime|count|percent(age)?"
    r"|(unit|point|pt|mark|credit|year|week|day|hour|hr|minute|min|second|sec|click|session)s?"
    r"|单位|文本|数字|日期|学分|分钟|小时|[分次天元]",
    re.IGNORECASE,
)


def has_units_row(frame: pd.DataFrame) -> bool:
    """Return whether the first row of `frame` has only units, types and dashes.

    A unit may also be one that the column's name gives in brackets. A row whose units all recur in their
    columns is data.
    """
    unit_columns = []
    for name, cell in frame.iloc[0].dropna().items() if len(frame) else ():
        if _UNIT_CELL.fullmatch(cell) or (
            not cell.isdigit() and str(name).endswith((f"({cell})", f"[{cell}]"))
        ):
            unit_columns.append(frame[name])
        elif not _PLACEHOLDER_CELL.fullmatch(cell):
            return False
    if not unit_columns:
        return len(frame) > 0 and len(frame.columns) > 1
    return any((cells == cells.iloc[0]).sum() == 1 for cells in unit_columns)
