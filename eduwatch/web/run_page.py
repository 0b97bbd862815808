"""The parts of a run's page that only supervised models have: the outcome, and the table of rules."""

from collections import defaultdict
from typing import NamedTuple

from eduwatch.api.rule import Rule
from eduwatch.api.top_selection import PointsCutoff, find_source_rule, parse_points_cutoff
from eduwatch.audit.replay import load_cycle_config
from eduwatch.config.roster import OutcomeSettings
from eduwatch.report.html import MAX_ROWS
from eduwatch.store import cycles
from eduwatch.store.database import Store
from eduwatch.store.runs import StoredRun


class PredictionTarget(NamedTuple):
    """The outcome that a run predicted, and whether its model was in shadow mode."""

    outcome: OutcomeSettings
    is_shadow: bool
    alerting_conditions: list[str] | None
    """The conditions that selected students; None for a rule set, whose table shows them."""


class RuleRow(NamedTuple):
    """One learned rule, and whether it raises alerts."""

    rule: Rule
    raises_alerts: bool
    restriction: str
    """The further condition that a student under `rule` had to meet for an alert; empty if none."""


class RuleTable(NamedTuple):
    """The displayed rules of a run, and how they select students."""

    rows: list[RuleRow]
    omitted_count: int
    base_rate: float
    has_points: bool
    selects_students: bool
    cutoff: PointsCutoff | None


def load_prediction_target(store: Store, run: StoredRun) -> PredictionTarget | None:
    """Return what `run` predicted, from the settings of its own cycle; None if it is not supervised."""
    if run.kind is None or not run.kind.is_supervised:
        return None
    config = load_cycle_config(store, cycles.get_cycle(store, run.cycle))
    if (outcome := config.settings.outcome) is None:
        return None
    if own_condition := config.settings.models[run.model].outcome:
        outcome = outcome.model_copy(update={"when": own_condition, "label": None})
    conditions = run.alerting_conditions if run.status == "ok" and not run.rules_json else None
    return PredictionTarget(outcome, config.is_shadow_origin(run.model), conditions)


def build_rule_table(run: StoredRun) -> RuleTable | None:
    """Return the first `MAX_ROWS` rules of `run` and all that raise alerts; None if it has no rule set."""
    if (rule_set := run.rule_set) is None:
        return None
    cutoff, restrictions = None, defaultdict[int, list[str]](list)
    for condition in run.alerting_conditions:
        if rule_set.points:
            cutoff = parse_points_cutoff(condition)
        else:
            index, restriction = find_source_rule(rule_set.rules, condition)
            restrictions[index].append(restriction)
    rows = [
        RuleRow(rule, index in restrictions, " OR ".join(restrictions.get(index, ())))
        for index, rule in enumerate(rule_set.rules)
        if index < MAX_ROWS or index in restrictions
    ]
    return RuleTable(
        rows,
        omitted_count=len(rule_set.rules) - len(rows),
        base_rate=rule_set.base_rate,
        has_points=rule_set.points is not None,
        selects_students=bool(run.alerting_conditions),
        cutoff=cutoff,
    )
