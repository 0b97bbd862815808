"""Describe what has changed since an earlier digest named a student to the same address."""

from collections.abc import Iterator, Sequence

from eduwatch.alerts.evidence_text import render_date, render_value_changes
from eduwatch.alerts.routing import NotificationStatus, has_risk_risen
from eduwatch.config.settings import Settings
from eduwatch.i18n import get_translator
from eduwatch.store.mail import EarlierDigestItem, QueuedDigestItem

MAX_VALUE_CHANGES = 2


def mark_new_reasons(
    items: Sequence[QueuedDigestItem], earlier_items: Sequence[EarlierDigestItem], settings: Settings
) -> list[QueuedDigestItem]:
    """Return one student's `items`. If only some are in `earlier_items`, the others' messages are marked."""
    _, new_items = get_translator(settings.language), _select_new_items(items, earlier_items)
    if not _is_repeat(items, earlier_items) or len(new_items) == len(items):
        return list(items)
    return [
        queued._replace(
            evidence=queued.evidence._replace(message_template=_("New: {reason}", reason=template))
        )
        if queued in new_items and (template := queued.evidence.message_template)
        else queued
        for queued in items
    ]


def describe_changes(
    items: Sequence[QueuedDigestItem], earlier_items: Sequence[EarlierDigestItem], settings: Settings
) -> list[str]:
    """Return sentences that compare one student's `items` with `earlier_items`, which are oldest first."""
    if not _is_repeat(items, earlier_items):
        return []
    _, changes = get_translator(settings.language), list(_iter_changes(items, earlier_items, settings))
    if items[0].item.why == NotificationStatus.REMINDER and not (
        changes or _select_new_items(items, earlier_items)
    ):
        changes = [_("The reasons are the same as then")]
    return [_("First named to you on {day}", day=render_date(earlier_items[0].as_of, _)), *changes]


def _is_repeat(items: Sequence[QueuedDigestItem], earlier_items: Sequence[EarlierDigestItem]) -> bool:
    return bool(items and earlier_items) and items[0].item.why in (
        NotificationStatus.REMINDER,
        NotificationStatus.WORSE,
    )


def _select_new_items(
    items: Sequence[QueuedDigestItem], earlier_items: Sequence[EarlierDigestItem]
) -> list[QueuedDigestItem]:
    """Return the `items` whose alerts are not in `earlier_items`, except referrals, which have a date."""
    earlier_ids = {earlier.alert for earlier in earlier_items}
    return [
        queued for queued in items if queued.item.alert not in earlier_ids and not queued.evidence.referrals
    ]


def _iter_changes(
    items: Sequence[QueuedDigestItem], earlier_items: Sequence[EarlierDigestItem], settings: Settings
) -> Iterator[str]:
    _, new_items = get_translator(settings.language), _select_new_items(items, earlier_items)
    if len(new_items) == len(items):
        yield _("The reasons above are new since then")
    elif any(not queued.evidence.is_from_rule for queued in new_items):
        yield _("Since then, the records as a whole have also come to stand out")
    if any(
        has_risk_risen(earlier_items[0].evidence.risk, queued.evidence.risk)
        for queued in items
        if not queued.evidence.is_from_rule
    ):
        yield _("Taken together, the records are clearly more worrying than they were")
    first_evidence = {earlier.alert: earlier.evidence for earlier in reversed(earlier_items)}
    value_changes = {
        name: sentence
        for queued in items
        if (before := first_evidence.get(queued.item.alert))
        for name, sentence in render_value_changes(before, queued.evidence, _).items()
        # Without a `concern`, a change is neither better nor worse.
        if name in settings.features and settings.features[name].concern
    }
    yield from list(value_changes.values())[:MAX_VALUE_CHANGES]
