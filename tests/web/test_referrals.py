"""Referrals: from an instructor's form or the command line, through routing, to closing and erasure."""

import json
import re
import sqlite3

import pytest

from eduwatch import cycle
from eduwatch.alerts.referrals import MAX_REFERRALS_PER_AUTHOR
from eduwatch.audit.descriptions import CLOSE_REASONS
from eduwatch.service.config_reloader import ConfigReloader
from eduwatch.service.scheduler import Scheduler
from helpers.cli import get_text_body, run_cli, write_files
from helpers.console_scenario import TODAY, run_next_cycle, update_roster
from helpers.people_scenario import add_people, find_messages, submit_referral
from helpers.smtp_server import start_smtp_server

CLOSE_BUTTON = f"close-{next(iter(CLOSE_REASONS))}"


@pytest.fixture
def builder(builder):
    return add_people(builder)


def send_due_mail(builder):
    Scheduler(ConfigReloader(builder.directory)).send_due_mail()


def list_recipients(builder, text):
    return sorted(message["To"].partition("@")[0] for message in find_messages(builder, text))


def test_an_instructor_asks_for_a_link_and_can_refer_only_their_current_students(builder):
    tess = builder.create_client()
    tess.post("/link", address="Tess@example.edu")
    send_due_mail(builder)
    [message] = find_messages(builder, "the new link")
    page_text = tess.read(re.search(r"https://\S+", get_text_body(message))[0])
    assert sorted(re.findall(r"S-\d+", page_text)) == ["S-101", "S-104", "S-106"]
    assert [submit_referral(builder, tess, each).status_code for each in ("S-107", "S-108")] == [404, 404]
    assert submit_referral(builder, tess, "S-104", category="gossip").status_code == 400
    for note in (" ", "x" * 1001):
        response = submit_referral(builder, tess, "S-104", note)
        assert (response.status_code, f">{note}</textarea>" in response.text) == (422, True)
    assert builder.get_audit_log("--kind", "referral") == []

    builder.edit_file("classes.csv", "tess@example.edu; ", "")
    builder("import")
    assert submit_referral(builder, tess, "S-104").status_code == 404
    assert submit_referral(builder, builder.sign_in("uma"), "S-104").status_code == 200


def test_a_referral_gets_capacity_first_and_lasts_until_it_is_closed(builder):
    builder.edit_file("eduwatch.toml", "capacity = 2", "capacity = 1\nresolve_after = '1d'")
    tess, ann, page = builder.sign_in("tess"), builder.sign_in("ann"), builder.get_student_url("S-104")
    assert "was received" in submit_referral(builder, tess, "S-104", "<b>{mark}</b> Seems exhausted").text
    send_due_mail(builder)
    run_next_cycle(builder)
    assert find_messages(builder, "exhausted") == []
    run_next_cycle(builder, 6)
    [digest] = find_messages(builder, "(Wellbeing · Algebra): “<b>{mark}</b> Seems exhausted”")
    assert (digest["To"], "Wei Chen" in get_text_body(digest)) == ("ann@example.edu", False)
    assert "<b>{mark}" not in digest.get_body(("html",)).get_content()

    receipt_text = tess.read("/refer")
    assert f"Noor Berg S-104 Received on {TODAY}" in receipt_text
    assert "Referred by tess@example.edu" in ann.read(page)
    ann.submit_response(page, "contacted", note="Her father is ill")
    run_next_cycle(builder, 3)
    assert builder.get_states_by_origin("S-104") == {"referral": "acknowledged"}
    assert tess.read("/refer") == receipt_text

    ann.submit_response(page, CLOSE_BUTTON, note="Passed to the nurse")
    run_next_cycle(builder)
    assert builder.get_states_by_origin("S-104") == {"referral": "resolved"}
    assert tess.read("/refer") == f"{receipt_text} · Closed on {TODAY}"
    assert "Seems exhausted" in builder("student", "show", "S-104").output


def test_an_urgent_referral_is_sent_once_between_cycles_and_again_on_each_new_one(builder):
    tess = builder.sign_in("tess")
    for _ in range(2):
        submit_referral(builder, tess, "S-101", "Was crying", urgent="on")
        send_due_mail(builder)
    run_next_cycle(builder)
    [digest] = find_messages(builder, "Was crying")
    assert (digest["To"], digest["Subject"][:7]) == ("ann@example.edu", "Urgent:")
    assert "this week" not in get_text_body(digest)

    ann = builder.sign_in("ann")
    assert "Mira Okafor S-101 Urgent" in ann.read("/")
    ann.submit_response(builder.get_student_url("S-101"), "contacted")
    builder("alerts", "refer", "S-101", "--note", "Left the building", "--urgent")
    builder("alerts", "refer", "S-106", "--note", "Has nowhere to sleep", "--urgent")
    send_due_mail(builder)
    assert list_recipients(builder, "Left the building") == ["ann"]
    assert list_recipients(builder, "nowhere to sleep") == ["operator"]


def test_an_unanswered_urgent_referral_is_escalated_and_follows_a_handover(builder):
    builder.edit_file("rules/care.toml", "urgent = true", "")
    builder("alerts", "refer", "S-104", "--note", "Was crying", "--urgent")
    run_next_cycle(builder)
    run_next_cycle(builder, 2)
    assert "Was crying" in builder.sign_in("operator").read(builder.get_student_url("S-104"))
    update_roster(builder, "Noor Berg,ann@", "Noor Berg,cy@")
    run_next_cycle(builder)
    assert list_recipients(builder, "Was crying") == ["ann", "cy", "operator"]


def test_an_outage_leaves_one_digest_for_several_urgent_referrals(builder):
    with start_smtp_server() as server:
        builder.edit_file("eduwatch.toml", "\n[alerts]", f"\n{server.toml()}\n[alerts]")
    for student_id in ("S-101", "S-104"):
        builder("alerts", "refer", student_id, "--note", f"Worry about {student_id}", "--urgent")
        send_due_mail(builder)
        send_due_mail(builder)
    assert len(builder.get_audit_log("--kind", "mail", "--actor", "scheduler")) == 2
    builder.edit_file("eduwatch.toml", server.toml(), "")
    with start_smtp_server() as server:
        builder.edit_file("eduwatch.toml", "\n[alerts]", f"\n{server.toml()}\n[alerts]")
        run_next_cycle(builder)
    bodies = [get_text_body(message) for message in server.messages]
    assert [body.count("Worry about") for body in bodies if "Worry" in body] == [2]


def test_a_further_referral_reopens_an_answered_one_and_is_sent(builder):
    builder("alerts", "refer", "S-108", "--note", "Seems tired")
    run_next_cycle(builder)
    builder.sign_in("ben").submit_response(builder.get_student_url("S-108"), "contacted")
    builder("alerts", "refer", "S-108", "--note", "Fell asleep")
    run_next_cycle(builder)
    run_next_cycle(builder)
    assert list_recipients(builder, "Fell asleep") == ["ben"]
    assert [row["state"] for row in builder.read_table("alerts", "list", "--student", "S-108")] == ["open"]


def test_a_referral_during_a_cycle_is_not_overwritten(builder, monkeypatch):
    builder("alerts", "refer", "S-108", "--note", "Seems tired")
    save_change_set = cycle.save_change_set

    def refer_and_save(*arguments):
        builder("alerts", "refer", "S-108", "--note", "Was crying", "--urgent")
        return save_change_set(*arguments)

    monkeypatch.setattr(cycle, "save_change_set", refer_and_save)
    run_next_cycle(builder)
    send_due_mail(builder)
    assert list_recipients(builder, "Was crying") == list_recipients(builder, "Seems tired") == ["ben"]


def test_the_rate_limit_is_per_author_and_hands_the_note_back(builder):
    tess = builder.sign_in("tess")
    for index in range(MAX_REFERRALS_PER_AUTHOR):
        assert submit_referral(builder, tess, "S-104", f"Note {index}", follow=False).status_code == 303
    response = submit_referral(builder, tess, "S-101", "One more")
    assert (response.status_code, "One more</textarea>" in response.text) == (429, True)
    assert submit_referral(builder, builder.sign_in("uma"), "S-104").status_code == 200


def test_the_command_rejects_an_unknown_student_an_ambiguous_cohort_and_a_reserved_name(builder):
    assert "not a current student" in builder("alerts", "refer", "S-999", "--note", "x", exit_code=1).output
    update_roster(builder, "S-108,", "S-101,Mira Okafor,cy@example.edu,Drama\nS-108,")
    run_next_cycle(builder, 19)
    assert "--cohort" in builder("alerts", "refer", "S-101", "--note", "x", exit_code=1).output
    builder("alerts", "refer", "S-101", "--note", "Missed rehearsals", "--cohort", "Drama", "--urgent")
    send_due_mail(builder)
    assert list_recipients(builder, "Missed rehearsals") == ["cy"]
    builder.edit_file("rules/care.toml", "[fees]", "[referral]")
    assert "reserved" in builder("run", exit_code=1).output


def test_referrals_are_exported_erased_and_sealed(builder):
    tess = builder.sign_in("tess")
    submit_referral(builder, tess, "S-104", "Sleeps in the library", urgent="on")
    submit_referral(builder, tess, "S-101", "Argued with Noor Berg", urgent="on")
    run_next_cycle(builder)
    export = json.loads(builder("student", "export", "S-104").stdout)
    assert [(row["author"], row["note"]) for row in export["referrals"]] == [
        ("tess@example.edu", "Sleeps in the library")
    ]
    assert {row["address"] for row in export["instructors"]} == {"tess@example.edu", "uma@example.edu"}

    builder("student", "erase", "S-104", "--yes")
    stored = (builder.directory / "eduwatch.db").read_bytes()
    assert [text in stored for text in (b"in the library", b"Noor", b"Argued with")] == [False, False, True]
    assert "S-104" not in tess.read("/refer")
    builder("audit", "verify")
    connection = sqlite3.connect(builder.directory / "eduwatch.db", isolation_level=None)
    connection.execute("UPDATE referrals SET note = 'Nothing'")
    connection.close()
    assert "referrals" in builder("audit", "verify", exit_code=1).output


def test_init_prefers_the_instructors_addresses_to_their_names(tmp_path):
    student_ids = range(20401, 20421)
    roster = "".join(f"{each},Pupil {each},ann@example.edu\n" for each in student_ids)
    courses = "".join(
        f"{each},{course},Tess Lane,tess@example.edu\n" for each in student_ids for course in ("Art", "Law")
    )
    write_files(
        tmp_path,
        {
            "data/students.csv": f"Student ID,Name,Counsellor\n{roster}",
            "data/enrolments.csv": f"Student ID,Course,Instructor,Instructor email\n{courses}",
        },
    )
    run_cli(tmp_path, "init", *sorted(tmp_path.glob("data/*")))
    assert 'instructor = "Instructor email"' in (tmp_path / "eduwatch.toml").read_text("utf-8")
