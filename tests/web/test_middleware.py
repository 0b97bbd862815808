"""CSRF protection, security headers and error pages."""

import pytest

from eduwatch.store.database import open_store
from eduwatch.store.locks import acquire_lock
from eduwatch.web import authentication


def test_post_requires_the_users_own_csrf_token(builder):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-101")
    form = ann.get_hidden_fields(page) | {"answer": "wrong"}
    other_tokens = [
        client.get_hidden_fields("/link")["token"]
        for client in (builder.sign_in("ben"), builder.create_client())
    ]
    for token in ("", "forged", *other_tokens):
        assert ann.open(f"{page}/answer", "POST", data=form | {"token": token}).status_code == 403
    cross_site_headers = {"Sec-Fetch-Site": "cross-site"}
    assert ann.open(f"{page}/answer", "POST", data=form, headers=cross_site_headers).status_code == 403
    assert ann.open(f"{page}/answer", query_string=form).status_code == 405
    assert builder.get_audit_log("--kind", "answer") == []


@pytest.mark.parametrize("path", ["/", "/in/expired", "/nowhere", "/students/1"])
def test_every_page_has_a_strict_policy_and_is_not_cached(builder, path):
    headers = builder.sign_in("ann").open(path).headers
    assert headers["Content-Security-Policy"].startswith("default-src 'none'; style-src 'self';")
    assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")


def test_nothing_is_built_from_the_requests_host(builder):
    builder.edit_file("eduwatch.toml", "[console]", '[console]\ntrusted_header = "X-Remote-User"')
    client = builder.create_client({"Host": "other.example", "X-Remote-User": "auditor@example.edu"})
    for path in (
        builder.create_sign_in_link("ann"),
        "/",
        "/review",
        "/review/",
        "/review//log",
        "/review/log",
        "/link",
    ):
        response = client.open(path, follow=False)
        assert "other.example" not in f"{response.headers}{response.text}"


def test_a_large_request_is_refused(builder):
    assert (
        builder.sign_in("ann")
        .submit_response(builder.get_student_url("S-101"), "wrong", note="x" * 70_000)
        .status_code
        == 413
    )
    assert builder.get_audit_log("--kind", "answer") == []


@pytest.mark.parametrize(
    "path",
    [
        "/?page=-1",
        "/?page=" + "9" * 30,
        "/?show=everything",
        "/search?student=x",
        "/students/" + "9" * 5000,
        "/review/runs?page=1.5",
        "/review/runs/7",
        "/review/runs/7/charts/0",
        "/review/students/1?day=2026-02-30",
        "/review/log?since=yesterday",
        "/review/log?before=²",
        "/static/missing.css",
    ],
    ids=lambda path: path[:40],
)
def test_invalid_url_renders_an_error_page(builder, path):
    response = builder.sign_in("operator").open(path)
    assert response.status_code in (400, 404)
    assert "Go to the first page" in response.text


def test_a_fault_is_logged_without_the_token(builder, monkeypatch, caplog):
    monkeypatch.setattr(authentication, "redirect_to", lambda *_: 1 / 0)
    link = builder.create_sign_in_link("ann")
    assert builder.create_client().open(link).status_code == 500
    assert "ZeroDivisionError" in caplog.text
    assert link.rpartition(".")[2] not in caplog.text


def test_corrupt_store_is_logged_and_the_note_is_redisplayed(builder, caplog):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-101")
    form = ann.get_hidden_fields(page) | {"answer": "contacted", "note": "Met on Monday"}
    (builder.directory / "eduwatch.db").write_bytes(b"not a store" * 1000)
    response = ann.open(f"{page}/answer", "POST", data=form)
    assert (response.status_code, "Met on Monday" in response.text) == (503, True)
    assert "restore your latest backup" in caplog.text


def test_answering_does_not_need_the_cycles_locks(builder):
    ann = builder.sign_in("ann")
    with open_store(builder.directory) as store, acquire_lock(store, "cycle"), acquire_lock(store, "mail"):
        ann.submit_response(builder.get_student_url("S-102"), "contacted")
    assert builder.get_states_by_origin("S-102") == {"low_mark": "acknowledged"}
