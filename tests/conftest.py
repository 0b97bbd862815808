import gc
import sqlite3
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from helpers.plugin_author import PluginAuthor
from helpers.workspace_builder import WorkspaceBuilder

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class UnsyncedConnection(sqlite3.Connection):
    """Skips fsync, which only guards against a power failure and is a sixth of a small cycle's time."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        with suppress(
            sqlite3.DatabaseError
        ):  # The code under test must meet a corrupt or locked file itself.
            self.execute("PRAGMA synchronous = OFF")


@pytest.fixture(scope="session", autouse=True)
def configure_test_process():
    gc.freeze()  # Collections would traverse all imported modules and collected tests.
    gc.set_threshold(100_000)
    with pytest.MonkeyPatch.context() as patch:
        for module in (sqlite3, sqlite3.dbapi2):
            patch.setattr(module, "connect", partial(module.connect, factory=UnsyncedConnection))
        yield


@pytest.fixture(scope="session")
def shared():
    """The directory of public reference data, which is not part of the project."""
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("the public reference data is not in ../shared")
    return directory


@pytest.fixture
def builder(tmp_path):
    """A workspace that has only a roster of two students."""
    builder = WorkspaceBuilder(tmp_path, students=None)
    builder.write_file("roster.csv", "id / ann / bo")
    yield builder
    builder.store.close()


@pytest.fixture
def author(tmp_path):
    return PluginAuthor(tmp_path)
