"""The option `--set KEY=VALUE`, which gives a connector's parameters."""

import tomllib
from typing import Any

import click


def _parse_params(
    _context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    """Return `pairs` as a dict. A value is text, unless it is a TOML array."""
    params = {}
    for key, separator, value in (pair.partition("=") for pair in pairs):
        if not (key and separator):
            raise click.BadParameter("write each as KEY=VALUE, such as url_env=MOODLE_DATABASE.")
        try:
            params[key] = tomllib.loads(f"value = {value}")["value"] if value.startswith("[") else value
        except tomllib.TOMLDecodeError:
            raise click.BadParameter(f"""{key} is not a valid list; write one like ["a", "b"].""") from None
    return params


add_params_option = click.option(
    "--set",
    "params",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_params,
    help="A parameter of the connector. Repeat it for each.",
)
