"""The `eduwatch` entry point. Each subcommand's module is imported on first use."""

import importlib
from pathlib import Path
from typing import Any

import click

from eduwatch import startup
from eduwatch.errors import OPERATIONAL_ERRORS, format_error, format_terminal_error

# Each command is the function `NAME_command` in its module.
COMMANDS = {
    "demo": "demo",
    "init": "init",
    "check": "check",
    "import": "imports",
    "imports": "imports",
    "run": "run",
    "serve": "serve",
    "links": "links",
    "features": "features",
    "results": "runs",
    "analyze": "analyze",
    "backtest": "backtest",
    "alerts": "alerts",
    "rules": "rules",
    "runs": "runs",
    "audit": "audit",
    "student": "student",
    "plugins": "plugins",
    "backup": "backup",
}
PLUGIN_COMMANDS = ("demo", "check", "import", "run", "analyze", "backtest", "plugins")
# Cron or a service manager mails or logs the output of these, so their errors quote no cell.
UNATTENDED_COMMANDS = ("run", "import", "serve")


class LazyCommandGroup(click.Group):
    """Imports subcommands on demand, and prints operational errors without a traceback."""

    def main(self, *args: Any, **options: Any) -> Any:
        startup.configure_process()
        return super().main(*args, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"eduwatch.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # Start the fork server early, so that its imports run in parallel with this process's.
        if args[0] in PLUGIN_COMMANDS or args[:2] == ["runs", "replay"]:
            from eduwatch.runner.fork_client import start_fork_server

            start_fork_server()
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except UnicodeEncodeError:
            raise click.UsageError("Some text is not valid UTF-8; check the terminal's encoding.") from None
        except OPERATIONAL_ERRORS as error:
            from eduwatch.cli.output import print_line

            formatter = (
                format_error if ctx.invoked_subcommand in UNATTENDED_COMMANDS else format_terminal_error
            )
            print_line(f"Error: {formatter(error)}", err=True)
            ctx.exit(1)


@click.group(cls=LazyCommandGroup)
@click.option(
    "-w",
    "--workspace",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    metavar="DIR",
    help="The workspace directory, if not the current one.",
)
@click.version_option(package_name="eduwatch")
@click.pass_context
def main(ctx: click.Context, workspace: Path) -> None:
    """An early-warning service for schools."""
    ctx.obj = workspace
