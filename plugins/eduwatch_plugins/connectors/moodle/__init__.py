"""The Moodle connector, which reads Moodle's database with SELECT statements only."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

import eduwatch
from eduwatch_plugins.connectors.moodle.activity import read_activity
from eduwatch_plugins.connectors.moodle.attendance import read_attendance
from eduwatch_plugins.connectors.moodle.coursework import read_coursework
from eduwatch_plugins.connectors.moodle.database import MoodleDatabase
from eduwatch_plugins.connectors.moodle.enrolments import load_participants, read_enrolments


class Moodle(eduwatch.Connector):
    """Students, activity, assignments, quizzes and attendance, from Moodle's database."""

    name = "moodle"
    needs_stored_tables = ("roster",)

    url_env: str
    """The environment variable that holds the database's SQLAlchemy URL."""
    prefix: str = Field(default="mdl_", pattern=r"^\w*$")
    """The table prefix, `$CFG->prefix` in Moodle's config.php."""
    student_id: Literal["idnumber", "username", "email"] = "idnumber"
    """The user field that holds the school's student id."""
    history_days: int = Field(default=365, ge=1, le=3650)
    """Older log rows, and courses that ended earlier, are not read."""

    def read(self, request: eduwatch.ReadRequest) -> Iterator[eduwatch.Change]:
        """Yield what has changed. The cursor has one entry for each table, which its reader returns."""
        previous = request.cursor or {}
        with eduwatch.connect_database(self.url_env, request.timeout) as connection:
            database = MoodleDatabase(connection, self.prefix, request, self.history_days)
            participants = load_participants(database, self.student_id, request.stored_tables.get("roster"))
            cursor = {}
            for table, read_table in (
                ("enrolments", read_enrolments),
                ("activity", read_activity),
                ("coursework", read_coursework),
                ("attendance", read_attendance),
            ):
                cursor[table] = yield from read_table(database, participants, previous.get(table, {}))
        yield eduwatch.Cursor(cursor)
