"""Erasure of a student's mentions, and erasure across a restore."""

import copy
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from eduwatch.store import audit_log, mail
from eduwatch.store.column_codec import unpack_column
from eduwatch.store.database import Store
from eduwatch.store.tables import ALL_COLUMNS, TABLES
from helpers.cli import run_cli, write_files
from helpers.workspace_builder import OPERATOR, WorkspaceBuilder, to_date, to_student_id

RELEASED_WORKSPACE = Path(__file__).parents[1] / "stores" / "0.1.0"
STUDENT_ID, STUDENT_NAME = "0731942", "Zelda Quux"
IDENTIFYING_TERMS = ["731942", "Zelda", "Quux", "QUUX"]
MOODLE_LOG = f"""time,Affected user,Description
{to_date(1)},{STUDENT_NAME},The user with id 'teacher' graded the user with id '{STUDENT_ID}'
{to_date(1)},Pupil N2x,The user with id 'teacher' graded the user with id '{to_student_id(2)}'
{to_date(1)},-,The user with id '731942' logged in
{to_date(1)},"QUUX, Zelda",The user with id '{to_student_id(2)}' replied
"""


def execute_sql(builder, sql, *params):
    with closing(sqlite3.connect(builder.directory / "eduwatch.db")) as connection, connection:
        return connection.execute(sql, params).fetchall()


def find_traces(builder, search_terms):
    """Search the bytes of every file except the school's own, and the decompressed cache."""
    paths = [path for path in builder.directory.rglob("*") if path.is_file() and path.suffix != ".csv"]
    contents = {path.name: path.read_bytes() for path in paths}
    blobs = execute_sql(builder, "SELECT data FROM block_cache WHERE name NOT IN ('_row', '_second')")
    contents["cache"] = repr([unpack_column(data).dictionary.to_pylist() for (data,) in blobs]).encode()
    return [
        (name, term)
        for name, content in contents.items()
        for term in search_terms
        if term.encode() in content
    ]


def erase_student(builder, student=STUDENT_ID):
    builder("student", "erase", student, "--yes")


@pytest.fixture(scope="module")
def erasure_template(tmp_path_factory):
    builder = WorkspaceBuilder(tmp_path_factory.mktemp("erasure"), students=6)
    builder.roster[6] = builder.roster[0] | {"id": STUDENT_ID, "name": STUDENT_NAME}
    builder.marks.append((STUDENT_ID, to_date(1), "Maths", 5))
    builder.logins.append(("731942", to_date(1)))
    builder.add_marks(1, {1: 10})
    builder.settings["sources"] |= {
        "log": {
            "path": "log.csv",
            "student": "Description",
            "student_pattern": "id '(\\w+)'",
            "time": "time",
        },
        "comments": {"path": "comments-*.csv", "student": "id"},
    }
    builder.settings["features"] |= {
        "events": {"source": "log", "aggregate": "count"},
        "comment": {"source": "comments", "column": "comment"},
    }
    builder.rules["low"] = builder.rules["low"] | {"then": "Has a mark of {mark}: {comment}"}
    files = {
        "log.csv": MOODLE_LOG,
        f"comments-{STUDENT_ID}.csv": f"id,comment\n{to_student_id(1)},copies Zelda Quux\n",
    }
    write_files(builder.directory, files)
    builder.run_day(1)
    builder.record_response(1, "ack", "--note", "Argued with Zelda Quux (731942) on Monday")
    return builder


@pytest.fixture
def builder(erasure_template, tmp_path):
    builder = copy.deepcopy(erasure_template)
    builder.directory = shutil.copytree(erasure_template.directory, tmp_path / "school")
    return builder


def test_export_lists_mentions(builder):
    exported = json.loads(builder("student", "export", STUDENT_ID).stdout)
    assert len(exported["sources"]["logins"]) == len(exported["sources"]["log"]) == 1
    assert {(mention["table"], mention["column"]) for mention in exported["mentions"]} >= {
        ("log", "Affected user"),
        ("log", "Description"),
        ("comments", "comment"),
        ("history", "note"),
        ("history", "evidence"),
        ("imports", "file"),
    }
    assert "roster" not in {mention["table"] for mention in exported["mentions"]}


def test_mentions_are_redacted_and_a_reimport_does_not_restore_them(builder):
    assert {term for _, term in find_traces(builder, IDENTIFYING_TERMS)} == set(IDENTIFYING_TERMS)
    erase_student(builder)
    assert find_traces(builder, IDENTIFYING_TERMS) == []
    assert "redacted" in builder("audit", "verify").output
    assert "on Monday" in builder.explain_student(1, 1)

    comments = f"id,comment\n{to_student_id(1)},copies Zelda Quux\n{to_student_id(3)},sits by 0731942\n"
    new_event = f"{to_date(2)},-,The user with id '{to_student_id(4)}' logged in\n"
    write_files(
        builder.directory, {"log.csv": MOODLE_LOG + new_event, f"comments-{STUDENT_ID}.csv": comments}
    )
    builder.logins.append(("731942", to_date(2)))
    builder.run_day(2)
    assert find_traces(builder, IDENTIFYING_TERMS) == []
    assert [row["events"] for row in builder.read_table("features", "--as-of", to_date(2))] == [
        0,
        0,
        1,
        0,
        1,
        0,
    ]
    assert execute_sql(
        builder, "SELECT count(DISTINCT version_of) FROM imports WHERE source = 'comments'"
    ) == [(1,)]
    builder("audit", "verify")


def test_an_import_error_does_not_restore_a_file_name(builder):
    erase_student(builder)
    write_files(builder.directory, {"comments-Zelda_Quux.csv": "wrong,header\n1,2\n"})
    builder.run_day(2, exit_code=1)
    assert "comments-erased_" in execute_sql(builder, "SELECT message FROM faults")[0][0]
    assert find_traces(builder, IDENTIFYING_TERMS) == []


def test_rows_and_mentions_in_the_overflow_column_are_erased(tmp_path):
    files = {
        "eduwatch.toml": '[roster]\npath = "roster.csv"\nstudent = "id"\nname = "name"\n'
        '[sources.marks]\npath = "marks-{course}.csv"\nstudent = "id"\n',
        "roster.csv": f"id,name\n{STUDENT_ID},{STUDENT_NAME}\n9000001,Bo Li\n",
    }
    for course in "abc":
        headers, marks = ",".join(f"{course}{number}" for number in range(150)), ",1" * 149
        files[f"marks-{course}.csv"] = (
            f"id,{headers}\n{STUDENT_ID}{marks},confidential\n9000001{marks},helped {STUDENT_NAME}\n"
        )
    write_files(tmp_path, files)
    run_cli(tmp_path, "import")
    run_cli(tmp_path, "student", "erase", STUDENT_ID, "--yes")

    builder = WorkspaceBuilder(tmp_path)
    assert find_traces(builder, [*IDENTIFYING_TERMS, "confidential"]) == []
    overflow = execute_sql(
        builder, 'SELECT "_other columns" FROM facts_marks WHERE "_other columns" NOT NULL'
    )
    assert ['"helped erased_' in text for (text,) in overflow] == [True, True]


def test_a_namesake_keeps_the_name(builder):
    builder.roster[3]["name"] = STUDENT_NAME
    builder.run_day(2)
    erase_student(builder)
    assert "Argued with Zelda Quux (erased_" in builder.explain_student(1, 1)
    assert find_traces(builder, ["731942"]) == []


def test_a_later_namesake_keeps_notes_and_duplicates_no_row(builder):
    erase_student(builder)
    builder.roster[7] = builder.roster[0] | {"id": to_student_id(7), "name": STUDENT_NAME}
    write_files(
        builder.directory, {"log.csv": f"{MOODLE_LOG}{to_date(2)},-,The user with id 'teacher' logged in\n"}
    )
    builder.run_day(2)
    assert builder.read_table("features", "--as-of", to_date(2))[2]["events"] == 1
    builder.record_response(1, "snooze", "--note", "Now sits by Zelda Quux")
    erase_student(builder, to_student_id(5))
    assert "Now sits by Zelda Quux" in builder.explain_student(1, 2)


def test_a_student_whose_id_lacks_the_zero_is_kept(builder):
    builder.roster[7] = builder.roster[0] | {"id": "731942", "name": "Other Person"}
    builder.run_day(2)
    erase_student(builder)
    builder.logins.append(("731942", to_date(3)))
    builder.run_day(3)
    assert len(json.loads(builder("student", "export", "731942").stdout)["sources"]["logins"]) == 2
    assert "(731942) on Monday" in builder.explain_student(1, 1)


def test_an_id_that_a_roster_export_stripped_of_its_zero_is_erased(builder):
    builder.roster[6]["id"] = "731942"
    builder.run_day(2)
    erase_student(builder)
    assert find_traces(builder, IDENTIFYING_TERMS) == []


def test_a_value_that_equals_the_id_stays_in_features_and_evidence(builder):
    builder.rules["high"] = {"if": "mark >= 731942", "then": "Has a mark of {mark}"}
    builder.add_marks(2, {3: 731942})
    builder.run_day(2)
    erase_student(builder)
    assert builder.read_table("features", "--as-of", to_date(2))[3]["mark"] == 731942
    assert "IF mark >= 731942" in builder.explain_student(3, 2)
    assert "Has a mark of 731942" in builder.explain_student(3, 2)


@pytest.mark.parametrize("is_tampered_first", [False, True])
def test_redaction_hides_no_tampering(builder, is_tampered_first):
    if not is_tampered_first:
        erase_student(builder)
    execute_sql(builder, "UPDATE history SET note = note || '!' WHERE note NOT NULL")
    erase_student(builder)
    assert "table history" in builder("audit", "verify", exit_code=1).output


def test_undoing_a_redaction_is_detected(builder):
    [(note,)] = execute_sql(builder, "SELECT note FROM history WHERE note NOT NULL")
    erase_student(builder)
    execute_sql(builder, "UPDATE history SET note = ? WHERE note NOT NULL", note)
    assert "table history" in builder("audit", "verify", exit_code=1).output


def test_sealing_an_edited_row_again_is_detected(builder):
    [(entry,)] = execute_sql(
        builder, "UPDATE history SET note = 'forged' WHERE note NOT NULL RETURNING entry"
    )
    with closing(Store.open(builder.directory / "eduwatch.db")) as store:
        audit_log.append_entry(store, "redaction", {}, seals={"history": entry})
    assert "again" in builder("audit", "verify", exit_code=1).output


def test_a_row_can_be_redacted_twice_and_then_erased(builder):
    builder.record_response(1, "snooze", "--note", "Zelda Quux and Pupil N2x")
    for student in (STUDENT_ID, to_student_id(2), to_student_id(1)):
        erase_student(builder, student)
        builder("audit", "verify")


@pytest.mark.parametrize("command", [["audit", "verify"], ["alerts", "list"]])
def test_erasure_outlives_a_restore(builder, tmp_path, command):
    builder("backup", tmp_path / "backup.db")
    erase_student(builder)
    shutil.copy(tmp_path / "backup.db", builder.directory / "eduwatch.db")
    builder(*command)
    assert find_traces(builder, IDENTIFYING_TERMS) == []
    builder.run_day(9)
    assert find_traces(builder, IDENTIFYING_TERMS) == []
    builder("audit", "verify")


def test_erasure_outlives_a_new_store(builder):
    erase_student(builder)
    (builder.directory / "eduwatch.db").unlink()
    builder.run_day(2)
    assert find_traces(builder, IDENTIFYING_TERMS) == []


def test_a_damaged_ledger_stops_the_cycle(builder):
    erase_student(builder)
    (builder.directory / "eduwatch.erasures").write_text("not a database" * 100)
    builder.run_day(2, exit_code=1)
    assert "eduwatch.erasures cannot be read" in builder.output


def test_an_erasure_made_by_the_first_release_outlives_a_restore(tmp_path):
    unerased = WorkspaceBuilder(tmp_path / "unerased", students=6)
    unerased.run_day(1)
    builder = WorkspaceBuilder(shutil.copytree(RELEASED_WORKSPACE, tmp_path / "school"), students=6)
    builder("audit", "verify")
    shutil.copy(unerased.directory / "eduwatch.db", builder.directory)
    builder("audit", "verify")
    assert find_traces(builder, [to_student_id(1), "N1x"]) == []


def test_errors_stored_by_the_first_release_and_the_migration_backup_are_erased(tmp_path):
    builder = WorkspaceBuilder(shutil.copytree(RELEASED_WORKSPACE, tmp_path / "school"), students=6)
    error = f"roster.csv has no column 'id'; choose from: {to_student_id(2)}, Pupil N2x"
    with closing(Store(sqlite3.connect(builder.directory / "eduwatch.db", isolation_level=None))) as store:
        store.insert("faults", {"key": "roster", "message": error, "told": OPERATOR})
        content = {"subject": "eduwatch needs your attention", "paragraphs": [error]}
        mail.enqueue_message(
            store, mail.QueuedMessage("notice@example.edu", "notice", "trial", OPERATOR, to_date(2), content)
        )
    builder.run_day(8)
    assert any(name.startswith("eduwatch-format") for name, _ in find_traces(builder, ["N2x"]))
    erase_student(builder, to_student_id(2))
    assert find_traces(builder, [to_student_id(2), "N2x"]) == []
    builder("audit", "verify")


def test_an_archive_restores_the_workspace_without_secrets(builder, tmp_path):
    builder.settings["mail"] = {"user": "sender", "password_file": "password.txt"}
    write_files(
        builder.directory, {"password.txt": "secret", "eduwatch.key": "secret", "plugins/helper.txt": "kept"}
    )
    builder.save()
    archive_path, restored_directory = builder.directory / "workspace.tgz", tmp_path / "restored"
    builder("backup", "--archive", archive_path)
    assert "already exists" in builder("backup", "--archive", archive_path, exit_code=1).output
    assert archive_path.stat().st_mode & 0o077 == 0
    with tarfile.open(archive_path) as archive:
        archive.extractall(restored_directory, filter="data")
        assert {"plugins/helper.txt", "rules/rules.toml", "roster.csv"} <= set(archive.getnames())
        assert not {"password.txt", "eduwatch.key"} & set(archive.getnames())
    assert run_cli(restored_directory, "alerts", "list").output == builder("alerts", "list").output
    run_cli(restored_directory, "run", "--as-of", to_date(2))
    run_cli(restored_directory, "audit", "verify")


def test_erasure_outlives_extracting_an_archive(builder, tmp_path):
    erase_student(builder, to_student_id(5))
    builder("backup", "--archive", tmp_path / "workspace.tar.gz")
    erase_student(builder)
    with tarfile.open(tmp_path / "workspace.tar.gz") as archive:
        archive.extractall(builder.directory, filter="data")
    builder("audit", "verify")
    assert find_traces(builder, IDENTIFYING_TERMS) == []


def test_every_table_is_classified(builder):
    names = execute_sql(builder, "SELECT name FROM sqlite_schema WHERE type = 'table'")
    assert {name for (name,) in names if not name.startswith(("facts_", "sqlite_", "_sqlite"))} == set(TABLES)
    for table, spec in TABLES.items():
        columns = [name for (name,) in execute_sql(builder, "SELECT name FROM pragma_table_info(?)", table)]
        assert {*spec.text_columns, spec.student_column} <= {*columns, ALL_COLUMNS, None}
        assert spec.seal_group in (None, columns[0])
        assert spec.student_column or "student" not in columns or table == "audit"


def test_pruning_keeps_the_outcomes_that_end_enrolments(tmp_path):
    builder = WorkspaceBuilder(tmp_path, students=4, keep={"events": "5d"})
    del builder.settings["roster"]["starts"], builder.settings["roster"]["ends"]
    builder.settings["sources"]["results"] = {"path": "results.csv", "student": "id", "time": "day"}
    builder.settings["outcome"] = {"source": "results", "when": "result = 'fail'"}
    write_files(
        builder.directory,
        {
            "results.csv": f"id,day,result\n{to_student_id(0)},{to_date(1)},fail\n"
            f"{to_student_id(1)},{to_date(1)},pass\n"
        },
    )
    builder.add_marks(40, dict.fromkeys(range(4), 70))
    for as_of in (40, 41):
        builder.run_day(as_of)
        assert [row["student"] for row in builder.read_table("features", "--as-of", to_date(as_of))] == [
            to_student_id(2),
            to_student_id(3),
        ]
    assert builder.read_table("audit", "log", "--kind", "prune")
