"""Record and undo counsellors' responses. A response concerns a student, so it can cover several alerts."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Literal, NamedTuple

from eduwatch.clock import get_latest_cycle_date, to_local_date
from eduwatch.config.rules import REFERRAL_ORIGIN
from eduwatch.config.settings import Settings
from eduwatch.errors import Problem
from eduwatch.store import alerts, caseloads, mail
from eduwatch.store.alerts import LIVE_STATES, Alert
from eduwatch.store.database import Store

ResponseState = Literal["acknowledged", "snoozed", "dismissed", "resolved"]
VERDICTS = ("helpful", "already-knew", "wrong")
SNOOZE_DAYS = 7
MAX_NOTE_LENGTH = 4000


class ResponseDates(NamedTuple):
    """The calendar dates to display for a response. `snoozed_until` is None unless it has a snooze."""

    responded_on: date
    snoozed_until: date | None


def get_response_dates(time: str, as_of: date, until: date | None, timezone: str) -> ResponseDates:
    """Convert a stored response to calendar dates in `timezone`.

    `time` is its audit timestamp. A snooze is stored as the as-of dates `as_of` to `until`, which lag the
    calendar, so its length is added to the date of `time`.
    """
    response_date = to_local_date(time, timezone)
    if until is None:
        return ResponseDates(response_date, None)
    return ResponseDates(response_date, response_date + (until - as_of))


def get_related_alerts(store: Store, alert_id: int) -> list[Alert]:
    """Return the live alerts of the student of `alert_id`, in its cohort or one that shares a counsellor.

    It omits an alert that began later than `alert_id` and that no digest has included.
    """
    alert = alerts.get_alert(store, alert_id)
    if alert is None or alert.state in ("pending", "lapsed"):
        raise Problem(f"There is no alert {alert_id}; `eduwatch alerts list` shows their ids.")
    if alert.state not in LIVE_STATES:
        raise Problem(f"Alert {alert_id} is resolved, so it accepts no response; choose a live alert.")
    assignments = caseloads.get_student_assignments(store, alert.student)
    counsellors = {assignment.address for assignment in assignments if assignment.cohort == alert.cohort}
    cohorts = {
        alert.cohort,
        *(assignment.cohort for assignment in assignments if assignment.address in counsellors),
    }
    sent_ids = mail.get_sent_alert_ids(store, alert.student)
    return [
        related
        for related in alerts.get_student_alerts(store, alert.student)
        if related.state in LIVE_STATES
        and related.cohort in cohorts
        and (related.id in sent_ids or related.since <= alert.since)
    ]


def record_response(
    store: Store,
    settings: Settings,
    alert_ids: Sequence[int],
    state: ResponseState,
    *,
    days: int = SNOOZE_DAYS,
    verdict: str | None = None,
    note: str | None = None,
    close_reason: str | None = None,
) -> list[Alert]:
    """Set the live alerts among `alert_ids` to `state`, log `verdict` and `note`, and return the alerts.

    A snooze lasts `days` days from the latest cycle's as-of date. A `close_reason` resolves a referral, which
    has no condition that could raise it again.
    """
    validate_note(note)
    with store.write_transaction():
        as_of = get_latest_cycle_date(store, settings)
        until = as_of + timedelta(days=days) if state == "snoozed" else None
        text_columns, saved_alerts = (
            {"verdict": verdict, "note": note or None, "close_reason": close_reason},
            [],
        )
        for alert in _get_live_alerts(store, alert_ids):
            new_state = "resolved" if close_reason and alert.origin == REFERRAL_ORIGIN else state
            updated = alert._replace(state=new_state, decision=new_state, until=until, telling={})
            saved_alerts.append(alerts.save_alert(store, updated, as_of, "answer", **text_columns))
    return saved_alerts


def validate_note(text: str | None) -> None:
    """Raise `Problem` if `text` is longer than `MAX_NOTE_LENGTH`."""
    if text and len(text) > MAX_NOTE_LENGTH:
        raise Problem(f"The note has {len(text):,} characters; shorten it to {MAX_NOTE_LENGTH:,}.")


def undo_response(store: Store, settings: Settings, alert_ids: Sequence[int]) -> list[Alert]:
    """Revert each of `alert_ids` whose latest transition is a response, and return the restored alerts."""
    restored_alerts = []
    with store.write_transaction():
        for alert in _get_live_alerts(store, alert_ids):
            if alert.decision == alert.state:
                restored = alerts.get_history(store, alert.id)[-2].alert._replace(decision="undone")
                restored_alerts.append(
                    alerts.save_alert(store, restored, get_latest_cycle_date(store, settings), "answer")
                )
    return restored_alerts


def _get_live_alerts(store: Store, alert_ids: Sequence[int]) -> list[Alert]:
    stored_alerts = [alerts.get_alert(store, alert_id) for alert_id in alert_ids]
    return [alert for alert in stored_alerts if alert and alert.state in LIVE_STATES]
