"""Roll back a temporary copy of the store, to preview a cycle as of an earlier date."""

from datetime import date

from eduwatch.store.database import Store

_DELETE_STATEMENTS = (
    "DELETE FROM faults WHERE EXISTS (SELECT 1 FROM cycles WHERE as_of > :day)",
    "DELETE FROM noted WHERE key NOT LIKE 'accepted %' AND EXISTS (SELECT 1 FROM cycles WHERE as_of > :day)",
    "DELETE FROM history WHERE day > :day",
    "DELETE FROM notes WHERE day > :day",
    "DELETE FROM outbox WHERE mail IN (SELECT id FROM mail WHERE as_of > :day)",
    "DELETE FROM mail WHERE as_of > :day",
    "DELETE FROM cycles WHERE as_of > :day",
)


def roll_back_to_date(temporary_store: Store, as_of: date) -> None:
    """Delete the cycles, transitions and mail after `as_of` from `temporary_store`.

    This invalidates the audit chain, so never call it on a workspace's own store.
    """
    with temporary_store.write_transaction():
        for sql in _DELETE_STATEMENTS:
            temporary_store.connection.execute(sql, {"day": str(as_of)})
