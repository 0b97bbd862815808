"""Keep OneRoster's entities between reads, so that a delta can be applied to them.

What concerns a student is recovered from the stored tables, which erasure reaches. The cursor holds the rest.
"""

from collections.abc import Mapping
from datetime import date
from typing import Any

import pandas as pd

from eduwatch import ReadRequest
from eduwatch_plugins.connectors.oneroster.bundle import SCHEMAS, BundleFile, convert_types

Entities = dict[str, pd.DataFrame]  # By file name, with `sourcedId` and the columns of `SCHEMAS`.

# For each entity, the stored table that holds it, and the entity's name for each of that table's columns.
_STORED_COLUMNS = {
    "enrollments": (
        "enrolments",
        {
            "sourced_id": "sourcedId",
            "user_id": "userSourcedId",
            "class_id": "classSourcedId",
            "begin_date": "beginDate",
            "end_date": "endDate",
        },
    ),
    "lineItems": (
        "assignments",
        {
            "item": "sourcedId",
            "class_id": "classSourcedId",
            "title": "title",
            "due": "dueDate",
            "max_points": "resultValueMax",
        },
    ),
    "results": (
        "coursework",
        {
            "sourced_id": "sourcedId",
            "user_id": "studentSourcedId",
            "item": "lineItemSourcedId",
            "mark": "score",
            "status": "scoreStatus",
        },
    ),
}
_DELETED_STATUSES = ("tobedeleted", "inactive")  # OneRoster 1.0's `inactive` still occurs in exports.


def apply_files(entities: Entities, files: Mapping[str, BundleFile], as_of: date) -> Entities:
    """Return `entities` with one bundle's `files` applied on `as_of`. An absent file changes nothing."""
    files = dict(files)
    if "roles" in files:
        files["roles"] = _delete_inapplicable_roles(files["roles"], as_of)
    elif "users" in files and _has_role_column(users := files["users"]):
        files["roles"] = users._replace(rows=users.rows.assign(userSourcedId=users.rows.sourcedId))
    updated = dict(entities)
    for name, (rows, is_delta) in files.items():
        if is_delta:
            rows = pd.concat([entities[name], rows], ignore_index=True)
        rows = rows.drop_duplicates("sourcedId", keep="last")
        updated[name] = _select_columns(name, rows[~rows.status.isin(_DELETED_STATUSES)])
    return updated


def _has_role_column(users: BundleFile) -> bool:
    """Return whether `users` are of OneRoster 1.1, which has no roles.csv."""
    return bool(users.rows.role.notna().any())


def _delete_inapplicable_roles(file: BundleFile, as_of: date) -> BundleFile:
    """Mark as deleted the roles in `file` that ended by `as_of`, and the secondary roles of staff."""
    roles = file.rows
    is_student, has_ended = roles.role == "student", roles.endDate <= pd.Timestamp(as_of)
    # If every student's role has ended, the export is of a past year, and its students are all there are.
    if not file.is_delta and has_ended[is_student].all():
        has_ended[:] = False
    staff_ids = roles.userSourcedId[~is_student & (roles.roleType == "primary")]
    is_staff = (roles.roleType == "secondary") & roles.userSourcedId.isin(staff_ids)
    status = roles.status.mask(is_student & (has_ended | is_staff), "tobedeleted")
    return file._replace(rows=roles.assign(status=status))


def serialize_shared_entities(entities: Entities) -> dict[str, Any]:
    """Return the part of `entities` that concerns no student, as JSON: terms, classes and their teachers."""
    users, roles, enrollments = entities["users"], entities["roles"], entities["enrollments"]
    student_ids = roles.userSourcedId[roles.role == "student"]
    teaching = enrollments[(enrollments.role == "teacher") & ~enrollments.userSourcedId.isin(student_ids)]
    teacher_ids = pd.concat([teaching.userSourcedId, roles.userSourcedId[roles.role == "teacher"]])
    shared = {
        "users": users.loc[
            users.sourcedId.isin(teacher_ids) & ~users.sourcedId.isin(student_ids),
            ["sourcedId", "email", "enabledUser"],
        ],
        "enrollments": teaching,
        "classes": entities["classes"],
        "academicSessions": entities["academicSessions"],
    }
    return {
        name: frame.astype("str").astype(object).where(frame.notna(), None).to_dict("list")
        for name, frame in shared.items()
    }


def restore_entities(request: ReadRequest) -> Entities:
    """Return the entities as the previous read left them, from the cursor and stored tables of `request`."""
    shared = request.cursor["entities"] if request.cursor else {}
    stored_tables = request.stored_tables if request.cursor else {}
    own = _restore_students(stored_tables)
    for name, (table, columns) in _STORED_COLUMNS.items():
        stored = stored_tables.get(table, pd.DataFrame())
        own[name] = stored.reindex(columns=list(columns)).rename(columns=columns).dropna(subset="sourcedId")
    own["enrollments"]["role"] = "student"
    return {
        name: pd.concat(
            [_select_columns(name, pd.DataFrame(part)) for part in (shared.get(name), own.get(name))],
            ignore_index=True,
        )
        for name in SCHEMAS
    }


def _restore_students(stored_tables: Mapping[str, pd.DataFrame]) -> Entities:
    """Return `users` and `roles`. A disabled student is not on the roster, but has enrolments."""
    frames = [
        stored_tables.get(table, pd.DataFrame())
        .reindex(columns=["user_id", "student", "name", "role_ids"])
        .astype("str")
        .assign(enabledUser=is_enabled)
        for table, is_enabled in (("roster", "true"), ("enrolments", "false"))
    ]
    students = pd.concat(frames, ignore_index=True).drop_duplicates("user_id")
    roles = pd.DataFrame(
        {"sourcedId": students.role_ids.str.split(","), "userSourcedId": students.user_id, "role": "student"}
    )
    users = students.rename(columns={"user_id": "sourcedId", "student": "identifier", "name": "givenName"})
    return {"users": users, "roles": roles.explode("sourcedId")}


def _select_columns(name: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with exactly the typed columns of the entity `name`."""
    schema = SCHEMAS[name]
    return convert_types(rows.reindex(columns=["sourcedId", *schema.required, *schema.optional]))
