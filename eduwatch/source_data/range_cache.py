"""Keep recently read date ranges of a source in memory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from eduwatch.source_data.rows import SourceRows

_MAX_CACHED_ROWS = 15_000_000
_READ_AHEAD_THRESHOLD_DAYS = 31


class _CachedRange(NamedTuple):
    """The loaded `rows` dated from `first_ordinal` through `last_ordinal`."""

    first_ordinal: int
    last_ordinal: int
    rows: SourceRows


class DateRangeCache:
    """Caches the rows of one dated source."""

    def __init__(self) -> None:
        self._cached_ranges: list[_CachedRange] = []

    def get_rows(
        self,
        column_names: Sequence[str],
        first_ordinal: int,
        last_ordinal: int,
        read_range: Callable[[int, int], SourceRows],
    ) -> SourceRows:
        """Return at least `column_names` from `first_ordinal` through `last_ordinal`.

        On a cache miss, call `read_range` with the first and last ordinal to load.
        """
        candidates = [
            (index, cached.first_ordinal, cached.last_ordinal)
            for index, cached in enumerate(self._cached_ranges)
            if cached.first_ordinal <= first_ordinal <= cached.last_ordinal
            and set(column_names) <= set(cached.rows.columns)
        ]
        if candidates:
            index, cached_first, cached_last = max(candidates, key=lambda candidate: candidate[2])
            if last_ordinal <= cached_last:
                return self._cached_ranges[index].rows
            # Read ahead: a caller that extends the range by a few days (a backtest) will do so again.
            if last_ordinal <= cached_last + _READ_AHEAD_THRESHOLD_DAYS:
                first_ordinal, last_ordinal = cached_first, 2 * last_ordinal - cached_first
                del self._cached_ranges[index]
        while sum(len(cached.rows) for cached in self._cached_ranges) > _MAX_CACHED_ROWS:
            del self._cached_ranges[0]
        rows = read_range(first_ordinal, last_ordinal)
        self._cached_ranges.append(_CachedRange(first_ordinal, last_ordinal, rows))
        return rows
