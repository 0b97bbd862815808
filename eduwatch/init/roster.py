"""Select the roster among the input files, and infer its settings."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from eduwatch.errors import Problem
from eduwatch.formatting import write_csv
from eduwatch.init.columns import add_column_features, read_times
from eduwatch.init.counsellors import find_counsellors
from eduwatch.init.draft import Draft, SettingsTable, format_name_list
from eduwatch.init.heuristics import UNKNOWN_LAYOUT, WORDS, filter_names
from eduwatch.init.input_files import InputFile
from eduwatch.init.outcome import add_outcome, find_outcomes
from eduwatch.init.path_patterns import GENERATED_ROSTER_FILE
from eduwatch.init.roster_filter import infer_roster_filter
from eduwatch.readers.reader import TextTable

_MAX_REPEATED_SHARE = 0.2


@dataclass(frozen=True)
class DetectedRoster:
    """The roster's `input_file` and `student` column. `sources` are the files to add as sources."""

    input_file: InputFile
    student: str
    name_columns: Sequence[str]
    student_count: int
    minority_outcome_count: int
    sources: Sequence[InputFile]
    has_terms: bool


def add_roster(draft: Draft, input_files: Sequence[InputFile]) -> DetectedRoster:
    """Select or generate a roster from `input_files`, and add its settings and outcome to `draft`."""
    input_file = _select_roster_file(draft, input_files)
    student = _select_student_column(input_file)
    student_count = len(input_file.get_distinct_values(student))
    draft.inferences.append(
        f"{input_file} is the roster: {student_count:,} students, with their ids in '{student}'."
    )
    other_files = [
        other for other in input_files if other is not input_file or input_file.layout is not UNKNOWN_LAYOUT
    ]
    counsellors, lookup_file = find_counsellors(draft, input_file, other_files)
    settings: SettingsTable = {
        **draft.get_file_settings(input_file),
        "student": student,
        "name": _find_name_columns(input_file, student),
        **counsellors,
        **_infer_profile_settings(draft, input_file),
    }
    term_settings = _infer_term_settings(draft, input_file, student, settings)
    outcomes = find_outcomes(input_file)
    outcome = next((candidate for candidate in outcomes if candidate.good_values), None)
    where, filter_columns = infer_roster_filter(draft, input_file, outcome, term_settings.get("ends"))
    settings |= {**term_settings, "where": where, "protected": input_file.find_protected_columns()}
    if settings["protected"]:
        draft.inferences.append(
            f"Protected, so used only to check fairness: {format_name_list(settings['protected'], 20)}."
        )
    if input_file.layout is UNKNOWN_LAYOUT:
        add_column_features(
            draft,
            input_file,
            "roster",
            settings,
            [*term_settings.values(), *filter_columns, *(candidate.column for candidate in outcomes)],
        )
    draft.add_table("roster", "One row for each student.", settings)
    minority_count = add_outcome(draft, input_file, outcome, "cohort" in term_settings)
    return DetectedRoster(
        input_file,
        student,
        settings["name"],
        student_count,
        minority_count,
        [other for other in other_files if other is not lookup_file],
        has_terms=term_settings.get("starts")
        in filter_names(WORDS["columns"]["starts"][:1], input_file.columns),
    )


def _select_roster_file(draft: Draft, input_files: Sequence[InputFile]) -> InputFile:
    with_ids = [input_file for input_file in input_files if input_file.find_column("student")]
    if all(table.frame.empty for input_file in input_files for table in input_file.tables):
        raise Problem(f"{input_files[0]} has a header but no rows; give init an export with students in it.")
    if not with_ids:
        raise Problem(
            f"No column of {input_files[0]} looks like students' ids, and init invents none; name the "
            "column with --student, add one, or try an algorithm on the file with `eduwatch analyze`."
        )
    best = max(with_ids, key=_rank_roster_candidate)
    return best if _can_be_roster(best) else _generate_roster(draft, best)


def _select_student_column(input_file: InputFile) -> str:
    """Return the most likely id column among those at least 90% as complete as the fullest."""
    columns = input_file.find_columns("student")
    max_count = max(input_file.get_cells(column).count() for column in columns)
    return next(column for column in columns if input_file.get_cells(column).count() >= 0.9 * max_count)


def _can_be_roster(input_file: InputFile) -> bool:
    student, cohort = _select_student_column(input_file), input_file.find_column("cohort")
    if input_file.layout.student_pattern or input_file.layout.key or "time" in input_file.layout.needs:
        return False
    # A student in two sections, or one who has re-enrolled, has two rows.
    if input_file.layout is UNKNOWN_LAYOUT and (
        input_file.get_cells(student).dropna().duplicated().mean() <= _MAX_REPEATED_SHARE
        or (_has_roster_name(input_file) and input_file.find_column("counsellor"))
    ):
        return True
    return input_file.is_unique_by(student) or bool(cohort and input_file.is_unique_by(student, cohort))


def _has_roster_name(input_file: InputFile) -> bool:
    return bool(
        re.search("roster|students|enrol|名单|名册|学生|学籍", input_file.files[0].stem, re.IGNORECASE)
    )


def _rank_roster_candidate(input_file: InputFile) -> tuple[bool, bool, bool, int]:
    """Return a sort key that is greatest for the `input_file` most likely to be the roster."""
    role_count = sum(
        bool(input_file.find_column(role)) for role in ("name", "last_name", "counsellor", "group", "starts")
    )
    is_eligible, has_unknown_layout = _can_be_roster(input_file), input_file.layout is UNKNOWN_LAYOUT
    return (
        is_eligible and has_unknown_layout,
        is_eligible and _has_roster_name(input_file),
        is_eligible,
        len(input_file.get_ids(_select_student_column(input_file))) + role_count,
    )


def _generate_roster(draft: Draft, input_file: InputFile) -> InputFile:
    """Add to `draft` a roster of the students in `input_file`, which cannot be a roster itself."""
    student, pattern = _select_student_column(input_file), input_file.layout.student_pattern
    ids = input_file.get_cells(student).str.extract(pattern)[0] if pattern else input_file.get_cells(student)
    columns = [
        *_find_name_columns(input_file, student),
        *input_file.find_columns("group"),
        *input_file.find_columns("counsellor"),
        *input_file.find_columns("role"),
    ]
    columns += input_file.find_protected_columns()
    frame = pd.DataFrame({column: input_file.get_cells(column) for column in columns}, ids.index)
    frame = frame.groupby(ids.rename("student")).last().reset_index()
    text = io.StringIO()
    write_csv(text, list(frame.columns), frame.to_numpy().tolist())
    draft.files[GENERATED_ROSTER_FILE] = "\ufeff" + text.getvalue()  # Excel needs the BOM for UTF-8.
    draft.warnings.append(
        f"No file lists each student once, so {GENERATED_ROSTER_FILE} holds those found in {input_file}. "
        "It will not follow later exports, and may hold staff; put your own roster in its place."
    )
    return InputFile(
        [Path(GENERATED_ROSTER_FILE)],
        [TextTable(frame, GENERATED_ROSTER_FILE, np.arange(len(frame)) + 2)],
        GENERATED_ROSTER_FILE,
        student="student",
    )


def _find_name_columns(input_file: InputFile, student: str) -> list[str]:
    full_name_columns = [column for column in input_file.find_columns("name") if column != student]
    return full_name_columns[:1] or [
        column for role in ("first_name", "last_name") if (column := input_file.find_column(role))
    ]


def _infer_profile_settings(draft: Draft, input_file: InputFile) -> SettingsTable:
    """Return `unit` and `contact`. The unit is the most likely column that has more than one value."""
    units = [
        name for name in input_file.find_columns("unit") if len(input_file.get_distinct_values(name)) > 1
    ]
    unit, contact = next(iter(units), None), input_file.find_columns("contact")
    if unit:
        draft.inferences.append(f"Students are grouped by '{unit}' (`unit`).")
    if contact:
        draft.inferences.append(f"A student's page shows {format_name_list(contact)} (`contact`).")
    return {"unit": unit, "contact": contact}


def _infer_term_settings(
    draft: Draft, input_file: InputFile, student: str, settings: SettingsTable
) -> SettingsTable:
    term_settings = {
        role: column for role in ("starts", "ends", "left") if (column := input_file.find_column(role))
    }
    for role, column in term_settings.items():
        times = read_times(draft, input_file, column, settings)
        if role == "ends" and times.notna().all():
            draft.last_term_end = times.max().date()
    cohort = input_file.find_column("cohort")
    if cohort and ("ends" in term_settings or not input_file.is_unique_by(student)):
        term_settings = {"cohort": cohort, **term_settings}
    if term_settings:
        draft.inferences.append(
            "In the roster, "
            + ", ".join(f"`{role}` is '{column}'" for role, column in term_settings.items())
            + "."
        )
    return term_settings
