"""Start the fork server, and get connections to new workers from it.

This module does not import pandas, so that `start_fork_server` can be called early.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from eduwatch.runner.protocol import WorkerConnection

# The environment variables that a worker inherits: paths and locale, but no secrets.
INHERITED_VARIABLES = (
    *("PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE"),
    *("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "JAVA_HOME", "R_HOME"),
)
# Replays must be identical, and float sums depend on set order and thread count.
FIXED_VARIABLES = {
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",  # Otherwise macOS aborts forks that use its frameworks.
}
# A new worker faults in every page that it allocates. These make glibc use huge pages and keep freed memory,
# which cuts what a worker adds to a predictor on 50,000 students from 57 ms to 42 ms.
ALLOCATOR_VARIABLES = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x2000000"
    ":glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x8000000",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}
START_TIMEOUT_SECONDS = 120
MAX_REQUEST_BYTES = 4096


class ForkClient:
    """Client of the fork server. That of multiprocessing would inherit secrets and rerun the main script."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def start(self) -> socket.socket:
        """Start the server if necessary, and return its control socket."""
        with self._lock:
            return self._ensure_started()

    def connect(self, libraries: Sequence[str]) -> WorkerConnection:
        """Return a connection to a new worker that has imported `libraries`. Restart a dead server."""
        with self._lock:
            with suppress(OSError):  # It may have been killed since the last task.
                return self._connect(libraries)
            return self._connect(libraries)

    def stop(self) -> None:
        """Kill the server, if it is running."""
        if self._running:
            (process, control_socket), self._running = self._running, None
            control_socket.close()
            process.kill()
            process.wait()

    def detach_after_fork(self) -> None:
        """In a forked child, close the control socket, so that the server exits with the parent."""
        if self._running:
            self._running[1].close()
        self._lock, self._running = threading.Lock(), None

    def _ensure_started(self) -> socket.socket:
        if not self._running:
            if not hasattr(os, "fork"):
                raise OSError("plugins need Linux or macOS; on Windows, use WSL or Docker")
            parent_socket, child_socket = socket.socketpair()
            parent_socket.settimeout(START_TIMEOUT_SECONDS)
            inherited = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
            import_path = {"PYTHONPATH": os.pathsep.join(get_import_path())}
            with child_socket:
                process = subprocess.Popen(
                    [sys.executable, "-uP", "-Xutf8", "-m", "eduwatch.runner.fork_server"],
                    stdin=child_socket.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=child_socket.fileno(),
                    cwd="/",
                    env=inherited | FIXED_VARIABLES | ALLOCATOR_VARIABLES | import_path,
                    start_new_session=True,
                )
            self._running = process, parent_socket
        return self._running[1]

    def _connect(self, libraries: Sequence[str]) -> WorkerConnection:
        control_socket = self._ensure_started()
        local_end, remote_end = map(
            WorkerConnection._make, zip(socket.socketpair(), socket.socketpair(), strict=True)
        )
        try:
            with closing(remote_end):
                request = " ".join(libraries).encode()[: MAX_REQUEST_BYTES - 1] + b" "
                socket.send_fds(control_socket, [request], [each.fileno() for each in remote_end])
                _wait_for_acknowledgement(control_socket)
        except BaseException:
            local_end.close()
            self.stop()
            raise
        for each in local_end:
            each.settimeout(None)
        return local_end


def _wait_for_acknowledgement(control_socket: socket.socket) -> None:
    """Read `control_socket` up to a zero byte. Other bytes are the server's standard error."""
    received = b""
    while not received.endswith(b"\0"):
        if not (chunk := control_socket.recv(4096)):
            raise OSError(
                received.decode(errors="replace").strip().rpartition("\n")[2] or "the fork server ended"
            )
        received += chunk


_client = ForkClient()
atexit.register(_client.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_client.detach_after_fork)


def start_fork_server() -> None:
    """Start the fork server without blocking, so that it preloads its libraries concurrently."""
    with suppress(OSError):  # The first task retries, and reports the error.
        _client.start()


def fork_worker(libraries: Sequence[str]) -> WorkerConnection:
    """Return a connection to a new worker that has imported `libraries`, or raise `OSError`."""
    return _client.connect(libraries)


def get_import_path() -> list[str]:
    """Return `sys.path` for a process with another working directory."""
    return [str(Path(directory).absolute()) for directory in sys.path]
