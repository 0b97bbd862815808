"""Import a generated Moodle, against pandas.read_sql plus to_sql, and then one more day of it.

EDUWATCH_TEST_DATABASE must hold the SQLAlchemy URL of a PostgreSQL database, in which the tables named
benchmark_* are replaced.
"""

import argparse
import os
import re
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import sqlalchemy

from harness import REPOSITORY, CommandCost, measure_command, print_header, print_row

PREFIX = "benchmark_"
SCHEMA = (REPOSITORY / "tests/helpers/moodle_schema.sql").read_text()
DAY, TERM_DAYS = 86_400, 100
EVENTS_PER_STUDENT = 500
COURSES_PER_STUDENT, STUDENTS_PER_COURSE = 5, 50

# Each course has a teacher, ten items spread over the term, and a register each week.
SITE_SQL = """
INSERT INTO {role} VALUES (3, 'editingteacher'), (5, 'student');
INSERT INTO {modules} VALUES (1, 'assign'), (2, 'quiz');
INSERT INTO {user} (id, idnumber, firstname, lastname, email)
    SELECT n, 'S' || n, 'First' || n, 'Last' || n, n || '@example.edu'
    FROM generate_series(1, $students + $courses) n;
INSERT INTO {course} (id, shortname, startdate, enddate)
    SELECT n, 'C' || n, $start, $start + 130 * 86400 FROM generate_series(1, $courses) n;
INSERT INTO {context} SELECT id, 50, id FROM {course};
INSERT INTO {enrol} SELECT id, id, 0 FROM {course};
INSERT INTO {user_enrolments} (id, enrolid, userid)
    SELECT n * 5 + k, (n + k * ($courses / 5)) % $courses + 1, n
    FROM generate_series(1, $students) n, generate_series(0, 4) k
    UNION ALL SELECT -id, id, $students + id FROM {course};
INSERT INTO {role_assignments}
    SELECT id, CASE WHEN id > 0 THEN 5 ELSE 3 END, enrolid, userid FROM {user_enrolments};
CREATE TEMPORARY TABLE items AS SELECT c.id * 10 + k AS id, c.id AS course, k >= 8 AS is_quiz,
    $start + (10 + k * 12 + c.id % 12) * 86400 - 3600 AS due FROM {course} c, generate_series(0, 9) k;
INSERT INTO {assign} (id, course, name, duedate) SELECT id, course, 'Essay', due FROM items WHERE NOT is_quiz;
INSERT INTO {quiz} SELECT id, course, 'Quiz', due FROM items WHERE is_quiz;
INSERT INTO {course_modules} (id, module, instance) SELECT id, 1 + is_quiz::int, id FROM items;
INSERT INTO {grade_items} (id, itemtype, itemmodule, iteminstance, grademax)
    SELECT id, 'mod', CASE WHEN is_quiz THEN 'quiz' ELSE 'assign' END, id, 100 FROM items;
CREATE TEMPORARY TABLE work AS SELECT row_number() OVER () AS id, i.id AS item, is_quiz, userid,
    due - (random() * 3 * 86400)::int AS submitted, due + 5 * 86400 AS graded
    FROM items i JOIN {user_enrolments} ue ON ue.enrolid = i.course WHERE ue.id > 0 AND random() < 0.92;
INSERT INTO {attendance} SELECT id, id FROM {course};
INSERT INTO {attendance_statuses} (id, description) VALUES (1, 'Present'), (2, 'Absent');
CREATE TEMPORARY TABLE sessions AS SELECT c.id * 100 + k AS id, c.id AS course,
    $start + (k * 7 + c.id % 7) * 86400 + 36000 AS sessdate FROM {course} c, generate_series(0, 17) k;
CREATE SEQUENCE {ids} OWNED BY {logstore_standard_log}.id
"""
# The events from the Unix time $since until $until. A visit is a login and four events in one course.
PERIOD_SQL = """
INSERT INTO {logstore_standard_log} (id, userid, courseid, edulevel, timecreated)
    SELECT nextval('{ids}'), student, (student + course * ($courses / 5)) % $courses + 1,
        CASE WHEN k = 0 THEN 0 ELSE 2 END, visited
    FROM (SELECT 1 + floor(random() * $students)::int AS student, floor(random() * 5)::int AS course,
        $since + n::bigint * ($until - $since) / $visits AS visited FROM generate_series(0, $visits - 1) n) v,
        LATERAL generate_series(0, 4 + 0 * v.course) k;
INSERT INTO {assign_submission} SELECT id, item, userid, 0, 'submitted', submitted
    FROM work WHERE NOT is_quiz AND submitted >= $since AND submitted < $until;
INSERT INTO {quiz_attempts} SELECT id, item, userid, 0, 'finished', submitted
    FROM work WHERE is_quiz AND submitted >= $since AND submitted < $until;
INSERT INTO {grade_grades} SELECT id, item, userid, round(30 + random() * 70), 0, 0, graded
    FROM work WHERE graded >= $since AND graded < $until;
INSERT INTO {attendance_sessions} SELECT id, course, sessdate, sessdate
    FROM sessions WHERE sessdate >= $since AND sessdate < $until;
INSERT INTO {attendance_log} SELECT nextval('{ids}'), s.id, userid, 1 + (random() < 0.1)::int
    FROM sessions s JOIN {user_enrolments} ue ON ue.enrolid = s.course
    WHERE ue.id > 0 AND sessdate >= $since AND sessdate < $until
"""
# Moodle has an index that starts with each of these columns.
INDEXES = {
    "logstore_standard_log": "timecreated",
    "assign_submission": "assignment",
    "quiz_attempts": "quiz",
    "grade_grades": "itemid",
    "attendance_log": "sessionid",
    "role_assignments": "userid",
}


def execute_script(connection: sqlalchemy.Connection, script: str, **values: int) -> None:
    """Execute `script`, replacing each {table} with its prefixed name and each $name with its value."""
    script = re.sub(
        r"\$(\w+)", lambda match: str(values[match[1]]), re.sub(r"\{(\w+)\}", rf"{PREFIX}\1", script)
    )
    for statement in filter(str.strip, script.split(";")):
        connection.execute(sqlalchemy.text(statement))


def list_tables() -> list[str]:
    """Return the names of the schema's tables, without the prefix."""
    return re.findall(r"CREATE TABLE \{(\w+)\}", SCHEMA)


def copy_with_pandas(target: str) -> None:
    """Copy the tables, which have only the columns that the connector reads, to the SQLite file `target`."""
    engine = sqlalchemy.create_engine(os.environ["EDUWATCH_TEST_DATABASE"])
    with engine.connect().execution_options(stream_results=True) as source, sqlite3.connect(target) as store:
        for table in list_tables():
            for chunk in pd.read_sql(f"SELECT * FROM {PREFIX}{table}", source, chunksize=200_000):
                chunk.to_sql(table, store, if_exists="append", index=False)


def run_benchmark(connection: sqlalchemy.Connection, student_count: int, directory: Path) -> None:
    """Generate a site of `student_count` students on `connection`, and print the costs of reading it."""
    today = int(time.time()) // DAY * DAY
    sizes = {"students": student_count, "courses": student_count * COURSES_PER_STUDENT // STUDENTS_PER_COURSE}
    visit_count, start = student_count * EVENTS_PER_STUDENT // 5, today - (TERM_DAYS + 1) * DAY
    execute_script(connection, f"SELECT setseed(0); {SCHEMA} {SITE_SQL}", **sizes, start=start)
    execute_script(connection, PERIOD_SQL, **sizes, since=start, until=today - DAY, visits=visit_count)
    for table, column in INDEXES.items():
        execute_script(connection, f"CREATE INDEX ON {{{table}}} ({column})")
    execute_script(connection, "".join(f"VACUUM ANALYZE {{{table}}};" for table in list_tables()))

    command = [sys.executable, "-m", "eduwatch", "-w", directory]
    params = ["--set=url_env=EDUWATCH_TEST_DATABASE", f"--set=prefix={PREFIX}"]
    costs: dict[str, CommandCost] = {}
    costs["read_sql and to_sql"] = measure_command(
        [sys.executable, __file__, "--copy-to", directory / "copy.db"]
    )
    costs["init"] = measure_command([*command, "init", "--timezone=UTC", "--connector=moodle", *params])
    costs["first import"] = measure_command([*command, "import"])
    execute_script(
        connection, PERIOD_SQL, **sizes, since=today - DAY, until=today, visits=visit_count // TERM_DAYS
    )
    costs["next night's import"] = measure_command([*command, "import"])
    print_header(
        f"{student_count:,} students, {visit_count * 5:,} log rows", "Seconds", "MB", "Of the first import"
    )
    for name, cost in costs.items():
        print_row(name, cost.seconds, cost.megabytes, f"{cost.seconds / costs['first import'].seconds:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=20_000)
    parser.add_argument("--copy-to", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not os.environ.get("EDUWATCH_TEST_DATABASE"):
        print("The Moodle benchmark is skipped: EDUWATCH_TEST_DATABASE is not set.")
    elif options.copy_to:
        copy_with_pandas(options.copy_to)
    else:
        engine = sqlalchemy.create_engine(os.environ["EDUWATCH_TEST_DATABASE"], isolation_level="AUTOCOMMIT")
        drop_script = "".join(f"DROP TABLE IF EXISTS {{{table}}};" for table in list_tables())
        with engine.connect() as connection, tempfile.TemporaryDirectory() as directory:
            execute_script(connection, drop_script)
            run_benchmark(connection, options.students, Path(directory))
            execute_script(connection, drop_script)


if __name__ == "__main__":
    main()
