"""Health checks and Prometheus metrics. Neither contains student data."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from eduwatch.config.settings import Settings
from eduwatch.errors import Fault
from eduwatch.service.cron_trigger import get_previous_fire_time
from eduwatch.store import alerts, audit_log, data_checks, mail, operator_state, runs
from eduwatch.store.database import Store

# Maximum delay of a cycle or a queued message before the health check fails.
GRACE_PERIOD = timedelta(hours=1)


def get_health_errors(
    store: Store, settings: Settings, now: datetime, config_faults: Sequence[Fault]
) -> list[str]:
    """Return the reasons why /healthz fails at `now`. They quote no file, address or server reply.

    `config_faults` are the errors in the settings and rule files on disk, which the service is ignoring.
    """
    errors = []
    due_time = get_previous_fire_time(settings.schedule, settings.timezone, now - GRACE_PERIOD)
    last_cycle_end = audit_log.get_latest_entry_time(store, "cycle-end")
    if last_cycle_end is None or last_cycle_end < due_time:
        errors.append(f"The cycle that was due at {due_time:%Y-%m-%d %H:%M %Z} has not finished.")
    if stuck_count := sum(
        1
        for unsent in mail.list_unsent_messages(store)
        if unsent.queued and unsent.queued < now - GRACE_PERIOD
    ):
        errors.append(f"Mail is stuck: {stuck_count} unsent for over an hour.")
    failures = {(attempt.channel, attempt.outcome) for attempt in mail.list_failing_attempts(store)}
    if (settings.channel, "outage") in failures:
        errors.append("Mail cannot be sent: the last attempt ended in an outage. It will be retried.")
    if config_faults:
        errors.append("A settings or rule file is invalid, so edits are being ignored; run `eduwatch check`.")
    return [*errors, *(finding.message for finding in data_checks.list_findings(store) if finding.is_fault)]


def get_health_notes(store: Store) -> list[str]:
    """Return the findings of the data checks that freeze nothing, and so do not fail /healthz."""
    return [finding.message for finding in data_checks.list_findings(store) if not finding.is_fault]


def render_metrics(store: Store, settings: Settings, health_errors: Sequence[str]) -> bytes:
    """Return the metrics of `store` in Prometheus text format; healthy means no `health_errors`."""
    registry = CollectorRegistry()
    for name, description, label, values in _collect_gauges(store, settings, health_errors):
        gauge = Gauge(f"eduwatch_{name}", description, [label] if label else [], registry=registry)
        for key, value in values:
            (gauge.labels(key) if label else gauge).set(value)
    return generate_latest(registry)


def _collect_gauges(
    store: Store, settings: Settings, health_errors: Sequence[str]
) -> Iterator[tuple[str, str, str, Iterable[tuple[str, float]]]]:
    """Yield each gauge's name, description, label name and (label value, value) pairs."""
    last_cycle_end = audit_log.get_latest_entry_time(store, "cycle-end")
    yield "healthy", "1 when /healthz passes.", "", [("", not health_errors)]
    yield (
        "last_cycle_timestamp_seconds",
        "When the latest cycle ended.",
        "",
        [("", last_cycle_end.timestamp() if last_cycle_end else 0)],
    )
    yield "faults", "Faults that stand.", "", [("", len(operator_state.get_faults(store)))]
    findings = sorted(data_checks.list_findings(store), key=lambda finding: finding.is_fault)
    yield (
        "data_check_failed",
        "For each data check and source with a finding: 1 if it freezes alerts, else 0.",
        "check",
        [(f"{finding.check_name} {finding.source}", finding.is_fault) for finding in findings],
    )
    yield "unsent_mail", "Messages in the outbox.", "", [("", len(mail.list_unsent_messages(store)))]
    yield "audit_entries", "Entries in the audit log.", "", [("", audit_log.get_chain_head(store)[0])]
    yield (
        "live_alerts",
        "Alerts that are not resolved.",
        "origin",
        [(origin, counts.live) for origin, counts in alerts.count_alerts_by_origin(store).items()],
    )
    latest_runs = {model: runs.get_latest_runs(store, model) for model in settings.models}
    failed = [(model, any(run.status == "failed" for run in group)) for model, group in latest_runs.items()]
    yield "model_failed", "1 when the model's latest run failed.", "model", failed
    seconds = [(model, sum(run.seconds or 0 for run in group)) for model, group in latest_runs.items()]
    yield "model_seconds", "How long the model's latest runs took.", "model", seconds
