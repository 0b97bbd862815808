"""Kill a cycle at a chosen crash point: a new SQL statement, or a command to the mail server."""

import os
import signal
import sqlite3
import sys

from eduwatch.cycle import run_cycle
from eduwatch.runner import process_pool, registry
from eduwatch.runner.worker import execute_task
from eduwatch.workspace import Workspace


def run_until_crash(directory, as_of, crash_index, result_pipe):
    """Send SIGKILL at `crash_index`. If the cycle ends first, send the crash points to `result_pipe`."""
    crash_points = []

    def record_crash_point(name):
        if crash_points[-1:] != [name]:
            if len(crash_points) == crash_index:
                os.kill(os.getpid(), signal.SIGKILL)
            crash_points.append(name)

    def trace_statement(sql):
        if not sql.lstrip().upper().startswith(("SELECT", "--", "SAVEPOINT", "RELEASE")):
            record_crash_point(" ".join(sql.replace('"', "").split()[:3]))

    def connect(*arguments, original_connect=sqlite3.connect, **options):
        connection = original_connect(*arguments, **options)
        connection.set_trace_callback(trace_statement)
        return connection

    sqlite3.connect = connect
    sys.addaudithook(lambda event, _: event == "smtplib.send" and record_crash_point(event))
    # A fork server takes longer to start than the cycle. `test_workers` kills the parent of a real one.
    registry.start_fork_server = lambda: None
    process_pool.ProcessPool._run_task = lambda _, task: execute_task(task)
    with Workspace.open(directory) as workspace:
        run_cycle(workspace, as_of)
    result_pipe.send(crash_points)
