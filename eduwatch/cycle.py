"""Run one cycle: import, features, models, rules, alerts, digests and delivery, in that order."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from pathlib import Path

from eduwatch.alerts import data_findings, suppression
from eduwatch.alerts.evaluation import EvaluationResult, evaluate_origins
from eduwatch.alerts.overview import compute_overview
from eduwatch.alerts.synchronization import compute_change_set, save_change_set
from eduwatch.api.notifiers import Message
from eduwatch.audit.retention import apply_retention
from eduwatch.checks.finding import Finding
from eduwatch.clock import get_today, get_yesterday
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.delivery import operator_notices
from eduwatch.delivery.notifier_pool import CapturingNotifierPool, NotifierPool
from eduwatch.delivery.outbox import DeliveryReport, queue_digests, send_queued_messages
from eduwatch.errors import Fault, FaultKind, Problem, deduplicate_faults
from eduwatch.features.caseloads import refresh_caseloads
from eduwatch.features.course_records import save_course_records
from eduwatch.features.feature_store import FeatureStore
from eduwatch.features.freshness import get_data_date
from eduwatch.ingest.importer import import_sources
from eduwatch.models.execution import CohortSnapshot, snapshot_current_cohorts, start_models
from eduwatch.models.persistence import log_unsaved_runs, save_cohort_runs
from eduwatch.runner.jobs import JobPool
from eduwatch.runner.registry import PluginRegistry
from eduwatch.source_data.daily_counts import cache_counts
from eduwatch.store import alerts, cycle_ends, cycles, data_checks, runs, students
from eduwatch.store.database import Store
from eduwatch.store.locks import acquire_lock
from eduwatch.store.overview import save_overview
from eduwatch.store.rollback import roll_back_to_date
from eduwatch.store.temporary_copy import create_temporary_copy
from eduwatch.workspace import Workspace

progress_logger = logging.getLogger("eduwatch.progress")


@dataclass
class Cycle:
    """The inputs and results of one cycle. `accept` is as in `run_cycle`."""

    store: Store
    config: WorkspaceConfig
    directory: Path
    as_of: date
    accept: bool = False
    faults: list[Fault] = field(default_factory=list)
    # Routing uses the newest roster by default. A backtest sets a date to get that term's counsellors.
    roster_date: date | None = None
    # A simulated cycle only determines who is notified. Its cohorts already have their runs. It stores no
    # features or runs, and selects no reasons for a model's alerts.
    is_simulated: bool = False
    warnings: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    rows_imported: int = 0
    _import_warnings: list[str] = field(default_factory=list)
    cohorts: list[CohortSnapshot] = field(default_factory=list)
    transition_counts: Counter[str] = field(default_factory=Counter)
    waiting_count: int = 0
    delivery_report: DeliveryReport = field(default_factory=DeliveryReport)

    @property
    def error_messages(self) -> list[str]:
        """The distinct messages of the faults and delivery errors."""
        return list(dict.fromkeys([*(fault.message for fault in self.faults), *self.delivery_report.errors]))

    @property
    def summary(self) -> str:
        """The cycle's counts on one line, without student data, for logging."""
        student_count = sum(len(cohort.data.frame) for cohort in self.cohorts)
        statuses = Counter(run.status for cohort in self.cohorts for run in cohort.runs.values())
        models = ", ".join(f"{count} {status}" for status, count in statuses.items()) or "none"
        digest_count = sum(message.kind == "digest" for message in self.delivery_report.sent)
        return (
            f"As of {self.as_of}: {student_count:,} current students. New rows: {self.rows_imported:,}."
            f" Models: {models}. New alerts: {self.transition_counts['raised']:,}."
            f" Digests: {digest_count:,}. Students waiting: {self.waiting_count:,}."
        )

    def run(self, notifiers: NotifierPool) -> None:
        """Import the sources, process the current cohorts and deliver through `notifiers`."""
        import_errors = self._import_sources()
        if self.accept:
            findings = FeatureStore(self.store, self.config.settings).checker.get_findings(self.as_of)
            data_findings.accept_findings(self.store, findings)
        feature_store = FeatureStore(
            self.store, self.config.settings, collect_errors=True, directory=self.directory
        )
        progress_logger.info("Working out features as of %s", self.as_of)
        cohorts = snapshot_current_cohorts(feature_store, self.as_of)
        self.process_cohorts(feature_store, cohorts, notifiers, import_errors)
        self._publish_overview(feature_store, notifiers)

    def process_cohorts(
        self,
        feature_store: FeatureStore,
        cohorts: list[CohortSnapshot],
        notifiers: NotifierPool,
        import_errors: Mapping[str, str],
    ) -> None:
        """Run the stages from models to delivery on `cohorts`. This is the entry point of a backtest.

        `import_errors` maps each source that failed to import to its error message.
        """
        store, as_of, self.cohorts = self.store, self.as_of, cohorts
        refresh_caseloads(feature_store, as_of, self.roster_date)
        student_keys = students.get_or_create_student_keys(
            store,
            (student_id for snapshot in self.cohorts for student_id in snapshot.data.frame.index.tolist()),
        )
        cycle_id = cycles.begin_cycle(store, as_of, feature_store.repository.last_import, self.config.texts)
        self._log_aggregates(feature_store.registry)
        self._run_models(feature_store.registry, cycle_id, student_keys)
        untrusted_sources = suppression.find_untrusted_sources(feature_store, as_of, import_errors)
        evaluation = self._apply_rules(untrusted_sources, student_keys)
        self._save_freezes(feature_store, untrusted_sources, student_keys)
        if store.path:  # No console reads the temporary copy of a dry run or backtest.
            save_course_records(feature_store, as_of, student_keys, untrusted_sources)
            cache_counts(feature_store.repository, as_of)
        # Retries between cycles must not send a digest while this one replaces it.
        with acquire_lock(self.store, "mail", timeout=-1):
            addresses = self._update_alerts(evaluation, get_data_date(feature_store.repository, as_of))
            self._send_mail(notifiers, addresses)
        cycle_ends.record_cycle_end(store, cycle_id, len(self.error_messages), evaluation.frozen)

    def _add_faults(self, *faults: Fault) -> None:
        self.faults = deduplicate_faults([*self.faults, *faults])

    def _import_sources(self) -> Mapping[str, str]:
        """Import new files and return the errors by source. Raise `Problem` if there is no usable roster."""
        import_result = import_sources(
            self.store, self.config.settings, self.directory, self.as_of, self.accept
        )
        self.rows_imported = sum(file.rows for file in import_result.files)
        self._import_warnings = import_result.warnings
        if problem := import_result.problems.get("roster"):
            if not FeatureStore(self.store, self.config.settings).get_cohorts(self.as_of):
                raise Problem(problem)
            if list(import_result.problems.values()).count(problem) == 1:  # Else its sources report it.
                message = f"{problem} The last good roster stays in force."
                self._add_faults(Fault(FaultKind.ROSTER, "", message))
        if import_result.roster_shrinkage_error:
            self._add_faults(Fault(FaultKind.ROSTER, "held", import_result.roster_shrinkage_error))
        return import_result.problems

    def _log_aggregates(self, registry: PluginRegistry) -> None:
        """Log the code of the plugin aggregates that the features use."""
        used_names = {feature.aggregate for feature in self.config.settings.features.values()}
        if code := {name: code for name, code in registry.aggregate_code.items() if name in used_names}:
            cycles.save_aggregate_code(self.store, code)

    def _run_models(self, registry: PluginRegistry, cycle_id: int, student_keys: Mapping[str, int]) -> None:
        progress_logger.info("Running models")
        if not self.is_simulated:
            self._run_and_save_models(registry, cycle_id, student_keys)
        for origin, reason in registry.failures:
            self._add_faults(Fault(FaultKind.PLUGIN, origin, f"{origin} did not load: {reason}"))
        self._add_faults(*suppression.find_model_faults(self.cohorts))

    def _run_and_save_models(
        self, registry: PluginRegistry, cycle_id: int, student_keys: Mapping[str, int]
    ) -> None:
        store, models = self.store, self.config.settings.models
        working_models = data_findings.list_working_models(store, models)
        started = [
            (snapshot.cohort, name, model.plugin)
            for snapshot in self.cohorts
            for name, model in models.items()
        ]
        runs.mark_runs_started(store, cycle_id, started)
        # Each run is saved while the workers fit the later ones.
        with closing(JobPool(self.config.settings.cluster)) as pool:
            model_runs = start_models(self.cohorts, registry, models, pool)
            for cohort in self.cohorts:
                save_cohort_runs(store, cycle_id, cohort, islice(model_runs, len(models)), student_keys)
        self.findings += data_findings.find_skipped_learners(store, self.cohorts, working_models)

    def _save_freezes(
        self,
        feature_store: FeatureStore,
        untrusted_sources: Mapping[str, str],
        student_keys: Mapping[str, int],
    ) -> None:
        """Collect the data checks' findings, and store what they and `untrusted_sources` freeze."""
        checker = feature_store.checker
        self.findings += [*checker.get_findings(self.as_of), *data_findings.find_input_shifts(self.cohorts)]
        self._add_faults(*data_findings.list_faults(self.findings))
        frozen_students = checker.get_frozen_students(self.as_of)
        pairs = [
            (student_keys[student], source)
            for source, student_ids in frozen_students.items()
            for student in student_ids & student_keys.keys()
        ]
        with self.store.write_transaction():
            data_checks.save_freezes(self.store, self.as_of, {*untrusted_sources, *frozen_students}, pairs)

    def _apply_rules(
        self, untrusted_sources: Mapping[str, str], student_keys: Mapping[str, int]
    ) -> EvaluationResult:
        progress_logger.info("Applying rules")
        sustained_rules = [name for name, rule in self.config.rules.items() if rule.sustaining_condition]
        evaluation = evaluate_origins(
            self.cohorts,
            self.config,
            student_keys,
            untrusted_sources,
            alerts.get_matching_students(self.store, sustained_rules),
            explain_models=not self.is_simulated,
        )
        # The sources of a connector that failed share one reason, which is reported once.
        sources_by_reason = {reason: name for name, reason in reversed(list(untrusted_sources.items()))}
        self._add_faults(
            *(Fault(FaultKind.SOURCE, name, reason) for reason, name in reversed(sources_by_reason.items()))
        )
        return evaluation

    def _update_alerts(self, evaluation: EvaluationResult, data_date: date) -> list[str]:
        """Save the transitions for `evaluation`, queue the digests and return their addresses."""
        store, config = self.store, self.config
        with store.write_transaction():
            self.warnings += suppression.block_excessive_matches(
                store, config, evaluation, accept=self.accept
            )
        change_set = compute_change_set(store, config, evaluation, self.as_of)
        digests = save_change_set(store, change_set)
        queue_digests(store, config.settings, digests, self.as_of, data_date)
        self._add_faults(*evaluation.faults)
        if unrouted_count := change_set.unrouted_student_count:
            message = f"{unrouted_count} students with alerts have no counsellor; set operator in [alerts]."
            self._add_faults(Fault(FaultKind.OPERATOR, "", message))
        self.transition_counts = change_set.count_transitions()
        self.waiting_count = sum(digest.waiting_count for digest in digests.values())
        return list(digests)

    def _send_mail(self, notifiers: NotifierPool, addresses: list[str]) -> None:
        progress_logger.info("Sending mail")
        send_queued_messages(self.store, self.config, self.directory, notifiers, self.delivery_report)
        # Operator notices are sent last, so that they include the addresses that were just refused.
        self._add_faults(*operator_notices.find_mail_faults(self.store, self.config.settings, addresses))
        with self.store.write_transaction():
            self.warnings += operator_notices.select_new_warnings(self.store, self._import_warnings)
            self.warnings += data_findings.record_findings(self.store, self.findings, self.as_of)
            operator_notices.report_faults(
                self.store, self.config.settings, self.as_of, self.faults, self.warnings
            )
        send_queued_messages(self.store, self.config, self.directory, notifiers, self.delivery_report)

    def _publish_overview(self, feature_store: FeatureStore, notifiers: NotifierPool) -> None:
        """Save the overview, which counts this cycle's digests, and mail it in the first cycle of a month."""
        overview = compute_overview(feature_store, self.as_of)
        save_overview(self.store, overview)
        with acquire_lock(self.store, "mail", timeout=-1):
            operator_notices.queue_monthly_summary(self.store, self.config.settings, overview)
            send_queued_messages(self.store, self.config, self.directory, notifiers, self.delivery_report)


def run_cycle(
    workspace: Workspace,
    as_of: date | None = None,
    *,
    accept: bool = False,
    faults: Iterable[Fault] = (),
    lock_timeout: float = 0,
) -> Cycle:
    """Run and save a cycle in `workspace` for `as_of`, by default yesterday.

    `accept` accepts a blocked roster or urgent rule, and data that failed a check. `faults` are the caller's,
    to be reported to the operator. `lock_timeout` is the number of seconds to wait for the cycle lock.
    """
    as_of = as_of or get_yesterday(workspace.settings)
    cycle = Cycle(workspace.store, workspace.config, workspace.directory, as_of, accept, list(faults))
    if cycle.as_of > get_today(workspace.settings):
        raise Problem(f"{cycle.as_of} is in the future; choose an earlier day, or look ahead with --dry-run.")
    with acquire_lock(workspace.store, "cycle", timeout=lock_timeout):
        if (latest := cycles.get_latest_cycle(workspace.store)) and cycle.as_of < latest.as_of:
            raise Problem(
                f"A cycle has already run as of {latest.as_of}; look back at {cycle.as_of} with --dry-run."
            )
        cycle.run(NotifierPool(workspace.settings, workspace.directory))
        apply_retention(workspace.store, workspace.settings, cycle.as_of)
    return cycle


def preview_cycle(
    workspace: Workspace, as_of: date | None = None, *, accept: bool = False
) -> tuple[Cycle, list[Message]]:
    """Run a cycle like `run_cycle` on a temporary copy of the store. Return it and its unsent messages."""
    as_of = as_of or get_yesterday(workspace.settings)
    notifiers = CapturingNotifierPool(workspace.settings, workspace.directory)
    with create_temporary_copy(workspace.store) as store:
        cycle = Cycle(store, workspace.config, workspace.directory, as_of, accept)
        roll_back_to_date(store, cycle.as_of)
        cycle.run(notifiers)
    log_unsaved_runs(workspace.store, "dry-run", cycle.cohorts)
    return cycle, notifiers.messages
