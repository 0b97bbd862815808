"""Apply the findings of the data checks to a cycle: accept them, log them and notify the operator."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date

from eduwatch.checks.finding import CheckName, Finding
from eduwatch.checks.learner import find_shifted_features
from eduwatch.errors import Fault
from eduwatch.models.execution import CohortSnapshot
from eduwatch.store import audit_log, data_checks, operator_state, runs
from eduwatch.store.data_checks import StoredFinding
from eduwatch.store.database import Store

REMINDER_DAYS = 14


def accept_findings(store: Store, findings: Iterable[Finding]) -> None:
    """Accept those of `findings` that withhold data, so that later cycles take the data as it is."""
    with store.write_transaction():
        for finding in findings:
            if finding.frozen_students or finding.unknown_values:
                data_checks.add_acceptance(store, finding.key)
                audit_log.append_entry(store, "accept", _build_log_detail(finding))


def record_findings(store: Store, findings: Sequence[Finding], as_of: date) -> list[str]:
    """Store `findings`, log each that is new on `as_of`, and return the warnings for the operator.

    A finding that freezes nobody is one warning. One that does is a fault, and is repeated as a warning every
    `REMINDER_DAYS` while it stands.
    """
    data_checks.replace_findings(
        store, (StoredFinding(each.check, each.source, each.message, each.is_fault) for each in findings)
    )
    warnings, fault_keys = [], {fault.key for fault in operator_state.get_faults(store)}
    for finding in findings:
        if is_new := operator_state.set_marker(store, f"finding {finding.key}"):
            audit_log.append_entry(
                store, "finding", _build_log_detail(finding) | {"message": finding.message}
            )
        if not finding.is_fault:
            warnings += [finding.message] if is_new else []
            continue
        is_announced = finding.to_fault().key in fault_keys
        if not is_announced or is_new or _is_reminder_due(store, finding, as_of):
            operator_state.set_marker(store, _get_notice_marker(finding, as_of.toordinal()))
            # The start of the fault is its own notice.
            warnings += [finding.message] if is_announced else []
    return warnings


def _get_notice_marker(finding: Finding, ordinal: int) -> str:
    return f"finding {finding.key} notified {date.fromordinal(ordinal)}"


def _is_reminder_due(store: Store, finding: Finding, as_of: date) -> bool:
    markers = (_get_notice_marker(finding, as_of.toordinal() - age) for age in range(REMINDER_DAYS))
    return not any(operator_state.has_marker(store, marker) for marker in markers)


def _build_log_detail(finding: Finding) -> dict[str, object]:
    return {
        "check": finding.check.value,
        "source": finding.source,
        "since": finding.since,
        "students": len(finding.frozen_students),
    }


def list_faults(findings: Iterable[Finding]) -> list[Fault]:
    """Return a fault for each check and source among those of `findings` that freeze alerts."""
    faults: dict[str, Fault] = {}
    for fault in (finding.to_fault() for finding in findings if finding.is_fault):
        messages = [faults[fault.key].message] if fault.key in faults else []
        faults[fault.key] = fault._replace(message=" ".join([*messages, fault.message]))
    return list(faults.values())


def list_working_models(store: Store, models: Iterable[str]) -> Mapping[str, set[str]]:
    """Map each of `models` to the cohorts on which its latest stored run succeeded."""
    return {
        model: {run.cohort for run in runs.get_latest_runs(store, model) if run.status == "ok"}
        for model in models
    }


def find_skipped_learners(
    store: Store, cohorts: Iterable[CohortSnapshot], working_models: Mapping[str, set[str]]
) -> Iterator[Finding]:
    """Yield a finding for each learner on `cohorts` that ran before and is now skipped.

    `working_models` is the result of `list_working_models` from before this cycle's runs.
    """
    fault_keys = {fault.key for fault in operator_state.get_faults(store)}
    for cohort in cohorts:
        for name, run in cohort.runs.items():
            if run.status != "skipped" or (run.kind and not run.kind.is_supervised):
                continue
            finding = Finding(
                CheckName.LEARNER,
                f"{name} skipped {cohort.cohort}".strip(),
                _get_start(cohort),
                f"The model '{name}' ran before, and is now skipped for {_describe_students(cohort)}, so its"
                f" alerts are frozen: {str(run.job_result.error).rstrip('.')}.",
                "Check the roster's dates and the outcomes.",
                freezes_model=True,
            )
            if cohort.cohort in working_models[name] or finding.to_fault().key in fault_keys:
                yield finding


def find_input_shifts(cohorts: Iterable[CohortSnapshot]) -> list[Finding]:
    """Return a finding for each feature of a learner on `cohorts` that is far outside its training data."""
    findings = {}
    for cohort in cohorts:
        for name, run in cohort.runs.items():
            if not (run.job and run.job.training):
                continue
            # A percentile has no unit to change, and a tie's percentile differs in every cohort.
            frame = run.job.data.frame
            absolute_names = [name for name in frame.columns if not cohort.settings.features[name].relative]
            for feature in find_shifted_features(run.job.training.frame, frame[absolute_names]):
                sources = ", ".join(sorted(cohort.settings.get_feature_sources(feature)))
                findings[feature, cohort.cohort] = Finding(
                    CheckName.LEARNER,
                    f"{sources} {feature}",
                    _get_start(cohort),
                    f"The feature '{feature}' of the source '{sources}' is, for most of"
                    f" {_describe_students(cohort)}, outside"
                    f" the range on which the model '{name}' was trained, so its probabilities may be wrong.",
                    "Check the export's units and scale, or remove the feature from the model's `features`.",
                )
    return list(findings.values())


def _get_start(cohort: CohortSnapshot) -> date:
    return cohort.feature_store.get_cohorts(cohort.as_of)[cohort.cohort].starts or date.min


def _describe_students(cohort: CohortSnapshot) -> str:
    return f"the {len(cohort.data.frame):,} students in {cohort.cohort or 'the roster'}"
