"""The `import` and `imports` commands: import sources, and list, undo or restore imports."""

from collections.abc import Iterable
from pathlib import Path

import click
import pandas as pd

from eduwatch.cli.output import OutputFormat, add_table_options, print_line, print_table, show_progress
from eduwatch.clock import get_yesterday
from eduwatch.features.caseloads import refresh_caseloads
from eduwatch.features.feature_store import FeatureStore
from eduwatch.ingest.importer import ImportedFile, import_sources
from eduwatch.ingest.undo import restore_import, undo_import
from eduwatch.store import imports
from eduwatch.store.imports import ImportRecord
from eduwatch.store.locks import acquire_lock
from eduwatch.workspace import Workspace


@click.command("import")
@click.option(
    "--accept", is_flag=True, help="Accept a roster that is blocked because it omits many students."
)
@add_table_options
@click.pass_obj
def import_command(workspace_directory: Path, accept: bool, output_format: OutputFormat) -> None:
    """Read what is new in the sources."""
    with (
        Workspace.open(workspace_directory) as workspace,
        acquire_lock(workspace.store, "cycle"),
        show_progress(),
    ):
        result = import_sources(
            workspace.store,
            workspace.settings,
            workspace.directory,
            get_yesterday(workspace.settings),
            accept,
        )
        refresh_caseloads(FeatureStore(workspace.store, workspace.settings))
    errors = [*dict.fromkeys(result.problems.values()), *filter(None, [result.roster_shrinkage_error])]
    if result.files or output_format:
        _print_imports(result.files, output_format)
    elif not errors:
        print_line("Nothing new.")
    for warning in result.warnings:
        print_line(warning, err=True)
    for error in errors:
        print_line(f"Error: {error}", err=True)
    if errors:
        raise click.exceptions.Exit(1)


@click.group("imports")
def imports_command() -> None:
    """See, undo or restore what was imported."""


@imports_command.command("list")
@click.option("--undone", is_flag=True, help="List the imports that were undone instead.")
@add_table_options
@click.pass_obj
def list_command(workspace_directory: Path, undone: bool, output_format: OutputFormat) -> None:
    """The imports in force, and how many new rows each brought."""
    with Workspace.open(workspace_directory) as workspace:
        _print_imports(
            (record for record in imports.list_imports(workspace.store) if bool(record.undone) == undone),
            output_format,
        )


@imports_command.command("undo")
@click.argument("import_id", metavar="ID", type=int)
@click.pass_obj
def undo_command(workspace_directory: Path, import_id: int) -> None:
    """Withdraw a file that was imported by mistake."""
    with Workspace.open(workspace_directory) as workspace, acquire_lock(workspace.store, "cycle"):
        record = undo_import(workspace.store, import_id)
        refresh_caseloads(FeatureStore(workspace.store, workspace.settings))
    next_read = (
        "The connector's next read starts from the beginning"
        if record.file in workspace.settings.connectors
        else "It will not be read again unless it changes"
    )
    print_line(
        f"Undid the import of {record.file} into {record.source}."
        f" {next_read}; `imports restore {import_id}` reverts this."
    )


@imports_command.command("restore")
@click.argument("import_id", metavar="ID", type=int)
@click.pass_obj
def restore_command(workspace_directory: Path, import_id: int) -> None:
    """Put an import that was undone back in force."""
    with Workspace.open(workspace_directory) as workspace, acquire_lock(workspace.store, "cycle"):
        record = restore_import(workspace.store, import_id)
        refresh_caseloads(FeatureStore(workspace.store, workspace.settings))
    print_line(f"Restored the import of {record.file} into {record.source}.")


def _print_imports(records: Iterable[ImportRecord | ImportedFile], output_format: OutputFormat) -> None:
    rows = [(record.id, record.source, record.file, record.rows) for record in records]
    print_table(pd.DataFrame(rows, columns=ImportedFile._fields), output_format)
