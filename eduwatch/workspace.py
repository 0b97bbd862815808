"""Open a workspace: the directory that contains a school's settings, rules, plugins and store."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Self

from eduwatch.api.dataset import Dataset
from eduwatch.clock import get_yesterday
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.errors import Problem, format_suggestion
from eduwatch.features.feature_store import FeatureStore, build_dataset
from eduwatch.features.training import build_training_data
from eduwatch.source_data.erasure import apply_erasure_ledger
from eduwatch.store.database import STORE_FILE, Store, open_store


class Workspace:
    """The `config` and store of the workspace in `directory`. `actor` is recorded in the audit log."""

    def __init__(self, directory: Path, config: WorkspaceConfig, actor: str | None = None) -> None:
        self.directory = directory
        self.config = config
        self.settings = config.settings
        self.actor = actor

    @classmethod
    def open(cls, folder: Path | str = ".") -> Self:
        """Load the configuration in the directory `folder`. Raise `Problem` if it is invalid."""
        return cls(Path(folder), WorkspaceConfig.read(Path(folder)))

    @cached_property
    def store(self) -> Store:
        """The store, opened on first use for the calling thread, with the erasure ledger applied."""
        with ExitStack() as cleanup:
            store = cleanup.enter_context(closing(Store.open(self.directory / STORE_FILE, self.actor)))
            apply_erasure_ledger(store, self.directory, lambda: self.settings)
            cleanup.pop_all()
        return store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if store := self.__dict__.pop("store", None):
            store.close()

    def dataset(self, as_of: date | str | None = None, cohort: str | None = None) -> Dataset:
        """Return a model's input for `cohort` on `as_of`, by default the one current cohort and yesterday."""
        feature_store = FeatureStore(self.store, self.settings, directory=self.directory)
        cohort, as_of_date = _resolve_cohort_and_date(feature_store, cohort, as_of)
        return build_dataset(
            feature_store.get_snapshot(cohort, as_of_date).frame.reset_index(drop=True), self.settings
        )

    def training(self, as_of: date | str | None = None, cohort: str | None = None) -> Dataset:
        """Return a learner's training data: earlier students on the term day of `cohort` on `as_of`."""
        feature_store = FeatureStore(self.store, self.settings, directory=self.directory)
        cohort, as_of_date = _resolve_cohort_and_date(feature_store, cohort, as_of)
        if (training_data := build_training_data(feature_store, cohort, as_of_date)) is None:
            raise Problem(
                f"No outcomes were known by {as_of_date}; set [outcome], and import a cohort that has ended."
            )
        return build_dataset(training_data.features, self.settings, training_data.target)


@contextmanager
def open_workspace_store(directory: Path) -> Iterator[Store]:
    """Open the existing store in `directory`. The settings are read only to repeat an erasure."""
    with open_store(directory) as store:
        apply_erasure_ledger(store, directory, lambda: WorkspaceConfig.read(directory).settings)
        yield store


def _resolve_cohort_and_date(
    feature_store: FeatureStore, cohort: str | None, as_of: date | str | None
) -> tuple[str, date]:
    """Apply the defaults of `cohort` and `as_of`. Raise `Problem` unless the cohort is current."""
    as_of_date = date.fromisoformat(str(as_of)[:10]) if as_of else get_yesterday(feature_store.settings)
    cohort_names = feature_store.get_current_cohort_names(as_of_date)
    if cohort is None and len(cohort_names) == 1:
        return cohort_names[0], as_of_date
    if cohort is None or cohort not in cohort_names:
        raise Problem(
            f"Name a cohort that is current on {as_of_date}; {format_suggestion(cohort or '', cohort_names)}"
        )
    return cohort, as_of_date
