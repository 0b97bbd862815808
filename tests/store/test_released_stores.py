"""The synthetic workspace of each release in tests/stores must remain readable."""

import json
import shutil
from pathlib import Path

import pytest

from helpers.cli import read_cli_table, run_cli
from helpers.workspace_builder import ANN, WorkspaceBuilder, to_date, to_student_id

RELEASES = sorted((Path(__file__).parents[1] / "stores").iterdir())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_released_store_migrates_without_data_loss(release, tmp_path):
    workspace_directory = shutil.copytree(release, tmp_path / "school")
    run_cli(workspace_directory, "audit", "verify")
    assert [
        (alert["student"], alert["origin"], alert["state"], alert["notified"])
        for alert in read_cli_table(workspace_directory, "alerts", "list")
        if alert["origin"] != "referral"
    ] == [
        (to_student_id(0), "odd", "acknowledged", str(to_date(1))),
        (to_student_id(0), "low", "acknowledged", str(to_date(1))),
        (to_student_id(2), "low", "open", str(to_date(1))),
        (to_student_id(4), "low", "open", None),
    ]
    features = read_cli_table(workspace_directory, "features", "--as-of", to_date(2))
    assert [row["mark"] for row in features] == [10, 30, 70, 35, 70]
    export = json.loads(run_cli(workspace_directory, "student", "export", to_student_id(0)).stdout)
    assert len(export["sources"]["logins"]) == 10
    assert "Spoke on Tuesday" in run_cli(workspace_directory, "student", "show", to_student_id(0)).output
    assert run_cli(workspace_directory, "runs", "replay", 2).output == "identical\n"

    # The next cycle notifies the waiting student's counsellor, and does not reimport the erased student.
    builder = WorkspaceBuilder(workspace_directory, students=6, alerts={"capacity": 2})
    builder.add_marks(1, {0: 10, 1: 20, 2: 30, 4: 35})
    assert builder.get_notified_students(8) == {ANN: [4]}
    run_cli(workspace_directory, "audit", "verify")


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)
def test_released_store_keeps_its_notes_and_referrals(release, tmp_path):
    workspace_directory = shutil.copytree(release, tmp_path / "school")
    for student, text in ((3, "Asked about housing"), (5, "Seems exhausted")):
        assert text in run_cli(workspace_directory, "student", "show", to_student_id(student)).output
