"""The decision graph and what is derived from it: centres, clusters, halos and sparseness."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

import eduwatch
from eduwatch_plugins.density_peaks.distances import PairwiseDistances

MAX_AUTO_CENTRES = 50  # Centres, when their number is not given.
MIN_PEAK_RATIO = 2.0  # Minimum ratio of the last centre's height to the next peak's.
MAX_CHART_POINTS = 1000
DENSITY_TITLE = "density (ρ)"


@dataclass(frozen=True)
class DecisionGraph:
    """For each point: its density, its nearest denser point, and the distance to that."""

    density: np.ndarray
    parent: np.ndarray
    distance: np.ndarray
    order: np.ndarray  # The densest first.

    @classmethod
    def from_density(cls, distances: PairwiseDistances, density: np.ndarray) -> Self:
        """Build the graph from the points' `distances` and `density`."""
        # Of equally dense points, the one nearer to the median counts as denser.
        order = np.lexsort(((distances.points**2).sum(axis=0), -density))
        parent = distances.find_nearest_lower_rank(order.argsort())
        distance = np.sqrt(distances.compute_squared_distances(parent))
        distance[order[0]] = np.sqrt(distances.compute_squared_distances(order[:1]).max())
        return cls(density, parent, distance, order)

    def select_centres(self, centre_count: int | None) -> np.ndarray:
        """Return the `centre_count` points with the largest density times distance, the densest first.

        If `centre_count` is None, it is estimated from the graph.
        """
        height = self.density * self.distance
        ranked = self.order[np.argsort(-height[self.order], kind="stable")]
        return ranked[: centre_count or _count_peaks(height[ranked])]

    def assign_clusters(self, centres: np.ndarray, distances: PairwiseDistances) -> np.ndarray:
        """Return for each point the one of `centres` that its chain of parents leads to.

        The densest point has no parent. Unless it is a centre, it joins the nearest one by `distances`.
        """
        ancestors, densest = self.parent.copy(), self.order[:1]
        ancestors[densest] = centres[distances.compute_squared_distances(densest)[centres].argmin()]
        ancestors[centres] = centres
        while (ancestors != (next_ancestors := ancestors[ancestors])).any():
            ancestors = next_ancestors
        return ancestors

    def find_halo(self, clusters: np.ndarray, border: np.ndarray) -> np.ndarray:
        """Return a mask of the points no denser than the densest `border` point of their cluster."""
        limit = np.full(len(clusters), -np.inf)
        np.maximum.at(limit, clusters[border], self.density[border])
        halo: np.ndarray = self.density <= limit[clusters]
        return halo

    def compute_sparseness(self, weights: np.ndarray) -> np.ndarray:
        """Return each point's share of `weights` that is denser, or as dense and nearer to its parent."""
        order = np.lexsort((self.distance, -self.density))
        shares = np.empty(len(order))
        shares[order] = (weights[order].cumsum() - weights[order]) / weights.sum()
        return shares

    def build_chart(self, centres: np.ndarray, flagged: np.ndarray, seed: int) -> eduwatch.Chart:
        """Chart `centres`, the most distant points and a sample drawn with `seed`; mark `flagged`."""
        roles = np.full(len(self.order), "other", dtype=object)
        roles[flagged], roles[centres] = "flagged", "centre"
        highest = np.argsort(-self.distance)[: MAX_CHART_POINTS // 10]
        shuffled = np.random.default_rng(seed).permutation(len(roles))
        chart_indices = pd.unique(np.concatenate([centres, highest, shuffled]))[:MAX_CHART_POINTS]
        axes = {DENSITY_TITLE: self.density, "distance to a denser row (δ)": self.distance}
        table = pd.DataFrame({title: values[chart_indices].round(4) for title, values in axes.items()})
        x, y = axes
        return eduwatch.Chart(table.assign(role=roles[chart_indices]), "scatter", x, y, group="role")


def _count_peaks(heights: np.ndarray) -> int:
    """Return how many of the descending `heights` precede the largest relative drop.

    The first is skipped: the densest point's distance is by convention the maximum.
    """
    peaks = heights[1 : min(MAX_AUTO_CENTRES, int(np.sqrt(len(heights)))) + 1]
    ratios = peaks[:-1] / np.maximum(peaks[1:], 1e-9 * heights[0] or 1.0)
    return int(ratios.argmax()) + 2 if ratios.max(initial=0.0) >= MIN_PEAK_RATIO else 1
