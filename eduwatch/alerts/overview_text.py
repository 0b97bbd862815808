"""Render the overview as the tables that its page and the monthly mail share. `_` translates."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from eduwatch.config.settings import Settings
from eduwatch.formatting import collapse_whitespace
from eduwatch.i18n import Translate, get_translator
from eduwatch.report.pooling import MIN_GROUP_SIZE, MISSING_GROUP, SMALL_GROUPS
from eduwatch.store.overview import GroupFigures, Overview

_NO_VALUE = "\N{EN DASH}"


class OverviewRow(NamedTuple):
    """A group's `label` and `cells`, and the `figures` behind them."""

    label: str
    cells: Sequence[str]
    figures: GroupFigures


class OverviewTable(NamedTuple):
    """The rows of one section. `headings` begins with that of the labels."""

    section: str
    headings: Sequence[str]
    rows: Sequence[OverviewRow]


class OverviewPart(NamedTuple):
    """A `title`, its explanatory `paragraphs` and its `tables`."""

    title: str
    paragraphs: Sequence[str]
    tables: Sequence[OverviewTable]


def render_overview(overview: Overview, settings: Settings) -> list[OverviewPart]:
    """Return the parts of `overview` in `settings.language`, without those that have nothing to say."""
    _ = get_translator(settings.language)
    dimensions = {"week": _("Week of"), "unit": _("Unit"), "course": _("Course")}
    totals = {figures.section: figures for figures in overview.figures if not figures.group}

    def build_tables(
        labels: dict[str, str], headings: Sequence[str], format_cells: Callable[[GroupFigures], Sequence[str]]
    ) -> list[OverviewTable]:
        return [
            OverviewTable(section, [label, *headings], rows)
            for section, label in labels.items()
            if (
                rows := [
                    OverviewRow(_render_label(each.group, _), format_cells(each), each)
                    for each in overview.figures
                    if each.section == section
                ]
            )
        ]

    named_tables = build_tables(
        {f"named_by_{name}": label for name, label in dimensions.items()},
        [_("Named"), _("Answered"), _("Days to contact"), _("No answer yet")],
        _format_named_cells,
    )
    queued_tables = build_tables(
        {f"queued_by_{name}": label for name, label in dimensions.items()},
        [_("Students")],
        lambda figures: [f"{figures.students:,}"],
    )
    parts = [
        OverviewPart(_("Students named"), _describe_named(totals.get("named"), _), named_tables),
        OverviewPart(_("Waiting to be named"), _describe_queued(totals.get("queued"), _), queued_tables),
    ]
    verdict_headings = [_("Named"), _("Helpful"), _("Already knew"), _("Wrong")]
    if tables := build_tables({"origin": _("Origin")}, verdict_headings, _format_verdict_cells):
        parts.append(
            OverviewPart(
                _("What counsellors said of the alerts"),
                [_("A student may be named by several rules or models.")],
                tables,
            )
        )
    outcome_headings = [_("Named"), _("Of those named"), _("Of the others")]
    if tables := build_tables({"ended_cohort": _("Cohort")}, outcome_headings, _format_outcome_cells):
        caveat = _(
            "The share of students who {outcome}. Students were named because they were already in"
            " difficulty, so this does not show whether contact helped.",
            outcome=(settings.outcome and settings.outcome.label) or _("had a poor outcome"),
        )
        parts.append(OverviewPart(_("How ended cohorts fared"), [caveat], tables))
    return parts


def render_preamble(overview: Overview, _: Translate) -> str:
    """Return the date of `overview`, and how it protects small groups."""
    return _(
        "As of {day}. Groups of fewer than {size} students are pooled, and a dash means too few to show.",
        day=overview.as_of,
        size=MIN_GROUP_SIZE,
    )


def _render_label(group: str, _: Translate) -> str:
    label = group.replace(SMALL_GROUPS, _("(small groups)")).replace(MISSING_GROUP, _("(none in particular)"))
    return collapse_whitespace(label) or _("All")


def _describe_named(total: GroupFigures | None, _: Translate) -> list[str]:
    if total is None:
        return [_("Fewer than {size} students have been named in the running cohorts.", size=MIN_GROUP_SIZE)]
    count, share, days, awaiting_count = _format_named_cells(total)
    paragraphs = [
        _(
            "In the running cohorts, {count} students have been named to a counsellor. {share} have been"
            " answered. Still open with no answer: {awaiting}.",
            count=count,
            share=share,
            awaiting=awaiting_count,
        )
    ]
    if total.median_days_to_contact is not None:
        paragraphs.append(_("Typical (median) days from being named to first contact: {days}.", days=days))
    return paragraphs


def _describe_queued(total: GroupFigures | None, _: Translate) -> list[str]:
    if total is None:
        return [
            _(
                "Fewer than {size} students, if any, have an alert that no counsellor has been told of.",
                size=MIN_GROUP_SIZE,
            )
        ]
    return [
        _(
            "{count} students have an alert that no counsellor has been told of yet.",
            count=f"{total.students:,}",
        )
    ]


def _format_share(count: int | None, total: int | None) -> str:
    return _NO_VALUE if count is None or not total else f"{count / total:.0%}"


def _format_named_cells(figures: GroupFigures) -> list[str]:
    days = figures.median_days_to_contact
    return [
        f"{figures.students:,}",
        _format_share(figures.answered, figures.students),
        _NO_VALUE if days is None else f"{days:g}",
        f"{figures.awaiting_answer:,}",
    ]


def _format_verdict_cells(figures: GroupFigures) -> list[str]:
    counts = (figures.helpful, figures.already_knew, figures.wrong)
    return [f"{figures.students:,}", *(_format_share(count, figures.students) for count in counts)]


def _format_outcome_cells(figures: GroupFigures) -> list[str]:
    return [
        f"{figures.students:,}",
        _format_share(figures.with_outcome, figures.students),
        _format_share(figures.others_with_outcome, figures.other_students),
    ]
