"""Export a learner's rules as a rule file."""

import tomlkit

from eduwatch.conditions import parse
from eduwatch.config.settings import Settings
from eduwatch.errors import Problem
from eduwatch.formatting import collapse_whitespace, escape_braces
from eduwatch.store import runs


def export_rule_file(run: runs.StoredRun, settings: Settings) -> str:
    """Return a TOML rule file that matches exactly the students on whom the learner's `run` alerts."""
    if run.rule_set is None:
        raise Problem(f"The model '{run.model}' learns no rules; choose one of the kind tree-rule.")
    rules = {
        f"{run.model}_{number}": _build_rule(condition, settings)
        for number, condition in enumerate(run.alerting_conditions, 1)
    }
    return (
        collapse_whitespace(f"# Learned by the model {run.model} in run {run.id}, as of {run.as_of}.")
        + f"\n\n{tomlkit.dumps(rules)}"
    )


def _build_rule(condition: str, settings: Settings) -> dict[str, object]:
    rule: dict[str, object] = {"if": condition, "then": _build_message_template(condition, settings)}
    if len(parse(condition).names.intersection(settings.course_features)) > 1:
        rule["same_course"] = False  # A model reads each feature in its own most worrying course.
    return rule


def _build_message_template(condition: str, settings: Settings) -> str:
    return "; ".join(
        f"{escape_braces(settings.get_label(name))}: {{{name}}}" for name in parse(condition).uses
    )
