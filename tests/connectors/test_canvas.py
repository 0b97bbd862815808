"""The connector `canvas`: its tables, and a workspace made by `init`, against a mock on loopback."""

from datetime import date

import pytest
from pydantic import ValidationError

from eduwatch import Problem
from eduwatch.testing import check_connector, read_connector
from eduwatch_plugins.connectors.canvas import Canvas
from helpers.canvas_server import (
    SUBMISSION_BODY,
    TOKEN,
    Course,
    create_response_fault,
    drop_connection,
    start_canvas_server,
)
from helpers.cli import get_text_body, read_cli_table, read_outbox, run_cli
from helpers.connector_tables import list_rows

AS_OF = date(2026, 11, 1)
DUE_AT = "2026-10-27T03:59:59Z"


@pytest.fixture(autouse=True)
def set_token(monkeypatch):
    monkeypatch.setenv("CANVAS_TOKEN", TOKEN)


def read_canvas(server, previous=None, as_of=AS_OF):
    return read_connector(Canvas(url=server.url), previous, as_of=as_of, timezone="America/New_York")


def read_courses(*courses, as_of=AS_OF):
    with start_canvas_server(courses, max_page_size=3) as server:
        return read_canvas(server, as_of=as_of)


def test_each_active_student_is_listed_once():
    history, art = Course(1, "History"), Course(2, "Art")
    history.add_teacher(90, "history@example.edu")
    history.add_student(1, last_activity_at="2026-10-20T02:00:00Z")
    history.add_student(1, course_section_id=7, last_activity_at="2026-10-01T12:00:00Z")
    history.add_student(2, sis_user_id=None, created_at="2026-10-10T12:00:00Z")
    history.add_student(3, type="StudentViewEnrollment")
    history.add_student(4, type="ObserverEnrollment")
    history.add_student(5, enrollment_state="inactive")
    art.add_teacher(91, None, user={"login_id": "art@example.edu"})
    art.add_student(1)
    state = read_courses(history, art)
    assert list_rows(state, "roster", "student", "name", "teacher", "starts", "ends") == [
        ("S0001", "Student 1", "art@example.edu, history@example.edu", "2026-09-01", "2026-12-18"),
        ("canvas-2", "Student 2", "history@example.edu", "2026-10-10", "2026-12-18"),
    ]
    assert list_rows(state, "enrolments", "student", "course") == [
        ("S0001", "Art"),
        ("S0001", "History"),
        ("canvas-2", "History"),
    ]
    assert "no SIS id" in state.warnings[0]
    assert list_rows(state, "activity", "student", "course", "time") == [("S0001", "History", "2026-10-19")]


@pytest.mark.parametrize(
    ("as_of", "expected"),
    [
        (AS_OF, ["Current", "Undated"]),
        (date(2027, 1, 6), ["Current", "Undated"]),
        (date(2026, 5, 1), ["Current", "Ended", "Undated"]),
    ],
)
def test_unpublished_and_ended_courses_are_not_read(as_of, expected):
    courses = [
        Course(1, "Current"),
        Course(2, "Undated", {"enrollment_term_id": 1}),
        Course(3, "Ended", {"start_at": "2026-01-10T12:00:00Z", "end_at": "2026-06-01T12:00:00Z"}),
        Course(4, "Unpublished", {"workflow_state": "unpublished"}),
    ]
    for course in courses:
        course.add_student(course.id)
    assert sorted(read_courses(*courses, as_of=as_of).tables["enrolments"].course) == expected


def test_submissions_have_their_own_deadline_and_status():
    course = Course(1, "History")
    essay = course.add_assignment(11, "Essay", DUE_AT)
    poster = course.add_assignment(12, "Poster", DUE_AT, submission_types=["on_paper"])
    course.add_assignment(13, "Draft", DUE_AT, published=False)
    for user_id in range(1, 9):
        course.add_student(user_id)
    course.add_submission(1, essay, 17.5)
    course.add_submission(2, essay, 0, missing=True, submitted_at=None, late_policy_status="missing")
    course.add_submission(3, essay, excused=True)
    course.add_submission(4, essay, 3, posted_at=None)
    course.add_submission(5, essay, cached_due_date="2026-11-20T17:00:00Z")
    course.add_submission(6, essay, cached_due_date=None)
    course.add_submission(7, essay, late_policy_status="none")
    course.add_submission(99, essay, 20)
    course.add_submission(1, poster)
    rows = list_rows(read_courses(course), "coursework", "item", "student", "mark", "due", "status")
    due = "2026-10-26 23:59:59"
    assert rows[:9] == [
        ("11", "S0001", "17.5", due, "submitted"),
        ("11", "S0002", "", due, "not submitted"),
        ("11", "S0003", "", due, "excused"),
        ("11", "S0004", "", due, "submitted"),
        ("11", "S0005", "", "2026-11-20 12:00:00", "not submitted"),
        ("11", "S0006", "", "", "not due"),
        ("11", "S0007", "", due, "not due"),
        ("11", "S0008", "", due, "excused"),
        ("12", "S0001", "", due, "not due"),
    ]
    assert {row[0] for row in rows} == {"11", "12"}


def test_a_zero_without_a_submission_is_missing_only_for_online_work():
    course = Course(1, "History")
    course.add_student(1)
    for item, submission_type in {11: "online_upload", 12: "on_paper"}.items():
        assignment = course.add_assignment(item, "Essay", DUE_AT, submission_types=[submission_type])
        course.add_submission(1, assignment, 0, submitted_at=None, missing=False)
    assert list_rows(read_courses(course), "coursework", "item", "status") == [
        ("11", "not submitted"),
        ("12", "submitted"),
    ]


def test_activity_accumulates_and_never_postdates_the_as_of_date():
    course = Course(1, "History")
    enrollment = course.add_student(1, last_activity_at="2026-10-30T15:00:00Z")
    with start_canvas_server([course]) as server:
        state = read_canvas(server)
        enrollment["last_activity_at"] = "2026-11-03T09:00:00Z"
        state = read_canvas(server, state, date(2026, 11, 2))
        check_connector(Canvas(url=f"{server.url}/api/v1/"), as_of=AS_OF)
    assert list_rows(state, "activity", "time") == [("2026-10-30",), ("2026-11-02",)]


def test_hidden_sis_ids_are_an_error():
    course = Course(1, "History")
    del course.add_student(1)["sis_user_id"]
    with pytest.raises(Problem, match="SIS Data - read"):
        read_courses(course)


@pytest.mark.parametrize(
    "url", ["http://canvas.example.edu", "canvas.example.edu", "https://a:b@example.edu"]
)
def test_the_url_must_be_https(url):
    with pytest.raises(ValidationError, match="https address"):
        Canvas(url=url)


def create_history_course():
    """Student 1 has been silent since September, and student 2 has not submitted the essay."""
    course = Course(1, "History")
    course.add_teacher(90, "history@example.edu")
    essay = course.add_assignment(11, "Essay 2", DUE_AT)
    course.add_student(1, last_activity_at="2026-09-28T15:00:00Z")
    course.add_submission(1, essay, 15, submitted_at="2026-09-28T15:00:00Z")
    for user_id in range(2, 31):
        course.add_student(user_id, last_activity_at="2026-11-01T15:00:00Z")
        course.add_submission(
            user_id, essay, None if user_id == 2 else 14 + user_id % 5, missing=user_id == 2
        )
    return course


def test_init_reaches_a_digest_and_later_reads_are_atomic(tmp_path):
    def get_missing_counts():
        rows = read_cli_table(tmp_path, "features", "--as-of", "2026-11-02")
        return len(rows), sum(row["missing_items"] for row in rows)

    course = create_history_course()
    with start_canvas_server([course], max_page_size=10) as server:
        settings = [f"--set=url={server.url}", "--set=token_env=CANVAS_TOKEN", "--set=retry_delay=0"]
        run_cli(tmp_path, "init", "--connector", "canvas", *settings, "--timezone", "America/New_York")
        server.faults["submissions"] = [create_response_fault(429), drop_connection]
        run_cli(tmp_path, "run", "--as-of", AS_OF)
        [digest] = read_outbox(tmp_path)
        assert digest["To"] == "history@example.edu"
        assert "Days online" not in get_text_body(digest)
        assert "Has not been online for 34 days" in get_text_body(digest)
        assert "Has not handed in Essay 2 in History, due 26 October" in get_text_body(digest)

        course.submissions[1] |= {"excused": True, "missing": False}
        course.enrollments.pop()
        server.faults["submissions"] = [create_response_fault(401, f"Expired access token {TOKEN}")]
        result = run_cli(tmp_path, "run", "--as-of", "2026-11-02", exit_code=None)
        assert "CANVAS_TOKEN (HTTP 401)" in result.output
        assert get_missing_counts() == (30, 1)
        run_cli(tmp_path, "run", "--as-of", "2026-11-02")
        assert get_missing_counts() == (29, 0)
    stored_bytes = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert not any(text.encode() in stored_bytes for text in (TOKEN, SUBMISSION_BODY))
