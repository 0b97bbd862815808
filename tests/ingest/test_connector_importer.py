"""Connectors, through a plugin that executes the script in the workspace's read.py."""

import random
import textwrap
from datetime import date

import pytest

from eduwatch.ingest.importer import import_sources
from eduwatch.source_data.repository import SourceRepository
from eduwatch.workspace import Workspace
from helpers.cli import get_text_body, read_cli_table, read_outbox, run_cli, write_files

SECRET = "s3cret-token-0123456789"
PLUGIN = """
import os, sys, time
from datetime import *
import eduwatch
from eduwatch import *

class Scripted(Connector):
    name = "scripted"
    needs_stored_tables = True
    token_env: str

    def read(self, request):
        namespace = globals() | {"request": request, "secret": get_secret(self.token_env)}
        exec((request.directory / "read.py").read_text(), namespace)
        yield from namespace["read"]()

@eduwatch.hookimpl
def register_sources():
    return [Scripted]
"""
SETTINGS = """
timezone = "Asia/Shanghai"
[connectors.lms]
plugin = "scripted"
params = { token_env = "LMS_TOKEN" }
timeout = "20s"
[roster]
connector = "lms"
[sources.activity]
connector = "lms"
kind = "activity"
[sources.coursework]
connector = "lms"
kind = "coursework"
[sources.fees]
path = "fees.csv"
student = "id"
[features]
logins = { source = "activity", aggregate = "sum", column = "count", concern = "low" }
mean_mark = { source = "coursework", aggregate = "mean", column = "percent" }
missing_items = { source = "coursework", aggregate = "count", where = "state = 'missing'" }
debt = { source = "fees", column = "debt" }
"""
RULES = """
[absent]
if = "logins = 0"
then = "Never logged in"
[in_debt]
if = "debt > 0"
then = "Owes fees"
"""
FIRST_READ = """
yield Snapshot("roster", [dict(student=s, name=s.title(), teacher="t@example.edu") for s in ("ann", "bob")])
yield Update("activity", [{"student": "ann", "time": date(2026, 3, 1), "id": n} for n in (1, 2)], ["id"])
yield Snapshot("coursework", [
    {"student": s, "item": "essay", "mark": 5, "max_points": 10} for s in ("ann", "bob")
])
yield Cursor({"last_id": 2})
"""


class ScriptedWorkspace:
    def __init__(self, directory):
        self.directory = directory
        files = {"eduwatch.toml": SETTINGS, "plugins/scripted.py": PLUGIN, "rules/all.toml": RULES}
        write_files(directory, files | {"fees.csv": "id,debt\nann,0\nbob,0\n"})

    def set_script(self, script):
        body = textwrap.indent(textwrap.dedent(script), "    ")
        write_files(self.directory, {"read.py": f"def read():\n    yield from ()\n{body}"})

    def import_script(self, script, day=2, accept=False):
        self.set_script(script)
        with Workspace.open(self.directory) as workspace:
            return import_sources(
                workspace.store, workspace.settings, self.directory, date(2026, 3, day), accept
            )

    def run_script(self, script, day, *options, exit_code=0):
        self.set_script(script)
        return run_cli(self.directory, "run", "--as-of", f"2026-03-{day:02}", *options, exit_code=exit_code)

    def get_feature(self, name, day=2):
        rows = read_cli_table(self.directory, "features", "--as-of", f"2026-03-{day:02}")
        return {row["student"]: row[name] for row in rows}

    def read_cells(self, source, *columns):
        with Workspace.open(self.directory) as workspace:
            rows = SourceRepository(workspace.store, workspace.settings)[source].read_rows(
                columns, 0, date.max
            )
        return sorted(zip(*(rows.columns[name].to_series().tolist() for name in columns), strict=True))

    def contains_text(self, text):
        paths = [path for path in self.directory.rglob("*") if path.is_file() and path.name != "read.py"]
        return any(text.encode() in path.read_bytes() for path in paths)


@pytest.fixture
def lms(tmp_path, monkeypatch):
    monkeypatch.setenv("LMS_TOKEN", SECRET)
    workspace = ScriptedWorkspace(tmp_path)
    assert workspace.import_script(FIRST_READ).errors == {}
    return workspace


def test_the_next_read_gets_the_cursor_and_corrects_and_deletes_rows(lms):
    report = lms.import_script(
        """
        assert request.cursor == {"last_id": 2} and len(request.stored_tables["activity"]) == 2
        yield Deletion("activity", [{"id": 1}])
        yield Update("activity", [dict(student="bob", time=datetime(2026, 3, 2, 17, tzinfo=UTC), count=4)])
        yield Update("coursework", [{"student": "bob", "item": "essay", "mark": 9, "max_points": 10}],
                     ["student", "item"])
        """,
        day=3,
    )
    assert [(file.source, file.rows) for file in report.files] == [("activity", 1), ("coursework", 1)]
    assert lms.get_feature("logins", 2) == {"ann": 1, "bob": 0}  # 17:00 UTC is the next day in Shanghai.
    assert lms.get_feature("logins", 3) == {"ann": 1, "bob": 4}
    assert lms.get_feature("mean_mark", 2) == {"ann": 50, "bob": 50}
    assert lms.get_feature("mean_mark", 3) == {"ann": 50, "bob": 90}


@pytest.mark.parametrize("table", ["activity", "coursework"])
def test_random_changes_leave_the_rows_of_a_reference_model(lms, table):
    generator, expected = random.Random(1), []
    lms.import_script(f"yield Snapshot('{table}', [])\nyield Cursor(1)")
    for _ in range(8):
        rows = [
            {
                "student": generator.choice(["ann", "bob"]),
                "item": generator.choice("abc"),
                "time": f"2026-03-0{day}",
            }
            for day in generator.choices([1, 2], k=generator.randint(1, 4))
        ]
        key, deleted_item = generator.choice([[], ["time"], ["student", "item"]]), generator.choice("abcdef")
        replaced = [[row[name] for name in key] for row in rows] if key else []
        expected = [
            row
            for row in expected
            if row["item"] != deleted_item and [row[name] for name in key] not in replaced
        ] + rows
        lms.import_script(
            f"yield Update('{table}', {rows}, {key})\n"
            f"yield Deletion('{table}', [dict(item='{deleted_item}')])\nyield Cursor(1)"
        )
        assert lms.read_cells(table, "student", "item", "time") == sorted(
            tuple(row.values()) for row in expected
        )


@pytest.mark.parametrize(
    ("failure", "expected_message"),
    [
        ("raise ValueError(f'{secret} Ann')", "It raised ValueError; `eduwatch check`"),
        ("raise Problem(f'Token {secret} has expired.')", "Token ... has expired."),
        ("sys.exit(secret)", "It raised SystemExit"),
        ("print(secret); os._exit(0)", "ended its process"),
        ("yield Cursor(secret)", "The cursor contains the connector's secret"),
        ("yield Update('roster', [{'student': 'cy', 'url': f'?t={secret}'}])", "'url' of the table 'roster'"),
        ("yield Update('coursework', [{'student': 'ann', 'item': 'a', 'due': 'soon'}])", "column 'due'"),
        ("yield Update('coursework', [{'student': 'ann'}])", "has no column 'item'"),
        ("yield Snapshot('rooster', [])", "did you mean 'roster'?"),
        ("yield Deletion('roster', [{'student': 'ann'}])", "lacks 1 of the 2 current students"),
    ],
)
def test_a_failed_read_stores_nothing_and_keeps_the_cursor(lms, failure, expected_message):
    update = "yield Update('activity', [{'student': 'bob', 'time': date(2026, 3, 2)}])\nyield Cursor(3)\n"
    report = lms.import_script(update + failure)
    assert list(report.errors) == ["roster", "activity", "coursework"]
    assert expected_message in report.problems["activity"]
    assert SECRET not in report.errors["activity"].terminal_message and not lms.contains_text(SECRET)
    assert lms.read_cells("activity", "student") == [("ann",), ("ann",)]
    assert lms.import_script("assert request.cursor == {'last_id': 2}").errors == {}


def test_a_hanging_connector_freezes_only_its_own_sources_and_is_reported_once(lms):
    write_files(
        lms.directory, {"eduwatch.toml": SETTINGS.replace("20s", "1s"), "fees.csv": "id,debt\nann,5\n"}
    )
    for day in (2, 3):
        output = lms.run_script("while True: pass", day, exit_code=1).output
        assert output.count("timed out") == 1
    assert "".join(map(get_text_body, read_outbox(lms.directory))).count("connector 'lms'") == 1
    assert [row["origin"] for row in read_cli_table(lms.directory, "alerts", "list")] == ["in_debt"]


def test_a_dry_run_keeps_the_cursor_and_a_run_replays_after_a_correction(lms):
    model = '[models.bands]\nplugin = "risk_index"\nfeatures = ["logins"]'
    write_files(lms.directory, {"eduwatch.toml": SETTINGS + model})
    notice = "yield Notice('3 students have no id.')\nyield Cursor(3)"
    lms.run_script(notice, 2, "--dry-run")
    lms.run_script(f"assert request.cursor == {{'last_id': 2}}\n{notice}", 2)
    lms.run_script(f"yield Snapshot('activity', [])\n{notice}", 3)
    assert "".join(map(get_text_body, read_outbox(lms.directory))).count("have no id") == 1
    lms.set_script("raise AssertionError('A replay must not read the connector.')")
    assert "identical" in run_cli(lms.directory, "runs", "replay", 1).output
    run_cli(lms.directory, "audit", "verify")


def test_an_undo_or_a_new_source_discards_the_cursor(lms):
    [activity_import] = [
        row for row in read_cli_table(lms.directory, "imports", "list") if row["source"] == "activity"
    ]
    assert "from the beginning" in run_cli(lms.directory, "imports", "undo", activity_import["id"]).output
    assert lms.import_script(f"assert request.cursor is None{FIRST_READ}").errors == {}
    write_files(
        lms.directory, {"eduwatch.toml": f'{SETTINGS}[sources.more]\nconnector = "lms"\nkind = "activity"'}
    )
    report = lms.import_script(f"assert request.cursor is None{FIRST_READ}")
    assert [(file.source, file.rows) for file in report.files] == [("more", 2)]


def test_an_erased_student_stays_erased(lms):
    run_cli(lms.directory, "student", "erase", "bob", "--yes")
    assert lms.import_script(FIRST_READ).errors == {}
    assert lms.get_feature("logins") == {"ann": 2}
    assert not lms.contains_text("Bob")


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ('connector = "lms"\nkind = "activity"', 'connector = "lms"', "`connector` needs `kind`"),
        ("[connectors.lms]", "[connectors.lns]", "not in [connectors]; did you mean 'lns'?"),
        ('kind = "activity"', 'kind = "activity"\npath = "a.csv"', "remove `path`"),
        ('"LMS_TOKEN"', f'"{SECRET}"', "name the environment variable"),
        ('"LMS_TOKEN"', '"UNSET_TOKEN"', "UNSET_TOKEN is not set"),
        ("token_env", "token", "did you mean 'token_env'?"),
    ],
)
def test_invalid_settings_name_the_fix(tmp_path, old, new, expected_message):
    ScriptedWorkspace(tmp_path)
    write_files(tmp_path, {"eduwatch.toml": SETTINGS.replace(old, new)})
    output = run_cli(tmp_path, "import", exit_code=None).output
    assert expected_message in output and SECRET not in output
