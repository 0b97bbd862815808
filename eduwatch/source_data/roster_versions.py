"""The versions of the roster file, and when each enrolment was listed in them."""

from collections.abc import Sequence
from datetime import date
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from eduwatch.config.roster import RosterSettings
from eduwatch.source_data.enrolments import NO_END
from eduwatch.source_data.identifiers import (
    COHORT_COLUMN,
    STUDENT_COLUMN,
    to_storage_name,
)
from eduwatch.source_data.repository import SourceView
from eduwatch.source_data.row_versions import NO_IMPORT, RowVersionIndex, to_ranges
from eduwatch.source_data.rows import ColumnParser, SourceRows, split_timestamps
from eduwatch.store.columns import DictionaryColumn
from eduwatch.store.imports import ImportRecord
from eduwatch.store.source_rows import NO_DAY

# If this share of a cohort, and at least this many students, appear at once, earlier rosters were incomplete.
BULK_ARRIVAL_SHARE, MIN_BULK_ARRIVAL_COUNT = 0.2, 5


class _RosterRowKeys(NamedTuple):
    """The row id and the student and cohort codes of every row in every roster version."""

    row_ids: np.ndarray
    student: np.ndarray
    cohort: np.ndarray
    left: np.ndarray
    """The ordinal from which the row is inactive: `NO_DAY` if it fails `where`, and `NO_END` for never."""


class RosterVersions:
    """The imports of the roster `view`. `parser` reads the columns that the settings `roster` name."""

    def __init__(self, view: SourceView, roster: RosterSettings, parser: ColumnParser) -> None:
        self.view, self._roster, self.parser = view, roster, parser
        # Skip versions that lack a key column (it was renamed since): they cannot identify enrolments.
        key_columns = {to_storage_name(column) for column in roster.key}
        self.imports = [
            record for record in view.imports if key_columns <= view.get_column_formats(record).keys()
        ]

    def get_effective_imports(self, as_of: date) -> list[ImportRecord]:
        """Return the imports that form the roster on `as_of`."""
        return self.view.get_effective_imports(self.get_effective_date(as_of))

    def get_effective_date(self, as_of: date) -> date:
        """Return `as_of`, or the first version's date if later: that version covers all earlier dates."""
        return max(as_of, min((import_record.day for import_record in self.imports), default=as_of))

    def add_key_columns(self, rows: SourceRows) -> SourceRows:
        """Return the roster `rows` with `STUDENT_COLUMN` and `COHORT_COLUMN` added."""
        cohort = rows.columns.get(
            to_storage_name(self._roster.cohort or "")
        ) or DictionaryColumn.from_constant("", len(rows))
        identifiers = self.view.identity.extract_identifiers(rows.columns)
        return rows.with_columns(
            {
                STUDENT_COLUMN: identifiers,
                COHORT_COLUMN: cohort.replace_dictionary(cohort.dictionary.fill_null("")),
            }
        )

    def get_where_mask(self, rows: SourceRows) -> np.ndarray:
        """Return a mask of the roster `rows` that meet `[roster] where`."""
        where = self._roster.where
        return self.parser.evaluate_condition(where, rows) if where else np.ones(len(rows), bool)

    def read_day_ordinals(self, rows: SourceRows, setting: str) -> np.ndarray:
        """Return the dates of `rows` in the column that `[roster] setting` names, or `NO_DAY`."""
        column = getattr(self._roster, setting)
        return (
            split_timestamps(self.parser.read_times(rows, column))[0]
            if column
            else np.zeros(len(rows), np.int32)
        )

    @cached_property
    def _row_keys(self) -> _RosterRowKeys:
        roster = self._roster
        columns = [*roster.key, *filter(None, [roster.left]), *(roster.where.names if roster.where else ())]
        column_names = list(map(to_storage_name, columns))
        rows, row_ids = self.view.read_partitions(
            self.view.get_version_index(self.imports), self.view.get_partitions(), column_names
        )
        rows = self.add_key_columns(rows)
        has_identifier = ~rows.columns[STUDENT_COLUMN].is_null()
        left = self.read_day_ordinals(rows[has_identifier], "left")
        return _RosterRowKeys(
            row_ids[has_identifier],
            rows.columns[STUDENT_COLUMN].codes[has_identifier],
            rows.columns[COHORT_COLUMN].codes[has_identifier],
            np.where(left == NO_DAY, NO_END, left) * self.get_where_mask(rows[has_identifier]),
        )

    def get_join_ordinals(self, row_ids: np.ndarray, as_of: date) -> np.ndarray:
        """Return the date on which the enrolment of each of `row_ids` last joined its cohort's roster.

        That is `NO_DAY` if it has been listed since the cohort was, up to `as_of`.
        """
        dates = sorted({version.day for version in self.imports if version.day <= as_of})
        if len(dates) < 2 or not len(row_ids):
            return np.full(len(row_ids), NO_DAY)
        keys = self._row_keys
        enrolment_codes, _ = pd.factorize(keys.cohort.astype(np.int64) << 32 | keys.student)
        cohort_codes = np.zeros(enrolment_codes.max() + 1, int)
        cohort_codes[enrolment_codes] = keys.cohort
        join_ordinals, was_listed = np.full(len(cohort_codes), NO_DAY), np.zeros(len(cohort_codes), bool)
        for version_date in dates:
            version_index = self.view.get_version_index(self.view.get_effective_imports(version_date))
            is_active = (version_index.get_import_ids(keys.row_ids) > 0) & (
                keys.left > version_date.toordinal()
            )
            is_listed = np.bincount(enrolment_codes, is_active, len(cohort_codes)) > 0
            is_new = is_listed & ~was_listed
            new_counts, old_counts = (
                np.bincount(cohort_codes, mask)[cohort_codes] for mask in (is_new, was_listed)
            )
            is_bulk = new_counts >= np.maximum(
                BULK_ARRIVAL_SHARE * (new_counts + old_counts), MIN_BULK_ARRIVAL_COUNT
            )
            join_ordinals[is_new & (old_counts > 0) & ~is_bulk] = version_date.toordinal()
            was_listed = is_listed
        code_by_row = pd.Series(enrolment_codes).groupby(keys.row_ids).last()
        return np.asarray(join_ordinals[code_by_row[row_ids]])

    def index_last_listed_rows(
        self, as_of: date, effective_imports: Sequence[ImportRecord]
    ) -> RowVersionIndex:
        """Index each enrolment's rows in the last version up to `as_of` that lists it.

        A cohort that is first listed after `as_of` uses its first version.
        """
        row_ids, student_codes, cohort_codes, _ = self._row_keys
        superseded_imports = [
            import_record
            for import_record in self.imports
            if import_record.day <= as_of and import_record not in effective_imports
        ]
        import_ids = self.view.get_version_index([*superseded_imports, *effective_imports]).get_import_ids(
            row_ids
        )
        is_future_cohort = ~np.isin(cohort_codes, cohort_codes[import_ids != NO_IMPORT])
        if is_future_cohort.any():
            first_import_ids = self.view.get_version_index(reversed(self.imports)).get_import_ids(row_ids)
            cohort_first_import_ids = (
                pd.Series(first_import_ids).groupby(cohort_codes).transform("min").to_numpy()
            )
            import_ids = np.where(
                is_future_cohort & (first_import_ids == cohort_first_import_ids), first_import_ids, import_ids
            )
        contained_indices = np.flatnonzero(import_ids)
        is_effective = np.isin(
            import_ids[contained_indices], [import_record.id for import_record in effective_imports]
        )
        precedence = pd.Series(is_effective * (import_ids.max(initial=0) + 1) + import_ids[contained_indices])
        by_enrolment = precedence.groupby([student_codes[contained_indices], cohort_codes[contained_indices]])
        selected = contained_indices[precedence == by_enrolment.transform("max")]
        selected_import_ids = np.unique(import_ids[selected]).tolist()
        return RowVersionIndex(
            (import_id, to_ranges(row_ids[selected[import_ids[selected] == import_id]]))
            for import_id in selected_import_ids
        )
