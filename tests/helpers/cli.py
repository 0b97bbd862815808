"""Invoke the command line in-process, and read what it writes."""

import email
import email.policy
import json
from functools import lru_cache
from pathlib import Path

from click.testing import CliRunner

from eduwatch.cli import main


def run_cli(directory, *arguments, exit_code=0, input=None):
    """Run a command in the workspace `directory`. Assert `exit_code`, unless that is None."""
    result = CliRunner().invoke(
        main, ["-w", str(directory), *map(str, arguments)], input, catch_exceptions=False
    )
    assert exit_code in (None, result.exit_code), result.output
    return result


def read_cli_table(directory, *arguments, exit_code=0):
    """Run a command with `--json`, and return its rows."""
    return json.loads(run_cli(directory, *arguments, "--json", exit_code=exit_code).stdout)


def write_files(directory, files):
    for name, text in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def read_outbox(directory):
    paths = sorted(Path(directory, "outbox").glob("*.eml"))
    return [parse_message(path.read_bytes()) for path in paths]


@lru_cache(maxsize=256)  # A test reads its whole outbox after each cycle.
def parse_message(content):
    return email.message_from_bytes(content, policy=email.policy.default)


def get_text_body(message):
    return message.get_body(("plain",)).get_content()
