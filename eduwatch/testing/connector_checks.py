"""Read a connector without a workspace, and check that it meets the contract."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from eduwatch.api.connectors import Connector, ReadRequest
from eduwatch.config.connectors import CONNECTOR_TABLES
from eduwatch.errors import Problem
from eduwatch.readers.table import FileParseState, TextTable
from eduwatch.runner.connector_changes import ReadResult, collect_changes
from eduwatch.testing.isolated_checks import CheckResult

_TIME_COLUMNS = ("time", "starts", "ends", "left", "due", "submitted")
_NUMBER_COLUMNS = ("count", "max_points", "weight", "credits")

Reader = Callable[[ReadRequest], ReadResult]


class ConnectorState(NamedTuple):
    """The `tables` (as text) and the `cursor` that a store would hold after a read, and its `warnings`."""

    tables: Mapping[str, pd.DataFrame]
    cursor: Any
    warnings: list[str]


def read_connector(
    connector: Connector, previous: ConnectorState | None = None, **request_fields: Any
) -> ConnectorState:
    """Read `connector` in this process, and apply its changes to the state `previous`.

    `request_fields` are those of `ReadRequest`; `as_of` is today by default.
    """
    request = ReadRequest(**{"as_of": date.today(), **request_fields})
    return _read_state(partial(collect_changes, connector), request, previous)


def check_connector(connector: Connector, **request_fields: Any) -> None:
    """Raise `AssertionError` unless `connector` meets the contract. `request_fields` are as above."""
    request = ReadRequest(**{"as_of": date.today(), **request_fields})
    for result in run_connector_checks(partial(collect_changes, connector), request):
        if result.status == "failed":
            raise AssertionError(f"{result.check}: {result.note}")


def run_connector_checks(read: Reader, request: ReadRequest) -> Iterator[CheckResult]:
    """Yield the result of each check of the connector that `read` calls with `request`."""
    try:
        state = _read_state(read, request, None)
    except Problem as problem:
        yield CheckResult("first read", "failed", problem.terminal_message)
        return
    row_counts = [f"{name}: {len(rows):,} rows." for name, rows in state.tables.items()]
    yield CheckResult("first read", "ok", " ".join([*row_counts, *state.warnings]))
    checks: dict[str, Callable[[], None]] = {
        "cell formats": partial(_check_cells, state, request.timezone),
        "student ids": partial(_check_students, state),
        "next read": lambda: _check_unchanged(state, _read_state(read, request, state)),
    }
    for name, check in checks.items():
        try:
            check()
            yield CheckResult(name, "ok")
        except Problem as problem:
            yield CheckResult(name, "failed", problem.terminal_message)


def _read_state(read: Reader, request: ReadRequest, previous: ConnectorState | None) -> ConnectorState:
    if previous and previous.cursor is not None:
        request = replace(request, cursor=previous.cursor, stored_tables=previous.tables)
    result, stored = read(request), request.stored_tables
    tables = {name: changes.apply_to(stored.get(name)) for name, changes in result.tables.items()}
    return ConnectorState({**stored, **tables}, result.cursor, result.warnings)


def _check_cells(state: ConnectorState, timezone: str) -> None:
    for name, rows in state.tables.items():
        table = TextTable(rows, f"The table '{name}'", np.arange(1, len(rows) + 1), FileParseState())
        for column in CONNECTOR_TABLES[name].column_by_key.values():
            if column in _TIME_COLUMNS:
                table.read_times(column, timezone)
            elif column in _NUMBER_COLUMNS:
                table.read_numbers(column, decimal=".")


def _check_students(state: ConnectorState) -> None:
    if not any(len(rows) for rows in state.tables.values()):
        raise Problem("It yielded no rows; yield a Snapshot or an Update.")
    roster = state.tables.get("roster")
    for name, rows in state.tables.items():
        if "student" in rows and len(rows):
            if rows.student.isna().all():
                raise Problem(f"No row of '{name}' has a `student`; yield the school's id there.")
            if roster is not None and not rows.student.isin(roster.student).any():
                raise Problem(f"No `student` of '{name}' is in the roster; use the same ids in both.")


def _check_unchanged(first_state: ConnectorState, next_state: ConnectorState) -> None:
    """Raise `Problem` if `next_state` duplicates rows of `first_state`, or lacks over half of a table."""
    for name, first_rows in first_state.tables.items():
        next_rows = next_state.tables.get(name, first_rows[:0])
        if (excess_count := next_rows.duplicated().sum() - first_rows.duplicated().sum()) > 0:
            raise Problem(
                f"A read from the cursor adds {excess_count:,} rows to '{name}' a second time; "
                "start after `request.cursor`, or give the Update a `key`."
            )
        if 2 * len(next_rows) < len(first_rows):
            raise Problem(
                f"A read from the cursor leaves {len(next_rows):,} of the {len(first_rows):,} rows of "
                f"'{name}'; a Snapshot replaces the whole table, so yield changes as an Update."
            )
