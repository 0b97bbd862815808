"""Run models as jobs. Every job ends in a `JobResult`, whatever its plugin does."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import pandas as pd
from pydantic_core import to_jsonable_python

from eduwatch.api.algorithms import Result
from eduwatch.api.dataset import Dataset
from eduwatch.api.details import Details, details_from_json
from eduwatch.api.kinds import KINDS, AlgorithmKind
from eduwatch.errors import Problem, format_suggestion
from eduwatch.formatting import to_json_value
from eduwatch.runner.cluster import ClusterPool
from eduwatch.runner.loader import BUILT_IN, compute_code_checksum
from eduwatch.runner.process_pool import ProcessPool
from eduwatch.runner.protocol import Packet, Reply, Task
from eduwatch.runner.registry import IMPORT_TIMEOUT_SECONDS, AlgorithmInfo, run_inspection_tasks
from eduwatch.runner.result_validation import validate_result
from eduwatch.runner.serialization import pack_datasets
from eduwatch.runner.worker import shorten_error


@dataclass(frozen=True)
class Job:
    """A supervised algorithm fits `training` (default: `data`) and is applied to `data`; others fit `data`.

    `timeout` is in seconds, and `memory` in bytes.
    """

    algorithm: AlgorithmInfo
    params: dict[str, Any]
    data: Dataset
    training: Dataset | None = None
    timeout: float = 300
    memory: int | None = None

    @property
    def kind(self) -> AlgorithmKind:
        return KINDS[self.algorithm.kind]


@dataclass(frozen=True)
class JobResult:
    """The result of a job. If `status` is "ok", `result` and `outputs` are indexed like the job's data."""

    status: Literal["ok", "failed", "skipped"]
    error: str | None
    traceback: str
    output: str
    seconds: float
    params: dict[str, Any]
    seed: int
    result: Result | None = None
    outputs: pd.DataFrame | None = None
    encoded_details: list[dict[str, Any]] = field(default_factory=list)

    @cached_property
    def details(self) -> Details:
        """The details of `result`. They are decoded on demand, since a cycle only stores them."""
        return details_from_json(self.encoded_details)

    def with_failure(self, problem: Problem) -> "JobResult":
        """Return a failed copy that has no result, and `problem` as its error."""
        return replace(self, status="failed", error=shorten_error(str(problem)), result=None, outputs=None)


class JobPool:
    """Runs jobs in parallel, locally or on the Dask scheduler at `cluster`. Closing it terminates them."""

    def __init__(self, cluster: str | None = None) -> None:
        self._pool = ClusterPool(cluster) if cluster else ProcessPool()

    def submit(self, job: Job) -> Callable[[], JobResult]:
        """Queue `job`, and return a function that waits for its result."""
        if reply := _check_preconditions(job):
            return partial(_build_job_result, job, reply)
        wait_for_reply = self._pool.submit(partial(_build_fit_task, job))
        return lambda: _build_job_result(job, wait_for_reply())

    def close(self) -> None:
        self._pool.close()


def run_jobs(jobs: Sequence[Job], cluster: str | None = None) -> list[JobResult]:
    """Run `jobs` in a `JobPool` for `cluster`, and return their results in order."""
    with closing(JobPool(cluster)) as pool:
        return [wait_for_result() for wait_for_result in list(map(pool.submit, jobs))]


def check_params(algorithm_info: AlgorithmInfo, params: dict[str, Any]) -> None:
    """Raise `Problem` if `params` has an unknown name, or a value that the plugin's code rejects."""
    if error_message := _check_parameter_names(algorithm_info, params):
        raise Problem(error_message)
    if params or any(parameter.required for parameter in algorithm_info.parameters.values()):
        packet = Packet(build_algorithm_header(algorithm_info, params))
        task = Task(
            "eduwatch.runner.fitting:validate_params",
            vars(algorithm_info.plugin),
            packet,
            IMPORT_TIMEOUT_SECONDS,
        )
        [reply] = run_inspection_tasks([task])
        if reply.status == "failed":
            raise Problem(str(reply.error))


def build_algorithm_header(algorithm_info: AlgorithmInfo, params: dict[str, Any]) -> dict[str, Any]:
    """Return the packet header from which `fitting.create_algorithm` instantiates the algorithm."""
    return {
        "name": algorithm_info.name,
        "code": compute_code_checksum(algorithm_info.code),
        "params": _params_to_json(params),
    }


def _check_parameter_names(algorithm_info: AlgorithmInfo, params: dict[str, Any]) -> str | None:
    """Return an error message for the first unknown name in `params`, or None."""
    for name in params:
        if name not in algorithm_info.parameters:
            suggestion = format_suggestion(name, algorithm_info.parameters)
            return f"{algorithm_info.name} has no parameter '{name}'; {suggestion}"
    return None


def _get_fit_data(job: Job) -> Dataset:
    return job.training or job.data if job.kind.is_supervised else replace(job.data, target=None)


def _check_preconditions(job: Job) -> Reply | None:
    """Return a failed or skipped reply if `job` cannot run, or None."""
    data = _get_fit_data(job)
    if error_message := _check_parameter_names(job.algorithm, job.params):
        return Reply("failed", error_message)
    if job.kind.is_supervised and (data.target is None or data.target.empty):
        return Reply("skipped", "There are no known outcomes to learn from.")
    if data.frame.empty:
        return Reply("skipped", "There are no features." if len(data.frame) else "There are no students.")
    return None


def _build_fit_task(job: Job) -> Task:
    scored = [replace(job.data, target=None)] if job.kind.predicts_in_worker else []
    header, body = pack_datasets(_get_fit_data(job), *scored)
    packet = Packet(header | build_algorithm_header(job.algorithm, job.params), body)
    # Only the built-ins are known to keep no state. A memory limit must not count an earlier fit's pages.
    reuses_worker = job.algorithm.origin == BUILT_IN and job.memory is None
    plugin = vars(job.algorithm.plugin)
    return Task("eduwatch.runner.fitting:fit_model", plugin, packet, job.timeout, job.memory, reuses_worker)


def _build_job_result(job: Job, reply: Reply) -> JobResult:
    params = _get_effective_params(job, reply)
    seed = params["seed"] if isinstance(params.get("seed"), int) and abs(params["seed"]) < 2**63 else 0
    job_result = JobResult(
        reply.status, reply.error, reply.traceback, reply.output, reply.seconds, params, seed
    )
    if reply.status != "ok":
        return job_result
    try:
        result, outputs = validate_result(job.kind, reply.payload, job.data)
    except Problem as problem:
        return job_result.with_failure(problem)
    return replace(
        job_result, result=result, outputs=outputs, encoded_details=reply.payload.header["details"]
    )


def _get_effective_params(job: Job, reply: Reply) -> dict[str, Any]:
    """Return the parameters that the worker reported, or else those of `job` over the defaults."""
    if (reported := reply.payload.header.get("params")) and isinstance(reported, dict):
        # Lone surrogates are replaced, so that even a failed run's parameters can be stored and printed.
        return dict(json.loads(json.dumps(reported, ensure_ascii=False).encode(errors="replace")))
    parameters = job.algorithm.parameters
    defaults = {name: parameter.default for name, parameter in parameters.items() if not parameter.required}
    return defaults | _params_to_json(job.params)


def _params_to_json(params: dict[str, Any]) -> dict[str, Any]:
    return {name: to_jsonable_python(value, fallback=to_json_value) for name, value in params.items()}
