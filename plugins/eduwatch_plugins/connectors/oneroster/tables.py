"""Join OneRoster's entities into the roster and the tables of the source kinds.

Each row keeps the ids from which `state.restore_entities` recovers its entity.
"""

from collections.abc import Iterator
from datetime import date

import pandas as pd

from eduwatch import Notice, Problem, Snapshot
from eduwatch_plugins.connectors.course_names import build_course_names
from eduwatch_plugins.connectors.oneroster.state import Entities

# Maps `scoreStatus` to the coursework `status`. Each `status` maps to itself, for restored rows.
_STATUSES = {
    "exempt": "excused",
    "excused": "excused",
    "withdrawal": "excused",
    "not submitted": "not submitted",
    "missing": "not submitted",
    "submitted": "submitted",
    "partially graded": "submitted",
}
_ONE_DAY = pd.Timedelta(days=1)


class TableBuilder:
    """Builds tables from `entities`. Teachers are those on `as_of`. Rows with a dangling id are omitted."""

    def __init__(self, entities: Entities, as_of: date) -> None:
        self._entities, self._as_of = entities, pd.Timestamp(as_of)
        self._students = self._build_students()
        self._classes = self._build_classes()
        enrollments = self._build_enrollments()
        self._teachers = self._select_teachers(enrollments[enrollments.role == "teacher"])
        self._enrolments = enrollments[enrollments.role == "student"].merge(self._students, on="user_id")

    def build_roster(self) -> pd.DataFrame:
        """Return the enabled students. `teacher` is of their homeroom, or else of all their classes."""
        students = self._students[self._students.is_enabled]
        if students.empty:
            raise Problem(
                "The bundle has no enabled user with the role student, in users.csv (OneRoster 1.1) or "
                "roles.csv (1.2); export a bulk bundle that has them."
            )
        taught = self._enrolments.merge(self._teachers, on="class_id")
        taught = _keep_best(taught, "user_id", 2 * taught.is_active + taught.is_homeroom)
        homerooms = self._enrolments[self._enrolments.is_homeroom].sort_values("is_active", kind="stable")
        return students[["student", "name", "user_id", "role_ids"]].assign(
            teacher=students.user_id.map(_join_values(taught, "user_id", "email")),
            homeroom=students.user_id.map(homerooms.groupby("user_id").title.last()),
            ends=self._find_departure_dates().reindex(students.user_id).to_numpy(),
        )

    def check_class_dates(self) -> Iterator[Notice]:
        """Yield a notice if every enrolment has ended, since alerts concern only running classes."""
        if len(ends := self._enrolments.ends) and (ends < self._as_of).all():
            yield Notice(
                f"Every class in the bundle ended by {ends.max().date()}, so its results raise no alerts;"
                " export the current term, or look back with `run --as-of`."
            )

    def _find_departure_dates(self) -> pd.Series:
        """Return by user id the last date of each student who has left every class while others continue."""
        enrolments = self._enrolments
        has_ended = (enrolments.ends < self._as_of) & bool(enrolments.is_active.any())
        has_left = has_ended.groupby(enrolments.user_id).all()
        last_dates: pd.Series = enrolments.groupby("user_id").ends.max()
        return last_dates[has_left]

    def generate_course_tables(self) -> Iterator[Snapshot]:
        """Yield `enrolments`, `assignments` and `coursework`."""
        columns = ["student", "course", "starts", "ends"]
        state_columns = ["sourced_id", "user_id", "role_ids", "class_id", "begin_date", "end_date"]
        instructors = self._enrolments.class_id.map(_join_values(self._teachers, "class_id", "email"))
        yield Snapshot("enrolments", self._enrolments[columns + state_columns].assign(instructor=instructors))
        line_items = self._entities["lineItems"].rename(
            columns={
                "sourcedId": "item",
                "classSourcedId": "class_id",
                "dueDate": "due",
                "resultValueMax": "max_points",
            }
        )
        assignments = line_items.merge(self._classes[["class_id", "course"]], on="class_id")
        yield Snapshot("assignments", assignments)
        coursework = self._build_results().merge(assignments[["item", "course"]], on="item")
        coursework = coursework.merge(self._students[["user_id", "student"]], on="user_id")
        yield Snapshot("coursework", coursework)
        yield Snapshot("coursework", self._build_pending_work(assignments, coursework))

    def _build_pending_work(self, assignments: pd.DataFrame, coursework: pd.DataFrame) -> pd.DataFrame:
        """Return a row that is never missing for each result in `assignments` that may await grading.

        A bundle records no submissions, so an absent result means nothing until most of the class has one.
        """
        takers = self._enrolments[["class_id", "student"]].drop_duplicates()
        class_sizes = assignments.class_id.map(takers.class_id.value_counts())
        result_counts = assignments["item"].map(coursework["item"].value_counts()).fillna(0)
        ungraded = assignments.loc[2 * result_counts <= class_sizes, ["class_id", "course", "item"]]
        graded = coursework.loc[coursework["item"].isin(ungraded["item"]), ["item", "student"]]
        work = ungraded.merge(takers, on="class_id").merge(graded, how="left", indicator=True)
        return work.loc[work["_merge"] == "left_only", ["student", "course", "item"]].assign(status="not due")

    def _build_students(self) -> pd.DataFrame:
        users, roles = self._entities["users"], self._entities["roles"]
        role_ids = _join_values(roles[roles.role == "student"], "userSourcedId", "sourcedId", ",")
        users = users[users.sourcedId.isin(role_ids.index)]
        students = pd.DataFrame(
            {
                "user_id": users.sourcedId,
                "student": users.identifier.fillna(users.sourcedId),
                "name": (users.givenName.fillna("") + " " + users.familyName.fillna("")).str.strip(),
                "role_ids": users.sourcedId.map(role_ids),
                "is_enabled": users.enabledUser != "false",
            }
        )
        people = students[students.is_enabled].drop_duplicates(["student", "name"])
        if len(shared_ids := people.student[people.student.duplicated()]):
            message = "users.csv gives students of different names the same identifier{}; correct it."
            raise Problem(message.format(""), terminal_message=message.format(f", {shared_ids.iloc[0]!r}"))
        return students

    def _build_classes(self) -> pd.DataFrame:
        """Return the classes, each with a unique `course` name and the span of its terms."""
        classes = self._entities["classes"].set_index("sourcedId")
        term_ids = classes.termSourcedIds.str.split(",").explode().astype("str").str.strip()
        terms = self._entities["academicSessions"].set_index("sourcedId").reindex(term_ids)
        terms_by_class = terms.groupby(term_ids.index)
        columns = {
            "title": classes.title,
            "course": build_course_names(classes.title, classes.classCode),
            "is_homeroom": classes.classType == "homeroom",
            "term_start": terms_by_class.startDate.min(),
            "term_end": terms_by_class.endDate.max(),
        }
        return pd.DataFrame(columns, classes.index).reset_index(names="class_id")

    def _build_enrollments(self) -> pd.DataFrame:
        """Return the enrollments of all roles, with `starts` and `ends`. OneRoster's ends are exclusive."""
        enrollments = self._entities["enrollments"].rename(
            columns={
                "sourcedId": "sourced_id",
                "userSourcedId": "user_id",
                "classSourcedId": "class_id",
                "beginDate": "begin_date",
                "endDate": "end_date",
            }
        )
        enrollments = enrollments.merge(self._classes, on="class_id")
        starts = enrollments.begin_date.fillna(enrollments.term_start).dt.normalize()
        ends = enrollments.end_date.fillna(enrollments.term_end).dt.normalize() - _ONE_DAY
        is_active = ~(starts > self._as_of) & ~(ends < self._as_of)
        return enrollments.assign(starts=starts, ends=ends, is_active=is_active)

    def _select_teachers(self, enrollments: pd.DataFrame) -> pd.DataFrame:
        """Return `class_id` and `email` for the teachers in `enrollments`; active and primary ones win."""
        users = self._entities["users"]
        users = users[users.email.notna() & (users.enabledUser != "false")]
        teachers = enrollments.merge(users[["sourcedId", "email"]], left_on="user_id", right_on="sourcedId")
        # A student who assists in a class must not receive their classmates' alerts.
        teachers = teachers[~teachers.user_id.isin(self._students.user_id)]
        priority = 2 * teachers.is_active + (teachers.primary == "true")
        return _keep_best(teachers, "class_id", priority)[["class_id", "email"]]

    def _build_results(self) -> pd.DataFrame:
        results = self._entities["results"]
        score_status, score = results.scoreStatus, results.score
        status = score_status.map(_STATUSES).astype("str")
        status = status.mask((results.missing == "true") & (status != "excused"), "not submitted")
        # OneRoster 1.1 requires a score, so work that is not yet graded has a placeholder or a partial one.
        is_graded = score.notna() & (
            status.isna() | ((status == "submitted") & (score_status == "submitted") & (score != 0))
        )
        is_handed_in = results.textScore.notna() | score_status.isin(["fully graded", "late"])
        rows = pd.DataFrame(
            {
                "sourced_id": results.sourcedId,
                "user_id": results.studentSourcedId,
                "item": results.lineItemSourcedId,
                "mark": score.where(is_graded),
                "status": status.mask(status.isna() & is_handed_in, "submitted").mask(is_graded),
            }
        )
        return rows[is_graded | rows.status.notna()]


def _keep_best(rows: pd.DataFrame, key: str, priority: "pd.Series[int]") -> pd.DataFrame:
    """Return those of `rows` that have the highest `priority` for their value of the column `key`."""
    return rows[priority == priority.groupby(rows[key]).transform("max")]


def _join_values(rows: pd.DataFrame, key: str, column: str, separator: str = ", ") -> "pd.Series[str]":
    """Return the distinct values of `column` in `rows`, sorted and joined by `separator`, by `key`."""
    values_by_key: dict[str, set[str]] = {}
    for key_value, value in zip(rows[key].tolist(), rows[column].tolist(), strict=True):
        values_by_key.setdefault(key_value, set()).add(value)
    return pd.Series(
        {key: separator.join(sorted(values)) for key, values in values_by_key.items()}, dtype="str"
    )
