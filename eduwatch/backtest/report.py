"""Format backtest tables as report sections, for the terminal and for HTML."""

import json
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version

import pandas as pd

from eduwatch.api.details import Chart, Details
from eduwatch.api.kinds import KINDS
from eduwatch.backtest import fairness, metrics
from eduwatch.backtest.context import BacktestContext
from eduwatch.backtest.point_in_time import ALL_LIVE, OriginFlags
from eduwatch.backtest.simulation import Simulation
from eduwatch.metrics import MIN_SAMPLE_SIZE
from eduwatch.models.execution import CohortSnapshot
from eduwatch.report.curves import build_curve_details
from eduwatch.report.pooling import MIN_GROUP_SIZE

Tables = Mapping[str, pd.DataFrame]
Sections = dict[str, Details]

_RATE_TITLES = {"flag_rate": "Flagged", "miss_rate": "Missed", "false_alarm_rate": "False alarms"}
_REPORTED_SETTINGS = {"features", "outcome", "share", "initial_share", "ramp_up", "relative"}
_ROLE_SUFFIXES = {"live": "", "shadow": " (shadow)", "grouping": " (group 1)"}


def build_point_in_time_report(
    context: BacktestContext,
    snapshots: Sequence[CohortSnapshot],
    flags: Sequence[OriginFlags],
    tables: Tables,
    *,
    in_full: bool,
) -> Sections:
    """Format `tables` and `flags` of `snapshots`. `in_full` adds charts and each origin's rates by group."""
    return _drop_empty_sections(
        {
            "The cohort": _build_cohort_section(context, snapshots),
            "Models and rules": _build_accuracy_section(context, tables["accuracy"], in_full),
            **(_build_curve_section(flags) if in_full else {}),
            "Shadow models": _build_shadow_section(tables["shadows"]),
            "Calibration": _build_calibration_section(context, tables["calibration"], in_full),
            "Warning before leaving": _build_lead_time_section(
                tables["warning"], "flagged on one of these days"
            ),
            "Fairness": _build_fairness_section(
                context, tables["fairness"], "flagged on any of these days", in_full
            ),
        }
    )


def build_simulation_report(
    context: BacktestContext, simulation: Simulation, tables: Tables, *, in_full: bool
) -> Sections:
    """Format `tables` for `simulation`. `in_full` adds charts and every origin's rates by group."""
    sections = {"The term": _build_term_section(context, simulation, tables["weeks"])}
    if len(simulation.notifications):
        sections |= {
            "Origins": _build_origins_section(context, simulation, tables["origins"]),
            "Week by week": _build_weeks_section(tables["weeks"], in_full),
            "Counsellors": _build_counsellors_section(context, simulation, tables["counsellors"]),
            "Warning before leaving": _build_lead_time_section(tables["warning"], "named in a digest"),
            "Fairness": _build_fairness_section(context, tables["fairness"], "named in any digest", in_full),
        }
    return _drop_empty_sections(sections)


def build_provenance_section(contexts: Sequence[BacktestContext]) -> Details:
    """Return the versions, and the effective parameters and seed of each model in `contexts`."""
    details: Details = {"eduwatch": version("eduwatch")}
    runs = [run for context in contexts for run in context.last_runs.values()]
    for run in sorted(runs, key=lambda run: run.job is not None):
        model = contexts[0].workspace.settings.models[run.model]
        settings = model.model_dump(mode="json", include=_REPORTED_SETTINGS, exclude_defaults=True)
        plugin = f"{run.plugin} {run.job.algorithm.version}" if run.job else f"{run.plugin}, not started"
        parts = [plugin, _format_values(run.job_result.params), _format_values(settings)]
        details[f"The model '{run.model}'"] = "; ".join(filter(None, parts))
    return details


def _format_values(values: Mapping[str, object]) -> str:
    return ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items())


def _build_curve_section(flags: Sequence[OriginFlags]) -> Sections:
    """Chart the models in `flags` that rank students, on the last day."""
    day = max(origin_flags.day for origin_flags in flags)
    rankings = {
        origin_flags.origin: (origin_flags.students.score, origin_flags.students.outcome)
        for origin_flags in flags
        if origin_flags.day == day and (kind := KINDS.get(origin_flags.kind or "")) and kind.can_alert
    }
    return {f"Curves on day {day}": build_curve_details(rankings)}


def _build_cohort_section(context: BacktestContext, snapshots: Sequence[CohortSnapshot]) -> Details:
    details: Details = {"Term": _format_term_dates(context)}
    for snapshot in snapshots:
        known_outcomes = context.outcomes.reindex(snapshot.data.frame.index).dropna()
        summary = f"{len(known_outcomes):,} current students, of whom {known_outcomes.mean():.0%}"
        summary += f" {_get_outcome_label(context)} (the base rate)."
        if unknown_count := len(snapshot.data.frame) - len(known_outcomes):
            summary += f" Left out, with no known outcome: {unknown_count:,} more."
        if any(run.has_probability for run in snapshot.runs.values()) and snapshot.training_data:
            summary += f" Learners had {len(snapshot.training_data[1]):,} earlier students."
        details[f"Day {context.to_term_day(snapshot.as_of)}"] = summary
    return details


def _build_accuracy_section(context: BacktestContext, table: pd.DataFrame, in_full: bool) -> Details:
    columns = {
        "Origin": table.origin + table.role.map(_ROLE_SUFFIXES),
        "Day": table.day,
        "Flagged": table.flagged,
        "Precision": _format_with_intervals(table, "precision"),
        "Recall": _format_with_intervals(table, "recall"),
        "False alarms": _format_with_intervals(table, "false_alarm_rate"),
        "AUC": _format_with_intervals(table, "auc", ".3f"),
    }
    if (table.status != "ok").any():
        columns["Status"] = table.status
    details: Details = {
        "Precision": f"of those flagged, the share who {_get_outcome_label(context)}",
        "Recall": f"of those who {_get_outcome_label(context)}, the share flagged",
        "False alarms": "of the others, the share flagged",
        "AUC": "how well it ranks all students: 0.5 is chance, 1 is perfect",
    }
    if (table.role == "grouping").any():
        details["Group 1"] = "clusters and bands raise no alerts, so their most worrying one is judged"
    details["Day by day, with 95% intervals"] = pd.DataFrame(columns)
    if in_full and table.day.nunique() > 1 and table.auc.notna().any():
        points = table[["origin", "day", "auc"]].set_axis(["Origin", "Day of term", "AUC"], axis=1)
        details["AUC through the term"] = Chart(points, "line", "Day of term", "AUC", "Origin")
    return details


def _build_shadow_section(table: pd.DataFrame) -> Details:
    if table.empty:
        return {}
    columns = {
        "Shadow": table.shadow,
        "Against": table.live,
        "Day": table.day,
        "Difference in AUC": _format_with_intervals(table, "difference", "+.3f", " to "),
        "Verdict": table.verdict,
        "Precision": table.shadow_precision.map(_format_percent),
        "The other's precision": table.live_precision.map(_format_percent),
    }
    return {
        "Better or worse": "by more than chance, which alone gives such a verdict in one row out of twenty",
        "On the same students": pd.DataFrame(columns),
    }


def _build_calibration_section(context: BacktestContext, table: pd.DataFrame, in_full: bool) -> Details:
    if table.empty:
        return {}
    pooled, details = metrics.pool_calibration(table), Details()
    for origin, rows in pooled.groupby("origin", sort=False):
        error, size = (rows.predicted - rows.observed) * rows.students, rows.students.sum()
        details[f"The model '{origin}'"] = (
            f"its probabilities are off by {100 * error.abs().sum() / size:.1f} percentage points, and"
            f" {100 * abs(error.sum()) / size:.1f} too {'high' if error.sum() > 0 else 'low'} overall"
        )
    cells = [
        f"{share:.0%} of {count:,}" for share, count in zip(pooled.observed, pooled.students, strict=True)
    ]
    grid = pooled.assign(cell=cells).pivot(index="tenth", columns="origin", values="cell")
    grid.index = pd.Index([f"{10 * decile}-{10 * decile + 10}%" for decile in grid.index], name="Probability")
    details[f"How many {_get_outcome_label(context)}, over all these days"] = grid[pooled.origin.unique()]
    if in_full:
        ideal = pd.DataFrame({"origin": "(ideal)", "predicted": [0.0, 1.0], "observed": [0.0, 1.0]})
        points = pd.concat([pooled, ideal])[list(ideal)].set_axis(["Model", "Predicted", "Observed"], axis=1)
        details["Predicted and observed"] = Chart(points, "line", "Predicted", "Observed", "Model")
    return details


def _build_term_section(context: BacktestContext, simulation: Simulation, weeks: pd.DataFrame) -> Details:
    days, last_week, label = simulation.days, weeks.tail(1), _get_outcome_label(context)
    notified, known_outcomes = simulation.notified_students, simulation.outcomes.dropna()
    details: Details = {
        "Term": _format_term_dates(context),
        "Cycles": f"{len(days)}, from day {days[0]} to day {days[-1]}",
        "Students": (
            f"{len(simulation.outcomes):,}, of whom {_format_percent(known_outcomes.mean())} {label}"
            " (the base rate)"
        ),
        "Ever named": f"{len(notified):,}, or {_format_percent(last_week.share.iloc[0])} of them",
    }
    if unknown_count := len(simulation.outcomes) - len(known_outcomes):
        details["With no known outcome"] = f"{unknown_count:,}, who count in no precision or recall"
    if len(notified):
        true_positives = known_outcomes[known_outcomes.index.isin(notified)].sum()
        details["Precision"] = (
            f"{true_positives:,} of the named {label}: {_format_with_intervals(last_week, 'precision')[0]}"
        )
        details["Recall"] = (
            f"of all who {label}, {_format_with_intervals(last_week, 'recall')[0] or 'none'} were named"
        )
    return details


def _build_origins_section(context: BacktestContext, simulation: Simulation, table: pd.DataFrame) -> Details:
    base_rate, details = _format_percent(simulation.outcomes.mean()), Details()
    for row in table[table.weak].to_dict("records"):
        count, precision = row["named"], row["precision"]
        if row["added_precision"] < precision and row["added"] >= MIN_SAMPLE_SIZE:
            count, precision = row["added"], row["added_precision"]
        details[f"Look again at '{row['origin']}'"] = (
            f"it adds many names and little precision. Of {count:,} students that it"
            f"{' alone' * (count == row['added'])} named, {_format_percent(precision)}"
            f" {_get_outcome_label(context)}, against {base_rate} of all students."
            " Make it stricter, or remove it."
        )
    columns = {
        "Origin": table.origin,
        "Named": table.named,
        "Precision": _format_with_intervals(table, "precision"),
        "By it alone": table.added,
        "Their precision": _format_with_intervals(table, "added_precision"),
        "Precision without them": _format_with_intervals(table, "precision_without"),
    }
    return details | {"What each adds, with 95% intervals": pd.DataFrame(columns)}


def _build_weeks_section(weeks: pd.DataFrame, in_full: bool) -> Details:
    columns = {
        "Week": weeks.week,
        "Named": weeks.named,
        "Most for a counsellor": weeks.most_for_a_counsellor,
        "Waiting": weeks.waiting,
        "Ever named": weeks.share.map(_format_percent),
        "Precision so far": _format_with_intervals(weeks, "precision"),
        "Recall so far": _format_with_intervals(weeks, "recall"),
    }
    details: Details = {}
    if in_full:
        shares = {"Ever named": weeks.share, "Precision": weeks.precision, "Recall": weeks.recall}
        wide = (100 * pd.DataFrame(shares)).round(1).assign(Week=weeks.week)
        points = wide.melt("Week", var_name="So far", value_name="Percent")
        details["Through the term"] = Chart(points, "line", "Week", "Percent", "So far")
    return details | {"Students named": pd.DataFrame(columns)}


def _build_counsellors_section(
    context: BacktestContext, simulation: Simulation, table: pd.DataFrame
) -> Details:
    student_outcomes = (
        simulation.notifications.drop_duplicates(["counsellor", "student"]).groupby("counsellor").outcome
    )
    columns = {
        "Students": student_outcomes.size(),
        _get_outcome_label(context).capitalize(): student_outcomes.sum(),
        "Named, week by week": table.groupby("counsellor").named.agg(
            lambda notified: " ".join(map(str, notified))
        ),
    }
    title = "A student whose alerts resolve and come back is named again"
    return {title: pd.DataFrame(columns).rename_axis("Counsellor")}


def _build_lead_time_section(table: pd.DataFrame, event_description: str) -> Details:
    """Format the lead-time `table`. `event_description` says what counts as a warning."""
    if not table.left.any():
        return {}
    quartiles = zip(table.days_before_lower_quartile, table.days_before_upper_quartile, strict=True)
    columns = {
        "Origin": table.origin,
        "Left later": table.left,
        "Warned of": _format_with_intervals(table, "share"),
        "Days before (median)": table.days_before.round(),
        "Middle half": ["" if pd.isna(low) else f"{low:.0f}-{high:.0f}" for low, high in quartiles],
    }
    return {f"Students who left, and when they were first {event_description}": pd.DataFrame(columns)}


def _build_fairness_section(
    context: BacktestContext, table: pd.DataFrame, flag_description: str, in_full: bool
) -> Details:
    """Format the fairness `table`: every origin if `in_full`, otherwise only the first."""
    if context.protected.columns.empty:
        return {}
    details: Details = {
        "Flagged": f"{flag_description}; missed is never flagged, of those who {_get_outcome_label(context)}",
        "Small groups": f"those under {MIN_GROUP_SIZE} are pooled, so that none can be worked out",
    }
    if hidden := [column for column in context.protected if column not in set(table["column"])]:
        details["Too small to show"] = ", ".join(map(str, hidden))
    for origin, rows in table.groupby("origin", sort=False):
        if in_full or origin == table.origin.iloc[0]:
            columns = {"Column": rows["column"], "Group": rows.group, "Students": rows.students}
            columns["Base rate"] = rows.base_rate.map(_format_percent)
            rates = {title: _format_with_intervals(rows, rate) for rate, title in _RATE_TITLES.items()}
            origin_label = "all live origins together" if origin == ALL_LIVE else f"'{origin}'"
            details[f"By group, for {origin_label}"] = pd.DataFrame(columns).assign(**rates)
        if origin == table.origin.iloc[0] and len(gaps := fairness.find_significant_gaps(table)):
            details["Gaps too wide for chance"] = _format_gaps(gaps)
    return details


def _format_gaps(gaps: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Origin": gaps.origin,
        "Column": gaps["column"],
        "Group": gaps.group,
        "Error": gaps.rate.map(_RATE_TITLES),
        "For them": gaps.group_rate.map(_format_percent),
        "For the others": gaps.other_rate.map(_format_percent),
    }
    return pd.DataFrame(columns)


def _format_term_dates(context: BacktestContext) -> str:
    """Format the first and last dates of the term of `context`."""
    return f"{context.starts} (day 0) to {context.ends} (day {context.last_term_day})"


def _get_outcome_label(context: BacktestContext) -> str:
    """Return the outcome's `label` from the settings of `context`, or a generic one."""
    outcome = context.workspace.settings.outcome
    return (outcome and outcome.label) or "had the outcome"


def _format_percent(share: float) -> str:
    """Format `share` as a whole percentage, or as "" if it is missing."""
    return "" if pd.isna(share) else f"{share:.0%}"


def _format_with_intervals(
    table: pd.DataFrame, name: str, format_spec: str = ".0%", separator: str = "-"
) -> list[str]:
    """Format the column `name` of `table` with its intervals, like 85% (79-90%)."""

    def format_cell(value: float, low: float, high: float) -> str:
        interval = (
            ""
            if pd.isna(low)
            else f" ({format(low, format_spec).rstrip('%')}{separator}{high:{format_spec}})"
        )
        return "" if pd.isna(value) else f"{value:{format_spec}}{interval}"

    return list(map(format_cell, table[name], table[f"{name}_low"], table[f"{name}_high"]))


def format_dated_messages(messages: Mapping[str, Sequence[int]]) -> list[str]:
    """Prefix each of `messages` with the term days that it applies to."""
    return [f"{_format_days(days)}: {message}" if days else message for message, days in messages.items()]


def _format_days(days: Iterable[int]) -> str:
    days = sorted(set(days))
    if len(days) > 4:
        return f"{len(days)} days from {days[0]} to {days[-1]}"
    return f"Day{'s' * (len(days) > 1)} {', '.join(map(str, days))}"


def _drop_empty_sections(sections: Sections) -> Sections:
    """Return the `sections` that have content."""
    return {heading: details for heading, details in sections.items() if details}
