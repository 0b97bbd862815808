"""Fisher's dynamic program, in the three forms that the order and the diameter allow.

Each fills `begins[k, end]`: where the last band begins when the runs before `end` are best cut into
k + 1 bands. For squares, they leave out the sum of the squared values, which is the same for every cut.
"""

from collections.abc import Callable

import numpy as np

import eduwatch
from eduwatch_plugins.fisher.cut_bounds import find_candidate_edges

Cost = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Rows that are not sorted by their one value take time in the square of their number.
MAX_UNSORTED_RUNS = {"squares": 250_000, "median": 50_000}
BLOCK_SIZE, TILE_SIZE = 64, 512  # Small enough to stay in the processor's cache.


def find_segment_starts(
    values: np.ndarray, sizes: np.ndarray, max_segments: int, diameter: str
) -> list[np.ndarray]:
    """Return the bands' start indices for each band count from 1 to `max_segments`.

    `values` has a column per run, `sizes` holds the runs' row counts, and `diameter` names the loss.
    """
    values = values - values.mean(axis=1, keepdims=True)
    counts, sums = _compute_prefix_sums(sizes), _compute_prefix_sums(values * sizes)
    is_sorted, edges = len(values) == 1 and _is_monotone(values[0]), np.arange(len(counts))
    if is_sorted and diameter == "squares":
        sign = 1 if values[0, 0] <= values[0, -1] else -1
        edges = find_candidate_edges(sign * values[0], counts, sign * sums[0], max_segments)
    begins = np.zeros((max_segments, len(edges)), dtype=np.intp)
    if is_sorted:
        cost_function = (
            _create_squares_cost(counts[edges], sums[0, edges])
            if diameter == "squares"
            else _create_deviations_cost(values[0], counts, sums[0])
        )
        _fill_sorted(begins, cost_function)
    elif len(sizes) > MAX_UNSORTED_RUNS[diameter]:
        raise eduwatch.Skip(
            f"Over {MAX_UNSORTED_RUNS[diameter]:,} rows take too long to cut in this order; "
            "sort by one feature."
        )
    elif diameter == "squares":
        with np.errstate():  # Leaving it restores the buffer, which only slows sums over short rows.
            np.setbufsize(TILE_SIZE // 2)
            _UnsortedSolver(begins, counts, sums).fill_table()
    else:
        _fill_deviations(begins, values[0], sizes)
    return [edges[_backtrack_starts(begins[:bands])] for bands in range(1, max_segments + 1)]


def _compute_prefix_sums(values: np.ndarray) -> np.ndarray:
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    np.cumsum(values, axis=-1, out=sums[..., 1:])
    return sums


def _is_monotone(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def _backtrack_starts(begins: np.ndarray) -> np.ndarray:
    starts = [begins.shape[1] - 1]
    for row in begins[::-1]:
        starts.append(row[starts[-1]])
    return np.array(starts[:0:-1])


def _create_squares_cost(counts: np.ndarray, sums: np.ndarray) -> Cost:
    def compute_cost(begin: np.ndarray, end: np.ndarray) -> np.ndarray:
        total: np.ndarray = sums[end] - sums[begin]
        total *= total
        total /= counts[begin] - counts[end]
        return total

    return compute_cost


def _create_deviations_cost(values: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> Cost:
    def compute_cost(begin: np.ndarray, end: np.ndarray) -> np.ndarray:
        count_sum = counts[begin] + counts[end]
        middle = counts.searchsorted(count_sum / 2) - 1
        above_less_below = sums[begin] + sums[end] - 2 * sums[middle]
        total: np.ndarray = np.abs(above_less_below - values[middle] * (count_sum - 2 * counts[middle]))
        return total

    return compute_cost


def _fill_sorted(begins: np.ndarray, cost_function: Cost) -> None:
    """Fill `begins` for sorted values, where the last band's start is monotone in its end.

    Every 4**n-th end is solved first, and bounds the search for those between.
    """
    run_count = begins.shape[1] - 1
    min_losses = np.append(np.inf, cost_function(np.zeros(1, dtype=np.intp), np.arange(1, run_count + 1)))
    for k, begin in enumerate(begins[1:], start=1):
        previous_losses, min_losses = min_losses, np.full(run_count + 1, np.inf)
        begin[: k + 1] = k
        last = np.array([run_count])
        min_losses[last], begin[last] = _find_best_starts(
            previous_losses, cost_function, last, np.array([k]), last - 1
        )
        stride = 4 ** ((run_count - k).bit_length() + 1 >> 1) if k < len(begins) - 1 else 0
        while stride > 1:
            previous_stride, stride = stride, stride // 4
            steps = np.arange(stride, run_count - k, stride)
            steps = steps[steps % previous_stride > 0]
            if len(steps):
                ends, left = k + steps, k + steps // previous_stride * previous_stride
                high = np.minimum(begin[np.minimum(left + previous_stride, run_count)], ends - 1)
                min_losses[ends], begin[ends] = _find_best_starts(
                    previous_losses, cost_function, ends, np.minimum(begin[left], high), high
                )


def _find_best_starts(
    previous_losses: np.ndarray, cost_function: Cost, ends: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each of `ends` the minimum loss and its last band's start, from `low` to `high`."""
    widths = high - low + 1
    offsets = widths.cumsum() - widths
    candidates = (low - offsets).repeat(widths)
    candidates += np.arange(len(candidates))
    losses = cost_function(candidates, ends.repeat(widths))
    losses += previous_losses[candidates]
    min_losses = np.minimum.reduceat(losses, offsets)
    (best,) = (losses == min_losses.repeat(widths)).nonzero()
    return min_losses, candidates[best[best.searchsorted(offsets)]]


class _UnsortedSolver:
    """Solves for squared loss in any order and any number of features, a block of ends at a time.

    Splitting a band never increases the loss. So the loss from a block of starts to a later end is at
    least its loss to the next block's first end, plus one band from there. A block whose lower bound
    cannot improve on the current minimum is skipped.
    """

    def __init__(self, begins: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> None:
        norms, ones = (sums**2).sum(axis=0), np.ones_like(counts)
        # The product of these is the squared distance between the running sums at an end and a beginning.
        self.end_factors, self.begin_factors = (
            np.vstack([-2 * sums, norms, ones]).T,
            np.vstack([sums, ones, norms]),
        )
        self.counts, self.begins = counts, begins
        self.min_losses = np.full(begins.shape, np.inf)
        self.min_losses[0, 1:] = -norms[1:] / counts[1:]

    def fill_table(self) -> None:
        """Fill `begins` in place."""
        indices, layers = np.arange(len(self.counts)), range(1, len(self.begins) - 1)
        lower_bounds = np.empty((len(layers), len(indices) // BLOCK_SIZE + 1))
        for block, start in enumerate(indices[::BLOCK_SIZE] if layers else ()):
            ends = slice(start, start + BLOCK_SIZE)
            if block:
                previous_block = indices[start - BLOCK_SIZE : start]
                boundary_losses = self.min_losses[: len(layers), previous_block] + self._compute_costs(
                    slice(start, start + 1), previous_block
                )
                lower_bounds[:, block - 1] = boundary_losses.min(axis=1)
                self._update_minima(ends, self.begins[layers, start - 1], layers)
                is_candidate = self._find_candidate_blocks(ends, lower_bounds[:, :block])
                self._update_minima(ends, np.flatnonzero(is_candidate.repeat(BLOCK_SIZE)), layers)
            self._update_minima(ends, indices[ends], layers)
        if len(self.begins) > 1:  # Of the last layer, only the last end is needed.
            self.begins[-1, -1] = (
                self.min_losses[-2] + self._compute_costs(slice(-1, None), indices)
            ).argmin()

    def _find_candidate_blocks(self, ends: slice, lower_bounds: np.ndarray) -> np.ndarray:
        """Return a mask of the earlier blocks whose `lower_bounds` may improve one of `ends`."""
        remaining_costs = self._compute_costs(ends, np.arange(BLOCK_SIZE, ends.start + 1, BLOCK_SIZE))
        remaining_costs[0, -1] = 0.0
        is_candidate = np.zeros(lower_bounds.shape[1], dtype=bool)
        for lower_bound, min_losses in zip(lower_bounds, self.min_losses[1:-1, ends], strict=True):
            is_candidate |= (remaining_costs + lower_bound < min_losses[:, None]).any(axis=0)
        return is_candidate

    def _update_minima(self, ends: slice, candidates: np.ndarray, layers: range) -> None:
        """Update the minimum loss and start of `ends` in each of `layers` from `candidates`."""
        for start in range(0, len(candidates), TILE_SIZE):
            tile = candidates[start : start + TILE_SIZE]
            costs = self._compute_costs(ends, tile)
            losses, row_indices = np.empty_like(costs), np.arange(len(costs))
            for k in layers:
                best = np.add(costs, self.min_losses[k - 1, tile], out=losses).argmin(axis=1)
                best_losses, min_losses = losses[row_indices, best], self.min_losses[k, ends]
                np.copyto(self.begins[k, ends], tile[best], where=best_losses < min_losses)
                np.minimum(min_losses, best_losses, out=min_losses)

    def _compute_costs(self, ends: slice, candidates: np.ndarray) -> np.ndarray:
        """Return band costs of shape (`ends`, `candidates`); infinite where the band would be empty."""
        costs: np.ndarray = self.end_factors[ends] @ self.begin_factors.take(candidates, axis=1)
        spans = self.counts[candidates] - self.counts[ends, None]
        if spans[0].max() >= 0:
            costs[spans >= 0], spans[spans >= 0] = np.inf, 1.0
        costs /= spans
        return costs


def _fill_deviations(begins: np.ndarray, values: np.ndarray, sizes: np.ndarray) -> None:
    """Fill `begins` for one unsorted feature by trying each of `values` as the band's median."""
    indices = np.arange(len(values))
    previous_losses = np.append(0.0, np.full(len(values), np.inf))
    for begin in begins:
        min_losses = np.full(len(previous_losses), np.inf)
        for median in np.unique(values):
            cumulative_costs = _compute_prefix_sums(sizes * np.abs(values - median))
            start_costs = (previous_losses - cumulative_costs)[:-1]
            min_start_costs = np.minimum.accumulate(start_costs)
            losses = min_start_costs + cumulative_costs[1:]
            is_better = losses < min_losses[1:]
            np.copyto(min_losses[1:], losses, where=is_better)
            np.copyto(
                begin[1:], np.maximum.accumulate(indices * (start_costs == min_start_costs)), where=is_better
            )
        previous_losses = min_losses
