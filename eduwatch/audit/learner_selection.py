"""Explain why a learner's run selected a student for an alert, or did not."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from eduwatch.api.rule import Rule
from eduwatch.api.top_selection import find_source_rule, parse_points_cutoff
from eduwatch.conditions import literal, parse
from eduwatch.i18n import Translate
from eduwatch.store.runs import StoredRun


def describe_selection(
    run: StoredRun, outputs: Mapping[str, object], values: Mapping[str, Any], _: Translate
) -> list[str]:
    """Return sentences for a student with the feature `values` and the `outputs` of `run`."""
    if not (run.kind and run.kind.is_supervised):
        return []
    if not run.alerting_conditions:
        return [_("This run selected nobody.")]
    if run.rule_set is None:
        condition = " OR ".join(run.alerting_conditions)
        return [
            _("It selected the students with {condition}.", condition=condition),
            _describe_condition_result(
                condition, {**values, f"{run.model}.probability": outputs["probability"]}, _
            ),
        ]
    rules, matched_condition = run.rule_set.rules, outputs["rule"]
    if run.rule_set.points:
        return _describe_points(rules, run.alerting_conditions[0], values, _)
    sources = [find_source_rule(rules, condition) for condition in run.alerting_conditions]
    restrictions = [text for index, text in sources if rules[index].condition == matched_condition]
    if not restrictions:
        has_rule = any(rule.condition == matched_condition for rule in rules)
        return [_("It selected nobody with this rule.") if has_rule else _("None of its rules applied.")]
    if not all(restrictions):
        return [_("It selected every student with this rule.")]
    condition = " OR ".join(restrictions)
    return [
        _("Of the students with this rule, it selected only those with {condition}.", condition=condition),
        _describe_condition_result(condition, values, _),
    ]


def _describe_points(
    rules: Sequence[Rule], alerting_condition: str, values: Mapping[str, Any], _: Translate
) -> list[str]:
    frame = pd.DataFrame([values])
    matching_rules = [rule for rule in rules if rule.points and parse(rule.condition).holds(frame)[0]]
    total, cutoff = sum(rule.points for rule in matching_rules), parse_points_cutoff(alerting_condition)
    summary = _("Points: {total}. The cut-off was {cutoff}.", total=total, cutoff=cutoff.points)
    terms = [
        _("{points} for {condition}.", points=f"{rule.points:+}", condition=rule.condition)
        for rule in sorted(matching_rules, key=lambda rule: -rule.points)
    ]
    lines = [" ".join([summary, *terms])]
    if (condition := cutoff.tie_condition) and total == cutoff.points:
        lines += [
            _(
                "Of the students at the cut-off, it selected only those with {condition}.",
                condition=condition,
            ),
            _describe_condition_result(condition, values, _),
        ]
    if (condition := cutoff.restriction) and total >= cutoff.points:
        lines += [
            _("An alert also needs a clear difference from classmates:") + f" {condition}.",
            _describe_condition_result(condition, values, _),
        ]
    return lines


def _describe_condition_result(condition: str, values: Mapping[str, Any], _: Translate) -> str:
    expression = parse(condition)
    # Values are not rounded: the threshold of a tie-breaking condition is some student's exact value.
    assignments = ", ".join(
        f"{name} = {_('none yet') if values[name] is None else literal(values[name])}"
        for name in expression.uses
    )
    if expression.holds(pd.DataFrame([values]))[0]:
        return _("It held: {values}.", values=assignments)
    return _("It did not hold: {values}.", values=assignments)
