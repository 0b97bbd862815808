"""The contract checks, and the commands `plugins new` and `plugins check`."""

import pandas as pd
import pytest

from eduwatch import Dataset, OutlierDetector, Outliers, Problem
from eduwatch.testing import CHECKS, complexity
from eduwatch_plugins import register_algorithms
from helpers.cli import read_cli_table, run_cli, write_files
from helpers.workspace_builder import WorkspaceBuilder, to_date

CHECKS_BY_NAME = {check.name: check for check in CHECKS}


@pytest.fixture
def small_sample_sizes(monkeypatch):
    monkeypatch.setattr(complexity, "SAMPLE_SIZES", complexity.SAMPLE_SIZES[:4])


@pytest.mark.parametrize("algorithm", register_algorithms())
@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_built_in_algorithms_satisfy_the_contract(check, algorithm):
    check(algorithm())


@pytest.mark.parametrize("kind", ["clustering", "outlier", "tree-rule", "predictor", "segmentation"])
def test_a_new_plugin_passes_the_checks(tmp_path, kind):
    run_cli(tmp_path, "plugins", "new", "my-first", "--kind", kind)
    check_results = read_cli_table(tmp_path, "plugins", "check", "my-first")
    assert {row["check"]: row["status"] for row in check_results} == dict.fromkeys(CHECKS_BY_NAME, "ok")
    assert {row["name"]: row["kind"] for row in read_cli_table(tmp_path, "plugins", "list")}[
        "my-first"
    ] == kind


@pytest.mark.parametrize("name", ["../up", "2fast", "a b", "_hidden", "a" * 300, "c45", "kept"])
def test_new_rejects_an_invalid_or_existing_name_and_writes_nothing(tmp_path, name):
    write_files(tmp_path, {"plugins/kept.py": "my work"})
    run_cli(tmp_path, "plugins", "new", name, "--kind", "outlier", exit_code=1)
    assert [path.read_text() for path in tmp_path.rglob("*.py")] == ["my work"]


@pytest.mark.parametrize(
    ("check", "plugin", "expected_error"),
    [
        ("ordinary cohort", {"body": "raise Skip('No.')"}, "nothing can be checked"),
        ("parameters", {"fields": "scale: __import__('typing').Callable = abs"}, "callable"),
        ("right index", {"body": "score = pd.Series(score.to_numpy())"}, "not on the index"),
        ("input unchanged", {"body": "data.frame['extra'] = 1"}, "changed data.frame"),
        ("input unchanged", {"body": "data.frame.fillna({'mark': 0}, inplace=True)"}, "changed data.frame"),
        ("input unchanged", {"body": "data.concern.clear()"}, "changed data.concern"),
        ("same answer twice", {"body": "score += np.random.default_rng().random()"}, "another score"),
        ("missing values", {"body": "score = data.frame.mark"}, "score is missing"),
        (
            "missing values",
            {"body": "score = data.frame.mark.fillna(data.frame.mark.mean())"},
            "for 300 of 300",
        ),
        ("constant columns", {"body": "score = score / score.round().std()"}, "infinite"),
        ("unseen categories", {"body": "assert data.frame.programme.nunique() < 5, 'unknown'"}, "unknown"),
        ("tiny cohorts", {"body": "score.iloc[5]"}, "out-of-bounds"),
        ("one class", {"base": "RuleLearner", "body": "data.target.value_counts()[True]"}, "True"),
        ("time and memory", {"body": "np.ones((len(score), len(score)))"}, "MB for 50,000 students"),
    ],
)
def test_each_check_detects_its_violation(author, small_sample_sizes, check, plugin, expected_error):
    algorithm = author.create_job(**plugin).algorithm.plugin.load().algorithms["mine"]
    with pytest.raises(Exception, match=expected_error) as raised:
        CHECKS_BY_NAME[check](algorithm())
    assert getattr(raised.value, "__notes__", [""]) == [CHECKS_BY_NAME[check].hint]


def test_a_check_takes_an_authors_own_data():
    class Clicks(OutlierDetector):
        name = "clicks"

        def fit(self, data):
            return Outliers(data.frame["clicks"], data.frame["clicks"] > 1)

    frame = pd.DataFrame({"clicks": [1.0, 2.0, 3.0]})
    CHECKS_BY_NAME["ordinary cohort"](Clicks(), Dataset(frame))
    with pytest.raises(Problem, match="of 3 students"):
        CHECKS_BY_NAME["missing values"](Clicks(), Dataset(frame))


def test_command_reports_each_failure_with_hint_and_location(author):
    author.write_plugin("if len(score) == 1: os.abort()\nassert data.frame.mark.notna().all(), 'gaps'")
    check_results = {
        row["check"]: row for row in read_cli_table(author.directory, "plugins", "check", "mine", exit_code=1)
    }
    assert [name for name, row in check_results.items() if row["status"] != "ok"] == [
        "missing values",
        "tiny cohorts",
    ]
    assert check_results["missing values"]["note"].startswith(
        "AssertionError: gaps (mine.py, line 15). Fill them in"
    )
    assert "crashed" in check_results["tiny cohorts"]["note"]


def test_a_plugin_that_hangs_fails_the_first_check_and_no_more_are_run(author):
    author.write_plugin("threading.Event().wait()")
    result = run_cli(author.directory, "plugins", "check", "mine", "--timeout", 1, exit_code=1)
    assert result.stdout.count("not run") == len(CHECKS) - 1
    assert '"plugins/mine.py", line 14' in result.stderr


def test_checking_a_file_that_does_not_load_shows_the_traceback(author):
    author.write_plugin(top="import no_such_library")
    assert (
        "import no_such_library" in run_cli(author.directory, "plugins", "check", "mine", exit_code=1).stderr
    )


def test_a_models_own_parameters_and_features_can_be_checked(author):
    author.write_plugin("assert list(data.frame) == self.expected", fields="expected: list[str]")
    model = {"plugin": "mine", "features": ["mark"], "params": {"expected": ["mark"]}}
    builder = WorkspaceBuilder(author.directory, models={"sample": model})
    builder("import")
    assert "'expected' is missing" in builder("plugins", "check", "mine", exit_code=1).output
    builder("plugins", "check", "mine", "--model", "sample", "--as-of", to_date(9))
    assert (
        "did you mean 'sample'" in builder("plugins", "check", "mine", "--model", "sampl", exit_code=1).output
    )
