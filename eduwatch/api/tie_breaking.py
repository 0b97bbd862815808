"""Break ties between students with equal probability, using readable conditions on their features."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from eduwatch.api.dataset import Dataset
from eduwatch.api.tree import categories
from eduwatch.conditions import literal, quote_name

MAX_EXTRA_CONDITIONS = 3
MAX_CATEGORIES = 50


@dataclass(frozen=True, eq=False)
class _RiskFeature:
    """A feature oriented so that higher means more risk. `weight` reflects its correlation with the model."""

    name: str
    risk: np.ndarray
    weight: float
    sign: float = 1.0
    values: tuple[object, ...] = ()

    def format_threshold(self, risk: float) -> str:
        if self.values:
            return f"{self.name} IN ({', '.join(map(literal, self.values[int(risk) :]))})"
        return f"{self.name} {'>=' if self.sign > 0 else '<='} {literal(risk * self.sign)}"


def break_tie(
    data: Dataset, probability: np.ndarray, tied: np.ndarray, limit: int, require_selection: bool
) -> list[str]:
    """Return conditions that together select at most `limit` of the `tied` rows, highest risk first.

    `tied` is a mask over `data`, and `probability` is the model's output for all rows. Indistinguishable rows
    are selected together. With `require_selection`, the highest-risk group is selected even if it exceeds
    `limit`. An empty condition selects all tied rows.
    """
    if not limit:
        return []
    features = [_build_risk_feature(data, name, probability, tied) for name in data.frame.columns]
    features = [feature for feature in features if len(feature.values) <= MAX_CATEGORIES]
    combined_ranks = sum(
        (feature.weight * _compute_ranks(feature.risk) for feature in features), np.zeros(tied.sum())
    )
    row_indices, path, conditions = np.arange(tied.sum()), list[str](), list[str]()
    while limit and len(path) < MAX_EXTRA_CONDITIONS:
        candidates = [feature for feature in features if len(np.unique(feature.risk[row_indices])) > 1]
        if not candidates:
            break
        feature = max(
            candidates,
            key=lambda feature: _score_feature(feature.risk[row_indices], combined_ranks[row_indices], limit),
        )
        risk = feature.risk[row_indices]
        cutoff = np.sort(risk)[-limit - 1]
        if len(above := risk[risk > cutoff]):
            conditions.append(" AND ".join([*path, feature.format_threshold(above.min())]))
        # The rows at the cutoff exceed the limit; the next feature selects among them.
        path += [feature.format_threshold(cutoff)] if np.isfinite(cutoff) else [f"{feature.name} IS MISSING"]
        row_indices, limit = row_indices[risk == cutoff], limit - len(above)
    return [" AND ".join(path)] if require_selection and not conditions else conditions


def _build_risk_feature(data: Dataset, name: str, probability: np.ndarray, tied: np.ndarray) -> _RiskFeature:
    column, values = data.frame[name], tuple[object, ...]()
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy(float, na_value=np.nan)
    else:
        # Order the categories by mean predicted probability.
        codes, category_values = categories(column)
        means = pd.Series(probability).groupby(codes).mean().drop(-1, errors="ignore")
        order = means.sort_values(kind="stable").index
        values = tuple(category_values[code] for code in order)
        numbers = np.where(codes < 0, np.nan, order.get_indexer(pd.Index(codes)))
    is_finite = np.isfinite(numbers)
    correlation = _compute_correlation(numbers[is_finite], probability[is_finite])
    concern = None if values else data.concern.get(name)
    sign = -1.0 if concern == "low" or (concern is None and correlation < 0) else 1.0
    # A feature with a `concern` has a small weight even if the model ignores it.
    weight = max(sign * correlation, 0.0) ** 2 + (0.01 if concern else 0.0)
    risk = np.nan_to_num(sign * numbers[tied], nan=-np.inf, neginf=np.finfo(float).min)
    return _RiskFeature(quote_name(str(name)), risk, weight, sign, values)


def _compute_correlation(numbers: np.ndarray, probability: np.ndarray) -> float:
    if len(numbers) < 2 or not np.ptp(probability) or numbers.min() == numbers.max():
        return 0.0
    return float(np.corrcoef(numbers / np.abs(numbers).max(), probability)[0, 1])


def _compute_ranks(risk: np.ndarray) -> np.ndarray:
    """Return the percentile rank of each of `risk`, from 0 to 1. Equal values share their mean rank."""
    ordered = np.sort(risk)
    return np.asarray((ordered.searchsorted(risk) + ordered.searchsorted(risk, "right") + 1) / 2 / len(risk))


def _score_feature(risk: np.ndarray, combined_ranks: np.ndarray, limit: int) -> float:
    """Sum `combined_ranks` over the top `limit` rows by `risk`; rows at the cutoff count as their mean."""
    cutoff = np.sort(risk)[-limit - 1]
    above = risk > cutoff
    return float(combined_ranks[above].sum() + (limit - above.sum()) * combined_ranks[risk == cutoff].mean())
