"""The `features` command: print the feature values of current students."""

from datetime import date
from pathlib import Path

import click
import pandas as pd

from eduwatch.cli.output import (
    OutputFormat,
    add_table_options,
    as_of_option,
    print_line,
    print_table,
    show_progress,
)
from eduwatch.clock import get_yesterday
from eduwatch.errors import Problem
from eduwatch.features.feature_store import FeatureStore
from eduwatch.features.freshness import compute_source_freshness
from eduwatch.workspace import Workspace


@click.command("features")
@as_of_option
@add_table_options
@click.pass_obj
def features_command(workspace_directory: Path, as_of: date | None, output_format: OutputFormat) -> None:
    """Each current student's features, from the store."""
    with Workspace.open(workspace_directory) as workspace, show_progress():
        feature_store = FeatureStore(workspace.store, workspace.settings, directory=workspace.directory)
        as_of = as_of or get_yesterday(workspace.settings)
        if not feature_store.repository.last_import:
            raise Problem("Nothing has been imported yet; run `eduwatch import` first.")
        frames = [
            feature_store.get_snapshot(name, as_of).frame.assign(cohort=name).reset_index()
            for name in feature_store.get_current_cohort_names(as_of)
        ]
        empty_sources = [
            source
            for source, freshness in compute_source_freshness(feature_store, as_of).items()
            if freshness.last_date is None
        ]
    for source in empty_sources if frames else ():
        undated_hint = " A sheet with no `time` counts from the day it was read for."
        hint = "" if workspace.settings.sources[source].time else undated_hint
        print_line(f"The source '{source}' has no rows as of {as_of}.{hint}", err=True)
    if not frames:
        print_line(f"No student is current on {as_of}; choose a day in a term with --as-of.", err=True)
    columns = ["student", "cohort", *workspace.settings.features]
    print_table(pd.concat(frames)[columns] if frames else pd.DataFrame(columns=columns), output_format)
