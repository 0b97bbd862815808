"""The alert state machine: select and apply each cycle's transition."""

from datetime import date
from enum import Enum, StrEnum, auto

from eduwatch.config.settings import Settings
from eduwatch.source_data.calendar import count_days_excluding_breaks
from eduwatch.store.alerts import Alert


class ConditionStatus(Enum):
    """The result of evaluating an alert's condition in a cycle."""

    MATCHED = auto()
    RECURRED = auto()
    """An urgent rule matches again after it had cleared, or has a new row behind it."""
    CLEARED = auto()
    UNKNOWN = auto()
    ORIGIN_REMOVED = auto()
    STUDENT_LEFT = auto()


class Transition(StrEnum):
    """A state machine transition. Its value is stored as the alert's `decision`."""

    NO_LONGER_CURRENT = "no-longer-current"
    ORIGIN_REMOVED = "origin-removed"
    FROZEN = "frozen"
    LAPSED = "lapsed"
    ON_BREAK = "on-break"
    PENDING = "too-soon"
    RAISED = "raised"
    RECURRED = "recurred"
    CLEARED_TIMEOUT = "cause-stayed-away"
    SNOOZE_ENDED = "snooze-ended"
    CLEARED = "cause-gone"
    STILL_MATCHES = "still-holds"


def select_transition(
    alert: Alert, status: ConditionStatus, as_of: date, pending_days: int, settings: Settings
) -> Transition:
    """Return the transition of `alert` on `as_of`, given the `status` of its condition.

    `pending_days` is the rule's `for`: the number of days that it must match before the alert is raised.
    """
    if status is ConditionStatus.STUDENT_LEFT:
        return Transition.NO_LONGER_CURRENT
    if status is ConditionStatus.ORIGIN_REMOVED:
        return Transition.ORIGIN_REMOVED
    if status is ConditionStatus.UNKNOWN:
        return Transition.FROZEN
    if alert.state == "pending":
        if status is ConditionStatus.CLEARED:
            return Transition.LAPSED
        if settings.is_on_break(as_of):
            return Transition.ON_BREAK
        return (
            Transition.RAISED
            if count_days_excluding_breaks(alert.since, as_of, settings.breaks) >= pending_days
            else Transition.PENDING
        )
    if status is ConditionStatus.RECURRED:
        return Transition.RECURRED
    if status is ConditionStatus.CLEARED:
        cleared_days = count_days_excluding_breaks(alert.gone_since or as_of, as_of, settings.breaks)
        if cleared_days >= settings.alerts.resolve_after:
            return Transition.CLEARED_TIMEOUT
    if alert.state == "snoozed" and alert.until and as_of >= alert.until:
        return Transition.SNOOZE_ENDED
    return Transition.CLEARED if status is ConditionStatus.CLEARED else Transition.STILL_MATCHES


OCCURRENCE_TRANSITIONS = (Transition.RAISED, Transition.RECURRED)
_OPENING_TRANSITIONS = (*OCCURRENCE_TRANSITIONS, Transition.SNOOZE_ENDED)
_CLOSING_TRANSITIONS = (
    Transition.NO_LONGER_CURRENT,
    Transition.ORIGIN_REMOVED,
    Transition.LAPSED,
    Transition.CLEARED_TIMEOUT,
)


def apply_transition(
    alert: Alert, status: ConditionStatus, as_of: date, pending_days: int, settings: Settings
) -> Alert:
    """Return `alert` after the transition that `select_transition` selects for the same arguments."""
    transition = select_transition(alert, status, as_of, pending_days, settings)
    state, cleared_since = alert.state, alert.gone_since
    if transition in _OPENING_TRANSITIONS:
        state = "open"
    elif transition in _CLOSING_TRANSITIONS:
        state = "lapsed" if state == "pending" else "resolved"
    if status in (ConditionStatus.MATCHED, ConditionStatus.RECURRED):
        cleared_since = None
    elif status is ConditionStatus.CLEARED:
        cleared_since = cleared_since or as_of
    until = None if transition is Transition.RECURRED else alert.until
    return alert._replace(state=state, decision=transition.value, until=until, gone_since=cleared_since)


def should_log_transition(before: Alert, after: Alert) -> bool:
    """Return whether `after` differs from `before` enough to log. A continuing match is not logged."""
    if after.decision == Transition.RECURRED or after != before._replace(decision=after.decision):
        return True
    if after.decision == Transition.STILL_MATCHES:
        return before.decision == Transition.FROZEN
    return after.decision != before.decision
