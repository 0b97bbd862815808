"""Build a `Message` from a queued message at send time, using the newest roster."""

from collections.abc import Sequence
from datetime import date
from itertools import groupby
from pathlib import Path

from eduwatch.alerts import routing
from eduwatch.alerts.evidence_text import render_message, render_reason
from eduwatch.alerts.overview_text import render_overview, render_preamble
from eduwatch.api.notifiers import Message, MessageAlert, MessageStudent
from eduwatch.config.settings import Settings
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.delivery.changes import describe_changes, mark_new_reasons
from eduwatch.delivery.contacts import describe_contacts
from eduwatch.delivery.rendering import (
    AlertSummary,
    DigestEntry,
    RenderedMessage,
    render_digest,
    render_notice,
    summarize_evidence,
)
from eduwatch.delivery.signed_links import create_sign_in_link
from eduwatch.i18n import get_translator
from eduwatch.store import audit_log, caseloads, data_checks, notes
from eduwatch.store import mail as mail_store
from eduwatch.store.caseloads import CounsellorAssignment
from eduwatch.store.database import Store
from eduwatch.store.evidence import Evidence
from eduwatch.store.mail import NO_ALERT, EarlierDigestItem, QueuedDigestItem, QueuedMessage
from eduwatch.store.overview import GroupFigures, Overview


def build_message(
    store: Store, config: WorkspaceConfig, directory: Path, queued_message: QueuedMessage
) -> Message | None:
    """Render `queued_message`. Return None if its recipient is no longer authorized to read it."""
    if queued_message.kind == "notice":
        rendered = _render_queued_notice(store, config.settings, directory, queued_message)
    elif queued_message.kind == "link":
        rendered = _render_link_message(config.settings, directory, queued_message)
    else:
        rendered = _render_queued_digest(store, config, directory, queued_message)
    if rendered is None:
        return None
    return Message(
        recipient=queued_message.recipient, message_id=queued_message.message_id, **rendered._asdict()
    )


def _render_queued_digest(
    store: Store, config: WorkspaceConfig, directory: Path, queued_message: QueuedMessage
) -> RenderedMessage | None:
    settings, _ = config.settings, get_translator(config.settings.language)
    # A copy may have many readers, so its link has no sign-in token.
    link = (
        create_sign_in_link(config.settings, directory, queued_message.recipient)
        if queued_message.kind == "digest"
        else settings.url
    )
    entries, students = [], []
    for student, group in groupby(
        mail_store.get_digest_items(store, queued_message.id), lambda queued_item: queued_item.item.student
    ):
        queued_items, assignments = list(group), caseloads.get_student_assignments(store, student)
        if not all(
            _is_authorized(config, queued_message.recipient, queued_item, assignments)
            for queued_item in queued_items
        ):
            return None
        student_link = f"{link}?student={student}" if link and queued_message.kind == "digest" else None
        alert_items = [queued for queued in queued_items if queued.item.alert != NO_ALERT]
        earlier_items = mail_store.list_earlier_items(
            store, queued_message, queued_items[0].item, settings.primary_channels
        )
        freeze_notes = [
            _(
                "This student's records in “{name}” look incomplete or wrong,"
                " so alerts that rely on them are paused.",
                name=source,
            )
            for source in data_checks.list_frozen_sources(store, student, queued_message.as_of)
        ]
        entries.append(
            DigestEntry(
                queued_items[0].student_id,
                assignments[0].name,
                queued_items[0].item.why,
                _summarize_by_cohort(
                    mark_new_reasons(alert_items, earlier_items, settings), assignments, settings
                ),
                student_link,
                [
                    *_describe_history(
                        store, settings, queued_message.recipient, queued_items, earlier_items, assignments
                    ),
                    *freeze_notes,
                ],
            )
        )
        students.append(_build_student_data(entries[-1], alert_items, settings))
    if not entries:
        return None
    footnote = (
        _format_chain_head(store, config.settings) if queued_message.recipient == settings.operator else ""
    )
    as_of, content = queued_message.as_of, queued_message.content
    data_date = date.fromisoformat(content.get("data_date", str(as_of)))
    rendered = render_digest(entries, content["waiting"], as_of, data_date, link, footnote, settings)
    return rendered._replace(students=tuple(students)) if settings.mail.details else rendered


def _build_student_data(
    entry: DigestEntry, queued_items: Sequence[QueuedDigestItem], settings: Settings
) -> MessageStudent:
    _ = get_translator(settings.language)
    alerts = tuple(
        MessageAlert(
            queued_item.item.alert,
            queued_item.cohort,
            queued_item.origin,
            render_reason(queued_item.evidence, _),
            queued_item.evidence.urgent,
            queued_item.evidence.values,
        )
        for queued_item in queued_items
    )
    return MessageStudent(entry.student, entry.name, entry.status, alerts)


def _describe_history(
    store: Store,
    settings: Settings,
    recipient: str,
    queued_items: Sequence[QueuedDigestItem],
    earlier_items: Sequence[EarlierDigestItem],
    assignments: Sequence[CounsellorAssignment],
) -> list[str]:
    """Return sentences on one student's follow-up, their changes since `earlier_items`, and contacts."""
    _ = get_translator(settings.language)
    sentences = [
        render_message(queued.evidence, _) for queued in queued_items if queued.item.alert == NO_ALERT
    ]
    alert_items = [queued for queued in queued_items if queued.item.alert != NO_ALERT]
    sentences += describe_changes(alert_items, earlier_items, settings)
    counsellors = routing.resolve_recipients(settings, (assignment.address for assignment in assignments))
    contacts = [
        contact
        for contact in notes.list_contacts(store, queued_items[0].item.student)
        if recipient in (contact.actor, *counsellors)
    ]
    return sentences + describe_contacts(contacts, recipient, settings)


def _is_authorized(
    config: WorkspaceConfig,
    address: str,
    queued_item: QueuedDigestItem,
    assignments: Sequence[CounsellorAssignment],
) -> bool:
    counsellors = [
        assignment.address
        for assignment in assignments
        if assignment.cohort == queued_item.cohort or queued_item.item.alert == NO_ALERT
    ]
    recipients = routing.get_alert_recipients(config, queued_item.origin, counsellors)
    if queued_item.evidence.urgent:
        recipients += routing.get_escalation_recipients(config.settings)
    return bool(counsellors) and address in recipients


def _summarize_by_cohort(
    queued_items: Sequence[QueuedDigestItem], assignments: Sequence[CounsellorAssignment], settings: Settings
) -> dict[str, AlertSummary]:
    """Summarize `queued_items` by cohort name, which is empty if `assignments` have one cohort."""
    has_multiple_cohorts = len({assignment.cohort for assignment in assignments}) > 1
    evidence: dict[str, list[Evidence]] = {}
    for queued_item in queued_items:
        evidence.setdefault(queued_item.cohort if has_multiple_cohorts else "", []).append(
            queued_item.evidence
        )
    return {
        cohort: summarize_evidence(cohort_evidence, settings) for cohort, cohort_evidence in evidence.items()
    }


def _render_queued_notice(
    store: Store, settings: Settings, directory: Path, queued_message: QueuedMessage
) -> RenderedMessage | None:
    """Render a notice for the operator. Of the monthly summary, a manager gets only the overview."""
    recipient, content = queued_message.recipient, queued_message.content
    is_operator, has_overview = recipient == settings.operator, "overview" in content
    is_manager = has_overview and recipient in settings.managers
    if not (is_operator or is_manager):
        return None
    paragraphs, parts = list(content["paragraphs"]) if is_operator else [], []
    if has_overview:
        overview = Overview(queued_message.as_of, [GroupFigures(*row) for row in content["overview"]])
        paragraphs.append(render_preamble(overview, get_translator(settings.language)))
        parts = render_overview(overview, settings)
    link = create_sign_in_link(settings, directory, recipient) if is_manager else None
    footnote = _format_chain_head(store, settings) if is_operator else ""
    return render_notice(content["subject"], paragraphs, link, settings, parts, footnote)


def _render_link_message(
    settings: Settings, directory: Path, queued_message: QueuedMessage
) -> RenderedMessage:
    _ = get_translator(settings.language)
    paragraphs = [
        _("Here is the new link that you asked for. If you did not ask, you can ignore this message.")
    ]
    link = create_sign_in_link(settings, directory, queued_message.recipient)
    if link and (student_key := queued_message.content.get("student")):
        link += f"?student={student_key}"
    return render_notice(_("Your link to eduwatch"), paragraphs, link, settings)


def _format_chain_head(store: Store, settings: Settings) -> str:
    """Describe the audit log's head. Kept in the operator's inbox, it exposes a rewritten hash chain."""
    _, (entry_id, checksum) = get_translator(settings.language), audit_log.get_chain_head(store)
    return _(
        "Keep this message. It proves the log up to entry {entry}: eduwatch audit verify --head {hash}",
        entry=entry_id,
        hash=checksum,
    )
