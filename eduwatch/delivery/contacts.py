"""Describe the latest contact with a student, for a digest that names them again."""

from collections.abc import Sequence

from eduwatch.alerts.evidence_text import render_date
from eduwatch.clock import to_local_date
from eduwatch.config.settings import Settings
from eduwatch.i18n import get_translator
from eduwatch.store.notes import Contact


def describe_contacts(contacts: Sequence[Contact], recipient: str, settings: Settings) -> list[str]:
    """Return sentences for `recipient` on the last of `contacts` that reached, and on any later attempt."""
    _, sentences = get_translator(settings.language), []
    last_reached = [contact for contact in contacts if contact.has_reached][-1:]
    for contact in dict.fromkeys([*last_reached, *contacts[-1:]]):
        day, actor = render_date(to_local_date(contact.time, settings.timezone), _), contact.actor
        if contact.has_reached and actor == recipient:
            sentences.append(_("You last contacted this student on {day}", day=day))
        elif contact.has_reached:
            sentences.append(_("{actor} last contacted this student on {day}", actor=actor, day=day))
        else:
            sentences.append(_("An attempt on {day} did not reach them", day=day))
    return sentences
