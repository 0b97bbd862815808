"""A college's Canvas gradebooks, one file per course: `init`, the first run, and a night with nothing new."""

import tempfile
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from harness import CommandCost, measure_command, parse_options, print_header, print_row
from workspaces import EDUWATCH

CLASS_SIZE, ITEM_COUNT, COURSES_PER_STUDENT, CASELOAD = 25, 8, 5, 100
JOBS = ("`init`", "first run", "next night")


def build_gradebook(
    course: int, students: pd.DataFrame, abilities: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the gradebook of `course` for the roster rows `students`, whose `abilities` are from 0 to 1."""
    ability = abilities[:, np.newaxis]
    points = rng.normal(ability * 10, 1, (CLASS_SIZE, ITEM_COUNT)).clip(0, 10).round(1)
    points[rng.random(points.shape) > ability + 0.2] = np.nan
    items = [f"Assignment {item + 1} ({100_000 + course * ITEM_COUNT + item})" for item in range(ITEM_COUNT)]
    identities = {
        "Student": students.name,
        "ID": students.index + 4_000_000,
        "SIS User ID": students.student_id,
        "SIS Login ID": students.student_id.str.lower() + "@example.edu",
        "Section": f"C{course:04} Section 01",
    }
    gradebook = pd.DataFrame(identities | dict(zip(items, points.T, strict=True)))
    gradebook["Current Score"] = (gradebook[items].mean(axis=1) * 10).round(2)
    maxima = {
        "Student": "    Points Possible",
        **dict.fromkeys(items, 10),
        "Current Score": "(read only)",
    }
    return pd.concat([pd.DataFrame([maxima], columns=gradebook.columns), gradebook.astype(object)])


def write_exports(directory: Path, course_count: int, today: date) -> None:
    """Write a roster and `course_count` gradebooks to `directory`, for a term that includes `today`."""
    rng = np.random.default_rng(0)
    student_count = course_count * CLASS_SIZE // COURSES_PER_STUDENT
    roster = pd.DataFrame({"student_id": [f"S{100_000 + index}" for index in range(student_count)]})
    roster["name"] = [f"Student {index}" for index in roster.index]
    roster["advisor_email"] = [f"advisor{index // CASELOAD}@example.edu" for index in roster.index]
    roster["start_date"], roster["end_date"] = today - timedelta(days=50), today + timedelta(days=50)
    (directory / "gradebooks").mkdir(parents=True)
    roster.to_csv(directory / "roster.csv", index=False)
    abilities = rng.beta(6, 2, student_count)
    for course in range(course_count):
        students = roster.sample(CLASS_SIZE, random_state=rng)
        gradebook = build_gradebook(course, students, abilities[students.index], rng)
        gradebook.to_csv(directory / f"gradebooks/Grades-C{course:04}.csv", index=False)


def measure_jobs(eduwatch: Sequence[str], course_count: int) -> list[CommandCost]:
    """Return the cost of each of `JOBS` for the command `eduwatch` on `course_count` gradebooks."""
    today = datetime.now(UTC).date()
    with tempfile.TemporaryDirectory() as directory:
        write_exports(Path(directory, "data"), course_count, today)
        arguments = [
            ["init", *sorted(Path(directory).rglob("*.csv"))],
            ["run", "--as-of", today - timedelta(days=2)],
            ["run", "--as-of", today - timedelta(days=1)],
        ]
        return [measure_command([*eduwatch, "-w", directory, *job]) for job in arguments]


def main() -> None:
    options = parse_options(__doc__)
    sizes = (60, 600) if options.quick else (60, 600, 2000)
    costs = {course_count: measure_jobs(EDUWATCH, course_count) for course_count in sizes}
    print_header("Gradebooks", "Job", "s", "CPU s", "MB", "Factor over 60")
    for course_count, job_costs in costs.items():
        for job, cost, baseline in zip(JOBS, job_costs, costs[60], strict=True):
            print_row(
                course_count,
                job,
                cost.seconds,
                cost.cpu_seconds,
                cost.megabytes,
                cost.seconds / baseline.seconds,
            )


if __name__ == "__main__":
    main()
