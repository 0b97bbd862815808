"""Views for auditors and the operator: service health, model runs and explanations."""

from datetime import UTC, date, datetime
from typing import NamedTuple

from flask import Blueprint, abort, current_app, request
from werkzeug import Response

from eduwatch.api.details import Chart
from eduwatch.audit.explanation import explain_student
from eduwatch.clock import get_today
from eduwatch.config.settings import Settings
from eduwatch.delivery.outbox import format_delivery_error
from eduwatch.errors import Fault, FaultKind, Problem
from eduwatch.formatting import replace_control_characters
from eduwatch.models.results import describe_run
from eduwatch.report.charts import svg
from eduwatch.report.html import render_details
from eduwatch.service.health import get_health_errors, get_health_notes
from eduwatch.source_data.daily_counts import count_by_date
from eduwatch.source_data.repository import SourceRepository
from eduwatch.store import (
    cycle_ends,
    cycles,
    data_checks,
    mail,
    operator_state,
    profiles,
    runs,
    students,
)
from eduwatch.store.database import Store
from eduwatch.store.student_search import StudentIndex
from eduwatch.web.request_context import (
    PAGE_SIZE,
    get_date_argument,
    get_integer_argument,
    get_request_context,
    parse_date,
    parse_integers,
    redirect_to,
    render_view,
)
from eduwatch.web.roster_index import RosterIndexCache
from eduwatch.web.run_page import build_rule_table, load_prediction_target
from eduwatch.web.source_charts import SourceChart, build_source_chart

MAX_MAIL_ATTEMPTS = 10

blueprint = Blueprint("review", __name__, url_prefix="/review")


class SourceStatus(NamedTuple):
    """One row of the health page's table of sources."""

    name: str
    last_date: date | None
    file: str | None
    is_trusted: bool
    chart: SourceChart | None


@blueprint.get("")
def show_health() -> str:
    """Render the errors that fail /healthz, then every fault and failed delivery as a warning."""
    workspace, store = get_request_context().workspace, get_request_context().store
    config_faults, faults = current_app.extensions["config_reloader"].faults, operator_state.get_faults(store)
    # A stored settings fault dates from the latest cycle, and `config_faults` supersedes it.
    # A data fault is among the errors.
    warnings = [fault.message for fault in config_faults]
    warnings += [fault.message for fault in faults if fault.kind not in (FaultKind.SETTINGS, FaultKind.DATA)]
    warnings += get_health_notes(store)
    warnings += [
        format_delivery_error(failed.recipient, failed.error or "")
        for failed in mail.list_failing_attempts(store)
    ]
    return render_view(
        "health",
        errors=get_health_errors(workspace.store, workspace.settings, datetime.now(UTC), config_faults),
        warnings=list(dict.fromkeys(warnings)),
        cycle_end=cycle_ends.get_latest_cycle_end(store),
        sources=_get_source_statuses(workspace.store, workspace.settings, faults),
        unsent_count=len(mail.list_unsent_messages(store)),
        attempts=mail.list_latest_attempts(store, MAX_MAIL_ATTEMPTS),
    )


def _get_source_statuses(store: Store, settings: Settings, faults: list[Fault]) -> list[SourceStatus]:
    """Return each source's status. Trust comes from the stored `faults`, which avoids loading the roster."""
    repository, today, statuses = SourceRepository(store, settings), get_today(settings), []
    untrusted = {fault.subject for fault in faults if fault.kind is FaultKind.SOURCE}
    untrusted |= {"roster" for fault in faults if fault.kind is FaultKind.ROSTER}
    latest_cycle = cycles.get_latest_cycle(store)
    as_of = latest_cycle.as_of if latest_cycle else today
    for name in ("roster", *settings.sources):
        source = repository[name]
        frozen_dates = data_checks.list_frozen_days(store, name)
        try:
            last_date = source.get_last_date(today)
            chart = build_source_chart(count_by_date(repository, name, as_of), frozen_dates)
        except Problem:  # Its settings have changed, and it has not been read again yet.
            last_date, chart = None, None
        is_trusted = name not in untrusted and as_of not in frozen_dates
        statuses.append(
            SourceStatus(
                name, last_date, source.imports[-1].file if source.imports else None, is_trusted, chart
            )
        )
    return statuses


@blueprint.get("/runs")
def list_runs() -> str:
    """Render one page of runs, newest first."""
    model, page = request.args.get("model") or None, get_integer_argument("page") or 1
    summaries = runs.list_runs(
        get_request_context().store, model, limit=PAGE_SIZE + 1, offset=(page - 1) * PAGE_SIZE
    )[::-1]
    return render_view(
        "runs", runs=summaries[:PAGE_SIZE], model=model, page=page, has_next_page=len(summaries) > PAGE_SIZE
    )


@blueprint.get("/runs/<int:run_id>")
def show_run(run_id: int) -> str:
    """Render the run `run_id`. Charts are slow to draw, so they load as separate images."""
    stored_run = runs.get_run(get_request_context().store, run_id) or abort(404)
    details = stored_run.details
    charts = {title: detail for title, detail in details.items() if isinstance(detail, Chart)}
    other_details = {title: detail for title, detail in details.items() if title not in charts}
    return render_view(
        "run",
        run=describe_run(stored_run),
        prediction=load_prediction_target(get_request_context().store, stored_run),
        rules=build_rule_table(stored_run),
        details=render_details(other_details),
        charts=charts,
    )


@blueprint.get("/runs/<int:run_id>/charts/<int:chart_index>")
def show_chart(run_id: int, chart_index: int) -> Response:
    """Return chart `chart_index` of the run `run_id` as SVG."""
    stored_run = runs.get_run(get_request_context().store, run_id) or abort(404)
    charts = [detail for detail in stored_run.details.values() if isinstance(detail, Chart)]
    if chart_index >= len(charts):
        abort(404)
    # A run never changes, and its charts name nobody, so the browser may keep them.
    headers = {
        "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox",
        "Cache-Control": "private, max-age=3600",
    }
    return Response(svg(charts[chart_index]), mimetype="image/svg+xml", headers=headers)


@blueprint.post("/students")
def search_students() -> Response | str:
    """Search by the posted name or id, and redirect to the only match or to the list of matches."""
    query, as_of = (
        replace_control_characters(request.form.get("words", "")),
        parse_date(request.form.get("day")),
    )
    exact_match = students.find_student_key(get_request_context().store, query.strip())
    student_keys = [exact_match] if exact_match else _get_roster_index().search(query, PAGE_SIZE)
    if not student_keys:
        return render_view("matches", students={}, searched=True, day=as_of)
    if len(student_keys) == 1:
        return redirect_to(".show_explanation", student_key=student_keys[0], day=as_of)
    return redirect_to(".show_matches", student=student_keys, day=as_of)


@blueprint.get("/students")
def show_matches() -> str:
    """Render the search form, and the students whose keys are in the query string."""
    context, student_keys = get_request_context(), parse_integers(request.args.getlist("student"))[:PAGE_SIZE]
    known_students = _get_roster_index().students if student_keys else {}
    matched_students = {
        key: known_students[key]._asdict()
        | {"unit": profiles.join_units(profiles.get_student_profiles(context.store, key))}
        for key in student_keys
        if key in known_students
    }
    context.log_list_view("matches", matched_students)
    return render_view(
        "matches",
        students=matched_students,
        searched="student" in request.args,
        is_truncated=len(matched_students) == PAGE_SIZE,
        day=get_date_argument("day"),
    )


def _get_roster_index() -> StudentIndex:
    cache: RosterIndexCache = current_app.extensions["roster_index"]
    return cache.get_index(get_request_context().workspace)


@blueprint.get("/students/<int:student_key>")
def show_explanation(student_key: int) -> str:
    """Render the explanation for `student_key` as of the query argument `day`."""
    context, as_of = get_request_context(), get_date_argument("day")
    if (student := students.get_student_id(context.store, student_key)) is None:
        abort(404)
    cycle = cycles.get_latest_cycle(context.store, as_of or date.max)
    sections = (
        explain_student(
            context.workspace.store, context.workspace.config, student, as_of, files="files" in request.args
        )
        if cycle
        else []
    )
    return render_view(
        "explanation", sections=sections, student_key=student_key, day=as_of or (cycle and cycle.as_of)
    )
