"""`[roster]` and `[outcome]`: who is enrolled, and how an enrolment ended."""

from typing import Any, Self

from pydantic import model_validator

from eduwatch.conditions.type_checking import ColumnUse
from eduwatch.config.connectors import add_connector_defaults
from eduwatch.config.field_types import Columns, Condition, Glob, Names
from eduwatch.config.loader import Section
from eduwatch.config.sources import FileFormatSettings

ROSTER = "roster"


class JoinSettings(Section):
    """`[[roster.join]]`: a file joined to the roster by the columns `on`."""

    path: Glob
    on: Columns
    matches: Names = []
    sheet: str | None = None
    encoding: str | None = None

    @property
    def roster_columns(self) -> list[str]:
        """The roster's columns that correspond to `on`."""
        return self.matches or self.on

    @model_validator(mode="after")
    def _check_matches(self) -> Self:
        if len(self.roster_columns) != len(self.on):
            raise ValueError("`matches` must name one roster column for each column in `on`.")
        return self


class RosterSettings(FileFormatSettings):
    """`[roster]`: the enrolment file and the roles of its columns."""

    path: Glob | None = None
    connector: str | None = None
    student: Columns
    name: Names = []
    counsellor: Names = []
    cohort: str | None = None
    starts: str | None = None
    ends: str | None = None
    left: str | None = None
    where: Condition | None = None
    protected: Names = []
    unit: str | None = None
    contact: Names = []
    join: list[JoinSettings] = []

    @model_validator(mode="before")
    @classmethod
    def _add_connector_defaults(cls, raw_value: Any) -> Any:
        if isinstance(raw_value, dict) and ("path" in raw_value) == bool(raw_value.get("connector")):
            if "path" in raw_value:
                raise ValueError("the roster comes from `path` or from `connector`; remove one.")
            if raw_value.keys() <= cls.model_fields.keys():  # A misspelt key has its own message.
                raise ValueError("the key 'path' is missing; add it.")
        return add_connector_defaults(raw_value, ROSTER)

    @property
    def key(self) -> list[str]:
        """The columns that uniquely identify an enrolment."""
        return [*self.student, *filter(None, [self.cohort])]

    @property
    def profile_columns(self) -> list[str]:
        """The columns that a student's page shows: `unit` and `contact`."""
        return [*filter(None, [self.unit]), *self.contact]


class OutcomeSettings(Section):
    """`[outcome]`: the condition that supervised models predict."""

    source: str = ROSTER
    label: str | None = None
    when: Condition
    known: Condition | None = None

    @property
    def uses(self) -> list[tuple[str, ColumnUse]]:
        """The (column, use) pairs of `when` and `known`."""
        return [use for condition in (self.when, self.known) if condition for use in condition.uses.items()]
