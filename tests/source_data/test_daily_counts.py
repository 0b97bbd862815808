"""The daily counts of a source, which cycles cache."""

from datetime import timedelta

from eduwatch.source_data.daily_counts import count_by_date
from eduwatch.source_data.repository import SourceRepository, SourceView
from helpers.console_scenario import FIRST_DAY, build_workspace, run_next_cycle


def test_cached_counts_need_no_rows_and_follow_a_later_import(tmp_path, monkeypatch):
    builder, next_day = build_workspace(tmp_path), FIRST_DAY + timedelta(days=1)
    run_next_cycle(builder)

    def count_last_days():
        repository = SourceRepository(builder.store, builder.load_settings())
        return list(count_by_date(repository, "reports", next_day).values())[-3:]

    with monkeypatch.context() as patch:
        patch.delattr(SourceView, "read_rows")
        assert count_last_days() == [(0, 0), (8, 8), (8, 8)]
    (tmp_path / "reports-late.csv").write_text(f"id,day,mark,absences,debt\nS-101,{FIRST_DAY},55,0,0\n")
    builder("import")
    assert count_last_days() == [(0, 0), (9, 8), (8, 8)]
