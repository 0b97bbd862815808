"""The worker: loads a plugin, executes its task, and reports errors in terms of the plugin's code."""

import importlib
import os
import pkgutil
import random
import select
import socket
import sys
import traceback
from pathlib import Path

import numpy as np

from eduwatch.api.algorithms import Skip
from eduwatch.errors import Problem
from eduwatch.formatting import collapse_whitespace
from eduwatch.runner import protocol
from eduwatch.runner.loader import Plugin
from eduwatch.runner.preloading import warm_up
from eduwatch.runner.protocol import Reply, Task

# A worker that was started for a task receives it within this time. Any other is a spare.
IDLE_AFTER_SECONDS = 0.02
PREFAULTED_BYTES = 30 * 2**20
MAX_ERROR_LENGTH = 500
MAX_TRACEBACK_LENGTH = 20_000
_INTERNAL_PATH_PREFIXES = (
    *(str(Path(__file__).parents[1] / part) + os.sep for part in ("runner", "testing")),
    "<frozen ",
)


def serve_tasks(task_socket: socket.socket, reply_descriptor: int) -> None:
    """Execute the tasks from `task_socket`, and write their replies to the descriptor `reply_descriptor`.

    It returns after the first task without `reuses_worker`.
    """
    pid = os.getpid()
    if not select.select([task_socket], [], [], IDLE_AFTER_SECONDS)[0]:
        warm_up()
        np.ones(PREFAULTED_BYTES, np.uint8)  # The allocator keeps these pages for the task's input.
    while task_socket.fileno() >= 0:
        task, sys.path[:] = protocol.receive_task(task_socket)
        if not task.reuses_worker:
            task_socket.close()
            importlib.invalidate_caches()
        seed_globals(0)
        reply = execute_task(task, caught_type=BaseException)
        if os.getpid() == pid:  # A process forked by the plugin also returns here.
            with os.fdopen(reply_descriptor, "wb", closefd=False) as stream:
                protocol.write_reply(stream, reply)


def execute_task(task: Task, caught_type: type[BaseException] = Exception) -> Reply:
    """Execute `task` in this process. Exceptions of `caught_type` become a failed reply."""
    plugin = Plugin(**task.plugin)
    try:
        return Reply("ok", payload=pkgutil.resolve_name(task.function)(plugin.load(), task.packet))
    except Skip as reason:
        return Reply("skipped", shorten_error(str(reason)) or "The algorithm gave no reason.")
    except caught_type as error:
        return _build_failure(error, plugin.module)


def seed_globals(seed: int) -> None:
    """Seed the global generators of `random` and NumPy with `seed`."""
    random.seed(seed)
    np.random.seed(seed)


def _build_failure(error: BaseException, module: str) -> Reply:
    """Describe `error`, with its innermost location in the plugin `module` and a filtered traceback."""
    frames = list(traceback.walk_tb(error.__traceback__))
    package = module.partition(".")[0]
    plugin_frames = [
        entry for entry in frames if entry[0].f_globals.get("__name__", "").partition(".")[0] == package
    ]
    if isinstance(error, Problem) and (not plugin_frames or plugin_frames[-1] == frames[-1]):
        return Reply("failed", shorten_error(str(error)))  # The message is already user-facing.
    message = (
        str(error) if isinstance(error, Problem) else f"{type(error).__name__}: {error}".removesuffix(": ")
    )
    if isinstance(error, SystemExit):
        message = f"The plugin called exit({error.code!r})"
    location = ""
    if plugin_frames:
        plugin_frame, line_number = plugin_frames[-1]
        location = f" ({Path(plugin_frame.f_code.co_filename).name}, line {line_number})"
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if not frame.filename.startswith(_INTERNAL_PATH_PREFIXES)
    ]
    return Reply(
        "failed",
        shorten_error(message) + location,
        _replace_surrogates("".join(report.format())[-MAX_TRACEBACK_LENGTH:]),
    )


def filter_stack_dump(dump: str) -> str:
    """Remove internal frames and the list of extension modules from faulthandler's `dump`."""
    hidden_prefixes = ("Extension modules", *(f'  File "{prefix}' for prefix in _INTERNAL_PATH_PREFIXES))
    return "".join(
        line
        for line in dump.splitlines(keepends=True)
        if line.strip() and not line.startswith(hidden_prefixes)
    )


def shorten_error(message: str) -> str:
    """Return `message` as one line of valid UTF-8, truncated to `MAX_ERROR_LENGTH` characters."""
    line = _replace_surrogates(collapse_whitespace(message[: 10 * MAX_ERROR_LENGTH]))
    return line if len(line) <= MAX_ERROR_LENGTH else f"{line[:MAX_ERROR_LENGTH]}..."


def _replace_surrogates(text: str) -> str:
    """Replace lone surrogates in `text`, which the store cannot encode."""
    return text.encode(errors="replace").decode()
