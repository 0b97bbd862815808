"""Storage names of columns and lookup sheets, and the identifiers by which rows refer to students."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eduwatch.config.roster import ROSTER, JoinSettings
from eduwatch.config.settings import Settings
from eduwatch.config.sources import SourceSettings
from eduwatch.formatting import normalize_name
from eduwatch.store.audit_log import compact_json
from eduwatch.store.columns import DictionaryColumn
from eduwatch.store.imports import ImportRecord

# Names of the in-memory columns that hold a row's student identifier and an enrolment's cohort.
STUDENT_COLUMN = "_who"
COHORT_COLUMN = "_cohort"
# In place of an id: a Markdown fence or rule, or the cell of a row that gives each column's unit or type.
_ARTIFACT_PATTERN = r"(?i)^(```.*|~~~.*|:?-{3,}:?|[(\[（]\D*[)\]）]|units?|text|string|单位|文本)$"


def to_storage_name(column: str) -> str:
    """Return the stored name of `column`: independent of case and spacing, and never a reserved name."""
    name = normalize_name(column).replace("\0", "")
    return (
        f"{name}_" if name in ("_day", "_import", "_row", "_second", STUDENT_COLUMN, COHORT_COLUMN) else name
    )


def get_lookup_name(join: JoinSettings) -> str:
    """Return the source name under which the lookup sheet of `join` is stored."""
    return f"{ROSTER}:{join.path}" + (f":{join.sheet}" if join.sheet else "")


def is_lookup(name: str) -> bool:
    """Return whether the source `name` is a lookup sheet of the roster."""
    return name.startswith(f"{ROSTER}:")


def get_all_sources(settings: Settings) -> dict[str, SourceSettings]:
    """Return the lookup sheets, the roster and the sources in `settings` by name, in import order."""
    roster = settings.roster
    format_settings = roster.model_dump(include={"time_format", "decimal", "values"})
    lookups = {
        get_lookup_name(join): SourceSettings.model_construct(
            **format_settings, **join.model_dump(exclude={"on"}), student=join.on, complete=True
        )
        for join in roster.join
    }
    file_settings = roster.model_dump(include={"path", "connector", "student", "sheet", "encoding"})
    return {
        **lookups,
        ROSTER: SourceSettings.model_construct(**format_settings, **file_settings, complete=True),
        **settings.sources,
    }


def get_time_settings_key(source: SourceSettings, timezone: str) -> str:
    """Serialize the time settings of `source` and `timezone`. A change repartitions the stored rows."""
    return compact_json([to_storage_name(source.time), source.time_format, timezone]) if source.time else ""


class Identity(NamedTuple):
    """How a source's rows identify a student.

    The identifier is the joined `columns`, narrowed by the regular expression `pattern`. It is a student id,
    or a value of the roster column `matches` if that is set. Several such columns are separated by NUL.
    """

    columns: Sequence[str]
    pattern: str | None = None
    matches: str | None = None

    @classmethod
    def from_settings(cls, name: str, source: SourceSettings, settings: Settings) -> Self:
        """Return the identity that `settings` configure for `source`, which is called `name`."""
        roster_id_columns = "+".join(map(to_storage_name, settings.roster.student))
        columns = tuple(map(to_storage_name, source.student))
        matches = "\0".join(map(to_storage_name, source.matches))
        if is_lookup(name):
            matches = "+".join(map(to_storage_name, source.matches or source.student))
        return cls(columns, source.student_pattern, None if matches in ("", roster_id_columns) else matches)

    @classmethod
    def from_import(cls, import_record: ImportRecord) -> Self:
        """Return the identity that was stored with `import_record`."""
        columns, pattern, matches = json.loads(import_record.identity)
        return cls(tuple(columns), pattern, matches)

    def extract_identifiers(self, columns: Mapping[str, DictionaryColumn]) -> DictionaryColumn:
        """Return each row's identifier from `columns`, or null if it has none."""
        if not self.columns:  # The rows of an assignments table name no student, and all are kept.
            return DictionaryColumn.from_constant(
                "", max((len(each.codes) for each in columns.values()), default=0)
            )
        identifiers = join_columns([columns[name] for name in self.columns])
        is_artifact = pc.match_substring_regex(identifiers.dictionary, _ARTIFACT_PATTERN)
        if pc.any(is_artifact).as_py():
            identifiers = identifiers.replace_dictionary(
                pc.if_else(is_artifact, None, identifiers.dictionary)
            )
        if self.pattern:
            regex_matches = (
                text and re.search(self.pattern, text) for text in identifiers.dictionary.to_pylist()
            )
            identifiers = identifiers.replace_dictionary(
                [(match[match.lastindex or 0] or None) if match else None for match in regex_matches]
            )
        return fold_case(identifiers) if self.matches else identifiers

    def get_erasure_key(self, identifier: str, *day_ordinal: int) -> str:
        """Return the key that records `identifier` as erased, optionally on `day_ordinal` only.

        An alternate id is qualified, since it may equal another student's id or be reassigned later.
        """
        return compact_json([self.matches, identifier, *day_ordinal]) if self.matches else identifier


def normalize_id(student: str) -> str:
    """Return the id `student` in lower case and without the leading zeros that a spreadsheet drops."""
    return student.lower().lstrip("0") or student


def join_columns(
    columns: Sequence[DictionaryColumn], separator: str = "-", null_handling: str = "emit_null"
) -> DictionaryColumn:
    """Concatenate `columns` row by row with `separator`.

    A null cell makes the result null, unless `null_handling` is "skip" or "replace".
    """
    if len(columns) == 1:
        return columns[0]
    cells = [column.to_arrow() for column in columns]
    if null_handling == "skip":  # Arrow's null_handling="skip" drops the rows in which every cell is null.
        texts = pd.Series(join_columns(columns, "\0", "replace").to_arrow(), dtype="str")
        return DictionaryColumn.from_values(
            texts.str.strip("\0").str.replace("\0+", separator, regex=True).replace("", None)
        )
    separator_scalar = pa.scalar(separator, pa.large_string())
    return DictionaryColumn.from_values(
        pc.binary_join_element_wise(*cells, separator_scalar, null_handling=null_handling)
    )


def split_match_columns(matches: str) -> list[str]:
    """Return the stored names of the roster columns in `matches`, a field of `Identity`."""
    return matches.split("\0")


def extract_alternate_ids(columns: Mapping[str, DictionaryColumn], matches: str) -> DictionaryColumn:
    """Return each roster row's value of `matches` in lower case. Several `columns` are joined by spaces."""
    return fold_case(join_columns([columns[name] for name in split_match_columns(matches)], " "))


def fold_case(column: DictionaryColumn) -> DictionaryColumn:
    """Return `column` in lower case, so that addresses and logins match case-insensitively."""
    return column.replace_dictionary(pc.utf8_lower(column.dictionary))
