"""Evaluate one origin on a cohort snapshot, check its dependencies and compute student priorities."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import ceil

import numpy as np
import pandas as pd

from eduwatch.api.dataset import Dataset
from eduwatch.api.kinds import KINDS
from eduwatch.conditions import Expression, TypedFrame, parse
from eduwatch.config.rules import WrittenRule
from eduwatch.config.settings import ModelSettings
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.errors import FaultKind, Problem, format_suggestion
from eduwatch.features.feature_store import build_dataset
from eduwatch.models.effect_size import build_effect_size_condition
from eduwatch.models.execution import CohortSnapshot, ModelRun, format_outputs
from eduwatch.runner.registry import PluginRegistry
from eduwatch.store.cycle_ends import FreezeCause

# In standard deviations: an adverse deviation this large is not offset by favourable ones.
EXTREME_DEVIATION = 2.0


def evaluate_origin(origin: str, cohort: CohortSnapshot, config: WorkspaceConfig) -> np.ndarray:
    """Return a boolean mask of the students in `cohort` that match `origin`, a rule or model in `config`.

    A frozen student never matches.
    """
    return np.asarray(_match_origin(origin, cohort, config) & ~get_frozen_mask(origin, cohort, config))


def evaluate_rule(rule: WrittenRule, cohort: CohortSnapshot) -> np.ndarray:
    """Return a mask of the students in `cohort`, frozen or not, for whom the condition of `rule` is true."""
    return rule.condition.holds(get_condition_columns(rule.condition, cohort, same_course=rule.same_course))


def _match_origin(origin: str, cohort: CohortSnapshot, config: WorkspaceConfig) -> np.ndarray:
    if origin in config.rules:
        try:
            return evaluate_rule(config.rules[origin], cohort)
        except Problem as problem:
            raise Problem(f"{config.format_rule_location(origin)}.if: {problem}") from None
    run, model = cohort.runs[origin], config.settings.models[origin]
    flagged = np.zeros(len(cohort.data.frame), dtype=bool)
    if model.fallback_for and cohort.runs[model.fallback_for].status != "skipped":
        return flagged
    if run.alerting_rules:
        frame = TypedFrame(run.selection_data.frame)
        flagged = np.any([parse(rule.condition).holds(frame) for rule in run.alerting_rules], axis=0)
    if run.job and run.outputs is not None and run.job.kind.alert_selection == "flagged":
        flagged = _select_adverse_outliers(run.outputs, run.job.data, model.get_share(cohort.term_day))
        if restriction := build_effect_size_condition(run.job.data.frame, config.settings):
            flagged = flagged & parse(restriction).holds(cohort.data.frame)
    return flagged


def can_alert(run: ModelRun) -> bool:
    """Return whether the algorithm kind of `run` can raise alerts. An unknown kind is assumed to."""
    return run.kind is None or run.kind.can_alert


def select_alerting_models(config: WorkspaceConfig, registry: PluginRegistry) -> dict[str, ModelSettings]:
    """Return the models in `config` that can raise an alert, or that a rule or a fallback reads."""
    models = config.settings.models
    read_models = {model for rule in config.rules for model in config.get_rule_models(rule)}
    read_models |= {model.fallback_for for model in models.values() if model.fallback_for}

    def is_alerting(model: ModelSettings) -> bool:
        with suppress(Problem):  # The run reports a plugin that cannot be loaded.
            return model.alert and KINDS[registry.get_algorithm(model.plugin).kind].can_alert
        return True

    return {name: model for name, model in models.items() if name in read_models or is_alerting(model)}


def _select_adverse_outliers(outputs: pd.DataFrame, data: Dataset, max_share: float | None) -> np.ndarray:
    """Return a mask of the flagged rows that deviate adversely, limited to `max_share` of all rows."""
    deviation = data.deviation.to_numpy()
    is_mostly_adverse = (deviation * np.abs(deviation)).sum(axis=1) >= 0
    flagged = outputs["flagged"] & (is_mostly_adverse | (deviation >= EXTREME_DEVIATION).any(axis=1))
    if max_share:
        flagged &= outputs["score"].where(flagged).rank(method="first", ascending=False) <= ceil(
            max_share * len(flagged)
        )
    return np.asarray(flagged, dtype=bool)


def get_condition_columns(
    condition: Expression, cohort: CohortSnapshot, *, same_course: bool = True
) -> pd.DataFrame:
    """Return the columns of `cohort` that `condition` reads.

    With `same_course`, per-course features are of one course; otherwise each is of its most worrying.
    """
    columns = {name: get_column(name, cohort, as_text=use == "text") for name, use in condition.uses.items()}
    by_course = cohort.snapshot.course_features
    course_rows = by_course.select_rows((), condition if same_course else None, cohort.data.frame)
    course_columns = {name: by_course.take_values(name, rows) for name, rows in course_rows.items()}
    return pd.DataFrame(columns | course_columns, index=cohort.data.frame.index)


def get_column(name: str, cohort: CohortSnapshot, *, as_text: bool) -> pd.Series:
    """Return the column `name` of `cohort`: a feature, a model output or a feature's source column.

    With `as_text`, a cluster or band that has `names` is returned by name instead of by number.
    """
    frame = cohort.data.frame
    if name in frame:
        return frame[name]
    model, _, output = name.rpartition(".")
    if model not in cohort.runs:
        feature, _, source_column = name.partition(".")
        return cohort.snapshot.get_source_row_value(feature, source_column)
    run = cohort.runs[model]
    if run.kind:
        check_output(model, output, run.kind.outputs)
    if run.kind is None or run.outputs is None:
        return pd.Series(None, frame.index, dtype="str" if as_text else "float")
    outputs = format_outputs(run.outputs, run.kind, run.rules, cohort.settings.models[model].names)
    has_name = output == run.kind.group_output and "name" in outputs
    return outputs["name" if as_text and has_name else output]


def check_output(model: str, output: str, outputs: Iterable[str]) -> None:
    """Raise `Problem` unless `output` is one of the `outputs` of `model`."""
    if output not in outputs:
        raise Problem(f"the model '{model}' has no output '{output}'; {format_suggestion(output, outputs)}")


def find_freeze_causes(
    origin: str, cohort: CohortSnapshot, config: WorkspaceConfig, untrusted_sources: Mapping[str, str]
) -> list[FreezeCause]:
    """Return the dependencies of `origin` that are `untrusted_sources` or models without a result."""
    settings, is_written_rule = config.settings, origin in config.rules
    runs, sources = (
        [cohort.runs[model] for model in config.get_origin_models(origin)],
        config.get_origin_sources(origin),
    )
    if settings.outcome and any(run.has_probability for run in runs):
        sources.add(settings.outcome.source)
    # A skipped model freezes only its own alerts; a rule reads its outputs as missing values.
    unusable_statuses = ("failed",) if is_written_rule else ("failed", "skipped")
    failed_models = sorted(run.model for run in runs if run.status in unusable_statuses)
    return [
        *(FreezeCause(FaultKind.SOURCE, name) for name in sorted(sources & untrusted_sources.keys())),
        *(FreezeCause(FaultKind.MODEL, name) for name in failed_models),
    ]


def get_frozen_mask(origin: str, cohort: CohortSnapshot, config: WorkspaceConfig) -> np.ndarray:
    """Return a mask of the students in `cohort` whom a data check freezes in a source that `origin` reads."""
    is_frozen = np.zeros(len(cohort.data.frame), bool)
    for source, student_ids in cohort.feature_store.checker.get_frozen_students(cohort.as_of).items():
        if source in config.get_origin_sources(origin):
            is_frozen |= cohort.data.frame.index.isin(student_ids)
    return is_frozen


def compute_priority(cohort: CohortSnapshot) -> np.ndarray:
    """Return the priorities in `cohort`: the first alerting learner's probability, else the risk score."""
    live_frame = cohort.data.frame[cohort.settings.live_features]
    risk_scores = build_dataset(live_frame, cohort.settings).worry.to_numpy()
    scaled_scores: np.ndarray = risk_scores / (risk_scores + 10)
    for name, run in cohort.runs.items():
        if run.has_probability and run.outputs is not None and cohort.settings.models[name].alert:
            # A tree gives many students one probability; the risk score breaks those ties.
            return np.asarray(run.outputs["probability"].to_numpy(float) + scaled_scores * 1e-9)
    return scaled_scores
