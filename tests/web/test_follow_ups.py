"""Notes, attempts, follow-up dates and closing, from the page to the digest, the export and erasure."""

import json
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from helpers.cli import get_text_body, read_outbox, run_cli
from helpers.console_scenario import FIRST_DAY, TODAY, run_next_cycle, update_roster


def to_date(day_number):
    return FIRST_DAY + timedelta(days=day_number)


def format_day(day):
    return f"{day.day} {day:%B}"


def run_and_read_digest(builder, username="ann", days_later=1):
    """Run the next cycle, and return the text of its digest for `username`; empty if there is none."""
    cycle = run_next_cycle(builder, days_later)
    assert not cycle.error_messages
    return "".join(
        get_text_body(message)
        for message in read_outbox(builder.directory)
        if message["To"].startswith(f"{username}@") and str(cycle.as_of) in message["Subject"]
    )


def test_a_note_needs_no_alert_and_the_list_shows_the_latest(builder):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-104")
    ann.submit_response(page, "note", note="Asked about housing")
    text = ann.extract_text(ann.submit_response(page, "note", note="Found a <room>"))
    assert text.index("Note Found a <room>") < text.index("Note Asked about housing")
    listing = ann.read("/?show=all")
    assert f"Noor Berg S-104 No alerts. {TODAY}: Found a <room>" in listing
    assert "housing" not in listing
    assert "Found a <room>" in run_cli(builder.directory, "student", "show", "S-104").output


@pytest.mark.parametrize(("button", "excerpt"), [("note", "Rang twice"), ("attempt", "Tried, no reply")])
def test_a_note_or_an_attempt_leaves_the_alert_open(builder, button, excerpt):
    ann = builder.sign_in("ann")
    ann.submit_response(builder.get_student_url("S-102"), button, note="Rang twice" * (button == "note"))
    assert builder.get_states_by_origin("S-102") == {"low_mark": "open"}
    assert f"Has a mark of 30 {TODAY}: {excerpt}" in ann.read("/")


def test_a_form_that_is_posted_twice_or_empty_adds_nothing(builder):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-104")
    ann.submit_response(page, "note")
    form = ann.get_hidden_fields(page) | {"answer": "attempt", "follow_up": str(TODAY)}
    for _ in range(2):
        ann.open(f"{page}/answer", "POST", data=form)
    assert len(builder.get_audit_log("--kind", "note")) == 2


@pytest.mark.parametrize("due", ["soon", str(FIRST_DAY), "9999-01-01"])
def test_an_invalid_follow_up_date_saves_nothing_and_returns_the_note(builder, due):
    page = builder.get_student_url("S-102")
    response = builder.sign_in("ann").submit_response(page, "contacted", note="Met today", follow_up=due)
    assert (response.status_code, "Met today" in response.text) == (400, True)
    assert builder.get_states_by_origin("S-102") == {"low_mark": "open"}


def test_only_counsellors_read_and_write_notes(builder):
    page = builder.get_student_url("S-101")
    builder.sign_in("ann").submit_response(page, "note", note="Private matter", follow_up=str(TODAY))
    aid = builder.sign_in("aid")
    for path in (page, "/", "/?show=all", "/?show=follow-up"):
        assert "Private matter" not in aid.read(path)
        assert "Follow-up due" not in aid.read(path)
    for client in (aid, builder.sign_in("ben")):
        assert client.post(f"{page}/answer", answer="note", note="Hello").status_code == 404


@pytest.mark.parametrize(("student_id", "button"), [("S-104", "contact"), ("S-102", "contacted")])
def test_a_follow_up_is_named_once_in_the_digest_of_its_date(builder, student_id, button):
    page, due = builder.get_student_url(student_id), to_date(3)
    ann = builder.sign_in("ann")
    ann.submit_response(page, button, note="Private matter", follow_up=str(due))
    assert student_id not in run_and_read_digest(builder)
    digest = run_and_read_digest(builder)
    assert f"({student_id}) · Reminder" in digest
    assert f"A follow-up was planned for {format_day(due)}." in digest
    assert f"You last contacted this student on {format_day(TODAY)}." in digest
    assert ("Has a mark of 30" in digest) == (student_id == "S-102")
    assert "Private matter" not in digest
    assert student_id not in run_and_read_digest(builder)
    assert "A follow-up was planned" in ann.read(page)
    run_cli(builder.directory, "student", "show", student_id)


def test_a_follow_up_of_a_student_who_was_never_named_is_a_reminder(builder):
    builder.sign_in("ann").submit_response(
        builder.get_student_url("S-103"), "contacted", follow_up=str(to_date(1))
    )
    assert "(S-103) · Reminder" in run_and_read_digest(builder)


def test_a_follow_up_passes_to_the_next_counsellor(builder):
    builder.sign_in("ann").submit_response(
        builder.get_student_url("S-104"), "contact", follow_up=str(to_date(1))
    )
    update_roster(builder, "Noor Berg,ann", "Noor Berg,ben")
    assert "ann@example.edu last contacted this student" in run_and_read_digest(builder, "ben")
    assert "Noor" not in run_and_read_digest(builder)


def test_an_ordinary_reminder_names_an_attempt_but_not_an_undone_contact(builder):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-102")
    ann.submit_response(page, "attempt")
    ann.submit_response(page, "contacted")
    ann.post(f"{page}/undo")
    digest = run_and_read_digest(builder, days_later=7)
    assert f"An attempt on {format_day(TODAY)} did not reach them." in digest
    assert "last contacted" not in digest


@pytest.mark.parametrize(
    ("due", "button", "is_pending"),
    [
        (TODAY, "attempt", True),
        (TODAY, "contacted", False),
        (TODAY + timedelta(days=5), "contacted", True),
        (TODAY + timedelta(days=5), "follow-up-done", False),
        (TODAY + timedelta(days=5), "close-supported", False),
    ],
)
def test_a_follow_up_is_listed_until_it_is_completed(builder, due, button, is_pending):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-102")
    ann.submit_response(page, "note", follow_up=str(due))
    assert ("Follow-ups due Émile Roux" in ann.read("/")) == (due == TODAY)
    ann.submit_response(page, button)
    assert ("Émile Roux" in ann.read("/?show=follow-up")) == is_pending


def test_a_closed_alert_keeps_its_reason_stays_silent_and_can_be_undone(builder):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-102")
    ann.submit_response(page, "close-no-need")
    ann.post(f"{page}/undo")
    assert builder.get_states_by_origin("S-102") == {"low_mark": "open"}
    assert "Closed: Support is in place" in ann.submit_response(page, "close-supported").text
    assert "Émile" not in run_and_read_digest(builder, days_later=8)
    assert "Émile Roux S-102 Closed" in ann.read("/?show=answered")
    assert "Support is in place" in run_cli(builder.directory, "student", "show", "S-102").output


def test_notes_and_follow_ups_are_exported_erased_and_sealed(builder):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-102")
    ann.submit_response(page, "close-left")
    ann.submit_response(page, "attempt", note="Left a voicemail", follow_up=str(to_date(1)))
    ann.submit_response(builder.get_student_url("S-104"), "note", note="Shares a flat with Émile Roux")
    run_next_cycle(builder)
    export = json.loads(run_cli(builder.directory, "student", "export", "S-102").stdout)
    assert [(note["kind"], note["text"], note["due"], note["actor"]) for note in export["notes"]] == [
        ("attempt", "Left a voicemail", None, "ann@example.edu"),
        ("follow-up", None, str(to_date(1)), "ann@example.edu"),
    ]
    assert "left" in [record["close_reason"] for record in export["alerts"][0]["history"]]
    assert "Shares a flat" in str(export["mentions"])

    run_cli(builder.directory, "student", "erase", "S-102", "--yes")
    stored = b"".join(path.read_bytes() for path in builder.directory.glob("eduwatch.db*"))
    assert (b"voicemail" in stored, b"Roux" in stored, b"Shares a flat" in stored) == (False, False, True)
    run_cli(builder.directory, "audit", "verify")
    with closing(sqlite3.connect(builder.directory / "eduwatch.db")) as connection, connection:
        connection.execute("UPDATE notes SET text = 'Edited'")
    assert "table notes" in run_cli(builder.directory, "audit", "verify", exit_code=1).output
