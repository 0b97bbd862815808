"""Showing, exporting and erasing a student's data, retention, and replay."""

import json
import re

from helpers.cli import write_files
from helpers.workspace_builder import ANN, to_date, to_student_id


def find_traces(builder, *search_terms):
    paths = [path for path in builder.directory.rglob("*") if path.is_file() and path.suffix != ".csv"]
    return [
        (path.name, term) for path in paths for term in search_terms if term.encode() in path.read_bytes()
    ]


def test_show_uses_the_rule_version_of_the_date(builder):
    explanation = builder.explain_student(0, 3)
    for expected in (
        "IF mark < 40",
        "mark = 10",
        "marks.csv",
        "Run 1 of fisher",
        "Has a mark of 10",
        ANN,
        "trial mail",
    ):
        assert expected in explanation
    assert "IF mark < 33" in builder.explain_student(0, 8)
    assert "bereavement" in builder.explain_student(0, 8)
    assert len(explanation.splitlines()) < 30


def test_show_says_why_a_student_was_not_flagged(builder):
    explanation = builder.explain_student(9, 1)
    assert "low: It did not hold: mark = 59" in explanation
    assert "Nobody had been told" in explanation


def test_unknown_student_or_date_before_first_cycle_is_an_error(builder):
    for command in (["show"], ["export"], ["erase", "--yes"]):
        assert "Nothing is held" in builder("student", *command, "12345", exit_code=1).output
    assert (
        "No cycle had run"
        in builder("student", "show", to_student_id(0), "--as-of", to_date(0), exit_code=1).output
    )


def test_an_export_has_all_of_one_student_and_nothing_of_another(builder):
    text = builder("student", "export", to_student_id(0)).stdout
    exported = json.loads(text)
    assert {name: len(rows) for name, rows in exported["sources"].items()} == {
        "roster": 1,
        "marks": 2,
        "logins": builder.exported_day_count,
    }
    assert (len(exported["features"]), len(exported["results"])) == (3, 6)
    assert "bereavement" in text and exported["mail"][0]["recipient"] == ANN
    assert set(re.findall(r"\b9\d{6}\b|N\d+x", re.sub(r"\d*\.\d+", "", text))) == {to_student_id(0), "N0x"}


def test_erasure_is_complete_verifiable_and_persistent(builder):
    search_terms = to_student_id(0), "N0x", "bereavement"
    assert {term for _, term in find_traces(builder, *search_terms)} == set(search_terms)
    builder("student", "erase", to_student_id(0), input="n\n", exit_code=1)
    assert "backups" in builder("student", "erase", to_student_id(0), input="y\n").output
    assert find_traces(builder, *search_terms) == []
    builder("audit", "verify")
    builder.add_marks(16, {0: 5, 3: 5})
    builder.roster[5]["name"] = "Renamed"
    builder.run_day(16)
    assert find_traces(builder, *search_terms) == []
    assert [alert["student"] for alert in builder.list_alerts(3)][:1] == [to_student_id(3)]
    assert "erased" in builder("student", "show", to_student_id(0), exit_code=1).output
    builder("audit", "verify")


def test_retention_prunes_logs_and_preserves_the_chain(builder):
    builder.run_day(40)
    assert builder.read_table("audit", "log", "--kind", "prune") == []
    builder.settings["keep"] = "30d"
    builder.run_day(41)
    exported = json.loads(builder("student", "export", to_student_id(0)).stdout)
    assert [row["as_of"] for row in exported["features"]] == [
        str(to_date(term_day)) for term_day in (15, 40, 41)
    ]
    assert len(exported["results"]) == 6 and len(exported["sources"]["logins"]) == builder.exported_day_count
    assert builder.read_table("audit", "log", "--kind", "prune")
    assert "pruned" in builder("runs", "replay", 1, exit_code=1).output
    builder("student", "erase", to_student_id(2), "--yes")
    builder("audit", "verify")


def test_events_are_pruned_only_once_no_running_cohort_reads_them(builder):
    builder.settings["keep"] = {"events": "5d"}
    for row in builder.roster.values():
        row["starts"] = to_date(10)
    builder.run_day(41)
    exported = json.loads(builder("student", "export", to_student_id(0)).stdout)
    assert len(exported["sources"]["logins"]) == builder.exported_day_count - 10
    assert len(exported["features"]) == 4
    builder("audit", "verify")


def test_events_in_an_offset_window_are_not_pruned(builder):
    builder.settings["keep"] = {"events": "5d"}
    earlier = {"source": "logins", "aggregate": "active_days", "window": "14d", "offset": "14d"}
    builder.settings["features"]["earlier"] = earlier
    for row in builder.roster.values():
        row["starts"] = to_date(35)
    builder.run_day(41)
    assert builder.read_table("audit", "log", "--kind", "prune")
    assert {row["earlier"] for row in builder.read_table("features", "--as-of", to_date(41))} == {14}


def test_replay_ignores_later_data_and_settings(builder):
    builder.add_marks(1, {3: 1, 5: 2})
    builder.roster[7]["left"] = to_date(1)
    builder.settings["features"]["mark"] |= {"aggregate": "min"}
    builder.settings["models"] = {}
    builder.run_day(16)
    assert {builder("runs", "replay", run).output for run in range(1, 7)} == {"identical\n"}


def test_a_replay_names_an_erasure(builder):
    builder("student", "erase", to_student_id(0), "--yes")
    assert "inputs were erased" in builder("runs", "replay", 1, exit_code=1).output


PLUGIN = """
import eduwatch

class Far(eduwatch.OutlierDetector):
    name = "far"

    def fit(self, data):
        return eduwatch.Outliers(score=-data.numeric["mark"], flagged=data.numeric["mark"] < 15)

@eduwatch.hookimpl
def register_algorithms():
    return [Far]
"""


def test_a_replay_names_changed_code(builder):
    write_files(builder.directory, {"plugins/far.py": PLUGIN})
    builder.settings["models"] = {"far": {"plugin": "far"}}
    builder.run_day(16)
    write_files(builder.directory, {"plugins/far.py": PLUGIN.replace("15", "25")})
    output = builder("runs", "replay", 7, exit_code=1).output
    assert "differ for 1 of 24" in output and "code has changed" in output
