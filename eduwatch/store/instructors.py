"""Who teaches each current student, which determines whom an instructor may refer."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from eduwatch.store.database import Store


class InstructorAssignment(NamedTuple):
    """A row of `instructors`."""

    address: str
    student: int
    cohort: str
    course: str


class TaughtStudent(NamedTuple):
    """A student in one of an instructor's courses. `id` is the school's id."""

    key: int
    id: str
    name: str | None
    cohort: str
    course: str


def has_students(store: Store, address: str) -> bool:
    """Return whether `address` teaches any student."""
    return bool(store.fetch_scalar("SELECT 1 FROM instructors WHERE address = ? LIMIT 1", address))


def list_taught_students(store: Store, address: str) -> list[TaughtStudent]:
    """Return the current students of `address`, by course and name."""
    rows = store.connection.execute(
        """
        SELECT DISTINCT s.id, s.student, c.name, i.cohort, i.course
        FROM instructors AS i CROSS JOIN caseloads AS c USING (student, cohort)
        CROSS JOIN students AS s ON s.id = i.student
        WHERE i.address = ? ORDER BY i.course, c.name COLLATE NOCASE, s.student, i.cohort
        """,
        [address],
    )
    return list(map(TaughtStudent._make, rows))


def get_student_assignments(store: Store, student_key: int) -> list[InstructorAssignment]:
    """Return the assignments of `student_key`."""
    rows = store.fetch_all("SELECT * FROM instructors WHERE student = ?", student_key)
    return list(map(InstructorAssignment._make, rows))


def replace_assignments(store: Store, assignments: Iterable[tuple[str, int, str, str]]) -> None:
    """Replace the table with `assignments`, rows of `InstructorAssignment`, writing only the differences."""
    incoming, stored = set(assignments), set(store.connection.execute("SELECT * FROM instructors"))
    delete_sql = "DELETE FROM instructors WHERE (address, student, cohort, course) = (?, ?, ?, ?)"
    store.write_in_batches(sorted(stored - incoming), partial(store.connection.executemany, delete_sql))
    store.write_in_batches(
        sorted(incoming - stored),
        partial(store.insert_prepared, "instructors", InstructorAssignment._fields, replace=True),
    )
