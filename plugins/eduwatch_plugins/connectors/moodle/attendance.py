"""The registers of the plugin mod_attendance, as the table `attendance`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

import eduwatch
from eduwatch_plugins.connectors.moodle.checksums import (
    TableReader,
    compute_checksums,
    find_changed_keys,
    to_cursor,
)
from eduwatch_plugins.connectors.moodle.database import MoodleDatabase, convert_days, format_in_list
from eduwatch_plugins.connectors.moodle.enrolments import Participants


def read_attendance(
    database: MoodleDatabase, participants: Participants, cursor: Mapping[str, Any]
) -> TableReader:
    """Yield the days whose checksums differ from those in `cursor`; nothing without mod_attendance."""
    if not database.has_table("attendance_log"):
        if cursor:
            yield eduwatch.Snapshot("attendance", [])
        return {}
    sessions = database.fetch_frame(
        "SELECT s.id AS session, s.attendanceid, a.course AS courseid,"
        f" {database.format_local_day('s.sessdate')} AS local_day"
        " FROM {attendance_sessions} s JOIN {attendance} a ON a.id = s.attendanceid WHERE s.lasttaken > 0"
        f" AND {format_in_list('a.course', participants.enrolments.courseid.unique())}"
    ).astype("int64")
    statuses = database.fetch_frame(
        "SELECT id, attendanceid, description FROM {attendance_statuses} WHERE deleted = 0 AND visible = 1"
    )
    checksums = _compute_day_checksums(database, sessions, statuses, participants.course_names)
    changed_days = list(map(int, find_changed_keys(cursor, checksums)))
    yield eduwatch.Deletion("attendance", pd.DataFrame({"time": convert_days(changed_days)}))
    condition = format_in_list("sessionid", sessions.session[sessions.local_day.isin(changed_days)])
    if participants.new_user_ids:
        yield eduwatch.Deletion(
            "attendance", participants.students.loc[participants.new_user_ids, ["student"]]
        )
        condition += f" OR {format_in_list('studentid', participants.new_user_ids)}"
    descriptions = statuses.set_index("id").description.astype("category")
    for marks in database.fetch_chunks(
        "SELECT sessionid AS session, studentid AS userid, statusid"
        f" FROM {{attendance_log}} WHERE {condition}"
    ):
        rows = marks.astype("int64").merge(sessions.drop(columns="attendanceid"), on="session")
        rows["time"] = convert_days(rows.pop("local_day"))
        rows["status"] = rows.pop("statusid").map(descriptions)
        yield eduwatch.Update("attendance", participants.add_names(rows.dropna()))
    return checksums


def _compute_day_checksums(
    database: MoodleDatabase, sessions: pd.DataFrame, statuses: pd.DataFrame, course_names: pd.Series
) -> dict[str, int]:
    """Return a checksum for each day of `sessions`, of their marks, course names and status descriptions."""
    totals = database.fetch_frame(
        "SELECT sessionid AS session, COUNT(*) AS mark_count, SUM(statusid * studentid) AS total"
        " FROM {attendance_log} GROUP BY sessionid"
    ).astype({"session": "int64"})
    rows = sessions.merge(totals, on="session")
    rows["course"] = rows.courseid.map(course_names)
    rows["statuses"] = rows.pop("attendanceid").map(compute_checksums(statuses, "attendanceid"))
    return to_cursor(compute_checksums(rows, "local_day"))
