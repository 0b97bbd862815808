"""Convert Canvas's records to the roster and the tables of the source kinds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime
from typing import NamedTuple

import pandas as pd

from eduwatch import Change, Notice, Problem, ReadRequest, Snapshot, Update
from eduwatch_plugins.connectors.canvas.client import Record
from eduwatch_plugins.connectors.canvas.courses import CourseContent, parse_local_date

_Row = tuple[object, ...]

_BATCH_ROW_COUNT = 100_000  # A DataFrame for each course is slow, and one for all courses takes much memory.
_FALLBACK_ID_PREFIX = "canvas-"
_OFFLINE_SUBMISSION_TYPES = {"none", "on_paper", "external_tool", "not_graded", "wiki_page"}
_COURSEWORK_COLUMNS = ["student", "course", "item", "mark", "submitted", "due", "status"]
_ASSIGNMENT_COLUMNS = ["course", "item", "title", "due", "max_points"]


class _Enrolment(NamedTuple):
    """One student in one course, merged over their sections."""

    student: str
    name: str | None
    course: str
    teachers: list[str]
    starts: date | None
    ends: date | None
    last_active: date | None


def generate_changes(contents: Iterable[CourseContent], request: ReadRequest) -> Iterator[Change]:
    """Yield every table for `contents`, with dates in the time zone of `request`."""
    enrolments: list[_Enrolment] = []
    assignment_rows: list[_Row] = []
    coursework_rows: list[_Row] = []
    for content in contents:
        by_user = _merge_enrollments(content, request.timezone)
        enrolments += by_user.values()
        assignment_rows += [
            (content.course.name, item["id"], item["name"], item.get("due_at"), item.get("points_possible"))
            for item in content.assignments
        ]
        coursework_rows += _generate_coursework(content, by_user)
        if len(coursework_rows) >= _BATCH_ROW_COUNT:
            yield Snapshot("coursework", _build_frame(coursework_rows, _COURSEWORK_COLUMNS))
            coursework_rows = []
    yield Snapshot("coursework", _build_frame(coursework_rows, _COURSEWORK_COLUMNS))
    yield Snapshot("assignments", _build_frame(assignment_rows, _ASSIGNMENT_COLUMNS))
    frame = pd.DataFrame(enrolments, columns=_Enrolment._fields)
    yield from _check_student_ids(frame.student.astype("str"))
    frame["instructor"] = frame.teachers.map(", ".join)
    yield Snapshot("enrolments", frame[["student", "course", "instructor", "starts", "ends"]])
    yield Snapshot("roster", list(_generate_roster(enrolments, request.as_of)))
    # Canvas keeps only the last activity. If that is after `as_of`, it must not read as no activity.
    activity = frame.loc[frame.last_active.notna(), ["student", "course"]]
    activity["time"] = [min(day, request.as_of) for day in frame.last_active.dropna()]
    # `last_visit` tells `init` not to count active days.
    yield Update("activity", activity.assign(last_visit=True), key=["student", "course", "time"])


def _build_frame(rows: Iterable[_Row], columns: list[str]) -> pd.DataFrame:
    """Return `rows` as a DataFrame with `columns`, with its timestamps parsed."""
    frame = pd.DataFrame(rows, columns=columns)
    for name in {"due", "submitted"}.intersection(columns):
        frame[name] = pd.to_datetime(frame[name], format="ISO8601", utc=True)
    return frame


def _merge_enrollments(content: CourseContent, timezone: str) -> dict[int, _Enrolment]:
    """Return one enrolment for each student in `content`, by Canvas's user id."""
    course, sections, activity_times = content.course, defaultdict(list), defaultdict(list)
    for record in content.enrollments:
        sections[record["user_id"]].append(record)
        activity_times[record["user_id"]].append(record.get("last_activity_at"))
    for record in content.submissions:
        activity_times[record["user_id"]].append(record.get("submitted_at"))
    enrolments = {}
    for user_id, records in sections.items():
        # A student who joined late starts on the date of the enrollment's creation.
        starts = min(
            max(
                parse_local_date(record.get("start_at"), timezone) or course.starts or date.min,
                parse_local_date(record.get("created_at"), timezone) or date.min,
            )
            for record in records
        )
        ends = max(
            parse_local_date(record.get("end_at"), timezone) or course.ends or date.max for record in records
        )
        last_activity = max(filter(None, activity_times[user_id]), key=datetime.fromisoformat, default=None)
        enrolments[user_id] = _Enrolment(
            _get_student_id(records[0]),
            records[0].get("user", {}).get("name"),
            course.name,
            content.teacher_addresses,
            None if starts == date.min else starts,
            None if ends == date.max else ends,
            parse_local_date(last_activity, timezone),
        )
    return enrolments


def _get_student_id(enrollment: Record) -> str:
    """Return the SIS id in `enrollment`, or `canvas-` and the user id for a student who has none."""
    sis_id = enrollment.get("sis_user_id") or enrollment.get("user", {}).get("sis_user_id")
    return str(sis_id or f"{_FALLBACK_ID_PREFIX}{enrollment['user_id']}")


def _check_student_ids(students: "pd.Series[str]") -> Iterator[Notice]:
    """Raise `Problem` if none of `students` is a SIS id, and yield a notice if only some are."""
    is_fallback = students.str.startswith(_FALLBACK_ID_PREFIX)
    if len(students) and is_fallback.all():
        raise Problem("Canvas shows no SIS ids; give the token's role the permission 'SIS Data - read'.")
    if is_fallback.any():
        yield Notice(f"Students with no SIS id in Canvas have ids that start with '{_FALLBACK_ID_PREFIX}'.")


def _generate_coursework(content: CourseContent, enrolments: Mapping[int, _Enrolment]) -> Iterator[_Row]:
    """Yield a row of `_COURSEWORK_COLUMNS` for each of `enrolments` and each assignment in `content`."""
    submissions = {(record["assignment_id"], record["user_id"]): record for record in content.submissions}
    for assignment in content.assignments:
        for user_id, enrolment in enrolments.items():
            # Canvas has a submission, if only a placeholder, for everyone to whom the work is assigned.
            submission = submissions.get((assignment["id"], user_id), {})
            status = _classify_submission(submission, assignment)
            is_submitted = status == "submitted"
            is_counted = submission.get("posted_at", True) and not assignment.get("omit_from_final_grade")
            yield (
                enrolment.student,
                enrolment.course,
                assignment["id"],
                submission.get("score") if is_submitted and is_counted else None,
                submission.get("submitted_at") if is_submitted else None,
                submission.get("cached_due_date", assignment.get("due_at")),
                status,
            )


def _classify_submission(submission: Record, assignment: Record) -> str:
    """Return the coursework `status` of `submission`, which is empty if Canvas has none for `assignment`."""
    if not submission or submission.get("excused"):
        return "excused"
    if submission.get("missing"):  # A late policy may have given it a score.
        return "not submitted"
    if submission.get("submitted_at"):
        return "submitted"
    # Canvas cannot tell whether offline work was handed in, and a teacher's status overrides the deadline.
    is_online = not _OFFLINE_SUBMISSION_TYPES.intersection(assignment.get("submission_types", ()))
    is_due = is_online and submission.get("cached_due_date") and not submission.get("late_policy_status")
    score = submission.get("score")
    # Canvas clears `missing` when a teacher enters any grade, even a zero for work that was not handed in.
    if is_due and score == 0 and assignment.get("points_possible"):
        return "not submitted"
    if score is not None or submission.get("grade"):
        return "submitted"
    return "not submitted" if is_due else "not due"


def _generate_roster(enrolments: Iterable[_Enrolment], as_of: date) -> Iterator[Record]:
    """Yield one row for each student, which spans those of their `enrolments` that are active on `as_of`.

    Without an active one, it spans the future ones, or else the past ones.
    """
    by_student = defaultdict(list)
    for enrolment in enrolments:
        by_student[enrolment.student].append(enrolment)
    for student, own in by_student.items():
        unfinished = [enrolment for enrolment in own if (enrolment.ends or as_of) >= as_of]
        selected = (
            [enrolment for enrolment in unfinished if (enrolment.starts or as_of) <= as_of]
            or unfinished
            or own
        )
        end_dates = [enrolment.ends for enrolment in selected]
        yield {
            "student": student,
            "name": own[0].name,
            "teacher": ", ".join(
                sorted({address for enrolment in selected for address in enrolment.teachers})
            ),
            "starts": min((enrolment.starts for enrolment in selected if enrolment.starts), default=None),
            "ends": None if None in end_dates else max(filter(None, end_dates)),
        }
