"""Check every dependency of a cycle, without saving data or sending digests."""

from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import NamedTuple

from eduwatch.alerts.predicates import check_output
from eduwatch.api.kinds import KINDS
from eduwatch.api.notifiers import DeliveryError, Message
from eduwatch.checks.finding import CheckName
from eduwatch.clock import get_today
from eduwatch.conditions.type_checking import ValueType
from eduwatch.config.rules import WrittenRule
from eduwatch.config.settings import ModelSettings, Settings
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.delivery.notifier_pool import NotifierPool
from eduwatch.delivery.outbox import create_queued_message
from eduwatch.delivery.rendering import render_notice
from eduwatch.errors import Problem
from eduwatch.features.feature_store import FeatureStore
from eduwatch.features.freshness import SourceFreshness, compute_source_freshness
from eduwatch.features.instructors import count_instructors
from eduwatch.i18n import get_translator
from eduwatch.ingest.roster_match import Coverage, check_sources
from eduwatch.runner.jobs import check_params
from eduwatch.runner.registry import PluginRegistry, discover_plugins
from eduwatch.store import data_checks
from eduwatch.store.database import Store
from eduwatch.store.temporary_copy import create_temporary_copy
from eduwatch.workspace import Workspace

_OUTPUT_TYPES: dict[str, ValueType] = {"flagged": "flag", "rule": "text"}


class Diagnostic(NamedTuple):
    """The result and message of one check."""

    passed: bool
    text: str
    is_warning: bool = False


def run_diagnostics(workspace: Workspace, as_of: date, send_to: str | None = None) -> Iterator[Diagnostic]:
    """Check the models, sources, rules and notifiers of `workspace` on `as_of`.

    If `send_to` is an address, also send it a test message.
    """
    settings, registry = workspace.settings, discover_plugins(workspace.directory)
    yield Diagnostic(True, f"Features: {len(settings.features)}. Models: {len(settings.models)}.")
    yield from _check_models(workspace.settings, registry)
    with create_temporary_copy(workspace.store) as store:
        sources = list(_check_sources(store, settings, workspace.directory, as_of))
        yield from sources
        if all(diagnostic.passed for diagnostic in sources):
            yield from _check_aggregates(store, workspace, registry, as_of)
            yield from _check_rules(store, workspace.config, registry, as_of)
    yield from (Diagnostic(False, failure) for failure in workspace.config.find_failed_examples())
    yield from _check_mail(workspace.settings, workspace.directory, send_to)
    yield from _check_alert_origins(workspace.config, registry)


def _check_alert_origins(config: WorkspaceConfig, registry: PluginRegistry) -> Iterator[Diagnostic]:
    """Yield a warning if `config` has neither a rule nor a model that can raise an alert."""
    has_alerting_model = any(
        model.alert and KINDS[registry.get_algorithm(model.plugin).kind].can_alert
        for model in config.settings.models.values()
        if model.plugin in registry.algorithms
    )
    if not (has_alerting_model or config.rules):
        text = "Nothing can raise an alert. Add a rule to rules/, or a model that alerts to eduwatch.toml."
        yield Diagnostic(True, text, is_warning=True)


def _check_models(settings: Settings, registry: PluginRegistry) -> Iterator[Diagnostic]:
    yield from (Diagnostic(False, f"{origin} did not load: {reason}") for origin, reason in registry.failures)
    for name, model in settings.models.items():
        try:
            check_params(registry.get_algorithm(model.plugin), model.params)
            yield Diagnostic(True, f"Model {name}: {model.plugin}{'' if model.alert else ', in the shadow'}.")
        except Problem as problem:
            yield Diagnostic(False, f"eduwatch.toml, models.{name}: {problem}")


def _check_sources(store: Store, settings: Settings, directory: Path, as_of: date) -> Iterator[Diagnostic]:
    problems, sources, warnings = check_sources(store, settings, directory, as_of)
    yield from (Diagnostic(False, problem) for problem in dict.fromkeys(problems.values()))
    yield from (Diagnostic(True, warning, is_warning=True) for warning in warnings)
    if "roster" in problems:
        return
    feature_store = FeatureStore(store, settings)
    roster = feature_store.get_roster(as_of)
    unassigned_count = int((roster.current & (roster.counsellors.map(len) == 0)).sum())
    current_summary = (
        f"{roster.current.sum():,} current on {as_of}, of whom {unassigned_count:,} have no counsellor"
    )
    yield Diagnostic(True, f"Roster: {len(roster):,} enrolments; {current_summary}.")
    freshness = compute_source_freshness(feature_store, as_of)
    for name in (name for name in sources if name not in problems):
        yield _check_coverage(name, sources[name], freshness[name])
    if not problems:
        yield from _check_instructors(feature_store, as_of)
    yield from _check_data(feature_store, as_of)


def _check_instructors(feature_store: FeatureStore, as_of: date) -> Iterator[Diagnostic]:
    """Report how many instructors of the students current on `as_of` can sign in, and warn of the others."""
    if (counts := count_instructors(feature_store, as_of, get_today(feature_store.settings))) is None:
        return
    address_count, unaddressed_count = counts
    text = f"Instructors: {address_count:,} can sign in to refer current students"
    if unaddressed_count:
        text += (
            f"; {unaddressed_count:,} cannot, because the `instructor` column has no email address for them."
            " Export their addresses, and set `instructor` to that column"
        )
    yield Diagnostic(True, f"{text}.", is_warning=bool(unaddressed_count or not address_count))


def _check_data(feature_store: FeatureStore, as_of: date) -> Iterator[Diagnostic]:
    for finding in feature_store.checker.get_findings(as_of):
        yield Diagnostic(not finding.is_fault, f"{finding.message} {finding.terminal_detail}".strip())
    # No model runs here, so the learners' findings are those of the latest cycle.
    for stored in data_checks.list_findings(feature_store.repository.store):
        if stored.check_name == CheckName.LEARNER:
            yield Diagnostic(not stored.is_fault, stored.message)


def _check_aggregates(
    store: Store, workspace: Workspace, registry: PluginRegistry, as_of: date
) -> Iterator[Diagnostic]:
    """Yield a failure if a feature's `aggregate` is unknown, or fails on the rows in `store`."""
    features = {name: feature for name, feature in workspace.settings.features.items() if feature.uses_plugin}
    feature_store, location = FeatureStore(store, workspace.settings, directory=workspace.directory), ""
    try:
        for name, feature in features.items():
            location = f"features.{name}: "
            registry.get_aggregate_plugin(feature.aggregate)
        location = ""
        for cohort in feature_store.get_current_cohort_names(as_of) if features else ():
            feature_store.get_snapshot(cohort, as_of)
    except Problem as problem:
        yield Diagnostic(False, f"eduwatch.toml, {location}{problem}")


def _check_coverage(name: str, coverage: Coverage, freshness: SourceFreshness) -> Diagnostic:
    parts = [f"Source {name}: {coverage.rows:,} rows, covering {coverage.covered:.0%} of the roster"]
    if coverage.unmatched:
        parts.append(f"{coverage.unmatched:,} match no one student")
    if coverage.undated:
        parts.append(f"{coverage.undated:,} have no time")
    if freshness.is_stale:
        parts.append(f"it is stale, with no new row for {freshness.late_days:,} days")
    if coverage.rows and coverage.unmatched == coverage.rows:
        return Diagnostic(
            False, f"{'; '.join(parts)}. Check its `student`, or set `matches` to the roster's column."
        )
    return Diagnostic(True, f"{'; '.join(parts)}.")


def _check_rules(
    store: Store, config: WorkspaceConfig, registry: PluginRegistry, as_of: date
) -> Iterator[Diagnostic]:
    feature_store = FeatureStore(store, config.settings)
    for name, rule in config.rules.items():
        models = {model: config.settings.models[model] for model in config.get_rule_models(name)}
        if any(model.plugin not in registry.algorithms for model in models.values()):
            continue
        column_types = dict[str, ValueType](feature_store.get_feature_types()) | _get_output_types(
            rule, models, registry
        )
        key = "if"
        try:
            rule.condition.check(column_types)
            if rule.sustaining_condition:
                key = "while"
                rule.sustaining_condition.check(column_types)
            key = "then"
            for prefix, _, suffix in (
                field.partition(".") for field in rule.placeholders if field not in column_types
            ):
                if prefix in models:
                    check_output(
                        prefix, suffix, KINDS[registry.get_algorithm(models[prefix].plugin).kind].outputs
                    )
                else:
                    cohort = next(iter(feature_store.get_cohorts(as_of)), "")
                    feature_store.get_snapshot(cohort, as_of).get_source_row_value(prefix, suffix)
            yield Diagnostic(True, f"Rule {name}: {len(rule.examples)} examples.")
        except Problem as problem:
            yield Diagnostic(False, f"{config.format_rule_location(name)}.{key}: {problem}")


def _get_output_types(
    rule: WrittenRule, models: Mapping[str, ModelSettings], registry: PluginRegistry
) -> dict[str, ValueType]:
    types: dict[str, ValueType] = {}
    for name, model in models.items():
        for output in KINDS[registry.get_algorithm(model.plugin).kind].outputs:
            is_used_as_text = model.names and rule.condition.uses.get(f"{name}.{output}") == "text"
            types[f"{name}.{output}"] = "text" if is_used_as_text else _OUTPUT_TYPES.get(output, "number")
    return types


def _check_mail(settings: Settings, directory: Path, send_to: str | None) -> Iterator[Diagnostic]:
    notifiers = NotifierPool(settings, directory)
    if not settings.operator:
        yield Diagnostic(True, "No operator is set in [alerts], so nobody will be mailed about faults.")
    with notifiers:
        for channel in (settings.channel, *settings.notifiers):
            try:
                notifiers.check(channel)
                descriptions = {
                    "smtp": f"{settings.mail.host} is ready",
                    "trial": "no server is set, so it goes to outbox/",
                }
                yield Diagnostic(
                    True, f"Mail: {descriptions.get(channel, f'the notifier {channel} is ready')}."
                )
                if send_to and channel == settings.channel:
                    notifiers.send(channel, _build_test_message(settings, send_to))
                    yield Diagnostic(True, f"Mail: a test message went to {send_to}.")
            except DeliveryError as error:
                yield Diagnostic(False, str(error))


def _build_test_message(settings: Settings, address: str) -> Message:
    _ = get_translator(settings.language)
    rendered = render_notice(_("A test from eduwatch"), [_("Mail works.")], None, settings)
    message_id = create_queued_message(settings, "notice", address, get_today(settings)).message_id
    return Message(recipient=address, message_id=message_id, **rendered._asdict())
