"""The current date in the configured `timezone`, and the date that the cycles have reached."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from eduwatch.config.settings import Settings
from eduwatch.store import cycles
from eduwatch.store.database import Store


def get_today(settings: Settings) -> date:
    """Return the current date in `settings.timezone`."""
    return datetime.now(ZoneInfo(settings.timezone)).date()


def to_local_date(time: str, timezone: str) -> date:
    """Return the calendar date in `timezone` of `time`, the timestamp of an audit entry."""
    return datetime.fromisoformat(time).astimezone(ZoneInfo(timezone)).date()


def get_yesterday(settings: Settings) -> date:
    """Return the last complete day in `settings.timezone`, which is the default as-of date."""
    return get_today(settings) - timedelta(days=1)


def get_latest_cycle_date(store: Store, settings: Settings) -> date:
    """Return the as-of date of the latest cycle in `store`, or yesterday if no cycle has run."""
    cycle = cycles.get_latest_cycle(store)
    return cycle.as_of if cycle else get_yesterday(settings)
