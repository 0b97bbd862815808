"""Evaluate the `outcome` settings: whether each enrolment's outcome is known, and what it is."""

from collections.abc import Iterable, Iterator
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from eduwatch.conditions import Expression, parse
from eduwatch.config.roster import ROSTER, OutcomeSettings
from eduwatch.config.settings import Settings
from eduwatch.source_data.enrolments import NO_END, Enrolments
from eduwatch.source_data.identifiers import to_storage_name
from eduwatch.source_data.rows import SourceRows
from eduwatch.store.columns import group_indices_by_key
from eduwatch.store.source_rows import NO_DAY

if TYPE_CHECKING:
    from eduwatch.source_data.enrolment_resolution import EnrolmentResolver


def outcome_ends_enrolment(settings: Settings) -> bool:
    """Return whether `settings` make a student current until their outcome is known, for lack of `ends`."""
    roster, outcome = settings.roster, settings.outcome
    return outcome is not None and not roster.ends and (not roster.cohort or outcome.known is not None)


def compute_outcomes(
    resolver: "EnrolmentResolver", as_of: date, when: Expression | None = None
) -> np.ndarray:
    """Return the outcome of each enrolment in `resolver` on `as_of`: 1, 0, or NaN if it is unknown.

    `when` replaces the workspace's condition, whose outcome must be known too.
    """
    roster = resolver.rosters.get_enrolments(as_of)
    cohort_ends = pd.Series(roster.ends).groupby(roster.cohort.codes).transform("max").to_numpy()
    is_eligible = (cohort_ends < as_of.toordinal()) | resolver.outcome_ends_enrolment
    outcomes = np.full(len(roster), np.nan)
    if (outcome := resolver.settings.outcome) and is_eligible.any():
        outcome = outcome.model_copy(update={"when": when or outcome.when})
        outcomes[is_eligible] = _evaluate_outcomes(resolver, outcome, roster, is_eligible, as_of)
    return np.where(np.isnan(resolver.get_outcomes(as_of)), np.nan, outcomes) if when else outcomes


def _evaluate_outcomes(
    resolver: "EnrolmentResolver", outcome: OutcomeSettings, roster: Enrolments, mask: np.ndarray, as_of: date
) -> np.ndarray:
    """Evaluate `outcome` for the enrolments of `roster` that `mask` selects."""
    enrolments, parser = roster[mask], resolver.get_parser(outcome.source)
    known_condition = outcome.known or parse(f"({outcome.when}) OR NOT ({outcome.when})")
    if outcome.source == ROSTER:
        return np.where(
            parser.evaluate_condition(known_condition, enrolments.rows),
            parser.evaluate_condition(outcome.when, enrolments.rows),
            np.nan,
        )
    is_positive, is_known, has_rows = np.zeros((3, len(enrolments)), bool)
    last_ordinals = _find_next_starts(roster)[mask] - 1
    for rows, indices in _iter_outcome_rows(resolver, outcome, enrolments, last_ordinals, as_of):
        is_positive[indices[parser.evaluate_condition(outcome.when, rows)]] = True
        is_known[indices[parser.evaluate_condition(known_condition, rows)]] = True
        has_rows[indices] = True
    if outcome.known is None and not resolver.outcome_ends_enrolment:
        # The source may list only failures, so no row means a negative outcome once the cohort has results.
        is_known |= ~has_rows & np.isin(enrolments.cohort.codes, enrolments.cohort.codes[is_known])
    return np.where(is_known, is_positive, np.nan)


def _iter_outcome_rows(
    resolver: "EnrolmentResolver",
    outcome: OutcomeSettings,
    enrolments: Enrolments,
    last_ordinals: np.ndarray,
    as_of: date,
) -> Iterator[tuple[SourceRows, np.ndarray]]:
    """Yield rows of the source of `outcome`, with each row's index into `enrolments`.

    Rows are matched by cohort if the source has that column. Otherwise a dated row belongs to an enrolment
    from its start through its entry in `last_ordinals`.
    """
    cohort_column, view = resolver.settings.roster.cohort, resolver.repository[outcome.source]
    cohort_column = cohort_column if cohort_column and view.has_column(cohort_column) else None
    columns = [*view.parser.get_columns_to_load(outcome.uses), *filter(None, [cohort_column])]
    rows = resolver.read_rows(outcome.source, columns, NO_DAY, as_of, backfill_first_version=True)
    match_by_time = view.source.time is not None and cohort_column is None
    groups: Iterable[tuple[np.ndarray, SourceRows]] = [(np.arange(len(enrolments)), rows)]
    if cohort_column:
        cohort_codes = rows.columns[to_storage_name(cohort_column)].find_indices(enrolments.cohort.dictionary)
        groups = (
            (indices, rows[cohort_codes == code])
            for code, indices in group_indices_by_key(enrolments.cohort.codes)
        )
    for indices, group_rows in groups:
        limits = last_ordinals[indices] if match_by_time else None
        for batch in resolver.assign_rows(outcome.source, group_rows, enrolments[indices], as_of, limits):
            row_indices = np.flatnonzero(batch.group_indices < len(batch.enrolment_indices))
            enrolment_indices = indices[batch.enrolment_indices[batch.group_indices[row_indices]]]
            has_started = batch.rows.day_ordinals[row_indices] >= enrolments.starts[enrolment_indices]
            mask = has_started | (not match_by_time)
            yield batch.rows[row_indices[mask]], enrolment_indices[mask]


def _find_next_starts(enrolments: Enrolments) -> np.ndarray:
    """Return, for each of `enrolments`, the student's first start ordinal after its end, or `NO_END`."""
    terms = pd.DataFrame(
        {"student": enrolments.student.codes, "starts": enrolments.starts, "ends": enrolments.ends}
    )
    pairs = terms.reset_index().merge(terms, on="student", suffixes=("", "_next"))
    next_starts = pairs[pairs.starts_next > pairs.ends].groupby("index").starts_next.min()
    return next_starts.reindex(terms.index, fill_value=NO_END).to_numpy()
