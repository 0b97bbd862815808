"""The `demo` command: generate a synthetic campus and run weekly cycles on it."""

import shlex
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from shutil import which

import click

from eduwatch.cli.output import print_line, show_progress
from eduwatch.cli.run import exit_on_errors
from eduwatch.clock import get_yesterday
from eduwatch.cycle import run_cycle
from eduwatch.delivery.signed_links import create_sign_in_link
from eduwatch.demo.exports import format_instructor_address
from eduwatch.demo.generator import generate_campus
from eduwatch.workspace import Workspace

WEEKLY_CYCLE_COUNT = 4


@click.command("demo")
@click.argument("workspace_directory", metavar="[DIR]", type=click.Path(path_type=Path), required=False)
@click.option(
    "--language", type=click.Choice(["en", "zh"]), default="en", help="Of the campus, mail and pages."
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Another seed gives another campus.")
@click.pass_obj
def demo_command(workspace_option: Path, workspace_directory: Path | None, language: str, seed: int) -> None:
    """Make a made-up campus in DIR (demo), and run some weeks of it."""
    workspace_directory = workspace_directory or (
        Path("demo") if workspace_option == Path() else workspace_option
    )
    campus = generate_campus(workspace_directory, datetime.now(UTC).date(), seed, language=language)
    print_line(f"Made a campus in {workspace_directory}. Everybody and everything in it is made up.")
    with Workspace.open(workspace_directory) as workspace:
        for weeks_ago in reversed(range(WEEKLY_CYCLE_COUNT)):
            with show_progress():
                cycle = run_cycle(workspace, get_yesterday(workspace.settings) - timedelta(weeks=weeks_ago))
            print_line(cycle.summary)
            exit_on_errors(cycle)
        program = "eduwatch" if which("eduwatch") else sys.argv[0]
        serve_command = shlex.join([program, "-w", str(workspace_directory), "serve"])
        print_line(f"\nThe digests are in {workspace_directory / 'outbox'}; any mail program opens them.")
        print_line(f"To see the console, start it with\n\n    {serve_command}\n")
        for role, address in (
            ("a counsellor", campus.counsellors[0]),
            ("an instructor", format_instructor_address(0, 0)),
            ("a manager", workspace.settings.managers[0]),
            ("an auditor", workspace.settings.auditors[0]),
        ):
            link = create_sign_in_link(workspace.settings, workspace.directory, address)
            print_line(f"and open this as {role} ({address}):\n\n    {link}\n")
