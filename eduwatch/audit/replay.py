"""Recompute a stored run from the data and settings of its cycle, and compare the results."""

from pathlib import Path

from eduwatch.config.settings import Settings
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.errors import Problem
from eduwatch.features.feature_store import FeatureStore
from eduwatch.models.execution import CohortSnapshot, ModelRun, run_models
from eduwatch.models.results import require_run
from eduwatch.runner.registry import discover_plugins
from eduwatch.store import audit_log, cycles, runs
from eduwatch.store.cycles import CycleRecord
from eduwatch.store.database import Store
from eduwatch.store.runs import StoredRun


def load_cycle_config(store: Store, cycle: CycleRecord) -> WorkspaceConfig:
    """Return the settings and rules that `cycle` ran with."""
    return WorkspaceConfig.parse(cycles.get_config_texts(store, cycle), historical=True)


def replay_stored_run(store: Store, settings: Settings, workspace_directory: Path, run_id: int) -> list[str]:
    """Replay the run `run_id`. Return the differences and their likely cause; empty if identical."""
    stored_run = require_run(store, run_id)
    if stored_run.status == "interrupted":
        raise Problem(f"Run {run_id} was interrupted, so it has no result to compare; choose another.")
    cycle = cycles.get_cycle(store, stored_run.cycle)
    cycle_settings = load_cycle_config(store, cycle).settings
    feature_store = FeatureStore(
        store, cycle_settings, cycle.last_import, collect_errors=True, directory=workspace_directory
    )
    cohort = CohortSnapshot(feature_store, cycle_settings, stored_run.cohort, cycle.as_of)
    model = cycle_settings.models[stored_run.model].model_copy(update={"params": stored_run.params})
    run_models([cohort], discover_plugins(workspace_directory), {stored_run.model: model}, settings.cluster)
    replayed_run = cohort.runs[stored_run.model]
    differences = _list_differences(store, stored_run, replayed_run)
    audit_log.append_entry(
        store, "replay", {"run": run_id, "identical": not differences}, model=stored_run.model
    )
    return (
        [*differences, f"Likely cause: {_describe_likely_cause(store, stored_run, replayed_run)}."]
        if differences
        else []
    )


def _list_differences(store: Store, stored_run: StoredRun, replayed_run: ModelRun) -> list[str]:
    differences = []
    if replayed_run.job and stored_run.input_hash and replayed_run.input_hash != stored_run.input_hash:
        differences.append("The input differs.")
    if replayed_run.status != stored_run.status:
        error = replayed_run.job_result.error or ""
        differences.append(
            f"The run was {stored_run.status}, and is now {replayed_run.status}. {error}".strip()
        )
    if replayed_run.outputs is None or stored_run.status != "ok":
        return differences
    if replayed_run.rules and replayed_run.rules.to_dict() != (
        stored_run.rule_set and stored_run.rule_set.to_dict()
    ):
        differences.append("The learned rules differ.")
    stored_outputs, replayed_outputs = (
        runs.get_results(store, stored_run).astype(float).align(replayed_run.outputs.astype(float))
    )
    if differing_count := int(
        (~((stored_outputs == replayed_outputs) | (stored_outputs.isna() & replayed_outputs.isna())))
        .any(axis=1)
        .sum()
    ):
        differences.append(
            f"The results differ for {differing_count:,} of {len(replayed_outputs):,} students."
        )
    return differences


def _describe_likely_cause(store: Store, stored_run: StoredRun, replayed_run: ModelRun) -> str:
    cycle_entry = audit_log.find_cycle_entry(store, "cycle", stored_run.cycle)
    cycle_entry_id = cycle_entry.id if cycle_entry else 0
    causes = []
    if (
        replayed_run.job is None
        or cycles.compute_document_hash(replayed_run.job.algorithm.code) != stored_run.code_hash
    ):
        causes.append("the plugin's code has changed")
    are_results_deleted = stored_run.status == "ok" and runs.get_results(store, stored_run).empty
    if replayed_run.input_hash != stored_run.input_hash or are_results_deleted:
        causes_by_entry_kind = (("erasure", "inputs were erased"), ("prune", "inputs or results were pruned"))
        causes += [
            cause
            for kind, cause in causes_by_entry_kind
            if audit_log.count_entries_after(store, kind, cycle_entry_id)
        ]
    default_cause = (
        "the plugin does not give the same answer twice, a library has changed, or the store was edited"
    )
    return "; ".join(causes) or default_cause
