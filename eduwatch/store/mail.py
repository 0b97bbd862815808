"""Messages, their digest items, the outbox and delivery attempts."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from pydantic_core import from_json

from eduwatch.store import audit_log
from eduwatch.store.database import Store
from eduwatch.store.evidence import Evidence, RiskEstimate, decode_evidence

# About three hours of back-off: longer than any greylisting.
PERSISTENT_FAILURE_TRIES = 8
# The `alert` of a digest item that is the reminder of a follow-up. Its `episode` is the follow-up's date.
NO_ALERT = 0


class QueuedMessage(NamedTuple):
    """A row of `mail` with its retry state from `outbox`. The fields are column names."""

    message_id: str
    kind: str
    channel: str
    recipient: str
    as_of: date
    content: Mapping[str, Any]
    queued: datetime | None = None
    tries: int = 0
    next_try: datetime | None = None
    id: int = 0


class DigestItem(NamedTuple):
    """One alert in a digest. The fields are columns of `mentions`."""

    alert: int
    student: int
    episode: str
    why: str
    evidence: str


class QueuedDigestItem(NamedTuple):
    """A stored `mention`, with its decoded evidence and the identity of its student and alert."""

    item: DigestItem
    evidence: Evidence
    student_id: str
    cohort: str
    origin: str


class FailedDelivery(NamedTuple):
    """A failed attempt to send a message. `tries` is 0 once the message has left the outbox."""

    channel: str
    recipient: str
    kind: str
    as_of: date
    outcome: str
    error: str
    tries: int

    @property
    def is_persistent(self) -> bool:
        """Whether the message was refused, or has failed at least `PERSISTENT_FAILURE_TRIES` times."""
        return self.outcome == "refused" or self.tries >= PERSISTENT_FAILURE_TRIES


class SentNotification(NamedTuple):
    """An alert that was sent to `address`. `entry_id` is the audit entry of the delivery."""

    address: str
    student: int
    cohort: str
    alert: int
    why: str
    episode: date
    day: date
    entry_id: int
    risk: RiskEstimate | None


class EarlierDigestItem(NamedTuple):
    """An alert, with the evidence that a sent digest gave for it on `as_of`."""

    alert: int
    as_of: date
    evidence: Evidence


class DeliveryAttempt(NamedTuple):
    """One attempt to send a message. `time` is in UTC, in ISO 8601."""

    time: str
    recipient: str
    kind: str
    channel: str
    outcome: str
    error: str | None


def enqueue_message(store: Store, message: QueuedMessage, items: Sequence[DigestItem] = ()) -> None:
    """Store `message` with its digest `items`, add it to the outbox, and log it."""
    with store.write_transaction():
        envelope = {field: str(getattr(message, field)) for field in QueuedMessage._fields[:5]}
        mail_id = store.insert("mail", envelope | {"content": audit_log.compact_json(message.content)})
        rows = [(mail_id, index, *item) for index, item in enumerate(items)]
        store.insert_many("mentions", ("mail", "position", *DigestItem._fields), rows)
        queued = (message.queued or datetime.now(UTC)).isoformat()
        store.insert("outbox", {"mail": mail_id, "queued": queued, "tries": message.tries})
        detail = {"mail": mail_id, "kind": message.kind, "students": len({item.student for item in items})}
        audit_log.append_entry(store, "mail", detail, seals={"mail": mail_id, "mentions": mail_id})


def list_unsent_messages(store: Store) -> list[QueuedMessage]:
    """Return the messages in the outbox, oldest first."""
    return [
        QueuedMessage(
            message_id=row["message_id"],
            kind=row["kind"],
            channel=row["channel"],
            recipient=row["recipient"],
            as_of=date.fromisoformat(row["as_of"]),
            content=json.loads(row["content"]),
            queued=datetime.fromisoformat(row["queued"]),
            tries=row["tries"],
            next_try=row["next_try"] and datetime.fromisoformat(row["next_try"]),
            id=row["id"],
        )
        for row in store.fetch_all("SELECT * FROM outbox JOIN mail ON mail.id = outbox.mail ORDER BY id")
    ]


def get_digest_items(store: Store, mail_id: int) -> list[QueuedDigestItem]:
    """Return the items of the digest `mail_id`, in display order."""
    rows = store.fetch_all(
        "SELECT m.*, s.student AS student_id, a.cohort, a.origin FROM mentions AS m"
        " JOIN students AS s ON s.id = m.student LEFT JOIN current_alerts AS a ON a.id = m.alert"
        " WHERE m.mail = ? ORDER BY m.position",
        mail_id,
    )
    return [
        QueuedDigestItem(
            DigestItem._make(row[column] for column in DigestItem._fields),
            decode_evidence(row["evidence"]),
            row["student_id"],
            row["cohort"] or "",
            row["origin"] or "",
        )
        for row in rows
    ]


def record_attempt(store: Store, message: QueuedMessage, outcome: str, error: str | None = None) -> None:
    """Log the `outcome` of an attempt. A sent, refused or replaced `message` leaves the outbox."""
    with store.write_transaction():
        entry_id = audit_log.get_next_entry_id(store)
        store.insert("attempts", {"entry": entry_id, "mail": message.id, "outcome": outcome, "error": error})
        audit_log.append_entry(
            store, "delivery", {"mail": message.id, "outcome": outcome}, seals={"attempts": entry_id}
        )
        if outcome in ("sent", "refused", "replaced"):
            store.connection.execute("DELETE FROM outbox WHERE mail = ?", [message.id])


def postpone_message(store: Store, message: QueuedMessage, until: datetime) -> None:
    """Increment the attempt count of `message`, and schedule its retry for `until`."""
    sql = "UPDATE outbox SET tries = tries + 1, next_try = ? WHERE mail = ?"
    store.connection.execute(sql, (until.isoformat(), message.id))


def list_sent_notifications(store: Store, channels: Iterable[str], since: date) -> list[SentNotification]:
    """Return the alerts sent through `channels` in digests as of `since` or later."""
    rows = store.connection.execute(
        """
        SELECT recipient, m.student, cohort, alert, why, episode, as_of, t.entry,
            json_extract(m.evidence, '$.risk')
        FROM mail CROSS JOIN attempts AS t CROSS JOIN mentions AS m
        JOIN current_alerts AS a ON a.id = m.alert
        WHERE t.mail = mail.id AND t.outcome = 'sent' AND m.mail = mail.id
          AND as_of >= ? AND channel IN (SELECT value FROM json_each(?))
        """,
        (str(since), json.dumps(list(channels))),
    )
    return [
        SentNotification._make(
            (
                *columns,
                *map(date.fromisoformat, (episode, day)),
                entry_id,
                risk and RiskEstimate(*from_json(risk)),
            )
        )
        for *columns, episode, day, entry_id, risk in rows
    ]


def list_earlier_items(
    store: Store, message: QueuedMessage, item: DigestItem, channels: Iterable[str]
) -> list[EarlierDigestItem]:
    """Return what `channels` sent to the recipient of `message` in the episode of `item`, oldest first.

    It omits the digest that `message` is, or is a copy of.
    """
    rows = store.fetch_all(
        f"""
        SELECT alert, as_of, evidence FROM mentions AS m CROSS JOIN mail CROSS JOIN attempts AS t
        WHERE m.student = ? AND m.episode = ? AND mail.id = m.mail AND t.mail = m.mail AND t.outcome = 'sent'
          AND alert != {NO_ALERT} AND recipient = ? AND as_of < ?
          AND channel IN (SELECT value FROM json_each(?))
        ORDER BY t.entry, m.position
        """,
        item.student,
        item.episode,
        message.recipient,
        str(message.as_of),
        json.dumps(list(channels)),
    )
    return [
        EarlierDigestItem(alert_id, date.fromisoformat(as_of), decode_evidence(evidence))
        for alert_id, as_of, evidence in rows
    ]


def was_queued(store: Store, channel: str, recipient: str, item: DigestItem) -> bool:
    """Return whether a message to `recipient` on `channel` has the alert and evidence of `item`.

    A message that was replaced does not count.
    """
    sql = """
        SELECT 1 FROM mentions AS m CROSS JOIN mail ON mail.id = m.mail
        WHERE (student, alert, evidence, channel, recipient) = (?, ?, ?, ?, ?)
          AND NOT EXISTS (SELECT 1 FROM attempts WHERE mail = m.mail AND outcome = 'replaced')"""
    return bool(store.fetch_scalar(sql, item.student, item.alert, item.evidence, channel, recipient))


def get_sent_alert_ids(store: Store, student_key: int) -> set[int]:
    """Return the ids of the alerts of `student_key` that a sent digest included."""
    sql = "SELECT alert FROM mentions JOIN attempts USING (mail) WHERE student = ? AND outcome = 'sent'"
    return {row["alert"] for row in store.fetch_all(sql, student_key)}


def get_reminded_addresses(
    store: Store, student_key: int, due: date, after_entry_id: int, channels: Iterable[str]
) -> set[str]:
    """Return the addresses that `channels` reminded of the follow-up `due` after `after_entry_id`."""
    rows = store.fetch_all(
        f"""
        SELECT recipient FROM mentions AS m CROSS JOIN mail CROSS JOIN attempts AS t
        WHERE m.student = ? AND m.alert = {NO_ALERT} AND m.episode = ? AND mail.id = m.mail
          AND t.mail = m.mail AND t.outcome = 'sent' AND t.entry > ?
          AND channel IN (SELECT value FROM json_each(?))
        """,
        student_key,
        str(due),
        after_entry_id,
        json.dumps(list(channels)),
    )
    return {address for (address,) in rows}


def get_failed_deliveries(store: Store) -> list[FailedDelivery]:
    """Return the latest attempt for each channel and recipient, where it failed."""
    rows = store.fetch_all(
        """
        SELECT channel, recipient, kind, as_of, outcome, error, coalesce(tries, 0) FROM (
            SELECT max(t.entry), channel, recipient, kind, as_of, outcome, error,
                (SELECT tries FROM outbox WHERE outbox.mail = mail.id) AS tries
            FROM attempts AS t JOIN mail ON mail.id = t.mail
            WHERE outcome != 'replaced' AND kind != 'link' GROUP BY channel, recipient
        ) WHERE outcome != 'sent'
        """
    )
    return [FailedDelivery._make(row)._replace(as_of=date.fromisoformat(row["as_of"])) for row in rows]


def has_recipient(store: Store, address: str) -> bool:
    """Return whether any message was ever queued for `address`."""
    return bool(store.fetch_scalar("SELECT 1 FROM mail WHERE recipient = ? LIMIT 1", address))


def list_latest_attempts(store: Store, limit: int) -> list[DeliveryAttempt]:
    """Return the newest `limit` delivery attempts, newest first."""
    return _select_attempts(store, "ORDER BY t.entry DESC LIMIT ?", limit)


def list_failing_attempts(store: Store) -> list[DeliveryAttempt]:
    """Return the last attempt for each unsent message, and each refusal since the latest cycle began."""
    return _select_attempts(
        store,
        """
        WHERE t.entry IN (
            SELECT (SELECT max(entry) FROM attempts WHERE attempts.mail = outbox.mail) FROM outbox
            UNION ALL SELECT entry FROM attempts WHERE outcome = 'refused'
                AND entry > (SELECT coalesce(max(id), 0) FROM audit WHERE kind = 'cycle'))
        ORDER BY t.entry
        """,
    )


def _select_attempts(store: Store, clauses: str, *params: object) -> list[DeliveryAttempt]:
    sql = (
        "SELECT e.time, recipient, mail.kind, channel, outcome, error FROM attempts AS t"
        f" CROSS JOIN mail ON mail.id = t.mail CROSS JOIN audit AS e ON e.id = t.entry {clauses}"
    )
    return list(map(DeliveryAttempt._make, store.connection.execute(sql, params)))
