"""A writer that waits gets its turn between another connection's consecutive transactions."""

import threading
from contextlib import closing

import pytest
from filelock import FileLock, Timeout

from eduwatch.store import audit_log
from eduwatch.store.database import Store


def is_locked(path):
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_waiting_writer_runs_before_the_next_batch(tmp_path):
    def log_view():
        with closing(Store.open(tmp_path / "eduwatch.db")) as console_store:
            audit_log.append_entry(console_store, "view", {})

    def write_batch(batch):
        audit_log.append_entry(store, "batch", {})
        if batch == [0]:
            thread.start()
            while thread.is_alive() and not is_locked(tmp_path / ".write.lock"):
                thread.join(0.001)

    thread = threading.Thread(target=log_view)
    with closing(Store.open(tmp_path / "eduwatch.db")) as store:
        store.write_in_batches([0, 1, 2], write_batch, 1)
        thread.join()
        kinds = [entry.kind for entry in audit_log.find_entries(store, audit_log.EntryFilter())]
    assert kinds == ["batch", "view", "batch", "batch"]
