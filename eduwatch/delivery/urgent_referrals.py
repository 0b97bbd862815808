"""Queue the digests of urgent referrals between cycles."""

from eduwatch.alerts.synchronization import plan_urgent_referrals
from eduwatch.clock import get_latest_cycle_date
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.delivery.outbox import create_queued_message
from eduwatch.features.freshness import get_data_date
from eduwatch.source_data.repository import SourceRepository
from eduwatch.store import cycles, mail
from eduwatch.store.database import Store


def queue_urgent_referrals(store: Store, config: WorkspaceConfig) -> None:
    """Queue each urgent referral once for each of its recipients. The caller must hold the mail lock."""
    settings = config.settings
    as_of = get_latest_cycle_date(store, settings)
    for address, digest in plan_urgent_referrals(store, config, as_of).items():
        if items := [
            item for item in digest.items if not mail.was_queued(store, settings.channel, address, item)
        ]:
            cycle = cycles.get_latest_cycle(store)
            data_date = get_data_date(
                SourceRepository(store, settings, cycle.last_import if cycle else 0), as_of
            )
            message = create_queued_message(
                settings, "digest", address, as_of, waiting=0, data_date=str(data_date)
            )
            mail.enqueue_message(store, message, items)
