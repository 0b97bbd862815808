"""Apply the retention periods of the setting `keep`."""

from datetime import date, timedelta

from eduwatch.config.settings import Settings
from eduwatch.features.feature_store import FeatureStore
from eduwatch.features.freshness import compute_source_freshness
from eduwatch.source_data import pruning
from eduwatch.source_data.calendar import get_window_start
from eduwatch.source_data.enrolment_resolution import get_unprunable_source
from eduwatch.store import audit_log, data_checks, deletion
from eduwatch.store.database import Store


def apply_retention(store: Store, settings: Settings, as_of: date) -> None:
    """Prune the features, results and source rows that are older than `settings.keep` allows on `as_of`."""
    retention = settings.keep
    for table, retention_days in (("features", retention.snapshots), ("results", retention.results)):
        if retention_days is not None:
            deletion.prune_table(store, table, as_of - timedelta(days=retention_days))
    if retention.snapshots is not None:
        data_checks.prune_frozen_students(store, as_of - timedelta(days=retention.snapshots))
    if retention.events is not None:
        cutoff_date = min(
            as_of - timedelta(days=retention.events),
            _find_earliest_required_date(FeatureStore(store, settings), as_of),
        )
        with store.write_transaction():
            if row_count := pruning.prune_rows(store, cutoff_date, get_unprunable_source(settings)):
                audit_log.append_entry(
                    store, "prune", {"table": "events", "before": cutoff_date, "rows": row_count}
                )


def _find_earliest_required_date(feature_store: FeatureStore, as_of: date) -> date:
    """Return the earliest date whose source rows the features on `as_of` read.

    Pruning those rows would make students appear inactive.
    """
    settings = feature_store.settings
    max_window_days = max(
        ((feature.window or 1) + feature.offset for feature in settings.features.values()), default=1
    )
    last_data_dates = [
        freshness.last_date or as_of
        for name, freshness in compute_source_freshness(feature_store, as_of).items()
        if settings.get_stale_after(name)
    ]
    window_start = date.fromordinal(
        get_window_start(min([as_of, *last_data_dates]), max_window_days, settings.breaks)
    )
    return min(
        [
            window_start,
            *(
                cohort.starts
                for cohort in feature_store.get_cohorts(as_of).values()
                if cohort.starts and not cohort.ended
            ),
        ]
    )
