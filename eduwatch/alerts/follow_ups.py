"""Record counsellors' notes, and determine which follow-ups are pending and who is reminded of them."""

from collections.abc import Iterable
from datetime import date, timedelta
from typing import NamedTuple

from eduwatch.alerts.evidence_text import render_date
from eduwatch.alerts.responses import validate_note
from eduwatch.alerts.routing import NotificationStatus, resolve_recipients
from eduwatch.clock import get_latest_cycle_date, get_today, to_local_date
from eduwatch.config.settings import Settings
from eduwatch.i18n import get_translator
from eduwatch.store import caseloads, mail, notes
from eduwatch.store.database import Store
from eduwatch.store.evidence import Evidence, encode_evidence
from eduwatch.store.mail import DigestItem
from eduwatch.store.notes import NoteKind

MAX_FOLLOW_UP_INTERVAL = timedelta(days=366)


class FollowUp(NamedTuple):
    """The calendar date `due` that `actor` set for a student, in the audit entry `entry_id`."""

    student: int
    due: date
    actor: str
    entry_id: int


def record_note(
    store: Store,
    settings: Settings,
    student_key: int,
    kind: NoteKind,
    text: str | None = None,
    due: date | None = None,
) -> None:
    """Add a note of `kind` with `text` to the record of `student_key`. `due` is a follow-up's date."""
    validate_note(text)
    notes.save_note(store, student_key, get_latest_cycle_date(store, settings), kind, text, due)


def get_follow_up_range(store: Store, settings: Settings) -> tuple[date, date]:
    """Return the earliest and the latest date for which a follow-up can be set now."""
    first_date = _get_digest_date(get_latest_cycle_date(store, settings), settings)
    return first_date, get_today(settings) + MAX_FOLLOW_UP_INTERVAL


def get_pending_follow_ups(
    store: Store, settings: Settings, student_keys: Iterable[int] | None = None
) -> dict[int, FollowUp]:
    """Return the follow-up of each of `student_keys` (None for all) that has one.

    A contact that is recorded later, and not before its date, completes a follow-up.
    """
    follow_ups = (
        FollowUp(note.student, date.fromisoformat(str(note.due)), note.actor, note.entry)
        for note in notes.list_latest_follow_ups(store, student_keys)
    )
    return {
        follow_up.student: follow_up
        for follow_up in follow_ups
        if not any(
            contact.has_reached
            and contact.entry_id > follow_up.entry_id
            and to_local_date(contact.time, settings.timezone) >= follow_up.due
            for contact in notes.list_contacts(store, follow_up.student)
        )
    }


def plan_reminders(store: Store, settings: Settings, as_of: date) -> dict[tuple[str, int], DigestItem]:
    """Return, by address and student key, an item for each follow-up that the digests of `as_of` name.

    Each is sent once to its author or, if they are no longer the student's counsellor, to those who are.
    A break defers it.
    """
    if settings.is_on_break(as_of):
        return {}
    digest_date, reminders = _get_digest_date(as_of, settings), dict[tuple[str, int], DigestItem]()
    for student_key, follow_up in get_pending_follow_ups(store, settings).items():
        if follow_up.due > digest_date:
            continue
        assignments = caseloads.get_student_assignments(store, student_key)
        counsellors = resolve_recipients(settings, (assignment.address for assignment in assignments))
        authors = set(resolve_recipients(settings, [follow_up.actor])).intersection(counsellors)
        reminded = mail.get_reminded_addresses(
            store, student_key, follow_up.due, follow_up.entry_id, settings.primary_channels
        )
        reminders |= {
            (address, student_key): _build_reminder_item(follow_up, settings)
            for address in authors or counsellors
            if address not in reminded
        }
    return reminders


def _build_reminder_item(follow_up: FollowUp, settings: Settings) -> DigestItem:
    _ = get_translator(settings.language)
    message = _("A follow-up was planned for {day}", day=render_date(follow_up.due, _))
    evidence = encode_evidence(Evidence({}, {}, message_template=message))
    return DigestItem(
        mail.NO_ALERT, follow_up.student, str(follow_up.due), NotificationStatus.REMINDER.value, evidence
    )


def _get_digest_date(as_of: date, settings: Settings) -> date:
    """Return the date on which the digest of `as_of` is read: the next day, unless that is in the future."""
    return min(as_of + timedelta(days=1), max(as_of, get_today(settings)))
