"""Find the rows of a student that belong to another of their cohorts: another course, or an earlier term."""

import numpy as np
import pandas as pd

from eduwatch.config.roster import RosterSettings
from eduwatch.source_data.enrolments import Enrolments
from eduwatch.source_data.identifiers import fold_case, to_storage_name
from eduwatch.source_data.repository import SourceView
from eduwatch.source_data.rows import SourceRows
from eduwatch.store.source_rows import NO_DAY


def find_cohort_column(view: SourceView, roster: RosterSettings) -> str | None:
    """Return the column of `view` whose cells may name cohorts of `roster`. A transcript has none."""
    if not roster.cohort or view.source.kind == "transcript":
        return None
    return next(filter(view.has_column, filter(None, [roster.cohort, view.source.course])), None)


class CohortScope:
    """Compares the rows of `view` with the dates of the cohorts in `roster`."""

    def __init__(self, view: SourceView, roster: Enrolments, settings: RosterSettings) -> None:
        source = view.source
        self._cohort_column = find_cohort_column(view, settings)
        self._is_term_sheet = not source.time and (
            bool(source.unpivot) or source.kind in ("coursework", "attendance")
        )
        self._roster = roster

    def get_out_of_scope_mask(
        self, rows: SourceRows, group_indices: np.ndarray, enrolments: Enrolments
    ) -> np.ndarray | bool:
        """Return whether each of `rows` is outside the cohort of `enrolments` at its `group_indices`."""
        if not (self._cohort_column or self._is_term_sheet) or not len(enrolments):
            return False
        terms = (
            pd.DataFrame({"starts": self._roster.starts, "ends": self._roster.ends})
            .groupby(self._roster.cohort.to_series())
            .agg({"starts": "min", "ends": "max"})
        )
        starts, ends = terms.starts.to_numpy(), terms.ends.to_numpy()
        own = enrolments.cohort.find_indices(terms.index).take(group_indices, mode="clip")
        mask = np.zeros(len(rows), bool)
        if self._cohort_column:
            cells = fold_case(rows.columns[to_storage_name(self._cohort_column)])
            named = cells.find_indices(terms.index.str.lower())
            # A row that names an earlier term is history, and feature windows decide whether it counts.
            is_concurrent = (starts[named] <= ends[own]) & (starts[own] <= ends[named])
            mask |= (named >= 0) & (named != own) & is_concurrent
        if self._is_term_sheet:
            sorted_ends = np.sort(np.append(ends, NO_DAY))
            previous_term_ends = sorted_ends[(np.searchsorted(sorted_ends, starts) - 1).clip(0)]
            mask |= rows.day_ordinals <= previous_term_ends[own]
        return mask
