"""The counsellor's views: student list, search, responses and undo."""

import re
from datetime import UTC, date, datetime, timedelta

import pytest

from eduwatch.alerts.responses import get_response_dates
from eduwatch.cycle import run_cycle
from eduwatch.store import operator_state
from eduwatch.workspace import Workspace
from helpers.cli import get_text_body, read_cli_table, read_outbox, run_cli, write_files
from helpers.console_scenario import run_next_cycle, update_roster


def test_students_are_grouped_by_tab_and_sorted_by_priority(builder):
    ann = builder.sign_in("ann")
    new = ann.read("/")
    assert "New 2 Waiting 1 Answered 0 Eased 0" in new
    assert new.index("Mira Okafor") < new.index("Émile Roux")
    assert "Wei Chen" not in new
    assert "Wei Chen S-103 Has a mark of 45" in ann.read("/?show=waiting")


def test_student_list_is_paginated(builder):
    ids = [f"N-{number}" for number in range(60)]
    builder.edit_file(
        "students.csv",
        "S-108,",
        "".join(f"{student_id},,cy@example.edu,Maths\n" for student_id in ids) + "S-108,",
    )
    run_next_cycle(builder, 19, **dict.fromkeys(ids, (20, 0, 0)))
    cy = builder.sign_in("cy")
    pages = [cy.read(path) for path in ("/", "/?show=waiting", "/?show=waiting&page=2")]
    assert ["Next page" in page for page in pages] == [False, True, False]
    assert sorted(re.findall(r"Student (N-\d+)", " ".join(pages))) == sorted(ids)


@pytest.mark.parametrize(
    ("query", "expected"),
    [("ÉMILE", "Émile Roux"), ("okafor mira", "Mira Okafor"), ("s-104", "Noor Berg S-104 No alerts.")],
)
def test_search_finds_by_name_or_id_and_keeps_both_out_of_the_address(builder, query, expected):
    ann = builder.sign_in("ann")
    response = ann.post("/search", words=query)
    assert expected in ann.extract_text(response)
    assert "Wei Chen" not in response.text
    assert re.fullmatch(rb"student=\d+", response.request.query_string)


@pytest.mark.parametrize(
    "query",
    ["Tomas", "%", "*", "M?ra", "[a-z]", "\0", "' OR 1 --", "xy " * 9000, "x" * 60_000],
    ids=lambda query: repr(query[:9]),
)
def test_search_finds_nobody_else(builder, query):
    assert "None of your students" in builder.sign_in("ann").post("/search", words=query).text


def test_a_students_page_has_reasons_charts_and_what_was_sent(builder):
    run_next_cycle(builder, S_101=(20, 3, 500))
    as_of = builder.get_latest_cycle_date()
    page = builder.sign_in("ann").read(builder.get_student_url("S-101"))
    assert "Has a mark of 20 Offer a tutorial" in page
    assert "Latest mark 20 classmates: 57.5" in page
    assert f"{as_of} 20 57.5 {as_of - timedelta(days=1)} 10 57.5" in page
    assert "Has a mark of 10" in page[page.index("What was sent") :]
    assert "trial mail for ann@example.edu" in page
    assert "Days absent" not in page[: page.index("Beside classmates")]
    assert "Days absent 3 classmates: 0.5" in page


def test_a_chart_puts_the_higher_value_higher_up(builder):
    run_next_cycle(builder, S_102=(40, 2, 0))
    html = builder.sign_in("ann").open(builder.get_student_url("S-102")).text
    # The axis runs from 0 at a height of 106 to 60 at a height of 10.
    assert '<path class="own" d="M40.0 58.0L292.0 42.0h0"/>' in html


@pytest.mark.parametrize(
    ("button", "state", "label", "verdicts"),
    [
        ("contacted", "acknowledged", "Contacted", (0, 0)),
        ("snooze", "snoozed", "Snoozed until", (0, 0)),
        ("already-knew", "acknowledged", "Already knew", (1, 0)),
        ("wrong", "dismissed", "Wrong", (0, 1)),
    ],
)
def test_one_tap_answers_all_of_a_students_alerts_and_another_undoes_it(
    builder, button, state, label, verdicts
):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-101")
    ann.submit_response(page, button)
    assert builder.get_states_by_origin("S-101") == {"low_mark": state, "fees": state}
    assert f"Mira Okafor S-101 {label}" in ann.read("/?show=answered")
    [rule] = [
        row for row in read_cli_table(builder.directory, "rules", "list") if row["origin"] == "low_mark"
    ]
    assert (rule["already_knew"], rule["wrong"]) == verdicts

    assert "Answer undone" in ann.post(f"{page}/undo").text
    assert builder.get_states_by_origin("S-101") == {"low_mark": "open", "fees": "open"}
    assert {row["actor"] for row in builder.get_audit_log("--kind", "answer")} == {"ann@example.edu"}
    run_cli(builder.directory, "audit", "verify")


def test_a_note_and_helpful_are_kept_and_shown_once(builder):
    ann = builder.sign_in("ann")
    page = ann.extract_text(
        ann.submit_response(
            builder.get_student_url("S-101"), "contacted", note=" Met today.\r\nAll well. ", helpful="on"
        )
    )
    assert page.count("Contacted · Helpful Met today. All well.") == 1
    assert read_cli_table(builder.directory, "rules", "list")[0]["helpful"] == 1


def test_duplicate_submission_needs_only_one_undo(builder):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-101")
    ann.submit_response(page, "contacted")
    ann.submit_response(page, "contacted")
    ann.post(f"{page}/undo")
    assert set(builder.get_states_by_origin("S-101").values()) == {"open"}


def test_undo_restores_the_previous_response(builder):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-101")
    ann.submit_response(page, "already-knew")
    ann.submit_response(page, "wrong")
    assert "Already knew. Answered by ann@example.edu." in ann.post(f"{page}/undo").text


@pytest.mark.parametrize("undone_button", ["snooze", "wrong"])
def test_undo_keeps_the_earlier_verdict_and_drops_its_own(builder, undone_button):
    as_of = builder.get_latest_cycle_date()
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-101")
    ann.submit_response(page, "contacted", helpful="on")
    ann.submit_response(page, undone_button)
    ann.post(f"{page}/undo")
    rule = read_cli_table(builder.directory, "rules", "list")[0]
    assert (rule["helpful"], rule["wrong"]) == (1, 0)
    with Workspace.open(builder.directory) as workspace:
        assert operator_state.count_activity(workspace.store, as_of, as_of).wrong == 0


def test_a_response_shows_its_calendar_date_and_the_full_snooze(builder):
    ann, page, today = builder.sign_in("ann"), builder.get_student_url("S-102"), datetime.now(UTC).date()
    [alert_id], until = ann.get_hidden_fields(page)["alert"], today + timedelta(days=7)
    assert f"Snoozed until {until} {today}, by ann@example.edu" in ann.extract_text(
        ann.submit_response(page, "snooze")
    )
    for command in (("alerts", "show", alert_id), ("student", "show", "S-102")):
        assert (
            f"{today}: Snoozed by ann@example.edu until {until}."
            in run_cli(builder.directory, *command).stdout
        )
    assert f"snoozed until {until}." in run_cli(builder.directory, "alerts", "snooze", alert_id).stdout


def test_response_dates_are_in_the_workspaces_timezone():
    dates = get_response_dates(
        "2025-03-03T17:00:00+00:00", date(2025, 3, 2), date(2025, 3, 9), "Asia/Shanghai"
    )
    assert dates == (date(2025, 3, 4), date(2025, 3, 11))


def test_records_up_to_is_the_date_of_the_data(builder):
    as_of = builder.get_latest_cycle_date()
    with Workspace.open(builder.directory) as workspace:
        run_cycle(workspace, as_of + timedelta(days=17))
    for path in ("/", builder.get_student_url("S-102")):
        assert f"From the school's records up to {as_of}." in builder.sign_in("ann").read(path)


def test_a_frozen_source_that_lags_the_others_is_named_with_its_date(builder):
    source = '[sources.logins]\npath = "logins.csv"\nstudent = "id"\ntime = "day"\nstale_after = "3d"\n'
    builder.edit_file(
        "eduwatch.toml",
        "[features]",
        f'{source}[features]\nlogins = {{ source = "logins", aggregate = "count" }}',
    )
    last_login = builder.get_latest_cycle_date()
    write_files(builder.directory, {"logins.csv": f"id,day\nS-101,{last_login}\n"})
    as_of = run_next_cycle(builder, 17).as_of
    assert f"records up to {as_of}. Those from logins stop at {last_login}." in builder.sign_in("ann").read(
        "/"
    )


def test_nobody_undoes_a_colleagues_answer(builder):
    update_roster(builder, "Mira Okafor,ann@example.edu", "Mira Okafor,ann@example.edu;ben@example.edu")
    page = builder.get_student_url("S-101")
    builder.sign_in("ann").submit_response(page, "contacted")
    assert ">Undo<" not in builder.sign_in("ben").post(f"{page}/undo").text
    assert set(builder.get_states_by_origin("S-101").values()) == {"acknowledged"}


def test_an_alert_raised_after_the_page_was_opened_is_not_answered_unread(builder):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-102")
    form = ann.get_hidden_fields(page)
    run_next_cycle(builder, S_102=(30, 15, 0))
    ann.open(f"{page}/answer", "POST", data=form | {"answer": "contacted"})
    assert builder.get_states_by_origin("S-102") == {"low_mark": "acknowledged", "absent": "open"}
    assert "Émile Roux S-102 Urgent" in ann.read("/")


def test_the_next_digest_reminds_only_of_the_unanswered(builder):
    builder.sign_in("ann").submit_response(builder.get_student_url("S-101"), "contacted")
    run_next_cycle(builder, 7)
    as_of = builder.get_latest_cycle_date()
    [digest] = [m for m in read_outbox(builder.directory) if "ann@" in m["To"] and str(as_of) in m["Subject"]]
    assert "Émile Roux" in get_text_body(digest)
    assert "Mira Okafor" not in get_text_body(digest)


def test_a_note_that_cannot_be_saved_is_given_back(builder):
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-102")
    form = ann.get_hidden_fields(page) | {"answer": "contacted"}
    too_long = ann.open(f"{page}/answer", "POST", data=form | {"note": "长" * 4001})
    assert (too_long.status_code, "长" * 4001 in too_long.text) == (422, True)
    run_cli(builder.directory, "alerts", "resolve", form["alert"][0])
    too_late = ann.open(f"{page}/answer", "POST", data=form | {"note": "Met on Monday"})
    assert (too_late.status_code, "Met on Monday" in too_late.text) == (409, True)


def test_cleared_condition_is_not_shown_as_matching(builder):
    evidence_date = builder.get_latest_cycle_date()
    run_next_cycle(builder, S_102=(90, 0, 0))
    ann = builder.sign_in("ann")
    assert "Émile Roux" not in ann.read("/")
    assert "Émile Roux S-102 What was seen earlier no longer holds." in ann.read("/?show=eased")
    page = ann.read(builder.get_student_url("S-102"))
    assert f"What was seen No longer holds Last seen on {evidence_date}: Has a mark of 30" in page
    assert "Offer a tutorial" not in page


def test_a_frozen_alert_is_dated_even_after_an_answer(builder):
    as_of = builder.get_latest_cycle_date()
    evidence_date, ann, page = (
        as_of,
        builder.sign_in("ann"),
        builder.get_student_url("S-102"),
    )
    write_files(builder.directory, {"reports-broken.csv": 'id,day,mark,absences,debt\n"S-102,oops\n'})
    assert run_next_cycle(builder).error_messages
    assert f"Not checked since {evidence_date}: Has a mark of 30" in ann.read("/")
    answered = ann.extract_text(ann.submit_response(page, "contacted"))
    assert f"What was seen Cannot be checked at the moment Last seen on {evidence_date}" in answered
    assert "The source “reports” is out of date or cannot be read." in answered


def test_an_alert_that_is_not_yet_raised_or_never_was_is_not_shown(builder):
    builder.edit_file("rules/care.toml", 'action = "Offer a tutorial"', 'for = "5d"')
    ann = builder.sign_in("ann")
    for mark in (33, 80):
        run_next_cycle(builder, S_104=(mark, 0, 0))
        assert "What was seen No alerts." in ann.read(builder.get_student_url("S-104"))
        assert "New 2 Waiting 1 Answered 0 Eased 0" in ann.read("/")


def test_user_text_is_escaped(builder):
    markup = "<script>alert(1)</script>{x}"
    update_roster(builder, "Mira Okafor", markup)
    ann, page = builder.sign_in("ann"), builder.get_student_url("S-101")
    answered = ann.submit_response(page, "contacted", note=f"</textarea>{markup}\u202e")
    explained = builder.sign_in("auditor").open(f"/review{page}")
    for response in (answered, ann.open("/?show=answered"), explained):
        assert "&lt;script&gt;alert(1)&lt;/script&gt;{x}" in response.text
        assert "<script" not in response.text
        assert "\u202e" not in response.text


def test_pages_are_in_the_workspaces_language(builder):
    builder.edit_file("eduwatch.toml", "auditors", 'language = "zh"\nauditors')
    html = builder.sign_in("ann").open(builder.get_student_url("S-101")).text
    assert '<html lang="zh">' in html
    assert ">已联系</button>" in html
