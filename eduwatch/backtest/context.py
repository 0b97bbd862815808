"""Select the cohort to backtest, and collect its outcomes, errors and warnings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property

import pandas as pd

from eduwatch.clock import get_today, get_yesterday
from eduwatch.errors import Problem, format_suggestion
from eduwatch.features.feature_store import Cohort, FeatureStore
from eduwatch.features.training import get_outcomes
from eduwatch.ingest.importer import import_sources
from eduwatch.models.execution import CohortSnapshot, ModelRun
from eduwatch.models.persistence import log_unsaved_runs
from eduwatch.store.database import Store
from eduwatch.store.temporary_copy import create_temporary_copy
from eduwatch.workspace import Workspace

_DRY_RUN_HINT = "`eduwatch run --dry-run` shows who would be named today"
_ANALYZE_HINT = "`eduwatch analyze scorecard FILE --target COLUMN` tests a learner on one spreadsheet"


@dataclass
class BacktestContext:
    """The state of one backtest. `outcomes` is indexed by student.

    `feature_store` reads `temporary_store`, a copy of the workspace's store. `errors` and `warnings` map
    each message to the term days that it applies to. `failed_runs` has each model's first failed run,
    and `last_runs` its last run that started.
    """

    workspace: Workspace
    temporary_store: Store
    feature_store: FeatureStore
    cohort: str
    starts: date
    ends: date
    outcomes: pd.Series
    errors: dict[str, list[int]] = field(default_factory=dict)
    warnings: dict[str, list[int]] = field(default_factory=dict)
    failed_runs: dict[str, ModelRun] = field(default_factory=dict)
    last_runs: dict[str, ModelRun] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return _format_title(self.cohort)

    @property
    def last_term_day(self) -> int:
        return (self.ends - self.starts).days

    def to_date(self, term_day: int) -> date:
        """Convert `term_day`, which is 0 on `starts`, to a date."""
        return self.starts + timedelta(days=term_day)

    def to_term_day(self, as_of: date) -> int:
        """Convert `as_of` to the number of days since `starts`."""
        return (as_of - self.starts).days

    def check_days(self, term_days: Sequence[int]) -> None:
        """Raise `Problem` if any of `term_days` is after the end of the term."""
        if max(term_days) > self.last_term_day:
            raise Problem(
                f"There is no day {max(term_days)} in {self.title}; choose from 0 to {self.last_term_day}."
            )

    @cached_property
    def withdrawal_days(self) -> pd.Series:
        """The term day of each withdrawal, indexed by student."""
        roster = self.feature_store.get_roster(get_today(self.workspace.settings))
        withdrawal_dates = roster[roster.cohort == self.cohort].set_index("student").left
        term_days = (withdrawal_dates - pd.Timestamp(self.starts)).dt.days
        return term_days[term_days <= self.last_term_day]

    @cached_property
    def protected(self) -> pd.DataFrame:
        return self.feature_store.get_protected_attributes(self.cohort, get_today(self.workspace.settings))

    def get_origin_outcomes(self, origin: str) -> pd.Series:
        """Return `outcomes`, or those under the `outcome` of the model `origin` if it has its own."""
        settings = self.workspace.settings
        if (when := settings.models[origin].outcome if origin in settings.models else None) is None:
            return self.outcomes
        self.warnings[f"The accuracy of '{origin}' is measured against its own outcome: {when}."] = []
        return get_outcomes(self.feature_store, self.cohort, get_today(settings), when)

    def add_warning(self, message: str, term_day: int) -> None:
        """Record that the warning `message` applies to `term_day`."""
        self.warnings.setdefault(message, []).append(term_day)

    def add_error(self, message: str, term_day: int) -> None:
        """Record that the error `message` applies to `term_day`."""
        self.errors.setdefault(message, []).append(term_day)

    def record_runs(self, snapshots: Sequence[CohortSnapshot]) -> None:
        """Append the runs of `snapshots` to the workspace's audit log, and record failures and skips."""
        log_unsaved_runs(self.workspace.store, "backtest", snapshots)
        for snapshot in snapshots:
            term_day = self.to_term_day(snapshot.as_of)
            for name, run in snapshot.runs.items():
                if run.job or name not in self.last_runs:
                    self.last_runs[name] = run
                reason = str(run.job_result.error).rstrip(".")
                if run.status == "failed":
                    self.failed_runs.setdefault(name, run)
                    self.add_error(f"The model '{name}' failed: {reason}.", term_day)
                elif run.status == "skipped" and snapshot.cohort == self.cohort:
                    reason = reason if run.job else "no earlier cohort had ended with outcomes to learn from"
                    self.add_warning(f"The model '{name}' was skipped: {reason}.", term_day)


@contextmanager
def open_backtest(workspace: Workspace, cohort: str | None = None) -> Iterator[BacktestContext]:
    """Yield a context for `cohort`, by default the latest ended cohort with outcomes.

    All source files are imported into a temporary copy of the store of `workspace`.
    """
    settings, today = workspace.settings, get_today(workspace.settings)
    _check_settings(workspace)
    with create_temporary_copy(workspace.store) as temporary_store:
        import_result = import_sources(
            temporary_store, settings, workspace.directory, get_yesterday(workspace.settings)
        )
        feature_store = FeatureStore(temporary_store, settings, directory=workspace.directory)
        try:
            selected = _select_cohort(feature_store, cohort, today)
        except Problem:
            if import_result.problems:  # A file that could not be read is the likelier cause.
                raise Problem(next(iter(import_result.problems.values()))) from None
            raise
        context = _create_context(workspace, temporary_store, feature_store, selected)
        context.errors = {
            reason: []
            for reason in (*import_result.problems.values(), import_result.roster_shrinkage_error)
            if reason
        }
        yield context


def select_other_cohort(context: BacktestContext, cohort: str | None) -> BacktestContext:
    """Return a context for `cohort` that shares the temporary store and cached features of `context`."""
    selected = _select_cohort(context.feature_store, cohort, get_today(context.workspace.settings))
    return _create_context(context.workspace, context.temporary_store, context.feature_store, selected)


def _create_context(
    workspace: Workspace, temporary_store: Store, feature_store: FeatureStore, selected: Cohort
) -> BacktestContext:
    if not (selected.starts and selected.ends):
        raise Problem(
            f"The roster has no start for {_format_title(selected.name)}; fill in its `starts` column."
        )
    outcomes = get_outcomes(feature_store, selected.name, get_today(workspace.settings))
    context = BacktestContext(
        workspace, temporary_store, feature_store, selected.name, selected.starts, selected.ends, outcomes
    )
    _check_not_pruned(context)
    return context


def _format_title(cohort: str) -> str:
    return f"cohort {cohort}" if cohort else "the roster's one cohort"


def _check_settings(workspace: Workspace) -> None:
    settings = workspace.settings
    if not settings.outcome:
        raise Problem(
            "A backtest needs students' outcomes, and eduwatch.toml has no [outcome];"
            f" add one. Without it, {_DRY_RUN_HINT}."
        )
    if not (settings.roster.starts and settings.roster.ends):
        raise Problem(
            "A backtest replays a term that has ended, and this roster has no terms;"
            f" set `starts`, `ends` and `cohort` in [roster]. Without them, {_ANALYZE_HINT},"
            f" and {_DRY_RUN_HINT}."
        )
    if not (settings.models or workspace.config.rules):
        raise Problem("There is nothing to backtest; add a model to eduwatch.toml, or a rule to rules/.")


def _select_cohort(feature_store: FeatureStore, name: str | None, today: date) -> Cohort:
    """Return the cohort `name`, or if it is None the latest that has ended and has outcomes."""
    cohorts = feature_store.get_cohorts(today)
    if name is not None and name not in cohorts:
        raise Problem(f"The roster has no cohort '{name}'; {format_suggestion(name, filter(None, cohorts))}")
    ended = [cohort for cohort in cohorts.values() if cohort.ended and name in (None, cohort.name)]
    if not ended:
        message = "No cohort has ended yet" if name is None else f"The cohort '{name}' has not ended yet"
        raise Problem(f"{message}; backtest an earlier term, with its exports. Until then, {_DRY_RUN_HINT}.")
    ended.sort(key=lambda cohort: (cohort.ends, cohort.name), reverse=True)
    for cohort in ended:
        if len(get_outcomes(feature_store, cohort.name, today)):
            return cohort
    raise Problem(
        f"No outcome is known for {_format_title(ended[0].name)}; export its results, or check [outcome]."
    )


def _check_not_pruned(context: BacktestContext) -> None:
    """Raise `Problem` if rows of the term were pruned, which would be mistaken for inactivity."""
    for source in context.workspace.settings.sources:
        if (
            pruned_before := context.feature_store.repository[source].pruned_before
        ) and pruned_before > context.starts:
            raise Problem(
                f"The rows of '{source}' before {pruned_before} have been pruned, and {context.title}"
                f" began on {context.starts}; choose a later cohort,"
                " or backtest in a new workspace with the old exports."
            )
