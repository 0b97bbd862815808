"""The `check` command: run the workspace's diagnostics."""

from datetime import date
from pathlib import Path

import click

from eduwatch.cli.output import as_of_option, print_line, show_progress
from eduwatch.clock import get_yesterday
from eduwatch.config.field_types import ADDRESS_PATTERN
from eduwatch.diagnostics import run_diagnostics
from eduwatch.init.kind_suggestions import suggest_source_kinds
from eduwatch.workspace import Workspace


@click.command("check")
@as_of_option
@click.option("--send-to", metavar="ADDRESS", help="Also send a test message there.")
@click.pass_obj
def check_command(workspace_directory: Path, as_of: date | None, send_to: str | None) -> None:
    """Check the settings, rules, plugins, sources and mail."""
    if send_to is not None and not ADDRESS_PATTERN.fullmatch(send_to):
        raise click.BadParameter("write one address, like ann@example.edu.", param_hint="--send-to")
    with Workspace.open(workspace_directory) as workspace, show_progress():
        diagnostics = list(run_diagnostics(workspace, as_of or get_yesterday(workspace.settings), send_to))
        kinds = suggest_source_kinds(workspace.settings, workspace.directory)
    for passed, text, is_warning in diagnostics:
        print_line(f"Warning: {text}" if is_warning else text if passed else f"Error: {text}", err=not passed)
    for name, kind in kinds.items():
        print_line(f'Source {name} could take kind = "{kind}"; see docs/kinds.md for its keys.')
    if not all(diagnostic.passed for diagnostic in diagnostics):
        raise SystemExit(1)
    if not any(diagnostic.is_warning for diagnostic in diagnostics):
        print_line("All is well.")
