"""Render evidence as sentences. In each function, `_` translates into the reader's language."""

from datetime import date, datetime
from typing import Any

from eduwatch.config.rules import fill_placeholders
from eduwatch.formatting import collapse_whitespace, format_value
from eduwatch.i18n import Translate
from eduwatch.store.evidence import (
    REFERRAL_CATEGORIES,
    Evidence,
    FeatureComparison,
    ReferralEvidence,
    to_json_object,
)

# A relative feature is described as typical unless this percentage of classmates lies on one side.
MIN_DISTINCT_PERCENT = 50
MIN_HEADLINE_DAYS = 2


def render_reason(evidence: Evidence, _: Translate) -> str:
    """Summarize `evidence` in one line: a written rule's message, or else a model's comparisons."""
    return render_message(evidence, _) or "; ".join(render_comparisons(evidence, _).values())


def render_message(evidence: Evidence, _: Translate) -> str:
    if evidence.referrals:
        return " ".join(render_referral(referral, _) for referral in evidence.referrals)
    return _fill_template(evidence.message_template, evidence, _)


def render_action(evidence: Evidence, _: Translate) -> str:
    if evidence.referrals and evidence.urgent:
        return _("Please follow this up today")
    return _fill_template(evidence.action_template, evidence, _)


def render_categories(_: Translate) -> dict[str, str]:
    """Return the label of each of `REFERRAL_CATEGORIES`."""
    labels = (_("Attendance"), _("Coursework"), _("Wellbeing"), _("Something else"))
    return dict(zip(REFERRAL_CATEGORIES, labels, strict=True))


def render_referral_heading(referral: ReferralEvidence, _: Translate) -> str:
    """Return who made `referral`, when, and about what."""
    topics = (render_categories(_).get(referral.category, referral.category), referral.course)
    return _(
        "Referred by {author} on {day} ({topic})",
        author=referral.author,
        day=render_date(date.fromisoformat(referral.day), _),
        topic=collapse_whitespace(" · ".join(filter(None, topics))),
    )


def render_referral(referral: ReferralEvidence, _: Translate) -> str:
    """Return the heading and the note of `referral` on one line."""
    note = f"“{collapse_whitespace(referral.note)}”"
    return _("{label}: {value}", label=render_referral_heading(referral, _), value=note)


def render_comparisons(evidence: Evidence, _: Translate) -> dict[str, str]:
    """Return a sentence for each feature in `evidence.comparisons`."""
    return {name: _render_comparison(comparison, _) for name, comparison in evidence.comparisons.items()}


def render_headline(comparison: FeatureComparison | str, _: Translate) -> str:
    """Return `comparison` as the opening sentence of a digest entry: what the student did, if it is known."""
    if isinstance(comparison, str) or comparison.has_no_rows or comparison.value is None:
        return _render_comparison(comparison, _)
    if comparison.item:
        return _render_missing_item(comparison, _)
    if not (sentence := _render_behaviour(comparison, _)):
        return _render_comparison(comparison, _)
    if comparison.course:
        sentence = _("{course}: {sentence}", course=collapse_whitespace(comparison.course), sentence=sentence)
    if comparison.median is None or comparison.behaviour in ("days_offline", "missing_work"):
        return sentence
    typical = _render_value(comparison.median, _get_value_format(comparison), _)
    return _("{sentence} (classmates: {typical})", sentence=sentence, typical=typical)


def _render_behaviour(comparison: FeatureComparison, _: Translate) -> str | None:
    value, days = _render_value(comparison.value, _get_value_format(comparison), _), comparison.window
    match comparison.behaviour, comparison.value:
        case "days_offline", count if count >= MIN_HEADLINE_DAYS:
            return _("Has not been online for {days} days", days=value)
        case "active_days", _count if days:
            return _("Was online on {count} of the last {days} days", count=value, days=days)
        case "active_days", 0:
            return _("Has not been online this term")
        case "active_days", 1:
            return _("Has been online on one day this term")
        case "active_days", _count:
            return _("Has been online on {count} days this term", count=value)
        case "missing_work", count if count:
            return _("Has not handed in {count} of the pieces of work set", count=value)
        case "submitted_work", 0:
            return _("Has not handed in any work yet")
        case "submitted_work", _count:
            return _("Has handed in {count} of the pieces of work set", count=value)
        case "mean_mark", _mark:
            return _("Has an average mark of {mark}", mark=value)
        case "attendance", _share if days:
            return _("Attended {share} of classes in the last {days} days", share=value, days=days)
        case "attendance", _share:
            return _("Has attended {share} of classes this term", share=value)
        case "absences", count if count > 1 and days:
            return _("Missed {count} classes in the last {days} days", count=value, days=days)
        case "absences", count if count > 1:
            return _("Has missed {count} classes this term", count=value)
    return None


def _render_missing_item(comparison: FeatureComparison, _: Translate) -> str:
    item = collapse_whitespace(str(comparison.item))
    if comparison.item_course:
        item = _("{item} in {course}", item=item, course=collapse_whitespace(comparison.item_course))
    if comparison.due:
        due = _render_value(comparison.due, "date", _)
        sentence = _("Has not handed in {item}, due {due}", item=item, due=due)
    else:  # Without a deadline, a blank may also be work that has not been marked.
        sentence = _("Has nothing recorded for {item}", item=item)
    if comparison.value > 1:
        return _(
            "{sentence} ({count} pieces missing)", sentence=sentence, count=format_value(comparison.value)
        )
    return sentence


def render_typical_value(comparison: FeatureComparison | str, _: Translate) -> str:
    """Return the classmates' side of `comparison`, to follow a sentence that states the student's value."""
    if isinstance(comparison, str) or not comparison.behaviour:
        return _render_comparison(comparison, _)
    if comparison.median is None or comparison.behaviour == "days_offline":
        return ""
    typical = _render_value(comparison.median, _get_value_format(comparison), _)
    return _("Typical for classmates: {typical}", typical=typical)


def render_value_changes(before: Evidence, after: Evidence, _: Translate) -> dict[str, str]:
    """Return a sentence for each feature whose displayed value differs between `before` and `after`."""
    sentences = {}
    for name, comparison in after.comparisons.items():
        if isinstance(comparison, str) or comparison.percent_above is not None or name not in before.values:
            continue
        earlier = before.comparisons.get(name)
        if isinstance(earlier, FeatureComparison) and earlier.course != comparison.course:
            continue
        value_format = _get_value_format(comparison)
        old, new = (
            _render_value(value, value_format, _) for value in (before.values[name], comparison.value)
        )
        if old != new and not comparison.has_no_rows:
            sentences[name] = _("{label}: {old} then, {new} now", label=comparison.label, old=old, new=new)
    return sentences


def render_date(day: date, _: Translate) -> str:
    """Return the day and month of `day`."""
    return day.strftime(_("%-d %B"))


def render_json_object(evidence: Evidence, _: Translate) -> dict[str, Any]:
    """Return `evidence` under its JSON keys with every text rendered, for a data subject's export."""
    rendered = evidence._replace(
        comparisons=render_comparisons(evidence, _),
        message_template=render_message(evidence, _),
        action_template=render_action(evidence, _),
        placeholder_values={},
        placeholder_formats={},
    )
    return to_json_object(rendered)


def _fill_template(template: str, evidence: Evidence, _: Translate) -> str:
    values, formats = evidence.placeholder_values, evidence.placeholder_formats
    return fill_placeholders(template, lambda name: _render_value(values.get(name), formats.get(name), _))


def _get_value_format(comparison: FeatureComparison) -> str | None:
    return "share" if comparison.is_share else "percent" if comparison.behaviour == "mean_mark" else None


def _render_value(value: Any, value_format: str | None, _: Translate) -> str:
    if value is not None and value_format == "share":
        return f"{value:.0%}"
    if value is not None and value_format == "percent":
        return f"{format_value(value)}%"
    if value is not None and value_format == "date":
        return render_date(datetime.fromisoformat(value), _)
    return collapse_whitespace(format_value(value)) or _("none yet")


def _render_comparison(comparison: FeatureComparison | str, _: Translate) -> str:
    if isinstance(comparison, str):
        return comparison
    label, value, median, _is_share, percent_above, percent_below, course, *_details = comparison
    if comparison.has_no_rows:
        return (
            _("Has not been online this term")
            if comparison.behaviour == "days_offline"
            else _("{label}: no record this term", label=label)
        )
    if course:
        label = _("{label}, in {course}", label=label, course=collapse_whitespace(course))
    if percent_above is not None and percent_below is not None:
        return _render_rank(label, percent_above, percent_below, _)

    value_format = _get_value_format(comparison)
    text = _render_value(value, value_format, _)
    if median is None:
        return _("{label}: {value}", label=label, value=text)
    return _(
        "{label}: {value} (classmates: {typical})",
        label=label,
        value=text,
        typical=_render_value(median, value_format, _),
    )


def _render_rank(label: str, percent_above: int, percent_below: int, _: Translate) -> str:
    if max(percent_above, percent_below) < MIN_DISTINCT_PERCENT:
        return _("{label}: much the same as classmates", label=label)
    if percent_above >= percent_below:
        return _("{label}: lower than {share}% of classmates", label=label, share=percent_above)
    return _("{label}: higher than {share}% of classmates", label=label, share=percent_below)
