"""Whole cycles on the Open University Learning Analytics Dataset."""

import re
import shutil
import subprocess
import sys
from datetime import date, timedelta

import pandas as pd
import pytest

from eduwatch.features.feature_store import FeatureStore
from eduwatch.features.freshness import compute_source_freshness
from eduwatch.workspace import Workspace
from helpers.cli import get_text_body, read_cli_table, read_outbox, run_cli

AS_OF = "2014-11-26"
ALL_WEEKS = [date(2013, 1, 1) + timedelta(weeks=week) for week in range(135)]
CYCLE_DATES = [date(2014, 10, 1) + timedelta(weeks=week) for week in (0, 13, 26, 39)]
MODELS = ["risk", "tree", "simple_tree", "unusual", "groups", "engagement"]


def make_workspace(shared, module, workspace_directory):
    subprocess.run(
        [sys.executable, shared / "oulad/make_workspace.py", module, workspace_directory], check=True
    )
    return workspace_directory


@pytest.fixture(scope="module")
def template_directory(shared, tmp_path_factory):
    return make_workspace(shared, "GGG", tmp_path_factory.mktemp("oulad") / "ws")


@pytest.fixture
def workspace_directory(template_directory, tmp_path):
    """A workspace of GGG, the smallest module. `benchmarks/checks.py` runs a term of the others too."""
    return shutil.copytree(template_directory, tmp_path / "ws")


def edit_csv(path, transform):
    transform(pd.read_csv(path, dtype=str, keep_default_na=False)).to_csv(path, index=False)


def drop_2013_cohorts(workspace_directory):
    """Halve the import. One ended cohort remains to train on."""
    for path in workspace_directory.glob("data/clicks-2013?.csv"):
        path.unlink()
    edit_csv(workspace_directory / "data/roster.csv", lambda rows: rows[rows.presentation > "2014"])


def test_bbb_cycle_matches_reference_counts(shared, tmp_path):
    workspace_directory = make_workspace(shared, "BBB", tmp_path / "ws")
    drop_2013_cohorts(workspace_directory)
    run_cli(workspace_directory, "run", "--as-of", AS_OF)

    features = pd.DataFrame(read_cli_table(workspace_directory, "features", "--as-of", AS_OF))
    assert len(features) == 1750
    assert features[["clicks_7d", "submitted", "days_silent"]].sum().tolist() == [42_034, 3_104, 13_561]
    alerts, digests = read_cli_table(workspace_directory, "alerts", "list"), read_outbox(workspace_directory)
    assert sum(alert["origin"] == "silent" for alert in alerts) == 269
    tutors = (
        pd.read_csv(workspace_directory / "data/roster.csv", dtype=str)
        .query("presentation == '2014J'")
        .set_index("student")
        .tutor
    )
    assert len(digests) == len({digest["To"] for digest in digests}) == 13
    for digest in digests:
        students = re.findall(r"^Student (\d+)", get_text_body(digest), re.MULTILINE)
        assert 0 < len(students) <= 10 and set(tutors[students]) == {digest["To"]}
    run_cli(workspace_directory, "run", "--as-of", AS_OF)
    assert len(read_outbox(workspace_directory)) == 13


def test_a_cycle_ignores_later_rows(workspace_directory, tmp_path):
    drop_2013_cohorts(workspace_directory)
    altered = shutil.copytree(workspace_directory, tmp_path / "altered")
    data = altered / "data"
    edit_csv(
        data / "clicks-2014J.csv", lambda rows: rows.assign(clicks=rows.clicks.mask(rows.date > AS_OF, "999"))
    )
    edit_csv(data / "marks.csv", lambda rows: rows.assign(mark=rows.mark.mask(rows.date > AS_OF, "0")))
    edit_csv(data / "submissions.csv", lambda rows: rows[rows.date <= AS_OF])
    edit_csv(
        data / "roster.csv",
        lambda rows: rows.assign(
            left=rows.left.mask(rows.left > AS_OF, ""),
            final_result=rows.final_result.mask(rows.presentation == "2014J", "Fail"),
        ),
    )
    for workspace in (workspace_directory, altered):
        run_cli(workspace, "run", "--as-of", AS_OF)
    for command in (["alerts", "list"], *(["results", model] for model in MODELS)):
        assert read_cli_table(altered, *command) == read_cli_table(workspace_directory, *command)


def test_a_healthy_term_raises_no_fault_and_every_run_replays(workspace_directory):
    for as_of in CYCLE_DATES:
        run_cli(workspace_directory, "run", "--as-of", as_of)
    with Workspace.open(workspace_directory) as workspace:
        feature_store = FeatureStore(workspace.store, workspace.settings)
        for as_of in ALL_WEEKS:
            assert not any(
                source.is_stale for source in compute_source_freshness(feature_store, as_of).values()
            )
    assert read_cli_table(workspace_directory, "audit", "log", "--kind", "fault") == []
    edit_csv(
        workspace_directory / "data/marks.csv",
        lambda rows: rows.assign(mark=rows.mark.mask(rows.index % 3 == 0, "55")),
    )
    settings = workspace_directory / "eduwatch.toml"
    settings.write_text(
        settings.read_text().replace('"28d"', '"21d"').replace("clusters = 4", "clusters = 3")
    )
    run_cli(workspace_directory, "run", "--as-of", "2015-07-02")
    runs = read_cli_table(workspace_directory, "runs", "list")
    assert len(runs) >= 3 * len(MODELS)
    assert {run_cli(workspace_directory, "runs", "replay", run["id"]).output for run in runs} == {
        "identical\n"
    }
    run_cli(workspace_directory, "audit", "verify")
