"""The reasons that a digest entry gives, and the digest's data date."""

import pytest

from eduwatch.alerts.evidence_text import render_headline
from eduwatch.i18n import get_translator
from eduwatch.store.evidence import FeatureComparison
from helpers.cli import get_text_body, read_outbox, run_cli, write_files
from helpers.workspace_builder import ANN, INACTIVITY_RULE, WorkspaceBuilder, to_date, to_student_id

PLUGIN_SOURCE = """
import eduwatch

class Offline(eduwatch.OutlierDetector):
    name = "offline"

    def fit(self, data):
        return eduwatch.Outliers(score=data.numeric["days_silent"], flagged=data.numeric["days_silent"] > 9)

@eduwatch.hookimpl
def register_algorithms():
    return [Offline]
"""


def build_workspace_with_offline_students(directory, rules, **settings):
    """Student 0 was last online on the first day, and student 2 never."""
    write_files(directory, {"plugins/offline.py": PLUGIN_SOURCE})
    builder = WorkspaceBuilder(directory, rules=rules, **settings)
    builder.settings["sources"]["logins"]["kind"] = "activity"
    builder.logins = [row for row in builder.logins if row[0] not in (to_student_id(0), to_student_id(2))]
    builder.logins.append((to_student_id(0), to_date(0)))
    return builder


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("en", ["Has not been online for 16 days. Consider", "Has not been online this term. Consider"]),
        ("zh", ["已有 16 天没有上线。", "本学期还没有上过线。"]),
    ],
)
def test_entry_of_a_model_opens_with_behaviour(tmp_path, language, expected):
    builder = build_workspace_with_offline_students(
        tmp_path, {}, models={"odd": {"plugin": "offline"}}, language=language
    )
    for number, row in builder.roster.items():
        row["education"] = 0 if number == 0 else 3
    builder.marks = [row for row in builder.marks if row[0] == to_student_id(1)]
    features = builder.settings["features"]
    builder.settings["features"] = {
        "education": {"source": "roster", "column": "education", "concern": "low"},
        "silence_rank": features["days_silent"] | {"relative": True},
        **features,
    }
    text = get_text_body(builder.run_day(16)[ANN])
    assert f"(9000000)\r\n{expected[0]}" in text and f"(9000002)\r\n{expected[1]}" in text
    assert "Education" not in text and "Latest mark" not in text


def test_entry_of_a_rule_states_that_a_student_was_never_online(tmp_path):
    builder = build_workspace_with_offline_students(tmp_path, {"quiet": INACTIVITY_RULE})
    entries = get_text_body(builder.run_day(16)[ANN]).split("\r\n\r\n")
    assert [entry[:9] for entry in entries if "not been online this term" in entry] == ["Pupil N2x"]


@pytest.mark.parametrize("by_course", [{}, {"by": "course"}])
@pytest.mark.parametrize(("marked_count", "expected"), [(4, False), (5, True)])
def test_comparison_requires_that_most_classmates_have_a_value(tmp_path, marked_count, expected, by_course):
    builder = WorkspaceBuilder(tmp_path)
    builder.settings["sources"]["marks"] |= {"kind": "activity", "course": "course"}
    builder.settings["features"]["mark"] |= by_course
    builder.marks[marked_count:] = [(*row[:3], "") for row in builder.marks[marked_count:]]
    builder.add_marks(1, {0: 30})
    assert ("(classmates: 70)" in get_text_body(builder.run_day(1)[ANN])) is expected


@pytest.mark.parametrize("message", ["Is online, but failing", "Is online, but has {mark}"])
def test_entry_omits_a_comparison_that_shows_no_difference(tmp_path, message):
    rule = {"if": "mark < 40 AND days_silent < 5", "then": message}
    builder = WorkspaceBuilder(tmp_path, rules={"struggling": rule})
    builder.add_marks(1, {0: 30})
    text = get_text_body(builder.run_day(1)[ANN])
    assert "Latest mark: 30 (classmates: 70)" in text and "(classmates: 0)" not in text


def test_digest_states_the_date_of_the_data(tmp_path):
    builder = WorkspaceBuilder(tmp_path)
    builder.logins = [row for row in builder.logins if row[1] <= to_date(2)]
    builder.add_marks(1, {0: 30})
    assert f"records up to {to_date(2)}." in get_text_body(builder.run_day(4)[ANN])


def test_entry_opens_with_a_present_value_before_a_missing_one(tmp_path):
    builder = build_workspace_with_offline_students(tmp_path, {}, models={"odd": {"plugin": "offline"}})
    builder.marks = builder.marks[1:]
    text = get_text_body(builder.run_day(16)[ANN])
    assert "for 16 days. Consider checking in this week.\r\nLatest mark: none yet (classmates: 70)." in text


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"behaviour": "active_days", "value": 5, "median": 20}, "on 5 days this term (classmates: 20)"),
        ({"behaviour": "submitted_work", "value": 0, "median": 2}, "Has not handed in any work yet"),
        ({"behaviour": "mean_mark", "value": 45, "median": 75}, "average mark of 45% (classmates: 75%)"),
        (
            {"behaviour": "attendance", "value": 0.4, "is_share": True, "window": 14},
            "Attended 40% of classes",
        ),
        ({"behaviour": "absences", "value": 6, "course": "Art"}, "Art: Has missed 6 classes this term"),
        ({"behaviour": "missing_work", "value": 2, "item": "Quiz"}, "recorded for Quiz (2 pieces missing)"),
        ({"value": 3, "median": 9}, "Library visits: 3 (classmates: 9)"),
    ],
)
def test_headline_states_a_known_behaviour_as_a_sentence(fields, expected):
    assert expected in render_headline(FeatureComparison("Library visits", **fields), get_translator("en"))


def test_entry_of_a_model_names_the_missing_work_and_no_auxiliary_feature(tmp_path):
    students = [f"U{number}" for number in range(100, 140)]
    files = {
        "roster.csv": ["Student ID,Tutor", *(f"{student},{ANN}" for student in students)],
        "tasks.csv": ["Course,Assignment,Due date", "History,Essay 2,2025-11-03"],
        "submissions.csv": [
            "Student ID,Course,Assignment,Submitted",
            "U100,History,Essay 2,",
            *(f"{student},History,Essay 2,2025-11-02" for student in students[1:]),
        ],
    }
    write_files(tmp_path, {name: "\n".join(rows) for name, rows in files.items()})
    run_cli(tmp_path, "init", *(tmp_path / name for name in files))
    (tmp_path / "rules/missed_deadline.toml").unlink()
    settings_file = tmp_path / "eduwatch.toml"
    settings_file.write_text(settings_file.read_text() + '[models.all_features]\nplugin = "risk_index"')
    run_cli(tmp_path, "run", "--as-of", "2025-11-14")
    [text] = map(get_text_body, read_outbox(tmp_path))
    expected = "Has not handed in Essay 2 in History, due 3 November. Consider checking in this week."
    assert f"Student U100\r\n{expected}\r\n\r\n" in text
