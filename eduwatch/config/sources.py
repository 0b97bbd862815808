"""`[sources.NAME]`: where rows come from, how they are parsed and what their columns mean."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from eduwatch.conditions.type_checking import ColumnUse
from eduwatch.config.connectors import add_connector_defaults
from eduwatch.config.field_types import (
    Columns,
    Condition,
    Days,
    Glob,
    Names,
    Pattern,
    Seconds,
)
from eduwatch.config.loader import Section
from eduwatch.config.source_kinds import (
    KIND_KEYS,
    PLAIN_TABLE,
    SOURCE_KINDS,
    AttendanceStatus,
    SourceKind,
    SourceKindName,
)

DEFAULT_STALE_AFTER = 10


DEFAULT_QUERY_TIMEOUT = 600


class FileFormatSettings(Section):
    """Parsing options that override detection."""

    time_format: str | None = None
    decimal: Literal[".", ","] | None = None
    values: dict[str, float] = {}
    sheet: str | None = None
    encoding: str | None = None


class SourceSettings(FileFormatSettings):
    """`[sources.NAME]`: files, a database query or a connector that provide rows about students."""

    path: Glob | None = None
    connector: str | None = None
    url_env: str | None = None
    query: str | None = None
    timeout: Seconds = DEFAULT_QUERY_TIMEOUT
    student: Columns = []
    time: str | None = None
    key: Names = []
    complete: bool = False
    matches: Names = []
    student_pattern: Pattern | None = None
    unpivot: Pattern | None = None
    stale_after: Days | Literal["never"] | None = None
    where: Condition | None = None

    # `SOURCE_KINDS` says which of these keys belong to which kind.
    kind: SourceKindName | None = None
    course: str | None = None
    section: str | None = None
    session: str | None = None
    status: str | None = None
    count: str | None = None
    item: str | None = None
    title: str | None = None
    mark: str | None = None
    submitted: str | None = None
    due: str | None = None
    weight: str | None = None
    cohort: str | None = None
    instructor: str | None = None
    starts: str | None = None
    ends: str | None = None
    credits: str | None = None
    term: Names = []
    max_points: Annotated[float, Field(gt=0)] | str | None = None
    pass_mark: float | None = None
    statuses: dict[AttendanceStatus, Names] = {}

    @property
    def kind_spec(self) -> SourceKind:
        return SOURCE_KINDS[self.kind] if self.kind else PLAIN_TABLE

    @cached_property
    def column_mapping(self) -> dict[str, list[str]]:
        """The export's columns for each canonical column that is mapped. Only `term` can have several."""
        mapping = {"item": ["item"], "mark": ["value"]} if self.unpivot and self.kind == "coursework" else {}
        for key in self.kind_spec.column_keys:
            if (value := getattr(self, key)) and not isinstance(value, float):
                mapping[key] = [value] if isinstance(value, str) else value
        return mapping

    @property
    def canonical_columns(self) -> dict[str, ColumnUse]:
        """The columns that `kind` provides, with their types. They hide the export's of the same name."""
        kind = self.kind_spec
        return {**{key: kind.column_keys[key] for key in self.column_mapping}, **kind.added_columns}

    @property
    def interpreted_uses(self) -> list[tuple[str, ColumnUse]]:
        """The (column, use) pairs of the export that `kind` and `where` read."""
        uses = self.kind_spec.column_keys
        mapped = [(column, uses[key]) for key, columns in self.column_mapping.items() for column in columns]
        return [*mapped, *(self.where.uses.items() if self.where else ())]

    @property
    def interpreted_columns(self) -> list[str]:
        return [column for column, _ in self.interpreted_uses]

    @model_validator(mode="before")
    @classmethod
    def _add_connector_defaults(cls, raw_value: Any) -> Any:
        kind = raw_value.get("kind") if isinstance(raw_value, dict) else None
        return add_connector_defaults(raw_value, kind, complete=True)

    @model_validator(mode="after")
    def _check_kind_keys(self) -> Self:
        kind = self.kind_spec
        if bool(self.student) == (self.kind == "assignments"):
            raise ValueError(
                'kind = "assignments" lists items, not students; remove `student`.'
                if self.student
                else "`student` is missing; set it to the column that identifies each row's student."
            )
        for key in sorted((self.model_fields_set & KIND_KEYS) - {*kind.column_keys, *kind.option_keys}):
            kinds = [
                name
                for name, other in SOURCE_KINDS.items()
                if key in (*other.column_keys, *other.option_keys)
            ]
            raise ValueError(
                f"`{key}` needs `kind` to be {' or '.join(kinds)}; set `kind`, or remove `{key}`."
            )
        for key in (key for key in kind.required_keys if key not in self.column_mapping):
            raise ValueError(f'kind = "{self.kind}" needs `{key}`; set it to that column of the export.')
        return self

    @model_validator(mode="after")
    def _check_path_or_query(self) -> Self:
        if self.connector:
            if self.path or self.url_env or self.query or self.unpivot or not self.complete:
                raise ValueError(
                    "`connector` provides the rows; remove `path`, `url_env`, `query`, "
                    "`unpivot` and `complete`."
                )
        elif (bool(self.url_env), bool(self.query)) != (not self.path, not self.path):
            raise ValueError("rows come from files or a database; set `path`, or else `url_env` and `query`.")
        if self.url_env and not re.fullmatch(r"\w+", self.url_env):
            raise ValueError("`url_env` is not the URL; name the environment variable that holds it.")
        return self
