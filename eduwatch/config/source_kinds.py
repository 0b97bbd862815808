"""The settings keys and canonical columns of each source kind. `source_data.kinds` computes the columns."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from eduwatch.conditions.type_checking import ColumnUse

SourceKindName = Literal["activity", "attendance", "coursework", "assignments", "enrolments", "transcript"]
AttendanceStatus = Literal["present", "partial", "absent", "excused", "ignored"]


class SourceKind(NamedTuple):
    """What a source's rows mean."""

    column_keys: Mapping[str, ColumnUse]
    """The keys that name columns of the export, and how an import validates those columns."""
    added_columns: Mapping[str, ColumnUse] = {}
    """The canonical columns that the kind computes, with their types."""
    option_keys: tuple[str, ...] = ()
    required_keys: tuple[str, ...] = ()
    is_event_log: bool = False
    """Whether each row stands alone. Such a source can go stale, and is read only within feature windows."""
    is_reference: bool = False
    """Whether the first version of an undated sheet also applies to earlier dates."""


SOURCE_KINDS: Mapping[str, SourceKind] = {
    "activity": SourceKind({"course": "text", "count": "number"}, {"count": "number"}, is_event_log=True),
    "attendance": SourceKind(
        {"course": "text", "session": "text", "status": "text"},
        {"attended": "number"},
        option_keys=("statuses",),
        is_event_log=True,
    ),
    "coursework": SourceKind(
        {
            "course": "text",
            "section": "text",
            "item": "text",
            "mark": "text",
            "max_points": "number",
            "submitted": "time",
            "status": "text",
            "due": "time",
        },
        {
            "course": "text",
            "section": "text",
            "item": "text",
            "title": "text",
            "state": "text",
            "due": "time",
            "mark": "number",
            "percent": "number",
            "relative_mark": "number",
            "mark_percentile": "number",
            "weight": "number",
            "weighted_mark": "number",
            "days_late": "number",
        },
    ),
    "assignments": SourceKind(
        {
            "course": "text",
            "cohort": "text",
            "item": "text",
            "title": "text",
            "due": "time",
            "max_points": "number",
            "weight": "number",
        },
        required_keys=("item",),
        is_reference=True,
    ),
    "enrolments": SourceKind(
        {"course": "text", "section": "text", "instructor": "text", "starts": "time", "ends": "time"},
        required_keys=("course",),
        is_reference=True,
    ),
    "transcript": SourceKind(
        {"course": "text", "term": "text", "credits": "number", "mark": "text"},
        {"mark": "number", "passed": "number"},
        option_keys=("pass_mark",),
        required_keys=("course", "mark"),
    ),
}
PLAIN_TABLE = SourceKind({}, is_event_log=True)
KIND_KEYS = {key for kind in SOURCE_KINDS.values() for key in (*kind.column_keys, *kind.option_keys)}
