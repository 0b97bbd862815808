"""A notifier's `Message` carries its students and alerts as data."""

import json

import pytest

from helpers.cli import write_files
from helpers.workspace_builder import ANN, WorkspaceBuilder, to_student_id

PLUGIN = """
import dataclasses, json, pathlib
import eduwatch

class Tickets(eduwatch.Notifier):
    name = "tickets"
    file: pathlib.Path

    def send(self, message):
        self.file.write_text(json.dumps(dataclasses.asdict(message)["students"]))

@eduwatch.hookimpl
def register_notifiers():
    return [Tickets]
"""


@pytest.mark.parametrize("details", [True, False])
def test_message_carries_the_recipients_students_only_with_details(tmp_path, details):
    path = tmp_path / "students.json"
    notifiers = {"desk": {"plugin": "tickets", "to": [ANN], "params": {"file": str(path)}}}
    builder = WorkspaceBuilder(
        tmp_path, url="https://watch.example.edu", mail={"details": details}, notifiers=notifiers
    )
    write_files(tmp_path, {"plugins/tickets.py": PLUGIN})
    builder.add_marks(1, {0: 30, 1: 20})
    builder.run_day(1)
    alert = {
        "id": builder.list_alerts(0)[0]["id"],
        "cohort": "",
        "origin": "low",
        "reason": "Has a mark of 30",
        "urgent": False,
        "values": {"mark": 30},
    }
    student = {"id": to_student_id(0), "name": "Pupil N0x", "status": "new", "alerts": [alert]}
    assert json.loads(path.read_text()) == ([student] if details else [])
