"""The decision graph's values for every row, and a scatter chart of the clusters."""

import numpy as np
import pandas as pd

import eduwatch
from eduwatch_plugins.density_peaks.graph import DENSITY_TITLE, DecisionGraph
from eduwatch_plugins.full_details import build_row_table

MAX_CANDIDATES, MAX_SCATTER_POINTS = 20, 4000


def build_graph_tables(
    graph: DecisionGraph, point_indices: np.ndarray, labels: pd.Series, roles: np.ndarray
) -> eduwatch.Details:
    """Tabulate `graph` for the likeliest centres and for all rows; `point_indices` has each row's point."""
    density, distance = graph.density[point_indices], graph.distance[point_indices]
    columns = {"ρ": density, "δ": distance, "ρ·δ": density * distance}
    table = build_row_table(columns | {"cluster": labels.to_numpy(), "role": roles}, labels.index)
    first_rows = np.unique(point_indices, return_index=True)[1]
    return {
        "Centre candidates": table.iloc[first_rows[graph.select_centres(MAX_CANDIDATES)]],
        "Density and distance": table,
    }


def build_scatter_chart(
    numbers: pd.DataFrame, points: np.ndarray, density: np.ndarray, groups: np.ndarray, seed: int
) -> eduwatch.Chart:
    """Chart the rows by `groups`: on two `numbers`, on one and `density`, or on the principal components.

    `points` is `numbers` after scaling, with a row for each feature. `seed` samples large inputs.
    """
    if len(points) > 2:
        centred = points - points.mean(axis=1, keepdims=True)
        components = np.linalg.eigh(centred @ centred.T).eigenvectors[:, :-3:-1]
        table = pd.DataFrame(
            centred.T @ components, columns=["principal component 1", "principal component 2"]
        )
    else:
        table = numbers.fillna(numbers.median()).rename(columns=str).reset_index(drop=True)
        table = table.assign(**{DENSITY_TITLE: density}).iloc[:, :2]
    x, y = table.columns
    group = "group" if "group" not in table else "cluster group"
    shuffled = np.random.default_rng(seed).permutation(len(table))
    indices = pd.unique(np.append(np.flatnonzero(groups == "centre"), shuffled))[:MAX_SCATTER_POINTS]
    # The legend follows the rows' order: by length, "cluster 2" precedes "cluster 10".
    indices = np.array(sorted(indices, key=lambda index: (len(groups[index]), groups[index])))
    return eduwatch.Chart(table.assign(**{group: groups}).iloc[indices], "scatter", x, y, group)
