"""Freshness: a source without `stale_after` that used to change regularly and has stopped."""

from collections.abc import Iterator
from datetime import date
from itertools import pairwise

from eduwatch.checks.context import CheckContext
from eduwatch.checks.finding import CheckName, Finding
from eduwatch.checks.volume import MIN_COVERED_SHARE
from eduwatch.source_data.calendar import count_days_excluding_breaks

MIN_CHANGE_COUNT = 3
# A source is stale after this multiple of its longest interval this term, and never before the minimum.
INTERVAL_FACTOR = 3
# Dated marks follow deadlines, which can be many weeks apart. A sheet changes whenever any cell does.
MIN_SHEET_AGE_DAYS, MIN_DATED_AGE_DAYS = 21, 56


def check_freshness(context: CheckContext) -> Iterator[Finding]:
    """Yield a finding if the source in `context` is unchanged for far longer than ever before this term."""
    view, source, breaks = context.view, context.view.source, context.settings.breaks
    # Course lists and transcripts change at the start of a term, and then legitimately stop.
    is_static = source.kind_spec.is_reference or source.kind == "transcript"
    if is_static or source.stale_after is not None or context.is_event_stream:
        return
    ordinals = (
        view.list_day_ordinals(context.as_of)
        if source.time
        else sorted({record.day.toordinal() for record in view.imports if record.rows})
    )
    dates = [
        date.fromordinal(each)
        for each in ordinals
        if context.first_ordinal <= each <= context.as_of.toordinal()
    ]
    if len(dates) < MIN_CHANGE_COUNT:
        return
    age = count_days_excluding_breaks(dates[-1], context.as_of, breaks)
    if age <= (MIN_DATED_AGE_DAYS if source.time else MIN_SHEET_AGE_DAYS):
        return
    longest_interval = max(count_days_excluding_breaks(*pair, breaks) for pair in pairwise(dates))
    covered_count = len(context.get_student_ids(context.row_students))
    if (
        age > INTERVAL_FACTOR * longest_interval
        and covered_count >= MIN_COVERED_SHARE * context.student_count
    ):
        yield Finding(
            CheckName.FRESHNESS,
            context.name,
            dates[-1],
            f"The source '{context.name}' has not changed since {dates[-1]}, for {age:,} days; until then it"
            f" changed at least every {longest_interval:,} days.",
            "Check that its export still runs.",
            context.get_student_ids(),
        )
