"""Tests of the ROC and precision-recall charts."""

import numpy as np
import pytest

from eduwatch.metrics import compute_auc
from eduwatch.report.curves import build_curve_details


def get_curve(chart, name):
    return chart.table[chart.table["curve"] == name]


@pytest.mark.parametrize(("row_count", "decimals", "tolerance"), [(80, 0, 1e-12), (20_000, 9, 1e-3)])
def test_area_under_the_roc_chart_is_the_auc(row_count, decimals, tolerance):
    rng = np.random.default_rng(0)
    truth = rng.random(row_count) < 0.3
    score = np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(truth).round(decimals))
    curve = get_curve(build_curve_details({"risk": (score, truth)})["ROC curve"], "risk")
    area = np.trapezoid(curve["recall"], curve["false-alarm rate"])
    assert area == pytest.approx(compute_auc(score, truth), abs=tolerance)
    assert len(curve) <= 151


def test_precision_is_interpolated_among_tied_scores():
    chart = build_curve_details({"risk": ([9, 1, 1, 1, 1], [1, 1, 0, 0, 0])})["Precision-recall curve"]
    assert list(get_curve(chart, "risk")["precision"]) == pytest.approx([1, 1.25 / 2, 1.5 / 3, 1.75 / 4, 0.4])
    assert list(get_curve(chart, "chance")["precision"]) == [0.4, 0.4]


@pytest.mark.parametrize("truth", [[], [True, True], [False, False]])
def test_ranking_with_one_class_has_no_curves(truth):
    assert build_curve_details({"risk": (np.arange(len(truth)), truth)}) == {}
