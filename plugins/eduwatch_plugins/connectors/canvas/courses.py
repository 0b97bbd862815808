"""Fetch Canvas's current courses, and the records of each."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from zoneinfo import ZoneInfo

import pandas as pd

from eduwatch import Problem, ReadRequest
from eduwatch_plugins.connectors.canvas.client import PAGE_SIZE, AccessDenied, CanvasClient, Record
from eduwatch_plugins.connectors.course_names import build_course_names

_SUBMISSIONS_PER_PAGE = 1000
# Canvas omits the rest, which includes the submission's text and attachments.
_SUBMISSION_FIELDS = (
    "user_id",
    "assignment_id",
    "score",
    "grade",
    "excused",
    "missing",
    "submitted_at",
    "posted_at",
    "cached_due_date",
    "late_policy_status",
)


@dataclass(frozen=True)
class Course:
    """A published course. `name` is unique, and `starts` and `ends` are local dates, if it has any."""

    id: int
    name: str
    starts: date | None
    ends: date | None


@dataclass(frozen=True)
class CourseContent:
    """The active student `enrollments` of `course`, its teachers' addresses, and its graded work."""

    course: Course
    enrollments: list[Record]
    teacher_addresses: list[str]
    assignments: list[Record]
    submissions: list[Record]


def parse_local_date(timestamp: str | None, timezone: str) -> date | None:
    """Return the date in `timezone` of the ISO 8601 `timestamp`, or None if that is None."""
    return datetime.fromisoformat(timestamp).astimezone(ZoneInfo(timezone)).date() if timestamp else None


def list_current_courses(client: CanvasClient, account: int | None, request: ReadRequest) -> list[Course]:
    """Return the published courses of `account` that have not ended by `request.as_of`.

    Between terms, the courses that ended last are included.
    """
    terms = {term["id"]: term for term in client.list_records("accounts/self/terms", key="enrollment_terms")}
    query = {"published": "true", "with_enrollments": "true"}
    records = {
        record["id"]: record
        for record in client.list_records(f"accounts/{account or 'self'}/courses", query)
        if record.get("workflow_state", "available") == "available"
    }
    if not records:
        raise Problem(
            "Canvas lists no published course with enrolments; check `account` and the token's role."
        )
    spans = {
        course_id: _get_date_span(record, terms.get(record.get("enrollment_term_id"), {}), request.timezone)
        for course_id, record in records.items()
    }
    end_dates = [ends for starts, ends in spans.values() if ends and (starts or date.min) <= request.as_of]
    cutoff = min(request.as_of, max(end_dates, default=date.max))
    current = [record for course_id, record in records.items() if (spans[course_id][1] or date.max) >= cutoff]
    labels = pd.DataFrame(current, columns=["id", "name", "course_code"]).set_index("id").astype("str")
    names = build_course_names(labels["name"], labels["course_code"])
    return [Course(record["id"], names[record["id"]], *spans[record["id"]]) for record in current]


def _get_date_span(course: Record, term: Record, timezone: str) -> tuple[date | None, date | None]:
    """Return the first and last date of `course`. Its own dates win unless it participates by `term`."""
    primary, fallback = (
        (course, term) if course.get("restrict_enrollments_to_course_dates", True) else (term, course)
    )
    starts, ends = (primary.get(key) or fallback.get(key) for key in ("start_at", "end_at"))
    return parse_local_date(starts, timezone), parse_local_date(ends, timezone)


def fetch_course_content(client: CanvasClient, course: Course) -> CourseContent:
    """Fetch the records of `course` through `client`."""
    path = f"courses/{course.id}"
    query = {"type[]": ["StudentEnrollment", "TeacherEnrollment"], "state[]": "active"}
    enrollments = [
        record
        for record in client.list_records(f"{path}/enrollments", query)
        if record.get("enrollment_state", "active") == "active"
    ]
    # The test student's type is StudentViewEnrollment.
    students = [record for record in enrollments if record["type"] == "StudentEnrollment"]
    if not students:
        return CourseContent(course, [], [], [], [])
    teachers = [record for record in enrollments if record["type"] == "TeacherEnrollment"]
    assignments = [
        record
        for record in client.list_records(
            f"{path}/assignments", {"exclude_response_fields[]": ["description", "rubric"]}
        )
        if record.get("published", True) and record.get("grading_type") != "not_graded"
    ]
    submissions = _fetch_submissions(client, path, len(assignments)) if assignments else []
    return CourseContent(course, students, _fetch_addresses(client, path, teachers), assignments, submissions)


def _fetch_submissions(client: CanvasClient, course_path: str, assignment_count: int) -> list[Record]:
    """Return every student's submissions in the course at `course_path`, which has `assignment_count`."""
    # Grouped, a page holds up to 100 students instead of 100 submissions, so far fewer requests are needed.
    query = {
        "student_ids[]": "all",
        "grouped": "true",
        "per_page": min(max(_SUBMISSIONS_PER_PAGE // assignment_count, 1), PAGE_SIZE),
        "response_fields[]": _SUBMISSION_FIELDS,
    }
    records = client.list_records(f"{course_path}/students/submissions", query)
    return [submission for record in records for submission in record.get("submissions", [record])]


def _fetch_addresses(client: CanvasClient, course_path: str, teachers: list[Record]) -> list[str]:
    """Return the email addresses of the enrollments `teachers`. A login stands in where Canvas hides one."""
    users = {teacher["user_id"]: teacher.get("user", {}) for teacher in teachers}
    if users:
        with suppress(AccessDenied):  # A workspace with a counsellor sheet does not need this permission.
            query = {"enrollment_type[]": "teacher", "include[]": "email"}
            for user in client.list_records(f"{course_path}/users", query):
                if user["id"] in users:
                    users[user["id"]] = users[user["id"]] | user
    addresses = {user.get("email") or user.get("login_id") or "" for user in users.values()}
    return sorted(address for address in addresses if "@" in address)
