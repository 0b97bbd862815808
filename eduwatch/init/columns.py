"""Parse an input file's columns as the import will, and infer features from those without a role."""

import math
import re
from collections.abc import Collection, Iterable

import pandas as pd

from eduwatch.errors import Problem
from eduwatch.init.draft import Draft, SettingsTable, format_name_list, make_unique_name
from eduwatch.init.heuristics import WORDS, is_kind, split_identifier
from eduwatch.init.input_files import DATED_ROLES, InputFile
from eduwatch.readers.numbers import is_number
from eduwatch.readers.timestamps import is_day_first

MAX_FEATURES = 40
_MAX_CATEGORIES = 20
_NON_FEATURE_ROLES = (
    "identifier",
    "contact",
    "student",
    "name",
    "first_name",
    "last_name",
    "counsellor",
    "group",
    "cohort",
    "time",
)


class AmbiguousDateOrder(Problem):
    """Dates parse with either day or month first. Only --time-format can resolve it, so `init` stops."""


def read_times(
    draft: Draft, input_file: InputFile, column: str, settings: SettingsTable
) -> "pd.Series[pd.Timestamp]":
    """Parse `column` of `input_file` as timestamps, and record any `time_format` in `settings`."""
    time_format = _infer_time_format(input_file)
    try:
        times = pd.concat([table.read_times(column, draft.timezone) for table in input_file.tables])
    except Problem as problem:
        time_format = draft.time_format or time_format
        if not time_format:
            error = problem.with_context(suffix=" With init, the option is --time-format.")
            error_type = AmbiguousDateOrder if _parses_day_first(draft, input_file, column) else Problem
            raise error_type(str(error), terminal_message=error.terminal_message) from None
        settings["time_format"] = time_format
        return pd.concat(
            [table.read_times(column, draft.timezone, time_format) for table in input_file.tables]
        )
    # Recorded even if this file is unambiguous: the next may contain only days 1 to 12 of a month.
    settings["time_format"] = settings.get("time_format") or time_format
    return times


def _parses_day_first(draft: Draft, input_file: InputFile, column: str) -> bool:
    try:
        for table in input_file.tables:
            table.read_times(column, draft.timezone, "%d/%m/%Y")
    except Problem:
        return False
    return True


def _infer_time_format(input_file: InputFile) -> str | None:
    """Infer day/month order from all date columns: an end of 31/07 disambiguates a start of 01/09."""
    date_columns = {column for role in DATED_ROLES for column in input_file.find_columns(role)}
    orders = {
        is_day_first(table.get_column(name).dropna()) for name in date_columns for table in input_file.tables
    } - {None}
    return None if len(orders) != 1 else "%d/%m/%Y" if orders.pop() else "%m/%d/%Y"


def is_numeric_column(input_file: InputFile, column: str) -> bool:
    """Return whether most cells of `column` are numeric, with at most `_MAX_CATEGORIES` unknown values."""
    unknown_values, cells = _find_unknown_values(input_file, column), input_file.get_cells(column).dropna()
    return len(unknown_values) <= _MAX_CATEGORIES and bool(cells.isin(unknown_values).mean() < 0.5)


def add_mark_values(
    draft: Draft, input_file: InputFile, columns: Iterable[str], settings: SettingsTable
) -> None:
    """Add to `settings` a `values` mapping for the non-numeric marks in `columns`.

    All known marks are mapped if any occurs, because a later file may contain the others.
    """
    for column in columns:
        mark_values = (
            WORDS["marks"] if input_file.get_distinct_values(column).isin(WORDS["marks"]).any() else {}
        )
        unknown_values = _find_unknown_values(input_file, column)
        settings["values"] = (
            settings.get("values", {}) | mark_values | dict.fromkeys(unknown_values, math.nan)
        )
        if unknown_values:
            draft.warnings.append(
                f"'{column}' in {input_file} holds {format_name_list(unknown_values)}, "
                "taken as missing; see `values`."
            )


def _find_unknown_values(input_file: InputFile, column: str) -> list[str]:
    values = input_file.get_distinct_values(column)
    return [value for value in values[~is_number(values)] if value not in WORDS["marks"]]


def add_column_features(
    draft: Draft, input_file: InputFile, source: str, settings: SettingsTable, used_columns: Collection[str]
) -> None:
    """Add a feature of `source` for each academic column of `input_file` not in `used_columns`.

    Other columns become disabled features, since no word list can identify every sensitive one.
    `input_file` must have one row per student. `settings` is the source's table, and is updated.
    """
    skipped = {
        *used_columns,
        *(column for role in _NON_FEATURE_ROLES for column in input_file.find_columns(role)),
    }
    columns = [name for name in input_file.columns if name not in skipped and not is_kind(name, "no_feature")]
    columns = [column for column in columns if not is_kind(column, "protected")]
    candidates = {
        column: feature for column in columns if (feature := _infer_feature(input_file, column)) is not None
    }
    academic = list(filter(_is_academic, candidates))
    selected = sorted(academic, key=lambda column: "concern" not in candidates[column])[:MAX_FEATURES]
    for column, feature in candidates.items():
        name = split_identifier(column).replace(" ", "_")
        name = make_unique_name(
            name if name[:1].isalpha() else f"x_{name}",
            {*draft.features, *draft.disabled_features, "student", "cohort"},
        )
        label = column.replace("_", " ")
        definition = {"source": source, "column": column, **feature, "label": label[0].upper() + label[1:]}
        if column in selected:
            draft.features[name] = definition
        elif column not in academic:
            draft.disabled_features[name] = definition
    add_mark_values(
        draft, input_file, (column for column in selected if "type" not in candidates[column]), settings
    )
    for concern in ("low", "high"):
        if directed := [column for column in selected if candidates[column].get("concern") == concern]:
            draft.inferences.append(
                f"In {input_file}, a {concern} value is worrying in {format_name_list(directed)}."
            )
    if undirected := [column for column in selected if not candidates[column]]:
        draft.warnings.append(
            f"Which direction is worrying in {format_name_list(undirected)}? "
            "Set `concern` where you know; none is guessed."
        )
    if disabled := [column for column in candidates if column not in academic]:
        draft.warnings.append(
            f"In {input_file}, not recognised as academic, so commented out under [features]: "
            f"{format_name_list(disabled)}."
        )
    if unused := [column for column in columns if column not in (*selected, *disabled)]:
        draft.warnings.append(f"No feature was made of {format_name_list(unused)} in {input_file}.")


def _is_academic(column: str) -> bool:
    """Return whether `column` names an academic measure, and has no word outside that vocabulary."""
    measures, qualifiers = (WORDS["academic"][key].replace("\n", "") for key in ("measures", "qualifiers"))
    # Chinese has no spaces, so its words are split off by the vocabulary itself.
    spaced = re.sub(f"(?=[\u4e00-\u9fff])({measures}|{qualifiers})", r" \1 ", split_identifier(column))
    words = re.findall(r"\d+(?:st|nd|rd|th)\b|\bg[123]\b|\d+|[^\d\s]+", spaced)
    return any(re.fullmatch(measures, word) for word in words) and all(
        re.fullmatch(f"{measures}|{qualifiers}", word) for word in words
    )


def _infer_feature(input_file: InputFile, column: str) -> SettingsTable | None:
    """Return the feature settings for `column`, or None if it is constant or has too many categories."""
    values, concern = input_file.get_distinct_values(column), _infer_concern(column)
    is_coded = is_kind(column, "codes") and not concern and values.str.isdigit().all()
    if is_numeric_column(input_file, column) and not is_coded:
        return {"concern": concern} if concern else {} if len(values) > 1 else None
    is_categorical = 1 < len(values) <= min(_MAX_CATEGORIES, input_file.get_cells(column).count() / 2)
    return {"type": "category"} if is_categorical else None


def _infer_concern(column: str) -> str | None:
    if is_kind(column, "no_direction"):
        return None
    return next(
        (direction for direction in ("high", "low") if is_kind(column, f"{direction}_is_worrying")), None
    )
