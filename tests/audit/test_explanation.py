"""The explanation shows the rule or run that raised an alert, and what decided a learner's selection."""

import re

import pytest

from helpers.workspace_builder import LOW_MARK_RULE, WorkspaceBuilder, to_date, to_student_id

LEARNERS = """
from dataclasses import replace

import eduwatch

class RuleList(eduwatch.RuleLearner):
    name = "rule_list"

    def fit(self, data):
        return eduwatch.RuleSet.from_conditions(["mark < 10", "mark < 40", "mark < 50"], data)

class Points(RuleList):
    name = "points"

    def fit(self, data):
        rule_set = super().fit(data)
        rules = [replace(rule, points=points) for rule, points in zip(rule_set.rules, (4, 2, 1))]
        return replace(rule_set, rules=rules, points=eduwatch.Points(-1.0, 1.0))

@eduwatch.hookimpl
def register_algorithms():
    return [RuleList, Points]
"""


def get_origin_text(explanation, origin):
    """Return the section of `origin`, or else its line under "Not flagged by"."""
    match = re.search(rf"^{origin}\n(?: .*\n)+|^ +{origin}: .*", explanation, re.MULTILINE)
    return " ".join(match[0].split())


def test_a_changed_rule_is_shown_as_it_raised_the_alert(tmp_path):
    builder = WorkspaceBuilder(
        tmp_path, rules={"low": LOW_MARK_RULE | {"for": "2d"}}, url="https://eduwatch.example.edu"
    )
    builder.settings["auditors"] = ["auditor@example.edu"]
    builder.add_marks(1, {0: 35})
    builder.run_day(1)
    builder.run_day(3)
    raised = (
        'IF mark < 40 THEN Has a mark of {mark} (for = "2d") '
        f"Flagged on {to_date(3)} (alert 1): Has a mark of 35"
    )
    text = get_origin_text(builder.explain_student(0, 3), "low")
    assert raised in text and "since" not in text

    builder.rules = {"low": LOW_MARK_RULE | {"if": "mark < 30"}}
    builder.run_day(3)
    expected = f"{raised} The rule has changed since. It now reads: IF mark < 30"
    assert expected in get_origin_text(builder.explain_student(0, 3), "low")
    page = builder.sign_in("auditor").read(f"/review/students/{builder.get_student_key(to_student_id(0))}")
    assert expected in page

    builder.rules = {}
    builder.run_day(4)
    text = get_origin_text(builder.explain_student(0, 3), "low")
    assert f"{raised} The rule has changed since. As of {to_date(3)} it read: IF mark < 30" in text
    assert f"{raised} The rule has since been removed." in get_origin_text(
        builder.explain_student(0, 4), "low"
    )


@pytest.fixture(scope="module")
def learner_builder(tmp_path_factory):
    """Students 0 to 19 are current, and each model selects three. Students 1 to 4 are tied."""
    models = {name: {"plugin": name, "share": 0.15, "features": ["mark"]} for name in ("rule_list", "points")}
    builder = WorkspaceBuilder(
        tmp_path_factory.mktemp("learners"), 80, {}, models=models, outcome={"when": "failed = 1"}
    )
    builder.write_file("plugins/learners.py", LEARNERS)
    builder.settings["roster"]["cohort"] = "term"
    builder.marks, marks = [], [5, 20, 25, 30, 35, 45, *[70] * 14]
    for index, enrolment in builder.roster.items():
        mark, is_current = marks[index % 20], index < 20
        has_failed = mark < 50 and index not in (22, 23, 24, 25, 44, 45)
        enrolment |= {"term": "now", "failed": ""}
        if not is_current:
            enrolment |= {
                "term": "past",
                "failed": int(has_failed),
                "starts": to_date(-100),
                "ends": to_date(-10),
            }
        builder.add_marks(0 if is_current else -100, {index: mark})
    builder.run_day(1)
    builder.add_marks(2, {2: 60})
    builder.run_day(2)
    return builder


RULE_TIE = "Of the students with this rule, it selected only those with mark < 10 IS NOT TRUE AND mark <= 25."
POINTS_TIE = (
    "Points: 3. The cut-off was 3. +2 for mark < 40. +1 for mark < 50."
    " Of the students at the cut-off, it selected only those with mark <= 25."
)


@pytest.mark.parametrize(
    ("student", "is_flagged", "expected_rule_text", "expected_points_text"),
    [
        (
            0,
            True,
            "It selected every student with this rule.",
            "Points: 7. The cut-off was 3. +4 for mark < 10.",
        ),
        (2, True, f"{RULE_TIE} It held: mark = 25.", f"{POINTS_TIE} It held: mark = 25."),
        (3, False, f"{RULE_TIE} It did not hold: mark = 30.", f"{POINTS_TIE} It did not hold: mark = 30."),
        (5, False, "It selected nobody with this rule.", "Points: 1. The cut-off was 3. +1 for mark < 50. ["),
        (6, False, "None of its rules applied.", "Points: 0. The cut-off was 3. ["),
    ],
)
def test_a_learner_shows_what_decided(
    learner_builder, student, is_flagged, expected_rule_text, expected_points_text
):
    explanation = learner_builder.explain_student(student, 1)
    for origin, expected in (("rule_list", expected_rule_text), ("points", expected_points_text)):
        text = get_origin_text(explanation, origin)
        assert expected in text
        assert ("Flagged on" in text) is is_flagged


def test_an_earlier_alert_shows_the_run_that_raised_it(learner_builder):
    text = get_origin_text(learner_builder.explain_student(2, 2), "points")
    raising_run, later_run = text.split(f"As of {to_date(2)}: ")
    assert "Run 2 of points" in raising_run and f"{POINTS_TIE} It held: mark = 25. Flagged on" in raising_run
    assert "Run 4 of points" in later_run and "Points: 0. The cut-off was 3." in later_run


def test_a_model_alert_shows_its_run_after_a_cohort_rename(tmp_path):
    builder = WorkspaceBuilder(tmp_path, 40, {}, models={"unusual": {"plugin": "risk_index", "share": 0.05}})
    builder.settings["roster"]["cohort"] = "class"
    builder.add_marks(1, {0: 5})
    for term_day, name in ((1, "Maths"), (2, "Algebra")):
        builder.roster = {index: row | {"class": name} for index, row in builder.roster.items()}
        builder.run_day(term_day)
    text = get_origin_text(builder.explain_student(0, 2), "unusual")
    assert "Run 1 of risk_index" in text and f"As of {to_date(2)}: Run 2 of risk_index" in text
