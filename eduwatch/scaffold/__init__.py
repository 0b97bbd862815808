"""Generate a working plugin file or package from templates, for `plugins new`."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template

from eduwatch.api.kinds import KINDS
from eduwatch.errors import Problem

SOURCE_KIND = "source"


def create_plugin_file(workspace_directory: Path, name: str, kind: str) -> Path:
    """Write a plugin `name` of `kind` to `workspace_directory`/plugins, and return its path."""
    substitutions = _build_substitutions(name, kind)
    path = _require_unused_path(workspace_directory / "plugins" / f"{substitutions['module']}.py")
    _render_template(path, _get_plugin_template(kind), substitutions)
    return path


def create_plugin_package(parent_directory: Path, name: str, kind: str) -> Path:
    """Write a package for a plugin `name` of `kind` under `parent_directory`, and return its path."""
    substitutions = _build_substitutions(name, kind)
    package_directory = _require_unused_path(parent_directory / substitutions["distribution"])
    _render_template(package_directory / "pyproject.toml", _read_template("pyproject.toml"), substitutions)
    _render_template(
        package_directory / f"eduwatch_{substitutions['module']}" / "__init__.py",
        _get_plugin_template(kind),
        substitutions,
    )
    test_template = _read_template("test_source_contract.py" if kind == SOURCE_KIND else "test_contract.py")
    _render_template(package_directory / "tests" / "test_contract.py", test_template, substitutions)
    return package_directory


def _build_substitutions(name: str, kind: str) -> dict[str, str]:
    if len(name) > 60 or not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*", name):
        raise Problem(
            f"'{name}' cannot name a plugin; use up to 60 English letters, digits and single underscores, "
            "beginning with a letter."
        )
    class_suffix = "Connector" if kind == SOURCE_KIND else KINDS[kind].class_suffix
    name_parts = re.split("[_-]", name.lower())
    return {
        "name": name,
        "module": "_".join(name_parts),
        "distribution": "-".join(["eduwatch", *name_parts]),
        "title": "".join(map(str.title, name_parts)) + class_suffix,
    }


def _require_unused_path(path: Path) -> Path:
    if path.exists() or path.is_symlink():
        raise Problem(f"{path} already exists; choose another name, or move it away.")
    return path


def _get_plugin_template(kind: str) -> str:
    return _read_template("source.py") if kind == SOURCE_KIND else KINDS[kind].template


def _read_template(name: str) -> str:
    return (files(__name__) / "templates" / f"{name}.txt").read_text("utf-8")


def _render_template(path: Path, template: str, substitutions: dict[str, str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(Template(template).substitute(substitutions), "utf-8")
