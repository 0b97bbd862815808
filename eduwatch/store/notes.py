"""Counsellors' notes on students, their contacts with them, and their follow-up dates."""

import json
from collections.abc import Iterable
from datetime import date
from enum import StrEnum
from typing import NamedTuple

from eduwatch.store import audit_log
from eduwatch.store.alerts import NOT_UNDONE
from eduwatch.store.database import Store


class NoteKind(StrEnum):
    """The values of the column `notes.kind`."""

    NOTE = "note"
    ATTEMPT = "attempt"
    """An attempt at contact that did not reach the student."""
    CONTACT = "contact"
    """A contact with a student who has no live alert. With one, the contact is a response."""
    FOLLOW_UP = "follow-up"
    FOLLOW_UP_DONE = "follow-up-done"


class Note(NamedTuple):
    """A row of `notes`, with its audit entry's UTC `time` and `actor`. The fields are keys of the export."""

    entry: int
    student: int
    day: str
    kind: str
    text: str | None
    due: str | None
    time: str
    actor: str


class Contact(NamedTuple):
    """A contact, or an attempt at one, from a note or a response. `time` is in UTC."""

    entry_id: int
    time: str
    actor: str
    has_reached: bool


_SELECT_NOTES = "SELECT n.*, e.time, e.actor FROM notes AS n CROSS JOIN audit AS e ON e.id = n.entry"
_FROM_RESPONSES = f"""
    FROM alerts AS a CROSS JOIN history AS response ON response.alert = a.id
    WHERE a.student = {{student}} AND response.decision = response.state AND {NOT_UNDONE}"""
_FOLLOW_UP_KINDS = f"('{NoteKind.FOLLOW_UP}', '{NoteKind.FOLLOW_UP_DONE}')"


def save_note(
    store: Store, student_key: int, as_of: date, kind: NoteKind, text: str | None, due: date | None
) -> None:
    """Append a note of `kind` on `student_key`, and seal it. `due` is the date of a follow-up."""
    with store.write_transaction():
        entry_id = audit_log.get_next_entry_id(store)
        row = (entry_id, student_key, str(as_of), kind.value, text, due and str(due))
        store.insert_prepared("notes", Note._fields[: len(row)], [row])
        audit_log.append_entry(
            store,
            "note",
            {"as_of": as_of, "kind": kind.value},
            student=student_key,
            seals={"notes": entry_id},
        )


def list_notes(store: Store, student_key: int) -> list[Note]:
    """Return the notes on `student_key`, oldest first."""
    rows = store.fetch_all(f"{_SELECT_NOTES} WHERE n.student = ? ORDER BY n.entry", student_key)
    return list(map(Note._make, rows))


def list_contacts(store: Store, student_key: int) -> list[Contact]:
    """Return the contacts with `student_key` and the attempts, oldest first. "Already knew" is neither."""
    rows = store.fetch_all(
        f"""
        SELECT entry, time, actor, has_reached FROM (
            SELECT entry, kind = '{NoteKind.CONTACT}' AS has_reached FROM notes
            WHERE student = ?1 AND kind IN ('{NoteKind.CONTACT}', '{NoteKind.ATTEMPT}')
            UNION ALL SELECT entry, 1 {_FROM_RESPONSES.format(student="?1")}
            AND state = 'acknowledged' AND verdict IS NOT 'already-knew'
        ) CROSS JOIN audit ON audit.id = entry ORDER BY entry
        """,
        student_key,
    )
    return list(map(Contact._make, rows))


def list_latest_follow_ups(store: Store, student_keys: Iterable[int] | None = None) -> list[Note]:
    """Return the latest follow-up of each of `student_keys` (None for all), unless it was ended since.

    A `FOLLOW_UP_DONE` note ends it, and so does a response that closes an alert.
    """
    is_selected = "?1 ISNULL" if student_keys is None else "student IN (SELECT value FROM json_each(?1))"
    rows = store.fetch_all(
        f"""
        {_SELECT_NOTES} WHERE n.kind = '{NoteKind.FOLLOW_UP}' AND n.entry IN (
            SELECT max(entry) FROM notes WHERE kind IN {_FOLLOW_UP_KINDS} AND {is_selected} GROUP BY student)
        AND NOT EXISTS (
            SELECT 1 {_FROM_RESPONSES.format(student="n.student")}
            AND response.entry > n.entry AND close_reason NOT NULL)
        """,
        None if student_keys is None else json.dumps(list(student_keys)),
    )
    return list(map(Note._make, rows))
