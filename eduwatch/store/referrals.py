"""Referrals: the concerns that people raise about students."""

from datetime import datetime
from typing import NamedTuple

from eduwatch.store import audit_log
from eduwatch.store.alerts import NOT_UNDONE
from eduwatch.store.database import Store


class Referral(NamedTuple):
    """A row of `referrals`, with its audit entry's UTC `time`. The fields are keys of the export."""

    entry: int
    student: int
    alert: int
    author: str
    category: str
    urgent: bool
    note: str
    time: str


class ReferralReceipt(NamedTuple):
    """All that the author of a referral may know of it. `id` is the student's; the times are in UTC."""

    student_key: int
    id: str
    name: str | None
    received: str
    closed: str | None


_SELECT_REFERRALS = "SELECT r.*, e.time FROM referrals AS r CROSS JOIN audit AS e ON e.id = r.entry"


def save_referral(
    store: Store, student_key: int, alert_id: int, category: str, note: str, *, urgent: bool
) -> None:
    """Append a referral of `student_key` by `store.actor` to the alert `alert_id`, and seal it."""
    with store.write_transaction():
        entry_id = audit_log.get_next_entry_id(store)
        row = (entry_id, student_key, alert_id, store.actor, category, urgent, note)
        store.insert_prepared("referrals", Referral._fields[: len(row)], [row])
        audit_log.append_entry(
            store, "referral", {"alert": alert_id}, student=student_key, seals={"referrals": entry_id}
        )


def list_student_referrals(store: Store, student_key: int) -> list[Referral]:
    """Return the referrals of `student_key`, oldest first."""
    return _select_referrals(store, "r.student = ?", student_key)


def list_recent_referrals(store: Store, author: str, since: datetime) -> list[Referral]:
    """Return the referrals that `author` made after the UTC time `since`, oldest first."""
    return _select_referrals(store, "author = ? AND time > ?", author, since.isoformat(timespec="seconds"))


def _select_referrals(store: Store, where: str, *params: object) -> list[Referral]:
    rows = store.fetch_all(f"{_SELECT_REFERRALS} WHERE {where} ORDER BY r.entry", *params)
    return [Referral._make(row)._replace(urgent=bool(row["urgent"])) for row in rows]


def list_receipts(store: Store, author: str, limit: int) -> list[ReferralReceipt]:
    """Return the receipts of the newest `limit` referrals by `author`, newest first."""
    rows = store.fetch_all(
        f"""
        SELECT s.id, s.student, (SELECT max(name) FROM caseloads WHERE student = s.id), e.time,
            (SELECT time FROM history AS response CROSS JOIN audit ON audit.id = response.entry
             WHERE response.alert = r.alert AND response.entry > r.entry
               AND state IN ('resolved', 'dismissed') AND {NOT_UNDONE} ORDER BY response.entry LIMIT 1)
        FROM referrals AS r CROSS JOIN audit AS e ON e.id = r.entry
        CROSS JOIN students AS s ON s.id = r.student
        WHERE author = ? ORDER BY r.entry DESC LIMIT ?
        """,
        author,
        limit,
    )
    return list(map(ReferralReceipt._make, rows))


def list_unsent_urgent_alert_ids(store: Store) -> list[int]:
    """Return the open alerts that no digest has delivered since their latest urgent referral."""
    rows = store.fetch_all(
        """
        SELECT DISTINCT alert FROM referrals AS r WHERE urgent
          AND (SELECT state FROM history WHERE alert = r.alert ORDER BY entry DESC LIMIT 1) = 'open'
          AND NOT EXISTS (
            SELECT 1 FROM mentions AS m CROSS JOIN attempts AS t ON t.mail = m.mail AND t.outcome = 'sent'
            WHERE m.student = r.student AND m.alert = r.alert AND t.entry > r.entry)
        """
    )
    return [alert_id for (alert_id,) in rows]
