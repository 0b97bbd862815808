"""Measure the settings that `init` writes over a term, and compare the algorithms with their peers.

It backtests cohort 2014J of three OULAD modules, whose exports ../shared/oulad generates.
"""

import io
import subprocess
import tempfile
import warnings
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neighbors import LocalOutlierFactor

from eduwatch.backtest import fairness, metrics, simulation
from eduwatch.backtest.context import open_backtest
from eduwatch.backtest.point_in_time import ALL_LIVE, OriginFlags, compute_flags, run_models_on_days
from eduwatch.store import mail
from eduwatch.workspace import Workspace
from harness import check_out_release, parse_options, print_header, print_row
from workspaces import OULAD, make_init_workspace, make_module_workspace

MODULES, COHORT, DAYS = ["BBB", "DDD", "GGG"], "2014J", [28, 56, 84]
NIGHTS, EARLY_DAY = range(14, 85), 42
# The minimum precision, recall and recall by `EARLY_DAY`, by whether earlier cohorts are imported.
TERM_TARGETS = {True: (0.73, 0.54, 0.32), False: (0.72, 0.47, 0.30)}
# Smaller protected groups are left out of a gap, which would mostly be their sampling error.
MIN_GAP_GROUP_SIZE = 100

UNPRUNED = """
[models.unpruned]
plugin = "id3"
params = { prune = false }
alert = false
"""

# Each origin's name here, and its targets for AUC and precision.
REPORTED_ORIGINS = {
    "risk": ("`scorecard`", 0.755, 0.87),
    "tree": ("`c45`", 0.725, 0.85),
    "simple_tree": ("`id3`", None, None),
    "unpruned": ("`id3`, unpruned", None, None),
    "boosting": ("Gradient boosting", None, None),
    "unusual": ("`density_peaks`", None, 0.80),
    "lof": ("Local Outlier Factor", None, None),
}


def predict_with_boosting(snapshot):
    model = HistGradientBoostingClassifier(
        max_depth=3, learning_rate=0.05, max_iter=120, early_stopping=False, random_state=0
    )
    training_frame, target, _ = snapshot.training_data
    training_frame = training_frame.dropna(axis=1, how="all")
    return model.fit(training_frame, target).predict_proba(snapshot.data.frame[training_frame.columns])[:, 1]


def compute_lof_scores(snapshot):
    frame = snapshot.runs["unusual"].job.data.frame
    scaled = ((frame - frame.median()) / frame.std()).fillna(0)
    # It warns of identical rows: the students who have done nothing at all.
    with warnings.catch_warnings(action="ignore"):
        return -LocalOutlierFactor().fit(scaled).negative_outlier_factor_


def build_peer_flags(context, snapshot, origin, kind, scores, share):
    score = pd.Series(scores, snapshot.data.frame.index)
    flagged = score.rank(method="first", ascending=False) <= round(share * len(score))
    students = pd.DataFrame({"flagged": flagged, "score": score}).join(context.outcomes, how="inner")
    return OriginFlags(origin, context.to_term_day(snapshot.as_of), kind, "shadow", "ok", students)


def run_backtest(module, directory):
    """Return the accuracy and calibration tables of the example workspace of `module`, in `directory`."""
    make_module_workspace(module, directory)
    with (directory / "eduwatch.toml").open("a") as settings:
        settings.write(UNPRUNED)
    with Workspace.open(directory) as workspace, open_backtest(workspace, COHORT) as context:
        snapshots = run_models_on_days(context, DAYS)
        flags = compute_flags(context, snapshots)
        flags += [
            build_peer_flags(context, snapshot, "boosting", "tree-rule", predict_with_boosting(snapshot), 0.1)
            for snapshot in snapshots
        ]
        flags += [
            build_peer_flags(context, snapshot, "lof", "outlier", compute_lof_scores(snapshot), 0.05)
            for snapshot in snapshots
        ]
    if context.errors:
        raise SystemExit("\n".join(context.errors))
    tables = metrics.build_accuracy_table(flags), metrics.build_calibration_table(flags)
    return [table.assign(module=module) for table in tables]


def count_weekly_mail(context):
    """Return the mean digests and entries per counsellor and week in `context`, repeats included."""
    sent = pd.DataFrame(
        mail.list_sent_notifications(
            context.temporary_store, [context.workspace.settings.channel], context.starts
        )
    )
    entries = sent[sent.cohort == context.cohort].drop_duplicates(["address", "day", "student"])
    counsellor_weeks = entries.address.nunique() * len(NIGHTS) / simulation.DAYS_PER_WEEK
    digest_count = len(entries.drop_duplicates(["address", "day"]))
    return {"digests": digest_count / counsellor_weeks, "entries": len(entries) / counsellor_weeks}


def run_term_backtest(module, directory, has_history, cohort=COHORT):
    """Return the term, origin, fairness, accuracy and calibration tables of `module` after `init`."""
    make_init_workspace(module, directory, None if has_history else cohort)
    with Workspace.open(directory) as workspace, open_backtest(workspace, cohort) as context:
        flags = compute_flags(context, run_models_on_days(context, DAYS))
        result = simulation.simulate_digests(context, NIGHTS)
        first_days = simulation.get_first_notified_days(result)[ALL_LIVE]
        early_recall = (first_days[context.outcomes[first_days.index]] <= EARLY_DAY).mean()
        last_week = simulation.build_weeks_table(result).tail(1)
        tables = (
            last_week.assign(early_recall=early_recall, **count_weekly_mail(context)),
            simulation.build_origins_table(result),
            fairness.compute_group_rates({ALL_LIVE: first_days}, context.outcomes, context.protected),
            metrics.build_accuracy_table(flags),
            metrics.build_calibration_table(flags),
        )
    if context.errors:
        raise SystemExit("\n".join(context.errors))
    return [table.assign(module=module) for table in tables]


def run_release_backtest(module, directory, command):
    """Return the fairness table of `module` after `init`, both run by `command`, an earlier release."""
    exports = sorted(make_init_workspace(module, directory).glob("exports/data/*"))
    command = [*command, "-w", directory / "release"]
    subprocess.run([*command, "init", *exports], check=True, stdout=subprocess.DEVNULL)
    options = f"--digests --every 1 --days {NIGHTS[0]},{NIGHTS[-1]} --table fairness --csv".split()
    table = pd.read_csv(io.BytesIO(subprocess.check_output([*command, "backtest", *options])))
    return [table[table.origin == ALL_LIVE].assign(module=module)]


def format_percent(share, digits=0):
    return "" if pd.isna(share) else f"{share:.{digits}%}"


def format_target(value, target, format_spec):
    return f"{target:{format_spec}}, {'met' if value >= target else 'missed'}" if target else ""


def print_accuracy(table):
    modules = ", ".join(table.module.unique())
    print_header(
        "Mean of days 28, 56, 84", "AUC", "Target", "Flagged", "Precision", "Target", f"AUC in {modules}"
    )
    for origin, (name, auc_target, precision_target) in REPORTED_ORIGINS.items():
        rows = table[table.origin == origin]
        auc, precision = rows.auc.mean(), rows.precision.mean()
        print_row(
            name,
            f"{auc:.3f}",
            format_target(auc, auc_target, ".3f"),
            format_percent((rows.flagged / rows.students).mean(), 1),
            format_percent(precision, 1),
            format_target(precision, precision_target, ".0%"),
            ", ".join(f"{mean:.3f}" for mean in rows.groupby("module").auc.mean()),
        )


def compute_calibration_errors(calibration):
    """Return each origin's mean error in `calibration`, in percentage points, weighted by students."""
    pooled = metrics.pool_calibration(calibration)
    error = (pooled.predicted - pooled.observed).abs() * pooled.students
    return 100 * error.groupby(pooled.origin).sum() / pooled.groupby("origin").students.sum()


def print_calibration(table):
    learners = ["risk", "tree", "simple_tree", "boosting"]
    print_header("Failed or withdrew, by probability", *(REPORTED_ORIGINS[origin][0] for origin in learners))
    for decile, rows in metrics.pool_calibration(table).groupby("tenth"):
        cells = {row.origin: f"{row.observed:.0%} of {row.students:,}" for row in rows.itertuples()}
        print_row(f"{10 * decile}-{10 * decile + 10}%", *(cells.get(origin, "") for origin in learners))
    for modules, rows in [("all", table), *table.groupby("module")]:
        print_row(
            f"Points off, {modules}",
            *(f"{error:.1f}" for error in compute_calibration_errors(rows)[learners]),
        )


def print_term(terms, has_history):
    rates = ["precision", "recall", "early_recall"]
    title = f"Nightly, days 14 to 84, {'with history' if has_history else 'with no ended cohort'}"
    columns = "Precision", "Recall", f"Recall by day {EARLY_DAY}", "Digests a week", "Entries a week"
    print_header(title, "Ever named", *columns)
    table = terms.set_index("module")[["share", *rates, "digests", "entries"]]
    means = table.mean()
    for name, row in [*table.iterrows(), ("Mean", means)]:
        shares = (format_percent(share, 1) for share in row[["share", *rates]])
        print_row(name, *shares, f"{row.digests:.1f}", f"{row.entries:.1f}")
    targets = zip(means[rates], TERM_TARGETS[has_history], strict=True)
    print_row("Target", "", *(format_target(value, target, ".0%") for value, target in targets), "", "")


def print_origins(origins):
    print_header("Origin, all modules", "Named", "Precision", "Named by it alone", "Precision")
    for origin, rows in origins.groupby("origin"):
        cells = []
        for counts, precision in ((rows.named, rows.precision), (rows.added, rows.added_precision)):
            cells += [int(counts.sum()), format_percent((counts * precision).sum() / max(counts.sum(), 1))]
        print_row(f"`{origin}`", *cells)


def print_gaps(groups, title="Largest gap between groups, in points"):
    """Print the range of each rate over each protected column's `groups`, as a mean over modules."""
    print_header(title, "Base rate", "Miss rate", "False-alarm rate")
    rates = groups[groups.students >= MIN_GAP_GROUP_SIZE].groupby(["column", "module"])[
        ["base_rate", "miss_rate", "false_alarm_rate"]
    ]
    gaps = (rates.max() - rates.min())[rates.size() > 1]
    for column, row in gaps.groupby("column").mean().iterrows():
        print_row(f"`{column}`", *(f"{100 * gap:.1f}" for gap in row))


def print_learner(accuracy, calibration):
    print_header("`risk`, days 28, 56, 84", "AUC", "Points off calibration")
    table = pd.DataFrame(
        {
            "auc": accuracy[accuracy.origin == "risk"].groupby("module").auc.mean(),
            "error": {
                module: compute_calibration_errors(rows)["risk"]
                for module, rows in calibration.groupby("module")
            },
        }
    )
    for name, row in [*table.iterrows(), ("Mean", table.mean())]:
        print_row(name, f"{row.auc:.3f}", f"{row.error:.1f}")
    print_row("Target", format_target(table.auc.mean(), 0.77, ".2f"), "at most 5, and 6 in BBB")


def collect_tables(backtest, modules, *arguments):
    """Run `backtest` on each of `modules` with `arguments`, and concatenate its tables over the modules."""
    with tempfile.TemporaryDirectory() as directory:
        results = [backtest(module, Path(directory, module), *arguments) for module in modules]
    return [pd.concat(parts, ignore_index=True) for parts in zip(*results, strict=True)]


def report_term(modules, has_history, cohort=COHORT):
    terms, origins, groups, accuracy, calibration = collect_tables(
        run_term_backtest, modules, has_history, cohort
    )
    print_term(terms, has_history)
    print_origins(origins)
    print_gaps(groups)
    if has_history:
        print_learner(accuracy, calibration)


def main():
    options = parse_options(__doc__)
    modules = MODULES[-1:] if options.quick else MODULES
    if not OULAD.is_dir():
        raise SystemExit(f"There is no {OULAD}; this benchmark needs the public reference data.")
    for has_history in TERM_TARGETS:
        report_term(modules, has_history)
    if options.full:
        with check_out_release() as command:
            [groups] = collect_tables(run_release_backtest, modules, command)
        print_gaps(groups, "Largest gap with release 0.1.0, with history")
    accuracy, calibration = collect_tables(run_backtest, modules)
    print_accuracy(accuracy)
    print_calibration(calibration)


if __name__ == "__main__":
    main()
