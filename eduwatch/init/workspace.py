"""Run the steps of `init` in order, and write the resulting workspace."""

import copy
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tomlkit

from eduwatch.config.roster import ROSTER
from eduwatch.config.settings import SETTINGS_FILE, parse_settings
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.errors import Problem
from eduwatch.init.columns import AmbiguousDateOrder
from eduwatch.init.connector import (
    ConnectorChoice,
    add_connector_roster,
    add_connector_sources,
    detect_connector,
    read_connector_tables,
)
from eduwatch.init.draft import Draft, format_name_list
from eduwatch.init.heuristics import WORDS, filter_names, read_resource
from eduwatch.init.identifiers import detect_id_columns
from eduwatch.init.input_files import InputFile, group_input_files
from eduwatch.init.models import add_models
from eduwatch.init.path_patterns import get_relative_path
from eduwatch.init.roster import DetectedRoster, add_roster
from eduwatch.init.sources import add_source
from eduwatch.readers.reader import TextTable, read_table
from eduwatch_rules import load_starter_rules

_MAX_SUMMARY_ROWS = 10
_SETTINGS_TEMPLATE = """timezone = {timezone}
language = {language}  # Of mail and pages: "en" or "zh".
schedule = "0 6 * * 1-5"  # When `eduwatch serve` runs a cycle: 06:00 on weekdays.

{tables}

# Until there is a mail server, digests are written to outbox/.
# [alerts]
# operator = "you@example.edu"  # Hears of faults, and of students with no counsellor.
# [mail]
# host = "smtp.example.edu"
# sender = "eduwatch@example.edu"  # Its own account: Microsoft 365 keeps sent mail, sign-in links too.
"""


@dataclass(frozen=True)
class InitOptions:
    """Command-line options for what cannot be inferred from the files."""

    timezone: str
    language: str | None = None
    student: str | None = None
    time_format: str | None = None
    encoding: str | None = None
    connector: ConnectorChoice | None = None


def create_workspace(workspace_directory: Path, files: Sequence[Path], options: InitOptions) -> Draft:
    """Write a workspace for `files` to `workspace_directory`, or a skeleton if there is no input.

    `options` override inference. Nothing is written if a `Problem` is raised.
    """
    _check_files_absent(workspace_directory, [SETTINGS_FILE])
    # Validate the timezone before it is used to parse timestamps.
    parse_settings(_render_settings(options.timezone, "en", read_resource("skeleton")))
    connector = options.connector
    if not connector:
        file_options = {"encoding": options.encoding, "time_format": options.time_format}
        connector, files = detect_connector(files, workspace_directory, file_options)
    for directory in filter(Path.is_dir, files):
        raise Problem(f"{directory} is a directory that no connector reads; name the files in it.")
    input_files, problems = _read_input_files(files, workspace_directory, options)
    draft = Draft("en", options.timezone, options.time_format, options.encoding)
    tables = read_connector_tables(draft, connector, workspace_directory) if connector else {}
    language = draft.language = options.language or _detect_language([*input_files, *tables.values()])
    draft.warnings += [
        f"{file.name} is left out: {problem.terminal_message}" for file, problem in problems.items()
    ]
    if connector and not (input_files or ROSTER in tables):
        raise Problem(
            f"The connector '{connector.name}' yields no students; check --set, or give init a roster."
        )
    if input_files or connector:
        _populate_draft(draft, input_files, connector.name if connector else "", tables)
    draft.files[SETTINGS_FILE] = _render_settings(
        draft.timezone, language, "\n\n".join(draft.tables) or read_resource("skeleton")
    )
    WorkspaceConfig.parse({name: text for name, text in draft.files.items() if name.endswith(".toml")})
    for name, text in load_starter_rules(language).items():
        if f"rules/{name}.toml" not in draft.files:
            draft.files[f"rules/spare/{name}.toml"] = text
    _write_files(workspace_directory, draft.files)
    return draft


def _render_settings(timezone: str, language: str, tables: str) -> str:
    return _SETTINGS_TEMPLATE.format(
        timezone=tomlkit.string(timezone).as_string(),
        language=tomlkit.string(language).as_string(),
        tables=tables.strip(),
    )


def _read_input_files(
    files: Sequence[Path], workspace_directory: Path, options: InitOptions
) -> tuple[list[InputFile], dict[Path, Problem]]:
    """Return the readable `files`, grouped, and the error of each other. Raise it if none is readable."""
    input_files, problems = [], {}
    for file in {file.resolve(): file for file in files}.values():
        try:
            input_files.append(_read_input_file(file, workspace_directory, options))
        except Problem as problem:
            problems[file] = problem
    if problems and not input_files:
        raise next(iter(problems.values()))
    return group_input_files(detect_id_columns(input_files), workspace_directory), problems


def _read_input_file(file: Path, workspace_directory: Path, options: InitOptions) -> InputFile:
    logging.getLogger("eduwatch.progress").info("Reading %s", file.name)
    table = read_table(
        file, expected_columns=[options.student] if options.student else (), encoding=options.encoding
    )
    if header := _find_second_header(table):
        table = read_table(file, expected_columns=header, encoding=options.encoding)
    return InputFile(
        [file], [table], get_relative_path(file, workspace_directory), options.student
    ).detect_layout()


def _find_second_header(table: TextTable) -> list[str]:
    """Return the header that follows a short summary and a blank line in `table`, as in Zoom's, or []."""
    patterns = [
        pattern for role in ("student", "identifier", "name", "time") for pattern in WORDS["columns"][role]
    ]
    follows_blank_line = np.diff(table.line_numbers[:_MAX_SUMMARY_ROWS]) > 1
    for index in np.flatnonzero(follows_blank_line) + 1:
        cells = table.frame.iloc[index].dropna().tolist()
        if not re.search(r"[\d@]", "".join(cells)) and len(filter_names(patterns, cells)) > 1:
            return list(cells)
    return []


def _detect_language(input_files: Sequence[InputFile]) -> str:
    """Return "zh" if a header, or over 80% of a column's cells, is Chinese; otherwise "en"."""
    find_chinese = re.compile("[\u4e00-\u9fff]").search
    for table in (table for input_file in input_files for table in input_file.tables):
        columns = table.frame.head(200).to_numpy(object, na_value="").T
        has_chinese_column = any(
            sum(map(bool, map(find_chinese, cells))) > 0.8 * len(cells) for cells in columns
        )
        if has_chinese_column or find_chinese("".join(table.frame.columns)):
            return "zh"
    return "en"


def _populate_draft(
    draft: Draft, input_files: Sequence[InputFile], connector: str, tables: Mapping[str, InputFile]
) -> None:
    """Add to `draft` the settings for `input_files`, and for the `tables` of `connector`."""
    for input_file in (input_file for input_file in input_files if input_file.duplicate_columns):
        draft.warnings.append(
            f"{input_file} has more than one column "
            f"{format_name_list(input_file.duplicate_columns)}, of which the first is not used."
        )
    if ROSTER in tables:
        roster = add_connector_roster(draft, connector, tables[ROSTER], input_files)
    else:
        roster = add_roster(draft, input_files)
    add_connector_sources(draft, connector, [table for name, table in tables.items() if name != ROSTER])
    for input_file in roster.sources:
        _add_source_or_warn(draft, input_file, roster)
    draft.add_feature_table()
    rules = [Path(name).stem for name in draft.files if name.startswith("rules/")]
    if origins := rules + add_models(draft, roster, bool(rules)):
        draft.inferences.append(f"Alerts will come from {format_name_list(origins, 20)}.")
    else:
        draft.warnings.append(
            "Nothing raises an alert yet. Write a rule in rules/; rules/spare/ has examples."
        )


def _add_source_or_warn(draft: Draft, input_file: InputFile, roster: DetectedRoster) -> None:
    """Add `input_file` as a source. If it is unusable, leave `draft` unchanged but for a warning."""
    updated = copy.deepcopy(draft)
    try:
        add_source(updated, input_file, roster)
    except AmbiguousDateOrder:
        raise
    except Problem as problem:
        draft.warnings.append(f"{input_file} is left out: {problem.terminal_message}")
    else:
        vars(draft).update(vars(updated))


def _check_files_absent(workspace_directory: Path, names: Sequence[str]) -> None:
    for name in names:
        if (workspace_directory / name).exists() or (workspace_directory / name).is_symlink():
            raise Problem(
                f"{workspace_directory / name} exists, and init never overwrites; "
                "move it, or use another directory (-w)."
            )


def _write_files(workspace_directory: Path, files: dict[str, str]) -> None:
    _check_files_absent(workspace_directory, list(files))
    for name, text in files.items():
        (workspace_directory / name).parent.mkdir(parents=True, exist_ok=True)
        with (workspace_directory / name).open("x", encoding="utf-8") as file:
            file.write(text)
