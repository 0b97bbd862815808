"""Replay a term's cycles on the temporary store, and tabulate the resulting notifications."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date

import pandas as pd

from eduwatch import metrics
from eduwatch.alerts.predicates import select_alerting_models
from eduwatch.alerts.routing import NotificationStatus
from eduwatch.backtest.context import BacktestContext
from eduwatch.backtest.metrics import flatten_estimates, get_interval_columns
from eduwatch.backtest.point_in_time import ALL_LIVE, warn_of_stale_sources
from eduwatch.cycle import Cycle
from eduwatch.delivery.notifier_pool import CapturingNotifierPool
from eduwatch.errors import FaultKind, Problem
from eduwatch.metrics import MIN_SAMPLE_SIZE
from eduwatch.models.execution import CohortSnapshot, ModelRun, snapshot_current_cohorts, start_models
from eduwatch.runner.jobs import JobPool
from eduwatch.store import alerts, mail
from eduwatch.store.rollback import roll_back_to_date

progress_logger = logging.getLogger("eduwatch.progress")

DAYS_PER_WEEK = 7
# The minimum share of all notified students for which an origin can be reported as weak.
MIN_WEAK_ORIGIN_SHARE = 0.1
# The minimum baseline for an origin's precision, as a multiple of the base rate.
MIN_LIFT = 1.25


@dataclass(frozen=True)
class Simulation:
    """The result of replaying cycles on the term days `days`.

    `notifications` has a row for each student in each digest, with its `origins`. `raised` has the
    `student` and `origin` of every alert, notified or not. `waiting` is the backlog at each week's last
    cycle. `outcomes` covers every student who was current in any cycle, and is NA where unknown.
    """

    days: Sequence[int]
    notifications: pd.DataFrame
    raised: pd.DataFrame
    waiting: pd.Series
    outcomes: pd.Series

    @property
    def notified_students(self) -> pd.Index:
        return self.outcomes.index[self.outcomes.index.isin(self.notifications.student)]

    def estimate_outcome_rate(self, students: pd.Index) -> metrics.Estimate:
        """Estimate the outcome rate of `students`, ignoring unknown outcomes."""
        return metrics.estimate_proportion(self.outcomes[self.outcomes.index.isin(students)].dropna())


def get_cycle_days(context: BacktestContext, term_days: Sequence[int], interval_days: int) -> range:
    """Return days `interval_days` apart, from the first to the last of `term_days`.

    A single element is the last day. If `term_days` is empty, the range covers the whole term.
    """
    last = max(term_days, default=context.last_term_day)
    context.check_days([last])
    return range(min(term_days) if len(term_days) > 1 else min(interval_days, last), last + 1, interval_days)


def simulate_digests(context: BacktestContext, term_days: Sequence[int]) -> Simulation:
    """Run a cycle on each of `term_days`, with no counsellor responses.

    Concurrent cohorts are included, because they share the counsellors' capacity.
    """
    roll_back_to_date(context.temporary_store, date.min)
    current, waiting = set[str](), {}
    for term_day, cohorts in zip(term_days, _iter_modelled_cohorts(context, term_days), strict=True):
        cycle = _run_cycle(context, term_day, cohorts)
        waiting[_to_week(term_day)] = cycle.waiting_count
        for cohort in cycle.cohorts:
            if cohort.cohort == context.cohort:
                current.update(cohort.data.frame.index.tolist())
                warn_of_stale_sources(context, cohort)
            else:
                context.add_warning(
                    f"The cohort {cohort.cohort} ran alongside, with its share of the capacity.", term_day
                )
    if not current:
        raise Problem(f"Nobody in {context.title} was current then; choose other --days.")
    outcomes = context.outcomes.astype("boolean").reindex(sorted(current))
    stored_alerts = alerts.list_alerts(context.temporary_store, [])
    rows = [
        (alert.id, alert.student_id, alert.origin)
        for alert in stored_alerts
        if alert.cohort == context.cohort
    ]
    raised = pd.DataFrame(rows, columns=["alert", "student", "origin"])
    return Simulation(
        term_days, _load_notifications(context, raised, outcomes), raised, pd.Series(waiting), outcomes
    )


def _to_week(term_day: int) -> int:
    """Convert `term_day` to a week number: days 1 to 7 are week 1."""
    return -(-term_day // DAYS_PER_WEEK)


def _iter_modelled_cohorts(
    context: BacktestContext, term_days: Sequence[int]
) -> Iterator[list[CohortSnapshot]]:
    """Yield the current cohorts on each of `term_days`, with the runs of the models that alerts depend on.

    The workers fit the next day's models while the caller processes a day.
    """
    registry, config = context.feature_store.registry, context.workspace.config
    models = select_alerting_models(config, registry)
    pending: deque[tuple[list[CohortSnapshot], Iterator[ModelRun]]] = deque()

    def wait_for_earliest_day() -> list[CohortSnapshot]:
        cohorts, model_runs = pending.popleft()
        list(model_runs)
        return cohorts

    with closing(JobPool(config.settings.cluster)) as pool:
        for term_day in term_days:
            progress_logger.info("Working out features as of day %s", term_day)
            cohorts = snapshot_current_cohorts(context.feature_store, context.to_date(term_day))
            pending.append((cohorts, start_models(cohorts, registry, models, pool)))
            if len(pending) > 1:
                yield wait_for_earliest_day()
        while pending:
            yield wait_for_earliest_day()


def _run_cycle(context: BacktestContext, term_day: int, cohorts: list[CohortSnapshot]) -> Cycle:
    workspace, as_of = context.workspace, context.to_date(term_day)
    cycle = Cycle(
        context.temporary_store,
        workspace.config,
        workspace.directory,
        as_of,
        roster_date=as_of,
        is_simulated=True,
    )
    notifiers = CapturingNotifierPool(workspace.settings, workspace.directory)
    cycle.process_cohorts(context.feature_store, cohorts, notifiers, {})
    context.record_runs(cycle.cohorts)
    for fault in cycle.faults:
        if fault.kind is FaultKind.RULE:
            context.add_error(fault.message, term_day)
        elif fault.kind in (FaultKind.FLOOD, FaultKind.OPERATOR):
            context.add_warning(fault.message, term_day)
    for warning in cycle.warnings:
        context.add_warning(warning, term_day)
    return cycle


def _load_notifications(context: BacktestContext, raised: pd.DataFrame, outcomes: pd.Series) -> pd.DataFrame:
    sent = mail.list_sent_notifications(
        context.temporary_store, [context.workspace.settings.channel], context.starts
    )
    rows = [
        (context.to_term_day(item.day), item.address, item.alert)
        for item in sent
        if item.why != NotificationStatus.REMINDER
    ]
    sent_alerts = pd.DataFrame(rows, columns=["day", "counsellor", "alert"]).merge(raised)
    notifications = (
        sent_alerts.groupby(["day", "counsellor", "student"])
        .origin.agg(tuple)
        .rename("origins")
        .reset_index()
    )
    return notifications.assign(
        week=notifications.day.map(_to_week), outcome=outcomes.reindex(notifications.student).array
    )


def build_students_table(simulation: Simulation) -> pd.DataFrame:
    """Return a row for each notification in `simulation`."""
    notifications = simulation.notifications.assign(origins=simulation.notifications.origins.map(", ".join))
    return notifications[["week", "day", "counsellor", "student", "origins", "outcome"]]


def build_counsellors_table(simulation: Simulation) -> pd.DataFrame:
    """Count the notified students in `simulation`, and those with the outcome, by week and counsellor."""
    notifications = simulation.notifications.drop_duplicates(["week", "counsellor", "student"])
    counts = notifications.groupby(["week", "counsellor"]).outcome.agg(named="size", with_outcome="sum")
    weeks = pd.MultiIndex.from_product([simulation.waiting.index, sorted(set(notifications.counsellor))])
    return counts.reindex(weeks.set_names(["week", "counsellor"]), fill_value=0).reset_index()


def build_weeks_table(simulation: Simulation) -> pd.DataFrame:
    """Return weekly counts and cumulative precision and recall for `simulation`."""
    notifications, rows = simulation.notifications, []
    for week, waiting in simulation.waiting.items():
        weekly, cumulative = (
            notifications[notifications.week == week],
            pd.Index(notifications.student[notifications.week <= week]).unique(),
        )
        counsellor_counts = weekly.groupby("counsellor").student.nunique()
        counts = {
            "week": week,
            "named": weekly.student.nunique(),
            "most_for_a_counsellor": max(counsellor_counts, default=0),
        }
        rows.append(
            counts
            | {
                "waiting": waiting,
                "ever_named": len(cumulative),
                **_estimate_coverage(simulation, cumulative),
            }
        )
    return pd.DataFrame(rows)


def _estimate_coverage(simulation: Simulation, notified: pd.Index) -> dict[str, float]:
    known = simulation.outcomes.dropna()
    rates = metrics.estimate_rates(known.index.isin(notified), known)
    share = metrics.estimate_proportion(simulation.outcomes.index.isin(notified))
    return flatten_estimates(share=share, precision=rates.precision, recall=rates.recall)


def build_origins_table(simulation: Simulation) -> pd.DataFrame:
    """Return the precision of each origin in `simulation`.

    `named` counts its notified students, and `added` those with no alert from another origin all term.
    """
    by_origin = simulation.notifications.explode("origins")
    exclusive = simulation.raised.drop_duplicates(["student", "origin"]).drop_duplicates(
        "student", keep=False
    )
    rows = []
    for origin, origin_rows in by_origin.groupby("origins"):
        notified = pd.Index(origin_rows.student).unique()
        added = simulation.notified_students.intersection(
            exclusive.student[exclusive.origin == origin].tolist()
        )
        estimates = flatten_estimates(
            precision=simulation.estimate_outcome_rate(notified),
            added_precision=simulation.estimate_outcome_rate(added),
            precision_without=simulation.estimate_outcome_rate(
                simulation.notified_students.difference(added)
            ),
        )
        # Two origins that flag the same students each add none, so the full set is tested too.
        weak = _is_weak_subset(simulation, added) or _is_weak_subset(simulation, notified)
        rows.append((origin, len(notified), len(added), weak, *estimates.values()))
    rates = get_interval_columns("precision", "added_precision", "precision_without")
    return pd.DataFrame(rows, columns=["origin", "named", "added", "weak", *rates])


def _is_weak_subset(simulation: Simulation, students: pd.Index) -> bool:
    """Return whether `students` is a large subset of the notified students with low precision.

    Low means closer to the base rate than to the others' precision, and significantly below the latter.
    """
    if len(students) < max(MIN_SAMPLE_SIZE, MIN_WEAK_ORIGIN_SHARE * len(simulation.notified_students)):
        return False
    precision, base_rate = (
        simulation.estimate_outcome_rate(students),
        simulation.estimate_outcome_rate(simulation.outcomes.index).value,
    )
    other_precision = simulation.estimate_outcome_rate(
        simulation.notified_students.difference(students)
    ).value
    baseline = other_precision if other_precision > MIN_LIFT * base_rate else MIN_LIFT * base_rate
    return precision.value < (base_rate + baseline) / 2 and precision.high < baseline


def get_first_notified_days(simulation: Simulation) -> dict[str, pd.Series]:
    """Return, by origin in `simulation`, the term day of each student's first notification, or NaN."""
    known, by_origin = simulation.outcomes.dropna().index, simulation.notifications.explode("origins")
    notifications = {
        ALL_LIVE: by_origin,
        **{str(origin): rows for origin, rows in by_origin.groupby("origins")},
    }
    return {
        origin: rows.groupby("student").day.min().reindex(known) for origin, rows in notifications.items()
    }
