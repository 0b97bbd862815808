"""The `backtest` command: evaluate models and rules on a cohort that has ended."""

import re
from pathlib import Path
from typing import Any

import click

from eduwatch.backtest.experiment import (
    DAY_TABLES,
    DIGEST_TABLES,
    EXPORT_TABLES,
    BacktestResult,
    run_backtest,
)
from eduwatch.backtest.simulation import DAYS_PER_WEEK
from eduwatch.cli.output import (
    OutputFormat,
    add_table_options,
    print_details,
    print_line,
    print_table,
    report_option,
    show_progress,
)
from eduwatch.cli.parameters import parse_key_values, parse_param_values
from eduwatch.formatting import collapse_whitespace
from eduwatch.runner.registry import discover_plugins
from eduwatch.workspace import Workspace

_TABLES_WITHOUT_DIGESTS = (*DAY_TABLES, *EXPORT_TABLES)


def _parse_days(_context: click.Context, _option: click.Parameter, raw_value: str | None) -> list[int]:
    tokens = re.split(r"[\s,，]+", raw_value.strip(" ,")) if raw_value is not None else []
    if not all(token.isdecimal() and len(token) < 6 for token in tokens):
        raise click.BadParameter("give days of the term, counted from its start, like 28,56.")
    return sorted({int(token) for token in tokens})


@click.command("backtest")
@click.option(
    "--cohort",
    "cohorts",
    multiple=True,
    metavar="NAME",
    help="A cohort that has ended, if not the latest. Repeatable.",
)
@click.option(
    "--set",
    "raw_values",
    multiple=True,
    metavar="MODEL.K=V",
    callback=parse_key_values,
    help="Compare values of a model's parameter or setting, as in risk.max_rules=4,16.",
)
@click.option(
    "--days",
    metavar="28,56",
    callback=_parse_days,
    help="Days of the term, if not 28,56,84. With --digests, the first and last, if not the whole term.",
)
@click.option("--digests", "simulate", is_flag=True, help="Replay the term: whom are counsellors told of?")
@click.option(
    "--every", type=click.IntRange(1, 366), metavar="N", help="With --digests, days between cycles, if not 7."
)
@report_option
@click.option(
    "--table",
    metavar="NAME",
    help=f"Print only this table: {', '.join(_TABLES_WITHOUT_DIGESTS)};"
    f" with --digests, {', '.join(DIGEST_TABLES)}.",
)
@add_table_options
@click.pass_obj
def backtest_command(
    workspace_directory: Path,
    cohorts: tuple[str, ...],
    raw_values: dict[str, str],
    days: list[int],
    simulate: bool,
    every: int | None,
    report: Path | None,
    table: str | None,
    output_format: OutputFormat,
) -> None:
    """What each model and rule would have caught in a cohort that has ended."""
    table_names = DIGEST_TABLES if simulate else _TABLES_WITHOUT_DIGESTS
    if table and table not in table_names:
        mode = "with" if simulate else "without"
        raise click.BadParameter(
            f"{mode} --digests, choose from {', '.join(table_names)}.", param_hint="--table"
        )
    if every and not simulate:
        raise click.BadParameter("it spaces the cycles of a replay; add --digests.", param_hint="--every")
    if raw_values and simulate:
        raise click.BadParameter("a compared value sends no digest; remove --digests.", param_hint="--set")
    with Workspace.open(workspace_directory) as workspace, show_progress():
        result = run_backtest(
            workspace,
            cohorts=cohorts,
            days=days,
            compare={path: _parse_values(workspace, path, text) for path, text in raw_values.items()},
            export=[name for name in EXPORT_TABLES if name == table],
            digests=simulate,
            every=every or DAYS_PER_WEEK,
        )
    if output_format or table:
        print_table(result.tables[table or table_names[0]], output_format)
    else:
        _print_report(result)
    if report:
        report.write_text(result.render_html(), "utf-8")
        print_line(f"Wrote {report}", err=True)
    _report_errors(result)


def _parse_values(workspace: Workspace, path: str, text: str) -> list[Any]:
    """Parse `text` as the values of `path`, which is "MODEL.KEY"."""
    model_name, _, key = path.rpartition(".")
    model = workspace.settings.models.get(model_name)
    algorithm = discover_plugins(workspace.directory).get_algorithm(model.plugin) if model else None
    return parse_param_values(text, key, algorithm)


def _print_report(result: BacktestResult) -> None:
    click.secho(collapse_whitespace(result.title), bold=True)
    for heading, details in result.build_sections(in_full=False).items():
        click.secho(f"\n{collapse_whitespace(heading).upper()}", bold=True)
        print_details(details)


def _report_errors(result: BacktestResult) -> None:
    """Print the warnings and errors of `result`, and exit with status 1 if there are errors."""
    for warning in result.warnings:
        print_line(f"Note: {warning}", err=True)
    # A backtest stores no runs, so a failed run's output is only available here.
    failed_runs = {name: run for cohort in result.cohorts for name, run in cohort.context.failed_runs.items()}
    for run in failed_runs.values():
        if plugin_output := (run.job_result.output + run.job_result.traceback).strip():
            print_line(plugin_output, err=True)
    for error in result.errors:
        print_line(f"Error: {error}", err=True)
    if result.errors:
        raise SystemExit(1)
