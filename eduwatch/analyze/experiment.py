"""Runs an algorithm on an input dataset, for each parameter combination and seed."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import pandas as pd

from eduwatch.analyze.evaluation import AnalysisResult, evaluate_groups, evaluate_outliers
from eduwatch.analyze.input_dataset import InputDataset
from eduwatch.analyze.supervised import SupervisedEvaluator, find_class
from eduwatch.api.dataset import Dataset
from eduwatch.api.details import FULL_DETAILS_PARAMETER, Details
from eduwatch.api.kinds import KINDS
from eduwatch.api.results import Clusters, Outliers, Segments
from eduwatch.api.rule import Target
from eduwatch.errors import Problem
from eduwatch.formatting import format_value
from eduwatch.runner.jobs import Job, JobResult, check_params, run_jobs
from eduwatch.runner.registry import AlgorithmInfo

MAX_COMBINATIONS = 50

progress = logging.getLogger("eduwatch.progress")


@dataclass(frozen=True)
class Trial:
    """One parameter combination, its job result and its analysis."""

    params: dict[str, Any]  # The parameters that are being compared.
    job_result: JobResult
    analysis: AnalysisResult = field(default_factory=AnalysisResult)

    @property
    def title(self) -> str:
        return format_params(self.params) or "Result"

    def get_details(self) -> Details:
        """Return the effective parameters and the seed, then the analysis or the job's error."""
        params = {
            key: value
            for key, value in self.job_result.params.items()
            if value is not None and key not in ("seed", FULL_DETAILS_PARAMETER)
        }
        details: Details = {"Parameters": format_params(params), "Seed": self.job_result.seed}
        if self.job_result.status != "ok":
            return details | {self.job_result.status.capitalize(): str(self.job_result.error)}
        return details | self.analysis.details


@dataclass(frozen=True)
class Experiment:
    """An algorithm and its input. Each combination runs with `repeats` seeds, for `timeout` seconds each."""

    algorithm: AlgorithmInfo
    input_dataset: InputDataset
    test_dataset: InputDataset | None
    names: Sequence[str]  # For clusters or bands.
    class_name: str | None
    folds: int
    repeats: int
    timeout: float

    def describe(self) -> Details:
        """Return the input, the algorithm's version and the evaluation method as details."""
        details = self.input_dataset.describe()
        if self.test_dataset:
            details |= {
                "Test file": self.test_dataset.file,
                "Rows in the test file": len(self.test_dataset.keys),
            }
        details["Algorithm"] = f"{self.algorithm.name} {self.algorithm.version or ''}".strip()
        if self.folds and KINDS[self.algorithm.kind].is_supervised:
            details["Folds"] = self.folds
        if self.repeats > 1:
            details["Seeds averaged in the measures"] = self.repeats
        return details

    def run(self, values: Mapping[str, Sequence[Any]]) -> list[Trial]:
        """Return a trial for every combination of the parameter `values`."""
        self._check_options()
        if (combination_count := math.prod(map(len, values.values()))) > MAX_COMBINATIONS:
            raise Problem(
                f"--set makes {combination_count:,} combinations; "
                f"compare at most {MAX_COMBINATIONS} at a time."
            )
        combinations = [
            dict(zip(values, combination, strict=True)) for combination in product(*values.values())
        ]
        for params in combinations:
            check_params(self.algorithm, params)
        progress.info("Running %s", self.algorithm.name)
        jobs = [self._create_job(params) for params in combinations]
        # Only these first runs are displayed, so folds and repeats do without the full details.
        full_details = (
            {FULL_DETAILS_PARAMETER: True} if FULL_DETAILS_PARAMETER in self.algorithm.parameters else {}
        )
        job_results = run_jobs([replace(job, params=full_details | job.params) for job in jobs])
        trials = []
        for job, job_result in zip(jobs, job_results, strict=True):
            varied_params = {key: value for key, value in job.params.items() if len(values[key]) > 1}
            progress.info("Evaluating %s", format_params(varied_params) or self.algorithm.name)
            trials.append(self._repeat_trial(self._evaluate_trial(varied_params, job, job_result), job))
        return trials

    def _check_options(self) -> None:
        name, kind = self.algorithm.name, KINDS[self.algorithm.kind]
        if kind.is_supervised and self.input_dataset.data.target is None:
            raise Problem(f"{name} learns to predict a column; name it with --target.")
        if self.names and not kind.group_output:
            raise Problem(f"--names is for clusters and bands, which {name} does not make; leave it out.")
        for option, value in (("--test", self.test_dataset), ("--class", self.class_name)):
            if value and not kind.is_supervised:
                raise Problem(
                    f"{option} is for learners and predictors, and {name} is neither; leave it out."
                )

    @cached_property
    def _supervised_evaluator(self) -> SupervisedEvaluator:
        training, test, target = self.input_dataset, self.test_dataset, Target.of(self.input_dataset.data)
        selected_class = find_class(self.class_name, target.classes) if self.class_name else None
        if not KINDS[self.algorithm.kind].predicts_in_worker:
            return SupervisedEvaluator(training, test, self.folds, selected_class)
        event = target.event if selected_class is None else selected_class
        if event is None:
            raise Problem(
                f"{self.algorithm.name} predicts one class against the rest, and the target has "
                f"{len(target.classes)}; choose it with --class."
            )
        return SupervisedEvaluator(
            training.binarize_target(event), test and test.binarize_target(event), self.folds, None
        )

    def _create_job(self, params: dict[str, Any]) -> Job:
        if not KINDS[self.algorithm.kind].is_supervised:
            return Job(self.algorithm, params, self.input_dataset.data, timeout=self.timeout)
        data = self._supervised_evaluator.training.data
        assert data.target is not None
        target = data.target.dropna()
        training = Dataset(
            data.frame.loc[target.index],
            target.astype(bool) if target.dtype == "boolean" else target,
            data.concern,
        )
        return Job(self.algorithm, params, replace(data, target=None), training, self.timeout)

    def _evaluate_trial(self, varied_params: dict[str, Any], job: Job, job_result: JobResult) -> Trial:
        result, outputs, input_dataset = job_result.result, job_result.outputs, self.input_dataset
        if result is None or outputs is None:
            return Trial(varied_params, job_result)
        result = replace(result, details=job_result.details)
        if isinstance(result, Outliers):
            analysis = evaluate_outliers(result, outputs, input_dataset)
        elif isinstance(result, Clusters | Segments):
            analysis = evaluate_groups(result, outputs, input_dataset, self.names)
        else:
            try:
                analysis = self._supervised_evaluator.evaluate(job, job_result)
            except Problem as problem:
                return Trial(varied_params, job_result.with_failure(problem))
        return Trial(varied_params, job_result, analysis)

    def _repeat_trial(self, trial: Trial, job: Job) -> Trial:
        """Rerun `job` with the seeds after that of `trial`. Return `trial` with the mean of each metric."""
        if self.repeats == 1 or trial.job_result.status != "ok":
            return trial
        seeds = [(trial.job_result.seed + offset) % 2**32 for offset in range(1, self.repeats)]
        jobs = [replace(job, params=job.params | {"seed": seed}) for seed in seeds]
        metrics = []
        for repeat_job, job_result in zip(jobs, run_jobs(jobs), strict=True):
            repeat = self._evaluate_trial(trial.params, repeat_job, job_result)
            if repeat.job_result.status != "ok":
                return repeat
            metrics.append(repeat.analysis.metrics)
        trial.analysis.average_metrics(pd.DataFrame([trial.analysis.metrics, *metrics]))
        return trial


def format_params(params: Mapping[str, Any]) -> str:
    """Format `params` as comma-separated assignments."""
    return ", ".join(f"{key} = {format_value(value, 12) or 'null'}" for key, value in params.items())
