"""Measure the overhead of a worker process over a direct call, and the speed-up from parallel runs."""

import multiprocessing
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from eduwatch import Algorithm, Dataset, RuleSet, scaffold
from eduwatch.runner.jobs import Job, run_jobs
from eduwatch.runner.process_pool import count_cores
from eduwatch.runner.registry import discover_plugins
from eduwatch.testing import made_up
from harness import measure_best_time, measure_in_turns, parse_options, print_header, print_row

TUTORIAL_PATH = Path(__file__).parents[1] / "docs/researcher.md"
MAX_REPEATED_SECONDS = 3


def write_tutorial_plugins(directory: Path) -> None:
    """Write the tutorial's plugins, which use scikit-learn, to `directory`."""
    pattern = r'```python title="(.+?)"\n(.*?)```'
    for file, code in re.findall(pattern, TUTORIAL_PATH.read_text("utf-8"), re.DOTALL):
        (directory / file).write_text(code, "utf-8")


def build_dataset(student_count: int) -> Dataset:
    """Return `student_count` rows with nine numeric features and a categorical one."""
    data, rng = made_up(student_count), np.random.default_rng(1)
    counts = {f"count_{number}": rng.poisson(data.frame.mark / 5 + number) * 1.0 for number in range(6)}
    return replace(data, frame=data.frame.assign(**counts))


def fit_directly(algorithm: Algorithm, data: Dataset) -> object:
    """Fit `algorithm` to `data` in this process, and apply a resulting rule set as a run does."""
    result = algorithm.fit(data)
    return (
        (result.probability(data.frame), result.match(data.frame)) if isinstance(result, RuleSet) else result
    )


def fit_in_spawned_process(algorithm: Algorithm, data: Dataset) -> None:
    """Fit `algorithm` to `data` in an isolated process, using only the standard library."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(fit_directly, algorithm, data).result()


def fit_in_workers(*jobs: Job) -> None:
    for result in run_jobs(jobs):
        assert result.status == "ok", result.error


def benchmark_overhead(jobs: list[Job]) -> None:
    print_header(
        "algorithm",
        "students",
        "direct, ms",
        "in its worker, ms",
        "added, ms",
        "median added, ms",
        "added by a spawned pool, ms",
    )
    for job in jobs:
        algorithm = job.algorithm.plugin.load().algorithms[job.algorithm.name]()
        calls = partial(fit_directly, algorithm, job.data), partial(fit_in_workers, job)
        is_slow = measure_best_time(calls[0], 1) > MAX_REPEATED_SECONDS
        direct, in_worker = np.array(measure_in_turns(calls, 3 if is_slow else 25))
        direct_seconds = float(direct.min())
        # A class from a workspace's file cannot be pickled into another process.
        pool_seconds = not job.algorithm.plugin.sources and measure_best_time(
            partial(fit_in_spawned_process, algorithm, job.data), 2
        )
        times = (
            direct_seconds,
            in_worker.min(),
            in_worker.min() - direct_seconds,
            np.median(in_worker - direct),
        )
        print_row(
            job.algorithm.name,
            len(job.data.frame),
            *(1000 * float(seconds) for seconds in times),
            1000 * (pool_seconds - direct_seconds) if pool_seconds else "",
        )


def benchmark_parallelism(job: Job) -> None:
    jobs = [job] * 4 * count_cores()
    serial_seconds = measure_best_time(lambda: [fit_in_workers(queued_job) for queued_job in jobs], 3)
    parallel_seconds = measure_best_time(partial(fit_in_workers, *jobs), 3)
    print_header("algorithm", "runs", "cores", "one at a time, s", "side by side, s", "ratio")
    print_row(
        job.algorithm.name,
        len(jobs),
        count_cores(),
        serial_seconds,
        parallel_seconds,
        serial_seconds / parallel_seconds,
    )


def main() -> None:
    # Every side gets one BLAS thread, as a worker does.
    threadpool_limits(1)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    data = build_dataset(5_000 if parse_options(__doc__).quick else 50_000)
    marks = Dataset(data.frame[["mark"]], concern={"mark": "low"})
    with tempfile.TemporaryDirectory() as directory:
        scaffold.create_plugin_file(Path(directory), "workspace_detector", "outlier")
        scaffold.create_plugin_file(Path(directory), "workspace_learner", "tree-rule")
        scaffold.create_plugin_file(Path(directory), "workspace_predictor", "predictor")
        write_tutorial_plugins(Path(directory))
        registry = discover_plugins(Path(directory))
        discovery_seconds = measure_best_time(partial(discover_plugins, Path(directory)))
    jobs = {
        name: Job(algorithm_info, {}, marks if name == "fisher" else data)
        for name, algorithm_info in registry.algorithms.items()
    }
    benchmark_overhead(list(jobs.values()))
    benchmark_parallelism(jobs["scorecard"])
    print_header("step", "ms")
    print_row("finding plugins, once warm", 1000 * discovery_seconds)


if __name__ == "__main__":
    main()
