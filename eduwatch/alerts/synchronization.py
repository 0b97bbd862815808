"""Synchronize the stored alerts with a cycle's evaluation result."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cache, partial
from typing import NamedTuple

from eduwatch.alerts import follow_ups, occurrences, referrals, routing, state_machine
from eduwatch.alerts.evaluation import AlertKey, EvaluationResult, Match
from eduwatch.alerts.routing import Candidate, NotificationStatus, PlannedNotification
from eduwatch.alerts.state_machine import ConditionStatus
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.store import alerts, audit_log, caseloads, mail
from eduwatch.store.alerts import Alert, AlertMilestones
from eduwatch.store.database import Store
from eduwatch.store.evidence import Evidence, encode_evidence
from eduwatch.store.mail import DigestItem
from eduwatch.store.referrals import list_unsent_urgent_alert_ids

_TRANSITION_BATCH_SIZE = 100


class PlannedDigest(NamedTuple):
    """The items of one recipient's digest, and the number of students that exceed its capacity."""

    items: list[DigestItem]
    waiting_count: int


class EncodedMatch(NamedTuple):
    """A match as it is stored. Evidence is encoded once, outside the write transaction."""

    priority: float
    evidence_json: str


class AlertChangeSet(NamedTuple):
    """A cycle's transitions and notifications. It is computed first, so that only saving locks the store."""

    as_of: date
    read_entry_id: int
    """The newest audit log entry when the alerts were read."""
    alerts: Mapping[AlertKey, Alert]
    """Every alert that the cycle evaluated, in its new state."""
    changed_keys: Sequence[AlertKey]
    """The alerts whose transition has to be logged."""
    matches: Mapping[AlertKey, EncodedMatch]
    notifications: Sequence[PlannedNotification]
    unrouted_student_count: int
    """The number of students who have an open alert and no recipient."""
    follow_up_items: Mapping[tuple[str, int], DigestItem]
    """The reminder of each follow-up that is due, by address and student key."""

    def count_transitions(self) -> Counter[str]:
        """Return the number of changed alerts for each transition value."""
        return Counter(self.alerts[key].decision for key in self.changed_keys)


def compute_change_set(
    store: Store, config: WorkspaceConfig, evaluation: EvaluationResult, as_of: date
) -> AlertChangeSet:
    """Apply `evaluation` to the stored alerts and plan the notifications, without writing to `store`."""
    read_entry_id = audit_log.get_chain_head(store)[0]
    before = _load_active_alerts(store, evaluation, as_of)
    referral_matches = referrals.load_matches(store, before.values())
    evaluation = replace(evaluation, matches=evaluation.matches | referral_matches)
    urgent_alerts = {
        key: alert
        for key, alert in before.items()
        if key.origin in config.rules and config.rules[key.origin].urgent
    }
    stored_evidence = alerts.get_latest_evidence(store, (alert.id for alert in urgent_alerts.values()))
    previous_evidence = {
        key: stored_evidence[alert.id].evidence
        for key, alert in urgent_alerts.items()
        if alert.id in stored_evidence
    }
    conditions = {
        key: _get_condition_status(alert, evaluation, previous_evidence.get(key))
        for key, alert in before.items()
    }
    after = _apply_transitions(before, conditions, as_of, config)
    routable = _select_routable_matches(after, conditions, evaluation, previous_evidence)
    follow_up_items = follow_ups.plan_reminders(store, config.settings, as_of)
    notifications, unrouted_student_count = _route_alerts(
        store, after, routable, follow_up_items, read_entry_id, as_of, config
    )
    statuses = _collect_statuses(notifications)
    after = {key: alert._replace(telling=statuses.get(key, {})) for key, alert in after.items()}
    changed_keys = [
        key for key, alert in after.items() if state_machine.should_log_transition(before[key], alert)
    ]
    matches = {
        key: EncodedMatch(match.priority, encode_evidence(match.evidence))
        for key, match in evaluation.matches.items()
        if key in after and key not in referral_matches
    }
    return AlertChangeSet(
        as_of,
        read_entry_id,
        after,
        changed_keys,
        matches,
        notifications,
        unrouted_student_count,
        follow_up_items,
    )


def plan_urgent_referrals(store: Store, config: WorkspaceConfig, as_of: date) -> dict[str, PlannedDigest]:
    """Route the undelivered urgent referrals as a cycle on `as_of` would. Return the digests by address."""
    with store.read_transaction():
        stored = [alerts.get_alert(store, alert_id) for alert_id in list_unsent_urgent_alert_ids(store)]
        open_alerts = {_get_alert_key(alert): alert for alert in stored if alert}
        if not open_alerts:
            return {}
        matches = referrals.load_matches(store, open_alerts.values())
        read_entry_id = audit_log.get_chain_head(store)[0]
        notifications, _ = _route_alerts(store, open_alerts, matches, (), read_entry_id, as_of, config)
    urgent = [
        each
        for each in notifications
        if each.status in (NotificationStatus.URGENT, NotificationStatus.ESCALATED)
    ]
    return _build_digests(urgent, {}, open_alerts)


def save_change_set(store: Store, change_set: AlertChangeSet) -> dict[str, PlannedDigest]:
    """Save the transitions and evidence. Return a digest, possibly empty, for each address with an alert.

    It writes in short transactions, so that the console need not wait. After an interruption, the next cycle
    repeats the unsaved transitions and plans every unsent notification again.
    """
    current = dict(change_set.alerts)

    def save_transitions(keys: Sequence[AlertKey]) -> None:
        # Skip alerts answered after `read_entry_id`, so that a concurrent response is not overwritten.
        answered_ids = alerts.get_alerts_answered_since(store, change_set.read_entry_id)
        keys = [key for key in keys if current[key].id not in answered_ids]
        for key in keys:
            is_occurrence = current[key].decision in state_machine.OCCURRENCE_TRANSITIONS
            evidence = change_set.matches[key].evidence_json if is_occurrence else None
            current[key] = alerts.save_alert(store, current[key], change_set.as_of, evidence=evidence)
        _save_matches(store, change_set, [current[key] for key in keys])

    unchanged_keys = sorted(change_set.matches.keys() - set(change_set.changed_keys))
    store.write_in_batches(
        [current[key] for key in unchanged_keys], partial(_save_matches, store, change_set)
    )
    store.write_in_batches(change_set.changed_keys, save_transitions, _TRANSITION_BATCH_SIZE)
    answered_ids = alerts.get_alerts_answered_since(store, change_set.read_entry_id)
    return _build_digests(
        change_set.notifications,
        change_set.follow_up_items,
        {key: alert for key, alert in current.items() if alert.id not in answered_ids},
    )


def _save_matches(store: Store, change_set: AlertChangeSet, saved_alerts: Iterable[Alert]) -> None:
    as_of = str(change_set.as_of)
    rows = (
        (alert.id, alert.student, as_of, match.priority, match.evidence_json)
        for alert in saved_alerts
        if (match := change_set.matches.get(_get_alert_key(alert)))
    )
    alerts.save_findings(store, rows)


def _build_digests(
    notifications: Sequence[PlannedNotification],
    reminders: Mapping[tuple[str, int], DigestItem],
    saved_alerts: Mapping[AlertKey, Alert],
) -> dict[str, PlannedDigest]:
    """Group `notifications` and `reminders` by address, omitting alerts that are not in `saved_alerts`."""
    follow_up_items = dict(reminders)
    waiting_counts = Counter(
        notification.address
        for notification in notifications
        if notification.status is NotificationStatus.WAITING
    )
    digests = {
        address: PlannedDigest([], waiting_counts[address])
        for address in sorted(
            {
                *(notification.address for notification in notifications),
                *(address for address, _ in follow_up_items),
            }
        )
    }
    included = [
        notification for notification in notifications if notification.status in routing.NOTIFYING_STATUSES
    ]
    for notification in sorted(
        included, key=lambda notification: routing.NOTIFYING_STATUSES.index(notification.status)
    ):
        for candidate in notification.candidates:
            if alert := saved_alerts.get(key := _get_alert_key(candidate.alert)):
                evidence = encode_evidence(candidate.evidence)
                digest_item = DigestItem(
                    alert.id, key.student, str(alert.episode), notification.status.value, evidence
                )
                digests[notification.address].items.append(digest_item)
        if follow_up_item := follow_up_items.pop((notification.address, notification.student), None):
            digests[notification.address].items.append(follow_up_item._replace(why=notification.status.value))
    for (address, _), follow_up_item in follow_up_items.items():
        digests[address].items.append(follow_up_item)
    return digests


def _get_alert_key(alert: Alert) -> AlertKey:
    return AlertKey(alert.student, alert.cohort, alert.origin)


def _load_active_alerts(store: Store, evaluation: EvaluationResult, as_of: date) -> dict[AlertKey, Alert]:
    """Return the stored unresolved alerts, and a pending alert for each new match in `evaluation`."""
    new_alerts = {
        key: Alert(*key, since=as_of)
        for key in evaluation.matches
        if evaluation.get_condition_status(key) is ConditionStatus.MATCHED
    }
    active_alerts = new_alerts | {
        _get_alert_key(alert): alert for alert in alerts.get_unfinished_alerts(store, as_of)
    }
    return {key: alert for key, alert in active_alerts.items() if alert.state != "resolved"}


def _get_condition_status(
    alert: Alert, evaluation: EvaluationResult, previous_evidence: Evidence | None
) -> ConditionStatus:
    """Return the status of the condition of `alert`. Only an urgent alert has `previous_evidence`."""
    key = _get_alert_key(alert)
    status = evaluation.get_condition_status(key)
    if status is not ConditionStatus.MATCHED or previous_evidence is None:
        return status
    watermarks = evaluation.matches[key].evidence.watermarks
    has_recurred = alert.gone_since or occurrences.has_new_row(previous_evidence.watermarks, watermarks)
    return ConditionStatus.RECURRED if has_recurred else status


def _select_routable_matches(
    after: Mapping[AlertKey, Alert],
    conditions: Mapping[AlertKey, ConditionStatus],
    evaluation: EvaluationResult,
    previous_evidence: Mapping[AlertKey, Evidence],
) -> dict[AlertKey, Match]:
    """Return the match of each live alert. An urgent one that has cleared keeps its `previous_evidence`."""
    matches = {}
    for key, alert in after.items():
        if alert.state not in alerts.LIVE_STATES:
            continue
        if conditions[key] in (ConditionStatus.MATCHED, ConditionStatus.RECURRED):
            matches[key] = evaluation.matches[key]
        elif conditions[key] is ConditionStatus.CLEARED and key in previous_evidence:
            matches[key] = Match(previous_evidence[key], priority=0)
    return matches


def _apply_transitions(
    before: Mapping[AlertKey, Alert],
    conditions: Mapping[AlertKey, ConditionStatus],
    as_of: date,
    config: WorkspaceConfig,
) -> dict[AlertKey, Alert]:
    pending_days = {name: rule.wait for name, rule in config.rules.items()}
    after = {
        key: state_machine.apply_transition(
            alert,
            conditions[key],
            as_of,
            pending_days.get(key.origin, 0),
            config.settings,
        )
        for key, alert in before.items()
    }
    # A raised alert inherits its student's episode, except from a cohort that the student has left.
    episodes = {
        key.student: alert.episode
        for key, alert in after.items()
        if alert.episode and alert.decision != state_machine.Transition.NO_LONGER_CURRENT
    }
    for key, alert in after.items():
        if alert.decision == state_machine.Transition.RAISED:
            after[key] = alert._replace(episode=episodes.get(key.student, as_of))
    return after


def _route_alerts(
    store: Store,
    after: Mapping[AlertKey, Alert],
    matches: Mapping[AlertKey, Match],
    due_follow_ups: Container[tuple[str, int]],
    read_entry_id: int,
    as_of: date,
    config: WorkspaceConfig,
) -> tuple[list[PlannedNotification], int]:
    """Return the notifications for `matches`, and the number of students without a recipient.

    `after` contains their alerts. An occurrence in this cycle follows the audit entry `read_entry_id`.
    """
    counsellors, settings = caseloads.get_counsellors(store), config.settings
    unreachable_addresses = {
        failure.recipient
        for failure in mail.get_failed_deliveries(store)
        if failure.channel == settings.channel and failure.is_persistent and failure.outcome != "outage"
    }

    @cache
    def resolve_addresses(origin: str, *assigned: str) -> tuple[list[str], list[str]]:
        return routing.get_alert_recipients(config, origin, assigned), routing.resolve_recipients(
            settings, assigned
        )

    stored_milestones = alerts.get_milestones(store, (after[key].id for key in matches))
    candidates = []
    for key, (evidence, priority) in matches.items():
        # Without a caseload, the student is absent from a roster that is newer than `as_of`.
        if key[:2] not in counsellors:
            continue
        alert, milestones = after[key], stored_milestones.get(after[key].id, AlertMilestones())
        if alert.decision in state_machine.OCCURRENCE_TRANSITIONS:
            milestones = milestones._replace(occurrence_entry_id=read_entry_id)
        addresses, counsellor_addresses = resolve_addresses(key.origin, *counsellors[key[:2]])
        is_unreachable = unreachable_addresses.issuperset(addresses)
        candidates.append(
            Candidate(alert, evidence, addresses, counsellor_addresses, priority, is_unreachable, milestones)
        )
    since = min([as_of - routing.CAPACITY_WINDOW, *(c.alert.episode for c in candidates if c.alert.episode)])
    # A notification about a cohort that the student has left does not count towards the current episode.
    sent_notifications = [
        sent if (sent.student, sent.cohort) in counsellors else sent._replace(episode=date.min)
        for sent in mail.list_sent_notifications(store, settings.primary_channels, since)
    ]
    unrouted_students = {
        candidate.alert.student for candidate in candidates if candidate.is_open and not candidate.addresses
    }
    return routing.plan_notifications(candidates, sent_notifications, as_of, settings, due_follow_ups), len(
        unrouted_students
    )


def _collect_statuses(notifications: Sequence[PlannedNotification]) -> dict[AlertKey, dict[str, str]]:
    """Return the status to store for each alert and address in `notifications`."""
    statuses: dict[AlertKey, dict[str, str]] = defaultdict(dict)
    for notification in notifications:
        for alert in (candidate.alert for candidate in notification.candidates):
            # Keep the status that was sent, so that ALREADY_NOTIFIED does not log a change on the next day.
            previous_status = alert.telling.get(notification.address, "")
            keep_previous = (
                notification.status is NotificationStatus.ALREADY_NOTIFIED
                and previous_status in routing.NOTIFYING_STATUSES
            )
            statuses[_get_alert_key(alert)][notification.address] = (
                previous_status if keep_previous else notification.status.value
            )
    return statuses
