"""Map an input file's columns to the keys of its source kind, and infer what its values can show."""

from collections.abc import Sequence

import pandas as pd

from eduwatch.config.source_kinds import SOURCE_KINDS
from eduwatch.init.draft import Draft, SettingsTable, format_name_list
from eduwatch.init.heuristics import WORDS
from eduwatch.init.input_files import InputFile
from eduwatch.source_data.kinds.attendance import classify_statuses, lists_presences
from eduwatch.source_data.kinds.marks import parse_marks
from eduwatch.source_data.unpivot import extract_item_titles
from eduwatch.store.columns import DictionaryColumn

DEFAULT_PASS_MARK = 60
# Marks from 0 to 100 are taken as percentages if this share of them exceeds 50.
MIN_HIGH_MARK_SHARE = 0.25

_STATUS_DESCRIPTIONS = {
    "present": "attended",
    "partial": "half attended",
    "absent": "missed",
    "excused": "excused, and not counted",
    "ignored": "no session",
}


def map_columns(input_file: InputFile) -> SettingsTable:
    """Return `kind` and the column for each of its keys that `input_file` has; {} if it has no kind."""
    kind = input_file.layout.kind
    if kind is None:
        return {}
    # A gradebook's other columns are items, and its overall mark is no item's.
    keys = ("course", "section") if input_file.layout.unpivot else SOURCE_KINDS[kind].column_keys
    settings: SettingsTable = {key: column for key in keys if (column := input_file.find_column(key))}
    if kind == "transcript" and (year := input_file.find_column("year")):
        settings["term"] = [year, settings["term"]] if "term" in settings else year
    return {"kind": kind, **settings}


def infer_capabilities(
    draft: Draft, input_file: InputFile, settings: SettingsTable, other_files: Sequence[InputFile]
) -> set[str]:
    """Return what the source can show, which measures.toml lists under `needs`. Add to its `settings`."""
    capabilities = set[str]()
    if "course" in settings and "student" in settings and _has_several_courses(input_file, settings):
        capabilities.add("several_courses")
    match input_file.layout.kind:
        case "attendance":
            capabilities |= _describe_statuses(draft, input_file, settings)
        case "coursework":
            capabilities |= _inspect_coursework(draft, input_file, settings, other_files)
        case "transcript":
            capabilities |= _inspect_transcript(draft, input_file, settings)
    return capabilities


def _has_several_courses(input_file: InputFile, settings: SettingsTable) -> bool:
    if "{course}" in input_file.path:
        return len(input_file.files) > 1
    courses = input_file.get_cells(settings["course"])
    return bool(courses.groupby(input_file.get_cells(settings["student"])).nunique().max() > 1)


def _describe_statuses(draft: Draft, input_file: InputFile, settings: SettingsTable) -> set[str]:
    """Report how each status of `input_file` counts, and return "presences" if it lists any."""
    texts = input_file.get_distinct_values(settings["status"]).tolist() if "status" in settings else []
    statuses = dict(zip(texts, classify_statuses(texts), strict=True))
    descriptions = [
        f"{format_name_list(words, len(words))}: {description}"
        for status, description in _STATUS_DESCRIPTIONS.items()
        if (words := [text for text in texts if statuses[text] == status])
    ]
    if descriptions:
        draft.inferences.append(f"In {input_file}, {'; '.join(descriptions)}.")
    if unknown := [text for text in texts if statuses[text] is None]:
        draft.warnings.append(
            f"{input_file} has the unknown statuses {format_name_list(unknown, 20)}, which are not counted; "
            'add them to its source, as in statuses = { present = ["Here"] }.'
        )
    if lists_presences(texts):
        return {"presences"}
    draft.inferences.append(
        f"{input_file} lists no attended classes, so absences are counted, with no share."
    )
    return set()


def _inspect_coursework(
    draft: Draft, input_file: InputFile, settings: SettingsTable, other_files: Sequence[InputFile]
) -> set[str]:
    tables = [other for other in other_files if other.layout.kind == "assignments"]
    is_gradebook = bool(input_file.layout.unpivot)
    capabilities = {"submissions"} if _records_submissions(input_file) else set()
    # A blank mark shows missing work less surely than a missing submission does.
    if is_gradebook or (
        "item" in settings and (capabilities or not any(map(_records_submissions, other_files)))
    ):
        capabilities.add("items")
        if "due" in settings or any(_shares_items(input_file, table) for table in tables):
            capabilities.add("deadlines")
    if any(table.find_column("weight") and _shares_items(input_file, table) for table in tables):
        capabilities.add("weights")
    if not (is_gradebook or "mark" in settings):
        return capabilities
    if is_gradebook or "item" in settings:
        capabilities.add("item_marks")
    mark_columns = input_file.item_cells if is_gradebook else [input_file.get_cells(settings["mark"])]
    marks = _read_marks(draft, input_file, mark_columns, settings)
    has_scale = (
        input_file.layout.has_max_points
        or any(table.parse_state.max_points for table in input_file.tables)
        or "max_points" in settings
        or marks.max_points.notna().any()
        or any(table.find_column("max_points") and _shares_items(input_file, table) for table in tables)
    )
    if not has_scale and not is_gradebook and _are_percentages(marks.mark):
        settings["max_points"], has_scale = 100, True
        draft.inferences.append(f"The marks in {input_file} are taken to be out of 100 (`max_points`).")
    if not has_scale and not input_file.find_column("overall"):
        draft.warnings.append(
            f"{input_file} does not say what its marks are out of, so none is called failing, and they are "
            "compared with classmates'. If you know, set `max_points`, and see rules/spare/."
        )
    return capabilities | {"scale" if has_scale else "marks"}


def _records_submissions(input_file: InputFile) -> bool:
    return (
        input_file.layout.kind == "coursework"
        and not input_file.layout.unpivot
        and bool(input_file.find_column("submitted") or not input_file.find_column("mark"))
    )


def _shares_items(input_file: InputFile, assignments: InputFile) -> bool:
    """Return whether `assignments` lists any item of `input_file`, or names it in a gradebook's header."""
    listed = set(assignments.get_distinct_values(str(assignments.find_column("item"))))
    if item_column := input_file.find_column("item"):
        return not listed.isdisjoint(input_file.get_distinct_values(item_column))
    return not listed.isdisjoint(extract_item_titles(pd.Series(input_file.find_item_columns(), dtype="str")))


def _inspect_transcript(draft: Draft, input_file: InputFile, settings: SettingsTable) -> set[str]:
    names = [settings["mark"], *input_file.find_columns("resit")[:1]]
    marks = _read_marks(draft, input_file, list(map(input_file.get_cells, names)), settings)
    if _are_percentages(marks.mark):
        settings["pass_mark"] = DEFAULT_PASS_MARK
        draft.inferences.append(f"In {input_file}, {DEFAULT_PASS_MARK} is taken as the `pass_mark`.")
        return {"passes", "pass_mark"}
    if marks.mark.notna().any():
        draft.warnings.append(
            f"The marks in {input_file} are not out of 100, so no number is called a fail; set `pass_mark`."
        )
    return {"passes"}


def _read_marks(
    draft: Draft, input_file: InputFile, columns: Sequence["pd.Series[str]"], settings: SettingsTable
) -> pd.DataFrame:
    """Parse the marks in `columns`. If any is a known grade word, add `values` for all to `settings`."""
    cells = pd.concat([pd.Series(dtype="str"), *columns], ignore_index=True)
    if cells.isin(WORDS["marks"]).any():
        settings["values"] = WORDS["marks"]
    # Only the magnitude matters here, so a comma before one or two digits is a decimal mark.
    cells = cells.str.replace(r"^(\d+),(\d\d?)\b", r"\1.\2", regex=True)
    marks = parse_marks(DictionaryColumn.from_values(cells), settings.get("values", {}))
    is_unknown = marks.has_entry & ~marks.is_excused & marks.mark.isna() & marks.passed.isna()
    if is_unknown.any():
        words = format_name_list(cells[is_unknown].unique().tolist())
        draft.warnings.append(f"{input_file} holds {words}, taken as missing marks; see `values`.")
    return marks


def _are_percentages(marks: pd.Series) -> bool:
    marks = marks.dropna()
    return bool(marks.between(0, 100).all() and (marks > 50).mean() >= MIN_HIGH_MARK_SHARE)
