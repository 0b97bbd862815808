"""Read a source's stored partitions, and select the rows that given imports contain."""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cache
from itertools import groupby
from operator import attrgetter

import numpy as np

from eduwatch.config.settings import Settings
from eduwatch.errors import Problem
from eduwatch.source_data import column_formats
from eduwatch.source_data.identifiers import (
    Identity,
    get_all_sources,
    get_time_settings_key,
    to_storage_name,
)
from eduwatch.source_data.row_versions import PlaceholderIndex, RowVersionIndex
from eduwatch.source_data.rows import SourceRows, find_latest_indices
from eduwatch.source_data.unpivot import (
    UNPIVOT_COLUMNS,
)
from eduwatch.store import imports, source_rows
from eduwatch.store.columns import DictionaryColumn, StoredRows
from eduwatch.store.database import Store
from eduwatch.store.imports import ColumnFormat, ImportRecord
from eduwatch.store.source_rows import NO_DAY, Partition

MAX_DAY_ORDINAL = date.max.toordinal()


class PartitionReader:
    """Reads the source `name` of `store` up to the sequence number `last_import`.

    `imports` excludes the imports in `undone_ids`; `imports_by_id` includes them.
    """

    def __init__(
        self, store: Store, settings: Settings, name: str, last_import: int, undone_ids: Collection[int]
    ) -> None:
        self.name = name
        self.source = get_all_sources(settings)[name]
        self.identity = Identity.from_settings(name, self.source, settings)
        self._store, self.timezone = store, settings.timezone
        self._time_settings_key = get_time_settings_key(self.source, self.timezone)
        self.imports_by_id: dict[int, ImportRecord] = {}
        self.imports: list[ImportRecord] = []
        self.column_kinds: dict[str, str] = {}
        self.undone_checksums: set[str] = set()
        self.next_row = 0  # The first row id that no import has used.
        self._undone_ids = undone_ids
        self._placeholder_index = PlaceholderIndex()
        for import_record in imports.list_imports(store, name):
            if import_record.id <= last_import:
                self._index_import(import_record)
        self._partitions: list[Partition] = []
        self._partitions_by_import: dict[int, list[Partition]] = defaultdict(list)
        partitions = source_rows.list_partitions(store, name)
        self._index_partitions(partition for partition in partitions if partition.import_id <= last_import)
        self._get_row_ranges: Callable[[int], np.ndarray] = cache(
            lambda import_id: imports.get_row_ranges(store, import_id)
        )
        self._version_indexes: dict[tuple[int, ...], RowVersionIndex] = {}

    def add_import(self, import_record: ImportRecord) -> None:
        """Include `import_record`, which was published after this reader was created."""
        self._index_import(import_record)
        self._index_partitions(source_rows.list_import_partitions(self._store, import_record.id))

    def _index_import(self, record: ImportRecord) -> None:
        self.imports_by_id[record.id] = record
        self.next_row = max(self.next_row, record.next_row)
        self._placeholder_index.add_import(record)
        if record.id in self._undone_ids:
            self.undone_checksums.add(record.digest)
        else:
            self.imports.append(record)
            self.column_kinds |= column_formats.merge_column_kinds(self.column_kinds, record.column_formats)

    def _index_partitions(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            self._partitions_by_import[partition.import_id].append(partition)
            if partition.time_settings_key == self._time_settings_key:
                insort(self._partitions, partition, key=attrgetter("day_ordinal"))

    def find_related_imports(self, placeholders: Mapping[str, str]) -> list[ImportRecord]:
        """Return the `imports` that have no other value for any of `placeholders`, such as the course."""
        records = self._placeholder_index.find_imports(placeholders)
        return [record for record in records if record.id not in self._undone_ids]

    def find_related_partitions(self, placeholders: Mapping[str, str]) -> list[Partition]:
        """Return the partitions of `find_related_imports` and of such undone imports, by import."""
        return [
            partition
            for record in self._placeholder_index.find_imports(placeholders)
            for partition in self._partitions_by_import.get(record.id, ())
            if partition.time_settings_key == self._time_settings_key
        ]

    def has_column(self, column: str) -> bool:
        """Return whether any import has `column`, or unpivoting adds it."""
        name = to_storage_name(column)
        return name in self.column_kinds or (bool(self.source.unpivot) and name in UNPIVOT_COLUMNS)

    def get_version_index(self, import_records: Iterable[ImportRecord]) -> RowVersionIndex:
        """Return the cached index of the rows that `import_records` contain."""
        import_ids = tuple(import_record.id for import_record in import_records)
        if import_ids not in self._version_indexes:
            self._version_indexes[import_ids] = RowVersionIndex(
                (import_id, self._get_row_ranges(import_id)) for import_id in import_ids
            )
        return self._version_indexes[import_ids]

    def get_partitions(
        self, first_ordinal: int = NO_DAY, last_ordinal: int = MAX_DAY_ORDINAL
    ) -> list[Partition]:
        """Return the partitions from `first_ordinal` through `last_ordinal` for the time settings."""
        if (
            self._partitions_by_import
            and not self._partitions
            and (not self.source.time or self.has_column(self.source.time))
        ):
            raise Problem(f"The time settings of {self.name} have changed; run `eduwatch import` first.")
        return [each for each in self._partitions if first_ordinal <= each.day_ordinal <= last_ordinal]

    def build_import_lookup(self, get_value: Callable[[ImportRecord], int]) -> np.ndarray:
        """Return an array, indexed by import id, of `get_value` applied to each import."""
        lookup = np.zeros(max(self.imports_by_id, default=0) + 1, np.int32)
        lookup[list(self.imports_by_id)] = [
            get_value(import_record) for import_record in self.imports_by_id.values()
        ]
        return lookup

    def read_partitions(
        self, version_index: RowVersionIndex, partitions: Sequence[Partition], column_names: Sequence[str]
    ) -> tuple[SourceRows, np.ndarray]:
        """Read `column_names` of the rows of `partitions` in `version_index`; return rows and row ids."""
        column_names = list(dict.fromkeys([*column_names, *self.identity.columns]))
        partitions = version_index.filter_partitions(partitions)
        parts = [self.read_partition(partition, column_names) for partition in partitions]
        lengths = [len(part) for part in parts]
        stored_rows = StoredRows.concat(parts, column_names)
        del parts
        day_ordinals = np.repeat(
            np.array([partition.day_ordinal for partition in partitions], np.int32), lengths
        )
        partition_import_ids = np.repeat(
            np.array([partition.import_id for partition in partitions], np.int32), lengths
        )
        import_ids = sorted({partition.import_id for partition in partitions})
        columns = {
            name: self._standardize_column(name, stored_rows.columns[name], partition_import_ids, import_ids)
            for name in column_names
        }
        rows = SourceRows(
            day_ordinals, stored_rows.seconds, version_index.get_import_ids(stored_rows.row_ids), columns
        )
        # A row that was rewritten with more columns is visible from the import that rewrote it.
        is_visible = partition_import_ids <= rows.import_ids
        for _, group in groupby(
            zip(partitions, np.cumsum(lengths), strict=True), lambda pair: pair[0].day_ordinal
        ):
            day_partitions = list(group)
            if any(partition.restates for partition, _ in day_partitions):
                start = day_partitions[0][1] - day_partitions[0][0].row_count
                indices = start + np.flatnonzero(is_visible[start : day_partitions[-1][1]])
                is_visible[np.delete(indices, find_latest_indices([stored_rows.row_ids[indices]]))] = False
        return (
            (rows, stored_rows.row_ids)
            if is_visible.all()
            else (rows[is_visible], stored_rows.row_ids[is_visible])
        )

    def get_column_formats(self, import_record: ImportRecord) -> Mapping[str, ColumnFormat]:
        """Return the column formats of `import_record`, with student columns also under current names."""
        renamed = self._get_renamed_columns(import_record)
        return {
            **import_record.column_formats,
            **{
                current_name: import_record.column_formats[stored_name]
                for current_name, stored_name in renamed.items()
            },
        }

    def read_partition(self, partition: Partition, column_names: Collection[str]) -> StoredRows:
        """Read those of `column_names` that `partition` has, following renamed student columns."""
        import_record = self.imports_by_id[partition.import_id]
        stored_names = {name: name for name in column_names if name in import_record.column_formats}
        stored_names |= {
            current_name: stored_name
            for current_name, stored_name in self._get_renamed_columns(import_record).items()
            if current_name in column_names
        }
        stored_rows = source_rows.read_partition(self._store, partition, set(stored_names.values()))
        return replace(
            stored_rows,
            columns={
                current_name: stored_rows.columns[stored_name]
                for current_name, stored_name in stored_names.items()
            },
        )

    def _get_renamed_columns(self, import_record: ImportRecord) -> dict[str, str]:
        """Map the current name of each student column to its name in `import_record`, if they differ."""
        if all(name in import_record.column_formats for name in self.identity.columns):
            return {}
        current, stored = self.identity, Identity.from_import(import_record)
        is_compatible = current.pattern == stored.pattern and current.matches == stored.matches
        return dict(zip(current.columns, stored.columns, strict=False)) if is_compatible else {}

    def _standardize_column(
        self, name: str, column: DictionaryColumn, partition_import_ids: np.ndarray, import_ids: Iterable[int]
    ) -> DictionaryColumn:
        """Normalize the numbers and dates in `column`, using the format of each row's own import.

        `import_ids` are the distinct values of `partition_import_ids`.
        """
        if name in self.identity.columns:
            return column
        decimal = self.source.decimal
        import_ids_by_format: dict[ColumnFormat, list[int]] = {}
        for import_id in import_ids:
            if column_format := self.imports_by_id[import_id].column_formats.get(name):
                day_first = None if self.source.time_format else column_format.day_first
                if (
                    column_format.decimal and "," in (column_format.decimal, decimal)
                ) or day_first is not None:
                    import_ids_by_format.setdefault(
                        ColumnFormat("", "text", column_format.decimal, day_first), []
                    ).append(import_id)
        for file_format, format_import_ids in import_ids_by_format.items():
            mask = np.isin(partition_import_ids, format_import_ids)
            combined = DictionaryColumn.concat(
                [
                    column,
                    column_formats.standardize_column(column[mask], file_format, self.timezone, decimal),
                ]
            )
            column = combined[np.where(mask, len(mask) + mask.cumsum() - 1, np.arange(len(mask)))]
        return column
