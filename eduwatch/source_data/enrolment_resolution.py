"""Assign source rows to enrolments, excluding superseded rows, and select the current enrolments."""

from collections.abc import Collection, Iterable, Iterator
from datetime import date
from functools import partial

import numpy as np
import pandas as pd

from eduwatch.conditions import Expression
from eduwatch.config.roster import ROSTER
from eduwatch.config.settings import Settings
from eduwatch.source_data.batch_cache import BatchCache, BatchRequest
from eduwatch.source_data.cohort_scope import CohortScope, find_cohort_column
from eduwatch.source_data.enrolments import NO_END, Enrolments
from eduwatch.source_data.identifiers import to_storage_name
from eduwatch.source_data.identity_resolution import StudentResolver
from eduwatch.source_data.kinds import TRANSFORMS, reference
from eduwatch.source_data.kinds.context import EnrolmentBatch, KindContext
from eduwatch.source_data.outcomes import compute_outcomes, outcome_ends_enrolment
from eduwatch.source_data.repository import SourceRepository, SourceView
from eduwatch.source_data.roster import RosterHistory
from eduwatch.source_data.rows import ColumnParser, SourceRows, find_latest_indices
from eduwatch.store.columns import DictionaryColumn
from eduwatch.store.source_rows import NO_DAY


def get_unprunable_source(settings: Settings) -> str | None:
    """Return the outcome source if only its rows say who has finished; `keep.events` must not delete them."""
    return settings.outcome.source if settings.outcome and outcome_ends_enrolment(settings) else None


class EnrolmentResolver:
    """Relates the rows in `repository` to the roster's enrolments."""

    def __init__(self, repository: SourceRepository) -> None:
        self.repository, self.settings = repository, repository.settings
        self.rosters = RosterHistory(repository)
        self.student_resolver = StudentResolver(repository, self.rosters)
        self._outcomes: dict[tuple[date, str], np.ndarray] = {}
        self._batch_cache = BatchCache()

    @property
    def outcome_ends_enrolment(self) -> bool:
        """Whether students are current until their outcome is known, as in a single spreadsheet."""
        return outcome_ends_enrolment(self.settings)

    def get_parser(self, source: str) -> ColumnParser:
        """Return the column parser of `source`, which may be the roster."""
        return self.rosters.parser if source == ROSTER else self.repository[source].parser

    def get_current_mask(self, as_of: date) -> np.ndarray:
        """Return whether each enrolment is scored and alerted on as of `as_of`."""
        is_active = self.rosters.get_enrolments(as_of).get_active_mask(as_of)
        return is_active & np.isnan(self.get_outcomes(as_of)) if self.outcome_ends_enrolment else is_active

    def read_rows(
        self,
        source: str,
        columns: Iterable[str],
        first_ordinal: int,
        as_of: date,
        *,
        backfill_first_version: bool = False,
    ) -> SourceRows:
        """Read `columns` and the key columns of `source`, from `first_ordinal` through `as_of`.

        A source with a `key` also returns earlier rows, which `assign_rows` needs to detect corrections.
        `backfill_first_version` is as in `SourceView.get_effective_imports`.
        """
        view, key_columns = self.repository[source], self._get_key_columns(source)
        export_columns = [
            name for name in columns if to_storage_name(name) not in view.source.canonical_columns
        ]
        export_columns += filter(None, [find_cohort_column(view, self.settings.roster)])
        return view.read_rows(
            [*export_columns, *key_columns, *view.source.interpreted_columns],
            first_ordinal if view.source.kind_spec.is_event_log and not key_columns else NO_DAY,
            as_of,
            backfill_first_version=backfill_first_version,
        )

    def read_batches(
        self,
        source: str,
        enrolments: Enrolments,
        as_of: date,
        *,
        columns: Collection[str] = (),
        first_ordinal: int = NO_DAY,
        last_date: date | None = None,
    ) -> Iterable[EnrolmentBatch]:
        """Apply `assign_rows` to the result of `read_rows` through `last_date`, by default `as_of`."""
        source_settings, end_date = self.settings.sources[source], last_date or as_of

        def derive_batches() -> Iterator[EnrolmentBatch]:
            rows = self.read_rows(source, columns, first_ordinal, end_date)
            return self.assign_rows(source, rows, enrolments, as_of)

        if source_settings.kind_spec.is_event_log:  # Too large to keep, and cheap to assign again.
            return derive_batches()
        names = frozenset(map(to_storage_name, columns)).difference(source_settings.canonical_columns)
        request = BatchRequest(source, names, end_date, enrolments)
        return self._batch_cache.get_batches(request, as_of, derive_batches)

    def assign_rows(
        self,
        source: str,
        rows: SourceRows,
        enrolments: Enrolments,
        as_of: date,
        last_ordinals: np.ndarray | None = None,
    ) -> Iterator[EnrolmentBatch]:
        """Assign `rows` of `source` to `enrolments`. A student's nth enrolment is in the nth batch.

        Rows are unassigned if superseded, outside the cohort, or dated after the enrolment's entry in
        `last_ordinals`. The source's `where` and `kind` are applied.
        """
        view = self.repository[source]
        rows = rows[view.get_where_mask(rows)] if view.source.where else rows
        scope = CohortScope(view, self.rosters.get_enrolments(as_of), self.settings.roster)
        students = self.student_resolver.resolve_students(source, rows, as_of)
        occurrence_indices = _number_occurrences(enrolments.student.codes)
        for occurrence in range(occurrence_indices.max(initial=-1) + 1):
            enrolment_indices = np.flatnonzero(occurrence_indices == occurrence)
            distinct_students = DictionaryColumn(np.arange(len(students.dictionary)), students.dictionary)
            student_indices = distinct_students.find_indices(enrolments.student[enrolment_indices].to_arrow())
            group_indices = np.where(student_indices < 0, len(enrolment_indices), student_indices).astype(
                np.int32
            )[students.codes]
            if last_ordinals is not None:
                group_indices[
                    rows.day_ordinals > np.append(last_ordinals[enrolment_indices], NO_END)[group_indices]
                ] = len(enrolment_indices)
            batch_enrolments = enrolments[enrolment_indices]
            group_indices[scope.get_out_of_scope_mask(rows, group_indices, batch_enrolments)] = len(
                enrolment_indices
            )
            if self._get_key_columns(source):
                group_indices[
                    self._get_superseded_mask(source, rows, group_indices, len(enrolment_indices))
                ] = len(enrolment_indices)
            is_assigned = group_indices != len(enrolment_indices)
            # Dropping unassigned rows takes a copy, which pays off only if they are the majority.
            indices = (
                np.flatnonzero(is_assigned) if np.count_nonzero(is_assigned) * 2 < len(rows) else slice(None)
            )
            batch = EnrolmentBatch(
                view.apply_mapping(rows[indices]), enrolment_indices, group_indices[indices]
            )
            if transform := TRANSFORMS.get(view.source.kind):
                load_assignments = partial(reference.read_assignments, self._get_views("assignments"), as_of)
                load_courses = partial(self.get_courses, batch_enrolments, as_of)
                batch = transform(
                    batch, KindContext(view, batch_enrolments, as_of, load_assignments, load_courses)
                )
            yield batch

    def get_courses(
        self, enrolments: Enrolments, as_of: date, active_on: date | None = None
    ) -> pd.DataFrame | None:
        """Return the courses that `enrolments` take on `as_of`, or None if no source of that kind has rows.

        The columns are `group` (an index into `enrolments`), `course`, `section`, `instructor` and `starts`.
        `active_on` selects the courses of another date from the sheets of `as_of`.
        """
        frames = []
        for view in (view for view in self._get_views("enrolments") if view.imports):
            for batch in self.read_batches(view.name, enrolments, as_of):
                courses = reference.select_current_courses(view, batch, active_on or as_of)
                frames.append(courses.assign(group=batch.enrolment_indices[courses.group]))
        return pd.concat(frames, ignore_index=True) if frames else None

    def _get_views(self, kind: str) -> list[SourceView]:
        return [
            self.repository[name] for name, source in self.settings.sources.items() if source.kind == kind
        ]

    def get_outcomes(self, as_of: date, when: Expression | None = None) -> np.ndarray:
        """Return the cached result of `compute_outcomes` for `as_of` and the condition `when`."""
        if (key := (as_of, str(when))) not in self._outcomes:
            self._outcomes[key] = compute_outcomes(self, as_of, when)
        return self._outcomes[key]

    def _get_key_columns(self, source: str) -> list[str]:
        source_settings = self.settings.sources[source]
        return (
            [*source_settings.key, "item"]
            if source_settings.key and source_settings.unpivot
            else source_settings.key
        )

    def _get_superseded_mask(
        self, source: str, rows: SourceRows, group_indices: np.ndarray, unassigned_index: int
    ) -> np.ndarray:
        """Return a mask of the `rows` that are unassigned, or superseded by a row with the same key.

        Between versions of one file the later import wins, even with an earlier date. Between files, the
        later timestamp wins.
        """
        indices = np.flatnonzero(group_indices != unassigned_index)
        keys = [
            group_indices,
            *(rows.columns[to_storage_name(column)].codes for column in self._get_key_columns(source)),
        ]
        file_indices: dict[str, int] = {}
        file_by_import = self.repository[source].build_import_lookup(
            lambda import_record: file_indices.setdefault(import_record.version_of, len(file_indices))
        )
        time_keys = [rows.day_ordinals, rows.seconds]
        steps = [
            ([*keys, file_by_import[rows.import_ids]], [rows.import_ids, *time_keys]),
            (keys, [*time_keys, rows.import_ids]),
        ]
        for group_keys, sort_keys in steps if len(file_indices) > 1 else steps[:1]:
            indices = indices[
                find_latest_indices([key[indices] for key in group_keys], [key[indices] for key in sort_keys])
            ]
        is_superseded = np.ones(len(rows), bool)
        is_superseded[indices] = False
        return is_superseded


def _number_occurrences(codes: np.ndarray) -> np.ndarray:
    """Return, for each of `codes`, how many earlier ones equal it."""
    order = np.argsort(codes, kind="stable")
    numbers = np.empty(len(codes), np.intp)
    numbers[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return numbers
