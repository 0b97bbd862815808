"""Tests of which flagged students a model alerts on, and of when an outcome rate is quoted."""

import tomllib
from datetime import date, timedelta

import numpy as np
import pytest

from eduwatch.conditions import parse
from eduwatch.workspace import Workspace
from helpers.cli import get_text_body, read_cli_table, read_outbox, run_cli, write_files
from helpers.workspace_builder import WorkspaceBuilder, to_date, to_student_id

TERM_STARTS = {"first": date(2023, 9, 1), "second": date(2024, 2, 1), "current": date(2024, 9, 1)}
STUDENT_COUNT = 100


def write_exports(directory, terms, generate_student):
    """Write exports for `terms`. `generate_student(term, n)` returns (login days, mark, has failed)."""
    files = {
        "roster": ["student,term,starts,ends,final_result"],
        "logins": ["student,date"],
        "marks": ["student,assessment,date,mark"],
    }
    for term in terms:
        start = TERM_STARTS[term]
        for n in range(STUDENT_COUNT):
            student, (login_days, mark, has_failed) = f"{term}{n}", generate_student(term, n)
            result = "" if term == "current" else "Fail" if has_failed else "Pass"
            files["roster"].append(f"{student},{term},{start},{start + timedelta(100)},{result}")
            files["logins"] += [f"{student},{start + timedelta(int(day))}" for day in login_days]
            files["marks"].append(f"{student},{term},{start + timedelta(10)},{mark}")
    write_files(directory, {f"data/{name}.csv": "\n".join(lines) for name, lines in files.items()})
    run_cli(directory, "init", *sorted(directory.glob("data/*")))


def run_term_day(directory, term_day, *options):
    """Run a cycle on `term_day` of the current term, and return the student numbers alerted by origin."""
    run_cli(directory, "run", "--as-of", TERM_STARTS["current"] + timedelta(term_day), *options)
    students_by_origin = {}
    for alert in read_cli_table(directory, "alerts", "list"):
        students_by_origin.setdefault(alert["origin"], set()).add(int(alert["student"][len("current") :]))
    return students_by_origin


def read_digests(directory):
    return " ".join(" ".join(map(get_text_body, read_outbox(directory))).split())


@pytest.mark.parametrize("terms", [["current"], ["first", "current"]])
def test_healthy_cohort_gets_almost_no_alerts_with_init_settings(tmp_path, terms):
    generator = np.random.default_rng(0)

    def generate_student(term, n):
        if term != "current" and n < 30:
            return range(0, 85, 9), 30 + n, True
        return generator.integers(1, 4, 85).cumsum() - 1, generator.integers(60, 96), False

    write_exports(tmp_path, terms, generate_student)
    for term_day in range(14, 85, 14):
        students_by_origin = run_term_day(tmp_path, term_day)
    assert len(set().union(*students_by_origin.values())) <= 0.05 * STUDENT_COUNT


def generate_rescaled_student(term, n):
    """The lowest 30 marks fail. The current term is marked on another scale."""
    return range(60), (n + 1) * (0.2 if term == "current" else 1), n < 30


def test_relative_learner_is_calibrated_after_a_change_of_scale(tmp_path):
    write_exports(tmp_path, ["first", "current"], generate_rescaled_student)
    # The data checks report the new scale, and the operator accepts it.
    students_by_origin = run_term_day(tmp_path, 42, "--accept")

    probabilities = [row["probability"] for row in read_cli_table(tmp_path, "results", "risk")]
    assert np.mean(probabilities) == pytest.approx(0.3, abs=0.02)
    assert students_by_origin["risk"] == set(range(11)) and "unusual" not in students_by_origin
    assert "of 100 students" in read_digests(tmp_path)
    with Workspace.open(tmp_path) as workspace:
        as_of = TERM_STARTS["current"] + timedelta(42)
        assert workspace.training(as_of).frame.mean_mark.max() == 100
        assert workspace.dataset(as_of).frame.mean_mark.max() == 20


def test_new_course_learns_from_other_courses(tmp_path):
    """The cohorts are three courses with different activity levels, and in each the least active fail."""

    def generate_student(course, n):
        step = {"first": 1, "second": 2, "current": 3}[course]
        return range(0, 60, step * (4 if n < 10 else 1)), 70, n < 10

    write_exports(tmp_path, TERM_STARTS, generate_student)
    assert run_term_day(tmp_path, 60)["risk"] == set(range(10))
    assert "Student current0 Has not been online for 9 days." in read_digests(tmp_path)


def test_gone_quiet_ignores_silence_that_is_usual_in_the_cohort(tmp_path):
    """Students 0 and 1 stop on day 25. Only 0 was online regularly; half the others come every ten days."""

    def generate_student(term, n):
        return {0: range(26), 1: [5, 25]}.get(n, range(n % 10, 41, 10 if n % 2 else 1)), 70, False

    write_exports(tmp_path, ["current"], generate_student)
    assert run_term_day(tmp_path, 40)["gone_quiet"] == {0}


def test_rate_is_not_quoted_after_an_uncorrected_change_of_scale(tmp_path):
    write_exports(tmp_path, ["first", "current"], generate_rescaled_student)
    settings_file = tmp_path / "eduwatch.toml"
    settings_file.write_text(settings_file.read_text().replace("\nrelative = true", ""))
    write_files(tmp_path, {"rules/low.toml": '[low]\nif = "mean_mark < 30"\nthen = "Has a low mark"'})

    assert run_term_day(tmp_path, 42, "--accept").keys() >= {"risk", "low"}
    assert "of 100 students" not in read_digests(tmp_path)


@pytest.mark.parametrize(("failure_step", "is_quoted"), [(1, True), (10, False)])
def test_rate_is_quoted_only_if_earlier_cohorts_agree(tmp_path, failure_step, is_quoted):
    def generate_student(term, n):
        return range(60), n + 1, n < 40 and (term == "first" or n % failure_step == 0)

    write_exports(tmp_path, TERM_STARTS, generate_student)
    assert run_term_day(tmp_path, 42)["risk"]
    assert ("of 100 students" in read_digests(tmp_path)) == is_quoted


def test_export_and_explanation_include_the_minimum_difference(tmp_path):
    def generate_student(term, n):
        return range(60), 20 if n < 2 else 70 + n / 5, n < 30

    write_exports(tmp_path, ["first", "current"], generate_student)
    settings_file = tmp_path / "eduwatch.toml"
    settings_file.write_text(settings_file.read_text().replace("initial_share", "# initial_share"))
    assert run_term_day(tmp_path, 42)["risk"] == {0, 1}

    [rule] = tomllib.loads(run_cli(tmp_path, "rules", "export", "risk").stdout).values()
    as_of = TERM_STARTS["current"] + timedelta(42)
    with Workspace.open(tmp_path) as workspace:
        assert parse(rule["if"]).holds(workspace.dataset(as_of).frame).sum() == 2
    explanation = " ".join(run_cli(tmp_path, "student", "show", "current3", "--as-of", as_of).output.split())
    assert "An alert also needs a clear difference from classmates:" in explanation


def test_index_alerts_while_the_learner_has_no_ended_cohort(tmp_path):
    write_exports(tmp_path, ["first", "current"], lambda term, n: (range(60), n + 1, n < 30))
    run_cli(tmp_path, "run", "--as-of", TERM_STARTS["first"] + timedelta(42))
    origins = {alert["origin"] for alert in read_cli_table(tmp_path, "alerts", "list")}
    assert "unusual" in origins and "risk" not in origins
    models = tomllib.loads((tmp_path / "eduwatch.toml").read_text())["models"]
    assert "activity_trend" in set(models["risk"]["features"]) - set(models["unusual"]["features"])


def list_alerted_students(builder):
    return {alert["student"] for alert in builder.list_alerts()}


@pytest.mark.parametrize(("min_difference", "expected"), [(None, [0]), (5, [0, 1])])
def test_flagged_outlier_needs_the_minimum_difference(tmp_path, min_difference, expected):
    builder = WorkspaceBuilder(tmp_path, 40, rules={}, models={"odd": {"plugin": "density_peaks"}})
    builder.settings["features"]["mark"] |= {"min_difference": min_difference} if min_difference else {}
    builder.add_marks(1, {0: 30, 1: 65})
    builder.run_day(5)
    assert sum(row["flagged"] for row in builder.read_table("results", "odd")) == 2
    assert list_alerted_students(builder) == set(map(to_student_id, expected))


def test_share_grows_from_initial_share_until_ramp_up(tmp_path):
    model = {"plugin": "risk_index", "initial_share": 0.05, "share": 0.25, "ramp_up": "20d"}
    builder = WorkspaceBuilder(tmp_path, 40, rules={}, models={"index": model})
    builder.add_marks(1, {n: n for n in range(15)})
    for term_day, expected_count in ((5, 4), (15, 8), (40, 10)):
        builder.run_day(term_day)
        assert list_alerted_students(builder) == set(map(to_student_id, range(expected_count)))


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"initial_share": 0.2}, "needs a `share`"), ({"fallback_for": "index"}, "is no other model")],
)
def test_invalid_policy_is_rejected(tmp_path, keys, message):
    builder = WorkspaceBuilder(tmp_path, models={"index": {"plugin": "risk_index", **keys}})
    assert message in builder("run", "--as-of", to_date(5), exit_code=None).output
