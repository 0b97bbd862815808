"""Cluster profiles: each cluster's feature means compared with the cohort's."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import eduwatch
from eduwatch_plugins.kprototypes.encoding import Centres, EncodedRows, EncodingMetadata

MAX_CATEGORY_VALUES = 8  # Of each category, the commonest.
MAX_TRAITS = 3
MAX_BARS = 32
MIN_EFFECT_SIZE = 0.3  # In standard deviations from the cohort's mean.


class _FeatureStatistic(NamedTuple):
    """A number's mean, or the share that holds one value of a category."""

    name: str
    is_share: bool
    means: np.ndarray  # The cohort's, then each cluster's.
    standard_deviation: float

    def format_trait(self, cluster: int) -> str:
        """Describe how the mean of `cluster` differs from the cohort's."""
        cluster_mean, cohort = self.means[[cluster, 0]]
        if self.is_share:
            return f"{self.name} for {cluster_mean:.0%} (cohort: {cohort:.0%})"
        direction = "high" if cluster_mean > cohort else "low"
        return f"{direction} {self.name}, {_format_number(cluster_mean)} (cohort: {_format_number(cohort)})"


def build_profile(rows: EncodedRows, metadata: EncodingMetadata, labels: np.ndarray) -> eduwatch.Details:
    """Return tables and a chart of the clusters `labels` of `rows`, decoded with `metadata`."""
    clusters = np.arange(1, labels.max() + 1)
    members = np.vstack([np.ones(len(rows)), labels == clusters[:, None]])
    statistics = _compute_numeric_statistics(rows, metadata, members) + _compute_category_statistics(
        rows, metadata, members
    )
    sizes = np.bincount(labels)[1:]
    effect_sizes = _compute_effect_sizes(statistics)
    traits = [_format_traits(statistics, effect_sizes[:, cluster - 1], cluster) for cluster in clusters]
    titles = ["cohort", *(f"cluster {cluster}" for cluster in clusters)]
    means = dict(zip(titles, np.array([statistic.means for statistic in statistics]).T, strict=True))
    return {
        "Clusters": pd.DataFrame(
            {"cluster": clusters, "size": sizes, "share": sizes / len(rows), "set apart by": traits}
        ),
        "Means and shares": pd.DataFrame({"feature": [statistic.name for statistic in statistics], **means}),
        "Where they differ most": _build_chart(statistics, effect_sizes, titles[1:]),
    }


def build_centre_table(centres: Centres, metadata: EncodingMetadata) -> pd.DataFrame:
    """Tabulate `centres` by cluster number, decoded with `metadata` to the features' own units."""
    columns = dict(zip(metadata.numbers, (centres.means * metadata.spans + metadata.origins).T, strict=True))
    for (name, values), codes in zip(metadata.categories.items(), centres.modes.T, strict=True):
        columns[name] = values.to_numpy(object)[codes]
    numbers = pd.RangeIndex(1, len(centres.means) + 1, name="cluster")
    return pd.DataFrame(columns, numbers).reset_index(allow_duplicates=True)


def _compute_numeric_statistics(
    rows: EncodedRows, metadata: EncodingMetadata, members: np.ndarray
) -> list[_FeatureStatistic]:
    means = rows.compute_means(members) * metadata.spans + metadata.origins
    squares = np.einsum("ij,ij->i", rows.numbers, rows.numbers)
    deviations = metadata.spans * np.sqrt(squares / [np.count_nonzero(known) for known in rows.known])
    return [
        _FeatureStatistic(name, False, *statistic)
        for name, *statistic in zip(metadata.numbers, means.T, deviations, strict=True)
    ]


def _compute_category_statistics(
    rows: EncodedRows, metadata: EncodingMetadata, members: np.ndarray
) -> list[_FeatureStatistic]:
    statistics, sizes = [], members.sum(axis=1)
    for (name, values), counts in zip(
        metadata.categories.items(), rows.count_categories(members), strict=True
    ):
        most_frequent = np.argsort(-counts[0], kind="stable")[:MAX_CATEGORY_VALUES]
        for value, shares in zip(
            values.to_numpy(object)[most_frequent], counts.T[most_frequent].round() / sizes, strict=True
        ):
            title = f"{name} missing" if pd.isna(value) else f"{name} = {value}"
            statistics.append(_FeatureStatistic(title, True, shares, (shares[0] * (1 - shares[0])) ** 0.5))
    return statistics


def _compute_effect_sizes(statistics: list[_FeatureStatistic]) -> np.ndarray:
    """Return each cluster's difference from the cohort on `statistics`, in standard deviations."""
    means, deviations = (
        np.array([statistic.means for statistic in statistics]),
        np.array([[statistic.standard_deviation] for statistic in statistics]),
    )
    effect_sizes: np.ndarray = np.nan_to_num(
        (means[:, 1:] - means[:, :1]) / np.where(deviations > 0, deviations, np.inf)
    )
    return effect_sizes


def _format_traits(statistics: list[_FeatureStatistic], effect_sizes: np.ndarray, cluster: int) -> str:
    # That a value is rare in a cluster only repeats that another is common there.
    strengths = np.where([statistic.is_share for statistic in statistics], effect_sizes, np.abs(effect_sizes))
    strongest = np.argsort(-strengths, kind="stable")[:MAX_TRAITS]
    traits = [
        statistics[index].format_trait(cluster) for index in strongest if strengths[index] >= MIN_EFFECT_SIZE
    ]
    return "; ".join(traits) or "nothing much"


def _build_chart(
    statistics: list[_FeatureStatistic], effect_sizes: np.ndarray, titles: list[str]
) -> eduwatch.Chart:
    indices = np.argsort(-np.ptp(effect_sizes, axis=1), kind="stable")[: max(1, MAX_BARS // len(titles))]
    names, measure = [statistics[index].name for index in indices], "standard deviations from the cohort"
    table = {
        "feature": names * len(titles),
        "group": np.repeat(titles, len(names)),
        measure: effect_sizes[indices].T.ravel(),
    }
    return eduwatch.Chart(pd.DataFrame(table), "bar", "feature", measure, group="group")


def _format_number(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"
