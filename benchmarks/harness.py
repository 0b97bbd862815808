"""Shared benchmark utilities: options, timing, memory measurement and table output."""

import argparse
import compileall
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

REPOSITORY = Path(__file__).parents[1]
RELEASE_COMMIT = "2109e5b"  # 0.1.0


def parse_options(description: str | None) -> argparse.Namespace:
    """Parse --quick and --full, with `description` as the help text."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="small sizes only")
    parser.add_argument("--full", action="store_true", help="also the largest sizes and the slowest peers")
    return parser.parse_args()


def measure_best_time(
    function: Callable[[], object],
    repeats: int = 5,
    budget: float = 3.0,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """Return the fastest of up to `repeats` calls of `function`, in `clock` seconds, within `budget`."""
    durations: list[float] = []
    while len(durations) < repeats and sum(durations) < budget:
        start = clock()
        function()
        durations.append(clock() - start)
    return min(durations)


def measure_in_turns(functions: Sequence[Callable[[], object]], repeats: int) -> list[list[float]]:
    """Return the seconds of `repeats` calls of each of `functions`. They alternate, to share any noise."""
    rounds = [[measure_best_time(function, 1) for function in functions] for _ in range(repeats)]
    return [list(durations) for durations in zip(*rounds, strict=True)]


@contextlib.contextmanager
def check_out_release(commit: str = RELEASE_COMMIT) -> Iterator[tuple[str, ...]]:
    """Extract `commit` into a temporary directory, and yield the command that runs its `eduwatch`."""
    archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", commit])
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        # Both versions get the bytecode that an installation has, even under PYTHONDONTWRITEBYTECODE.
        for source_directory in (directory, REPOSITORY / "eduwatch", REPOSITORY / "plugins"):
            compileall.compile_dir(source_directory, quiet=1)
        import_path = os.pathsep.join(str(Path(directory, name)) for name in ("", "plugins", "rules"))
        yield ("env", f"PYTHONPATH={import_path}", sys.executable, "-P", "-m", "eduwatch")


class CommandCost(NamedTuple):
    """Wall time, peak memory and CPU time. `cpu_seconds` excludes plugin workers, which nobody waits for."""

    seconds: float
    megabytes: float
    cpu_seconds: float


def _get_child_cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def measure_command(command: Sequence[object], allowed_exit_codes: Sequence[int] = (0,)) -> CommandCost:
    """Return the cost of `command`. Memory is the peak resident size of its process tree."""
    start, cpu_start, peak = time.perf_counter(), _get_child_cpu_seconds(), 0
    process = psutil.Popen([str(argument) for argument in command], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(0.05)
    if process.returncode not in allowed_exit_codes:
        raise SystemExit(f"{command} ended with {process.returncode}")
    return CommandCost(time.perf_counter() - start, peak / 1e6, _get_child_cpu_seconds() - cpu_start)


def print_header(*columns: str) -> None:
    """Start a Markdown table with `columns`."""
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    """Print `cells` as a Markdown table row."""
    print("|", " | ".join(map(_format_cell, cells)), "|", flush=True)


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
    return f"{cell:,}" if isinstance(cell, int) else str(cell)
