"""Entry point of the subprocess that runs one scheduled cycle.

A separate process keeps the console responsive and releases the cycle's memory on exit. The config
arrives on standard input, because the files on disk may be invalid.
"""

import json
import sys
from pathlib import Path

from eduwatch import startup
from eduwatch.clock import get_latest_cycle_date, get_yesterday
from eduwatch.runner.fork_client import start_fork_server


def main() -> None:
    """Read a JSON request from standard input, run the cycle, and print its result as JSON."""
    startup.configure_process()
    start_fork_server()
    from eduwatch.config.workspace_config import WorkspaceConfig
    from eduwatch.cycle import run_cycle
    from eduwatch.errors import OPERATIONAL_ERRORS, Fault, FaultKind, format_error
    from eduwatch.workspace import Workspace

    request = json.load(sys.stdin)
    faults = [Fault(FaultKind(kind), subject, message) for kind, subject, message in request["faults"]]
    try:
        with Workspace(
            Path(request["workspace_directory"]), WorkspaceConfig.parse(request["texts"]), actor="scheduler"
        ) as workspace:
            # A manual run may already have used today as its as-of date.
            as_of = max(
                get_yesterday(workspace.settings), get_latest_cycle_date(workspace.store, workspace.settings)
            )
            cycle = run_cycle(workspace, as_of, faults=faults, lock_timeout=-1)
        result = {"summary": cycle.summary, "errors": cycle.error_messages}
    except OPERATIONAL_ERRORS as error:
        result = {"fatal_error": format_error(error)}
    # On a line of its own, after whatever a notifier has printed.
    print(f"\n{json.dumps(result)}")


if __name__ == "__main__":
    main()
