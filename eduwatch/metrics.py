"""Classification metrics with 95% confidence intervals. An undefined metric is NaN."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

Z_95 = 1.959963984540054
NAN = float("nan")
# DeLong's interval needs some students on either side; with a handful it can shrink to a point.
MIN_SAMPLE_SIZE = 10


class Estimate(NamedTuple):
    """A point estimate and the bounds of its confidence interval."""

    value: float
    low: float
    high: float


def compute_wilson_interval(hits: int, sample_size: int) -> tuple[float, float]:
    """Return the Wilson interval of `hits` in `sample_size`; valid for small samples and near 0 or 1."""
    if not sample_size:
        return NAN, NAN
    centre = (hits + Z_95**2 / 2) / (sample_size + Z_95**2)
    half_width = (
        Z_95 * (hits * (sample_size - hits) / sample_size + Z_95**2 / 4) ** 0.5 / (sample_size + Z_95**2)
    )
    return float(centre - half_width) if hits else 0.0, float(
        centre + half_width
    ) if hits < sample_size else 1.0


def estimate_proportion(flags: ArrayLike) -> Estimate:
    """Estimate the proportion of `flags` that are true."""
    flags = np.asarray(flags, dtype=bool)
    hits, sample_size = int(flags.sum()), len(flags)
    return Estimate(hits / sample_size if sample_size else NAN, *compute_wilson_interval(hits, sample_size))


class Rates(NamedTuple):
    """The rates of a binary classifier."""

    precision: Estimate
    recall: Estimate  # Also known as the detection rate.
    false_alarm_rate: Estimate


def estimate_rates(flagged: ArrayLike, truth: ArrayLike) -> Rates:
    """Estimate the precision, recall and false-alarm rate of `flagged` against `truth`."""
    flagged, truth = np.asarray(flagged, dtype=bool), np.asarray(truth, dtype=bool)
    return Rates(
        estimate_proportion(truth[flagged]),
        estimate_proportion(flagged[truth]),
        estimate_proportion(flagged[~truth]),
    )


def compute_auc(score: ArrayLike, truth: ArrayLike) -> float:
    """Return the AUC of `score` against `truth`. Ties count half, and a missing score ranks lowest."""
    return estimate_auc(score, truth).value


def estimate_auc(score: ArrayLike, truth: ArrayLike) -> Estimate:
    """Estimate the AUC of `score` against `truth`, with DeLong's interval.

    With under `MIN_SAMPLE_SIZE` rows in the minority class, or an AUC of 0 or 1, use the Wilson interval
    for that class's size.
    """
    positives, negatives = _compute_placements(score, truth)
    (value, low, high), minority_count = (
        _estimate_delong(positives, negatives),
        min(len(positives), len(negatives)),
    )
    if not np.isnan(value) and (minority_count < MIN_SAMPLE_SIZE or value in (0, 1)):
        low, high = compute_wilson_interval(round(value * minority_count), minority_count)
        return Estimate(value, min(low, value), max(high, value))
    return Estimate(value, max(low, 0.0), min(high, 1.0))


def estimate_auc_difference(score: ArrayLike, other: ArrayLike, truth: ArrayLike) -> Estimate:
    """Estimate the AUC of `score` minus that of `other`, paired on the rows of `truth`."""
    placements, other_placements = _compute_placements(score, truth), _compute_placements(other, truth)
    return _estimate_delong(placements[0] - other_placements[0], placements[1] - other_placements[1])


def _compute_placements(score: ArrayLike, truth: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return for positives, then negatives, the share of the other class that each ranks correctly."""
    scores, truth = pd.Series(np.asarray(score, dtype=float)).fillna(-np.inf), np.asarray(truth, dtype=bool)
    if truth.all() or not truth.any():
        return np.array([NAN]), np.array([NAN])
    others_below = (scores.rank() - scores.groupby(truth).rank()).to_numpy()
    return others_below[truth] / (~truth).sum(), 1 - others_below[~truth] / truth.sum()


def _estimate_delong(positives: np.ndarray, negatives: np.ndarray) -> Estimate:
    value = float(positives.mean())
    variance = sum(
        sample.var(ddof=1) / len(sample) if len(sample) > 1 else NAN for sample in (positives, negatives)
    )
    return Estimate(value, value - Z_95 * float(variance) ** 0.5, value + Z_95 * float(variance) ** 0.5)


def compute_calibration(probability: ArrayLike, truth: ArrayLike) -> pd.DataFrame:
    """Tabulate row count, mean `probability` and rate of `truth` for each non-empty bin of width 0.1."""
    probability, truth = np.asarray(probability, dtype=float), np.asarray(truth, dtype=bool)
    bin_indices = np.minimum(probability * 10, 9).astype(int)
    groups = (bin_indices == bin_index for bin_index in np.unique(bin_indices))
    rows = [
        (int(group.sum()), probability[group].mean(), *estimate_proportion(truth[group])) for group in groups
    ]
    return pd.DataFrame(rows, columns=["rows", "predicted", "observed", "low", "high"])


def compute_adjusted_rand_index(counts: ArrayLike) -> float:
    """Return the agreement of two partitions with the contingency table `counts`: 0 by chance, up to 1."""
    table = np.asarray(counts, dtype=float)
    joint_pairs, row_pairs, column_pairs, all_pairs = (
        float(np.sum(sizes * (sizes - 1) / 2))
        for sizes in (table, table.sum(axis=1), table.sum(axis=0), table.sum())
    )
    expected, maximum = row_pairs * column_pairs / max(all_pairs, 1), (row_pairs + column_pairs) / 2
    return (joint_pairs - expected) / (maximum - expected) if maximum > expected else 1.0
