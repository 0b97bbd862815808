"""Tests of the contract that every rule learner must satisfy."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eduwatch import Dataset, RuleSet, Skip
from eduwatch.conditions import parse
from eduwatch.runner.registry import discover_plugins
from eduwatch_plugins import C45, ID3, Scorecard

pytestmark = pytest.mark.filterwarnings("error")
DEFAULTS = [ID3(), C45(), Scorecard()]
LEARNERS = [*DEFAULTS, ID3(prune=False), C45(missing="fractional"), C45(confidence=0.5, min_leaf=1)]

# The values that a column may draw from, and its type.
COLUMNS = [
    ([0, 1, 2, 3, -7], "int64"),
    ([0.1, 0.1 + 0.2, 0.3, -2.5, None], "float64"),
    ([0.1, 0.7, 1e-9, None], "float32"),
    ([1e15, 1e15 + 0.125, -1e300, np.inf, -np.inf, None], "float64"),
    (list(np.linspace(-3, 3, 300)), "float64"),
    ([1, 2, None], "Int64"),
    ([5.0], "float64"),
    ([None], "float64"),
    (["a", "it's", "(b)", "", "2025-01-01", None], "str"),
    (["甲", "乙", None], "category"),
    ([10, 20, None], "category"),
    (["a", 1, None], object),
    ([True, False, None], "boolean"),
    ([True, False], bool),
    (["2025-01-01", "2025-01-02", None], "datetime64[s]"),
]


@st.composite
def generate_cohorts(draw):
    """Draw a training dataset and a prediction dataset with edge-case values and dtypes."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    column_specs = draw(st.lists(st.sampled_from(COLUMNS), min_size=1, max_size=4))
    row_count, risk, columns = draw(st.sampled_from([3, 12, 150])), 0, {}
    for name, (values, dtype) in zip(["x", "(final) mark", 7, "or"], column_specs, strict=False):
        value_indices = rng.integers(len(values), size=row_count + 40)
        if dtype is object:
            # A mixed column is text only if it has a string, and both datasets must agree on its type.
            value_indices[[0, -1]] = 0
        columns[name] = pd.Series([values[value_index] for value_index in value_indices], dtype=dtype)
        risk = risk + rng.normal(size=len(values))[value_indices]
    frame = pd.DataFrame(columns).set_axis(rng.permutation(row_count + 40))
    target = pd.Series(2 * risk + rng.normal(size=row_count + 40) > 0, frame.index)
    concern = draw(st.sampled_from([{}, {"x": "low"}, {"x": "high"}]))
    return Dataset(frame[:row_count], target[:row_count], concern), Dataset(frame[row_count:], None, concern)


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: learner.name)
@settings(max_examples=40)
@given(generate_cohorts())
def test_edge_case_data_yields_consistent_rules_or_skip(learner, datasets):
    training_data, current_data = datasets
    original_frame = training_data.frame.copy()
    try:
        serialized = json.dumps(learner.fit(training_data).to_dict(), allow_nan=False)
    except Skip:
        return
    assert json.dumps(learner.fit(training_data).to_dict()) == serialized
    pd.testing.assert_frame_equal(training_data.frame, original_frame)

    rules, renamed_frame = RuleSet.from_dict(json.loads(serialized)), current_data.frame.rename(columns=str)
    probability, matched = rules.probability(current_data.frame), rules.match(current_data.frame)
    assert probability.index.equals(current_data.frame.index)
    assert probability.between(0, 1).all()
    masks = [parse(rule.condition).holds(renamed_frame) for rule in rules.rules]
    assert all(
        masks[index][row]
        for row, reasons in enumerate(rules.reasons(current_data.frame))
        for index in reasons
    )
    if not rules.points:
        assert all(np.array_equal(mask, matched == index) for index, mask in enumerate(masks))
    if rules.points or getattr(learner, "missing", "") != "fractional":
        for rule in rules.rules:
            mask = parse(rule.condition).holds(training_data.frame.rename(columns=str))
            assert (rule.support, rule.hits) == (mask.sum(), training_data.target[mask].sum())

    alerted = np.zeros(40, dtype=bool)
    for rule in rules.top(current_data, 0.2):
        alerted |= parse(rule.condition).holds(renamed_frame)
    eligible = (probability > rules.base_rate + 1e-9) & (matched >= 0)
    assert alerted.any() == eligible.any()
    assert eligible[alerted].all()
    assert not probability[alerted].min() < probability[eligible & ~alerted].max()
    assert alerted.sum() <= 8 or probability[alerted].nunique() == 1


@pytest.mark.parametrize("learner", DEFAULTS, ids=lambda learner: learner.name)
class TestWithDefaults:
    @pytest.mark.parametrize(
        ("values", "target", "reason"),
        [
            ([1, 2, 3], None, "no outcomes"),
            ([1, 2, 3], [None] * 3, "No row has a known outcome"),
            ([], [], "No row has a known outcome"),
            ([1, 2, 3], [True] * 3, "same outcome"),
            ([np.nan] * 3, [True, False, True], "No feature"),
            (range(5000), range(5000), "5,000 classes are too many"),
        ],
    )
    def test_untrainable_data_is_skipped_with_reason(self, learner, values, target, reason):
        with pytest.raises(Skip, match=reason):
            learner.fit(Dataset(pd.DataFrame({"x": values}), None if target is None else pd.Series(target)))

    def test_high_cardinality_column_is_excluded(self, learner):
        frame = pd.DataFrame({"note": [f"n{index}" for index in range(600)], "x": range(600)})
        assert learner.fit(Dataset(frame, frame["x"] < 100)).details["Features left out"].startswith("note:")

    def test_probabilities_are_calibrated_and_top_decile_is_filled(self, learner):
        rng = np.random.default_rng(1)
        frame = pd.DataFrame({"days": rng.poisson(6, 12_000), "mark": rng.normal(60, 15, 12_000)})
        failed = (5 - frame["days"]) / 2 + (60 - frame["mark"]) / 15 + rng.logistic(size=12_000) > 0
        concern = {"days": "low", "mark": "low"}
        rules = learner.fit(Dataset(frame[:4000], failed[:4000], concern))
        test_frame, probability = frame[4000:], rules.probability(frame[4000:])
        error = (probability - failed[4000:]).groupby(probability // 0.2).mean()
        assert error.abs().max() < 0.06
        calibration = rules.details["Calibration, on the training rows"].table
        assert calibration["rows"].sum() == 4000
        assert calibration["observed"] @ calibration["rows"] == pytest.approx(failed[:4000].sum())
        top = [
            parse(rule.condition).holds(test_frame)
            for rule in rules.top(Dataset(test_frame, None, concern), 0.1)
        ]
        assert 790 <= np.any(top, axis=0).sum() <= 800

    def test_every_parameter_is_described(self, learner):
        parameters = discover_plugins(None, read_docstrings=True).get_algorithm(learner.name).parameters
        assert all(parameter.description for parameter in parameters.values())


@pytest.mark.parametrize("learner", [ID3(), C45(), Scorecard()], ids=lambda learner: learner.name)
def test_text_in_a_row_without_an_outcome_makes_the_column_categorical(learner):
    frame = pd.DataFrame({"x": [1, 2] * 50 + ["absent"]})
    rule_set = learner.fit(Dataset(frame, pd.Series([True, False] * 50 + [None])))
    assert rule_set.predict(frame).tolist()[:2] == [True, False]
