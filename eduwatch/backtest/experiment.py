"""Run a backtest on one or more cohorts, and collect its tables and report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import pandas as pd

from eduwatch.backtest import exports, metrics, point_in_time, report, simulation
from eduwatch.backtest.context import BacktestContext, open_backtest, select_other_cohort
from eduwatch.backtest.fairness import compute_group_rates
from eduwatch.backtest.variants import add_variants
from eduwatch.errors import Problem, format_suggestion
from eduwatch.report.html import render_page
from eduwatch.workspace import Workspace

# The first of each is what --csv and --json print.
DAY_TABLES = ("accuracy", "shadows", "calibration", "warning", "fairness")
DIGEST_TABLES = ("counsellors", "students", "weeks", "origins", "warning", "fairness")
EXPORT_TABLES = ("predictions", "features")


class CohortResult(NamedTuple):
    """The `tables` of one cohort. `build_sections(in_full=...)` formats them for a report."""

    context: BacktestContext
    tables: dict[str, pd.DataFrame]
    build_sections: Callable[..., report.Sections]


@dataclass(frozen=True, repr=False)
class BacktestResult:
    """The result of `run_backtest`, for each of its `cohorts`."""

    cohorts: Sequence[CohortResult]

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Each table by name, with the rows of all cohorts and the column `cohort`."""
        tables = {}
        for name in self.cohorts[0].tables:
            parts = [cohort.tables[name].assign(cohort=cohort.context.cohort) for cohort in self.cohorts]
            tables[name] = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
        return tables

    @property
    def errors(self) -> list[str]:
        """A message for each model, rule or import that failed."""
        return self._format_messages(lambda context: context.errors)

    @property
    def warnings(self) -> list[str]:
        """A message for each limitation of the figures, such as a skipped model."""
        return self._format_messages(lambda context: context.warnings)

    @property
    def title(self) -> str:
        return f"Backtest of {' and '.join(cohort.context.title for cohort in self.cohorts)}"

    def build_sections(self, *, in_full: bool) -> report.Sections:
        """Return the report's details by heading. `in_full` adds charts and every origin's rates by group."""
        sections = {
            f"{self._get_prefix(cohort.context)}{heading}": details
            for cohort in self.cohorts
            for heading, details in cohort.build_sections(in_full=in_full).items()
        }
        contexts = [cohort.context for cohort in self.cohorts]
        return sections | {"What was run": report.build_provenance_section(contexts)}

    def render_html(self) -> str:
        """Return the full report as one self-contained page, which names no student."""
        sections = self.build_sections(in_full=True)
        messages = {"Errors": self.errors, "Notes": self.warnings}
        next(iter(sections.values())).update(
            {title: "\n".join(lines) for title, lines in messages.items() if lines}
        )
        return render_page(self.title, sections)

    def __repr__(self) -> str:
        return f"{self.title}, with the tables {', '.join(self.tables)}"

    def _get_prefix(self, context: BacktestContext) -> str:
        return f"{context.cohort}: " if len(self.cohorts) > 1 else ""

    def _format_messages(self, get_messages: Callable[[BacktestContext], dict[str, list[int]]]) -> list[str]:
        return [
            f"{self._get_prefix(cohort.context)}{message}"
            for cohort in self.cohorts
            for message in report.format_dated_messages(get_messages(cohort.context))
        ]


def run_backtest(
    workspace: Workspace,
    *,
    cohorts: Sequence[str] = (),
    days: Sequence[int] = (),
    compare: Mapping[str, Sequence[Any]] | None = None,
    export: Sequence[str] = (),
    digests: bool = False,
    every: int = simulation.DAYS_PER_WEEK,
) -> BacktestResult:
    """Evaluate the models and rules of `workspace` on cohorts that have ended.

    Parameters
    ----------
    workspace : Workspace
        Only its audit log is modified.
    cohorts : sequence of str, default=()
        Each is evaluated separately. By default, the latest that has ended and has outcomes.
    days : sequence of int, default=()
        Days of the term; by default 28, 56 and 84. With `digests`, the first and the last.
    compare : mapping of str to list, default=None
        Values by "MODEL.KEY", such as {"risk.max_rules": [4, 16]}. Each combination becomes a shadow model.
    export : sequence of {"predictions", "features"}, default=()
        The tables with a row per student to include. Each is recorded in the audit log.
    digests : bool, default=False
        Whether to replay the term's cycles, instead of evaluating single days.
    every : int, default=7
        With `digests`, the days between cycles.
    """
    cohorts, export = ([names] if isinstance(names, str) else names for names in (cohorts, export))
    days = sorted(set(map(int, days)))
    if min(days, default=0) < 0 or every < 1:
        raise Problem(f"days is {days} and every is {every}; give days from 0, and every from 1.")
    for name in set(export) - set(EXPORT_TABLES):
        raise Problem(f"There is no export '{name}'; {format_suggestion(name, EXPORT_TABLES)}")
    if digests and (compare or export):
        raise Problem("Compared values and exports are evaluated on single days; leave out `digests`.")
    config, baselines = add_variants(workspace, compare or {})
    with Workspace(workspace.directory, config, workspace.actor) as variant_workspace:
        names: Sequence[str | None] = list(dict.fromkeys(cohorts)) or (None,)
        return BacktestResult(
            [
                _simulate_term(context, days, every)
                if digests
                else _evaluate_days(context, days, baselines, export)
                for context in _iter_contexts(variant_workspace, names, share_store=not digests)
            ]
        )


def _iter_contexts(
    workspace: Workspace, cohorts: Sequence[str | None], *, share_store: bool
) -> Iterator[BacktestContext]:
    """Yield a context for each of `cohorts`. Unless they `share_store`, each has its own copy of it."""
    with open_backtest(workspace, cohorts[0]) as context:
        # Selected first, so that an unknown name fails before any model runs.
        other_contexts = [select_other_cohort(context, cohort) for cohort in cohorts[1:]]
        yield from [context, *other_contexts] if share_store else [context]
    if other_contexts and not share_store:
        yield from _iter_contexts(workspace, cohorts[1:], share_store=False)


def _evaluate_days(
    context: BacktestContext, days: list[int], baselines: Mapping[str, str], export: Sequence[str]
) -> CohortResult:
    snapshots = point_in_time.run_models_on_days(context, days or point_in_time.get_default_days(context))
    flags = point_in_time.compute_flags(context, snapshots)
    tables = {
        "accuracy": metrics.build_accuracy_table(flags),
        "shadows": metrics.build_shadow_table(flags, baselines),
        "calibration": metrics.build_calibration_table(flags),
        **_build_student_tables(context, point_in_time.get_first_flagged_days(flags)),
    }
    if "predictions" in export:
        tables["predictions"] = exports.export_predictions(context, flags)
    if "features" in export:
        tables["features"] = exports.export_features(context, snapshots)
    return CohortResult(
        context, tables, partial(report.build_point_in_time_report, context, snapshots, flags, tables)
    )


def _simulate_term(context: BacktestContext, days: list[int], every: int) -> CohortResult:
    result = simulation.simulate_digests(context, simulation.get_cycle_days(context, days, every))
    tables = {
        "counsellors": simulation.build_counsellors_table(result),
        "students": simulation.build_students_table(result),
        "weeks": simulation.build_weeks_table(result),
        "origins": simulation.build_origins_table(result),
        **_build_student_tables(context, simulation.get_first_notified_days(result)),
    }
    return CohortResult(context, tables, partial(report.build_simulation_report, context, result, tables))


def _build_student_tables(
    context: BacktestContext, first_days: dict[str, pd.Series]
) -> dict[str, pd.DataFrame]:
    """Build the lead-time and fairness tables from `first_days`, each student's first flagged term day."""
    return {
        "warning": metrics.build_lead_time_table(first_days, context.withdrawal_days),
        "fairness": compute_group_rates(first_days, context.outcomes, context.protected),
    }
