"""The `run` command: run one cycle."""

from datetime import date
from pathlib import Path

import click

from eduwatch.cli.output import as_of_option, print_line, show_progress
from eduwatch.cycle import Cycle, preview_cycle, run_cycle
from eduwatch.workspace import Workspace


@click.command("run")
@as_of_option
@click.option("--dry-run", is_flag=True, help="Show the mail that would be sent, and change nothing.")
@click.option(
    "--accept", is_flag=True, help="Accept a blocked roster or urgent rule, and data that failed a check."
)
@click.pass_obj
def run_command(workspace_directory: Path, as_of: date | None, dry_run: bool, accept: bool) -> None:
    """Run one cycle: import, models, rules, digests."""
    with Workspace.open(workspace_directory) as workspace, show_progress():
        cycle, messages = (
            preview_cycle(workspace, as_of, accept=accept)
            if dry_run
            else (run_cycle(workspace, as_of, accept=accept), [])
        )
    for message in messages:
        print_line(f"To: {message.recipient}\nSubject: {message.subject}\n\n{message.text}\n{'-' * 72}")
    print_line(cycle.summary)
    if dry_run:
        print_line("This was a dry run: nothing was sent or kept.")
    elif any(mail.channel == "trial" for mail in cycle.delivery_report.sent):
        print_line(f"No mail server is set, so the mail is in {workspace_directory / 'outbox'}.")
    if not cycle.cohorts:
        print_line(
            f"Nobody on the roster is current on {cycle.as_of}; check its starts and ends, or use --as-of.",
            err=True,
        )
    exit_on_errors(cycle)


def exit_on_errors(cycle: Cycle) -> None:
    """Print the warnings and errors of `cycle`, and exit with status 1 if there are errors."""
    for warning in cycle.warnings:
        print_line(f"Note: {warning}", err=True)
    for error in cycle.error_messages:
        print_line(f"Error: {error}", err=True)
    if cycle.error_messages:
        raise SystemExit(1)
