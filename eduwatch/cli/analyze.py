"""The `analyze` command: run one algorithm on one file."""

from pathlib import Path
from typing import Any

import click
import pandas as pd

from eduwatch.analyze.comparison import build_sections, compare_trials
from eduwatch.analyze.evaluation import get_detail_tables
from eduwatch.analyze.experiment import Experiment, Trial
from eduwatch.analyze.input_dataset import ColumnOptions, InputDataset
from eduwatch.api.details import flatten_labels
from eduwatch.cli.output import (
    OutputFormat,
    add_table_options,
    print_details,
    print_line,
    print_table,
    report_option,
    show_progress,
)
from eduwatch.cli.parameters import parse_key_values, parse_param_values, split_commas
from eduwatch.errors import Problem, format_suggestion
from eduwatch.formatting import collapse_whitespace
from eduwatch.readers.reader import read_table
from eduwatch.report.html import render_page
from eduwatch.report.localization import Localizer
from eduwatch.runner.registry import AlgorithmInfo, discover_plugins

DEFAULT_FOLD_COUNT = 10
INPUT_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("analyze")
@click.argument("plugin")
@click.argument("file", type=INPUT_PATH)
@click.option("--target", metavar="COL", help='The known classes: a column, or a condition like "mark < 40".')
@click.option(
    "--set",
    "params",
    multiple=True,
    metavar="K=V",
    callback=parse_key_values,
    help="A parameter. K=1,2,3 compares values.",
)
@click.option("--columns", multiple=True, metavar="A,B", help="Use only these columns.")
@click.option("--without", multiple=True, metavar="A,B", help="Leave these columns out.")
@click.option(
    "--categories", multiple=True, metavar="A,B", help="These hold codes, though they look like numbers."
)
@click.option(
    "--numbers", multiple=True, metavar="A,B", help="These hold numbers, though they look like codes."
)
@click.option(
    "--concern",
    multiple=True,
    metavar="COL=low|high",
    callback=parse_key_values,
    help="Which direction is worrying.",
)
@click.option("--names", metavar="A,B", help="Names for the bands or clusters, from number 1 on.")
@click.option("--class", "class_name", metavar="NAME", help="Show the rules and curves of this class only.")
@click.option("--test", "test_file", type=INPUT_PATH, help="A second file to predict and evaluate on.")
@click.option(
    "--folds", type=click.IntRange(0, 100), help="For cross-validation: 10, or 0 (none) with --test."
)
@click.option(
    "--repeats", type=click.IntRange(1, 1000), default=1, help="Average the measures over this many seeds."
)
@click.option(
    "--language", type=click.Choice(["en", "zh"]), default="en", help="Of the summary and the report."
)
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook.")
@click.option("--encoding", metavar="NAME", help="The encoding of a text file, to override detection.")
@click.option(
    "--timeout", type=click.IntRange(1, 604_800), default=300, show_default=True, help="Seconds for each run."
)
@report_option
@click.option(
    "--table", metavar="TITLE", help="Print only this table: rows, measures, or any of the result's."
)
@add_table_options
@click.pass_obj
def analyze_command(
    workspace_directory: Path,
    /,
    plugin: str,
    file: Path,
    params: dict[str, str],
    names: str | None,
    class_name: str | None,
    test_file: Path | None,
    folds: int | None,
    repeats: int,
    language: str,
    sheet: str | None,
    encoding: str | None,
    timeout: int,
    report: Path | None,
    table: str | None,
    output_format: OutputFormat,
    **column_options: Any,
) -> None:
    """Run one algorithm on one file, with no workspace."""
    if folds == 1:
        raise click.BadParameter(
            "one fold leaves nothing to learn from; use 0, or 2 or more.", param_hint="--folds"
        )
    if report and report.exists() and any(map(report.samefile, [file, test_file or file])):
        raise click.BadParameter(
            f"'{report}' is an input file; name a file of its own.", param_hint="--report"
        )
    with show_progress():
        input_dataset = InputDataset.from_table(
            read_table(file, sheet=sheet, encoding=encoding), ColumnOptions(**column_options)
        )
        test_dataset = None
        if test_file:
            test_table = read_table(test_file, sheet=sheet, encoding=encoding)
            test_dataset = input_dataset.read_test_table(test_table, column_options["target"])
        # Outside a workspace, import plugins/ only if it contains the requested plugin's file.
        use_local_plugins = (workspace_directory / "eduwatch.toml").exists() or (
            workspace_directory / "plugins" / f"{plugin}.py"
        ).exists()
        algorithm = discover_plugins(workspace_directory if use_local_plugins else None).get_algorithm(plugin)
        experiment = Experiment(
            algorithm,
            input_dataset,
            test_dataset,
            names=split_commas(names) if names else [],
            class_name=class_name,
            folds=(0 if test_file else DEFAULT_FOLD_COUNT) if folds is None else folds,
            repeats=repeats,
            timeout=timeout,
        )
        trials = experiment.run(
            {key: parse_param_values(text, key, algorithm) for key, text in params.items()}
        )
    localizer = Localizer(language, input_dataset.collect_names(), input_dataset.collect_categories())
    if report:
        title = localizer.translate(f"{algorithm.name} on {file.name}", "page")
        report.write_text(render_page(title, build_sections(experiment, trials), localizer), "utf-8")
    if output_format or table:
        _print_named_table(input_dataset, trials, table, output_format, localizer)
    else:
        _print_summary(experiment, trials, localizer)
    if report:
        print_line(f"Wrote {report}", err=True)
    _report_failures(algorithm, trials)


def _print_summary(experiment: Experiment, trials: list[Trial], localizer: Localizer) -> None:
    print_details(localizer.translate_details(experiment.describe()))
    if len(trials) > 1:
        print_line()
        print_table(localizer.translate_table(compare_trials(trials)))
        return
    details, omitted_titles = trials[0].get_details(), trials[0].analysis.supplementary_titles
    summary = {title: detail for title, detail in details.items() if title not in omitted_titles}
    if omitted_titles:
        summary["Also for --table and --report"] = "; ".join(
            localizer.translate(title) for title in details if title in omitted_titles
        )
    print_details(localizer.translate_details(summary))


def _print_named_table(
    input_dataset: InputDataset,
    trials: list[Trial],
    title: str | None,
    output_format: OutputFormat,
    localizer: Localizer,
) -> None:
    for note, columns in input_dataset.notes.items():
        print_line(f"{note}: {columns}", err=True)
    for trial in trials:
        if trial.job_result.status == "skipped":
            print_line(f"Skipped: {trial.job_result.error}", err=True)
    title = title or ("rows" if len(trials) == 1 else "measures")
    if title.casefold() == "measures":
        table = compare_trials(trials)
    else:
        tables = [
            _get_trial_table(trial, title, localizer) for trial in trials if trial.job_result.status == "ok"
        ]
        table = pd.concat(tables) if tables else pd.DataFrame(columns=["line"])
    # CSV and JSON are read by programs, so their column names do not depend on the language.
    print_table(table if output_format else localizer.translate_table(table), output_format)


def _get_trial_table(trial: Trial, title: str, localizer: Localizer) -> pd.DataFrame:
    tables = {"rows": trial.analysis.rows, **get_detail_tables(trial.analysis.details)}
    for name, table in tables.items():
        if title.casefold() in (name.casefold(), localizer.translate(name).casefold()):
            return flatten_labels(table).assign(**{"setting": trial.title} if trial.params else {})
    raise Problem(f"There is no table '{title}'; {format_suggestion(title, [*tables, 'measures'])}")


def _report_failures(algorithm: AlgorithmInfo, trials: list[Trial]) -> None:
    """Print the plugin output of `trials`, and raise `Problem` if one of them failed."""
    for trial in trials:
        if plugin_output := (trial.job_result.output + trial.job_result.traceback).strip():
            print_line(plugin_output, err=True)
    for trial in trials:
        if trial.job_result.status == "failed":
            setting = f" with {collapse_whitespace(trial.title)}" if trial.params else ""
            raise Problem(f"{algorithm.name} failed{setting}: {trial.job_result.error}")
