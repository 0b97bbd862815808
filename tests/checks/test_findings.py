"""What the checks find and ignore, where findings are shown, and restoring an import."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from helpers.cli import get_text_body
from helpers.workspace_builder import (
    ANN,
    BOB,
    INACTIVITY_RULE,
    LOW_MARK_RULE,
    WorkspaceBuilder,
    to_date,
    to_student_id,
)

STUDENT_COUNT, DAY_COUNT = 120, 70


@pytest.fixture
def builder(tmp_path):
    builder = WorkspaceBuilder(tmp_path, STUDENT_COUNT, {"quiet": INACTIVITY_RULE})
    with closing(builder.store):
        yield builder


def import_activity(builder, active):
    builder.logins = [(to_student_id(student), to_date(int(day))) for day, student in np.argwhere(active)]
    builder.save()
    builder.import_files(day=to_date(0))
    return builder.open_feature_store()


def get_checks(builder, day):
    return [
        (finding.check, len(finding.frozen_students))
        for finding in builder.open_feature_store().checker.get_findings(to_date(day))
    ]


def generate_activity(random):
    return random.random((DAY_COUNT, STUDENT_COUNT)) < random.uniform(0.65, 1, STUDENT_COUNT)


@pytest.mark.parametrize("pattern", ["quiet weeks", "weekends", "end of term", "single students"])
def test_real_inactivity_is_no_finding(builder, pattern):
    random = np.random.default_rng(0)
    active = generate_activity(random)
    match pattern:
        case "quiet weeks":
            active[30:44] &= random.random((14, STUDENT_COUNT)) < 0.25
        case "weekends":
            active[np.arange(DAY_COUNT) % 7 >= 4, :70] = False
        case "end of term":
            active[50:, :50] = False
            active[50:] &= random.random((20, STUDENT_COUNT)) < 0.4
        case "single students":
            for student in range(30):
                active[20 + student :, student] = False
    checker = import_activity(builder, active).checker
    assert [finding for day in range(DAY_COUNT) for finding in checker.get_findings(to_date(day))] == []


def test_steady_attrition_in_a_large_school_is_no_finding(tmp_path):
    builder = WorkspaceBuilder(tmp_path, 600, {})
    # From day 10, up to eight more students leave each day.
    last_days = 10 + np.repeat(np.arange(20), np.arange(1, 21).clip(max=8))
    active = np.arange(30)[:, np.newaxis] <= np.append(last_days, np.full(600 - len(last_days), 30))
    with closing(builder.store):
        checker = import_activity(builder, active).checker
        assert [finding for day in range(30) for finding in checker.get_findings(to_date(day))] == []


@pytest.mark.parametrize(("stop_count", "expected"), [(8, []), (25, [("coverage", 25)])])
def test_first_leavers_of_a_large_school_are_no_finding_unlike_a_class(tmp_path, stop_count, expected):
    builder = WorkspaceBuilder(tmp_path, 5000, {})
    active = np.ones((12, 5000), bool)
    active[8:, :stop_count] = False
    with closing(builder.store):
        import_activity(builder, active)
        assert get_checks(builder, 11) == expected


def test_silent_caseload_of_irregular_students_is_frozen(builder):
    active = np.random.default_rng(0).random((DAY_COUNT, STUDENT_COUNT)) < 0.2
    active[30:, ::2] = False
    import_activity(builder, active)
    assert get_checks(builder, 34) == [("coverage", 60)]


@pytest.mark.parametrize("seed", range(6))
def test_omitted_days_never_count_as_inactivity(builder, seed):
    random = np.random.default_rng(seed)
    active, first_day = generate_activity(random), int(random.integers(15, 30))
    omitted = random.permutation(STUDENT_COUNT)[: random.integers(15, 60)]
    end_day = first_day + int(random.integers(10, 22))
    active[first_day:end_day, omitted] = False
    builder.settings["features"]["total"] = {"source": "logins", "aggregate": "active_days"}
    feature_store = import_activity(builder, active)
    for day in range(first_day + 6, DAY_COUNT, 4):
        frame = feature_store.get_snapshot("", to_date(day)).frame
        assert frame.total.iloc[omitted].isna().all(), day
        assert frame.total.isna().sum() <= len(omitted) + 2, day
        assert not (frame.days_silent.iloc[omitted] >= 7).any(), day
    assert frame.days_silent.notna().all()


@pytest.mark.parametrize(
    ("cause", "expected"), [("omitted", [("coverage", 30)]), ("tails off", []), ("ended", [])]
)
def test_course_that_vanishes_while_its_students_stay_active(builder, cause, expected):
    rows = [(to_student_id(n), to_date(day), "Maths") for day in range(30) for n in range(STUDENT_COUNT)]
    rows += [
        (to_student_id(n), to_date(day), "Art")
        for day in range(20)
        for n in range(4 if cause == "tails off" and day > 16 else 30)
    ]
    builder.tables.activity = pd.DataFrame(rows, columns=["id", "day", "course"])
    sources = builder.settings["sources"]
    sources["logins"] |= {"path": "activity.csv", "kind": "activity", "course": "course"}
    if cause == "ended":
        builder.tables.courses = builder.tables.activity.groupby(["id", "course"], as_index=False).day.max()
        sources["courses"] = {"path": "courses.csv", "student": "id", "kind": "enrolments"}
        sources["courses"] |= {"course": "course", "ends": "day"}
    builder.save()
    builder.import_files(day=to_date(0))
    assert (get_checks(builder, 19), get_checks(builder, 24)) == ([], expected)


@pytest.mark.parametrize(
    ("other_dates", "is_conflict"),
    [
        ({"tutor": BOB}, False),
        ({"starts": to_date(-90), "ends": to_date(-1)}, False),
        ({"left": to_date(5)}, True),
    ],
)
def test_repeated_roster_rows_are_reported_if_their_dates_conflict(builder, other_dates, is_conflict):
    builder.roster["repeated"] = builder.roster[0] | other_dates
    builder.save()
    builder.import_files(day=to_date(0))
    assert get_checks(builder, 9) == [("roster", 0)] * is_conflict
    assert to_student_id(0) in builder.get_current_students(to_date(9))


@pytest.mark.parametrize(
    ("absent_students", "expected"),
    [
        (range(0, STUDENT_COUNT, 2), [("coverage", 60)]),
        (range(20), [("coverage", 20)]),
        (range(1, 20), []),
        (range(5, STUDENT_COUNT), []),
    ],
    ids=["caseload", "section", "most of a section", "nearly everybody"],
)
def test_work_that_a_whole_class_lacks_freezes_it(builder, absent_students, expected):
    rows = [
        (to_student_id(n), to_date(day), f"Essay {day}", n // 20, to_date(day))
        for day in (5, 10)
        for n in range(STUDENT_COUNT)
        if day == 5 or n not in absent_students
    ]
    builder.tables.work = pd.DataFrame(rows, columns=["id", "day", "item", "section", "due"])
    builder.settings["sources"]["work"] = {
        "path": "work.csv",
        "student": "id",
        "time": "day",
        "kind": "coursework",
        **{key: key for key in ("item", "section", "due")},
    }
    builder.settings["features"]["missing"] = {
        "source": "work",
        "aggregate": "count",
        "where": "state = 'missing'",
    }
    builder.save()
    builder.import_files(day=to_date(0))
    assert (get_checks(builder, 9), get_checks(builder, 12)) == ([], expected)


def test_lost_rows_stay_frozen_through_many_later_versions(builder):
    builder.settings["sources"]["marks"].pop("time")
    for day in range(12):
        builder.marks = [
            (to_student_id(n), "", "Maths", 60 + day) for n in range(20 * (day >= 2), STUDENT_COUNT)
        ]
        builder.save()
        builder.import_files(day=to_date(day))
    findings = [builder.open_feature_store().checker.get_findings(to_date(day)) for day in (2, 11)]
    assert [[(each.key, len(each.frozen_students)) for each in found] for found in findings] == 2 * [
        [(f"volume marks {to_date(2)}", 20)]
    ]


def test_ids_in_a_new_format_freeze_the_source(builder):
    builder.logins = [
        (f"S{student}" if day > to_date(20) else student, day) for student, day in builder.logins
    ]
    builder.save()
    builder.import_files(day=to_date(0))
    assert (get_checks(builder, 20), get_checks(builder, 21)) == ([], [("match-rate", STUDENT_COUNT)])


def test_ambiguous_id_matches_nobody(builder):
    builder.roster[0]["id"], builder.roster[1]["id"], builder.roster[2]["id"] = "07", "007", "008"
    builder.logins += [("7", to_date(10)), ("8", to_date(10))]
    builder.save()
    builder.import_files(day=to_date(0))
    values = builder.get_feature("days_silent", to_date(10))
    assert [values[student] for student in ("07", "007", "008")] == [10, 10, 0]


def test_renamed_word_in_a_condition_freezes_until_it_is_added(builder):
    rows = [
        (to_student_id(n), to_date(day), "in" if day < 10 else "seen") for day in range(12) for n in range(9)
    ]
    builder.tables.register = pd.DataFrame(rows, columns=["id", "day", "status"])
    builder.settings["sources"]["register"] = {"path": "register.csv", "student": "id", "time": "day"}
    for where, expected in (("status = 'in'", [("values", 9)]), ("status IN ('in', 'seen')", [])):
        builder.settings["features"]["present"] = {"source": "register", "aggregate": "share", "where": where}
        builder.save()
        builder.import_files(day=to_date(0))
        assert (get_checks(builder, 9), get_checks(builder, 11)) == ([], expected)


def test_marks_on_another_scale_freeze_their_students(builder):
    builder.settings["sources"]["marks"] |= {
        "kind": "coursework",
        "item": "course",
        "mark": "mark",
        "max_points": 100,
    }
    builder.marks += [(to_student_id(n), to_date(9), "Quiz", 5 + n % 5) for n in range(20)]
    builder.save()
    builder.import_files(day=to_date(0))
    assert (get_checks(builder, 8), get_checks(builder, 9)) == ([], [("scale", 20)])


def test_finding_is_shown_in_monitoring_log_and_console(builder):
    builder.settings["url"] = "https://eduwatch.example.edu"
    omitted = {to_student_id(number) for number in range(15)}
    builder.logins = [row for row in builder.logins if row[0] not in omitted or row[1] < to_date(20)]
    builder.rules["low"] = LOW_MARK_RULE
    builder.add_marks(21, {0: 10, 20: 10})
    digest = get_text_body(builder.run_day(25, exit_code=1)[ANN])
    assert (digest.count("Has a mark of 10"), digest.count("look incomplete or wrong")) == (2, 1)
    assert "quiet: Frozen: This student's records in “logins”" in builder.explain_student(0, 25)
    assert "Frozen" not in builder.explain_student(20, 25)
    text = "lacks rows since 2025-03-23 for 15 students"
    assert text in builder.monitoring_client.get("/healthz").text
    assert 'data_check_failed{check="coverage logins"} 1' in builder.monitoring_client.get("/metrics").text
    assert text in str(builder.get_audit_log("--kind", "finding"))
    health_page = builder.sign_in("ops").open("/review").text
    assert health_page.count(text) == 1
    assert '<path class="frozen" d="M290 ' in health_page
    client = builder.sign_in("ann")
    pages = [client.open(builder.get_student_url(to_student_id(number))).text for number in (0, 20)]
    assert ["look incomplete or wrong" in page for page in pages] == [True, False]


def test_correction_is_shown_in_monitoring_without_failing_it(builder):
    builder.logins = [(f"{student}.0", day) for student, day in builder.logins]
    builder.run_day(25)
    response = builder.monitoring_client.get("/healthz")
    assert (response.status_code, "Export the id column as text." in response.text) == (200, True)
    assert 'data_check_failed{check="match-rate logins"} 0' in builder.monitoring_client.get("/metrics").text


def test_restored_import_is_in_force_and_history_is_unchanged(builder):
    builder.import_files()
    import_id = str(builder.last_import)
    assert "no undone import" in builder("imports", "restore", import_id, exit_code=1).output
    sequence_numbers = []
    for command in ("undo", "restore", "undo", "restore"):
        builder("imports", command, import_id)
        assert len(builder.read_table("imports", "list", "--undone")) == (command == "undo")
        sequence_numbers.append(builder.open_feature_store().repository.last_import)
    values = [
        builder.get_feature("days_silent", last_import=each)[to_student_id(0)] for each in sequence_numbers
    ]
    assert values == [None, 0, None, 0]
    assert builder.import_files() == {}
    builder("audit", "verify")
