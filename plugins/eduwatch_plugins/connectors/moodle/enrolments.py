"""Moodle's students and teachers, by role and active enrolment, as the tables `roster` and `enrolments`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import eduwatch
from eduwatch_plugins.connectors.course_names import build_course_names
from eduwatch_plugins.connectors.moodle.checksums import (
    TableReader,
    compute_checksums,
    find_changed_keys,
    to_cursor,
)
from eduwatch_plugins.connectors.moodle.database import MoodleDatabase, convert_times, format_in_list

_COURSE_CONTEXT_LEVEL = 50
_NO_END = 2**40
_FALLBACK_ID_PREFIX = "moodle-"


@dataclass(frozen=True)
class Participants:
    """Who takes and teaches the visible or ended courses, except those that ended before the history starts.

    `course_names` is indexed by the id of every course. `students` has `student` and `name`, by user id.
    `enrolments` has `userid`, `courseid`, `starts` and `ends`. `teachers` has addresses, by course id.
    `new_user_ids` are the students whom the stored roster lacks, and whose earlier rows are therefore unread.
    """

    course_names: pd.Series
    students: pd.DataFrame
    enrolments: pd.DataFrame
    teachers: pd.Series
    new_user_ids: list[int]
    warnings: list[str]

    def add_names(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the students' `rows`, with `student` and `course` in place of `userid` and `courseid`."""
        rows = rows[rows.userid.isin(self.students.index)]
        return rows.assign(
            student=rows.userid.map(self.students.student.astype("category")),
            course=rows.courseid.map(self.course_names.astype("category")),
        ).drop(columns=["userid", "courseid"])


def load_participants(
    database: MoodleDatabase, id_field: str, stored_roster: pd.DataFrame | None
) -> Participants:
    """Query the participants. `id_field` is the column of the table `user` that identifies a student."""
    courses = database.fetch_frame("SELECT id, shortname, visible, startdate, enddate FROM {course}")
    courses = courses.set_index("id")
    is_recent = (courses.enddate == 0) | (courses.enddate >= database.history_start)
    # Sites hide courses once they have ended, which must not withdraw their marks and attendance.
    has_ended = courses.enddate.between(1, database.as_of_start - 1)
    members = _query_members(database, courses[((courses.visible == 1) | has_ended) & is_recent])
    enrolments = members[members.archetype == "student"]
    students, warnings = _query_students(database, id_field, enrolments.userid)
    known_ids = (students if stored_roster is None else stored_roster).student
    is_new = ~students.student.astype(object).isin(
        known_ids.astype(object)
    )  # Arrow's `isin` is 20 times slower.
    return Participants(
        build_course_names(courses.shortname.astype("str"), pd.Series(index=courses.index, dtype="str")),
        students,
        enrolments[enrolments.userid.isin(students.index)].drop(columns="archetype"),
        _query_teachers(database, members),
        students.index[is_new].tolist(),
        warnings,
    )


def _query_students(
    database: MoodleDatabase, id_field: str, user_ids: pd.Series
) -> tuple[pd.DataFrame, list[str]]:
    """Return `student` and `name` for the active accounts among `user_ids`, and warnings about `id_field`."""
    users = database.fetch_frame(
        f"SELECT id, {id_field} AS student, firstname, lastname FROM {{user}}"
        " WHERE deleted = 0 AND suspended = 0"
    ).set_index("id")
    users = users[users.index.isin(user_ids)].astype("str").sort_index()
    student_ids = users.student.str.strip().fillna("")
    is_blank = student_ids == ""
    if len(users) and is_blank.all():
        raise eduwatch.Problem(f"No student has an {id_field}; set `student_id` to username or email.")
    student_ids = student_ids.mask(is_blank, _FALLBACK_ID_PREFIX + users.index.to_series().astype("str"))
    is_shared = student_ids.duplicated(keep=False)  # Two people with one id would become one student.
    warnings = [
        f"{mask.sum():,} students {problem}; correct it in Moodle, or set `student_id`."
        for mask, problem in (
            (
                is_blank,
                f"have ids that start with '{_FALLBACK_ID_PREFIX}', because their {id_field} is blank",
            ),
            (is_shared, f"are left out, because their {id_field} is not unique"),
        )
        if mask.any()
    ]
    students = pd.DataFrame({"student": student_ids, "name": users.firstname + " " + users.lastname})
    return students[~is_shared], warnings


def _query_members(database: MoodleDatabase, courses: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each user, one of `courses` and role archetype, with the enrolment's Unix times."""
    members = database.fetch_frame(
        f"""
        SELECT ue.userid, e.courseid, r.archetype,
            MIN(CASE WHEN ue.timestart > 0 THEN ue.timestart ELSE ue.timecreated END) AS starts,
            MAX(CASE WHEN ue.timeend > 0 THEN ue.timeend ELSE {_NO_END} END) AS ends
        FROM {{user_enrolments}} ue
        JOIN {{enrol}} e ON e.id = ue.enrolid
        JOIN {{context}} x ON x.contextlevel = {_COURSE_CONTEXT_LEVEL} AND x.instanceid = e.courseid
        JOIN {{role_assignments}} ra ON ra.contextid = x.id AND ra.userid = ue.userid
        JOIN {{role}} r ON r.id = ra.roleid
        WHERE ue.status = 0 AND e.status = 0 AND {format_in_list("e.courseid", courses.index)}
            AND r.archetype IN ('student', 'editingteacher', 'teacher')
        GROUP BY ue.userid, e.courseid, r.archetype
        """
    ).astype(dict.fromkeys(["userid", "courseid", "starts", "ends"], "int64"))
    return members.assign(
        starts=np.maximum(members.starts, members.courseid.map(courses.startdate)),
        ends=np.minimum(members.ends, members.courseid.map(courses.enddate.replace(0, _NO_END))),
    ).sort_values(["courseid", "userid"])


def _query_teachers(database: MoodleDatabase, members: pd.DataFrame) -> pd.Series:
    """Return the addresses of each course's teachers. Non-editing ones count only where there is no other."""
    teachers = members[members.archetype != "student"]
    addresses = database.fetch_frame(
        "SELECT id, email FROM {user} WHERE deleted = 0 AND suspended = 0"
        f" AND {format_in_list('id', teachers.userid.unique())}"
    ).set_index("id")
    # Once a course has ended, so have all of its enrolments.
    last_end = members.groupby("courseid").ends.transform("max").clip(upper=database.as_of_end)
    teachers = teachers[teachers.userid.isin(addresses.index) & (teachers.ends >= last_end[teachers.index])]
    is_editing = teachers.archetype == "editingteacher"
    teachers = teachers[is_editing == is_editing.groupby(teachers.courseid).transform("any")]
    return _join_distinct(teachers.userid.map(addresses.email), teachers.courseid)


def _join_distinct(texts: pd.Series, keys: pd.Series) -> pd.Series:
    """Return the distinct `texts` of each of `keys`, joined with semicolons."""
    pairs = pd.DataFrame({"key": keys, "text": texts}).dropna().drop_duplicates()
    return (pairs.text.astype(object) + ";").groupby(pairs.key).sum().astype("str").str.removesuffix(";")


def read_enrolments(
    database: MoodleDatabase, participants: Participants, cursor: Mapping[str, Any]
) -> TableReader:
    """Yield the roster, and the enrolments of the courses whose checksums differ from those in `cursor`."""
    yield from map(eduwatch.Notice, participants.warnings)
    enrolments = participants.enrolments.assign(
        instructor=participants.enrolments.courseid.map(participants.teachers)
    )
    yield eduwatch.Snapshot("roster", _build_roster(enrolments, participants.students, database))
    rows = participants.add_names(enrolments)
    checksums = to_cursor(compute_checksums(rows, "course"))
    changed_courses = find_changed_keys(cursor, checksums)
    yield eduwatch.Deletion("enrolments", pd.DataFrame({"course": changed_courses}))
    yield eduwatch.Update("enrolments", _convert_dates(rows[rows.course.isin(changed_courses)]))
    return checksums


def _build_roster(enrolments: pd.DataFrame, students: pd.DataFrame, database: MoodleDatabase) -> pd.DataFrame:
    """Return `students` with the dates and teachers of their unfinished `enrolments`, or else their last."""
    last_ends = enrolments.groupby("userid").ends.transform("max")
    current = enrolments[enrolments.ends >= last_ends.clip(upper=database.as_of_start)]
    by_student = current.groupby("userid")
    # Next term's teachers are not notified of a student who has a course now.
    first_starts = by_student.starts.transform("min")
    taught = current[current.starts <= first_starts.clip(lower=database.as_of_end)]
    return _convert_dates(
        students.assign(
            starts=by_student.starts.min(),
            ends=by_student.ends.max(),
            teacher=_join_distinct(taught.instructor, taught.userid),
        )
    )


def _convert_dates(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(starts=convert_times(rows.starts), ends=convert_times(rows.ends.replace(_NO_END, 0)))
