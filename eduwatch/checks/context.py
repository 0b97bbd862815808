"""The inputs that the checks of one source share."""

from collections.abc import Iterable, Iterator
from datetime import date
from functools import cached_property

import numpy as np

from eduwatch.source_data.enrolment_resolution import EnrolmentResolver
from eduwatch.source_data.enrolments import Enrolments
from eduwatch.source_data.rows import SourceRows
from eduwatch.store.columns import DictionaryColumn

# Fewer students than this cannot be distinguished from a coincidence.
MIN_GROUP_SIZE = 5
MAX_HISTORY_DAYS = 366


class CheckContext:
    """The rows of the source `name` on `as_of`, and the current `enrolments` that they are matched to."""

    def __init__(self, resolver: EnrolmentResolver, name: str, enrolments: Enrolments, as_of: date) -> None:
        self.resolver, self.name, self.enrolments, self.as_of = resolver, name, enrolments, as_of
        self.settings, self.view = resolver.settings, resolver.repository[name]
        self.first_ordinal = max(int(enrolments.starts.min()), as_of.toordinal() - MAX_HISTORY_DAYS)
        students = enrolments.student.compact()
        self.student_ids, self.student_by_enrolment = students.dictionary, students.codes

    @property
    def student_count(self) -> int:
        return len(self.student_ids)

    @property
    def term_start(self) -> date:
        """The earliest start of a current enrolment. It dates the findings that have no date of their own."""
        return date.fromordinal(max(int(self.enrolments.starts.min()), 1))

    @property
    def is_event_stream(self) -> bool:
        """Whether the source is dated, and features read the absence of a row as inactivity."""
        return bool(self.view.source.time) and self.settings.get_stale_after(self.name) is not None

    def read_rows(self, columns: Iterable[str] = ()) -> SourceRows:
        """Read `columns` of the rows since the current term began."""
        return self.view.read_rows(columns, self.first_ordinal, self.as_of)

    @cached_property
    def rows(self) -> SourceRows:
        """The identifiers of the rows since the current term began."""
        return self.read_rows()

    @cached_property
    def row_students(self) -> np.ndarray:
        """The result of `find_students` for `rows`."""
        return self.find_students(self.rows)

    @cached_property
    def day_boundaries(self) -> np.ndarray:
        """The index in `rows` at which each day from `first_ordinal` through the day after `as_of` begins."""
        ordinals = np.arange(self.first_ordinal, self.as_of.toordinal() + 2, dtype=np.int32)
        return np.searchsorted(self.rows.day_ordinals, ordinals)

    def iter_day_slices(self) -> Iterator[tuple[int, slice]]:
        """Yield each day that has rows, counted from `first_ordinal`, and its slice of `rows`."""
        boundaries = self.day_boundaries
        for day in np.flatnonzero(np.diff(boundaries)).tolist():
            yield day, slice(boundaries[day], boundaries[day + 1])

    def is_course_running(self, course: str, ordinal: int) -> bool:
        """Return whether anybody takes `course` on the date `ordinal`. True if no source lists enrolments."""
        courses = self.resolver.get_courses(self.enrolments, date.fromordinal(ordinal))
        return courses is None or bool((courses.course == course).any())

    def find_students(self, rows: SourceRows) -> np.ndarray:
        """Return the index in `student_ids` of the student of each of `rows`, or -1 if not current."""
        students = self.resolver.student_resolver.resolve_students(self.name, rows, self.as_of)
        distinct = DictionaryColumn(np.arange(len(students.dictionary)), students.dictionary)
        return distinct.find_indices(self.student_ids).astype(np.int32).take(students.codes)

    def get_student_ids(self, indices: np.ndarray | None = None) -> frozenset[str]:
        """Return the ids at `indices` of `student_ids`, ignoring -1. None selects every student."""
        ids = self.student_ids if indices is None else self.student_ids.take(np.unique(indices[indices >= 0]))
        return frozenset(ids.to_pylist())
