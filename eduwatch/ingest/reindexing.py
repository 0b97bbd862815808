"""Rebuild a source's column cache and date partitions before an import."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from eduwatch.config.sources import SourceSettings
from eduwatch.errors import Problem
from eduwatch.readers.timestamps import parse_times
from eduwatch.source_data.identifiers import get_time_settings_key, to_storage_name
from eduwatch.source_data.rows import split_timestamps
from eduwatch.store import imports, source_rows
from eduwatch.store.columns import StoredRows, group_indices_by_key
from eduwatch.store.database import Store
from eduwatch.store.imports import ImportRecord
from eduwatch.store.source_rows import NO_DAY, NewPartition, Partition

progress_logger = logging.getLogger("eduwatch.progress")


def rebuild_cache(store: Store, name: str) -> None:
    """Cache the partitions of the source `name` that are missing from the column cache in `store`."""
    if partitions := source_rows.list_uncached_partitions(store, name):
        formats = {
            import_record.id: import_record.column_formats
            for import_record in imports.list_imports(store, name)
        }
        for partition in partitions:
            source_rows.cache_partition(store, partition, formats[partition.import_id])


def repartition_by_date(store: Store, name: str, source: SourceSettings, timezone: str) -> None:
    """Repartition the rows of the source `name` if `timezone` or the time settings of `source` changed.

    Rows keep their ids and the old partitions remain, so that earlier runs still replay.
    """
    import_records = {import_record.id: import_record for import_record in imports.list_imports(store, name)}
    time_settings_key = get_time_settings_key(source, timezone)
    partitions_by_import: dict[int, dict[str, list[Partition]]] = {}
    for partition in source_rows.list_partitions(store, name):
        partitions_by_import.setdefault(partition.import_id, {}).setdefault(
            partition.time_settings_key, []
        ).append(partition)
    outdated = {
        import_id: partitions_by_key
        for import_id, partitions_by_key in partitions_by_import.items()
        if time_settings_key not in partitions_by_key
    }
    for import_id, partitions_by_key in outdated.items():
        progress_logger.info(f"Dating the rows of {import_records[import_id].file} again")
        latest = max(partitions_by_key.values(), key=lambda partitions: partitions[0].id)
        source_rows.write_partitions(
            store,
            name,
            time_settings_key,
            import_id,
            _build_repartitioned(store, import_records[import_id], latest, source, timezone),
        )
    if outdated:
        with store.write_transaction():
            source_rows.publish_partitions(store)


def _build_repartitioned(
    store: Store,
    import_record: ImportRecord,
    partitions: list[Partition],
    source: SourceSettings,
    timezone: str,
) -> list[NewPartition]:
    """Regroup the rows of `partitions` by their date under the current time settings.

    If parsing fails, the rows keep their previous dates: the export's format may have changed.
    """
    rows = StoredRows.concat(
        [
            source_rows.read_partition(store, partition, import_record.column_formats)
            for partition in partitions
        ],
        import_record.column_formats,
    )
    day_ordinals = np.repeat(
        [partition.day_ordinal for partition in partitions], [partition.row_count for partition in partitions]
    )
    if not source.time:
        day_ordinals, rows = np.full(len(rows), NO_DAY), replace(rows, seconds=np.zeros_like(rows.seconds))
    elif column := rows.columns.get(to_storage_name(source.time)):
        with suppress(Problem):  # The import then reports the cell or the invalid time_format.
            day_first = import_record.column_formats[to_storage_name(source.time)].day_first
            times = parse_times(column.get_distinct_values(), timezone, source.time_format, day_first)
            day_ordinals, seconds = split_timestamps(times.to_numpy()[column.codes])
            rows = replace(rows, seconds=seconds)
    restates = any(partition.restates for partition in partitions)
    return [
        NewPartition(day_ordinal, rows[indices[np.argsort(rows.row_ids[indices])]].compact(), restates)
        for day_ordinal, indices in group_indices_by_key(day_ordinals)
    ]
