"""The `plugins` commands: list, scaffold and check algorithms and connectors."""

import json
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import click
import pandas as pd

from eduwatch import scaffold
from eduwatch.api.connectors import ReadRequest
from eduwatch.api.dataset import Dataset
from eduwatch.api.kinds import KINDS
from eduwatch.cli.connector_params import add_params_option
from eduwatch.cli.output import (
    DateParamType,
    OutputFormat,
    add_table_options,
    print_line,
    print_table,
    show_progress,
)
from eduwatch.clock import get_latest_cycle_date
from eduwatch.config.loader import read_text
from eduwatch.config.settings import SETTINGS_FILE, parse_settings
from eduwatch.errors import Problem, format_suggestion
from eduwatch.formatting import collapse_whitespace
from eduwatch.runner.connector_jobs import run_connector
from eduwatch.runner.jobs import check_params
from eduwatch.runner.loader import Plugin
from eduwatch.runner.manifest import ParameterInfo
from eduwatch.runner.registry import (
    AlgorithmInfo,
    ConnectorInfo,
    PluginRegistry,
    discover_plugins,
)
from eduwatch.testing import made_up
from eduwatch.testing.connector_checks import run_connector_checks
from eduwatch.testing.isolated_checks import CheckResult, run_checks


@click.group("plugins")
def plugins_command() -> None:
    """List, start and check algorithms and connectors."""


@plugins_command.command("list")
@add_table_options
@click.pass_obj
def list_plugins(workspace_directory: Path, output_format: OutputFormat) -> None:
    """Every algorithm and connector with its parameters, and each plugin that failed to load."""
    registry = discover_plugins(workspace_directory, read_docstrings=True)
    if output_format:
        print_table(_build_plugin_table(registry), output_format)
    else:
        _print_plugins(registry)


@plugins_command.command("new")
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice([*KINDS, scaffold.SOURCE_KIND]),
    required=True,
    help="What the plugin returns.",
)
@click.option("--package", is_flag=True, help="Write an installable package with a test, not one file.")
@click.pass_obj
def new_plugin(workspace_directory: Path, name: str, kind: str, package: bool) -> None:
    """Write an algorithm or a connector that works, to start from."""
    # A package may be meant to take over from a file in plugins/.
    registry = discover_plugins(None if package else workspace_directory)
    if existing := registry.algorithms.get(name) or registry.connectors.get(name):
        category = "an algorithm" if name in registry.algorithms else "a connector"
        raise Problem(
            f"There is already {category} '{name}' ({existing.plugin.origin}); choose another name."
        )
    if package:
        package_directory = scaffold.create_plugin_package(workspace_directory, name, kind)
        print_line(f"Wrote {package_directory}. There, `pytest` tests it and `pip install .` installs it.")
    else:
        path = scaffold.create_plugin_file(workspace_directory, name, kind)
        print_line(f"Wrote {path}. Edit it, then run `eduwatch plugins check {name}`.")


@plugins_command.command("check")
@click.argument("name")
@click.option("--model", metavar="MODEL", help="Use this model's parameters and features, not made-up data.")
@click.option("--as-of", type=DateParamType(), help="With --model: the day, if not that of the latest cycle.")
@click.option("--cohort", help="With --model: the cohort, if several are current.")
@click.option(
    "--timeout", type=click.IntRange(1, 86_400), default=60, show_default=True, help="Seconds for each check."
)
@add_params_option
@add_table_options
@click.pass_obj
def check_plugin(
    workspace_directory: Path,
    name: str,
    model: str | None,
    as_of: date | None,
    cohort: str | None,
    timeout: int,
    params: dict[str, Any],
    output_format: OutputFormat,
) -> None:
    """Hold an algorithm to the contract, on ordinary and on awkward data, or a connector on its own."""
    if (as_of or cohort) and not model:
        raise click.UsageError("--as-of and --cohort choose a model's data; give --model too.")
    with show_progress():
        registry = discover_plugins(workspace_directory)
        if name in registry.connectors and not registry.find_load_error(name):
            results = _check_connector(workspace_directory, registry.connectors[name], params, timeout)
        else:
            algorithm = _require_algorithm(registry, name)
            if params:
                raise click.UsageError(
                    "--set is for connectors; give an algorithm's parameters with --model."
                )
            params, dataset = (
                _load_model_input(workspace_directory, algorithm, model, as_of, cohort)
                if model
                else ({}, made_up())
            )
            check_params(algorithm, params)
            results = run_checks(algorithm, params, dataset, timeout)
    print_table(pd.DataFrame(results).drop(columns="traceback"), output_format)
    if failed := [result for result in results if result.status == "failed"]:
        for traceback, check in {
            result.traceback: result.check for result in reversed(failed) if result.traceback
        }.items():
            print_line(f"\nOn '{check}':\n{traceback.rstrip()}", err=True)
        raise Problem(f"{name} failed {len(failed)} of {len(results)} checks; the notes say what to change.")


def _check_connector(
    workspace_directory: Path, connector: ConnectorInfo, params: dict[str, Any], timeout: int
) -> list[CheckResult]:
    """Check `connector` with its parameters in the workspace, if it has any there, updated by `params`."""
    request = ReadRequest(date.today(), directory=workspace_directory.resolve(), timeout=timeout)
    if (workspace_directory / SETTINGS_FILE).exists():
        settings = parse_settings(read_text(workspace_directory / SETTINGS_FILE))
        configured = (
            entry.params for entry in settings.connectors.values() if entry.plugin == connector.name
        )
        params, request = next(configured, {}) | params, replace(request, timezone=settings.timezone)
    return list(run_connector_checks(partial(run_connector, connector, params), request))


def _require_algorithm(registry: PluginRegistry, name: str) -> AlgorithmInfo:
    """Return the algorithm `name`, or raise its load error even if a built-in has the same name."""
    if error := registry.find_load_error(name):
        if plugin_output := (error.output + error.traceback).rstrip():
            print_line(plugin_output, err=True)
        raise error
    return registry.get_algorithm(name)


def _load_model_input(
    workspace_directory: Path, algorithm: AlgorithmInfo, model: str, as_of: date | None, cohort: str | None
) -> tuple[dict[str, Any], Dataset]:
    """Return the parameters of `model` and its input dataset for `as_of` and `cohort`."""
    from eduwatch.workspace import Workspace  # Imported lazily: only --model needs the store.

    with Workspace.open(workspace_directory) as workspace:
        models = {
            name: entry for name, entry in workspace.settings.models.items() if entry.plugin == algorithm.name
        }
        if model not in models:
            raise Problem(f"No model '{model}' uses {algorithm.name}; {format_suggestion(model, models)}")
        load = workspace.training if KINDS[algorithm.kind].is_supervised else workspace.dataset
        dataset = load(as_of or get_latest_cycle_date(workspace.store, workspace.settings), cohort)
        frame = dataset.frame[workspace.settings.get_model_features(model)]
    concern = {name: direction for name, direction in dataset.concern.items() if name in frame}
    return models[model].params, replace(dataset, frame=frame, concern=concern)


def _list_with_kinds(registry: PluginRegistry) -> list[tuple[AlgorithmInfo | ConnectorInfo, str]]:
    return [
        *((algorithm, algorithm.kind) for algorithm in registry.algorithms.values()),
        *((connector, scaffold.SOURCE_KIND) for connector in registry.connectors.values()),
    ]


def _list_undescribed(registry: PluginRegistry) -> list[tuple[str, str, Plugin]]:
    """Return the name, kind and plugin of each notifier and aggregate in `registry`."""
    sections = {"notifier": registry.notifiers, "aggregate": registry.aggregates}
    return [(name, kind, plugin) for kind, plugins in sections.items() for name, plugin in plugins.items()]


def _build_plugin_table(registry: PluginRegistry) -> pd.DataFrame:
    rows: list[dict[str, Any]] = [
        vars(info.plugin)
        | vars(info)
        | {
            "kind": kind,
            "parameters": "\n".join(_format_parameter(*item) for item in info.parameters.items()),
        }
        for info, kind in _list_with_kinds(registry)
    ]
    rows += [
        vars(plugin) | {"name": name, "kind": kind} for name, kind, plugin in _list_undescribed(registry)
    ]
    rows += [{"origin": origin, "error": reason} for origin, reason in registry.failures]
    return pd.DataFrame(
        rows, columns=["name", "kind", "origin", "version", "description", "parameters", "error"]
    )


def _print_plugins(registry: PluginRegistry) -> None:
    for info, kind in _list_with_kinds(registry):
        click.secho(collapse_whitespace(info.name), bold=True, nl=False)
        print_line(f"  {kind}, {info.plugin.origin}, version {info.plugin.version}")
        for line in filter(
            None,
            [
                info.description,
                *(f"  {_format_parameter(*item)}" for item in info.parameters.items()),
            ],
        ):
            print_line(f"  {line}")
        print_line()
    for name, kind, plugin in _list_undescribed(registry):
        click.secho(collapse_whitespace(name), bold=True, nl=False)
        print_line(f"  {kind}, {plugin.origin}, version {plugin.version}")
    for origin, reason in registry.failures:
        print_line(f"\n{origin} failed to load: {reason}")


def _format_parameter(name: str, parameter: ParameterInfo) -> str:
    default = (
        " (required)" if parameter.required else f" = {json.dumps(parameter.default, ensure_ascii=False)}"
    )
    return f"{name}: {parameter.type}{default}  {parameter.description}".rstrip()
