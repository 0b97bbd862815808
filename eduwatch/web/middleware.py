"""Access checks, security headers and error pages for all requests."""

import logging

from flask import Flask, abort, g, request
from werkzeug import Response
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from eduwatch.errors import OPERATIONAL_ERRORS, format_error
from eduwatch.web.request_context import get_request_context, render_view

MAX_FORM_BYTES = 64 * 1024
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self';"
    " frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}

logger = logging.getLogger("eduwatch.console")


def register_middleware(app: Flask) -> None:
    """Register the size limit, access checks, headers and error handler on `app`."""
    app.config["MAX_CONTENT_LENGTH"] = MAX_FORM_BYTES
    app.before_request(_authorize_request)
    app.after_request(_add_headers)
    app.register_error_handler(Exception, _handle_error)


def _authorize_request() -> None:
    """Deny by default: require a session, the role that the path needs, and a CSRF token for POST."""
    context = get_request_context()
    if request.url_rule is None or request.endpoint == "static":
        return
    if request.method == "POST":
        if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            abort(403)
        # A note that cannot be saved is shown again, so that it is not lost.
        g.note = request.form.get("note", "")
    if request.blueprint != "signin" and context.address is None:
        abort(401)
    if request.blueprint != "signin" and not context.viewer.can_open(context.store, request.url_rule.rule):
        abort(404)
    if request.method == "POST" and not context.has_valid_csrf_token():
        abort(403)


def _add_headers(response: Response) -> Response:
    for name, value in SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _handle_error(error: Exception) -> tuple[str, int, dict[str, str]]:
    status = _log_and_get_status(error)
    if "context" not in g:
        return "eduwatch cannot answer; see its log.", status, {"Content-Type": "text/plain"}
    note = g.get("note", "")
    if status == 401:
        page = render_view("signin", expired=False, address="", note=note)
        return page, status, {"WWW-Authenticate": 'Link realm="eduwatch"'}
    headers = {"Allow": ", ".join(error.valid_methods or ())} if isinstance(error, MethodNotAllowed) else {}
    return render_view("error", status=status, note=note), status, headers


def _log_and_get_status(error: Exception) -> int:
    """Return the HTTP status for `error`. Log failures by endpoint, because a path may contain a token."""
    if isinstance(error, HTTPException):
        return error.code or 500
    if isinstance(error, OPERATIONAL_ERRORS):
        logger.error("The page %s could not be served. %s", request.endpoint, format_error(error))
        return 503
    logger.error("The page %s failed.", request.endpoint, exc_info=error)
    return 500
