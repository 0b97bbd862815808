"""Gaps: a week or more without any row in an event stream. Its features skip the gap like a break."""

from collections.abc import Iterator
from datetime import date

import numpy as np

from eduwatch.checks.context import CheckContext
from eduwatch.checks.finding import CheckName, Finding
from eduwatch.source_data.repository import SourceView

MIN_GAP_DAYS = 7
# A source is regular if it has rows on this many of the days before a gap. A weekly register has no gaps.
BASELINE_DAYS, MIN_DAYS_WITH_ROWS = 14, 4


def find_gaps(view: SourceView, first_ordinal: int, as_of: date) -> list[tuple[date, date]]:
    """Return the first and last date of each gap in `view` that began after `first_ordinal`.

    A gap counts once rows have resumed, by `as_of`. Until then the source is stale.
    """
    ordinals = np.array(view.list_day_ordinals(as_of), int)
    return [
        (date.fromordinal(ordinals[index] + 1), date.fromordinal(ordinals[index + 1] - 1))
        for index in np.flatnonzero(np.diff(ordinals) > MIN_GAP_DAYS)
        if ordinals[index] >= first_ordinal
        and np.count_nonzero(ordinals[: index + 1] > ordinals[index] - BASELINE_DAYS) >= MIN_DAYS_WITH_ROWS
    ]


def check_gaps(context: CheckContext) -> Iterator[Finding]:
    """Yield a finding for each gap in the source of `context` that `breaks` does not explain."""
    if not context.is_event_stream:
        return
    for first, last in find_gaps(context.view, context.first_ordinal, context.as_of):
        dates = map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1))
        if sum(not context.settings.is_on_break(each) for each in dates) >= MIN_GAP_DAYS:
            yield Finding(
                CheckName.GAP,
                context.name,
                first,
                f"The source '{context.name}' has no rows from {first} through {last}, so its features skip"
                f" those days for all {context.student_count:,} students.",
                "If that was a holiday, add it to `breaks`; otherwise export those days again.",
            )
