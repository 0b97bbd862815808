"""The queries from which a cycle computes the overview, and the stored result."""

import json
from collections.abc import Iterable, Sequence
from datetime import date
from typing import NamedTuple

from eduwatch.config.rules import REFERRAL_ORIGIN
from eduwatch.store.alerts import NOT_UNDONE
from eduwatch.store.database import Store
from eduwatch.store.notes import NoteKind


class GroupFigures(NamedTuple):
    """The figures of one `group` in one `section` of the overview. The fields are the CSV's columns."""

    section: str
    group: str
    students: int
    answered: int | None = None
    median_days_to_contact: float | None = None
    awaiting_answer: int | None = None
    helpful: int | None = None
    already_knew: int | None = None
    wrong: int | None = None
    with_outcome: int | None = None
    other_students: int | None = None
    others_with_outcome: int | None = None


class Overview(NamedTuple):
    """The `figures` that the cycle as of `as_of` computed."""

    as_of: date
    figures: Sequence[GroupFigures]


class AlertProgress(NamedTuple):
    """How far a raised alert has got. Days are as-of dates; the `named_` fields are of its first digest."""

    student: int
    cohort: str
    origin: str
    unit: str | None
    course: str | None
    """The course that the alert's evidence named when it was raised."""
    raised_day: str
    episode: str
    is_open: bool
    named_entry: int | None
    named_day: str | None
    answer_entry: int | None
    """The audit entry of the latest response that was not undone."""
    verdict: str | None


class ContactDay(NamedTuple):
    """A contact with `student`, with its audit `entry` and its as-of `day`."""

    student: int
    entry: int
    day: str


def list_alert_progress(store: Store, channels: Iterable[str], cohorts: Iterable[str]) -> list[AlertProgress]:
    """Return the raised alerts in `cohorts`, oldest first. Only mail through `channels` names a student."""
    responses = f"FROM history AS response WHERE alert = a.id AND decision = state AND {NOT_UNDONE}"
    rows = store.connection.execute(
        f"""
        WITH named AS MATERIALIZED (
            SELECT m.alert, min(t.entry) AS entry, mail.as_of
            FROM mail CROSS JOIN attempts AS t ON t.mail = mail.id AND t.outcome = 'sent'
            CROSS JOIN mentions AS m ON m.mail = mail.id
            WHERE mail.channel IN (SELECT value FROM json_each(?)) GROUP BY m.alert)
        SELECT a.student, a.cohort, a.origin,
            (SELECT unit FROM profiles WHERE student = a.student AND cohort = a.cohort),
            -- The text search spares most alerts the much slower parsing of their evidence.
            iif(raised.evidence LIKE '%course"%' OR a.origin = '{REFERRAL_ORIGIN}', coalesce(
                nullif(json_extract(raised.evidence, '$.referrals[0][4]'), ''),
                (SELECT value FROM json_each(raised.evidence, '$.placeholders')
                 WHERE key LIKE '%.course' AND value != ''),
                (SELECT value FROM json_tree(raised.evidence)
                 WHERE path LIKE '$.facts.%' AND key IN ('course', 'item_course') AND value != '')), NULL),
            raised.day, latest.episode, latest.state = 'open' AND latest.gone_since ISNULL,
            named.entry, named.as_of, (SELECT max(entry) {responses}),
            (SELECT verdict {responses} AND verdict NOT NULL ORDER BY entry DESC LIMIT 1)
        FROM current_alerts AS a
        CROSS JOIN history AS raised
            ON raised.entry = (SELECT entry FROM history WHERE alert = a.id AND decision = 'raised')
        CROSS JOIN history AS latest ON latest.entry = (SELECT max(entry) FROM history WHERE alert = a.id)
        LEFT JOIN named ON named.alert = a.id
        WHERE a.cohort IN (SELECT value FROM json_each(?)) ORDER BY a.id
        """,
        (json.dumps(list(channels)), json.dumps(list(cohorts))),
    )
    return list(map(AlertProgress._make, rows))


def list_named_students(
    store: Store, channels: Iterable[str], cohorts: Iterable[str]
) -> list[tuple[str, str]]:
    """Return the cohort and school's id of each student in `cohorts` whom mail through `channels` named."""
    rows = store.connection.execute(
        """
        SELECT DISTINCT a.cohort, s.student
        FROM current_alerts AS a CROSS JOIN students AS s ON s.id = a.student
        WHERE a.cohort IN (SELECT value FROM json_each(?)) AND EXISTS (
            SELECT 1 FROM mentions AS m CROSS JOIN mail ON mail.id = m.mail
            CROSS JOIN attempts AS t ON t.mail = m.mail AND t.outcome = 'sent'
            WHERE m.student = a.student AND m.alert = a.id AND channel IN (SELECT value FROM json_each(?)))
        """,
        (json.dumps(list(cohorts)), json.dumps(list(channels))),
    )
    return rows.fetchall()


def list_contact_days(store: Store) -> list[ContactDay]:
    """Return every contact that reached a student, from a note or a response."""
    rows = store.connection.execute(
        f"""
        SELECT student, entry, day FROM notes WHERE kind = '{NoteKind.CONTACT}'
        UNION ALL SELECT response.student, entry, day
        FROM audit CROSS JOIN history AS response ON entry = audit.id
        WHERE kind = 'answer' AND decision = 'acknowledged' AND verdict IS NOT 'already-knew' AND {NOT_UNDONE}
        """
    )
    return list(map(ContactDay._make, rows))


def save_overview(store: Store, overview: Overview) -> None:
    """Replace the stored overview with `overview`."""
    with store.write_transaction():
        store.connection.execute("DELETE FROM overview")
        row = (str(overview.as_of), json.dumps(overview.figures, ensure_ascii=False))
        store.insert_prepared("overview", Overview._fields, [row])


def get_overview(store: Store) -> Overview | None:
    """Return the stored overview, or None if no cycle has saved one."""
    for as_of, figures in store.fetch_all("SELECT * FROM overview"):
        return Overview(date.fromisoformat(as_of), [GroupFigures(*row) for row in json.loads(figures)])
    return None
