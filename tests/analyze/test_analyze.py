"""Tests of the `analyze` command."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from eduwatch.analyze.supervised import assign_folds
from eduwatch.cli import main

PLUGIN = """
import eduwatch

class Halves(eduwatch.Clusterer):
    name = "halves"
    cuts: list[float] = [50]
    crash: bool = False

    def fit(self, data):
        assert data.target is None and not self.crash, "told to crash"
        print("halving")
        return eduwatch.Clusters(data.frame.iloc[:, 0] > self.cuts[0])

@eduwatch.hookimpl
def register_algorithms():
    return [Halves]
"""


def run_analyze(*arguments, exit_code=0, workspace_directory="."):
    result = CliRunner().invoke(
        main, ["-w", str(workspace_directory), "analyze", *map(str, arguments)], catch_exceptions=False
    )
    assert result.exit_code == exit_code, result.output
    return result


def read_output_table(*arguments, **options):
    return pd.DataFrame(json.loads(run_analyze(*arguments, "--json", **options).stdout))


@pytest.fixture
def marks_path(tmp_path):
    rng, is_failing = np.random.default_rng(0), np.arange(60) % 3 == 0
    columns = {
        "学号": [f"{row:05}" for row in range(60)],
        "Name": [f"=Student {row}" for row in range(60)],
        "成绩": np.where(is_failing, 30, 80) + rng.integers(10, size=60),
        "Absent, days": np.where(is_failing, 20, 2) + rng.integers(3, size=60),
        "Home": rng.choice(["城市", "农村"], 60),
        "Notes": None,
        "Result": np.where(is_failing, "不及格", "及格"),
    }
    pd.DataFrame(columns).to_csv(tmp_path / "marks.csv", index=False)
    return tmp_path / "marks.csv"


def test_excluded_columns_are_reported(marks_path):
    output = run_analyze("kprototypes", marks_path, "--target", "result", "--set", "clusters=2").stdout
    assert "Left out, as they only identify a row: 学号, Name\n" in output
    assert "Left out, as they are empty: Notes\n" in output
    assert "Numbers: 成绩, Absent, days\nCategories: Home\n" in output
    assert "Accuracy: 100.0% (95% interval: 94.0% to 100.0%)" in output


@pytest.mark.parametrize(
    ("name", "values", "is_feature"),
    [
        ("StudentID", [7, 3, 9, 21, 14, 8], False),
        ("who", [2024001, 2024005, 2024003, 2024002, 2024009, 2024006], False),
        ("n", [1, 2, 3, 4, 5, 6], False),
        ("salary", [31000, 45210, 28750, 52000, 39990, 61000], True),
        ("paid", [7, 3, 9, 21, 14, 8], True),
        ("course_id", [1, 1, 1, 2, 2, 2], True),
    ],
)
def test_numeric_identifiers_are_distinguished_from_features(tmp_path, name, values, is_feature):
    pd.DataFrame({name: values, "mark": [1.5, 2, 2, 8, 9, 9]}).to_csv(tmp_path / "a.csv", index=False)
    assert (f"Numbers: {name}, mark" in run_analyze("kprototypes", tmp_path / "a.csv").stdout) == is_feature


def test_non_numeric_token_is_read_as_missing_and_reported(tmp_path):
    (tmp_path / "a.csv").write_text("who,mark\na,10\nb,缺考\nc,12.5\nd,90\ne,93\n", "utf-8")
    result = run_analyze("fisher", tmp_path / "a.csv", "--json")
    assert [row["band"] for row in json.loads(result.stdout)] == [1, None, 1, 2, 2]
    assert "Words among numbers, read as missing: mark (缺考)" in result.stderr


def test_columns_can_be_chosen_left_out_and_retyped(marks_path):
    result = run_analyze(
        "kprototypes", marks_path, "--columns", "学号,成绩", "--numbers", "学号", "--categories", "成绩"
    )
    assert "Numbers: 学号\nCategories: 成绩\n" in result.stdout
    assert "Numbers: 成绩\n" in run_analyze("fisher", marks_path, "--without", "absent, days").stdout


def test_csv_output_has_one_row_per_input_row_with_band_names(marks_path):
    options = ["--columns", "Absent, days", "--concern", "Absent, days=high", "--set", "segments=2"]
    rows = list(
        csv.reader(
            io.StringIO(run_analyze("fisher", marks_path, *options, "--names", "差,好", "--csv").stdout)
        )
    )
    assert rows[:3] == [
        ["line", "学号", "Name", "band", "band name"],
        ["2", "00000", "'=Student 0", "1", "差"],
        ["3", "00001", "'=Student 1", "2", "好"],
    ]
    assert len(rows) == 61


def test_several_values_are_compared_in_every_combination(marks_path):
    metrics = read_output_table(
        "kprototypes", marks_path, "--target", "Result", "--set", "gamma=0,50", "--set", "init=density,random"
    )
    assert list(zip(metrics["gamma"], metrics["init"], strict=True)) == [
        (gamma, init) for gamma in (0, 50) for init in ("density", "random")
    ]
    assert metrics["accuracy"][0] == 1


def test_outliers_are_evaluated_against_a_condition(marks_path):
    options = ["--target", "result = '不及格'", "--concern", "成绩=low", "--set", "share=0.1"]
    [metrics] = read_output_table("density_peaks", marks_path, *options, "--table", "measures").to_dict(
        "records"
    )
    assert (metrics["detection rate"], metrics["false-alarm rate"], metrics["flagged"]) == (0.3, 0, 6)
    assert (
        "成绩"
        in read_output_table("density_peaks", marks_path, *options, "--table", "the most unusual")[
            "set apart by"
        ][0]
    )


@pytest.mark.parametrize("learner", ["c45", "id3", "scorecard"])
def test_learners_are_cross_validated(marks_path, learner):
    output = run_analyze(learner, marks_path, "--target", "Result", "--folds", 4).stdout
    assert "Cross-validated accuracy: 100.0%" in output
    assert "Cross-validated AUC: 1.000" in output


MEMORIZING_PLUGIN = """
import eduwatch

class Memorizer(eduwatch.RuleLearner):
    name = "memorizer"

    def fit(self, data):
        values = ", ".join(map(str, data.frame["x"][data.target == "a"]))
        return eduwatch.RuleSet.from_conditions([f"x IN ({values})"], data)

@eduwatch.hookimpl
def register_algorithms():
    return [Memorizer]
"""


def test_cross_validation_does_not_leak_test_rows(tmp_path):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins" / "memorizer.py").write_text(MEMORIZING_PLUGIN)
    frame = pd.DataFrame({"x": np.arange(40) + 0.5, "class": list("ab" * 20)})
    frame.to_csv(tmp_path / "a.csv", index=False)
    options = ["--target", "class", "--folds", 2, "--table", "measures"]
    [measures] = read_output_table(
        "memorizer", tmp_path / "a.csv", *options, workspace_directory=tmp_path
    ).to_dict("records")
    assert measures["accuracy on the rows learned from"] == 1
    assert measures["cross-validated accuracy"] == 0.5


def test_fold_whose_training_rows_have_one_class_is_still_scored(tmp_path):
    frame = pd.DataFrame({"x": list("p" * 19 + "q"), "class": list("a" * 19 + "b")})
    frame.to_csv(tmp_path / "a.csv", index=False)
    options = ["--target", "class", "--folds", 2, "--table", "measures"]
    assert read_output_table("c45", tmp_path / "a.csv", *options)["cross-validated accuracy"][0] == 0.95


def test_cross_validation_is_independent_of_a_periodic_row_order(tmp_path):
    failed = np.arange(200) % 10 == 0
    frame = pd.DataFrame({"mark": np.where(failed, 20, 70) + np.arange(200) % 7, "failed": failed})
    frame.to_csv(tmp_path / "a.csv", index=False)
    measures = read_output_table("c45", tmp_path / "a.csv", "--target", "failed", "--table", "measures")
    assert measures["cross-validated auc"][0] == 1


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_stratified_and_determined_by_the_seed(seed):
    rng = np.random.default_rng(seed)
    target = pd.Series(rng.choice(list("abc"), rng.integers(50, 300), p=[0.8, 0.15, 0.05]))
    fold_count = rng.integers(2, 12)
    fold_indices = assign_folds(target, fold_count, seed)
    counts = pd.crosstab(fold_indices, target, margins=True).drop("All")
    assert len(counts) == fold_count
    assert (counts.max() - counts.min()).max() <= 1
    assert np.array_equal(fold_indices, assign_folds(target, fold_count, seed))
    assert not np.array_equal(fold_indices, assign_folds(target, fold_count, seed + 1))


def test_unlabelled_rows_are_predicted(marks_path):
    frame = pd.read_csv(marks_path, dtype=str)
    frame.assign(Result=frame["Result"].where(frame.index > 5)).to_csv(marks_path, index=False)
    rows = read_output_table("c45", marks_path, "--target", "Result", "--folds", 0)
    assert list(rows["prediction"]) == list(frame["Result"])


@pytest.mark.parametrize("plugin", ["kprototypes", "density_peaks", "fisher", "c45"])
def test_the_report_is_one_page_with_a_chart(marks_path, tmp_path, plugin):
    run_analyze(plugin, marks_path, "--target", "Result", "--folds", 2, "--report", tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text("utf-8")
    assert "<svg" in page
    assert "成绩" in page
    assert "http:" not in page


def test_workspace_plugin_is_discovered_and_its_error_is_reported(marks_path, tmp_path):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/mine.py").write_text(PLUGIN)
    assert (
        "no algorithm 'halves'"
        in run_analyze("halves", marks_path, workspace_directory=tmp_path, exit_code=1).stderr
    )
    (tmp_path / "eduwatch.toml").touch()
    comparison = read_output_table(
        "halves", marks_path, "--target", "Result", "--set", "cuts=[50],[0, 1]", workspace_directory=tmp_path
    )
    assert list(comparison["clusters"]) == [2, 1]
    assert list(
        read_output_table("halves", marks_path, "--table", "clusters", workspace_directory=tmp_path)["size"]
    ) == [40, 20]
    failed = run_analyze(
        "halves", marks_path, "--set", "crash=true", workspace_directory=tmp_path, exit_code=1
    )
    assert "Error: halves failed: AssertionError: told to crash" in failed.stderr


def test_skipped_run_exits_successfully(marks_path):
    assert (
        "Skipped: No feature has numeric values"
        in run_analyze("fisher", marks_path, "--columns", "Home").stdout
    )


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        (["fishr"], 1, "did you mean 'fisher'?"),
        (["c45"], 1, "name it with --target"),
        (["c45", "--target", "Reslt"], 1, "did you mean 'Result'?"),
        (["c45", "--target", "Notes"], 1, "is empty in every row"),
        (["fisher", "--set", "segmets=2"], 1, "did you mean 'segments'?"),
        (["fisher", "--set", "segments=2,0"], 1, "greater than or equal to 1"),
        (["fisher", "--set", "segments"], 2, "write it as K=V"),
        (["fisher", "--concern", "成绩=bad"], 2, "use low or high"),
        (["fisher", "--concern", "Home=low"], 1, "not among the features that are numbers"),
        (["fisher", "--table", "band"], 1, "did you mean 'Bands'?"),
        (["fisher", "--report", "nowhere/out.html"], 2, "a directory that exists"),
    ],
)
def test_invalid_arguments_produce_a_hint(marks_path, arguments, exit_code, expected_message):
    assert (
        expected_message in run_analyze(arguments[0], marks_path, *arguments[1:], exit_code=exit_code).stderr
    )


def test_the_report_cannot_overwrite_the_file(marks_path):
    original_bytes = marks_path.read_bytes()
    run_analyze("fisher", marks_path, "--report", marks_path, exit_code=2)
    assert marks_path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("name", "row_count"),
    [
        ("campus-card-doors.csv", 43156),
        ("campus-card-students.csv", 4341),
        ("canvas-gradebook.csv", 100),
        ("gradescope.csv", 5),
        ("moodle-grades.xlsx", 8),
        ("moodle-log.csv", 7033),
        ("survey-decimal-comma.csv", 717),
        ("uci-dropout.csv", 4424),
        ("uci-student-mat.csv", 395),
        ("wenjuanxing.xls", 800),
    ],
)
def test_every_row_of_real_exports_is_clustered(shared, name, row_count):
    assert read_output_table("kprototypes", shared / "data/exports" / name)["cluster"].count() == row_count


def test_published_contest_bands_are_reproduced(shared):
    bands = read_output_table(
        "fisher", shared / "data/contest-problems.csv", "--names", "hard,fair,easy", "--table", "Bands"
    )
    assert list(zip(bands["band name"], bands["size"], strict=True)) == [
        ("hard", 7),
        ("fair", 10),
        ("easy", 7),
    ]
