"""Count a source's rows and students on each recent date. A cycle caches the counts for the health page."""

from collections import defaultdict
from contextlib import suppress
from datetime import date, timedelta
from hashlib import sha256

import numpy as np

from eduwatch.config.roster import ROSTER
from eduwatch.errors import Problem
from eduwatch.source_data.identifiers import STUDENT_COLUMN
from eduwatch.source_data.repository import SourceRepository, SourceView
from eduwatch.store import source_counts
from eduwatch.store.source_counts import RowCounts
from eduwatch.store.source_rows import NO_DAY

DAY_COUNT = 30


def count_by_date(repository: SourceRepository, name: str, as_of: date) -> dict[date, RowCounts]:
    """Count the source `name` on the `DAY_COUNT` dates through `as_of`. A sheet counts that date's version.

    The result is empty if the source has no imports or no students.
    """
    versions = _get_versions(repository[name], as_of)
    counts = _count_versions(repository, name, versions)
    return {day: counts[version] for day, version in versions.items()}


def cache_counts(repository: SourceRepository, as_of: date) -> None:
    """Store what `count_by_date` needs for `as_of`. Only dates whose rows have changed are read."""
    for name in (ROSTER, *repository.settings.sources):
        with suppress(Problem):  # The cycle reports a source that cannot be read.
            counts = _count_versions(repository, name, _get_versions(repository[name], as_of))
            source_counts.replace_counts(repository.store, name, counts)


def _get_versions(view: SourceView, as_of: date) -> dict[date, str]:
    """Return, for each date, a checksum that changes when the rows of `view` for that date do."""
    if not view.imports or not view.source.student:
        return {}
    dates = [as_of - timedelta(days=age) for age in reversed(range(DAY_COUNT))]
    keys: dict[int, list[object]] = defaultdict(list)
    if view.source.time:
        imports = view.get_effective_imports(as_of)
        # A later version of a `complete` source can withdraw rows without adding a partition.
        import_ids = [record.id for record in imports if view.source.complete]
        partitions = view.get_partitions(dates[0].toordinal(), as_of.toordinal())
        for partition in view.get_version_index(imports).filter_partitions(partitions):
            keys[partition.day_ordinal].append((partition.id, partition.row_count, import_ids))
    else:
        keys |= {day.toordinal(): [record.id for record in view.get_effective_imports(day)] for day in dates}
    return {
        day: sha256(repr((view.source.student, keys[day.toordinal()])).encode()).hexdigest() for day in dates
    }


def _count_versions(
    repository: SourceRepository, name: str, versions: dict[date, str]
) -> dict[str, RowCounts]:
    view, cached = repository[name], source_counts.get_counts(repository.store, name)
    dates = {version: day for day, version in versions.items()}
    return {version: cached.get(version) or _count_rows(view, day) for version, day in dates.items()}


def _count_rows(view: SourceView, day: date) -> RowCounts:
    rows = view.read_rows([], day.toordinal() if view.source.time else NO_DAY, day)
    return RowCounts(len(rows), int(np.count_nonzero(np.bincount(rows.columns[STUDENT_COLUMN].codes))))
