"""Notifications about a student who was already named or answered, through the command line and console."""

import shutil
from pathlib import Path

import pytest

from helpers.cli import get_text_body
from helpers.workspace_builder import (
    ANN,
    BOB,
    INACTIVITY_RULE,
    LOW_MARK_RULE,
    WorkspaceBuilder,
    to_date,
    to_student_id,
)

URL = "https://eduwatch.example.edu"


def build_workspace_with_inactive_student(directory, **settings):
    """Student 0 has a low mark from day 1, and matches the inactivity rule from day 14."""
    builder = WorkspaceBuilder(directory, rules={"low": LOW_MARK_RULE, "quiet": INACTIVITY_RULE}, **settings)
    builder.logins = [row for row in builder.logins if row[0] != to_student_id(0) or row[1] == to_date(0)]
    builder.add_marks(1, {0: 30})
    builder.run_day(1)
    return builder


@pytest.mark.parametrize("response", [["ack"], ["dismiss", "--verdict", "wrong"], ["snooze", "--days", 60]])
def test_response_does_not_suppress_a_later_rule(tmp_path, response):
    builder = build_workspace_with_inactive_student(tmp_path)
    builder.record_response(0, *response)
    text = get_text_body(builder.run_day(14)[ANN])
    assert "Getting worse" in text and "mark" not in text
    assert "First named to you on 4 March. The reasons above are new since then." in text
    assert builder.get_notified_students(15) == {}


def test_response_does_not_cover_a_later_alert_that_is_waiting(tmp_path):
    builder = build_workspace_with_inactive_student(tmp_path)
    builder.settings["alerts"]["capacity_for"] = {ANN: 0}
    assert builder.get_notified_students(14) == {}
    builder("alerts", "dismiss", builder.list_alerts(0)[0]["id"])
    builder.settings["alerts"]["capacity_for"] = {}
    assert builder.get_notified_students(15) == {ANN: [0]}


def test_answered_student_is_handed_over_once(tmp_path):
    builder = build_workspace_with_inactive_student(tmp_path)
    builder.record_response(0, "ack")
    builder.roster[0]["tutor"] = BOB
    assert "Handed over to you\r\nHas a mark of 30." in get_text_body(builder.run_day(2)[BOB])
    assert builder.get_notified_students(3) == {}
    assert builder.get_alert_states(0) == ["acknowledged"]


def test_reminder_states_the_first_date_and_the_change(tmp_path):
    builder = WorkspaceBuilder(tmp_path, url=URL)
    builder.add_marks(1, {0: 30, 1: 30})
    builder.add_marks(5, {0: 20})
    builder.run_day(1)
    mail = builder.run_day(8)
    assert "First named to you on 4 March. Latest mark: 30 then, 20 now." in get_text_body(mail[ANN])
    assert "First named to you on 4 March. The reasons are the same as then." in get_text_body(mail[BOB])


def test_new_reason_is_marked_and_stated_once(tmp_path):
    text = get_text_body(build_workspace_with_inactive_student(tmp_path).run_day(14)[ANN])
    assert "\nHas a mark of 30." in text and "\nNew: Has not been online for" in text
    assert text.count("Has not been online") == 1


def test_reminder_omits_the_change_of_a_feature_without_a_concern(tmp_path):
    builder = WorkspaceBuilder(tmp_path, url=URL)
    del builder.settings["features"]["mark"]["concern"]
    builder.add_marks(1, {0: 30})
    builder.add_marks(5, {0: 20})
    builder.run_day(1)
    assert "The reasons are the same as then." in get_text_body(builder.run_day(8)[ANN])


LOW_COUNT = {"aggregate": "count", "where": "mark < 40", "window": "3d"}
# Each case: the feature `value`, the condition, student 0's marks by day, and the days with a notification.
OCCURRENCE_CASES = {
    "count": (LOW_COUNT, "value >= 1", {1: 30, 2: 70, 4: 30}, [1, 4]),
    "minimum": ({"aggregate": "min", "column": "mark"}, "value < 40", {1: 20, 2: 70, 3: 30}, [1, 3]),
    "share": ({"aggregate": "share", "where": "mark < 40"}, "value > 0.1", {1: 30, 2: 70, 3: 30}, [1, 3]),
    "per course": (LOW_COUNT | {"by": "course"}, "value >= 1", {1: 30, 2: 30}, [1, 2]),
    "other branch": (LOW_COUNT, "value >= 1 OR mark < 10 OR days_silent > 9", {1: 30, 2: 70}, [1]),
}


@pytest.mark.parametrize(
    ("feature", "condition", "marks", "expected"), OCCURRENCE_CASES.values(), ids=OCCURRENCE_CASES
)
def test_only_a_supporting_row_is_a_new_occurrence(tmp_path, feature, condition, marks, expected):
    builder = WorkspaceBuilder(tmp_path, rules={"low": {"if": condition, "then": "Is low", "urgent": True}})
    builder.settings["features"]["value"] = {"source": "marks", "concern": "high", **feature}
    builder.settings["sources"]["marks"] |= {"kind": "activity", "course": "course", "stale_after": "never"}
    for term_day, mark in marks.items():
        builder.add_marks(term_day, {0: mark})
    assert [term_day for term_day in range(1, 5) if builder.get_notified_students(term_day)] == expected


def test_page_rendered_before_a_recurrence_does_not_answer_it(tmp_path):
    builder = WorkspaceBuilder(tmp_path, url=URL, rules={"low": LOW_MARK_RULE | {"urgent": True}})
    builder.add_marks(1, {0: 30})
    builder.add_marks(2, {0: 20})
    builder.run_day(1)
    shown_entry_id = max(entry["id"] for entry in builder.get_audit_log())
    builder.run_day(2)
    ann, page = builder.sign_in("ann"), builder.get_student_url(to_student_id(0))
    assert ann.submit_response(page, "contacted", entry=shown_entry_id).status_code == 409
    ann.submit_response(page, "contacted")
    assert builder.get_alert_states(0) == ["acknowledged"]


def test_store_of_version_0_1_0_repeats_no_notification(tmp_path):
    released_workspace = Path(__file__).parents[1] / "stores" / "0.1.0"
    builder = WorkspaceBuilder(shutil.copytree(released_workspace, tmp_path / "school"), students=6)
    builder.settings["alerts"]["capacity"] = 2
    builder.add_marks(1, {0: 30, 2: 35, 4: 38})
    assert builder.get_notified_students(3) == {}
    assert builder.get_notified_students(8) == {ANN: [4]}
