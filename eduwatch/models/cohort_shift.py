"""Correct and detect differences between the training cohorts and the cohort that is scored."""

import math

import numpy as np
import pandas as pd

from eduwatch.config.roster import ROSTER
from eduwatch.config.settings import Settings
from eduwatch.features.training import TrainingData

# Above this difference in the share of missing values, a feature is at another stage in two cohorts.
_MAX_MISSING_SHARE_DIFFERENCE = 0.25
_MAX_MEAN_SCORE_DIFFERENCE = 0.05
_MAX_OUTCOME_RATE_DIFFERENCE = 0.1
# Added to both limits, so that the sampling error of a small cohort is not taken for a shift.
_STANDARD_ERROR_COUNT = 2


def select_rescaled_features(
    training_frame: pd.DataFrame, current_frame: pd.DataFrame, settings: Settings
) -> list[str]:
    """Return the features in `current_frame` whose scale can differ between terms.

    Roster columns keep their scale. So do totals of missing or late work, while a minority has any in both
    `training_frame` and `current_frame`: a cohort with less of it does better, which percentiles would hide.
    """

    def counts_lapses(name: str) -> bool:
        feature = settings.features[name]
        source = settings.sources.get(str(feature.source))
        is_total = feature.aggregate in ("count", "sum") and feature.concern == "high"
        if not (source and source.kind == "coursework" and is_total):
            return False
        return all(0 < (frame[name] > 0).mean() < 0.5 for frame in (training_frame, current_frame))

    return [
        name
        for name in current_frame.columns
        if settings.get_feature_sources(name) != {ROSTER} and not counts_lapses(name)
    ]


def match_quantiles(training_data: TrainingData, current_frame: pd.DataFrame, cohort: str) -> pd.DataFrame:
    """Return the features of `training_data` on the scale of `current_frame`, the features of `cohort`.

    In each numeric column of `current_frame`, a training value becomes the current value with the percentile
    that it has in its own cohort. Thresholds learned from the result therefore apply to current values.
    """
    matched = training_data.features.copy()
    columns = current_frame.select_dtypes("number").columns
    by_cohort = matched[columns].astype(float).groupby(training_data.cohorts)
    counts, sizes = by_cohort.transform("count"), by_cohort.transform("size").to_numpy()
    percentiles = (by_cohort.rank() - 0.5) / counts
    for name in columns:
        missing_shares = (sizes - counts[name].to_numpy()) / sizes
        values = _match_column(percentiles[name].to_numpy(), missing_shares, current_frame[name])
        matched[name] = np.where(training_data.cohorts == cohort, matched[name].to_numpy(float), values)
    return matched


def _match_column(
    percentiles: np.ndarray, missing_shares: np.ndarray, current_values: pd.Series
) -> np.ndarray:
    """Map `percentiles` to the quantiles of `current_values`.

    A row whose cohort has a very different entry in `missing_shares` gets a constant instead.
    """
    quantiles = np.sort(current_values.dropna().to_numpy(float))
    if not len(quantiles):
        return np.full(len(percentiles), np.nan)
    missing_share = current_values.isna().mean()
    values = quantiles[(np.nan_to_num(percentiles) * len(quantiles)).astype(int)]
    values[np.isnan(percentiles)] = np.nan
    constant = quantiles[len(quantiles) // 2] if missing_share < 0.5 else np.nan
    return np.where(np.abs(missing_shares - missing_share) > _MAX_MISSING_SHARE_DIFFERENCE, constant, values)


def is_rate_transferable(
    training_data: TrainingData,
    cohort: str,
    *,
    selected: np.ndarray,
    training_scores: np.ndarray,
    current_scores: np.ndarray,
) -> bool:
    """Return whether the outcome rate of the `selected` rows of `training_data` applies to `cohort`.

    It does if the training cohorts agree on it, and if `training_scores` and `current_scores`, which are
    probabilities or a rule's matches, have about the same mean.
    """
    outcomes = training_data.target[selected]
    for _, cohort_outcomes in outcomes.groupby(training_data.cohorts[selected]):
        if _exceeds_difference(cohort_outcomes.to_numpy(), outcomes.to_numpy(), _MAX_OUTCOME_RATE_DIFFERENCE):
            return False
    # Within one cohort, students with and without a known outcome differ by selection, not by a shift.
    is_same_cohort = bool((training_data.cohorts == cohort).all())
    return is_same_cohort or not _exceeds_difference(
        current_scores, training_scores, _MAX_MEAN_SCORE_DIFFERENCE
    )


def _exceeds_difference(sample: np.ndarray, reference: np.ndarray, limit: float) -> bool:
    """Return whether the means of `sample` and `reference` differ by over `limit` plus sampling error."""
    standard_error = math.sqrt(reference.var() / max(len(sample), 1))
    return bool(abs(sample.mean() - reference.mean()) > limit + _STANDARD_ERROR_COUNT * standard_error)
