"""Match rate: ids that a spreadsheet has reformatted, and rows that no longer match the roster."""

from collections.abc import Iterator
from datetime import date

import numpy as np

from eduwatch.checks.context import MIN_GROUP_SIZE, CheckContext
from eduwatch.checks.finding import CheckName, Finding
from eduwatch.source_data.identifiers import STUDENT_COLUMN, fold_case
from eduwatch.store.columns import DictionaryColumn

# The match rate has collapsed if it falls from at least the first share to below the second.
MIN_USUAL_MATCH_RATE, MAX_COLLAPSED_MATCH_RATE = 0.5, 0.05


def check_reformatted_ids(context: CheckContext) -> Iterator[Finding]:
    """Yield a finding if ids in `context` match students only apart from leading zeros or a final `.0`."""
    if context.view.identity.matches:
        return
    ids = context.rows.columns[STUDENT_COLUMN]
    distinct = DictionaryColumn(np.arange(len(ids.dictionary)), ids.dictionary)
    resolved = context.resolver.student_resolver.normalize_ids(distinct, context.as_of)
    if resolved is distinct:
        return
    is_changed = fold_case(distinct).to_series().fillna("") != fold_case(resolved).to_series().fillna("")
    if is_changed.any() and (
        students := context.get_student_ids(context.row_students[is_changed.to_numpy()[ids.codes]])
    ):
        yield Finding(
            CheckName.MATCH_RATE,
            context.name,
            context.term_start,
            f"In the source '{context.name}', the ids of {len(students):,} students differ from the roster's"
            " by leading zeros or a final .0. Each is assigned to the one student whom it matches.",
            "Export the id column as text.",
        )


def check_match_rate(context: CheckContext) -> Iterator[Finding]:
    """Yield a finding if the latest days of the event stream in `context` match almost no current student."""
    if not context.is_event_stream or context.student_count < MIN_GROUP_SIZE:
        return
    boundaries, is_matched = context.day_boundaries, context.row_students >= 0
    first_day = None
    for day in np.flatnonzero(np.diff(boundaries))[::-1].tolist():
        if is_matched[boundaries[day] : boundaries[day + 1]].mean() >= MAX_COLLAPSED_MATCH_RATE:
            break
        first_day = day
    if first_day is None:
        return
    start = boundaries[first_day]
    # The fall must be sudden: between terms, next term's students take over gradually.
    before, after = is_matched[boundaries[boundaries < start].max(initial=0) : start], is_matched[start:]
    # A trickle of staff rows on a holiday is no collapse: a whole day's volume must be unmatched.
    if not start or len(after) < max(start / first_day, MIN_GROUP_SIZE):
        return
    # Next term's students dilute the match rate without reducing the number of matched rows.
    has_lost_rows = (
        is_matched[start : boundaries[first_day + 1]].sum() < MAX_COLLAPSED_MATCH_RATE * before.sum()
    )
    if has_lost_rows and before.mean() >= MIN_USUAL_MATCH_RATE:
        since = date.fromordinal(context.first_ordinal + first_day)
        yield Finding(
            CheckName.MATCH_RATE,
            context.name,
            since,
            f"In the source '{context.name}', {after.mean():.0%} of the rows since {since} match a current"
            f" student, against {before.mean():.0%} on the day before.",
            "Export the ids as the roster has them, or correct the source's `student` or `matches`.",
            context.get_student_ids(),
        )
