"""The instructors' page: the referral form, and the receipts of their earlier referrals."""

from flask import Blueprint, abort, request
from werkzeug import Response

from eduwatch.alerts.evidence_text import render_categories
from eduwatch.alerts.referrals import MAX_NOTE_LENGTH, RateLimitError, record_referral
from eduwatch.clock import to_local_date
from eduwatch.errors import Problem
from eduwatch.store import instructors, referrals
from eduwatch.store.evidence import REFERRAL_CATEGORIES
from eduwatch.web.request_context import PAGE_SIZE, get_request_context, redirect_to, render_view

blueprint = Blueprint("referrals", __name__)


@blueprint.get("/refer")
def show_form() -> str:
    """Render the form and the viewer's receipts."""
    return _render_form()


@blueprint.post("/refer")
def submit_referral() -> Response | tuple[str, int]:
    """Record the posted referral. A student whom the viewer does not teach gives 404."""
    context, form = get_request_context(), request.form
    choices = {
        f"{student.key} {student.course}": student
        for student in instructors.list_taught_students(context.store, context.viewer.address)
    }
    student = choices.get(form.get("student", "")) or abort(404)
    if form.get("category") not in REFERRAL_CATEGORIES:
        abort(400)
    try:
        record_referral(
            context.store,
            context.settings,
            student.key,
            student.cohort,
            form["category"],
            form.get("note", ""),
            urgent="urgent" in form,
            course=student.course,
        )
    except RateLimitError:
        abort(429)
    except Problem:
        return _render_form(has_invalid_note=True), 422
    return redirect_to(".show_form", sent=1)


def _render_form(*, has_invalid_note: bool = False) -> str:
    context = get_request_context()
    students = instructors.list_taught_students(context.store, context.viewer.address)
    receipts = referrals.list_receipts(context.store, context.viewer.address, PAGE_SIZE)
    context.log_list_view(
        "refer", [*(each.key for each in students), *(each.student_key for each in receipts)]
    )
    return render_view(
        "refer",
        students=list({(student.key, student.course): student for student in students}.values()),
        receipts=receipts,
        categories=render_categories(context.translate),
        max_note_length=MAX_NOTE_LENGTH,
        has_invalid_note=has_invalid_note,
        to_local_date=to_local_date,
    )
