"""Large workspaces for the benchmarks, made from the public OULAD tables in ../shared."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from eduwatch.init.workspace import InitOptions, create_workspace

OULAD = Path(__file__).parents[2] / "shared" / "oulad"
EDUWATCH = (sys.executable, "-m", "eduwatch")
CURRENT_COHORT = "2014J"
_ID_STEP = 10_000_000


def make_module_workspace(name: str, directory: Path) -> Path:
    subprocess.run([sys.executable, OULAD / "make_workspace.py", name, directory], check=True)
    return directory


def make_init_workspace(module: str, directory: Path, only_cohort: str | None = None) -> Path:
    """Run `init` in `directory` on the exports of `module`, or on those of its cohort `only_cohort`."""
    exports = directory / "exports"
    subprocess.run(
        [sys.executable, OULAD / "make_workspace.py", module, exports, "--assignments"], check=True
    )
    if only_cohort:
        roster = pd.read_csv(exports / "data/roster.csv", dtype=str)
        roster[roster.presentation == only_cohort].to_csv(exports / "data/roster.csv", index=False)
        for file in set(exports.glob("data/clicks-*")) - {exports / f"data/clicks-{only_cohort}.csv"}:
            file.unlink()
    create_workspace(directory, sorted(exports.glob("data/*")), InitOptions(timezone="Europe/London"))
    return directory


def replicate_workspace(original: Path, directory: Path, current_copies: int, ended_copies: int) -> Path:
    """Copies of the current cohort's students and of the ended cohorts', each with their own tutors.

    A tenth of each copy's clicks get another count and page, so that no two students are the same.
    """
    shutil.copytree(original, directory, ignore=shutil.ignore_patterns("*.csv", "eduwatch.db*", "outbox"))
    roster, rng = pd.read_csv(original / "data/roster.csv"), np.random.default_rng(0)
    for path in (original / "data").glob("*.csv"):
        rows = pd.read_csv(path, dtype={"left": "str"})
        is_current = (
            rows.presentation == CURRENT_COHORT
            if "tutor" in rows
            else rows.student.isin(roster.student[roster.presentation == CURRENT_COHORT])
        )
        if "clicks" in rows:
            is_current[:] = CURRENT_COHORT in path.name
        for copy_index in range(max(current_copies, ended_copies)):
            part = rows[
                (is_current & (copy_index < current_copies)) | (~is_current & (copy_index < ended_copies))
            ]
            part = part.assign(student=part.student + copy_index * _ID_STEP)
            if "tutor" in part:
                part["tutor"] = f"{copy_index}-" + part.tutor
            if "clicks" in part:
                is_perturbed = rng.random(len(part)) < 0.1
                part["clicks"] += is_perturbed * rng.integers(1, 4, len(part))
                part["page"] = np.where(
                    is_perturbed, rng.permutation(part.page.to_numpy(copy=True)), part.page
                )
            append_rows(directory / "data" / path.name, part)
    return directory


def append_rows(path: Path, rows: pd.DataFrame) -> None:
    options = pyarrow.csv.WriteOptions(include_header=not path.exists(), quoting_style="none")
    with path.open("ab") as file:
        pyarrow.csv.write_csv(pa.Table.from_pandas(rows, preserve_index=False), file, options)


def withhold_rows(path: Path, day: str) -> pd.DataFrame:
    """Remove the rows dated `day` from the file at `path`, and return them."""
    rows = pd.read_csv(path, engine="pyarrow", dtype={"date": "str"})
    path.unlink()
    append_rows(path, rows[rows.date != day])
    return rows[rows.date == day]
