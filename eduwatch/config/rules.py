"""Parse and validate rule files."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import pandas as pd
from pydantic import Field, field_validator, model_validator

from eduwatch.conditions import Expression
from eduwatch.config.field_types import Addresses, Days, ParsedExpression
from eduwatch.config.loader import Section, parse_toml
from eduwatch.errors import Problem

# The origin of the alerts that people raise. No rule or model may have this name.
REFERRAL_ORIGIN = "referral"
# `{name}` is a placeholder; doubled braces are escapes.
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


class RuleExample(Section):
    """A test case of a rule: input values (`given`) and the expected result (`fires`)."""

    given: dict[str, Any]
    fires: bool

    @field_validator("given")
    @classmethod
    def _flatten_names(cls, values: dict[str, Any]) -> dict[str, Any]:
        return dict(_flatten_table(values))


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    # TOML reads `groups.cluster = 1` as a table within a table.
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


class WrittenRule(Section):
    """One IF-THEN rule from a rule file."""

    condition: ParsedExpression = Field(alias="if")
    sustaining_condition: ParsedExpression | None = Field(default=None, alias="while")
    then: str = Field(min_length=1)
    action: str | None = None
    urgent: bool = False
    same_course: bool = True
    wait: Days = Field(default=0, alias="for")
    to: Addresses = []
    examples: list[RuleExample] = []

    @field_validator("condition", "sustaining_condition")
    @classmethod
    def _validate_condition(cls, condition: Expression) -> Expression:
        if not condition.is_condition:
            raise ValueError(f"this is a number, not a condition; compare it, as in '{condition} > 0'.")
        return condition

    @model_validator(mode="after")
    def _check_sustaining_names(self) -> Self:
        if self.sustaining_condition and (names := self.sustaining_condition.names - self.condition.names):
            raise ValueError(f"`while` reads '{min(names)}', which `if` does not; use only names from `if`.")
        return self

    @property
    def sustaining_rule(self) -> "WrittenRule | None":
        """This rule with `while` in place of `if`, or None without `while`."""
        condition = self.sustaining_condition
        return self.model_copy(update={"condition": condition}) if condition else None

    @property
    def placeholders(self) -> list[str]:
        """The distinct placeholder names in `then` and `action`."""
        matches = _PLACEHOLDER.findall(f"{self.then} {self.action or ''}")
        return list(dict.fromkeys(_normalize_placeholder(name) for name in matches if name))

    def matches_values(self, values: Mapping[str, Any]) -> bool:
        """Return whether the condition is true for `values`. Omitted names are missing."""
        missing_columns = {name: _create_missing_column(use) for name, use in self.condition.uses.items()}
        row = pd.DataFrame(
            missing_columns | {name: pd.Series([value]) for name, value in values.items()}, index=[0]
        )
        return bool(self.condition.holds(row)[0])


def _create_missing_column(use: str) -> pd.Series:
    return pd.Series([None], dtype={"text": "str", "time": "datetime64[s]"}.get(use, "float"))


def _normalize_placeholder(placeholder: str) -> str:
    return placeholder.strip().replace("`", "")


def fill_placeholders(template: str, get_value: Callable[[str], str]) -> str:
    """Replace each `{name}` in `template` with `get_value(name)`."""
    return _PLACEHOLDER.sub(
        lambda match: get_value(_normalize_placeholder(match[1])) if match[1] else match[0][0], template
    )


def parse_rules(texts: Mapping[str, str]) -> tuple[dict[str, WrittenRule], dict[str, str]]:
    """Parse `texts`, keyed by file name. Return the rules and their file names, both by rule name."""
    rules: dict[str, WrittenRule] = {}
    file_names: dict[str, str] = {}
    for file_name, text in texts.items():
        for name, rule in parse_toml(text, dict[str, WrittenRule], file_name).items():
            if name in rules:
                raise Problem(
                    f"{file_name} and {file_names[name]} both have a rule '{name}'; rename one of them."
                )
            rules[name], file_names[name] = rule, file_name
    return rules, file_names
