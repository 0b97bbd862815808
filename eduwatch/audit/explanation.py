"""Explain from stored records why a student was or was not flagged, and who was notified."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

from eduwatch.alerts.evidence_text import render_reason, render_referral
from eduwatch.alerts.state_machine import Transition
from eduwatch.audit import descriptions
from eduwatch.audit.data_subject import make_unknown_student_error
from eduwatch.audit.learner_selection import describe_selection
from eduwatch.audit.replay import load_cycle_config
from eduwatch.clock import get_today
from eduwatch.config.rules import WrittenRule, parse_rules
from eduwatch.config.settings import SETTINGS_FILE
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.errors import FaultKind, Problem
from eduwatch.features.feature_store import FeatureStore
from eduwatch.formatting import collapse_whitespace, format_value
from eduwatch.i18n import Translate, get_translator
from eduwatch.models.results import load_outputs
from eduwatch.store import (
    alerts,
    audit_log,
    caseloads,
    cycle_ends,
    cycles,
    data_checks,
    notes,
    runs,
    student_records,
    students,
)
from eduwatch.store.alerts import HistoryRecord
from eduwatch.store.cycle_ends import FreezeCause
from eduwatch.store.cycles import CycleRecord
from eduwatch.store.database import Store


class ExplanationSection(NamedTuple):
    """A titled part of an explanation."""

    title: str
    lines: list[str]


def explain_student(
    store: Store, config: WorkspaceConfig, student_id: str, as_of: date | None = None, *, files: bool = True
) -> list[ExplanationSection]:
    """Explain the latest cycle up to `as_of` for `student_id`, and log the view.

    `files` adds the source files of each feature. That rereads the sources, and is the only slow step.
    """
    student_key = students.find_student_key(store, student_id)
    if (cycle := cycles.get_latest_cycle(store, as_of or date.max)) is None:
        raise Problem(f"No cycle had run by {as_of or 'now'}, so nobody was flagged; choose a later day.")
    if student_key is None:
        if student_id not in set(
            FeatureStore(store, config.settings).get_roster(get_today(config.settings)).student
        ):
            raise make_unknown_student_error(store, student_id)
        student_key = students.get_or_create_student_keys(store, [student_id])[student_id]
    audit_log.append_entry(store, "view", {"as_of": cycle.as_of}, student=student_key)
    return list(
        _ExplanationBuilder(
            store, config, cycle, student_id, student_key, as_of or cycle.as_of
        ).build_sections(files)
    )


class _OriginSummary(NamedTuple):
    """An origin in one cycle, as it applied to the student."""

    name: str
    definition: str
    """The text of a rule, or the run of a model and its outputs."""
    selection: list[str]
    """For a learner, the sentences that say what decided."""
    no_alert_reason: str


class _ExplanationBuilder:
    """Builds the sections that explain one `cycle` for one student."""

    def __init__(
        self,
        store: Store,
        current_config: WorkspaceConfig,
        cycle: CycleRecord,
        student_id: str,
        student_key: int,
        as_of: date,
    ) -> None:
        is_current = cycles.get_config_texts(store, cycle) == current_config.texts
        self.config, self.store = current_config if is_current else load_cycle_config(store, cycle), store
        self.cycle, self.student_id, self.student_key, self.as_of = cycle, student_id, student_key, as_of
        self.translate = get_translator(current_config.settings.language)
        self.timezone = current_config.settings.timezone
        self.current_rules = current_config.rules
        self.frozen_origins = cycle_ends.get_frozen_origins(self.store, cycle.id)
        self.frozen_sources = data_checks.list_frozen_sources(store, student_key, cycle.as_of)
        self.snapshots = student_records.get_feature_values(store, student_key, cycle.id)
        self.alert_histories = self._load_alert_histories()

    def _load_alert_histories(self) -> dict[tuple[str, str], list[HistoryRecord]]:
        """Return the history up to `self.as_of` of the latest alert, by cohort and origin.

        A cohort that has been renamed has its name in `self.cycle`.
        """
        cohorts, histories = {values.cohort for values in self.snapshots}, {}
        for alert in alerts.get_student_alerts(self.store, self.student_key):
            cohort = alerts.find_former_cohort_name(self.store, alert.cohort, cohorts)
            if history := [
                record._replace(alert=record.alert._replace(cohort=cohort))
                for record in alerts.get_history(self.store, alert.id)
                if record.as_of <= self.as_of
            ]:
                histories[cohort, alert.origin] = history
        return histories

    def build_sections(self, include_files: bool) -> Iterator[ExplanationSection]:
        _, snapshots = self.translate, self.snapshots
        name = next(
            (
                assignment.name
                for assignment in caseloads.get_student_assignments(self.store, self.student_key)
                if assignment.name
            ),
            None,
        )
        heading = f"{name} ({self.student_id})" if name else _("Student {id}", id=self.student_id)
        summary_lines = [_("By the cycle as of {day}.", day=self.cycle.as_of)]
        if self.frozen_origins is None:
            summary_lines.append(_("That cycle was stopped before its end."))
        if not snapshots:
            summary_lines.append(
                _("The student was not current that day, or the day's values have been pruned.")
            )
        yield ExplanationSection(collapse_whitespace(heading), summary_lines)
        for values in snapshots:
            title = _("Values in {cohort}", cohort=values.cohort) if values.cohort else _("Values")
            lineage = self._get_source_files(values) if include_files else {}
            yield ExplanationSection(
                title, [self._describe_feature(name, values, lineage.get(name, [])) for name in values.values]
            )
            yield from self._build_origin_sections(values)
        explained = {(values.cohort, origin) for values in snapshots for origin in self._list_origin_names()}
        for (cohort, origin), history in self.alert_histories.items():
            if (cohort, origin) not in explained:
                yield ExplanationSection(f"{origin} {cohort}".strip(), self._describe_alert(history, []))
        yield ExplanationSection(
            _("Who was told"), self._describe_deliveries() or [_("Nobody had been told of this student.")]
        )
        if note_lines := [
            descriptions.describe_note(note, self.timezone, _)
            for note in notes.list_notes(self.store, self.student_key)
            if note.day <= str(self.as_of)
        ]:
            yield ExplanationSection(_("Notes"), note_lines)

    def _list_origin_names(self) -> list[str]:
        return [*self.config.rules, *self.config.settings.models]

    def _get_source_files(self, values: student_records.FeatureValues) -> dict[str, list[str]]:
        lineage = FeatureStore(self.store, self.config.settings, self.cycle.last_import).get_feature_lineage(
            self.student_id, values.cohort, values.as_of
        )
        return {name: list(dict.fromkeys(file for _, file in imports)) for name, imports in lineage.items()}

    def _describe_feature(self, name: str, values: student_records.FeatureValues, files: list[str]) -> str:
        _, notes = self.translate, []
        if (median := values.medians[name]) is not None:
            notes.append(_("classmates: {typical}", typical=format_value(median, 4)))
        if files:
            notes.append(
                _("from {files}", files=", ".join(files if len(files) <= 3 else [files[0], "...", files[-1]]))
            )
        value_text = format_value(values.values[name], 4) or _("none yet")
        return f"{name} = {value_text} ({'; '.join(notes)})" if notes else f"{name} = {value_text}"

    def _build_origin_sections(self, values: student_records.FeatureValues) -> Iterator[ExplanationSection]:
        _, non_match_lines = self.translate, []
        for origin in self._summarize_origins(values):
            history = self.alert_histories.get((values.cohort, origin.name), [])
            is_finished = not history or history[-1].alert.state in ("resolved", "lapsed")
            if not is_finished or (history and history[-1].as_of >= values.as_of):
                yield ExplanationSection(
                    origin.name, self._describe_alert(history, [origin.definition, *origin.selection])
                )
            else:
                suppression_reason = self._describe_suppression(values.cohort, origin.name)
                reason = suppression_reason or " ".join([origin.no_alert_reason, *origin.selection])
                non_match_lines.append(f"{origin.name}: {reason} [{origin.definition}]")
        if non_match_lines:
            yield ExplanationSection(_("Not flagged by"), non_match_lines)

    def _summarize_origins(self, values: student_records.FeatureValues) -> Iterator[_OriginSummary]:
        _, value_texts = (
            self.translate,
            {name: format_value(value, 4) for name, value in values.values.items()},
        )
        for run in runs.get_cycle_runs(self.store, self.cycle.id, values.cohort):
            result = self._load_outputs(run)
            value_texts |= {f"{run.model}.{key}": text for key, text in _format_outputs(result).items()}
            yield self._summarize_run(run, result, values.values)
        for name, rule in self.config.rules.items():
            assignments = ", ".join(
                f"{key} = {value_texts.get(key) or _('none yet')}" for key in rule.condition.uses
            )
            yield _OriginSummary(
                name,
                descriptions.describe_rule(rule, _),
                [],
                _("It did not hold: {values}.", values=assignments),
            )

    def _summarize_run(
        self, run: runs.StoredRun, result: Mapping[str, object], values: Mapping[str, Any]
    ) -> _OriginSummary:
        _ = self.translate
        outputs = ", ".join(f"{key} {text}" for key, text in _format_outputs(result).items())
        return _OriginSummary(
            run.model,
            _("Run {id} of {plugin}: {result}", id=run.id, plugin=run.plugin, result=outputs or run.status),
            describe_selection(run, result, values, _) if result and values else [],
            descriptions.describe_model_non_match(run, result, _),
        )

    def _load_outputs(self, run: runs.StoredRun) -> dict[str, object]:
        if run.status != "ok":
            return {}
        outputs = load_outputs(self.store, self.config.settings, run, self.student_key)
        return {str(name): column.iloc[0] for name, column in outputs.items() if len(column)}

    def _describe_suppression(self, cohort: str, origin: str) -> str | None:
        _ = self.translate
        if self.config.is_shadow_origin(origin):
            return _("It runs in the shadow, and raises no alerts.")
        causes = self._get_freeze_causes(cohort, origin)
        if causes or self.frozen_origins is None or (cohort, origin) in self.frozen_origins:
            return descriptions.describe_freeze(causes, _)
        return None

    def _get_freeze_causes(self, cohort: str, origin: str) -> list[FreezeCause]:
        """Return what froze `origin` in `self.cycle`, for all of `cohort` or for this student."""
        may_be_frozen = self.frozen_sources and origin in self._list_origin_names()
        sources = self.config.get_origin_sources(origin) if may_be_frozen else set()
        return [
            *(self.frozen_origins or {}).get((cohort, origin), []),
            *(FreezeCause(FaultKind.DATA, source) for source in self.frozen_sources if source in sources),
        ]

    def _describe_alert(self, history: list[HistoryRecord], origin_lines: list[str]) -> list[str]:
        """Describe an alert. `origin_lines` describe its origin in `self.cycle`, if that evaluated it."""
        _, latest_record = self.translate, history[-1]
        lines = self._describe_raising(history, origin_lines) or list(origin_lines)
        causes = self._get_freeze_causes(latest_record.alert.cohort, latest_record.alert.origin)
        responses = [record for record in history[:-1] if record.alert.decision == record.alert.state]
        lines += [descriptions.describe_transition(record, [], self.timezone, _) for record in responses]
        if latest_record.alert.decision not in (Transition.RAISED, Transition.STILL_MATCHES):
            lines.append(describe_history_record(self.store, latest_record, self.timezone, _))
        # The history has only the first day of a freeze, whose causes can differ from this cycle's.
        if causes and not lines[-1].endswith(freeze := descriptions.describe_freeze(causes, _)):
            lines.append(f"{self.cycle.as_of}: {freeze}")
        return lines + descriptions.describe_notifications(latest_record.alert, _)

    def _describe_raising(self, history: list[HistoryRecord], origin_lines: list[str]) -> list[str]:
        """Describe the origin as it was when it raised the alert, then as it was later. Empty if unraised."""
        _, record = self.translate, next((record for record in history if record.evidence), None)
        if record is None or record.evidence is None:
            return []
        alert, reason = record.alert, render_reason(record.evidence, _)
        flagged = _("Flagged on {day} (alert {id}): {reason}", day=record.as_of, id=alert.id, reason=reason)
        if record.evidence.referrals:
            later_evidence = [each.evidence for each in history[1:] if each.evidence]
            return [flagged, *(render_referral(each.referrals[0], _) for each in later_evidence)]
        cycle = cycles.get_cycle(self.store, cycle_ends.find_cycle_id(self.store, record.entry_id))
        rule_texts = {
            file: text
            for file, text in cycles.get_config_texts(self.store, cycle).items()
            if file != SETTINGS_FILE
        }
        if rule := parse_rules(rule_texts)[0].get(alert.origin):
            return [
                descriptions.describe_rule(rule, _),
                flagged,
                *self._describe_rule_changes(alert.origin, rule),
            ]
        if cycle.id == self.cycle.id:
            return [*origin_lines, flagged]
        lines = [*self._describe_earlier_run(cycle, alert.cohort, alert.origin), flagged]
        if origin_lines:
            lines.append(_("As of {day}: {text}", day=self.cycle.as_of, text=origin_lines[0]))
        return lines + origin_lines[1:]

    def _describe_earlier_run(self, cycle: CycleRecord, cohort: str, model: str) -> list[str]:
        snapshots = student_records.get_feature_values(self.store, self.student_key, cycle.id)
        cohort = alerts.find_former_cohort_name(self.store, cohort, {each.cohort for each in snapshots})
        values = next((snapshot.values for snapshot in snapshots if snapshot.cohort == cohort), {})
        [run] = [run for run in runs.get_cycle_runs(self.store, cycle.id, cohort) if run.model == model]
        summary = self._summarize_run(run, self._load_outputs(run), values)
        return [summary.definition, *summary.selection]

    def _describe_rule_changes(self, name: str, raising_rule: WrittenRule) -> list[str]:
        """Compare `raising_rule` with the rule `name` in `self.cycle`, and in the current rule files."""
        _, lines = self.translate, []
        original, in_cycle, current = (
            rule and descriptions.describe_rule(rule, _)
            for rule in (raising_rule, self.config.rules.get(name), self.current_rules.get(name))
        )
        if in_cycle and in_cycle not in (original, current):
            as_of = self.cycle.as_of
            lines.append(
                _("The rule has changed since. As of {day} it read: {rule}", day=as_of, rule=in_cycle)
            )
        if current is None:
            lines.append(_("The rule has since been removed."))
        elif current != original:
            lines.append(_("The rule has changed since. It now reads: {rule}", rule=current))
        return lines

    def _describe_deliveries(self) -> list[str]:
        items_by_message = {
            item.mail: item
            for item in student_records.get_student_digest_items(self.store, self.student_key)
            if item.as_of <= str(self.as_of)
        }
        return [descriptions.describe_delivery(item, self.translate) for item in items_by_message.values()]


def describe_history_record(store: Store, record: HistoryRecord, timezone: str, translate: Translate) -> str:
    """Describe `record`, with dates in `timezone`. The causes of a freeze are read from its cycle."""
    alert = record.alert
    causes: Sequence[FreezeCause] = ()
    if alert.decision == Transition.FROZEN:
        cycle_id = cycle_ends.find_cycle_id(store, record.entry_id)
        frozen_origins = cycle_ends.get_frozen_origins(store, cycle_id) or {}
        cohort = alerts.find_former_cohort_name(store, alert.cohort, {name for name, _ in frozen_origins})
        causes = frozen_origins.get((cohort, alert.origin), [])
    return descriptions.describe_transition(record, causes, timezone, translate)


def _format_outputs(result: Mapping[str, object]) -> dict[str, str]:
    """Format the outputs in `result` that have a value. A group's `name` is appended to its number."""
    outputs = {key: text for key, value in result.items() if (text := format_value(value, 4))}
    if name := outputs.pop("name", None):
        outputs[next(iter(outputs))] += f" ({name})"
    return outputs
