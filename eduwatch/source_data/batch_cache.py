"""Keep the batches that a kind has derived, since features, checks and evidence all read the same ones."""

from collections.abc import Callable, Iterable
from datetime import date
from typing import NamedTuple

from eduwatch.source_data.enrolments import Enrolments
from eduwatch.source_data.kinds.context import EnrolmentBatch

# Besides the date that is being read. A backtest works on two days at a time.
_RETAINED_DATE_COUNT = 2


class BatchRequest(NamedTuple):
    """The export's `columns` of `source`, read through `last_date` and assigned to `enrolments`."""

    source: str
    columns: frozenset[str]
    last_date: date
    enrolments: Enrolments

    def covers(self, other: "BatchRequest") -> bool:
        """Return whether the batches of this request also answer `other`."""
        return (
            (self.source, self.last_date) == (other.source, other.last_date)
            and self.columns >= other.columns
            and self.enrolments.equals(other.enrolments)
        )


class BatchCache:
    """Caches batches for the latest as-of dates. Earlier dates are those of training cohorts."""

    def __init__(self) -> None:
        self._entries_by_date: dict[date, list[tuple[BatchRequest, list[EnrolmentBatch]]]] = {}

    def get_batches(
        self, request: BatchRequest, as_of: date, derive_batches: Callable[[], Iterable[EnrolmentBatch]]
    ) -> list[EnrolmentBatch]:
        """Return the batches for `request` on `as_of`. On a cache miss, call `derive_batches`."""
        for expired_date in sorted(self._entries_by_date.keys() - {as_of})[:-_RETAINED_DATE_COUNT]:
            del self._entries_by_date[expired_date]
        entries = self._entries_by_date.setdefault(as_of, [])
        for cached_request, batches in entries:
            if cached_request.covers(request):
                return batches
        batches = list(derive_batches())
        entries.append((request, batches))
        return batches
