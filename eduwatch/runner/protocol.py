"""The inter-process message format: a JSON header and a binary body. Pickle is avoided: it can run code."""

import json
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BufferedIOBase
from typing import Any, Literal, NamedTuple

_LENGTH_PREFIX = struct.Struct("!QQ")


class Packet(NamedTuple):
    """A JSON-serializable `header` and a binary `body`."""

    header: dict[str, Any]
    body: bytes | bytearray = b""


@dataclass(frozen=True)
class Task:
    """Call `function(loaded, packet)` on a loaded plugin, within `timeout` seconds and `memory` bytes.

    Tasks with `reuses_worker` may share a process, one after another. Any other gets a process of its own.
    """

    function: str
    plugin: dict[str, Any]
    packet: Packet
    timeout: float
    memory: int | None = None
    reuses_worker: bool = False


@dataclass(frozen=True)
class Reply:
    """The result of a task. If `status` is "ok", `payload` is the return value of its function."""

    status: Literal["ok", "failed", "skipped"]
    error: str | None = None
    traceback: str = ""
    output: str = ""
    seconds: float = 0.0
    payload: Packet = field(default_factory=lambda: Packet({}))


class WorkerConnection(NamedTuple):
    """The sockets to a `worker`, and to its `supervisor`, which terminates it when that socket closes."""

    supervisor: socket.socket
    worker: socket.socket

    def abort(self) -> None:
        """Terminate the worker, and unblock a thread that waits for its reply."""
        with suppress(OSError):
            self.supervisor.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for each in self:
            each.close()


def write_packet(stream: BufferedIOBase, packet: Packet) -> None:
    """Write `packet` to `stream`, prefixed with the lengths of its header and body."""
    header = json.dumps(packet.header, default=str).encode()
    stream.writelines([_LENGTH_PREFIX.pack(len(header), len(packet.body)), header, packet.body])
    stream.flush()


def read_packet(stream: BufferedIOBase) -> Packet:
    """Read one packet from `stream`. Raise `EOFError` if it is truncated."""
    header_size, body_size = _LENGTH_PREFIX.unpack(_read_exactly(stream, _LENGTH_PREFIX.size))
    return Packet(json.loads(_read_exactly(stream, header_size)), _read_exactly(stream, body_size))


def is_complete_packet(content: bytearray) -> bool:
    """Return whether `content` holds a whole packet."""
    remaining_size = len(content) - _LENGTH_PREFIX.size
    return remaining_size >= 0 and remaining_size >= sum(_LENGTH_PREFIX.unpack_from(content))


def send_task(connection: WorkerConnection, task: Task, import_path: list[str]) -> None:
    """Send `task` and `import_path` to the worker. Its supervisor gets the task without its input."""
    for target, part in zip(connection, (replace(task, plugin={}, packet=Packet({})), task), strict=True):
        header = vars(part) | {"packet": part.packet.header, "path": import_path}
        with target.makefile("wb") as stream:
            write_packet(stream, Packet(header, part.packet.body))


def receive_task(source: socket.socket) -> tuple[Task, list[str]]:
    """Return the task and import path that `send_task` sent. Raise `EOFError` if `source` is closed."""
    with source.makefile("rb") as stream:
        header, body = read_packet(stream)
    import_path = header.pop("path")
    return Task(packet=Packet(header.pop("packet"), body), **header), import_path


def write_reply(stream: BufferedIOBase, reply: Reply) -> None:
    """Write `reply` to `stream` as one packet."""
    write_packet(stream, Packet(vars(reply) | {"payload": reply.payload.header}, reply.payload.body))


def read_reply(stream: BufferedIOBase) -> Reply:
    """Read one reply from `stream`. Raise `EOFError` if it is truncated."""
    return _to_reply(*read_packet(stream))


def pop_reply(content: bytearray) -> Reply:
    """Decode the reply in `content`, which becomes its body. Raise `EOFError` if it is truncated."""
    if not is_complete_packet(content):
        raise EOFError
    header_end = _LENGTH_PREFIX.size + _LENGTH_PREFIX.unpack_from(content)[0]
    header = json.loads(content[_LENGTH_PREFIX.size : header_end])
    del content[:header_end]
    return _to_reply(header, content)


def _to_reply(header: dict[str, Any], body: bytes | bytearray) -> Reply:
    return Reply(payload=Packet(header.pop("payload"), body), **header)


def _read_exactly(stream: BufferedIOBase, size: int) -> bytes:
    content = stream.read(size)
    if len(content) < size:
        raise EOFError
    return content
