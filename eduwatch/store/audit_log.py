"""Append to and query the hash-chained audit log."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from hashlib import sha256
from typing import Any, NamedTuple

from eduwatch.store.database import Store
from eduwatch.store.row_hashes import compute_group_hash

# The kind of entry that records a page of the log being displayed.
LOG_VIEW = "log-view"
HASHED_FIELDS = ("id", "time", "actor", "kind", "model", "student", "detail", "seals")
compact_json = json.JSONEncoder(separators=(",", ":"), default=str).encode


class LogEntry(NamedTuple):
    """An audit row as stored. `student_id` is the school's id for `student`, or None after erasure."""

    id: int
    time: str
    actor: str
    kind: str
    model: str | None
    student: int | None
    detail: str
    seals: str
    hash: str
    student_id: str | None

    def parse_detail(self) -> dict[str, Any] | None:
        """Decode `detail`. Return None if it is not a JSON object, which means that the row was edited."""
        try:
            detail = json.loads(self.detail)
        except ValueError:
            return None
        return detail if isinstance(detail, dict) else None


class EntryFilter(NamedTuple):
    """Criteria for `find_entries`. `student` is a student key; `since` and `until` are UTC dates."""

    student: int | None = None
    model: str | None = None
    kind: str | None = None
    actor: str | None = None
    since: date | None = None
    until: date | None = None
    before: int | None = None


# SQLite's JSON functions abort the whole query on one malformed row, so such a row reads as NULL.
DETAIL_JSON_SQL = "iif(json_valid(detail), detail, NULL)"
_SELECT_ENTRIES = (
    "SELECT e.*, s.student AS student_id FROM audit AS e LEFT JOIN students AS s ON s.id = e.student"
)
_STUDENT_MAIL_SQL = "SELECT mail FROM mentions WHERE student = :student"
_FILTER_CLAUSES = {
    # The entries about a student, and those about mail or a list that names them.
    # Pages of the log itself match only when `kind` selects them, as they would outnumber the rest.
    "student": f"""e.id IN (
        SELECT id FROM audit WHERE student = :student
        UNION ALL SELECT audit.id FROM audit, json_each({DETAIL_JSON_SQL}, '$.students')
            WHERE kind = coalesce(:kind, 'view') AND value = :student
            AND (kind = '{LOG_VIEW}'
                OR kind = 'view' AND json_extract({DETAIL_JSON_SQL}, '$.page') IS NOT 'log')
        UNION ALL SELECT entry FROM attempts WHERE mail IN ({_STUDENT_MAIL_SQL})
        UNION ALL SELECT id FROM audit WHERE kind = 'mail'
            AND json_extract({DETAIL_JSON_SQL}, '$.mail') IN ({_STUDENT_MAIL_SQL}))""",
    "model": "e.model = :model",
    "kind": "e.kind = :kind",
    "actor": "e.actor = :actor",
    "since": "e.time >= :since",
    "until": "substr(e.time, 1, 10) <= :until",
    "before": "e.id < :before",
}


def find_entries(store: Store, filters: EntryFilter, *, last: int | None = None) -> Iterator[LogEntry]:
    """Return the entries that match `filters`, oldest first. `last` limits them to the newest N."""
    params = {
        key: str(value) if isinstance(value, date) else value for key, value in filters._asdict().items()
    }
    where = " AND ".join(_FILTER_CLAUSES[key] for key, value in params.items() if value is not None) or "1"
    sql = f"{_SELECT_ENTRIES} WHERE {where} ORDER BY e.id"
    if last is not None:
        sql = f"SELECT * FROM ({sql} DESC LIMIT {int(last)}) ORDER BY id"
    return map(LogEntry._make, store.connection.execute(sql, params))


def iter_chain(store: Store) -> Iterator[tuple[Any, ...]]:
    """Yield each entry's `HASHED_FIELDS` followed by its hash, oldest first."""
    return store.connection.execute(f"SELECT {', '.join(HASHED_FIELDS)}, hash FROM audit ORDER BY id")


def find_cycle_entry(store: Store, kind: str, cycle_id: int) -> LogEntry | None:
    """Return the latest entry of `kind` whose detail names `cycle_id`."""
    sql = (
        f"{_SELECT_ENTRIES} WHERE kind = ? AND json_extract({DETAIL_JSON_SQL}, '$.cycle') = ?"
        " ORDER BY e.id DESC LIMIT 1"
    )
    return next(map(LogEntry._make, store.connection.execute(sql, (kind, cycle_id))), None)


def list_kinds(store: Store) -> list[str]:
    """Return the distinct kinds of entry, with one index seek each. DISTINCT would scan the whole index."""
    rows = store.connection.execute(
        """
        WITH RECURSIVE kinds(kind) AS (
            SELECT min(kind) FROM audit
            UNION ALL SELECT (SELECT min(kind) FROM audit WHERE kind > kinds.kind)
            FROM kinds WHERE kind NOT NULL)
        SELECT kind FROM kinds WHERE kind NOT NULL
        """
    )
    return [kind for (kind,) in rows]


def count_entries_after(store: Store, kind: str, entry_id: int) -> int:
    """Count the entries of `kind` after `entry_id`."""
    return int(store.fetch_scalar("SELECT count(*) FROM audit WHERE kind = ? AND id > ?", kind, entry_id))


def append_entry(
    store: Store,
    kind: str,
    detail: Mapping[str, object],
    *,
    student: int | None = None,
    model: str | None = None,
    seals: Mapping[str, int | str] = {},
    checksums: Mapping[str, str] = {},
) -> int:
    """Append an entry of `kind` and return its id. `seals` maps tables to the row groups to hash.

    `checksums` has, by table, those of the groups' hashes that are already computed.
    `detail` must contain only keys, counts and hashes, because entries can never be erased.
    """
    with store.write_transaction():
        previous_id, previous_hash = get_chain_head(store)
        hashes = {
            table: (group, checksums.get(table) or compute_group_hash(store, table, group))
            for table, group in seals.items()
        }
        time = datetime.now(UTC).isoformat(timespec="seconds")
        entry = (
            previous_id + 1,
            time,
            store.actor,
            kind,
            model,
            student,
            compact_json(detail),
            compact_json(hashes),
        )
        store.insert_prepared(
            "audit", (*HASHED_FIELDS, "hash"), [(*entry, compute_entry_hash(previous_hash, entry))]
        )
    return previous_id + 1


def compute_entry_hash(previous_hash: str, entry: Sequence[object]) -> str:
    """Return the SHA-256 of `previous_hash` and the field values `entry`."""
    return sha256(compact_json([previous_hash, *entry]).encode()).hexdigest()


def get_chain_head(store: Store) -> tuple[int, str]:
    """Return the latest entry's id and hash. Ids are never reused, so a deletion leaves a gap."""
    latest = store.connection.execute(
        "SELECT seq, coalesce((SELECT hash FROM audit ORDER BY id DESC LIMIT 1), '')"
        " FROM sqlite_sequence WHERE name = 'audit'"
    ).fetchall()
    return latest[0] if latest else (0, "")


def get_next_entry_id(store: Store) -> int:
    """Return the id of the next entry. Call it within a write transaction."""
    return get_chain_head(store)[0] + 1


def get_latest_entry_time(store: Store, kind: str) -> datetime | None:
    """Return the time of the latest entry of `kind`, or None."""
    time = store.fetch_scalar("SELECT time FROM audit WHERE kind = ? ORDER BY id DESC LIMIT 1", kind)
    return datetime.fromisoformat(time) if time else None
