"""Tests of the starter rules' examples and translations."""

import re

import pytest

from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch_rules import load_starter_rules
from helpers.cli import run_cli, write_files

RULE_NAMES = list(load_starter_rules("en"))


def build_workspace_files(name, language):
    """Return the rule `name` in `language`, and settings with the features that its comment requires."""
    text = load_starter_rules(language)[name]
    features = "\n".join(re.findall(r"(?m)^#   (.*)", text))
    source = re.search(r'source = "(\w+)"', features)[1]
    settings = f"""
        roster = {{ path = "r.csv", student = "id" }}
        sources.{source} = {{ path = "s.csv", student = "id", time = "t", kind = "activity", course = "c" }}
        [features]
        {features}"""
    return {"eduwatch.toml": settings, "rules/starter.toml": text}


@pytest.mark.parametrize("name", RULE_NAMES)
def test_starter_rule_passes_its_examples(tmp_path, name):
    write_files(tmp_path, build_workspace_files(name, "en"))
    assert re.search(r"\b([3-9]) of \1\b", run_cli(tmp_path, "rules", "test").output)


@pytest.mark.parametrize("name", RULE_NAMES)
def test_translations_have_the_same_placeholders(name):
    english, chinese = (
        WorkspaceConfig.parse(build_workspace_files(name, language)).rules[name] for language in ("en", "zh")
    )
    assert set(english.placeholders) == set(chinese.placeholders)
    assert (english.then + english.action).isascii()
    assert not chinese.then.isascii() and not chinese.action.isascii()
