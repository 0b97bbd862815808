"""The alert lifecycle through the command line. The state machine and routing have their own table tests."""

from eduwatch import cycle
from helpers.cli import get_text_body, write_files
from helpers.workspace_builder import (
    ANN,
    BOB,
    INACTIVITY_RULE,
    LOW_MARK_RULE,
    OPERATOR,
    WorkspaceBuilder,
    to_date,
)

URL = "https://watch.example.edu"


def test_counsellor_is_notified_once_of_own_students(tmp_path):
    builder = WorkspaceBuilder(tmp_path)
    builder.add_marks(1, {0: 30, 1: 35, 2: 10})
    assert builder.get_notified_students(1) == {ANN: [2, 0], BOB: [1]}
    assert builder.get_notified_students(1) == builder.get_notified_students(20) == {}
    assert [(a["state"], a["counsellor"], a["notified"], a["reason"]) for a in builder.list_alerts(1)] == [
        ("open", BOB, str(to_date(1)), "Has a mark of 35")
    ]


def test_reason_is_updated_from_new_data(tmp_path):
    builder = WorkspaceBuilder(tmp_path)
    builder.add_marks(1, {0: 30})
    builder.add_marks(2, {0: 20})
    builder.run_day(1)
    builder.run_day(2)
    assert [alert["reason"] for alert in builder.list_alerts()] == ["Has a mark of 20"]


def test_students_beyond_capacity_wait_and_are_reranked(tmp_path):
    builder = WorkspaceBuilder(tmp_path, students=12, alerts={"capacity": 2})
    builder.add_marks(1, {0: 10, 2: 15, 4: 20, 6: 25, 8: 30})
    assert "3 more students are waiting" in get_text_body(builder.run_day(1)[ANN])
    assert "kept waiting" in builder.explain_student(4, 1)
    builder.add_marks(3, {4: 80, 8: 1})
    assert builder.get_notified_students(8) == {ANN: [8, 6]}


def test_second_alert_in_an_episode_is_notified_once(tmp_path):
    builder = WorkspaceBuilder(tmp_path, rules={"low": LOW_MARK_RULE, "quiet": INACTIVITY_RULE})
    builder.logins = [row for row in builder.logins if row[0] != builder.roster[0]["id"]]
    builder.add_marks(1, {0: 30})
    builder.add_marks(15, {0: 90})
    assert builder.get_notified_students(1) == {ANN: [0]}
    assert builder.get_notified_students(15) == {ANN: [0]}
    assert builder.get_notified_students(40) == builder.get_notified_students(50) == {}
    assert builder.get_alert_states(0) == ["resolved", "open"]


def test_alert_resolves_after_clearing_and_can_be_raised_again(tmp_path):
    builder = WorkspaceBuilder(tmp_path)
    for term_day, mark in {1: 30, 11: 60, 40: 30}.items():
        builder.add_marks(term_day, {0: mark})
    assert [bool(builder.get_notified_students(term_day)) for term_day in (1, 11)] == [True, False]
    assert builder.get_alert_states(0) == ["open"]
    builder.run_day(32)
    assert builder.get_alert_states(0) == ["resolved"]
    assert builder.get_notified_students(40) == {ANN: [0]}


def test_while_setting_sustains_only_an_alert_that_has_not_cleared(tmp_path):
    builder = WorkspaceBuilder(tmp_path, rules={"low": LOW_MARK_RULE | {"while": "mark < 50"}})
    builder.add_marks(1, {0: 30, 2: 30, 4: 45})
    builder.add_marks(2, {0: 45, 2: 60})
    builder.add_marks(3, {2: 45})
    assert [builder.get_notified_students(term_day) for term_day in (1, 2, 30)] == [{ANN: [0, 2]}, {}, {}]
    assert [builder.get_alert_states(student) for student in (0, 2, 4)] == [["open"], ["resolved"], []]
    assert builder.list_alerts(0)[0]["reason"] == "Has a mark of 45"
    assert 'while = "mark < 50"' in builder.explain_student(0, 30)


def test_while_setting_reads_only_names_from_the_condition(tmp_path):
    builder = WorkspaceBuilder(tmp_path, rules={"low": LOW_MARK_RULE | {"while": "days_silent > 1"}})
    assert "`while` reads 'days_silent', which `if` does not" in builder("check", exit_code=1).output


def test_for_setting_delays_the_alert(tmp_path):
    builder = WorkspaceBuilder(tmp_path, rules={"low": LOW_MARK_RULE | {"for": "3d"}})
    builder.add_marks(1, {0: 30, 2: 30})
    builder.add_marks(2, {2: 50})
    builder.add_marks(3, {2: 30})
    assert (
        builder.get_notified_students(1)
        == builder.get_notified_students(2)
        == builder.get_notified_students(3)
        == {}
    )
    assert builder.list_alerts() == []
    assert "not yet for as long" in builder.explain_student(0, 3)
    assert builder.get_notified_students(4) == {ANN: [0]}
    assert builder.get_notified_students(6) == {ANN: [2]}


def test_withdrawal_and_rule_removal_resolve_alerts(tmp_path):
    builder = WorkspaceBuilder(tmp_path)
    builder.add_marks(1, {0: 30, 1: 30})
    builder.run_day(1)
    builder.roster[0]["left"] = to_date(2)
    builder.run_day(2)
    assert (builder.get_alert_states(0), builder.get_alert_states(1)) == (["resolved"], ["open"])
    builder.rules = {}
    builder.run_day(3)
    assert builder.get_alert_states(1) == ["resolved"]
    assert [(row["origin"], row["kind"], row["fired"]) for row in builder.read_table("rules", "list")] == [
        ("low", "removed", 2)
    ]


def test_alert_without_response_gets_one_reminder(tmp_path):
    builder = WorkspaceBuilder(tmp_path, url=URL)
    builder.add_marks(1, {0: 30, 2: 30, 4: 30})
    builder.run_day(1)
    builder.record_response(2, "ack")
    builder.record_response(4, "dismiss")
    assert builder.get_notified_students(8) == {ANN: [0]}
    assert builder.get_notified_students(16) == {}
    assert [builder.get_alert_states(n) for n in (0, 2, 4)] == [["open"], ["acknowledged"], ["dismissed"]]


def test_a_snooze_counts_in_as_of_days_and_ends_in_a_reminder(tmp_path):
    builder = WorkspaceBuilder(tmp_path, url=URL)
    builder.add_marks(1, {0: 30})
    builder.run_day(1)
    builder.record_response(0, "snooze", "--days", 10)
    assert builder.get_notified_students(10) == {}
    assert "Reminder" in get_text_body(builder.run_day(11)[ANN])
    assert builder.get_notified_students(25) == {}
    assert builder.get_alert_states(0) == ["open"]


def test_manual_resolution_lasts_until_the_next_day(tmp_path):
    builder = WorkspaceBuilder(tmp_path)
    builder.add_marks(1, {0: 30})
    builder.run_day(1)
    builder.record_response(0, "resolve")
    assert builder.get_notified_students(1) == {}
    assert "is resolved" in builder("alerts", "ack", 1, exit_code=1).output
    assert builder.get_notified_students(2) == {ANN: [0]}


def test_response_covers_related_alerts_and_verdict_is_counted(tmp_path):
    builder = WorkspaceBuilder(
        tmp_path, rules={"low": LOW_MARK_RULE, "lower": LOW_MARK_RULE | {"if": "mark < 35"}}
    )
    builder.add_marks(1, {0: 30, 1: 38})
    builder.run_day(1)
    builder.record_response(0, "dismiss", "--verdict", "wrong", "--note", "Marked twice")
    builder.record_response(1, "ack", "--verdict", "helpful")
    builder.run_day(2)
    assert builder.get_alert_states(0) == ["dismissed", "dismissed"]
    assert "Marked twice" in builder("alerts", "show", builder.list_alerts(0)[0]["id"]).output
    counts = {
        row["origin"]: (row["fired"], row["helpful"], row["wrong"])
        for row in builder.read_table("rules", "list")
    }
    assert counts == {"low": (2, 1, 1), "lower": (1, 0, 1)}


def test_urgent_alert_without_response_escalates_once(tmp_path):
    builder = WorkspaceBuilder(tmp_path, url=URL, rules={"low": LOW_MARK_RULE | {"urgent": True}})
    builder.add_marks(1, {0: 30, 2: 30})
    assert builder.run_day(1)[ANN]["Subject"].startswith("Urgent: 2 students")
    builder.record_response(2, "ack")
    assert builder.get_notified_students(3) == {OPERATOR: [0]}
    assert builder.get_notified_students(4) == {}


def test_routing_with_delegate_multiple_counsellors_and_no_counsellor(tmp_path):
    builder = WorkspaceBuilder(tmp_path, alerts={"cover": {ANN.upper(): "cy@example.edu"}})
    builder.roster[1]["tutor"] = f"{BOB}; dee@example.edu"
    builder.roster[3]["tutor"] = ""
    builder.add_marks(1, {0: 30, 1: 30, 3: 30})
    assert builder.get_notified_students(1) == {
        "cy@example.edu": [0],
        BOB: [1],
        "dee@example.edu": [1],
        OPERATOR: [3],
    }


def test_rule_recipient_receives_only_that_rule(tmp_path):
    builder = WorkspaceBuilder(
        tmp_path, rules={"low": LOW_MARK_RULE, "quiet": INACTIVITY_RULE | {"to": "it@example.edu"}}
    )
    builder.logins = [row for row in builder.logins if row[0] != builder.roster[0]["id"]]
    builder.add_marks(1, {0: 30})
    mail = builder.run_day(20)
    assert "mark" in get_text_body(mail[ANN])
    assert "20 days" in get_text_body(mail["it@example.edu"])
    assert "mark" not in get_text_body(mail["it@example.edu"])


OUTLIER_PLUGIN_SOURCE = """
import eduwatch

class Everyone(eduwatch.OutlierDetector):
    name = "everyone"

    def fit(self, data):
        score = (data.numeric["mark"] - 70).abs()
        return eduwatch.Outliers(score=score, flagged=score > 20)

@eduwatch.hookimpl
def register_algorithms():
    return [Everyone]
"""


def test_only_adverse_outliers_of_non_shadow_models_alert(tmp_path):
    write_files(tmp_path, {"plugins/everyone.py": OUTLIER_PLUGIN_SOURCE})
    rules = {"reads": {"if": "odd.flagged", "then": "Is unusual"}}
    builder = WorkspaceBuilder(tmp_path, rules=rules, models={"odd": {"plugin": "everyone", "alert": False}})
    builder.add_marks(1, {0: 30, 2: 100})
    assert builder.get_notified_students(1) == {}
    assert sum(row["flagged"] for row in builder.read_table("results", "odd")) == 2
    builder.rules, builder.settings["models"]["odd"]["alert"] = {}, True
    assert builder.get_notified_students(2) == {ANN: [0]}
    assert builder.list_alerts(0)[0]["reason"] == "Latest mark: 30 (classmates: 70)"


def test_bands_can_be_read_by_number_or_by_name(tmp_path):
    model = {"plugin": "fisher", "features": ["mark"], "params": {"segments": 2}, "names": ["weak", "sound"]}
    rules = {
        "by_number": {"if": "level.band = 1", "then": "Is among the {level.band}"},
        "by_name": {"if": "level.band = 'weak'", "then": "Has {mark} in {mark.course}"},
    }
    builder = WorkspaceBuilder(tmp_path, rules=rules, models={"level": model})
    builder.add_marks(1, {0: 30})
    builder.run_day(1)
    assert [alert["reason"] for alert in builder.list_alerts()] == ["Is among the weak", "Has 30 in Maths"]
    assert builder.read_table("results", "level")[0] == {
        "student": "9000000",
        "cohort": "",
        "band": 1,
        "name": "weak",
    }
    builder("check", "--as-of", to_date(1))


def test_concurrent_response_is_not_overwritten(tmp_path, monkeypatch):
    builder = WorkspaceBuilder(tmp_path, url=URL)
    builder.add_marks(1, {0: 30, 2: 30})
    builder.run_day(1)
    save_change_set = cycle.save_change_set

    def respond_and_save(*arguments):
        builder.record_response(0, "dismiss")
        return save_change_set(*arguments)

    monkeypatch.setattr(cycle, "save_change_set", respond_and_save)
    assert builder.get_notified_students(8) == {ANN: [2]}
    assert builder.get_alert_states(0) == ["dismissed"]
