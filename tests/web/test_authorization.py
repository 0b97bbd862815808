"""Access control for each role."""

import re

import pytest

from helpers.cli import run_cli
from helpers.console_scenario import run_next_cycle, update_roster
from helpers.people_scenario import add_people

PUBLIC_ENDPOINTS = {
    "static",
    "signin.sign_in",
    "signin.show_link_form",
    "signin.request_link",
    "signin.show_link_requested",
    "signin.sign_out",
}
STUDENT_ENDPOINTS = {"students.show_student", "responses.submit_response", "responses.undo_response"}
INSTRUCTOR_ENDPOINTS = {"referrals.show_form", "referrals.submit_referral"}
MANAGER_ENDPOINTS = {"overview.show_overview", "overview.download_overview"}
AUTHENTICATED_ENDPOINTS = {
    "students.list_students",
    "students.search_students",
    "students.show_search_results",
}


def request_all_routes(builder, client):
    """Request every route as `client`, with arguments that select student S-101. Sign out last."""
    student_key, urls = builder.get_student_key("S-101"), builder.app.url_map.bind("")
    values = {
        "student_key": student_key,
        "run_id": 1,
        "chart_index": 0,
        "token": "x",
        "filename": "console.css",
    }
    form = {"alert": list(range(1, 9)), "answer": "wrong", "words": "mira", "form": "csv", "student": "S-101"}
    referral_form = {"student": f"{student_key} Algebra", "category": "other", "note": "Seems tired"}
    responses = {}
    for rule in sorted(builder.app.url_map.iter_rules(), key=lambda rule: rule.endpoint == "signin.sign_out"):
        [method] = rule.methods - {"HEAD", "OPTIONS"}
        path = urls.build(rule.endpoint, {name: values[name] for name in rule.arguments}, method)
        path += f"?student={student_key}"
        posted = referral_form if rule.endpoint in INSTRUCTOR_ENDPOINTS else form
        responses[rule.endpoint] = client.open(path) if method == "GET" else client.post(path, **posted)
    return responses


@pytest.fixture
def builder_with_model(builder):
    """With a run that has a chart, so that every route has something to show."""
    builder.edit_file(
        "eduwatch.toml", "[console]", '[models.bands]\nplugin = "fisher"\nfeatures = "mark"\n[console]'
    )
    assert not run_next_cycle(add_people(builder)).error_messages
    return builder


def test_every_route_enforces_access_for_each_role(builder_with_model):
    builder, former = builder_with_model, builder_with_model.sign_in("ann")
    assert "Mira Okafor" in former.read(builder.get_student_url("S-101"))
    update_roster(builder, "ann@example.edu", "cy@example.edu")

    for endpoint, response in request_all_routes(builder, builder.create_client()).items():
        assert endpoint in PUBLIC_ENDPOINTS or response.status_code == 401, endpoint
        assert not re.search("Mira|S-101", response.text), endpoint
    for client in (builder.sign_in("ben"), former):
        for endpoint, response in request_all_routes(builder, client).items():
            expected = 200 if endpoint in AUTHENTICATED_ENDPOINTS else 404
            assert endpoint in PUBLIC_ENDPOINTS or response.status_code == expected, endpoint
            assert not re.search("Mira|S-101", response.text), endpoint
    for endpoint, response in request_all_routes(builder, builder.sign_in("auditor")).items():
        assert endpoint in PUBLIC_ENDPOINTS or response.status_code == (
            404 if endpoint in STUDENT_ENDPOINTS | INSTRUCTOR_ENDPOINTS else 200
        )
    for username, endpoints in (("dean", MANAGER_ENDPOINTS), ("tess", INSTRUCTOR_ENDPOINTS)):
        hidden_pattern = "Mira|S-10" if username == "dean" else "S-10[23578]|Has a mark|Owes|cy@|ann@"
        for endpoint, response in request_all_routes(builder, builder.sign_in(username)).items():
            expected = 200 if endpoint in AUTHENTICATED_ENDPOINTS | endpoints else 404
            assert endpoint in PUBLIC_ENDPOINTS or response.status_code == expected, endpoint
            assert not re.search(hidden_pattern, response.text), endpoint
    assert builder.get_audit_log("--kind", "answer") == []
    assert {row["kind"] for row in builder.get_audit_log("--actor", "auditor@example.edu")} == {
        "view",
        "export",
    }

    responses = request_all_routes(builder, builder.sign_in("cy"))
    assert all("Mira Okafor" in responses[endpoint].text for endpoint in STUDENT_ENDPOINTS)
    assert {row["actor"] for row in builder.get_audit_log("--kind", "answer")} == {"cy@example.edu"}


def test_inaccessible_and_unknown_students_give_the_same_response(builder):
    ben = builder.sign_in("ben")
    forbidden, unknown = ben.open(builder.get_student_url("S-101")), ben.open("/students/999")
    assert (forbidden.status_code, ben.extract_text(forbidden)) == (
        unknown.status_code,
        ben.extract_text(unknown),
    )


def test_an_answer_reaches_no_other_students_alert(builder):
    ben = builder.sign_in("ben")
    ben.submit_response(builder.get_student_url("S-105"), "wrong", alert=list(range(1, 9)))
    assert {row["student"] for row in builder.get_audit_log("--kind", "answer")} == {"S-105"}


def test_every_view_is_logged_by_student_key(builder):
    ann = builder.sign_in("ann")
    ann.read("/")
    ann.read(builder.get_student_url("S-103"))
    listed, viewed = builder.get_audit_log("--kind", "view")
    assert "students=2" in listed["detail"]
    assert listed in builder.get_audit_log("--student", "S-102")
    assert (viewed["actor"], viewed["student"]) == ("ann@example.edu", "S-103")
    assert "S-10" not in run_cli(builder.directory, "audit", "export").stdout


def test_cover_sees_the_students_of_a_counsellor_who_is_away_and_keeps_them(builder):
    page, ben = builder.get_student_url("S-101"), builder.sign_in("ben")
    builder.edit_file(
        "eduwatch.toml", "capacity", 'cover = { "ann@example.edu" = "ben@example.edu" }\ncapacity'
    )
    assert "Mira Okafor" in ben.read(page)
    assert "Mira Okafor" in builder.sign_in("ann").read(page)
    assert builder.sign_in("ann").open(builder.get_student_url("S-105")).status_code == 404
    builder.edit_file("eduwatch.toml", "cover =", "# cover =")
    assert ben.open(page).status_code == 404


def test_access_follows_a_roster_that_changes_and_changes_back(builder):
    page, row = builder.get_student_url("S-101"), "Mira Okafor,{}@example.edu"
    for previous, current in (("ann", "ben"), ("ben", "ann")):
        update_roster(builder, row.format(previous), row.format(current))
        assert [builder.sign_in(name).open(page).status_code for name in (previous, current)] == [404, 200]


def test_the_operator_answers_for_students_with_no_counsellor_and_for_no_others(builder):
    operator = builder.sign_in("operator")
    assert "Ada Quill" in operator.read("/")
    operator.submit_response(builder.get_student_url("S-106"), "contacted")
    assert builder.get_states_by_origin("S-106") == {"low_mark": "acknowledged"}
    assert operator.open(builder.get_student_url("S-101")).status_code == 404


def test_the_operator_can_answer_an_urgent_alert_once_it_has_come_to_them(builder):
    operator, page = builder.sign_in("operator"), builder.get_student_url("S-105")
    assert operator.open(page).status_code == 404
    run_next_cycle(builder, 2, S_105=(20, 12, 0))
    assert "Has a mark" not in operator.read(page)
    operator.submit_response(page, "contacted")
    assert builder.get_states_by_origin("S-105") == {"absent": "acknowledged", "low_mark": "open"}


def test_an_address_in_a_rule_sees_that_rules_alerts_and_nothing_else(builder):
    page, aid = builder.get_student_url("S-101"), builder.sign_in("aid")
    builder.sign_in("ann").submit_response(page, "snooze", note="Her father is ill")
    for page_text in (
        aid.read(page),
        aid.read("/?show=answered"),
        aid.extract_text(aid.post("/search", words="S-")),
    ):
        assert "Owes fees" in page_text
        assert not re.search("mark|father|Over the term|mail for ann|S-10[2-8]", page_text)
    assert aid.open(builder.get_student_url("S-102")).status_code == 404

    assert "Bursary offered" in aid.submit_response(page, "contacted", note="Bursary offered").text
    assert builder.get_states_by_origin("S-101") == {"fees": "acknowledged", "low_mark": "snoozed"}
    builder.edit_file("rules/care.toml", 'to = "aid@example.edu"', "")
    assert aid.open(page).status_code == 404


def test_a_counsellor_sees_a_student_only_in_their_own_cohort(builder):
    builder.edit_file("students.csv", "S-108,", "S-101,Mira Okafor,cy@example.edu,Drama\nS-108,")
    run_next_cycle(builder, 19)
    page = builder.get_student_url("S-101")
    builder.sign_in("cy").submit_response(page, "wrong", note="Fine in rehearsals")
    page_text = builder.sign_in("ann").read(page)
    assert "Mira Okafor S-101 New" in page_text
    assert not re.search("rehearsals|cy@", page_text)


def test_a_student_who_has_left_or_been_erased_is_gone_for_everybody(builder):
    ann, aid, mira, emile = (
        builder.sign_in("ann"),
        builder.sign_in("aid"),
        *map(builder.get_student_url, ["S-101", "S-102"]),
    )
    builder.edit_file("students.csv", "S-101,Mira Okafor,ann@example.edu,Maths\n", "")
    run_next_cycle(builder, 19)
    run_cli(builder.directory, "student", "erase", "S-102", "--yes")
    assert [client.open(page).status_code for client, page in [(ann, mira), (aid, mira), (ann, emile)]] == [
        404
    ] * 3
    assert builder.sign_in("auditor").open(f"/review{emile}").status_code == 404
    assert "(erased)" in builder.sign_in("auditor").read("/review/log")
