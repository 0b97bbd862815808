"""Runs cycles on schedule, and retries queued mail between them."""

import contextlib
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import urllib.request
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from http.client import HTTPException
from typing import Any

from apscheduler.events import EVENT_JOB_MAX_INSTANCES, JobSubmissionEvent
from apscheduler.schedulers.background import BackgroundScheduler

from eduwatch.delivery import operator_notices
from eduwatch.delivery.notifier_pool import NotifierPool
from eduwatch.delivery.outbox import DeliveryReport, send_queued_messages
from eduwatch.delivery.urgent_referrals import queue_urgent_referrals
from eduwatch.errors import OPERATIONAL_ERRORS, Fault, FaultKind, format_error
from eduwatch.service.config_reloader import ConfigReloader
from eduwatch.service.cron_trigger import CronTrigger, get_previous_fire_time
from eduwatch.store import audit_log
from eduwatch.store.locks import acquire_lock
from eduwatch.workspace import Workspace

TICK_SECONDS = 15
SHUTDOWN_TIMEOUT_SECONDS = 20
SKIPPED_CYCLE = Fault(
    FaultKind.SCHEDULE,
    "",
    "A scheduled cycle was skipped because the previous one was still running;"
    " see the log, or leave more time between cycles in schedule.",
)

logger = logging.getLogger("eduwatch.service")


class Scheduler:
    """Runs the background jobs, with the current config from `config_reloader`."""

    def __init__(self, config_reloader: ConfigReloader) -> None:
        self.config_reloader = config_reloader
        # A job that is late still runs, and several that were missed run as one.
        self._scheduler = BackgroundScheduler(
            timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True}
        )
        self._schedule = self._load_schedule()
        self._process: subprocess.Popen[str] | None = None
        self._stopping = threading.Event()
        # Set while the running cycle overlaps the due time of a later one.
        self._skipped = threading.Event()
        self._scheduler.add_listener(self._record_skip, EVENT_JOB_MAX_INSTANCES)

    def start(self) -> None:
        """Start the jobs, with an immediate cycle if the last scheduled one was missed."""
        now = datetime.now(UTC)
        with self._open_workspace() as workspace:
            last_cycle_end = audit_log.get_latest_entry_time(workspace.store, "cycle-end")
        missed = last_cycle_end is None or last_cycle_end < get_previous_fire_time(*self._schedule, now)
        catch_up = {"next_run_time": now} if missed else {}
        self._scheduler.add_job(
            self.run_scheduled_cycle, CronTrigger(*self._schedule), id="cycle", **catch_up
        )
        self._scheduler.add_job(self.tick, "interval", seconds=TICK_SECONDS, id="tick", next_run_time=now)
        self._scheduler.start()
        logger.info("Cycles run on the schedule %s (%s).", *self._schedule)

    def stop(self) -> None:
        """Stop the jobs. Kill a cycle after `SHUTDOWN_TIMEOUT_SECONDS`; the next start reruns it."""
        self._stopping.set()
        if not self._scheduler.running:
            return
        self._scheduler.pause()
        if process := self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SHUTDOWN_TIMEOUT_SECONDS)
            process.kill()
        self._scheduler.shutdown()

    def run_scheduled_cycle(self) -> None:
        """Run one cycle, and notify the operator if it failed, timed out or caused a skip."""
        try:
            self._run_cycle()
            if not self._stopping.is_set():
                self._report_skip_status(skipped=self._skipped.is_set())
                self.send_due_mail()
        finally:
            self._skipped.clear()

    def _run_cycle(self) -> None:
        config = self.config_reloader.get_config()
        request = {
            "workspace_directory": str(self.config_reloader.workspace_directory),
            "texts": config.texts,
            "faults": self.config_reloader.faults,
        }
        timeout = config.settings.cycle_timeout
        try:
            result = self._run_subprocess(request, timeout)
        except subprocess.TimeoutExpired:
            message = (
                f"The cycle exceeded cycle_timeout ({timeout:g} s) and was stopped; check for a blocked"
                " source, mail server or other eduwatch command, or raise cycle_timeout."
            )
            self._report_failure(Fault(FaultKind.CYCLE, "timeout", message))
            return
        if result is None:
            return
        if fatal_error := result.get("fatal_error"):
            self._report_failure(Fault(FaultKind.CYCLE, "", f"The cycle could not run. {fatal_error}"))
            return
        logger.info("%s", result["summary"])
        for error in result["errors"]:
            logger.error("%s", error)
        if config.settings.heartbeat and not result["errors"]:
            _send_heartbeat(config.settings.heartbeat)

    def tick(self) -> None:
        """Follow an edited schedule, report a skipped cycle, and send mail that is due."""
        if (schedule := self._load_schedule()) != self._schedule:
            self._schedule = schedule
            self._scheduler.reschedule_job("cycle", trigger=CronTrigger(*schedule))
            logger.info("Cycles now run on the schedule %s (%s).", *schedule)
        if self._skipped.is_set():
            self._report_skip_status(skipped=True)
        self.send_due_mail()

    def send_due_mail(self, now: datetime | None = None) -> None:
        """Send urgent referrals, and the queued messages that are due at `now` (default: the present)."""
        report = DeliveryReport()
        with (
            _log_operational_errors(),
            self._open_workspace() as workspace,
            acquire_lock(workspace.store, "mail", timeout=-1),
        ):
            queue_urgent_referrals(workspace.store, workspace.config)
            send_queued_messages(
                workspace.store,
                workspace.config,
                workspace.directory,
                NotifierPool(workspace.settings, workspace.directory),
                report,
                due_by=now or datetime.now(UTC),
            )
        for error in report.errors:
            logger.warning("%s", error)
        if report.sent:
            logger.info("Sent %d waiting messages.", len(report.sent))

    def _report_failure(self, fault: Fault) -> None:
        logger.error("%s", fault.message)
        with _log_operational_errors(), self._open_workspace() as workspace:
            operator_notices.add_fault(workspace.store, workspace.settings, fault)

    def _record_skip(self, event: JobSubmissionEvent) -> None:
        """Runs in the scheduler's thread, so it must not block on the store."""
        if event.job_id == "cycle":
            logger.error("%s", SKIPPED_CYCLE.message)
            self._skipped.set()

    def _report_skip_status(self, *, skipped: bool) -> None:
        """Make `SKIPPED_CYCLE` active if `skipped`, and end it otherwise."""
        with _log_operational_errors(), self._open_workspace() as workspace:
            if skipped:
                operator_notices.add_fault(workspace.store, workspace.settings, SKIPPED_CYCLE)
            else:
                operator_notices.remove_fault(workspace.store, workspace.settings, SKIPPED_CYCLE)

    def _run_subprocess(self, request: Mapping[str, object], timeout: float) -> dict[str, Any] | None:
        """Return the result of the cycle that `request` describes, or None if the service is stopping.

        After `timeout` seconds, kill its process group and raise `subprocess.TimeoutExpired`.
        """
        if self._stopping.is_set():
            return None
        # -P: a file in the current directory must not shadow a library.
        command = [sys.executable, "-P", "-m", "eduwatch.service.cycle_process"]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as process:
            self._process = process
            try:
                output, _ = process.communicate(json.dumps(request), timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        if process.returncode == 0:
            return dict(json.loads(output.splitlines()[-1]))
        crash_message = (
            f"Its process ended with status {process.returncode}; see the log, and the memory limit."
        )
        return None if self._stopping.is_set() else {"fatal_error": crash_message}

    def _load_schedule(self) -> tuple[str, str]:
        settings = self.config_reloader.get_config().settings
        return settings.schedule, settings.timezone

    def _open_workspace(self) -> Workspace:
        return Workspace(
            self.config_reloader.workspace_directory, self.config_reloader.get_config(), actor="scheduler"
        )


@contextlib.contextmanager
def _log_operational_errors() -> Iterator[None]:
    try:
        yield
    except OPERATIONAL_ERRORS as error:
        logger.error("%s", format_error(error))


def _send_heartbeat(url: str) -> None:
    try:
        urllib.request.urlopen(url, timeout=10).close()
    except (OSError, HTTPException, ValueError) as error:
        logger.warning("The heartbeat did not get through (%s).", type(error).__name__)
