"""Measure page latency on a synthetic campus with a term of history: idle, and during a cycle.

The campus has 10,000 students, or 50,000 with --full. To build it only once, set CAMPUS to a directory.
Each run measures a copy.
"""

import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import numpy as np

from eduwatch.cycle import run_cycle
from eduwatch.delivery.signed_links import create_sign_in_link
from eduwatch.demo.generator import WEEKS_BETWEEN_STARTS, generate_campus
from eduwatch.store import audit_log, caseloads, instructors, runs
from eduwatch.workspace import Workspace
from harness import parse_options, print_header, print_row

TARGET_MS, USER_COUNT, PAUSE_SECONDS = 100, 20, 0.5
MAX_MS_DURING_CYCLE = 300


def build_campus(directory, student_count):
    """Sixteen weekly cycles: the last eight of an earlier term, and eight up to three days ago."""
    today = datetime.now(UTC).date()
    campus = generate_campus(directory, today, student_count=student_count, earlier_terms=1)
    earlier = [campus.starts + timedelta(weeks=week - WEEKS_BETWEEN_STARTS) for week in range(6, 14)]
    with Workspace.open(directory) as workspace:
        for as_of in earlier + [
            today - timedelta(days=3, weeks=weeks_ago) for weeks_ago in reversed(range(8))
        ]:
            run_cycle(workspace, as_of)


def build_command(directory, *arguments):
    return [Path(sys.executable).with_name("eduwatch"), "-w", directory, *arguments]


@contextmanager
def start_server(directory) -> Iterator[int]:
    with subprocess.Popen(
        build_command(directory, "serve", "--port", "0"), stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            ports = (re.search(r"console is at \S+:(\d+)", line) for line in server.stderr)
            port = int(next(filter(None, ports))[1])
            # A full pipe would block the server's logging, and with it every request.
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield port
        finally:
            server.terminate()


class LatencyLog(defaultdict):
    """Milliseconds by page, and how many requests failed."""

    def __init__(self):
        super().__init__(list)
        self.failures = []

    def print_summary(self, title):
        print_header(
            title, "Requests", "Median (ms)", "95th percentile (ms)", "Slowest (ms)", f"Under {TARGET_MS} ms"
        )
        for page, latencies in self.items():
            median, p95 = np.percentile(latencies, [50, 95]).tolist()
            print_row(page, len(latencies), median, p95, max(latencies), "yes" if p95 < TARGET_MS else "no")
        print(f"\nErrors: {len(self.failures)}")


class TimingClient:
    def __init__(self, workspace, address, port, latencies):
        self.connection, self.latencies = HTTPConnection("127.0.0.1", port), latencies
        link = create_sign_in_link(workspace.settings, workspace.directory, address)
        self.cookie = f"eduwatch={link.rpartition('/')[2]}"

    def request_page(self, page, path, form=None):
        headers = {"Cookie": self.cookie, "Content-Type": "application/x-www-form-urlencoded"}
        start = time.perf_counter()
        self.connection.request("POST" if form else "GET", path, form and urlencode(form), headers)
        response = self.connection.getresponse()
        html = response.read().decode()
        self.latencies[page].append(1000 * (time.perf_counter() - start))
        if response.status >= 400:
            self.latencies.failures.append(path)
        if page in ("Search", "Find a student by name") and (location := response.getheader("Location")):
            return self.request_page(f"{page}: results", location)
        return html


def parse_hidden_fields(html):
    return re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', html)


def simulate_counsellor(client, rng, pause=0.0):
    caseload_html = client.request_page("My students", "/")
    client.request_page(
        "Search", "/search", [*parse_hidden_fields(caseload_html), ("words", rng.choice("aeiou"))]
    )
    time.sleep(pause)
    client.request_page("Follow-ups", "/?show=follow-up")
    time.sleep(pause)
    other_page = rng.choice(
        re.findall(r'href="(/students/\d+)"', client.request_page("All students", "/?show=all"))
    )
    time.sleep(pause)
    form = parse_hidden_fields(client.request_page("Any student", other_page))
    note = [("answer", "attempt"), ("note", "Left a message."), ("follow_up", str(datetime.now(UTC).date()))]
    client.request_page("Note and follow-up", f"{other_page}/answer", [*form, *note])
    if pages := re.findall(r'href="(/students/\d+)"', caseload_html.partition('class="tabs ruled"')[2]):
        page = rng.choice(pages)
        time.sleep(pause)
        form = parse_hidden_fields(client.request_page("A student with an alert", page))
        time.sleep(pause)
        client.request_page(
            "Answer", f"{page}/answer", [*form, ("answer", "contacted"), ("note", "Met today.")]
        )
        client.request_page("Undo", f"{page}/undo", form)
    time.sleep(pause)


def simulate_auditor(client, assignment, run):
    form = parse_hidden_fields(client.request_page("Health", "/review"))
    client.request_page("Runs", "/review/runs")
    for chart in re.findall(r'src="(/review/[^"]+)"', client.request_page("A run", f"/review/runs/{run}")):
        client.request_page("A chart, which loads after its run", chart)
    client.request_page("Log", "/review/log")
    client.request_page("Log of a student", f"/review/log?student={assignment.student}")
    client.request_page("Log of an actor", f"/review/log?actor={assignment.address}")
    client.request_page("Chain", "/review/chain")
    client.request_page("Find a student by name", "/review/students", [*form, ("words", assignment.name)])
    client.request_page("Explanation", f"/review/students/{assignment.student}")


def simulate_instructor(client, rng):
    html = client.request_page("Referral form", "/refer")
    student = rng.choice(re.findall(r'<option value="([^"]+)"', html))
    referral = [("student", student), ("category", "wellbeing"), ("note", "Seems exhausted.")]
    client.request_page("Send a referral", "/refer", [*parse_hidden_fields(html), *referral])


def simulate_manager(client):
    client.request_page("Overview", "/overview")
    client.request_page("Overview as CSV", "/overview.csv")


def measure_single_user(workspace, port, assignments):
    latencies, rng = LatencyLog(), random.Random(0)
    latest = [
        run.id for model in workspace.settings.models for run in runs.get_latest_runs(workspace.store, model)
    ]
    for index, assignment in enumerate(assignments):
        simulate_counsellor(TimingClient(workspace, assignment.address, port, latencies), rng)
        auditor = TimingClient(workspace, workspace.settings.auditors[0], port, latencies)
        simulate_auditor(auditor, assignment, latest[index % len(latest)])
        instructor = instructors.get_student_assignments(workspace.store, assignment.student)[0]
        simulate_instructor(TimingClient(workspace, instructor.address, port, latencies), rng)
        simulate_manager(TimingClient(workspace, workspace.settings.managers[0], port, latencies))
    latencies.print_summary("One user")


def measure_during_cycle(workspace, port, assignments, days_ago):
    """Run the cycle as of `days_ago`, with one user for each of `assignments`. A lone user never pauses."""
    latencies, start = LatencyLog(), time.perf_counter()
    clients = [TimingClient(workspace, assignment.address, port, latencies) for assignment in assignments]
    as_of, pause = datetime.now(UTC).date() - timedelta(days=days_ago), PAUSE_SECONDS if clients[1:] else 0
    cycle = subprocess.Popen(
        build_command(workspace.directory, "run", "--as-of", str(as_of)), stdout=subprocess.DEVNULL
    )

    def run_client(index):
        rng = random.Random(index)
        time.sleep(rng.random())
        while cycle.poll() is None:
            simulate_counsellor(clients[index], rng, pause)

    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(run_client, range(len(clients))))
    latencies.print_summary(f"During a cycle, users: {len(clients)}")
    slowest = max(map(max, latencies.values()))
    print(f"The slowest request took {slowest:.0f} ms; the target is under {MAX_MS_DURING_CYCLE} ms.")
    print(f"The cycle took {time.perf_counter() - start:.0f} s, and ended with {cycle.returncode}.")


def main():
    options = parse_options(__doc__)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(os.environ.get("CAMPUS", f"{temporary_directory}/campus"))
        if not directory.exists():
            build_campus(directory, 50_000 if options.full else 1_500 if options.quick else 10_000)
        directory = shutil.copytree(directory, Path(temporary_directory, "copy"))
        with Workspace.open(directory) as workspace, start_server(directory) as port:
            all_assignments = caseloads.list_assignments(workspace.store)
            entry_count = audit_log.get_chain_head(workspace.store)[0]
            print(f"{len(all_assignments):,} current students, {entry_count:,} log entries.")
            assignments = random.Random(0).sample(
                all_assignments, USER_COUNT if options.quick else 2 * USER_COUNT
            )
            measure_single_user(workspace, port, assignments)
            measure_during_cycle(workspace, port, assignments[:1], days_ago=2)
            measure_during_cycle(workspace, port, assignments[:USER_COUNT], days_ago=1)


if __name__ == "__main__":
    main()
