"""Fisher's optimal segmentation (1958): ordered rows, cut into the runs with the least total diameter."""

from typing import Literal

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pydantic import Field

import eduwatch
from eduwatch_plugins.fisher.partition import RowRuns, Segmentation, find_optimal_segmentations
from eduwatch_plugins.fisher.study_details import RankedRows, build_partition_table, get_start_ranks
from eduwatch_plugins.full_details import FullDetails

MAX_BANDS = 100
DEFAULT_MAX_SEGMENTS = 10


class FisherSegmentation(eduwatch.Segmenter):
    """Cuts students into the bands that differ least within themselves, exactly."""

    name = "fisher"

    segments: int | None = Field(default=None, ge=1, le=MAX_BANDS)
    """How many bands. Left out, it is where the loss curve bends."""
    order: str | None = None
    """'given' to keep the rows' order, or the feature to sort by. One feature is sorted by its value."""
    diameter: Literal["squares", "median"] = "squares"
    """A band's loss: squared deviations from its mean, or for one feature absolute ones from its median."""
    max_segments: int | None = Field(default=None, ge=2, le=MAX_BANDS)
    """How far the loss curve runs. Left out, it runs to `segments`, or else to 10."""
    full_details: FullDetails = False

    def fit(self, data: eduwatch.Dataset) -> eduwatch.Segments:
        """Segment the complete rows of `data` into bands with the minimum total loss."""
        numbers = data.numeric
        values = numbers.to_numpy().T
        known = np.isfinite(values)
        used = known.any(axis=1)
        names = [name for name, is_used in zip(numbers.columns, used, strict=True) if is_used]
        complete = known[used].all(axis=0)
        if not names:
            raise eduwatch.Skip("No feature has numeric values; add a numeric feature.")
        if not complete.any():
            raise eduwatch.Skip("No row has a number for every feature; choose fewer features.")
        if self.diameter == "median" and len(names) > 1:
            raise eduwatch.Problem(
                f"diameter 'median' takes one feature, got {len(names)}; choose one, or use 'squares'."
            )
        if not known.all():
            values = values[used][:, complete]

        sort_index = self._find_sort_feature(names, data)
        key = np.arange(1.0, len(complete) + 1)[complete] if sort_index is None else values[sort_index]
        build_runs = RowRuns.from_ordered if sort_index is None else RowRuns.from_unordered
        runs = build_runs(values, key)
        max_segments = max(self.segments or 0, self.max_segments or 0) or DEFAULT_MAX_SEGMENTS
        segmentations = find_optimal_segmentations(runs, max_segments, self.diameter)
        segmentation = segmentations[: self.segments or _find_elbow(segmentations, len(key))][-1]

        boundaries = runs.keys[segmentation.starts[1:]]
        bands = np.zeros(len(key), dtype=np.int8)
        for boundary in boundaries:
            bands += key >= boundary
        labels = data.numbered(_expand_bands(bands, complete, numbers.index))
        details: eduwatch.Details = {
            "Order": "as given" if sort_index is None else f"by {names[sort_index]}",
            "Loss": segmentation.loss,
            "Bands": _build_band_table(runs, segmentation, names, key, labels.array[complete]),
            "Loss curve": _build_loss_chart(segmentations, len(segmentation.starts)),
        }
        if self.full_details:
            # Like the bands, ranks count from the end that `concern` names.
            descending = sort_index is not None and data.concern.get(names[sort_index]) == "high"
            rank_key = -key if descending else key
            order = rank_key.argsort()
            ranked = RankedRows(values[:, order], rank_key[order], build_runs, self.diameter)
            details["Optimal partitions"] = build_partition_table(runs, segmentations, descending)
            details |= ranked.build_charts(
                list(map(str, names)), get_start_ranks(runs, segmentation, descending)
            )
            details |= ranked.build_tables(max_segments)
        if incomplete_count := len(complete) - len(key):
            details["Rows with a missing value, and so no band"] = incomplete_count
        return eduwatch.Segments(labels.astype("Int64"), segmentation.loss, boundaries.tolist(), details)

    def _find_sort_feature(self, names: list[str], data: eduwatch.Dataset) -> int | None:
        """Return the index in `names` of the sort feature, or None to keep the row order of `data`."""
        if self.order is None:
            # With concerns, the rows are students, whose input order is arbitrary.
            concern_indices = (index for index, name in enumerate(names) if name in data.concern)
            return 0 if len(names) == 1 else next(concern_indices, None)
        if self.order == "given":
            return None
        choices = [str(name) for name in names]
        if self.order in choices:
            return choices.index(self.order)
        if self.order in data.numeric:
            raise eduwatch.Skip(f"No row has a value of '{self.order}' to be sorted by.")
        raise eduwatch.Problem(f"order is '{self.order}'; use 'given' or one of {', '.join(choices)}.")


def _expand_bands(bands: np.ndarray, complete: np.ndarray, index: pd.Index) -> pd.Series:
    """Align the `bands` of the `complete` rows with `index`; other rows are missing."""
    if len(bands) == len(index):
        return pd.Series(bands, index, copy=False)
    return pd.Series(bands, np.flatnonzero(complete)).reindex(range(len(index))).set_axis(index)


def _find_elbow(segmentations: list[Segmentation], row_count: int) -> int:
    """Return the band count in `segmentations` with the largest gain relative to the next one's."""
    gains = -np.diff([segmentation.loss for segmentation in segmentations], append=0.0)
    ratios = gains[:-1] / np.maximum(gains[1:], np.finfo(float).eps * segmentations[0].loss or 1.0)
    # The gain after the last count is known only at zero loss. Single-row bands are no elbow.
    ratios = ratios[: min(len(ratios) - (segmentations[-1].loss > 0), row_count // 2 - 1)]
    return int(ratios.argmax()) + 2 if len(ratios) else 2


def _build_band_table(
    runs: RowRuns, segmentation: Segmentation, names: list[str], key: np.ndarray, labels: ExtensionArray
) -> pd.DataFrame:
    """Tabulate the label, size, key range and feature means of each band of `segmentation`."""
    sizes = np.add.reduceat(runs.sizes, segmentation.starts)
    means = np.add.reduceat(runs.means * runs.sizes, segmentation.starts, axis=1) / sizes
    first_keys = runs.keys[segmentation.starts]
    return pd.DataFrame(
        {
            "band": np.array([labels[(key == first_key).argmax()] for first_key in first_keys]),
            "size": sizes.astype(int),
            "from": first_keys,
            "to": np.maximum.reduceat(runs.last_keys, segmentation.starts),
            **{f"mean {name}": mean for name, mean in zip(names, means, strict=True)},
        },
        copy=False,
    )


def _build_loss_chart(segmentations: list[Segmentation], band_count: int) -> eduwatch.Chart:
    losses = np.array([segmentation.loss for segmentation in segmentations])
    previous_losses = np.append(np.nan, losses[:-1])
    table = {"bands": np.arange(1, len(segmentations) + 1), "loss": losses, "gain": previous_losses - losses}
    table["share of the loss before"] = losses / np.where(previous_losses > 0, previous_losses, np.nan)
    return eduwatch.Chart(
        pd.DataFrame(table, copy=False), "line", x="bands", y="loss", markers={"chosen k": [band_count]}
    )
