"""The health page's charts of each source's rows and students per day."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date
from typing import NamedTuple

from eduwatch.source_data.daily_counts import DAY_COUNT
from eduwatch.store.source_counts import RowCounts

# The plot area of the SVG in health.html.
_WIDTH, _TOP, _BOTTOM = 300, 6, 70
_DAY_WIDTH = _WIDTH // DAY_COUNT


class SourceChart(NamedTuple):
    """SVG paths from `first_date` through `last_date`. Each line is scaled to its own maximum."""

    first_date: date
    last_date: date
    max_row_count: int
    max_student_count: int
    row_path: str
    student_path: str
    frozen_path: str


def build_source_chart(
    counts: Mapping[date, RowCounts], frozen_dates: Collection[date]
) -> SourceChart | None:
    """Chart the `counts` of consecutive dates, and mark `frozen_dates`. Return None if there are none."""
    if not counts:
        return None
    dates = list(counts)
    row_counts, student_counts = zip(*counts.values(), strict=True)
    frozen_path = "".join(
        f"M{index * _DAY_WIDTH} 0h{_DAY_WIDTH}V{_BOTTOM}h-{_DAY_WIDTH}z"
        for index, each in enumerate(dates)
        if each in frozen_dates
    )
    return SourceChart(
        dates[0],
        dates[-1],
        max(row_counts),
        max(student_counts),
        _build_line_path(row_counts),
        _build_line_path(student_counts),
        frozen_path,
    )


def _build_line_path(counts: Sequence[int]) -> str:
    scale = (_BOTTOM - _TOP) / max(*counts, 1)
    return "M" + "L".join(
        f"{(index + 0.5) * _DAY_WIDTH:g} {_BOTTOM - count * scale:.1f}" for index, count in enumerate(counts)
    )
