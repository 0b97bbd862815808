"""The supervisor: forks one worker, enforces its limits, and removes its processes and temporary files.

It runs no plugin code, so it does this even if the worker or the client crashes.
"""

import ctypes
import faulthandler
import os
import selectors
import signal
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from eduwatch.runner import protocol, worker
from eduwatch.runner.protocol import Reply, Task, WorkerConnection

GIGABYTE = 2**30
DEFAULT_MEMORY_BYTES = min(4 * GIGABYTE, psutil.virtual_memory().total // 2)
MAX_OUTPUT_BYTES = 64_000
MAX_REPLY_BYTES = 200_000_000
POLL_INTERVAL_SECONDS = 0.05
STACK_DUMP_SIGNAL = signal.SIGUSR1  # Makes a worker dump its stack before it is killed.
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: 0


class BoundedPipe:
    """A pipe that buffers a worker's output. Beyond `limit` bytes, it drops the middle."""

    def __init__(self, limit: int) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.content, self.limit, self.dropped_bytes = bytearray(), limit, 0

    def read_chunk(self) -> bool:
        """Append one chunk to the buffer. Return False if no data is available."""
        try:
            self.content += os.read(self.reader, 1 << 16)
        except BlockingIOError:
            return False
        if (excess := len(self.content) - self.limit) > 0:
            del self.content[self.limit // 2 : self.limit // 2 + excess]
            self.dropped_bytes += excess
        return True

    def get_text(self) -> str:
        """Decode the buffer, marking where bytes were dropped."""
        omission_marker = (
            f"\n[{self.dropped_bytes:,} bytes left out]\n".encode() if self.dropped_bytes else b""
        )
        middle = self.limit // 2
        return (self.content[:middle] + omission_marker + self.content[middle:]).decode(errors="replace")


def supervise_worker(connection: WorkerConnection) -> None:
    """Fork a worker for `connection`, and supervise its tasks until it exits."""
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 2):  # Both are the fork server's control socket.
        os.dup2(null_descriptor, descriptor)
    try:
        with tempfile.TemporaryDirectory(prefix="eduwatch-", ignore_cleanup_errors=True) as directory:
            reply = WorkerSupervisor(connection).run(directory)
    except OSError as error:
        reply = Reply("failed", f"No worker could be started ({error}); check free memory and disk space.")
    _send_reply(connection, reply)


def _send_reply(connection: WorkerConnection, reply: Reply) -> None:
    with connection.supervisor.makefile("wb") as stream:
        protocol.write_reply(stream, reply)


class WorkerSupervisor:
    """Forks a worker, and aborts it if the client closes `connection`."""

    def __init__(self, connection: WorkerConnection) -> None:
        self.connection = connection
        self.reply_pipe, self.output_pipe, self.stack_pipe = self.pipes = (
            BoundedPipe(MAX_REPLY_BYTES),
            BoundedPipe(MAX_OUTPUT_BYTES),
            BoundedPipe(MAX_OUTPUT_BYTES),
        )
        self.pid = 0
        self.exit_code: int | None = None

    def run(self, directory: str) -> Reply:
        """Run the worker in `directory` and send its replies. If it ends during a task, return that reply."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Adopt the plugin's daemons, so that they can be killed.
        self.pid = os.fork()
        if self.pid == 0:
            self._become_worker(directory)
        try:
            self.connection.worker.close()
            selector = self._create_selector()
            while True:
                task, _ = protocol.receive_task(self.connection.supervisor)
                start_time = time.monotonic()
                violation = self._monitor_task(task, selector)
                if violation or self._has_exited():
                    break
                _send_reply(self.connection, self._collect_reply(start_time))
        finally:
            self._kill_process_tree()
        return self._collect_reply(start_time, violation)

    def _become_worker(self, directory: str) -> None:
        try:
            self.connection.supervisor.close()
            os.setsid()
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            # Make the Linux OOM killer select the worker instead of the cycle.
            with suppress(OSError):
                Path("/proc/self/oom_score_adj").write_bytes(b"1000")
            for stream in (1, 2):
                os.dup2(self.output_pipe.writer, stream)
            os.chdir(directory)
            os.environ["TMPDIR"] = tempfile.tempdir = directory
            faulthandler.enable(self.stack_pipe.writer, all_threads=False)
            faulthandler.register(STACK_DUMP_SIGNAL, self.stack_pipe.writer, all_threads=False)
            worker.serve_tasks(self.connection.worker, self.reply_pipe.writer)
        finally:
            os._exit(0)

    def _create_selector(self) -> selectors.BaseSelector:
        """Return a selector that wakes on the worker's output or exit, and if the client disconnects."""
        wakeup_pipe = BoundedPipe(MAX_OUTPUT_BYTES)
        os.set_blocking(wakeup_pipe.writer, False)
        signal.set_wakeup_fd(wakeup_pipe.writer)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        selector = selectors.DefaultSelector()
        selector.register(self.connection.supervisor, selectors.EVENT_READ)
        for pipe in (*self.pipes, wakeup_pipe):
            selector.register(pipe.reader, selectors.EVENT_READ, pipe)
        return selector

    def _monitor_task(self, task: Task, selector: selectors.BaseSelector) -> str | None:
        """Wait until `task` has ended and return None, or describe the limit that it exceeded."""
        deadline = time.monotonic() + task.timeout
        memory_monitor = MemoryMonitor(self.pid, task.memory or DEFAULT_MEMORY_BYTES)
        while not self._has_exited():
            if protocol.is_complete_packet(self.reply_pipe.content):
                break
            if time.monotonic() > deadline:
                return f"timed out: it was still running after {task.timeout:g} s"
            if memory_monitor.is_limit_exceeded():
                limit_gb = memory_monitor.limit / GIGABYTE
                return f"used more than its limit of {limit_gb:.3g} GB of memory (`memory_gb`)"
            if self.reply_pipe.dropped_bytes:
                return f"returned more than {MAX_REPLY_BYTES:,} bytes"
            for key, _ in selector.select(POLL_INTERVAL_SECONDS):
                if key.data is None:  # The client closed the connection; exit and terminate the worker.
                    sys.exit()
                key.data.read_chunk()
        return None

    def _has_exited(self) -> bool:
        if self.exit_code is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.exit_code = os.waitstatus_to_exitcode(status) if pid else None
        return self.exit_code is not None

    def _kill_process_tree(self) -> None:
        if not self._has_exited():
            os.kill(self.pid, STACK_DUMP_SIGNAL)
            time.sleep(POLL_INTERVAL_SECONDS)
            _kill_descendants()
        with suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)
        with suppress(ChildProcessError):  # Raised when no child process remains.
            while True:
                if os.waitpid(-1, os.WNOHANG)[0] == 0:
                    _kill_descendants()

    def _collect_reply(self, start_time: float, violation: str | None = None) -> Reply:
        """Empty the pipes, and return the reply of the task that began at `start_time`."""
        for pipe in self.pipes:
            while pipe.read_chunk():
                pass
        reply = self._build_failure(violation) if violation else self._read_reply()
        reply = replace(reply, output=self.output_pipe.get_text(), seconds=time.monotonic() - start_time)
        for pipe in self.pipes:
            pipe.content, pipe.dropped_bytes = bytearray(), 0
        return reply

    def _read_reply(self) -> Reply:
        if self.exit_code and self.exit_code < 0:
            return self._build_failure(f"crashed ({signal.strsignal(-self.exit_code)})")
        try:
            return protocol.pop_reply(self.reply_pipe.content)
        except (EOFError, ValueError, OverflowError):
            return self._build_failure(
                f"ended its process (exit code {self.exit_code}) without returning a result"
            )

    def _build_failure(self, description: str) -> Reply:
        return Reply(
            "failed", f"The plugin {description}.", worker.filter_stack_dump(self.stack_pipe.get_text())
        )


class MemoryMonitor:
    """Polls the resident memory of process `pid` and its descendants against `limit` bytes.

    An address space limit would break libraries that only reserve memory.
    """

    def __init__(self, pid: int, limit: int) -> None:
        self.pid, self.limit = pid, limit
        self.next_poll_time = time.monotonic() + POLL_INTERVAL_SECONDS
        self.poll_count = 0
        self.processes: list[psutil.Process] = []

    def is_limit_exceeded(self) -> bool:
        if time.monotonic() < self.next_poll_time:
            return False
        self.next_poll_time = time.monotonic() + POLL_INTERVAL_SECONDS
        self.poll_count += 1
        if self.poll_count % 10 == 0:  # Finding children means reading the whole process table.
            self.processes = psutil.Process().children(recursive=True)
        resident_bytes = 0
        with suppress(psutil.Error):
            self.processes = self.processes or [psutil.Process(self.pid)]
        for process in self.processes:
            with suppress(psutil.Error):
                resident_bytes += process.memory_info().rss
        return resident_bytes > self.limit


def _kill_descendants() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
