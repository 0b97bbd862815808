"""Detect the counsellors' addresses, in the roster or in a lookup file."""

from collections.abc import Iterable, Sequence

from eduwatch.init.draft import Draft, SettingsTable, format_name_list
from eduwatch.init.heuristics import UNKNOWN_LAYOUT, is_kind
from eduwatch.init.input_files import InputFile


def find_counsellors(
    draft: Draft, roster: InputFile, other_files: Sequence[InputFile], teacher_column: str | None = None
) -> tuple[SettingsTable, InputFile | None]:
    """Return the counsellor settings for `roster`, and the lookup file among `other_files`, if any.

    `teacher_column` of `roster` is used if neither has counsellors.
    """
    if address_columns := _find_address_columns(roster, roster.find_columns("counsellor")):
        draft.inferences.append(f"Counsellors' addresses are in {format_name_list(address_columns)}.")
        return {"counsellor": address_columns}, None
    lookup_file = next(
        (
            other
            for other in other_files
            if other.layout is UNKNOWN_LAYOUT and other.find_column("counsellor")
        ),
        None,
    )
    settings = _infer_join(draft, roster, lookup_file) if lookup_file else {}
    if teacher_column and not settings:
        draft.inferences.append(
            "No sheet names the counsellors, so each student's digests go to their teachers. To change that, "
            "give init a sheet with the columns 'student' and 'counsellor' (an email address)."
        )
        settings = {"counsellor": teacher_column}
    if settings or lookup_file:
        return settings, lookup_file
    draft.warnings.append(
        "No counsellors' addresses were found, so digests go to `operator`. Add a column of them to the "
        "roster, or a sheet that gives them for each class."
    )
    return {}, None


def _infer_join(draft: Draft, roster: InputFile, lookup_file: InputFile) -> SettingsTable:
    """Return the settings that join `lookup_file` to `roster`, or warn and return {} if none apply."""
    added_columns = [column for column in lookup_file.columns if not roster.tables[0].find_column(column)]
    address_columns = (
        _find_address_columns(lookup_file, lookup_file.find_columns("counsellor"))
        or _find_address_columns(lookup_file, added_columns)[:1]
    )
    shared_columns = [
        column
        for column in lookup_file.columns
        if column not in added_columns and not is_kind(column, "no_feature")
    ]
    coverage = {
        column: roster.get_cells(column).isin(lookup_file.get_distinct_values(column)).mean()
        for column in shared_columns
    }
    # Prefer the column with the most distinct values: a class rather than its faculty.
    join_column = max(
        filter(coverage.get, shared_columns),
        key=lambda column: len(lookup_file.get_distinct_values(column)),
        default=None,
    )
    roster_column = None
    if not join_column and (student := roster.find_column("student")):
        # The sheet may have the students' ids under another name.
        coverage = {
            column: roster.get_cells(student).isin(lookup_file.get_distinct_values(column)).mean()
            for column in lookup_file.columns
        }
        join_column = max(filter(coverage.get, coverage), key=coverage.__getitem__, default=None)
        roster_column = student
    if not (join_column and address_columns and set(address_columns) <= set(added_columns)):
        draft.warnings.append(
            f"{lookup_file} seems to list counsellors, but is not used. It needs their email addresses in a "
            f"column that {roster} lacks, and a column (such as the class) with the name and values of "
            "one there."
        )
        return {}
    draft.inferences.append(
        f"{lookup_file} gives the counsellors of {coverage[join_column]:.0%} of the students, "
        f"by '{join_column}'."
    )
    return {
        "counsellor": address_columns,
        "join": [{**draft.get_file_settings(lookup_file), "on": join_column, "matches": roster_column}],
    }


def _find_address_columns(input_file: InputFile, columns: Iterable[str]) -> list[str]:
    return [
        column for column in columns if input_file.get_distinct_values(column).str.contains("@").mean() > 0.5
    ]
