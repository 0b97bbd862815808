"""The kind `coursework`: one row for each student and item that is expected of them, with its `state`."""

import numpy as np
import pandas as pd

from eduwatch.source_data.enrolments import NO_END
from eduwatch.source_data.kinds.array_table import (
    ArrayTable,
    fill_missing,
    find_median_by_key,
    rank_by_key,
    reduce_by_key,
    sum_by_key,
)
from eduwatch.source_data.kinds.context import EnrolmentBatch, KindContext
from eduwatch.source_data.kinds.marks import parse_marks, parse_statuses
from eduwatch.source_data.kinds.reference import read_canonical_table
from eduwatch.source_data.rows import SourceRows, split_timestamps, to_timestamps
from eduwatch.source_data.unpivot import MAX_POINTS_COLUMN, extract_item_titles
from eduwatch.store.columns import DictionaryColumn
from eduwatch.store.source_rows import NO_DAY

# Work dated this long before a student's start is early. Anything older is from an earlier enrolment.
EARLY_SUBMISSION_DAYS = 30
# `relative_mark` and `mark_percentile` need this many marks on an item.
MIN_PEER_COUNT = 5

_ITEM = ["cohort", "course", "item"]
_WORK = ["group", "course", "item"]
_ONE_DAY = np.timedelta64(1, "D")
_NO_TIME = np.datetime64("NaT", "s")


def derive_states(batch: EnrolmentBatch, context: KindContext) -> EnrolmentBatch:
    """Add the canonical columns to `batch`, and a row for each expected item that a student lacks."""
    enrolments = context.enrolments
    students = ArrayTable(
        group=np.arange(len(enrolments)),
        cohort=enrolments.cohort.to_numpy(),
        starts=to_timestamps(enrolments.starts),
        ends=to_timestamps(np.where(enrolments.ends < NO_END, enrolments.ends, NO_DAY)),
    )
    batch = batch.select_rows(batch.is_assigned)
    work, assignments = _read_work(batch, students, context), context.load_assignments()
    if context.source.unpivot:  # A table lists a gradebook's item by its title, without the header's suffix.
        titles = _extract_titles(work["item"])
        work["item"] = np.where(pd.Index(titles).isin(assignments["item"]), titles, work["item"])
    assignments = _select_assignments(assignments, students, work)
    if "item" in context.source.column_mapping:
        # Within one export, a row with an entry outranks a blank one, as for a student in two sections.
        work = work.select_rows(np.lexsort([work["day"], work["has_entry"], work["import_id"]]))
        work = _add_expected_work(work.drop_duplicates(_WORK, keep_last=True), students, assignments, context)
    work["item_key"] = work.encode_keys(_ITEM)
    work = _join_assignments(work, assignments, context)
    work["state"] = _classify_states(work, context)
    work["days_late"] = _compute_days_late(work, context)
    return _build_batch(_add_scaled_marks(work), batch, context)


def _extract_titles(items: np.ndarray) -> np.ndarray:
    codes, distinct_items = pd.factorize(items)
    return extract_item_titles(pd.Series(distinct_items)).to_numpy(object)[codes]


def _get_day_end(context: KindContext) -> np.datetime64:
    """Return the first instant after `context.as_of`."""
    return np.datetime64(context.as_of) + _ONE_DAY


def _read_work(batch: EnrolmentBatch, students: ArrayTable, context: KindContext) -> ArrayTable:
    """Return the rows of `batch` as known on `context.as_of`. `row` is each one's index in `batch`."""
    rows, source = batch.rows, context.source
    has_marks = "mark" in source.column_mapping
    marks = parse_marks(
        rows.columns["mark"] if has_marks else DictionaryColumn.from_constant(None, len(rows)), source.values
    )
    work = read_canonical_table(context.view, rows).assign(
        **{name: marks[name].to_numpy() for name in ("mark", "has_entry", "is_excused")},
        **students.select_rows(batch.group_indices),
        row=np.arange(len(rows)),
        day=rows.day_ordinals.astype(float),
        import_id=rows.import_ids,
    )
    max_points = marks["max_points"].to_numpy()
    if source.unpivot:
        max_points = fill_missing(max_points, context.view.parser.read_numbers(rows, MAX_POINTS_COLUMN))
    work["max_points"] = fill_missing(max_points, work["max_points"])
    if not (has_marks or source.submitted):  # In a log of submissions, the row itself is the entry.
        work["has_entry"] = np.ones(len(rows), bool)
        if source.time:
            work["submitted"] = to_timestamps(rows.day_ordinals, rows.seconds)
    if source.status:
        statuses = parse_statuses(rows.columns["status"])
        work = work.assign(
            has_entry=(work["has_entry"] & ~statuses["not submitted"]) | statuses["submitted"],
            is_excused=work["is_excused"] | statuses["excused"],
            is_not_due=statuses["not due"],
        )
    is_future = work["submitted"] >= _get_day_end(context)
    work = work.assign(
        has_entry=(work["has_entry"] | ~np.isnat(work["submitted"])) & ~is_future,
        mark=np.where(is_future, np.nan, work["mark"]),
        submitted=np.where(is_future, _NO_TIME, work["submitted"]),
    )
    if source.time:
        return work.select_rows(
            work["day"] >= context.enrolments.starts[work["group"]] - EARLY_SUBMISSION_DAYS
        )
    return work


def _select_assignments(assignments: ArrayTable, students: ArrayTable, work: ArrayTable) -> ArrayTable:
    """Return the `assignments` of each cohort of `students`: those that name it, or are due in its term."""
    cohort_keys = students.encode_keys(["cohort"])
    terms = ArrayTable(
        cohort=students["cohort"],
        starts=reduce_by_key(students["starts"], cohort_keys, np.fmin),
        ends=reduce_by_key(students["ends"], cohort_keys, np.fmax),
    ).drop_duplicates(["cohort"])
    has_cohort = assignments["cohort"] != ""
    named = assignments.select_rows(has_cohort).join(terms, ["cohort"])
    unnamed = assignments.select_rows(~has_cohort).join(terms, [])
    is_outside_term = (unnamed["due"] < unnamed["starts"]) | (unnamed["due"] >= unnamed["ends"] + _ONE_DAY)
    selected = ArrayTable.concat([unnamed.select_rows(~is_outside_term), named], list(assignments))
    # Where only one of the two tables has courses, they are joined by item alone.
    if (work["course"] == "").all():
        is_cohort_name = pd.Index(selected["course"]).isin(terms["cohort"])
        selected = selected.select_rows(~is_cohort_name | (selected["course"] == selected["cohort"]))
        selected["course"] = np.full(selected.row_count, "", object)
    elif (selected["course"] == "").all():
        selected = selected.join(work.select_columns(*_ITEM).drop_duplicates(_ITEM), ["cohort", "item"])
    return selected.drop_duplicates(_ITEM, keep_last=True)


def _list_course_takers(work: ArrayTable, students: ArrayTable, context: KindContext) -> ArrayTable:
    """Return a row for each of `students` and each course that they take, with its `section` and `starts`."""
    keys = ["group", "course"]
    takers = work.select_columns(*keys, "section").drop_duplicates(keys)
    courses = context.load_courses() if context.source.course else None
    if courses is not None:
        courses = courses[courses.course.isin(pd.unique(takers["course"]))].drop_duplicates(keys)
        enrolled = ArrayTable({str(name): column.to_numpy() for name, column in courses.items()})
        own_rows = students.select_rows(enrolled["group"])
        return own_rows.assign(
            course=enrolled["course"],
            section=fill_missing(enrolled["section"], enrolled.look_up_rows(takers, keys)["section"]),
            starts=np.fmax(own_rows["starts"], enrolled["starts"]),
        )
    if context.source.course or context.source.unpivot:  # A gradebook lists everyone who takes it.
        return takers.assign(**students.select_rows(takers["group"]))
    return students.look_up_rows(takers, ["group"]).assign(**students)


def _add_expected_work(
    work: ArrayTable, students: ArrayTable, assignments: ArrayTable, context: KindContext
) -> ArrayTable:
    """Add to `work` a blank row for each item of a student's courses that they have no row for."""
    items = ArrayTable.concat(
        [work, assignments.assign(due=np.full(assignments.row_count, _NO_TIME))], [*_ITEM, "due"]
    )
    # An item's own deadline, where the rows carry it, is the latest that any student has.
    items["key"] = items.encode_keys(_ITEM)
    items = items.assign(due=reduce_by_key(items["due"], items["key"], np.fmax)).drop_duplicates(["key"])
    items = items.select_rows(np.argsort(items["item"], kind="stable"))
    expected = _list_course_takers(work, students, context).join(items, ["cohort", "course"])
    own_rows = expected.look_up_rows(work, _WORK)
    return own_rows.assign(**expected.assign(due=fill_missing(own_rows["due"], expected["due"])))


def _join_assignments(work: ArrayTable, assignments: ArrayTable, context: KindContext) -> ArrayTable:
    """Add `title` and `weight` to `work`, and fill its `due` and `max_points`, from `assignments`."""
    items = work.drop_duplicates(["item_key"])
    assigned = items.look_up_rows(assignments, _ITEM)
    assigned["title"] = fill_missing(assigned["title"], _extract_titles(items["item"]))
    # A constant `max_points` is a fallback, so it must not hide the maximum in the assignments table.
    if isinstance(context.source.max_points, float):
        assigned["max_points"] = fill_missing(assigned["max_points"], context.source.max_points)
    assigned = assigned.select_rows(work["item_key"])
    return work.assign(
        **assigned.select_columns("title", "weight"),
        **{name: fill_missing(work[name], assigned[name]) for name in ("due", "max_points")},
    )


def _add_scaled_marks(work: ArrayTable) -> ArrayTable:
    """Add each mark of `work` relative to the other marks of its item, to its maximum and to its weight."""
    marks, max_points, item_keys = work["mark"], work["max_points"], work["item_key"]
    counts = sum_by_key(~np.isnan(marks), item_keys)
    counts = np.where(counts >= MIN_PEER_COUNT, counts, np.nan)
    medians, ranks = find_median_by_key(marks, item_keys), rank_by_key(marks, item_keys)
    percent = 100 * marks / np.where(max_points > 0, max_points, np.nan)
    return work.assign(
        relative_mark=100 * marks / np.where(~np.isnan(counts) & (medians > 0), medians, np.nan),
        mark_percentile=100 * (ranks - 0.5) / counts,
        percent=percent,
        weighted_mark=percent * work["weight"] / 100,
    )


def _compute_days_late(work: ArrayTable, context: KindContext) -> np.ndarray:
    """Return the days from each past deadline in `work` to the submission, or to `as_of` if it is missing."""
    as_of, due_dates = np.datetime64(context.as_of), work["due"].astype("datetime64[D]")
    dates = np.where(work["state"] == "missing", as_of, work["submitted"].astype("datetime64[D]"))
    is_counted = (due_dates < as_of) & (work["state"] != "excused")
    days = np.where(is_counted, (dates - due_dates) / _ONE_DAY, np.nan)
    return np.where(work["state"] == "submitted", np.minimum(days, 0), days)


def _classify_states(work: ArrayTable, context: KindContext) -> np.ndarray:
    """Return the `state` of each row of `work` at the end of `context.as_of`."""
    source, due, has_entry = context.source, work["due"], work["has_entry"]
    # A deadline without a time of day is the end of that day.
    deadline = np.where(due == due.astype("datetime64[D]"), due + _ONE_DAY - np.timedelta64(1, "s"), due)
    section_keys = work.encode_keys(["item_key", "section"])
    is_mostly_entered = sum_by_key(has_entry, section_keys) > sum_by_key(~has_entry, section_keys)
    if "mark" in source.column_mapping and not source.submitted:
        is_confirmed = is_mostly_entered  # Until most are marked, a blank may be work that awaits marking.
    else:
        export_date = context.view.get_last_date(context.as_of)
        is_export_newer = deadline < np.datetime64(export_date) if export_date else False
        is_confirmed = (sum_by_key(has_entry, work["item_key"]) > 0) | is_export_newer
    is_overdue = (deadline < _get_day_end(context)) & ~(deadline < work["starts"]) & is_confirmed
    # Without a deadline, the median date of classmates' entries shows whether the student had joined.
    is_behind = np.isnat(deadline) & is_mostly_entered
    if source.time and is_behind.any():
        is_behind &= split_timestamps(work["starts"])[0] <= find_median_by_key(work["day"], section_keys)
    has_deadline = ~work["is_not_due"] if source.status else True
    conditions = {
        "excused": work["is_excused"],
        "late": has_entry & (work["submitted"] > deadline) & has_deadline,
        "submitted": has_entry,
        "missing": (is_overdue | is_behind) & has_deadline,
    }
    state_indices = np.select(list(conditions.values()), range(len(conditions)), len(conditions))
    return np.array([*conditions, "pending"], object).take(state_indices)


def _build_batch(work: ArrayTable, batch: EnrolmentBatch, context: KindContext) -> EnrolmentBatch:
    """Convert `work` to rows in date order. An added row is dated by its deadline."""
    last_ordinal = context.as_of.toordinal()
    due_ordinals = np.where(np.isnat(work["due"]), last_ordinal, split_timestamps(work["due"])[0])
    ordinals = fill_missing(work["day"], due_ordinals).astype(np.int32)
    if context.source.time:
        ordinals = np.maximum(ordinals, context.enrolments.starts[work["group"]])
    ordinals = np.minimum(ordinals, last_ordinal)
    work = work.assign(day=ordinals).select_rows(np.lexsort([work["due"], ordinals]))
    columns = {name: column.take_or_null(work["row"]) for name, column in batch.rows.columns.items()}
    columns |= {
        name: DictionaryColumn.from_series(work[name]) for name in context.source.kind_spec.added_columns
    }
    latest_import = max(
        (record.id for record in context.view.get_effective_imports(context.as_of)), default=0
    )
    rows = SourceRows(
        work["day"].astype(np.int32),
        np.append(batch.rows.seconds, np.int32(0))[work["row"]],
        np.where(work["row"] < 0, latest_import, work["import_id"]).astype(np.int32),
        columns,
    )
    return EnrolmentBatch(rows, batch.enrolment_indices, work["group"].astype(np.int32))
