"""Select the effective rows. A row is stored once, and each import lists the ids of its file's rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from itertools import chain, compress

import numpy as np

from eduwatch.source_data.file_names import parse_date_stamp
from eduwatch.store.imports import ImportRecord
from eduwatch.store.source_rows import Partition

NO_IMPORT = 0


def to_ranges(row_ids: np.ndarray) -> np.ndarray:
    """Compress `row_ids` into inclusive (first, last) pairs of consecutive ids."""
    row_ids = np.sort(row_ids, kind="stable")
    if not len(row_ids):
        return row_ids.reshape(0, 2)
    gaps = np.flatnonzero(np.diff(row_ids) > 1)
    return np.column_stack([row_ids[np.append(0, gaps + 1)], row_ids[np.append(gaps, -1)]])


def get_row_extents(partitions: Sequence[Partition]) -> np.ndarray:
    """Return the first and last row id of each of `partitions`, as an array of shape (n, 2)."""
    return np.array([(each.first_row, each.last_row) for each in partitions], np.int64).reshape(-1, 2)


class PlaceholderIndex:
    """Indexes `import_records` by their placeholder values, such as the course of a gradebook."""

    def __init__(self, import_records: Iterable[ImportRecord] = ()) -> None:
        self._records: dict[tuple[str, ...], dict[tuple[str, ...], list[ImportRecord]]] = defaultdict(dict)
        for record in import_records:
            self.add_import(record)

    def add_import(self, record: ImportRecord) -> None:
        """Index `record`."""
        names, values = tuple(record.placeholders), tuple(record.placeholders.values())
        self._records[names].setdefault(values, []).append(record)

    def find_imports(self, placeholders: Mapping[str, str]) -> list[ImportRecord]:
        """Return the imports that have no other value for any of `placeholders`, sorted by id."""
        matches = []
        for names, records_by_values in self._records.items():
            if names == tuple(placeholders):
                matches += records_by_values.get(tuple(placeholders.values()), [])
            else:
                records = chain.from_iterable(records_by_values.values())
                matches += [record for record in records if not record.has_other_placeholders(placeholders)]
        return sorted(matches, key=lambda record: record.id)


def select_latest_versions(
    imports: Sequence[ImportRecord], complete: bool, as_of: date = date.max
) -> list[ImportRecord]:
    """Return the latest version of each file in `imports` as of `as_of`, sorted by id.

    If `complete`, an import supersedes all earlier ones except those with other placeholder values.
    """
    visible_imports = [import_record for import_record in imports if import_record.day <= as_of]
    versions = list({import_record.version_of: import_record for import_record in visible_imports}.values())
    if complete:
        versions = list({import_record.part: import_record for import_record in visible_imports}.values())
        index = PlaceholderIndex(versions)
        versions = [record for record in versions if index.find_imports(record.placeholders)[-1] is record]
    return sorted(versions, key=lambda import_record: import_record.id)


def select_stamped_versions(imports: Sequence[ImportRecord], as_of: date) -> list[ImportRecord]:
    """Return the `imports` of a `complete` source that apply on `as_of` by the dates in their file names.

    The earliest file also applies to earlier dates. A name without a date has that of its import.
    """
    stamps = {record.id: parse_date_stamp(record.file) or record.day for record in imports}
    cutoff_date = max(as_of, min(stamps.values()))
    versions: dict[str, ImportRecord] = {}
    for record in sorted(imports, key=lambda record: stamps[record.id]):
        previous = versions.get(record.part)
        is_resaved = previous is not None and stamps[previous.id] == stamps[record.id]
        if stamps[record.id] <= cutoff_date and not (
            previous and is_resaved and record.day > max(as_of, previous.day)
        ):
            versions[record.part] = record
    return select_latest_versions(list(versions.values()), True)


class RowVersionIndex:
    """Maps a row id to the last import in `row_ranges_by_import` that contains the row."""

    def __init__(self, row_ranges_by_import: Iterable[tuple[int, np.ndarray]]) -> None:
        pairs = [(NO_IMPORT, np.array([[0, -1]])), *row_ranges_by_import]
        intervals = np.concatenate([ranges for _, ranges in pairs]) + np.array([0, 1])
        owners = np.repeat([import_id for import_id, _ in pairs], [len(ranges) for _, ranges in pairs])
        edges = np.unique(intervals)
        first, end = np.searchsorted(edges, intervals).T
        lengths = end - first
        edge_indices = np.repeat(end - lengths.cumsum(), lengths) + np.arange(lengths.sum())
        import_ids = np.full(len(edges), NO_IMPORT, np.int32)
        import_ids[edge_indices] = np.repeat(owners, lengths)  # Of repeated indices, NumPy keeps the last.
        is_change = np.diff(import_ids, prepend=-1) != 0
        self._edges, self._import_ids = edges[is_change], import_ids[is_change]
        self._cumulative_counts = np.append(0, np.cumsum(self._import_ids != NO_IMPORT))

    def get_import_ids(self, row_ids: np.ndarray) -> np.ndarray:
        """Return the import id for each of `row_ids`, or `NO_IMPORT`."""
        if len(row_ids):
            first, last = self._find_intervals(np.array([row_ids.min(), row_ids.max()]))
            if first == last:  # Usual for a log, and a fifth of the time of reading it.
                return np.full(len(row_ids), self._import_ids[first])
        import_ids: np.ndarray = self._import_ids[self._find_intervals(row_ids)]
        return import_ids

    def covers_range(self, first_row: int, last_row: int) -> bool:
        """Return whether one import contains every row id from `first_row` through `last_row`."""
        first, last = self._find_intervals(np.array([first_row, last_row]))
        return bool(first == last and self._import_ids[first] != NO_IMPORT)

    def filter_partitions(self, partitions: Sequence[Partition]) -> list[Partition]:
        """Return the `partitions` whose range of row ids overlaps an indexed row."""
        return list(compress(partitions, self.get_overlap_mask(get_row_extents(partitions))))

    def get_overlap_mask(self, ranges: np.ndarray) -> np.ndarray:
        """Return whether each inclusive (first, last) pair in `ranges` overlaps an indexed row."""
        first, last = self._find_intervals(ranges).T
        mask: np.ndarray = self._cumulative_counts[last + 1] > self._cumulative_counts[first]
        return mask

    def _find_intervals(self, row_ids: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._edges, row_ids, "right") - 1
