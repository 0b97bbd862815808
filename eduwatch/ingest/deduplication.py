"""Find the rows of a batch that are already stored, by comparing each day's rows as multisets."""

from collections import defaultdict
from collections.abc import Iterator, KeysView, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eduwatch.ingest.batch import ImportBatch
from eduwatch.source_data import column_formats
from eduwatch.source_data.identifiers import to_storage_name
from eduwatch.source_data.repository import SourceView
from eduwatch.source_data.row_versions import NO_IMPORT, RowVersionIndex, select_latest_versions, to_ranges
from eduwatch.source_data.rows import SourceRows
from eduwatch.store.columns import DictionaryColumn, StoredRows, group_indices_by_key
from eduwatch.store.imports import ColumnFormat
from eduwatch.store.source_rows import NewPartition, Partition

_UNASSIGNED_ID = -1


class RowDeduplicator:
    """Iterates over the partitions to write for `batch`, a version of the file `version_of` in `view`.

    `retained_ranges` are the ids of stored rows that belong to the version although `batch` omits them.
    If they are given, row order is insignificant.
    """

    def __init__(
        self, view: SourceView, batch: ImportBatch, version_of: str, retained_ranges: np.ndarray | None = None
    ) -> None:
        self._view, self._batch = view, batch
        self._has_time = view.source.time is not None
        self.first_new_row = self.next_row = view.next_row
        self._ranges = [np.empty((0, 2), np.int64) if retained_ranges is None else retained_ranges]
        self._retained_rows = RowVersionIndex([(1, self._ranges[0])])
        self._partitions_by_day: dict[int, list[Partition]] = defaultdict(list)
        for partition in view.find_related_partitions(batch.placeholders):
            if not self._retained_rows.covers_range(partition.first_row, partition.last_row):
                self._partitions_by_day[partition.day_ordinal].append(partition)
        # An undated source is compared with its effective versions only, so the cost does not grow nightly.
        related_imports = [] if self._has_time else view.find_related_imports(batch.placeholders)
        self._versions = select_latest_versions(related_imports, view.source.complete)
        self._replaces_version = retained_ranges is None and any(
            view.source.complete or import_record.version_of == version_of for import_record in self._versions
        )

    @cached_property
    def _effective_rows(self) -> RowVersionIndex:
        return self._view.get_version_index(self._versions)

    @property
    def ranges(self) -> np.ndarray:
        """The inclusive ranges of the row ids of the whole batch. Valid once iteration has finished."""
        ranges = np.concatenate(self._ranges)
        ranges = ranges[np.argsort(ranges[:, 0])]
        is_boundary = np.ones(len(ranges) + 1, bool)
        is_boundary[1:-1] = ranges[1:, 0] > ranges[:-1, 1] + 1
        return np.column_stack([ranges[is_boundary[:-1], 0], ranges[is_boundary[1:], 1]])

    def __iter__(self) -> Iterator[NewPartition]:
        for day_ordinal, day_rows in _split_by_day(self._batch.rows):
            needs_rewrite = self._assign_stored_row_ids(day_rows, self._partitions_by_day[day_ordinal])
            if self._replaces_version:
                day_rows.row_ids[self._get_out_of_order_mask(day_rows)] = _UNASSIGNED_ID
            new_indices = np.flatnonzero(day_rows.row_ids == _UNASSIGNED_ID)
            needs_rewrite[new_indices] = False
            day_rows.row_ids[new_indices] = self.next_row + np.arange(len(new_indices))
            self.next_row += len(new_indices)
            self._ranges.append(to_ranges(day_rows.row_ids))
            if len(new_indices) == len(day_rows):
                yield NewPartition(day_ordinal, day_rows, False)
            elif len(write_indices := np.append(new_indices, np.flatnonzero(needs_rewrite))):
                write_indices = write_indices[np.argsort(day_rows.row_ids[write_indices])]
                yield NewPartition(day_ordinal, day_rows[write_indices].compact(), bool(needs_rewrite.any()))

    def _assign_stored_row_ids(self, incoming: StoredRows, partitions: Sequence[Partition]) -> np.ndarray:
        """Set the ids of the `incoming` rows that `partitions` already contain.

        Return a mask of the rows that must be rewritten, as they are when they have additional columns.
        """
        needs_rewrite = np.zeros(len(incoming), bool)
        key_cache: dict[object, pa.Array] = {}
        for partition in self._rank_partitions(partitions):
            if not len(unmatched := np.flatnonzero(incoming.row_ids == _UNASSIGNED_ID)):
                break
            formats = self._view.get_column_formats(self._view.imports_by_id[partition.import_id])
            shared_columns = tuple(
                name for name in incoming.columns if name in formats and not self._is_time_column(name)
            )
            stored = self._read_unmatched_rows(partition, shared_columns, incoming.row_ids)
            if len(unmatched) == len(incoming) and _are_rows_identical(incoming, stored):
                matched, row_ids = unmatched, stored.row_ids
            else:
                cache_key = (shared_columns, self._select_numeric_columns(shared_columns, formats))
                if cache_key not in key_cache:
                    key_cache[cache_key] = _build_row_keys(incoming, *cache_key, self._batch.column_formats)
                incoming_indices, stored_indices = _pair_equal_keys(
                    key_cache[cache_key].take(unmatched), _build_row_keys(stored, *cache_key, formats)
                )
                matched, row_ids = unmatched[incoming_indices], stored.row_ids[stored_indices]
            incoming.row_ids[matched] = row_ids
            needs_rewrite[matched] = not incoming.columns.keys() <= formats.keys()
            for later in partitions:
                if later.restates and later.import_id > partition.import_id:
                    needs_rewrite[matched] |= np.isin(row_ids, self._view.read_partition(later, ()).row_ids)
        return needs_rewrite

    def _get_out_of_order_mask(self, rows: StoredRows) -> np.ndarray:
        """Return a mask of the `rows` whose id is below that of an earlier row of the same student.

        In an undated source the later line supersedes the earlier (a resit), so ids must ascend.
        """
        row_ids = pd.Series(np.where(rows.row_ids == _UNASSIGNED_ID, self.next_row, rows.row_ids))
        student_codes = self._view.identity.extract_identifiers(rows.columns).codes
        return (row_ids < row_ids.groupby(student_codes).cummax()).to_numpy()

    def _rank_partitions(self, partitions: Sequence[Partition]) -> list[Partition]:
        """Return the comparable `partitions`: most shared columns first, then oldest, for stable row ids."""
        column_names = self._batch.column_formats.keys()

        def get_columns(partition: Partition) -> KeysView[str]:
            return self._view.imports_by_id[partition.import_id].column_formats.keys()

        # Two courses' gradebooks share their students' ids, and nothing else.
        if not self._has_time or self._view.source.unpivot:
            partitions = [partition for partition in partitions if get_columns(partition) <= column_names]
        if partitions and not self._has_time:
            partitions = self._effective_rows.filter_partitions(partitions)
        return sorted(partitions, key=lambda each: (-len(get_columns(each) & column_names), each.import_id))

    def _read_unmatched_rows(
        self, partition: Partition, column_names: Sequence[str], matched_row_ids: np.ndarray
    ) -> StoredRows:
        stored = self._view.read_partition(partition, column_names)
        is_unmatched = ~np.isin(stored.row_ids, matched_row_ids[matched_row_ids != _UNASSIGNED_ID])
        if len(self._ranges[0]):
            is_unmatched &= self._retained_rows.get_import_ids(stored.row_ids) == NO_IMPORT
        if not self._has_time:
            is_unmatched &= self._effective_rows.get_import_ids(stored.row_ids) > 0
        return stored if is_unmatched.all() else stored[is_unmatched]

    def _is_time_column(self, name: str) -> bool:
        return name == to_storage_name(self._view.source.time or "")

    def _select_numeric_columns(
        self, column_names: Sequence[str], stored_formats: Mapping[str, ColumnFormat]
    ) -> tuple[str, ...]:
        """Return the `column_names` to compare by numeric value: no ids, and none in an undated source."""
        incoming_formats, id_columns = self._batch.column_formats, self._view.identity.columns
        numeric_columns = (
            name
            for name in column_names
            if incoming_formats[name].kind == stored_formats[name].kind == "number"
        )
        return tuple(name for name in numeric_columns if self._has_time and name not in id_columns)


def _build_row_keys(
    rows: StoredRows,
    column_names: Sequence[str],
    numeric_columns: Sequence[str],
    formats: Mapping[str, ColumnFormat],
) -> pa.Array:
    """Serialize the time and `column_names` of each of `rows` as one string."""
    cells = [pa.array(rows.seconds).cast(pa.large_string())]
    for name in column_names:
        column = rows.columns[name]
        texts = (
            column_formats.canonicalize_numbers(column, formats[name])
            if name in numeric_columns
            else column.dictionary
        )
        cells.append(texts.fill_null("").take(column.codes))
    return pc.binary_join_element_wise(*cells, pa.scalar("\0", pa.large_string()))


def _split_by_day(rows: SourceRows) -> Iterator[tuple[int, StoredRows]]:
    for day_ordinal, indices in group_indices_by_key(rows.day_ordinals):
        day_rows = rows[
            slice(indices[0], indices[-1] + 1) if indices[-1] - indices[0] == len(indices) - 1 else indices
        ]
        yield (
            day_ordinal,
            StoredRows(np.full(len(indices), _UNASSIGNED_ID), day_rows.seconds, day_rows.columns).compact(),
        )


def _are_rows_identical(incoming: StoredRows, stored: StoredRows) -> bool:
    """Return whether `incoming` equals `stored`: the fast path for most days of a cumulative export."""
    return np.array_equal(incoming.seconds, stored.seconds) and all(
        np.array_equal(incoming.columns[name].codes, column.codes)
        and incoming.columns[name].dictionary.equals(column.dictionary)
        for name, column in stored.columns.items()
    )


def _pair_equal_keys(incoming: pa.Array, stored: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices that pair the nth occurrence of a key in `incoming` with its nth in `stored`."""
    combined = DictionaryColumn.from_values(pa.concat_arrays([incoming, stored]))
    sides = np.split(combined.codes, [len(incoming)])
    counts = [np.bincount(codes, minlength=len(combined.dictionary)) for codes in sides]
    pair_counts = np.minimum(*counts)
    indices = []
    for codes, count in zip(sides, counts, strict=True):
        order = np.argsort(codes, kind="stable")
        occurrences = np.arange(len(codes)) - (count.cumsum() - count)[codes[order]]
        indices.append(order[occurrences < pair_counts[codes[order]]])
    return indices[0], indices[1]
