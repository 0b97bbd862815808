"""Queries for the alerts, responses and students within a viewer's scope."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from eduwatch.config.rules import REFERRAL_ORIGIN
from eduwatch.store.database import Store
from eduwatch.store.student_search import NamedStudent


class AccessScope(NamedTuple):
    """The alerts that a viewer may access, always limited to current students.

    It covers the students of the addresses `caseloads`, every alert of `rules`, and the alerts of
    `escalating` rules that were mailed to one of `inboxes`.
    """

    caseloads: Sequence[str]
    rules: Sequence[str]
    escalating: Sequence[str]
    inboxes: Sequence[str]


class VisibleAlert(NamedTuple):
    """A raised alert within a scope. `is_notified` if a digest named the student in this episode."""

    id: int
    student: int
    cohort: str
    origin: str
    state: str
    decision: str
    gone_since: str | None
    until: str | None
    priority: float
    is_urgent_referral: bool
    is_notified: bool


class StoredResponse(NamedTuple):
    """A counsellor's response to one alert, or its undoing.

    `time` is when it was given, in UTC. `day` and `until` are as-of dates.
    """

    entry: int
    alert: int
    day: str
    state: str
    decision: str
    until: str | None
    verdict: str | None
    note: str | None
    close_reason: str | None
    time: str
    actor: str


_IS_CURRENT_SQL = "EXISTS (SELECT 1 FROM caseloads WHERE student = a.student AND cohort = a.cohort)"


def _build_in_clause(parameter: str) -> str:
    return f"IN (SELECT value FROM json_each(:{parameter}))"


def _build_parameters(scope: AccessScope, **extra_lists: Iterable[int] | None) -> dict[str, str]:
    return {name: json.dumps(list(values or ())) for name, values in (scope._asdict() | extra_lists).items()}


def _build_scope_query(scope: AccessScope, condition: str) -> str:
    """Return SQL for the id and student of the alerts in `scope` that meet `condition`.

    Branches with an empty list are omitted, because each would still cost a scan.
    """
    parts = [
        "SELECT a.id, a.student FROM caseloads AS c CROSS JOIN current_alerts AS a USING (student, cohort)"
        f" WHERE c.address {_build_in_clause('caseloads')} AND {condition}"
    ]
    if scope.rules:
        parts.append(
            f"SELECT id, student FROM current_alerts AS a WHERE origin {_build_in_clause('rules')}"
            f" AND {condition} AND {_IS_CURRENT_SQL}"
        )
    if scope.escalating:
        parts.append(
            "SELECT a.id, a.student FROM mail CROSS JOIN mentions AS m CROSS JOIN current_alerts AS a"
            f" WHERE recipient {_build_in_clause('inboxes')} AND m.mail = mail.id AND a.id = m.alert"
            f" AND origin {_build_in_clause('escalating')} AND {condition} AND {_IS_CURRENT_SQL}"
        )
    return " UNION ".join(parts)


def get_visible_alerts(
    store: Store, scope: AccessScope, student_keys: Sequence[int] | None = None
) -> list[VisibleAlert]:
    """Return the unresolved alerts in `scope` or, given `student_keys`, all their raised alerts."""
    condition = "1" if student_keys is None else f"a.student {_build_in_clause('students')}"
    rows = store.connection.execute(
        f"""
        SELECT a.id, a.student, a.cohort, a.origin, h.state, h.decision, h.gone_since, h.until, f.need,
            a.origin = '{REFERRAL_ORIGIN}' AND json_extract(f.evidence, '$.urgent') IS 1,
            (a.student, h.episode) IN (
                SELECT student, episode FROM mail CROSS JOIN mentions
                WHERE recipient {_build_in_clause("inboxes")} AND mentions.mail = mail.id)
        FROM ({_build_scope_query(scope, condition)}) AS seen
        CROSS JOIN history AS h ON h.entry = (SELECT max(entry) FROM history WHERE alert = seen.id)
        CROSS JOIN current_alerts AS a ON a.id = seen.id CROSS JOIN findings AS f ON f.alert = seen.id
        WHERE h.state NOT IN ('pending', 'lapsed') AND (h.state != 'resolved' OR {student_keys is not None})
        ORDER BY a.id
        """,
        _build_parameters(scope, students=student_keys),
    )
    return list(map(VisibleAlert._make, rows))


def list_visible_students(store: Store, scope: AccessScope) -> list[NamedStudent]:
    """Return the current students who are on a caseload in `scope`, or have a raised alert in it."""
    rows = store.connection.execute(
        f"""
        SELECT s.id, s.student, coalesce(c.name, '')
        FROM caseloads AS c CROSS JOIN students AS s ON s.id = c.student
        WHERE c.student IN (
            SELECT student FROM caseloads WHERE address {_build_in_clause("caseloads")}
            UNION SELECT seen.student FROM ({_build_scope_query(scope, "1")}) AS seen
            WHERE EXISTS (SELECT 1 FROM history WHERE alert = seen.id AND decision = 'raised'))
        """,
        _build_parameters(scope),
    )
    return list(map(NamedStudent._make, rows))


def list_responses(store: Store, alert_ids: Iterable[int]) -> list[StoredResponse]:
    """Return the responses to `alert_ids`, including undos, oldest first."""
    rows = store.connection.execute(
        f"SELECT {', '.join(StoredResponse._fields)}"
        " FROM history AS h CROSS JOIN audit AS e ON e.id = h.entry"
        " WHERE h.alert IN (SELECT value FROM json_each(?)) AND e.kind = 'answer' ORDER BY h.entry",
        [json.dumps(list(alert_ids))],
    )
    return list(map(StoredResponse._make, rows))
