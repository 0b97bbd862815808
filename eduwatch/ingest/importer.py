"""Import every source's new inputs into the store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

from eduwatch.config.roster import ROSTER
from eduwatch.config.settings import Settings
from eduwatch.errors import Problem, format_error
from eduwatch.ingest import validation
from eduwatch.ingest.batch_writer import BatchWriter
from eduwatch.ingest.connector_importer import ConnectorImporter
from eduwatch.ingest.file_importer import FileImporter
from eduwatch.ingest.query_importer import import_query
from eduwatch.source_data.identifiers import (
    get_all_sources,
)
from eduwatch.store import source_rows
from eduwatch.store.database import Store
from eduwatch.store.imports import ImportRecord


class ImportedFile(NamedTuple):
    """One import: its `id`, and the count of new `rows` that `file` added to `source`."""

    id: int
    source: str
    file: str
    rows: int


@dataclass
class ImportReport:
    """The result of `import_sources`. `errors` has each source's first; lookups count as the roster."""

    files: list[ImportedFile] = field(default_factory=list)
    errors: dict[str, Problem] = field(default_factory=dict)
    roster_shrinkage_error: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def problems(self) -> dict[str, str]:
        """The messages of `errors`, without cell text."""
        return {source: str(error) for source, error in self.errors.items()}


def import_sources(
    store: Store, settings: Settings, workspace_directory: Path, as_of: date, accept: bool = False
) -> ImportReport:
    """Import every source in `settings` from `workspace_directory` into `store`, dated `as_of`.

    An invalid file stores nothing and does not stop the others. `accept` skips the roster shrinkage check.
    """
    source_rows.discard_unfinished(store)
    report = ImportReport()
    sources = get_all_sources(settings)
    for name, source in sources.items():
        if source.connector:
            # A connector is read once, at the first of its sources.
            if name == next(other for other in sources if sources[other].connector == source.connector):
                importer = ConnectorImporter(store, settings, source.connector, as_of, accept)
                _import_connector(importer, workspace_directory, report)
            continue
        for result in _import_source(BatchWriter(store, settings, name, as_of, accept), workspace_directory):
            if isinstance(result, validation.RosterShrinkageError):
                report.roster_shrinkage_error = str(result)
            elif isinstance(result, Problem):
                report.errors.setdefault(name if name in settings.sources else ROSTER, result)
            else:
                report.files.append(ImportedFile(result.id, name, result.file, result.rows))
    return report


def _import_connector(importer: ConnectorImporter, workspace_directory: Path, report: ImportReport) -> None:
    """Run `importer`, and add its imports to `report`, or else one error for all of its sources."""
    try:
        records = importer.run(workspace_directory)
    except (Problem, OSError) as error:
        problem = _abort_import(importer.store, error).with_context(
            f"Nothing new was stored from the connector '{importer.name}': "
        )
        report.errors |= dict.fromkeys(importer.source_names, problem)
    else:
        report.files += [
            ImportedFile(record.id, record.source, record.file, record.rows) for record in records
        ]
        report.warnings += importer.warnings


def _import_source(writer: BatchWriter, workspace_directory: Path) -> Iterator[ImportRecord | Problem]:
    """Yield a record or an error for each new input of the source of `writer`."""
    try:
        writer.update_partitions()
        jobs = _create_jobs(writer, workspace_directory)
    except (Problem, OSError) as error:
        yield _abort_import(writer.store, error)
        return
    for job in jobs:
        try:
            if import_record := job():
                yield import_record
        except (Problem, OSError) as error:
            yield _abort_import(writer.store, error)


def _create_jobs(writer: BatchWriter, workspace_directory: Path) -> list[Callable[[], ImportRecord | None]]:
    if writer.source.path:
        return FileImporter(writer, workspace_directory).create_jobs()
    return [partial(import_query, writer)]


def _abort_import(store: Store, error: Problem | OSError) -> Problem:
    """Discard the unpublished partitions of `store`, and return `error` as a `Problem`."""
    source_rows.discard_unfinished(store)
    return error if isinstance(error, Problem) else Problem(format_error(error))
