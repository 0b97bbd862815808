"""Find the column by which an input file refers to the students of the roster."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import pandas as pd

from eduwatch.errors import Problem
from eduwatch.init.draft import Draft, SettingsTable, format_name_list
from eduwatch.init.heuristics import UNKNOWN_LAYOUT, is_kind
from eduwatch.init.input_files import InputFile
from eduwatch.init.path_patterns import GENERATED_ROSTER_FILE
from eduwatch.init.roster import DetectedRoster

_MIN_MATCH_SHARE = 0.5
_NON_ID_ROLES = (
    "name",
    "counsellor",
    "group",
    "course",
    "item",
    "mark",
    "count",
    "amount",
    "credits",
    "max_points",
    "weight",
    "session",
)


class _Join(NamedTuple):
    """A source `column`, of whose `id_count` distinct ids `match_count` are in `roster_columns`."""

    column: str
    roster_columns: Sequence[str]
    match_count: int
    id_count: int
    pattern: str | None = None


def detect_id_columns(input_files: Sequence[InputFile]) -> list[InputFile]:
    """Return `input_files`, giving each that has no id header the column that holds another file's ids."""

    @cache
    def list_known_ids() -> list["pd.Series[str]"]:
        return [
            input_file.get_ids(column).str.lower()
            for input_file in input_files
            if (column := input_file.find_column("student"))
        ]

    def detect_id_column(input_file: InputFile) -> InputFile:
        if input_file.layout.headers or input_file.find_column("student"):
            return input_file
        columns = (column for ids in list_known_ids() for column in _find_columns_by_values(input_file, ids))
        if column := next(columns, None):
            return replace(input_file, student=column, name="", layout=UNKNOWN_LAYOUT).detect_layout()
        return input_file

    return list(map(detect_id_column, input_files))


def _find_columns_by_values(input_file: InputFile, ids: "pd.Series[str]") -> list[str]:
    """Return the columns of `input_file`, whatever their headers, that mostly hold the lower-case `ids`."""
    excluded = {column for role in _NON_ID_ROLES for column in input_file.find_columns(role)}
    columns = []
    for column in input_file.columns:
        if column in excluded or is_kind(column, "no_feature"):
            continue
        values = input_file.get_distinct_values(column).str.lower()
        matches = values[values.isin(ids)]
        # Marks and counts equal small integer ids by chance, so those must match nearly one to one.
        if matches.str.fullmatch(r"[1-9]\d{0,2}|0").mean() > _MIN_MATCH_SHARE:
            is_match = len(matches) >= 0.9 * max(len(values), len(ids))
        else:
            is_match = len(matches) > _MIN_MATCH_SHARE * len(values)
        if is_match:
            columns.append(column)
    return columns


def infer_student_settings(draft: Draft, input_file: InputFile, roster: DetectedRoster) -> SettingsTable:
    """Return the settings that join `input_file` to `roster`, by id or else by full name.

    Raise `Problem` if no column matches.
    """
    id_joins = _list_id_joins(input_file, roster)
    max_count = max((join.match_count for join in id_joins), default=0)
    # Among joins within 5% of the largest overlap, the first has the most likely columns.
    join = next((join for join in id_joins if join.match_count >= 0.95 * max_count > 0), None)
    # A log's internal user numbers can equal the ids of other students, so its `actor` names take precedence.
    if not join or (input_file.find_column("actor") and roster.input_file.path != GENERATED_ROSTER_FILE):
        join = _find_name_join(draft, input_file, roster) or join
    if not join:
        columns = dict.fromkeys(join.column for join in id_joins)
        if columns:
            raise Problem(f"no id in {format_name_list(columns)} is on the roster.")
        raise Problem(
            "no column of it looks like students' ids." if input_file.columns else "it has no rows."
        )
    draft.inferences.append(
        f"{input_file}: {input_file.layout.title}; {join.match_count:,} of the {join.id_count:,} ids in "
        f"'{join.column}' are in the roster's {format_name_list(join.roster_columns)}."
    )
    matches = join.roster_columns if len(join.roster_columns) > 1 else join.roster_columns[0]
    return {
        "student": join.column,
        "student_pattern": join.pattern,
        "matches": None if matches == roster.student else matches,
    }


def _list_id_joins(input_file: InputFile, roster: DetectedRoster) -> list[_Join]:
    """Return each pairing of an id column of `input_file` with one of `roster`, the most likely first."""
    pattern, roster_file = input_file.layout.student_pattern, roster.input_file
    roster_columns = [
        roster.student,
        *roster_file.find_columns("student"),
        *roster_file.find_columns("identifier"),
    ]
    roster_ids = {column: roster_file.get_distinct_values(column).str.lower() for column in roster_columns}
    columns = input_file.find_columns("student") + ([] if pattern else input_file.find_columns("identifier"))
    if not input_file.layout.headers:
        columns += [
            column for ids in roster_ids.values() for column in _find_columns_by_values(input_file, ids)
        ]
    source_ids = {column: input_file.get_ids(column).str.lower() for column in columns}
    return [
        _Join(column, [roster_column], int(ids.isin(roster_ids[roster_column]).sum()), len(ids), pattern)
        for roster_column in roster_ids
        for column, ids in source_ids.items()
    ]


def _find_name_join(draft: Draft, input_file: InputFile, roster: DetectedRoster) -> _Join | None:
    """Return the join of `input_file` to `roster` by full name, or None if no unique name matches."""
    column = input_file.find_column("name")
    if not (column and roster.name_columns):
        return None
    first, *others = map(roster.input_file.get_cells, roster.name_columns)
    names = (first.str.cat(pd.concat(others, axis=1), sep=" ") if others else first).str.lower()
    names = names[~roster.input_file.get_cells(roster.student).duplicated()].dropna()
    values = input_file.get_distinct_values(column).str.lower()
    match_count = int(values.isin(names.drop_duplicates(keep=False)).sum())
    if not match_count:
        return None
    if shared_count := int(names.duplicated(keep=False).sum()):
        draft.warnings.append(
            f"{input_file} is joined by name, and {shared_count:,} students share a name, so they get "
            "no features from it; export it with ids if you can."
        )
    return _Join(column, roster.name_columns, match_count, len(values))
