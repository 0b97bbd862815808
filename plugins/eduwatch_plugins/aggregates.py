"""The built-in aggregates that go through `register_aggregates`. A function's name is its setting's value."""

import pandas as pd

import eduwatch


def slope(rows: pd.DataFrame) -> pd.Series:
    """Return each student's least-squares change in `value` per day; missing for rows on only one day."""
    if "value" not in rows:
        raise eduwatch.Problem('aggregate = "slope" needs a column; set `column`.')
    centred = rows[["day", "value"]] - rows.groupby("student")[["day", "value"]].transform("mean")
    sums = centred.mul(centred["day"], axis=0).groupby(rows["student"]).sum()
    return sums["value"] / sums["day"].where(sums["day"] > 0)
