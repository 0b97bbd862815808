from contextlib import closing

import pytest

from eduwatch.errors import Problem
from eduwatch.features.feature_store import FeatureStore
from eduwatch.ingest.importer import import_sources
from eduwatch.store import source_rows
from eduwatch.store.database import Store
from eduwatch.store.temporary_copy import create_temporary_copy
from helpers.workspace_builder import DEFAULT_AS_OF

ROSTER = '[roster]\npath = "roster.csv"\nstudent = "id"'
VISITS = '[sources.visits]\npath = "visits.csv"\nstudent = "id"\ntime = "day"'


@pytest.fixture
def imported(builder):
    builder.configure(ROSTER, VISITS, count='source = "visits", aggregate = "count"')
    builder.write_file("roster.csv", "id / ann / bo")
    builder.write_file("visits.csv", "id,day / ann,2025-03-01 / bo,2025-03-02")
    builder.import_files()
    builder.write_file("visits.csv", "id,day / ann,2025-03-02 / ann,2025-03-01 / bo,2025-03-02")
    return builder


def count_visits(store, settings):
    return FeatureStore(store, settings).get_snapshot("", DEFAULT_AS_OF).frame["count"].to_dict()


@pytest.mark.parametrize("is_cached", [True, False])
def test_copy_reads_stored_rows_from_the_original_and_keeps_new_rows_to_itself(imported, is_cached):
    if not is_cached:
        imported.store.connection.execute("DELETE FROM block_cache")
    settings, dump = imported.load_settings(), list(imported.store.connection.iterdump())
    with create_temporary_copy(imported.store) as copy:
        import_sources(copy, settings, imported.directory, DEFAULT_AS_OF)
        assert count_visits(copy, settings) == {"ann": 2, "bo": 1}
        assert copy.fetch_scalar("SELECT count(*) FROM facts_visits") == 1
    assert list(imported.store.connection.iterdump()) == dump


def test_copy_holds_no_lock_and_does_not_see_later_imports(imported):
    with create_temporary_copy(imported.store) as copy, closing(Store.open(imported.store.path)) as other:
        import_sources(other, imported.load_settings(), imported.directory, DEFAULT_AS_OF)
        assert count_visits(copy, imported.load_settings()) == {"ann": 1, "bo": 1}
        assert other.fetch_scalar("PRAGMA wal_checkpoint(TRUNCATE)") == 0


def test_copy_reports_rows_that_were_deleted_from_the_original(imported):
    with create_temporary_copy(imported.store) as copy:
        source_rows.delete_partition(imported.store, source_rows.list_partitions(imported.store, "visits")[0])
        with pytest.raises(Problem, match="erased or pruned"):
            count_visits(copy, imported.load_settings())
