"""The pages that counsellors read: the student list, search, and one student."""

from flask import Blueprint, abort, request
from werkzeug import Response

from eduwatch.alerts.evidence_text import render_comparisons
from eduwatch.alerts.follow_ups import get_follow_up_range
from eduwatch.alerts.responses import MAX_NOTE_LENGTH, SNOOZE_DAYS
from eduwatch.audit.descriptions import CLOSE_REASONS
from eduwatch.delivery.rendering import summarize_evidence
from eduwatch.formatting import collapse_whitespace
from eduwatch.store import audit_log, data_checks
from eduwatch.web.caseload_context import Caseload
from eduwatch.web.measures import load_measures
from eduwatch.web.request_context import (
    PAGE_SIZE,
    get_integer_argument,
    get_request_context,
    parse_integers,
    redirect_to,
    render_view,
)
from eduwatch.web.student_lists import TABS, group_by_tab, index_students
from eduwatch.web.student_status import StudentStatus, load_statuses
from eduwatch.web.timeline import build_timeline

blueprint = Blueprint("students", __name__)


@blueprint.get("/")
def list_students() -> Response | str:
    """Render one page of a tab. Redirect a viewer without students to the page of their role."""
    context = get_request_context()
    tab, page = request.args.get("show", TABS[0]), get_integer_argument("page") or 1
    if (endpoint := context.viewer.find_home_endpoint(context.store)) and endpoint != request.endpoint:
        return redirect_to(endpoint)
    if tab not in TABS:
        abort(400)
    caseload = _load_caseload()
    tabs = group_by_tab(caseload)
    student_keys = index_students(caseload).list_student_keys() if tab == "all" else tabs[tab]
    students = load_statuses(caseload, student_keys[(page - 1) * PAGE_SIZE : page * PAGE_SIZE])
    due_keys = caseload.list_due_students() if (tab, page) == (TABS[0], 1) else []
    due_students = load_statuses(caseload, due_keys[:PAGE_SIZE])
    context.log_list_view("students", (student.student_key for student in (*due_students, *students)))
    return render_view(
        "students",
        students=students,
        due_students=due_students,
        counts={name: len(tabs[name]) if name in tabs else None for name in TABS},
        tab=tab,
        page=page,
        has_next_page=page * PAGE_SIZE < len(student_keys),
        data_dates=caseload.get_data_dates(),
    )


@blueprint.post("/search")
def search_students() -> Response | str:
    """Search by the posted text. Redirect with the matches' keys, so that no name or id is in the URL."""
    if not (query := collapse_whitespace(request.form.get("words", ""))):
        return redirect_to(".list_students")
    if student_keys := index_students(_load_caseload()).search(query, PAGE_SIZE):
        return redirect_to(".show_search_results", student=student_keys)
    return render_view("search_results", students=[], is_truncated=False)


@blueprint.get("/search")
def show_search_results() -> str:
    """Render the visible students whose keys are in the query string."""
    students = load_statuses(_load_caseload(), parse_integers(request.args.getlist("student"))[:PAGE_SIZE])
    get_request_context().log_list_view("search", (student.student_key for student in students))
    return render_view("search_results", students=students, is_truncated=len(students) == PAGE_SIZE)


@blueprint.get("/students/<int:student_key>")
def show_student(student_key: int) -> str:
    """Render the page of `student_key`, and log the view."""
    context = get_request_context()
    store, settings, _ = context.store, context.settings, context.translate
    shown_entry_id = audit_log.get_chain_head(store)[0]
    student = get_student_or_404(student_key)
    audit_log.append_entry(store, "view", {"page": "student"}, student=student_key)
    evidence = [reason.evidence for reason in student.get_reasons("matched")]
    measures = load_measures(student, settings, _)
    # A written rule has its own message, so its feature values are listed only where no chart shows them.
    rule_comparisons = {
        name: description
        for item in evidence
        if item.is_from_rule and not measures.charts
        for name, description in render_comparisons(item, _).items()
    }
    return render_view(
        "student",
        student=student,
        rule_comparisons=list(rule_comparisons.values()),
        summary=summarize_evidence(evidence, settings),
        measures=measures,
        frozen_sources=data_checks.list_frozen_sources(store, student_key),
        events=build_timeline(student, settings.timezone, _),
        data_dates=student.caseload.get_data_dates(),
        shown_entry_id=shown_entry_id,
        follow_up_range=get_follow_up_range(store, settings),
        close_reasons=CLOSE_REASONS,
        snooze_days=SNOOZE_DAYS,
        max_note_length=MAX_NOTE_LENGTH,
    )


def get_student_or_404(student_key: int) -> StudentStatus:
    """Return the status of `student_key`. Inaccessible and unknown students both give 404."""
    return next(iter(load_statuses(_load_caseload(), [student_key])), None) or abort(404)


def _load_caseload() -> Caseload:
    context = get_request_context()
    return Caseload(context.store, context.workspace.config, context.viewer)
