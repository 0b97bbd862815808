"""The worked examples in the manual, the reference values of the studies, and Chinese reports."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from helpers.cli import read_cli_table, run_cli

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLES = re.findall(
    r"^\$ eduwatch (.*)\n((?:[^$`].*\n)+)", (DOCS / "studies.md").read_text("utf-8"), re.MULTILINE
)


@pytest.mark.parametrize(
    ("command", "expected_output"), EXAMPLES, ids=[command.split()[1] for command, _ in EXAMPLES]
)
def test_worked_example_prints_what_the_manual_shows(monkeypatch, command, expected_output):
    monkeypatch.chdir(DOCS / "examples")
    lines = [line.split() for line in run_cli(".", *shlex.split(command)).stdout.splitlines()]
    for expected in map(str.split, expected_output.splitlines()):
        assert expected in [line[: len(expected)] for line in lines]


def test_every_study_has_a_worked_example():
    assert {command.split()[1] for command, _ in EXAMPLES} == {
        "kprototypes",
        "density_peaks",
        "id3",
        "c45",
        "fisher",
    }


@pytest.mark.parametrize(
    ("name", "cluster_count", "expected"),
    [("spiral", 3, 1), ("r15", 15, 0.99), ("rodriguez-laio-2b", 5, 0.98)],
)
def test_density_peaks_reaches_the_reference_rand_index(shared, name, cluster_count, expected):
    options = ["--target", "class", "--set", f"clusters={cluster_count}", "--table", "measures"]
    [measures] = read_cli_table(".", "analyze", "density_peaks", shared / f"data/shapes/{name}.csv", *options)
    assert round(measures["adjusted rand index"], 2) == expected


def test_fisher_tables_give_the_published_losses_and_cuts(shared):
    path = shared / "data/contest-problems.csv"
    losses, cut_points = (
        read_cli_table(".", "analyze", "fisher", path, "--concern", "score=high", "--table", title)
        for title in ("Minimum losses", "Cut points")
    )
    expected_losses = [21.634, 6.144, 2.282, 1.334, 0.854, 0.512, 0.3, 0.21, 0.123]
    assert [round(losses[-1][f"k = {k}"] * 1e4, 3) for k in range(1, 10)] == expected_losses
    starts = [25]
    for band_count in range(7, 0, -1):
        starts.insert(0, cut_points[starts[0] - 2][f"k = {band_count}"])
    assert starts[:-1] == [1, 2, 6, 8, 13, 18, 22]


@pytest.fixture(scope="module")
def chinese_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("chinese") / "表.csv"
    n = np.arange(36)
    columns = {
        "学号": 20250 + n,
        "成绩": np.where(n % 9 == 4, np.nan, 30 + n % 2 * 30 + n % 7),
        "缺勤": n % 5,
        "借书": n * n % 11,
        "户籍": np.where(n % 3 == 1, "乡", "城"),
        "结果": np.where((n + (n > 30)) % 2, "是", "否"),
    }
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    "arguments",
    [
        "kprototypes --set clusters=2 --repeats 2",
        "density_peaks --set flag=halo --set clusters=1,2",
        "c45 --set confidence=0.25 --set min_gain=0.001 --folds 2 --test {path}",
        "scorecard --folds 0",
        "risk_index --concern 成绩=low",
        "fisher --columns 成绩 --names 甲",
    ],
)
def test_chinese_report_has_no_english_phrase(chinese_path, tmp_path, arguments):
    plugin, *options = [argument.format(path=chinese_path) for argument in arguments.split()]
    report = tmp_path / "report.html"
    run_cli(
        ".",
        "analyze",
        plugin,
        chinese_path,
        *options,
        "--target",
        "结果",
        "--language",
        "zh",
        "--report",
        report,
    )
    page = report.read_text("utf-8")
    text = re.sub(r"<style.*?</style>|<[^>]*>|&\w+;", " ", page, flags=re.DOTALL)
    # Parameters, options and the condition language's keywords are code.
    text = re.sub(r"\w+ = [\w{]+|=low|--names|\b[A-Z]+\b", " ", text)
    assert set(re.findall(r"[A-Za-z][a-z_]+\d*", text)) - {"eduwatch", plugin, "csv", "clusters"} == set()
    assert '<html lang="zh">' in page


def test_the_files_own_words_are_not_translated(tmp_path):
    (tmp_path / "a.csv").write_text("size,gain\n" + "missing,high\nrows,low\n" * 3)
    options = ["--target", "gain", "--folds", 0, "--language", "zh"]
    output = run_cli(".", "analyze", "id3", tmp_path / "a.csv", *options).stdout
    assert "\nsize\n|   missing -> high（3/3）\n|   rows -> low（3/3）\n" in output
    assert re.search(r"条件 +分裂特征 +high +low +行数", output)
