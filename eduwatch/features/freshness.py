"""Detect sources whose latest row is older than their `stale_after` setting."""

from contextlib import suppress
from datetime import date
from typing import NamedTuple

from eduwatch.config.roster import ROSTER
from eduwatch.errors import Problem
from eduwatch.features.feature_store import FeatureStore
from eduwatch.source_data.calendar import count_days_excluding_breaks
from eduwatch.source_data.repository import SourceRepository


class SourceFreshness(NamedTuple):
    """`last_date` is the date of the source's latest row. `late_days` is its age, excluding breaks."""

    last_date: date | None
    late_days: int
    is_stale: bool


def compute_source_freshness(feature_store: FeatureStore, as_of: date) -> dict[str, SourceFreshness]:
    """Return the freshness of each source on `as_of`.

    Days before the earliest current cohort starts do not count, and none count while no cohort is current.
    """
    settings = feature_store.settings
    start_dates = [
        cohort.starts for cohort in feature_store.get_cohorts(as_of).values() if cohort.current_count
    ]
    term_start = min(filter(None, start_dates), default=None) if start_dates else as_of
    first_roster_date = min(
        (version.day for version in feature_store.rosters.versions.imports), default=as_of
    )
    freshness = {}
    for source in settings.sources:
        last_date, stale_after = (
            feature_store.repository[source].get_last_date(as_of),
            settings.get_stale_after(source),
        )
        since = max(filter(None, [last_date, term_start]), default=first_roster_date)
        late_days = count_days_excluding_breaks(since, as_of, settings.breaks)
        freshness[source] = SourceFreshness(
            last_date, late_days, stale_after is not None and late_days > stale_after
        )
    return freshness


def get_last_dates(repository: SourceRepository, as_of: date) -> dict[str, date]:
    """Return the date of the newest row up to `as_of`, for each source of a feature that has rows."""
    last_dates = {}
    for source in [name for name in repository.settings.feature_sources if name != ROSTER] or [ROSTER]:
        with suppress(Problem):  # The source's time settings changed after its last import.
            if last_date := repository[source].get_last_date(as_of):
                last_dates[source] = last_date
    return last_dates


def get_data_date(repository: SourceRepository, as_of: date) -> date:
    """Return the latest of `get_last_dates`, or else `as_of`."""
    return max(get_last_dates(repository, as_of).values(), default=as_of)
