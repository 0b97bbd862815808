"""The Canvas client's pagination, retries and errors, against a mock on loopback."""

from contextlib import closing

import pytest

from eduwatch import Problem
from eduwatch_plugins.connectors.canvas import client
from helpers.canvas_server import (
    TOKEN,
    Course,
    create_response_fault,
    drop_connection,
    start_canvas_server,
    truncate_body,
    wait_for_disconnect,
)

COURSE_IDS = list(range(1, 8))


@pytest.fixture
def server():
    with start_canvas_server([Course(index, "Art") for index in COURSE_IDS], max_page_size=3) as server:
        yield server


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    delays = []
    monkeypatch.setattr(client, "sleep", delays.append)
    return delays


def list_course_ids(server, token=TOKEN, request_timeout=10):
    with closing(client.CanvasClient(server.url, token, "CANVAS_TOKEN", request_timeout, 1)) as canvas:
        return [course["id"] for course in canvas.list_records("accounts/self/courses")]


def test_every_page_is_read_with_the_token_despite_netrc(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login ann password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert list_course_ids(server, f"{TOKEN}\n") == COURSE_IDS
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    "fault",
    [
        create_response_fault(429),
        create_response_fault(403, "403 Forbidden (Rate Limit Exceeded)"),
        create_response_fault(502),
        drop_connection,
        truncate_body,
    ],
)
def test_transient_faults_are_retried_with_exponential_backoff(server, delays, fault):
    server.faults["bookmark%3A3"] = [fault] * 3
    assert list_course_ids(server) == COURSE_IDS
    assert delays == [1, 2, 4]


def test_retry_after_is_obeyed_up_to_a_limit(server, delays):
    server.faults[""] = [create_response_fault(429, headers={"Retry-After": value}) for value in (20, 9999)]
    assert list_course_ids(server) == COURSE_IDS
    assert delays == [20, client.MAX_RETRY_SECONDS]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [(create_response_fault(429), "rate limit"), (wait_for_disconnect, "request_timeout = 0.02")],
)
def test_retries_are_limited(server, delays, fault, expected):
    server.faults[""] = [fault] * 20
    with pytest.raises(Problem, match=expected):
        list_course_ids(server, request_timeout=0.02 if fault is wait_for_disconnect else 10)
    assert len(delays) == client.MAX_RETRIES


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (create_response_fault(403, '{"status": "unauthorized"}'), "administrator"),
        (create_response_fault(401, '{"status": "unauthorized"}'), "administrator"),
        (create_response_fault(400, TOKEN), "HTTP 400"),
        (create_response_fault(200, "<html>Sign in</html>"), "not Canvas's JSON"),
        (create_response_fault(200, '{"errors": []}'), "not Canvas's JSON"),
    ],
)
def test_permanent_errors_are_not_retried(server, fault, expected):
    server.faults[""] = [fault]
    with pytest.raises(Problem, match=expected) as error:
        list_course_ids(server)
    assert len(server.requests) == 1
    assert TOKEN not in str(error.value)


@pytest.mark.parametrize(
    ("token", "expected"), [("7~old", "expired"), ("7~old\nline", "not an access token")]
)
def test_an_invalid_token_is_reported_by_its_variable(server, token, expected):
    with pytest.raises(Problem, match=f"CANVAS_TOKEN.*{expected}") as error:
        list_course_ids(server, token)
    assert "7~old" not in str(error.value)


@pytest.mark.parametrize("is_redirect", [False, True])
def test_another_origin_receives_no_request(server, is_redirect):
    with start_canvas_server() as other_server:
        if is_redirect:
            server.faults[""] = [create_response_fault(302, headers={"Location": other_server.url})]
        else:
            server.link_url = other_server.url
        with pytest.raises(Problem, match="outside url"):
            list_course_ids(server)
        assert other_server.requests == []


def test_a_redirect_within_the_origin_is_followed(server):
    server.faults[""] = [create_response_fault(307, headers={"Location": "/api/v1/accounts/self/courses"})]
    assert list_course_ids(server) == COURSE_IDS


@pytest.mark.parametrize(
    ("status", "headers", "expected"),
    [(302, {"Location": "/loop"}, "redirects"), (200, {"Link": '</loop>; rel="next"'}, "repeats a page")],
)
def test_a_cycle_of_urls_is_an_error(server, status, headers, expected):
    server.faults[""] = [create_response_fault(status, "[]", headers)] * 20
    with pytest.raises(Problem, match=expected):
        list_course_ids(server)
