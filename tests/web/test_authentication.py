"""Sign-in links, sessions, revocation and proxy authentication."""

import re
import sqlite3
from contextlib import closing
from datetime import timedelta
from hashlib import sha256

import pytest
from itsdangerous import URLSafeSerializer

from eduwatch import clock
from eduwatch.delivery.notifier_pool import NotifierPool
from eduwatch.delivery.outbox import DeliveryReport, send_queued_messages
from eduwatch.web import authentication
from eduwatch.workspace import Workspace
from helpers.cli import get_text_body, read_outbox, run_cli


@pytest.fixture
def set_clock_offset(monkeypatch):
    def set_offset(day_count):
        class ShiftedDatetime(clock.datetime):
            @classmethod
            def now(cls, timezone):
                return super().now(timezone) + timedelta(days=day_count)

        monkeypatch.setattr(clock, "datetime", ShiftedDatetime)

    return set_offset


def deliver_links(builder):
    with Workspace.open(builder.directory) as workspace:
        send_queued_messages(
            workspace.store,
            workspace.config,
            workspace.directory,
            NotifierPool(workspace.settings, workspace.directory),
            DeliveryReport(),
        )
    messages = [mail for mail in read_outbox(builder.directory) if mail["Subject"] == "Your link to eduwatch"]
    return [(mail["To"], re.search(r"https://\S+", get_text_body(mail))[0]) for mail in messages]


def dump_store(builder):
    with closing(sqlite3.connect(builder.directory / "eduwatch.db")) as connection:
        return list(connection.iterdump())


def test_opening_a_link_neither_modifies_the_store_nor_consumes_the_link(builder):
    link, before = (
        f"{builder.create_sign_in_link('ann')}?student={builder.get_student_key('S-101')}",
        dump_store(builder),
    )
    for method in ("HEAD", "GET", "GET"):
        assert builder.create_client().open(link, method, follow=False).location == builder.get_student_url(
            "S-101"
        )
    assert dump_store(builder) == before
    assert "Mira Okafor" in builder.create_client().read(link)


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_cookie_has_security_attributes(builder, scheme):
    builder.edit_file("eduwatch.toml", "https:", f"{scheme}:")
    cookie = (
        builder.create_client().open(builder.create_sign_in_link("ann"), follow=False).headers["Set-Cookie"]
    )
    assert set(cookie.split("; ")[1:]) == {"HttpOnly", "SameSite=Lax", "Path=/"} | (
        {"Secure"} if scheme == "https" else set()
    )


def test_a_session_ends_with_its_link_and_a_new_one_comes_by_mail(builder, set_clock_offset):
    link, ann = builder.create_sign_in_link("ann"), builder.sign_in("ann")
    set_clock_offset(14)
    form = ann.get_hidden_fields(builder.get_student_url("S-101")) | {
        "answer": "contacted",
        "note": "Met on Monday",
    }
    set_clock_offset(1)
    expired_response = ann.open(f"{builder.get_student_url('S-101')}/answer", "POST", data=form)
    assert (form["alert"] != [], expired_response.status_code, "Met on Monday" in expired_response.text) == (
        True,
        401,
        True,
    )
    expired = ann.open(link)
    assert (expired.status_code, 'value="ann@example.edu"' in expired.text) == (410, True)

    ann.post("/link", address=" Ann@Example.edu ")
    [(recipient, new_link)] = deliver_links(builder)
    assert recipient == "ann@example.edu"
    assert "Mira Okafor" in ann.read(new_link)
    assert "Mira Okafor" in ann.read(link), "an old link still leads on for whoever is signed in"


@pytest.mark.parametrize("is_from_link", [True, False])
def test_a_new_link_leads_to_the_student_who_was_asked_for(builder, set_clock_offset, is_from_link):
    client, page = builder.create_client(), builder.get_student_url("S-102")
    link = f"{builder.create_sign_in_link('ann')}?student={builder.get_student_key('S-102')}"
    set_clock_offset(15)
    [form_action] = re.findall(r'action="(/link.*?)"', client.open(link if is_from_link else page).text)
    client.post(form_action, address="ann@example.edu")
    [(_, new_link)] = deliver_links(builder)
    assert client.open(new_link).request.path == page


def test_an_altered_link_signs_nobody_in(builder):
    address_of_ann, signature_of_ben = (
        builder.create_sign_in_link("ann").rpartition(".")[0],
        builder.create_sign_in_link("ben").rpartition(".")[2],
    )
    for link in (f"{address_of_ann}.{signature_of_ben}", address_of_ann, "/in/链接"):
        response = builder.create_client().open(link)
        assert (response.status_code, response.headers.get("Set-Cookie")) == (410, None)


def test_signing_out_or_deleting_the_key_ends_a_session(builder):
    ann, ben = builder.sign_in("ann"), builder.sign_in("ben")
    ann.post("/out")
    assert (ann.open("/").status_code, ben.open("/").status_code) == (401, 200)
    (builder.directory / "eduwatch.key").unlink()
    assert ben.open("/").status_code == 401


def test_signing_out_revokes_the_cookie_and_its_link_but_no_other_link(builder):
    link, other_link, page = (
        builder.create_sign_in_link("ann"),
        builder.create_sign_in_link("ann"),
        builder.get_student_url("S-101"),
    )
    ann, second_browser = builder.create_client(), builder.create_client()
    for browser in (ann, second_browser):
        browser.read(link)
    form = second_browser.get_hidden_fields(page) | {"answer": "contacted"}
    ann.post("/out")
    assert second_browser.open(page).status_code == 401
    assert second_browser.open(f"{page}/answer", "POST", data=form).status_code == 401
    assert set(builder.get_states_by_origin("S-101").values()) == {"open"}
    assert builder.create_client().open(link).status_code == 410
    for valid_link in (other_link, builder.create_sign_in_link("ann")):
        assert "Mira Okafor" in builder.create_client().read(valid_link)


def test_the_operator_revokes_all_links_and_sessions_of_one_address(builder):
    unused_link, ann, ben = builder.create_sign_in_link("ann"), builder.sign_in("ann"), builder.sign_in("ben")
    assert "Warning" not in run_cli(builder.directory, "links", "revoke", " Ann@Example.edu").output
    assert [ann.open("/").status_code, ann.open(unused_link).status_code] == [401, 410]
    assert [ben.open("/").status_code, builder.sign_in("ann").open("/").status_code] == [200, 200]
    assert [row["detail"] for row in builder.get_audit_log("--kind", "revocation")] == [
        "address=ann@example.edu"
    ]


def test_revoking_a_mistyped_address_is_reported(builder):
    assert "check the spelling" in run_cli(builder.directory, "links", "revoke", "anne@example.edu").output
    assert "one email address" in run_cli(builder.directory, "links", "revoke", "ann", exit_code=1).output


def test_restoring_a_backup_does_not_undo_a_revocation(builder, tmp_path):
    link, ann, ben = builder.create_sign_in_link("ann"), builder.create_client(), builder.sign_in("ben")
    ann.read(link)
    run_cli(builder.directory, "backup", tmp_path / "backup.db")
    ann.post("/out")
    run_cli(builder.directory, "links", "revoke", "ben@example.edu")
    (tmp_path / "backup.db").replace(builder.directory / "eduwatch.db")
    assert [ann.open(link).status_code, ben.open("/").status_code] == [410, 401]


def test_a_link_without_an_issue_time_works_until_revoked(builder):
    ann = builder.sign_in("ann")
    key = (builder.directory / "eduwatch.key").read_text()
    signer = URLSafeSerializer(key, salt="link", signer_kwargs={"digest_method": sha256})
    link = f"/in/{signer.dumps(['ann@example.edu', '9999-01-01'])}"
    assert "Mira Okafor" in ann.read(link)
    ann.post("/out")
    assert ann.open(link).status_code == 410


def test_the_reply_is_the_same_whether_or_not_the_address_is_known(builder):
    known = [f"{username}@example.edu" for username in ("aid", "ann", "auditor", "operator")]
    others = ["nobody@example.edu", "", "ann@example.edu\nBcc: nobody@example.edu"]
    responses = [builder.create_client().post("/link", address=address) for address in known + others]
    assert len({(response.status_code, response.request.path, response.text) for response in responses}) == 1
    assert sorted(recipient for recipient, _ in deliver_links(builder)) == known


def test_links_are_limited_for_each_address(builder):
    responses = [
        builder.create_client().post("/link", address=f"{username}@example.edu")
        for username in ["ann"] * 5 + ["ben"]
    ]
    assert len({response.text for response in responses}) == 1
    assert sorted(recipient for recipient, _ in deliver_links(builder)) == ["ann@example.edu"] * 3 + [
        "ben@example.edu"
    ]


def test_links_are_limited_overall_until_an_hour_has_passed():
    rate_limiter = authentication.LinkRateLimiter()
    assert sum(rate_limiter.try_acquire(f"{number}@example.edu", 0) for number in range(500)) == 120
    assert not rate_limiter.try_acquire("ann@example.edu", 3599)
    assert rate_limiter.try_acquire("ann@example.edu", 3600)


def test_a_header_names_the_user_only_where_it_is_trusted(builder):
    ann = builder.create_client({"X-Remote-User": "Ann@Example.edu"})
    assert ann.open("/").status_code == 401
    builder.edit_file("eduwatch.toml", "[console]", '[console]\ntrusted_header = "X-Remote-User"')
    ann.submit_response(builder.get_student_url("S-102"), "contacted")
    assert [row["actor"] for row in builder.get_audit_log("--kind", "answer")] == ["ann@example.edu"]
    assert "Tomas" not in ann.read(builder.create_sign_in_link("ben")), (
        "a forwarded link does not outrank the proxy"
    )
    assert (
        builder.create_client({"X-Remote-User": "ben@example.edu, ann@example.edu"}).open("/").status_code
        == 401
    )


@pytest.mark.parametrize("proxy_strips_it", [False, True])
def test_console_supports_a_url_prefix(builder, proxy_strips_it):
    builder.edit_file("eduwatch.toml", 'example.edu"\nauditors', 'example.edu/care/"\nauditors')
    link = (
        builder.create_sign_in_link("ann").replace("/care", "")
        if proxy_strips_it
        else builder.create_sign_in_link("ann")
    )
    ann = builder.create_client()
    response = ann.open(link, follow=False)
    assert (response.location, "Path=/care;" in response.headers["Set-Cookie"]) == ("/care/", True)
    urls = re.findall(r'(?:href|src|action)="([^"#]+)"', ann.open("/care").text)
    assert f"/care{builder.get_student_url('S-101')}" in urls
    assert all(address.startswith("/care/") for address in urls)
