"""A synthetic term and its exports, into which a test injects faults."""

import tomllib
from contextlib import closing
from datetime import date, timedelta

import numpy as np
import pandas as pd
import tomli_w

from eduwatch.cycle import run_cycle
from eduwatch.store.database import STORE_FILE, Store
from eduwatch.workspace import Workspace
from helpers.cli import get_text_body, read_outbox, run_cli

START = date(2025, 9, 1)
STUDENT_COUNT, CLASS_SIZE, TERM_DAYS = 90, 15, 150
OPERATOR = "ops@example.edu"
# The students who are really at risk. None is in the first class.
QUIET, FAILING, NEWLY_FAILING, ABSENT = "00120", "00141", "00162", "00183"
AT_RISK = {QUIET, FAILING, NEWLY_FAILING, ABSENT}
QUIET_FROM = 32


def to_date(term_day):
    return START + timedelta(days=int(term_day))


class SyntheticTerm:
    """The frames `roster`, `activity`, `attendance` and `gradebook`, which `run` exports to `directory`."""

    def __init__(self, directory, seed=0):
        self.directory = directory
        self._seen_message_ids = {message["Message-ID"] for message in read_outbox(directory)}
        random = np.random.default_rng(seed)
        self.ids = ids = [f"{100 + number:05d}" for number in range(STUDENT_COUNT)]
        self.first_class = ids[:CLASS_SIZE]
        current = pd.DataFrame({"Student ID": ids, "Term": "Autumn", "Final Result": ""})
        current = current.assign(**{"Start Date": START, "End Date": to_date(TERM_DAYS)})
        past = pd.DataFrame(
            {"Student ID": [f"{500 + number:05d}" for number in range(120)], "Term": "Spring"}
        )
        past["Final Result"] = np.where(np.arange(120) % 3, "Pass", "Fail")
        past = past.assign(**{"Start Date": to_date(-200), "End Date": to_date(-50)})
        self.roster = pd.concat([current, past], ignore_index=True)
        self.roster["Counsellor"] = [f"tutor{number % 2}@example.edu" for number in range(len(self.roster))]
        current_days = self._generate_days(ids, range(TERM_DAYS))
        past_days = self._generate_days(past["Student ID"], range(-200, -50))
        days = pd.concat([past_days, current_days], ignore_index=True)
        is_weak = days["Student ID"].isin(past["Student ID"][past["Final Result"] == "Fail"])
        is_quiet = (days["Student ID"] == QUIET) & (days.Date >= to_date(QUIET_FROM))
        # Every other student is offline on one day a week, so that chance raises no alert.
        phases = (days["Student ID"].astype(int) + days.Date.map(date.toordinal)) % 7
        is_active = np.where(is_weak, random.random(len(days)) < 0.2, phases > 0) & ~is_quiet
        self.activity = days[is_active].assign(Clicks=random.integers(5, 15, is_active.sum()))
        register = current_days[[each.weekday() < 5 for each in current_days.Date]]
        is_absent = register["Student ID"] == ABSENT
        self.attendance = register.assign(Status=np.where(is_absent, "Absent", "Present"))
        self.gradebook = pd.DataFrame(
            [(student, f"Essay {item}") for student in ids for item in (1, 2, 3)],
            columns=["Student ID", "Assignment"],
        ).assign(Score=random.integers(70, 90, 3 * STUDENT_COUNT))
        self.set_marks(FAILING, 20)

    @staticmethod
    def _generate_days(ids, term_days):
        rows = [(student, to_date(term_day)) for term_day in term_days for student in ids]
        return pd.DataFrame(rows, columns=["Student ID", "Date"])

    def set_marks(self, student, mark):
        self.gradebook.loc[self.gradebook["Student ID"] == student, "Score"] = mark

    def drop_activity(self, students, first_day, last_day=TERM_DAYS):
        rows = self.activity
        is_dropped = rows["Student ID"].isin(students) & rows.Date.between(
            to_date(first_day), to_date(last_day)
        )
        self.activity = rows[~is_dropped]

    def export(self, term_day):
        for name in ("roster", "activity", "attendance", "gradebook"):
            frame = getattr(self, name)
            frame = frame[frame.Date <= to_date(term_day)] if "Date" in frame else frame
            frame.to_csv(self.directory / f"{name}.csv", index=False)

    def initialize(self):
        self.export(30)
        run_cli(self.directory, "init", *sorted(self.directory.glob("*.csv")))
        path = self.directory / "eduwatch.toml"
        settings = tomllib.loads(path.read_text("utf-8"))
        settings.setdefault("alerts", {})["operator"] = OPERATOR
        del settings["models"]["groups"]  # It is slow, and raises no alerts.
        path.write_text(tomli_w.dumps(settings), "utf-8")

    def run(self, term_day, **options):
        """Export the frames and run a cycle on `term_day`. Return the texts of the operator's new notices."""
        self.export(term_day)
        with Workspace.open(self.directory) as workspace:
            self.cycle = run_cycle(workspace, to_date(term_day), **options)
        messages = [
            each for each in read_outbox(self.directory) if each["Message-ID"] not in self._seen_message_ids
        ]
        self._seen_message_ids |= {message["Message-ID"] for message in messages}
        return [
            " ".join(get_text_body(message).split())
            for message in messages
            if message["To"] == OPERATOR and not message["Subject"].startswith("eduwatch in")
        ]

    def get_alerted_students(self):
        """Return the ids of the students with an open alert whose cause has not been seen to go."""
        with closing(Store.open(self.directory / STORE_FILE)) as store:
            rows = store.fetch_all(
                "SELECT students.student FROM history JOIN students ON students.id = history.student"
                " WHERE state = 'open' AND gone_since IS NULL"
                " AND entry IN (SELECT max(entry) FROM history GROUP BY alert)"
            )
        return {student for (student,) in rows}
