"""`init` writes source kinds, and its digests are right without edits."""

import shutil
import tomllib
from datetime import date, timedelta

import pytest

from eduwatch.features.feature_store import FeatureStore
from eduwatch.workspace import Workspace
from helpers.cli import get_text_body, read_cli_table, read_outbox, run_cli, write_files

STUDENTS = [f"U{number}" for number in range(100, 120)]
DATES = [date(2025, 10, 6) + timedelta(days=offset) for offset in range(40)]
COURSES = ["Art", "Biology", "Chemistry", "Drama", "History"]


def run_from_init(directory, files, *options):
    """Write `files` as lists of rows beside a roster, and return the kinds and the digests' text."""
    files = {"roster.csv": ["Student ID,Tutor", *(f"{id_},ann@example.edu" for id_ in STUDENTS)], **files}
    write_files(directory, {name: "\n".join(rows) for name, rows in files.items()})
    run_cli(directory, "init", *(directory / name for name in files), *options)
    run_cli(directory, "run", "--as-of", DATES[-1])
    sources = tomllib.loads((directory / "eduwatch.toml").read_text("utf-8"))["sources"]
    return {source.get("kind") for source in sources.values()}, "".join(
        map(get_text_body, read_outbox(directory))
    )


def get_alerted_students(directory):
    return {alert["student"] for alert in read_cli_table(directory, "alerts", "list")}


def test_a_student_who_stops_one_course_of_five_is_named_with_it(tmp_path):
    def get_status(student, course, day):
        return "absent" if (student, course) == ("U103", "History") and day >= DATES[-21] else "present"

    rows = [
        f"{student},{course},{day},{get_status(student, course, day)}"
        for student in STUDENTS
        for index, course in enumerate(COURSES)
        for day in DATES[index::7]
    ]
    kinds, text = run_from_init(tmp_path, {"register.csv": ["Student ID,Course,Date,Status", *rows]})
    assert kinds == {"attendance"} and get_alerted_students(tmp_path) == {"U103"}
    assert "Has missed 3 classes of History" in text and "in History: 0% (classmates: 100%)" in text


def test_a_student_who_is_silent_in_one_enrolled_course_is_named_with_it(tmp_path):
    takes = [(student, course) for student in STUDENTS for course in COURSES[:2]]
    visits = [
        f"{id_},{course},{day}" for id_, course in takes if (id_, course) != ("U105", "Art") for day in DATES
    ]
    kinds, text = run_from_init(
        tmp_path,
        {
            "enrolments.csv": ["Student ID,Course", *map(",".join, takes)],
            "logins.csv": ["Student ID,Course,Date", *visits],
        },
    )
    assert kinds == {"activity", "enrolments"} and get_alerted_students(tmp_path) == {"U105"}
    assert "Has not been online in Art for 39 days" in text


@pytest.mark.parametrize(
    ("language", "expected"),
    [("en", "Has not handed in Essay 2, due 3 November"), ("zh", "尚未提交 Essay 2（11月3日截止）")],
)
def test_a_missed_deadline_is_named_with_its_title_and_date(tmp_path, language, expected):
    tasks = ["e1,Essay 1,2025-10-20,10", "e2,Essay 2,2025-11-03,10", "e3,Essay 3,2025-12-01,10"]
    work = [f"{student},e1,2025-10-19,10" for student in STUDENTS]
    work += [f"{student},e2,2025-11-03," for student in STUDENTS[2:]] + ["U101,e2,,EX"]
    files = {
        "tasks.csv": ["Assignment ID,Title,Due date,Points possible", *tasks],
        "work.csv": ["Student ID,Assignment ID,Submitted,Score", *work],
    }
    kinds, text = run_from_init(tmp_path, files, "--language", language)
    assert kinds == {"assignments", "coursework"} and get_alerted_students(tmp_path) == {"U100"}
    assert expected in text


def test_unix_times_are_read_and_an_administrators_visits_are_left_out(tmp_path):
    def to_unix_time(day):
        return (day - date(1970, 1, 1)).days * 86400 + 43200

    rows = [
        f"{student},{to_unix_time(day)},{2 if student == 'U107' and day > DATES[19] else ''}"
        for student in STUDENTS
        for day in DATES
    ]
    _, text = run_from_init(
        tmp_path, {"table.csv": ["userid,timecreated,realuserid", *rows]}, "--timezone", "UTC"
    )
    assert get_alerted_students(tmp_path) == {"U107"} and "Has not been online for 20 days" in text


def test_a_student_who_does_not_return_to_the_dormitory_is_named(tmp_path):
    passages = [(day, time, way) for day in DATES[-5:] for time, way in (("07:30", "出"), ("21:00", "进"))]
    rows = [
        f"{student},{day} {time},3号宿舍楼,{way}"
        for student in STUDENTS
        for day, time, way in (passages[:-3] if student == "U109" else passages)
    ]
    _, text = run_from_init(tmp_path, {"门禁.csv": ["学号,通行时间,地点,方向", *rows]})
    assert get_alerted_students(tmp_path) == {"U109"} and "夜不归寝" in text


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("absence-only-export", {"S101"}),
        ("duplicate-gradebook-row", set()),
        ("english-register-codes", set()),
        ("four-point-grades", set()),
        ("german-moodle", {"S101"}),
        ("half-day", set()),
        ("moodle-points", {"S101"}),
        ("moodle-timecreated", {"S101"}),
        ("reissued-id", set()),
        ("retake-order", set()),
        ("section-not-marked-yet", set()),
        ("excused-absence", set()),
    ],
)
def test_reference_case_names_the_expected_students(shared, tmp_path, case, expected):
    files = [shutil.copyfile(path, tmp_path / path.name) for path in (shared / "cases" / case).glob("*.csv")]
    run_cli(tmp_path, "init", *files)
    run_cli(tmp_path, "run", "--as-of", "2026-11-27")
    assert get_alerted_students(tmp_path) == expected


def test_a_missed_deadline_names_its_course(tmp_path):
    files = {
        "tasks.csv": ["Course,Assignment,Due date", "History,Essay 2,2025-11-03"],
        "submissions.csv": [
            "Student ID,Course,Assignment,Submitted",
            "U100,History,Essay 2,",
            *(f"{student},History,Essay 2,2025-11-02" for student in STUDENTS[1:]),
        ],
    }
    assert "Has not handed in Essay 2 in History, due 3 November." in run_from_init(tmp_path, files)[1]


def test_morning_and_afternoon_registers_both_count(tmp_path):
    files = {
        f"register-{DATES[-1]}-{half}.csv": [
            "Student ID,Date,Status",
            *(f"{id_},{DATES[-1]},{'absent' if id_ == absentee else 'present'}" for id_ in STUDENTS),
        ]
        for half, absentee in (("am", "U100"), ("pm", "U101"))
    }
    run_from_init(tmp_path, files)
    features = read_cli_table(tmp_path, "features", "--as-of", DATES[-1])
    assert [float(row["attendance"]) for row in features[:3]] == [0.5, 0.5, 1]


@pytest.mark.parametrize("stamps", [("2025-01", "2025-07"), ("2025-01-06", "2025-07-01")])
def test_each_term_has_the_courses_of_its_own_enrolments_file(tmp_path, stamps):
    files = {
        f"enrolments-{stamp}.csv": [
            "Student ID,Course",
            *(f"{id_},{name}" for id_ in STUDENTS for name in names),
        ]
        for stamp, names in ((stamps[1], COURSES[2:4]), (stamps[0], COURSES[:2]))
    }
    run_from_init(tmp_path, files)
    with Workspace.open(tmp_path) as workspace:
        feature_store = FeatureStore(workspace.store, workspace.settings)
        for as_of, expected in (
            (date(2024, 12, 1), COURSES[:2]),
            (date(2025, 3, 1), COURSES[:2]),
            (DATES[-1], COURSES[2:4]),
        ):
            courses = feature_store.enrolment_resolver.get_courses(
                feature_store.rosters.get_enrolments(as_of), as_of
            )
            assert sorted(courses.course) == sorted(expected * len(STUDENTS))


@pytest.mark.parametrize(
    ("instructors", "expected"),
    [
        (("Ms Lee", "Mr Wu"), "Warning: Instructors: 0 can sign in to refer current students; 2 cannot"),
        (
            ("lee@example.edu", "Mr Wu"),
            "Warning: Instructors: 1 can sign in to refer current students; 1 cannot",
        ),
        (("lee@example.edu", "wu@example.edu"), "\nInstructors: 2 can sign in to refer current students."),
    ],
)
def test_check_counts_the_instructors_who_can_sign_in(tmp_path, instructors, expected):
    rows = [f"{id_},{COURSES[index]},{name}" for id_ in STUDENTS for index, name in enumerate(instructors)]
    run_from_init(tmp_path, {"enrolments.csv": ["Student ID,Course,Teacher", *rows]})
    assert expected in run_cli(tmp_path, "check").output


@pytest.mark.parametrize(
    ("return_time", "absent_count", "expected"),
    [("07:00", 1, {"U100"}), ("00:30", 1, set()), ("07:00", 10, set())],
)
def test_a_single_night_out_alerts_unless_it_is_common(tmp_path, return_time, absent_count, expected):
    passages = [(day, time, way) for day in DATES[-3:] for time, way in (("07:30", "out"), ("18:00", "in"))]
    rows = [f"{id_},{day} {time},Dorm 3,{way}" for id_ in STUDENTS for day, time, way in passages]
    for id_ in STUDENTS[:absent_count]:
        rows += [f"{id_},{DATES[-2]} 20:00,Dorm 3,out", f"{id_},{DATES[-1]} {return_time},Dorm 3,in"]
    _, text = run_from_init(tmp_path, {"doors.csv": ["Student ID,Time,Door,Direction", *rows]})
    assert get_alerted_students(tmp_path) == expected
    assert ("Did not return to the dormitory overnight" in text) == bool(expected)


def test_fences_and_a_units_row_do_not_affect_init(tmp_path):
    rows = [
        f"{id_},{day},{'absent' if id_ == 'U103' else 'present'}" for id_ in STUDENTS for day in DATES[-10:]
    ]
    files = {
        "roster.csv": ["```csv", "Student ID,Tutor", *(f"{id_},ann@example.edu" for id_ in STUDENTS), "```"],
        "register.csv": ["Student ID,Date,Status", "(text),yyyy-mm-dd,-", *rows],
    }
    assert run_from_init(tmp_path, files)[0] == {"attendance"}
    assert get_alerted_students(tmp_path) == {"U103"}
