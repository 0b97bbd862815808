"""Tests of alerts whose cohort is renamed in the roster."""

from helpers.workspace_builder import ANN, WorkspaceBuilder, to_date


def build_dismissed_alert_workspace(directory):
    """Notify Ann of students 0 and 2 in the cohort Maths, and dismiss the alert of student 0."""
    builder = WorkspaceBuilder(directory)
    builder.settings["roster"]["cohort"] = "class"
    update_roster(builder, {"class": "Maths"})
    builder.add_marks(1, {0: 30, 2: 20})
    assert builder.get_notified_students(1) == {ANN: [2, 0]}
    builder.record_response(0, "dismiss")
    return builder


def update_roster(builder, fields):
    builder.roster = {n: row | fields for n, row in builder.roster.items()}


def test_renamed_cohort_keeps_its_alerts_and_responses(tmp_path):
    builder = build_dismissed_alert_workspace(tmp_path)
    expected = [(alert["id"], alert["state"]) for alert in builder.list_alerts()]
    for term_day, name in ((2, "MATH-101"), (9, "Algebra"), (10, "Maths")):
        update_roster(builder, {"class": name})
        assert builder.get_notified_students(term_day) == {}
        assert [(alert["id"], alert["state"]) for alert in builder.list_alerts()] == expected
        assert {(alert["cohort"], alert["counsellor"]) for alert in builder.list_alerts()} == {(name, ANN)}
    builder("audit", "verify")


def test_cohort_with_other_dates_is_not_a_rename(tmp_path):
    builder = build_dismissed_alert_workspace(tmp_path)
    update_roster(builder, {"class": "Maths II", "starts": to_date(5)})
    builder.add_marks(6, {0: 30})
    assert builder.get_notified_students(6) == {ANN: [0]}


def test_renames_are_logged_and_earlier_days_keep_their_explanation(tmp_path):
    builder = build_dismissed_alert_workspace(tmp_path)
    arguments = ("student", "show", builder.list_alerts()[0]["student"], "--as-of", to_date(1))
    expected = builder(*arguments).output
    for term_day, name in ((2, "MATH-101"), (3, "Algebra")):
        update_roster(builder, {"class": name})
        builder.get_notified_students(term_day)
    assert "Flagged on" in expected and builder(*arguments).output == expected
    assert len(builder.read_table("audit", "log", "--kind", "cohort-rename")) == 2
