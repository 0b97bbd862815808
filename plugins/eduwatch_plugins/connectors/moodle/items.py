"""Moodle's assignments, quizzes and manual grade items, and a checksum of what each one's rows depend on."""

import pandas as pd

from eduwatch_plugins.connectors.moodle.checksums import compute_checksums
from eduwatch_plugins.connectors.moodle.database import MoodleDatabase, format_in_list
from eduwatch_plugins.connectors.moodle.enrolments import Participants

# An item is identified by `cmid`, the id of its course module. These select one row for each.
# A manual grade item has no course module, so its `cmid` is its negated id.
_DEFINITIONS = {
    "assign": "a.duedate AS due, a.nosubmissions AS is_offline, a.teamsubmission AS is_team,"
    " a.teamsubmissiongroupingid AS team_grouping",
    "quiz": "a.timeclose AS due, 0 AS is_offline, 0 AS is_team, 0 AS team_grouping",
}
_NUMERIC_GRADE_TYPE = 1
IS_SUBMITTED = "status = 'submitted'"
IS_FINISHED = "preview = 0 AND state IN ('finished', 'submitted')"


def format_is_released(column: str, database: MoodleDatabase) -> str:
    """Return an SQL condition that `column`, which is 0, 1 (hidden) or a release time, hides nothing."""
    return f"({column} <> 1 AND {column} < {database.as_of_end})"


def query_items(database: MoodleDatabase, participants: Participants) -> pd.DataFrame:
    """Return the visible assignments, quizzes and manual items of the students' courses, with grade items."""
    course_ids = participants.enrolments.courseid.unique()
    selects = [
        f"""
        SELECT cm.id AS cmid, m.name AS module, a.id AS instance, a.course AS courseid, a.name,
            COALESCE(cm.availability, '') AS availability,
            COALESCE(s.availability, '') AS section_availability, {columns}
        FROM {{{module}}} a
        JOIN {{modules}} m ON m.name = '{module}'
        JOIN {{course_modules}} cm ON cm.module = m.id AND cm.instance = a.id
        LEFT JOIN {{course_sections}} s ON s.id = cm.section
        WHERE cm.visible = 1 AND cm.deletioninprogress = 0 AND {format_in_list("a.course", course_ids)}
        """
        for module, columns in _DEFINITIONS.items()
    ]
    # A manual item is offline work with no deadline. A calculated one only repeats other items' grades.
    selects.append(
        "SELECT -id, 'manual', id, courseid, COALESCE(itemname, ''), '', '', 0, 1, 0, 0 FROM {grade_items}"
        f" WHERE itemtype = 'manual' AND COALESCE(calculation, '') = ''"
        f" AND {format_is_released('hidden', database)} AND {format_in_list('courseid', course_ids)}"
    )
    items = database.fetch_frame(" UNION ALL ".join(selects))
    items = items.astype({"cmid": "int64", "instance": "int64", "courseid": "int64", "module": "str"})
    items = items.merge(_query_grade_items(database), how="left")
    # The kind `coursework` takes an item's title to be its name without this suffix.
    return items.assign(
        item=items.pop("name").astype("str").str.strip() + " (" + items.cmid.abs().astype("str") + ")"
    )


def _query_grade_items(database: MoodleDatabase) -> pd.DataFrame:
    """Return one grade item for each `module` and `instance`."""
    grade_items = database.fetch_frame(
        f"""
        SELECT id AS itemid, CASE WHEN itemtype = 'manual' THEN itemtype ELSE itemmodule END AS module,
            CASE WHEN itemtype = 'manual' THEN id ELSE iteminstance END AS instance,
            grademin, grademax, gradepass,
            CASE WHEN gradetype = {_NUMERIC_GRADE_TYPE} AND {format_is_released("hidden", database)}
                THEN 1 ELSE 0 END AS has_marks
        FROM {{grade_items}}
        WHERE itemtype = 'manual'
            OR (itemtype = 'mod' AND itemmodule IN ('assign', 'quiz') AND itemnumber = 0)
        """
    )
    types = dict.fromkeys(grade_items.columns, float) | {"module": "str", "instance": "int64"}
    return grade_items.astype(types).drop_duplicates(["module", "instance"])


def query_overrides(database: MoodleDatabase) -> pd.DataFrame:
    """Return every deadline override. An extension is a user override with `is_extension` set."""
    overrides = database.fetch_frame(
        """
        SELECT 'assign' AS module, assignid AS instance, userid, groupid, sortorder, duedate AS due,
            0 AS is_extension FROM {assign_overrides}
        UNION ALL SELECT 'assign', assignment, userid, NULL, NULL, extensionduedate, 1
            FROM {assign_user_flags} WHERE extensionduedate > 0
        UNION ALL SELECT 'quiz', quiz, userid, groupid, NULL, timeclose, 0
            FROM {quiz_overrides} WHERE timeclose IS NOT NULL
        """
    )
    return overrides.astype(dict.fromkeys(overrides.columns, float) | {"module": "str", "instance": "int64"})


def compute_item_checksums(
    database: MoodleDatabase, participants: Participants, items: pd.DataFrame, overrides: pd.DataFrame
) -> pd.Series:
    """Return the checksum of each of `items`, by `item`. The database sums the large tables itself."""

    def query_checksums(key: str, totals: str, rows: str) -> pd.Series:
        sql = f"SELECT {key} AS group_key, COUNT(*) AS row_count, {totals} FROM {rows} GROUP BY {key}"
        return compute_checksums(database.fetch_frame(sql).astype(float), "group_key")

    enrolments = participants.enrolments[["courseid", "userid"]]
    enrolments = enrolments.assign(student=enrolments.userid.map(participants.students.student))
    submissions = query_checksums(
        "assignment",
        "SUM(timemodified) AS times, SUM(userid + groupid) AS ids",
        f"{{assign_submission}} WHERE {IS_SUBMITTED}",
    )
    attempts = query_checksums(
        "quiz", "SUM(timefinish) AS times, SUM(userid) AS ids", f"{{quiz_attempts}} WHERE {IS_FINISHED}"
    )
    grades = query_checksums(
        "itemid",
        "SUM(finalgrade) AS points, COUNT(finalgrade) AS marked, SUM(timemodified) AS times,"
        " SUM(CASE WHEN excluded > 0 THEN userid ELSE 0 END) AS excluded_ids,"
        f" SUM(CASE WHEN {format_is_released('hidden', database)} THEN userid ELSE 0 END) AS released_ids",
        "{grade_grades}",
    )
    groups = query_checksums(
        "g.courseid",
        "SUM(m.groupid * m.userid) AS members, SUM(gg.groupingid * m.groupid) AS groupings",
        "{groups_members} m JOIN {groups} g ON g.id = m.groupid"
        " LEFT JOIN {groupings_groups} gg ON gg.groupid = g.id",
    )
    dependencies = items.assign(
        course=items.courseid.map(participants.course_names),
        students=items.courseid.map(compute_checksums(enrolments, "courseid")),
        groups=items.courseid.map(groups),
        overrides=items.cmid.map(
            compute_checksums(overrides.merge(items[["module", "instance", "cmid"]]), "cmid")
        ),
        submissions=items.instance.map(submissions).where(items.module == "assign"),
        attempts=items.instance.map(attempts).where(items.module == "quiz"),
        grades=items.itemid.map(grades),
    )
    return compute_checksums(dependencies, "item")
