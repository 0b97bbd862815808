"""Importing files and queries: deduplication, versions, validation, undo and crash recovery."""

import sqlite3
import subprocess
import sys
from hashlib import sha256

import pytest

from eduwatch.errors import Problem
from eduwatch.ingest import file_discovery
from eduwatch.ingest.roster_match import check_sources
from eduwatch.ingest.undo import undo_import
from eduwatch.store import source_rows
from eduwatch.store.imports import list_imports
from eduwatch.store.temporary_copy import create_temporary_copy
from helpers.assertions import raises_in_terminal
from helpers.import_scenario import ROSTER, VISITS, to_march_date

COUNT = 'source = "visits", aggregate = "count"'
SUM = 'source = "visits", aggregate = "sum", column = "n"'
MARKS = '[sources.marks]\npath = "marks*.csv"\nstudent = "id"\n'
MEAN = 'source = "marks", aggregate = "mean", column = "mark"'
TWO_DAYS = "id,day,n / ann,2025-03-01,1 / ann,2025-03-01,1 / bo,2025-03-02,2"


@pytest.fixture
def visits_builder(builder):
    builder.configure(ROSTER, VISITS, count=COUNT, total=SUM)
    assert builder.import_files("visits.csv", TWO_DAYS) == {"roster.csv": 2, "visits.csv": 3}
    return builder


def dump_store(store):
    return list(store.connection.iterdump())


def test_two_identical_rows_are_two_events(visits_builder):
    assert visits_builder.get_feature("count") == {"ann": 2, "bo": 1}


@pytest.mark.parametrize("name", ["visits.csv", "visits copy.csv"])
@pytest.mark.parametrize(
    "text",
    [
        TWO_DAYS,
        "id,day,n / ann,2025-03-01,1e0 / ann,2025-03-01,¥1 / bo,2025-03-02,２",
        "id,day,n,room / ann,2025-03-01,1,a / ann,2025-03-01,1,b / bo,2025-03-02,2,c",
        "N; Day ;ID / 2,00;2025年3月2日;bo / 1,0;2025/3/1;ann / 1;2025/3/1 0:00;ann",
    ],
)
def test_reimported_events_are_deduplicated(visits_builder, name, text):
    assert sum(visits_builder.import_files(name, text).values()) == 0
    assert visits_builder.get_feature("total") == {"ann": 2, "bo": 2}


def test_rows_are_deduplicated_when_a_numeric_column_becomes_text(builder):
    builder.configure(ROSTER, VISITS)
    builder.import_files("visits.csv", "id,day,n / ann,2025-03-01,1.0 / bo,2025-03-01,2.0")
    mixed_csv = "id,day,n / ann,2025-03-01,1.0 / bo,2025-03-02,ill / bo,2025-03-03,ill"
    assert builder.import_files("visits.csv", mixed_csv) == {"visits.csv": 2}


def test_added_column_applies_to_stored_rows_but_not_to_replays(visits_builder):
    before = visits_builder.last_import
    visits_builder.import_files("visits.csv", "id,day,n,room / ann,2025-03-01,1,a / ann,2025-03-01,1,b")
    visits_builder.configure(
        ROSTER, VISITS, count=COUNT, rooms='source="visits", aggregate="distinct", column="room"'
    )
    assert visits_builder.get_feature("rooms") == {"ann": 2, "bo": 0}
    assert visits_builder.get_feature("count") == {"ann": 2, "bo": 1}
    assert visits_builder.get_feature("rooms", last_import=before) == {"ann": 0, "bo": 0}


def test_overlapping_and_overwritten_exports_keep_each_event_once(visits_builder):
    later = "id,day,n / bo,2025-03-02,2 / bo,2025-03-02,2 / ann,2025-03-03,5"
    assert visits_builder.import_files("visits.csv", later) == {"visits.csv": 2}
    assert visits_builder.get_feature("total") == {"ann": 7, "bo": 4}


def test_ids_that_differ_in_leading_zeros_are_different_students(builder):
    builder.configure(ROSTER, VISITS, count=COUNT)
    builder.write_file("roster.csv", "id / 601 / 00601")
    builder.import_files("visits.csv", "id,day / 601,2025-03-01")
    builder.import_files("visits.csv", "id,day / 00601,2025-03-01")
    assert builder.get_feature("count") == {"00601": 1, "601": 1}


def test_each_file_is_read_with_its_own_decimal_mark(visits_builder):
    visits_builder.import_files("visits2.csv", "id;day;n / ann;2025-03-04;0,5 / bo;2025-03-05;1,250")
    visits_builder.import_files("visits3.csv", 'id,day,n / ann,2025-03-06,0.25 / bo,2025-03-07,"1,250"')
    assert visits_builder.get_feature("total") == {"ann": 2.75, "bo": 1253.25}


def test_a_key_corrects_a_row_and_earlier_imports_still_replay(builder):
    builder.configure(ROSTER, MARKS, 'time = "day"\nkey = "test"', mean=MEAN)
    import_ids = []
    for mark, day in [(60, 10), (50, 10), (60, 10), (70, 8)]:
        builder.import_files("marks.csv", f"id,day,test,mark / ann,2025-03-{day:02},t1,{mark}")
        import_ids.append(builder.last_import)
    assert [builder.get_feature("mean", last_import=n)["ann"] for n in import_ids] == [60, 50, 60, 70]


def test_a_resit_does_not_hide_the_first_mark_from_earlier_days(builder):
    builder.configure(ROSTER, MARKS, 'time = "day"\nkey = "test"', mean=MEAN)
    builder.import_files("marks-resits.csv", "id,day,test,mark / ann,2025-03-20,t1,65")
    builder.import_files("marks.csv", "id,day,test,mark / ann,2025-03-05,t1,30")
    assert [builder.get_feature("mean", to_march_date(day))["ann"] for day in (4, 19, 20)] == [None, 30, 65]


def test_later_line_supersedes_an_earlier_line_that_was_corrected(builder):
    builder.configure(ROSTER, MARKS, 'key = "test"', mean=MEAN)
    builder.import_files("marks.csv", "id,test,mark / ann,t1,30 / bo,t1,80 / ann,t1,65")
    builder.import_files("marks.csv", "id,test,mark / ann,t1,35 / bo,t1,80 / ann,t1,65")
    assert builder.get_feature("mean") == {"ann": 65, "bo": 80}


def test_complete_export_supersedes_earlier_rows_until_undone(builder):
    builder.configure(ROSTER, VISITS, "complete = true", count=COUNT)
    builder.import_files("visits1.csv", TWO_DAYS)
    builder.import_files("visits2.csv", "id,day,n / ann,2025-03-01,1")
    assert builder.get_feature("count") == {"ann": 1, "bo": 0}
    undo_import(builder.store, builder.last_import)
    assert builder.get_feature("count") == {"ann": 2, "bo": 1}


def test_overwritten_undated_file_is_versioned_by_import_date(builder):
    builder.configure(ROSTER, MARKS, mean=MEAN)
    for day, mark in [(7, 60), (14, 50), (21, 60)]:
        builder.import_files("marks.csv", f"id,mark / ann,{mark}", to_march_date(day))
    assert [builder.get_feature("mean", to_march_date(day))["ann"] for day in (6, 7, 13, 14, 21)] == [
        None,
        60,
        60,
        50,
        60,
    ]


def test_a_copied_or_renamed_sheet_is_still_one_sheet(builder):
    builder.configure(ROSTER, MARKS, mean=MEAN)
    builder.import_files("marks.csv", "id,mark / ann,60")
    builder.import_files("marks copy.csv", "id,mark / ann,60")
    (builder.directory / "marks.csv").rename(builder.directory / "marks-new.csv")
    builder.import_files()
    builder.import_files("marks-new.csv", "id,mark / ann,40")
    assert builder.get_feature("mean")["ann"] == 40


def test_a_sheet_whose_path_is_changed_replaces_the_old_one(builder):
    builder.configure(ROSTER, MARKS, mean=MEAN)
    builder.import_files("marks.csv", "id,mark / ann,60", to_march_date(1))
    builder.configure(ROSTER, MARKS.replace("marks*", "grades"), mean=MEAN)
    builder.import_files("grades.csv", "id,mark / ann,40", to_march_date(2))
    assert [builder.get_feature("mean", to_march_date(day))["ann"] for day in (1, 2)] == [60, 40]


def test_undo_keeps_the_rows_that_a_later_file_had_too(visits_builder):
    import_to_undo = visits_builder.last_import
    visits_builder.import_files("visits2.csv", "id,day,n / ann,2025-03-01,1")
    (visits_builder.directory / "visits2.csv").unlink()
    before = visits_builder.last_import
    undo_import(visits_builder.store, import_to_undo)
    visits_builder.write_file("visits-again.csv", TWO_DAYS)
    assert visits_builder.import_files() == {}
    assert visits_builder.get_feature("count") == {"ann": 1, "bo": 0}
    assert visits_builder.get_feature("count", last_import=before) == {"ann": 2, "bo": 1}
    with pytest.raises(Problem, match="no import 2 to undo"):
        undo_import(visits_builder.store, import_to_undo)
    assert [kind for (kind,) in visits_builder.store.fetch_all("SELECT kind FROM audit")] == [
        "import"
    ] * 3 + ["undo"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,day,n / bo,2025-03-04,1 / ann,2025-03-04,many", "visits2.csv, line 3, column 'n': 'many'"),
        ("id,day,n / bo,2025-03-04,1 / ann,soon,1", "visits2.csv, line 3, column 'day': 'soon'"),
        ("id,day,nn / ann,2025-03-04,1", "visits2.csv has no column 'n'; did you mean 'nn'"),
        ("id,day,n / ann,,1", "nothing in the column 'day'"),
        ("id,day,n / ,2025-03-04,1", "No row of visits2.csv names a student"),
        ('id,day,n / ann,"2025-03-04,1 / bo,2025-03-04,1', "visits2.csv, line 2"),
    ],
)
def test_invalid_file_is_reported_and_leaves_the_store_unchanged(visits_builder, text, message):
    before = dump_store(visits_builder.store)
    visits_builder.write_file("visits2.csv", text)
    assert message in visits_builder.try_import().errors["visits"].terminal_message
    assert dump_store(visits_builder.store) == before


def test_invalid_file_does_not_block_other_files(visits_builder):
    visits_builder.write_file("visits2.csv", "id,day / ann,2025-03-04")
    visits_builder.write_file("visits3.csv", "id,day,n / ann,2025-03-05,1")
    assert [file.file for file in visits_builder.try_import().files] == ["visits3.csv"]


def test_a_missing_file_is_a_problem_unless_dated_exports_were_moved_away(visits_builder):
    (visits_builder.directory / "visits.csv").unlink()
    (visits_builder.directory / "roster.csv").unlink()
    assert list(visits_builder.try_import().problems) == ["roster"]


def test_a_file_that_changes_while_it_is_read_is_refused(visits_builder, monkeypatch):
    def compute_checksum_and_append(file, size, compute=file_discovery.SourceFile.compute_checksums):
        checksum = compute(file, size)
        file.path.write_text(file.path.read_text() + "bo,2025-03-05,1\n")
        return checksum

    visits_builder.write_file("visits2.csv", "id,day,n / ann,2025-03-04,1")
    monkeypatch.setattr(file_discovery.SourceFile, "compute_checksums", compute_checksum_and_append)
    assert "changed while it was read" in visits_builder.try_import().problems["visits"]


def test_a_file_past_the_size_limit_is_refused_before_it_is_hashed(visits_builder, monkeypatch):
    with (visits_builder.directory / "visits.csv").open("ab") as file:
        file.truncate(9 * 10**9)
    monkeypatch.delattr(file_discovery.SourceFile, "compute_checksums")
    assert "visits.csv is over 8 GB" in visits_builder.try_import().problems["visits"]


def test_unchanged_files_are_not_opened(visits_builder, monkeypatch):
    monkeypatch.delattr(file_discovery.SourceFile, "compute_checksums")
    assert visits_builder.import_files() == {}


def test_new_feature_revalidates_unchanged_files(visits_builder):
    visits_builder.configure(ROSTER, VISITS, total=SUM.replace('"n"', '"minutes"'))
    assert "visits.csv has no column 'minutes'" in visits_builder.try_import().problems["visits"]
    visits_builder.import_files("visits2.csv", "id,day,minutes / ann,2025-03-04,30")
    assert visits_builder.get_feature("total") == {"ann": 30, "bo": 0}


def test_non_numeric_stored_cell_is_reported_with_a_hint(builder):
    builder.configure(ROSTER, VISITS)
    builder.import_files("visits.csv", "id,day,n / ann,2025-03-01,3 / ann,2025-03-09,ill")
    builder.configure(ROSTER, VISITS, total=SUM)
    assert builder.get_feature("total", to_march_date(8))["ann"] == 3
    with raises_in_terminal(r"column 'n': 'ill' is not a number.*`values`"):
        builder.get_feature("total")


def test_changing_the_time_column_redates_stored_rows_and_keeps_replays(builder):
    builder.configure(ROSTER, VISITS, count=COUNT)
    old_settings = builder.load_settings()
    builder.import_files("visits.csv", "id,day,marked / ann,2025-03-01,2025-03-08")
    builder.import_files("visits.csv", "id,day,marked / bo,2025-03-02,2025-03-04")
    last_import = builder.last_import
    builder.configure(ROSTER, VISITS.replace('"day"', '"marked"'), count=COUNT)
    with pytest.raises(Problem, match="run `eduwatch import`"):
        builder.get_feature("count")
    builder.import_files("visits.csv", "id,day,marked / bo,2025-03-02,2025-03-04 / bo,2025-03-03,2025-03-09")
    assert builder.get_feature("count", to_march_date(5)) == {"ann": 0, "bo": 1}
    assert builder.get_feature("count", to_march_date(5), last_import=last_import, settings=old_settings) == {
        "ann": 1,
        "bo": 1,
    }
    builder.configure(ROSTER, VISITS, count=COUNT)
    builder.import_files()
    assert builder.get_feature("count", to_march_date(5)) == {"ann": 1, "bo": 2}


def test_a_mistyped_time_column_changes_nothing(visits_builder):
    before = dump_store(visits_builder.store)
    visits_builder.configure(ROSTER, VISITS.replace('"day"', '"dya"'), count=COUNT)
    assert "no column 'dya'" in visits_builder.try_import().problems["visits"]
    assert dump_store(visits_builder.store) == before


def test_stored_rows_remain_readable_after_columns_are_renamed(visits_builder):
    visits_builder.configure(ROSTER, VISITS.replace('"id"', '"user"').replace('"day"', '"date"'), count=COUNT)
    assert visits_builder.import_files("visits2.csv", "user,date,n / ann,2025-03-02,2 / bo,2025-03-02,2") == {
        "visits2.csv": 1
    }
    assert visits_builder.get_feature("count") == {"ann": 3, "bo": 1}


def test_student_key_and_unpivot_can_be_changed_over_stored_rows(builder):
    builder.configure(ROSTER, MARKS.replace('"id"', '"no"'))
    builder.import_files("marks.csv", "no,id,q1,q2 / 1,ann,10,20 / 2,ann,30,40")
    mean = MEAN.replace('"mark"', '"value"')
    for extra, expected in [('unpivot = "q"', 25), ('unpivot = "q2"', 30), ('unpivot = "q"\nkey = "id"', 35)]:
        builder.configure(ROSTER, MARKS, extra, mean=mean)
        assert builder.import_files() == {}
        assert builder.get_feature("mean")["ann"] == expected


def test_source_table_stores_every_column_verbatim(builder):
    builder.configure(ROSTER, VISITS)
    builder.import_files("visits.csv", 'id,Day,"a""b; --",_row / 007,2025/3/1 9:30,x,y')
    with sqlite3.connect(builder.directory / "eduwatch.db") as connection:
        rows = connection.execute("SELECT * FROM facts_visits").fetchall()
    assert rows == [("2025-03-01", 2, 0, 34200, "007", "2025/3/1 9:30", "x", "y")]


def test_gradebooks_together_may_exceed_the_sqlite_column_limit(builder):
    source = MARKS.replace("marks*", "marks-{course}") + 'unpivot = "^q"'
    builder.configure(ROSTER, source, count='source = "marks", aggregate = "count"')
    builder.store.connection.setlimit(sqlite3.SQLITE_LIMIT_COLUMN, 30)
    for course in "abc":
        builder.write_file(
            f"marks-{course}.csv", f"id,{','.join(f'q{course}{n}' for n in range(15))} / ann{',1' * 15}"
        )
    builder.import_files()
    assert builder.get_feature("count")["ann"] == 45


def test_gradebook_columns_beyond_the_table_width_are_stored_as_json(builder):
    source = MARKS.replace("marks*", "marks-{course}") + 'unpivot = "^q"'
    builder.configure(ROSTER, source, total='source = "marks", aggregate = "sum", column = "value"')
    for mark, course in enumerate("abcd", 1):
        headers = ",".join(f"q{course}{n}" for n in range(80))
        builder.write_file(
            f"marks-{course}.csv", f"id,{headers} / ann{f',{mark}' * 80} / bo{',' * 79},{mark}"
        )
    builder.import_files()
    assert builder.get_feature("total") == {"ann": 800, "bo": 10}
    assert builder.store.fetch_scalar("SELECT count(*) FROM pragma_table_info('facts_marks')") < 200
    sql = """SELECT json_extract("_other columns", '$.qd79') FROM facts_marks ORDER BY _row DESC"""
    assert builder.store.fetch_scalar(sql) == "4"
    builder.store.connection.execute("DELETE FROM block_cache")
    assert builder.get_feature("total") == {"ann": 800, "bo": 10}


def test_query_adds_an_import_only_when_its_result_changes(builder, monkeypatch):
    monkeypatch.setenv("SIS", f"sqlite:///{builder.directory}/sis.db")
    source = '[sources.visits]\nurl_env = "SIS"\nquery = "SELECT * FROM v"\nstudent = "id"\ntime = "day"'
    builder.configure(ROSTER, source, count=COUNT)
    connection = sqlite3.connect(builder.directory / "sis.db", isolation_level=None)
    connection.execute("CREATE TABLE v AS SELECT 'ann' AS id, '2025-03-01' AS day")
    assert (builder.import_files()["query"], builder.import_files()) == (1, {})
    connection.execute("INSERT INTO v VALUES ('bo', '2025-03-02')")
    assert builder.import_files() == {"query": 1}
    undo_import(builder.store, builder.last_import)
    assert (builder.import_files(), builder.get_feature("count")) == ({}, {"ann": 1, "bo": 0})


def test_query_checksum_equals_that_stored_by_version_0_1_0(builder, monkeypatch):
    """An undone query result is recognized by its checksum, so the checksum must be stable."""
    sqlite3.connect(builder.directory / "sis.db").close()
    monkeypatch.setenv("SIS", f"sqlite:///{builder.directory}/sis.db")
    builder.configure(
        ROSTER, "[sources.q]", 'url_env = "SIS"', "query = \"SELECT 'ann' AS id\"", 'student = "id"'
    )
    builder.import_files()
    formats = b"{'id': Heading(header='id', kind='text', decimal=None, day_first=None)}"
    (import_record,) = list_imports(builder.store, "q")
    assert import_record.digest == sha256(formats + b"['ann']" + bytes(4)).hexdigest()


def test_check_counts_unmatched_and_undated_rows(visits_builder):
    visits_builder.write_file("visits.csv", "id,day,n / cy,2025-03-01,1 / ann,,1")
    visits_builder.write_file("roster.csv", "id / ann / bo / di / ed")
    with create_temporary_copy(visits_builder.store) as store:
        problems, sources, _ = check_sources(
            store, visits_builder.load_settings(), visits_builder.directory, to_march_date(31)
        )
    assert (problems, tuple(sources["visits"])) == ({}, (5, 1, 1, 0.5))


LARGE_CSV = "id,day,n / " + " / ".join(f"ann,2025-03-{3 + n % 20:02},{n}" for n in range(20_000))
CRASH_SCRIPT = """
import os, sys
from pathlib import Path
from datetime import date
from eduwatch.config.settings import parse_settings
from eduwatch.ingest.importer import import_sources
from eduwatch.store import source_rows
from eduwatch.store.database import STORE_FILE, Store
directory = Path(sys.argv[1])
settings = parse_settings((directory / "eduwatch.toml").read_text("utf-8"))
source_rows._CELLS_PER_TRANSACTION = 1000
source_rows.publish_partitions = lambda store: os._exit(9)
import_sources(Store.open(directory / STORE_FILE), settings, directory, date(2025, 3, 31))
"""


def test_killed_import_is_invisible_and_the_next_import_discards_it(visits_builder, request):
    visits_builder.write_file("visits2.csv", LARGE_CSV)
    process = subprocess.run(
        [sys.executable, "-c", CRASH_SCRIPT, visits_builder.directory], cwd=request.path.parents[1]
    )
    assert process.returncode == 9
    assert visits_builder.store.fetch_scalar("SELECT count(*) FROM facts_visits") == 20_003
    assert visits_builder.get_feature("count") == {"ann": 2, "bo": 1}
    assert visits_builder.import_files() == {"visits2.csv": 20_000}
    assert visits_builder.store.fetch_scalar("SELECT count(*) FROM facts_visits") == 20_003


@pytest.mark.parametrize("pages", [0, 10, 60])
def test_import_on_a_full_disk_is_invisible_and_can_be_retried(visits_builder, monkeypatch, pages):
    monkeypatch.setattr(source_rows, "_CELLS_PER_TRANSACTION", 1000)
    max_page_count = visits_builder.store.fetch_scalar(
        "PRAGMA page_count"
    ) + pages * 4096 // visits_builder.store.fetch_scalar("PRAGMA page_size")
    visits_builder.store.fetch_scalar(f"PRAGMA max_page_count = {max_page_count}")
    visits_builder.write_file("visits2.csv", LARGE_CSV)
    with pytest.raises(sqlite3.OperationalError, match="full"):
        visits_builder.try_import()
    assert visits_builder.get_feature("count") == {"ann": 2, "bo": 1}
    visits_builder.store.fetch_scalar("PRAGMA max_page_count = 1000000")
    visits_builder.import_files()
    assert visits_builder.get_feature("count") == {"ann": 20_002, "bo": 1}
