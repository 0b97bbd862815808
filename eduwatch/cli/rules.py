"""The `rules` commands: list, test and export written and learned rules."""

from pathlib import Path
from typing import TextIO

import click

from eduwatch.alerts.rule_export import export_rule_file
from eduwatch.alerts.tables import build_rules_table
from eduwatch.cli.output import OutputFormat, add_table_options, output_option, print_line, print_table
from eduwatch.errors import Problem, format_suggestion
from eduwatch.models.results import get_latest_successful_runs
from eduwatch.workspace import Workspace


@click.group("rules")
def rules_command() -> None:
    """List, test and export rules."""


@rules_command.command("list")
@add_table_options
@click.pass_obj
def list_rules(workspace_directory: Path, output_format: OutputFormat) -> None:
    """Every rule, how often its origin fired, and what counsellors said."""
    with Workspace.open(workspace_directory) as workspace:
        print_table(build_rules_table(workspace.store, workspace.config), output_format)


@rules_command.command("test")
@click.pass_obj
def test_rules(workspace_directory: Path) -> None:
    """Try each written rule on its examples."""
    config = Workspace.open(workspace_directory).config
    for failure in (failures := config.find_failed_examples()):
        print_line(f"Error: {failure}", err=True)
    example_count = sum(len(rule.examples) for rule in config.rules.values())
    print_line(
        f"Rules: {len(config.rules)}. Examples that hold: {example_count - len(failures)} of {example_count}."
    )
    if failures:
        raise SystemExit(1)


@rules_command.command("export")
@click.argument("model")
@click.option("--cohort", help="Whose rules, when several cohorts are current.")
@output_option
@click.pass_obj
def export_rules(workspace_directory: Path, model: str, cohort: str | None, output: TextIO | None) -> None:
    """Write a learner's latest rules as a rule file that fires for the same students."""
    with Workspace.open(workspace_directory) as workspace:
        runs_by_cohort = {
            run.cohort: run for run in get_latest_successful_runs(workspace.store, workspace.settings, model)
        }
        if cohort is None and len(runs_by_cohort) == 1:
            [cohort] = runs_by_cohort
        if cohort not in runs_by_cohort:
            suggestion = format_suggestion(cohort or "", runs_by_cohort)
            raise Problem(f"Each cohort has its own rules, so name one with --cohort; {suggestion}")
        click.echo(export_rule_file(runs_by_cohort[cohort], workspace.settings), output, nl=False)
