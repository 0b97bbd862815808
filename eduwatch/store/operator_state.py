"""Operator state: active faults, and markers of what was sent, accepted or derived once."""

from collections.abc import Callable, Iterable
from datetime import date
from typing import NamedTuple

from eduwatch.errors import Fault, FaultKind
from eduwatch.store.alerts import NOT_UNDONE
from eduwatch.store.database import Store


class ActivityCounts(NamedTuple):
    """Cycles run, alerts raised, digests sent, students named, and students with the verdict "wrong"."""

    cycles: int
    raised: int
    digests: int
    named: int
    wrong: int


def get_faults(store: Store, recipient: str | None = None) -> list[Fault]:
    """Return the active faults, or only those of which `recipient` was notified."""
    faults = []
    for key, message in store.fetch_all(
        "SELECT key, message FROM faults WHERE told IS coalesce(?, told)", recipient
    ):
        kind, _, subject = key.partition(" ")
        faults.append(Fault(FaultKind(kind), subject, message))
    return faults


def replace_faults(store: Store, faults: Iterable[Fault], recipient: str) -> None:
    """Make `faults` the active faults, and record that `recipient` was notified of them."""
    store.connection.execute("DELETE FROM faults")
    rows = [(fault.key, fault.message, recipient) for fault in faults]
    store.insert_many("faults", ("key", "message", "told"), rows)


def set_marker(store: Store, key: str) -> bool:
    """Store the marker `key`. Return whether it is new."""
    return bool(store.connection.execute("INSERT OR IGNORE INTO noted VALUES (?)", [key]).rowcount)


def has_marker(store: Store, key: str) -> bool:
    """Return whether the marker `key` is set."""
    return bool(store.fetch_scalar("SELECT 1 FROM noted WHERE key = ?", key))


def clear_marker(store: Store, key: str) -> None:
    """Delete the marker `key`, if it is set."""
    if has_marker(store, key):
        store.connection.execute("DELETE FROM noted WHERE key = ?", [key])


def refresh_if_changed(store: Store, table: str, checksum: str, refresh: Callable[[], object]) -> None:
    """Call `refresh` to rewrite the derived `table`, unless its input had this `checksum` the last time."""
    if not has_marker(store, marker := f"derived {table} {checksum}"):
        # Cleared first, since an interrupted refresh leaves rows that match neither input.
        with store.write_transaction():
            store.connection.execute("DELETE FROM noted WHERE key GLOB ?", [f"derived {table} *"])
        refresh()
        with store.write_transaction():
            set_marker(store, marker)


def count_activity(store: Store, first_date: date, last_date: date) -> ActivityCounts:
    """Count the activity with as-of dates from `first_date` through `last_date`."""
    (counts,) = store.fetch_all(
        f"""
        WITH span(first, last) AS (VALUES (?, ?)),
            decided AS (SELECT history.* FROM history, span WHERE day BETWEEN first AND last),
            sent AS (SELECT mail.id FROM mail JOIN attempts ON attempts.mail = mail.id, span
                     WHERE kind = 'digest' AND outcome = 'sent' AND as_of BETWEEN first AND last)
        SELECT (SELECT count(*) FROM cycles, span WHERE as_of BETWEEN first AND last) AS cycles,
            (SELECT count(*) FROM decided WHERE decision = 'raised') AS raised,
            (SELECT count(*) FROM sent) AS digests,
            (SELECT count(DISTINCT student) FROM mentions WHERE mail IN sent) AS named,
            (SELECT count(DISTINCT student) FROM decided AS response
             WHERE verdict = 'wrong' AND {NOT_UNDONE}) AS wrong
        """,
        str(first_date),
        str(last_date),
    )
    return ActivityCounts(**counts)
