"""The state of the data checks: current and accepted findings, and frozen students and days."""

from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from eduwatch.store import imports
from eduwatch.store.database import Store


class StoredFinding(NamedTuple):
    """A finding of the latest cycle, for monitoring. `message` contains no student data."""

    check_name: str
    source: str
    message: str
    is_fault: bool


def add_acceptance(store: Store, finding_key: str) -> None:
    """Accept the finding `finding_key` from the next import sequence number on."""
    sequence = imports.get_latest_sequence_number(store) + 1
    store.insert("acceptances", {"sequence": sequence, "finding": finding_key})


def list_acceptances(store: Store, last_import: int) -> set[str]:
    """Return the keys of the findings that were accepted up to the sequence number `last_import`."""
    return {
        key for (key,) in store.fetch_all("SELECT finding FROM acceptances WHERE sequence <= ?", last_import)
    }


def replace_findings(store: Store, findings: Iterable[StoredFinding]) -> None:
    """Make `findings` those of the latest cycle."""
    store.connection.execute("DELETE FROM data_findings")
    store.insert_many("data_findings", StoredFinding._fields, list(findings))


def list_findings(store: Store) -> list[StoredFinding]:
    """Return the findings of the latest cycle."""
    return list(map(StoredFinding._make, store.fetch_all("SELECT * FROM data_findings ORDER BY rowid")))


def save_freezes(
    store: Store, as_of: date, sources: Iterable[str], students: Iterable[tuple[int, str]]
) -> None:
    """Record that `sources`, and the (student key, source) pairs `students`, were frozen on `as_of`."""
    day = str(as_of)
    for table in ("frozen_students", "frozen_days"):
        store.connection.execute(f"DELETE FROM {table} WHERE day = ?", [day])
    store.insert_many("frozen_students", ("day", "student", "source"), [(day, *pair) for pair in students])
    store.insert_many("frozen_days", ("source", "day"), [(source, day) for source in sources])


def list_frozen_sources(store: Store, student_key: int, as_of: date | None = None) -> list[str]:
    """Return the sources for which `student_key` was frozen on `as_of`, by default in the latest cycle."""
    rows = store.fetch_all(
        "SELECT source FROM frozen_students"
        " WHERE day = coalesce(?, (SELECT max(as_of) FROM cycles)) AND student = ? ORDER BY source",
        as_of and str(as_of),
        student_key,
    )
    return [source for (source,) in rows]


def prune_frozen_students(store: Store, cutoff_date: date) -> None:
    """Delete the record of the students who were frozen before `cutoff_date`."""
    with store.write_transaction():
        store.connection.execute("DELETE FROM frozen_students WHERE day < ?", [str(cutoff_date)])


def list_frozen_days(store: Store, source: str) -> set[date]:
    """Return the as-of dates on which `source` was frozen for any student."""
    return {
        date.fromisoformat(day)
        for (day,) in store.fetch_all("SELECT day FROM frozen_days WHERE source = ?", source)
    }
