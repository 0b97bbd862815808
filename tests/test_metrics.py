"""Tests of the classification metrics and their confidence intervals."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import eduwatch
from eduwatch import metrics


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), max_size=30))
def test_auc_counts_ties_half_and_is_nan_with_one_class(rows):
    score, truth = [row[0] for row in rows], [row[1] for row in rows]
    expected = roc_auc_score(truth, score) if len(set(truth)) == 2 else np.nan
    assert metrics.compute_auc(score, truth) == pytest.approx(expected, nan_ok=True)


def test_wilson_interval_matches_reference_values():
    assert metrics.compute_wilson_interval(10, 10) == pytest.approx((0.7225, 1), abs=1e-4)
    assert metrics.compute_wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert np.isnan(metrics.compute_wilson_interval(0, 0)).all()


def test_rates_match_the_confusion_matrix():
    rates = metrics.estimate_rates([1, 1, 0, 0, 0, 0], [1, 0, 1, 1, 0, 0])
    assert [rate.value for rate in rates] == pytest.approx([1 / 2, 1 / 3, 1 / 3])


def test_auc_intervals_have_95_percent_coverage():
    rng, truth = np.random.default_rng(0), np.arange(200) < 70
    estimates, differences = [], []
    for _ in range(200):
        score, other = truth + rng.normal(size=(2, 200))
        estimates.append(metrics.estimate_auc(score, truth))
        differences.append(metrics.estimate_auc_difference(score, other, truth))
    assert 0.91 < np.mean([low < 0.7602 < high for _, low, high in estimates]) < 0.99
    assert 0.91 < np.mean([low < 0 < high for _, low, high in differences]) < 0.99


def test_calibration_compares_predicted_and_observed_rates():
    calibration = metrics.compute_calibration([0.1, 0.14, 0.95, 1.0], [0, 1, 1, 1])
    assert calibration[["rows", "predicted", "observed"]].round(3).to_numpy().tolist() == [
        [2, 0.12, 0.5],
        [2, 0.975, 1],
    ]


@pytest.mark.parametrize("seed", range(20))
def test_adjusted_rand_index_equals_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    labels, classes = rng.integers(rng.integers(1, 6, (2, 1)), size=(2, rng.integers(1, 30)))
    assert eduwatch.compute_adjusted_rand_index(pd.crosstab(labels, classes)) == pytest.approx(
        adjusted_rand_score(labels, classes)
    )
