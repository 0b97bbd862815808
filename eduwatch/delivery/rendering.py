"""Render digests and notices as text and HTML."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import cache
from typing import NamedTuple

import jinja2

from eduwatch.alerts.evidence_text import (
    render_action,
    render_comparisons,
    render_headline,
    render_message,
    render_referral,
    render_typical_value,
)
from eduwatch.alerts.overview_text import OverviewPart
from eduwatch.alerts.reason_selection import deduplicate_by_topic
from eduwatch.alerts.routing import NotificationStatus
from eduwatch.api.notifiers import MessageStudent
from eduwatch.config.settings import Settings
from eduwatch.formatting import collapse_whitespace
from eduwatch.i18n import Translate, get_translator
from eduwatch.store.evidence import Evidence, FeatureComparison

MAX_FEATURE_DESCRIPTIONS = 3
_SENTENCE_TERMINATORS = tuple(".!?。！？”")


class AlertSummary(NamedTuple):
    """A student's alerts as three paragraphs, each possibly empty. `message` has a line for each rule."""

    message: str
    feature_descriptions: str
    outcome_rates: str


class DigestEntry(NamedTuple):
    """One student in a digest. `student` is the student id; `summaries` is keyed by cohort name."""

    student: str
    name: str | None
    status: str
    summaries: Mapping[str, AlertSummary]
    link: str | None
    changes: Sequence[str]
    """Sentences on what has changed since the student was first named to this recipient."""


class RenderedMessage(NamedTuple):
    """The content fields of a `Message`."""

    subject: str
    text: str
    html: str
    summary: str
    students: Sequence[MessageStudent] = ()


def summarize_evidence(evidence: Sequence[Evidence], settings: Settings) -> AlertSummary:
    """Merge the `evidence` of one student's alerts into a summary in `settings.language`."""
    _ = get_translator(settings.language)
    evidence = sorted(evidence, key=lambda item: not item.urgent)
    message_lines = [
        line for item in evidence if item.is_from_rule for line in _render_message_lines(item, _)
    ]
    descriptions = _describe_features(evidence, settings, _)
    if not message_lines:
        # Without a rule's message, the entry opens with the first comparison.
        comparisons = {name: comparison for item in evidence for name, comparison in item.comparisons.items()}
        message_lines = [[render_headline(comparison, _) for comparison in list(comparisons.values())[:1]]]
        descriptions = descriptions[1:]
    if not any(render_action(item, _) for item in evidence):
        message_lines[-1].append(_("Consider checking in this week"))
    models_first = sorted(evidence, key=lambda item: item.is_from_rule)
    outcome_rates = next((item.outcome_rates for item in models_first if item.outcome_rates), None)
    return AlertSummary(
        "\n".join(dict.fromkeys(_join_sentences(line, _) for line in message_lines)),
        _join_sentences(descriptions, _),
        _format_outcome_rates(outcome_rates, settings) if outcome_rates else "",
    )


def _render_message_lines(evidence: Evidence, _: Translate) -> list[list[str]]:
    """Return a line for a rule's message or for each referral. The last one ends with the action."""
    lines = [[render_referral(each, _)] for each in evidence.referrals] or [[render_message(evidence, _)]]
    lines[-1].append(render_action(evidence, _))
    return lines


def _describe_features(evidence: Sequence[Evidence], settings: Settings, _: Translate) -> list[str]:
    """Describe the rules' features, then the models'. Those in a rule's message are only a fallback."""
    rule_descriptions, model_descriptions = dict[str, str](), dict[str, str]()
    comparisons = {name: comparison for item in evidence for name, comparison in item.comparisons.items()}
    for item in evidence:
        (rule_descriptions if item.is_from_rule else model_descriptions).update(render_comparisons(item, _))
    # A message states the number of days, but not that the student has no row at all.
    message_features = {
        name
        for item in evidence
        for name in item.message_features
        if not (
            isinstance(comparison := item.comparisons.get(name), FeatureComparison) and comparison.has_no_rows
        )
    }
    informative = {
        name: text for name, text in rule_descriptions.items() if not _is_typical(comparisons[name])
    }
    from_rules = [description for name, description in informative.items() if name not in message_features]
    from_models = [
        model_descriptions[name]
        for name in deduplicate_by_topic(rule_descriptions | model_descriptions, settings)
        if name not in rule_descriptions
    ]
    if descriptions := from_rules + from_models:
        return descriptions[:MAX_FEATURE_DESCRIPTIONS]
    if len(comparisons) == 1:
        return [render_typical_value(comparison, _) for comparison in comparisons.values()]
    return list(informative.values())[:MAX_FEATURE_DESCRIPTIONS]


def _is_typical(comparison: FeatureComparison | str) -> bool:
    """Return whether the value in `comparison` equals the classmates' median, and so explains nothing."""
    if isinstance(comparison, str) or comparison.median is None or comparison.has_no_rows:
        return False
    return bool(comparison.value == comparison.median)


def _format_outcome_rates(outcome_rates: Sequence[int], settings: Settings) -> str:
    _ = get_translator(settings.language)
    return _(
        "In earlier terms, {alike} of 100 students with this pattern {outcome},"
        " against {overall} of 100 overall.",
        alike=outcome_rates[0],
        overall=outcome_rates[1],
        outcome=(settings.outcome and settings.outcome.label) or _("had a poor outcome"),
    )


def _join_sentences(parts: Iterable[str], _: Translate) -> str:
    """Join the distinct non-empty `parts`, adding terminal punctuation where it is missing."""
    lines = dict.fromkeys(collapse_whitespace(part) for part in parts if part)
    sentences = (
        line if line.endswith(_SENTENCE_TERMINATORS) else _("{sentence}.", sentence=line) for line in lines
    )
    return " ".join(sentences).replace("。 ", "。")


def render_digest(
    entries: Sequence[DigestEntry],
    waiting_count: int,
    as_of: date,
    data_date: date,
    link: str | None,
    footnote: str,
    settings: Settings,
) -> RenderedMessage:
    """Render the digest of `entries` for `as_of`, with an optional console `link` and `footnote`.

    `waiting_count` is the number of students omitted because of the recipient's capacity. `data_date` is
    the date of the newest source row.
    """
    _, entry_count = get_translator(settings.language), len(entries)
    heading = (
        _("1 student to check on")
        if entry_count == 1
        else _("{count} students to check on", count=entry_count)
    )
    is_urgent = any(
        entry.status in (NotificationStatus.URGENT, NotificationStatus.ESCALATED) for entry in entries
    )
    subject = _("Urgent: {heading}", heading=heading) if is_urgent else heading
    visible_entries = entries if settings.mail.details else []
    context = {
        "heading": heading,
        "entries": visible_entries,
        "join_sentences": lambda parts: _join_sentences(parts, _),
        "waiting_count": waiting_count,
        "data_date": data_date,
        "link": link,
        "footnote": footnote,
    }
    summary = " ".join(filter(None, [_("{sentence}.", sentence=subject), settings.url]))
    return RenderedMessage(f"{subject} ({as_of})", *_render_bodies("digest", settings, context), summary)


def render_notice(
    subject: str,
    paragraphs: Sequence[str],
    link: str | None,
    settings: Settings,
    parts: Sequence[OverviewPart] = (),
    footnote: str = "",
) -> RenderedMessage:
    """Render a notice with `subject`, `paragraphs`, and optional `link`, overview `parts` and `footnote`."""
    context = {
        "heading": subject,
        "paragraphs": paragraphs,
        "link": link,
        "parts": parts,
        "footnote": footnote,
    }
    return RenderedMessage(subject, *_render_bodies("notice", settings, context), subject)


def _render_bodies(template: str, settings: Settings, context: Mapping[str, object]) -> tuple[str, str]:
    """Return the text and HTML bodies of `template` for `context`."""
    context = {**context, "_": get_translator(settings.language), "language": settings.language}
    text, html = (
        _get_environment().get_template(f"{template}.{extension}").render(context)
        for extension in ("txt", "html")
    )
    return text, html


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("eduwatch.delivery"),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["one_line"] = collapse_whitespace
    return environment
