"""Read a connector from its stored cursor, and store all of its sources' changes or none.

Each import lists every effective row of its source: those that the read left in place, and those it added.
"""

import logging
from datetime import date
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd

from eduwatch.api.connectors import ReadRequest
from eduwatch.config.roster import ROSTER
from eduwatch.config.settings import Settings
from eduwatch.errors import Problem
from eduwatch.ingest.batch import ImportBatch, build_batch
from eduwatch.ingest.batch_writer import BatchWriter, InputVersion, StagedImport
from eduwatch.readers.table import FileParseState, TextTable
from eduwatch.readers.timestamps import parse_times
from eduwatch.runner.connector_changes import ReadResult, TableChanges, create_empty_table
from eduwatch.runner.connector_jobs import run_connector
from eduwatch.runner.registry import discover_plugins
from eduwatch.source_data.identifiers import get_all_sources, to_storage_name
from eduwatch.source_data.repository import SourceView
from eduwatch.source_data.row_versions import to_ranges
from eduwatch.source_data.rows import split_timestamps
from eduwatch.store import connector_cursors, imports
from eduwatch.store.audit_log import compact_json
from eduwatch.store.database import Store
from eduwatch.store.imports import ImportRecord
from eduwatch.store.source_rows import Partition

progress_logger = logging.getLogger("eduwatch.progress")

_NO_RANGES = np.empty((0, 2), np.int64)


class ConnectorImporter:
    """Imports the sources of the connector `name` into `store`. The other parameters are `BatchWriter`'s."""

    def __init__(self, store: Store, settings: Settings, name: str, as_of: date, accept: bool) -> None:
        self.store, self._settings, self.name, self._as_of = store, settings, name, as_of
        self._connector = settings.connectors[name]
        self.warnings: list[str] = []
        self._writers = [
            BatchWriter(store, settings, source_name, as_of, accept)
            for source_name, source in get_all_sources(settings).items()
            if source.connector == name
        ]

    @property
    def source_names(self) -> list[str]:
        """The sources that read this connector, including the roster if it does."""
        return [writer.name for writer in self._writers]

    def run(self, workspace_directory: Path) -> list[ImportRecord]:
        """Read and store the changes, and return the imports. If this raises, nothing is published."""
        for writer in self._writers:
            writer.update_partitions()
        result = self._read_changes(workspace_directory)
        self.warnings = [f"The connector '{self.name}' warns: {warning}" for warning in result.warnings]
        inputs = [
            (writer, *self._prepare_batch(writer, changes))
            for writer in self._writers
            if (changes := result.tables.get(_get_table_name(writer)))
        ]
        staged_imports: list[tuple[BatchWriter, StagedImport]] = []
        for writer, batch, retained_ranges in inputs:
            version = InputVersion(self.name, self.name, batch.compute_checksum())
            import_id = imports.get_latest_sequence_number(self.store) + len(staged_imports) + 1
            staged = writer.stage(batch, version, import_id, retained_ranges)
            if self._is_worth_recording(writer, staged):
                staged_imports.append((writer, staged))
        with self.store.write_transaction():
            for writer, staged in staged_imports:
                writer.publish(staged)
            connector_cursors.save_cursor(self.store, self.name, self._compute_checksum(), result.cursor)
        return [staged.record for _, staged in staged_imports]

    def _compute_checksum(self) -> str:
        """Return a checksum of all that the cursor depends on: the settings, and the imports in force."""
        sources = {
            writer.name: (writer.source.kind, [record.id for record in writer.view.imports])
            for writer in self._writers
        }
        connector = self._connector.model_dump(mode="json", exclude={"timeout"})
        return sha256(compact_json([connector, self._settings.timezone, sources]).encode()).hexdigest()

    def _read_changes(self, workspace_directory: Path) -> ReadResult:
        progress_logger.info(f"Reading {self.name}")
        connector_info = discover_plugins(workspace_directory).get_connector(self._connector.plugin)
        cursor = connector_cursors.get_cursor(self.store, self.name, self._compute_checksum())
        stored_tables = {
            _get_table_name(writer): _read_stored_table(writer)
            for writer in self._writers
            if connector_info.needs_stored_table(_get_table_name(writer))
        }
        request = ReadRequest(
            self._as_of,
            cursor,
            self._settings.timezone,
            workspace_directory.absolute(),
            self._connector.timeout,
            stored_tables,
        )
        result = run_connector(connector_info, self._connector.params, request)
        for table in map(_get_table_name, self._writers):
            result.tables.setdefault(table, TableChanges(create_empty_table(table), cursor is None))
        return result

    def _prepare_batch(
        self, writer: BatchWriter, changes: TableChanges
    ) -> tuple[ImportBatch, np.ndarray | None]:
        """Return the validated rows of `changes`, and the id ranges of the stored rows that they retain."""
        if writer.name == ROSTER:  # The shrinkage check compares whole rosters.
            rows, retained_ranges = changes.apply_to(_read_stored_table(writer)), None
            if rows.empty and not writer.view.imports:
                raise Problem("Its roster has no students; check its `params`.")
        else:
            rows, retained_ranges = changes.rows, _find_retained_ranges(self.store, writer.view, changes)
        # A read that adds no row with some optional column must not seem to have lost that column.
        missing_columns = [
            header for header in _get_stored_headers(writer.view).values() if header not in rows
        ]
        rows = rows.assign(**dict.fromkeys(missing_columns, pd.Series(index=rows.index, dtype="str")))
        location = f"The table '{_get_table_name(writer)}'"
        parse_state = FileParseState(
            separator=",", required_columns=frozenset(map(to_storage_name, rows.columns))
        )
        table = TextTable(rows, location, np.arange(1, len(rows) + 1), parse_state)
        return writer.prepare(writer.validate(build_batch(iter([table]), writer.source, {}))), retained_ranges

    def _is_worth_recording(self, writer: BatchWriter, staged: StagedImport) -> bool:
        if not (dates := [record.day for record in writer.view.imports]):
            return bool(len(staged.ranges))
        # The date of a coursework import shows that work was still not handed in after its deadline.
        is_new_date = writer.source.kind == "coursework" and not min(dates) <= self._as_of <= max(dates)
        return is_new_date or not writer.equals_latest_import(staged)


def _get_table_name(writer: BatchWriter) -> str:
    return writer.source.kind or ROSTER


def _get_stored_headers(view: SourceView) -> dict[str, str]:
    """Return the header of each column of the latest import of `view`, if a connector made it."""
    records = [record for record in view.imports[-1:] if record.file == view.source.connector]
    return {name: each.header for record in records for name, each in record.column_formats.items()}


def _read_stored_table(writer: BatchWriter) -> pd.DataFrame:
    """Return the rows of the latest import of the source of `writer`, as text."""
    view = writer.view
    if not (headers := _get_stored_headers(view)):
        return create_empty_table(_get_table_name(writer))
    rows, row_ids = view.read_partitions(
        view.get_version_index(view.imports[-1:]), view.get_partitions(), list(headers)
    )
    rows = rows[np.argsort(row_ids)]
    return pd.DataFrame({header: rows.columns[name].to_series() for name, header in headers.items()})


def _find_retained_ranges(store: Store, view: SourceView, changes: TableChanges) -> np.ndarray:
    """Return the id ranges of the rows of the latest import of `view` that `changes` do not withdraw."""
    if changes.is_snapshot or not view.imports:
        return _NO_RANGES
    ranges = imports.get_row_ranges(store, view.imports[-1].id)
    if not changes.withdrawn_keys:
        return ranges
    key_columns = [to_storage_name(name) for keys in changes.withdrawn_keys for name in keys.columns]
    rows, row_ids = view.read_partitions(
        view.get_version_index(view.imports[-1:]), _select_partitions(view, changes), key_columns
    )
    withdrawn_ranges = to_ranges(row_ids[changes.get_withdrawn_mask(rows.columns, len(rows))])
    # Removing a subset from half-open intervals leaves the edges that only one of the two has.
    half_open = np.array([0, 1])
    edges = np.setxor1d(ranges + half_open, withdrawn_ranges + half_open)
    return np.asarray(edges.reshape(-1, 2) - half_open)


def _select_partitions(view: SourceView, changes: TableChanges) -> list[Partition]:
    """Return the partitions of `view` in which `changes` may withdraw rows, judging by their times."""
    time_column = view.source.time
    if not time_column or not all(time_column in keys for keys in changes.withdrawn_keys):
        return view.get_partitions()
    texts = (
        pd.concat([keys[time_column] for keys in changes.withdrawn_keys])
        .drop_duplicates()
        .reset_index(drop=True)
    )
    times = parse_times(texts, view.parser.timezone, view.source.time_format)
    day_ordinals = set(split_timestamps(times.to_numpy())[0].tolist())
    return [partition for partition in view.get_partitions() if partition.day_ordinal in day_ordinals]
