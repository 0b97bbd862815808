"""A student's timeline of digests, responses and notes."""

from collections.abc import Iterator
from datetime import date, datetime
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from eduwatch.alerts.evidence_text import render_reason
from eduwatch.i18n import Translate
from eduwatch.store import student_records
from eduwatch.store.alert_search import StoredResponse
from eduwatch.store.mail import NO_ALERT
from eduwatch.store.notes import Note
from eduwatch.store.referrals import Referral, list_student_referrals
from eduwatch.store.student_records import StudentDigestItem
from eduwatch.web.student_status import StudentStatus


class TimelineEvent(NamedTuple):
    """A digest with its `reasons`, or a response, note or referral with its `text`. `row` is its record."""

    kind: Literal["digest", "response", "note", "referral"]
    time: datetime
    row: StoredResponse | StudentDigestItem | Note | Referral
    reasons: list[str]
    text: str | None = None
    entry_id: int = 0

    @property
    def day(self) -> date:
        return self.time.date()


def build_timeline(student: StudentStatus, timezone: str, translate: Translate) -> list[TimelineEvent]:
    """Return the events of `student` that the viewer may read, newest first, with times in `timezone`."""
    zone = ZoneInfo(timezone)
    events = [*_iter_digest_events(student, zone, translate), *_iter_response_events(student, zone)]
    events += [
        TimelineEvent(
            "note", datetime.fromisoformat(note.time).astimezone(zone), note, [], note.text, note.entry
        )
        for note in student.notes
    ]
    visible_alert_ids = {alert.id for alert in student.alerts}
    events += [
        TimelineEvent(
            "referral", datetime.fromisoformat(row.time).astimezone(zone), row, [], row.note, row.entry
        )
        for row in list_student_referrals(student.caseload.store, student.student_key)
        if row.alert in visible_alert_ids
    ]
    return sorted(events, key=lambda event: (event.time, event.entry_id))[::-1]


def _iter_digest_events(
    student: StudentStatus, zone: ZoneInfo, translate: Translate
) -> Iterator[TimelineEvent]:
    follow_up_ids = {NO_ALERT} if student.cohorts else set()
    caseload_alert_ids = student.caseload_alert_ids | follow_up_ids
    visible_alert_ids = {alert.id for alert in student.alerts} | follow_up_ids
    inboxes, events = student.caseload.viewer.scope.inboxes, dict[int, TimelineEvent]()
    digest_items = student_records.get_student_digest_items(student.caseload.store, student.student_key)
    for row in (row for row in digest_items if row.kind == "digest"):
        may_read = row.alert in (visible_alert_ids if row.recipient in inboxes else caseload_alert_ids)
        if may_read and row.outcome != "replaced":
            time = datetime.fromisoformat(row.time).astimezone(zone) if row.time else datetime.now(zone)
            event = events.setdefault(row.mail, TimelineEvent("digest", time, row, []))
            event.reasons.append(render_reason(row.evidence, translate))
    yield from events.values()


def _iter_response_events(student: StudentStatus, zone: ZoneInfo) -> Iterator[TimelineEvent]:
    """Yield one event per response, merging the consecutive rows that it stored for each alert."""
    grouped_alert_ids, previous_key = set[int](), None
    for row in student.readable_responses:
        response_key = [row.day, row.actor, row.close_reason or row.decision, row.verdict, row.note]
        if response_key != previous_key or row.alert in grouped_alert_ids:
            grouped_alert_ids, previous_key = set(), response_key
            yield TimelineEvent(
                "response", datetime.fromisoformat(row.time).astimezone(zone), row, [], row.note, row.entry
            )
        grouped_alert_ids.add(row.alert)
