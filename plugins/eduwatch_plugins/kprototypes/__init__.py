"""Fuzzy K-Prototypes: clusters of rows that hold both numbers and categories."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

import eduwatch
from eduwatch_plugins.full_details import FullDetails, build_row_table, truncate_tables
from eduwatch_plugins.kprototypes.encoding import Centres, EncodedRows, EncodingMetadata, encode_dataset
from eduwatch_plugins.kprototypes.initialization import initialize_by_density
from eduwatch_plugins.kprototypes.profile import build_centre_table, build_profile

# Rounding leaves about this much of a dissimilarity that should be 0.
ZERO_DISTANCE = 1e-14


class _Solution(NamedTuple):
    """The state of the iteration when it stops."""

    centres: Centres
    distances: np.ndarray  # Like `weights`, a row for each cluster.
    weights: np.ndarray
    objective: float
    rounds: int


class FuzzyKPrototypes(eduwatch.Clusterer):
    """Sorts students into groups by numbers and categories alike, each with a degree of membership."""

    name = "kprototypes"

    clusters: int = Field(default=4, ge=1, le=100)
    """How many clusters. There are fewer when there are fewer distinct rows."""
    fuzziness: float = Field(default=1.2, gt=1, le=10)
    """Near 1, a row belongs to one cluster; higher, it is shared among them. The published value is 2."""
    gamma: float = Field(default=0.2, ge=0, le=1e6)
    """The weight of one differing category, beside numbers scaled from 0 to 1."""
    init: Literal["density", "random"] = "density"
    """Start from dense rows that lie far apart, or from random ones."""
    sample: int = Field(default=1200, ge=100, le=50_000)
    """With more rows than this, the start is worked out on a random sample of this many."""
    tolerance: float = Field(default=1e-5, ge=0, lt=1)
    """Stop once a round changes the objective by no more than this share of it."""
    max_rounds: int = Field(default=100, ge=1, le=10_000)
    """Stop after this many rounds in any case."""
    full_details: FullDetails = False

    def fit(self, data: eduwatch.Dataset) -> eduwatch.Clusters:
        """Cluster the rows of `data` and profile each cluster."""
        rows, metadata = encode_dataset(data)
        solution, nearest = self._relocate_empty_clusters(
            rows, self._iterate_until_converged(rows, self._initialize_centres(rows))
        )
        # A row at zero distance from every centre joins the largest cluster.
        nearest[solution.distances.max(axis=0) <= ZERO_DISTANCE] = np.bincount(nearest).argmax()

        labels = data.numbered(pd.Series(nearest, data.frame.index, copy=False))
        membership = pd.Series(
            np.minimum(solution.weights.max(axis=0) ** (1 / self.fuzziness), 1), labels.index
        )
        details = build_profile(rows, metadata, labels.to_numpy())
        details |= {"Objective": solution.objective, "Rounds": solution.rounds}
        if data.target is not None and data.target.notna().any():
            classes = pd.crosstab(labels.to_numpy(), data.target.to_numpy()).to_numpy()
            details["Accuracy"] = float(classes.max(axis=1).sum() / classes.sum())
            details["Adjusted Rand index"] = eduwatch.compute_adjusted_rand_index(classes)
        if self.full_details:
            details |= self._build_study_details(solution, metadata, nearest, labels)
        return eduwatch.Clusters(labels, membership, details)

    def _build_study_details(
        self, solution: _Solution, metadata: EncodingMetadata, nearest: np.ndarray, labels: pd.Series
    ) -> eduwatch.Details:
        """Tabulate the centres and memberships of `solution`. `nearest` is `labels` before renumbering."""
        order = nearest[np.unique(labels, return_index=True)[1]]
        centres = Centres(solution.centres.means[order], solution.centres.modes[order])
        memberships = np.minimum(solution.weights[order] ** (1 / self.fuzziness), 1).round(6)
        columns = {f"cluster {number}": values for number, values in enumerate(memberships, 1)}
        matrix = build_row_table({"cluster": labels.to_numpy(), **columns}, labels.index)
        return truncate_tables(
            {"Centres": build_centre_table(centres, metadata), "Membership matrix": matrix}
        )

    def _initialize_centres(self, rows: EncodedRows) -> Centres:
        rng = np.random.default_rng(self.seed)
        clusters = min(self.clusters, len(rows))
        sample_rows = (
            rows.take(rng.choice(len(rows), self.sample, replace=False)) if len(rows) > self.sample else rows
        )
        if self.init == "density":
            centres = initialize_by_density(sample_rows, clusters)
        else:
            indices = rng.choice(len(sample_rows), clusters, replace=False)
            centres = sample_rows.take_centres(indices, indices)
        # Rounds on the sample are cheap, and leave few to be done on all the rows.
        return centres if sample_rows is rows else self._iterate_until_converged(sample_rows, centres).centres

    def _iterate_until_converged(self, rows: EncodedRows, centres: Centres) -> _Solution:
        """Alternate membership and centre updates on `rows`, starting from `centres`."""
        previous_objective, rounds = np.inf, 0
        while True:
            distances = rows.compute_dissimilarity(centres, self.gamma)
            weights, objective = self._compute_weights(distances)
            if rounds == self.max_rounds or abs(previous_objective - objective) <= self.tolerance * objective:
                return _Solution(centres, distances, weights, objective, rounds)
            centres, previous_objective, rounds = rows.compute_centres(weights), objective, rounds + 1

    def _relocate_empty_clusters(
        self, rows: EncodedRows, solution: _Solution
    ) -> tuple[_Solution, np.ndarray]:
        """Move each empty cluster's centre to the farthest row; also return each row's cluster index."""
        for _ in range(self.clusters):
            nearest, (means, modes) = solution.distances.argmin(axis=0), solution.centres
            sizes = np.bincount(nearest, minlength=len(means))
            if sizes.all():
                return solution, nearest
            min_distances = solution.distances.min(axis=0)
            if min_distances.max() <= ZERO_DISTANCE:
                means, modes = means[sizes > 0], modes[sizes > 0]
            else:
                farthest_index = min_distances.argmax(keepdims=True)
                means[[sizes.argmin()]], modes[[sizes.argmin()]] = rows.take_centres(
                    farthest_index, farthest_index
                )
            solution = self._iterate_until_converged(rows, Centres(means, modes))
        return solution, solution.distances.argmin(axis=0)

    def _compute_weights(self, distances: np.ndarray) -> tuple[np.ndarray, float]:
        """Return membership to the power of `fuzziness`, and the objective, for `distances`."""
        nearest = distances.min(axis=0)
        on_centre = nearest <= ZERO_DISTANCE
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = nearest / distances
        if on_centre.any():
            ratios[:, on_centre], nearest[on_centre] = distances[:, on_centre] <= ZERO_DISTANCE, 0.0
        shares = ratios ** (1 / (self.fuzziness - 1))
        totals = shares.sum(axis=0)
        scale = totals**-self.fuzziness
        shares *= ratios
        shares *= scale
        return shares, float((nearest * totals * scale).sum())
