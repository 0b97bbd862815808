"""Which students have rows on which days. A day is one on which the source has rows, outside breaks."""

from datetime import date
from functools import cached_property
from typing import Self

import numpy as np

from eduwatch.checks.context import CheckContext

BASELINE_DAYS = 14
# A student is regular if active on this share of the baseline.
REGULAR_RATE = 0.5


class ActivityMatrix:
    """`active[day, student]` is whether the student has a row on the date `ordinals[day]`."""

    def __init__(self, active: np.ndarray, ordinals: np.ndarray) -> None:
        self.active, self.ordinals = active, ordinals
        self.day_count, self.student_count = active.shape
        self._cumulative_counts = np.zeros((self.day_count + 1, self.student_count), np.int16)
        for day, is_active in enumerate(active):
            np.add(self._cumulative_counts[day], is_active, out=self._cumulative_counts[day + 1])

    @classmethod
    def from_context(cls, context: CheckContext) -> Self:
        """Build the matrix of the rows and current students of `context`."""
        active = np.zeros((len(context.day_boundaries) - 1, context.student_count + 1), bool)
        for day, rows in context.iter_day_slices():
            if not context.settings.is_on_break(date.fromordinal(context.first_ordinal + day)):
                active[day, context.row_students[rows]] = True
        days = np.flatnonzero(active[:, :-1].any(axis=1))
        return cls(active[days, :-1], days + context.first_ordinal)

    def count_active_days(self, first_day: int, end_day: int) -> np.ndarray:
        """Return each student's number of active days from `first_day` up to, but excluding, `end_day`."""
        return np.asarray(self._cumulative_counts[end_day] - self._cumulative_counts[max(first_day, 0)])

    def get_rates(self, day: int) -> np.ndarray:
        """Return each student's share of active days in the baseline that ends on `day`."""
        return np.asarray(
            self.count_active_days(day + 1 - BASELINE_DAYS, day + 1) / min(day + 1, BASELINE_DAYS)
        )

    def get_regular_mask(self, day: int) -> np.ndarray:
        """Return a mask of the students who are regular in the baseline that ends on `day`."""
        min_count = int(np.ceil(REGULAR_RATE * min(day + 1, BASELINE_DAYS)))
        return self.count_active_days(day + 1 - BASELINE_DAYS, day + 1) >= min_count

    @cached_property
    def stop_counts(self) -> np.ndarray:
        """`[day, end]` counts the regular students who are active on `day`, and then not before `end`."""
        counts = np.zeros((self.day_count, self.day_count + 1), np.int32)
        next_days = np.full(self.student_count, self.day_count, np.int16)
        for day in reversed(range(self.day_count)):
            students = np.flatnonzero(self.active[day])
            returns = next_days[students[self.get_regular_mask(day)[students]]]
            counts[day] = np.bincount(returns, minlength=self.day_count + 1)
            next_days[students] = day
        return counts[:, ::-1].cumsum(axis=1)[:, ::-1]
