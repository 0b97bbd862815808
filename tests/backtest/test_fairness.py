"""Tests of error rates by protected group."""

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from eduwatch.backtest.fairness import compute_group_rates
from helpers.cli import read_cli_table, run_cli


def compute_rates_by_gender(builder, genders):
    builder.tables.roster["gender"] = genders * 3
    builder.save()
    rows = read_cli_table(builder.directory, "backtest", "--table", "fairness")
    return {row["group"]: row for row in rows if row["origin"] == "silent"}


def test_each_group_has_its_flag_miss_and_false_alarm_rates(builder):
    groups = compute_rates_by_gender(builder, ["F"] * 20 + ["M"] * 25 + ["F"] * 60 + [None] * 15)
    rates = {
        name: (row["students"], row["flag_rate"], row["miss_rate"], row["false_alarm_rate"])
        for name, row in groups.items()
    }
    assert rates == {
        "F": (80, 25 / 80, 0, approx(5 / 60)),
        "M": (25, 15 / 25, 0.5, 1),
        "(not given)": (15, 0, None, 0),
    }


def test_small_group_cannot_be_recovered_by_subtraction(builder):
    groups = compute_rates_by_gender(builder, ["Rare"] * 3 + ["F"] * 47 + ["M"] * 70)
    assert {name: row["students"] for name, row in groups.items()} == {"M": 70, "F + (small groups)": 50}
    assert "Rare" not in run_cli(builder.directory, "backtest").stdout


def test_suppressed_column_is_reported(builder):
    assert compute_rates_by_gender(builder, ["Rare"] * 3 + ["F"] * 117) == {}
    assert "Too small to show: gender" in run_cli(builder.directory, "backtest").stdout


def test_only_significant_gaps_are_reported(builder):
    assert "Gaps" not in run_cli(builder.directory, "backtest").stdout
    compute_rates_by_gender(builder, ["F"] * 30 + ["M"] * 10 + ["F", "M"] * 40)
    gaps = run_cli(builder.directory, "backtest").stdout.partition("Gaps too wide for chance")[2]
    assert gaps.partition("\n\nWHAT WAS RUN")[0].splitlines()[-1].split() == [
        "silent",
        "gender",
        "M",
        "Missed",
        "100%",
        "0%",
    ]


@given(st.lists(st.integers(1, 25), min_size=1, max_size=6))
def test_reported_groups_partition_students_and_have_minimum_size(sizes):
    values = pd.Series([f"group {number}" for number, size in enumerate(sizes) for _ in range(size)])
    flagged = pd.Series(28.0, values.index)
    table = compute_group_rates({"rule": flagged}, flagged > 0, values.to_frame("kind"))
    assert (table.students >= 10).all()
    assert table.students.sum() in (0, len(values))
    assert not any(f"group {n}" in name for n, size in enumerate(sizes) if size < 10 for name in table.group)
    if min(sizes) >= 10:
        assert table.students.tolist() == sizes
