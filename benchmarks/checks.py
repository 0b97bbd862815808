"""The cost of the data checks in a night, and their findings over a healthy term."""

import sys
import tempfile
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import workspaces
from eduwatch.alerts.suppression import find_untrusted_sources
from eduwatch.cycle import run_cycle
from eduwatch.features.feature_store import FeatureStore
from eduwatch.workspace import Workspace
from harness import measure_command, parse_options, print_header, print_row
from workspaces import EDUWATCH

MODULES = ("BBB", "DDD", "GGG")
TERM_START, TERM_DAYS = date(2014, 10, 1), 270
SETTINGS = {"example": workspaces.make_module_workspace, "init": workspaces.make_init_workspace}
# Late in the term, the checks have the most days to look at.
AS_OF, REPEAT_COUNT = "2015-04-01", 5
NIGHT_SCRIPT = """
import sys
from eduwatch import cli, startup
from eduwatch.runner.fork_client import start_fork_server
startup.configure_process()
start_fork_server()
from eduwatch.checks.checker import DataChecker
if sys.argv[1] == "without":
    DataChecker._run_checks = lambda *_: []
cli.main(sys.argv[2:])
"""


def print_cost(name: str, directory: Path) -> None:
    """Print the best time of a night in `directory` with the checks and without, in alternation."""
    arguments = ["-w", directory, "run", "--as-of", AS_OF]
    measure_command([*EDUWATCH, *arguments])
    pairs = [
        [
            measure_command([sys.executable, "-c", NIGHT_SCRIPT, mode, *arguments]).seconds
            for mode in ("with", "without")
        ]
        for _ in range(REPEAT_COUNT)
    ]
    with_checks, without_checks = map(min, zip(*pairs, strict=True))
    print_row(name, with_checks, without_checks, f"{with_checks / without_checks - 1:.0%}")


def print_findings(name: str, directory: Path, interval_days: int) -> None:
    """Print the distinct findings and faults of the term in `directory`.

    The sources are checked on every night, and a whole cycle runs every `interval_days`.
    """
    dates, messages = [TERM_START + timedelta(term_day) for term_day in range(TERM_DAYS)], {}
    with Workspace.open(directory) as workspace:
        for as_of in dates[::interval_days]:
            cycle = run_cycle(workspace, as_of)
            messages |= {each.key: each.message for each in (*cycle.findings, *cycle.faults)}
        feature_store = FeatureStore(workspace.store, workspace.settings)
        for as_of in dates:
            messages |= {each.key: each.message for each in feature_store.checker.get_findings(as_of)}
            messages |= find_untrusted_sources(feature_store, as_of, {})
    print_row(name, len(dates), len(dates[::interval_days]), " ".join(messages.values()) or "none")


def main() -> None:
    options = parse_options(__doc__)
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        print_header("A night", "With checks, s", "Without, s", "Added")
        original = workspaces.make_module_workspace("BBB", root / "example")
        print_cost("BBB, example settings", original)
        print_cost("BBB, settings of `init`", workspaces.make_init_workspace("BBB", root / "init"))
        if not options.quick:
            print_cost("Ten copies of BBB", workspaces.replicate_workspace(original, root / "large", 10, 10))
            print_header("Term", "Nights checked", "Cycles", "Findings and faults")
            for module, (name, make_workspace) in product(MODULES, SETTINGS.items()):
                directory = make_workspace(module, root / f"{module}-{name}")
                print_findings(f"{module}, {name}", directory, 1 if options.full else 7)


if __name__ == "__main__":
    main()
