"""The tables and charts from which a segmentation can be checked by hand."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import eduwatch
from eduwatch_plugins.fisher.partition import RowRuns, Segmentation, find_optimal_segmentations

MAX_TABLE_ROWS = 50  # The diameter table has the square of this many cells.
MAX_CHART_POINTS, MAX_CHART_FEATURES = 500, 8


@dataclass(frozen=True)
class RankedRows:
    """`values`, with a row for each feature, in ascending order of `key`. Ranks count from 1."""

    values: np.ndarray
    key: np.ndarray
    build_runs: Callable[[np.ndarray, np.ndarray], RowRuns]
    diameter: str

    def build_tables(self, max_segments: int) -> eduwatch.Details:
        """Return the diameter, loss and cut-point tables, up to `max_segments` bands."""
        row_count = len(self.key)
        if row_count > MAX_TABLE_ROWS:
            return {"Diameter, loss and cut-point tables": f"only for up to {MAX_TABLE_ROWS} rows"}
        diameters, losses, cut_points = [], [], []
        for end in range(1, row_count + 1):
            diameters.append(
                {f"i = {start + 1}": self._solve(start, end, 1)[1][0].loss for start in range(end)}
            )
            runs, segmentations = self._solve(0, end, max_segments)
            by_title = {f"k = {len(segmentation.starts)}": segmentation for segmentation in segmentations}
            losses.append({title: segmentation.loss for title, segmentation in by_title.items()})
            cut_points.append(
                {title: get_start_ranks(runs, segmentation)[-1] for title, segmentation in by_title.items()}
            )
        ranks = pd.RangeIndex(1, row_count + 1)
        return {
            "Diameters": pd.DataFrame(diameters, ranks.rename("j")).reset_index(),
            "Minimum losses": pd.DataFrame(losses, ranks.rename("n")).reset_index(),
            "Cut points": pd.DataFrame(cut_points, ranks.rename("n"), dtype="Int64").reset_index(),
        }

    def build_charts(self, names: list[str], start_ranks: list[int]) -> eduwatch.Details:
        """Chart the features `names` and their first differences, with the bands at `start_ranks`."""
        values, names = self.values[:MAX_CHART_FEATURES], names[:MAX_CHART_FEATURES]
        differences = np.diff(values, prepend=np.nan)
        # An even sample alone would miss the largest steps, which are what the second chart is for.
        largest = np.argsort(-np.abs(differences).max(axis=0))[: MAX_CHART_POINTS // 5]
        indices = np.union1d(np.linspace(0, len(self.key) - 1, MAX_CHART_POINTS).round().astype(int), largest)
        points = pd.DataFrame(
            {"feature": np.repeat(names, len(indices)), "rank": np.tile(indices + 1, len(names))}
        )
        markers = {"boundary": [rank - 0.5 for rank in start_ranks[1:]]}
        return {
            title: eduwatch.Chart(
                points.assign(**{y: series[:, indices].ravel()}), "line", "rank", y, "feature", markers
            )
            for title, y, series in (
                ("Ordered values", "value", values),
                ("First differences", "difference from the previous", differences),
            )
        }

    def _solve(self, start: int, end: int, max_segments: int) -> tuple[RowRuns, list[Segmentation]]:
        runs = self.build_runs(self.values[:, start:end], self.key[start:end])
        return runs, find_optimal_segmentations(runs, max_segments, self.diameter)


def get_start_ranks(runs: RowRuns, segmentation: Segmentation, descending: bool = False) -> list[int]:
    """Return the first rank of each band of `segmentation`, counting `runs` backwards if `descending`."""
    sizes = np.add.reduceat(runs.sizes, segmentation.starts).astype(int)[:: -1 if descending else 1]
    return [int(rank) for rank in sizes.cumsum() - sizes + 1]


def build_partition_table(runs: RowRuns, segmentations: list[Segmentation], descending: bool) -> pd.DataFrame:
    """Tabulate the loss and the bands' first ranks for each of `segmentations`."""
    rows = [
        (
            len(segmentation.starts),
            segmentation.loss,
            ", ".join(map(str, get_start_ranks(runs, segmentation, descending))),
        )
        for segmentation in segmentations
    ]
    return pd.DataFrame(rows, columns=["bands", "loss", "first ranks"])
