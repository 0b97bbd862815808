"""Delete source rows that are older than the retention period."""

from collections import Counter
from datetime import date

from eduwatch.config.roster import ROSTER
from eduwatch.source_data.identifiers import is_lookup
from eduwatch.source_data.row_versions import NO_IMPORT, RowVersionIndex, select_latest_versions
from eduwatch.store import imports, source_rows
from eduwatch.store.database import Store
from eduwatch.store.imports import ImportRecord
from eduwatch.store.source_rows import NO_DAY


def prune_rows(store: Store, before: date, exempt_source: str | None = None) -> dict[str, int]:
    """Delete rows dated before `before`, and undated rows that were superseded by then.

    The roster and `exempt_source` are not pruned. Return the count of deleted rows by source.
    """
    by_source: dict[str, list[ImportRecord]] = {}
    for import_record in imports.list_imports(store):
        if import_record.source not in (ROSTER, exempt_source) and not is_lookup(import_record.source):
            by_source.setdefault(import_record.source, []).append(import_record)
    counts = {
        source: _prune_source(store, source, import_records, before)
        for source, import_records in by_source.items()
    }
    return {source: count for source, count in counts.items() if count}


def _prune_source(store: Store, source: str, import_records: list[ImportRecord], before: date) -> int:
    active_imports = [import_record for import_record in import_records if not import_record.undone]
    retained_imports = [
        *select_latest_versions(active_imports, False, before),
        *(import_record for import_record in import_records if import_record.day > before),
    ]
    version_index = RowVersionIndex(
        (import_record.id, imports.get_row_ranges(store, import_record.id))
        for import_record in retained_imports
    )
    formats = {import_record.id: import_record.column_formats for import_record in import_records}
    counts = Counter[str]()
    for partition in (
        partition
        for partition in source_rows.list_partitions(store, source)
        if partition.day_ordinal < before.toordinal()
    ):
        row_ids = source_rows.read_partition(store, partition, ()).row_ids
        expired_row_ids = (
            row_ids[version_index.get_import_ids(row_ids) == NO_IMPORT]
            if partition.day_ordinal == NO_DAY
            else row_ids
        )
        if len(expired_row_ids):
            with store.write_transaction():
                imports.mark_pruned(store, source, before)
                source_rows.delete_rows(store, partition, formats[partition.import_id], expired_row_ids)
            counts[partition.time_settings_key] += len(expired_row_ids)
    return max(counts.values(), default=0)
