"""Execute the code blocks of the researcher documentation unchanged."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
import venv
from functools import partial
from importlib import metadata
from pathlib import Path

from eduwatch.cli import demo
from eduwatch.testing import CHECKS
from helpers.cli import read_cli_table, run_cli
from helpers.workspace_builder import WorkspaceBuilder, to_date

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
CODE_BLOCK_PATTERN = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def read_code_blocks(page):
    return CODE_BLOCK_PATTERN.findall((DOCS_DIRECTORY / page).read_text("utf-8"))


def run_python(*arguments, executable=sys.executable):
    process = subprocess.run([executable, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def install_package(package, target):
    run_python(
        "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "-t", target, package
    )


def test_the_tutorial_leads_from_an_empty_file_to_an_installed_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The commands are as written; only the demo that they start from is smaller.
    monkeypatch.setattr(demo, "generate_campus", partial(demo.generate_campus, student_count=150))
    monkeypatch.setattr(demo, "WEEKLY_CYCLE_COUNT", 0)
    output_by_command = {}

    def execute_line(line):
        match shlex.split(line):
            case ["eduwatch", *arguments]:
                output_by_command[" ".join(arguments[:2])] = run_cli(".", *arguments).stdout
            case ["cd", directory]:
                os.chdir(directory)
            case ["mv", old, new]:
                Path(old).replace(new)
            case ["pytest", directory]:
                assert f"{len(CHECKS)} passed" in run_python("-m", "pytest", directory)
            case ["pip", "install", package] if package.startswith("."):
                install_package(package, tmp_path / "site")
                monkeypatch.syspath_prepend(tmp_path / "site")
            case ["pip", "install", package]:
                assert metadata.version(package)
            case _:
                raise AssertionError(line)

    for language, file, text in read_code_blocks("researcher.md"):
        if file:
            with Path(file).open("a" if language == "toml" else "w", encoding="utf-8") as stream:
                stream.write(text)
        elif language == "python":
            with monkeypatch.context() as patch:
                patch.syspath_prepend(Path.cwd())
                exec(text, scope := {})
            assert "students, with a mean probability" in repr(scope["predictions"])
        else:
            for line in text.splitlines():
                execute_line(line)

    assert re.search(r"^\s*forest +risk +56", output_by_command["backtest --days"], re.MULTILINE)
    assert "forest  predictor, eduwatch-forest, version 0.1.0" in output_by_command["plugins list"]
    assert "forest" not in {alert["origin"] for alert in read_cli_table(".", "alerts", "list")}

    settings_path = Path("eduwatch.toml")
    settings_path.write_text(settings_path.read_text("utf-8").removesuffix("alert = false\n"), "utf-8")
    run_cli(".", "run")
    reasons = [
        alert["reason"] for alert in read_cli_table(".", "alerts", "list") if alert["origin"] == "forest"
    ]
    assert reasons and all("(classmates: " in reason for reason in reasons)
    run_id = read_cli_table(".", "runs", "list", "--model", "forest")[-1]["id"]
    assert "identical" in run_cli(".", "runs", "replay", run_id).stdout


def test_api_reference_example_passes_its_documented_test():
    scope = {}
    exec(
        "\n".join(text for language, _, text in read_code_blocks("plugin-api.md") if language == "python"),
        scope,
    )
    for check in CHECKS:
        scope["test_keeps_the_contract"](check)
        assert f"| {check} |" in (DOCS_DIRECTORY / "plugin-api.md").read_text("utf-8")


def test_a_new_package_runs_in_a_cycle_in_a_clean_environment(tmp_path):
    run_cli(tmp_path, "plugins", "new", "my-bands", "--kind", "segmentation", "--package")
    venv.create(tmp_path / "env", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    # Reuse the installed eduwatch and its dependencies.
    (site / "parent.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    install_package(tmp_path / "eduwatch-my-bands", site)
    builder = WorkspaceBuilder(tmp_path / "school", models={"bands": {"plugin": "my-bands"}})
    command = [
        "-c",
        "from eduwatch.cli import main; main()",
        "-w",
        builder.directory,
        "run",
        "--as-of",
        to_date(2),
    ]
    run_python(*command, executable=tmp_path / "env/bin/python")
    [run] = builder.read_table("runs", "list")
    assert (run["plugin"], run["status"]) == ("my-bands", "ok")
