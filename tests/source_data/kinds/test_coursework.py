"""The kinds `coursework` and `assignments`."""

import json
from datetime import date

import pytest

from helpers.import_scenario import ROSTER, TERMS, to_march_date

WORK = '[sources.work]\nkind = "coursework"\npath = "work.csv"\nstudent = "id"\n'
ASSIGNMENTS = '[sources.tasks]\nkind = "assignments"\npath = "tasks.csv"\nitem = "task"\ndue = "due"\n'
STATE = 'source = "work", column = "state"'
PERCENT = 'source = "work", aggregate = "mean", column = "percent"'
MISSING = """source = "work", aggregate = "count", where = "state = 'missing'" """


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        ("id,score / ann,8/10", 'mark = "score"', 80),
        ("id,score / ann,80 %", 'mark = "score"', 80),
        ("id,score,of / ann,8,20", 'mark = "score"\nmax_points = "of"', 40),
        ("id,score / ann,8", 'mark = "score"\nmax_points = 10', 80),
        ("id;score / ann;7,5", 'mark = "score"\nmax_points = 10', 75),
        ("id,score / ann,8", 'mark = "score"', None),
        ("id,score / ann,B+", 'mark = "score"\nmax_points = 10', None),
        ("name,id,Quiz (1) / Points Possible,,10.00 / Ann,ann,8", 'unpivot = "Quiz"', 80),
        ('id,"Quiz [Total Pts: 1,000 Score] |17" / ann,800', 'unpivot = "Quiz"', 80),
        ("id,Quiz Points Grade <Numeric MaxPoints:20> / ann,16", 'unpivot = "Quiz"', 80),
        ("id,Quiz,Quiz - Max Points / ann,4,5.0", 'unpivot = "^Quiz$"', 80),
    ],
)
def test_points_become_percent_through_the_stated_maximum(builder, content, keys, expected):
    builder.configure(ROSTER, WORK, keys, percent=PERCENT)
    builder.import_files("work.csv", content)
    assert builder.get_feature("percent")["ann"] == expected


def test_the_assignments_table_gives_the_maximum(builder):
    builder.configure(
        ROSTER,
        WORK,
        'item = "task"\nmark = "score"\nmax_points = 100',
        ASSIGNMENTS,
        'max_points = "of"',
        percent=PERCENT,
    )
    builder.write_file("tasks.csv", "task,due,of / essay,2025-03-10,20")
    builder.import_files("work.csv", "id,task,score / ann,essay,15 / bo,quiz,15")
    assert builder.get_feature("percent") == {"ann": 75, "bo": 15}


@pytest.fixture
def deadline_builder(builder):
    """An essay due on 10 March. Ed joins after that."""
    builder.configure(
        TERMS, WORK, 'item = "task"\nsubmitted = "at"\nmark = "score"', ASSIGNMENTS, state=STATE
    )
    students = " / ".join(f"{name},t,2025-03-01,2025-06-01" for name in ("ann", "bo", "cy", "di"))
    builder.write_file("roster.csv", f"id,term,starts,ends / {students} / ed,t,2025-03-11,2025-06-01")
    builder.write_file("tasks.csv", "task,due / essay,2025-03-10 / old,2024-03-10")
    builder.import_files(
        "work.csv",
        "id,task,at,score / ann,essay,2025-03-10 15:00, / bo,essay,2025-03-12 09:00,7 / cy,essay,,EX",
        to_march_date(2),
    )
    return builder


@pytest.mark.parametrize(
    ("day", "expected"),
    [
        (9, ["pending", "pending", "excused", "pending"]),
        (10, ["submitted", "missing", "excused", "missing"]),
        (12, ["submitted", "late", "excused", "missing", "pending"]),
    ],
)
def test_state_is_as_known_on_the_day(deadline_builder, day, expected):
    assert list(deadline_builder.get_feature("state", to_march_date(day), "t").values()) == expected


def test_erasure_leaves_an_assignment_with_the_same_id(deadline_builder):
    deadline_builder.import_files("tasks.csv", "task,due / essay,2025-03-10 / di,2025-03-05")
    assert "tasks" not in json.loads(deadline_builder("student", "export", "di").stdout)["sources"]
    deadline_builder("student", "erase", "di", "--yes")
    deadline_builder.import_files("tasks.csv", "task,due / essay,2025-03-10 / di,2025-03-06")
    assert list(deadline_builder.get_feature("state", cohort="t")) == ["ann", "bo", "cy", "ed"]
    deadline_builder("check", "--as-of", "2025-03-31")


def test_a_deadline_counts_only_once_the_export_could_show_submissions(builder):
    builder.configure(ROSTER, WORK, 'item = "task"\ntime = "day"', ASSIGNMENTS, missing=MISSING)
    builder.write_file("tasks.csv", "task,due / quiz,2025-03-03 / essay,2025-03-10 / exam,2025-04-20")
    rows = "id,task,day / ann,quiz,2025-03-03 / bo,quiz,2025-03-03"
    builder.import_files("work.csv", rows)
    assert builder.get_feature("missing") == {"ann": 0, "bo": 0}
    builder.import_files("work.csv", f"{rows} / ann,exam,2025-03-20")
    assert builder.get_feature("missing") == {"ann": 1, "bo": 1}


def test_without_a_deadline_work_is_due_once_most_of_the_section_has_it(builder):
    builder.configure(ROSTER, WORK, 'unpivot = "^q"\nsection = "class"', missing=MISSING)
    builder.write_file("roster.csv", "id / a / b / c / d / e / unlisted")
    builder.import_files(
        "work.csv", "id,class,q1,q2 / a,x,5,5 / b,x,5,5 / c,x,-,EX / c,x,, / d,y,5, / e,y,5,"
    )
    assert builder.get_feature("missing") == {"a": 0, "b": 0, "c": 1, "d": 0, "e": 0, "unlisted": 0}


def test_work_is_missing_only_in_a_course_that_the_student_takes(builder):
    enrolments = '[sources.takes]\nkind = "enrolments"\npath = "takes.csv"\nstudent = "id"\ncourse = "c"\n'
    enrolments += 'ends = "ends"'
    keys = 'item = "task"\ntime = "day"\ncourse = "c"'
    builder.configure(ROSTER, WORK, keys, ASSIGNMENTS, 'course = "c"', enrolments, missing=MISSING)
    builder.write_file("roster.csv", "id / ann / bo / cy / di")
    builder.write_file("takes.csv", "id,c,ends / ann,art, / bo,art, / cy,law, / di,art,2025-03-02")
    builder.write_file("tasks.csv", "c,task,due / art,essay,2025-03-10")
    builder.import_files("work.csv", "id,c,task,day / ann,art,essay,2025-03-09")
    assert builder.get_feature("missing") == {"ann": 0, "bo": 1, "cy": 0, "di": 0}


@pytest.mark.parametrize("kind", ['kind = "coursework"', ""])
def test_last_terms_gradebook_counts_for_nothing_in_this_term(builder, kind):
    source = f'[sources.work]\n{kind}\npath = "work.csv"\nstudent = "id"\nunpivot = "^q"'
    builder.configure(TERMS, source, mark='source = "work", aggregate = "mean", column = "value"')
    builder.write_file(
        "roster.csv", "id,term,starts,ends / ann,a,2024-09-01,2025-01-31 / ann,b,2025-02-20,2025-06-01"
    )
    builder.import_files("work.csv", "id,q1 / ann,10", date(2024, 8, 25))
    assert builder.get_feature("mark", date(2024, 12, 1), "a") == {"ann": 10}
    assert builder.get_feature("mark", cohort="b") == {"ann": None}
    builder.import_files("work.csv", "id,q1 / ann,80", date(2025, 2, 18))
    assert builder.get_feature("mark", cohort="b") == {"ann": 80}


def test_items_match_in_any_case_and_spacing(builder):
    builder.configure(ROSTER, WORK, 'item = "task"\ntime = "day"', ASSIGNMENTS, missing=MISSING)
    builder.write_file("tasks.csv", "task,due / ESSAY 1,2025-03-10")
    builder.import_files("work.csv", "id,task,day / ann,Essay 1,2025-03-09 / bo,essay\xa01,2025-03-11")
    assert builder.get_feature("missing") == {"ann": 0, "bo": 0}


@pytest.mark.parametrize(
    ("score", "status", "expected"),
    [
        ("0", "Not submitted", "missing"),
        ("", "submitted", "submitted"),
        ("", "excused", "excused"),
        ("", "not due", "pending"),
        ("7", "not due", "submitted"),
        ("", "", "missing"),
    ],
)
def test_a_status_overrides_what_the_mark_implies(builder, score, status, expected):
    keys = 'item = "task"\nmark = "score"\ndue = "due"\nsubmitted = "sent"\nstatus = "status"'
    builder.configure(ROSTER, WORK, keys, state=STATE)
    rows = f"ann,a,{score},2020-01-01,,{status} / bo,a,9,2020-01-01,2020-01-01,"
    builder.import_files("work.csv", f"id,task,score,due,sent,status / {rows}")
    assert builder.get_feature("state")["ann"] == expected


def test_days_late_counts_from_a_past_deadline(deadline_builder):
    keys = 'item = "task"\nsubmitted = "at"\nmark = "score"'
    deadline_builder.configure(TERMS, WORK, keys, ASSIGNMENTS, late='source = "work", column = "days_late"')
    expected = {"ann": 0, "bo": 2, "cy": None, "di": 5, "ed": None}
    assert deadline_builder.get_feature("late", to_march_date(15), "t") == expected


def test_marks_are_ranked_within_their_item_and_weighted(builder):
    builder.configure(
        TERMS,
        WORK,
        'item = "task"\nmark = "score"\nmax_points = 10',
        ASSIGNMENTS,
        'weight = "weight"',
        percentile='source = "work", aggregate = "mean", column = "mark_percentile"',
        points='source = "work", aggregate = "sum", column = "weighted_mark"',
    )
    marks = {"ann": 2, "bo": 5, "cy": 5, "di": 8, "ed": 10}
    students = " / ".join(f"{name},t,2025-03-01,2025-06-01" for name in marks)
    builder.write_file("roster.csv", f"id,term,starts,ends / {students}")
    builder.write_file("tasks.csv", "task,due,weight / essay,2025-03-10,20 / quiz,2025-03-10,0")
    rows = " / ".join(f"{name},essay,{mark}" for name, mark in marks.items())
    builder.import_files("work.csv", f"id,task,score / {rows} / ann,quiz,9")
    assert builder.get_feature("percentile", cohort="t") == {
        "ann": 10,
        "bo": 40,
        "cy": 40,
        "di": 70,
        "ed": 90,
    }
    assert builder.get_feature("points", cohort="t") == {"ann": 4, "bo": 10, "cy": 10, "di": 16, "ed": 20}
