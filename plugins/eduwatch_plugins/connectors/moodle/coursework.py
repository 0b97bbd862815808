"""Each student's assignments, quizzes and manual grades, with deadlines, as the table `coursework`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

import eduwatch
from eduwatch_plugins.connectors.moodle import deadlines
from eduwatch_plugins.connectors.moodle.checksums import TableReader, find_changed_keys, to_cursor
from eduwatch_plugins.connectors.moodle.database import MoodleDatabase, convert_times, format_in_list
from eduwatch_plugins.connectors.moodle.deadlines import look_up_cells
from eduwatch_plugins.connectors.moodle.enrolments import Participants
from eduwatch_plugins.connectors.moodle.items import (
    IS_FINISHED,
    IS_SUBMITTED,
    compute_item_checksums,
    format_is_released,
    query_items,
    query_overrides,
)

_ITEMS_PER_BATCH = 5000


def read_coursework(
    database: MoodleDatabase, participants: Participants, cursor: Mapping[str, Any]
) -> TableReader:
    """Yield the rows of the items whose checksums differ from those in `cursor`."""
    items, overrides = query_items(database, participants), query_overrides(database)
    checksums = to_cursor(compute_item_checksums(database, participants, items, overrides))
    changed_names = find_changed_keys(cursor, checksums)
    yield eduwatch.Deletion("coursework", pd.DataFrame({"item": changed_names}))
    changed_items = items[items["item"].isin(changed_names)].sort_values(["courseid", "cmid"])
    for offset in range(0, len(changed_items), _ITEMS_PER_BATCH):
        batch = changed_items[offset : offset + _ITEMS_PER_BATCH]
        yield eduwatch.Update("coursework", _build_rows(database, participants, batch, overrides))
    return checksums


def _build_rows(
    database: MoodleDatabase, participants: Participants, items: pd.DataFrame, overrides: pd.DataFrame
) -> pd.DataFrame:
    """Return a row for each of `items` and each student of its course."""
    work = items.merge(participants.enrolments[["courseid", "userid"]])
    memberships = database.fetch_frame(
        "SELECT m.userid, g.courseid, m.groupid, COALESCE(gg.groupingid, 0) AS groupingid"
        " FROM {groups_members} m JOIN {groups} g ON g.id = m.groupid"
        " LEFT JOIN {groupings_groups} gg ON gg.groupid = g.id"
        f" WHERE {format_in_list('g.courseid', items.courseid.unique())}"
    ).astype("int64")
    due = deadlines.resolve_deadlines(
        work, overrides.merge(items[["module", "instance", "cmid"]]), memberships
    )
    submitted = _query_submission_times(database, work, memberships)
    grades = _query_grades(database, work)
    has_mark = (work.has_marks == 1) & (grades.is_released == 1) & ~(grades.excluded > 0)
    statuses = {
        "excused": grades.excluded > 0,
        "submitted": submitted.isna() & _get_offline_submission_mask(work, grades.finalgrade, submitted),
        "not due": (due == 0) | (work.is_offline == 1) | deadlines.get_restricted_mask(work, memberships),
        "not submitted": submitted.isna(),
    }
    status_codes = np.select(list(statuses.values()), range(len(statuses)), -1)
    return participants.add_names(
        work[["userid", "courseid", "item"]].assign(
            due=convert_times(due),
            submitted=convert_times(submitted),
            mark=(grades.finalgrade - work.grademin).where(has_mark),
            max_points=(work.grademax - work.grademin).where(work.has_marks == 1),
            status=pd.Categorical.from_codes(status_codes, pd.Index(statuses)),
        )
    )


def _get_offline_submission_mask(work: pd.DataFrame, grades: pd.Series, submitted: pd.Series) -> pd.Series:
    """Return whether each of `grades` shows that its row of `work` was handed in outside Moodle.

    Missing work may get a minimum grade above zero. So an item that has `submitted` times needs a passing
    grade, which without `gradepass` is over half of the range.
    """
    is_passing = (grades >= work.gradepass).where(
        work.gradepass > work.grademin, grades > (work.grademin + work.grademax) / 2
    )
    has_no_submissions = ~work.cmid.isin(work.cmid[submitted.notna()])
    return (
        is_passing
        | (has_no_submissions & (grades > work.grademin))
        | ((work.is_offline == 1) & grades.notna())
    )


def _query_submission_times(
    database: MoodleDatabase, work: pd.DataFrame, memberships: pd.DataFrame
) -> pd.Series:
    """Return when each row of `work` was first handed in, by the student or their team, as a Unix time."""
    is_quiz, is_assignment, is_team = work.module == "quiz", work.module == "assign", work.is_team == 1
    submissions = database.fetch_frame(
        "SELECT assignment AS instance, userid, groupid, timemodified AS submitted FROM {assign_submission}"
        f" WHERE {IS_SUBMITTED} AND {format_in_list('assignment', work.instance[is_assignment].unique())}"
    ).sort_values("submitted")
    attempts = database.fetch_frame(
        "SELECT quiz AS instance, userid, timefinish AS submitted FROM {quiz_attempts}"
        f" WHERE {IS_FINISHED} AND {format_in_list('quiz', work.instance[is_quiz].unique())}"
    ).sort_values("submitted")
    team_work = work[is_team].assign(groupid=deadlines.resolve_teams(work[is_team], memberships))
    times = [
        look_up_cells(work[is_quiz], attempts, ["instance", "userid"], "submitted"),
        look_up_cells(work[is_assignment & ~is_team], submissions, ["instance", "userid"], "submitted"),
        # A team's submission has the user id 0.
        look_up_cells(team_work, submissions[submissions.userid == 0], ["instance", "groupid"], "submitted"),
    ]
    return pd.Series(pd.concat(times), work.index)


def _query_grades(database: MoodleDatabase, work: pd.DataFrame) -> pd.DataFrame:
    """Return `finalgrade`, `excluded` and `is_released` for each row of `work`."""
    grades = database.fetch_frame(
        "SELECT itemid, userid, finalgrade, excluded,"
        f" CASE WHEN {format_is_released('hidden', database)} THEN 1 ELSE 0 END AS is_released"
        f" FROM {{grade_grades}} WHERE {format_in_list('itemid', work.itemid.dropna().unique())}"
    ).astype(float)
    keys = ["itemid", "userid"]
    return work[keys].astype(float).merge(grades.drop_duplicates(keys), how="left")
