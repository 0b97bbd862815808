"""The sections of an analysis: its input, the comparison of its trials, and each trial."""

from collections.abc import Sequence

import pandas as pd

from eduwatch.analyze.experiment import Experiment, Trial, format_params
from eduwatch.api.details import Chart, Details


def compare_trials(trials: Sequence[Trial]) -> pd.DataFrame:
    """Return a table of the parameters and metrics of `trials`."""
    rows = [{**trial.analysis.metrics, "status": trial.job_result.status} for trial in trials]
    combinations, metrics = pd.DataFrame([trial.params for trial in trials]), pd.DataFrame(rows)
    return combinations.merge(metrics, left_index=True, right_index=True, suffixes=("", " found"))


def build_sections(experiment: Experiment, trials: Sequence[Trial]) -> dict[str, Details]:
    """Return the details of `experiment` and its `trials` by section heading."""
    sections = {"Data and method": experiment.describe()}
    if len(trials) > 1:
        sections["Comparison"] = {**_build_comparison_charts(trials), "Measures": compare_trials(trials)}
    return sections | {trial.title: trial.get_details() for trial in trials}


def _build_comparison_charts(trials: Sequence[Trial]) -> Details:
    """Chart the chief metric of `trials`, and the adjusted Rand index if they have one."""
    trials = [trial for trial in trials if trial.analysis.metrics]
    if len(trials) < 2:
        return {}
    metrics = list(trials[0].analysis.metrics)
    return {
        f"{metric[0].upper()}{metric[1:].replace('rand', 'Rand')} by setting": _build_metric_chart(
            trials, metric
        )
        for metric in metrics
        if metric in (metrics[0], "adjusted rand index")
    }


def _build_metric_chart(trials: Sequence[Trial], metric: str) -> Chart:
    """Chart `metric` as lines over the numeric parameter with the most values, or else as bars."""
    numeric_params = pd.DataFrame([trial.params for trial in trials]).select_dtypes("number")
    values = [trial.analysis.metrics.get(metric) for trial in trials]
    if numeric_params.empty:
        table = pd.DataFrame({"setting": [trial.title for trial in trials], metric: values})
        return Chart(table, "bar", "setting", metric)
    x = str(numeric_params.nunique().idxmax())
    y = f"{metric} found" if metric == x else metric
    settings = [
        format_params({key: value for key, value in trial.params.items() if key != x}) for trial in trials
    ]
    table = pd.DataFrame({x: numeric_params[x], y: values}).sort_values(x, kind="stable")
    if not any(settings):
        return Chart(table, "line", x, y)
    return Chart(table.assign(setting=pd.Series(settings)), "line", x, y, group="setting")
