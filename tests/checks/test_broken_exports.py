"""Broken exports, with the settings that `init` writes: no false alert, none lost, one notice."""

import re
import tomllib
from datetime import timedelta

import pandas as pd
import pytest
import tomli_w

from helpers.cli import run_cli
from helpers.faulty_term import ABSENT, FAILING, NEWLY_FAILING, QUIET, to_date

TRUE_ALERTS = {FAILING, ABSENT}


@pytest.fixture
def started(term):
    """The term after an undisturbed cycle on day 30. `baseline` has the students with alerts."""
    term.baseline = term.get_alerted_students()
    assert term.baseline >= TRUE_ALERTS
    return term


def assert_one_notice(term, days, *expected_parts):
    (notice,) = [notice for day in days for notice in term.run(day)]
    assert [part for part in expected_parts if part not in notice] == [], notice
    assert not re.search(r"\b0*(1[0-8]\d|5\d\d)\.0|\b00\d{3}\b", notice)


def assert_true_alerts(term, *students):
    alerted = term.get_alerted_students()
    assert {*TRUE_ALERTS, *students} <= alerted <= {*term.baseline, *students}


def test_omitted_class_is_frozen_and_the_quiet_student_is_named(started):
    whole = started.activity
    started.drop_activity(started.first_class, 36)
    assert_one_notice(started, [42, 50], "'activity'", "15 students", "since 2025-10-07", "omits a class")
    assert_true_alerts(started, QUIET)
    output = run_cli(started.directory, "check", "--as-of", to_date(50), exit_code=1).output
    assert started.cycle.error_messages[0] in output
    started.activity = whole
    (notice,) = started.run(54)
    assert "No longer a problem" in notice
    assert_true_alerts(started, QUIET)
    for run_id in (3, 5):
        run_cli(started.directory, "runs", "replay", run_id)


@pytest.mark.parametrize("row_count", [100, 0])
def test_truncated_gradebook_resolves_nothing(started, row_count):
    started.set_marks(NEWLY_FAILING, 20)
    whole, started.gradebook = started.gradebook, started.gradebook.iloc[:row_count]
    assert_one_notice(started, [31, 33], "'marks'", f"has {row_count} rows", "against 270")
    assert_true_alerts(started)
    started.gradebook = whole
    started.run(34)
    assert started.cycle.error_messages == []
    assert NEWLY_FAILING in started.get_alerted_students()


def test_gradebook_that_stops_changing_is_frozen(started):
    for day, mark in ((31, 80), (33, 81)):
        started.set_marks(started.ids[0], mark)
        assert started.run(day) == []
    assert_one_notice(started, [33 + 73], "'marks' has not changed since 2025-10-04, for 73 days")
    assert_true_alerts(started, QUIET)
    assert started.cycle.cohorts[0].data.frame.filter(like="mark").isna().all(axis=None)


@pytest.mark.parametrize("template", ["{}", "{}.0"])
def test_reformatted_ids_are_matched(started, template):
    rows = started.activity
    is_changed = rows["Student ID"].isin(started.first_class) & (rows.Date > to_date(30))
    rows.loc[is_changed, "Student ID"] = rows["Student ID"][is_changed].astype(int).map(template.format)
    assert_one_notice(started, [48, 49], "'activity'", "15 students", "as text")
    assert_true_alerts(started, QUIET)
    assert started.cycle.error_messages == []


def test_renamed_status_freezes_attendance(started):
    rows = started.attendance
    rows.loc[(rows.Status == "Present") & (rows.Date > to_date(30)), "Status"] = "Zugegen"
    assert_one_notice(started, [46, 50], "'register'", "89 students", "sources.register.statuses")
    assert_true_alerts(started, QUIET)
    assert "Zugegen" not in started.cycle.error_messages[0]
    assert "Zugegen" in run_cli(started.directory, "check", "--as-of", to_date(50), exit_code=1).output


@pytest.mark.parametrize("id_prefix", ["00", "07"])
def test_running_term_continues_beside_next_terms_roster(started, id_prefix):
    is_current = started.roster.Term == "Autumn"
    started.roster = started.roster[is_current].assign(
        Term="Winter", **{"Start Date": to_date(160), "End Date": to_date(300)}
    )
    started.roster["Student ID"] = id_prefix + started.roster["Student ID"].str[2:]
    assert_one_notice(started, [47], "90 students stay current")
    started.roster = started.roster.iloc[1:]
    assert started.run(48) == []
    assert_true_alerts(started, QUIET)


@pytest.mark.parametrize(
    ("index", "column", "error_days"), [(100, "End Date", 27 * 365), (3, "Start Date", -365)]
)
def test_outlying_roster_date_changes_no_probability(started, index, column, error_days):
    def get_probabilities():
        (cohort,) = started.cycle.cohorts
        return pd.concat([run.outputs.probability for run in cohort.runs.values() if run.has_probability])

    started.run(30)
    expected = get_probabilities()
    started.roster.loc[index, column] += timedelta(days=error_days)
    assert_one_notice(started, [30, 30], "1 enrolments", "the cohort's date is used")
    pd.testing.assert_series_equal(get_probabilities(), expected)
    assert_true_alerts(started)


def test_unlisted_holiday_is_skipped_like_a_break(started):
    started.drop_activity(started.ids, 31, 46)
    started.drop_activity(started.first_class, 47, 47)
    assert_one_notice(started, [47, 48], "no rows from 2025-10-02 through 2025-10-17", "`breaks`")
    assert_true_alerts(started)


def test_freeze_is_repeated_until_accepted(started):
    started.drop_activity(started.first_class, 31)
    assert [len(started.run(day)) for day in (34, 47, 48)] == [1, 0, 1]
    started.run(48, accept=True)
    assert started.cycle.error_messages == []
    assert started.get_alerted_students() >= set(started.first_class)
    run_count = len(started.cycle.cohorts[0].runs)
    for run_id in (3 * run_count + 1, 4 * run_count + 1):
        run_cli(started.directory, "runs", "replay", run_id)


def test_learner_that_stops_running_is_reported(started):
    started.roster["Final Result"] = ""
    assert_one_notice(started, [31, 32], "ran before, and is now skipped")
    (message,) = started.cycle.error_messages
    assert message in run_cli(started.directory, "check", "--as-of", to_date(32), exit_code=1).output
    assert "is now skipped" in run_cli(started.directory, "audit", "log", "--kind", "finding", "--csv").output


def test_tied_percentile_is_no_shifted_input(started):
    # The zeros tie at the 30th percentile in the current cohort, and at the 35th in the ended one.
    rows = started.roster.groupby("Term").cumcount()
    started.roster["Credits"] = (rows + 1).where(rows < 36, 0)
    path = started.directory / "eduwatch.toml"
    settings = tomllib.loads(path.read_text("utf-8"))
    settings["features"]["credits_rank"] = {"source": "roster", "column": "Credits", "relative": True}
    settings["models"]["risk"] |= {"features": ["credits_rank"], "relative": False}
    path.write_text(tomli_w.dumps(settings), "utf-8")
    assert started.run(30) == []


def test_shifted_learner_input_is_reported(started):
    path = started.directory / "eduwatch.toml"
    settings = tomllib.loads(path.read_text("utf-8"))
    settings["features"]["clicks"] = {"source": "activity", "aggregate": "sum", "column": "count"}
    settings["models"]["risk"]["features"].append("clicks")
    settings["models"]["risk"]["relative"] = False  # A rank within the cohort cannot shift.
    path.write_text(tomli_w.dumps(settings), "utf-8")
    assert started.run(30) == []
    started.activity.loc[started.activity.Date > to_date(30), "Clicks"] *= 50
    assert_one_notice(started, [40, 41], "outside the range")
