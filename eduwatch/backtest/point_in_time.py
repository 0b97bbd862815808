"""Compute which students each model and rule flags on selected term days."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from eduwatch.alerts import predicates, suppression
from eduwatch.backtest.context import BacktestContext
from eduwatch.errors import Problem
from eduwatch.features.freshness import compute_source_freshness
from eduwatch.models.execution import CohortSnapshot, run_models

progress_logger = logging.getLogger("eduwatch.progress")

DEFAULT_DAYS = (28, 56, 84)
ALL_LIVE = "(all live)"

Role = Literal["live", "shadow", "grouping"]


@dataclass(frozen=True)
class OriginFlags:
    """One origin's result on one term day, for the students with a known outcome.

    `students` has the columns `flagged`, `score` and `outcome`, and is empty if `status` is "failed" or
    "skipped". A "frozen" origin would have raised no alert.
    """

    origin: str
    day: int
    kind: str | None
    role: Role
    status: str
    students: pd.DataFrame


def get_default_days(context: BacktestContext) -> list[int]:
    """Return the `DEFAULT_DAYS` within the term of `context`, or else its midpoint."""
    return [term_day for term_day in DEFAULT_DAYS if term_day <= context.last_term_day] or [
        context.last_term_day // 2
    ]


def run_models_on_days(context: BacktestContext, term_days: Sequence[int]) -> list[CohortSnapshot]:
    """Return a snapshot for each of `term_days`, with all models run concurrently in one batch."""
    context.check_days(term_days)
    settings, snapshots = context.workspace.settings, []
    for term_day in term_days:
        progress_logger.info("Working out features as of day %s", term_day)
        snapshot = CohortSnapshot(context.feature_store, settings, context.cohort, context.to_date(term_day))
        if snapshot.data.frame.index.isin(context.outcomes.index).any():
            snapshots.append(snapshot)
        else:
            context.add_warning("No student with a known outcome was current.", term_day)
    if not snapshots:
        raise Problem(
            f"Nobody in {context.title} with a known outcome was current then; choose other --days."
        )
    progress_logger.info("Running models")
    run_models(snapshots, context.feature_store.registry, settings.models, settings.cluster)
    context.record_runs(snapshots)
    return snapshots


def compute_flags(context: BacktestContext, snapshots: Sequence[CohortSnapshot]) -> list[OriginFlags]:
    """Evaluate every model, then every rule, on each of `snapshots`."""
    stale_sources = {
        snapshot.as_of: suppression.find_untrusted_sources(context.feature_store, snapshot.as_of, {})
        for snapshot in snapshots
    }
    for snapshot in snapshots:
        warn_of_stale_sources(context, snapshot)
    origins = [*context.workspace.settings.models, *context.workspace.config.rules]
    return [
        _compute_origin_flags(context, origin, snapshot, stale_sources[snapshot.as_of])
        for origin in origins
        for snapshot in snapshots
    ]


def warn_of_stale_sources(context: BacktestContext, snapshot: CohortSnapshot) -> None:
    """Add a warning to `context` for each source in use that is empty or stale in `snapshot`."""
    term_day, settings = context.to_term_day(snapshot.as_of), context.workspace.settings
    used_sources = {
        source for feature in settings.features for source in settings.get_feature_sources(feature)
    }
    for source, freshness in compute_source_freshness(context.feature_store, snapshot.as_of).items():
        if source in used_sources and not freshness.last_date:
            reason = (
                "had no rows yet" if settings.sources[source].time else "has no `time`, and was read later"
            )
            context.add_warning(f"The source '{source}' {reason}, so its features are missing.", term_day)
        elif source in used_sources and freshness.is_stale:
            context.add_warning(
                f"The source '{source}' was stale, which freezes the alerts that depend on it.", term_day
            )


def _compute_origin_flags(
    context: BacktestContext, origin: str, snapshot: CohortSnapshot, stale_sources: Mapping[str, str]
) -> OriginFlags:
    config, term_day, run = (
        context.workspace.config,
        context.to_term_day(snapshot.as_of),
        snapshot.runs.get(origin),
    )
    kind = "rule" if run is None else run.job.algorithm.kind if run.job else None
    role: Role = "shadow" if config.is_shadow_origin(origin) else "live"
    if run and role == "live" and not predicates.can_alert(run):
        role = "grouping"
    status, students = run.status if run else "ok", pd.DataFrame({"flagged": False, "score": 0.0}, [])
    if status == "ok":
        try:
            students = (
                _evaluate_rule(origin, snapshot, context)
                if run is None
                else _evaluate_model(origin, snapshot, context)
            )
            status = (
                "frozen" if predicates.find_freeze_causes(origin, snapshot, config, stale_sources) else "ok"
            )
        except Problem as problem:
            context.add_error(str(problem), term_day)
            status = "failed"
    students = students.join(context.get_origin_outcomes(origin), how="inner")
    return OriginFlags(origin, term_day, kind, role, status, students)


def _evaluate_rule(name: str, snapshot: CohortSnapshot, context: BacktestContext) -> pd.DataFrame:
    config = context.workspace.config
    for model in sorted(config.get_rule_models(name)):
        if snapshot.runs[model].status == "failed":
            raise Problem(f"The rule '{name}' was not judged, as it reads the model '{model}', which failed.")
    flagged = predicates.evaluate_origin(name, snapshot, config)
    return pd.DataFrame({"flagged": flagged, "score": flagged.astype(float)}, snapshot.data.frame.index)


def _evaluate_model(name: str, snapshot: CohortSnapshot, context: BacktestContext) -> pd.DataFrame:
    """Return the flags and scores of model `name`. For clusters and bands, group 1 counts as flagged."""
    run = snapshot.runs[name]
    assert run.outputs is not None
    # Each kind's first output is what it ranks by: a probability, a score, a cluster or a band.
    scores = run.outputs.iloc[:, 0].to_numpy(float, na_value=np.nan)
    if predicates.can_alert(run):
        columns = {
            "flagged": predicates.evaluate_origin(name, snapshot, context.workspace.config),
            "score": scores,
        }
    else:
        columns = {"flagged": scores == 1, "score": -scores}
    return pd.DataFrame(columns, snapshot.data.frame.index)


def get_first_flagged_days(flags: Sequence[OriginFlags]) -> dict[str, pd.Series]:
    """Return, by origin in `flags`, the first term day on which each student was flagged, or NaN.

    The first entry, `ALL_LIVE`, combines all live origins.
    """
    evaluated = [origin_flags for origin_flags in flags if len(origin_flags.students)]
    parts: dict[str, list[pd.Series]] = {}
    for origin_flags in evaluated:
        days = pd.Series(
            np.where(origin_flags.students.flagged, origin_flags.day, np.nan), origin_flags.students.index
        )
        parts.setdefault(origin_flags.origin, []).append(days)
        if origin_flags.role == "live":
            parts.setdefault(ALL_LIVE, []).append(days)
    names = sorted(parts, key=lambda origin: origin != ALL_LIVE)
    return {origin: pd.concat(parts[origin]).groupby(level=0).min() for origin in names}
