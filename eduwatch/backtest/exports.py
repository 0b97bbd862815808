"""Build the backtest tables that have a row per student and day. They are pseudonymous, and logged."""

import hmac
from collections.abc import Sequence

import pandas as pd

from eduwatch.backtest.context import BacktestContext
from eduwatch.backtest.point_in_time import OriginFlags
from eduwatch.delivery.signed_links import get_signing_key
from eduwatch.models.execution import CohortSnapshot
from eduwatch.store import audit_log

PSEUDONYM_LENGTH = 16
_KEY_COLUMNS = ["student", "cohort", "day"]


def export_predictions(context: BacktestContext, flags: Sequence[OriginFlags]) -> pd.DataFrame:
    """Return the score and outcome of each student in each of `flags`."""
    parts = [
        origin_flags.students.assign(day=origin_flags.day, origin=origin_flags.origin)
        for origin_flags in flags
        if len(origin_flags.students)
    ]
    return _export_table(context, "predictions", parts, ["origin", "score", "outcome"])


def export_features(context: BacktestContext, snapshots: Sequence[CohortSnapshot]) -> pd.DataFrame:
    """Return the features and outcome of each student with a known outcome in each of `snapshots`."""
    # No feature's name contains a dot, so the prefix cannot collide.
    names = [f"feature.{name}" if name in ("day", "outcome") else name for name in snapshots[0].data.frame]
    parts = [
        snapshot.data.frame.set_axis(names, axis=1)
        .join(context.outcomes, how="inner")
        .assign(day=context.to_term_day(snapshot.as_of))
        for snapshot in snapshots
    ]
    return _export_table(context, "features", parts, [*map(str, names), "outcome"])


def _export_table(
    context: BacktestContext, name: str, parts: Sequence[pd.DataFrame], columns: list[str]
) -> pd.DataFrame:
    """Concatenate `parts`, replace their index of student ids with pseudonyms, and log the table `name`."""
    table = pd.concat(parts) if parts else pd.DataFrame(columns=["day", *columns])
    key = hmac.digest(get_signing_key(context.workspace.directory).encode(), b"pseudonym", "sha256")
    pseudonyms = {
        student: hmac.digest(key, student.encode(), "sha256").hex()[:PSEUDONYM_LENGTH]
        for student in table.index.unique()
    }
    # The prefix stops a spreadsheet from reading a pseudonym such as 12e45 as a number.
    table = table.assign(
        student=[f"s{pseudonyms[student]}" for student in table.index], cohort=context.cohort
    )
    detail = {
        "table": name,
        "cohort": context.cohort,
        "days": sorted(set(table["day"].tolist())),
        "students": len(pseudonyms),
    }
    audit_log.append_entry(context.workspace.store, "export", detail)
    # The roster's order would identify students.
    return table.reset_index(drop=True).sort_values(_KEY_COLUMNS)[[*_KEY_COLUMNS, *columns]]
