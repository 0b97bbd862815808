"""Tests of `analyze` with a test file, one class, repeats and predictors."""

import re
from importlib.metadata import version

import pandas as pd
import pytest

from helpers.cli import read_cli_table, run_cli, write_files

TRAINING = "id,mark,room,grade\n" + "".join(
    f"s{n},{n % 3 * 30 + n % 7},{'12x'[n % 2 + (n == 5)]},{n % 3}\n" for n in range(30)
)


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"a.csv": TRAINING})
    return tmp_path


def test_test_file_is_read_with_the_training_files_types(directory):
    # Alone, its `room` would be numeric and its `grade` boolean. The last label is wrong.
    write_files(directory, {"b.csv": "Grade,room,MARK,id\n0,1,2,t1\n1,2,33,t2\n,1,64,t3\n1,1,1,t4\n"})
    arguments = ["analyze", "c45", "a.csv", "--target", "grade", "--test", "b.csv", "--table"]
    [measures] = read_cli_table(directory, *arguments, "measures")
    assert measures["test accuracy"] == pytest.approx(2 / 3)
    assert "cross-validated accuracy" not in measures
    rows = read_cli_table(directory, *arguments, "test rows")
    assert [(row["id"], row["prediction"]) for row in rows] == [("t1", 0), ("t2", 1), ("t3", 2), ("t4", 0)]


def test_test_file_without_the_target_is_only_predicted(directory):
    write_files(directory, {"b.csv": "mark,room\n2,1\n64,new\n"})
    options = ["--target", "grade > 1", "--test", "b.csv", "--table", "test rows"]
    rows = read_cli_table(directory, "analyze", "c45", "a.csv", *options)
    assert [row["prediction"] for row in rows] == [False, True]


@pytest.mark.parametrize(
    ("arguments", "test_text", "expected_message"),
    [
        ("c45 --test b.csv", "room,grade\n1,1\n", "b.csv has no column 'mark'"),
        ("c45 --test b.csv", "mark,room\nten,1\n", "b.csv, line 2, column 'mark'"),
        ("c45 --test b.csv", "mark,room\n", "b.csv has a header but no rows"),
        ("c45 --test b.csv", "@relation b\n@data\n1,1\n", "b.csv is an ARFF file"),
        ("c45 --test b.csv --report b.csv", "mark,room\n1,1\n", "is an input file"),
        ("fisher --test b.csv", "mark,room\n1,1\n", "--test is for learners and predictors"),
        ("c45 --class 7", "", "--class names no class '7'"),
    ],
)
def test_invalid_test_file_or_class_is_rejected(directory, arguments, test_text, expected_message):
    write_files(directory, {"b.csv": test_text})
    plugin, *options = arguments.split()
    result = run_cli(directory, "analyze", plugin, "a.csv", "--target", "grade", *options, exit_code=None)
    assert result.exit_code and expected_message in result.stderr


def test_class_selects_its_rules(directory):
    options = ["--target", "grade", "--class", "0", "--folds", 0, "--table", "rules"]
    assert [rule["THEN"] for rule in read_cli_table(directory, "analyze", "c45", "a.csv", *options)] == [0]


def test_report_has_the_version_parameters_seed_and_curves(directory):
    options = ["--target", "grade", "--set", "seed=7", "--folds", 2, "--report", "out.html"]
    run_cli(directory, "analyze", "c45", "a.csv", *options)
    text = re.sub("<[^>]*>", " ", (directory / "out.html").read_text("utf-8"))
    for expected in (
        f"eduwatch {version('eduwatch')}",
        "Seed  7",
        "missing = branch",
        "max_depth = 6",
        "ROC curve",
        "Precision-recall curve",
    ):
        assert expected in text


def test_repeats_average_consecutive_seeds(directory):
    arguments = [
        "analyze",
        "kprototypes",
        "a.csv",
        "--target",
        "grade",
        "--set",
        "init=random",
        "--table",
        "measures",
    ]
    single = pd.DataFrame(read_cli_table(directory, *arguments, "--set", "seed=3,4,5"))["accuracy"]
    [repeated] = read_cli_table(directory, *arguments, "--set", "seed=3", "--repeats", 3)
    assert single.std() > 0
    assert (repeated["accuracy"], repeated["accuracy std"]) == pytest.approx((single.mean(), single.std()))


def test_predictor_is_cross_validated_and_tested(directory):
    write_files(directory, {"eduwatch.toml": "", "b.csv": "mark,room,grade\n1,1,0\n65,1,2\n64,1,\n"})
    run_cli(directory, "plugins", "new", "logistic", "--kind", "predictor")
    arguments = ["analyze", "logistic", "a.csv", "--target", "grade", "--test", "b.csv", "--folds", 2]
    assert "choose it with --class" in run_cli(directory, *arguments, exit_code=1).stderr
    [measures] = read_cli_table(directory, *arguments, "--class", "0", "--table", "measures")
    assert (measures["test accuracy"], measures["cross-validated auc"]) == (1, 1)
