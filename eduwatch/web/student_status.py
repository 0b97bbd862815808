"""One student as a viewer sees them: their profile, alerts, responses, notes and follow-up."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import NamedTuple

from eduwatch.alerts.evidence_text import (
    render_action,
    render_comparisons,
    render_message,
    render_referral,
    render_referral_heading,
)
from eduwatch.alerts.follow_ups import FollowUp, get_pending_follow_ups
from eduwatch.clock import get_today, to_local_date
from eduwatch.i18n import get_translator
from eduwatch.store import alert_search, caseloads, profiles, students
from eduwatch.store.alert_search import StoredResponse, VisibleAlert
from eduwatch.store.alerts import get_latest_evidence
from eduwatch.store.cycle_ends import FreezeCause
from eduwatch.store.evidence import Evidence
from eduwatch.store.notes import Note, NoteKind, list_notes
from eduwatch.web.caseload_context import Caseload


class AlertReason(NamedTuple):
    """An alert's latest evidence, dated `as_of`. `status` is "matched", "frozen" or "cleared"."""

    evidence: Evidence
    as_of: str
    status: str
    gone_since: str | None
    freeze_causes: Sequence[FreezeCause]


class ReasonText(NamedTuple):
    """A reason as the list counts it and the page shows it. Only the models' reason has `details`."""

    heading: str
    action: str
    details: Sequence[str] = ()


class LatestNote(NamedTuple):
    """The calendar date and the `text` of a note, which is None for an attempt without one."""

    day: date
    text: str | None


@dataclass
class StudentStatus:
    """One student, with only those of their alerts that the viewer may see."""

    caseload: Caseload
    student_key: int
    alerts: list[VisibleAlert]

    def __post_init__(self) -> None:
        self.live_alerts = [alert for alert in self.alerts if alert.state != "resolved"]
        self.active_alerts = [
            alert for alert in self.live_alerts if alert.state == "open" and not alert.gone_since
        ]
        self.urgent = any(
            alert.is_urgent_referral or alert.origin in self.caseload.urgent_rules
            for alert in self.active_alerts
        )

    @property
    def tab(self) -> str:
        """The tab that lists the student; empty without live alerts."""
        states = {alert.state for alert in self.live_alerts}
        if self.urgent:
            return "new"
        if self.active_alerts:
            return "new" if any(alert.is_notified for alert in self.active_alerts) else "waiting"
        return "answered" if states - {"open"} else "eased" if states else ""

    def get_sort_key(self) -> tuple[bool, float]:
        """Return the student's urgency and highest alert priority."""
        matching_alerts = [alert for alert in self.live_alerts if not alert.gone_since]
        return self.urgent, max(alert.priority for alert in matching_alerts or self.live_alerts)

    @cached_property
    def _assignments(self) -> list[caseloads.CounsellorAssignment]:
        return caseloads.get_student_assignments(self.caseload.store, self.student_key)

    @property
    def name(self) -> str | None:
        return next((assignment.name for assignment in self._assignments if assignment.name), None)

    @cached_property
    def id(self) -> str | None:
        return students.get_student_id(self.caseload.store, self.student_key)

    @cached_property
    def cohorts(self) -> list[str]:
        """The cohorts in which the student is on the viewer's caseload; empty for a rule's recipient."""
        owners = self.caseload.viewer.scope.caseloads
        return list(
            dict.fromkeys(
                assignment.cohort for assignment in self._assignments if assignment.address in owners
            )
        )

    @cached_property
    def _profiles(self) -> list[profiles.Profile]:
        cohorts = {assignment.cohort for assignment in self._assignments}
        stored = profiles.get_student_profiles(self.caseload.store, self.student_key)
        return [profile for profile in stored if profile.cohort in cohorts]

    @property
    def unit(self) -> str:
        return profiles.join_units(self._profiles)

    @property
    def contact(self) -> dict[str, str]:
        """The roster's `contact` cells by column name."""
        return {name: text for profile in self._profiles for name, text in profile.parse_contact().items()}

    @cached_property
    def reasons(self) -> list[AlertReason]:
        """The reasons of the live alerts: urgent ones first, then those from written rules."""
        caseload = self.caseload
        evidence_by_alert = get_latest_evidence(caseload.store, (alert.id for alert in self.live_alerts))
        reasons = [
            AlertReason(
                row.evidence,
                row.as_of,
                caseload.get_status(alert),
                alert.gone_since,
                caseload.get_freeze_causes(alert),
            )
            for alert in self.live_alerts
            if (row := evidence_by_alert.get(alert.id))
        ]
        return sorted(
            reasons, key=lambda reason: (not reason.evidence.urgent, not reason.evidence.is_from_rule)
        )

    def get_reasons(self, status: str) -> list[AlertReason]:
        """Return the reasons that have `status`."""
        return [reason for reason in self.reasons if reason.status == status]

    @cached_property
    def reason_texts(self) -> list[ReasonText]:
        """One for each referral and distinct message of a matching rule, and one for all matching models."""
        _ = get_translator(self.caseload.settings.language)
        texts, details = dict[str, ReasonText](), dict[str, str]()
        for reason in self.get_reasons("matched"):
            if reason.evidence.referrals:
                texts |= {
                    render_referral(referral, _): ReasonText(
                        render_referral_heading(referral, _), referral.note
                    )
                    for referral in reason.evidence.referrals
                }
            elif message := render_message(reason.evidence, _):
                texts.setdefault(message, ReasonText(message, render_action(reason.evidence, _)))
            else:
                details |= render_comparisons(reason.evidence, _)
        if all(reason.evidence.is_from_rule for reason in self.get_reasons("matched")):
            return list(texts.values())
        action = "" if texts else _("{sentence}.", sentence=_("Consider checking in this week"))
        return [*texts.values(), ReasonText(_("The records taken together"), action, list(details.values()))]

    @cached_property
    def notes(self) -> list[Note]:
        """The notes that belong to no alert, oldest first. Only the student's counsellors read them."""
        return list_notes(self.caseload.store, self.student_key) if self.cohorts else []

    @cached_property
    def latest_note(self) -> LatestNote | None:
        """The newest text or attempt that the viewer may read."""
        rows = [
            *((row.entry, row.time, row.note) for row in self.readable_responses if row.note),
            *(
                (row.entry, row.time, row.text)
                for row in self.notes
                if row.text or row.kind == NoteKind.ATTEMPT
            ),
        ]
        if not rows:
            return None
        _, time, text = max(rows)
        return LatestNote(to_local_date(time, self.caseload.settings.timezone), text)

    @cached_property
    def follow_up(self) -> FollowUp | None:
        if not self.notes:
            return None
        pending = get_pending_follow_ups(self.caseload.store, self.caseload.settings, [self.student_key])
        return pending.get(self.student_key)

    @property
    def is_follow_up_due(self) -> bool:
        return self.follow_up is not None and self.follow_up.due <= get_today(self.caseload.settings)

    @property
    def caseload_alert_ids(self) -> set[int]:
        """The alerts on the viewer's caseload, for which others' mail and notes are also readable."""
        return {alert.id for alert in self.alerts if alert.cohort in self.cohorts}

    @property
    def readable_responses(self) -> list[StoredResponse]:
        """The viewer's own responses, and all those to `caseload_alert_ids`."""
        alert_ids, address = self.caseload_alert_ids, self.caseload.viewer.address
        return [row for row in self.responses if row.alert in alert_ids or row.actor == address]

    @cached_property
    def responses(self) -> list[StoredResponse]:
        return alert_search.list_responses(self.caseload.store, (alert.id for alert in self.alerts))

    @cached_property
    def effective_responses(self) -> dict[int, StoredResponse]:
        """For each answered alert, the latest answer that was not undone."""
        response_stacks: dict[int, list[StoredResponse]] = defaultdict(list)
        for row in self.responses:
            if row.decision == "undone":
                response_stacks[row.alert].pop()
            else:
                response_stacks[row.alert].append(row)
        return {
            alert.id: response_stacks[alert.id][-1]
            for alert in self.live_alerts
            if alert.state != "open" and response_stacks[alert.id]
        }

    @property
    def latest_response(self) -> StoredResponse | None:
        return max(self.effective_responses.values(), key=lambda row: row.entry, default=None)

    @property
    def undoable_alert_ids(self) -> list[int]:
        """The alerts whose latest transition is the viewer's own response."""
        own_alert_ids = {
            alert_id
            for alert_id, row in self.effective_responses.items()
            if row.actor == self.caseload.viewer.address
        }
        return [
            alert.id
            for alert in self.live_alerts
            if alert.id in own_alert_ids and alert.decision == alert.state
        ]


def group_by_student(alerts: Iterable[VisibleAlert]) -> dict[int, list[VisibleAlert]]:
    """Group `alerts` by student key. An absent key gives an empty list."""
    grouped = defaultdict(list)
    for alert in alerts:
        grouped[alert.student].append(alert)
    return grouped


def load_statuses(caseload: Caseload, student_keys: Sequence[int]) -> list[StudentStatus]:
    """Return the status of each of `student_keys` that the viewer of `caseload` may access."""
    alerts = group_by_student(
        alert_search.get_visible_alerts(caseload.store, caseload.viewer.scope, student_keys)
    )
    statuses = (StudentStatus(caseload, student, alerts[student]) for student in dict.fromkeys(student_keys))
    return [status for status in statuses if status.alerts or status.cohorts]
