"""Exclude erased students and pruned dates from an import, and block a roster that shrank too much."""

from dataclasses import replace
from datetime import date

import numpy as np

from eduwatch.config.settings import Settings
from eduwatch.errors import Problem
from eduwatch.ingest.batch import ImportBatch
from eduwatch.source_data.cell_redaction import CellRedactor
from eduwatch.source_data.column_formats import standardize_column
from eduwatch.source_data.enrolment_resolution import EnrolmentResolver, get_unprunable_source
from eduwatch.source_data.enrolments import NO_END, Enrolments
from eduwatch.source_data.identifiers import (
    COHORT_COLUMN,
    STUDENT_COLUMN,
    Identity,
    extract_alternate_ids,
    join_columns,
    split_match_columns,
    to_storage_name,
)
from eduwatch.source_data.repository import SourceRepository, SourceView
from eduwatch.source_data.roster import RosterHistory
from eduwatch.source_data.rows import split_timestamps
from eduwatch.source_data.student_search_terms import create_erasure_redactor, match_erased_spellings
from eduwatch.store.source_rows import NO_DAY
from eduwatch.store.students import has_erasures, is_erased

SHRINKAGE_THRESHOLD = 1 / 5


class RosterShrinkageError(Problem):
    """A new roster lacks too many current students, and is blocked until it is imported with `--accept`."""


def drop_erased_and_pruned_rows(
    batch: ImportBatch, repository: SourceRepository, view: SourceView
) -> ImportBatch:
    """Return `batch` without erased students' rows and pruned dates, and with their mentions redacted."""
    is_excluded = np.zeros(len(batch.rows), bool)
    if has_erasures(repository.store):
        is_excluded |= _get_erased_mask(batch, repository, view.identity)
        redactor = create_erasure_redactor(repository.store, repository.settings)
        batch = _redact_batch(batch, CellRedactor(redactor, repository.settings, view.name, view.identity))
    if view.pruned_before and view.name != get_unprunable_source(repository.settings):
        is_excluded |= (batch.rows.day_ordinals != NO_DAY) & (
            batch.rows.day_ordinals < view.pruned_before.toordinal()
        )
    return batch[~is_excluded] if is_excluded.any() else batch


def _redact_batch(batch: ImportBatch, redactor: CellRedactor) -> ImportBatch:
    columns = {}
    for name in redactor.select_columns(batch.column_formats):
        column = batch.rows.columns[name]
        if replacements := redactor.find_replacements(name, column, batch.column_formats[name]):
            columns[name] = column.replace_texts(replacements)
    placeholders = redactor.redact_placeholders(batch.placeholders)
    return replace(batch, rows=batch.rows.with_columns(columns), placeholders=placeholders)


def _get_erased_mask(batch: ImportBatch, repository: SourceRepository, identity: Identity) -> np.ndarray:
    """Return a mask of the rows of `batch` that `identity` attributes to an erased student."""
    identifiers = identity.extract_identifiers(batch.rows.columns)
    keys = (identity.get_erasure_key(text or "") for text in identifiers.dictionary.to_pylist())
    is_erased_row: np.ndarray = np.array(is_erased(repository.store, keys), bool)[identifiers.codes]
    if not identity.matches:
        is_erased_spelling = np.array(
            match_erased_spellings(repository.store, identifiers.dictionary.to_pylist()), bool
        )[identifiers.codes]
        # A roster id that differs from an erased id only in case or leading zeros is another student's.
        if is_erased_spelling.any():
            is_erased_row |= is_erased_spelling & (
                identifiers.find_indices(
                    RosterHistory(repository).get_enrolments(date.max).student.to_arrow()
                )
                < 0
            )
    elif is_erased_row.any():
        # An alternate id that was reassigned counts as erased only on the recorded dates.
        roster = RosterHistory(repository).get_enrolments(date.max, split_match_columns(identity.matches))
        assigned_ids = extract_alternate_ids(roster.rows.columns, identity.matches)[roster.listed].to_arrow()
        indices = np.flatnonzero(is_erased_row & (identifiers.find_indices(assigned_ids) >= 0))
        events = zip(
            identifiers[indices].to_arrow().to_pylist(),
            batch.rows.day_ordinals[indices].tolist(),
            strict=True,
        )
        is_erased_row[indices] = is_erased(
            repository.store,
            (identity.get_erasure_key(alternate_id, day_ordinal) for alternate_id, day_ordinal in events),
        )
    return is_erased_row


def _is_future_term(
    batch: ImportBatch, rosters: RosterHistory, current: Enrolments, settings: Settings, as_of: date
) -> bool:
    """Return whether all of `batch` starts after `as_of`, in new cohorts that `current` continue beside."""
    roster, column = settings.roster, to_storage_name(settings.roster.starts or "")
    if not roster.cohort or column not in batch.column_formats or (current.ends == NO_END).any():
        return False
    cells = standardize_column(
        batch.rows.columns[column], batch.column_formats[column], settings.timezone, roster.decimal
    )
    rows = rosters.versions.add_key_columns(batch.rows.with_columns({column: cells}))
    starts, _ = split_timestamps(rosters.parser.read_times(rows, column))
    is_new_cohort = rows.columns[COHORT_COLUMN].find_indices(current.cohort.compact().dictionary) < 0
    return bool(len(rows) and (is_new_cohort & (starts > as_of.toordinal())).all())


def check_roster_shrinkage(batch: ImportBatch, repository: SourceRepository, as_of: date) -> None:
    """Raise `RosterShrinkageError` if `batch` lacks `SHRINKAGE_THRESHOLD` or more of the current students.

    Students whose enrolment ends on `as_of`, who changed cohort or who are in another roster file do not
    count as missing.
    """
    resolver = EnrolmentResolver(repository)
    previous, incoming = (
        resolver.rosters.get_enrolments(as_of),
        resolver.rosters.versions.add_key_columns(batch.rows),
    )
    is_current = resolver.get_current_mask(as_of)
    keys = join_columns([incoming.columns[STUDENT_COLUMN], incoming.columns[COHORT_COLUMN]], "\0")
    moved_students = incoming.columns[STUDENT_COLUMN][keys.find_indices(previous.key.to_arrow()) < 0]
    is_other_file = resolver.rosters.roster_view.build_import_lookup(
        lambda import_record: import_record.has_other_placeholders(batch.placeholders)
    )
    is_missing = (
        is_current
        & ~resolver.rosters.get_retained_mask(previous, as_of)
        & (previous.ends > as_of.toordinal())
        & (is_other_file[previous.rows.import_ids] == 0)
        & (previous.key.find_indices(keys.to_arrow()) < 0)
        & (previous.student.find_indices(moved_students.to_arrow()) < 0)
    )
    if (
        is_missing.any()
        and is_missing.sum() / is_current.sum() >= SHRINKAGE_THRESHOLD
        and not _is_future_term(batch, resolver.rosters, previous[is_current], repository.settings, as_of)
    ):
        raise RosterShrinkageError(
            f"{batch.first_chunk.file} lacks {is_missing.sum():,} of the {is_current.sum():,} "
            "current students, "
            "so the previous roster remains in effect; export it again or, if those students have left, "
            "use `run --accept`."
        )
