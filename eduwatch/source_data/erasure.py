"""Erase students from a workspace, and repeat those erasures in a store that was restored from a backup."""

from collections.abc import Callable
from pathlib import Path

from eduwatch.config.settings import Settings
from eduwatch.source_data import student_rows
from eduwatch.source_data.cell_redaction import redact_stored_cells
from eduwatch.source_data.student_search_terms import StudentTerms, create_erasure_redactor
from eduwatch.store import audit_log, deletion, erasure_ledger, students, table_redaction
from eduwatch.store.database import Store
from eduwatch.store.redactor import Redactor


def erase_student(store: Store, settings: Settings, workspace_directory: Path, student: str) -> int:
    """Delete the rows of `student`, redact their mentions, and return the count of deleted rows.

    The ledger is in `workspace_directory`. The caller runs `deletion.scrub_free_space` after it commits.
    """
    with store.write_transaction():
        row_count = _delete_student(store, settings, student)
        _redact_mentions(store, settings, workspace_directory)
        erasure_ledger.synchronize_ledger(store, workspace_directory)
        _delete_migration_backups(workspace_directory)
    return row_count


def apply_erasure_ledger(
    store: Store, workspace_directory: Path, load_settings: Callable[[], Settings]
) -> None:
    """Complete every erasure that only one of `store` and the ledger in `workspace_directory` records.

    `load_settings` is called only if there is such an erasure.
    """
    if erasure_ledger.is_synchronized(store, workspace_directory):
        return
    with store.write_transaction():
        if erasure_ledger.is_synchronized(store, workspace_directory):
            return
        settings, first_entry_id = load_settings(), audit_log.get_next_entry_id(store)
        if erasure_ledger.synchronize_ledger(store, workspace_directory):
            _delete_migration_backups(workspace_directory)
        for student in student_rows.find_erased_ids(store, settings):
            _delete_student(store, settings, student)
        _redact_mentions(store, settings, workspace_directory)
        has_changed = audit_log.get_next_entry_id(store) != first_entry_id
    if has_changed:
        deletion.scrub_free_space(store)


def _delete_student(store: Store, settings: Settings, student: str) -> int:
    terms = StudentTerms(store, settings)
    spellings = sorted(terms.find_roster_spellings(student))
    students.record_erased(store, terms.build_keys(student))
    row_count = 0
    for spelling in spellings:
        source_counts = student_rows.erase_student_rows(store, settings, spelling)
        record_counts = deletion.delete_student_records(
            store, students.find_student_key(store, spelling), {"sources": source_counts}
        )
        row_count += sum(source_counts.values()) + record_counts.total()
    return row_count


def _redact_mentions(store: Store, settings: Settings, workspace_directory: Path) -> None:
    redactor = create_erasure_redactor(store, settings)
    source_counts = redact_stored_cells(store, settings, redactor)
    record_counts = table_redaction.redact_tables(store, redactor)
    if source_counts or record_counts:
        detail = {"sources": source_counts, "record": record_counts}
        audit_log.append_entry(
            store, "redaction", detail, seals={"redactions": audit_log.get_next_entry_id(store)}
        )
    _delete_matching_outbox_files(workspace_directory, redactor)


def _delete_matching_outbox_files(workspace_directory: Path, redactor: Redactor) -> None:
    for path in workspace_directory.glob("outbox/*.eml"):
        body = path.read_bytes().partition(b"\r\n\r\n")[2].decode(errors="replace")
        if redactor.find_replacements([body]):
            path.unlink()


def _delete_migration_backups(workspace_directory: Path) -> None:
    """Delete the copies that migrations left. They are in older formats, which cannot record a redaction."""
    for path in [
        *workspace_directory.glob("eduwatch-format-*.db*"),
        *workspace_directory.glob(".eduwatch-format-*.partial"),
    ]:
        path.unlink()
