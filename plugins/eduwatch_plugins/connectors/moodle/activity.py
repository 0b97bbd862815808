"""Students' own events in Moodle's log, counted by student, course and day, as the table `activity`."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

import eduwatch
from eduwatch_plugins.connectors.moodle.checksums import TableReader, compute_checksums, to_cursor
from eduwatch_plugins.connectors.moodle.database import MoodleDatabase, convert_days, format_in_list
from eduwatch_plugins.connectors.moodle.enrolments import Participants

# Level 2 is participation. `realuserid` is set while a member of staff is logged in as the student.
_IS_OWN_ACTIVITY = "edulevel = 2 AND anonymous = 0 AND realuserid IS NULL AND origin IN ('web', 'ws')"
# A row can be committed after rows with higher ids, so this period before the cursor is read again.
_OVERLAP_SECONDS = 3600


def read_activity(
    database: MoodleDatabase, participants: Participants, cursor: Mapping[str, Any]
) -> TableReader:
    """Yield the days that have events after `cursor`. Earlier days stay, even if Moodle purges its log."""
    last_rows = database.fetch_frame(
        "SELECT id, timecreated FROM {logstore_standard_log} ORDER BY id DESC LIMIT 1"
    )
    last_id, last_time = map(int, last_rows.iloc[0]) if len(last_rows) else (0, database.history_start)
    names = to_cursor(compute_checksums(participants.course_names.reset_index(), "id"))
    has_renamed_course = any(names.get(key, name) != name for key, name in cursor.get("names", {}).items())
    if not cursor or has_renamed_course or last_id < cursor["last_id"]:
        yield from _replace_days(database, participants, database.history_start)
    else:
        yield from _read_recent_days(database, participants, cursor)
    return {"last_id": last_id, "last_time": last_time, "names": names}


def _read_recent_days(
    database: MoodleDatabase, participants: Participants, cursor: Mapping[str, Any]
) -> Iterator[eduwatch.Change]:
    # With + 0, PostgreSQL uses the index on id, and does not scan that on timecreated from its start.
    [first_new_time] = database.fetch_frame(
        f"SELECT COALESCE(MIN(timecreated + 0), {int(cursor['last_time'])}) AS first_time"
        f" FROM {{logstore_standard_log}} WHERE id > {int(cursor['last_id'])} AND {_IS_OWN_ACTIVITY}"
    ).first_time
    first_time = max(min(first_new_time, cursor["last_time"] - _OVERLAP_SECONDS), database.history_start)
    since = int(database.get_day_start(int(first_time)).timestamp())
    yield from _replace_days(database, participants, since)
    if participants.new_user_ids:
        is_new = format_in_list("userid", participants.new_user_ids)
        condition = f"{is_new} AND timecreated >= {database.history_start} AND timecreated < {since}"
        for rows in _query_counts(database, participants, condition):
            yield eduwatch.Update("activity", rows, key=["student", "time"])


def _replace_days(
    database: MoodleDatabase, participants: Participants, since: int
) -> Iterator[eduwatch.Change]:
    """Yield the changes that replace each day with events at or after the Unix time `since`."""
    for rows in _query_counts(database, participants, f"timecreated >= {since}"):
        yield eduwatch.Deletion("activity", rows[["time"]].drop_duplicates())
        yield eduwatch.Update("activity", rows)


def _query_counts(
    database: MoodleDatabase, participants: Participants, condition: str
) -> Iterator[pd.DataFrame]:
    """Yield the counts of the events that meet the SQL `condition`."""
    for counts in database.fetch_chunks(
        f"SELECT {database.format_local_day('timecreated')} AS local_day, userid, courseid, COUNT(*) AS count"
        f" FROM {{logstore_standard_log}} WHERE {_IS_OWN_ACTIVITY} AND {condition} GROUP BY 1, 2, 3"
    ):
        counts["time"] = convert_days(counts.pop("local_day"))
        yield participants.add_names(counts)
