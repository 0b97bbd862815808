"""Detect the `kind` that `init` would give to the sources of an existing workspace."""

from contextlib import suppress
from pathlib import Path

from eduwatch.config.data import DataSettings
from eduwatch.config.source_kinds import SourceKindName
from eduwatch.config.sources import SourceSettings
from eduwatch.errors import Problem
from eduwatch.ingest.file_discovery import find_files
from eduwatch.init.input_files import InputFile
from eduwatch.readers.reader import read_chunks


def suggest_source_kinds(settings: DataSettings, workspace_directory: Path) -> dict[str, SourceKindName]:
    """Map each file source in `settings` that has no `kind`, but a layout with one, to that kind."""
    kinds = {}
    for name, source in settings.sources.items():
        with suppress(Problem):  # The source's own diagnostic reports an unreadable file.
            if not source.kind and (kind := _detect_kind(source, workspace_directory)):
                kinds[name] = kind
    return kinds


def _detect_kind(source: SourceSettings, workspace_directory: Path) -> SourceKindName | None:
    """Return the kind of the layout of `source`, judging by the first chunk of its newest file."""
    if not (source.path and (files := find_files(workspace_directory, source.path))):
        return None
    path = files[-1].path
    table = next(
        read_chunks(path, expected_columns=source.student, sheet=source.sheet, encoding=source.encoding)
    )
    return InputFile([path], [table], source.path, source.student[0]).detect_layout().layout.kind
