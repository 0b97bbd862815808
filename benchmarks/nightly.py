"""A nightly cycle with all six models, beside release 0.1.0 and a script that uses pandas and the peers."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import workspaces
from harness import CommandCost, check_out_release, measure_command, parse_options, print_header, print_row
from workspaces import CURRENT_COHORT, EDUWATCH, OULAD

DAYS, DAY_OF_TERM = ("2014-11-24", "2014-11-25", "2014-11-26"), 56
# Copies of BBB's current cohort, and of its ended ones.
SIZES = {"BBB": (1, 1), "50,000 enrolments": (7, 6), "200,000 current": (115, 42)}

EDUWATCH_FEATURES_SCRIPT = """
import sys
from eduwatch.features.feature_store import FeatureStore
from eduwatch.features.training import build_training_data
from eduwatch.workspace import Workspace
from datetime import date
workspace = Workspace.open(sys.argv[1])
feature_store, day = FeatureStore(workspace.store, workspace.settings), date.fromisoformat(sys.argv[2])
feature_store.get_snapshot("2014J", day), build_training_data(feature_store, "2014J", day)
"""
PEER_FEATURES_SCRIPT = """
import sys
from pathlib import Path
from unittest.mock import MagicMock
for peer in "ckmeans pydpc FasterKModes sklearn sklearn.ensemble sklearn.tree".split():
    sys.modules[peer] = MagicMock()  # Only pandas is needed here, so their imports must not count.
sys.path.append(sys.argv[1])
import by_hand
by_hand.split(Path(sys.argv[2]), int(sys.argv[3]))
"""


def print_comparison(job: str, usage: CommandCost, peer_usage: CommandCost | None = None) -> None:
    peer = (
        (peer_usage.seconds, peer_usage.megabytes, f"{peer_usage.seconds / usage.seconds:.1f}×")
        if peer_usage
        else ("", "", "")
    )
    print_row(job, usage.seconds, usage.megabytes, *peer)


def benchmark_workspace(name: str, directory: Path, with_peer: bool) -> str:
    def measure_cycle(as_of: str) -> CommandCost:
        return measure_command([*EDUWATCH, "-w", directory, "run", "--as-of", as_of])

    clicks, store = directory / f"data/clicks-{CURRENT_COHORT}.csv", directory / "eduwatch.db"
    withheld_rows = workspaces.withhold_rows(clicks, DAYS[2])
    print_comparison(f"{name}: first run, with the whole import", measure_cycle(DAYS[0]))
    initial_size = store.stat().st_size
    measure_cycle(DAYS[1])
    growth = store.stat().st_size - initial_size
    workspaces.append_rows(clicks, withheld_rows)
    script_usage = (
        measure_command([sys.executable, OULAD / "by_hand.py", directory, DAY_OF_TERM]) if with_peer else None
    )
    print_comparison(f"{name}: a night, with a day's new clicks", measure_cycle(DAYS[2]), script_usage)
    peer_usage = (
        measure_command([sys.executable, "-c", PEER_FEATURES_SCRIPT, OULAD, directory, DAY_OF_TERM])
        if with_peer
        else None
    )
    print_comparison(
        f"{name}: reading and features alone",
        measure_command([sys.executable, "-c", EDUWATCH_FEATURES_SCRIPT, directory, DAYS[2]]),
        peer_usage,
    )
    summary = subprocess.run(
        [*EDUWATCH, "-w", directory, "features", "--as-of", DAYS[2], "--csv"], capture_output=True, check=True
    )
    student_count = summary.stdout.count(b"\n") - 1
    event_count = sum(sum(1 for _ in path.open("rb")) - 1 for path in (directory / "data").glob("clicks-*"))
    per_50000 = growth / 1e6 / student_count * 50_000
    size = f"{name}: {student_count:,} current students, {event_count:,} clicks."
    return f"{size} The store grows by {per_50000:.1f} MB a night per 50,000 students."


def compare_with_release(original: Path, directory: Path, copies: int) -> None:
    """Time the same nights on `copies` of the workspace `original`, with this checkout and with 0.1.0."""
    current = workspaces.replicate_workspace(original, directory / "current", copies, copies)
    clicks = current / f"data/clicks-{CURRENT_COHORT}.csv"
    withheld_rows = workspaces.withhold_rows(clicks, DAYS[2])
    released = shutil.copytree(current, directory / "released", ignore=shutil.ignore_patterns("data"))
    (released / "data").symlink_to(current / "data")
    with check_out_release() as release:
        for job, as_of in zip(
            ("first run", "a night with nothing new", "a night with a day's new clicks"), DAYS, strict=True
        ):
            if as_of == DAYS[2]:
                workspaces.append_rows(clicks, withheld_rows)
            night = ("run", "--as-of", as_of)
            dry_run = (
                None if as_of == DAYS[0] else measure_command([*EDUWATCH, "-w", current, *night, "--dry-run"])
            )
            cost, release_cost = (
                measure_command([*eduwatch, "-w", workspace, *night])
                for eduwatch, workspace in ((EDUWATCH, current), (release, released))
            )
            print_row(
                f"BBB ×{copies}: {job}",
                *(cost.seconds, cost.cpu_seconds, release_cost.seconds, release_cost.cpu_seconds),
                release_cost.seconds / cost.seconds,
                dry_run.seconds / cost.seconds if dry_run else "",
            )


def main() -> None:
    options = parse_options(__doc__)
    sizes = list(SIZES.items())[: 1 if options.quick else 3 if options.full else 2]
    with tempfile.TemporaryDirectory() as temporary_directory:
        original = workspaces.make_module_workspace("BBB", Path(temporary_directory, "original"))
        print_header("Job", "s", "CPU s", "0.1.0, s", "CPU s", "Speed-up", "Dry run, in nights")
        for copies in (1,) if options.quick else (1, 10):
            compare_with_release(original, Path(temporary_directory, f"copies-{copies}"), copies)
        print_header("Job", "eduwatch, s", "MB", "By hand, s", "MB", "Speed-up")
        # pydpc keeps every pair's distance, which at the largest size no machine here can hold.
        notes = [
            benchmark_workspace(
                name,
                workspaces.replicate_workspace(original, Path(temporary_directory, name), *copies),
                copies[0] < 100,
            )
            for name, copies in sizes
        ]
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
