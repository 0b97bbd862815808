"""Tamper detection, filtering and export of the audit log."""

import copy
import csv
import hashlib
import io
import json
import random
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from eduwatch.store.row_hashes import HASHED_TABLES
from helpers.cli import get_text_body, read_outbox
from helpers.workspace_builder import OPERATOR, to_date, to_student_id


def execute_sql(builder, sql, *params):
    with closing(sqlite3.connect(builder.directory / "eduwatch.db")) as connection, connection:
        return connection.execute(sql, params).fetchall()


def alter_value(value):
    if value is None:
        return 1
    if isinstance(value, int | float):
        return value + (100_000 if isinstance(value, int) else 0.5)
    return value + value[:1] + (b"0" if isinstance(value, bytes) else "0")


@pytest.fixture(scope="module")
def erased_store_bytes(builder_template, tmp_path_factory):
    """Return a store after an erasure, so that `tombstones` and `redactions` have rows too."""
    builder = copy.deepcopy(builder_template)
    builder.directory = shutil.copytree(builder.directory, tmp_path_factory.mktemp("erased") / "school")
    builder.record_response(0, "snooze", "--note", "Shares a room with Pupil N1x")
    builder("alerts", "refer", to_student_id(2), "--note", "Seems exhausted")
    builder.settings["url"] = "https://eduwatch.example.edu"
    builder.save()
    builder.sign_in("ann").submit_response(builder.get_student_url(to_student_id(4)), "note", note="Rang")
    builder("student", "erase", to_student_id(1), "--yes")
    return (builder.directory / "eduwatch.db").read_bytes()


@pytest.mark.parametrize("table", ["audit", *HASHED_TABLES])
def test_edited_deleted_or_inserted_row_is_detected(builder, erased_store_bytes, table):
    path, generator = builder.directory / "eduwatch.db", random.Random(table)
    path.write_bytes(erased_store_bytes)
    columns = [(row[1], row[2], row[5]) for row in execute_sql(builder, f"PRAGMA table_info({table})")]
    rows = execute_sql(builder, f"SELECT * FROM {table}")
    where_clause = " AND ".join(f"{name} IS ?" for name, _, _ in columns)
    for _ in range(6):
        row, column_index = generator.choice(rows), generator.randrange(len(columns))
        new_value = (
            b"0"
            if row[column_index] is None and columns[column_index][1] == "BLOB"
            else alter_value(row[column_index])
        )
        inserted_row = [
            alter_value(value) if key else value for value, (_, _, key) in zip(row, columns, strict=True)
        ]
        for sql, params in [
            (f"UPDATE {table} SET {columns[column_index][0]} = ? WHERE {where_clause}", [new_value, *row]),
            (f"DELETE FROM {table} WHERE {where_clause}", row),
            (f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", inserted_row),
        ]:
            execute_sql(builder, sql, *params)
            assert "has been changed" in builder("audit", "verify", exit_code=1).output, sql
            path.write_bytes(erased_store_bytes)
    builder("audit", "verify")


def test_the_first_change_is_named(builder):
    execute_sql(builder, "UPDATE results SET score = 0 WHERE run IN (4, 6)")
    assert "results, run 4 is not as it was sealed" in builder("audit", "verify", exit_code=1).output
    execute_sql(builder, "UPDATE alerts SET origin = 'other' WHERE id = 2")
    assert "alerts, id 2 " in builder("audit", "verify", exit_code=1).output
    execute_sql(builder, "UPDATE audit SET actor = 'nobody' WHERE id IN (3, 9)")
    assert "entry 3 has been edited" in builder("audit", "verify", exit_code=1).output


def test_reassigned_student_key_is_detected(builder):
    execute_sql(builder, "UPDATE students SET student = 'somebody else' WHERE student = ?", to_student_id(0))
    builder("audit", "verify", exit_code=1)


def test_deleted_latest_entry_is_detected_after_further_appends(builder):
    execute_sql(builder, "DELETE FROM audit WHERE id = (SELECT max(id) FROM audit)")
    builder("audit", "verify", exit_code=1)
    builder.run_day(16)
    builder("audit", "verify", exit_code=1)


def test_mailed_chain_head_detects_a_restored_store(builder):
    earlier_bytes = (builder.directory / "eduwatch.db").read_bytes()
    builder.run_day(31)
    [summary] = [message for message in read_outbox(builder.directory) if message["To"] == OPERATOR]
    head = re.search(r"--head (\w{64})", get_text_body(summary))[1]
    builder("audit", "verify", "--head", head)
    (builder.directory / "eduwatch.db").write_bytes(earlier_bytes)
    builder("audit", "verify")
    assert "rewritten or cut short" in builder("audit", "verify", "--head", head, exit_code=1).output


def test_the_log_records_each_kind_of_event_and_names_no_student(builder):
    builder("student", "export", to_student_id(0))
    builder("student", "erase", to_student_id(1), "--yes")
    kinds = {entry["kind"] for entry in builder.read_table("audit", "log")}
    assert kinds >= {
        "import",
        "settings",
        "rules",
        "plugin",
        "run",
        "alert",
        "delivery",
        "answer",
        "export",
        "erasure",
    }
    assert len(builder.read_table("audit", "log", "--kind", "rules")) == 2
    assert not re.search(r"Pupil|\b900000\d\b|bereavement", builder("audit", "export").stdout)


def test_the_log_filters(builder):
    student_entries = builder.read_table("audit", "log", "--student", to_student_id(0))
    assert {entry["student"] for entry in student_entries} == {to_student_id(0), None}
    assert {entry["kind"] for entry in student_entries} == {"alert", "answer", "mail", "delivery"}
    assert len(builder.read_table("audit", "log", "--model", "level", "--kind", "run")) == 3
    assert (
        builder.read_table("audit", "log", "--actor", "nobody")
        == builder.read_table("audit", "log", "--until", to_date(15))
        == []
    )
    all_entries = builder.read_table(
        "audit", "log", "--since", to_date(0), "--actor", student_entries[0]["actor"]
    )
    assert builder.read_table("audit", "log", "--last", 2) == all_entries[-2:]


def test_an_export_verifies_elsewhere(builder):
    entries = [json.loads(line) for line in builder("audit", "export").stdout.splitlines()]
    previous_hash = ""
    for entry in entries:
        *fields, expected_hash = entry.values()
        previous_hash = hashlib.sha256(
            json.dumps([previous_hash, *fields], separators=(",", ":")).encode()
        ).hexdigest()
        assert previous_hash == expected_hash
    csv_rows = list(csv.DictReader(io.StringIO(builder("audit", "export", "--csv").stdout)))
    assert [row["hash"] for row in csv_rows[: len(entries)]] == [entry["hash"] for entry in entries]


def test_output_escapes_formulas_and_control_characters(builder):
    builder.rules = {"=cmd": {"if": "mark < 40", "then": "@SUM(1) \x1b[2J {mark}"}}
    builder.run_day(16)
    for command in (["alerts", "list"], ["rules", "list"], ["audit", "log"]):
        cells = [cell for row in csv.reader(io.StringIO(builder(*command, "--csv").stdout)) for cell in row]
        assert "'=cmd" in cells
        assert not any(cell.startswith(("=", "@")) or "\x1b" in cell for cell in cells)
        assert "\x1b" not in builder(*command).output
