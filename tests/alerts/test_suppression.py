"""Tests of alert suppression for stale sources, failed models and excessive match rates."""

from helpers.cli import get_text_body, read_outbox, write_files
from helpers.workspace_builder import (
    ANN,
    BOB,
    INACTIVITY_RULE,
    LOW_MARK_RULE,
    OPERATOR,
    WorkspaceBuilder,
    get_named_students,
    to_date,
)

FAILING_PLUGIN_SOURCE = """
import eduwatch

class Brittle(eduwatch.OutlierDetector):
    name = "brittle"
    works: bool = True

    def fit(self, data):
        if not self.works:
            raise RuntimeError("out of order")
        return eduwatch.Outliers(score=-data.numeric["mark"], flagged=data.numeric["mark"] < 20)

@eduwatch.hookimpl
def register_algorithms():
    return [Brittle]
"""


def truncate_logins(builder, last_day):
    all_logins, builder.logins = (
        builder.logins,
        [row for row in builder.logins if row[1] <= to_date(last_day)],
    )
    return all_logins


def test_late_source_raises_no_alert(tmp_path):
    builder = WorkspaceBuilder(tmp_path, rules={"quiet": INACTIVITY_RULE | {"if": "days_silent >= 5"}})
    truncate_logins(builder, 10)
    assert builder.get_notified_students(18) == {}


def test_stale_source_freezes_dependents_and_is_reported_once(tmp_path):
    builder = WorkspaceBuilder(
        tmp_path, rules={"low": LOW_MARK_RULE, "quiet": INACTIVITY_RULE}, alerts={"resolve_after": "1d"}
    )
    builder.logins = [
        row for row in builder.logins if row[0] != builder.roster[0]["id"] or row[1] > to_date(25)
    ]
    all_logins = truncate_logins(builder, 20)
    assert builder.get_notified_students(20) == {ANN: [0]}
    builder.add_marks(30, {1: 30})
    mail = builder.run_day(35, exit_code=1)
    assert get_named_students(mail[BOB]) == [1]
    assert f"'logins' has had no new row since {to_date(20)}" in get_text_body(mail[OPERATOR])
    assert builder.run_day(37, exit_code=1) == {}
    assert "stale, with no new row for 17 days" in builder("check", "--as-of", to_date(37)).output
    assert builder.get_alert_states(0) == ["open"]
    for output in (
        builder.explain_student(0, 37),
        builder.explain_student(2, 37),
        builder("alerts", "show", 1).output,
    ):
        assert output.count("Frozen: The source “logins” is out of date") == 1
    builder.logins = all_logins
    assert builder.run_day(38)[OPERATOR]["Subject"] == "eduwatch has recovered"
    assert builder.run_day(39) == {}
    assert builder.get_alert_states(0) == ["resolved"]


def test_unreadable_source_freezes_dependents(tmp_path):
    builder = WorkspaceBuilder(tmp_path, alerts={"resolve_after": "0d"})
    builder.add_marks(1, {0: 30})
    builder.run_day(1)
    builder.add_marks(2, {0: 90, 1: "absent"})
    assert list(builder.run_day(2, exit_code=1)) == [OPERATOR]
    assert "marks.csv" in builder.output and "absent" in builder("check", exit_code=1).output
    assert builder.get_alert_states(0) == ["open"]


def test_invalid_cell_is_printed_by_check_and_never_stored(tmp_path):
    builder = WorkspaceBuilder(tmp_path)
    builder.run_day(1)
    builder.add_marks(2, {1: "O'Neil is in hospital"})
    notice = get_text_body(builder.run_day(2, exit_code=1)[OPERATOR])
    assert "Neil" not in builder.output
    assert "Neil is in hospital" in builder("check", exit_code=1).output
    assert "marks.csv, line 10, column 'mark'" in notice and "Neil" not in notice
    assert not any(b"Neil" in file.read_bytes() for file in tmp_path.glob("eduwatch.db*"))


def test_stored_rows_that_new_settings_cannot_read_freeze_only_their_source(tmp_path):
    builder = WorkspaceBuilder(
        tmp_path,
        rules={"low": LOW_MARK_RULE, "quiet": INACTIVITY_RULE},
        models={"bands": {"plugin": "fisher"}},
    )
    builder.add_marks(1, {0: 30})
    builder.logins = [row for row in builder.logins if row[0] != builder.roster[1]["id"]]
    assert builder.get_notified_students(1) == {ANN: [0]}
    builder.settings["features"]["odd"] = {"source": "marks", "column": "course", "aggregate": "sum"}
    mail = builder.run_day(15, exit_code=1)
    assert get_named_students(mail[BOB]) == [1] and "column 'course'" in get_text_body(mail[OPERATOR])
    assert "Frozen: The source “marks”" in builder.explain_student(0, 15)
    assert builder("runs", "replay", 2).output == "identical\n"
    assert "'Maths' is not a number" in builder("features", "--as-of", to_date(15), exit_code=1).output


def test_failed_model_freezes_its_alerts_and_dependent_rules(tmp_path):
    write_files(tmp_path, {"plugins/brittle.py": FAILING_PLUGIN_SOURCE})
    rules = {"low": LOW_MARK_RULE, "reads": {"if": "odd.score > -50 OR mark < 40", "then": "Is odd"}}
    builder = WorkspaceBuilder(
        tmp_path, rules=rules, models={"odd": {"plugin": "brittle"}}, alerts={"resolve_after": "0d"}
    )
    builder.add_marks(1, {0: 10})
    builder.add_marks(2, {0: 90, 1: 10})
    builder.run_day(1)
    builder.settings["models"]["odd"]["params"] = {"works": False}
    assert "out of order" in get_text_body(builder.run_day(2, exit_code=1)[OPERATOR])
    assert {a["origin"]: a["state"] for a in builder.list_alerts(0)} == {
        "odd": "open",
        "low": "resolved",
        "reads": "open",
    }
    assert [alert["origin"] for alert in builder.list_alerts(1)] == ["low"]
    assert [run["status"] for run in builder.read_table("runs", "list")] == ["ok", "failed"]
    assert builder.explain_student(0, 2).count("Frozen: The model “odd” gave no result.") == 2
    assert "brittle.py" in builder("runs", "show", 2).output


def test_a_skipped_model_resolves_nothing(tmp_path):
    write_files(
        tmp_path, {"plugins/brittle.py": FAILING_PLUGIN_SOURCE.replace("RuntimeError", "eduwatch.Skip")}
    )
    builder = WorkspaceBuilder(
        tmp_path, rules={}, models={"odd": {"plugin": "brittle"}}, alerts={"resolve_after": "0d"}
    )
    builder.add_marks(1, {0: 10})
    builder.run_day(1)
    builder.settings["models"]["odd"]["params"] = {"works": False}
    assert builder.run_day(2) == {}
    assert builder.get_alert_states(0) == ["open"]


def test_learner_without_training_data_is_skipped(tmp_path):
    builder = WorkspaceBuilder(tmp_path, models={"risk": {"plugin": "scorecard"}})
    assert builder.run_day(1) == {}
    assert [run["status"] for run in builder.read_table("runs", "list")] == ["skipped"]


def test_shrunken_roster_is_blocked_until_accepted(tmp_path):
    builder = WorkspaceBuilder(tmp_path, students=20)
    builder.add_marks(1, {19: 30})
    builder.run_day(1)
    builder.roster = {n: row for n, row in builder.roster.items() if n < 10}
    assert "--accept" in get_text_body(builder.run_day(2, exit_code=1)[OPERATOR])
    assert builder.run_day(3, exit_code=1) == {}
    assert builder.get_alert_states(19) == ["open"]
    builder.run_day(3, "--accept")
    assert builder.get_alert_states(19) == ["resolved"]


def test_excessive_match_rate_is_reported_once(tmp_path):
    builder = WorkspaceBuilder(tmp_path, students=30)
    builder.add_marks(1, dict.fromkeys(range(11), 30))
    mail = builder.run_day(1)
    assert "'low' matches 11 of the 30" in get_text_body(mail[OPERATOR])
    assert len(get_named_students(mail[ANN])) == 6
    assert builder.run_day(2) == {}


def test_urgent_rule_with_excessive_match_rate_is_blocked_until_accepted(tmp_path):
    builder = WorkspaceBuilder(tmp_path, students=30, rules={"low": LOW_MARK_RULE | {"urgent": True}})
    builder.add_marks(1, dict.fromkeys(range(11), 30))
    assert list(builder.run_day(1, exit_code=1)) == [OPERATOR]
    assert builder.run_day(2, exit_code=1) == {}
    assert builder.list_alerts() == []
    assert "Frozen: The urgent rule “low” is blocked" in builder.explain_student(0, 2)
    assert len(builder.get_notified_students(2, "--accept")[ANN]) == 6
    assert builder.run_day(3) == {}


def test_the_operator_gets_one_summary_a_month(tmp_path):
    builder = WorkspaceBuilder(tmp_path)
    builder.add_marks(1, {0: 30})
    for term_day in (1, 8, 30, 31):
        builder.run_day(term_day)
    [summary] = [message for message in read_outbox(tmp_path) if message["To"] == OPERATOR]
    assert summary["Subject"] == "eduwatch in 2025-03"
    assert "Cycles: 2. Alerts raised: 1. Digests sent: 1" in get_text_body(summary)
