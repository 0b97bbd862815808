"""The kinds `attendance` and `activity`, and the keys `where` and `offset`."""

import pytest

from eduwatch.errors import Problem
from helpers.import_scenario import ROSTER, VISITS, to_march_date

REGISTER = """
[sources.register]
kind = "attendance"
path = "register*.csv"
student = "id"
time = "day"
status = "code"
"""
ATTENDANCE = 'source = "register", aggregate = "mean", column = "attended"'
ABSENCES = 'source = "register", aggregate = "count", where = "attended = 0"'


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ("present", 1),
        ("ＰＲＥＳＥＮＴ", 1),
        ("Present - Late", 1),
        ("uri://ed-fi.org/AttendanceEventCategoryDescriptor#In Attendance", 1),
        ("\\", 1),
        ("迟到", 1),
        ("Here", 1),
        ("half-day", 0.5),
        ("Unexcused Absence", 0),
        ("O", 0),
        ("旷课", 0),
        ("Absent (excused)", None),
        ("请假", None),
        ("Z", None),
        ("Holiday", None),
        ("Zorp", None),
        ("", None),
    ],
)
def test_status_counts_as_its_category(builder, status, expected):
    builder.configure(ROSTER, REGISTER, 'statuses = { present = ["here"] }', attendance=ATTENDANCE)
    builder.import_files("register.csv", f"id,day,code / ann,2025-03-03,{status}")
    assert builder.get_feature("attendance") == {"ann": expected, "bo": None}


def test_a_later_export_corrects_a_session_but_rows_of_one_file_all_count(builder):
    builder.configure(ROSTER, REGISTER, attendance=ATTENDANCE)
    builder.import_files(
        "register.csv",
        "id,day,code / ann,2025-03-03,A / ann,2025-03-04,A / bo,2025-03-03,A / bo,2025-03-03,P",
    )
    first_import = builder.last_import
    builder.import_files("register-corrections.csv", "id,day,code / ann,2025-03-03,P")
    assert builder.get_feature("attendance") == {"ann": 0.5, "bo": 0.5}
    assert builder.get_feature("attendance", last_import=first_import)["ann"] == 0


def test_another_session_on_the_same_day_is_no_correction(builder):
    builder.configure(ROSTER, REGISTER, 'session = "period"', attendance=ATTENDANCE)
    builder.import_files("register-am.csv", "id,day,period,code / ann,2025-03-03,am,A")
    builder.import_files("register-pm.csv", "id,day,period,code / ann,2025-03-03,pm,P")
    assert builder.get_feature("attendance")["ann"] == 0.5


@pytest.mark.parametrize(("count_key", "expected"), [("", 2), ('count = "clicks"', 12)])
def test_activity_counts_rows_that_meet_where(builder, count_key, expected):
    keys = f'kind = "activity"\nwhere = "admin IS MISSING"\n{count_key}'
    builder.configure(ROSTER, VISITS, keys, total='source = "visits", aggregate = "sum", column = "count"')
    builder.import_files(
        "visits.csv", "id,day,clicks,admin / ann,2025-03-03,5, / ann,2025-03-04,7, / bo,2025-03-04,1,root"
    )
    assert builder.get_feature("total") == {"ann": expected, "bo": 0}


def test_offset_ends_the_window_before_the_as_of_day(builder):
    builder.configure(
        ROSTER, VISITS, earlier='source = "visits", aggregate = "count", window = "7d", offset = "7d"'
    )
    builder.import_files(
        "visits.csv", "id,day / " + " / ".join(f"ann,2025-03-{day:02}" for day in (6, 7, 13, 14, 20))
    )
    assert builder.get_feature("earlier", to_march_date(20))["ann"] == 2


@pytest.mark.parametrize(
    ("keys", "feature", "message"),
    [
        ('status = "code"', "", "`status` needs `kind` to be attendance"),
        ('kind = "transcript"', "", "needs `course`"),
        ('kind = "assignments"', "", "remove `student`"),
        ('kind = "activity"', ', by = "course"', "has no `course`"),
    ],
)
def test_inconsistent_keys_are_named(builder, keys, feature, message):
    builder.configure(ROSTER, VISITS, keys, count=f'source = "visits", aggregate = "count"{feature}')
    with pytest.raises(Problem, match=message):
        builder.load_settings()


def test_an_absence_that_a_new_version_of_its_export_omits_is_withdrawn(builder):
    builder.configure(
        ROSTER, REGISTER, absences='source = "register", aggregate = "count", where = "attended = 0"'
    )
    builder.import_files(
        "register.csv", "id,day,code / ann,2025-03-01,A / bo,2025-03-03,A / ann,2025-03-04,A"
    )
    builder.import_files("register.csv", "id,day,code / bo,2025-03-03,A / bo,2025-03-05,A")
    assert builder.get_feature("absences") == {"ann": 1, "bo": 2}


@pytest.mark.parametrize(
    ("first_suffix", "second_suffix"),
    [
        ("-am", "-pm"),
        ("", "_PM"),
        ("-2025-03-03-period-1", "-2025-03-03-period-2"),
        ("-maths", "-art"),
        ("-MATH101", "-MATH102"),
        ("第1节", "第2节"),
    ],
)
def test_files_of_different_sessions_all_count(builder, first_suffix, second_suffix):
    builder.configure(ROSTER, REGISTER, attendance=ATTENDANCE, absences=ABSENCES)
    builder.import_files(f"register{first_suffix}.csv", "id,day,code / ann,2025-03-03,A / bo,2025-03-03,A")
    builder.import_files(f"register{second_suffix}.csv", "id,day,code / ann,2025-03-03,P / bo,2025-03-03,A")
    assert builder.get_feature("attendance") == {"ann": 0.5, "bo": 0}
    assert builder.get_feature("absences") == {"ann": 1, "bo": 2}


@pytest.mark.parametrize(
    ("first_suffix", "second_suffix"),
    [
        ("-am", "-am"),
        ("-2025-03-03", "-2025-03-04T0600"),
        ("-am-3-Mar-2025", "-am-4th-April-2025"),
        ("", " (1)"),
        ("-week1", "-week2 - Copy"),
        (" 9.15 AM", " 4.30 PM"),
        ("_a81f3c9e", "_77b0de12"),
        ("3月3日", "3月4日最新版"),
    ],
)
def test_a_cumulative_export_of_the_same_session_corrects_it(builder, first_suffix, second_suffix):
    builder.configure(ROSTER, REGISTER, absences=ABSENCES)
    builder.import_files(f"register{first_suffix}.csv", "id,day,code / ann,2025-03-03,A / bo,2025-03-03,A")
    builder.import_files(
        f"register{second_suffix}.csv", "id,day,code / ann,2025-03-03,P / bo,2025-03-03,A / bo,2025-03-04,A"
    )
    assert builder.get_feature("absences") == {"ann": 0, "bo": 2}


def test_identical_session_files_are_corrected_separately(builder):
    builder.configure(ROSTER, REGISTER, absences=ABSENCES)
    for name in ("register-am.csv", "register-pm.csv"):
        builder.import_files(name, "id,day,code / ann,2025-03-03,A / bo,2025-03-03,P")
    assert builder.get_feature("absences")["ann"] == 2
    builder.import_files("register-am.csv", "id,day,code / ann,2025-03-03,P / bo,2025-03-03,P")
    assert builder.get_feature("absences")["ann"] == 1


@pytest.mark.parametrize(
    "rows",
    ["ann,2025-03-03,A / bo,2025-03-04,P", "ann,2025-03-03 09:00,A"],
    ids=["several days", "time of day"],
)
def test_a_copy_under_an_unrelated_name_counts_once(builder, rows):
    builder.configure(ROSTER, REGISTER, absences=ABSENCES)
    for name in ("register.csv", "register-office.csv"):
        builder.import_files(name, f"id,day,code / {rows}")
    assert builder.get_feature("absences")["ann"] == 1
