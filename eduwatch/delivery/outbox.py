"""The outbox: queue messages in the store, and mark each as sent only after a notifier accepts it."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

from eduwatch.alerts.synchronization import PlannedDigest
from eduwatch.api.notifiers import DeliveryError
from eduwatch.config.mail import split_sender
from eduwatch.config.settings import Settings
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.delivery.messages import build_message
from eduwatch.delivery.notifier_pool import NotifierPool
from eduwatch.store import mail as mail_store
from eduwatch.store.database import Store
from eduwatch.store.mail import DigestItem, QueuedMessage

INITIAL_RETRY_DELAY = timedelta(minutes=1)
MAX_RETRY_DELAY = timedelta(hours=1)


@dataclass
class DeliveryReport:
    """The results of one delivery pass, which skips `attempted_ids` and `unavailable_channels`."""

    sent: list[QueuedMessage] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    attempted_ids: set[int] = field(default_factory=set)
    unavailable_channels: set[str] = field(default_factory=set)


def create_queued_message(
    settings: Settings, kind: str, recipient: str, as_of: date, **content: Any
) -> QueuedMessage:
    """Return an unsaved message of `kind` with `content` for `recipient`, on the primary channel."""
    domain = split_sender(settings.mail.sender)[1].rpartition("@")[2]
    return QueuedMessage(f"<{uuid.uuid4().hex}@{domain}>", kind, settings.channel, recipient, as_of, content)


def queue_digests(
    store: Store, settings: Settings, digests: Mapping[str, PlannedDigest], as_of: date, data_date: date
) -> None:
    """Queue `digests` by address for `as_of`. They replace unsent ones, so an outage leaves no backlog.

    `data_date` is the date of the newest source row.
    """
    unsent = [message for message in mail_store.list_unsent_messages(store) if message.kind == "digest"]
    # An urgent referral gives a recipient a second digest. The oldest passes on its delivery state.
    superseded = {message.recipient: message for message in reversed(unsent)}
    later_digests = [message for message in unsent if message.id != superseded[message.recipient].id]
    refused_today = {
        (failure.channel, failure.recipient)
        for failure in mail_store.get_failed_deliveries(store)
        if (failure.kind, failure.outcome, failure.as_of) == ("digest", "refused", as_of)
    }
    for address, digest in digests.items():
        queued_message = create_queued_message(
            settings, "digest", address, as_of, waiting=digest.waiting_count, data_date=str(data_date)
        )
        if digest.items and (queued_message.channel, address) not in refused_today:
            with store.write_transaction():
                if previous := superseded.pop(address, None):
                    mail_store.record_attempt(store, previous, "replaced")
                    queued_message = _inherit_delivery_state(store, previous, queued_message, digest.items)
                mail_store.enqueue_message(store, queued_message, digest.items)
    for previous in (*superseded.values(), *later_digests):
        mail_store.record_attempt(store, previous, "replaced")


def _inherit_delivery_state(
    store: Store, previous: QueuedMessage, queued_message: QueuedMessage, items: Sequence[DigestItem]
) -> QueuedMessage:
    """Return `queued_message` with the queue time and attempt count of the `previous` digest."""
    # The server may have accepted `previous` just before the connection failed. A mail client shows only
    # one message per Message-ID, so reuse the id only if both contain the same alerts.
    previous_alert_ids = {queued.item.alert for queued in mail_store.get_digest_items(store, previous.id)}
    has_same_alerts = previous_alert_ids == {item.alert for item in items}
    return queued_message._replace(
        message_id=(previous if has_same_alerts else queued_message).message_id,
        queued=previous.queued,
        tries=previous.tries,
    )


def send_queued_messages(
    store: Store,
    config: WorkspaceConfig,
    directory: Path,
    notifiers: NotifierPool,
    report: DeliveryReport,
    *,
    due_by: datetime | None = None,
) -> None:
    """Send the unsent messages in `store` through `notifiers`, and record the results in `report`.

    With `due_by`, skip messages whose next attempt is later. The caller must hold the mail lock.
    """
    sender = _OutboxSender(store, config, directory, notifiers, report)
    with notifiers:
        # Sending a digest queues its copies, so repeat until no unattempted message remains.
        while batch := [
            queued_message
            for queued_message in mail_store.list_unsent_messages(store)
            if queued_message.id not in report.attempted_ids
        ]:
            report.attempted_ids.update(queued_message.id for queued_message in batch)
            for queued_message in batch:
                if not (due_by and queued_message.next_try and queued_message.next_try > due_by):
                    sender.attempt_delivery(queued_message, due_by or datetime.now(UTC))


def format_delivery_error(recipient: str, reason: str) -> str:
    """Return the operator's message for a delivery to `recipient` that failed for `reason`."""
    return f"Mail for {recipient} is not getting through. {reason}"


@dataclass
class _OutboxSender:
    """Sends queued messages through `notifiers`, and records each attempt in `store` and `report`."""

    store: Store
    config: WorkspaceConfig
    directory: Path
    notifiers: NotifierPool
    report: DeliveryReport

    def attempt_delivery(self, queued_message: QueuedMessage, now: datetime) -> None:
        """Send `queued_message`, or postpone it from `now` with exponential back-off."""
        next_attempt = now + min(INITIAL_RETRY_DELAY * 2 ** min(queued_message.tries, 10), MAX_RETRY_DELAY)
        if queued_message.channel in self.report.unavailable_channels:
            mail_store.postpone_message(self.store, queued_message, next_attempt)
            return
        try:
            self._send_message(queued_message)
        except DeliveryError as error:
            self._record_failure(queued_message, error, next_attempt)

    def _send_message(self, queued_message: QueuedMessage) -> None:
        store, settings = self.store, self.config.settings
        has_route = queued_message.channel in (
            settings.notifiers if queued_message.kind == "copy" else [settings.channel]
        )
        message = build_message(store, self.config, self.directory, queued_message) if has_route else None
        if message is None:
            mail_store.record_attempt(store, queued_message, "replaced")
            return
        self.notifiers.send(queued_message.channel, message)
        with store.write_transaction():
            mail_store.record_attempt(store, queued_message, "sent")
            if queued_message.kind == "digest":
                _queue_copies(store, settings, queued_message)
        self.report.sent.append(queued_message)

    def _record_failure(
        self, queued_message: QueuedMessage, error: DeliveryError, next_attempt: datetime
    ) -> None:
        outcome = "refused" if error.permanent else "outage" if error.outage else "deferred"
        with self.store.write_transaction():
            mail_store.record_attempt(self.store, queued_message, outcome, str(error))
            mail_store.postpone_message(self.store, queued_message, next_attempt)
        if error.outage:
            self.report.errors.append(str(error))
            self.report.unavailable_channels.add(queued_message.channel)
        else:
            self.report.errors.append(format_delivery_error(queued_message.recipient, str(error)))


def _queue_copies(store: Store, settings: Settings, digest: QueuedMessage) -> None:
    """Queue a copy of `digest` for each additional notifier that applies, replacing unsent copies."""
    for channel, notifier_settings in settings.notifiers.items():
        if not notifier_settings.to or digest.recipient in notifier_settings.to:
            for previous in mail_store.list_unsent_messages(store):
                if (previous.channel, previous.recipient) == (channel, digest.recipient):
                    mail_store.record_attempt(store, previous, "replaced")
            queued_message = create_queued_message(
                settings, "copy", digest.recipient, digest.as_of, **digest.content
            )
            items = [queued.item for queued in mail_store.get_digest_items(store, digest.id)]
            mail_store.enqueue_message(store, queued_message._replace(channel=channel), items)
