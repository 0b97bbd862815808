"""The table of enrolments: one entry per student and cohort."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

import numpy as np

from eduwatch.source_data.identifiers import (
    COHORT_COLUMN,
    STUDENT_COLUMN,
    join_columns,
)
from eduwatch.source_data.partition_reader import MAX_DAY_ORDINAL
from eduwatch.source_data.rows import SourceRows
from eduwatch.store.columns import DictionaryColumn, Selection

NO_END = MAX_DAY_ORDINAL + 1


@dataclass(frozen=True)
class Enrolments:
    """One entry per student and cohort, sorted by cohort and then student.

    `starts`, `ends` and `left` are day ordinals: `NO_DAY` for no start, `NO_END` for no end or withdrawal.
    `listed` is whether the effective roster version contains the enrolment, or has only displaced its term.
    `has_corrected_dates` is whether its start or end was replaced by its cohort's, and
    `has_conflicting_dates` whether another row for it has other dates that overlap these.
    """

    rows: SourceRows
    starts: np.ndarray
    ends: np.ndarray
    left: np.ndarray
    listed: np.ndarray
    has_corrected_dates: np.ndarray
    has_conflicting_dates: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: Selection) -> "Enrolments":
        return Enrolments(
            self.rows[selection],
            self.starts[selection],
            self.ends[selection],
            self.left[selection],
            self.listed[selection],
            self.has_corrected_dates[selection],
            self.has_conflicting_dates[selection],
        )

    @property
    def student(self) -> DictionaryColumn:
        return self.rows.columns[STUDENT_COLUMN]

    @property
    def cohort(self) -> DictionaryColumn:
        return self.rows.columns[COHORT_COLUMN]

    @property
    def key(self) -> DictionaryColumn:
        return join_columns([self.student, self.cohort], "\0")

    def equals(self, other: "Enrolments") -> bool:
        """Return whether `other` has the same students, cohorts and dates, in the same order."""
        return (
            np.array_equal(self.starts, other.starts)
            and np.array_equal(self.ends, other.ends)
            and self.student.to_arrow().equals(other.student.to_arrow())
            and self.cohort.to_arrow().equals(other.cohort.to_arrow())
        )

    def get_cohort_mask(self, cohort_names: Iterable[str]) -> np.ndarray:
        """Return a mask of the enrolments in `cohort_names`."""
        return self.cohort.find_indices(list(cohort_names)) >= 0

    def get_active_mask(self, as_of: date) -> np.ndarray:
        """Return a mask of the enrolments that are listed, in term and not withdrawn on `as_of`."""
        ordinal = as_of.toordinal()
        return np.asarray(
            self.listed & (self.starts <= ordinal) & (ordinal <= self.ends) & (ordinal < self.left)
        )
