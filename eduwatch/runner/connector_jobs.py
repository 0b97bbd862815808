"""Run a connector's read in a worker process, and keep its secrets out of the result and the errors."""

import base64
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from eduwatch import startup
from eduwatch.api.connectors import SECRET_SUFFIX, Connector, ReadRequest
from eduwatch.config.loader import format_validation_error
from eduwatch.errors import Problem, format_suggestion
from eduwatch.runner.connector_changes import ReadResult, TableChanges, collect_changes
from eduwatch.runner.fork_client import FIXED_VARIABLES
from eduwatch.runner.loader import LoadedPlugin
from eduwatch.runner.process_pool import run_task
from eduwatch.runner.protocol import Packet, Task
from eduwatch.runner.registry import ConnectorInfo
from eduwatch.runner.serialization import pack_frames, unpack_frames
from eduwatch.runner.worker import shorten_error

# A shorter secret, such as a database password that equals a course's name, can be in a cell by chance.
MIN_DETECTABLE_SECRET_LENGTH = 12
_URL_PASSWORD_PATTERN = re.compile(r"://[^/:]*:(.+)@|(?i:password|token|key|secret)=([^&;\s]+)")


def run_connector(
    connector_info: ConnectorInfo, params: Mapping[str, Any], request: ReadRequest
) -> ReadResult:
    """Read the connector with `params` for `request`. Raise `Problem` if it fails, crashes or times out.

    The worker gets this process's environment and working directory. What it prints is discarded.
    """
    header: dict[str, Any] = {
        "name": connector_info.name,
        "params": params,
        "request": vars(request) | {"stored_tables": list(request.stored_tables)},
        "environment": dict(os.environ),
        "working_directory": Path.cwd(),
    }
    packet = Packet(header, pack_frames(*request.stored_tables.values()))
    reply = run_task(Task(f"{__name__}:execute_read", vars(connector_info.plugin), packet, request.timeout))
    if reply.status != "ok":
        hint = (
            " Check the system that it reads, or raise `timeout`." if reply.seconds > request.timeout else ""
        )
        raise Problem(f"{reply.error}{hint}")
    header, frames = reply.payload.header, unpack_frames(reply.payload.body)
    if "error" in header:
        raise Problem(header["error"], terminal_message=header["terminal_error"])
    tables = {
        table: TableChanges(next(frames), is_snapshot, [next(frames) for _ in range(key_count)])
        for table, (is_snapshot, key_count) in header["tables"].items()
    }
    return ReadResult(tables, header["cursor"], header["warnings"])


def execute_read(loaded_plugin: LoadedPlugin, packet: Packet) -> Packet:
    """Worker task: run the read that `packet` describes. Return its changes, or its redacted error."""
    header, fields = packet.header, packet.header["request"]
    os.environ.update(header["environment"] | FIXED_VARIABLES | {"TMPDIR": os.environ["TMPDIR"]})
    startup.configure_process()
    os.chdir(header["working_directory"])
    request = replace(
        ReadRequest(**fields),
        as_of=date.fromisoformat(fields["as_of"]),
        directory=Path(fields["directory"]),
        stored_tables=dict(zip(fields["stored_tables"], unpack_frames(packet.body), strict=True)),
    )
    connector = configure_connector(loaded_plugin.connectors[header["name"]], header["params"])
    secrets = _list_secrets(connector)
    try:
        result = collect_changes(connector, request)
        _reject_secrets(result, secrets)
    except BaseException as error:
        return Packet(_describe_error(error, secrets))
    tables = {name: (each.is_snapshot, len(each.withdrawn_keys)) for name, each in result.tables.items()}
    frames = [frame for each in result.tables.values() for frame in (each.rows, *each.withdrawn_keys)]
    warnings = [_redact_secrets(warning, secrets) for warning in result.warnings]
    body = pack_frames(*frames, compression="zstd")  # A first read would exceed the limit of a reply.
    return Packet({"tables": tables, "cursor": result.cursor, "warnings": warnings}, body)


def configure_connector(connector_class: type[Connector], params: Mapping[str, Any]) -> Connector:
    """Instantiate `connector_class` with `params`. The error quotes no value, which could be a secret."""
    for name in sorted(params.keys() - connector_class.model_fields.keys()):
        hint = format_suggestion(name, connector_class.model_fields)
        raise Problem(f"{connector_class.name} has no parameter '{name}'; {hint}")
    try:
        return connector_class(**params)
    except ValidationError as error:
        details = error.errors()[0]
        message = format_validation_error(details).replace(f", not {details['input']!r}", "")
        raise Problem(f"The parameters of {connector_class.name}{message}") from None


def _list_secrets(connector: Connector) -> list[str]:
    """Return the values of the `_env` parameters of `connector` in their usual encodings, longest first."""
    values = {os.environ.get(str(value), "") for name, value in connector if name.endswith(SECRET_SUFFIX)}
    matches = [match for value in values for match in _URL_PASSWORD_PATTERN.finditer(value)]
    values |= {match[1] or match[2] for match in matches}
    encodings = {
        text
        for value in values
        for text in (
            value.strip(),
            unquote(value),
            quote(value, safe=""),
            repr(value)[1:-1],
            base64.b64encode(os.fsencode(value)).decode(),
        )
    }
    return sorted(filter(None, encodings), key=len, reverse=True)


def _reject_secrets(result: ReadResult, secrets: Sequence[str]) -> None:
    """Raise `Problem` if the cursor or a cell of `result` contains one of `secrets`."""
    if not (secrets := [secret for secret in secrets if len(secret) >= MIN_DETECTABLE_SECRET_LENGTH]):
        return
    pattern = "|".join(map(re.escape, secrets))
    if re.search(pattern, json.dumps(result.cursor, ensure_ascii=False)):
        raise Problem("The cursor contains the connector's secret, which must not be stored; remove it.")
    for table, changes in result.tables.items():
        for column, cells in changes.rows.items():
            if pc.any(pc.match_substring_regex(pc.unique(pa.array(cells)), pattern)).as_py():
                raise Problem(
                    f"The column '{column}' of the table '{table}' contains the connector's secret, "
                    "which must not be stored; remove it."
                )


def _describe_error(error: BaseException, secrets: Sequence[str]) -> dict[str, str]:
    """Return the storable and terminal messages of `error`. Only a `Problem` is known to quote no student."""
    if isinstance(error, Problem):
        messages = {"error": str(error), "terminal_error": error.terminal_message}
    else:
        messages = {
            "error": f"It raised {type(error).__name__}; `eduwatch check` shows the message.",
            "terminal_error": f"{type(error).__name__}: {error}",
        }
    return {key: _redact_secrets(message, secrets) for key, message in messages.items()}


def _redact_secrets(message: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        message = message.replace(secret, "...")
    return shorten_error(message)
