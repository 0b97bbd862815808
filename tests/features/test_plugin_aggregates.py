"""Aggregates from the hook `register_aggregates`."""

import numpy as np
import pandas as pd
import pytest

from eduwatch.runner.aggregation import PluginAggregator
from eduwatch.runner.registry import discover_plugins
from eduwatch.store import audit_log
from helpers.cli import write_files
from helpers.workspace_builder import ANN, WorkspaceBuilder, to_date

PLUGIN = """
import os
import eduwatch

def custom_aggregate(rows):
    {body}

@eduwatch.hookimpl
def register_aggregates():
    return {functions}
"""


def build_school(directory, body="pass", settings=None, **feature):
    builder = WorkspaceBuilder(directory, students=4, **(settings or {}))
    write_files(directory, {"plugins/custom.py": PLUGIN.format(body=body, functions="[custom_aggregate]")})
    builder.settings["features"]["custom"] = {
        "source": "marks",
        "aggregate": "custom_aggregate",
        "column": "mark",
    } | feature
    builder.add_marks(4, {0: 50, 1: 80})
    builder.add_marks(2, {0: 60})
    builder.add_marks(5, {0: 30})
    builder.save()
    return builder


def read_custom_values(builder):
    builder.run_day(4)
    return [row["custom"] for row in builder.read_table("features", "--as-of", to_date(4))]


@pytest.mark.parametrize("seed", range(5))
def test_slope_is_the_least_squares_slope(seed):
    generator = np.random.default_rng(seed)
    rows = pd.DataFrame(generator.integers(0, [20, 6, 100], (60, 3)), columns=["student", "day", "value"])
    expected = np.full(21, np.nan)
    for student, own_rows in rows.groupby("student"):
        if own_rows.day.nunique() > 1:
            expected[student] = np.polyfit(own_rows.day, own_rows.value, 1)[0]
    np.testing.assert_allclose(PluginAggregator().apply("slope", rows, 21), expected, atol=1e-9)


def test_slope_reads_only_rows_up_to_the_day(tmp_path):
    assert read_custom_values(build_school(tmp_path, aggregate="slope")) == [-5, 2.5, None, None]


def test_function_gets_the_windows_rows_in_time_order_without_ids(tmp_path):
    body = """assert list(rows) == ["student", "day", "value"] and rows.student.max() < 4
    return (rows.day * rows.value).groupby(rows.student).first()"""
    builder = build_school(tmp_path, body, window="3d", where="mark < 80")
    assert read_custom_values(builder) == [-120, None, None, None]
    assert ("custom_aggregate", "aggregate") in [
        (row["name"], row["kind"]) for row in builder.read_table("plugins", "list")
    ]


@pytest.mark.parametrize(
    ("body", "feature", "message"),
    [
        ("return 1.0", {}, "returned a float"),
        ("return rows.value", {}, "repeated or unknown students"),
        ("return rows.groupby('student').value.max().astype(str)", {}, "holds str values"),
        ("os._exit(3)", {}, "exit code 3"),
        ("pass", {"aggregate": "meen"}, "no aggregate 'meen'; did you mean 'mean'"),
    ],
)
def test_check_reports_an_invalid_aggregate(tmp_path, body, feature, message):
    builder = build_school(tmp_path, body, **feature)
    for row in builder.roster.values():
        row["ends"] = ""  # `check` computes the features of the students who were current yesterday.
    builder.save()
    output = builder("check", exit_code=1).output
    assert "features.custom" in output
    assert message in output


def test_urgent_rule_reads_an_aggregate_without_a_column(tmp_path):
    rules = {"busy": {"if": "custom >= 3", "then": "Has {custom} marks", "urgent": True}}
    builder = build_school(tmp_path, "return rows.student.value_counts()", {"rules": rules})
    del builder.settings["features"]["custom"]["column"]
    assert builder.get_notified_students(4)[ANN] == [0]


def test_each_version_of_an_aggregate_is_logged_once_with_its_code(tmp_path):
    builder = build_school(tmp_path, "return rows.groupby('student').value.min()")
    builder.run_day(4)
    builder.run_day(5)
    builder.edit_file("plugins/custom.py", "min()", "max()")
    builder.run_day(6)
    entries = audit_log.find_entries(builder.store, audit_log.EntryFilter(kind="plugin"))
    sql = "SELECT text FROM documents WHERE hash = ?"
    first, second = (builder.store.fetch_scalar(sql, entry.parse_detail()["document"]) for entry in entries)
    assert "value.min()" in first
    assert "value.max()" in second
    builder("audit", "verify")


def test_failed_shadow_feature_fails_only_the_models_that_list_it(tmp_path):
    models = {"trial": {"plugin": "fisher", "features": ["custom"], "alert": False}}
    builder = build_school(tmp_path, "raise ValueError('broken')", {"models": models}, shadow=True)
    assert builder.get_notified_students(5, exit_code=1)[ANN] == [0]
    [run] = builder.read_table("runs", "list")
    assert "ValueError: broken (custom.py, line 6)" in run["error"]


@pytest.mark.parametrize(
    ("functions", "message"),
    [("[lambda rows: rows]", "defined with `def`"), ("custom_aggregate", "return a list of functions")],
)
def test_invalid_registration_fails_the_plugin(tmp_path, functions, message):
    write_files(tmp_path, {"plugins/custom.py": PLUGIN.format(body="pass", functions=functions)})
    [(_, error)] = discover_plugins(tmp_path).failures
    assert message in error
