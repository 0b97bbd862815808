"""Translated descriptions of transitions, notification statuses and delivery outcomes."""

from collections.abc import Mapping, Sequence
from typing import get_args

from eduwatch.alerts.responses import ResponseState, get_response_dates
from eduwatch.alerts.state_machine import Transition
from eduwatch.clock import to_local_date
from eduwatch.config.rules import WrittenRule
from eduwatch.errors import FaultKind
from eduwatch.i18n import Translate
from eduwatch.store.alerts import Alert, HistoryRecord
from eduwatch.store.cycle_ends import FreezeCause
from eduwatch.store.notes import Note
from eduwatch.store.runs import StoredRun
from eduwatch.store.student_records import StudentDigestItem

TRANSITION_DESCRIPTIONS = {
    "raised": "The alert was raised.",
    "still-holds": "The cause holds.",
    "too-soon": "The cause holds, but not yet for as long as the rule asks.",
    "on-break": "The cause holds, but no alerts are raised during a break.",
    "lapsed": "The cause went before an alert was raised.",
    "frozen": "Frozen: a source could not be trusted, a model gave no result, or the rule was blocked.",
    "cause-gone": "The cause has gone. The alert resolves if it stays away.",
    "cause-stayed-away": "Resolved: the cause has stayed away.",
    "origin-removed": "Resolved: its rule or model no longer raises alerts.",
    "no-longer-current": "Resolved: the student is no longer current.",
    "recurred": "It happened again, so the alert is open.",
    "snooze-ended": "The snooze ended.",
    "acknowledged": "Acknowledged by {actor}.",
    "snoozed": "Snoozed by {actor} until {until}.",
    "dismissed": "Dismissed by {actor}.",
    "resolved": "Resolved by {actor}.",
    "undone": "The answer was undone by {actor}.",
}

FREEZE_CAUSES = {
    FaultKind.SOURCE: "The source “{name}” is out of date or cannot be read.",
    FaultKind.DATA: (
        "This student's records in “{name}” look incomplete or wrong, so alerts that rely on them are paused."
    ),
    FaultKind.MODEL: "The model “{name}” gave no result.",
    FaultKind.RULE: "“{name}” could not be applied to the data.",
    FaultKind.FLOOD: "The urgent rule “{name}” is blocked, as it names too many students.",
}

NOTIFICATION_DESCRIPTIONS = {
    "new": "named in a digest.",
    "urgent": "named in a digest at once, as the rule is urgent.",
    "escalated": "named in a digest, as the urgent alert had gone unanswered.",
    "worse": "named again, as things are getting worse.",
    "handed-over": "named in a digest, as the student is new to this counsellor.",
    "deferred": "to be told later, as they heard of a worsening in the last 14 days.",
    "reminder": "named again, as a reminder.",
    "waiting": "kept waiting, as the week's capacity went to other students.",
    "already-told": "not told again, as they already knew of this student.",
    "snoozed": "not told, as the student is snoozed.",
    "on-break": "not told during a break.",
}

VERDICTS = {"helpful": "Helpful", "already-knew": "Already knew", "wrong": "Wrong"}

CLOSE_REASONS = {
    "supported": "Support is in place",
    "passed-on": "Passed to another service",
    "no-need": "No support is needed",
    "unreachable": "Could not be reached",
    "left": "Has left or is leaving",
    "other": "Another reason",
}

NOTE_KINDS = {
    "note": "Note",
    "attempt": "Tried, no reply",
    "contact": "Contacted",
    "follow-up": "Follow up on {day}",
    "follow-up-done": "Follow-up done",
}

DELIVERY_DESCRIPTIONS = {
    "sent": "accepted by the mail server at {time}.",
    "trial": "written to outbox/ as trial mail at {time}.",
    "refused": "refused by the mail server.",
    "replaced": "never sent, as it was overtaken by a newer digest or roster.",
    "unsent": "not yet accepted by the mail server.",
}


def describe_transition(
    record: HistoryRecord, freeze_causes: Sequence[FreezeCause], timezone: str, _: Translate
) -> str:
    """Describe `record`. `freeze_causes` are used only if its transition is `frozen`.

    A transition is dated by its as-of date, and a response by its calendar date in `timezone`.
    """
    alert = record.alert
    if alert.decision == Transition.FROZEN:
        return f"{record.as_of}: {describe_freeze(freeze_causes, _)}"
    shown_date, until = record.as_of, alert.until
    if alert.decision in (*get_args(ResponseState), "undone"):
        shown_date, until = get_response_dates(record.time, record.as_of, alert.until, timezone)
    parts = [f"{shown_date}:", _(TRANSITION_DESCRIPTIONS[alert.decision], actor=record.actor, until=until)]
    parts += [f"({_(VERDICTS[record.verdict])})"] if record.verdict else []
    parts += [f"({describe_close_reason(record.close_reason, _)})"] if record.close_reason else []
    return " ".join([*parts, f"“{record.note}”"] if record.note else parts)


def describe_close_reason(close_reason: str, _: Translate) -> str:
    """Return the label of a response that closed an alert for `close_reason`."""
    return _("Closed: {reason}", reason=_(CLOSE_REASONS[close_reason]))


def describe_note_kind(note: Note, _: Translate) -> str:
    """Return the label of `note`, which includes the date of a follow-up."""
    return _(NOTE_KINDS[note.kind], day=note.due)


def describe_note(note: Note, timezone: str, _: Translate) -> str:
    """Describe `note`, with its calendar date in `timezone`, its author and its text."""
    heading = _("{day}, by {actor}", day=to_local_date(note.time, timezone), actor=note.actor)
    line = _("{label}: {value}", label=heading, value=describe_note_kind(note, _))
    return f"{line} “{note.text}”" if note.text else line


def describe_freeze(causes: Sequence[FreezeCause], _: Translate) -> str:
    """Name the `causes`. They are empty for an interrupted cycle, and for a cycle of version 0.1.0."""
    return (
        _("Frozen: {causes}", causes=describe_freeze_causes(causes, _))
        if causes
        else _(TRANSITION_DESCRIPTIONS["frozen"])
    )


def describe_freeze_causes(causes: Sequence[FreezeCause], _: Translate) -> str:
    """Return one sentence for each of `causes`, joined by spaces."""
    return " ".join(_(FREEZE_CAUSES[cause.kind], name=cause.name) for cause in causes)


def describe_rule(rule: WrittenRule, _: Translate) -> str:
    """Format the settings of `rule` that determine when it raises an alert, and its message."""
    text = _("IF {condition} THEN {then}", condition=rule.condition, then=rule.then)
    options = ([f'for = "{rule.wait}d"'] if rule.wait else []) + (["urgent = true"] if rule.urgent else [])
    options += [f'while = "{rule.sustaining_condition}"'] if rule.sustaining_condition else []
    return f"{text} ({', '.join(options)})" if options else text


def describe_notifications(alert: Alert, _: Translate) -> list[str]:
    """Return one line for each recipient of `alert`, with the notification status."""
    return [f"{address}: {_(NOTIFICATION_DESCRIPTIONS[status])}" for address, status in alert.telling.items()]


def describe_delivery(item: StudentDigestItem, _: Translate) -> str:
    """Describe the latest delivery attempt of the message that contains `item`."""
    if item.kind == "copy":
        outcome_text = _("delivered.") if item.outcome == "sent" else _("not delivered.")
        return _(
            "The notifier {name}, with a copy of the digest as of {day}: {how}",
            name=item.channel,
            day=item.as_of,
            how=outcome_text,
        )
    outcome = "trial" if (item.outcome, item.channel) == ("sent", "trial") else item.outcome
    outcome_text = _(
        DELIVERY_DESCRIPTIONS.get(outcome or "unsent", DELIVERY_DESCRIPTIONS["unsent"]), time=item.time
    )
    return _("{to}, in the digest as of {day}: {how}", to=item.recipient, day=item.as_of, how=outcome_text)


def describe_model_non_match(run: StoredRun, result: Mapping[str, object], _: Translate) -> str:
    """Explain why `run` raised no alert for the student whose outputs are `result`."""
    if run.status != "ok" or run.kind is None:
        return _("It gave no result.")
    if run.kind.alert_selection == "top_share":
        return _("The student was not in the share of the cohort that it alerts on.")
    if not run.kind.can_alert:
        return _("This kind of model raises no alerts by itself.")
    if result.get("flagged"):
        return _(
            "The student stood out on the good side or too little, or another model took this one’s place."
        )
    return _("The student did not stand out.")
