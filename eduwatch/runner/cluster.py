"""Run tasks on a Dask cluster, each in a worker process as it would run locally."""

import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from eduwatch.formatting import collapse_whitespace
from eduwatch.runner.process_pool import run_task
from eduwatch.runner.protocol import Reply, Task

# Runs fail if the cluster is unresponsive, or has no workers, for this long.
TIMEOUT_SECONDS = 15.0


class ClusterPool:
    """A `ProcessPool` for the scheduler at `address`. It sends all tasks when a reply is first awaited."""

    def __init__(self, address: str) -> None:
        self._tasks: list[Task] = []
        self._replies: dict[int, Reply] = {}
        self._completions = _run_on_cluster(self._tasks, address)

    def submit(self, build_task: Callable[[], Task]) -> Callable[[], Reply]:
        """Queue the result of `build_task`, and return a function that waits for its reply."""
        self._tasks.append(build_task())
        return partial(self._wait_for_reply, len(self._tasks) - 1)

    def close(self) -> None:
        self._completions.close()

    def _wait_for_reply(self, index: int) -> Reply:
        while index not in self._replies:
            self._replies.update([next(self._completions)])
        return self._replies[index]


def _run_on_cluster(tasks: list[Task], address: str) -> Generator[tuple[int, Reply], None, None]:
    """Run `tasks` on the scheduler at `address`, yielding (index, reply) in completion order.

    Dask retries a task whose machine is lost.
    """
    pending_indices = set(range(len(tasks)))
    try:
        from distributed import Client

        with Client(address, timeout=TIMEOUT_SECONDS, set_as_default=False) as client:
            for index, reply in _collect_replies(client, tasks):
                pending_indices.remove(index)
                yield index, reply
        return
    except ImportError:
        reason = "`cluster` is set, but Dask is not installed; run `pip install 'eduwatch[dask]'`."
    except Exception as error:  # Dask's exceptions have no common base class.
        cause = _format_cause(error)
        reason = f"The cluster at {address} cannot be used ({cause}); start it, or remove `cluster`."
    for index in pending_indices:
        yield index, Reply("failed", reason)


def _collect_replies(client: Any, tasks: list[Task]) -> Iterator[tuple[int, Reply]]:
    # Without pure=False, Dask would serve a replay from the cached result of the original run.
    pending = {client.submit(run_task, task, pure=False): index for index, task in enumerate(tasks)}
    completed_futures: SimpleQueue[Any] = SimpleQueue()
    for future in pending:
        future.add_done_callback(completed_futures.put)
    last_worker_seen = time.monotonic()
    # Long enough for one worker to run every task twice.
    deadline = last_worker_seen + 2 * sum(task.timeout + TIMEOUT_SECONDS for task in tasks)
    while pending:
        try:
            future = completed_futures.get(timeout=0.5)
        except Empty:
            if client.nthreads(callback_timeout=TIMEOUT_SECONDS):
                last_worker_seen = time.monotonic()
            elif time.monotonic() > last_worker_seen + TIMEOUT_SECONDS:
                raise TimeoutError("it has no workers") from None
            if time.monotonic() > deadline:
                raise TimeoutError("the tasks did not finish within twice their total timeout") from None
        else:
            last_worker_seen = time.monotonic()
            yield pending.pop(future), _get_reply(future)


def _get_reply(future: Any) -> Reply:
    try:
        reply: Reply = future.result(TIMEOUT_SECONDS)
    except Exception as error:
        return Reply("failed", f"The cluster lost this run ({_format_cause(error)}); see its workers' logs.")
    return reply


def _format_cause(error: Exception) -> str:
    return collapse_whitespace(str(error)) or type(error).__name__
