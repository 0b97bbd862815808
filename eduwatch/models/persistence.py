"""Save a cycle's feature snapshots and model runs."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from eduwatch.models.execution import CohortSnapshot, ModelRun
from eduwatch.store import audit_log, runs
from eduwatch.store.database import Store


def save_cohort_runs(
    store: Store,
    cycle_id: int,
    cohort: CohortSnapshot,
    model_runs: Iterable[ModelRun],
    student_keys: Mapping[str, int],
) -> None:
    """Save the features and `model_runs` of `cohort` under `cycle_id`. `student_keys` maps ids to keys."""
    index = pd.Index([student_keys[student_id] for student_id in cohort.data.frame.index.tolist()])
    runs.save_snapshot(store, cycle_id, cohort.cohort, cohort.data.frame.set_axis(index), cohort.medians)
    for run in model_runs:
        outputs = None if run.outputs is None else run.outputs.set_axis(index)
        row = {"cycle": cycle_id, "cohort": cohort.cohort, **_build_run_row(run)}
        runs.save_run(store, row, run.job.algorithm.code if run.job else None, outputs)


def _build_run_row(run: ModelRun) -> dict[str, Any]:
    job_result, algorithm = run.job_result, run.job and run.job.algorithm
    conditions = [rule.condition for rule in run.alerting_rules]
    return {
        "model": run.model,
        "plugin": run.plugin,
        "status": run.status,
        "error": job_result.error,
        "kind": algorithm and algorithm.kind,
        "version": algorithm and algorithm.version,
        "params": audit_log.compact_json(job_result.params),
        "seed": job_result.seed,
        "input": run.input_hash,
        "seconds": job_result.seconds,
        "traceback": job_result.traceback or None,
        "output": job_result.output or None,
        "rules": run.rules and audit_log.compact_json(run.rules.to_dict()),
        "top": audit_log.compact_json(conditions) if run.has_probability else None,
        "details": job_result.result and audit_log.compact_json(job_result.encoded_details),
    }


def log_unsaved_runs(store: Store, kind: str, cohorts: Iterable[CohortSnapshot]) -> None:
    """Record in the audit log, as `kind`, that a dry run or backtest used the data of `cohorts`."""
    with store.write_transaction():
        for cohort in cohorts:
            audit_log.append_entry(store, kind, {"as_of": cohort.as_of, "cohort": cohort.cohort})
            for run in cohort.runs.values():
                detail = {
                    "as_of": cohort.as_of,
                    "plugin": run.plugin,
                    "status": run.status,
                    "input": run.input_hash,
                }
                audit_log.append_entry(store, f"{kind}-model", detail, model=run.model)
