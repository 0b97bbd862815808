"""Signing in by a link from a mail, asking for a new link, and signing out."""

import threading
import time
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

from flask import Blueprint, current_app, request
from werkzeug import Response

from eduwatch.clock import get_today
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.delivery.outbox import create_queued_message
from eduwatch.delivery.signed_links import read_token, revoke_token, validate_token
from eduwatch.errors import OPERATIONAL_ERRORS, format_error
from eduwatch.store import mail
from eduwatch.web.authorization import Viewer
from eduwatch.web.middleware import logger
from eduwatch.web.request_context import (
    COOKIE_NAME,
    get_integer_argument,
    get_request_context,
    redirect_to,
    render_view,
)
from eduwatch.workspace import Workspace

RATE_WINDOW_SECONDS = 3600
MAX_LINKS_PER_ADDRESS, MAX_LINKS_TOTAL = 3, 120

blueprint = Blueprint("signin", __name__)


class LinkRateLimiter:
    """Limits sign-in links per hour. Unknown addresses are not counted, so they cannot use up the limit."""

    def __init__(self) -> None:
        self._sent: deque[tuple[float, str]] = deque()
        self._lock = threading.Lock()

    def try_acquire(self, address: str, now: float) -> bool:
        """Count a link for `address` at `now` (monotonic seconds); return False if a limit is reached."""
        with self._lock:
            while self._sent and self._sent[0][0] <= now - RATE_WINDOW_SECONDS:
                self._sent.popleft()
            sent_count = sum(recipient == address for _, recipient in self._sent)
            if allowed := sent_count < MAX_LINKS_PER_ADDRESS and len(self._sent) < MAX_LINKS_TOTAL:
                self._sent.append((now, address))
            return allowed


@blueprint.get("/in/<token>")
def sign_in(token: str) -> Response | tuple[str, int]:
    """Set the session cookie from `token`, and redirect to remove the token from the address bar."""
    context, student_key = get_request_context(), get_integer_argument("student")
    response = (
        redirect_to("students.show_student", student_key=student_key)
        if student_key
        else redirect_to("students.list_students")
    )
    if validate_token(context.workspace.directory, context.settings, token):
        response.set_cookie(COOKIE_NAME, token, **_get_cookie_options())
        return response
    expired_token = read_token(context.workspace.directory, token)
    if expired_token and expired_token.address == context.address:
        return response
    return render_view(
        "signin", expired=True, address=expired_token.address if expired_token else "", note=""
    ), 410


@blueprint.get("/link")
def show_link_form() -> str:
    """Render the form that requests a sign-in link."""
    return render_view("signin", expired=False, address="", note="")


@blueprint.post("/link")
def request_link() -> Response:
    """Queue a link after the response is sent, so that timing does not reveal known addresses."""
    workspace, address = get_request_context().workspace, request.form.get("address", "").strip().lower()
    response, rate_limiter = redirect_to(".show_link_requested"), current_app.extensions["link_rate_limiter"]
    student_key = get_integer_argument("student")
    response.call_on_close(
        partial(_queue_link, workspace.directory, workspace.config, address, student_key, rate_limiter)
    )
    return response


@blueprint.get("/link/asked")
def show_link_requested() -> str:
    """Render the confirmation, which is the same for known and unknown addresses."""
    return render_view("link_requested", max_links=MAX_LINKS_PER_ADDRESS)


@blueprint.post("/out")
def sign_out() -> Response:
    """Revoke the session's token, which also invalidates its link and any copy of the cookie."""
    workspace = get_request_context().workspace
    if token := validate_token(workspace.directory, workspace.settings, request.cookies.get(COOKIE_NAME, "")):
        revoke_token(workspace.directory, token)
    response = redirect_to(".show_link_form")
    response.delete_cookie(COOKIE_NAME, **_get_cookie_options())
    return response


def _get_cookie_options() -> dict[str, Any]:
    secure = (get_request_context().settings.url or "").lower().startswith("https:")
    # Strict would withhold it from the page that a link in webmail leads to.
    return {"path": request.script_root or "/", "httponly": True, "samesite": "Lax", "secure": secure}


def _queue_link(
    workspace_directory: Path,
    config: WorkspaceConfig,
    address: str,
    student_key: int | None,
    rate_limiter: LinkRateLimiter,
) -> None:
    """Queue a link for `address`, if it is known. The link opens the page of `student_key`, if any."""
    if not (address and config.settings.url):
        return
    viewer = Viewer(address, config)
    try:
        with Workspace(workspace_directory, config, actor="console") as workspace:
            is_known = viewer.find_home_endpoint(workspace.store) is not None
            if is_known and rate_limiter.try_acquire(address, time.monotonic()):
                mail.enqueue_message(
                    workspace.store,
                    create_queued_message(
                        workspace.settings, "link", address, get_today(config.settings), student=student_key
                    ),
                )
    except OPERATIONAL_ERRORS as error:
        logger.error("A link could not be queued. %s", format_error(error))
