"""Use an eduwatch algorithm as a scikit-learn estimator. Requires the extra `eduwatch[sklearn]`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, ClusterMixin, OutlierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from eduwatch.api.algorithms import Algorithm, Clusterer, OutlierDetector, Predictor, RuleLearner, Segmenter
from eduwatch.api.dataset import Concern, Dataset
from eduwatch.api.kinds.columns import encode_column
from eduwatch.api.rule import Target
from eduwatch.errors import Problem, format_suggestion


class AlgorithmEstimator(BaseEstimator):  # type: ignore[misc]
    """Exposes the fields of `algorithm` as estimator parameters. `fit` stores its result in `result_`."""

    def __init__(self, algorithm: Algorithm, concern: Mapping[str, Concern]) -> None:
        self.algorithm, self.concern = algorithm, concern

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the algorithm's parameters. They contain no estimators, so `deep` has no effect."""
        return dict(self.algorithm)

    def set_params(self, **params: Any) -> Self:
        """Replace the algorithm with a validated copy that has `params`."""
        fields = type(self.algorithm).model_fields
        for name in params.keys() - fields.keys():
            raise ValueError(
                f"{self.algorithm.name} has no parameter '{name}'; {format_suggestion(name, fields)}"
            )
        explicit_params = {name: getattr(self.algorithm, name) for name in self.algorithm.model_fields_set}
        self.algorithm = type(self.algorithm).model_validate(explicit_params | params, by_name=True)
        return self

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.algorithm.model_copy(deep=True), dict(self.concern))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __repr__(self) -> str:
        return f"as_estimator({self.algorithm!r})"

    def _fit_algorithm(self, X: Any, target: Any = None) -> Any:
        frame = self._to_frame(X, reset=True)
        self.result_: Any = self.algorithm.fit(Dataset(frame, target, self.concern))
        return self.result_

    def _to_frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Check `X` against the columns seen in `fit`, or record them if `reset`. An array gets x0, x1..."""
        validate_data(self, X, reset=reset, skip_check_array=True)
        frame = pd.DataFrame(X).reset_index(drop=True).infer_objects()
        default_names = [f"x{index}" for index in range(frame.shape[1])]
        return frame.set_axis(getattr(self, "feature_names_in_", default_names), axis=1)


class LearnerEstimator(ClassifierMixin, AlgorithmEstimator):  # type: ignore[misc]
    """A classifier whose `result_` is the learned `RuleSet`."""

    def fit(self, X: Any, y: Any) -> Self:
        """Learn rules that predict the classes `y` from the features `X`."""
        self.classes_ = np.array(self._fit_algorithm(X, pd.Series(np.asarray(y))).classes)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row of `X`."""
        check_is_fitted(self)
        return np.asarray(self.result_.predict(self._to_frame(X, reset=False)), self.classes_.dtype)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each of `classes_` for each row of `X`."""
        check_is_fitted(self)
        return np.asarray(self.result_.class_probabilities(self._to_frame(X, reset=False)))


class PredictorEstimator(ClassifierMixin, AlgorithmEstimator):  # type: ignore[misc]
    """A binary classifier. A `Predictor` keeps no model, so every prediction fits `training_` again."""

    def fit(self, X: Any, y: Any) -> Self:
        """Store the features `X` and the two classes `y`. The rarer of two named classes is the outcome."""
        target = Target.of(Dataset(self._to_frame(X, reset=True), pd.Series(np.asarray(y))))
        if target.event is None:
            raise ValueError(f"{self.algorithm.name} needs two classes, but y has {len(target.classes)}.")
        self.classes_, self.event_index_ = np.array(target.classes), target.classes.index(target.event)
        is_event = pd.Series(target.codes == self.event_index_, target.frame.index)
        self.training_ = Dataset(target.frame, is_event, self.concern)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the more probable class of each row of `X`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each of `classes_` for each row of `X`."""
        check_is_fitted(self)
        assert isinstance(self.algorithm, Predictor)
        data = Dataset(self._to_frame(X, reset=False), concern=self.concern)
        result = self.algorithm.fit_predict(self.training_, data)
        probability = encode_column("probability", result.probability, data.frame.index).to_numpy(float)
        columns = [1 - probability, probability]
        return np.column_stack(columns if self.event_index_ else columns[::-1])


class ClusterEstimator(ClusterMixin, AlgorithmEstimator):  # type: ignore[misc]
    """A transductive clusterer, like DBSCAN: `labels_` counts from 0, and is -1 for an unassigned row."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        self.labels_ = pd.factorize(pd.Series(self._fit_algorithm(X).labels), sort=True)[0]
        return self


class OutlierEstimator(OutlierMixin, AlgorithmEstimator):  # type: ignore[misc]
    """A transductive detector, like LocalOutlierFactor. A higher `outlier_scores_` is more unusual."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Score the rows of `X`. `y` is ignored."""
        self.outlier_scores_ = np.asarray(self._fit_algorithm(X).score, float)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Return -1 for each flagged row of `X`, and 1 for the others. `y` is ignored."""
        return np.where(np.asarray(self.fit(X).result_.flagged, bool), -1, 1)


_ESTIMATOR_CLASSES: dict[type, type[AlgorithmEstimator]] = {
    RuleLearner: LearnerEstimator,
    Predictor: PredictorEstimator,
    Clusterer: ClusterEstimator,
    Segmenter: ClusterEstimator,
    OutlierDetector: OutlierEstimator,
}


def as_estimator(algorithm: Algorithm, concern: Mapping[str, Concern] | None = None) -> AlgorithmEstimator:
    """Wrap `algorithm` for `clone`, `Pipeline`, `cross_val_score` and `GridSearchCV`.

    Parameters
    ----------
    algorithm : RuleLearner, Predictor, Clusterer, Segmenter or OutlierDetector
        A configured instance. Its fields become the estimator's parameters.
    concern : mapping of str to {"low", "high"}, default=None
        For each feature, the direction that indicates risk.
    """
    for base_class, estimator_class in _ESTIMATOR_CLASSES.items():
        if isinstance(algorithm, base_class):
            return estimator_class(algorithm, concern or {})
    raise Problem(
        f"as_estimator got {algorithm!r}; pass an instance of a rule learner, predictor, clusterer, segmenter"
        " or outlier detector, such as C45()."
    )
