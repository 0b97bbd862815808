"""The base class of each algorithm kind."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field

from eduwatch.api.dataset import Dataset
from eduwatch.api.results import Clusters, Outliers, Predictions, Segments
from eduwatch.api.ruleset import RuleSet

Result = Clusters | Outliers | Predictions | RuleSet | Segments


class Skip(Exception):
    """Raise this from `fit` if the data is insufficient. The run is logged as skipped, with the message."""


class Algorithm(BaseModel):
    """Base class of all algorithms. Its pydantic fields are its parameters.

    Parameters
    ----------
    seed : int, default=0
        Seed for every random number generator that `fit` uses.

    Attributes
    ----------
    name : str
        The value of `plugin` that selects this algorithm in the settings.
    kind : str
        The algorithm kind, set by the base class.
    """

    model_config = ConfigDict(extra="forbid")

    name: ClassVar[str]
    kind: ClassVar[str]

    seed: int = Field(default=0, ge=0, lt=2**32, description="Starts every random choice.")

    @abstractmethod
    def fit(self, data: Dataset) -> Result:
        """Compute the result for `data`, which must not be modified."""


class Clusterer(Algorithm):
    """Base class of algorithms that assign each student to a cluster."""

    kind: ClassVar[str] = "clustering"

    @abstractmethod
    def fit(self, data: Dataset) -> Clusters: ...


class OutlierDetector(Algorithm):
    """Base class of algorithms that score students and flag the outliers."""

    kind: ClassVar[str] = "outlier"

    @abstractmethod
    def fit(self, data: Dataset) -> Outliers: ...


class RuleLearner(Algorithm):
    """Base class of algorithms that learn IF-THEN rules to predict `data.target`."""

    kind: ClassVar[str] = "tree-rule"

    @abstractmethod
    def fit(self, data: Dataset) -> RuleSet: ...


class Predictor(Algorithm):
    """Base class of supervised models of any form. Only their predictions leave the worker."""

    kind: ClassVar[str] = "predictor"

    @abstractmethod
    def fit_predict(self, training: Dataset, data: Dataset) -> Predictions:
        """Fit the boolean `training.target`, and predict the probability of True for each row of `data`."""

    def fit(self, data: Dataset) -> Predictions:
        """Fit `data`, and return the in-sample predictions."""
        return self.fit_predict(data, replace(data, target=None))


class Segmenter(Algorithm):
    """Base class of algorithms that partition ordered students into bands."""

    kind: ClassVar[str] = "segmentation"

    @abstractmethod
    def fit(self, data: Dataset) -> Segments: ...
