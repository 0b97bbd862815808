"""Cycles, and the settings, rule files and plugin code that each one ran with."""

import json
from collections.abc import Mapping
from datetime import date
from hashlib import sha256
from typing import NamedTuple

from eduwatch.store import audit_log
from eduwatch.store.database import Store


class CycleRecord(NamedTuple):
    """A row of `cycles`. `files` maps each settings or rule file to its checksum."""

    id: int
    as_of: date
    last_import: int | None
    files: dict[str, str]


def begin_cycle(store: Store, as_of: date, last_import: int | None, texts: Mapping[str, str]) -> int:
    """Log a cycle, and any change to its settings and rule files (`texts`) since the one before."""
    with store.write_transaction():
        previous_files = previous.files if (previous := get_latest_cycle(store)) else {}
        files = {
            name: save_document(
                store, "rules" if "/" in name else "settings", name, text, previous_files.get(name)
            )
            for name, text in texts.items()
        }
        for name in sorted(previous_files.keys() - files.keys()):
            audit_log.append_entry(store, "rules", {"file": name, "document": None})
        row = {"as_of": str(as_of), "last_import": last_import, "files": json.dumps(files)}
        cycle_id = store.insert("cycles", row)
        audit_log.append_entry(
            store, "cycle", {"cycle": cycle_id, "as_of": as_of}, seals={"cycles": cycle_id}
        )
    return cycle_id


def save_aggregate_code(store: Store, code_by_name: Mapping[str, str]) -> None:
    """Log the code of each aggregate in `code_by_name` that differs from its last logged version."""
    with store.write_transaction():
        entries = audit_log.find_entries(store, audit_log.EntryFilter(kind="plugin"))
        details = (entry.parse_detail() or {} for entry in entries)
        checksums = {detail.get("file"): detail.get("document") for detail in details}
        for name, code in code_by_name.items():
            file = f"aggregate {name}"  # An algorithm may have the same name.
            save_document(store, "plugin", file, code, checksums.get(file))


def save_document(store: Store, kind: str, name: str, text: str, previous_checksum: str | None) -> str:
    """Store `text` and return its checksum. Log a change to `name` unless it is `previous_checksum`."""
    checksum = compute_document_hash(text)
    if checksum != previous_checksum:
        cursor = store.connection.execute("INSERT OR IGNORE INTO documents VALUES (?, ?)", (checksum, text))
        seals = {"documents": checksum} if cursor.rowcount else {}
        audit_log.append_entry(store, kind, {"file": name, "document": checksum}, seals=seals)
    return checksum


def compute_document_hash(text: str) -> str:
    """Return the SHA-256 of `text`."""
    return sha256(text.encode()).hexdigest()


def _get_document(store: Store, checksum: str) -> str:
    text: str = store.fetch_scalar("SELECT text FROM documents WHERE hash = ?", checksum)
    return text


def get_config_texts(store: Store, cycle: CycleRecord) -> dict[str, str]:
    """Return the settings and rule files that `cycle` ran with, by file name."""
    return {name: _get_document(store, checksum) for name, checksum in cycle.files.items()}


def get_latest_cycle(store: Store, max_as_of: date = date.max) -> CycleRecord | None:
    """Return the latest cycle as of `max_as_of` or earlier, or None."""
    cycle_id = store.fetch_scalar(
        "SELECT id FROM cycles WHERE as_of <= ? ORDER BY id DESC LIMIT 1", str(max_as_of)
    )
    return None if cycle_id is None else get_cycle(store, cycle_id)


def get_cycle(store: Store, cycle_id: int) -> CycleRecord:
    """Return the cycle `cycle_id`, which must exist."""
    [row] = store.fetch_all("SELECT * FROM cycles WHERE id = ?", cycle_id)
    return CycleRecord(
        cycle_id, date.fromisoformat(row["as_of"]), row["last_import"], json.loads(row["files"])
    )
