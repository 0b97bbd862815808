"""Find the groups whose rows an event stream omits, and distinguish them from students who really stopped."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eduwatch.checks.activity_matrix import BASELINE_DAYS, ActivityMatrix
from eduwatch.checks.context import MIN_GROUP_SIZE, CheckContext

# All day counts are of the days of an `ActivityMatrix`.
MIN_BASELINE_DAYS, MIN_SILENT_DAYS, COMPARISON_DAYS = 5, 3, 7
# Below this share of their usual activity, the other students show that it is a quiet period.
MIN_PEER_LEVEL = 0.85
# A mass stop exceeds the usual peak of daily stops by this factor.
STOP_FACTOR = 4
# It also exceeds this share of the students. Attrition that has just begun has no usual count yet.
MIN_STOP_SHARE = 0.001
# The active student-days that a silent cohort, caseload or course must lack.
MIN_MISSING_STUDENT_DAYS = 25
# A student who stopped earlier is part of a mass stop if a pause until that day was at least this probable.
MIN_PAUSE_PROBABILITY = 0.002
# A baseline without a pause does not show that a student never pauses.
MAX_RATE = 0.9
# A course that ends or falls dormant tails off. One that is omitted keeps this share of its students per day.
MIN_FINAL_LEVEL = 0.5


class Omission(NamedTuple):
    """The `students`, as indices, lack rows after `last_day` and before `end_day`."""

    last_day: int
    end_day: int
    students: np.ndarray


def find_omissions(matrix: ActivityMatrix, context: CheckContext) -> list[Omission]:
    """Return the omissions in `matrix`, one for each range of days. No two cover a student's same day."""
    is_omitted = np.zeros(matrix.active.shape, bool)
    students_by_range: dict[tuple[int, int], list[np.ndarray]] = {}
    for omissions in (
        _find_silent_groups(matrix, context),
        _find_mass_stops(matrix, is_omitted),
        _find_silent_courses(matrix, context),
    ):
        for last_day, end_day, students in omissions:
            if len(students := students[~is_omitted[end_day - 1, students]]):
                is_omitted[last_day + 1 : end_day, students] = True
                students_by_range.setdefault((last_day, end_day), []).append(students)
    return [Omission(*days, np.concatenate(parts)) for days, parts in sorted(students_by_range.items())]


def _find_silences(has_rows: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Yield the group, last day and end of each silence in `has_rows[day, group]` that is unusually long."""
    is_silent = ~np.logical_or.reduce(
        [has_rows[offset : len(has_rows) - MIN_SILENT_DAYS + offset + 1] for offset in range(MIN_SILENT_DAYS)]
    )
    stops_after = has_rows[MIN_BASELINE_DAYS - 1 : -MIN_SILENT_DAYS] & is_silent[MIN_BASELINE_DAYS:]
    for group in np.flatnonzero(stops_after.any(axis=0)).tolist():
        days = np.flatnonzero(has_rows[:, group])
        lengths = np.diff(days, append=len(has_rows)) - 1
        longest_before = np.maximum.accumulate(np.append(0, lengths[:-1]))
        is_long = (lengths >= np.maximum(2 * longest_before, MIN_SILENT_DAYS)) & (
            days + 1 >= MIN_BASELINE_DAYS
        )
        for day, length in zip(days[is_long].tolist(), lengths[is_long].tolist(), strict=True):
            yield group, day, day + 1 + length


def _is_omitted(matrix: ActivityMatrix, last_day: int, end_day: int, group_rates: np.ndarray) -> bool:
    """Return whether a group lacks enough rows after `last_day`, given how active the other students are.

    `group_rates` has each student's share of baseline days with a row in the group.
    """
    day_count = min(end_day - 1 - last_day, BASELINE_DAYS)
    counts = matrix.count_active_days(last_day + 1, last_day + 1 + day_count)
    peer_rate = matrix.get_rates(last_day)[(group_rates == 0) | (counts > 0)].sum()
    return bool(
        np.count_nonzero(group_rates) >= MIN_GROUP_SIZE
        and peer_rate > 0
        and group_rates.sum() * min(counts.sum() / peer_rate, day_count) >= MIN_MISSING_STUDENT_DAYS
    )


def _find_silent_groups(matrix: ActivityMatrix, context: CheckContext) -> Iterator[Omission]:
    """Yield the caseloads and cohorts that have no rows at all."""
    enrolments = context.enrolments
    for keys in (context.resolver.rosters.get_counsellor_cells(enrolments).codes, enrolments.cohort.codes):
        order = np.argsort(keys, kind="stable")
        students, starts = (
            context.student_by_enrolment[order],
            np.flatnonzero(np.diff(keys[order], prepend=-1)),
        )
        has_rows = np.logical_or.reduceat(matrix.active.take(students, axis=1), starts, axis=1)
        members = np.split(students, starts[1:])
        for group, last_day, end_day in _find_silences(has_rows):
            if len(members[group]) >= MIN_GROUP_SIZE:
                is_member = np.bincount(members[group], minlength=matrix.student_count) > 0
                if _is_omitted(matrix, last_day, end_day, matrix.get_rates(last_day) * is_member):
                    yield Omission(last_day, end_day, np.flatnonzero(is_member))


def _find_silent_courses(matrix: ActivityMatrix, context: CheckContext) -> Iterator[Omission]:
    """Yield the students of each course that had rows every day, and abruptly has none."""
    source = context.view.source
    if source.kind != "activity" or not source.course:
        return
    courses = context.view.apply_mapping(context.read_rows(source.interpreted_columns)).columns["course"]
    day_slices = dict(context.iter_day_slices())
    slices = [day_slices[ordinal - context.first_ordinal] for ordinal in matrix.ordinals.tolist()]
    has_rows = np.zeros((matrix.day_count, len(courses.dictionary)), bool)
    for day, rows in enumerate(slices):
        has_rows[day, courses.codes[rows][context.row_students[rows] >= 0]] = True
    for course, last_day, end_day in _find_silences(has_rows):
        baseline = slice(max(last_day + 1 - BASELINE_DAYS, 0), last_day + 1)
        if not has_rows[baseline, course].all():
            continue
        active = np.zeros((len(slices[baseline]), matrix.student_count + 1), bool)
        for day, rows in enumerate(slices[baseline]):
            active[day, context.row_students[rows][courses.codes[rows] == course]] = True
        daily_counts, rates = active[:, :-1].sum(axis=1), active[:, :-1].mean(axis=0)
        if (
            daily_counts[-MIN_SILENT_DAYS:].mean()
            >= max(MIN_FINAL_LEVEL * daily_counts.mean(), MIN_GROUP_SIZE)
            and _is_omitted(matrix, last_day, end_day, rates)
            and context.is_course_running(courses.dictionary[course].as_py(), matrix.ordinals[end_day - 1])
        ):
            yield Omission(last_day, end_day, np.flatnonzero(rates))


def _find_mass_stops(matrix: ActivityMatrix, is_omitted: np.ndarray) -> Iterator[Omission]:
    """Yield the students of each day on which far more regular students stopped than usual, latest first.

    Students in `is_omitted[day, student]`, which the caller updates between items, are ignored.
    """
    attrition_count = int(MIN_STOP_SHARE * matrix.student_count)
    for day in reversed(range(MIN_BASELINE_DAYS - 1, matrix.day_count - MIN_SILENT_DAYS)):
        end_days = np.arange(day + 1 + MIN_SILENT_DAYS, matrix.day_count + 1)
        if not len(end_days := end_days[matrix.stop_counts[day, end_days] >= MIN_GROUP_SIZE]):
            continue
        usual_counts = _get_usual_stop_counts(matrix, day, end_days)
        stop_counts = matrix.stop_counts[day, end_days]
        min_counts = MIN_GROUP_SIZE + np.maximum(STOP_FACTOR * usual_counts, attrition_count)
        if not len(candidates := np.flatnonzero(stop_counts >= min_counts)):
            continue
        # Those who are still silent, and those who lack the most days together, who may have returned.
        largest = candidates[((stop_counts - usual_counts) * (end_days - day - 1))[candidates].argmax()]
        for index in dict.fromkeys([*candidates[end_days[candidates] == matrix.day_count], largest]):
            end_day = int(end_days[index])
            is_regular = matrix.get_regular_mask(day) & ~is_omitted[end_day - 1]
            is_silent = matrix.count_active_days(day + 1, end_day) == 0
            if (
                np.count_nonzero(is_regular & is_silent & matrix.active[day]) >= min_counts[index]
                and _get_peer_level(matrix, day, end_day, is_regular) >= MIN_PEER_LEVEL
            ):
                yield Omission(
                    day, end_day, np.flatnonzero(is_silent & _get_recently_active_mask(matrix, day))
                )


def _get_usual_stop_counts(matrix: ActivityMatrix, day: int, end_days: np.ndarray) -> np.ndarray:
    """Return for each of `end_days` how many regular students usually stop on a day before `day`.

    That is the peak of those who returned by the end day, which covers weekly patterns such as students who
    never work at weekends; one day in `BASELINE_DAYS` may exceed it. Those who did not return may be part of
    the stop, so they count only by their recent median, which covers a large school's steady attrition.
    """
    earlier_days = np.arange(max(day - 2 * BASELINE_DAYS, 0), day)[:, np.newaxis]
    pause_ends = earlier_days + 1 + np.minimum(end_days - 1 - day, COMPARISON_DAYS)
    stop_counts = matrix.stop_counts[earlier_days, pause_ends]
    return_counts = np.sort(stop_counts - matrix.stop_counts[earlier_days, end_days], axis=0)
    recent_counts = np.sort(stop_counts[-COMPARISON_DAYS:], axis=0)
    peaks = return_counts[-1 - len(return_counts) // BASELINE_DAYS]
    return np.asarray(np.maximum(peaks, recent_counts[(len(recent_counts) - 1) // 2]))


def _get_peer_level(matrix: ActivityMatrix, day: int, end_day: int, is_regular: np.ndarray) -> float:
    """Return the activity of the regular students who continue after `day`, as a share of its expectation."""
    day_count = min(end_day - 1 - day, COMPARISON_DAYS)
    counts = matrix.count_active_days(day + 1, day + 1 + day_count)
    is_peer = is_regular & (counts > 0)
    rates = matrix.get_rates(day)[is_peer]
    expected = day_count * rates / (1 - (1 - rates) ** day_count)  # Given at least one active day.
    return float(counts[is_peer].sum() / expected.sum()) if is_peer.any() else 0.0


def _get_recently_active_mask(matrix: ActivityMatrix, day: int) -> np.ndarray:
    """Return a mask of the students who are active on `day`, or in a pause that is ordinary for them."""
    mask = np.zeros(matrix.student_count, bool)
    for pause in range(min(COMPARISON_DAYS, day) + 1):
        pause_probability = (1 - matrix.get_rates(day - pause).clip(max=MAX_RATE)) ** pause
        mask |= matrix.active[day - pause] & (pause_probability >= MIN_PAUSE_PROBABILITY)
    return mask
