"""The running service: the console, its monitoring routes and the scheduler, until a signal ends them."""

import logging
import os
import signal
from collections.abc import Iterable
from datetime import UTC, datetime
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CONTENT_TYPE_LATEST
from waitress.server import create_server
from werkzeug import Response

from eduwatch.errors import OPERATIONAL_ERRORS, Problem, format_error
from eduwatch.service import health
from eduwatch.service.config_reloader import ConfigReloader
from eduwatch.service.scheduler import Scheduler, logger
from eduwatch.workspace import Workspace

MAX_REQUEST_BYTES = 64 * 1024


def add_monitoring_routes(console: WSGIApplication, config_reloader: ConfigReloader) -> WSGIApplication:
    """Wrap `console` in a WSGI application that also serves /healthz and /metrics."""

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = environ.get("PATH_INFO", "")
        return (
            _build_monitoring_response(path, config_reloader) if path in ("/healthz", "/metrics") else console
        )(environ, start_response)

    return application


def _build_monitoring_response(path: str, config_reloader: ConfigReloader) -> Response:
    try:
        with Workspace(config_reloader.workspace_directory, config_reloader.get_config()) as workspace:
            errors = health.get_health_errors(
                workspace.store, workspace.settings, datetime.now(UTC), config_reloader.faults
            )
            if path == "/metrics":
                return Response(
                    health.render_metrics(workspace.store, workspace.settings, errors),
                    content_type=CONTENT_TYPE_LATEST,
                )
            notes = health.get_health_notes(workspace.store)
    except OPERATIONAL_ERRORS as error:
        errors, notes = [format_error(error)], []
    return Response("\n".join([*(errors or ["ok"]), *notes]) + "\n", 503 if errors else 200)


def run_service(console: WSGIApplication, config_reloader: ConfigReloader, host: str, port: int) -> None:
    """Serve `console` on `host` and `port`, and run the scheduler, until SIGINT or SIGTERM."""
    _configure_logging()
    try:
        server = create_server(
            add_monitoring_routes(console, config_reloader),
            host=host,
            port=port,
            ident="eduwatch",
            max_request_body_size=MAX_REQUEST_BYTES,
            max_request_header_size=MAX_REQUEST_BYTES,
        )
    except (OSError, ValueError) as error:
        raise Problem(f"Cannot listen on {host}:{port} ({error}); choose another --port or --host.") from None
    # On KeyboardInterrupt, waitress finishes the active requests and returns.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scheduler = Scheduler(config_reloader)
    try:
        scheduler.start()
        server.print_listen("The console is at http://{}:{}")
        server.run()
    except KeyboardInterrupt:
        pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        scheduler.stop()
    logger.info("Stopped.")


class _JournalFormatter(logging.Formatter):
    """journald adds the time itself, and reads a line's priority from its `<N>` prefix."""

    def format(self, record: logging.LogRecord) -> str:
        priority = 3 if record.levelno >= logging.ERROR else 4 if record.levelno >= logging.WARNING else 6
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def _configure_logging() -> None:
    handler = logging.StreamHandler()
    default_formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JournalFormatter() if "JOURNAL_STREAM" in os.environ else default_formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    for name in (logger.name, "waitress"):
        logging.getLogger(name).setLevel(logging.INFO)
    # Both log warnings about ordinary queueing.
    for name in ("waitress.queue", "apscheduler"):
        logging.getLogger(name).setLevel(logging.ERROR)
