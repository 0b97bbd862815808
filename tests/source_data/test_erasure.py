"""Finding, erasing and pruning stored source rows."""

from datetime import date

import pytest

from eduwatch.features.training import build_training_data
from eduwatch.ingest.undo import undo_import
from eduwatch.source_data.pruning import prune_rows
from eduwatch.source_data.student_rows import erase_student_rows, find_student_rows
from eduwatch.store.column_codec import unpack_column
from helpers.import_scenario import ROSTER, TERMS, VISITS, to_march_date

COUNT = 'source = "visits", aggregate = "count"'
SOURCES = """
    name = "name"
    counsellor = "tutor"
    join = [{ path = "tutors.csv", on = "class" }, { path = "phones.csv", on = "id" }]
    [sources.visits]
    path = "visits.csv"
    student = "card"
    matches = "card"
    time = "day"
    [sources.log]
    path = "log.csv"
    student = "text"
    student_pattern = "user '(\\\\w+)'"
"""
OLD_SOURCE = '[sources.old]\npath = "old.csv"\nstudent = "login"\nmatches = "mail"'
ROSTER_TEMPLATE = (
    "id,name,card,mail,class / s4711,Zelda Quux,{},zq@x.edu,7a / s47110,Bo,{},bo@x.edu,7b / s3,Cy,c3,,7b"
)
PERSONAL_TERMS = ["Zelda", "Quux", "zq@x", "ZQ@X", "lost-card", "0700900", "s4711'", "s4711,"]


@pytest.fixture
def populated_builder(builder):
    """A workspace with reassigned cards, lookup sheets, an undone import and a removed source."""
    builder.configure(ROSTER, SOURCES, OLD_SOURCE, count=COUNT)
    builder.write_file("tutors.csv", "class,tutor / 7a,a@x.edu / 7b,b@x.edu")
    builder.write_file("phones.csv", "id,phone / s4711,0700900 / s3,0800")
    builder.write_file("old.csv", "login,note / ZQ@X.edu,Zelda again / bo@x.edu,fine")
    builder.write_file("log.csv", "text / The user 's4711' left / The user 's47110' came")
    builder.write_file(
        "visits.csv", "card,day / lost-card,2025-03-02 / passed,2025-03-11 / passed,2025-03-21"
    )
    builder.import_files("roster.csv", ROSTER_TEMPLATE.format("lost-card", "c2"), to_march_date(1))
    builder.import_files("roster.csv", ROSTER_TEMPLATE.format("passed", "c2"), to_march_date(10))
    builder.import_files("roster.csv", ROSTER_TEMPLATE.format("c1", "passed"), to_march_date(20))
    builder.import_files("log.csv", "text / Wrongly, the user 's4711'".replace(",", ""))
    undo_import(builder.store, builder.last_import)
    builder.configure(ROSTER, SOURCES, count=COUNT)
    return builder


def read_store_text(builder):
    """Return the database file's bytes and the decoded column cache as one string."""
    builder.store.fetch_scalar("PRAGMA wal_checkpoint(TRUNCATE)")
    blobs = builder.store.fetch_all("SELECT data FROM block_cache WHERE name NOT IN ('_row', '_second')")
    cached = [unpack_column(data).dictionary.to_pylist() for (data,) in blobs]
    return (builder.directory / "eduwatch.db").read_bytes().decode("latin-1") + repr(cached)


def test_find_and_erase_select_only_the_students_rows(populated_builder):
    rows_by_source = find_student_rows(populated_builder.store, populated_builder.load_settings(), "s4711")
    counts = {"roster": 3, "roster:phones.csv": 1, "visits": 2, "log": 2, "old": 1}
    assert {source: len(rows) for source, rows in rows_by_source.items()} == counts
    assert rows_by_source["visits"].day.tolist() == ["2025-03-02", "2025-03-11"]
    assert erase_student_rows(populated_builder.store, populated_builder.load_settings(), "s4711") == counts


def test_erased_student_is_absent_from_the_store_after_reimport(populated_builder):
    assert sum(term in read_store_text(populated_builder) for term in PERSONAL_TERMS) >= 7
    erase_student_rows(populated_builder.store, populated_builder.load_settings(), "s4711")
    populated_builder.configure(ROSTER, SOURCES, OLD_SOURCE, count=COUNT)
    for path in populated_builder.directory.glob("*.csv"):
        populated_builder.write_file(path.name, path.read_text())
    populated_builder.write_file(
        "visits.csv",
        (populated_builder.directory / "visits.csv").read_text() + "c1,2025-03-22 / passed,2025-03-23",
    )
    populated_builder.import_files()
    assert [term for term in PERSONAL_TERMS if term in read_store_text(populated_builder)] == []
    assert populated_builder.get_feature("count") == {"s3": 0, "s47110": 2}
    assert populated_builder.store.fetch_scalar("SELECT count(*) FROM facts_visits") == 2
    assert populated_builder.store.fetch_scalar('SELECT count(*) FROM "facts_roster:tutors.csv"') == 2


def test_student_with_a_composite_id_is_erased(builder):
    builder.configure(
        ROSTER.replace('"id"', '["school", "no"]'), VISITS.replace('"id"', '["s", "n"]'), count=COUNT
    )
    builder.write_file("visits.csv", "s,n,day / GP,1,2025-03-01 / MS,1,2025-03-01")
    builder.import_files("roster.csv", "school,no / GP,1 / MS,1")
    assert erase_student_rows(builder.store, builder.load_settings(), "GP-1") == {"roster": 1, "visits": 1}
    assert builder.get_feature("count") == {"MS-1": 1}


def test_pruned_dates_are_excluded_from_reimport_and_training(builder):
    builder.configure(TERMS, '[outcome]\nwhen = "fail = 1"', VISITS, count=COUNT)
    builder.write_file(
        "roster.csv", "id,term,starts,ends,fail / ann,a,2024-09-01,2024-12-01,1 / ann,b,2025-03-01,,"
    )
    builder.import_files("visits.csv", "id,day / ann,2024-09-02 / ann,2025-03-02")
    assert build_training_data(builder.open_feature_store(), "b", to_march_date(5)) is not None
    assert prune_rows(builder.store, date(2025, 1, 1)) == {"visits": 1}
    assert builder.import_files("visits.csv", "id,day / ann,2024-09-02 / ann,2025-03-03") == {"visits.csv": 1}
    assert builder.store.fetch_scalar("SELECT min(_day) FROM facts_visits") == "2025-03-02"
    assert build_training_data(builder.open_feature_store(), "b", to_march_date(5)) is None


def test_pruning_an_undated_source_keeps_the_effective_version(builder):
    builder.configure(
        ROSTER, '[sources.m]\npath = "m.csv"\nstudent = "id"', mark='source = "m", column = "mark"'
    )
    builder.import_files("m.csv", "id,mark / ann,1 / bo,2", to_march_date(1))
    builder.import_files("m.csv", "id,mark / ann,3 / bo,2", to_march_date(5))
    assert prune_rows(builder.store, to_march_date(10)) == {"m": 1}
    assert builder.get_feature("mark") == {"ann": 3, "bo": 2}


def test_ids_match_case_insensitively_in_features_erasure_and_reimport(builder):
    builder.configure(ROSTER, VISITS, count=COUNT)
    builder.write_file("roster.csv", "id / s1 / s2 / ab / AB")
    visits = "id,day / " + " / ".join(
        f"{student},2025-03-02" for student in ["S1", "s1", "S2", "ab", "AB", "AB"]
    )
    builder.import_files("visits.csv", visits)
    assert builder.get_feature("count") == {"s1": 2, "s2": 1, "ab": 1, "AB": 2}
    assert erase_student_rows(builder.store, builder.load_settings(), "s1") == {"roster": 1, "visits": 2}
    assert erase_student_rows(builder.store, builder.load_settings(), "ab") == {"roster": 1, "visits": 1}
    assert builder.import_files("visits.csv", visits.replace("03-02", "03-03")) == {"visits.csv": 3}
    assert builder.get_feature("count") == {"s2": 2, "AB": 4}


def test_cohort_with_partly_pruned_outcomes_is_excluded_from_training(builder):
    results = '[sources.results]\npath = "results.csv"\nstudent = "id"\ntime = "day"'
    builder.configure(TERMS, '[outcome]\nsource = "results"\nwhen = "fail = 1"', results, VISITS, count=COUNT)
    past_term = "a,2024-09-01,2024-12-01"
    builder.write_file(
        "roster.csv", f"id,term,starts,ends / ann,{past_term} / bo,{past_term} / cy,b,2025-03-01,"
    )
    builder.write_file("results.csv", "id,day,fail / ann,2024-10-01,1 / bo,2024-12-01,1")
    builder.import_files("visits.csv", "id,day / cy,2025-03-02")
    assert build_training_data(builder.open_feature_store(), "b", to_march_date(5)) is not None
    assert prune_rows(builder.store, date(2024, 11, 1)) == {"results": 1}
    assert build_training_data(builder.open_feature_store(), "b", to_march_date(5)) is None
