"""Detect stale sources, failed models and urgent rules that match too large a share of a cohort."""

from collections.abc import Iterable, Mapping
from datetime import date

from eduwatch.alerts.evaluation import EvaluationResult
from eduwatch.config.roster import ROSTER
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.errors import Fault, FaultKind
from eduwatch.features.feature_store import FeatureStore
from eduwatch.features.freshness import compute_source_freshness
from eduwatch.models.execution import CohortSnapshot
from eduwatch.store import audit_log, operator_state
from eduwatch.store.cycle_ends import FreezeCause
from eduwatch.store.database import Store

_FROZEN_NOTICE = "The alerts that depend on it are frozen."


def find_untrusted_sources(
    feature_store: FeatureStore, as_of: date, import_errors: Mapping[str, str]
) -> dict[str, str]:
    """Return a reason for each source that is stale on `as_of`, invalid or in `import_errors`.

    The roster is exempt from `import_errors`, because its last valid version remains effective.
    """
    stale_errors = {
        name: f"The source '{name}' has had no new row since {freshness.last_date or 'it was set up'};"
        " check its export, or its stale_after."
        for name, freshness in compute_source_freshness(feature_store, as_of).items()
        if freshness.is_stale
    }
    file_errors = {name: reason for name, reason in import_errors.items() if name != ROSTER}
    return {
        name: f"{reason} {_FROZEN_NOTICE}"
        for name, reason in (stale_errors | feature_store.source_errors | file_errors).items()
    }


def find_model_faults(cohorts: Iterable[CohortSnapshot]) -> list[Fault]:
    """Return a fault for each failed model run in `cohorts`."""
    return [
        Fault(
            FaultKind.MODEL,
            name,
            f"The model '{name}' failed: {str(run.job_result.error).rstrip('.')}."
            f" {_FROZEN_NOTICE} See `eduwatch runs list`.",
        )
        for cohort in cohorts
        for name, run in cohort.runs.items()
        if run.status == "failed"
    ]


def block_excessive_matches(
    store: Store, config: WorkspaceConfig, evaluation: EvaluationResult, *, accept: bool
) -> list[str]:
    """Freeze in `evaluation` each urgent rule with an excessive match rate, unless it has been accepted.

    `accept` accepts the current rates. Return a warning for each non-urgent origin whose rate is excessive
    for the first time.
    """
    warnings = []
    for cohort, origin in sorted(evaluation.origins - evaluation.frozen.keys()):
        match_rate, subject = evaluation.excessive_match_rates.get((cohort, origin)), f"{origin} {cohort}"
        marker = f"flood {subject}"
        if match_rate is None:
            operator_state.clear_marker(store, f"accepted {marker}")
            continue
        description = (
            f"'{origin}' matches {match_rate.match_count} of the {match_rate.student_count} students"
            f" in {cohort or 'the roster'}"
        )
        if origin not in config.rules or not config.rules[origin].urgent:
            if operator_state.set_marker(store, marker):
                warnings.append(f"{description}; check its data, or make it stricter.")
        elif accept and operator_state.set_marker(store, f"accepted {marker}"):
            audit_log.append_entry(
                store, "accept", {"cohort": cohort, "students": match_rate.match_count}, model=origin
            )
        elif not operator_state.has_marker(store, f"accepted {marker}"):
            evaluation.frozen[cohort, origin] = [FreezeCause(FaultKind.FLOOD, origin)]
            message = f"The urgent rule {description}, so it is blocked; to accept it, use `run --accept`."
            evaluation.faults.append(Fault(FaultKind.FLOOD, subject, message))
    return warnings
