"""Read the result of an SQL query as tables of text, formatted like a CSV export."""

import math
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from eduwatch.config.sources import DEFAULT_QUERY_TIMEOUT
from eduwatch.errors import Problem
from eduwatch.formatting import collapse_whitespace
from eduwatch.readers.header import name_columns
from eduwatch.readers.normalization import normalize_blocks
from eduwatch.readers.raw_table import RawBlock, format_cell
from eduwatch.readers.table import FileParseState, TextTable

if TYPE_CHECKING:
    from sqlalchemy import Connection

CHUNK_ROWS = 50_000
_CONNECT_TIMEOUT_SECONDS = 30
_CANCEL_DELAY_SECONDS = 1  # The client timeout must fire before the server cancels.


def read_query(url_env: str, query: str, timeout: float = DEFAULT_QUERY_TIMEOUT) -> Iterator[TextTable]:
    """Yield the rows of `query` in chunks, from the database whose URL is in the variable `url_env`.

    Raise `Problem` once connecting and fetching have together taken `timeout` seconds.
    """
    # `url_env` may mistakenly be the URL itself, so the error must not quote it.
    if not url_env.isidentifier():
        raise Problem("url_env must be the name of an environment variable; put the database's URL in that.")
    tables, remaining_seconds = _fetch_tables(url_env, query, timeout), timeout
    while True:
        start_time = time.monotonic()
        try:
            table = _fetch_in_background(tables).result(remaining_seconds)
        except TimeoutError:
            raise Problem(
                f"The query at {url_env} did not finish within its timeout of {timeout:g} s; "
                "check the database for a locked table, or raise `timeout` in the source's settings."
            ) from None
        if table is None:
            return
        remaining_seconds -= time.monotonic() - start_time
        yield table


def _fetch_in_background(tables: Iterator[TextTable]) -> Future[TextTable | None]:
    """Fetch the next of `tables` in a daemon thread: no driver's call can be interrupted portably."""
    future: Future[TextTable | None] = Future()

    def fetch_next() -> None:
        try:
            future.set_result(next(tables, None))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=fetch_next, daemon=True).start()
    return future


def _set_statement_timeout(connection: "Connection", seconds: float) -> None:
    """Have the database cancel a statement after `seconds`, so that an abandoned query frees its locks."""
    milliseconds = min(math.ceil(seconds * 1000), 2**31 - 1)
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SET LOCAL statement_timeout = {milliseconds}")
    elif getattr(connection.dialect, "is_mariadb", False):
        connection.exec_driver_sql(f"SET max_statement_time = {seconds:f}")
    elif connection.dialect.name == "mysql":
        # MySQL before 5.7.8 has no such variable, and skips a comment with a later version.
        connection.exec_driver_sql(f"/*!50708 SET max_execution_time = {milliseconds} */")
    elif connection.dialect.name == "sqlite":
        deadline = time.monotonic() + seconds
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {milliseconds}")
        connection.connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)


def _fetch_tables(url_env: str, query: str, timeout: float) -> Iterator[TextTable]:
    with connect_database(url_env, timeout) as connection:
        # Sent as written: neither :name nor % is a placeholder.
        result = connection.execution_options(stream_results=True, no_parameters=True).exec_driver_sql(query)
        header = [name or f"column {column_number}" for column_number, name in enumerate(result.keys(), 1)]
        parse_state = FileParseState(partial(read_query, url_env, query, timeout), ",")
        yield from normalize_blocks(
            _generate_blocks(result.partitions(CHUNK_ROWS)),
            name_columns(header, []),
            f"The query at {url_env}",
            parse_state,
        )


@contextmanager
def connect_database(url_env: str, timeout: float = DEFAULT_QUERY_TIMEOUT) -> Iterator["Connection"]:
    """Yield an SQLAlchemy connection to the URL in the environment variable `url_env`.

    Its queries share one snapshot, each may take `timeout` seconds, and any change is rolled back.
    A database error becomes a `Problem` that quotes no credentials.
    """
    with _connect(url_env) as connection:
        from sqlalchemy.exc import SQLAlchemyError

        try:
            if connection.dialect.name == "postgresql":  # This is the default of MariaDB and MySQL.
                connection.execution_options(isolation_level="REPEATABLE READ")
            _set_statement_timeout(connection, timeout + _CANCEL_DELAY_SECONDS)
            yield connection
        except SQLAlchemyError as error:
            location, driver_message = f"The query at {url_env}", _format_driver_error(error, connection)
            # A driver's message may quote a cell, as in: invalid input syntax for type integer: "Ann".
            raise Problem(
                f"{location} failed ({type(error).__name__}); `eduwatch check` shows the database's message.",
                terminal_message=f"{location} failed ({driver_message}); correct the query.",
            ) from None


def _connect(url_env: str) -> "Connection":
    """Connect to the URL in the variable `url_env`. Errors omit the driver's text, which has credentials."""
    try:
        import sqlalchemy
    except ImportError:
        raise Problem("A database source needs SQLAlchemy; install eduwatch[database].") from None
    if not os.environ.get(url_env):
        raise Problem(f"The environment variable {url_env} is not set; put the database's URL in it.")
    try:
        url = sqlalchemy.make_url(os.environ[url_env])
        if url.get_driver_name() in ("psycopg", "psycopg2", "pymysql", "mysqldb"):
            url = url.set(query={"connect_timeout": str(_CONNECT_TIMEOUT_SECONDS), **url.query})
        return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect()
    except ImportError as error:
        raise Problem(f"The database at {url_env} needs the driver {error.name}; install it.") from None
    except (sqlalchemy.exc.ArgumentError, ValueError, TypeError):
        example = "postgresql+psycopg://user:password@host/name"
        raise Problem(f"{url_env} does not hold a database URL; write one like {example}.") from None
    except sqlalchemy.exc.SQLAlchemyError:
        raise Problem(
            f"The database at {url_env} cannot be reached or refused the login; "
            "check that it is running, and the host, name, user and password in that variable."
        ) from None


def _format_driver_error(error: Exception, connection: "Connection") -> str:
    """Return the first line of `error`, with the password, host and user of `connection` redacted."""
    cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
    url = connection.engine.url
    for secret in filter(None, (url.password, url.host, url.username)):
        cause = cause.replace(secret, "...")
    return collapse_whitespace(cause)[:200]


def _generate_blocks(partitions: Iterable[Sequence[Sequence[Any]]]) -> Iterator[RawBlock]:
    first_row_number = 1
    for rows in partitions:
        yield RawBlock.from_rows(
            [list(map(format_cell, row)) for row in rows],
            range(first_row_number, first_row_number + len(rows)),
        )
        first_row_number += len(rows)
