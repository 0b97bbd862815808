"""Build a Moodle database: a synthetic one, or one from exported tables."""

import csv
import gzip
import itertools
import re
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy

SCHEMA = Path(__file__).with_name("moodle_schema.sql").read_text()
STUDENT_ROLE, TEACHER_ROLE = 5, 3


def to_unix_time(day, hour=12):
    """Return the Unix time of `hour` UTC on `day` of March 2026."""
    return int(datetime(2026, 3, day, hour, tzinfo=UTC).timestamp())


class MoodleSite:
    """The tables with `prefix` in the database at `url`."""

    def __init__(self, url, prefix):
        self.prefix, self._ids = prefix, itertools.count(1000)
        self._engine = sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT")
        self._connection = self._engine.connect()

    def close(self):
        for table in sqlalchemy.inspect(self._connection).get_table_names():
            if table.startswith(self.prefix):
                self.execute(f"DROP TABLE {table}")
        self._connection.close()
        self._engine.dispose()

    def execute(self, sql, params=None):
        self._connection.execute(sqlalchemy.text(re.sub(r"\{(\w+)\}", rf"{self.prefix}\1", sql)), params)

    def insert(self, table, **row):
        """Insert `row` into `table`, and return its id."""
        row.setdefault("id", next(self._ids))
        self.execute(f"INSERT INTO {{{table}}} ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
        return row["id"]

    def create_tables(self):
        for statement in SCHEMA.split(";")[:-1]:
            self.execute(statement)
        self.insert("role", id=STUDENT_ROLE, archetype="student")
        self.insert("role", id=TEACHER_ROLE, archetype="editingteacher")
        self.insert("modules", id=1, name="assign")
        self.insert("modules", id=2, name="quiz")

    def load_tables(self, directory):
        """Load the files tables/*.csv.gz in `directory`, with the types in its columns.csv."""
        with (directory / "columns.csv").open() as file:
            types = {(row["table"], row["column"]): row["type"] for row in csv.DictReader(file)}
        quote = self._engine.dialect.identifier_preparer.quote
        for path in directory.glob("tables/*.csv.gz"):
            name = path.name.removesuffix(".csv.gz")
            with gzip.open(path, "rt", newline="") as file:
                header, *rows = csv.reader(file)
            columns = ", ".join(f"{quote(column)} {types[name, column]}" for column in header)
            self.execute(f"CREATE TABLE {{{name}}} ({columns})")
            placeholders = ", ".join(f":c{index}" for index in range(len(header)))
            params = [{f"c{index}": cell or None for index, cell in enumerate(row)} for row in rows]
            self._connection.exec_driver_sql("BEGIN")
            self.execute(f"INSERT INTO {{{name}}} VALUES ({placeholders})", params)
            self._connection.exec_driver_sql("COMMIT")

    def add_course(self, course, shortname, **fields):
        """Add the course with the id `course`, which is also that of its context and enrolment method."""
        self.insert("course", id=course, shortname=shortname, startdate=to_unix_time(1, 0), **fields)
        self.insert("context", id=course, contextlevel=50, instanceid=course)
        self.insert("enrol", id=course, courseid=course)

    def add_user(self, user, name, **fields):
        defaults = {"idnumber": name, "firstname": name.title(), "lastname": "Lee"}
        self.insert("user", id=user, email=f"{name}@example.edu", **defaults | fields)

    def enrol_user(self, user, course, role=STUDENT_ROLE, **fields):
        self.insert("user_enrolments", userid=user, enrolid=course, **fields)
        self.insert("role_assignments", userid=user, contextid=course, roleid=role)

    def add_group(self, group, course, users, grouping=None):
        self.insert("groups", id=group, courseid=course)
        for user in users:
            self.insert("groups_members", groupid=group, userid=user)
        if grouping:
            self.insert("groupings_groups", groupingid=grouping, groupid=group)

    def add_item(self, module, item, course, **fields):
        """Add an assignment or quiz out of 20, whose course module and grade item also have the id `item`."""
        self.insert(module, id=item, course=course, name="Work", **fields)
        self.insert("course_modules", id=item, module=1 if module == "assign" else 2, instance=item)
        self.insert("grade_items", id=item, itemtype="mod", itemmodule=module, iteminstance=item, grademax=20)

    def add_event(self, user, course, unix_time, **fields):
        self.insert("logstore_standard_log", userid=user, courseid=course, timecreated=unix_time, **fields)
