"""Run the configured models on cohorts, for cycles, backtests and replays."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from eduwatch.api.dataset import Dataset
from eduwatch.api.details import FULL_DETAILS_PARAMETER
from eduwatch.api.kinds import KINDS, AlgorithmKind
from eduwatch.api.results import Predictions
from eduwatch.api.rule import Rule
from eduwatch.api.rule_validation import select_alerting_rules
from eduwatch.api.ruleset import DEFAULT_SHARE, RuleSet
from eduwatch.api.top_selection import TopSelector, compute_row_limit, exceeds_base_rate, restrict_rules
from eduwatch.config.settings import ModelSettings, Settings
from eduwatch.errors import Problem
from eduwatch.features.feature_store import FeatureStore, build_dataset
from eduwatch.features.training import TrainingData, build_training_data
from eduwatch.models.cohort_shift import match_quantiles, select_rescaled_features
from eduwatch.models.effect_size import build_effect_size_condition
from eduwatch.runner.jobs import Job, JobPool, JobResult
from eduwatch.runner.registry import PluginLoadError, PluginRegistry
from eduwatch.runner.serialization import compute_input_hash

NO_OUTCOMES_MESSAGE = (
    "No outcomes are known yet: a learner needs [outcome], and students whose outcome is in."
)


@dataclass(frozen=True)
class ModelRun:
    """The run of one model on one cohort.

    `job` is None if it could not start. `alerting_rules` select the students that a learner alerts on.
    """

    model: str
    plugin: str
    job_result: JobResult
    job: Job | None = None
    alerting_rules: list[Rule] = field(default_factory=list)

    @property
    def status(self) -> str:
        return self.job_result.status

    @property
    def kind(self) -> AlgorithmKind | None:
        return self.job.kind if self.job else None

    @property
    def has_probability(self) -> bool:
        """Whether a supervised model ran successfully, so that `outputs` has `probability`."""
        return self.outputs is not None and self.kind is not None and self.kind.is_supervised

    @property
    def outputs(self) -> pd.DataFrame | None:
        return self.job_result.outputs

    @property
    def rules(self) -> RuleSet | None:
        return self.job_result.result if isinstance(self.job_result.result, RuleSet) else None

    @property
    def contributions(self) -> pd.DataFrame | None:
        result = self.job_result.result
        contributions = result.contributions if isinstance(result, Predictions) else None
        return None if contributions is None else pd.DataFrame(contributions)

    @property
    def selection_data(self) -> Dataset:
        """The columns that `alerting_rules` read: the model's features, and its `MODEL.probability`."""
        assert self.job and self.outputs is not None
        probability = {f"{self.model}.probability": self.outputs["probability"]}
        return replace(self.job.data, frame=self.job.data.frame.assign(**probability))

    @property
    def input_hash(self) -> str | None:
        return compute_input_hash(self.job.data, *filter(None, [self.job.training])) if self.job else None


class CohortSnapshot:
    """The features, training data and model runs of `cohort` on the date `as_of`."""

    def __init__(self, feature_store: FeatureStore, settings: Settings, cohort: str, as_of: date) -> None:
        self.feature_store = feature_store
        self.settings = settings
        self.cohort = cohort
        self.as_of = as_of
        self.snapshot = feature_store.get_snapshot(cohort, as_of)
        self.data = build_dataset(self.snapshot.frame, settings)
        self.runs: dict[str, ModelRun] = {}

    @cached_property
    def training_data(self) -> TrainingData | None:
        return build_training_data(self.feature_store, self.cohort, self.as_of)

    def get_training_data(self, model: ModelSettings) -> TrainingData | None:
        """Return `training_data`, labelled with the `outcome` of `model` if it has its own."""
        if model.outcome is None:
            return self.training_data
        return build_training_data(self.feature_store, self.cohort, self.as_of, model.outcome)

    @property
    def term_day(self) -> int | None:
        """The days from the cohort's start to `as_of`; None if the roster gives no start."""
        cohort = self.feature_store.get_cohorts(self.as_of).get(self.cohort)
        return (self.as_of - cohort.starts).days if cohort and cohort.starts else None

    @cached_property
    def medians(self) -> dict[str, float | None]:
        """The median of each feature; None if it is categorical or entirely missing."""
        medians = self.data.numeric.median().dropna()
        return {name: float(medians[name]) if name in medians else None for name in self.data.frame.columns}


def run_models(
    cohorts: Iterable[CohortSnapshot],
    registry: PluginRegistry,
    models: Mapping[str, ModelSettings],
    cluster: str | None,
) -> None:
    """Run `models` on `cohorts` in parallel, and store the results in each cohort's `runs`.

    `registry` resolves plugin names, and `cluster` is an optional Dask scheduler address. A failed model does
    not affect the others.
    """
    with closing(JobPool(cluster)) as pool:
        list(start_models(cohorts, registry, models, pool))


def start_models(
    cohorts: Iterable[CohortSnapshot],
    registry: PluginRegistry,
    models: Mapping[str, ModelSettings],
    pool: JobPool,
) -> Iterator[ModelRun]:
    """Start `run_models` in `pool`. Return an iterator that waits for each run, by cohort and then model."""
    pending: list[Callable[[], ModelRun]] = []
    for cohort in cohorts:
        # The unsupervised models run while the training data of the others is computed.
        names = sorted(models, key=lambda name: _is_supervised(models[name], registry))
        started = {name: _start_run(cohort, name, models[name], registry, pool) for name in names}
        pending += [started[name] for name in models]
    return (wait_for_run() for wait_for_run in pending)


def snapshot_current_cohorts(feature_store: FeatureStore, as_of: date) -> list[CohortSnapshot]:
    """Return a snapshot, without runs, of each cohort in `feature_store` that is current on `as_of`."""
    return [
        CohortSnapshot(feature_store, feature_store.settings, cohort, as_of)
        for cohort in feature_store.get_current_cohort_names(as_of)
    ]


def _is_supervised(model: ModelSettings, registry: PluginRegistry) -> bool:
    algorithm = registry.algorithms.get(model.plugin)
    return algorithm is not None and KINDS[algorithm.kind].is_supervised


def _start_run(
    cohort: CohortSnapshot, name: str, model: ModelSettings, registry: PluginRegistry, pool: JobPool
) -> Callable[[], ModelRun]:
    """Submit the model `name` to `pool`. Return a function that waits for its run and adds it to `cohort`."""
    prepared = _prepare_job(cohort, name, model, registry)
    job = prepared if isinstance(prepared, Job) else None
    wait_for_result = pool.submit(prepared) if isinstance(prepared, Job) else lambda: prepared

    def wait_for_run() -> ModelRun:
        run = ModelRun(name, model.plugin, wait_for_result(), job)
        if run.has_probability:
            try:
                run = replace(run, alerting_rules=_select_rules(run, cohort, model))
            except Problem as problem:
                run = replace(run, job_result=run.job_result.with_failure(problem))
        cohort.runs[name] = run
        return run

    return wait_for_run


def format_outputs(
    outputs: pd.DataFrame, kind: AlgorithmKind, rules: RuleSet | None, names: list[str]
) -> pd.DataFrame:
    """Return `outputs` for display: indices of `rules` as conditions, and groups with their `names`."""
    if rules:
        conditions = {index: rule.condition for index, rule in enumerate(rules.rules)}
        return outputs.assign(rule=outputs["rule"].map(conditions).astype("str"))
    if names and kind.group_output:
        return outputs.assign(name=outputs[kind.group_output].map(dict(enumerate(names, 1))).astype("str"))
    return outputs


def _select_rules(run: ModelRun, cohort: CohortSnapshot, model: ModelSettings) -> list[Rule]:
    """Return the rules that select the students whom `run` alerts on, under the settings of `model`."""
    assert run.job and run.job.training and run.outputs is not None
    data, share = run.job.data, model.get_share(cohort.term_day) or DEFAULT_SHARE
    if run.rules:
        rules = select_alerting_rules(run.rules, data, share)
    else:
        probability = run.outputs["probability"].to_numpy()
        is_eligible = exceeds_base_rate(probability, pd.Series(run.job.training.target).mean())
        selector = TopSelector(data, probability, np.zeros(len(probability), int), is_eligible)
        limit = compute_row_limit(share, len(probability))
        rules = selector.select_by_probability(f"{run.model}.probability", limit)
    # A relative model puts some students above the base rate in any cohort, however well all of them do.
    if model.relative and (condition := build_effect_size_condition(data.frame, cohort.settings)):
        return restrict_rules(rules, condition, run.selection_data)
    return rules


def _build_training_dataset(
    cohort: CohortSnapshot, training_data: TrainingData, features: list[str], *, relative: bool
) -> Dataset:
    """Return `features` of `training_data`. `relative` maps them to the scale of `cohort`."""
    settings, frame = cohort.settings, training_data.features
    if relative:
        rescaled_features = select_rescaled_features(frame, cohort.data.frame[features], settings)
        frame = match_quantiles(training_data, cohort.data.frame[rescaled_features], cohort.cohort)
    return build_dataset(frame[features], settings, training_data.target)


def _prepare_job(
    cohort: CohortSnapshot, name: str, model: ModelSettings, registry: PluginRegistry
) -> Job | JobResult:
    """Return the job for `model` on `cohort`, or a failed or skipped result if it cannot start."""
    settings, features = cohort.settings, cohort.settings.get_model_features(name)
    try:
        algorithm = registry.get_algorithm(model.plugin)
        training = None
        if _is_supervised(model, registry):
            if (training_data := cohort.get_training_data(model)) is None:
                return JobResult("skipped", NO_OUTCOMES_MESSAGE, "", "", 0.0, model.params, 0)
            training = _build_training_dataset(cohort, training_data, features, relative=model.relative)
        for feature, message in cohort.feature_store.shadow_errors.items():
            if any(feature in settings.get_input_features(name) for name in features):
                raise Problem(message)
    except Problem as problem:
        traceback, output = (
            (problem.traceback, problem.output) if isinstance(problem, PluginLoadError) else ("", "")
        )
        return JobResult("failed", str(problem), traceback, output, 0.0, model.params, 0)
    data = build_dataset(cohort.data.frame[features], settings)
    share_param = {"share": model.share} if model.share and "share" in algorithm.parameters else {}
    params = share_param | model.params
    if params.get(FULL_DETAILS_PARAMETER):
        # Per-student details would be stored with every run, where an erasure cannot reach them.
        params[FULL_DETAILS_PARAMETER] = False
    memory = int(model.memory_gb * 2**30) if model.memory_gb else None
    return Job(algorithm, params, data, training, model.timeout, memory)
