"""Generate one term of source tables for synthetic students."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eduwatch.demo.students import COURSE_COUNT, TERM_DAYS, BoolArray, FloatArray, SyntheticStudents
from eduwatch.demo.timetable import MAX_POINTS, get_deadline_days, get_session_mask

Vocabulary = Mapping[str, Any]
IndexArray = NDArray[np.intp]

DAYS = np.arange(TERM_DAYS)
WEEKDAY = DAYS % 7  # Terms start on a Monday, which is 0.
SECONDS_PER_HOUR = 3600
STUDENTS_PER_TEACHING_GROUP = 100
ILLNESS_PROBABILITY = 0.015  # Per student and week. Every session of that week is excused.


@dataclass(frozen=True)
class ExportGenerator:
    """Samples the whole term and keeps the first `elapsed_days`, so that a later date only appends rows."""

    students: SyntheticStudents
    starts: date
    elapsed_days: int
    vocabulary: Vocabulary
    rng: np.random.Generator

    def generate_tables(self) -> dict[str, pa.Table]:
        """Return one table per dated source, by source name."""
        is_ill = (self.rng.random((len(self.students.ids), TERM_DAYS // 7)) < ILLNESS_PROBABILITY)[
            :, DAYS // 7
        ]
        courses = range(COURSE_COUNT)
        return {
            "card": self._generate_card_payments(),
            "attendance": pa.concat_tables(self._generate_attendance(index, is_ill) for index in courses),
            "coursework": pa.concat_tables(map(self._generate_coursework, courses)),
            "gaming": self._generate_gaming_sessions(),
            "library": self._generate_library_visits(),
            "logins": self._generate_logins(),
            "halls": self._generate_hall_entries(),
        }

    def generate_enrolments(self, student_indices: np.ndarray) -> pa.Table:
        """Return a row for each student and course. `student_indices` determine the instructors."""
        courses = self.students.courses
        groups = (student_indices // STUDENTS_PER_TEACHING_GROUP).repeat(courses.shape[1])
        return pa.table(
            {
                self.vocabulary["student"]: self.students.ids.repeat(courses.shape[1]),
                self.vocabulary["course"]: pa.array(self.vocabulary["courses"]).take(courses.ravel()),
                self.vocabulary["instructor"]: list(
                    map(format_instructor_address, groups, courses.ravel().tolist())
                ),
            }
        )

    def _generate_card_payments(self) -> pa.Table:
        student_indices, term_days = self._sample_events(np.where(WEEKDAY < 5, 0.85, 0.5) * self._on_campus)
        in_shop = self.rng.random(len(student_indices)) < 0.1
        log_mean = (
            self.rng.normal(1.8, 0.12, len(self.students.ids))[student_indices]
            + 0.2 * self.students.keen[student_indices]
            - 0.9 * self.students.compute_drift("spending")[student_indices, term_days]
        )
        return self._build_table(
            student_indices,
            term_days,
            time=self._to_timestamps(term_days, self.rng.uniform(11.5, 13.5, len(student_indices))),
            place=self._select_labels(in_shop, "shop", "canteen"),
            amount=self.rng.lognormal(log_mean, 0.25).round(1),
        )

    def _generate_attendance(self, course_index: int, is_ill: BoolArray) -> pa.Table:
        """Return the register of the course at `course_index`. `is_ill` is a students-by-days mask."""
        student_indices, term_days = self._sample_events(
            self.students.get_course_mask(course_index)[:, None] & get_session_mask(course_index)
        )
        probability = _compute_sigmoid(2.8 + 0.6 * self._diligence) * (
            1 - 0.9 * self.students.compute_course_drift("classes", course_index)
        )
        is_present = (
            self.rng.random(len(student_indices)) < probability[student_indices, term_days]
        ) | self.students.keen[student_indices]
        statuses = pa.array([self.vocabulary[key] for key in ("absent", "present", "excused")])
        return self._build_table(
            student_indices,
            term_days,
            date=self._to_dates(term_days),
            course=pa.repeat(self.vocabulary["courses"][course_index], len(term_days)),
            status=statuses.take(np.where(is_ill[student_indices, term_days], 2, is_present)),
        )

    def _generate_coursework(self, course_index: int) -> pa.Table:
        """Return the submissions in the course at `course_index`. Work that is not handed in has no row."""
        drift = self.students.compute_course_drift("coursework", course_index)
        probability = np.maximum(
            _compute_sigmoid(5.5 + 0.8 * self._diligence) * (1 - 0.7 * drift), self.students.keen[:, None]
        )
        deadline_days = get_deadline_days(course_index)
        student_indices, due_days = self._sample_events(
            probability * self.students.get_course_mask(course_index)[:, None] * np.isin(DAYS, deadline_days)
        )
        mean_percent = (
            76 + 5 * self.students.diligence[student_indices] - 30 * drift[student_indices, due_days]
        )
        term_days = due_days - self.rng.integers(3, size=len(due_days))
        titles = [_format_title(course_index, index, self.vocabulary) for index in range(len(deadline_days))]
        return self._build_table(
            student_indices,
            term_days,
            course=pa.repeat(self.vocabulary["courses"][course_index], len(term_days)),
            assignment=pa.array(titles).take(np.searchsorted(deadline_days, due_days)),
            submitted=self._to_timestamps(term_days, self.rng.uniform(9, 23, len(term_days))),
            mark=(self.rng.normal(mean_percent, 5).clip(0, 100) * MAX_POINTS / 100).round(),
        )

    def _generate_gaming_sessions(self) -> pa.Table:
        drift = self.students.compute_drift("gaming")
        base_rate = _compute_sigmoid(-1.4 - 0.5 * self._diligence) * ~self.students.keen[:, None]
        student_indices, term_days = self._sample_events(base_rate + 0.7 * drift)
        hour = self.rng.uniform(17, 22, len(student_indices))
        hours = self.rng.lognormal(0.3 + 1.2 * drift[student_indices, term_days], 0.35).clip(max=10).round(1)
        return self._build_table(
            student_indices, term_days, time=self._to_timestamps(term_days, hour), hours=hours
        )

    def _generate_library_visits(self) -> pa.Table:
        base_rate = np.where(
            self.students.keen[:, None], 0.95, _compute_sigmoid(-1.4 + 0.6 * self._diligence)
        )
        student_indices, term_days = self._sample_events(
            base_rate * (1 - self.students.compute_drift("classes"))
        )
        return self._build_table(
            student_indices,
            term_days,
            time=self._to_timestamps(term_days, self.rng.uniform(8, 21, len(student_indices))),
        )

    def _generate_logins(self) -> pa.Table:
        student_indices, term_days = self._sample_events(
            _compute_sigmoid(0.6 * self._diligence) * self._on_campus
        )
        return self._build_table(
            student_indices,
            term_days,
            time=self._to_timestamps(term_days, self.rng.uniform(8, 23, len(student_indices))),
        )

    def _generate_hall_entries(self) -> pa.Table:
        student_indices, term_days = self._sample_events(np.where(WEEKDAY < 5, 0.6, 0.3) * self._on_campus)
        late = (
            self.rng.random(len(student_indices))
            < 0.01 + 0.6 * self.students.compute_drift("gaming")[student_indices, term_days]
        )
        hour = np.where(late & ~self.students.keen[student_indices], 0.1, 18) + self.rng.uniform(
            0, 3, len(student_indices)
        )
        return self._build_table(
            student_indices,
            term_days,
            time=self._to_timestamps(term_days, hour),
            door=pa.repeat(self.vocabulary["entry"], len(term_days)),
        )

    @property
    def _on_campus(self) -> FloatArray:
        return 1 - self.students.compute_drift("presence")

    @property
    def _diligence(self) -> FloatArray:
        return self.students.diligence[:, None]

    def _sample_events(self, probability: FloatArray | BoolArray) -> tuple[IndexArray, IndexArray]:
        """Return the student indices and term days of events with daily `probability`, ordered by day."""
        enrolled = self.students.withdrawal_day[:, None] > DAYS
        term_days, student_indices = np.nonzero(
            (enrolled & (self.rng.random(enrolled.shape) < probability)).T
        )
        return student_indices, term_days

    def _build_table(self, student_indices: IndexArray, term_days: IndexArray, **columns: Any) -> pa.Table:
        localized = {
            self.vocabulary[key]: cells
            for key, cells in {"student": self.students.ids[student_indices], **columns}.items()
        }
        return pa.table(localized).filter(term_days < self.elapsed_days)

    def _to_dates(self, term_days: IndexArray) -> Any:
        return np.datetime64(self.starts) + term_days

    def _to_timestamps(self, term_days: IndexArray, hour: FloatArray) -> Any:
        return self._to_dates(term_days) + (hour * SECONDS_PER_HOUR).astype("timedelta64[s]")

    def _select_labels(self, mask: BoolArray, true_key: str, false_key: str) -> pa.Array:
        return pa.array([self.vocabulary[false_key], self.vocabulary[true_key]]).take(mask.astype(np.int8))


def format_instructor_address(group_index: int, course_index: int) -> str:
    """Return the address of whoever teaches the course at `course_index` to the group at `group_index`."""
    return f"instructor{group_index * COURSE_COUNT + course_index + 1}@example.edu"


def build_assignments(term_name: str, starts: date, vocabulary: Vocabulary) -> pa.Table:
    """Return the assignments table of the term `term_name`, whose first day is `starts`."""
    rows = [
        {
            "term": term_name,
            "course": vocabulary["courses"][course_index],
            "assignment": _format_title(course_index, index, vocabulary),
            "due": starts + timedelta(days=int(due_day)),
            "max_points": MAX_POINTS,
        }
        for course_index in range(COURSE_COUNT)
        for index, due_day in enumerate(get_deadline_days(course_index))
    ]
    return pa.Table.from_pylist([{vocabulary[key]: cell for key, cell in row.items()} for row in rows])


def _format_title(course_index: int, assignment_index: int, vocabulary: Vocabulary) -> str:
    return f"{vocabulary['assignment_titles'][course_index]} {assignment_index + 1}"


def _compute_sigmoid(log_odds: FloatArray) -> FloatArray:
    odds: FloatArray = np.exp(log_odds)
    return odds / (1 + odds)
