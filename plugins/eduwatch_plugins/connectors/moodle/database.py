"""Query Moodle's tables, and convert its Unix times to the workspace's dates."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import eduwatch

if TYPE_CHECKING:
    from sqlalchemy import Connection

SECONDS_PER_DAY = 86_400
_CHUNK_ROWS = 200_000


class MoodleDatabase:
    """A Moodle database on `connection`, whose tables start with `prefix`.

    `as_of_start` and `as_of_end` are the Unix times that bound `request.as_of`. `history_start` is
    `history_days` before its end.
    """

    def __init__(
        self, connection: "Connection", prefix: str, request: eduwatch.ReadRequest, history_days: int
    ) -> None:
        self._connection, self._prefix, self._zone = connection, prefix, ZoneInfo(request.timezone)
        day_end = datetime.combine(request.as_of + timedelta(days=1), time.min, self._zone)
        self.as_of_end = int(day_end.timestamp())
        self.as_of_start = int((day_end - timedelta(days=1)).timestamp())
        self.history_start = int((day_end - timedelta(days=history_days)).timestamp())
        if not self.has_table("user_enrolments"):
            raise eduwatch.Problem(
                f"The database has no table {prefix}user_enrolments; set `prefix` as in Moodle's config.php."
            )

    def has_table(self, name: str) -> bool:
        """Return whether the table `name`, given without its prefix, exists."""
        return self._connection.dialect.has_table(self._connection, self._prefix + name)

    def fetch_frame(self, sql: str) -> pd.DataFrame:
        """Return the result of `sql`. As in Moodle's own code, `{name}` stands for a table."""
        return next(self.fetch_chunks(sql, None))

    def fetch_chunks(self, sql: str, chunk_rows: int | None = _CHUNK_ROWS) -> Iterator[pd.DataFrame]:
        """Yield the result of `sql` in at least one frame, each of up to `chunk_rows` rows (None for all)."""
        quote = self._connection.dialect.identifier_preparer.quote
        result = self._connection.exec_driver_sql(
            re.sub(r"\{(\w+)\}", lambda match: quote(self._prefix + match[1]), sql),
            execution_options={"stream_results": bool(chunk_rows), "no_parameters": True},
        )
        columns = list(result.keys())
        while True:
            rows = result.fetchmany(chunk_rows) if chunk_rows else result.fetchall()
            yield pd.DataFrame.from_records(list(map(tuple, rows)), columns=columns, coerce_float=True)
            if not chunk_rows or len(rows) < chunk_rows:
                return

    def format_local_day(self, column: str) -> str:
        """Return an SQL expression for the local day of the Unix time in `column`, in days since 1970.

        It lists the zone's offsets itself, because a MariaDB server need not have time zone tables.
        """
        margin = 366 * SECONDS_PER_DAY
        instants = pd.RangeIndex(self.history_start - margin, self.as_of_end + margin, 900)
        local_times = pd.to_datetime(instants, unit="s", utc=True).tz_convert(self._zone).tz_localize(None)
        offsets = pd.Series(local_times.as_unit("s").astype("int64") - instants, instants)
        last_offsets = offsets[offsets != offsets.shift(-1, fill_value=offsets.iloc[-1])]
        cases = " ".join(
            f"WHEN {column} < {instant + 900} THEN {offset}"
            for instant, offset in zip(last_offsets.index, last_offsets, strict=True)
        )
        offset_sql = f"CASE {cases} ELSE {offsets.iloc[-1]} END" if cases else str(offsets.iloc[-1])
        division = "DIV" if self._connection.dialect.name in ("mysql", "mariadb") else "/"
        return f"(({column} + {offset_sql}) {division} {SECONDS_PER_DAY})"

    def get_day_start(self, unix_time: int) -> datetime:
        """Return the local midnight at or before `unix_time`."""
        return datetime.combine(datetime.fromtimestamp(unix_time, self._zone).date(), time.min, self._zone)


def format_in_list(column: str, ids: Iterable[int]) -> str:
    """Return an SQL condition that `column` is one of the integers `ids`."""
    return f"{column} IN ({', '.join(str(int(each)) for each in ids) or 'NULL'})"


def convert_times(unix_times: pd.Series) -> pd.Series:
    """Return `unix_times` as times in UTC. Moodle's 0, which means unset, becomes missing."""
    seconds = unix_times.astype(float)
    return pd.to_datetime(seconds.where(seconds > 0), unit="s", utc=True)


def convert_days(days: ArrayLike) -> pd.DatetimeIndex:
    """Return the dates of `days`, which are counted from 1970."""
    return pd.DatetimeIndex(np.asarray(days, np.int64).astype("datetime64[D]"))
