"""Bounds on the optimal cuts of sorted values under squared loss, which shrink the dynamic program.

In an optimal segmentation, each cut lies at the midpoint of its two bands' means: it is a fixed point of
Lloyd's iteration. That iteration is monotone in the cuts. Started from the lowest cuts, it therefore never
passes the optimum, and likewise from the highest. Every iterate is a bound, converged or not.
"""

import numpy as np

# One iteration is allowed for this many runs, which limits the overhead where the bounds stay wide.
RUNS_PER_ITERATION = 200


def find_candidate_edges(
    values: np.ndarray, counts: np.ndarray, sums: np.ndarray, max_segments: int
) -> np.ndarray:
    """Return the indices at which a band of an optimum with up to `max_segments` bands may start or end.

    `values` is ascending. `counts` and `sums` are the prefix sums of the runs' sizes and totals.
    """
    run_count = len(values)
    lower = _compute_lower_bounds(values, counts, sums, max_segments)
    mirrored = _compute_lower_bounds(-values[::-1], -counts[::-1], sums[::-1], max_segments)
    is_candidate = np.zeros(run_count + 1, dtype=bool)
    is_candidate[:max_segments] = True  # Enough edges for every band count, whatever the rounding.
    for lower_edges, mirrored_edges in zip(lower, mirrored, strict=True):
        for low, high in zip(lower_edges, run_count - mirrored_edges[::-1], strict=True):
            is_candidate[low : high + 1] = True
    return np.flatnonzero(is_candidate)


def _compute_lower_bounds(
    values: np.ndarray, counts: np.ndarray, sums: np.ndarray, max_segments: int
) -> list[np.ndarray]:
    """Return, for each band count up to `max_segments`, a lower bound on each band's start and end."""
    run_count, band_counts = len(values), np.arange(1, max_segments + 1)
    # The bands of all the band counts, concatenated, so that they iterate together.
    offsets = band_counts.cumsum() - band_counts
    starts = np.arange(band_counts.sum()) - offsets.repeat(band_counts)
    is_last = np.roll(starts == 0, -1)
    ends, inner_indices = np.where(is_last, run_count, starts + 1), np.flatnonzero(~is_last)
    for _ in range(run_count // RUNS_PER_ITERATION):
        ends = np.maximum(ends, starts + 1)
        means = (sums[ends] - sums[starts]) / (counts[ends] - counts[starts])
        cuts = values[:-1].searchsorted((means[:-1] + means[1:])[inner_indices] / 2)
        if (cuts <= ends[inner_indices]).all():
            break
        ends[inner_indices] = starts[inner_indices + 1] = cuts
    return [np.append(band_starts, run_count) for band_starts in np.split(starts, offsets[1:])]
