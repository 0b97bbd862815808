"""Worker processes: their input, limits, isolation and cleanup."""

import os
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd
import psutil
import pytest

from eduwatch import Dataset
from eduwatch.runner import process_pool
from eduwatch.runner.jobs import Job, JobPool, run_jobs
from eduwatch.runner.registry import discover_plugins
from eduwatch.testing import made_up

# A child, and a grandchild that has left both its parent and its session.
SPAWN_CHILDREN = """
child = subprocess.Popen(["sleep", "600"])
start = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True, stdout=-3).pid)"
daemon = subprocess.check_output([sys.executable, "-Ic", start], text=True) if sys.platform == "linux" else ""
pids = f"{os.getpid()} {child.pid} {daemon}"
"""
SCRIPT = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell job inherits SIG_IGN.
from pathlib import Path
from eduwatch.runner.jobs import run_jobs
from eduwatch.runner.registry import discover_plugins
from eduwatch.runner.jobs import Job
from eduwatch.testing import made_up
print("started")
print(run_jobs([Job(discover_plugins(Path()).get_algorithm("mine"), {}, made_up(20))])[0].output)
"""


def start_script(author, **options):
    (author.directory / "script.py").write_text(SCRIPT)
    return psutil.Popen(
        [sys.executable, "script.py"], cwd=author.directory, stdout=subprocess.PIPE, text=True, **options
    )


def test_an_error_comes_with_the_authors_own_traceback_and_output(author):
    job_result = author.run_plugin("print('so far so good')\nscore = 1 / 0", fields="limit: float = 3")
    assert job_result.status == "failed"
    assert job_result.error == "ZeroDivisionError: division by zero (mine.py, line 15)"
    assert "score = 1 / 0" in job_result.traceback
    assert "runner" not in job_result.traceback
    assert job_result.output == "so far so good\n"
    assert job_result.params == {"limit": 3, "seed": 0}


@pytest.mark.parametrize(
    ("body", "limits", "expected_error"),
    [
        ("sys.exit(0)", {}, "called exit(0)"),
        ("raise KeyboardInterrupt", {}, "KeyboardInterrupt"),
        ("ctypes.string_at(0)", {}, "crashed (Segmentation fault"),
        ("os.abort()", {}, "crashed"),
        ("self.fit(data)", {}, "RecursionError"),
        (
            "signal.signal(signal.SIGTERM, signal.SIG_IGN); threading.Event().wait()",
            {"timeout": 1},
            "timed out",
        ),
        ("while True: print('x' * 1000)", {"timeout": 1}, "timed out"),
        ("array = np.ones(50_000_000); threading.Event().wait()", {"memory": 2**28}, "0.25 GB of memory"),
    ],
)
def test_failure_is_isolated_and_reports_its_location(author, body, limits, expected_error):
    bad, good = author.create_job(body, name="bad", **limits), author.create_job(name="good")
    first, failed, last = run_jobs([good, bad, good])
    assert (first.status, failed.status, last.status) == ("ok", "failed", "ok")
    assert expected_error in failed.error
    assert '"plugins/bad.py", line 14' in failed.traceback


@pytest.mark.parametrize("body", ["os._exit(0)", "os.closerange(0, 100)", "os.killpg(0, signal.SIGKILL)"])
def test_worker_that_exits_without_a_reply_fails(author, body):
    assert author.run_plugin(body).status == "failed"


def test_a_skip_keeps_its_reason(author):
    job_result = author.run_plugin("raise Skip('Too few.')")
    assert (job_result.status, job_result.error) == ("skipped", "Too few.")


def test_all_output_is_captured_and_capped(author, capfd):
    job_result = author.run_plugin(
        """
        print("first 学生")
        print("x" * 5_000_000, file=sys.stderr)
        os.write(1, b"\\xff")
        ctypes.CDLL(None).puts(b"from C")
        os.system("echo last")
        """
    )
    assert job_result.status == "ok"
    assert job_result.output.startswith("first 学生\n")
    assert job_result.output.endswith("from C\nlast\n")
    assert "bytes left out" in job_result.output
    assert len(job_result.output) < 65_000
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("end", "status"), [("", "ok"), ("os.abort()", "failed"), ("child.wait()", "failed")]
)
def test_child_processes_are_always_killed(author, end, status):
    job_result = author.run_plugin(f"{SPAWN_CHILDREN}print(pids)\n{end}", timeout=3 if "wait" in end else 60)
    assert job_result.status == status
    pids = [int(pid) for pid in job_result.output.split()]
    assert len(pids) >= 2
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).wait(timeout=20)
    assert not any(map(psutil.pid_exists, pids))


def test_leftover_thread_or_fork_does_not_block_the_reply(author):
    assert (
        author.run_plugin("threading.Thread(target=threading.Event().wait).start(); os.fork()").status == "ok"
    )


def test_a_plugin_can_use_a_process_pool(author):
    body = "import multiprocessing as m\nwith m.get_context('fork').Pool(2) as p: print(p.map(twice, [1, 2]))"
    assert author.run_plugin(body, top="def twice(x): return 2 * x").output == "[2, 4]\n"


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_no_process_outlives_a_terminated_parent(author, signal_number):
    pipe = author.directory / "pipe"
    os.mkfifo(pipe)
    author.write_plugin(
        f"{SPAWN_CHILDREN}with open({str(pipe)!r}, 'w') as pipe: pipe.write(os.getcwd())\nchild.wait()"
    )
    with start_script(author, stderr=subprocess.DEVNULL) as parent:
        directory = Path(pipe.read_text())
        # A pidfd becomes readable when its process exits, even if nobody has reaped it yet.
        pidfds = [os.pidfd_open(process.pid) for process in parent.children(recursive=True)]
        parent.send_signal(signal_number)
    assert len(pidfds) >= 4
    for pidfd in pidfds:
        assert select.select([pidfd], [], [], 20)[0]
        os.close(pidfd)
    assert not directory.exists()


def test_a_worker_inherits_no_secret_and_a_script_needs_no_guard(author):
    author.write_plugin(
        "import psutil; me = psutil.Process(); print(os.environ, me.environ(), me.open_files(), os.getcwd())"
    )
    with start_script(
        author, env=os.environ | {"EDUWATCH_MAIL_PASSWORD": "hunter2", "DB": "hunter3"}
    ) as parent:
        output = parent.stdout.read()
    assert output.count("started") == 1
    assert "PYTHONHASHSEED" in output
    assert "hunter" not in output
    assert output.split()[-2:-1] == ["[]"]
    assert not Path(output.split()[-1]).is_relative_to(author.directory)


def test_worker_receives_only_features_and_results_are_indexed_by_id(author):
    frame = pd.DataFrame(
        {"mark": [90.0, None], "课程": ["数学", None]}, pd.Index(["s-17", "s-04"], name="student")
    )
    data = Dataset(frame, pd.Series([True, False], frame.index), {"mark": "low"})
    body = "print(data.frame.index, data.target, data.concern, data.frame.to_dict('list'), sep='\\n')"
    job_result = author.run_plugin(body, data=data)
    assert job_result.output.splitlines() == [
        "RangeIndex(start=0, stop=2, step=1)",
        "None",
        "{'mark': 'low'}",
        "{'mark': [90.0, nan], '课程': ['数学', nan]}",
    ]
    assert job_result.outputs.flagged.to_dict() == {"s-17": True, "s-04": False}


def test_a_worker_may_write_to_its_own_copy_of_the_data(author):
    data = made_up(10)
    assert author.run_plugin("data.frame.iloc[0, 0] = -1; data.frame['mark'] *= 2", data=data).status == "ok"
    assert data.frame.equals(made_up(10).frame)


def test_worker_receives_each_dtype_with_its_missing_values(author):
    numbers = {dtype: pd.array([1, None], dtype) for dtype in ("float64", "float32", "Int64", "boolean")}
    texts = {dtype: pd.array(["a", None], dtype) for dtype in ("str", "string", "category")}
    frame = pd.DataFrame({"mark": [1, 2], "flag": [True, False], **numbers, **texts}, ["ann", "bo"])
    job_result = author.run_plugin("print(data.frame.dtypes, data.frame.to_csv())", data=Dataset(frame))
    assert job_result.output == f"{frame.dtypes} {frame.reset_index(drop=True).to_csv()}\n"


def test_randomness_depends_on_the_seed_and_not_on_the_job_count(author):
    body = """
        import threadpoolctl
        assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} <= {1}
        print(random.random(), np.random.random(), list(set("abcdefgh")))
    """
    job = author.create_job(body)
    [alone] = run_jobs([job])
    *same, other = run_jobs([job, job, job, replace(job, params={"seed": 7})])
    assert {job_result.output for job_result in same} == {alone.output}
    assert other.seed == 7
    assert not set(other.output.split()[:2]) & set(alone.output.split()[:2])


def test_jobs_run_in_parallel(author, monkeypatch):
    monkeypatch.setattr(process_pool, "count_cores", lambda: 2)
    pipe = author.directory / "pipe"
    os.mkfifo(pipe)  # Neither end opens until the other does.
    jobs = [author.create_job(f"open({str(pipe)!r}, '{mode}')", name=mode, timeout=20) for mode in "rw"]
    assert [job_result.status for job_result in run_jobs(jobs)] == ["ok", "ok"]


def test_caller_runs_concurrently_with_started_jobs(author, monkeypatch):
    monkeypatch.setattr(process_pool, "count_cores", lambda: 2)
    pipes = [author.directory / name for name in ("first", "second")]
    for pipe in pipes:
        os.mkfifo(pipe)  # Neither end opens until the other does.
    jobs = [author.create_job(f"print(open({str(pipe)!r}).read())", name=pipe.name) for pipe in pipes]
    with closing(JobPool()) as pool:
        for pipe, wait_for_result in zip(pipes, list(map(pool.submit, jobs)), strict=True):
            pipe.write_text(pipe.name)
            assert wait_for_result().output == f"{pipe.name}\n"


def test_closing_a_pool_terminates_its_workers(author):
    pipe = author.directory / "pipe"
    os.mkfifo(pipe)
    body = f"with open({str(pipe)!r}, 'w') as pipe: pipe.write(str(os.getpid()))\nthreading.Event().wait()"
    with closing(JobPool()) as pool:
        pool.submit(author.create_job(body))
        worker = psutil.Process(int(pipe.read_text()))
    assert psutil.wait_procs([worker], timeout=20)[1] == []


def create_built_in_job(name="scorecard", **options):
    return Job(discover_plugins(None).get_algorithm(name), {}, made_up(200), **options)


def test_state_of_a_plugin_does_not_reach_its_next_run(author):
    job = author.create_job("print(os.environ.setdefault('FIRST_SEED', str(self.seed)))")
    outputs = [run_jobs([replace(job, params={"seed": seed})])[0].output for seed in range(3)]
    assert outputs == ["0\n", "1\n", "2\n"]


def test_reused_worker_gives_the_results_of_a_new_one():
    names = [name for name in discover_plugins(None).algorithms for _ in range(2)]
    # A memory limit requires a new worker.
    expected = run_jobs([create_built_in_job(name, memory=2**32) for name in names[::2]])
    actual = run_jobs(list(map(create_built_in_job, names)))
    for index, job_result in enumerate(actual):
        pd.testing.assert_frame_equal(job_result.outputs, expected[index // 2].outputs, check_exact=True)


def test_reused_worker_is_replaced_after_a_timeout():
    assert run_jobs([create_built_in_job()])[0].status == "ok"
    assert "timed out" in run_jobs([create_built_in_job(timeout=1e-9)])[0].error
    assert run_jobs([create_built_in_job()])[0].status == "ok"


def test_idle_workers_that_were_killed_are_replaced(author):
    jobs = [
        create_built_in_job(),
        author.create_job("import psutil; print(psutil.Process().parent().ppid())"),
    ]
    server = psutil.Process(int(run_jobs(jobs)[1].output))
    for supervisor in (supervisors := server.children()):
        with suppress(psutil.NoSuchProcess):
            supervisor.terminate()
    psutil.wait_procs(supervisors, timeout=20)
    assert [job_result.status for job_result in run_jobs(jobs)] == ["ok", "ok"]


def test_threads_can_run_jobs_at_once(author):
    job = author.create_job("print(self.seed)")
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda seed: run_jobs([replace(job, params={"seed": seed})])[0].output, range(8))
    assert list(outputs) == [f"{seed}\n" for seed in range(8)]


def test_a_fork_server_that_was_killed_is_replaced(author):
    job = author.create_job("import psutil; print(psutil.Process().parent().ppid())")
    server = psutil.Process(int(run_jobs([job])[0].output))
    assert server.ppid() == os.getpid()
    server.kill()
    server.wait()
    assert run_jobs([job])[0].status == "ok"


def test_worker_has_garbage_collection_enabled(author):
    assert author.run_plugin("import gc; print(gc.isenabled())").output == "True\n"


def test_no_descriptor_is_left_open(author):
    job = author.create_job()
    run_jobs([job])
    before = psutil.Process().num_fds()
    run_jobs([job] * 5)
    assert psutil.Process().num_fds() <= before


def test_worker_inherits_the_libraries_that_its_plugin_imports(author):
    body = """
    assert "sklearn.isotonic" in sys.modules
    from sklearn import isotonic
    if score.empty:
        import sklearn.no_such_module
    """
    assert author.run_plugin(body).status == "ok"
