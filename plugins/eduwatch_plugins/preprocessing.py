"""Shared by the algorithms: training data encoding, rounded thresholds, flagging and calibration."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

import eduwatch

MAX_CATEGORIES = 500
MAX_ROWS_TIMES_CLASSES = 20_000_000
# Infinite values are ranked as these, so that every threshold can be written down.
_MAX_MAGNITUDE = 1e300


@dataclass(frozen=True, eq=False)
class EncodedFeature:
    """A column as codes: 0 for missing, otherwise a 1-based index into sorted `numbers` or `labels`.

    `direction` is 1 if high values indicate risk, -1 if low values do, and 0 if unspecified.
    """

    name: str
    codes: np.ndarray
    numbers: np.ndarray | None
    labels: list[eduwatch.Label]
    direction: int = 0

    @property
    def size(self) -> int:
        return len(self.labels if self.numbers is None else self.numbers)

    @cached_property
    def has_missing(self) -> bool:
        return not self.codes.all()

    def get_threshold(self, code: int) -> float:
        """Return a number that is at least the value of `code` and below the next value."""
        assert self.numbers is not None
        return _find_roundest_number(*self.numbers[code - 1 : code + 1].tolist())

    def bin_by_quantiles(self, bin_count: int) -> "EncodedFeature":
        """Return this feature binned at round values near the edges of `bin_count` quantiles."""
        assert self.numbers is not None
        cumulative_counts, last = np.bincount(self.codes)[1:].cumsum(), self.size - 1
        # Each cut may move by a fifth of a share to reach a rounder number.
        spans = np.searchsorted(
            cumulative_counts,
            (np.arange(1, bin_count)[:, None] + [0, 0.2]) * cumulative_counts[-1] / bin_count,
        )
        # Where nearly all rows have the highest value, the only cut worth having is just below it.
        inner = [(low, high) for low, high in spans.tolist() if low < last] or [(last - 1, last)] * (last > 0)
        cuts = {
            _find_roundest_number(*self.numbers[[low, min(high + 1, last)]].tolist()) for low, high in inner
        }
        upper_bounds = np.array([*sorted(cuts), self.numbers[last]])
        return _BinnedFeature(
            self.name, self.get_range_codes(upper_bounds[:-1]), upper_bounds, [], self.direction
        )

    def get_range_codes(self, cuts: np.ndarray) -> np.ndarray:
        """Return each row's code among the ranges that end at `cuts`."""
        assert self.numbers is not None
        return np.append(0, np.searchsorted(cuts, self.numbers) + 1).astype(np.int32).take(self.codes)


class _BinnedFeature(EncodedFeature):
    """A feature whose `numbers` are bin upper bounds, and so the only valid thresholds."""

    def get_threshold(self, code: int) -> float:
        assert self.numbers is not None
        return float(self.numbers[code - 1])


def _find_roundest_number(low: float, high: float) -> float:
    """The number with the fewest decimals from `low` up to, but not including, `high`."""
    for digits in range(16):
        nearest = round(low, digits)
        candidate = nearest if nearest >= low else round(nearest + 10.0**-digits, digits)
        if low <= candidate < high:
            return candidate
    return low


def encode_training_data(
    data: eduwatch.Dataset,
) -> tuple[eduwatch.Target, list[EncodedFeature], eduwatch.Details]:
    """Return the target of `data`, its encoded features, and details naming the excluded ones.

    Raise `Skip` if no model can be trained on `data`.
    """
    if data.target is None:
        raise eduwatch.Skip("There are no outcomes to learn from.")
    target = eduwatch.Target.of(data)
    row_count, class_count = len(target.codes), np.count_nonzero(target.tally())
    if not row_count:
        raise eduwatch.Skip("No row has a known outcome to learn from.")
    if class_count < 2:
        raise eduwatch.Skip("Every row has the same outcome; training requires at least two classes.")
    if row_count * class_count > MAX_ROWS_TIMES_CLASSES:
        raise eduwatch.Skip(
            f"{class_count:,} classes are too many for {row_count:,} rows; group them into fewer."
        )
    concern = {str(name): 1 if side == "high" else -1 for name, side in data.concern.items()}
    features, excluded_names = [], []
    for name, column in target.frame.items():
        feature = _encode_feature(str(name), column, concern.get(str(name), 0))
        if feature is None or len(feature.labels) > MAX_CATEGORIES:
            excluded_names.append(str(name))
        elif feature.size:
            features.append(feature)
    if not features:
        raise eduwatch.Skip("No feature has numbers or categories to learn from.")
    note = f"{', '.join(excluded_names)}: dates, or more than {MAX_CATEGORIES} categories."
    return target, features, {"Features left out": note} if excluded_names else {}


def _encode_feature(name: str, column: pd.Series, direction: int) -> EncodedFeature | None:
    if column.dtype == object:
        column = column.infer_objects()
    if column.dtype.kind in "mM":
        return None
    if column.dtype.kind not in "iuf":
        codes, labels = eduwatch.categories(column)
        return EncodedFeature(name, np.add(codes, 1, dtype=np.int32), None, labels)
    values = column.to_numpy(float, na_value=np.nan).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    known = ~np.isnan(values)
    numbers, indices = np.unique(values[known], return_inverse=True)
    codes = np.zeros(len(values), dtype=np.int32)
    codes[known] = indices + 1
    return EncodedFeature(name, codes, numbers, [], direction)


def flag_top_share(score: pd.Series, share: float) -> pd.Series:
    """Flag the `share` of rows with the highest positive `score`; ties go to the earlier row."""
    return (score.rank(method="first", ascending=False) <= share * len(score) + 0.5) & (score > 0)


def build_calibration_details(
    probability: np.ndarray, row_counts: np.ndarray, hits: np.ndarray
) -> eduwatch.Details:
    """Chart predicted against observed rates in ten bins.

    Each group of rows has a `probability`, a size in `row_counts` and a count of positives in `hits`.
    """
    band = np.minimum(probability * 10, 9).astype(int)
    size, expected, observed = (
        np.bincount(band, weights) for weights in (row_counts, row_counts * probability, hits)
    )
    used = size > 0
    table = pd.DataFrame(
        {
            "predicted": (expected[used] / size[used]).round(8),
            "observed": observed[used] / size[used],
            "rows": np.rint(size[used]).astype(int),
        }
    )
    return {"Calibration, on the training rows": eduwatch.Chart(table, "line", "predicted", "observed")}
