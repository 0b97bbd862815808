"""Alerts, their history, and the newest evidence for each."""

import json
import sqlite3
from collections.abc import Container, Iterable, Mapping
from datetime import date
from typing import NamedTuple

from pydantic_core import from_json

from eduwatch.store import audit_log
from eduwatch.store.database import Store
from eduwatch.store.evidence import Evidence, decode_evidence

COHORT_RENAME = "cohort-rename"  # The kind of audit entry.
LIVE_STATES = ("open", "acknowledged", "snoozed", "dismissed")

_JOIN_LATEST_HISTORY = "JOIN history AS h ON h.entry = (SELECT max(entry) FROM history WHERE alert = a.id)"
# SQL condition: the history row `response` still applies. An undo always directly follows its response.
NOT_UNDONE = """(SELECT decision FROM history WHERE alert = response.alert AND entry > response.entry
    ORDER BY entry LIMIT 1) IS NOT 'undone'"""


class Alert(NamedTuple):
    """An alert's state. It is `pending` before it is raised, and `lapsed` if it never is.

    `episode` is the date since which the student has continuously had alerts.
    """

    student: int
    cohort: str
    origin: str
    since: date
    state: str = "pending"
    decision: str = ""
    episode: date | None = None
    gone_since: date | None = None
    until: date | None = None
    telling: Mapping[str, str] = {}
    id: int = 0


_ALERT_COLUMNS = (
    "a.student, cohort, origin, since, state, decision, episode, gone_since, until, telling, a.id"
)


class HistoryRecord(NamedTuple):
    """One transition or response. `alert` is the state that resulted, as of `as_of`."""

    alert: Alert
    entry_id: int
    as_of: date
    time: str
    actor: str
    evidence: Evidence | None
    """Present only on the transition that raised the alert, and on each recurrence."""
    verdict: str | None
    note: str | None
    close_reason: str | None


class LatestEvidence(NamedTuple):
    """An alert's newest `evidence`, from the cycle as of `as_of`."""

    as_of: str
    evidence: Evidence


class AlertMilestones(NamedTuple):
    """The audit entries of an alert's latest occurrence and latest effective response; 0 for none."""

    occurrence_entry_id: int = 0
    response_entry_id: int = 0
    informed_addresses: frozenset[str] = frozenset()
    """The author of that response, and the alert's recipients before it."""


class ListedAlert(NamedTuple):
    """A raised alert, as `alerts list` shows it."""

    id: int
    student_key: int
    student_id: str
    cohort: str
    origin: str
    state: str
    first_notified: str | None
    """The as-of date of the first digest that was sent with this alert."""
    evidence: Evidence


class OriginCounts(NamedTuple):
    """One origin's alerts: raised, unresolved, and by verdict. The fields are columns of `rules list`."""

    fired: int = 0
    live: int = 0
    helpful: int = 0
    already_knew: int = 0
    wrong: int = 0


def _decode_alert(row: sqlite3.Row) -> Alert:
    """Decode a `row` that begins with `_ALERT_COLUMNS`."""
    student, cohort, origin, since, state, decision, *dates, statuses, alert_id = row[: len(Alert._fields)]
    episode, gone_since, until = map(_parse_date, dates)
    return Alert(
        student,
        cohort,
        origin,
        date.fromisoformat(since),
        state,
        decision,
        episode,
        gone_since,
        until,
        from_json(statuses),
        alert_id,
    )


def _parse_date(text: str | None) -> date | None:
    return date.fromisoformat(text) if text else None


def _select_alerts(store: Store, where: str, *params: object) -> list[Alert]:
    sql = (
        f"SELECT {_ALERT_COLUMNS} FROM current_alerts AS a {_JOIN_LATEST_HISTORY} WHERE {where} ORDER BY a.id"
    )
    return [_decode_alert(row) for row in store.fetch_all(sql, *params)]


def get_unfinished_alerts(store: Store, as_of: date) -> list[Alert]:
    """Return the alerts that are not resolved or lapsed, and those manually resolved since `as_of`."""
    manually_resolved = "h.decision = 'resolved' AND h.day >= ?"
    return _select_alerts(store, f"h.state NOT IN ('resolved', 'lapsed') OR {manually_resolved}", str(as_of))


def get_matching_students(store: Store, origins: Iterable[str]) -> dict[tuple[str, str], list[int]]:
    """Return, by cohort and each of `origins`, the keys of the students whose live alert last matched."""
    student_keys: dict[tuple[str, str], list[int]] = {}
    where = "origin IN (SELECT value FROM json_each(?)) AND gone_since ISNULL"
    for alert in _select_alerts(store, where, json.dumps(list(origins))):
        if alert.state in LIVE_STATES:
            student_keys.setdefault((alert.cohort, alert.origin), []).append(alert.student)
    return student_keys


def get_alerts_answered_since(store: Store, entry_id: int) -> set[int]:
    """Return the ids of the alerts that have a response, undo or referral after the entry `entry_id`."""
    rows = store.fetch_all(
        "SELECT alert FROM audit AS e CROSS JOIN history ON entry = e.id WHERE kind = 'answer' AND e.id > ?1"
        " UNION ALL SELECT alert FROM referrals WHERE entry > ?1",
        entry_id,
    )
    return {row["alert"] for row in rows}


def get_milestones(store: Store, alert_ids: Iterable[int]) -> dict[int, AlertMilestones]:
    """Return the milestones of each of `alert_ids`."""
    rows = store.fetch_all(
        f"""
        WITH entries AS MATERIALIZED (
            SELECT value AS alert_id,
                (SELECT max(entry) FROM history WHERE alert = value AND decision IN ('raised', 'recurred'))
                    AS occurrence_entry,
                (SELECT max(entry) FROM history AS response
                 WHERE alert = value AND decision = state AND {NOT_UNDONE}) AS response_entry
            FROM json_each(?))
        SELECT *, (SELECT actor FROM audit WHERE id = response_entry),
            (SELECT telling FROM history WHERE alert = alert_id AND entry < response_entry
             AND telling != '{{}}' ORDER BY entry DESC LIMIT 1)
        FROM entries
        """,
        json.dumps(list(alert_ids)),
    )
    return {
        alert_id: AlertMilestones(
            occurrence_entry or 0,
            response_entry or 0,
            frozenset([actor, *from_json(statuses or "{}")]) - {None},
        )
        for alert_id, occurrence_entry, response_entry, actor, statuses in rows
    }


def get_student_alerts(store: Store, student_key: int) -> list[Alert]:
    """Return every alert of `student_key`, oldest first."""
    return _select_alerts(store, "a.student = ?", student_key)


def get_alert(store: Store, alert_id: int) -> Alert | None:
    """Return the alert `alert_id`, or None."""
    return next(iter(_select_alerts(store, "a.id = ?", alert_id)), None)


def get_history(store: Store, alert_id: int) -> list[HistoryRecord]:
    """Return every transition of, and response to, the alert `alert_id`, oldest first."""
    rows = store.fetch_all(
        f"SELECT {_ALERT_COLUMNS}, h.*, e.time, e.actor FROM current_alerts AS a"
        " JOIN history AS h ON h.alert = a.id JOIN audit AS e ON e.id = h.entry"
        " WHERE a.id = ? ORDER BY h.entry",
        alert_id,
    )
    return [
        HistoryRecord(
            alert=_decode_alert(row),
            entry_id=row["entry"],
            as_of=date.fromisoformat(row["day"]),
            time=row["time"],
            actor=row["actor"],
            evidence=decode_evidence(row["evidence"]) if row["evidence"] else None,
            verdict=row["verdict"],
            note=row["note"],
            close_reason=row["close_reason"],
        )
        for row in rows
    ]


def save_alert(
    store: Store, alert: Alert, as_of: date, kind: str = "alert", **text_columns: str | None
) -> Alert:
    """Append the state of `alert` on `as_of` to its history, and return it with its id assigned.

    `kind` is the audit entry's kind. `text_columns` may be `evidence`, `verdict`, `note` and `close_reason`.
    """
    seals = {"history": audit_log.get_next_entry_id(store)}
    if not alert.id:
        identity = {"student": alert.student, "cohort": alert.cohort, "origin": alert.origin}
        alert_id = store.insert_prepared(
            "alerts", [*identity, "since"], [[*identity.values(), str(alert.since)]]
        )
        alert = alert._replace(id=alert_id)
        seals["alerts"] = alert.id
    dates = {"day": as_of, "episode": alert.episode, "gone_since": alert.gone_since, "until": alert.until}
    history_row = {
        "entry": seals["history"],
        "alert": alert.id,
        "student": alert.student,
        "state": alert.state,
        "decision": alert.decision,
        "telling": audit_log.compact_json(alert.telling),
        **{column: value and str(value) for column, value in dates.items()},
        **text_columns,
    }
    store.insert_prepared("history", list(history_row), [list(history_row.values())])
    detail: dict[str, object] = {"alert": alert.id, "as_of": as_of, "decision": alert.decision}
    if alert.telling:
        detail["telling"] = sorted(set(alert.telling.values()))
    audit_log.append_entry(store, kind, detail, student=alert.student, model=alert.origin, seals=seals)
    return alert


def save_findings(store: Store, findings: Iterable[tuple[int, int, str, float, str]]) -> None:
    """Upsert `findings`, which are rows of the table of that name: each alert's latest evidence."""
    store.connection.executemany(
        """INSERT INTO findings (alert, student, as_of, need, evidence) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (alert) DO UPDATE
        SET (as_of, need, evidence) = (excluded.as_of, excluded.need, excluded.evidence)""",
        findings,
    )


def get_unfinished_cohorts(store: Store) -> set[str]:
    """Return the names of the cohorts that have an alert that is not resolved or lapsed."""
    rows = store.fetch_all(
        f"SELECT DISTINCT a.cohort FROM current_alerts AS a {_JOIN_LATEST_HISTORY}"
        " WHERE h.state NOT IN ('resolved', 'lapsed')"
    )
    return {row["cohort"] for row in rows}


def rename_cohort(store: Store, old_name: str, new_name: str) -> None:
    """Move every alert of the cohort `old_name` to `new_name`, and log it. Sealed rows are unchanged."""
    with store.write_transaction():
        store.connection.execute(
            "UPDATE findings SET renamed_cohort = ?"
            " WHERE alert IN (SELECT id FROM current_alerts WHERE cohort = ?)",
            (new_name, old_name),
        )
        audit_log.append_entry(store, COHORT_RENAME, {"old_name": old_name, "new_name": new_name})


def find_former_cohort_name(store: Store, name: str, candidates: Container[str]) -> str:
    """Return the latest of `name` and its former names that is among `candidates`, or else `name`."""
    former_name = name
    for entry in reversed(list(audit_log.find_entries(store, audit_log.EntryFilter(kind=COHORT_RENAME)))):
        detail = entry.parse_detail() or {}
        if former_name not in candidates and detail.get("new_name") == former_name:
            former_name = detail.get("old_name", former_name)
    return former_name if former_name in candidates else name


def get_latest_evidence(store: Store, alert_ids: Iterable[int]) -> dict[int, LatestEvidence]:
    """Return the newest evidence for each of `alert_ids` that has any."""
    sql = "SELECT alert, as_of, evidence FROM findings WHERE alert IN (SELECT value FROM json_each(?))"
    rows = store.connection.execute(sql, [json.dumps(list(alert_ids))])
    return {alert_id: LatestEvidence(as_of, decode_evidence(evidence)) for alert_id, as_of, evidence in rows}


def list_alerts(store: Store, channels: Iterable[str], alert_id: int | None = None) -> list[ListedAlert]:
    """Return the raised alerts, or only `alert_id`. Only mail through `channels` counts as notifying."""
    rows = store.fetch_all(
        f"""
        SELECT a.id, a.student, s.student, a.cohort, a.origin, h.state,
            (SELECT min(mail.as_of) FROM mentions AS m JOIN mail ON mail.id = m.mail
             JOIN attempts AS t ON t.mail = m.mail AND t.outcome = 'sent'
             WHERE m.student = a.student AND m.alert = a.id
               AND mail.channel IN (SELECT value FROM json_each(?))),
            f.evidence
        FROM current_alerts AS a {_JOIN_LATEST_HISTORY} JOIN students AS s ON s.id = a.student
        JOIN findings AS f ON f.alert = a.id
        WHERE h.state NOT IN ('pending', 'lapsed') AND {"a.id = ?" if alert_id else "? IS NULL"} ORDER BY a.id
        """,
        json.dumps(list(channels)),
        alert_id,
    )
    return [ListedAlert._make((*columns, decode_evidence(evidence))) for *columns, evidence in rows]


def count_alerts_by_origin(store: Store) -> dict[str, OriginCounts]:
    """Return the counts of each origin that has raised an alert."""
    rows = store.fetch_all(
        f"""
        SELECT origin, count(*) AS fired, sum(state != 'resolved') AS live,
            count(*) FILTER (WHERE verdict = 'helpful') AS helpful,
            count(*) FILTER (WHERE verdict = 'already-knew') AS already_knew,
            count(*) FILTER (WHERE verdict = 'wrong') AS wrong
        FROM (
            SELECT a.origin, h.state,
                (SELECT verdict FROM history AS response
                 WHERE alert = a.id AND verdict NOT NULL AND {NOT_UNDONE}
                 ORDER BY entry DESC LIMIT 1) AS verdict
            FROM current_alerts AS a {_JOIN_LATEST_HISTORY} WHERE h.state NOT IN ('pending', 'lapsed')
        )
        GROUP BY origin
        """
    )
    return {origin: OriginCounts(*counts) for origin, *counts in rows}
