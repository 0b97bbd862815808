"""The managers' overview, as a page and as CSV."""

import io

from flask import Blueprint
from werkzeug import Response

from eduwatch.alerts.overview_text import render_overview, render_preamble
from eduwatch.formatting import write_csv
from eduwatch.store import audit_log
from eduwatch.store.overview import GroupFigures, get_overview
from eduwatch.web.request_context import get_request_context, render_view

blueprint = Blueprint("overview", __name__)


@blueprint.get("/overview")
def show_overview() -> str:
    """Render the latest cycle's overview."""
    context = get_request_context()
    if (overview := get_overview(context.store)) is None:
        return render_view(
            "overview", preamble=context.translate("The figures appear after the next cycle."), parts=[]
        )
    return render_view(
        "overview",
        preamble=render_preamble(overview, context.translate),
        parts=render_overview(overview, context.settings),
    )


@blueprint.get("/overview.csv")
def download_overview() -> Response:
    """Send the figures of the overview, with a byte order mark for spreadsheets, and log the export."""
    store, stream = get_request_context().store, io.StringIO()
    overview = get_overview(store)
    rows = [(str(overview.as_of), *figures) for figures in overview.figures] if overview else []
    write_csv(stream, ("as_of", *GroupFigures._fields), rows)
    audit_log.append_entry(store, "export", {"of": "overview"})
    headers = {"Content-Disposition": "attachment; filename=eduwatch-overview.csv"}
    return Response(stream.getvalue().encode("utf-8-sig"), mimetype="text/csv", headers=headers)
