"""Group input files, and detect their layouts and the roles of their columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from eduwatch.conditions import literal, quote_name
from eduwatch.config.source_kinds import SOURCE_KINDS
from eduwatch.formatting import normalize_name
from eduwatch.init.heuristics import (
    LAYOUTS,
    UNKNOWN_LAYOUT,
    WORDS,
    Layout,
    filter_names,
    is_kind,
    split_identifier,
)
from eduwatch.init.path_patterns import find_common_pattern
from eduwatch.readers.cells import MISSING_MARKERS
from eduwatch.readers.numbers import is_number
from eduwatch.readers.reader import TextTable
from eduwatch.source_data.file_names import DATE_OR_MONTH_STAMP, DATE_STAMP
from eduwatch.source_data.kinds.attendance import classify_statuses

DATED_ROLES = ("time", "starts", "ends", "left", "due", "submitted")
_MAX_CONDITION_VALUES = 500
_MAX_STATUSES = 50
_DATE_PATTERN = r"\d{1,4}[-/.年 ]\w{1,9}[-/.月]|\d{4}\D|\w.*\d{4}|(19|20)\d{6}|[34]\d{4}(\.\d+)?$|1\d{9}"


@dataclass(frozen=True)
class InputFile:
    """One file, or several of one layout. `student` is the id column from --student, if any."""

    files: Sequence[Path]
    tables: Sequence[TextTable]
    path: str
    student: str | None = None
    name: str = ""
    layout: Layout = UNKNOWN_LAYOUT
    _cells: dict[str, "pd.Series[str]"] = field(default_factory=dict, init=False, repr=False, compare=False)
    _distinct_values: dict[str, "pd.Series[str]"] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def detect_layout(self) -> "InputFile":
        """Return a copy with the first matching layout, or this object if none matches."""
        candidates = (replace(self, name=name, layout=layout) for name, layout in LAYOUTS.items())
        return next((input_file for input_file in candidates if input_file._matches_layout()), self)

    def __str__(self) -> str:
        return self.files[0].name + (f" and {len(self.files) - 1} more" if len(self.files) > 1 else "")

    @cached_property
    def columns(self) -> list[str]:
        """The non-empty columns that occur exactly once in every file."""
        first = self.tables[0]
        shared = [
            name for name in first.frame.columns if all(table.find_column(name) for table in self.tables)
        ]
        unique = [name for name in shared if name not in self.duplicate_columns]
        return [name for name in unique if any(_has_values(table.get_column(name)) for table in self.tables)]

    @cached_property
    def duplicate_columns(self) -> list[str]:
        """The names shared by several columns, which no setting can refer to."""
        normalized = {name for table in self.tables for name in table.parse_state.duplicate_columns}
        return [name for name in self.tables[0].frame.columns if normalize_name(name) in normalized]

    @property
    def stamp_pattern(self) -> re.Pattern[str]:
        """The pattern of the date in a file name. Only a reference sheet is also versioned by month."""
        kind = self.layout.kind
        return DATE_OR_MONTH_STAMP if kind and SOURCE_KINDS[kind].is_reference else DATE_STAMP

    def get_cells(self, column: str) -> "pd.Series[str]":
        """Return the cells of `column`, concatenated over all files."""
        if column not in self._cells:
            self._cells[column] = pd.concat(
                [table.get_column(column) for table in self.tables], ignore_index=True
            )
        return self._cells[column]

    def get_distinct_values(self, column: str) -> "pd.Series[str]":
        """Return the distinct non-missing values of `column`."""
        if column not in self._distinct_values:
            values = self.get_cells(column).dropna().drop_duplicates()
            self._distinct_values[column] = values[~values.str.lower().isin(MISSING_MARKERS)]
        return self._distinct_values[column]

    def find_columns(self, role: str) -> list[str]:
        """Return the candidate columns for `role`, the most likely first."""
        matches = filter_names(self.layout.columns.get(role) or WORDS["columns"].get(role, []), self.columns)
        if role in DATED_ROLES:
            return [
                name
                for name in matches
                if self.get_distinct_values(name).head(50).str.match(_DATE_PATTERN).mean() > 0.5
            ]
        if role == "status":
            return list(filter(self._contains_statuses, matches))
        if role == "instructor":  # Only an email address lets an instructor sign in.
            return sorted(
                matches, key=lambda name: not self.get_distinct_values(name).str.contains("@").any()
            )
        if role in ("count", "max_points", "weight"):
            return [name for name in matches if is_number(self.get_distinct_values(name)).all()]
        if role == "student":  # A column `Student` more often holds names than ids.
            explicit = [
                name for name in self.columns if normalize_name(name) == normalize_name(self.student or "")
            ]
            return explicit or [
                name for name in matches if self.layout.student_pattern or self._contains_ids(name)
            ]
        return matches

    def find_column(self, role: str) -> str | None:
        """Return the most likely column for `role`, or None."""
        if role == "course" and "{course}" in self.path:
            return "course"
        return next(iter(self.find_columns(role)), None)

    def get_ids(self, column: str) -> "pd.Series[str]":
        """Return the distinct ids in `column`, after applying the layout's `student_pattern`."""
        values, pattern = self.get_distinct_values(column), self.layout.student_pattern
        return values.str.extract(pattern)[0].dropna().drop_duplicates() if pattern else values

    def is_unique_by(self, *columns: str) -> bool:
        """Return whether `columns` identify the rows of each file, tolerating 2% duplicates."""
        file_indices = np.repeat(np.arange(len(self.tables)), [len(table.frame) for table in self.tables])
        frame = pd.DataFrame(dict(enumerate(map(self.get_cells, columns))) | {"file": file_indices}).dropna()
        is_duplicate = frame.duplicated().groupby(frame["file"])
        # A roster may list a few students twice.
        return bool((is_duplicate.sum() <= is_duplicate.size() // 50).all())

    def get_condition(self, role: str) -> str | None:
        """Return the condition that selects the rows described by the layout's `cells[role]`, or None."""
        cell_pattern = self.layout.cells.get(role)
        for column in filter_names([cell_pattern.column], self.columns) if cell_pattern else ():
            values = self.get_distinct_values(column)
            if (
                cell_pattern
                and len(values) <= _MAX_CONDITION_VALUES
                and (condition := _build_condition(column, values, cell_pattern.value))
            ):
                return condition
        return None

    def find_protected_columns(self) -> list[str]:
        """Return the protected columns, excluding gradebook items such as "The Age of Empires"."""
        exempt_columns = {*self.find_item_columns(), *self.find_columns("identifier")}
        return [name for name in self.columns if is_kind(name, "protected") and name not in exempt_columns]

    @cached_property
    def item_cells(self) -> list["pd.Series[str]"]:
        """The non-empty item columns of a gradebook, file by file: each course has its own items."""
        pattern = self.find_unpivot_pattern()
        columns = (
            table.frame[name]
            for table in self.tables
            for name in table.frame.columns
            if pattern and re.search(pattern, name, re.IGNORECASE)
        )
        return [cells for cells in columns if _has_values(cells)]

    def find_item_columns(self) -> list[str]:
        """Return the distinct headers of `item_cells`."""
        return list(dict.fromkeys(str(cells.name) for cells in self.item_cells))

    def is_named(self, kind: str | None) -> bool:
        """Return whether the file's name or a header matches `kind` in words.toml. True for None."""
        return not kind or any(
            is_kind(name, kind) for name in [self.files[0].stem, *self.tables[0].frame.columns]
        )

    def find_unpivot_pattern(self) -> str | None:
        """Return the layout's first `unpivot` pattern that matches a header, or None."""
        return next(filter(self._has_header, self.layout.unpivot), None)

    def _matches_layout(self) -> bool:
        layout = self.layout
        return (
            all(map(self._has_header, layout.headers))
            and self.is_named(layout.named)
            and all(self.find_column(role) or self.get_condition(role) for role in layout.needs)
            and not any(map(self.find_column, layout.lacks))
            and not (layout.repeats and self.is_unique_by(str(self.find_column("student"))))
        )

    def _contains_statuses(self, column: str) -> bool:
        """Return whether `column` has attendance statuses. Mark or Code may hold grades instead."""
        values = self.get_distinct_values(column)
        if split_identifier(column) in ("mark", "code"):
            return bool(values.isin(["/", "\\"]).any())
        statuses = classify_statuses(values.head(_MAX_STATUSES + 1))
        known_count = len(list(filter(None, statuses)))
        return len(values) <= _MAX_STATUSES and ("absent" in statuses or 2 * known_count > len(values))

    def _has_header(self, pattern: str) -> bool:
        return any(re.search(pattern, name, re.IGNORECASE) for name in self.tables[0].frame.columns)

    def _contains_ids(self, column: str) -> bool:
        return bool(self.get_distinct_values(column).head(200).str.contains(r"^[!-~]+$|\d").mean() > 0.9)


def group_input_files(input_files: Sequence[InputFile], workspace_directory: Path) -> list[InputFile]:
    """Merge `input_files` of one layout wherever a path pattern matches them and no other file."""
    groups: dict[object, list[InputFile]] = {}
    for input_file in input_files:
        headers = (
            ()
            if input_file.layout.headers
            else frozenset(map(normalize_name, input_file.tables[0].frame.columns))
        )
        groups.setdefault((input_file.name, input_file.files[0].parent.resolve(), headers), []).append(
            input_file
        )
    return [
        input_file for group in groups.values() for input_file in _merge_group(group, workspace_directory)
    ]


def _merge_group(group: Sequence[InputFile], workspace_directory: Path) -> Sequence[InputFile]:
    first, files = group[0], [input_file.files[0] for input_file in group]
    is_cumulative = first.layout.key or "time" in first.layout.needs
    placeholder = "*" if is_cumulative else "{course}" if first.layout.headers else "{part}"
    path = find_common_pattern(files, workspace_directory, placeholder, first.stamp_pattern)
    return (
        [replace(first, files=files, tables=[member.tables[0] for member in group], path=path)]
        if path
        else group
    )


def _has_values(values: "pd.Series[str]") -> bool:
    texts = pa.array(values).drop_null().unique()
    return any(text.as_py().lower() not in MISSING_MARKERS for text in texts)


def _build_condition(column: str, values: "pd.Series[str]", pattern: str) -> str | None:
    """Return a condition on `column` that selects the `values` matching `pattern`, or None."""
    matches = [match for text in values if (match := re.search(pattern, text, re.IGNORECASE))]
    literals = [literal(value) for value in sorted({match[0] for match in matches})]
    if not matches:
        return None
    if all(match[0] == match.string for match in matches):
        return f"{quote_name(column)} IN ({', '.join(literals)})"
    disjunction = " OR ".join(f"{quote_name(column)} CONTAINS {value}" for value in literals)
    return f"({disjunction})" if len(literals) > 1 else disjunction
