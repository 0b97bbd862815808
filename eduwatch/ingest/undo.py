"""Undo an import, or restore one that was undone."""

from eduwatch.errors import Problem
from eduwatch.store import audit_log, imports
from eduwatch.store.database import Store
from eduwatch.store.imports import ImportRecord


def undo_import(store: Store, import_id: int) -> ImportRecord:
    """Mark `import_id` as undone in `store`, and return its record.

    Its rows remain visible where another import contains them, and in replays of earlier cycles.
    """
    with store.write_transaction():
        import_record = next(
            (import_record for import_record in imports.list_imports(store) if import_record.id == import_id),
            None,
        )
        if import_record is None or import_record.undone:
            raise Problem(f"There is no import {import_id} to undo; `imports list` shows their ids.")
        imports.mark_undone(store, import_id)
        audit_log.append_entry(
            store,
            "undo",
            {"import": import_id, "source": import_record.source, "digest": import_record.digest},
        )
    return import_record


def restore_import(store: Store, import_id: int) -> ImportRecord:
    """Put the undone import `import_id` in force again, at its original position, and return its record."""
    with store.write_transaction():
        undone_records = {record.id: record for record in imports.list_imports(store) if record.undone}
        if import_id not in undone_records:
            raise Problem(f"There is no undone import {import_id}; `imports list --undone` shows their ids.")
        record = undone_records[import_id]
        imports.mark_restored(store, record)
        audit_log.append_entry(
            store, "restore", {"import": import_id, "source": record.source, "digest": record.digest}
        )
    return record
