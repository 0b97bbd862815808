"""The result types that have a value per student, indexed like `Dataset.frame`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from eduwatch.api import display
from eduwatch.api.details import Details


class _DisplayMixin(ABC):
    @abstractmethod
    def _build_summary(self) -> tuple[str, Details]:
        """Return the title and the details to display."""

    def __repr__(self) -> str:
        return display.render_text(*self._build_summary())

    def _repr_html_(self) -> str:
        return display.render_html(*self._build_summary())


@dataclass(frozen=True, eq=False, repr=False)
class Clusters(_DisplayMixin):
    """The result of a `Clusterer`.

    Parameters
    ----------
    labels : Series of shape (n_students,)
        The cluster of each row.
    membership : Series of shape (n_students,), default=None
        The degree of membership in that cluster, from 0 to 1. None means 1 for every row.
    details : dict, default={}
        Numbers, text, tables and charts to display, by title.
    """

    labels: pd.Series
    membership: pd.Series | None = None
    details: Details = field(default_factory=dict)

    def _build_summary(self) -> tuple[str, Details]:
        return _format_title(self.labels, "cluster"), {
            "Sizes": _count_group_sizes(self.labels, "cluster"),
            **self.details,
        }


@dataclass(frozen=True, eq=False, repr=False)
class Outliers(_DisplayMixin):
    """The result of an `OutlierDetector`.

    Parameters
    ----------
    score : Series of shape (n_students,)
        The outlier score of each row. Higher is more anomalous.
    flagged : Series of bool, of shape (n_students,)
        Whether each row is an outlier.
    labels : Series of shape (n_students,), default=None
        The cluster of each row, if the algorithm computes clusters.
    details : dict, default={}
        Numbers, text, tables and charts to display, by title.
    """

    score: pd.Series
    flagged: pd.Series
    labels: pd.Series | None = None
    details: Details = field(default_factory=dict)

    def _build_summary(self) -> tuple[str, Details]:
        rows = pd.DataFrame({"score": self.score, "flagged": self.flagged})
        top_rows = rows.sort_values("score", ascending=False).head(5)
        top_rows.index.names = [name or "row" for name in top_rows.index.names]
        title = f"{np.count_nonzero(self.flagged):,} of {len(rows):,} students flagged"
        return title, {"Highest scores": top_rows, **self.details}


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(_DisplayMixin):
    """The result of a `Predictor`.

    Parameters
    ----------
    probability : Series or ndarray of shape (n_students,)
        The probability of the outcome for each row, from 0 to 1.
    contributions : DataFrame or ndarray of shape (n_students, n_features), default=None
        How much each feature raises each row's risk, on any scale. A DataFrame may omit features; an array
        has the columns of `data.frame` or of `data.numeric`. The largest become an alert's reasons.
    details : dict, default={}
        Numbers, text, tables and charts to display, by title.
    """

    probability: pd.Series | np.ndarray
    contributions: pd.DataFrame | np.ndarray | None = None
    details: Details = field(default_factory=dict)

    def _build_summary(self) -> tuple[str, Details]:
        probability = pd.Series(self.probability).rename("probability").rename_axis("row")
        title = f"{len(probability):,} students, with a mean probability of {probability.mean():.2f}"
        return title, {"Highest probabilities": probability.nlargest(5).to_frame(), **self.details}


@dataclass(frozen=True, eq=False, repr=False)
class Segments(_DisplayMixin):
    """The result of a `Segmenter`.

    Parameters
    ----------
    labels : Series of shape (n_students,)
        The band of each row; missing for a row without one.
    loss : float, default=None
        The value of the minimised objective.
    boundaries : list of float, default=[]
        The values at which bands begin.
    details : dict, default={}
        Numbers, text, tables and charts to display, by title.
    """

    labels: pd.Series
    loss: float | None = None
    boundaries: list[float] = field(default_factory=list)
    details: Details = field(default_factory=dict)

    def _build_summary(self) -> tuple[str, Details]:
        return _format_title(self.labels, "band"), {
            "Sizes": _count_group_sizes(self.labels, "band"),
            **self.details,
        }


def _format_title(labels: pd.Series, group_name: str) -> str:
    group_count = pd.Series(labels).nunique()
    return f"{len(labels):,} students in {group_count:,} {group_name}{'s' * (group_count != 1)}"


def _count_group_sizes(labels: pd.Series, group_name: str) -> pd.DataFrame:
    return pd.Series(labels).value_counts().sort_index().rename_axis(group_name).to_frame("students")
