"""Tests of Fisher's optimal segmentation."""

from fractions import Fraction
from itertools import combinations, pairwise
from statistics import median

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eduwatch import Dataset, Problem, Skip
from eduwatch_plugins import FisherSegmentation
from eduwatch_plugins.fisher import cut_bounds


def fit_segments(values, concern=None, **params):
    frame = pd.DataFrame(values if isinstance(values, dict) else {"x": values})
    return FisherSegmentation(**params).fit(Dataset(frame, concern=concern or {}))


def compute_exact_loss(values, diameter):
    values = [Fraction(value) for value in values]
    if diameter == "median":
        return sum(abs(value - median(values)) for value in values)
    return sum((value - sum(values) / len(values)) ** 2 for value in values)


def solve_by_brute_force(columns, band_count, diameter):
    row_count = len(columns[0])
    return min(
        sum(
            compute_exact_loss(column[a:b], diameter)
            for a, b in pairwise([0, *cuts, row_count])
            for column in columns
        )
        for cuts in combinations(range(1, row_count), min(band_count, row_count) - 1)
    )


def solve_by_recurrence(values, band_count):
    """The textbook recurrence, for more rows than brute force can take."""
    sums = np.vstack([np.zeros(values.shape[1]), values.cumsum(axis=0)])
    spans = np.subtract.outer(np.arange(len(sums)), np.arange(len(sums)))
    gains = np.where(spans > 0, ((sums[:, None] - sums) ** 2).sum(axis=2) / spans.clip(min=1), -np.inf)
    optimum = gains[:, 0]
    for _ in range(band_count - 1):
        optimum = (gains + optimum).max(axis=1)
    return (values**2).sum() - optimum[-1]


SMALL_VALUES = st.integers(-5, 5).map(float)
WIDE_RANGE_VALUES = st.builds(lambda a, b: a * 1e12 + b / 64, st.integers(-1, 1), st.integers(0, 50))


@given(
    st.lists(SMALL_VALUES, min_size=1, max_size=8) | st.lists(WIDE_RANGE_VALUES, min_size=1, max_size=8),
    st.integers(1, 5),
    st.sampled_from([None, "given"]),
    st.sampled_from(["squares", "median"]),
)
def test_one_feature_equals_brute_force(values, band_count, order, diameter):
    result = fit_segments(values, segments=band_count, order=order, diameter=diameter)
    optimum = solve_by_brute_force([values if order else sorted(values)], band_count, diameter)
    groups = pd.Series(values).groupby(result.labels)
    assert result.loss == pytest.approx(float(optimum), rel=1e-9, abs=1e-12)
    assert float(sum(compute_exact_loss(group, diameter) for _, group in groups)) == pytest.approx(
        float(optimum)
    )


@given(
    st.lists(st.tuples(SMALL_VALUES, SMALL_VALUES | WIDE_RANGE_VALUES), min_size=1, max_size=8),
    st.integers(1, 4),
)
def test_several_features_equal_brute_force(rows, band_count):
    a, b = zip(*rows, strict=True)
    loss = fit_segments({"a": a, "b": b}, segments=band_count, order="given").loss
    assert loss == pytest.approx(
        float(solve_by_brute_force([a, b], band_count, "squares")), rel=1e-9, abs=1e-12
    )


@pytest.mark.parametrize("row_count", [63, 64, 65, 257, 700])
@pytest.mark.parametrize("shape", ["sorted", "noise", "walk", "steps"])
def test_optimized_solvers_match_the_recurrence(row_count, shape):
    rng = np.random.default_rng(row_count)
    noise = rng.normal(size=(row_count, 3))
    values = {
        "sorted": np.sort(rng.lognormal(size=row_count))[:, None],
        "noise": noise,
        "walk": noise.cumsum(axis=0),
        "steps": noise + rng.normal(size=(5, 3))[np.sort(rng.integers(5, size=row_count))],
    }[shape]
    result = fit_segments(dict(enumerate(values.T)), segments=6, order="given")
    expected = [solve_by_recurrence(values, band_count) for band_count in range(1, 7)]
    assert list(result.details["Loss curve"].table["loss"]) == pytest.approx(expected)


def test_large_and_close_values_keep_their_precision():
    values = 1e9 + np.repeat([0.0, 0.001, 0.002], 1000) + np.random.default_rng(0).random(3000) * 1e-4
    assert list(fit_segments([0.0, *values], segments=4).labels) == [1, *np.repeat([2, 3, 4], 1000)]


@pytest.fixture
def contest_scores(shared):
    return pd.read_csv(shared / "data/contest-problems.csv")["score"].sort_values(ascending=False).to_numpy()


def test_contest_losses_and_elbow_match_published_values(contest_scores):
    result = fit_segments(contest_scores)
    losses = (result.details["Loss curve"].table["loss"][:9] * 1e4).round(3)
    assert list(losses) == [21.634, 6.144, 2.282, 1.334, 0.854, 0.512, 0.300, 0.210, 0.123]
    assert result.labels.max() == 3


@pytest.mark.parametrize("starts", [[1, 8, 18], [1, 6, 8, 14, 20], [1, 2, 6, 8, 13, 18, 22]])
def test_the_contest_runs_start_at_the_published_ranks(contest_scores, starts):
    assert fit_segments(contest_scores, segments=len(starts), order="given").boundaries == starts[1:]
    assert (
        list(fit_segments(contest_scores, segments=len(starts)).labels.drop_duplicates().index + 1) == starts
    )


@pytest.mark.parametrize("band_count", [2, 3, 5, 8])
def test_elbow_detects_separated_bands(band_count):
    values = np.arange(band_count).repeat(40) + np.random.default_rng(0).normal(0, 0.03, 40 * band_count)
    assert fit_segments(values).labels.max() == band_count


def test_highest_risk_band_is_first():
    assert list(fit_segments([9, 1, 5], segments=3).labels) == [3, 1, 2]
    assert list(fit_segments([9, 1, 5], {"x": "high"}, segments=3).labels) == [1, 3, 2]


def test_a_missing_value_gets_no_band_and_equal_values_share_one():
    result = fit_segments([2, None, 2, -7, np.inf, 2], segments=5)
    assert result.labels.tolist() == [2, pd.NA, 2, 1, pd.NA, 2]
    assert result.boundaries == [2]
    assert result.details["Bands"][["band", "size"]].to_numpy().tolist() == [[1, 1], [2, 3]]


def test_order_selects_the_sort_feature():
    result = fit_segments({"a": [3, 1, 2, 2], "b": [50, 0, 0, 60]}, segments=2, order="a")
    assert list(result.labels) == [2, 1, 2, 2]
    assert result.loss == pytest.approx(
        float(compute_exact_loss([2, 2, 3], "") + compute_exact_loss([0, 60, 50], ""))
    )


def test_concern_feature_is_the_default_sort_key():
    result = fit_segments({"a": [9, 1, 8, 2], "b": [9, 1, 8, 2]}, {"b": "low"}, segments=2)
    assert list(result.labels) == [2, 1, 2, 1]


def test_max_segments_extends_the_loss_curve():
    result = fit_segments(range(20), segments=2, max_segments=6)
    assert (result.labels.max(), len(result.details["Loss curve"].table)) == (2, 6)


def test_invalid_parameters_and_oversized_input_raise():
    with pytest.raises(Problem, match="'given' or one of x"):
        fit_segments([1, 2], order="y")
    with pytest.raises(Problem, match="one feature"):
        fit_segments({"a": [1], "b": [2]}, diameter="median")
    with pytest.raises(Skip, match="too long"):
        fit_segments(np.arange(60_000) % 7, order="given", diameter="median")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("direction", [1, -1])
def test_cut_bounds_do_not_change_the_optimum(monkeypatch, seed, direction):
    rng = np.random.default_rng(seed)
    samples = [
        rng.normal(size=1500).round(2),
        rng.standard_cauchy(1500),
        rng.normal(size=1500) + 6 * rng.integers(3, size=1500),
        np.arange(1500.0),
    ]
    results = []
    for runs_per_iteration in (1, 10**9):  # Converged bounds, and none.
        monkeypatch.setattr(cut_bounds, "RUNS_PER_ITERATION", runs_per_iteration)
        results.append(fit_segments(np.sort(samples[seed])[::direction], order="given", max_segments=7))
    assert results[0].boundaries == results[1].boundaries
    assert results[0].details["Loss curve"].table.equals(results[1].details["Loss curve"].table)
