"""The workspace builder: writes exports, settings and rules, runs eduwatch on them and reads the results."""

import csv
import itertools
import os
import re
import tomllib
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import jinja2
import pandas as pd
import tomli_w
from werkzeug.test import Client

from eduwatch.config.settings import parse_settings
from eduwatch.cycle import run_cycle
from eduwatch.delivery.signed_links import create_sign_in_link
from eduwatch.features.feature_store import FeatureStore
from eduwatch.ingest.importer import import_sources
from eduwatch.service.config_reloader import ConfigReloader
from eduwatch.service.server import add_monitoring_routes
from eduwatch.store import cycles
from eduwatch.store.database import STORE_FILE, Store, open_store
from eduwatch.store.students import find_student_key
from eduwatch.web import create_app
from eduwatch.workspace import Workspace
from helpers.cli import get_text_body, read_cli_table, read_outbox, run_cli, write_files
from helpers.console_client import ConsoleClient

START = date(2025, 3, 3)
DEFAULT_AS_OF = date(2025, 3, 31)
# Each day of logins is a partition to import, so `run_day` doubles the export only when it needs to.
INITIAL_EXPORTED_DAYS = 16
ANN, BOB, OPERATOR = "ann@example.edu", "bob@example.edu", "ops@example.edu"
LOW_MARK_RULE = {"if": "mark < 40", "then": "Has a mark of {mark}", "action": "Ask about it."}
INACTIVITY_RULE = {"if": "days_silent >= 14", "then": "Has not been online for {days_silent} days"}
STUDENT = re.compile(r"\b9\d{6}\b")


class TemplateCache(jinja2.BytecodeCache):
    """Shares compiled templates between the applications of all tests."""

    _code = {}

    def load_bytecode(self, bucket):
        bucket.code = self._code.get(bucket.key)

    def dump_bytecode(self, bucket):
        self._code[bucket.key] = bucket.code


TEMPLATE_CACHE = TemplateCache()


def to_date(number):
    return START + timedelta(days=number)


def to_student_id(number):
    return str(9_000_000 + number)


def get_named_students(message):
    """Return the numbers of the students in the digest `message`, in order."""
    lines = [line for line in get_text_body(message).splitlines() if "://" not in line]
    return [int(student_id) - 9_000_000 for student_id in STUDENT.findall("\n".join(lines))]


def series_to_dict(series):
    return {key: None if pd.isna(value) else value for key, value in series.items()}


class WorkspaceBuilder:
    """A workspace in `directory`. `save` writes `settings`, `rules`, the exports and the frames in `tables`.

    It generates `students` students: the even ones are Ann's and the odd ones Bob's, and all have a mark of
    70 and log in daily. With `students=None` it writes nothing, so the test supplies its own files.
    """

    def __init__(self, directory, students=8, rules=None, **settings):
        self.directory, self._seen_message_ids = Path(directory), set()
        self.settings, self.rules, self.roster, self.tables = {}, {}, {}, SimpleNamespace()
        self.exported_day_count = INITIAL_EXPORTED_DAYS
        self._mtimes = itertools.count(1_700_000_000)
        if students is not None:
            self._generate_students(students, rules, settings)

    def _generate_students(self, students, rules, settings):
        self.roster = {
            n: {
                "id": to_student_id(n),
                "name": f"Pupil N{n}x",
                "tutor": [ANN, BOB][n % 2],
                "starts": START,
                "ends": to_date(300),
                "left": "",
                "sex": "FM"[n % 2],
            }
            for n in range(students)
        }
        self.marks = [(to_student_id(n), START, "Maths", 70) for n in range(students)]
        self.logins = [(to_student_id(n), to_date(d)) for d in range(120) for n in range(students)]
        self.rules = {"low": LOW_MARK_RULE} if rules is None else rules
        self.settings = {
            "roster": {
                "path": "roster.csv",
                "student": "id",
                "counsellor": "tutor",
                "protected": ["sex"],
                **{key: key for key in ("name", "starts", "ends", "left")},
            },
            "sources": {
                "marks": {"path": "marks.csv", "student": "id", "time": "day"},
                "logins": {"path": "logins.csv", "student": "id", "time": "day"},
            },
            "features": {
                "mark": {"source": "marks", "column": "mark", "concern": "low", "label": "Latest mark"},
                "days_silent": {"source": "logins", "aggregate": "days_since", "concern": "high"},
            },
            **settings,
            "alerts": {"operator": OPERATOR, **settings.get("alerts", {})},
        }
        self.save()

    def add_marks(self, term_day, marks):
        self.marks += [(to_student_id(n), to_date(term_day), "Maths", mark) for n, mark in marks.items()]

    def save(self, logins_before=date.max):
        if self.roster:
            rows = list(self.roster.values())
            self._write_csv("roster.csv", list(rows[0]), [row.values() for row in rows])
            self._write_csv("marks.csv", ["id", "day", "course", "mark"], self.marks)
            logins = [row for row in self.logins if row[1] < logins_before]
            self._write_csv("logins.csv", ["id", "day"], logins)
        for name, frame in vars(self.tables).items():
            frame.to_csv(self.directory / f"{name}.csv", index=False)
        self._write_config()

    def configure(self, *toml_fragments, **features):
        """Replace the settings with `toml_fragments`. Each of `features` is the body of an inline table."""
        self.settings = tomllib.loads("\n".join(map(dedent, toml_fragments)))
        for name, definition in features.items():
            self.settings.setdefault("features", {}).update(tomllib.loads(f"{name} = {{ {definition} }}"))
        self._write_config()

    def write_file(self, name, text):
        """Write `text`, in which ' / ' separates lines, with a later mtime than any earlier call's."""
        write_files(self.directory, {name: text.replace(" / ", "\n") + "\n"})
        os.utime(self.directory / name, (mtime := next(self._mtimes), mtime))

    def edit_file(self, name, old, new):
        text = (self.directory / name).read_text("utf-8")
        assert old in text
        write_files(self.directory, {name: text.replace(old, new)})

    def _write_config(self):
        write_files(
            self.directory,
            {"eduwatch.toml": tomli_w.dumps(self.settings), "rules/rules.toml": tomli_w.dumps(self.rules)},
        )

    def _write_csv(self, name, header, rows):
        self.directory.mkdir(exist_ok=True)
        with (self.directory / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *rows])

    # In-process imports, features and cycles.

    @cached_property
    def store(self):
        """A connection to the workspace's store. The test or its fixture closes it."""
        return Store.open(self.directory / STORE_FILE)

    def load_settings(self):
        return parse_settings((self.directory / "eduwatch.toml").read_text("utf-8"))

    def try_import(self, day=None, accept=False):
        return import_sources(self.store, self.load_settings(), self.directory, day or DEFAULT_AS_OF, accept)

    def import_files(self, name=None, text=None, day=None, accept=False):
        """Write the file `name` if given, import without errors, and return the new row count by file."""
        if name:
            self.write_file(name, text)
        result = self.try_import(day, accept)
        assert (result.problems, result.roster_shrinkage_error) == ({}, None)
        self.last_import = result.files[-1].id if result.files else None
        return {file.file: file.rows for file in result.files}

    def open_feature_store(self, last_import=None, settings=None):
        return FeatureStore(self.store, settings or self.load_settings(), last_import)

    def get_feature(self, name, day=None, cohort="", **options):
        snapshot = self.open_feature_store(**options).get_snapshot(cohort, day or DEFAULT_AS_OF)
        return series_to_dict(snapshot.frame[name])

    def get_current_students(self, day):
        roster = self.open_feature_store().get_roster(day)
        return roster.student[roster.current].tolist()

    def run_cycle(self, as_of):
        with Workspace.open(self.directory) as workspace:
            return run_cycle(workspace, as_of)

    def get_latest_cycle_date(self):
        with open_store(self.directory) as store:
            return cycles.get_latest_cycle(store).as_of

    def get_student_key(self, student_id):
        with open_store(self.directory) as store:
            return find_student_key(store, student_id)

    # The console.

    @cached_property
    def _config_reloader(self):
        return ConfigReloader(self.directory)

    @cached_property
    def app(self):
        app = create_app(self._config_reloader)
        app.jinja_env.bytecode_cache = TEMPLATE_CACHE
        return app

    @cached_property
    def monitoring_client(self):
        return Client(add_monitoring_routes(self.app, self._config_reloader))

    def create_client(self, headers=None):
        return ConsoleClient(self.app, headers)

    def create_sign_in_link(self, username):
        return create_sign_in_link(self.load_settings(), self.directory, f"{username}@example.edu")

    def sign_in(self, username):
        client = self.create_client()
        assert client.open(self.create_sign_in_link(username), follow=False).status_code == 303
        return client

    def get_student_url(self, student_id):
        return f"/students/{self.get_student_key(student_id)}"

    # The command line.

    def __call__(self, *arguments, **options):
        return run_cli(self.directory, *arguments, **options)

    def read_table(self, *arguments):
        return read_cli_table(self.directory, *arguments)

    def run_day(self, term_day, *arguments, exit_code=0):
        """Save the data and run a cycle. Return its mail by recipient, without monthly summaries."""
        while self.exported_day_count <= term_day:
            self.exported_day_count *= 2
        self.save(logins_before=to_date(self.exported_day_count))
        self.output = self("run", "--as-of", to_date(term_day), *arguments, exit_code=exit_code).output
        new = [
            message
            for message in read_outbox(self.directory)
            if message["Message-ID"] not in self._seen_message_ids
        ]
        self._seen_message_ids |= {message["Message-ID"] for message in new}
        notifications = [message for message in new if not message["Subject"].startswith("eduwatch in")]
        assert len({message["To"] for message in notifications}) == len(notifications)
        return {str(message["To"]): message for message in notifications}

    def get_notified_students(self, term_day, *arguments, **options):
        return {
            to: get_named_students(message)
            for to, message in self.run_day(term_day, *arguments, **options).items()
        }

    def list_alerts(self, student=None):
        return self.read_table(
            "alerts", "list", *([] if student is None else ["--student", to_student_id(student)])
        )

    def get_alert_states(self, student):
        return [alert["state"] for alert in self.list_alerts(student)]

    def get_states_by_origin(self, student_id):
        return {
            row["origin"]: row["state"] for row in self.read_table("alerts", "list", "--student", student_id)
        }

    def get_audit_log(self, *filters):
        return self.read_table("audit", "log", *filters)

    def record_response(self, student, response, *arguments):
        return self("alerts", response, self.list_alerts(student)[-1]["id"], *arguments)

    def explain_student(self, student, term_day):
        return self("student", "show", to_student_id(student), "--as-of", to_date(term_day)).output
