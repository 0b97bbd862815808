"""ROC and precision-recall charts of one or more rankings."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eduwatch.api.details import Chart, Details

MAX_THRESHOLDS, INTERPOLATION_POINTS = 100, 50
BASELINE_NAME = "chance"

# By curve name: the score of each row, and whether that row is a positive.
Rankings = Mapping[str, tuple[ArrayLike, ArrayLike]]


def build_curve_details(rankings: Rankings) -> Details:
    """Return both charts of `rankings` by title, omitting a ranking without positives or negatives."""
    defined = {name: pair for name, pair in rankings.items() if 0 < np.sum(pair[1]) < np.size(pair[1])}
    if not defined:
        return {}
    return {
        "ROC curve": build_roc_chart(defined),
        "Precision-recall curve": build_precision_recall_chart(defined),
    }


def build_roc_chart(rankings: Rankings) -> Chart:
    """Chart recall against the false-alarm rate for each of `rankings`, and the diagonal."""
    x, y = "false-alarm rate", "recall"
    baseline = pd.DataFrame({"curve": BASELINE_NAME, x: [0.0, 1.0], y: [0.0, 1.0]})
    table = pd.concat([_compute_curves(rankings)[["curve", x, y]], baseline], ignore_index=True)
    return Chart(table, "line", x, y, group="curve")


def build_precision_recall_chart(rankings: Rankings) -> Chart:
    """Chart precision against recall for each of `rankings`, and the base rate if they share one."""
    x, y = "recall", "precision"
    table = _compute_curves(rankings)[["curve", x, y]].dropna()
    base_rates = table.groupby("curve")[y].last().unique()
    if len(base_rates) == 1:
        table = pd.concat([table, pd.DataFrame({"curve": BASELINE_NAME, x: [0.0, 1.0], y: base_rates[0]})])
    return Chart(table.reset_index(drop=True), "line", x, y, group="curve")


def _compute_curves(rankings: Rankings) -> pd.DataFrame:
    return pd.concat(_compute_curve(*pair).assign(curve=name) for name, pair in rankings.items())


def _compute_curve(score: ArrayLike, truth: ArrayLike) -> pd.DataFrame:
    """Tabulate the rates of `truth` as the threshold on `score` falls. A missing score ranks lowest.

    Among tied scores, the true positives are interpolated: a straight line would overstate precision.
    """
    scores = pd.Series(np.asarray(score, dtype=float)).fillna(-np.inf)
    ties = pd.Series(np.asarray(truth, dtype=bool)).groupby(-scores).agg(["size", "sum"])
    row_counts, hit_counts = (np.append(0, ties[name].cumsum()) for name in ("size", "sum"))
    threshold_indices = np.linspace(0, len(ties), MAX_THRESHOLDS + 1).round().astype(int)
    flagged = np.union1d(
        row_counts[threshold_indices], np.linspace(1, len(scores), INTERPOLATION_POINTS).round()
    )
    hits = np.interp(flagged, row_counts, hit_counts)
    return pd.DataFrame(
        {
            "false-alarm rate": (flagged - hits) / (len(scores) - hit_counts[-1]),
            "recall": hits / hit_counts[-1],
            "precision": hits / np.where(flagged > 0, flagged, np.nan),
        }
    )
