"""Build the tables of alerts and rules, which `alerts list` and `rules list` print."""

from collections.abc import Iterator

import pandas as pd

from eduwatch.alerts import routing
from eduwatch.alerts.evidence_text import render_reason
from eduwatch.api.rule import Rule
from eduwatch.config.rules import REFERRAL_ORIGIN
from eduwatch.config.settings import Settings
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.i18n import get_translator
from eduwatch.store import alerts, caseloads, runs
from eduwatch.store.alerts import OriginCounts
from eduwatch.store.database import Store


def build_alerts_table(store: Store, settings: Settings, alert_id: int | None = None) -> pd.DataFrame:
    """Return a row for each alert in `store`, or only for `alert_id`."""
    counsellors = caseloads.get_counsellors(store)
    translate = get_translator(settings.language)
    rows = [
        (
            listed.id,
            listed.student_id,
            listed.cohort,
            listed.origin,
            listed.state,
            ", ".join(
                routing.resolve_recipients(settings, counsellors.get((listed.student_key, listed.cohort), []))
            ),
            listed.first_notified,
            render_reason(listed.evidence, translate),
        )
        for listed in alerts.list_alerts(store, settings.primary_channels, alert_id)
    ]
    return pd.DataFrame(
        rows, columns=["id", "student", "cohort", "origin", "state", "counsellor", "notified", "reason"]
    )


def build_rules_table(store: Store, config: WorkspaceConfig) -> pd.DataFrame:
    """Return a row for each written or learned rule in `config`, with its origin's counts from `store`."""
    counts = alerts.count_alerts_by_origin(store)
    rules = list(_iterate_rules(store, config))
    rules += [(REFERRAL_ORIGIN, "referral", "", "")] if REFERRAL_ORIGIN in counts else []
    rules += [(origin, "removed", "", "") for origin in sorted(counts.keys() - {rule[0] for rule in rules})]
    rows = [(origin, kind, *counts.get(origin, OriginCounts()), *text) for origin, kind, *text in rules]
    return pd.DataFrame(rows, columns=["origin", "kind", *OriginCounts._fields, "if", "then"])


def _iterate_rules(store: Store, config: WorkspaceConfig) -> Iterator[tuple[str, str, str, str]]:
    """Yield the origin, kind, condition and conclusion of each rule and alerting model."""
    for name, written_rule in config.rules.items():
        yield name, "written", str(written_rule.condition), written_rule.then
    for model in config.settings.models:
        latest_runs = runs.get_latest_runs(store, model)
        kind = latest_runs[0].kind if latest_runs else None
        if not any(run.rule_set for run in latest_runs) and (kind is None or kind.can_alert):
            yield model, "model", "", ""
        for run in latest_runs:
            cohort = run.cohort if len(latest_runs) > 1 else ""
            for rule in run.rule_set.rules if run.rule_set else ():
                yield model, "learned", rule.condition, _format_conclusion(rule, cohort)


def _format_conclusion(rule: Rule, cohort: str) -> str:
    points = f"{rule.points:+} points; " if rule.points else ""
    return f"{points}{rule.hits:,} of {rule.support:,} earlier students" + (f" ({cohort})" if cohort else "")
