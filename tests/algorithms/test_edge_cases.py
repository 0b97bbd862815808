"""Tests of the unsupervised algorithms on degenerate input."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eduwatch import Dataset, Skip
from eduwatch.api.details import details_to_json
from eduwatch_plugins import DensityPeaks, FisherSegmentation, FuzzyKPrototypes

pytestmark = pytest.mark.filterwarnings("error")

ALGORITHMS = [
    FuzzyKPrototypes(),
    FuzzyKPrototypes(clusters=9, fuzziness=2, gamma=0, init="random", full_details=True),
    DensityPeaks(share=0.3),
    DensityPeaks(clusters=9, kernel="cutoff", flag="halo", weighted=False, full_details=True),
    FisherSegmentation(),
    FisherSegmentation(segments=9, order="given", full_details=True),
]
NUMBERS = st.sampled_from([np.nan, 0.0, 0.1, 0.1, -3.0, 7.0, 1e12, np.inf])
CATEGORIES = st.sampled_from([None, "a", "b", "缺考"])


@st.composite
def generate_datasets(draw):
    row_count = draw(st.integers(0, 12))
    columns = {}
    for name, values, dtype in [("x", NUMBERS, float), ("y", NUMBERS, float), ("z", CATEGORIES, "str")]:
        if draw(st.booleans()):
            columns[name] = pd.array(
                draw(st.lists(values, min_size=row_count, max_size=row_count)), dtype=dtype
            )
    frame = pd.DataFrame(columns, index=[f"s{row // 2}" for row in range(row_count)])
    return Dataset(frame, concern={"x": "low"} if "x" in frame and draw(st.booleans()) else {})


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)
@settings(max_examples=50)
@given(data=generate_datasets())
def test_result_is_valid_and_deterministic_or_skipped(algorithm, data):
    original_frame = data.frame.copy()
    try:
        result = algorithm.fit(data)
    except Skip as skip:
        assert str(skip).endswith(".")
        return
    assert data.frame.equals(original_frame)
    assert result.labels.index.equals(original_frame.index)
    assert set(result.labels.dropna()) == set(range(1, result.labels.nunique() + 1))
    assert result.labels.equals(data.numbered(result.labels).astype(result.labels.dtype))
    assert result.labels.equals(algorithm.fit(data).labels)
    json.dumps(details_to_json(result.details), allow_nan=False)
    if algorithm.kind == "clustering":
        assert result.membership.between(0, 1).all()
    if algorithm.kind == "outlier":
        assert np.isfinite(result.score).all()


def test_a_cohort_of_three_gets_a_result():
    data = Dataset(
        pd.DataFrame({"mark": [80, 20, 55], "same": 1, "home": ["a", None, "b"]}), None, {"mark": "low"}
    )
    assert list(FuzzyKPrototypes().fit(data).labels) == [3, 1, 2]
    assert list(FisherSegmentation(segments=5).fit(data).labels) == [3, 1, 2]
    assert list(DensityPeaks().fit(data).flagged) == [False] * 3


def test_numbering_leaves_a_missing_label_missing():
    data = Dataset(pd.DataFrame({"absent": [1, 5, 9]}), concern={"absent": "high"})
    assert data.numbered(pd.Series(["a", None, "b"])).tolist() == [2, pd.NA, 1]
