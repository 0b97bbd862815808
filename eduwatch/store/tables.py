"""The classification of every table. Sealing, erasure, redaction and the search for mentions read it.

A migration that adds a table must add it to `TABLES`. The `facts_*` tables, which hold the imported rows and
are created on demand, are handled by `eduwatch.source_data`.
"""

from collections.abc import Mapping
from enum import Flag, auto
from typing import NamedTuple


class TextFormat(Flag):
    """How a column's text is searched. In `CODE`, an unquoted number is a threshold and never an id."""

    PLAIN = 0
    JSON = auto()
    CODE = auto()


PLAIN, JSON, CODE = TextFormat.PLAIN, TextFormat.JSON, TextFormat.CODE
ALL_COLUMNS = "*"


class TableSpec(NamedTuple):
    """What a table holds.

    `seal_group` is the first column of a sealed table, by which its rows are grouped.
    `student_column` holds the key of the student whom a row is about; erasure deletes those rows.
    `text_columns` hold free text that may mention any student; erasure redacts them.
    `parent_table` lists the groups of a large table, so that one student's rows are found without a scan.
    """

    seal_group: str | None = None
    student_column: str | None = None
    text_columns: Mapping[str, TextFormat] = {}
    parent_table: str | None = None


NO_PERSONAL_DATA = TableSpec()

TABLES = {
    "documents": TableSpec("hash", text_columns={"text": CODE}),
    "cycles": TableSpec("id"),
    "snapshots": TableSpec("id"),
    "features": TableSpec("snapshot", "student", {ALL_COLUMNS: PLAIN}, parent_table="snapshots"),
    "runs": TableSpec(
        "id",
        text_columns=dict.fromkeys(("error", "traceback", "output"), PLAIN)
        | dict.fromkeys(("params", "rules", "top", "details"), JSON | CODE),
    ),
    "results": TableSpec("run", "student", parent_table="runs"),
    "alerts": TableSpec("id", "student"),
    "history": TableSpec("entry", "student", {"evidence": JSON, "note": PLAIN}),
    "notes": TableSpec("entry", "student", {"text": PLAIN}),
    "referrals": TableSpec("entry", "student", {"note": PLAIN}),
    "mail": TableSpec("id", text_columns={"content": JSON}),
    "mentions": TableSpec("mail", "student", {"evidence": JSON}),
    "attempts": TableSpec("entry", text_columns={"error": PLAIN}),
    "tombstones": TableSpec("entry"),
    "redactions": TableSpec("entry"),
    "findings": TableSpec(None, "student", {"evidence": JSON}),
    "profiles": TableSpec(None, "student", {"contact": JSON}),
    "course_values": TableSpec(None, "student", {"courses": JSON}, parent_table="course_snapshots"),
    "missing_work": TableSpec(None, "student", {"items": JSON}),
    "caseloads": TableSpec(None, "student"),
    "instructors": TableSpec(None, "student"),
    "frozen_students": TableSpec(None, "student"),
    "overview": TableSpec(text_columns={"figures": JSON}),
    "faults": TableSpec(text_columns={"message": PLAIN}),
    "imports": TableSpec(text_columns={"file": PLAIN, "version_of": PLAIN, "part": JSON}),
    "seen_files": TableSpec(text_columns={"file": PLAIN}),
    # Last, because the row hashes of the tables above need the student's salt.
    "students": TableSpec(None, "id"),
    # Its `student` column holds a key, which identifies nobody once the row in `students` is deleted.
    "audit": NO_PERSONAL_DATA,
    # Rewritten together with the imported rows that it caches.
    "block_cache": NO_PERSONAL_DATA,
    "blocks": NO_PERSONAL_DATA,
    "connector_cursors": NO_PERSONAL_DATA,
    "course_snapshots": NO_PERSONAL_DATA,
    "source_counts": NO_PERSONAL_DATA,
    "acceptances": NO_PERSONAL_DATA,
    "data_findings": NO_PERSONAL_DATA,
    "frozen_days": NO_PERSONAL_DATA,
    "restorations": NO_PERSONAL_DATA,
    "erased": NO_PERSONAL_DATA,
    "erasure_key": NO_PERSONAL_DATA,
    "noted": NO_PERSONAL_DATA,
    "outbox": NO_PERSONAL_DATA,
    "pruned_sources": NO_PERSONAL_DATA,
    "running": NO_PERSONAL_DATA,
}
