"""Infer a source from each input file: its student column, features and starter rules."""

import re
from collections.abc import Iterator, Sequence
from string import Template

from eduwatch.conditions import quote_name
from eduwatch.init.columns import add_column_features, add_mark_values, is_numeric_column, read_times
from eduwatch.init.draft import Draft, SettingsTable, format_name_list, make_unique_name
from eduwatch.init.heuristics import MEASURES, UNKNOWN_LAYOUT, FeatureTemplate, split_identifier
from eduwatch.init.identifiers import infer_student_settings
from eduwatch.init.input_files import InputFile
from eduwatch.init.roster import DetectedRoster
from eduwatch.init.source_kinds import infer_capabilities, map_columns
from eduwatch_rules import load_starter_rules

_NUMBER_ROLES = ("amount", "percentage", "overall", "resit")


def add_source(draft: Draft, input_file: InputFile, roster: DetectedRoster) -> None:
    """Add `input_file` to `draft` as a source. Raise `Problem` if none of its ids is in `roster`."""
    has_students = input_file.layout.kind != "assignments"
    student_settings = infer_student_settings(draft, input_file, roster) if has_students else {}
    name = _register_source_name(draft, input_file)
    settings: SettingsTable = {
        "kind": None,
        **draft.get_file_settings(input_file),
        **student_settings,
        **map_columns(input_file),
        "unpivot": input_file.find_unpivot_pattern(),
        "where": _build_where(input_file),
    }
    if input_file.layout is UNKNOWN_LAYOUT and input_file.is_unique_by(student_settings["student"]):
        add_column_features(
            draft,
            input_file,
            name,
            settings,
            [student_settings["student"], *input_file.find_columns("outcome")],
        )
    else:
        _add_aggregate_features(draft, input_file, name, settings, roster.sources)
    # Exports whose names differ by their date are versions of one sheet.
    if (
        input_file.stamp_pattern.search(input_file.files[0].name)
        and "*" in input_file.path
        and not (settings.get("time") or settings.get("key"))
    ):
        settings["complete"] = True
    comment = f"{input_file.layout.title[0].upper()}{input_file.layout.title[1:]}."
    if settings.get("key"):
        comment += " Of a student's rows with the same `key`, the last counts."
    draft.add_table(f"sources.{name}", comment, settings)


def _register_source_name(draft: Draft, input_file: InputFile) -> str:
    words = re.findall("[a-z]+", split_identifier(input_file.files[0].stem))
    draft.sources.append(
        make_unique_name(input_file.name or "_".join(words)[:40] or "rows", [*draft.sources, "roster"])
    )
    return draft.sources[-1]


def _build_where(input_file: InputFile) -> str | None:
    """Return the first of the layout's `where` conditions whose roles `input_file` has."""
    for template in map(Template, input_file.layout.where):
        columns = {role: input_file.find_column(role) for role in template.get_identifiers()}
        if all(columns.values()):
            return template.substitute({role: quote_name(str(column)) for role, column in columns.items()})
    return None


def _add_aggregate_features(
    draft: Draft, input_file: InputFile, name: str, settings: SettingsTable, other_files: Sequence[InputFile]
) -> None:
    if time_column := _find_time_column(input_file):
        settings["time"] = time_column
        draft.last_dates.append(read_times(draft, input_file, time_column, settings).max().date())
    for key in settings.keys() & {"due", "submitted", "starts", "ends"}:
        read_times(draft, input_file, settings[key], settings)
    if "item" not in settings and input_file.layout.kind != "transcript":
        settings["key"] = [
            column for role in input_file.layout.key if (column := input_file.find_column(role))
        ]
    capabilities = infer_capabilities(draft, input_file, settings, other_files)
    has_meaning = time_column or input_file.layout is not UNKNOWN_LAYOUT
    for template in select_templates(input_file, capabilities) if has_meaning else ():
        columns = _find_numeric_role_columns(input_file, template)
        if non_numeric := [column for column in columns if not is_numeric_column(input_file, column)]:
            draft.warnings.append(
                f"{format_name_list(non_numeric)} in {input_file} holds words, not numbers, and is not used; "
                "give them numbers in the source's `values`, and see rules/spare/ for the features to add."
            )
        else:
            apply_template(draft, input_file, template, name)
            add_mark_values(draft, input_file, columns, settings)
    if input_file.layout is UNKNOWN_LAYOUT:
        draft.warnings.append(
            f"What do the rows of {input_file} tell? Nothing alerts on the source '{name}' yet."
        )


def _find_time_column(input_file: InputFile) -> str | None:
    """Return the timestamp column, which must have no missing cell unless the layout requires it."""
    if "time" in input_file.layout.needs:
        return input_file.find_column("time")
    if input_file.layout.headers or input_file.layout.kind in ("assignments", "enrolments"):
        return None
    deadline_columns = input_file.find_columns("due")
    columns = [
        name
        for role in ("time", "submitted")
        for name in input_file.find_columns(role)
        if name not in deadline_columns
    ]
    return next((column for column in columns if input_file.get_cells(column).notna().all()), None)


def _get_required_roles(template: FeatureTemplate) -> set[str]:
    texts = (str(value) for feature in template.features.values() for value in feature.values())
    return {*template.needs, *(role for text in texts for role in Template(text).get_identifiers())}


def _find_numeric_role_columns(input_file: InputFile, template: FeatureTemplate) -> list[str]:
    return [
        column
        for role in _NUMBER_ROLES
        if role in _get_required_roles(template) and (column := input_file.find_column(role))
    ]


def select_templates(input_file: InputFile, capabilities: set[str]) -> Iterator[FeatureTemplate]:
    """Yield the templates of the layout and its kind whose needs `input_file` and `capabilities` meet."""
    layout = input_file.layout
    applied: set[str | None] = set()
    for name, template in MEASURES.items():
        if not (template.kind == layout.kind if template.kind else name in layout.measures):
            continue
        if (
            template.instead in applied
            or not input_file.is_named(template.named)
            or not all(
                role in capabilities or input_file.find_column(role) or input_file.get_condition(role)
                for role in _get_required_roles(template)
            )
        ):
            continue
        applied.add(template.instead or name)
        yield template


def apply_template(draft: Draft, input_file: InputFile, template: FeatureTemplate, source: str) -> None:
    """Add the features and rules of `template` to `draft`, reading from `source`."""
    roles = _get_required_roles(template) - set(template.needs)
    columns = {role: column for role in roles if (column := input_file.find_column(role))}
    expressions = {role: input_file.get_condition(role) or quote_name(columns[role]) for role in roles}
    # A second source of the same kind gets its own features, and its own copy of the rules.
    suffix = f"_{source}" if draft.features.keys() & template.features.keys() or not input_file.name else ""
    names = "|".join([*template.features, *template.rules])

    def add_suffix(text: str) -> str:
        """Append `suffix` to the feature and rule names used as identifiers in `text`, not as prose."""
        name_end = r'(?=[])}"]|\.\w| [=<>/*+-]| (?:IN|IS|AND|OR) |$)'
        return re.sub(rf"\b({names})(_rank)?{name_end}", rf"\1{suffix}\2", text)

    for name, definition in template.features.items():
        feature = {key: value for key, value in definition.items() if key not in ("rank", "en", "zh")}
        for key, texts in (("column", columns), ("where", expressions)):
            feature |= {key: Template(feature[key]).substitute(texts)} if key in feature else {}
        origin = (
            {"formula": add_suffix(feature.pop("formula"))} if "formula" in feature else {"source": source}
        )
        label = definition[draft.language] + (f" ({input_file.files[0].stem})" if suffix else "")
        draft.features[name + suffix] = {**origin, **feature, "label": label}
        if definition.get("rank"):
            rank = {"formula": name + suffix, "relative": True, "concern": feature["concern"], "label": label}
            draft.features[f"{name}{suffix}_rank"] = rank | {"auxiliary": feature.get("auxiliary")}
    rule_texts = load_starter_rules(draft.language, has_course=bool(input_file.find_column("course")))
    for rule in template.rules:
        draft.files[f"rules/{rule}{suffix}.toml"] = add_suffix(rule_texts[rule])
