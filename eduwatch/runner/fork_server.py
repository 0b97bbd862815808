"""The fork server: preloads the libraries, then forks a supervisor for each connection it receives.

Its standard input is a control socket to the parent process. It exits when that socket closes.
Imports that load pandas are deferred until the garbage collector is disabled.
"""

import gc
import os
import signal
import socket
from contextlib import closing, suppress

from eduwatch.runner.fork_client import MAX_REQUEST_BYTES
from eduwatch.runner.protocol import WorkerConnection


def serve_connections(control_socket: socket.socket) -> None:
    """Fork a supervisor per connection received on `control_socket`, acknowledging with a zero byte.

    The text that comes with its descriptors names the libraries to import first.
    """
    from eduwatch.runner import supervisor
    from eduwatch.runner.preloading import import_libraries

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps exited supervisors.
    while (request := socket.recv_fds(control_socket, MAX_REQUEST_BYTES, 2))[1]:
        text, descriptors, *_ = request
        import_libraries(text.decode(errors="ignore").split())
        gc.freeze()  # A worker's collections would otherwise traverse, and so copy, the inherited pages.
        with closing(
            WorkerConnection._make(socket.socket(fileno=each) for each in descriptors)
        ) as connection:
            if os.fork() == 0:
                try:
                    gc.enable()
                    supervisor.supervise_worker(connection)
                finally:
                    os._exit(0)
        control_socket.sendall(b"\0")


def preload_modules() -> None:
    """Initialize the libraries and built-in plugins once, so that workers inherit them."""
    from eduwatch.runner import loader, preloading

    preloading.warm_up()
    with suppress(Exception):  # Discovery reports the same error.
        loader.Plugin(loader.BUILT_IN, "eduwatch_plugins").load()


if __name__ == "__main__":
    gc.disable()  # The server allocates little but modules, which collections would traverse repeatedly.
    preload_modules()
    serve_connections(socket.socket(fileno=0))
    os._exit(0)
