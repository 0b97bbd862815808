"""Evaluation of an algorithm's result against the target: clusters, bands and outliers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from eduwatch import metrics
from eduwatch.analyze.input_dataset import InputDataset
from eduwatch.api.dataset import Dataset
from eduwatch.api.details import Chart, Detail, Details
from eduwatch.api.results import Clusters, Outliers, Segments
from eduwatch.formatting import format_value
from eduwatch.metrics import Estimate
from eduwatch.report.curves import build_curve_details

MAX_MEMBER_ROWS = 100  # Up to here, a group's members are listed.
MAX_SUMMARY_ROWS = 20
MAX_FLAGGED_ROWS, MAX_DEVIATING_FEATURES = 25, 3
_NOISE_LABELS = {"noise", "outlier", "anomaly", "abnormal", "异常"}
_ANOMALY_LABELS = {*_NOISE_LABELS, "true", "yes", "y", "是"}


@dataclass
class AnalysisResult:
    """The details to display, the metrics to compare and the per-row outputs of one run."""

    details: Details = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)  # To compare settings by; the chief one first.
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    supplementary_titles: set[str] = field(default_factory=set)  # Details that the terminal only names.

    def add_estimate(self, title: str, estimate: Estimate, format_spec: str = ".1%") -> None:
        """Add `estimate` under `title`, formatted with `format_spec`, unless it is NaN."""
        value, low, high = estimate
        if pd.notna(value):
            interval = (
                f" (95% interval: {low:{format_spec}} to {high:{format_spec}})" if pd.notna(low) else ""
            )
            self.details[title] = f"{value:{format_spec}}{interval}"
            self.metrics[title.lower()] = value

    def add_details(self, details: Details) -> None:
        """Add `details`, and record the numeric ones as metrics."""
        self.details |= details
        numbers = {title.lower(): value for title, value in details.items() if isinstance(value, int | float)}
        self.metrics |= {title: value for title, value in numbers.items() if title not in self.metrics}

    def add_plugin_details(self, details: Details, input_dataset: InputDataset) -> None:
        """Add `details`, with the identifiers of `input_dataset` in each table that has row numbers."""
        self.add_details(details)
        for title, detail in details.items():
            if isinstance(detail, pd.DataFrame):
                self.details[title] = _insert_identifiers(detail, input_dataset.keys.iloc[:, 1:])
            if _is_supplementary(detail):
                self.supplementary_titles.add(title)

    def average_metrics(self, metrics_by_seed: pd.DataFrame) -> None:
        """Replace each metric by its mean in `metrics_by_seed`; add the first one's standard deviation."""
        summary = metrics_by_seed.astype(float).agg(["mean", "std", "min", "max"]).T.round(12)
        chief_metric, means = summary.index[0], {str(name): mean for name, mean in summary["mean"].items()}
        self.metrics = {
            chief_metric: means[chief_metric],
            f"{chief_metric} std": summary["std"].iloc[0],
        } | means
        self.details["Over all seeds"] = summary.rename_axis("measure").reset_index()


def evaluate_groups(
    result: Clusters | Segments, outputs: pd.DataFrame, input_dataset: InputDataset, names: Sequence[str]
) -> AnalysisResult:
    """Evaluate the groups of `result` and its `outputs` on `input_dataset`, labelled with `names`."""
    group_column = str(outputs.columns[0])
    labels = result.labels.astype("Int64").rename(group_column)
    groups = labels.value_counts().sort_index().reset_index(name="size")
    group_names = dict(enumerate(names, 1))
    analysis = AnalysisResult(
        rows=_insert_group_names(
            join_keys(input_dataset, outputs.assign(**{group_column: labels})), group_column, group_names
        )
    )
    if input_dataset.data.target is not None:
        _add_cluster_accuracy(analysis, labels, input_dataset.data.target)
    if isinstance(result, Segments) and result.loss is not None:
        analysis.add_details({"Loss": result.loss})
    if not any(
        isinstance(detail, pd.DataFrame) and group_column in detail for detail in result.details.values()
    ):
        means = input_dataset.data.numeric.groupby(labels).mean().add_prefix("mean ")
        analysis.details[f"{group_column.capitalize()}s"] = groups.join(means, on=group_column)
    analysis.add_plugin_details(result.details, input_dataset)
    analysis.metrics[f"{group_column}s"] = len(groups)
    if len(labels) <= MAX_MEMBER_ROWS and input_dataset.keys.shape[1] > 1:
        members = input_dataset.keys.iloc[:, 1].fillna("?").groupby(labels).agg(", ".join)
        analysis.details["Members"] = members.reset_index(name="members")
    for title, detail in analysis.details.items():
        if isinstance(detail, pd.DataFrame):
            analysis.details[title] = _insert_group_names(detail, group_column, group_names)
    if names and len(names) != len(groups):
        analysis.details["Note"] = f"--names gives {len(names)} names for {len(groups)} {group_column}s."
    return analysis


def evaluate_outliers(result: Outliers, outputs: pd.DataFrame, input_dataset: InputDataset) -> AnalysisResult:
    """Evaluate the flags and scores of `result` and its `outputs` on `input_dataset`."""
    if result.labels is not None:
        outputs = outputs.assign(cluster=result.labels.astype("Int64"))
    analysis, target = AnalysisResult(rows=join_keys(input_dataset, outputs)), input_dataset.data.target
    curves: Details = {}
    if target is not None:
        if (truth := _find_anomalies(target.dropna())) is not None:
            analysis.details["Counted as anomalies"] = str(truth.name)
            rates = metrics.estimate_rates(result.flagged[truth.index], truth)
            analysis.add_estimate("Detection rate", rates.recall)
            analysis.add_estimate("False-alarm rate", rates.false_alarm_rate)
            analysis.add_estimate("Precision", rates.precision)
            analysis.add_estimate("AUC", metrics.estimate_auc(result.score[truth.index], truth), ".3f")
            curves = build_curve_details({"score": (result.score[truth.index], truth)})
        if result.labels is not None and not pd.api.types.is_bool_dtype(target):
            # Rows labelled as noise belong to no cluster.
            is_noise = target.astype(str).str.casefold().isin(_NOISE_LABELS)
            if (classes := target.mask(is_noise)).nunique() > 1:
                _add_cluster_accuracy(analysis, outputs["cluster"], classes)
        by_class = result.flagged.groupby(target.rename("class")).agg(
            rows="size", flagged="sum", share="mean"
        )
        analysis.details["Flagged, by class"] = by_class.reset_index()
    analysis.add_plugin_details({"Flagged": int(result.flagged.sum()), **result.details}, input_dataset)
    analysis.add_details(curves)
    analysis.supplementary_titles.update(curves)
    top_indices = result.score[result.flagged].nlargest(MAX_FLAGGED_ROWS).index
    if len(top_indices):
        deviation_column = {"set apart by": _describe_deviations(input_dataset.data, top_indices)}
        analysis.details["The most unusual"] = (
            analysis.rows.loc[top_indices].drop(columns="flagged").assign(**deviation_column)
        )
    return analysis


def get_detail_tables(details: Details) -> dict[str, pd.DataFrame]:
    """Return the tables in `details` by title, including those of charts."""
    unwrapped = {
        title: detail.table if isinstance(detail, Chart) else detail for title, detail in details.items()
    }
    return {title: table for title, table in unwrapped.items() if isinstance(table, pd.DataFrame)}


def join_keys(input_dataset: InputDataset, outputs: pd.DataFrame) -> pd.DataFrame:
    """Return `outputs` after the line and identifier columns of `input_dataset`."""
    return input_dataset.keys.merge(outputs, left_index=True, right_index=True, suffixes=(" in the file", ""))


def _insert_identifiers(table: pd.DataFrame, identifiers: pd.DataFrame) -> pd.DataFrame:
    """Insert `identifiers` after the first column of `table`, if that is `row` and counts from 1."""
    if list(table)[:1] != ["row"] or not table.iloc[:, 0].isin(identifiers.index + 1).all():
        return table
    selected = identifiers.loc[table.iloc[:, 0] - 1].set_axis(table.index)
    return pd.concat([table.iloc[:, :1], selected, table.iloc[:, 1:]], axis=1)


def _is_supplementary(detail: Detail) -> bool:
    """Return whether `detail` is a long series: a plot's points, or a table keyed by a number."""
    if isinstance(detail, Chart):
        return detail.kind != "tree" and len(detail.table) > MAX_SUMMARY_ROWS
    return (
        isinstance(detail, pd.DataFrame)
        and len(detail) > MAX_SUMMARY_ROWS
        and detail.dtypes.iloc[0].kind == "i"
    )


def _insert_group_names(table: pd.DataFrame, group_column: str, names: dict[int, str]) -> pd.DataFrame:
    if not names or list(table).count(group_column) != 1:
        return table
    table = table.copy()
    table.insert(
        list(table).index(group_column) + 1,
        f"{group_column} name",
        table[group_column].map(names),
        allow_duplicates=True,
    )
    return table


def _add_cluster_accuracy(analysis: AnalysisResult, labels: pd.Series, target: pd.Series) -> None:
    """Add to `analysis` the purity and the adjusted Rand index of `labels` against `target`."""
    counts = build_contingency_table(labels, target)
    if len(counts):
        cells = counts.iloc[:, 1:].to_numpy()
        hits, row_count = int(cells.max(axis=1).sum()), int(cells.sum())
        analysis.add_estimate(
            "Accuracy", Estimate(hits / row_count, *metrics.compute_wilson_interval(hits, row_count))
        )
        analysis.add_details({"Adjusted Rand index": metrics.compute_adjusted_rand_index(cells)})
        analysis.details["About these measures"] = (
            "Accuracy is purity, which rises with the group count. The adjusted Rand index is 0 by chance."
        )
        analysis.details[f"Classes in each {labels.name}"] = counts


def build_contingency_table(
    row_labels: pd.Series, column_labels: pd.Series, prefix: str = ""
) -> pd.DataFrame:
    """Count the rows by `row_labels` and `column_labels`, whose column names start with `prefix`."""
    is_known = row_labels.notna() & column_labels.notna()
    counts = pd.crosstab(row_labels[is_known].to_numpy(object), column_labels[is_known].to_numpy(object))
    counts = counts.rename_axis(index=str(row_labels.name), columns=None).rename(
        columns=lambda name: f"{prefix}{name}"
    )
    return counts.reset_index(allow_duplicates=True)


def _find_anomalies(target: pd.Series) -> pd.Series | None:
    """Return a mask of the anomalies in `target`, named after its condition; None if ambiguous."""
    if pd.api.types.is_bool_dtype(target):
        return target.astype(bool)
    classes = list(target.value_counts().index)
    anomaly_classes = [name for name in classes if str(name).casefold() in _ANOMALY_LABELS]
    if not anomaly_classes and len(classes) != 2:
        return None
    anomaly_class = anomaly_classes[0] if anomaly_classes else classes[1]
    return pd.Series(target == anomaly_class, dtype=bool, name=f"{target.name} = {anomaly_class}")


def _describe_deviations(data: Dataset, rows: pd.Index) -> list[str]:
    numbers, deviation = data.numeric, data.deviation.loc[rows]
    medians = numbers.median()
    return [
        "; ".join(
            f"{name} {format_value(numbers.at[row, name])} (median: {format_value(medians[name])})"
            for name in row_deviations[row_deviations > 0].nlargest(MAX_DEVIATING_FEATURES).index
        )
        for row, row_deviations in deviation.iterrows()
    ]
