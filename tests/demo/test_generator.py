"""Tests of the synthetic campus."""

import json
import re
import shutil
from datetime import date, timedelta

import pandas as pd
import pytest
from click.testing import CliRunner

import eduwatch_plugins
from eduwatch import Problem
from eduwatch.cli import main
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.demo import generator
from eduwatch.demo.generator import generate_campus
from helpers.cli import run_cli

TODAY = date(2025, 3, 12)


def read_table(campus, name):
    return pd.read_csv(campus.directory / "data" / f"{name}.csv", dtype={"Student ID": str})


def read_files(campus):
    return {path.relative_to(campus.directory): path.read_bytes() for path in campus.directory.rglob("*.*")}


@pytest.fixture(scope="module")
def campus(tmp_path_factory):
    return generate_campus(tmp_path_factory.mktemp("campus"), TODAY)


@pytest.fixture
def exports_only(monkeypatch):
    """Skip `init`, which takes most of the time, in a test that reads only the exports."""
    monkeypatch.setattr(generator, "write_settings", lambda *_: None)


@pytest.fixture(scope="module", params=["en", "zh"])
def small_campus(request, tmp_path_factory):
    """A language, and a campus in that language."""
    directory = tmp_path_factory.mktemp("campus")
    return request.param, generate_campus(directory, TODAY, student_count=150, language=request.param)


def test_output_is_determined_by_the_seed(tmp_path):
    first, again, other = (
        read_files(generate_campus(tmp_path / name, TODAY, seed, student_count=30))
        for name, seed in {"first": 1, "again": 1, "other": 2}.items()
    )
    assert first == again != other


@pytest.mark.parametrize("today", [date(2024, 2, 29), date(2026, 1, 1), date(2026, 8, 2), date(2026, 8, 3)])
def test_on_any_date_the_term_is_eight_weeks_old_and_the_data_ends_yesterday(tmp_path, today, exports_only):
    campus = generate_campus(tmp_path, today, student_count=50)
    assert (today - campus.starts).days // 7 == 8
    assert read_table(campus, f"card-{campus.starts}")["Time"].max()[:10] == str(today - timedelta(days=1))
    roster = read_table(campus, "students")
    assert roster["Term"].nunique() == 3
    assert (roster["Term ends"] >= str(today)).equals(roster["Term"] == campus.cohort)


def test_a_later_day_of_the_week_only_adds_rows(tmp_path, campus, exports_only):
    later = generate_campus(tmp_path, TODAY + timedelta(days=2))
    before, after = (read_table(version, f"card-{campus.starts}") for version in (campus, later))
    assert len(after) > len(before)
    assert after.head(len(before)).equals(before)


def test_only_those_who_have_left_have_a_result_before_their_term_ends(campus):
    roster = read_table(campus, "students")
    current = roster[roster["Term"] == campus.cohort]
    assert current["Result"].notna().equals(current["Left on"].notna())
    assert 0.1 < (roster.drop(current.index)["Result"] != "Passed").mean() < 0.25


def test_the_keen_and_the_drifting_show_in_the_exports(campus):
    classes = read_table(campus, f"attendance-{campus.starts}")
    recent = classes[(classes["Date"] >= str(TODAY - timedelta(days=14))) & (classes["Status"] != "Excused")]
    by_course = (recent["Status"] == "Present").groupby([recent["Student ID"], recent["Course"]]).mean()
    attended = by_course.groupby("Student ID").mean()
    lowest_attended = by_course.groupby("Student ID").min()
    visits = read_table(campus, f"library-{campus.starts}")["Student ID"].value_counts()
    assert (len(campus.keen), len(campus.drifting)) == (9, 30)
    assert set(visits.head(9).index) == campus.keen
    assert attended[list(campus.keen)].min() == 1
    assert lowest_attended.reindex(list(campus.drifting)).mean() < 0.5 < 0.85 < attended.median()


def test_students_have_several_courses_deadlines_and_excused_absences(campus):
    register = read_table(campus, f"attendance-{campus.starts}")
    assert set(register.groupby("Student ID")["Course"].nunique()) == {4}
    assert set(register["Status"]) == {"Present", "Absent", "Excused"}
    assignments = read_table(campus, "assignments").query("Term == @campus.cohort")
    submissions = read_table(campus, f"coursework-{campus.starts}").merge(assignments, how="left")
    assert (submissions["Submitted"].str[:10] <= submissions["Due"]).all()
    assert assignments["Due"].min() < str(TODAY) < assignments["Due"].max()


def test_settings_and_rules_contain_what_init_writes(tmp_path, campus):
    shutil.copytree(
        campus.directory / "data", tmp_path / "data", ignore=shutil.ignore_patterns("gaming-*", "library-*")
    )
    run_cli(tmp_path, "init", "--timezone", "Europe/London", *sorted(tmp_path.glob("data/*")))
    inferred, actual = (WorkspaceConfig.read(directory).texts for directory in (tmp_path, campus.directory))
    assert inferred.keys() == actual.keys()
    assert all(text in actual[name] for name, text in inferred.items())


def test_workspace_has_every_built_in_algorithm_and_a_disclaimer(small_campus):
    language, campus = small_campus
    config, disclaimer = WorkspaceConfig.read(campus.directory), {"en": "made-up", "zh": "虚构"}[language]
    assert config.settings.language == language
    assert {model.plugin for model in config.settings.models.values()} == {
        algorithm.name for algorithm in eduwatch_plugins.register_algorithms()
    }
    assert {source.kind for source in config.settings.sources.values()} == {
        None,
        "activity",
        "assignments",
        "attendance",
        "coursework",
        "enrolments",
    }
    assert disclaimer in config.texts["eduwatch.toml"]
    assert disclaimer in (campus.directory / "README.md").read_text(encoding="utf-8")
    assert set(re.findall(rb"@([\w.]+)", b"\n".join(read_files(campus).values()))) == {b"example.edu"}


def test_cycle_flags_drifting_but_not_keen_students(tmp_path, small_campus):
    _, campus = small_campus
    shutil.copytree(campus.directory, tmp_path, dirs_exist_ok=True)
    run = ["run", "--as-of", str(TODAY - timedelta(days=1))]
    for arguments in (["rules", "test"], run, ["alerts", "list", "--json"]):
        result = CliRunner().invoke(main, ["-w", str(tmp_path), *arguments])
        assert result.exit_code == 0, result.output
    flagged = {alert["student"] for alert in json.loads(result.stdout)}
    assert not flagged & campus.keen
    assert len(flagged & campus.drifting) >= 12
    assert len(flagged - campus.drifting) < 25


def test_batches_produce_consistent_tables(tmp_path, monkeypatch, exports_only):
    monkeypatch.setattr(generator, "BATCH_SIZE", 40)
    campus = generate_campus(tmp_path, TODAY, student_count=100, earlier_terms=1)
    roster = read_table(campus, "students").merge(read_table(campus, "counsellors"))
    assert len(roster) == roster["Student ID"].nunique() == 200
    assert sorted(set(roster["Counsellor"])) == campus.counsellors
    assert read_table(campus, f"attendance-{campus.starts}")["Student ID"].nunique() == 100


def test_non_empty_directory_is_rejected(tmp_path):
    (tmp_path / "eduwatch.toml").write_text("existing")
    with pytest.raises(Problem, match="new or empty directory"):
        generate_campus(tmp_path, TODAY)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]
