"""The connector `oneroster`: its tables, deltas and errors, and a workspace made by `init`."""

import random
import tomllib
import zipfile
from datetime import date

import pytest

from eduwatch import Problem
from eduwatch.testing import check_connector, read_connector
from eduwatch_plugins.connectors.oneroster import OneRoster
from helpers.cli import get_text_body, read_cli_table, read_outbox, run_cli
from helpers.connector_tables import list_rows
from helpers.oneroster_bundle import (
    PASSWORD,
    create_enrollment,
    create_line_item,
    create_result,
    create_school,
    create_user,
    mark_deleted,
    write_bundle,
)

AS_OF = date(2026, 11, 1)


def read_bundle(path, previous=None, **params):
    return read_connector(OneRoster(path=str(path), **params), previous, as_of=AS_OF)


@pytest.mark.parametrize(("name", "version"), [("bundle.zip", "1.1"), ("bundle", "1.2")])
def test_only_students_enter_the_roster_and_results_join_line_items(tmp_path, name, version):
    school = create_school(1)
    school["users"] += [
        create_user("s2", "student", enabledUser="FALSE"),
        mark_deleted(create_user("s3", "student")),
        create_user("s4", "Student", identifier=""),
    ]
    school["results"] += [create_result("s1", "unknown", 1), create_result("t1", "i1", 1)]
    path = write_bundle(tmp_path / name, school, version=version)
    state = read_bundle(path)
    assert list_rows(state, "roster", "student", "name", "teacher") == [
        ("S1", "Ann Lee-s1", "t1@example.edu"),
        ("s4", "Ann Lee-s4", ""),
    ]
    assert list_rows(state, "enrolments", "student", "course", "starts", "ends") == [
        ("S1", "History", "2026-09-01", "2026-12-18")
    ]
    assert list_rows(state, "assignments", "course", "item", "title", "due", "max_points") == [
        ("History", "i1", "Essay 1", "2026-10-05", "20"),
        ("History", "i2", "Essay 2", "2026-10-26", "20"),
    ]
    assert list_rows(state, "coursework", "student", "item", "mark") == [
        ("S1", "i1", "14"),
        ("S1", "i2", "14"),
    ]
    assert "Lee-s" not in str(state.cursor)
    assert "p1" not in str(state.cursor)
    check_connector(OneRoster(path=str(path)), as_of=AS_OF)


@pytest.mark.parametrize(("as_of", "warning_count"), [(AS_OF, 0), (date(2027, 1, 4), 1)])
def test_a_bundle_whose_classes_have_all_ended_is_reported(tmp_path, as_of, warning_count):
    path = write_bundle(tmp_path / "bundle.zip", create_school(1))
    warnings = read_connector(OneRoster(path=str(path)), as_of=as_of).warnings
    assert sum("Every class in the bundle ended by 2026-12-18" in text for text in warnings) == warning_count


def test_ended_roles_and_secondary_roles_of_staff_make_no_student(tmp_path):
    role = {"role": "student", "roleType": "primary"}
    files = {
        "users": [create_user("t1", "teacher"), create_user("s1", "student"), create_user("s2", None)],
        "roles": [
            role | {"sourcedId": "r1", "userSourcedId": "t1", "roleType": "secondary"},
            role | {"sourcedId": "r2", "userSourcedId": "s2", "endDate": "2026-10-01"},
        ],
    }
    state = read_bundle(write_bundle(tmp_path / "bundle.zip", files, version="1.2"))
    assert list_rows(state, "roster", "student") == [("S1",)]


def test_score_statuses_survive_a_delta(tmp_path):
    school = create_school(6)
    school["results"] = [
        create_result("s1", "i1", 0),
        create_result("s2", "i1", 0, "not submitted"),
        create_result("s3", "i1", 0, "exempt"),
        create_result("s4", "i1", 0, "submitted"),
        create_result("s5", "i1", 3, "partially graded"),
        create_result("s6", "i1", 0, missing="TRUE"),
        create_result("s1", "i2", "", textScore="B"),
    ]
    expected = [
        ("i1", "S1", "0", ""),
        ("i1", "S2", "", "not submitted"),
        ("i1", "S3", "", "excused"),
        ("i1", "S4", "", "submitted"),
        ("i1", "S5", "", "submitted"),
        ("i1", "S6", "", "not submitted"),
        ("i2", "S1", "", "submitted"),
        *(("i2", f"S{index}", "", "not due") for index in range(2, 7)),
    ]
    path = tmp_path / "bundle.zip"
    state = read_bundle(write_bundle(path, school))
    assert list_rows(state, "coursework", "item", "student", "mark", "status") == expected
    state = read_bundle(write_bundle(path, {"users": [create_user("t2", "teacher")]}, "delta"), state)
    assert list_rows(state, "coursework", "item", "student", "mark", "status") == expected


def test_the_primary_homeroom_teacher_is_preferred_and_equal_titles_are_distinguished(tmp_path):
    school = create_school(2)
    school["users"] += [create_user("t2", "teacher"), create_user("t3", "teacher")]
    school["classes"].append(
        {"sourcedId": "c2", "title": "history", "classType": "homeroom", "classCode": "9B"}
    )
    school["enrollments"] += [
        create_enrollment("s1", "c2"),
        create_enrollment("s2", "c2", "teacher", primary="true"),
        create_enrollment("t2", "c2", "teacher", primary="true"),
        create_enrollment("t3", "c2", "teacher", primary="false"),
    ]
    state = read_bundle(write_bundle(tmp_path / "bundle.zip", school))
    assert list_rows(state, "roster", "student", "teacher") == [
        ("S1", "t2@example.edu"),
        ("S2", "t1@example.edu"),
    ]
    assert set(state.tables["enrolments"].course) == {"History (c1)", "history (9B)"}


def generate_delta(school, generator, step):
    """Change, add and delete random rows of `school` in place, and return the delta."""
    student, item = f"n{step}", f"j{step}"
    changed_user = generator.choice(school["users"][3:])
    delta = {
        "users": [
            create_user(student, "student", enabledUser=generator.choice(["true", "false"])),
            create_user("t1", "teacher", email=f"teacher{step}@example.edu"),
            changed_user | {"identifier": f"X{step}", "enabledUser": generator.choice(["true", "false"])},
        ],
        "classes": [school["classes"][0] | {"title": f"History {step}"}],
        "enrollments": [create_enrollment(student, "c1", beginDate="2026-10-01")],
        "lineItems": [create_line_item(item, "c1", "Quiz", "2026-10-30T15:00:00Z")],
        "results": [create_result(student, item, 7.5), generator.choice(school["results"]) | {"score": step}],
    }
    name = generator.choice(["users", "enrollments", "lineItems", "results"])
    delta[name].append(mark_deleted(generator.choice(school[name][3:] or school[name])))
    for name, rows in delta.items():
        rows_by_id = {row["sourcedId"]: row for row in school[name] + rows}
        school[name] = [row for row in rows_by_id.values() if "status" not in row]
    return delta


@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_a_sequence_of_deltas_equals_a_bulk_bundle_of_the_result(tmp_path, version):
    school, generator, path = create_school(6), random.Random(version), tmp_path / "bundle.zip"
    state = read_bundle(write_bundle(path, school, version=version))
    for step in range(3):
        state = read_bundle(
            write_bundle(path, generate_delta(school, generator, step), "delta", version), state
        )
    expected = read_bundle(write_bundle(path, school, version=version))
    for table, rows in expected.tables.items():
        assert list_rows(state, table, *rows.columns) == list_rows(expected, table, *rows.columns)


def test_a_delta_enables_a_student_with_their_results(tmp_path):
    school, path = create_school(2), tmp_path / "bundle.zip"
    school["users"][-1]["enabledUser"] = "false"
    state = read_bundle(write_bundle(path, school, version="1.2"))
    state = read_bundle(write_bundle(path, {"users": [create_user("s2", None)]}, "delta", "1.2"), state)
    assert list_rows(state, "roster", "student") == [("S1",), ("S2",)]
    assert ("S2", "15") in list_rows(state, "coursework", "student", "mark")


def test_a_pattern_applies_each_new_bundle_in_name_order(tmp_path):
    write_bundle(tmp_path / "1.zip", create_school(1))
    for index in (3, 2):
        write_bundle(tmp_path / f"{index}.zip", {"results": [create_result("s1", "i1", index)]}, "delta")
    state = read_bundle(tmp_path / "*.zip")
    (tmp_path / "1.zip").unlink()
    write_bundle(tmp_path / "4.zip", {"results": [create_result("s1", "i2", 4)]}, "delta")
    state = read_bundle(tmp_path / "*.zip", state)
    assert list_rows(state, "coursework", "item", "mark") == [("i1", "3"), ("i2", "4")]


def test_a_delta_without_a_bulk_bundle_is_read_with_a_warning(tmp_path):
    state = read_bundle(write_bundle(tmp_path / "bundle.zip", create_school(1), "delta"))
    assert list_rows(state, "roster", "student") == [("S1",)]
    assert "export a bulk bundle" in state.warnings[0]


def test_a_delta_does_not_replace_the_stored_rows_after_a_change_of_settings(tmp_path):
    school, workspace = create_school(3), tmp_path / "workspace"
    path = write_bundle(tmp_path / "bundle.zip", school)
    run_cli(workspace, "init", path)
    run_cli(workspace, "import")
    write_bundle(path, {"users": school["users"]}, "delta")
    settings_path = workspace / "eduwatch.toml"
    settings_path.write_text(
        settings_path.read_text().replace("params = {", "params = {max_unpacked_mb = 5, ")
    )
    assert "export a bulk bundle" in run_cli(workspace, "import", exit_code=1).output
    write_bundle(path, school)
    run_cli(workspace, "import")


def test_a_student_who_has_left_every_class_ends_on_the_roster(tmp_path):
    path = tmp_path / "bundle.zip"
    state = read_bundle(write_bundle(path, create_school(2)))
    delta = {"enrollments": [create_enrollment("s2", "c1", endDate="2026-10-20")]}
    state = read_bundle(write_bundle(path, delta, "delta"), state)
    assert list_rows(state, "roster", "student", "ends") == [("S1", ""), ("S2", "2026-10-19")]


def test_without_a_manifest_a_file_with_statuses_is_a_delta(tmp_path):
    state = None
    for name, files, expected_students in [
        ("first", create_school(3), ["S1", "S2", "S3"]),
        ("bulk", create_school(2), ["S1", "S2"]),
        ("delta", {"users": [mark_deleted(create_user("s1", "student"))]}, ["S2"]),
    ]:
        directory = write_bundle(tmp_path / name, files)
        (directory / "manifest.csv").unlink()
        assert OneRoster.find_input_path(directory) == directory
        state = read_bundle(directory, state)
        assert sorted(state.tables["roster"].student) == expected_students
    assert "no manifest.csv" in state.warnings[0]


def test_another_export_named_users_csv_is_not_a_bundle(tmp_path):
    (tmp_path / "users.csv").write_text("id,name\n1,Ann\n")
    assert OneRoster.find_input_path(tmp_path) is None


def test_a_zip_file_may_have_a_top_directory_and_only_users(tmp_path):
    directory = write_bundle(tmp_path / "export", {"users": [create_user("s1", "student")]})
    with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as archive:
        for file in directory.iterdir():
            archive.write(file, f"export/{file.name.title()}")
    assert list_rows(read_bundle(tmp_path / "bundle.zip"), "roster", "student") == [("S1",)]


def test_an_oversized_bundle_is_refused_before_decompression(tmp_path, monkeypatch):
    path = write_bundle(tmp_path / "bundle.zip", create_school())
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("demographics.csv", "0" * 2_000_000)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(Problem, match="2 MB unpacked, over max_unpacked_mb = 1;"):
        read_bundle(path, max_unpacked_mb=1)


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("manifest", "1.1", "1.0", "oneroster.version"),
        ("manifest", "file.users,bulk", "file.users,full", "file.users"),
        ("users", ",student,", ",teacher,", "no enabled user with the role student"),
        ("users", "S2", "S1", "same identifier"),
        ("results", "studentSourcedId", "student", "results.csv has no column 'studentSourcedId'"),
        ("results", ",15,", ",good,", "results.csv, line 3"),
        ("results", "s2-i1", "", "line 3, column 'sourcedId'"),
        ("lineItems", "2026-10-26", "soon", "lineItems.csv, line 3"),
    ],
)
def test_an_invalid_file_is_reported(tmp_path, name, old, new, expected):
    file = write_bundle(tmp_path / "bundle", create_school()) / f"{name}.csv"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(Problem, match=expected):
        read_bundle(file.parent)


def test_a_truncated_or_absent_bundle_is_reported(tmp_path):
    with pytest.raises(Problem, match="No bundle"):
        read_bundle(tmp_path / "bundle.zip")
    path = write_bundle(tmp_path / "bundle.zip", create_school())
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(Problem, match="truncated"):
        read_bundle(path)


def test_init_reaches_a_digest_and_a_delta_corrects_it(tmp_path):
    school, workspace = create_school(30), tmp_path / "workspace"
    school["results"][-1] = create_result("s30", "i2", 0, "not submitted")
    school["lineItems"].append(create_line_item("i3", "c1", "Ungraded essay", "2026-10-28"))
    path = write_bundle(tmp_path / "bundle.zip", school, version="1.2")
    assert "teacher" in run_cli(workspace, "init", path, "--timezone", "UTC").output
    run_cli(workspace, "run", "--as-of", AS_OF)
    [digest] = read_outbox(workspace)
    assert digest["To"] == "t1@example.edu"
    assert "Ann Lee-s30" in get_text_body(digest)
    assert "Has not handed in Essay 2" in get_text_body(digest)

    delta = {
        "users": [mark_deleted(create_user("s1", "student"))],
        "results": [create_result("s30", "i2", 16)],
    }
    write_bundle(path, delta, "delta", "1.2")
    run_cli(workspace, "run", "--as-of", "2026-11-02")
    features = read_cli_table(workspace, "features", "--as-of", "2026-11-02")
    assert {row["student"]: row["missing_items"] for row in features} == {
        f"S{index}": 0 for index in range(2, 31)
    }
    stored_bytes = b"".join(file.read_bytes() for file in workspace.glob("eduwatch.db*"))
    assert not any(text.encode() in stored_bytes for text in (PASSWORD, "private remark", "p1@example.edu"))


def test_init_recognizes_the_files_of_a_bundle_beside_a_counsellor_sheet(tmp_path):
    school = create_school()
    for line_item in school["lineItems"]:
        line_item["dueDate"] = "05/10/2026"
    directory = write_bundle(tmp_path / "bundle", school)
    (directory / "tutors.csv").write_text("Student ID,Counsellor\nS1,c@example.edu\nS2,c@example.edu\n")
    output = run_cli(tmp_path, "init", *directory.iterdir(), "--time-format", "%d/%m/%Y").output
    assert "tutors.csv gives the counsellors of 67% of the students" in output
    settings = tomllib.loads((tmp_path / "eduwatch.toml").read_text())
    assert settings["connectors"]["oneroster"]["params"] == {"path": "bundle", "time_format": "%d/%m/%Y"}
    assert set(settings["sources"]) == {"enrolments", "assignments", "coursework"}
