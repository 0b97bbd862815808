"""Measure how many of a source's rows match the roster, and how many students have rows."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eduwatch.config.roster import ROSTER
from eduwatch.config.settings import Settings
from eduwatch.ingest.importer import import_sources
from eduwatch.source_data.enrolment_resolution import EnrolmentResolver
from eduwatch.source_data.identifiers import STUDENT_COLUMN
from eduwatch.source_data.repository import SourceRepository, SourceView
from eduwatch.source_data.rows import SourceRows
from eduwatch.store.database import Store
from eduwatch.store.source_rows import NO_DAY

_DAYS_PER_CHUNK = 100


class Coverage(NamedTuple):
    """Row counts of a source. `unmatched` rows match no student or several; `undated` ones have no time.

    `covered` is the share of current students who have a row, or of all students if none is current.
    """

    rows: int
    unmatched: int
    undated: int
    covered: float


class SourceCheckResult(NamedTuple):
    """Errors and coverage by source. `problems` includes a blocked roster and quotes cells: terminal only."""

    problems: dict[str, str]
    sources: dict[str, Coverage]
    warnings: list[str]


def check_sources(
    store: Store, settings: Settings, workspace_directory: Path, as_of: date
) -> SourceCheckResult:
    """Run `import_sources` on `store`, which must be a temporary copy, and compute each source's coverage."""
    report = import_sources(store, settings, workspace_directory, as_of)
    messages = {source: error.terminal_message for source, error in report.errors.items()}
    problems = ({ROSTER: report.roster_shrinkage_error} if report.roster_shrinkage_error else {}) | messages
    resolver = EnrolmentResolver(SourceRepository(store, settings))
    return SourceCheckResult(
        problems,
        {
            source: compute_coverage(resolver, source, as_of)
            for source, source_settings in settings.sources.items()
            if source_settings.student
        },
        report.warnings,
    )


def compute_coverage(resolver: EnrolmentResolver, source: str, as_of: date) -> Coverage:
    """Return the coverage of `source` against the roster of `as_of`."""
    view, roster, is_current = (
        resolver.repository[source],
        resolver.rosters.get_enrolments(as_of),
        resolver.get_current_mask(as_of),
    )
    roster_students = roster.student.compact()
    has_rows = np.zeros(len(roster_students.dictionary), bool)
    row_count = unmatched_count = undated_count = 0
    for rows in _iter_row_chunks(view, as_of):
        student_indices = resolver.student_resolver.resolve_students(source, rows, as_of).find_indices(
            roster_students.dictionary
        )
        has_rows[student_indices[student_indices >= 0]] = True
        row_count += len(rows)
        unmatched_count += int((student_indices < 0).sum())
        undated_count += int((rows.day_ordinals == NO_DAY).sum()) if view.source.time else 0
    student_codes = np.unique(
        roster_students.codes[is_current] if is_current.any() else roster_students.codes
    )
    return Coverage(
        row_count,
        unmatched_count,
        undated_count,
        float(has_rows[student_codes].mean()) if len(student_codes) else 0.0,
    )


def _iter_row_chunks(view: SourceView, as_of: date) -> Iterator[SourceRows]:
    version_index = view.get_version_index(view.get_effective_imports(as_of, backfill_first_version=True))
    day_ordinals = sorted({partition.day_ordinal for partition in view.get_partitions()})
    for index in range(0, len(day_ordinals), _DAYS_PER_CHUNK):
        rows, _ = view.read_partitions(
            version_index,
            view.get_partitions(day_ordinals[index], day_ordinals[index : index + _DAYS_PER_CHUNK][-1]),
            [],
        )
        yield rows.with_columns({STUDENT_COLUMN: view.identity.extract_identifiers(rows.columns)})
