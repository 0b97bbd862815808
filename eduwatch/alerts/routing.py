"""Route alerts to recipients: select a notification status for each address and student."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from enum import StrEnum
from typing import NamedTuple

from eduwatch.config.settings import AlertSettings, Settings
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.source_data.calendar import count_days_excluding_breaks
from eduwatch.store.alerts import Alert, AlertMilestones
from eduwatch.store.evidence import Evidence, RiskEstimate
from eduwatch.store.mail import SentNotification

CAPACITY_WINDOW = timedelta(days=7)
ESCALATION_DAYS = 2
WORSENING_INTERVAL = timedelta(days=14)
# The increase of a learner's probability that counts as a clear rise.
MIN_RISK_INCREASE = 0.2


class NotificationStatus(StrEnum):
    """The reason why a student is included in, or omitted from, a recipient's digest."""

    URGENT = "urgent"
    ESCALATED = "escalated"
    WORSE = "worse"
    NEW = "new"
    HANDED_OVER = "handed-over"
    REMINDER = "reminder"
    WAITING = "waiting"
    ALREADY_NOTIFIED = "already-told"
    DEFERRED = "deferred"
    ON_BREAK = "on-break"


# The statuses that a digest includes, in display order.
NOTIFYING_STATUSES = (
    NotificationStatus.URGENT,
    NotificationStatus.ESCALATED,
    NotificationStatus.WORSE,
    NotificationStatus.NEW,
    NotificationStatus.HANDED_OVER,
    NotificationStatus.REMINDER,
)
_CAPACITY_STATUSES = (NotificationStatus.WORSE, NotificationStatus.NEW, NotificationStatus.HANDED_OVER)


class Candidate(NamedTuple):
    """A live alert that a digest may include. `priority` ranks its student; `addresses` are its recipients.

    `counsellors` are those of `addresses` that may read all of the student's alerts. `unreachable` is true if
    delivery to all of `addresses` fails persistently.
    """

    alert: Alert
    evidence: Evidence
    addresses: Sequence[str]
    counsellors: Sequence[str]
    priority: float
    unreachable: bool
    milestones: AlertMilestones

    @property
    def is_open(self) -> bool:
        return self.alert.state == "open"

    def select_sent(
        self, sent: Iterable[SentNotification], after_entry_id: int = 0
    ) -> list[SentNotification]:
        """Return the notifications in `sent` of this alert that follow the audit entry `after_entry_id`."""
        return [item for item in sent if item.alert == self.alert.id and item.entry_id > after_entry_id]


@dataclass
class PlannedNotification:
    """The alerts of one student for one address, and their shared status."""

    address: str
    student: int
    candidates: list[Candidate] = field(default_factory=list)
    status: NotificationStatus = NotificationStatus.NEW
    overflow_status: NotificationStatus = NotificationStatus.WAITING
    """The status that replaces `status` if the address has no capacity left."""

    @property
    def priority(self) -> float:
        return max(candidate.priority for candidate in self.candidates)


def resolve_recipients(
    settings: Settings, counsellors: Iterable[str], rule_recipients: Iterable[str] = ()
) -> list[str]:
    """Return the distinct addresses of `counsellors` and `rule_recipients`, with delegates applied.

    An empty address, which marks a student without a counsellor, resolves to the operator.
    """
    addresses = [address or settings.operator for address in (*counsellors, *rule_recipients)]
    return list(dict.fromkeys(settings.alerts.resolve_delegate(address) for address in addresses if address))


def get_alert_recipients(config: WorkspaceConfig, origin: str, counsellors: Iterable[str]) -> list[str]:
    """Return the recipients of an alert from `origin`: `counsellors` and the rule's `to` addresses."""
    return resolve_recipients(
        config.settings, counsellors, config.rules[origin].to if origin in config.rules else ()
    )


def get_escalation_recipients(settings: Settings) -> list[str]:
    """Return the recipients of an escalated urgent alert: the operator in `settings`, if any."""
    return resolve_recipients(settings, [""])


def plan_notifications(
    candidates: Iterable[Candidate],
    sent_notifications: Sequence[SentNotification],
    as_of: date,
    settings: Settings,
    due_follow_ups: Container[tuple[str, int]] = (),
) -> list[PlannedNotification]:
    """Return a notification for each address and student in `candidates`, by descending priority.

    `sent_notifications` is the delivery history. Whatever is due and absent from it is planned again in each
    cycle, so a notification that must wait is not lost. `due_follow_ups` are pairs of address and student.
    """
    sent_by_student: dict[int, list[SentNotification]] = defaultdict(list)
    for sent in sent_notifications:
        sent_by_student[sent.student].append(sent)
    grouped: dict[tuple[str, int], list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        student = candidate.alert.student
        escalation_addresses = _find_escalation_addresses(
            candidate, sent_by_student[student], as_of, settings
        )
        for address in (*candidate.addresses, *escalation_addresses):
            grouped[address, student].append(candidate)
    notifications = (
        _StudentRouter(address, group, sent_by_student[student], as_of, settings).plan_notification(
            (address, student) in due_follow_ups
        )
        for (address, student), group in grouped.items()
    )
    ranked = sorted(
        (notification for notification in notifications if notification.candidates),
        key=lambda notification: -notification.priority,
    )
    _apply_capacity(ranked, sent_notifications, as_of, settings.alerts)
    return ranked


def has_risk_risen(before: RiskEstimate | None, after: RiskEstimate | None) -> bool:
    """Return whether `after` exceeds `before`, an estimate of the same model, by `MIN_RISK_INCREASE`."""
    if not before or not after or before.model != after.model:
        return False
    return round(after.probability - before.probability, 3) >= MIN_RISK_INCREASE


class _StudentRouter:
    """Plans the notification of `address` about one student's `candidates`, given that student's `sent`."""

    def __init__(
        self,
        address: str,
        candidates: Sequence[Candidate],
        sent: Sequence[SentNotification],
        as_of: date,
        settings: Settings,
    ) -> None:
        self.address, self.as_of, self.settings = address, as_of, settings
        self.student = candidates[0].alert.student
        # A referral that is made while a cycle raises an alert starts an episode of its own.
        episodes = {candidate.alert.episode for candidate in candidates}
        self.sent_to_anybody = [item for item in sent if item.episode in episodes]
        self.sent = [item for item in self.sent_to_anybody if item.address == address]
        self.matching = [candidate for candidate in candidates if not candidate.alert.gone_since]
        self.open = [candidate for candidate in self.matching if candidate.is_open]
        self.answered = [candidate for candidate in self.matching if not candidate.is_open]
        self.unsent_urgent = [
            candidate
            for candidate in candidates
            if candidate.is_open
            and candidate.evidence.urgent
            and not candidate.select_sent(self.sent, candidate.milestones.occurrence_entry_id)
        ]

    def plan_notification(self, is_follow_up_due: bool) -> PlannedNotification:
        """Return the notification before capacity is applied. Without candidates, there is nothing to log."""
        inherited, risen = self._select_inherited(), self._select_risen()
        followed = [item for item in self.answered if is_follow_up_due and item.alert.state != "dismissed"]
        included = {
            (candidate.alert.cohort, candidate.alert.origin): candidate
            for candidate in (*self.unsent_urgent, *self.open, *inherited, *risen, *followed)
        }
        is_reminder_due = any(
            _is_reminder_due(candidate, self.sent, self.as_of, self.settings) for candidate in self.open
        )
        fallback = (
            NotificationStatus.REMINDER if is_follow_up_due or (is_reminder_due and self.sent) else None
        )
        if self.unsent_urgent:
            is_recipient = self.address in self.unsent_urgent[0].addresses
            status = NotificationStatus.URGENT if is_recipient else NotificationStatus.ESCALATED
        elif not self.sent and (self.open or inherited):
            is_handed_over = inherited or self._has_former_recipient()
            status = NotificationStatus.HANDED_OVER if is_handed_over else NotificationStatus.NEW
        elif not (risen or self._has_new_alert()):
            status = fallback or NotificationStatus.ALREADY_NOTIFIED
        elif self._is_worsening_rate_limited():
            status = fallback or NotificationStatus.DEFERRED
        else:
            status = NotificationStatus.WORSE
        if status in (*_CAPACITY_STATUSES, NotificationStatus.REMINDER) and self.settings.is_on_break(
            self.as_of
        ):
            status = NotificationStatus.ON_BREAK
        return PlannedNotification(
            self.address,
            self.student,
            list(included.values()),
            status,
            fallback or NotificationStatus.WAITING,
        )

    def _select_inherited(self) -> list[Candidate]:
        """Return the answered alerts, if the address is a counsellor who is new to the student."""
        if self.sent or any(self.address in item.milestones.informed_addresses for item in self.answered):
            return []
        return [candidate for candidate in self.answered if self.address in candidate.counsellors]

    def _has_former_recipient(self) -> bool:
        return any(
            self.address in candidate.counsellors
            and sent.address not in candidate.addresses
            and sent.why != NotificationStatus.ESCALATED
            for candidate in self.open
            for sent in candidate.select_sent(self.sent_to_anybody)
        )

    def _select_risen(self) -> list[Candidate]:
        """Return the alerts of models for which the risk has risen since the last digest but a reminder."""
        baseline = max(
            (item for item in self.sent if item.why != NotificationStatus.REMINDER),
            key=lambda item: item.entry_id,
            default=None,
        )
        return [
            candidate
            for candidate in self.matching
            if candidate.alert.state in ("open", "acknowledged")
            and not candidate.evidence.is_from_rule
            and has_risk_risen(baseline and baseline.risk, candidate.evidence.risk)
        ]

    def _has_new_alert(self) -> bool:
        """Return whether an open alert is unsent. A model's counts only if the student has been answered."""
        return any(
            (candidate.evidence.is_from_rule or self.answered)
            and not candidate.alert.until
            and not candidate.select_sent(self.sent, candidate.milestones.occurrence_entry_id)
            for candidate in self.open
        )

    def _is_worsening_rate_limited(self) -> bool:
        return any(
            item.why == NotificationStatus.WORSE and item.day > self.as_of - WORSENING_INTERVAL
            for item in self.sent
        )


def _is_reminder_due(
    candidate: Candidate, sent_in_episode: Sequence[SentNotification], as_of: date, settings: Settings
) -> bool:
    if until := candidate.alert.until:  # An expired snooze always causes one reminder.
        return all(sent.day < until for sent in candidate.select_sent(sent_in_episode))
    sent_for_alert = candidate.select_sent(sent_in_episode, candidate.milestones.response_entry_id)
    if (
        not settings.url
        or not sent_for_alert
        or any(sent.why == NotificationStatus.REMINDER for sent in sent_for_alert)
    ):
        return False
    return (
        count_days_excluding_breaks(min(sent.day for sent in sent_for_alert), as_of, settings.breaks)
        >= settings.alerts.remind_after
    )


def _find_escalation_addresses(
    candidate: Candidate, sent_notifications: Sequence[SentNotification], as_of: date, settings: Settings
) -> list[str]:
    """Return the new escalation recipients of an urgent `candidate` that is overdue or unreachable."""
    if not (candidate.evidence.urgent and candidate.is_open) or candidate.alert.until:
        return []
    sent_for_alert = candidate.select_sent(sent_notifications, candidate.milestones.response_entry_id)
    if sent_for_alert and candidate.alert.gone_since:
        return []
    if sent_for_alert:
        elapsed_days = count_days_excluding_breaks(
            min(sent.day for sent in sent_for_alert), as_of, settings.breaks
        )
        is_due = bool(settings.url) and elapsed_days >= ESCALATION_DAYS
    else:
        is_due = candidate.unreachable
    excluded_addresses = {*candidate.addresses, *(sent.address for sent in sent_for_alert)}
    return [
        address
        for address in get_escalation_recipients(settings)
        if is_due and address not in excluded_addresses
    ]


def _apply_capacity(
    ranked: Iterable[PlannedNotification],
    sent_notifications: Iterable[SentNotification],
    as_of: date,
    alert_settings: AlertSettings,
) -> None:
    """Apply `overflow_status` to the notifications in `ranked` that exceed their address's capacity."""
    students_by_address: dict[str, set[int]] = defaultdict(set)
    for sent in sent_notifications:
        if sent.why in _CAPACITY_STATUSES and sent.day > as_of - CAPACITY_WINDOW:
            students_by_address[sent.address].add(sent.student)
    for notification in ranked:
        if notification.status in _CAPACITY_STATUSES:
            students = students_by_address[notification.address]
            if len(students | {notification.student}) <= alert_settings.get_capacity(notification.address):
                students.add(notification.student)
            else:
                notification.status = notification.overflow_status
