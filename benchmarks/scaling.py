"""CPU time of each command, without start-up, as one dimension of a college grows tenfold."""

import contextlib
import io
import tempfile
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from eduwatch.cli import main as eduwatch
from gradebooks import build_gradebook
from harness import parse_options, print_header, print_row

HISTORY_DAYS, TERM_DAYS = 40, 120
COMMANDS = (
    *("run --dry-run", "check", "features", "alerts list", "rules test", "imports list", "runs replay 1"),
    *("backtest", "audit verify", "student show S100007", "student export S100007"),
    *("student erase --yes S100007", "backup {directory}/backup.db"),
)


class Shape(NamedTuple):
    """The size of a college. The activity log is split into `files`; every gradebook changes each night."""

    students: int = 1000
    courses: int = 20
    files: int = 20
    cohorts: int = 2
    rules: int = 5
    nights: int = 3


class College:
    """Writes the exports of a college of `shape` to `directory`. Half of its students have finished."""

    def __init__(self, directory: Path, shape: Shape, today: date) -> None:
        self._directory, self._shape, self._rng = directory, shape, np.random.default_rng(0)
        index = np.arange(shape.students)
        self._abilities, has_ended = self._rng.beta(6, 2, shape.students), index % 2 == 0
        self._offsets = pd.to_timedelta(365 * has_ended, "D")
        self.start = today - timedelta(days=HISTORY_DAYS + shape.nights + 1)
        starts = pd.Timestamp(self.start) - self._offsets
        self._roster = pd.DataFrame(
            {
                "student_id": [f"S{100_000 + each}" for each in index],
                "name": [f"Student {each}" for each in index],
                "advisor_email": [f"advisor{each // 100}@example.edu" for each in index],
                "cohort": [f"Intake {each % (2 * shape.cohorts)}" for each in index],
                "start_date": starts,
                "end_date": starts + timedelta(days=TERM_DAYS),
                "final_result": np.where(has_ended, np.where(self._abilities < 0.65, "Fail", "Pass"), ""),
            }
        )
        self._current = self._roster[~has_ended]
        for name in ("gradebooks", "activity"):
            (directory / name).mkdir(parents=True)
        self._roster.to_csv(directory / "roster.csv", index=False)
        history = pd.concat(map(self._build_activity, range(HISTORY_DAYS)))
        for number, rows in enumerate(np.array_split(np.arange(len(history)), shape.files)):
            history.iloc[rows].to_csv(directory / f"activity/log-{number}.csv", index=False)

    def export_night(self, term_day: int) -> None:
        """Write the activity of `term_day`, and a new version of every gradebook."""
        self._build_activity(term_day).to_csv(
            self._directory / f"activity/log-day{term_day}.csv", index=False
        )
        for course in range(self._shape.courses):
            students = self._current.sample(25, random_state=course)
            gradebook = build_gradebook(course, students, self._abilities[students.index], self._rng)
            gradebook.to_csv(self._directory / f"gradebooks/Grades-C{course:04}.csv", index=False)

    def _build_activity(self, term_day: int) -> pd.DataFrame:
        times = pd.Timestamp(self.start + timedelta(days=term_day)) - self._offsets
        rows = pd.DataFrame({"student_id": self._roster.student_id, "timestamp": times, "event": "login"})
        return rows.loc[rows.index.repeat(self._rng.poisson(3 * self._abilities))]


def measure_cpu_time(directory: Path, *arguments: object) -> float:
    """Run eduwatch with `arguments` in this process, and return its CPU seconds, without plugin workers."""
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
        eduwatch(["-w", str(directory), *map(str, arguments)])
    return time.process_time() - start


def measure_commands(directory: Path, shape: Shape) -> dict[str, float]:
    """Return the CPU seconds of each command on a new college of `shape` in `directory`."""
    college = College(directory / "data", shape, datetime.now(UTC).date())
    college.export_night(HISTORY_DAYS)
    seconds = {"init": measure_cpu_time(directory, "init", *sorted(directory.rglob("*.csv")))}
    for number in range(shape.rules):
        rule = f'[extra_{number}]\nif = "lowest_mark < {50 + number % 10}"\nthen = "Has a low mark"\n'
        (directory / f"rules/extra_{number}.toml").write_text(rule)
    for term_day in range(HISTORY_DAYS, HISTORY_DAYS + shape.nights + 1):
        college.export_night(term_day)
        job = "first run" if term_day == HISTORY_DAYS else "run"
        seconds[job] = measure_cpu_time(directory, "run", "--as-of", college.start + timedelta(days=term_day))
    for command in COMMANDS:
        arguments = [word.format(directory=directory) for word in command.split()]
        seconds[command] = measure_cpu_time(directory, *arguments)
    return seconds


def main() -> None:
    dimensions = Shape._fields[:1] if parse_options(__doc__).quick else Shape._fields
    shapes = {"Base": Shape()} | {
        f"{name} ×10": Shape(**{name: 10 * getattr(Shape(), name)}) for name in dimensions
    }
    columns = []
    for shape in shapes.values():
        with tempfile.TemporaryDirectory() as directory:
            columns.append(measure_commands(Path(directory), shape))
    print_header("Command", *shapes)
    for command in columns[0]:
        print_row(command, *(column[command] for column in columns))


if __name__ == "__main__":
    main()
