"""Build the roster as of a date from its versions and lookup sheets."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from eduwatch.config.field_types import ADDRESS_PATTERN
from eduwatch.config.roster import ROSTER
from eduwatch.source_data.enrolments import NO_END, Enrolments
from eduwatch.source_data.identifiers import (
    COHORT_COLUMN,
    STUDENT_COLUMN,
    get_lookup_name,
    join_columns,
    to_storage_name,
)
from eduwatch.source_data.repository import SourceRepository
from eduwatch.source_data.roster_corrections import correct_outlying_dates, find_running_term
from eduwatch.source_data.roster_lookups import RosterLookups
from eduwatch.source_data.roster_versions import RosterVersions
from eduwatch.source_data.rows import ColumnParser, SourceRows, find_latest_indices
from eduwatch.store.columns import DictionaryColumn
from eduwatch.store.source_rows import NO_DAY


class RosterHistory:
    """All versions of the roster and its lookup sheets in `repository`."""

    def __init__(self, repository: SourceRepository) -> None:
        self._settings, self._roster = repository.settings, repository.settings.roster
        self.roster_view = repository[ROSTER]
        numeric_columns = self.roster_view.parser.numeric.union(
            *(repository[get_lookup_name(join)].parser.numeric for join in self._roster.join)
        )
        self.parser: ColumnParser = replace(self.roster_view.parser, numeric=numeric_columns)
        self.versions = RosterVersions(self.roster_view, self._roster, self.parser)
        self.lookups = RosterLookups(repository, self.versions)
        self._enrolment_cache: dict[tuple[object, ...], Enrolments] = {}

    def has_column(self, column: str) -> bool:
        """Return whether the roster or a lookup sheet has `column`."""
        return self.roster_view.has_column(column) or self.lookups.has_column(column)

    def get_enrolments(self, as_of: date, extra_columns: Sequence[str] = ()) -> Enrolments:
        """Return the enrolments that are listed on `as_of`, and unlisted ones that ended before it.

        `extra_columns` are loaded in addition to those that the settings read.
        """
        enrolments = self._get_all_enrolments(as_of, extra_columns)
        return (
            enrolments
            if enrolments.listed.all()
            else enrolments[enrolments.listed | (enrolments.ends < as_of.toordinal())]
        )

    def get_names_by_student(self, as_of: date) -> dict[str, str]:
        """Map the id of every student on any roster up to `as_of` to the most recently listed name."""
        enrolments = self._get_all_enrolments(as_of)
        enrolments = enrolments[np.argsort(enrolments.rows.day_ordinals, kind="stable")]
        pairs = zip(enrolments.student.to_series().tolist(), self.get_names(enrolments).tolist(), strict=True)
        return {student: name for student, name in pairs if isinstance(name, str) and name}

    def _get_all_enrolments(self, as_of: date, extra_columns: Sequence[str] = ()) -> Enrolments:
        key = (self.get_version_key(as_of), *extra_columns)
        if key not in self._enrolment_cache:
            self._enrolment_cache[key] = self._build_enrolments(
                self.versions.get_effective_date(as_of), as_of, extra_columns
            )
        return self._enrolment_cache[key]

    def get_version_key(self, as_of: date) -> tuple[int, ...]:
        """Return a cache key for `as_of`. Dates with equal keys see the same roster and lookup versions."""
        effective_date = self.versions.get_effective_date(as_of)
        version_count = sum(record.day <= effective_date for record in self.versions.imports)
        return version_count, *self.lookups.get_import_ids(as_of)

    def get_names(self, enrolments: Enrolments) -> pd.Series:
        """Return the student name of each of `enrolments`."""
        return self._join_cells(enrolments, self._roster.name, " ").to_series()

    def get_units(self, enrolments: Enrolments) -> pd.Series:
        """Return the `unit` cell of each of `enrolments`; missing without that setting."""
        return self._join_cells(enrolments, list(filter(None, [self._roster.unit])), " ").to_series()

    def get_retained_mask(self, enrolments: Enrolments, as_of: date) -> np.ndarray:
        """Return a mask of the `enrolments` that are listed on `as_of` by a superseded roster version."""
        effective_date = self.versions.get_effective_date(as_of)
        effective_ids = [record.id for record in self.roster_view.get_effective_imports(effective_date)]
        is_superseded = ~np.isin(enrolments.rows.import_ids, effective_ids)
        return np.asarray(
            enrolments.listed & is_superseded & (enrolments.rows.day_ordinals <= effective_date.toordinal())
        )

    def get_counsellor_cells(self, enrolments: Enrolments) -> DictionaryColumn:
        """Return the unparsed counsellor cells of each of `enrolments`, joined."""
        return self._join_cells(enrolments, self._roster.counsellor, ";")

    def get_counsellors(self, enrolments: Enrolments) -> np.ndarray:
        """Return a tuple of counsellor addresses for each of `enrolments`."""
        cells = self.get_counsellor_cells(enrolments)
        addresses = (parse_addresses(text or "") for text in cells.dictionary.to_pylist())
        return np.fromiter(addresses, object).take(cells.codes)

    def _join_cells(self, enrolments: Enrolments, columns: Sequence[str], separator: str) -> DictionaryColumn:
        cells = [enrolments.rows.columns[to_storage_name(column)] for column in columns]
        return join_columns(
            cells or [DictionaryColumn.from_constant(None, len(enrolments))], separator, "skip"
        )

    @cached_property
    def columns(self) -> list[str]:
        """The stored names of all roster columns that the settings read."""
        roster, settings = self._roster, self._settings
        columns = [*roster.key, *roster.name, *roster.counsellor, *roster.protected, *roster.profile_columns]
        columns += filter(None, [roster.starts, roster.ends, roster.left])
        columns += [column for column, _ in settings.get_source_uses(ROSTER)]
        columns += roster.where.names if roster.where else ()
        columns += [column for join in roster.join for column in join.roster_columns]
        return sorted({to_storage_name(column) for column in columns})

    def _build_enrolments(
        self, effective_date: date, as_of: date, extra_columns: Sequence[str]
    ) -> Enrolments:
        """Build every enrolment known on `effective_date`, joined with the lookup sheets of `as_of`."""
        column_names = [*self.columns, *map(to_storage_name, extra_columns)]
        effective_imports = [
            import_record
            for import_record in self.roster_view.get_effective_imports(effective_date)
            if import_record in self.versions.imports
        ]
        version_index = self.versions.index_last_listed_rows(effective_date, effective_imports)
        rows, row_ids = self.roster_view.read_partitions(
            version_index, self.roster_view.get_partitions(), column_names
        )
        rows = self.lookups.join(self.versions.add_key_columns(rows), as_of, column_names)
        order = np.argsort(row_ids)
        order = order[
            _argsort_columns(*(rows.columns[name][order] for name in (COHORT_COLUMN, STUDENT_COLUMN)))
        ]
        order, rows, has_conflicting_dates = self._merge_repeated_rows(rows, order)
        starts, ends, left = (
            self.versions.read_day_ordinals(rows, key) for key in ("starts", "ends", "left")
        )
        version_ordinals = self.roster_view.build_import_lookup(
            lambda import_record: import_record.day.toordinal()
        )[rows.import_ids]
        is_future_version = version_ordinals > effective_date.toordinal()
        listed = is_future_version | np.isin(
            rows.import_ids, [import_record.id for import_record in effective_imports]
        )
        rows = replace(rows, day_ordinals=version_ordinals)
        has_corrected_dates = np.zeros(len(rows), bool)
        # A connector's roster always has the column `cohort`, but it may be blank throughout.
        if any(rows.columns[COHORT_COLUMN].dictionary.to_pylist()):
            cohort_codes, stated_dates = rows.columns[COHORT_COLUMN].codes, (starts, ends)
            starts, ends = correct_outlying_dates(starts, ends, cohort_codes)
            has_corrected_dates = (starts != stated_dates[0]) | (ends != stated_dates[1])
            starts, ends = _fill_from_cohort(starts, rows, "min"), _fill_from_cohort(ends, rows, "max")
            listed |= find_running_term(
                listed & ~is_future_version, starts, ends, cohort_codes, version_ordinals
            )
        listed &= self.versions.get_where_mask(rows)
        ends, left = (np.where(day_ordinals == NO_DAY, NO_END, day_ordinals) for day_ordinals in (ends, left))
        join_ordinals = self.versions.get_join_ordinals(row_ids[order], effective_date)
        starts = np.where(join_ordinals <= ends, np.maximum(starts, join_ordinals), starts).astype(np.int32)
        # A cohort first listed after `effective_date` is included only if it had ended by then (history).
        future_cohorts = np.unique(
            rows.columns[COHORT_COLUMN].codes[is_future_version & (ends >= version_ordinals)]
        )
        return Enrolments(rows, starts, ends, left, listed, has_corrected_dates, has_conflicting_dates)[
            ~np.isin(rows.columns[COHORT_COLUMN].codes, future_cohorts)
        ]

    def _merge_repeated_rows(
        self, rows: SourceRows, order: np.ndarray
    ) -> tuple[np.ndarray, SourceRows, np.ndarray]:
        """Sort `rows` by `order` and keep one per enrolment.

        Return their indices in `rows`, the result, and a mask of those that conflict with a dropped row.

        The row that is kept meets `where` and ends last, as after a re-enrolment. It gets the counsellors of
        all such rows, as for a student in two sections.
        """
        rows = rows[order]
        keys = [rows.columns[name].codes for name in (COHORT_COLUMN, STUDENT_COLUMN)]
        is_first = np.append(True, (np.diff(keys[0]) != 0) | (np.diff(keys[1]) != 0))[: len(rows)]
        if is_first.all():
            return order, rows, ~is_first
        starts, ends, left = (
            self.versions.read_day_ordinals(rows, key) for key in ("starts", "ends", "left")
        )
        last_ordinals = np.minimum(*(np.where(each == NO_DAY, NO_END, each) for each in (ends, left)))
        is_included = self.versions.get_where_mask(rows)
        precedence = is_included * NO_END + last_ordinals
        selected = find_latest_indices(keys, [precedence, starts])
        groups = is_first.cumsum() - 1
        is_merged = (precedence == precedence[selected][groups]) & (np.bincount(groups)[groups] > 1)
        kept_starts, kept_ends = starts[selected][groups], last_ordinals[selected][groups]
        is_different = (starts != kept_starts) | (last_ordinals != kept_ends)
        is_conflicting = is_included & is_different & (last_ordinals > kept_starts)
        merged_columns = {}
        for name in map(to_storage_name, self._roster.counsellor):
            cells = rows.columns[name].to_series()
            joined = cells[is_merged].dropna().groupby(pd.Series(groups)).agg(";".join)
            merged_columns[name] = DictionaryColumn.from_values(
                joined.astype("str").combine_first(cells.iloc[selected].reset_index(drop=True))
            )
        return (
            order[selected],
            rows[selected].with_columns(merged_columns),
            np.bincount(groups, is_conflicting) > 0,
        )


def _argsort_columns(*columns: DictionaryColumn) -> np.ndarray:
    return np.lexsort([pc.rank(column.dictionary).to_numpy()[column.codes] for column in reversed(columns)])


def _fill_from_cohort(
    day_ordinals: np.ndarray, rows: SourceRows, aggregate: Literal["min", "max"]
) -> np.ndarray:
    """Replace `NO_DAY` in `day_ordinals` with the `aggregate` over the row's cohort."""
    known_ordinals = pd.Series(day_ordinals).where(day_ordinals != NO_DAY)
    cohort_ordinals = known_ordinals.groupby(rows.columns[COHORT_COLUMN].codes).transform(aggregate)
    return known_ordinals.fillna(cohort_ordinals).fillna(NO_DAY).to_numpy(np.int32)


def parse_addresses(cell: str) -> tuple[str, ...]:
    """Return the distinct email addresses in `cell`, in lower case."""
    tokens = (token.strip("'.") for token in re.split(r"""[\s,;:<>()\[\]"，；、（）|/]+""", cell))
    return tuple(dict.fromkeys(token.lower() for token in tokens if ADDRESS_PATTERN.fullmatch(token)))
