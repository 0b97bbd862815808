"""Run tasks in parallel, each in a worker process."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from eduwatch.runner import protocol
from eduwatch.runner.fork_client import fork_worker, get_import_path
from eduwatch.runner.protocol import Reply, Task, WorkerConnection


class IdleWorkers:
    """The workers that wait for a task: those that may be reused, and one spare that has run none.

    Starting a worker takes longer than most fits, so the spare starts while the previous task runs.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reusable: list[WorkerConnection] = []
        self._spare: dict[tuple[str, ...], WorkerConnection] = {}  # By its preloaded libraries.

    def take(self, task: Task) -> WorkerConnection | None:
        """Remove and return a worker that can run `task`, if there is one."""
        with self._lock:
            if task.reuses_worker and self._reusable:
                return self._reusable.pop()
            return self._spare.pop(tuple(task.plugin["libraries"]), None)

    def add_reusable(self, connection: WorkerConnection) -> None:
        """Keep `connection` for a later task with `reuses_worker`."""
        with self._lock:
            self._reusable.append(connection)

    def replace_spare(self, libraries: Sequence[str]) -> None:
        """Start a spare that has imported `libraries`, unless there is one."""
        with self._lock, suppress(OSError):  # The next task retries, and reports the error.
            if tuple(libraries) not in self._spare:
                while self._spare:
                    self._spare.popitem()[1].close()
                self._spare[tuple(libraries)] = fork_worker(libraries)

    def detach_after_fork(self) -> None:
        """In a forked child, close the connections, so that the workers exit with the parent."""
        for connection in (*self._reusable, *self._spare.values()):
            connection.close()
        self._lock, self._reusable, self._spare = threading.Lock(), [], {}


_idle_workers = IdleWorkers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_workers.detach_after_fork)


class ProcessPool:
    """Runs one task per core in the background. Closing it terminates those that are unfinished."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(count_cores())
        self._lock = threading.Lock()
        self._active_connections: set[WorkerConnection] = set()
        self._is_closed = False

    def submit(self, build_task: Callable[[], Task]) -> Callable[[], Reply]:
        """Queue a task, and return a function that waits for its reply.

        `build_task` is called once a core is free, so that queued tasks hold no copy of their input.
        """
        return self._executor.submit(lambda: self._run_task(build_task())).result

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for connection in self._active_connections:
                connection.abort()
        self._executor.shutdown(cancel_futures=True)

    def _run_task(self, task: Task) -> Reply:
        try:
            connection = _start_task(task)
        except OSError as error:
            reason = f"No worker could be started ({error}); check the machine and the installation."
            return Reply("failed", reason)
        with self._lock:
            self._active_connections.add(connection)
            if self._is_closed:
                connection.abort()
        if not task.reuses_worker:
            _idle_workers.replace_spare(task.plugin["libraries"])
        reply = _receive_reply(connection)
        with self._lock:
            self._active_connections.remove(connection)
        if task.reuses_worker and reply.status != "failed":
            _idle_workers.add_reusable(connection)
        else:
            connection.close()
        return reply


def run_task(task: Task) -> Reply:
    """Run `task` in a worker process and return its reply."""
    return run_tasks([task])[0]


def run_tasks(tasks: Iterable[Task]) -> list[Reply]:
    """Run `tasks` in parallel, and return their replies in order."""
    with closing(ProcessPool()) as pool:
        pending = [pool.submit(partial(replace, task)) for task in tasks]
        return [wait_for_reply() for wait_for_reply in pending]


def count_cores() -> int:
    """Return the number of CPU cores available to this process."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start_task(task: Task) -> WorkerConnection:
    """Send `task` to an idle worker, or else to a new one."""
    while connection := _idle_workers.take(task):
        with suppress(OSError):  # It may have been killed while it was idle.
            return _send_task(connection, task)
    return _send_task(fork_worker(task.plugin["libraries"]), task)


def _send_task(connection: WorkerConnection, task: Task) -> WorkerConnection:
    try:
        protocol.send_task(connection, task, get_import_path())
    except OSError:
        connection.close()
        raise
    return connection


def _receive_reply(connection: WorkerConnection) -> Reply:
    with connection.supervisor.makefile("rb") as stream:
        try:
            return protocol.read_reply(stream)
        except (EOFError, OSError):
            return Reply("failed", "The worker was terminated by another process; see the system log.")
