"""`plugins new --kind source`, `plugins check` and `init --connector`, on the scaffolded connector."""

import pytest

from helpers.cli import get_text_body, read_outbox, run_cli, write_files


@pytest.fixture
def workspace_directory(tmp_path):
    run_cli(tmp_path, "plugins", "new", "portal", "--kind", "source")
    return tmp_path


def test_the_scaffold_leads_to_a_digest_for_the_teacher(workspace_directory):
    assert "next read" in run_cli(workspace_directory, "plugins", "check", "portal").output
    output = run_cli(workspace_directory, "init", "--connector", "portal", "--set", "student_count=25").output
    assert "25 students" in output and "go to their teachers" in output and "gone_quiet" in output
    run_cli(workspace_directory, "run")
    [digest] = [
        message for message in read_outbox(workspace_directory) if message["To"] == "teacher@example.edu"
    ]
    assert "Student 1" in get_text_body(digest)


def test_a_sheet_names_the_counsellors_by_its_own_id_column(workspace_directory):
    rows = "".join(f"S{number},tutor{number}@example.edu\n" for number in range(1, 26))
    write_files(workspace_directory, {"tutors.csv": f"ID number,Tutor email\n{rows}"})
    arguments = ["--connector", "portal", "--set", "student_count=25", workspace_directory / "tutors.csv"]
    assert "counsellors of 100% of the students" in run_cli(workspace_directory, "init", *arguments).output
    run_cli(workspace_directory, "run")
    assert "tutor1@example.edu" in [message["To"] for message in read_outbox(workspace_directory)]
    run_cli(workspace_directory, "student", "erase", "S2", "--yes")
    assert b"tutor2@" not in (workspace_directory / "eduwatch.db").read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "expected_note"),
    [
        (', key=["student", "time"]', "", "a second time"),
        (
            'Update("activity", logins, key=["student", "time"])',
            'Snapshot("activity", logins)',
            "as an Update",
        ),
        ('"time": day', '"time": "soon"', "'time'"),
        ('row["student"], "time"', 'row["name"], "time"', "same ids"),
    ],
)
def test_plugins_check_finds_a_broken_connector(workspace_directory, old, new, expected_note):
    path = workspace_directory / "plugins/portal.py"
    path.write_text(path.read_text().replace(old, new))
    assert (
        expected_note
        in run_cli(workspace_directory, "plugins", "check", "portal", "--json", exit_code=1).output
    )


def test_init_writes_nothing_if_the_connector_fails(workspace_directory):
    result = run_cli(workspace_directory, "init", "--connector", "portal", "--set", "size=1", exit_code=1)
    assert "no parameter 'size'" in result.output
    assert not (workspace_directory / "eduwatch.toml").exists()
