"""Raise the alert of a referral. It has no condition, and matches until a counsellor closes it."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from eduwatch.alerts.evaluation import AlertKey, Match
from eduwatch.alerts.state_machine import Transition
from eduwatch.clock import get_latest_cycle_date, get_today
from eduwatch.config.rules import REFERRAL_ORIGIN
from eduwatch.config.settings import Settings
from eduwatch.errors import Problem
from eduwatch.formatting import replace_control_characters
from eduwatch.store import alerts, caseloads, referrals, students
from eduwatch.store.alerts import LIVE_STATES, Alert
from eduwatch.store.database import Store
from eduwatch.store.evidence import Evidence, ReferralEvidence, encode_evidence

MAX_NOTE_LENGTH = 1000
MAX_REFERRALS_PER_AUTHOR, RATE_WINDOW = 20, timedelta(hours=24)
DUPLICATE_WINDOW = timedelta(minutes=10)
# Above every computed priority, so that a referral is the first to get a counsellor's capacity.
PRIORITY = 1e9


class RateLimitError(Problem):
    """The author has made `MAX_REFERRALS_PER_AUTHOR` referrals within `RATE_WINDOW`."""


def record_referral(
    store: Store,
    settings: Settings,
    student_key: int,
    cohort: str,
    category: str,
    note: str,
    *,
    urgent: bool = False,
    course: str = "",
) -> int:
    """Refer `student_key` in `cohort` as `store.actor`, who teaches them `course`. Return the alert's id.

    A live referral alert gains the `category` and `note`, and is reopened. A repeated submission is ignored.
    """
    note, now = replace_control_characters(note.replace("\r\n", "\n")).strip(), datetime.now(UTC)
    if not 0 < len(note) <= MAX_NOTE_LENGTH:
        raise Problem(f"The note has {len(note):,} characters; write from 1 to {MAX_NOTE_LENGTH:,}.")
    with store.write_transaction():
        for earlier in referrals.list_recent_referrals(store, store.actor, now - DUPLICATE_WINDOW):
            if (earlier.student, earlier.category, earlier.note, earlier.urgent) == (
                student_key,
                category,
                note,
                urgent,
            ):
                return earlier.alert
        if (
            len(referrals.list_recent_referrals(store, store.actor, now - RATE_WINDOW))
            >= MAX_REFERRALS_PER_AUTHOR
        ):
            raise RateLimitError(
                f"{store.actor} has reached the limit of {MAX_REFERRALS_PER_AUTHOR} referrals in 24 hours;"
                " contact the counsellor directly, or refer the student later."
            )
        referral = ReferralEvidence(store.actor, str(get_today(settings)), category, note, course)
        alert_id = _open_alert(
            store, settings, student_key, cohort, Evidence({}, {}, urgent=urgent, referrals=[referral])
        )
        referrals.save_referral(store, student_key, alert_id, category, note, urgent=urgent)
    return alert_id


def _open_alert(store: Store, settings: Settings, student_key: int, cohort: str, evidence: Evidence) -> int:
    """Raise the referral alert of `student_key` in `cohort` with `evidence`, or add that to a live one."""
    as_of = get_latest_cycle_date(store, settings)
    live_alerts = [
        alert for alert in alerts.get_student_alerts(store, student_key) if alert.state in LIVE_STATES
    ]
    alert = next(
        (each for each in live_alerts if (each.cohort, each.origin) == (cohort, REFERRAL_ORIGIN)), None
    )
    if alert:
        previous = alerts.get_latest_evidence(store, [alert.id])[alert.id].evidence
        evidence = evidence._replace(
            referrals=[*evidence.referrals, *previous.referrals],
            urgent=evidence.urgent or (previous.urgent and alert.state == "open"),
        )
        alert = alert._replace(state="open", decision=Transition.RECURRED.value, until=None, telling={})
    else:
        episode = next((each.episode for each in live_alerts), as_of)
        alert = Alert(student_key, cohort, REFERRAL_ORIGIN, as_of, "open", Transition.RAISED.value, episode)
    evidence_json = encode_evidence(evidence)
    alert = alerts.save_alert(store, alert, as_of, evidence=evidence_json)
    alerts.save_findings(store, [(alert.id, student_key, str(as_of), PRIORITY, evidence_json)])
    return alert.id


def find_enrolment(store: Store, student_id: str, cohort: str | None) -> tuple[int, str]:
    """Return the key and cohort of the current student `student_id`.

    `cohort` may be None unless the student's cohorts have different counsellors.
    """
    student_key = students.find_student_key(store, student_id) or 0
    counsellors: dict[str, frozenset[str]] = {}
    for assignment in caseloads.get_student_assignments(store, student_key):
        counsellors[assignment.cohort] = counsellors.get(assignment.cohort, frozenset()) | {
            assignment.address
        }
    if not counsellors:
        raise Problem(f"{student_id!r} is not a current student; write the id as the roster has it.")
    if cohort is None and len(set(counsellors.values())) == 1:
        cohort = min(counsellors)
    if cohort is None or cohort not in counsellors:
        raise Problem(
            f"{student_id!r} is current in {', '.join(map(repr, counsellors))}; choose one with --cohort."
        )
    return student_key, cohort


def load_matches(store: Store, stored_alerts: Iterable[Alert]) -> dict[AlertKey, Match]:
    """Return the match of each live referral among `stored_alerts`."""
    keys = {
        alert.id: AlertKey(alert.student, alert.cohort, alert.origin)
        for alert in stored_alerts
        if alert.origin == REFERRAL_ORIGIN and alert.state in LIVE_STATES
    }
    return {
        keys[alert_id]: Match(latest.evidence, PRIORITY)
        for alert_id, latest in alerts.get_latest_evidence(store, keys).items()
        if latest.evidence.referrals
    }
