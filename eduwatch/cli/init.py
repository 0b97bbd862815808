"""The `init` command: create a workspace from input files."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import click
from tzlocal import get_localzone_name

from eduwatch.cli.connector_params import add_params_option
from eduwatch.cli.output import print_line, show_progress
from eduwatch.config.settings import SETTINGS_FILE
from eduwatch.config.sources import DEFAULT_STALE_AFTER
from eduwatch.init.connector import ConnectorChoice
from eduwatch.init.draft import Draft
from eduwatch.init.workspace import InitOptions, create_workspace


@click.command("init")
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--connector", metavar="NAME", help="Read from another system, such as moodle.")
@add_params_option
@click.option("--language", type=click.Choice(["en", "zh"]), help="Of mail and pages, if not the files' own.")
@click.option("--timezone", metavar="ZONE", help="Such as Asia/Shanghai, if not this machine's.")
@click.option("--student", metavar="COLUMN", help="The column of students' ids, if it has an unusual name.")
@click.option("--time-format", metavar="FORMAT", help="For dates that read two ways, such as %d/%m/%Y.")
@click.option("--encoding", metavar="NAME", help="Of all the text files, where it cannot be told.")
@click.pass_obj
def init_command(
    workspace_directory: Path,
    /,
    files: tuple[Path, ...],
    timezone: str | None,
    connector: str | None,
    params: dict[str, Any],
    **options: str | None,
) -> None:
    """Write a workspace from the school's own files, or from a connector."""
    if params and not connector:
        raise click.UsageError("--set gives a connector's parameters; give --connector too.")
    choice = ConnectorChoice(connector, params) if connector else None
    init_options = InitOptions(timezone or get_localzone_name() or "UTC", connector=choice, **options)
    with show_progress():
        draft = create_workspace(workspace_directory, files, init_options)
    print_line(f"Wrote {workspace_directory / SETTINGS_FILE} and {workspace_directory / 'rules'}.")
    if not timezone:
        draft.inferences.append(f"The time zone is this machine's, {draft.timezone}.")
    for title, notes in (("Guessed", draft.inferences), ("For you to settle", draft.warnings)):
        if notes:
            print_line("\n".join([f"\n{title}:", *(f"  - {note}" for note in notes)]))
    default_step = f"name your files in {SETTINGS_FILE}, then run `eduwatch check`."
    print_line(f"\nNext: {_suggest_next_step(draft) if files or connector else default_step}")


def _suggest_next_step(draft: Draft) -> str:
    stale_after = timedelta(days=DEFAULT_STALE_AFTER)
    newest_date = min(max(draft.last_dates, default=draft.today), draft.today)
    # The last day that all recent exports cover. An older one, such as last year's marks, is history.
    recent_dates = [last_date for last_date in draft.last_dates if last_date >= newest_date - stale_after]
    as_of = min(newest_date, draft.last_term_end, *recent_dates)
    if as_of < draft.today - stale_after or draft.last_term_end < draft.today:
        return f"the data ends on {as_of}, so try `eduwatch run --dry-run --as-of {as_of}`."
    return "`eduwatch check`, then `eduwatch run`, and read the digests in outbox/."
