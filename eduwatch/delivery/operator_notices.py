"""Notify the operator once when a fault begins and once when it ends, and queue a monthly summary."""

import re
from collections.abc import Collection, Iterable, Sequence
from datetime import date, timedelta
from hashlib import sha256

from eduwatch.clock import get_latest_cycle_date
from eduwatch.config.settings import Settings
from eduwatch.delivery.outbox import create_queued_message, format_delivery_error
from eduwatch.errors import Fault, FaultKind
from eduwatch.i18n import get_translator
from eduwatch.source_data.student_search_terms import create_erasure_redactor
from eduwatch.store import audit_log, mail, operator_state
from eduwatch.store.database import Store
from eduwatch.store.overview import Overview


def report_faults(
    store: Store, settings: Settings, as_of: date, faults: Iterable[Fault], warnings: Sequence[str] = ()
) -> None:
    """Report a cycle's `faults` and `warnings`. Other faults end, except those that the scheduler manages."""
    with store.write_transaction():
        retained = [fault for fault in operator_state.get_faults(store) if fault.kind is FaultKind.SCHEDULE]
        _replace_faults(store, settings, as_of, [*retained, *faults], warnings)


def _replace_faults(
    store: Store, settings: Settings, as_of: date, faults: Iterable[Fault], warnings: Sequence[str] = ()
) -> None:
    """Replace the active faults with `faults`, and queue a notice of the changes and of `warnings`."""
    _ = get_translator(settings.language)
    # A change of operator or channel makes every active fault new.
    recipient = f"{settings.operator} by {settings.channel}"
    # A message can name a file that is named after an erased student.
    redactor = create_erasure_redactor(store, settings)
    current = {fault.key: fault._replace(message=redactor.redact(fault.message)) for fault in faults}
    with store.write_transaction():
        previous = {fault.key: fault for fault in operator_state.get_faults(store, recipient)}
        began = [key for key in current if key not in previous]
        ended = [key for key in previous if key not in current]
        operator_state.replace_faults(store, current.values(), recipient)
        if began or ended:
            audit_log.append_entry(store, "fault", {"began": began, "ended": ended})
        errors = [*(current[key].message for key in began), *warnings]
        recoveries = [_("No longer a problem: {fault}", fault=previous[key].message) for key in ended]
        if errors or recoveries:
            subject = _("eduwatch needs your attention") if errors else _("eduwatch has recovered")
            _queue_notice(store, settings, as_of, subject, errors + recoveries)


def select_new_warnings(store: Store, warnings: Iterable[str]) -> list[str]:
    """Return the `warnings` that no earlier cycle had, ignoring their numbers, and record them in `store`."""
    checksums = {warning: sha256(re.sub(r"[\d,]+", "", warning).encode()).hexdigest() for warning in warnings}
    return [
        warning for warning in checksums if operator_state.set_marker(store, f"warning {checksums[warning]}")
    ]


def add_fault(store: Store, settings: Settings, fault: Fault) -> None:
    """Report `fault` outside a cycle, leaving the other active faults unchanged."""
    with store.write_transaction():
        _replace_faults(
            store,
            settings,
            get_latest_cycle_date(store, settings),
            [*operator_state.get_faults(store), fault],
        )


def remove_fault(store: Store, settings: Settings, fault: Fault) -> None:
    """Report the end of `fault` if it is active, leaving the other active faults unchanged."""
    with store.write_transaction():
        remaining = [active for active in operator_state.get_faults(store) if active.key != fault.key]
        _replace_faults(store, settings, get_latest_cycle_date(store, settings), remaining)


def find_mail_faults(store: Store, settings: Settings, addresses: Collection[str]) -> list[Fault]:
    """Return a fault for each persistent delivery failure to one of `addresses`.

    An outage of the primary channel is omitted, because its notice could not be delivered.
    """
    faults = []
    for failure in mail.get_failed_deliveries(store):
        is_in_use = failure.recipient in addresses and failure.channel in (
            settings.channel,
            *settings.notifiers,
        )
        is_reportable = failure.outcome != "outage" or failure.channel != settings.channel
        subject = f"{failure.channel} {failure.recipient}"
        if is_in_use and is_reportable and failure.is_persistent:
            faults.append(
                Fault(FaultKind.MAIL, subject, format_delivery_error(failure.recipient, failure.error))
            )
    return faults


def queue_monthly_summary(store: Store, settings: Settings, overview: Overview) -> None:
    """Queue `overview` for the operator and the managers, once a month, with the previous month's counts."""
    _, as_of = get_translator(settings.language), overview.as_of
    previous_month_end = as_of.replace(day=1) - timedelta(days=1)
    with store.write_transaction():
        if not operator_state.set_marker(store, f"summary {previous_month_end:%Y-%m}"):
            return
        counts = operator_state.count_activity(store, previous_month_end.replace(day=1), previous_month_end)
        summary = _(
            "Cycles: {cycles}. Alerts raised: {raised}."
            " Digests sent: {digests}, naming {named} students."
            " Students whose alerts counsellors called wrong: {wrong}.",
            **counts._asdict(),
        )
        subject = _("eduwatch in {month}", month=f"{previous_month_end:%Y-%m}")
        recipients = dict.fromkeys(filter(None, [settings.operator, *settings.managers]))
        for recipient in recipients if counts.cycles else ():
            message = create_queued_message(
                settings,
                "notice",
                recipient,
                as_of,
                subject=subject,
                paragraphs=[summary],
                overview=overview.figures,
            )
            mail.enqueue_message(store, message)


def _queue_notice(store: Store, settings: Settings, as_of: date, subject: str, paragraphs: list[str]) -> None:
    if operator := settings.operator:
        mail.enqueue_message(
            store,
            create_queued_message(
                settings, "notice", operator, as_of, subject=subject, paragraphs=paragraphs
            ),
        )
