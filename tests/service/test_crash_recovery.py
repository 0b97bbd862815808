"""SIGKILL at sampled points in each phase of a cycle, each followed by a normal run."""

import multiprocessing
import random
import signal
from collections import Counter

import pytest

from helpers import crash_injection
from helpers.smtp_server import start_smtp_server
from helpers.workspace_builder import ANN, BOB, WorkspaceBuilder, get_named_students, to_date

PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(
    ["eduwatch.cycle", "eduwatch.conditions.grammar", "eduwatch_plugins", "pytest", "sqlite_utils"]
)
PHASES = ("import", "models", "alerts", "sending")


def create_builder(directory, server):
    models = {"level": {"plugin": "fisher", "features": ["mark"]}}
    builder = WorkspaceBuilder(
        directory, students=6, mail=server.settings(), models=models, alerts={"capacity": 2}
    )
    builder.logins = [row for row in builder.logins if row[1] <= to_date(5)]
    builder.add_marks(1, {0: 10, 1: 20, 2: 30, 4: 35})
    builder.save()
    return builder


def run_until_killed(builder, crash_point):
    parent_connection, child_connection = PROCESS_CONTEXT.Pipe()
    process = PROCESS_CONTEXT.Process(
        target=crash_injection.run_until_crash,
        args=(builder.directory, to_date(1), crash_point, child_connection),
    )
    process.start()
    process.join()
    assert process.exitcode == (0 if crash_point is None else -signal.SIGKILL)
    return parent_connection.recv() if crash_point is None else None


@pytest.fixture(scope="session")
def baseline(tmp_path_factory):
    """The alerts and crash points of an uninterrupted run, and the index at which each phase starts."""
    with start_smtp_server() as server:
        builder = create_builder(tmp_path_factory.mktemp("undisturbed"), server)
        crash_points = run_until_killed(builder, None)
    phase_starts = [
        0,
        *map(crash_points.index, ("INSERT INTO cycles", "INSERT INTO alerts", "smtplib.send")),
        len(crash_points),
    ]
    return builder.list_alerts(), crash_points, phase_starts


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("phase", PHASES)
def test_recovery_neither_loses_nor_duplicates_alerts(tmp_path, baseline, phase, seed):
    alerts, crash_points, phase_starts = baseline
    phase_index = PHASES.index(phase)
    choices = random.Random(phase).sample(
        span := range(phase_starts[phase_index], phase_starts[phase_index + 1]), len(span)
    )
    crash_point = choices[seed % len(choices)]
    with start_smtp_server() as server:
        builder = create_builder(tmp_path, server)
        run_until_killed(builder, crash_point)
        builder.run_day(1)
        digests = server.messages

    assert builder.list_alerts() == alerts
    assert {(digest["To"], *get_named_students(digest)) for digest in digests} == {(ANN, 0, 2), (BOB, 1)}
    assert sorted(Counter(digest["Message-ID"] for digest in digests).values()) in ([1, 1], [1, 2])
    builder("audit", "verify")

    def is_committed(statement):
        return crash_point > crash_points.index("COMMIT", crash_points.index(statement))

    crashed_run_statuses = (
        ["ok"]
        if is_committed("INSERT INTO runs")
        else ["interrupted"]
        if is_committed("INSERT INTO running")
        else []
    )
    assert [run["status"] for run in builder.read_table("runs", "list")] == [*crashed_run_statuses, "ok"]
