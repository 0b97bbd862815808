"""Line, bar and scatter charts."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from eduwatch.api.details import Chart
from eduwatch.report.labels import format_label
from eduwatch.report.localization import Localizer

# These stay apart for colour-blind readers, and shapes tell the groups apart in print.
COLOURS = ["#2b6a9b", "#d9822b", "#2f9e77", "#b5527f", "#7d6bb5", "#8a8f94", "#56b4e9", "#a08a1e"]
MARKERS = "osD^vP*"
MAX_POINTS, MAX_BARS, MAX_GROUPS = 5000, 60, 32
MAX_LEGEND_ROWS = 16
MARKER_COLOUR = "#566573"

Groups = dict[str, pd.DataFrame]


def draw_plot(chart: Chart, title: str, localizer: Localizer) -> Figure:
    """Return a figure of the line, bar or scatter `chart` with `title`."""
    table = chart.table.loc[:, ~chart.table.columns.duplicated()].reset_index(drop=True)
    names = table[chart.group].map(format_label) if chart.group else pd.Series("", table.index)
    points = pd.DataFrame({"x": table[chart.x], "y": _convert_axis_values(table[chart.y]), "group": names})
    visible_points = _limit_points(points, chart.kind)
    visible_points = visible_points.assign(
        x=visible_points["x"].map(format_label)
        if chart.kind == "bar"
        else _convert_axis_values(visible_points["x"])
    )
    groups = {str(name): rows for name, rows in visible_points.dropna().groupby("group", sort=False)}

    height = (
        max(1.6, 0.9 + (0.14 if chart.group else 0.24) * len(visible_points)) if chart.kind == "bar" else 3.4
    )
    figure = Figure(figsize=(7, height), layout="constrained")
    axes = figure.add_subplot()
    handles = {"line": _draw_lines, "bar": _draw_bars, "scatter": _draw_scatter}[chart.kind](axes, groups)
    x_label, y_label = (chart.y, chart.x) if chart.kind == "bar" else (chart.x, chart.y)
    axes.set(
        xlabel=format_label(x_label),
        ylabel=format_label(y_label, int(height * 13)),
        title=format_label(title, 80),
    )
    if len(visible_points) < len(points):
        axes.set_title(
            localizer.translate(f"{len(visible_points):,} of {len(points):,} rows", "page"), loc="right"
        )
    legend_entries = list(zip(groups, handles, strict=True)) if chart.group else []
    for label, x_values in chart.markers.items():
        lines = [axes.axvline(x, color=MARKER_COLOUR, linestyle="--", linewidth=1) for x in x_values]
        legend_entries += [(label, line) for line in lines[:1]]
    if legend_entries:
        _draw_legend(figure, legend_entries)
    return figure


def _draw_legend(figure: Figure, entries: list[tuple[str, Any]]) -> None:
    labels, handles = zip(*entries, strict=True)
    column_count = -(-len(entries) // MAX_LEGEND_ROWS)
    legend = figure.legend(handles, ["-"] * len(entries), loc="outside right upper", ncols=column_count)
    # Set afterwards, as matplotlib hides a label that begins with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(format_label(label, 24))


def _limit_points(points: pd.DataFrame, kind: str) -> pd.DataFrame:
    points = points[points["group"].isin(points["group"].unique()[:MAX_GROUPS])]
    return points.head(MAX_BARS) if kind == "bar" else points.iloc[:: -(-len(points) // MAX_POINTS) or 1]


def _convert_axis_values(values: pd.Series) -> pd.Series:
    """Convert `values` to numbers, dates or else labels. Dates decoded from JSON arrive as text."""
    if pd.api.types.is_numeric_dtype(values):
        return values.astype(float).where(np.isfinite)
    texts = values.dropna().astype(str)
    if len(texts) and texts.str.match(r"\d{4}-\d\d-\d\d").all():
        return pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).reindex(values.index)
    numbers = pd.to_numeric(values.astype(object), errors="coerce").astype(float)
    return numbers.where(np.isfinite) if numbers.count() == len(texts) else values.map(format_label, "ignore")


def _draw_lines(axes: Axes, groups: Groups) -> list[Any]:
    handles = []
    for rows, colour, marker in zip(groups.values(), cycle(COLOURS), cycle(MARKERS)):
        shape = marker if len(rows) <= 40 else ""
        handles += axes.plot(rows["x"], rows["y"], color=colour, marker=shape, markersize=4, linewidth=1.6)
    _configure_axes(axes, groups)
    return handles


def _draw_scatter(axes: Axes, groups: Groups) -> list[Any]:
    """Draw `groups` on `axes`; smaller groups get larger markers and a higher z-order."""
    handles = []
    for rows, colour, marker in zip(groups.values(), cycle(COLOURS), cycle(MARKERS)):
        is_small = len(rows) <= 30
        marker_style: dict[str, Any] = {
            "markersize": 6 if is_small else 3.5,
            "alpha": 1 if is_small else 0.6,
            "mew": 0,
        }
        handles += axes.plot(
            rows["x"], rows["y"], marker, color=colour, zorder=2 + 1 / len(rows), **marker_style
        )
    _configure_axes(axes, groups)
    return handles


def _configure_axes(axes: Axes, groups: Groups) -> None:
    axes.grid(axis="y")
    x_values = pd.concat([rows["x"] for rows in groups.values()] or [pd.Series(dtype=float)])
    if pd.api.types.is_string_dtype(x_values):
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        axes.tick_params(axis="x", labelrotation=20)
    elif pd.api.types.is_float_dtype(x_values) and (x_values % 1 == 0).all():
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_bars(axes: Axes, groups: Groups) -> list[Any]:
    """Draw `groups` on `axes` as horizontal bars, so that long labels are legible."""
    names = list(pd.concat(groups.values()).sort_index()["x"].unique()) if groups else []
    thickness = 0.75 / max(len(groups), 1)
    handles = []
    for group_index, (rows, colour) in enumerate(zip(groups.values(), cycle(COLOURS))):
        y_coordinates = rows["x"].map(names.index) + (group_index - (len(groups) - 1) / 2) * thickness
        handles.append(axes.barh(y_coordinates, rows["y"], thickness, color=colour))
    axes.set_yticks(range(len(names)), [format_label(name, 44) for name in names])
    axes.invert_yaxis()
    axes.grid(axis="x")
    return handles
