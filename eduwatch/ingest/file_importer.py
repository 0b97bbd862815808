"""Import the new and changed files that match a source's `path`."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from eduwatch.errors import Problem
from eduwatch.ingest import file_discovery
from eduwatch.ingest.batch import ImportBatch, build_batch
from eduwatch.ingest.batch_writer import BatchWriter, InputVersion
from eduwatch.ingest.file_discovery import SourceFile
from eduwatch.readers.delimited import BLOCK_LENGTH
from eduwatch.readers.fingerprint import check_unchanged, get_fingerprint_size
from eduwatch.readers.reader import check_readable, read_chunks
from eduwatch.source_data.column_formats import are_formats_compatible
from eduwatch.source_data.file_names import get_session_labels
from eduwatch.source_data.row_versions import select_latest_versions
from eduwatch.source_data.student_search_terms import create_erasure_redactor
from eduwatch.store import imports
from eduwatch.store.audit_log import compact_json
from eduwatch.store.imports import FileFingerprint, ImportRecord

T = TypeVar("T")

progress_logger = logging.getLogger("eduwatch.progress")


class FileImporter:
    """Imports files through `writer`. The source's `path` is relative to `workspace_directory`."""

    def __init__(self, writer: BatchWriter, workspace_directory: Path) -> None:
        self._writer, self._workspace_directory = writer, workspace_directory
        self._store, self._source, self._path = writer.store, writer.source, str(writer.source.path)
        # An unchanged file is validated again when this checksum changes.
        self._settings_checksum = _compute_checksum(
            self._source.model_dump(exclude={"timeout"}), writer.required_columns, writer.settings.timezone
        )
        self._files = self._find_files()
        self._present_names = {file.name for file in self._files}
        self._latest_imports = {record.file: record for record in writer.view.imports}
        # These were imported under an earlier `path`. A new file may be the next version of one.
        self._moved_versions = [
            record
            for record in select_latest_versions(writer.view.imports, self._source.complete)
            if record.file not in self._present_names
            and file_discovery.match_placeholders(self._path, record.file) is None
        ]

    def create_jobs(self) -> list[Callable[[], ImportRecord | None]]:
        """Return an import job for each file whose fingerprint or settings have changed."""
        name, path = self._writer.name, self._path
        fingerprints = imports.get_file_fingerprints(self._store, name)
        # Some schools move dated exports away once they are read. If no more come, the source goes stale.
        if not self._files and not (
            fingerprints and name in self._writer.settings.sources and file_discovery.is_glob(path)
        ):
            raise Problem(f"No file is at {path}; put the export there, or correct `path` in the settings.")
        unchanged = {
            (file_name, previous.stamp)
            for file_name, previous in fingerprints.items()
            if previous.checks == self._settings_checksum
        }
        return [
            partial(self._import_file, file, fingerprints.get(file.name))
            for file in self._files
            if (file.name, file.fingerprint) not in unchanged
        ]

    def _find_files(self) -> list[SourceFile]:
        """Return the matching files under the names that the store has, with erased students redacted."""
        matches = file_discovery.find_files(self._workspace_directory, self._path)
        redactor = create_erasure_redactor(self._store, self._writer.settings)
        replacements = redactor.find_replacements([file.name for file in matches])
        return [file._replace(name=replacements.get(file.name, file.name)) for file in matches]

    def _import_file(self, file: SourceFile, previous: FileFingerprint | None) -> ImportRecord | None:
        """Import `file` unless it is a duplicate or was undone. `previous` is its saved fingerprint."""
        check_readable(file.path)  # Before the checksum, which reads all of it.
        writer, import_record = self._writer, None
        previous_size = get_fingerprint_size(previous.stamp) if previous else 0
        prefix_checksum, checksum = (
            _compute_checksum(content_checksum, self._source.sheet, self._source.encoding, file.placeholders)
            for content_checksum in file.compute_checksums(previous_size)
        )
        version_of, is_copy = self._resolve_version(file, checksum)
        is_imported = is_copy or (previous is not None and previous.digest == checksum)
        is_validated = is_imported and previous is not None and previous.checks == self._settings_checksum
        if not is_validated and not writer.was_undone(checksum):
            version = InputVersion(file.name, version_of, checksum)
            prefix_import = None if is_imported else self._find_prefix_import(file, previous, prefix_checksum)
            if prefix_import and (batch := self._read_appended_rows(file, previous_size, prefix_import)):
                import_record = writer.write(batch, version, appended_to=prefix_import)
            elif not is_imported:
                import_record = writer.write(writer.validate(self._read_file(file)), version)
            else:
                self._revalidate_file(file)
        fingerprint = FileFingerprint(file.fingerprint, checksum, self._settings_checksum)
        imports.save_file_fingerprint(self._store, writer.name, file.name, fingerprint)
        return import_record

    def _revalidate_file(self, file: SourceFile) -> None:
        """Check the imported `file` against changed settings. Only the newest must have every column."""
        batch, is_newest = self._read_file(file), file is self._files[-1]
        if is_newest or batch.has_columns(self._writer.required_columns.key_columns):
            self._writer.validate(batch, lenient=not is_newest)

    def _find_prefix_import(
        self, file: SourceFile, previous: FileFingerprint | None, prefix_checksum: str
    ) -> ImportRecord | None:
        """Return the import of a dated `file` that has only grown since, under the same settings, or None."""
        record = self._latest_imports.get(file.name)
        if not (self._source.time and record and previous and previous.checks == self._settings_checksum):
            return None
        return record if previous.digest == record.digest == prefix_checksum else None

    def _read_appended_rows(self, file: SourceFile, offset: int, record: ImportRecord) -> ImportBatch | None:
        """Return the validated rows after the byte `offset` of `file`. `record` imported those before.

        Return None if they cannot be read alone. The whole file then decides, and gives any error its line.
        """
        with suppress(Problem):
            batch = self._read_file(file, offset)
            follows_header = batch.line_numbers[:1].tolist() == [2]
            if follows_header and are_formats_compatible(batch.column_formats, record.column_formats):
                return self._writer.validate(replace(batch, column_formats=record.column_formats))
        return None

    def _read_file(self, file: SourceFile, offset: int = 0) -> ImportBatch:
        progress_logger.info(f"Reading {file.name}")
        source, columns = self._source, self._writer.required_columns.columns
        chunks = read_chunks(
            file.path, expected_columns=columns, sheet=source.sheet, encoding=source.encoding, offset=offset
        )
        has_many_chunks = get_fingerprint_size(file.fingerprint) - offset > BLOCK_LENGTH
        batch = build_batch(prefetch_items(chunks) if has_many_chunks else chunks, source, file.placeholders)
        check_unchanged(file.path, file.fingerprint)
        return batch

    def _resolve_version(self, file: SourceFile, checksum: str) -> tuple[str, bool]:
        """Return the file name that `file` is a version of, and whether it duplicates an effective import."""
        view = self._writer.view
        if previous := self._latest_imports.get(file.name):
            return previous.version_of, previous.digest == checksum and self._is_latest_version(previous)
        identical_imports = (record for record in view.imports if record.digest == checksum)
        if copies := [record for record in identical_imports if not self._is_other_session(file, record)]:
            effective_imports = view.get_effective_imports(date.max)
            if original := next((record for record in reversed(copies) if record in effective_imports), None):
                is_present = (
                    original.file in self._present_names
                    or (self._workspace_directory / original.file).exists()
                )
                is_renamed = self._is_latest_version(original) and not is_present
                return original.version_of, not is_renamed
        for record in reversed(self._moved_versions):
            if not record.has_other_placeholders(file.placeholders) and self._is_latest_version(record):
                return record.version_of, False
        return file.name, False

    def _is_other_session(self, file: SourceFile, record: ImportRecord) -> bool:
        """Return whether `file`, whose content equals that of `record`, is another session of one day.

        Registers of several days do not coincide by chance, so such a file is a copy.
        """
        labels, view = get_session_labels(self._source, [file.name, record.file]), self._writer.view
        if labels[file.name] == labels[record.file]:
            return False
        partitions = view.get_version_index([record]).filter_partitions(view.get_partitions())
        return len({partition.day_ordinal for partition in partitions}) == 1

    def _is_latest_version(self, record: ImportRecord) -> bool:
        related_imports = self._writer.view.find_related_imports(record.placeholders)
        return record in select_latest_versions(related_imports, self._source.complete)


def prefetch_items(items: Iterator[T]) -> Iterator[T]:
    """Yield `items`, producing the next one on a second thread. Arrow and SQLite release the GIL."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item


def _compute_checksum(*parts: object) -> str:
    return sha256(compact_json(parts).encode()).hexdigest()
