"""Clustering by density peaks (Rodriguez and Laio 2014), with outlier scores."""

from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, FiniteFloat, PositiveInt, model_validator

import eduwatch
from eduwatch_plugins.density_peaks.distances import PairwiseDistances
from eduwatch_plugins.density_peaks.graph import DecisionGraph
from eduwatch_plugins.density_peaks.study_details import build_graph_tables, build_scatter_chart
from eduwatch_plugins.full_details import FullDetails, truncate_tables
from eduwatch_plugins.preprocessing import flag_top_share

MAX_ROWS = 500_000
MAX_CLUSTERS = 100


class DensityPeaks(eduwatch.OutlierDetector):
    """Finds students who have few others like them, and who differ on the worrying side."""

    name = "density_peaks"

    clusters: int | None = Field(default=None, ge=1, le=MAX_CLUSTERS)
    """How many clusters. Left out, it is how many peaks stand clear in the decision graph."""
    centres: list[PositiveInt] | None = Field(default=None, min_length=1, max_length=MAX_CLUSTERS)
    """The rows to use as centres, counting from 1."""
    min_rho: FiniteFloat | None = Field(default=None, ge=0)
    """Use as centres the rows with at least this density, and at least `min_delta`."""
    min_delta: FiniteFloat | None = Field(default=None, ge=0)
    """Use as centres the rows at least this far from a denser row, and with at least `min_rho`."""
    cutoff: float = Field(default=0.02, gt=0, lt=1)
    """The share of all pairs of rows that count as neighbours."""
    kernel: Literal["gaussian", "cutoff"] = "gaussian"
    """Density as a smooth sum over the other rows, or as a count of neighbours."""
    flag: Literal["top", "halo"] = "top"
    """Flag the highest scores, or the clusters' halos as published."""
    share: float = Field(default=0.05, ge=0, le=1)
    """The share of the rows that 'top' flags."""
    weighted: bool = True
    """Divide each feature by its standard deviation."""
    scale: Literal["std", "minmax"] = "std"
    """'minmax' divides each feature by its range instead, whatever `weighted` is."""
    full_details: FullDetails = False

    @model_validator(mode="after")
    def _check_centre_selection(self) -> Self:
        has_threshold = self.min_rho is not None or self.min_delta is not None
        if bool(self.clusters) + bool(self.centres) + has_threshold > 1:
            raise ValueError("clusters, centres and min_rho or min_delta each select the centres; give one")
        return self

    def fit(self, data: eduwatch.Dataset) -> eduwatch.Outliers:
        """Cluster the rows of `data`, score them and flag the outliers."""
        numbers = _select_varying_features(data)
        points = self._scale_features(numbers)
        distances = PairwiseDistances(points)
        cutoff = distances.compute_quantile(self.cutoff, self.seed)
        graph = DecisionGraph.from_density(distances, distances.compute_density(cutoff, self.kernel))
        centres = self._select_centres(graph, distances.point_indices)
        clusters = graph.assign_clusters(centres, distances)

        index = data.frame.index
        score = pd.Series(graph.compute_sparseness(distances.weights)[distances.point_indices], index)
        if data.concern.keys() & set(data.numeric):
            # Sparseness alone flags the most active students and misses a dense inactive group.
            risk_score = data.worry
            score = risk_score + score * risk_score.clip(upper=1.0)
        if self.flag == "halo":
            flagged = pd.Series(
                graph.find_halo(clusters, distances.find_borders(cutoff, clusters))[distances.point_indices],
                index,
            )
        else:
            flagged = flag_top_share(score, self.share)
        labels = data.numbered(pd.Series(clusters[distances.point_indices], index))

        details: eduwatch.Details = {
            "Cut-off distance": cutoff,
            "Clusters": labels.value_counts().sort_index().rename_axis("cluster").reset_index(name="size"),
            "Decision graph": graph.build_chart(
                centres, distances.point_indices[flagged.to_numpy()], self.seed
            ),
            "Flagged": int(flagged.sum()),
            **_compute_rates(flagged, data.target),
        }
        if self.flag == "top" and (tied_count := int((score[~flagged] == score[flagged].min()).sum())):
            details["Not flagged, though level with the last that is"] = tied_count
        if self.flag == "halo" and len(centres) == 1:
            details["Halo"] = "empty by definition: one cluster has no border with another"
        if unused := [str(name) for name in data.categorical]:
            details["Not used, as they are not numbers"] = ", ".join(unused)
        if self.full_details:
            point_indices = distances.point_indices
            roles = np.select([np.isin(point_indices, centres), flagged], ["centre", "flagged"], "other")
            groups = np.where(roles == "other", "cluster " + labels.astype(str), roles)
            details["Scatter of the clusters"] = build_scatter_chart(
                numbers, points, graph.density[point_indices], groups, self.seed
            )
            details |= truncate_tables(build_graph_tables(graph, point_indices, labels, roles))
        return eduwatch.Outliers(score, flagged, labels, details)

    def _scale_features(self, numbers: pd.DataFrame) -> np.ndarray:
        """Return `numbers` with a row for each feature: median-centred, scaled and median-imputed."""
        points = numbers - numbers.median()
        if self.scale == "minmax":
            points /= numbers.max() - numbers.min()
        elif self.weighted:
            points /= numbers.std()
        return points.fillna(0.0).to_numpy().T

    def _select_centres(self, graph: DecisionGraph, point_indices: np.ndarray) -> np.ndarray:
        """Return the points of `graph` that are centres; `point_indices` has each row's point."""
        if self.centres:
            if max(self.centres) > len(point_indices):
                raise eduwatch.Problem(
                    f"centres names row {max(self.centres)}; use rows from 1 to {len(point_indices)}."
                )
            return np.unique(point_indices[np.subtract(self.centres, 1)])
        if self.min_rho is None and self.min_delta is None:
            return graph.select_centres(self.clusters)
        min_rho, min_delta = self.min_rho or 0, self.min_delta or 0
        centres = np.flatnonzero((graph.density >= min_rho) & (graph.distance >= min_delta))
        if not 1 <= len(centres) <= MAX_CLUSTERS:
            raise eduwatch.Problem(
                f"min_rho = {min_rho:g} and min_delta = {min_delta:g} select {len(centres):,} centres; "
                f"choose values from the decision graph that select 1 to {MAX_CLUSTERS}."
            )
        return centres


def _select_varying_features(data: eduwatch.Dataset) -> pd.DataFrame:
    """Return the numeric features of `data` that are not constant, with infinite values as missing."""
    if len(data.frame) > MAX_ROWS:
        raise eduwatch.Skip(f"Comparing every pair of over {MAX_ROWS:,} rows takes too long; split them.")
    numbers = data.numeric.replace([np.inf, -np.inf], np.nan)
    numbers = numbers.loc[:, numbers.max() > numbers.min()]
    if numbers.empty:
        raise eduwatch.Skip("Every numeric feature is constant or missing; add one that varies.")
    return numbers


def _compute_rates(flagged: pd.Series, target: pd.Series | None) -> eduwatch.Details:
    """Return the detection and false-alarm rates of `flagged`; `target` is true for anomalies."""
    if target is None or not target.dropna().isin([0, 1]).all():
        return {}
    flag_rates = flagged.groupby(target.astype(float).to_numpy()).mean()
    titles = {1.0: "Detection rate", 0.0: "False-alarm rate"}
    return {title: float(flag_rates[truth]) for truth, title in titles.items() if truth in flag_rates}
