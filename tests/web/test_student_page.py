"""The profile, measures, courses and missing work on a student's page."""

import json
import re
import shutil
from datetime import timedelta

import pytest

from eduwatch.store import course_records
from helpers.cli import run_cli, write_files
from helpers.console_scenario import FIRST_DAY, run_next_cycle
from helpers.workspace_builder import WorkspaceBuilder

SETTINGS = """
url = "https://eduwatch.example.edu"
[roster]
path = "students.csv"
student = "id"
name = "name"
counsellor = "tutor"
unit = "programme"
contact = ["Email", "Phone"]
[sources.work]
kind = "coursework"
path = "work.csv"
student = "id"
time = "day"
course = "course"
item = "item"
mark = "mark"
due = "due"
max_points = 100
[features]
[features.mark]
source = "work"
aggregate = "mean"
column = "percent"
by = "course"
concern = "low"
label = "Mark"
"""
STUDENTS = "id,name,tutor,programme,Email,Phone\n" + "".join(
    f"K{n},Kim {n},ann@example.edu,Nursing,k{n}@example.edu,+44 7700 90000{n}\n" for n in range(1, 6)
)


def to_date(day_number):
    return FIRST_DAY + timedelta(days=day_number)


@pytest.fixture(scope="module")
def courses_template(tmp_path_factory):
    """Five students with marks in two courses. K1 has no Essay 2, and their Maths mark falls on day 5."""
    directory = tmp_path_factory.mktemp("courses")
    rows = [
        f"K{n},{to_date(day)},{course},{item},{mark},{to_date(day)}\n"
        for n in range(1, 6)
        for day, course, item, mark in [
            (0, "Maths", "Quiz 1", 50 + 10 * n),
            (0, "History", "Essay 1", 40 + n),
            (1, "History", "Essay 2", 40 + n),
            (5, "Maths", "Quiz 2", 30 if n == 1 else 50 + 10 * n),
        ]
        if (n, item) != (1, "Essay 2")
    ]
    work = "id,day,course,item,mark,due\n" + "".join(rows)
    write_files(directory, {"eduwatch.toml": SETTINGS, "students.csv": STUDENTS, "work.csv": work})
    for day in (2, 3, 9, 10, 11, 11):
        assert not WorkspaceBuilder(directory, students=None).run_cycle(to_date(day)).error_messages
    return directory


@pytest.fixture
def courses(courses_template, tmp_path):
    return WorkspaceBuilder(shutil.copytree(courses_template, tmp_path / "school"), students=None)


def test_a_student_without_alerts_has_a_profile_courses_and_missing_work(courses):
    ann = courses.sign_in("ann")
    response = ann.open(courses.get_student_url("K1"))
    text = ann.extract_text(response)
    assert "Kim 1 K1 Nursing Email: k1@example.edu Phone: +44 7700 900001" in text
    assert re.findall('href="((?:mailto|tel):.*?)"', response.text) == [
        "mailto:k1@example.edu",
        "tel:+447700900001",
    ]
    assert f"No alerts. From the school's records up to {to_date(5)}." in text
    assert f"Missing work Essay 2 · History due {to_date(1)} Beside classmates" in text
    assert "History Mark 41 classmates: 43 Maths Mark 45 classmates: 80" in text
    assert f'aria-label="Mark: 60 on {to_date(2)}, 45 now"' in response.text
    assert "Missing work" not in ann.read(courses.get_student_url("K2"))


def test_work_that_is_handed_in_is_no_longer_missing(courses):
    courses.edit_file("work.csv", "due\n", f"due\nK1,{to_date(12)},History,Essay 2,50,{to_date(1)}\n")
    courses.run_cycle(to_date(12))
    assert "Missing work" not in courses.sign_in("ann").read(courses.get_student_url("K1"))


def test_course_values_are_kept_weekly_exported_and_erased(courses):
    export = json.loads(run_cli(courses.directory, "student", "export", "K1").stdout)
    assert [(row["as_of"], row["values"]) for row in export["courses"] if row["course"] == "Maths"] == [
        (str(to_date(day)), {"mark": mark}) for day, mark in [(2, 60), (9, 45), (11, 45)]
    ]
    assert export["missing_work"] == [{"course": "History", "title": "Essay 2", "due": str(to_date(1))}]
    assert export["profiles"][0]["contact"]["Email"] == "k1@example.edu"
    student_key = courses.get_student_key("K1")
    run_cli(courses.directory, "student", "erase", "K1", "--yes")
    assert course_records.get_course_values(courses.store, student_key) == []
    assert course_records.get_missing_work(courses.store, student_key) == []
    assert not any(b"900001" in path.read_bytes() for path in courses.directory.glob("eduwatch.db*"))


def test_no_feature_can_read_a_contact_column(courses):
    courses.edit_file(
        "eduwatch.toml", "[features]", '[features]\nphone = { source = "roster", column = "Phone" }'
    )
    assert "identifies a student" in run_cli(courses.directory, "check", exit_code=1).output


def test_charts_stay_after_the_alert_has_closed(builder):
    builder.edit_file("eduwatch.toml", "capacity = 2", 'capacity = 2\nresolve_after = "3d"')
    run_next_cycle(builder, S_102=(90, 0, 0))
    run_next_cycle(builder, 3)
    assert builder.get_states_by_origin("S-102") == {"low_mark": "resolved"}
    text = builder.sign_in("ann").read(builder.get_student_url("S-102"))
    assert "Over the term This student Classmates Latest mark 90" in text


def test_a_percentile_is_a_phrase_and_shadow_and_auxiliary_features_are_hidden(builder):
    features = (
        'spend = { source = "reports", column = "mark", relative = true, label = "Spending" }\n'
        'trial = { source = "reports", column = "mark", shadow = true, label = "Experiment" }\n'
        'extra = { source = "reports", column = "mark", auxiliary = true, label = "Experiment" }\n'
    )
    builder.edit_file("eduwatch.toml", "[console]", f"{features}[console]")
    builder.edit_file("rules/care.toml", "mark < 50", "mark < 50 AND spend < 50")
    run_next_cycle(builder)
    text = builder.sign_in("ann").read(builder.get_student_url("S-102"))
    assert text.count("Spending lower than about 8 in 10 classmates") == 2
    assert "18.8" not in text
    assert "Experiment" not in text


def test_the_list_counts_the_reasons_that_the_page_shows(campus):
    counsellor = campus.sign_in("counsellor1")
    rows = re.findall(r'<li><a href="(/students/\d+)">(.*?)</a>', counsellor.open("/").text, re.DOTALL)
    list_counts = {path: 1 + sum(map(int, re.findall(r"\+(\d+) more", row))) for path, row in rows}
    assert max(list_counts.values()) > 2
    assert {path: counsellor.open(path).text.count('class="reason"') for path in list_counts} == list_counts
