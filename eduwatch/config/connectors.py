"""`[connectors.NAME]`, and the columns of the tables that a connector yields."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from eduwatch.config.field_types import Seconds
from eduwatch.config.loader import Section
from eduwatch.config.source_kinds import SOURCE_KINDS

DEFAULT_CONNECTOR_TIMEOUT = 1800


class ConnectorSettings(Section):
    """`[connectors.NAME]`: a connector plugin with its parameters."""

    plugin: str
    params: dict[str, Any] = {}
    timeout: Seconds = DEFAULT_CONNECTOR_TIMEOUT


class ConnectorTable(NamedTuple):
    """The columns of one table. `column_by_key` maps each settings key to the column that it defaults to."""

    column_by_key: Mapping[str, str]
    required_columns: tuple[str, ...]


def _describe_kind(kind: str, *required_columns: str) -> ConnectorTable:
    return ConnectorTable(
        {key: key for key in (*required_columns, *SOURCE_KINDS[kind].column_keys)}, required_columns
    )


CONNECTOR_TABLES: Mapping[str, ConnectorTable] = {
    "roster": ConnectorTable(
        {key: key for key in ("student", "name", "cohort", "starts", "ends", "left")}
        | {"counsellor": "teacher"},
        ("student",),
    ),
    "enrolments": _describe_kind("enrolments", "student", "course"),
    "activity": _describe_kind("activity", "student", "time"),
    "attendance": _describe_kind("attendance", "student", "time", "status"),
    "assignments": _describe_kind("assignments", "item"),
    "coursework": _describe_kind("coursework", "student", "item"),
    "transcript": _describe_kind("transcript", "student", "course", "mark"),
}


def add_connector_defaults(raw_settings: Any, table: object, **defaults: object) -> Any:
    """If `raw_settings` name a connector, add `defaults` and the columns of `table` for their unset keys."""
    if not (isinstance(raw_settings, dict) and raw_settings.get("connector")):
        return raw_settings
    if not isinstance(table, str) or table not in CONNECTOR_TABLES:
        raise ValueError(f"`connector` needs `kind`; set it to one of {', '.join(SOURCE_KINDS)}.")
    return {**CONNECTOR_TABLES[table].column_by_key, **defaults, **raw_settings}
