"""Views that record what a counsellor posts on a student's page: responses, notes and follow-up dates."""

from datetime import date
from typing import NamedTuple

from flask import Blueprint, abort, request
from werkzeug import Response

from eduwatch.alerts import follow_ups, responses
from eduwatch.alerts.responses import MAX_NOTE_LENGTH, ResponseState
from eduwatch.audit.descriptions import CLOSE_REASONS
from eduwatch.clock import get_latest_cycle_date
from eduwatch.formatting import replace_control_characters
from eduwatch.store import alerts
from eduwatch.store.notes import NoteKind
from eduwatch.web.request_context import get_request_context, parse_date, parse_integers, redirect_to
from eduwatch.web.student_status import StudentStatus
from eduwatch.web.student_views import get_student_or_404


class ButtonResponse(NamedTuple):
    """The response that a button stands for."""

    state: ResponseState
    verdict: str | None = None
    close_reason: str | None = None


RESPONSES_BY_BUTTON = {
    "contacted": ButtonResponse("acknowledged"),
    "snooze": ButtonResponse("snoozed"),
    "already-knew": ButtonResponse("acknowledged", "already-knew"),
    "wrong": ButtonResponse("dismissed", "wrong"),
    **{f"close-{reason}": ButtonResponse("dismissed", close_reason=reason) for reason in CLOSE_REASONS},
}
NOTE_KINDS_BY_BUTTON = {
    kind.value: kind for kind in (NoteKind.NOTE, NoteKind.ATTEMPT, NoteKind.CONTACT, NoteKind.FOLLOW_UP_DONE)
}

blueprint = Blueprint("responses", __name__)


@blueprint.post("/students/<int:student_key>/answer")
def submit_response(student_key: int) -> Response:
    """Record the posted response or note on `student_key`, and then any follow-up date."""
    context, button = get_request_context(), request.form.get("answer", "")
    text = replace_control_characters(request.form.get("note", "")).strip() or None
    with context.store.write_transaction():
        student = get_student_or_404(student_key)
        if text and len(text) > MAX_NOTE_LENGTH:
            abort(422)
        due = _parse_follow_up_date()
        if button in RESPONSES_BY_BUTTON:
            _record_response(student, RESPONSES_BY_BUTTON[button], text)
        elif button not in NOTE_KINDS_BY_BUTTON:
            abort(400)
        elif text or button != NoteKind.NOTE:
            _record_note(student, NOTE_KINDS_BY_BUTTON[button], text)
        if due:
            _record_note(student, NoteKind.FOLLOW_UP, due=due)
    # A response and a follow-up are confirmed at the top of the page, and a note by the timeline.
    anchor = "timeline" if button in (NoteKind.NOTE, NoteKind.ATTEMPT, NoteKind.CONTACT) and not due else None
    return redirect_to("students.show_student", student_key=student_key, _anchor=anchor)


@blueprint.post("/students/<int:student_key>/undo")
def undo_response(student_key: int) -> Response:
    """Undo the viewer's latest response for `student_key`."""
    context = get_request_context()
    with context.store.write_transaction():
        responses.undo_response(
            context.store, context.settings, get_student_or_404(student_key).undoable_alert_ids
        )
    return redirect_to("students.show_student", student_key=student_key)


def _parse_follow_up_date() -> date | None:
    """Return the posted follow-up date, if any. Abort with 400 if it is invalid or out of range."""
    context, due = get_request_context(), parse_date(request.form.get("follow_up"))
    first_date, last_date = follow_ups.get_follow_up_range(context.store, context.settings)
    return due if due is None or first_date <= due <= last_date else abort(400)


def _record_note(
    student: StudentStatus, kind: NoteKind, text: str | None = None, due: date | None = None
) -> None:
    """Record a note on `student`, unless the same form has already done so. Only a counsellor may."""
    context, shown_entry_ids = get_request_context(), parse_integers(request.form.getlist("entry"))
    if not student.cohorts:
        abort(404)
    is_duplicate = any(
        (note.actor, note.kind, note.text, note.due) == (context.address, kind, text, due and str(due))
        for note in student.notes
        for entry_id in shown_entry_ids
        if note.entry > entry_id
    )
    if not is_duplicate:
        follow_ups.record_note(context.store, context.settings, student.student_key, kind, text, due)


def _record_response(student: StudentStatus, response: ButtonResponse, note: str | None) -> None:
    """Record `response` with `note` for the alerts of `student` that the form listed."""
    context = get_request_context()
    response = response._replace(
        verdict=response.verdict or ("helpful" if "helpful" in request.form else None)
    )
    if not (alert_ids := _select_shown_alert_ids(student)):
        abort(409)
    # Ignore a duplicate submission, so that one undo reverts it.
    submitted = (
        context.address,
        *response,
        note,
        str(get_latest_cycle_date(context.store, context.settings)),
    )
    duplicate_ids = {
        alert_id
        for alert_id, row in student.effective_responses.items()
        if (row.actor, row.state, row.verdict, row.close_reason, row.note, row.day) == submitted
    }
    responses.record_response(
        context.store,
        context.settings,
        sorted(alert_ids - duplicate_ids),
        response.state,
        verdict=response.verdict,
        note=note,
        close_reason=response.close_reason,
    )


def _select_shown_alert_ids(student: StudentStatus) -> set[int]:
    """Return the live alerts that the posted form listed, except any that recurred since its rendering."""
    live_ids = {alert.id for alert in student.live_alerts}
    listed_ids = live_ids & set(parse_integers(request.form.getlist("alert")))
    shown_entry_ids = parse_integers(request.form.getlist("entry"))
    return {
        alert_id
        for alert_id, milestones in alerts.get_milestones(get_request_context().store, listed_ids).items()
        if all(milestones.occurrence_entry_id <= entry_id for entry_id in shown_entry_ids)
    }
