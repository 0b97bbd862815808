"""Evaluate every origin on every cohort, and collect the matches, their evidence and the frozen origins."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from eduwatch.alerts import predicates
from eduwatch.alerts.evidence import EvidenceBuilder
from eduwatch.alerts.state_machine import ConditionStatus
from eduwatch.config.rules import WrittenRule
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.errors import Fault, FaultKind, Problem
from eduwatch.models.execution import CohortSnapshot
from eduwatch.store.cycle_ends import FreezeCause
from eduwatch.store.evidence import Evidence, RiskEstimate

# A match rate above MAX_MATCH_RATE is excessive in a cohort of at least MIN_COHORT_SIZE students.
MAX_MATCH_RATE = 1 / 3
MIN_COHORT_SIZE = 30


class AlertKey(NamedTuple):
    """The identity of an alert. `student` is a student key."""

    student: int
    cohort: str
    origin: str


class Match(NamedTuple):
    """The evidence for one match, and the priority of its student."""

    evidence: Evidence
    priority: float


class ExcessiveMatchRate(NamedTuple):
    """The counts of an origin whose match rate in a cohort exceeds `MAX_MATCH_RATE`."""

    match_count: int
    student_count: int


@dataclass
class EvaluationResult:
    """One cycle's matches. `origins`, `frozen` and `excessive_match_rates` are keyed by (cohort, origin)."""

    matches: dict[AlertKey, Match] = field(default_factory=dict)
    current_students: dict[str, set[int]] = field(default_factory=dict)
    origins: set[tuple[str, str]] = field(default_factory=set)
    frozen: dict[tuple[str, str], list[FreezeCause]] = field(default_factory=dict)
    frozen_alerts: set[AlertKey] = field(default_factory=set)
    """The alerts of single students whose data a check distrusts, in origins that are not `frozen`."""
    excessive_match_rates: dict[tuple[str, str], ExcessiveMatchRate] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)

    def get_condition_status(self, key: AlertKey) -> ConditionStatus:
        """Return the status of the condition of the alert `key`."""
        if key.student not in self.current_students.get(key.cohort, ()):
            return ConditionStatus.STUDENT_LEFT
        if (key.cohort, key.origin) not in self.origins and key not in self.matches:
            return ConditionStatus.ORIGIN_REMOVED
        if (key.cohort, key.origin) in self.frozen or key in self.frozen_alerts:
            return ConditionStatus.UNKNOWN
        return ConditionStatus.MATCHED if key in self.matches else ConditionStatus.CLEARED


def evaluate_origins(
    cohorts: Iterable[CohortSnapshot],
    config: WorkspaceConfig,
    student_keys: Mapping[str, int],
    untrusted_sources: Mapping[str, str],
    matching_students: Mapping[tuple[str, str], Sequence[int]],
    *,
    explain_models: bool = True,
) -> EvaluationResult:
    """Evaluate each non-shadow origin in `config` on `cohorts`.

    `student_keys` maps student ids to keys. An origin that depends on one of `untrusted_sources` or on a
    model without a result is frozen, as is one that raises `Problem`. `matching_students` has, by cohort and
    origin, the students whose alert a rule's `while` can sustain. Without `explain_models`, the evidence of a
    model has no reasons.
    """
    result = EvaluationResult()
    for cohort in cohorts:
        students = [student_keys[student] for student in cohort.data.frame.index.tolist()]
        result.current_students[cohort.cohort] = set(students)
        builder, priorities = EvidenceBuilder(cohort, config), predicates.compute_priority(cohort).tolist()
        risks = _estimate_risks(cohort)
        # Models come first, so that a digest prefers a learner's outcome rates to a written rule's.
        for origin in [
            *(name for name, run in cohort.runs.items() if predicates.can_alert(run)),
            *config.rules,
        ]:
            if config.is_shadow_origin(origin):
                continue
            origin_key = cohort.cohort, origin
            result.origins.add(origin_key)
            if causes := predicates.find_freeze_causes(origin, cohort, config, untrusted_sources):
                result.frozen[origin_key] = causes
                continue
            is_frozen = predicates.get_frozen_mask(origin, cohort, config)
            result.frozen_alerts.update(
                AlertKey(students[row], *origin_key) for row in np.flatnonzero(is_frozen)
            )
            try:
                is_matched = predicates.evaluate_origin(origin, cohort, config)
                rows = np.flatnonzero(is_matched)
                if rule := config.rules.get(origin):
                    evidence = dict(
                        zip(rows.tolist(), builder.build_for_rule(origin, rule, rows), strict=True)
                    )
                    had_matched = np.isin(students, matching_students.get(origin_key, ()))
                    evidence |= _sustain_matches(
                        builder, origin, rule, had_matched & ~is_matched & ~is_frozen
                    )
                elif explain_models:
                    evidence = dict(zip(rows.tolist(), builder.build_for_model(origin, rows), strict=True))
                else:
                    evidence = dict.fromkeys(rows.tolist(), Evidence({}, {}))
            except Problem as problem:
                result.frozen[origin_key] = [FreezeCause(FaultKind.RULE, origin)]
                message = f"The alerts of '{origin}' are frozen. {problem}"
                result.faults.append(Fault(FaultKind.RULE, origin, message))
                continue
            for row, row_evidence in evidence.items():
                result.matches[AlertKey(students[row], *origin_key)] = Match(
                    row_evidence._replace(risk=risks.get(row)), priorities[row]
                )
            if len(students) >= MIN_COHORT_SIZE and len(rows) > MAX_MATCH_RATE * len(students):
                result.excessive_match_rates[origin_key] = ExcessiveMatchRate(len(rows), len(students))
    return result


def _sustain_matches(
    builder: EvidenceBuilder, origin: str, rule: WrittenRule, candidates: np.ndarray
) -> dict[int, Evidence]:
    """Return, by row index, the evidence of those in the mask `candidates` who meet `while` of `rule`."""
    if not (candidates.any() and (sustaining_rule := rule.sustaining_rule)):
        return {}
    rows = np.flatnonzero(candidates & predicates.evaluate_rule(sustaining_rule, builder.cohort))
    return dict(zip(rows.tolist(), builder.build_for_rule(origin, sustaining_rule, rows), strict=True))


def _estimate_risks(cohort: CohortSnapshot) -> dict[int, RiskEstimate]:
    """Return the estimate of the first alerting learner of `cohort` by row index; empty if there is none."""
    for name, run in cohort.runs.items():
        if run.has_probability and run.outputs is not None and cohort.settings.models[name].alert:
            probabilities = run.outputs["probability"].round(3).tolist()
            return {row: RiskEstimate(name, probability) for row, probability in enumerate(probabilities)}
    return {}
