"""Run the checks in worker processes, so that a plugin that hangs or crashes only fails a check."""

from typing import Any, Literal, NamedTuple

from eduwatch.api.dataset import Dataset
from eduwatch.runner import fitting
from eduwatch.runner.jobs import build_algorithm_header
from eduwatch.runner.loader import LoadedPlugin
from eduwatch.runner.process_pool import run_task, run_tasks
from eduwatch.runner.protocol import Packet, Reply, Task
from eduwatch.runner.registry import AlgorithmInfo
from eduwatch.runner.serialization import pack_datasets, unpack_datasets
from eduwatch.testing.checks import CHECKS, Check


class CheckResult(NamedTuple):
    """The result of one check, as `plugins check` prints it."""

    check: str
    status: Literal["ok", "failed", "not run"]
    note: str = ""
    traceback: str = ""


def run_checks(
    algorithm_info: AlgorithmInfo, params: dict[str, Any], data: Dataset, timeout: float
) -> list[CheckResult]:
    """Run `CHECKS` for the algorithm with `params` on `data`, allowing `timeout` seconds per worker.

    All checks first run in one worker, since a plugin's imports can take longer than its checks. After a
    failure each runs in its own worker, unless the first check fails, which the others would only repeat.
    """
    header, body = pack_datasets(data)
    header |= build_algorithm_header(algorithm_info, params)

    def build_task(*checks: Check) -> Task:
        packet = Packet(header | {"checks": [check.name for check in checks]}, body)
        return Task(f"{__name__}:execute_checks", vars(algorithm_info.plugin), packet, timeout)

    if (combined_reply := run_task(build_task(*CHECKS))).status == "ok":
        return [_build_check_result(check, combined_reply) for check in CHECKS]
    first_check, *remaining_checks = CHECKS
    first_result = _build_check_result(first_check, run_task(build_task(first_check)))
    if first_result.status != "ok":
        return [first_result, *(CheckResult(check.name, "not run") for check in remaining_checks)]
    replies = run_tasks(map(build_task, remaining_checks))
    return [first_result, *map(_build_check_result, remaining_checks, replies)]


def execute_checks(loaded_plugin: LoadedPlugin, packet: Packet) -> Packet:
    """Worker task: run the checks that `packet` names, and return their notes."""
    algorithm, [data] = fitting.create_algorithm(loaded_plugin, packet), unpack_datasets(packet)
    selected_checks = [check for check in CHECKS if check.name in packet.header["checks"]]
    return Packet({check.name: check.run(algorithm, data) for check in selected_checks})


def _build_check_result(check: Check, reply: Reply) -> CheckResult:
    if reply.status == "ok":
        return CheckResult(check.name, "ok", reply.payload.header[check.name])
    note = f"{str(reply.error).rstrip('.')}. {check.hint}".strip()
    return CheckResult(check.name, "failed", note, reply.output + reply.traceback)
