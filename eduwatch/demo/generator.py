"""Write a synthetic campus as a workspace: source files, settings and rules."""

import tomllib
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from eduwatch.demo.exports import ExportGenerator, Vocabulary, build_assignments
from eduwatch.demo.settings import read_resource, write_settings
from eduwatch.demo.students import TERM_DAYS, SyntheticStudents
from eduwatch.errors import Problem

CLASS_SIZE, CLASSES_PER_COUNSELLOR = 25, 3
ELAPSED_WEEKS, WEEKS_BETWEEN_STARTS = 8, 26
FIRST_ID = 2_000_001
# Students generated per batch, which bounds memory use at any campus size.
BATCH_SIZE = 5_000


@dataclass(frozen=True)
class Campus:
    """The ground truth of the current term. `keen` and `drifting` contain student ids."""

    directory: Path
    cohort: str
    starts: date
    counsellors: list[str]
    keen: frozenset[str]
    """Outliers in the favourable direction only."""
    drifting: frozenset[str]
    """Students whose drift is visible by week 8; some may have withdrawn by then."""


@dataclass(frozen=True)
class Term:
    """A term that began on `starts`, `elapsed_days` ago."""

    starts: date
    elapsed_days: int

    @property
    def name(self) -> str:
        return f"{self.starts:%Y-%m}"


def generate_campus(
    output_directory: Path | str,
    today: date,
    seed: int = 0,
    student_count: int = 300,
    language: str = "en",
    earlier_terms: int = 2,
) -> Campus:
    """Write a workspace in `language` to `output_directory`, which must be new or empty.

    The current term and each of `earlier_terms` has its own `students`, sampled with `seed`. The current
    term is eight weeks old on `today`, and has data up to the previous day.
    """
    output_directory = Path(output_directory)
    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise Problem(f"{output_directory} is already in use; name a new or empty directory for the demo.")
    vocabulary = tomllib.loads(read_resource("words.toml"))[language]
    data_directory = output_directory / "data"
    data_directory.mkdir(parents=True)
    for index, term in enumerate(_build_terms(today, earlier_terms)):
        ids = FIRST_ID + index * student_count + np.arange(student_count)
        batches = _write_term(data_directory, term, ids, vocabulary, np.random.default_rng([seed, index]))
    counsellors = _write_counsellors(data_directory, student_count, vocabulary)
    write_settings(output_directory, vocabulary)
    (output_directory / "README.md").write_text(vocabulary["readme"], encoding="utf-8")
    keen = frozenset(str(student) for batch in batches for student in batch.ids[batch.keen])
    drifting = frozenset(str(student) for batch in batches for student in batch.ids[batch.drifting])
    return Campus(output_directory, term.name, term.starts, counsellors, keen, drifting)


def _build_terms(today: date, earlier_count: int) -> list[Term]:
    monday = today - timedelta(weeks=ELAPSED_WEEKS, days=today.weekday())
    starts = [
        monday - timedelta(weeks=WEEKS_BETWEEN_STARTS * offset) for offset in range(earlier_count, -1, -1)
    ]
    return [Term(start, (today - start).days) for start in starts]


def _write_term(
    data_directory: Path, term: Term, ids: np.ndarray, vocabulary: Vocabulary, rng: np.random.Generator
) -> list[SyntheticStudents]:
    _append_csv(data_directory / "assignments.csv", build_assignments(term.name, term.starts, vocabulary))
    batches = []
    for offset in range(0, len(ids), BATCH_SIZE):
        batch = SyntheticStudents.generate(ids[offset : offset + BATCH_SIZE], rng)
        classes = (batch.ids - ids[0]) // CLASS_SIZE
        _append_csv(data_directory / "students.csv", _build_roster(batch, classes, term, vocabulary, rng))
        exports = ExportGenerator(batch, term.starts, term.elapsed_days, vocabulary, rng)
        _append_csv(data_directory / "enrolments.csv", exports.generate_enrolments(batch.ids - ids[0]))
        for source, table in exports.generate_tables().items():
            _append_csv(data_directory / f"{source}-{term.starts}.csv", table)
        batches.append(batch)
    return batches


def _build_roster(
    students: SyntheticStudents,
    classes: np.ndarray,
    term: Term,
    vocabulary: Vocabulary,
    rng: np.random.Generator,
) -> pa.Table:
    count, starts = len(students.ids), np.datetime64(term.starts)
    given_names, family_names = (
        rng.choice(vocabulary[key].split(), count) for key in ("given_names", "family_names")
    )
    has_withdrawn = students.withdrawal_day < min(term.elapsed_days, TERM_DAYS)
    result = np.select(
        [has_withdrawn, students.fails], [vocabulary["withdrew"], vocabulary["failed"]], vocabulary["passed"]
    )
    columns = {
        "student": students.ids,
        "name": [
            vocabulary["full_name"].format(given=given_name, family=family_name)
            for given_name, family_name in zip(given_names, family_names, strict=True)
        ],
        "gender": rng.choice(vocabulary["genders"], count),
        "class": [_format_class_name(index, vocabulary) for index in classes],
        "programme": np.take(vocabulary["programmes"], classes % len(vocabulary["programmes"])),
        "email": [f"s{student_id}@example.edu" for student_id in students.ids],
        "term": [term.name] * count,
        "starts": np.full(count, starts),
        "ends": np.full(count, starts + TERM_DAYS - 1),
        "left": pa.array(starts + students.withdrawal_day, mask=~has_withdrawn),
        "result": pa.array(result, mask=~has_withdrawn & (term.elapsed_days < TERM_DAYS)),
    }
    return pa.table({vocabulary[key]: cells for key, cells in columns.items()})


def _format_class_name(index: int, vocabulary: Vocabulary) -> str:
    group, programme = divmod(index, len(vocabulary["programmes"]))
    return f"{vocabulary['programmes'][programme]} {group + 1}"


def _write_counsellors(data_directory: Path, student_count: int, vocabulary: Vocabulary) -> list[str]:
    classes = range(-(-student_count // CLASS_SIZE))
    addresses = [f"counsellor{index // CLASSES_PER_COUNSELLOR + 1}@example.edu" for index in classes]
    names = [_format_class_name(index, vocabulary) for index in classes]
    _append_csv(
        data_directory / "counsellors.csv",
        pa.table({vocabulary["class"]: names, vocabulary["counsellor"]: addresses}),
    )
    return list(dict.fromkeys(addresses))


def _append_csv(path: Path, table: pa.Table) -> None:
    with path.open("ab") as file:
        if not file.tell():
            file.write(f"{','.join(table.column_names)}\n".encode())
        pyarrow.csv.write_csv(
            table, file, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        )
