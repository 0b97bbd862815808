"""Load stored runs and their results for commands and pages."""

import pandas as pd

from eduwatch.api.details import Details
from eduwatch.config.settings import Settings
from eduwatch.errors import Problem, format_suggestion
from eduwatch.models.execution import format_outputs
from eduwatch.store import runs
from eduwatch.store.database import Store
from eduwatch.store.runs import StoredRun


def require_run(store: Store, run_id: int) -> StoredRun:
    """Return the run `run_id`, or raise `Problem` if it does not exist."""
    if (run := runs.get_run(store, run_id)) is None:
        raise Problem(f"There is no run {run_id}; `eduwatch runs list` shows their ids.")
    return run


def get_latest_successful_runs(store: Store, settings: Settings, model: str) -> list[StoredRun]:
    """Return the successful ones among the latest runs of `model`, or raise `Problem` if there are none."""
    latest_runs = runs.get_latest_runs(store, model)
    if not latest_runs and model not in settings.models:
        raise Problem(f"There is no model '{model}'; {format_suggestion(model, settings.models)}")
    if not latest_runs:
        raise Problem(f"The model '{model}' has not run yet; start it with `eduwatch run`.")
    if successful_runs := [run for run in latest_runs if run.status == "ok"]:
        return successful_runs
    raise Problem(
        f"The latest run of '{model}' has no results ({latest_runs[0].status}): {latest_runs[0].error}"
    )


def load_outputs(
    store: Store, settings: Settings, run: StoredRun, student_key: int | None = None
) -> pd.DataFrame:
    """Return the formatted outputs of `run`, for all students or only for `student_key`."""
    assert run.kind
    model = settings.models.get(run.model)
    outputs = runs.get_results(store, run, student_key)
    return format_outputs(outputs, run.kind, run.rule_set, model.names if model else [])


def load_results(store: Store, settings: Settings, run: StoredRun) -> pd.DataFrame:
    """Return the table that `results` prints for `run`: `student`, `cohort` and the outputs."""
    table = load_outputs(store, settings, run).reset_index()
    table.insert(1, "cohort", run.cohort)
    return table


def describe_run(run: StoredRun) -> dict[str, object]:
    """The metadata of `run`, under the keys that `runs show` prints."""
    return {
        "id": run.id,
        "model": run.model,
        "plugin": run.plugin,
        "version": run.version,
        "cohort": run.cohort,
        "as_of": str(run.as_of),
        "status": run.status,
        "error": run.error,
        "seed": run.seed,
        "input": run.input_hash,
        "code": run.code_hash,
        "seconds": run.seconds,
        "params": run.params,
        "traceback": run.traceback,
        "output": run.output,
    }


def load_details(run: StoredRun) -> Details:
    """The table of the rules that `run` learned, if any, and the plugin's own details."""
    rule_details: Details = {"Rules": run.rule_set.table()} if run.rule_set else {}
    return rule_details | run.details
