"""Values: attendance statuses that cannot be classified, renamed words and a changed mark scale."""

from collections.abc import Iterator
from datetime import date

import numpy as np
import pandas as pd

from eduwatch.checks.context import MIN_GROUP_SIZE, CheckContext
from eduwatch.checks.finding import CheckName, Finding
from eduwatch.conditions import Expression
from eduwatch.source_data.identifiers import to_storage_name
from eduwatch.source_data.kinds.attendance import classify_statuses
from eduwatch.source_data.kinds.marks import parse_marks

# A word is common if it is in this share of the rows.
COMMON_SHARE = 0.2
# Unknown statuses freeze a student for this many days after the last day on which they were common.
FREEZE_DAYS = 28
_MAX_QUOTED_WORDS = 10
# An item is on another scale if this many marks are all this factor below `max_points`, or mostly twice it.
MIN_MARK_COUNT, SCALE_FACTOR = 10, 5


def _select_frozen_students(context: CheckContext, indices: np.ndarray) -> frozenset[str]:
    """Return the ids at `indices`, or every id if those are the majority.

    The remainder would be selected by their values, such as those who were always absent, and so could not be
    ranked among each other.
    """
    student_ids = context.get_student_ids(indices)
    return context.get_student_ids() if 2 * len(student_ids) > context.student_count else student_ids


def check_statuses(context: CheckContext) -> Iterator[Finding]:
    """Yield a finding if the attendance source in `context` has unknown statuses.

    Rare ones are only reported. Common ones bias the share of the remaining rows, so they freeze students.
    """
    source = context.view.source
    if source.kind != "attendance" or not source.status:
        return
    rows = context.read_rows([source.status, *(source.where.names if source.where else ())])
    rows = rows[context.view.get_where_mask(rows)]
    cells = rows.columns[to_storage_name(source.status)]
    words = cells.dictionary.to_pylist()
    statuses = classify_statuses(words, source.statuses)
    is_unknown = np.array(
        [bool(word) and not status for word, status in zip(words, statuses, strict=True)], bool
    )[cells.codes]
    if not is_unknown.any():
        return
    days = pd.Series(is_unknown).groupby(rows.day_ordinals).agg(["sum", "mean"])
    common_ordinals = days.index[(days["mean"] >= COMMON_SHARE) & (days["sum"] >= MIN_GROUP_SIZE)]
    is_recent = rows.day_ordinals > rows.day_ordinals[-1] - FREEZE_DAYS
    students = context.find_students(rows)
    frozen_students = _select_frozen_students(
        context, students[is_unknown & is_recent & np.isin(rows.day_ordinals, common_ordinals)]
    )
    since = date.fromordinal(common_ordinals[0] if frozen_students else rows.day_ordinals[is_unknown][0])
    since = since if source.time else context.term_start
    unknown_words = sorted(words[code] for code in np.unique(cells.codes[is_unknown]))
    yield Finding(
        CheckName.VALUES,
        context.name,
        since,
        f"In the source '{context.name}', column '{source.status}',"
        f" {is_unknown[rows.day_ordinals >= since.toordinal()].mean():.1%} of the rows since {since} have an"
        f" unknown status, for {len(context.get_student_ids(students[is_unknown])):,} students.",
        f"Add the words, which `eduwatch check` lists, to sources.{context.name}.statuses.",
        frozen_students,
        f"Unknown: {', '.join(map(repr, unknown_words[:_MAX_QUOTED_WORDS]))}.",
    )


def check_mark_scale(context: CheckContext) -> Iterator[Finding]:
    """Yield a finding if the marks of an item in `context` do not fit a `max_points` that is a number."""
    source, max_points = context.view.source, context.view.source.max_points
    mark_column = "value" if source.unpivot else source.mark
    if source.kind != "coursework" or not mark_column or not isinstance(max_points, int | float):
        return
    rows = context.resolver.read_rows(context.name, [], context.first_ordinal, context.as_of)
    rows = context.view.apply_mapping(rows[context.view.get_where_mask(rows)])
    students = context.find_students(rows)
    is_relevant = (students >= 0) & (rows.day_ordinals >= context.first_ordinal)
    rows, students = rows[is_relevant], students[is_relevant]
    marks = parse_marks(rows.columns[to_storage_name(mark_column)], source.values)
    values = marks.mark.where(marks.max_points.isna() & (marks.mark > 0))
    item_keys = [rows.columns[key].codes for key in ("course", "item") if key in rows.columns]
    items = values.groupby(item_keys or rows.day_ordinals)
    is_rescaled = (
        values.notna()
        & (items.transform("count") >= MIN_MARK_COUNT)
        & (items.transform("min") < items.transform("max"))  # Equal marks are a tick for completion.
        & (
            (items.transform("max") <= max_points / SCALE_FACTOR)
            | (items.transform("median") > 2 * max_points)
        )
    ).to_numpy()
    if is_rescaled.any():
        yield Finding(
            CheckName.SCALE,
            context.name,
            date.fromordinal(rows.day_ordinals[is_rescaled][0]) if source.time else context.term_start,
            f"In the source '{context.name}', {is_rescaled.sum():,} marks are in items whose highest is"
            f" {values[is_rescaled].max():g}, against max_points = {max_points:g}.",
            "Export the marks on one scale, or set `max_points` to the column that has each item's maximum.",
            context.get_student_ids(students[is_rescaled]),
        )


def check_renamed_words(context: CheckContext) -> Iterator[Finding]:
    """Yield a finding if a common word gave way to a new one, and a `where` in `context` tells them apart."""
    source = context.view.source
    if not source.time or source.unpivot:
        return
    features = (feature for feature in context.settings.features.values() if not feature.shadow)
    conditions = [source.where, *(feature.where for feature in features if feature.source == context.name)]
    derived_columns = {*source.canonical_columns, *source.column_mapping}
    for condition in filter(None, conditions):
        if derived_columns.isdisjoint(map(to_storage_name, condition.names)):
            for column, use in condition.uses.items():
                if context.view.parser.resolve_use(column, use) == "text":
                    yield from _check_column(context, condition, column)


def _check_column(context: CheckContext, condition: Expression, column: str) -> Iterator[Finding]:
    parser = context.view.parser
    rows = context.read_rows(parser.get_columns_to_load(condition.uses.items()))
    cells = rows.columns[to_storage_name(column)]
    if not len(rows):
        return
    is_current = np.zeros(len(cells.dictionary), bool)
    is_current[cells.codes[rows.get_day_slice(rows.day_ordinals[-1], rows.day_ordinals[-1])]] = True
    counts = np.bincount(cells.codes, minlength=len(is_current))
    for code in np.flatnonzero(~is_current & (counts >= 4 * MIN_GROUP_SIZE)):
        is_old = cells.codes == code
        end = rows.get_day_slice(0, rows.day_ordinals[is_old][-1]).stop
        if counts[code] < COMMON_SHARE * end:
            continue
        is_new = (np.bincount(cells.codes[:end], minlength=len(counts)) == 0)[cells.codes]
        if is_new.sum() < max(COMMON_SHARE * (len(rows) - end), MIN_GROUP_SIZE):
            continue
        is_match = parser.evaluate_condition(condition, rows)
        if abs(is_match[is_old].mean() - is_match[is_new].mean()) > 0.5:
            since = date.fromordinal(rows.day_ordinals[end])
            yield Finding(
                CheckName.VALUES,
                context.name,
                since,
                f"In the source '{context.name}', column '{column}', a word that was in"
                f" {counts[code] / end:.0%} of the rows has given way to a new one since {since}.",
                "Add the new word, which `eduwatch check` shows, to each `where` that reads the column.",
                _select_frozen_students(context, context.find_students(rows[is_new])),
                f"New: {cells.dictionary[cells.codes[is_new][0]].as_py()!r}.",
            )
