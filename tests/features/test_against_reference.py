"""Compare features after random imports and undos with a row-by-row reference implementation."""

import random
from collections import Counter
from datetime import timedelta
from statistics import mean

import pytest

from eduwatch.ingest.undo import undo_import
from helpers.import_scenario import TERMS, VISITS, to_march_date
from helpers.workspace_builder import series_to_dict

# Student, cohort and the day on which they start. One is in two cohorts at once.
ENROLMENTS = [("a", "x", 1), ("b", "x", 6), ("c", "x", 1), ("a", "y", 9), ("d", "y", 4)]
BREAK = [to_march_date(as_of) for as_of in (11, 12, 13)]
AGGREGATES = {
    "count": len,
    "sum": lambda rows: sum(row[3] for row in rows),
    "mean": lambda rows: mean(row[3] for row in rows) if rows else None,
    "min": lambda rows: min((row[3] for row in rows), default=None),
    "max": lambda rows: max((row[3] for row in rows), default=None),
    "distinct": lambda rows: len({row[3] for row in rows}),
    "active_days": lambda rows: len({row[1] for row in rows}),
}
FEATURES = {
    f"{aggregate}_{window}_{kind}": (aggregate, window, kind)
    for aggregate in [*AGGREGATES, "days_since", "share"]
    for window, kind in [(None, "p"), (5, None if aggregate != "share" else "q")]
}


def build_feature_definition(aggregate, window, kind):
    parts = [f'source = "visits", aggregate = "{aggregate}"']
    parts += ['column = "n"'] if aggregate in ("sum", "mean", "min", "max", "distinct") else []
    parts += [f'window = "{window}d"'] if window else []
    return ", ".join(parts + ([f"where = \"kind = '{kind}'\""] if kind else []))


def count_days_outside_break(first, last):
    return sum(first + timedelta(n + 1) not in BREAK for n in range((last - first).days))


def compute_expected_value(rows, starts, as_of, aggregate, window, kind):
    first = starts if window is None else as_of
    while window and count_days_outside_break(first - timedelta(1), as_of) < window:
        first -= timedelta(1)
    window_rows = [row for row in rows if first <= row[1] <= as_of]
    matching_rows = [row for row in window_rows if kind in (None, row[2])]
    if aggregate == "days_since":
        return count_days_outside_break(max((row[1] for row in matching_rows), default=first), as_of)
    if aggregate == "share":
        return len(matching_rows) / len(window_rows) if window_rows else None
    return AGGREGATES[aggregate](matching_rows)


def get_effective_rows(exports, mode, as_of):
    """Return the rows of `exports` that are effective on `as_of` for a source configured as `mode`."""
    if mode == "complete":
        return [row for rows in exports[-1:] for row in rows]
    union = Counter()
    for rows in exports:
        union |= Counter(rows)
    if mode == "plain":
        return list(union.elements())
    visible_rows = [
        row for rows in exports for row in sorted(rows, key=lambda row: row[1]) if row[1] <= as_of
    ]
    return list({(row[0], row[2]): row for row in visible_rows}.values())


def generate_export(rng, previous_rows, mode):
    rows = [row for row in previous_rows if rng.random() < 0.7]
    for _ in range(rng.randrange(1, 25)):
        row = (
            rng.choice("abcdz"),
            to_march_date(rng.randrange(1, 20)),
            rng.choice("pq"),
            rng.randrange(3),
        )
        rows += [row] * rng.choice([1, 1, 2])
    if mode == "keyed":
        rows = list({row[:3]: row for row in rows}.values())
    return rng.sample(rows, len(rows)) if rng.random() < 0.5 else rows


def format_csv(rng, rows):
    extra = "".join(f",{name}" for name in ("room", "floor") if rng.random() < 0.3)
    date_format = rng.choice(["%Y-%m-%d", "%Y/%m/%d"])
    lines = [f"{student},{row_date:{date_format}},{kind},{n}{extra}" for student, row_date, kind, n in rows]
    return " / ".join([f"id,day,kind,n{extra}", *lines])


@pytest.mark.parametrize("mode", ["plain", "complete", "keyed"])
@pytest.mark.parametrize("seed", range(4))
def test_features_as_of_every_import_match_the_reference(builder, mode, seed):
    rng = random.Random(seed)
    option = {"plain": "", "complete": "complete = true", "keyed": 'key = "kind"'}[mode]
    features = {name: build_feature_definition(*feature) for name, feature in FEATURES.items()}
    breaks = f"breaks = [[{BREAK[0]}, {BREAK[1]}], [{BREAK[1]}, {BREAK[2]}]]"
    builder.configure(breaks, TERMS, VISITS, option, 'stale_after = "never"', **features)
    lines = [f"{student},{cohort},{to_march_date(starts)}," for student, cohort, starts in ENROLMENTS]
    builder.write_file("roster.csv", " / ".join(["id,term,starts,ends", *lines]))
    active_imports, history, rows = {}, {}, []
    for step in range(7):
        if active_imports and rng.random() < 0.3:
            undo_import(builder.store, import_id := rng.choice(list(active_imports)))
            del active_imports[import_id]
        else:
            rows = generate_export(rng, rows, mode)
            name = "visits.csv" if mode == "keyed" else f"visits{rng.randrange(2)}.csv"
            builder.import_files(name, format_csv(rng, rows))
            active_imports[builder.last_import] = rows
        history[builder.open_feature_store().repository.last_import] = list(active_imports.values())
        if step in (3, 6) and seed % 2:
            builder.store.connection.execute("DELETE FROM block_cache")
    for last_import, exports in history.items():
        feature_store = builder.open_feature_store(last_import)
        for as_of in map(to_march_date, rng.sample(range(1, 24), 2)):
            rows = get_effective_rows(exports, mode, as_of)
            for student, cohort, starts in ENROLMENTS:
                frame = feature_store.get_snapshot(cohort, as_of).frame
                assert (student in frame.index) == (to_march_date(starts) <= as_of)
                if student in frame.index:
                    student_rows = [row for row in rows if row[0] == student]
                    expected = {
                        name: compute_expected_value(student_rows, to_march_date(starts), as_of, *feature)
                        for name, feature in FEATURES.items()
                    }
                    assert series_to_dict(frame.loc[student]) == pytest.approx(expected)
