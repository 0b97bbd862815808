"""Parse the KEY=VALUE options of commands, and the lists of values that `--set` compares."""

import json
import tomllib
from contextlib import suppress
from typing import Any

import click

from eduwatch.runner.registry import AlgorithmInfo


def parse_key_values(
    _: click.Context, option: click.Parameter, raw_values: tuple[str, ...]
) -> dict[str, str]:
    """Parse the KEY=VALUE strings `raw_values` of `option` into a dictionary."""
    pairs: dict[str, str] = {}
    for entry in raw_values:
        key, _equals, value = (part.strip() for part in entry.partition("="))
        if not key or not value:
            raise click.BadParameter(f"'{entry}' is incomplete; write it as {option.metavar}.")
        if key in pairs:
            raise click.BadParameter(f"'{key}' is given twice; give it once.")
        if option.name == "concern" and value not in ("low", "high"):
            raise click.BadParameter(f"'{value}' is no direction; use low or high.")
        pairs[key] = value
    return pairs


def split_commas(text: str) -> list[str]:
    return [part.strip() for part in text.replace("，", ",").split(",")]


def parse_param_values(text: str, key: str, algorithm: AlgorithmInfo | None) -> list[Any]:
    """Parse `text` as comma-separated values of the parameter `key`: TOML, JSON or bare strings."""
    parameter = algorithm.parameters.get(key) if algorithm else None
    if parameter and parameter.type in ("str", "str | None") and text[0] not in "\"'":
        return split_commas(text)
    with suppress(ValueError, RecursionError):
        return list(tomllib.loads(f"values = [{text}]")["values"]) or [text]
    with suppress(ValueError, RecursionError):
        return list(json.loads(f"[{text}]"))
    tokens = [token for token in split_commas(text) if token]
    return [parse_param_values(token, key, algorithm)[0] for token in tokens] if len(tokens) > 1 else [text]
