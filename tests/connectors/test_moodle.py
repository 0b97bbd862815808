"""The Moodle connector, on SQLite, PostgreSQL and MariaDB."""

import json
import os
from contextlib import closing
from datetime import date

import pandas as pd
import pytest

from eduwatch import Problem
from eduwatch.source_data.enrolment_resolution import EnrolmentResolver
from eduwatch.source_data.repository import SourceRepository
from eduwatch.testing import read_connector
from eduwatch.workspace import Workspace
from eduwatch_plugins.connectors.moodle import Moodle
from helpers.cli import get_text_body, read_cli_table, read_outbox, run_cli
from helpers.moodle_site import TEACHER_ROLE, MoodleSite, to_unix_time

URL_VARIABLES = {"postgresql": "EDUWATCH_TEST_DATABASE", "mariadb": "EDUWATCH_TEST_MARIADB"}
ANN, BO, CY, DI, TEACHER = 1, 2, 3, 4, 9
ART, BIOLOGY = 11, 12
ESSAY, QUIZ = 21, 22


@pytest.fixture
def empty_site(request, tmp_path, monkeypatch):
    """A database without tables. Its parameter, by default SQLite, selects the server."""
    url = f"sqlite:///{tmp_path}/moodle.db"
    if variable := URL_VARIABLES.get(getattr(request, "param", None)):
        if not os.environ.get(variable):
            reason = f"{variable} does not hold the SQLAlchemy URL of a {request.param} database"
            pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
        url = os.environ[variable]
    monkeypatch.setenv("MOODLE_DATABASE", url)
    with closing(MoodleSite(url, f"m{os.getpid()}_")) as site:
        yield site


@pytest.fixture
def site(empty_site):
    """Four students of Art, which has an essay and a quiz that are due on 10 March."""
    site = empty_site
    site.create_tables()
    site.add_course(ART, "Art")
    site.add_course(BIOLOGY, "Biology")
    for user, name in {ANN: "ann", BO: "bo", CY: "cy", DI: "di"}.items():
        site.add_user(user, name)
        site.enrol_user(user, ART)
    site.add_user(TEACHER, "teacher")
    site.enrol_user(TEACHER, ART, TEACHER_ROLE)
    site.add_item("assign", ESSAY, ART, duedate=to_unix_time(10))
    site.add_item("quiz", QUIZ, ART, timeclose=to_unix_time(10))
    return site


def read_site(site, previous=None, timezone="UTC", **params):
    connector = Moodle(url_env="MOODLE_DATABASE", **{"prefix": site.prefix} | params)
    return read_connector(connector, previous, as_of=date(2026, 3, 20), timezone=timezone)


def list_rows(state, table, *columns):
    rows = state.tables[table].fillna("")
    return sorted(map(tuple, rows[list(columns or sorted(rows))].to_numpy().tolist()))


def get_work_cells(state, item, column):
    """Return `column` of `item` for each student, in the order of their ids."""
    return [
        cell
        for name, _, cell in list_rows(state, "coursework", "item", "student", column)
        if str(item) in name
    ]


def test_students_need_the_role_an_active_enrolment_and_an_id(site):
    for user, (name, user_fields, enrolment_fields) in enumerate(
        [
            ("deleted", {"deleted": 1}, {}),
            ("locked", {"suspended": 1}, {}),
            ("suspended", {}, {"status": 1}),
            ("anonymous", {"idnumber": " "}, {}),
            ("twin", {}, {}),
            ("other", {"idnumber": "twin"}, {}),
            ("late", {}, {"timestart": to_unix_time(5), "timeend": to_unix_time(9)}),
        ],
        100,
    ):
        site.add_user(user, name, **user_fields)
        site.enrol_user(user, ART, **enrolment_fields)
    site.enrol_user(ANN, ART)
    state = read_site(site)
    assert list_rows(state, "enrolments", "student", "starts", "ends") == [
        *((student, "2026-03-01", "") for student in ("ann", "bo", "cy", "di")),
        ("late", "2026-03-05 12:00:00", "2026-03-09 12:00:00"),
        ("moodle-103", "2026-03-01", ""),
    ]
    assert list_rows(state, "roster", "name", "teacher")[0] == ("Ann Lee", "teacher@example.edu")
    assert "1 students have ids that start with 'moodle-'" in state.warnings[0]
    assert "2 students are left out" in state.warnings[1]
    assert len(read_site(site, student_id="email").tables["roster"]) == 8


def test_an_expired_enrolment_does_not_end_the_open_ended_ones(site, tmp_path):
    site.execute(f"UPDATE {{user_enrolments}} SET timeend = {to_unix_time(5)} WHERE userid = {DI}")
    params = ["--set=url_env=MOODLE_DATABASE", f"--set=prefix={site.prefix}"]
    run_cli(tmp_path, "init", "--timezone=UTC", "--connector=moodle", *params)
    assert "3 current students" in run_cli(tmp_path, "run", "--as-of", "2026-03-20").output


@pytest.mark.parametrize(("end_day", "expected_courses"), [(15, {"Art", "Biology"}), (25, {"Biology"})])
def test_a_hidden_course_is_read_only_once_it_has_ended(site, end_day, expected_courses):
    site.enrol_user(ANN, BIOLOGY)
    site.execute(f"UPDATE {{course}} SET visible = 0, enddate = {to_unix_time(end_day)} WHERE id = {ART}")
    assert set(read_site(site).tables["enrolments"].course) == expected_courses


def test_courses_whose_names_differ_only_in_case_stay_distinct(site):
    site.execute(f"UPDATE {{course}} SET shortname = 'ART' WHERE id = {BIOLOGY}")
    site.enrol_user(ANN, BIOLOGY)
    assert set(read_site(site).tables["enrolments"].course) == {"Art (11)", "ART (12)"}


def test_only_own_participation_counts_on_its_local_day(site):
    for fields in ({"realuserid": TEACHER}, {"origin": "cli"}, {"anonymous": 1}, {"edulevel": 0}):
        site.add_event(BO, ART, to_unix_time(5), **fields)
    site.add_event(TEACHER, ART, to_unix_time(5))
    # New York's offset changes from -5 to -4 hours on 8 March.
    for day in (7, 9, 9):
        site.add_event(ANN, ART, to_unix_time(day, 4), origin="ws")
    assert list_rows(
        read_site(site, timezone="America/New_York"), "activity", "student", "time", "count"
    ) == [
        ("ann", "2026-03-06", "1"),
        ("ann", "2026-03-09", "2"),
    ]


def test_deadlines_follow_extensions_and_user_and_group_overrides(site):
    site.add_group(31, ART, [ANN, BO, CY])
    site.add_group(32, ART, [ANN, BO, CY, DI])
    site.insert("assign_overrides", assignid=ESSAY, groupid=31, sortorder=1, duedate=to_unix_time(11))
    site.insert("assign_overrides", assignid=ESSAY, groupid=32, sortorder=2, duedate=to_unix_time(12))
    for user, duedate in {ANN: to_unix_time(13), BO: to_unix_time(13, 0), DI: None}.items():
        site.insert("assign_overrides", assignid=ESSAY, userid=user, duedate=duedate)
    site.insert("assign_user_flags", assignment=ESSAY, userid=ANN, extensionduedate=to_unix_time(14))
    site.insert("quiz_overrides", quiz=QUIZ, groupid=31, timeclose=0)
    site.insert("quiz_overrides", quiz=QUIZ, groupid=32, timeclose=to_unix_time(12))
    site.insert("quiz_overrides", quiz=QUIZ, userid=ANN, timeclose=to_unix_time(9))
    state = read_site(site)
    assert [due[8:] for due in get_work_cells(state, ESSAY, "due")] == [
        *("14 12:00:00", "13 00:00:01", "11 12:00:00", "10 12:00:00")
    ]
    assert [due[8:10] for due in get_work_cells(state, QUIZ, "due")] == ["09", "", "", "12"]
    assert get_work_cells(state, QUIZ, "status") == ["not submitted", "not due", "not due", "not submitted"]


def test_a_team_submits_for_its_members_and_a_restricted_item_is_not_due(site):
    site.execute("UPDATE {assign} SET teamsubmission = 1, teamsubmissiongroupingid = 7")
    site.add_group(31, ART, [ANN, BO], grouping=7)
    site.add_group(32, ART, [CY], grouping=7)
    site.add_group(33, ART, [ANN, DI])
    site.insert(
        "assign_submission", assignment=ESSAY, groupid=31, status="submitted", timemodified=to_unix_time(9)
    )
    site.insert(
        "assign_submission", assignment=ESSAY, groupid=32, status="draft", timemodified=to_unix_time(9)
    )
    restriction = {"op": "&", "c": [{"type": "group", "id": 33}, {"type": "date", "d": ">=", "t": 1}]}
    site.execute(
        "UPDATE {course_modules} SET availability = :json WHERE id = 22", {"json": json.dumps(restriction)}
    )
    for user, fields in {ANN: {"state": "abandoned"}, DI: {"state": "finished", "preview": 1}}.items():
        site.insert("quiz_attempts", quiz=QUIZ, userid=user, timefinish=to_unix_time(9), **fields)
    state = read_site(site)
    assert get_work_cells(state, ESSAY, "status") == ["", "", "not submitted", "not submitted"]
    assert get_work_cells(state, QUIZ, "status") == ["not submitted", "not due", "not due", "not submitted"]


@pytest.mark.parametrize(
    ("tree", "expected_students"),
    [
        ({"op": "&", "c": []}, ["ann", "bo", "cy", "di"]),
        ({"op": "&", "c": [{"type": "group", "id": 31}, {"type": "completion"}]}, ["ann"]),
        ({"op": "!|", "c": [{"type": "group"}, {"type": "date"}]}, ["bo", "cy", "di"]),
        ({"op": "|", "c": [{"type": "group", "id": 31}, {"type": "profile"}]}, ["ann"]),
        ({"op": "&", "c": [{"type": "grade", "id": 22, "max": 40}]}, []),
    ],
)
def test_work_in_a_restricted_section_is_due_only_from_those_known_to_have_access(
    site, tree, expected_students
):
    site.add_group(31, ART, [ANN])
    section = site.insert("course_sections", availability=json.dumps(tree))
    site.execute(f"UPDATE {{course_modules}} SET section = {section}")
    rows = read_site(site).tables["coursework"]
    assert sorted(set(rows.student[rows.status == "not submitted"])) == expected_students


@pytest.mark.parametrize(("gradepass", "expected_status"), [(0, "not submitted"), (10, "submitted")])
def test_a_failing_grade_does_not_replace_a_submission(site, gradepass, expected_status):
    site.execute(f"UPDATE {{grade_items}} SET gradepass = {gradepass}")
    site.insert(
        "assign_submission", assignment=ESSAY, userid=ANN, status="submitted", timemodified=to_unix_time(9)
    )
    for user, grade in {BO: 17, CY: 10, DI: 8}.items():
        site.insert("grade_grades", itemid=ESSAY, userid=user, finalgrade=grade)
    assert get_work_cells(read_site(site), ESSAY, "status") == [
        "",
        "submitted",
        expected_status,
        "not submitted",
    ]


@pytest.mark.parametrize("empty_site", ["sqlite", *URL_VARIABLES], indirect=True)
def test_manual_grade_items_give_marks_and_are_never_missing(site):
    for item, fields in {41: {}, 42: {"hidden": 1}, 43: {"calculation": "=##gi41##"}}.items():
        site.insert(
            "grade_items", id=item, itemtype="manual", courseid=ART, itemname="Exam", grademax=50, **fields
        )
        site.insert("grade_grades", itemid=item, userid=ANN, finalgrade=12)
    site.insert(
        "assign_submission", assignment=41, userid=BO, status="submitted", timemodified=to_unix_time(9)
    )
    rows = list_rows(read_site(site), "coursework", "item", "student", "mark", "submitted", "status")
    assert [row for row in rows if "Exam" in row[0]] == [
        ("Exam (41)", "ann", "12", "", "submitted"),
        *(("Exam (41)", student, "", "", "not due") for student in ("bo", "cy", "di")),
    ]


def test_hidden_excluded_and_scale_grades_give_no_mark(site):
    grades = {
        ANN: {"hidden": to_unix_time(19)},
        BO: {"hidden": 1},
        CY: {"excluded": 1},
        DI: {"finalgrade": 0},
    }
    for user, fields in grades.items():
        site.insert("grade_grades", itemid=ESSAY, userid=user, **{"finalgrade": 12.125} | fields)
    site.insert("grade_grades", itemid=QUIZ, userid=ANN, finalgrade=2)
    site.execute("UPDATE {grade_items} SET gradetype = 2 WHERE id = 22")
    state = read_site(site)
    assert get_work_cells(state, ESSAY, "mark") == ["12.125", "", "", "0"]
    assert get_work_cells(state, ESSAY, "status") == ["submitted", "submitted", "excused", "not submitted"]
    assert get_work_cells(state, QUIZ, "mark") == [""] * 4


EDITS = [
    "UPDATE {grade_grades} SET finalgrade = 3",
    "UPDATE {grade_grades} SET hidden = 1; UPDATE {attendance_log} SET statusid = 2 WHERE studentid = 1",
    "DELETE FROM {assign_submission}; UPDATE {attendance_statuses} SET description = 'Late' WHERE id = 1",
    "UPDATE {assign_overrides} SET duedate = duedate + 60; UPDATE {quiz_attempts} SET state = 'finished'",
    "DELETE FROM {groups_members}; UPDATE {course_modules} SET visible = 0 WHERE id = 22",
    "UPDATE {user_enrolments} SET status = 0",
    "UPDATE {course} SET shortname = 'Fine art' WHERE id = 11; UPDATE {assign} SET name = 'Essay'",
    "UPDATE {attendance_sessions} SET lasttaken = NULL; DELETE FROM {user_enrolments} WHERE userid = 3",
]


@pytest.mark.parametrize(
    ("empty_site", "edits"),
    [("sqlite", EDITS), *((server, [";".join(EDITS[:6])]) for server in URL_VARIABLES)],
    indirect=["empty_site"],
)
def test_after_each_edit_an_incremental_read_equals_a_full_one(site, edits):
    site.execute("UPDATE {user_enrolments} SET status = 1 WHERE userid = 4")
    site.add_group(31, ART, [BO])
    site.insert("assign_overrides", assignid=ESSAY, groupid=31, sortorder=1, duedate=to_unix_time(11))
    site.insert(
        "assign_submission", assignment=ESSAY, userid=ANN, status="submitted", timemodified=to_unix_time(9)
    )
    site.insert("quiz_attempts", quiz=QUIZ, userid=ANN, state="inprogress", timefinish=to_unix_time(9))
    site.insert("grade_grades", itemid=ESSAY, userid=ANN, finalgrade=10)
    site.insert("attendance", id=1, course=ART)
    site.insert("attendance_sessions", id=1, attendanceid=1, sessdate=to_unix_time(3), lasttaken=1)
    for status, description in {1: "Present", 2: "Absent"}.items():
        site.insert("attendance_statuses", id=status, attendanceid=1, description=description)
    for user in (ANN, DI):
        site.insert("attendance_log", sessionid=1, studentid=user, statusid=1)
        site.add_event(user, ART, to_unix_time(2))
    state = read_site(site)
    for day, edit in enumerate(edits, 5):
        for statement in edit.split(";"):
            site.execute(statement)
        site.add_event(ANN, ART, to_unix_time(day))
        site.add_event(BO, ART, to_unix_time(day - 2))  # It is logged late.
        previous, state, expected = state, read_site(site, state), read_site(site)
        assert list_rows(previous, "coursework") != list_rows(state, "coursework"), edit
        for table in expected.tables:
            assert list_rows(state, table) == list_rows(expected, table), (edit, table)


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE {course} SET shortname = 'Botany' WHERE id = 12",
        "DELETE FROM {logstore_standard_log}",
        "UPDATE {user_enrolments} SET status = 0",
    ],
)
def test_purged_log_rows_stay_and_mod_attendance_is_optional(site, edit):
    site.execute("DROP TABLE {attendance_log}")
    for day in (2, 15):
        site.add_event(ANN, ART, to_unix_time(day))
    state = read_site(site)
    site.execute(f"DELETE FROM {{logstore_standard_log}} WHERE timecreated < {to_unix_time(10)}")
    site.add_event(TEACHER, ART, to_unix_time(18))
    state = read_site(site, state)
    site.execute(f"UPDATE {{user_enrolments}} SET status = 1 WHERE userid = {ANN}")
    state = read_site(site, state)
    site.execute(edit)
    state = read_site(site, state)
    assert list_rows(state, "activity", "time") == [("2026-03-02",), ("2026-03-15",)]
    assert "attendance" not in state.tables


def test_a_wrong_prefix_is_named(site):
    with pytest.raises(Problem, match="no table mdl_user_enrolments; set `prefix`"):
        read_site(site, prefix="mdl_")


def read_expected(directory, name):
    return pd.read_csv(directory / "expected" / f"{name}.csv")


@pytest.mark.parametrize("empty_site", URL_VARIABLES, indirect=True)
def test_a_real_site_gives_moodles_own_values_and_names_the_silent_students(empty_site, shared, tmp_path):
    data_directory, as_of = shared / "data/moodle", date(2026, 11, 1)
    empty_site.load_tables(data_directory)
    params = ["url_env=MOODLE_DATABASE", f"prefix={empty_site.prefix}", "history_days=3650"]
    run_cli(tmp_path, "init", "--timezone=UTC", "--connector=moodle", *(f"--set={param}" for param in params))
    run_cli(tmp_path, "run", "--as-of", as_of)
    digests = "".join(map(get_text_body, read_outbox(tmp_path)))
    assert all(student in digests for student in ("S1008", "S1009", "S1013"))

    def read_source(name, *columns):
        rows = resolver.read_rows(name, ["student", *columns], 0, as_of)
        roster = resolver.rosters.get_enrolments(as_of)
        [batch] = resolver.assign_rows(name, rows, roster, as_of)
        return pd.DataFrame(
            {column: batch.rows.columns[column].to_series() for column in ["student", *columns]}
        )

    with Workspace.open(tmp_path) as workspace:
        resolver = EnrolmentResolver(SourceRepository(workspace.store, workspace.settings))
        enrolments = read_source("enrolments", "course")
        marks = read_source("attendance", "course", "status")
        work = read_source("coursework", "course", "title", "due", "state", "percent")

    expected_enrolments = read_expected(data_directory, "enrolments").query("active == 1")[
        ["student", "course"]
    ]
    assert sorted(enrolments.to_numpy().tolist()) == sorted(expected_enrolments.to_numpy().tolist())

    days_silent = {
        row["student"]: row["days_silent"] for row in read_cli_table(tmp_path, "features", "--as-of", as_of)
    }
    assert days_silent == read_expected(data_directory, "activity").set_index("student").days_silent.to_dict()

    counts = pd.crosstab([marks.student, marks.course], marks.status.str[0])
    expected_counts = read_expected(data_directory, "attendance").set_index(["student", "course"])
    assert counts.to_dict("index") == expected_counts[list("PLEA")].to_dict("index")

    expected = read_expected(data_directory, "coursework").merge(expected_enrolments)
    expected = expected.set_index(["student", "course", "item"]).sort_index()
    expected.loc[("S1007", "MAT102", ["Assignment 1", "Assignment 2"]), "state"] = (
        "pending"  # Enrolled later.
    )
    expected.loc[(slice(None), "CHE103", "Assignment 3"), "percent"] = None  # The grade item is hidden.
    work = work.set_index(["student", "course", "title"]).sort_index()
    assert work.state.to_dict() == expected.state.to_dict()
    assert pd.to_datetime(work.due, utc=True).tolist() == pd.to_datetime(expected.effective_due).tolist()
    assert work.percent.astype(float).tolist() == pytest.approx(
        expected.percent.tolist(), abs=0.01, nan_ok=True
    )
