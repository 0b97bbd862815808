"""The outcome and the rule table on a run's page."""

import html
import re
import tomllib

from eduwatch.conditions import parse
from eduwatch.workspace import Workspace
from helpers.cli import read_cli_table, run_cli


def get_run_url(campus, model):
    return f"/review/runs/{read_cli_table(campus.directory, 'runs', 'list', '--model', model)[-1]['id']}"


def export_conditions(campus, model):
    rules = tomllib.loads(run_cli(campus.directory, "rules", "export", model).stdout)
    return [rule["if"] for rule in rules.values()]


def test_page_names_the_outcome_as_it_was_configured_for_the_run(campus):
    outcome = tomllib.loads((campus.directory / "eduwatch.toml").read_text("utf-8"))["outcome"]
    campus.edit_file("eduwatch.toml", outcome["label"], "dropped out")
    auditor = campus.sign_in("auditor")
    page = auditor.read(get_run_url(campus, "tree"))
    assert outcome["label"] in page
    assert outcome["when"] in page
    assert "dropped out" not in page
    assert "smoothing" in page
    assert "shadow" not in page
    assert "shadow" in auditor.read(get_run_url(campus, "simple_tree"))
    assert "What it predicts" not in auditor.read(get_run_url(campus, "groups"))


def test_page_marks_exactly_the_rules_of_the_selected_students(campus):
    with Workspace.open(campus.directory) as workspace:
        frame = workspace.dataset(read_cli_table(campus.directory, "runs", "list")[-1]["as_of"]).frame
    selected = frame[parse(" OR ".join(export_conditions(campus, "tree"))).holds(frame)]
    leaves = [
        row["if"] for row in read_cli_table(campus.directory, "rules", "list") if row["origin"] == "tree"
    ]
    expected = {leaf for leaf in leaves if parse(leaf).holds(selected).any()}
    source = campus.sign_in("auditor").open(get_run_url(campus, "tree")).text
    marked = re.findall(r">Alerts</span>\s*<code>(.*?)</code>", source)
    assert set(map(html.unescape, marked)) == expected != set()


def test_scorecard_page_gives_the_cutoff(campus):
    [condition] = export_conditions(campus, "risk")
    threshold = int(re.search(r"TRUE\)+ >= (-?\d+)", condition)[1])
    page = campus.sign_in("auditor").read(get_run_url(campus, "risk"))
    assert f"{threshold} points or more" in page or f"More than {threshold - 1} points" in page
