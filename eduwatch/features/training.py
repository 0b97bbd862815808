"""Known outcomes, and the training data built from the students who have one."""

from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd

from eduwatch.conditions import Expression
from eduwatch.features.feature_store import FeatureStore, build_student_index
from eduwatch.source_data.enrolments import Enrolments


class TrainingData(NamedTuple):
    """One row of `features` and one boolean `target` per enrolment with a known outcome.

    `cohorts` has the name of the cohort of each.
    """

    features: pd.DataFrame
    target: pd.Series
    cohorts: np.ndarray


def get_outcomes(
    feature_store: FeatureStore, cohort: str, as_of: date, when: Expression | None = None
) -> pd.Series:
    """Return the boolean outcomes in `cohort` that are known by `as_of`, indexed by student ID.

    `when` replaces the condition of `[outcome]`.
    """
    enrolments, outcomes = (
        feature_store.rosters.get_enrolments(as_of),
        feature_store.enrolment_resolver.get_outcomes(as_of, when),
    )
    mask = enrolments.get_cohort_mask([cohort]) & ~np.isnan(outcomes)
    return pd.Series(outcomes[mask] == 1, build_student_index(enrolments[mask]), name="outcome")


def build_training_data(
    feature_store: FeatureStore, cohort: str, as_of: date, when: Expression | None = None
) -> TrainingData | None:
    """Return one row per enrolment whose outcome is known by `as_of`, or None if there is none.

    Each row's features are computed on the term day that `cohort` has reached on `as_of`. `when` replaces the
    condition of `[outcome]`.
    """
    outcomes = feature_store.enrolment_resolver.get_outcomes(as_of, when)
    has_outcome = ~np.isnan(outcomes)
    labelled, target = feature_store.rosters.get_enrolments(as_of)[has_outcome], outcomes[has_outcome] == 1
    keys, feature_frames, targets, cohorts = labelled.key.to_arrow(), [], [], []
    for aligned_date, names in sorted(_align_term_days(feature_store, cohort, labelled, as_of).items()):
        # Checking each ended cohort again every night would add 30% to a cycle, and nobody in one is mailed.
        enrolments, _, features, *_ = feature_store.get_cohort_features(
            tuple(names), aligned_date, is_checked=aligned_date == as_of
        )
        indices = enrolments.key.find_indices(keys)
        feature_frames.append(features[indices >= 0])
        targets.append(target[indices[indices >= 0]])
        cohorts.append(enrolments.cohort.to_series().to_numpy()[indices >= 0])
    if not sum(map(len, targets)):
        return None
    return TrainingData(
        pd.concat(feature_frames, ignore_index=True),
        pd.Series(np.concatenate(targets), name="outcome"),
        np.concatenate(cohorts),
    )


def _align_term_days(
    feature_store: FeatureStore, cohort: str, labelled: Enrolments, as_of: date
) -> dict[date, list[str]]:
    """Group the cohorts in `labelled` by the date of the term day that `cohort` has reached on `as_of`."""
    cohorts, settings = feature_store.get_cohorts(as_of), feature_store.settings
    sources = [*settings.feature_sources, *([settings.outcome.source] if settings.outcome else [])]
    start_date = cohorts[cohort].starts if cohort in cohorts else None
    prune_dates = (feature_store.repository[source].pruned_before for source in sources)
    pruned_before = max(filter(None, prune_dates), default=None)
    names_by_date: dict[date, list[str]] = {}
    for name in labelled.cohort.compact().dictionary.to_pylist():
        past_cohort = cohorts[name]
        if pruned_before and past_cohort.starts and past_cohort.starts < pruned_before:
            continue  # Pruned rows would be indistinguishable from inactivity, or from no outcome.
        aligned_date = (
            past_cohort.starts + (as_of - start_date) if start_date and past_cohort.starts else as_of
        )
        names_by_date.setdefault(min(aligned_date, past_cohort.ends or as_of, as_of), []).append(name)
    return names_by_date
