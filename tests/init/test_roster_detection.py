"""Tests of how `eduwatch init` selects students, joins files to them, and reports unusable input."""

import tomllib
from datetime import date, timedelta

import pytest

from helpers.cli import read_cli_table, run_cli, write_files

TODAY = date.today()
YESTERDAY = TODAY - timedelta(days=1)
ROSTER = "Student ID,Name,Email\n" + "".join(f"K{n},Kim {n},k{n}@example.edu\n" for n in range(1, 7))


def run_init(directory, files, *options):
    write_files(directory, {f"data/{name}": text for name, text in files.items()})
    return run_cli(directory, "init", *sorted(directory.glob("data/*")), *options).output


def read_settings(directory):
    return tomllib.loads((directory / "eduwatch.toml").read_text("utf-8"))


def import_features(directory, as_of=TODAY):
    run_cli(directory, "import")
    return {row["student"]: row for row in read_cli_table(directory, "features", "--as-of", as_of)}


def build_roster(column, cells):
    return f"id,{column}\n" + "".join(f"K{index},{cell}\n" for index, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("Enrolment status", ["Active", "", "Withdrawn (medical)", "inactive"]),
        ("学籍状态", ["在读", "", "休学", "退学"]),
        ("Role", ["TA; Student", "", "Non-editing teacher", "TA"]),
        ("Active", ["1", "", "0", "0"]),
        ("Date enrolled", [YESTERDAY, "", TODAY + timedelta(9), TODAY + timedelta(9)]),
    ],
)
def test_only_current_students_have_features(tmp_path, column, cells):
    run_init(tmp_path, {"roster.csv": build_roster(column, cells)})
    assert list(import_features(tmp_path)) == ["K0", "K1"]


def test_status_filter_covers_spellings_in_later_exports(tmp_path):
    run_init(tmp_path, {"roster.csv": build_roster("Status", ["Active"] * 4)})
    write_files(
        tmp_path, {"data/roster.csv": build_roster("Status", ["Active", "WITHDRAWN", "On Leave", "left"])}
    )
    assert list(import_features(tmp_path)) == ["K0"]


def test_status_filter_retains_past_students_whose_status_is_the_outcome(tmp_path):
    rows = [f"P{n},old,2020-01-01,2020-06-01,{'Withdrawn' if n % 2 else 'Graduated'}" for n in range(4)]
    rows += [
        f"K{n},new,{YESTERDAY},{TODAY + timedelta(9)},{cell}"
        for n, cell in enumerate(["Active", "Withdrawn"])
    ]
    run_init(tmp_path, {"roster.csv": "\n".join(["id,term,starts,ends,status", *rows])})
    assert list(import_features(tmp_path)) == ["K0"]
    assert list(import_features(tmp_path, date(2020, 3, 1))) == ["P0", "P1", "P2", "P3"]


def test_roster_with_a_repeated_row_is_not_regenerated(tmp_path):
    run_init(tmp_path, {"a.csv": ROSTER + "K1,Kim 1,k1@example.edu\n"})
    assert read_settings(tmp_path)["roster"]["path"] == "data/a.csv"


def test_unrecognised_columns_are_commented_out(tmp_path):
    header = "id,GPA,平均学分绩点,SDQ score,宿舍,心理测评等级,是否建档立卡"
    run_init(tmp_path, {"roster.csv": f"{header}\nK1,2,2,9,101,一级,是\nK2,3,3,4,102,正常,否\n"})
    settings = read_settings(tmp_path)
    assert list(settings["features"]) == ["gpa", "平均学分绩点"]
    assert settings["roster"]["protected"] == ["心理测评等级", "是否建档立卡"]
    text = (tmp_path / "eduwatch.toml").read_text("utf-8")
    write_files(tmp_path, {"eduwatch.toml": text.replace("# sdq_score =", "sdq_score =")})
    assert import_features(tmp_path)["K1"]["sdq_score"] == 9


def test_final_letter_grade_is_an_outcome(tmp_path):
    run_init(tmp_path, {"roster.csv": build_roster("Final grade", ["A-", "F", "C+", ""])})
    assert read_settings(tmp_path)["outcome"]["when"] == "`Final grade` IN ('F')"
    assert list(import_features(tmp_path)) == ["K3"]


def test_id_column_is_detected_by_its_values(tmp_path):
    run_init(tmp_path, {"roster.csv": ROSTER, "logins.csv": f"Kennung,Time\nK1,{YESTERDAY}\nK2,{TODAY}\n"})
    assert import_features(tmp_path)["K1"]["days_silent"] == 1


def test_small_integers_are_not_mistaken_for_ids(tmp_path):
    roster = "id\n" + "".join(f"{n}\n" for n in range(1, 50))
    output = run_init(tmp_path, {"roster.csv": roster, "rooms.csv": "Room,Seats\nEast,12\nWest,30\n"})
    assert "rooms.csv is left out" in output


def test_moodle_log_joins_by_full_name_despite_colliding_user_numbers(tmp_path):
    events = [
        ("Ann Lee", 2, TODAY - timedelta(3)),
        ("Bo Ray", 1, YESTERDAY),
        ("Admin User as Ann Lee", 2, TODAY),
    ]
    log = "Time,User full name,Event context,Event name,Description\n" + "".join(
        f"{day},{name},Art,Viewed,The user with id '{number}' viewed it.\n" for name, number, day in events
    )
    run_init(tmp_path, {"roster.csv": "id,First name,Last name\n1,Ann,Lee\n2,Bo,Ray\n", "log.csv": log})
    assert [row["days_silent"] for row in import_features(tmp_path).values()] == [3, 1]
    run_cli(tmp_path, "student", "erase", "1", "--yes")
    assert list(import_features(tmp_path)) == ["2"]


@pytest.mark.parametrize("text", ["", "Student ID,Time\nK1,2025-03-04\nK2,2025-03-05\nK3,2025-44-44\n"])
def test_unusable_file_is_left_out_with_the_reason(tmp_path, text):
    output = run_init(tmp_path, {"roster.csv": ROSTER, "logins.csv": text})
    assert "logins.csv is left out: logins.csv" in output
    assert "sources" not in read_settings(tmp_path)
    run_cli(tmp_path, "check")


def test_names_can_be_the_ids_of_a_generated_roster(tmp_path):
    log = f"Full Name,Timestamp\nAnn Lee,{YESTERDAY} 09:00\nAnn Lee,{YESTERDAY} 10:00\n"
    run_init(tmp_path, {"meeting.csv": log}, "--student", "Full Name")
    assert list(import_features(tmp_path)) == ["Ann Lee"]


def test_header_after_a_summary_table_is_used(tmp_path):
    summary = f"Topic,Start Time,User Email,Minutes\nArt,{YESTERDAY} 10:00,host@example.edu,60\n\n"
    rows = "".join(f"Kim {n},k{n}@example.edu,{YESTERDAY} 10:0{n},50\n" for n in (1, 2, 2))
    run_init(
        tmp_path, {"roster.csv": ROSTER, "zoom.csv": f"{summary}Name,User Email,Join Time,Minutes\n{rows}"}
    )
    assert "Source zoom: 3 rows" in run_cli(tmp_path, "check").output


def test_suggested_dry_run_date_ignores_an_old_export(tmp_path):
    files = {"logins.csv": "id,Time\nK1,2025-03-20\n", "clicks.csv": "id,Date\nK1,2024-06-01\n"}
    assert "--as-of 2025-03-20" in run_init(tmp_path, {"roster.csv": ROSTER, **files})


def test_check_warns_when_nothing_can_raise_an_alert(tmp_path):
    run_init(tmp_path, {"roster.csv": ROSTER})
    output = run_cli(tmp_path, "check", exit_code=0).output
    assert "Warning: Nothing can raise an alert" in output and "All is well" not in output


def test_check_suggests_a_kind(tmp_path):
    settings = '[roster]\npath = "roster.csv"\nstudent = "Student ID"\n'
    settings += '[sources.register]\npath = "a.csv"\nstudent = "id"\ntime = "Date"\n'
    register = f"id,Date,Status\nK1,{YESTERDAY},Present\nK2,{YESTERDAY},Absent\n"
    write_files(tmp_path, {"eduwatch.toml": settings, "roster.csv": ROSTER, "a.csv": register})
    assert 'Source register could take kind = "attendance"' in run_cli(tmp_path, "check").output


@pytest.mark.parametrize(
    ("header", "unit", "contact"),
    [
        (
            "Student ID,Class,Programme,Email,Mobile number,Tutor email",
            "Programme",
            ["Email", "Mobile number"],
        ),
        ("学号,班级,学院,邮箱,联系电话,辅导员邮箱", "学院", ["邮箱", "联系电话"]),
    ],
)
def test_unit_and_contact_columns_are_detected(tmp_path, header, unit, contact):
    rows = (f"K{n},C{n % 3},P{n % 2},k{n}@example.edu,0770090000{n},ann@example.edu\n" for n in range(6))
    run_init(tmp_path, {"roster.csv": f"{header}\n{''.join(rows)}"})
    roster = read_settings(tmp_path)["roster"]
    assert (roster["unit"], roster["contact"]) == (unit, contact)
