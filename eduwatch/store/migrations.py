"""The store's schema: the numbered scripts in schema/, applied in order by sqlite-utils.

The schema version is the set of script names in sqlite-utils' table `_sqlite_migrations`.
"""

import sqlite3
from pathlib import Path
from typing import TYPE_CHECKING

from eduwatch.errors import Problem

if TYPE_CHECKING:
    from sqlite_utils import Database

SCRIPTS = sorted((Path(__file__).parent / "schema").glob("*.sql"))


def get_applied_names(connection: sqlite3.Connection) -> set[str]:
    """Return the names of the scripts that have been applied to `connection`."""
    if not connection.execute("PRAGMA table_info(_sqlite_migrations)").fetchall():
        return set()
    return {name for (name,) in connection.execute("SELECT name FROM _sqlite_migrations")}


def is_up_to_date(connection: sqlite3.Connection) -> bool:
    """Return whether every script has been applied to `connection`. Raise `Problem` for an unknown one."""
    applied, known = get_applied_names(connection), {script.stem for script in SCRIPTS}
    if applied - known:
        raise Problem("eduwatch.db was written by a newer eduwatch; upgrade eduwatch. The file is untouched.")
    return applied == known


def apply_pending(database: "Database") -> None:
    """Apply the scripts that `database` lacks."""
    from sqlite_utils import Migrations

    migrations = Migrations("eduwatch")
    for script in SCRIPTS:

        @migrations(name=script.stem)
        def run_script(database: "Database", script: Path = script) -> None:
            # Within a transaction, `executescript` splits a script in quadratic time.
            for statement in script.read_text(encoding="utf-8").split(";\n"):
                database.execute(statement)

    migrations.apply(database)
    # A constant, not a counter: eduwatch 0.1.0 checks for unknown scripts only if this is not 0.
    database.execute("PRAGMA user_version = 2")
