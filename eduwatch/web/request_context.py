"""Per-request state, argument parsing and template rendering."""

import re
from collections.abc import Callable, Iterable
from datetime import date
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

import jinja2
from flask import Flask, abort, current_app, g, redirect, render_template, request, url_for
from itsdangerous import BadData, URLSafeTimedSerializer
from markupsafe import Markup
from werkzeug import Response
from werkzeug.routing import IntegerConverter

from eduwatch.alerts.evidence_text import render_reason
from eduwatch.alerts.responses import get_response_dates
from eduwatch.audit.descriptions import describe_close_reason, describe_freeze_causes, describe_note_kind
from eduwatch.config.field_types import ADDRESS_PATTERN
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.delivery.signed_links import get_signing_key, validate_token
from eduwatch.formatting import format_value, replace_control_characters
from eduwatch.i18n import get_translator
from eduwatch.store import audit_log
from eduwatch.store.alert_search import StoredResponse
from eduwatch.store.database import Store
from eduwatch.web.authorization import Viewer
from eduwatch.workspace import Workspace

COOKIE_NAME = "eduwatch"
PAGE_SIZE = 50
CSRF_TOKEN_MAX_AGE_SECONDS = 7 * 24 * 3600
# Small enough for SQLite's integers, even as a page number times the page's size.
_INTEGER_PATTERN = "[0-9]{1,15}"
_PHONE_PATTERN = re.compile(r"\+?(?:[ ().-]*[0-9]){7,15}")


class RequestContext:
    """The workspace, translator and authenticated address of one request."""

    def __init__(self, workspace_directory: Path, config: WorkspaceConfig) -> None:
        self.workspace, self.settings = Workspace(workspace_directory, config), config.settings
        self.translate = get_translator(self.settings.language)
        header = self.settings.console.trusted_header
        proxy_address = request.headers.get(header, "").strip() if header else ""
        self.is_proxy_authenticated = bool(proxy_address)
        self.address = self.workspace.actor = self._authenticate(proxy_address)

    def _authenticate(self, proxy_address: str) -> str | None:
        if proxy_address:
            return proxy_address.lower() if ADDRESS_PATTERN.fullmatch(proxy_address) else None
        # The cookie holds the link's own token, so a session ends when its link does.
        token = validate_token(self.workspace.directory, self.settings, request.cookies.get(COOKIE_NAME, ""))
        return token.address if token else None

    @cached_property
    def viewer(self) -> Viewer:
        if self.address is None:
            abort(401)
        return Viewer(self.address, self.workspace.config)

    @property
    def store(self) -> Store:
        return self.workspace.store

    @cached_property
    def csrf_token(self) -> str:
        return self._create_csrf_signer().dumps(self.address)

    def has_valid_csrf_token(self) -> bool:
        """Return whether the posted token is unexpired and was issued to this request's address."""
        try:
            token_address = self._create_csrf_signer().loads(
                request.form.get("token", ""), CSRF_TOKEN_MAX_AGE_SECONDS
            )
        except BadData:
            return False
        return bool(token_address == self.address)

    def _create_csrf_signer(self) -> URLSafeTimedSerializer:
        key = get_signing_key(self.workspace.directory)
        return URLSafeTimedSerializer(key, salt="form", signer_kwargs={"digest_method": sha256})

    def shows_tab(self, endpoint: str) -> bool:
        """Return whether the navigation offers `endpoint` to the viewer."""
        path = next(current_app.url_map.iter_rules(endpoint)).rule
        return self.viewer.has_students(self.store) if path == "/" else self.viewer.can_open(self.store, path)

    def log_list_view(self, page: str, students: Iterable[int], kind: str = "view") -> None:
        """Append an audit entry of `kind` with the keys of the `students` that `page` lists, if any."""
        if student_keys := sorted(set(students)):
            audit_log.append_entry(self.store, kind, {"page": page, "students": student_keys})


def get_request_context() -> RequestContext:
    """Return the context of the current request."""
    context: RequestContext = g.context
    return context


def render_view(template: str, **values: object) -> str:
    """Render `template`.html with `values`, the request context and its translator."""
    context = get_request_context()
    return render_template(f"{template}.html", _=context.translate, context=context, **values)


def redirect_to(endpoint: str, **values: Any) -> Response:
    """Return a 303 redirect to `endpoint`, with `values` as URL arguments."""
    return redirect(url_for(endpoint, **values), 303)


def parse_integers(texts: Iterable[str]) -> list[int]:
    """Parse the non-empty `texts` as non-negative integers; abort with 400 if one is invalid."""
    texts = [text for text in texts if text]
    if not all(re.fullmatch(_INTEGER_PATTERN, text) for text in texts):
        abort(400)
    return list(map(int, texts))


def get_integer_argument(name: str) -> int | None:
    """Return the query argument `name` as an integer, or None; abort with 400 if it is invalid."""
    return next(iter(parse_integers(request.args.getlist(name))), None)


def get_date_argument(name: str) -> date | None:
    """Return the query argument `name` as a date, or None; abort with 400 if it is invalid."""
    return parse_date(request.args.get(name))


def parse_date(text: str | None) -> date | None:
    """Parse the ISO date `text`, if there is any; abort with 400 if it is invalid."""
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        abort(400)


class _BoundedIntegerConverter(IntegerConverter):
    regex = _INTEGER_PATTERN


def register_request_context(
    app: Flask, workspace_directory: Path, get_config: Callable[[], WorkspaceConfig]
) -> None:
    """Configure routing and templates on `app`, and build each request's context from `get_config`."""
    wsgi_app = app.wsgi_app

    def apply_url_prefix(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Mount the application at the path of the `url` setting, whether or not the proxy strips it."""
        environ["eduwatch.config"] = config = get_config()
        prefix = unquote_to_bytes(urlsplit(config.settings.url or "").path.rstrip("/")).decode("latin-1")
        path = environ.get("PATH_INFO", "")
        environ["SCRIPT_NAME"] = prefix
        environ["PATH_INFO"] = (path[len(prefix) :] if f"{path}/".startswith(f"{prefix}/") else path) or "/"
        return wsgi_app(environ, start_response)

    @app.before_request
    def open_context() -> None:
        g.context = RequestContext(workspace_directory, request.environ["eduwatch.config"])

    @app.teardown_request
    def close_context(_error: BaseException | None) -> None:
        if "context" in g:
            get_request_context().workspace.__exit__()

    app.wsgi_app = apply_url_prefix  # type: ignore[method-assign]
    app.url_map.converters["int"] = _BoundedIntegerConverter
    # Werkzeug would normalize repeated slashes with a redirect, and build that from the request's Host.
    app.url_map.merge_slashes = False
    app.jinja_options = {
        "undefined": jinja2.StrictUndefined,
        "trim_blocks": True,
        "lstrip_blocks": True,
        "finalize": _sanitize_output,
    }
    app.jinja_env.filters |= {
        "format_value": format_value,
        "format_log_time": _format_log_time,
        "snooze_end": _get_snooze_end,
        "render_reason": render_reason,
        "describe_freeze_causes": describe_freeze_causes,
        "describe_close_reason": describe_close_reason,
        "describe_note_kind": describe_note_kind,
        "contact_url": _build_contact_url,
    }


def _sanitize_output(value: object) -> object:
    return (
        value
        if isinstance(value, Markup)
        else replace_control_characters("" if value is None else str(value))
    )


def _get_snooze_end(response: StoredResponse) -> date | None:
    """Return the calendar date on which the snooze in `response` ends."""
    as_of, until = date.fromisoformat(response.day), date.fromisoformat(response.until or response.day)
    return get_response_dates(
        response.time, as_of, until, get_request_context().settings.timezone
    ).snoozed_until


def _build_contact_url(text: str) -> str | None:
    """Return a mailto: or tel: URL if `text` is one email address or telephone number."""
    if ADDRESS_PATTERN.fullmatch(text):
        return f"mailto:{quote(text, safe='@')}"
    return f"tel:{re.sub('[^+0-9]', '', text)}" if _PHONE_PATTERN.fullmatch(text) else None


def _format_log_time(time: object) -> str:
    """Format the UTC timestamp `time` to the minute."""
    return f"{str(time)[:16].replace('T', ' ')} UTC"
