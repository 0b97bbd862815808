"""Tests of compared values, several cohorts, exports, the report's provenance and `run_backtest`."""

import re
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from eduwatch import Problem
from eduwatch.backtest import run_backtest
from eduwatch.workspace import Workspace
from helpers.backtest_scenario import build_workspace, configure_backtest

MODELS = """
[models]
risk = { plugin = "scorecard" }
leaving = { plugin = "c45", outcome = "left IS NOT MISSING", alert = false, params = { seed = 7 } }
"""


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    builder = build_workspace(tmp_path_factory.mktemp("school"))
    configure_backtest(builder, MODELS)
    return builder


@pytest.fixture(scope="module")
def result(school):
    return run_backtest(
        Workspace.open(school.directory),
        cohorts=["autumn", "next"],
        days=[14, 28],
        compare={"risk.max_rules": [1, 16]},
        export=["predictions", "features"],
    )


def test_each_value_is_compared_with_the_live_model_and_the_first_value(result):
    shadows = result.tables["shadows"].query("cohort == 'next' and day == 28 and shadow != 'leaving'")
    assert list(zip(shadows.shadow, shadows.live, strict=True)) == [
        ("risk[max_rules=1]", "risk"),
        ("risk[max_rules=16]", "risk"),
        ("risk[max_rules=16]", "risk[max_rules=1]"),
    ]
    last = shadows.iloc[-1]
    assert last.difference == pytest.approx(last.shadow_auc - last.live_auc)
    assert last.difference_low < last.difference < last.difference_high


def test_predictions_reproduce_the_accuracy_table(result):
    predictions, accuracy = result.tables["predictions"], result.tables["accuracy"]
    assert list(predictions) == ["student", "cohort", "day", "origin", "score", "outcome"]
    assert len(accuracy) == 2 * 2 * 5
    for key, rows in predictions.groupby(["cohort", "day", "origin"]):
        expected = accuracy.set_index(["cohort", "day", "origin"]).auc[key]
        assert roc_auc_score(rows.outcome, rows.score) == pytest.approx(expected)
        assert rows.outcome.sum() == (10 if key[2] == "leaving" else 40)


def test_exports_share_pseudonyms_across_commands_and_are_logged(school, result):
    arguments = ["--cohort", "autumn", "--cohort", "next", "--days", "14,28", "--table", "features"]
    features = pd.DataFrame(school.read_table("backtest", *arguments))
    assert list(features) == ["student", "cohort", "day", "silent_days", "mark", "outcome"]
    assert features.student.str.fullmatch("s[0-9a-f]{16}").all()
    assert features.student.nunique() == 240
    assert not features.query("cohort == 'next'").mark.is_monotonic_increasing
    rows = features.merge(result.tables["predictions"].query("origin == 'silent'"))
    assert len(rows) == 480
    assert ((rows.silent_days >= 14) == rows.score).all()
    assert len(school.get_audit_log("--kind", "export")) == 4 + 2


def test_report_has_versions_parameters_seeds_and_curves(result):
    page = result.render_html()
    assert f"scorecard {version('eduwatch')}" in page
    for text in ("max_rules = 1,", "seed = 7", "autumn: Curves on day 28", "ROC curve", "Precision-recall"):
        assert text in page
    assert "next-0" not in page


def test_set_takes_model_settings_and_none(school):
    options = ["--set", "risk.share=0.05,0.2", "--set", "leaving.max_depth=null"]
    flagged = {row["origin"]: row["flagged"] for row in school.read_table("backtest", "--days", 28, *options)}
    assert flagged["risk[share=0.05]"] <= 6 < flagged["risk[share=0.2]"] <= 24
    assert flagged["leaving[max_depth=null]"] > 0


def test_digests_are_replayed_for_each_cohort(school):
    options = ["backtest", "--digests", "--days", "28,28", "--table", "students"]
    both = school.read_table(*options, "--cohort", "next", "--cohort", "autumn")
    assert {row["cohort"] for row in both} == {"next", "autumn"}
    assert [row for row in both if row["cohort"] == "autumn"] == school.read_table(
        *options, "--cohort", "autumn"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare": {"rsk.max_rules": [1]}}, "names no model; .*'risk'"),
        ({"compare": {"max_rules": [1]}}, "write it as MODEL.max_rules"),
        ({"compare": {"risk.max_rule": [1]}}, "no parameter 'max_rule'"),
        ({"compare": {"risk.max_rules": [-1]}}, "max_rules"),
        ({"compare": {"risk.max_rules": 4}}, "give a list"),
        ({"compare": {"risk.share": [2]}}, "share"),
        ({"compare": {"risk.seed": range(51)}}, "51 variants"),
        ({"compare": {"risk.seed": [1]}, "digests": True}, "leave out `digests`"),
        ({"export": ["prediction"]}, "no export 'prediction'"),
        ({"cohorts": ["next", "winter"]}, "no cohort 'winter'"),
        ({"days": [-1]}, "days from 0"),
    ],
)
def test_invalid_argument_is_rejected(school, options, message):
    with pytest.raises(Problem, match=message):
        run_backtest(Workspace.open(school.directory), **options)


def test_documented_example_runs(school, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/backtest.md").read_text("utf-8")
    monkeypatch.chdir(school.directory)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert "risk[max_rules=16]" in capsys.readouterr().out
