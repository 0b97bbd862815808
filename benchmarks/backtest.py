"""Time `backtest --digests --every 1` beside release 0.1.0, on the example workspace of an OULAD module."""

import subprocess
import tempfile
from pathlib import Path

from harness import check_out_release, measure_command, parse_options, print_header, print_row
from workspaces import EDUWATCH, make_module_workspace

MODULE, FIRST_DAY = "GGG", 14
TARGET_RATIO = 3


def measure_backtest(command, directory, last_day):
    """Return the cost of `command` replaying the days up to `last_day`, in a new workspace `directory`."""
    make_module_workspace(MODULE, directory)
    subprocess.run([*command, "-w", directory, "import"], check=True, stdout=subprocess.DEVNULL)
    options = "--digests", "--every", 1, "--days", f"{FIRST_DAY},{last_day}", "--csv"
    return measure_command([*command, "-w", directory, "backtest", *options])


def main():
    last_day = 27 if parse_options(__doc__).quick else 84
    with tempfile.TemporaryDirectory() as directory, check_out_release() as release_command:
        release = measure_backtest(release_command, Path(directory, "release"), last_day)
        current = measure_backtest(EDUWATCH, Path(directory, "current"), last_day)
    day_count = last_day - FIRST_DAY + 1
    print_header(f"{MODULE}, seconds a day", "0.1.0", "Current", f"Ratio (target {TARGET_RATIO})")
    for name, field in (("Wall time", "seconds"), ("CPU time, without workers", "cpu_seconds")):
        before, after = (getattr(cost, field) / day_count for cost in (release, current))
        print_row(name, before, after, before / after)


if __name__ == "__main__":
    main()
