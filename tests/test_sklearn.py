"""Algorithms work as scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import eduwatch
from eduwatch_plugins import C45, ID3, DensityPeaks, FisherSegmentation, FuzzyKPrototypes, Scorecard

LEARNERS = pytest.mark.parametrize("learner", [C45(), ID3(), Scorecard()], ids=lambda learner: learner.name)
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"mark": RNG.integers(0, 100, 300).astype(float), "programme": RNG.choice(["art", "law"], 300)},
    index=RNG.permutation(300),
)
RESULTS = np.where(FRAME.mark < 30, "fail", "pass")
as_estimator = eduwatch.sklearn.as_estimator


class Thresholds(eduwatch.RuleLearner):
    name = "thresholds"

    def fit(self, data):
        return eduwatch.RuleSet.from_conditions(["mark < 30", "mark < 70"], data)


@LEARNERS
def test_probability_is_that_of_the_rarer_of_two_named_classes(learner):
    rules = learner.fit(eduwatch.Dataset(FRAME, pd.Series(RESULTS, FRAME.index)))
    probability = rules.probability(FRAME)
    assert rules.event == "fail"
    assert probability[FRAME.mark < 20].min() > 0.6 > 0.4 > probability[FRAME.mark > 50].max()


@LEARNERS
@pytest.mark.parametrize("target", [RESULTS, RESULTS == "fail", (RESULTS == "pass").astype(int)])
def test_cross_validation_scores_any_two_classes(learner, target):
    assert cross_val_score(as_estimator(learner), FRAME, target, scoring="roc_auc", cv=3).min() > 0.95


@pytest.mark.parametrize("learner", [C45(), ID3(), Thresholds()], ids=lambda learner: learner.name)
def test_predict_proba_has_a_column_per_class_and_agrees_with_predict(learner):
    grades = pd.cut(FRAME.mark, [-1, 29, 69, 100], labels=["c", "b", "a"]).astype(str)
    estimator = as_estimator(learner).fit(FRAME, grades)
    probabilities = estimator.predict_proba(FRAME)
    assert estimator.classes_.tolist() == ["a", "b", "c"]
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert (estimator.classes_[probabilities.argmax(axis=1)] == estimator.predict(FRAME)).all()
    assert estimator.score(FRAME, grades) > 0.9


def test_grid_search_sets_the_algorithms_own_parameters_in_a_pipeline():
    pipeline = make_pipeline(SimpleImputer(), as_estimator(C45()))
    step = pipeline.steps[-1][0]
    search = GridSearchCV(pipeline, {f"{step}__min_leaf": [2, 150]}, cv=3).fit(FRAME[["mark"]], RESULTS)
    assert search.best_params_ == {f"{step}__min_leaf": 2}
    assert pickle.loads(pickle.dumps(search)).score(FRAME[["mark"]], RESULTS) > 0.95


def test_clone_keeps_parameters_and_drops_the_fit():
    original = as_estimator(C45(max_depth=3), concern={"mark": "low"}).fit(FRAME, RESULTS)
    copy = clone(original)
    assert (copy.get_params()["max_depth"], copy.concern) == (3, {"mark": "low"})
    with pytest.raises(NotFittedError):
        copy.predict(FRAME)
    assert copy.set_params(max_depth=5).get_params()["max_depth"] == 5
    assert original.get_params()["max_depth"] == 3


def test_invalid_arguments_are_named():
    with pytest.raises(ValueError, match="did you mean 'max_depth'"):
        as_estimator(C45()).set_params(maxdepth=2)
    with pytest.raises(ValueError, match="feature names"):
        as_estimator(C45()).fit(FRAME, RESULTS).predict(FRAME.rename(columns={"mark": "score"}))
    with pytest.raises(eduwatch.Problem, match="pass an instance"):
        as_estimator(C45)


@pytest.mark.parametrize("algorithm", [FuzzyKPrototypes(clusters=2), FisherSegmentation(segments=2)])
def test_clusterers_label_rows_from_zero(algorithm):
    groups = np.arange(100) % 2
    values = (groups * 10 + np.linspace(0, 1, 100))[:, None]
    labels = make_pipeline(SimpleImputer(), as_estimator(algorithm)).fit_predict(values)
    assert set(labels) == {0, 1} and adjusted_rand_score(groups, labels) == 1


def test_outlier_detectors_return_minus_one_for_flagged_rows():
    values = np.vstack([np.random.default_rng(0).normal(size=(99, 2)), [[30, 30]]])
    estimator = as_estimator(DensityPeaks(share=0.01))
    assert np.flatnonzero(estimator.fit_predict(values) == -1).tolist() == [99]
    assert estimator.outlier_scores_.argmax() == 99


class LowMarks(eduwatch.Predictor):
    name = "low_marks"

    def fit_predict(self, training, data):
        return eduwatch.Predictions(1.0 * (data.frame.mark <= training.frame.mark[training.target].max()))


@pytest.mark.parametrize("classes", [RESULTS, RESULTS == "fail"], ids=["named", "boolean"])
def test_predictor_is_a_binary_classifier(classes):
    estimator = as_estimator(LowMarks())
    assert cross_val_score(estimator, FRAME, classes, cv=3, scoring="roc_auc").min() > 0.95
    assert list(estimator.fit(FRAME, classes).predict(FRAME)) == list(classes)
    with pytest.raises(ValueError, match="needs two classes, but y has 3"):
        estimator.fit(FRAME, np.arange(300) % 3)
