"""Compute flag, miss and false-alarm rates by protected group, without disclosing small groups."""

from collections.abc import Mapping
from statistics import NormalDist

import pandas as pd

from eduwatch import metrics
from eduwatch.backtest.metrics import flatten_estimates, get_interval_columns
from eduwatch.metrics import MIN_SAMPLE_SIZE
from eduwatch.report.pooling import build_group_masks

RATES = ("flag_rate", "miss_rate", "false_alarm_rate")


def compute_group_rates(
    first_flagged: Mapping[str, pd.Series], outcomes: pd.Series, protected: pd.DataFrame
) -> pd.DataFrame:
    """Return rates against `outcomes` for each origin in `first_flagged` and each group in `protected`.

    A student counts once, as ever or never flagged: daily rows would disclose the groups of the few who
    withdrew between two days. For the same reason, an origin that did not evaluate the same students as the
    others has no rows.
    """
    students = max((first_days.index for first_days in first_flagged.values()), key=len, default=pd.Index([]))
    labels, rows = outcomes.reindex(students).to_numpy(bool), []
    groups = {column: build_group_masks(values) for column, values in protected.reindex(students).items()}
    for origin, first_days in first_flagged.items():
        flagged = first_days.notna().to_numpy()
        for column in groups if first_days.index.equals(students) else ():
            for group, mask in groups[column].items():
                group_flags, positives = flagged[mask], labels[mask]
                rates = (group_flags, ~group_flags[positives], group_flags[~positives])
                estimates = flatten_estimates(
                    **dict(zip(RATES, map(metrics.estimate_proportion, rates), strict=True))
                )
                rows.append((origin, column, group, len(group_flags), positives.mean(), *estimates.values()))
    columns = ["origin", "column", "group", "students", "base_rate", *get_interval_columns(*RATES)]
    return pd.DataFrame(rows, columns=columns)


def find_significant_gaps(table: pd.DataFrame) -> pd.DataFrame:
    """Return the groups in `table` whose error rate is significantly above that of all other students.

    The critical value has a Bonferroni correction for the number of tests per origin.
    """
    positives = (table.students * table.base_rate).round()
    sizes = {"miss_rate": positives, "false_alarm_rate": table.students - positives}
    test_counts = table.groupby("origin").students.transform("size") * len(sizes)
    critical_value = test_counts.map(lambda count: NormalDist().inv_cdf(1 - 0.025 / count))
    parts = []
    for rate, size in sizes.items():
        errors = (size * table[rate]).fillna(0)
        all_errors, total_size = (
            counts.groupby([table.origin, table["column"]]).transform("sum") for counts in (errors, size)
        )
        overall, other_rate = all_errors / total_size, (all_errors - errors) / (total_size - size)
        standard_error = (overall * (1 - overall) * (1 / size + 1 / (total_size - size))) ** 0.5
        is_significant = (size >= MIN_SAMPLE_SIZE) & (
            table[rate] - other_rate > critical_value * standard_error
        )
        parts.append(
            table[["origin", "column", "group"]].assign(
                rate=rate, group_rate=table[rate], other_rate=other_rate
            )[is_significant]
        )
    return pd.concat(parts).sort_index(kind="stable")
