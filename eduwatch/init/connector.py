"""Read a connector once, and infer the roster, sources, features and starter rules from its tables."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from eduwatch.api.connectors import ReadRequest
from eduwatch.config.connectors import CONNECTOR_TABLES, DEFAULT_CONNECTOR_TIMEOUT
from eduwatch.config.roster import ROSTER
from eduwatch.config.source_kinds import SourceKindName
from eduwatch.errors import Problem
from eduwatch.init.columns import read_times
from eduwatch.init.counsellors import find_counsellors
from eduwatch.init.draft import Draft
from eduwatch.init.heuristics import Layout
from eduwatch.init.input_files import InputFile
from eduwatch.init.path_patterns import get_relative_path
from eduwatch.init.roster import DetectedRoster
from eduwatch.init.source_kinds import infer_capabilities, map_columns
from eduwatch.init.sources import apply_template, select_templates
from eduwatch.readers.table import TextTable
from eduwatch.runner.connector_jobs import run_connector
from eduwatch.runner.loader import list_installed_plugins
from eduwatch.runner.registry import discover_plugins


class ConnectorChoice(NamedTuple):
    """The name of a connector plugin, and its parameters."""

    name: str
    params: Mapping[str, Any]


@dataclass(frozen=True)
class _ConnectorInput(InputFile):
    """A connector's table, whose columns are named after their roles."""

    def __str__(self) -> str:
        return f"the connector's {self.name}"

    def find_columns(self, role: str) -> list[str]:
        # Early in a term nothing is handed in or marked yet, but the features are needed all the same.
        is_expected = self.name == "coursework" and role in ("mark", "submitted")
        return [role] if role in self.columns or is_expected else []


def detect_connector(
    paths: Sequence[Path], workspace_directory: Path, options: Mapping[str, str | None]
) -> tuple[ConnectorChoice | None, Sequence[Path]]:
    """Return the first installed connector that reads one of `paths`, if any, and the paths that remain.

    Those of `options` that are set, and that the connector has as parameters, are passed to it.
    """
    for plugin in list_installed_plugins() if paths else ():
        with suppress(Exception):  # `plugins list` reports a plugin that does not load.
            for name, connector_class in plugin.load().connectors.items():
                inputs = {path: connector_class.find_input_path(path.resolve()) for path in paths}
                if input_path := next(filter(None, inputs.values()), None):
                    params = {"path": get_relative_path(input_path, workspace_directory)} | {
                        key: value
                        for key, value in options.items()
                        if value and key in connector_class.model_fields
                    }
                    return ConnectorChoice(name, params), [
                        path for path in paths if inputs[path] != input_path
                    ]
    return None, paths


def read_connector_tables(
    draft: Draft, choice: ConnectorChoice, workspace_directory: Path
) -> dict[str, InputFile]:
    """Read the connector `choice`, add its settings to `draft`, and return its tables that have rows."""
    logging.getLogger("eduwatch.progress").info("Reading %s", choice.name)
    connector_info = discover_plugins(workspace_directory).get_connector(choice.name)
    request = ReadRequest(
        draft.today, None, draft.timezone, workspace_directory.resolve(), DEFAULT_CONNECTOR_TIMEOUT
    )
    try:
        result = run_connector(connector_info, choice.params, request)
    except Problem as problem:
        raise problem.with_context(f"The connector '{choice.name}' failed: ") from None
    draft.warnings += result.warnings
    draft.add_table(
        f"connectors.{choice.name}",
        "Where the sources below are read from.",
        {"plugin": choice.name, "params": dict(choice.params)},
    )
    tables = {name: result.tables[name].rows for name in CONNECTOR_TABLES if name in result.tables}
    draft.warnings += [
        f"The connector's {name} has no rows yet, and is left out; run init again once it has."
        for name, rows in tables.items()
        if rows.empty
    ]
    return {name: _create_input(name, rows) for name, rows in tables.items() if not rows.empty}


def _create_input(name: str, rows: pd.DataFrame) -> InputFile:
    layout = Layout(title=name, kind=None if name == ROSTER else cast(SourceKindName, name))
    table = TextTable(rows, f"The table '{name}'", np.arange(1, len(rows) + 1))
    return _ConnectorInput([Path(name)], [table], "", name=name, layout=layout)


def add_connector_roster(
    draft: Draft, connector: str, roster: InputFile, other_files: Sequence[InputFile]
) -> DetectedRoster:
    """Add the `roster` of `connector` to `draft`, with counsellors from one of `other_files` if possible."""
    student_count = len(roster.get_distinct_values("student"))
    draft.inferences.append(f"The connector's roster has {student_count:,} students.")
    counsellors, lookup_file = find_counsellors(draft, roster, other_files, roster.find_column("teacher"))
    draft.add_table(ROSTER, "One row for each student.", {"connector": connector, **counsellors})
    if roster.find_column("ends") and (ends := read_times(draft, roster, "ends", {})).notna().all():
        draft.last_term_end = ends.max().date()
    return DetectedRoster(
        input_file=roster,
        student="student",
        name_columns=roster.find_columns("name"),
        student_count=student_count,
        minority_outcome_count=0,
        sources=[other for other in other_files if other is not lookup_file],
        has_terms=bool(roster.find_column("starts")),
    )


def add_connector_sources(draft: Draft, connector: str, tables: Sequence[InputFile]) -> None:
    """Add each of the `tables` of `connector` to `draft` as a source, with its kind's features and rules."""
    for table in tables:
        default_settings = CONNECTOR_TABLES[table.name].column_by_key
        settings = map_columns(table) | ({"student": "student"} if "student" in default_settings else {})
        if "time" in default_settings:
            draft.last_dates.append(read_times(draft, table, "time", {}).max().date())
        for template in select_templates(table, infer_capabilities(draft, table, settings, tables)):
            apply_template(draft, table, template, table.name)
        draft.sources.append(table.name)
        options = {key: value for key, value in settings.items() if value != default_settings.get(key)}
        draft.add_table(
            f"sources.{table.name}", f"The connector's {table.name}.", {"connector": connector, **options}
        )
