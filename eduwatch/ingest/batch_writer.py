"""Validate a source's batches and store their new rows. All inputs are written through this module."""

import logging
from contextlib import nullcontext
from datetime import date
from typing import NamedTuple

import numpy as np

from eduwatch.config.roster import ROSTER
from eduwatch.config.settings import Settings
from eduwatch.ingest import validation
from eduwatch.ingest.batch import ImportBatch, validate_batch
from eduwatch.ingest.deduplication import RowDeduplicator
from eduwatch.ingest.reindexing import rebuild_cache, repartition_by_date
from eduwatch.source_data.identifiers import (
    get_all_sources,
    get_lookup_name,
    get_time_settings_key,
    is_lookup,
    to_storage_name,
)
from eduwatch.source_data.repository import SourceRepository, SourceView
from eduwatch.source_data.required_columns import get_required_columns
from eduwatch.store import audit_log, imports, source_rows
from eduwatch.store.audit_log import compact_json
from eduwatch.store.database import Store
from eduwatch.store.imports import ImportRecord

_MAX_SMALL_CELL_COUNT = 10_000

progress_logger = logging.getLogger("eduwatch.progress")


class InputVersion(NamedTuple):
    """The `ImportRecord` fields that identify an input: its name, the file it replaces and its checksum."""

    file: str
    version_of: str
    digest: str


class StagedImport(NamedTuple):
    """An import whose rows are written but not yet visible, and the id `ranges` of all of its rows."""

    record: ImportRecord
    ranges: np.ndarray


class BatchWriter:
    """Writes to the source `name` of `store`, dated `as_of`. `accept` skips the roster shrinkage check."""

    def __init__(self, store: Store, settings: Settings, name: str, as_of: date, accept: bool) -> None:
        self.store, self.settings, self.name = store, settings, name
        self._as_of, self._accept = as_of, accept
        self.source = get_all_sources(settings)[name]
        self.required_columns = get_required_columns(name, self.source, settings)
        self._repository = SourceRepository(store, settings)

    @property
    def view(self) -> SourceView:
        """The source's stored rows, including those that this writer has added."""
        return self._repository[self.name]

    def update_partitions(self) -> None:
        """Fill the column cache, and repartition the stored rows if the time settings have changed."""
        rebuild_cache(self.store, self.name)
        if not self.source.time or self.view.has_column(self.source.time):
            self._repartition()

    def was_undone(self, checksum: str) -> bool:
        """Return whether an undone import has `checksum`."""
        return checksum in self.view.undone_checksums

    def validate(self, batch: ImportBatch, *, lenient: bool = False) -> ImportBatch:
        """Validate `batch`. With `lenient`, every value column is optional.

        A roster column may be in either the roster file or a lookup sheet.
        """
        joins = self.settings.roster.join if self.name == ROSTER else ()
        lookups = [self._repository[get_lookup_name(join)] for join in joins]
        optional_columns = [
            to_storage_name(column)
            for column, _ in self.required_columns.value_columns
            if lenient or is_lookup(self.name) or any(lookup.has_column(column) for lookup in lookups)
        ]
        return validate_batch(batch, self.view, self.required_columns, optional_columns)

    def write(
        self,
        batch: ImportBatch,
        version: InputVersion,
        *,
        skip_unchanged: bool = False,
        appended_to: ImportRecord | None = None,
    ) -> ImportRecord | None:
        """Store the new rows of the validated `batch` as `version`, and return the import's record.

        With `skip_unchanged`, return None instead if `batch` has the same rows as the latest import.
        With `appended_to`, the version consists of that import's rows followed by `batch`.
        """
        batch = self.prepare(batch)
        retained_ranges = imports.get_row_ranges(self.store, appended_to.id) if appended_to else None
        # A commit is a tenth of the cost of a gradebook, so a small sheet takes only one.
        is_small = (
            not self.source.time and len(batch.rows) * len(batch.column_formats) <= _MAX_SMALL_CELL_COUNT
        )
        with self.store.write_transaction() if is_small else nullcontext():
            staged = self.stage(batch, version, self._repository.last_import + 1, retained_ranges)
            if skip_unchanged and self.equals_latest_import(staged):
                source_rows.discard_unfinished(self.store)
                return None
            self.publish(staged)
        return staged.record

    def prepare(self, batch: ImportBatch) -> ImportBatch:
        """Return the validated `batch` without erased and pruned rows. Raise if it is a blocked roster."""
        batch = validation.drop_erased_and_pruned_rows(batch, self._repository, self.view)
        if self.name == ROSTER and self.view.imports and not self._accept:
            validation.check_roster_shrinkage(batch, self._repository, self._as_of)
        if self.source.time and not self.view.has_column(self.source.time):
            self._repartition()
        return batch

    def stage(
        self,
        batch: ImportBatch,
        version: InputVersion,
        import_id: int,
        retained_ranges: np.ndarray | None = None,
    ) -> StagedImport:
        """Write the new rows of the prepared `batch`. `retained_ranges` is as in `RowDeduplicator`."""
        progress_logger.info(f"Storing {version.file}")
        deduplicator = RowDeduplicator(self.view, batch, version.version_of, retained_ranges)
        time_settings_key = get_time_settings_key(self.source, self.settings.timezone)
        source_rows.write_partitions(self.store, self.name, time_settings_key, import_id, deduplicator)
        import_record = ImportRecord(
            id=import_id,
            source=self.name,
            **version._asdict(),
            part=compact_json(batch.placeholders),
            day=self._as_of,
            rows=deduplicator.next_row - deduplicator.first_new_row,
            next_row=deduplicator.next_row,
            columns=compact_json(batch.column_formats),
            identity=compact_json(self.view.identity),
        )
        return StagedImport(import_record, deduplicator.ranges)

    def _repartition(self) -> None:
        repartition_by_date(self.store, self.name, self.source, self.settings.timezone)
        self._repository = SourceRepository(self.store, self.settings)

    def equals_latest_import(self, staged: StagedImport) -> bool:
        """Return whether `staged` has the same columns and rows as the source's latest import."""
        import_record, ranges = staged
        return any(
            previous.column_formats.keys() == import_record.column_formats.keys()
            and np.array_equal(ranges, imports.get_row_ranges(self.store, previous.id))
            for previous in self.view.imports[-1:]
        )

    def publish(self, staged: StagedImport) -> None:
        """Make `staged` visible. Imports that were staged together must be published in one transaction."""
        import_record, ranges = staged
        detail = {
            "import": import_record.id,
            "source": import_record.source,
            "rows": import_record.rows,
            "digest": import_record.digest,
        }
        if self._accept and self.name == ROSTER:
            detail["accepted"] = True
        with self.store.write_transaction():
            imports.add_import(self.store, import_record, ranges)
            source_rows.publish_partitions(self.store)
            audit_log.append_entry(self.store, "import", detail)
        self._repository.add_import(import_record)
