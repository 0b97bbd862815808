import re
import shutil
from datetime import timedelta

import pytest

from eduwatch.clock import get_latest_cycle_date
from eduwatch.workspace import Workspace
from helpers.cli import get_text_body, read_cli_table, read_outbox, run_cli, write_files
from helpers.workspace_builder import WorkspaceBuilder


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo") / "campus"
    return directory, run_cli(".", "demo", directory).output


def test_demo_output_declares_synthetic_data_and_names_its_outputs(demo):
    directory, output = demo
    assert all(
        text in output
        for text in ("made up", str(directory / "outbox"), "serve", "a counsellor", "an auditor")
    )
    assert any("In earlier terms" in get_text_body(message) for message in read_outbox(directory))
    assert {run["status"] for run in read_cli_table(directory, "runs", "list")} == {"ok"}
    run_cli(directory, "check")
    run_cli(directory, "audit", "verify")


def test_every_value_in_a_models_reason_is_the_students_own(demo):
    directory, _ = demo
    settings = Workspace.open(directory).settings
    features = {row["student"]: row for row in read_cli_table(directory, "features")}
    features_by_label = {
        settings.get_label(name): name
        for name, f in settings.features.items()
        if not f.relative and f.aggregate != "share"
    }
    with Workspace.open(directory) as workspace:
        current_alert_ids = {
            row["alert"]
            for row in workspace.store.fetch_all(
                "SELECT alert FROM findings WHERE as_of = ?",
                str(get_latest_cycle_date(workspace.store, workspace.settings)),
            )
        }
    checked_count = 0
    for alert in (
        a
        for a in read_cli_table(directory, "alerts", "list")
        if a["id"] in current_alert_ids and a["origin"] in settings.models
    ):
        for label, value in re.findall(
            r"([^;:]+?)(?:, in [^;:]+)?: (-?[\d.]+) \(classmates", alert["reason"]
        ):
            assert float(value) == pytest.approx(
                features[alert["student"]][features_by_label[label.strip()]], rel=0.01
            )
            checked_count += 1
    assert checked_count > 20


def test_exported_rules_fire_for_the_same_students(demo):
    directory, _ = demo
    learners = {
        run["model"]
        for run in read_cli_table(directory, "runs", "list")
        if run["plugin"] in ("scorecard", "c45")
    }
    copy = directory.with_name("exported")
    shutil.copytree(directory, copy, ignore=shutil.ignore_patterns("eduwatch.db*", "outbox"))
    write_files(
        copy,
        {f"rules/{model}.toml": run_cli(directory, "rules", "export", model).stdout for model in learners},
    )
    run_cli(copy, "run", "--as-of", WorkspaceBuilder(directory, students=None).get_latest_cycle_date())
    alerts = read_cli_table(copy, "alerts", "list")
    assert len(learners) == 2
    for model in learners:
        by_rules = {a["student"] for a in alerts if re.fullmatch(rf"{model}_\d+", a["origin"])}
        assert by_rules == {a["student"] for a in alerts if a["origin"] == model} != set()


def test_a_notebook_gets_a_days_dataset_in_one_call(demo):
    with Workspace.open(demo[0]) as workspace:
        day = get_latest_cycle_date(workspace.store, workspace.settings) - timedelta(days=10)
        data, training = workspace.dataset(as_of=str(day)), workspace.training(day)
    assert list(data.frame.index) == list(range(len(read_cli_table(demo[0], "features", "--as-of", day))))
    assert data.target is None and data.concern
    assert list(training.frame) == list(data.frame) and 0 < training.target.mean() < 1


def test_feature_without_a_concern_does_not_pad_a_models_reason(demo):
    reasons = [
        alert["reason"] for alert in read_cli_table(demo[0], "alerts", "list") if alert["origin"] == "risk"
    ]
    assert reasons and not any("Days in the canteen" in reason for reason in reasons)
