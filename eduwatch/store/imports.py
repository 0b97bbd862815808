"""Import records, file fingerprints and the pruning date of each source."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import date
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import numpy as np

from eduwatch.store.audit_log import compact_json
from eduwatch.store.database import Store

_FIELDS = "id, source, file, version_of, part, day, digest, rows, next_row, columns, identity, undone"


class ColumnFormat(NamedTuple):
    """The header and value format of one column of a file."""

    header: str
    kind: Literal["number", "text", "blank"] = "text"
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    max_points: str | None = None  # The column's cell in a gradebook's row "Points Possible".


@dataclass(frozen=True)
class ImportRecord:
    """A row of `imports`. The schema documents each field."""

    id: int
    source: str
    file: str
    version_of: str
    part: str
    day: date
    digest: str
    rows: int
    next_row: int
    columns: str
    identity: str
    undone: int | None = None

    @property
    def column_formats(self) -> Mapping[str, ColumnFormat]:
        return _decode_column_formats(self.columns)

    @cached_property
    def placeholders(self) -> dict[str, str]:
        return dict(json.loads(self.part))

    def has_other_placeholders(self, placeholders: Mapping[str, str]) -> bool:
        """Return whether any of `placeholders`, such as the course, has a different value here."""
        return any(self.placeholders.get(name, text) != text for name, text in placeholders.items())


class FileFingerprint(NamedTuple):
    """A row of `seen_files`, used to skip unchanged files."""

    stamp: str
    digest: str
    checks: str


@lru_cache(maxsize=4096)
def _decode_column_formats(columns: str) -> dict[str, ColumnFormat]:
    return {name: ColumnFormat(*fields) for name, fields in json.loads(columns).items()}


def get_latest_sequence_number(store: Store) -> int:
    """Return the sequence number of the latest import, undo, restoration or acceptance."""
    return int(
        store.fetch_scalar(
            "SELECT coalesce(max(sequence), 0)"
            " FROM (SELECT max(id, coalesce(undone, 0)) AS sequence FROM imports"
            " UNION ALL SELECT sequence FROM restorations UNION ALL SELECT sequence FROM acceptances)"
        )
    )


def list_imports(store: Store, source: str | None = None) -> list[ImportRecord]:
    """Return the imports of `source` (None for all), including undone ones, oldest first."""
    where, params = ("", ()) if source is None else ("WHERE source = ?", (source,))
    rows = store.fetch_all(f"SELECT {_FIELDS} FROM imports {where} ORDER BY id", *params)
    return [ImportRecord(**{**dict(row), "day": date.fromisoformat(row["day"])}) for row in rows]


def get_row_ranges(store: Store, import_id: int) -> np.ndarray:
    """Return the row id ranges that `import_id` contains, as an array of shape (n, 2)."""
    ranges = json.loads(store.fetch_scalar("SELECT ranges FROM imports WHERE id = ?", import_id))
    return np.array(ranges, np.int64).reshape(-1, 2)


def add_import(store: Store, record: ImportRecord, ranges: np.ndarray) -> None:
    """Insert `record` with its row id `ranges`."""
    row = asdict(record) | {"day": str(record.day), "ranges": compact_json(ranges.tolist())}
    store.insert_prepared("imports", list(row), [list(row.values())])


def mark_undone(store: Store, import_id: int) -> None:
    """Mark `import_id` as undone at the next sequence number."""
    store.connection.execute(
        "UPDATE imports SET undone = ? WHERE id = ?", (get_latest_sequence_number(store) + 1, import_id)
    )


def mark_restored(store: Store, record: ImportRecord) -> None:
    """Mark the undone import `record` as in force again from the next sequence number."""
    sequence = get_latest_sequence_number(store) + 1
    store.insert("restorations", {"sequence": sequence, "import": record.id, "undone": record.undone})
    store.connection.execute("UPDATE imports SET undone = NULL WHERE id = ?", [record.id])


def list_undone_ids(store: Store, last_import: int) -> set[int]:
    """Return the ids of the imports that were undone at the sequence number `last_import`."""
    rows = store.fetch_all(
        "SELECT id FROM imports WHERE undone <= ?1"
        " UNION SELECT import FROM restorations WHERE undone <= ?1 AND ?1 < sequence",
        last_import,
    )
    return {import_id for (import_id,) in rows}


def get_file_fingerprints(store: Store, source: str) -> dict[str, FileFingerprint]:
    """Return the fingerprints of `source` by file name."""
    rows = store.fetch_all("SELECT file, stamp, digest, checks FROM seen_files WHERE source = ?", source)
    return {file: FileFingerprint(*fingerprint) for file, *fingerprint in rows}


def save_file_fingerprint(store: Store, source: str, file: str, fingerprint: FileFingerprint) -> None:
    """Insert or replace the `fingerprint` of `file` in `source`."""
    columns = ("source", "file", *FileFingerprint._fields)
    with store.write_transaction():
        store.insert_prepared("seen_files", columns, [(source, file, *fingerprint)], replace=True)


def get_pruned_before(store: Store, source: str) -> date | None:
    """Return the date before which the rows of `source` were pruned, or None."""
    date_text = store.fetch_scalar("SELECT max(before) FROM pruned_sources WHERE source = ?", source)
    return date.fromisoformat(date_text) if date_text else None


def mark_pruned(store: Store, source: str, before: date) -> None:
    """Record that `source` was pruned up to `before`. The date never decreases."""
    before = max(before, get_pruned_before(store, source) or before)
    store.insert_many("pruned_sources", ("source", "before"), [(source, before)], replace=True)
