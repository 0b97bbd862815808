"""Counsellor assignments from the latest roster, shared by mail routing and the console."""

import json
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from eduwatch.store.database import Store


class CounsellorAssignment(NamedTuple):
    """A row of `caseloads`. `address` is empty if the student has no counsellor."""

    student: int
    cohort: str
    address: str
    name: str | None


def list_assignments(store: Store) -> list[CounsellorAssignment]:
    """Return every assignment."""
    return list(map(CounsellorAssignment._make, store.connection.execute("SELECT * FROM caseloads")))


def get_counsellors(store: Store) -> dict[tuple[int, str], list[str]]:
    """Return the counsellors' addresses by student key and cohort."""
    addresses: dict[tuple[int, str], list[str]] = {}
    for student_key, cohort, address in store.connection.execute(
        "SELECT student, cohort, address FROM caseloads"
    ):
        addresses.setdefault((student_key, cohort), []).append(address)
    return addresses


def get_student_assignments(store: Store, student_key: int) -> list[CounsellorAssignment]:
    """Return the assignments of `student_key`."""
    return [
        CounsellorAssignment(*row)
        for row in store.fetch_all("SELECT * FROM caseloads WHERE student = ?", student_key)
    ]


def list_student_keys(store: Store, addresses: Iterable[str]) -> list[int]:
    """Return the keys of the students who are assigned to one of `addresses`."""
    sql = "SELECT DISTINCT student FROM caseloads WHERE address IN (SELECT value FROM json_each(?))"
    return [student_key for (student_key,) in store.connection.execute(sql, [json.dumps(list(addresses))])]


def has_students(store: Store, address: str) -> bool:
    """Return whether any student is assigned to `address`."""
    return bool(store.fetch_scalar("SELECT 1 FROM caseloads WHERE address = ? LIMIT 1", address))


def replace_assignments(store: Store, assignments: Iterable[tuple[int, str, str, str | None]]) -> None:
    """Replace the table with `assignments`, rows of `CounsellorAssignment`, writing only the differences."""
    incoming, stored = set(assignments), set(store.connection.execute("SELECT * FROM caseloads"))
    incoming_keys = {assignment[:3] for assignment in incoming - stored}
    store.write_in_batches(
        sorted(incoming - stored, key=lambda assignment: assignment[:3]),
        partial(store.insert_prepared, "caseloads", CounsellorAssignment._fields, replace=True),
    )
    store.write_in_batches(
        [assignment[:3] for assignment in stored - incoming if assignment[:3] not in incoming_keys],
        partial(
            store.connection.executemany, "DELETE FROM caseloads WHERE (student, cohort, address) = (?, ?, ?)"
        ),
    )
