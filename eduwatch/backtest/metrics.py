"""Compare flags with outcomes. Proportions and AUCs have 95% confidence intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd

from eduwatch import metrics
from eduwatch.api.kinds import KINDS
from eduwatch.backtest.point_in_time import OriginFlags
from eduwatch.metrics import MIN_SAMPLE_SIZE, NAN, Estimate


def flatten_estimates(**estimates: Estimate) -> dict[str, float]:
    """Convert `estimates` to table columns: all values first, then the bounds of their intervals."""
    values = {name: estimate.value for name, estimate in estimates.items()}
    return values | {
        f"{name}_{bound}": getattr(estimate, bound)
        for name, estimate in estimates.items()
        for bound in ("low", "high")
    }


def get_interval_columns(*names: str) -> list[str]:
    """Return the column names that `flatten_estimates` produces for `names`."""
    return list(flatten_estimates(**dict.fromkeys(names, Estimate(NAN, NAN, NAN))))


def build_accuracy_table(flags: Sequence[OriginFlags]) -> pd.DataFrame:
    """Return precision, recall, false-alarm rate and AUC for each element of `flags`."""
    rows = []
    for origin_flags in flags:
        students, has_students = origin_flags.students, len(origin_flags.students) > 0
        rates = metrics.estimate_rates(students.flagged, students.outcome)
        rows.append(
            {
                "origin": origin_flags.origin,
                "day": origin_flags.day,
                "flagged": students.flagged.sum() if has_students else None,
                **flatten_estimates(
                    **rates._asdict(), auc=metrics.estimate_auc(students.score, students.outcome)
                ),
                "students": len(students) if has_students else None,
                "base_rate": metrics.estimate_proportion(students.outcome).value,
                "role": origin_flags.role,
                "status": origin_flags.status,
            }
        )
    return pd.DataFrame(rows)


def _count_minority_class(students: pd.DataFrame) -> int:
    return int(min(students.outcome.sum(), len(students) - students.outcome.sum()))


def build_shadow_table(flags: Sequence[OriginFlags], baselines: Mapping[str, str]) -> pd.DataFrame:
    """Compare each shadow model in `flags` with each live model, or with live rules if there is none.

    `baselines` maps a shadow model to another one, with which it is also compared.
    """
    evaluated = [origin_flags for origin_flags in flags if len(origin_flags.students)]
    shadow = [
        origin_flags
        for origin_flags in evaluated
        if origin_flags.role == "shadow" and origin_flags.kind != "rule"
    ]
    live = [origin_flags for origin_flags in evaluated if origin_flags.role == "live"]
    live = [origin_flags for origin_flags in live if origin_flags.kind != "rule"] or live
    rows = [
        _compare_origins(shadow_flags, live_flags)
        for shadow_flags, live_flags in product(shadow, [*live, *shadow])
        if shadow_flags.day == live_flags.day
        and (live_flags.role == "live" or live_flags.origin == baselines.get(shadow_flags.origin))
    ]
    columns = ["shadow", "live", "day", "shadow_auc", "live_auc", *get_interval_columns("difference")]
    return pd.DataFrame(rows, columns=[*columns, "shadow_precision", "live_precision", "verdict"])


def _compare_origins(shadow: OriginFlags, live: OriginFlags) -> dict[str, Any]:
    # A model's own outcome may be known for fewer students.
    shadow_students, live_students = shadow.students.align(live.students, join="inner", axis=0)
    shadow, live = replace(shadow, students=shadow_students), replace(live, students=live_students)
    labels = shadow.students.outcome
    difference = metrics.estimate_auc_difference(shadow.students.score, live.students.score, labels)
    verdict = "better" if difference.low > 0 else "worse" if difference.high < 0 else "within chance"
    if _count_minority_class(shadow.students) < MIN_SAMPLE_SIZE:
        difference, verdict = Estimate(difference.value, NAN, NAN), "too few students"
    row = {"day": shadow.day, **flatten_estimates(difference=difference), "verdict": verdict}
    for side, origin_flags in (("shadow", shadow), ("live", live)):
        row[side] = origin_flags.origin
        row[f"{side}_auc"] = metrics.compute_auc(origin_flags.students.score, labels)
        row[f"{side}_precision"] = metrics.estimate_proportion(labels[origin_flags.students.flagged]).value
    return row


def build_calibration_table(flags: Sequence[OriginFlags]) -> pd.DataFrame:
    """Return predicted and observed rates by supervised model in `flags`, day and probability decile."""
    rows = [
        (origin_flags.origin, origin_flags.day, *decile)
        for origin_flags in flags
        if (kind := KINDS.get(origin_flags.kind or "")) and kind.is_supervised and len(origin_flags.students)
        for decile in metrics.compute_calibration(
            origin_flags.students.score, origin_flags.students.outcome
        ).itertuples(index=False)
    ]
    return pd.DataFrame(
        rows, columns=["origin", "day", "students", "predicted", *get_interval_columns("observed")]
    )


def pool_calibration(calibration: pd.DataFrame) -> pd.DataFrame:
    """Pool `calibration` over days. It has no intervals, because a student counts once per day."""
    totals = calibration[["predicted", "observed"]].mul(calibration.students, axis=0)
    decile = (calibration.predicted * 10).clip(upper=9).astype(int).rename("tenth")
    sums = totals.assign(students=calibration.students).groupby([calibration.origin, decile]).sum()
    means = sums.assign(predicted=sums.predicted / sums.students, observed=sums.observed / sums.students)
    return means.loc[list(calibration.origin.unique())].reset_index()


def build_lead_time_table(first_flagged: Mapping[str, pd.Series], withdrawal_days: pd.Series) -> pd.DataFrame:
    """Return, by origin in `first_flagged`, the students flagged before `withdrawal_days` and how early."""
    rows = []
    for origin, first_days in first_flagged.items():
        withdrawn = first_days[first_days.index.isin(withdrawal_days.index)]
        lead_times = (withdrawal_days.reindex(withdrawn.index) - withdrawn).dropna()
        share = flatten_estimates(share=metrics.estimate_proportion(withdrawn.notna()))
        rows.append(
            (
                origin,
                len(withdrawn),
                len(lead_times),
                *lead_times.quantile([0.5, 0.25, 0.75]),
                *share.values(),
            )
        )
    days = ["days_before", "days_before_lower_quartile", "days_before_upper_quartile"]
    return pd.DataFrame(rows, columns=["origin", "left", "flagged", *days, *get_interval_columns("share")])
