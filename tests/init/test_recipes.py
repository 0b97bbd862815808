"""The recipes of docs/recipes.md, from unedited files to a first digest."""

import re

import openpyxl
import pandas as pd
import pytest

from eduwatch.workspace import Workspace
from helpers.cli import get_text_body, read_cli_table, read_outbox, run_cli, write_files


@pytest.fixture
def exports_directory(shared):
    return shared / "data/exports"


def run_init(directory, *files):
    output = run_cli(directory, "init", *(files or sorted(directory.glob("data/*")))).output
    run_cli(directory, "check")
    return output


def read_features(directory, *arguments):
    return pd.DataFrame(read_cli_table(directory, "features", *arguments)).set_index("student")


def add_feature(directory, line):
    settings = directory / "eduwatch.toml"
    write_files(
        directory,
        {settings: settings.read_text("utf-8").replace("\n[features]\n", f"\n[features]\n{line}\n")},
    )


def save_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    path.parent.mkdir(exist_ok=True)
    workbook.save(path)


def test_campus_card_files_produce_late_night_alerts(tmp_path, exports_directory):
    majors = pd.read_csv(exports_directory / "campus-card-students.csv", encoding="gbk").Major.unique()
    rows = [[major, f"老师{n % 5}", f"t{n % 5}@example.edu"] for n, major in enumerate(majors)]
    save_workbook(tmp_path / "辅导员.xlsx", [["辅导员名单"], ["Major", "辅导员", "邮箱"], *rows])
    run_init(tmp_path, *exports_directory.glob("campus-card-*.csv"), tmp_path / "辅导员.xlsx")
    add_feature(tmp_path, 'swipes = { source = "doors", aggregate = "count" }')
    run_cli(tmp_path, "run", "--as-of", "2019-04-30")

    features = read_features(tmp_path, "--as-of", "2019-04-30")
    assert (features.swipes.sum(), features.late_nights.sum(), (features.late_nights >= 3).sum()) == (
        18_459,
        362,
        38,
    )
    assert len(read_cli_table(tmp_path, "alerts", "list")) == 38
    mail = read_outbox(tmp_path)
    assert {message["To"] for message in mail} == {f"t{n}@example.edu" for n in range(5)}
    assert "最近四周有 15 天在 23:00 至 05:00 之间进门" in "".join(map(get_text_body, mail))


def test_failed_credits_include_text_marks_and_exclude_passed_resits(tmp_path):
    rows = [[f"{n:05}", f"学生{n}", "18会计", "高等数学", 5, 80] for n in range(4, 40)]
    rows += [
        ["00001", "张伟", "18会计", "高等数学", 5, "缺考"],
        ["00001", "张伟", "18会计", "体育", 1.5, "不及格"],
        ["00001", "张伟", "18会计", "英语", 3, "优秀"],
        ["00001", "张伟", "18会计", "会计学", 4, "缓考"],
        ["00002", "李娜", "18会计", "高等数学", 5, 41],
        ["00002", "李娜", "18会计", "高等数学", 5, 66],
        ["00003", "王芳", "18会计", "高等数学", 5, 41],
        ["00003", "王芳", "18会计", "高等数学", 5, 52],
    ]
    save_workbook(tmp_path / "data/成绩.xls", [["学号", "姓名", "班级", "课程名称", "学分", "成绩"], *rows])
    write_files(tmp_path, {"data/辅导员.csv": "班级,辅导员邮箱\n18会计,wang@example.edu\n"})
    run_init(tmp_path)
    run_cli(tmp_path, "run")

    assert read_features(tmp_path).failed_credits[:4].tolist() == [6.5, 0, 5, 0]
    [digest] = read_outbox(tmp_path)
    assert digest["To"] == "wang@example.edu"
    assert "张伟" in get_text_body(digest) and "尚有 6.5 学分未通过" in get_text_body(digest)
    assert "李娜" not in get_text_body(digest)


def test_with_a_gradebook_for_each_course_the_digest_names_the_worst(tmp_path):
    for course, worst in (("maths", 55), ("music", 31.5), ("history", 70)):
        rows = [
            f"Student {n},{n},S{n},s{n}@example.edu,8,{worst if n == 1 else 70 + n}" for n in range(1, 21)
        ]
        header = "Student,ID,SIS User ID,SIS Login ID,Essay (101),Current Score\n"
        header += "Points Possible,,,,10,(read only)\n"
        write_files(tmp_path, {f"data/canvas-{course}.csv": header + "\n".join(rows)})
    run_init(tmp_path)
    run_cli(tmp_path, "run")

    assert len(read_features(tmp_path)) == 20
    [digest] = read_outbox(tmp_path)
    assert "Student 1" in get_text_body(digest) and "Has a mark of 31.5% in music" in get_text_body(digest)


def test_six_students_lack_two_or_more_canvas_items(tmp_path, exports_directory):
    run_init(tmp_path, exports_directory / "canvas-gradebook.csv")
    run_cli(tmp_path, "run")

    assert (read_features(tmp_path).missing_items >= 2).sum() == 6
    assert [alert["origin"] for alert in read_cli_table(tmp_path, "alerts", "list")].count(
        "missing_coursework"
    ) == 6
    assert "No-Show, Nadia" in get_text_body(read_outbox(tmp_path)[0])


def test_canvas_gradebooks_of_several_courses_share_no_item(tmp_path):
    (tmp_path / "roster.csv").write_text("student_id,advisor\nS1,kim@example.edu\nS2,kim@example.edu\n")
    for item_id, course in enumerate(["Art", "Law"]):
        (tmp_path / f"Grades-{course}.csv").write_text(
            f"Student,ID,SIS User ID,SIS Login ID,Section,Essay ({item_id})\n"
            f"Points Possible,,,,,10\nAnn Lee,1,S1,ann,{course},9\nBo Li,2,S2,bo,{course},{item_id + 6}\n"
        )
    run_init(tmp_path, *tmp_path.glob("*.csv"))
    run_cli(tmp_path, "import")

    assert read_features(tmp_path).lowest_mark.tolist() == [90, 60]


def test_moodle_log_ids_are_extracted_from_descriptions(tmp_path, exports_directory):
    run_cli(tmp_path, "init", exports_directory / "moodle-log.csv")
    add_feature(tmp_path, 'rows = { source = "moodle_log", aggregate = "count" }')
    run_cli(tmp_path, "run", "--as-of", "2021-10-17")

    features = read_features(tmp_path, "--as-of", "2021-10-17")
    assert (len(features), features.rows.sum()) == (35, 7019)


def test_one_spreadsheet_learns_from_those_who_finished_and_scores_the_rest(tmp_path, exports_directory):
    header, *rows = (exports_directory / "uci-dropout.csv").read_text("utf-8-sig").splitlines()
    write_files(
        tmp_path,
        {"data/students.csv": "\n".join([f"id;{header}", *(f"{n};{r}" for n, r in enumerate(rows))])},
    )
    output = run_init(tmp_path)
    run_cli(tmp_path, "run")

    assert "Target IN ('Dropout')" in output
    assert len(read_cli_table(tmp_path, "results", "risk")) == 794
    assert len(Workspace.open(tmp_path).training().frame) == 3630
    assert not {"gender", "nacionality", "age_at_enrollment", "target"} & set(read_features(tmp_path).columns)
    assert "of 100 students" in get_text_body(read_outbox(tmp_path)[0])


def test_overwritten_file_retains_point_in_time_values(tmp_path):
    weeks = {"2025-03-03": 60, "2025-03-10": 50, "2025-03-17": 60}
    for day, mark in weeks.items():
        write_files(tmp_path, {"data/class.csv": f"Student ID,Name,Mark\n1,Ann,{mark}\n2,Bo,75\n"})
        if not (tmp_path / "eduwatch.toml").exists():
            run_init(tmp_path)
        run_cli(tmp_path, "run", "--as-of", day)

    assert {day: read_features(tmp_path, "--as-of", day).mark["1"] for day in weeks} == weeks


@pytest.mark.parametrize(
    "file",
    [
        "gradescope.csv",
        "moodle-grades.xlsx",
        "survey-decimal-comma.csv",
        "uci-student-mat.csv",
        "wenjuanxing.xls",
    ],
)
def test_other_exports_read_through_analyze(tmp_path, exports_directory, file):
    assert "cluster" in run_cli(tmp_path, "analyze", "kprototypes", exports_directory / file).output.lower()


COURSES = ["Art", "Biology", "Chemistry", "History", "Maths"]


def write_college_exports(directory):
    """Write six weeks for 40 students in five courses. S1 stops attending History, and S2 is ill."""
    students = [f"S{n}" for n in range(1, 41)]
    register = []
    for day in pd.bdate_range("2025-09-29", "2025-11-07").strftime("%Y-%m-%d"):
        course = COURSES[pd.Timestamp(day).weekday()]
        statuses = {"S1": "Absent" if course == "History" else "present", "S2": "Excused"}
        statuses = statuses if day >= "2025-10-20" else {}
        register += [f"{student},{day},{course},{statuses.get(student, 'Present')}" for student in students]
    submissions = [
        f"{student},History,{item},{day},{9 + n % 2}"
        for item, day in (("Essay 1", "2025-10-13 09:00"), ("Essay 2", "2025-11-03 18:30"))
        for n, student in enumerate(students)
        if (student, item) != ("S3", "Essay 2")
    ]
    deadlines = {"Essay 1": "2025-10-13", "Essay 2": "2025-11-03", "Essay 3": "2025-11-24"}
    tables = {
        "students": ["Student ID,Name,Counsellor", *(f"{s},Pupil {s},ann@example.edu" for s in students)],
        "enrolments": ["Student ID,Course", *(f"{s},{course}" for s in students for course in COURSES)],
        "attendance": ["Student ID,Date,Course,Status", *register],
        "assignments": [
            "Course,Assignment,Due,Points possible",
            *(f"History,{item},{day},10" for item, day in deadlines.items()),
        ],
        "submissions": ["Student ID,Course,Assignment,Submitted,Mark", *submissions],
    }
    write_files(directory, {f"data/{name}.csv": "\n".join(lines) for name, lines in tables.items()})


def test_a_college_digest_names_the_course_and_the_deadline(tmp_path):
    write_college_exports(tmp_path)
    run_init(tmp_path)
    run_cli(tmp_path, "run", "--as-of", "2025-11-07")

    assert {alert["student"] for alert in read_cli_table(tmp_path, "alerts", "list")} == {"S1", "S3"}
    [digest] = (message for message in read_outbox(tmp_path) if message["To"] == "ann@example.edu")
    assert "Has missed 3 classes of History in the last three weeks" in get_text_body(digest)
    assert re.search("Has not handed in Essay 2.* due 3 November", get_text_body(digest))


def test_a_new_term_needs_only_new_exports_and_ignores_last_terms_gradebook(tmp_path):
    def write_roster(term, starts, ends):
        rows = [f"S{n},Student {n},ann@example.edu,{term},{starts},{ends}" for n in range(1, 21)]
        write_files(
            tmp_path, {"data/students.csv": "\n".join(["Student ID,Name,Counsellor,Term,Starts,Ends", *rows])}
        )

    def write_gradebook(failing_number, item):
        rows = [f"Student {n},{n},S{n},s{n},{3 if n == failing_number else 9}" for n in range(1, 21)]
        header = [f"Student,ID,SIS User ID,SIS Login ID,{item}", "Points Possible,,,,10"]
        write_files(tmp_path, {"data/canvas.csv": "\n".join(header + rows)})

    def run_and_get_open_alerts(day):
        run_cli(tmp_path, "run", "--as-of", day)
        return {
            (a["student"], a["cohort"]) for a in read_cli_table(tmp_path, "alerts", "list", "--state", "open")
        }

    write_roster("Autumn", "2024-09-02", "2024-12-20")
    write_gradebook(1, "Essay (101)")
    run_init(tmp_path)
    assert run_and_get_open_alerts("2024-12-02") == {("S1", "Autumn")}

    write_roster("Spring", "2025-01-06", "2025-04-04")
    assert run_and_get_open_alerts("2025-01-13") == set()
    assert len(read_features(tmp_path, "--as-of", "2025-01-13")) == 20

    write_gradebook(2, "Report (201)")
    assert run_and_get_open_alerts("2025-01-27") == {("S2", "Spring")}
