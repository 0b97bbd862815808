"""A mock of Canvas's REST API on loopback, written from its documentation."""

import contextlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

from helpers.http_server import serve_in_thread

TOKEN = "7~s3cretCanvasToken"
SUBMISSION_BODY = "The text of a private essay."


@dataclass
class Course:
    """A course, with the records of its list endpoints. `fields` override those of the course's record."""

    id: int
    name: str
    fields: dict = field(default_factory=dict)
    enrollments: list = field(default_factory=list)
    assignments: list = field(default_factory=list)
    submissions: list = field(default_factory=list)
    emails: dict = field(default_factory=dict)

    def to_record(self):
        defaults = {"workflow_state": "available", "enrollment_term_id": 2, "start_at": None, "end_at": None}
        return {"id": self.id, "name": self.name, "course_code": f"C{self.id}", **defaults, **self.fields}

    def add_student(self, user_id, **fields):
        user = {"id": user_id, "name": f"Student {user_id}", "login_id": f"login{user_id}"}
        enrollment = {
            "type": "StudentEnrollment",
            "enrollment_state": "active",
            "user_id": user_id,
            "sis_user_id": f"S{user_id:04}",
            "course_section_id": self.id,
            "created_at": "2026-08-20T12:00:00Z",
            "start_at": None,
            "end_at": None,
            "last_activity_at": None,
            "user": user,
        }
        self.enrollments.append(enrollment | fields)
        return self.enrollments[-1]

    def add_teacher(self, user_id, email, **fields):
        self.emails[user_id] = email
        return self.add_student(user_id, type="TeacherEnrollment", **fields)

    def add_assignment(self, assignment_id, name, due_at, **fields):
        defaults = {
            "points_possible": 20.0,
            "published": True,
            "grading_type": "points",
            "submission_types": ["online_upload"],
            "only_visible_to_overrides": False,
            "omit_from_final_grade": False,
        }
        self.assignments.append({"id": assignment_id, "name": name, "due_at": due_at, **defaults, **fields})
        return self.assignments[-1]

    def add_submission(self, user_id, assignment, score=None, **fields):
        """With a `score`, the submission is on time and its grade is posted."""
        submitted_at = None if score is None else assignment["due_at"]
        submission = {
            "user_id": user_id,
            "assignment_id": assignment["id"],
            "workflow_state": "unsubmitted" if score is None else "graded",
            "score": score,
            "submitted_at": submitted_at,
            "posted_at": submitted_at,
            "cached_due_date": assignment["due_at"],
            "excused": None,
            "missing": False,
            "late": False,
            "late_policy_status": None,
            "body": SUBMISSION_BODY,
        }
        self.submissions.append(submission | fields)
        return self.submissions[-1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append(self.path)
        pattern = next(
            (pattern for pattern, queue in self.server.faults.items() if queue and pattern in self.path), None
        )
        if pattern is not None:
            self.server.faults[pattern].pop(0)(self)
        elif self.headers.get("Authorization") != f"Bearer {self.server.token}":
            body = {"errors": [{"message": "Expired access token.", "expired_at": "2026-10-01T00:00:00Z"}]}
            self.send_body(401, json.dumps(body), {"WWW-Authenticate": 'Bearer realm="canvas-lms"'})
        else:
            self._send_page()

    def send_body(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body.encode()), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def _send_page(self):
        url = urlsplit(self.path)
        query = parse_qs(url.query)
        records = self._select_records(url.path.removeprefix("/api/v1/"), query)
        if records is None:
            self.send_body(404, '{"errors": [{"message": "The specified resource does not exist."}]}')
            return
        page_size = min(int(query.get("per_page", [10])[0]), self.server.max_page_size)
        start = int(query.get("page", ["bookmark:0"])[0].removeprefix("bookmark:"))
        offsets = {"current": start, "next": start + page_size, "first": 0}
        links = [
            f"<{self.server.link_url}{url.path}?{urlencode(query | {'page': f'bookmark:{offset}'}, True)}>; "
            f'rel="{relation}"'
            for relation, offset in offsets.items()
            if relation != "next" or offset < len(records)
        ]
        page = records[start : start + page_size]
        body = json.dumps({"enrollment_terms": page} if url.path.endswith("/terms") else page)
        self.send_body(200, body, {"link": ",".join(links), "X-Rate-Limit-Remaining": "700.0"})

    def _select_records(self, path, query):
        if path == "accounts/self/terms":
            return self.server.terms
        if path == "accounts/self/courses":
            return [course.to_record() for course in self.server.courses.values()]
        match = re.fullmatch(r"courses/(\d+)/(.+)", path)
        course = match and self.server.courses.get(int(match[1]))
        match course and match[2]:
            case "enrollments":
                states = query.get("state[]", ["active", "invited"])
                return [record for record in course.enrollments if record["enrollment_state"] in states]
            case "users" if query.get("enrollment_type[]") == ["teacher"]:
                return [{"id": user_id, "email": email} for user_id, email in course.emails.items()]
            case "assignments":
                return course.assignments
            case "students/submissions":
                submissions = course.submissions if query.get("student_ids[]") == ["all"] else []
                return _group_by_student(submissions) if "grouped" in query else submissions
        return None

    def log_message(self, *_):
        pass


def _group_by_student(submissions):
    groups = {}
    for submission in submissions:
        groups.setdefault(submission["user_id"], []).append(submission)
    return [{"user_id": user_id, "submissions": group} for user_id, group in groups.items()]


def create_response_fault(status, body="", headers=None):
    return lambda handler: handler.send_body(status, body, headers)


def drop_connection(handler):
    handler.close_connection = True


def truncate_body(handler):
    handler.send_body(200, '[{"id": 1', {"Content-Length": 1000})
    handler.close_connection = True


def wait_for_disconnect(handler):
    handler.rfile.read()
    handler.close_connection = True


@contextlib.contextmanager
def start_canvas_server(courses=(), max_page_size=100):
    """Serve `courses` at `.url`, and record the paths in `.requests`.

    `.faults` maps a substring of a path to a queue of functions, each of which answers one request.
    `.token` is the valid token, and `.link_url` the origin in `Link` headers.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = server.link_url = f"http://127.0.0.1:{server.server_port}"
        server.terms = [
            {"id": 1, "name": "Default Term", "start_at": None, "end_at": None},
            {
                "id": 2,
                "name": "Fall 2026",
                "start_at": "2026-09-01T04:00:00Z",
                "end_at": "2026-12-19T04:59:59Z",
            },
        ]
        server.courses = {course.id: course for course in courses}
        server.token, server.max_page_size, server.requests, server.faults = TOKEN, max_page_size, [], {}
        with serve_in_thread(server):
            yield server
