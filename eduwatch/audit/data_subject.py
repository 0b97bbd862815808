"""Export or erase all data about one student."""

from pathlib import Path
from typing import Any

import pandas as pd

from eduwatch.alerts.evidence_text import render_json_object
from eduwatch.api.kinds import KINDS
from eduwatch.audit.export import build_log_table
from eduwatch.config.settings import Settings
from eduwatch.delivery.file_notifier import get_file_name
from eduwatch.errors import Problem
from eduwatch.formatting import to_json_value
from eduwatch.i18n import Translate, get_translator
from eduwatch.source_data import erasure, student_rows
from eduwatch.source_data.cell_redaction import find_stored_matches
from eduwatch.source_data.student_search_terms import StudentTerms
from eduwatch.store import (
    alerts,
    audit_log,
    course_records,
    deletion,
    instructors,
    notes,
    profiles,
    referrals,
    runs,
    student_records,
    students,
    table_redaction,
)
from eduwatch.store.database import Store
from eduwatch.store.locks import acquire_lock
from eduwatch.store.redactor import Redactor
from eduwatch.store.table_redaction import TextMatch

ERASURE_SCOPE_NOTICE = (
    "Beyond eduwatch's reach: the school's own files, mail that was already sent, and your backups."
    " A backup restored in this workspace is erased again."
)


def make_unknown_student_error(store: Store, student_id: str) -> Problem:
    """Return the error for a `student_id` that is erased or not in `store`."""
    if students.is_erased(store, [student_id]) == [True]:
        return Problem("That student has been erased; nothing is held on them.")
    return Problem("Nothing is held on a student with that id; write it as the roster has it.")


def _load_source_rows(store: Store, settings: Settings, student_id: str) -> dict[str, pd.DataFrame]:
    """Return the rows of `student_id` by source. Raise `Problem` if the student is unknown."""
    rows = student_rows.find_student_rows(store, settings, student_id)
    if students.find_student_key(store, student_id) is None and not any(map(len, rows.values())):
        raise make_unknown_student_error(store, student_id)
    return rows


def export_student(store: Store, settings: Settings, student_id: str) -> dict[str, Any]:
    """Return all stored data about `student_id` as a JSON object, and log the export."""
    translate = get_translator(settings.language)
    rows = _load_source_rows(store, settings, student_id)
    student_key = students.get_or_create_student_keys(store, [student_id])[student_id]
    audit_log.append_entry(store, "export", {"of": "student"}, student=student_key)
    log_table = build_log_table(audit_log.find_entries(store, audit_log.EntryFilter(student=student_key)))
    return {
        "student": student_id,
        "sources": {name: _to_json_rows(frame.to_dict("records")) for name, frame in rows.items()},
        "features": [
            {"as_of": str(snapshot.as_of), "cohort": snapshot.cohort, "values": snapshot.values}
            for snapshot in student_records.get_feature_values(store, student_key)
        ],
        "results": [
            _export_result(result) for result in student_records.get_student_results(store, student_key)
        ],
        "alerts": [
            _export_alert(store, alert, translate) for alert in alerts.get_student_alerts(store, student_key)
        ],
        "notes": [
            {key: value for key, value in note._asdict().items() if key != "student"}
            for note in notes.list_notes(store, student_key)
        ],
        "referrals": [
            {key: value for key, value in referral._asdict().items() if key != "student"}
            for referral in referrals.list_student_referrals(store, student_key)
        ],
        "instructors": [
            {"cohort": each.cohort, "course": each.course, "address": each.address}
            for each in instructors.get_student_assignments(store, student_key)
        ],
        "profiles": [
            {"cohort": profile.cohort, "unit": profile.unit, "contact": profile.parse_contact()}
            for profile in profiles.get_student_profiles(store, student_key)
        ],
        "courses": _to_json_rows(
            [row._asdict() for row in course_records.get_course_values(store, student_key)]
        ),
        "missing_work": [item._asdict() for item in course_records.get_missing_work(store, student_key)],
        "mail": [
            item._asdict() | {"evidence": render_json_object(item.evidence, translate)}
            for item in student_records.get_student_digest_items(store, student_key)
        ],
        "mentions": [
            match._asdict() for match in _find_mentions(store, settings, student_id, student_key, rows)
        ],
        "log": _to_json_rows(log_table.to_dict("records")),
    }


def _find_mentions(
    store: Store, settings: Settings, student_id: str, student_key: int, own_rows: dict[str, pd.DataFrame]
) -> list[TextMatch]:
    """Return the distinct texts, outside `own_rows` and the student's record, that erasure would redact."""
    terms = StudentTerms(store, settings)
    term_keys = terms.build_keys(student_id)
    redactor = Redactor(
        lambda keys: [key in term_keys for key in keys], lambda: terms.get_other_terms(student_id)
    )
    cell_matches = dict.fromkeys(
        TextMatch(entry.source, entry.column_formats[name].header, text)
        for entry, _, name, replacements in find_stored_matches(store, settings, redactor)
        for text in replacements
    )
    own_cells = {
        (source, header, text)
        for source, frame in own_rows.items()
        for header, column in frame.items()
        for text in column.unique()
    }
    other_cells = [match for match in cell_matches if match not in own_cells]
    return [*other_cells, *table_redaction.find_matches(store, redactor, student_key)]


def _to_json_rows(rows: list[dict[Any, Any]]) -> list[dict[str, Any]]:
    return [{str(key): to_json_value(value) for key, value in row.items()} for row in rows]


def _export_result(result: student_records.StudentResult) -> dict[str, Any]:
    columns = runs.get_result_columns(KINDS[result.kind])
    outputs = {name: getattr(result, column) for name, column in columns.items()}
    if rule_set := runs.decode_rule_set(result.rules_json):
        index = -1 if result.label is None else result.label
        outputs["rule"] = rule_set.rules[index].condition if index >= 0 else None
    return {
        "run": result.run_id,
        **{key: getattr(result, key) for key in ("as_of", "cohort", "model", "plugin")},
        **outputs,
    }


def _export_alert(store: Store, alert: alerts.Alert, translate: Translate) -> dict[str, Any]:
    latest = alerts.get_latest_evidence(store, [alert.id]).get(alert.id)
    history = [
        {
            "day": str(record.as_of),
            "time": record.time,
            "actor": record.actor,
            "state": record.alert.state,
            "decision": record.alert.decision,
            "telling": record.alert.telling,
            "evidence": render_json_object(record.evidence, translate) if record.evidence else None,
            "verdict": record.verdict,
            "note": record.note,
            "close_reason": record.close_reason,
        }
        for record in alerts.get_history(store, alert.id)
    ]
    return {
        "id": alert.id,
        "cohort": alert.cohort,
        "origin": alert.origin,
        "evidence": render_json_object(latest.evidence, translate) if latest else None,
        "history": history,
    }


def erase_student(store: Store, settings: Settings, workspace_directory: Path, student_id: str) -> int:
    """Permanently delete `student_id` from `store` and outbox/. Return the count of deleted rows."""
    with acquire_lock(store, "cycle"), acquire_lock(store, "mail", timeout=-1):
        with store.write_transaction():
            student_key = students.find_student_key(store, student_id)
            # A repeated erasure is allowed, because it completes an interrupted one.
            if student_key is None and students.is_erased(store, [student_id]) == [False]:
                _load_source_rows(store, settings, student_id)
            if student_key is not None:
                _delete_outbox_files(store, workspace_directory, student_key)
            row_count = erasure.erase_student(store, settings, workspace_directory, student_id)
        deletion.scrub_free_space(store)
    return row_count


def _delete_outbox_files(store: Store, workspace_directory: Path, student_key: int) -> None:
    outbox_directory, digest_items = (
        workspace_directory / "outbox",
        student_records.get_student_digest_items(store, student_key),
    )
    message_paths = [
        outbox_directory / get_file_name(item.recipient, item.message_id) for item in digest_items
    ]
    for path in [*message_paths, *outbox_directory.glob(".*.part")]:
        path.unlink(missing_ok=True)
