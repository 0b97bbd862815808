"""One feature of a student over the term beside classmates', laid out for a small SVG chart."""

from collections.abc import Iterator, Sequence
from datetime import date
from functools import cached_property
from itertools import groupby
from math import ceil, floor, isfinite, log10
from typing import NamedTuple

from eduwatch.config.settings import Settings
from eduwatch.formatting import format_value
from eduwatch.i18n import Translate

# The plot's edges, within a picture of 300 by 130.
LEFT, RIGHT, TOP, BOTTOM = 40, 292, 10, 106
# A percentile within this distance of 50 is described as typical.
TYPICAL_PERCENTILE_DISTANCE = 10

Series = Sequence[float | None]


class TrendPoint(NamedTuple):
    """A student's `value` on `as_of`, and the classmates' `median`."""

    as_of: date
    value: object
    median: float | None


class Trend:
    """The `points` of the feature `name` in `cohort` and `course`, as text and as SVG paths."""

    def __init__(
        self,
        name: str,
        cohort: str,
        course: str,
        points: Sequence[TrendPoint],
        settings: Settings,
        translate: Translate,
    ) -> None:
        self.name, self.cohort, self.course, self.points = name, cohort, course, points
        self.label, self.is_percentile = settings.get_label(name), settings.features[name].relative
        self._is_share, self._translate = settings.is_share_feature(name), translate
        self._values = [_to_finite_float(point.value) for point in points]
        self._medians = [_to_finite_float(point.median) for point in points]
        self.is_numeric = any(median is not None for median in self._medians)
        self.has_values = self.is_numeric or any(point.value is not None for point in points)

    def describe_value(self, point: TrendPoint) -> str:
        """Return the student's value at `point`. A percentile is a phrase, since a number reads as a mark."""
        _, percentile = self._translate, _to_finite_float(point.value) if self.is_percentile else None
        if percentile is None:
            return self._format_number(point.value) or _("none yet")
        if abs(percentile - 50) <= TYPICAL_PERCENTILE_DISTANCE:
            return _("much the same as classmates")
        if percentile < 50:
            return _("lower than about {count} in 10 classmates", count=min(round(10 - percentile / 10), 9))
        return _("higher than about {count} in 10 classmates", count=min(round(percentile / 10), 9))

    def describe_median(self, point: TrendPoint) -> str:
        """Return the classmates' median at `point`; empty if it is unknown, or is that of percentiles."""
        return "" if self.is_percentile else self._format_number(point.median)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The y and the label of each grid line."""
        _, (low, high) = self._translate, self._axis_range
        values = (low, (low + high) / 2, high)
        labels = (_("low"), _("mid"), _("high")) if self.is_percentile else map(self._format_number, values)
        return list(zip(map(self._scale_y, values), labels, strict=True))

    @property
    def student_path(self) -> str:
        return self._build_path(self._values)

    @property
    def median_path(self) -> str:
        return self._build_path(self._medians)

    @property
    def last_position(self) -> tuple[float, float] | None:
        """The x and y of the student's latest value, if it is known."""
        return None if self._values[-1] is None else (self._xs[-1], self._scale_y(self._values[-1]))

    def _format_number(self, value: object) -> str:
        return f"{value:.0%}" if self._is_share and isinstance(value, int | float) else format_value(value)

    @cached_property
    def _axis_range(self) -> tuple[float, float]:
        if self.is_percentile:
            return 0, 100
        values = [value for value in (*self._values, *self._medians) if value is not None]
        return (
            (0, 1) if self._is_share and 0 <= min(values) <= max(values) <= 1 else _compute_axis_range(values)
        )

    @cached_property
    def _xs(self) -> list[float]:
        last_date = self.points[-1].as_of
        span_days = (last_date - self.points[0].as_of).days or 1
        return [
            round(RIGHT - (RIGHT - LEFT) * (last_date - point.as_of).days / span_days, 1)
            for point in self.points
        ]

    def _scale_y(self, value: float) -> float:
        low, high = self._axis_range
        return round(BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low), 1)

    def _build_path(self, series: Series) -> str:
        return " ".join(
            _iter_subpaths(self._xs, [None if each is None else self._scale_y(each) for each in series])
        )


def _to_finite_float(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and isfinite(value) else None


def _compute_axis_range(values: Sequence[float]) -> tuple[float, float]:
    """Return rounded limits for `values` that include zero, so that small changes are not exaggerated."""
    low, high = min(0, *values), max(0, *values)
    if low == high:
        return 0, 2
    step = 2 * 10.0 ** floor(log10((high - low) / 2))
    return floor(low / step) * step, ceil(high / step) * step


def _iter_subpaths(xs: Sequence[float], ys: Series) -> Iterator[str]:
    """Yield an SVG subpath per run of non-missing points. `h0` makes a single point visible."""
    for missing, points in groupby(zip(xs, ys, strict=True), lambda point: point[1] is None):
        if not missing:
            yield "M" + "L".join(f"{x} {y}" for x, y in points) + "h0"
