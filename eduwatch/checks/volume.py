"""Volume: a new version of a sheet that lacks many rows of the previous one."""

from collections.abc import Iterator
from datetime import date
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from eduwatch.checks.context import MIN_GROUP_SIZE, CheckContext
from eduwatch.checks.finding import CheckName, Finding
from eduwatch.source_data.identifiers import STUDENT_COLUMN, to_storage_name
from eduwatch.source_data.row_versions import select_latest_versions
from eduwatch.store.imports import ImportRecord, get_row_ranges

# A student's rows, in one course if the source names it, are lost if no more than this share remains.
MAX_REMAINING_SHARE = 2 / 3
MIN_LOST_STUDENTS = 3
# A sheet is regular if it covers this share of the students, and usually loses rows of fewer than this share.
MIN_COVERED_SHARE, MAX_USUAL_LOSS_SHARE = 0.5, 0.05
# Before this many latest versions, only the files that shrank are compared, so that the cost does not grow.
RECENT_VERSION_COUNT = 7


class _Change(NamedTuple):
    """On the date `since`, the imports `after` replaced `before`."""

    since: date
    before: list[ImportRecord]
    after: list[ImportRecord]


def _list_versions(context: CheckContext) -> list[tuple[date, list[ImportRecord]]]:
    """Return the date and the effective imports of each state that the sheet in `context` had this term."""
    source = context.view.source
    records = [record for record in context.view.imports if source.time or record.day <= context.as_of]
    return [
        (record.day, select_latest_versions(records[: index + 1], source.complete))
        for index, (record, following) in enumerate(pairwise([*records, None]))
        if record
        and record.day.toordinal() >= context.first_ordinal
        and (not following or following.day != record.day or following.version_of == record.version_of)
    ]


def _list_changes(context: CheckContext) -> list[_Change]:
    """Return the changes between the versions of the sheet in `context`, oldest first."""
    changes = [
        _Change(since, before, after) for (_, before), (since, after) in pairwise(_list_versions(context))
    ]
    older_changes = [_select_shrunk_files(context, change) for change in changes[:-RECENT_VERSION_COUNT]]
    return [*older_changes, *changes[-RECENT_VERSION_COUNT:]]


def _select_shrunk_files(context: CheckContext, change: _Change) -> _Change:
    """Return `change` with only the files that lost at least `MIN_LOST_STUDENTS` rows."""
    get_file = attrgetter("part" if context.view.source.complete else "version_of")
    previous = {get_file(record): record for record in change.before}

    def count_rows(record: ImportRecord) -> int:
        return int((np.diff(get_row_ranges(context.resolver.repository.store, record.id)) + 1).sum())

    after = [
        record
        for record in change.after
        if previous.get(get_file(record), record) is not record
        and count_rows(previous[get_file(record)]) - count_rows(record) >= MIN_LOST_STUDENTS
    ]
    return _Change(change.since, [previous[get_file(record)] for record in after], after)


def check_volume(context: CheckContext) -> Iterator[Finding]:
    """Yield a finding for each version of the sheet in `context` whose lost rows have not returned."""
    view, source = context.view, context.view.source
    if (source.time and not source.complete) or context.is_event_stream:
        return
    if not (changes := _list_changes(context)):
        return
    course_columns = [to_storage_name(source.course)] if source.kind == "coursework" and source.course else []
    all_imports = {record.id: record for change in changes for record in (*change.before, *change.after)}
    rows, row_ids = view.read_partitions(
        view.get_version_index(all_imports.values()), view.get_partitions(), course_columns
    )
    students = context.find_students(
        rows.with_columns({STUDENT_COLUMN: view.identity.extract_identifiers(rows.columns)})
    ).astype(np.int64)
    courses = rows.columns[course_columns[0]].codes if course_columns else np.zeros(len(rows), np.int64)
    subjects, subject_keys = pd.factorize((students << 32 | courses)[students >= 0])
    subject_students, row_ids = subject_keys >> 32, row_ids[students >= 0]

    def count_subject_rows(records: list[ImportRecord]) -> np.ndarray:
        is_contained = view.get_version_index(records).get_import_ids(row_ids) > 0
        return np.bincount(subjects[is_contained], minlength=len(subject_keys))

    current, loss_shares = count_subject_rows(changes[-1].after), list[float]()
    for since, *versions in changes:
        before, after = map(count_subject_rows, versions)
        is_covered = (before > 0) | (current > 0)
        covered_count = len(np.unique(subject_students[is_covered]))
        is_lost = (before > 0) & (after <= MAX_REMAINING_SHARE * before)
        lost_students = np.unique(subject_students[is_lost & (current <= MAX_REMAINING_SHARE * before)])
        if (
            len(lost_students) >= max(min(MIN_GROUP_SIZE, covered_count / 2), MIN_LOST_STUDENTS)
            and covered_count >= MIN_COVERED_SHARE * context.student_count
            and (len(loss_shares) < 3 or np.median(loss_shares) < MAX_USUAL_LOSS_SHARE)
        ):
            yield Finding(
                CheckName.VOLUME,
                context.name,
                since,
                f"The source '{context.name}' has {after.sum():,} rows for current students in its version of"
                f" {since}, against {before.sum():,} in the one before.",
                "Export the whole file again, or withdraw it with `imports undo`.",
                context.get_student_ids(lost_students),
            )
        loss_shares.append(is_lost.sum() / max(np.count_nonzero(is_covered), 1))
