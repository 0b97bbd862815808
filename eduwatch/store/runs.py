"""Feature snapshots, model runs and their results."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from eduwatch.api.details import Details, details_from_json
from eduwatch.api.kinds import KINDS, AlgorithmKind
from eduwatch.api.ruleset import RuleSet
from eduwatch.store import audit_log, cycles
from eduwatch.store.database import Store
from eduwatch.store.staging import stage_rows

_FROM_RUNS = "FROM runs JOIN cycles ON cycles.id = runs.cycle"


@dataclass(frozen=True)
class StoredRun:
    """A row of `runs`. The JSON columns can be large, so each is decoded on first access."""

    id: int
    cycle: int
    as_of: date
    cohort: str
    model: str
    plugin: str
    status: str
    error: str | None
    kind: AlgorithmKind | None
    """None if the run could not start."""
    version: str | None
    code_hash: str | None
    input_hash: str | None
    params: dict[str, Any]
    seed: int | None
    seconds: float | None
    traceback: str | None
    output: str | None
    rules_json: str | None
    top_json: str | None
    details_json: str | None

    @cached_property
    def rule_set(self) -> RuleSet | None:
        return decode_rule_set(self.rules_json)

    @cached_property
    def alerting_conditions(self) -> list[str]:
        """The conditions of which one is true for each student whom a supervised model selected."""
        return list(json.loads(self.top_json or "[]"))

    @cached_property
    def details(self) -> Details:
        return details_from_json(json.loads(self.details_json or "[]"))


class RunSummary(NamedTuple):
    """The columns of a run that listings show."""

    id: int
    model: str
    plugin: str
    cohort: str
    as_of: str
    status: str
    seconds: float | None
    error: str | None


def decode_rule_set(rules_json: str | None) -> RuleSet | None:
    """Decode `rules_json`, a value of the column `runs.rules`."""
    return RuleSet.from_dict(json.loads(rules_json)) if rules_json else None


def save_snapshot(
    store: Store, cycle_id: int, cohort: str, frame: pd.DataFrame, medians: Mapping[str, float | None]
) -> None:
    """Store the features `frame` of `cohort`, indexed by student key, with their `medians`."""
    frame = frame.sort_index()
    columns = [f"c{index + 1}" for index in range(frame.shape[1])]
    cells = frame.index.tolist(), *(_to_sqlite_values(column) for _, column in frame.items())
    with store.write_transaction():
        existing_columns = {row["name"] for row in store.fetch_all("PRAGMA table_info(features)")}
        for column in [column for column in columns if column not in existing_columns]:
            store.connection.execute(f"ALTER TABLE features ADD COLUMN {column}")
    snapshot_id = store.get_next_id("snapshots")
    rows = zip([snapshot_id] * len(frame), *cells, strict=True)
    with (
        stage_rows(store, "features", ["snapshot", "student", *columns], rows) as staged,
        store.write_transaction(),
    ):
        store.insert(
            "snapshots",
            {"id": snapshot_id, "cycle": cycle_id, "cohort": cohort, "typical": json.dumps(medians)},
        )
        staged.copy_to_table()
        audit_log.append_entry(
            store,
            "snapshot",
            {"snapshot": snapshot_id, "cycle": cycle_id, "students": len(frame)},
            seals={"snapshots": snapshot_id, "features": snapshot_id},
            checksums={"features": staged.checksum},
        )


def _to_sqlite_values(column: pd.Series) -> list[Any]:
    """Convert `column` for SQLite, which stores NaN as NULL and integers more compactly than floats."""
    if not pd.api.types.is_numeric_dtype(column):
        return column.tolist()
    numbers = column.to_numpy(float, na_value=np.nan)
    cells, is_integer = numbers.astype(object), (numbers == np.round(numbers)) & (np.abs(numbers) < 2**53)
    cells[is_integer] = numbers[is_integer].astype(np.int64)
    return list(cells.tolist())


def mark_runs_started(store: Store, cycle_id: int, runs: Iterable[tuple[str, str, str]]) -> None:
    """Record `runs` (cohort, model, plugin) as started, and log any that an earlier cycle left running."""
    with store.write_transaction():
        for interrupted_run in store.fetch_all("SELECT * FROM running"):
            save_run(
                store, dict(interrupted_run) | {"status": "interrupted", "error": "The cycle was stopped."}
            )
        store.insert_many(
            "running", ("cycle", "cohort", "model", "plugin"), [(cycle_id, *run) for run in runs]
        )


def save_run(
    store: Store, row: dict[str, Any], code: str | None = None, outputs: pd.DataFrame | None = None
) -> int:
    """Store the run `row`, its plugin `code` and its `outputs` by student key. Return the run id."""
    run_id = store.get_next_id("runs")
    result_columns, results = _build_results(run_id, row.get("kind", ""), outputs)
    with stage_rows(store, "results", result_columns, results) as staged, store.write_transaction():
        if code is not None:
            sql = (
                "SELECT code FROM runs WHERE model = ? AND code NOT NULL ORDER BY cycle DESC, id DESC LIMIT 1"
            )
            previous_checksum = store.fetch_scalar(sql, row["model"])
            row = row | {
                "code": cycles.save_document(store, "plugin", row["plugin"], code, previous_checksum)
            }
        store.insert("runs", row | {"id": run_id})
        staged.copy_to_table()
        store.connection.execute("DELETE FROM running WHERE (cohort, model) = (:cohort, :model)", row)
        detail = {"run": run_id, "cycle": row["cycle"], "status": row["status"]}
        audit_log.append_entry(
            store,
            "run",
            detail,
            model=row["model"],
            seals={"runs": run_id, "results": run_id},
            checksums={"results": staged.checksum},
        )
    return run_id


def _build_results(
    run_id: int, kind_name: str, outputs: pd.DataFrame | None
) -> tuple[list[str], Iterable[tuple[Any, ...]]]:
    """Return the column names and the rows of `results` for the `outputs` of the run `run_id`."""
    if outputs is None:
        return ["run"], []
    kind, outputs = KINDS[kind_name], outputs.sort_index()
    cells = (
        [run_id] * len(outputs),
        outputs.index.tolist(),
        *(_to_sqlite_values(outputs[name]) for name in kind.outputs),
    )
    return ["run", "student", *get_result_columns(kind).values()], zip(*cells, strict=True)


def get_result_columns(kind: AlgorithmKind) -> dict[str, str]:
    """Map each output of `kind` to the column of `results` that stores it."""
    return {name: "score" if dtype == "float" else "label" for name, dtype in kind.outputs.items()}


def get_results(store: Store, run: StoredRun, student_key: int | None = None) -> pd.DataFrame:
    """Read the outputs of a successful `run`, indexed by student id; optionally only `student_key`'s."""
    assert run.kind
    columns = get_result_columns(run.kind)
    rows = store.connection.execute(
        f"SELECT s.student, {', '.join(columns.values())} FROM results AS r"
        f" JOIN students AS s ON s.id = r.student"
        f" WHERE run = ? AND {'r.student = ?' if student_key else '? ISNULL'} ORDER BY s.student",
        (run.id, student_key),
    )
    student_ids, *values = list(zip(*rows, strict=True)) or [()] * (1 + len(columns))
    outputs = {
        name: pd.array(cells, dtype)
        for (name, dtype), cells in zip(run.kind.outputs.items(), values, strict=True)
    }
    return pd.DataFrame(outputs, pd.Index(student_ids, dtype="str", name="student"))


def get_run(store: Store, run_id: int) -> StoredRun | None:
    """Return the run `run_id`, or None."""
    return next(iter(_select_runs(store, "runs.id = ?", run_id)), None)


def get_latest_runs(store: Store, model: str) -> list[StoredRun]:
    """Return the runs of `model`, one per cohort, from the latest cycle that ran it."""
    latest_cycle_sql = "(SELECT max(cycle) FROM runs WHERE model = ?1)"
    return _select_runs(store, f"model = ?1 AND cycle = {latest_cycle_sql} ORDER BY cohort", model)


def get_cycle_runs(store: Store, cycle_id: int, cohort: str) -> list[StoredRun]:
    """Return the runs for `cohort` in the cycle `cycle_id`."""
    return _select_runs(store, "cycle = ? AND cohort = ? ORDER BY runs.id", cycle_id, cohort)


def list_runs(
    store: Store, model: str | None = None, *, limit: int = -1, offset: int = 0
) -> list[RunSummary]:
    """Return the runs of `model` (None for all), oldest first.

    `offset` skips that many of the newest, and `limit` keeps the newest of the rest (-1 for all).
    """
    rows = store.fetch_all(
        f"SELECT runs.id, model, plugin, cohort, as_of, status, seconds, error {_FROM_RUNS}"
        " WHERE ?1 ISNULL OR model = ?1 ORDER BY runs.id DESC LIMIT ?2 OFFSET ?3",
        model,
        limit,
        offset,
    )
    return [RunSummary(*row) for row in reversed(rows)]


def _select_runs(store: Store, where_clause: str, *params: object) -> list[StoredRun]:
    return list(
        map(_decode_run, store.fetch_all(f"SELECT runs.*, as_of {_FROM_RUNS} WHERE {where_clause}", *params))
    )


def _decode_run(row: sqlite3.Row) -> StoredRun:
    return StoredRun(
        id=row["id"],
        cycle=row["cycle"],
        as_of=date.fromisoformat(row["as_of"]),
        cohort=row["cohort"],
        model=row["model"],
        plugin=row["plugin"],
        status=row["status"],
        error=row["error"],
        kind=KINDS.get(row["kind"]),
        version=row["version"],
        code_hash=row["code"],
        input_hash=row["input"],
        params=json.loads(row["params"] or "{}"),
        seed=row["seed"],
        seconds=row["seconds"],
        traceback=row["traceback"],
        output=row["output"],
        rules_json=row["rules"],
        top_json=row["top"],
        details_json=row["details"],
    )
