"""Read stored source rows as of an import and a date. Features read rows only through this module."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property, partial
from itertools import compress

import numpy as np
import pandas as pd

from eduwatch.config.settings import Settings
from eduwatch.formatting import normalize_name
from eduwatch.source_data import column_formats
from eduwatch.source_data.file_names import get_session_labels, parse_date_stamp
from eduwatch.source_data.identifiers import (
    STUDENT_COLUMN,
    get_all_sources,
    is_lookup,
    join_columns,
    to_storage_name,
)
from eduwatch.source_data.partition_reader import PartitionReader
from eduwatch.source_data.range_cache import DateRangeCache
from eduwatch.source_data.row_versions import get_row_extents, select_latest_versions, select_stamped_versions
from eduwatch.source_data.rows import ColumnParser, SourceRows
from eduwatch.source_data.unpivot import (
    UNPIVOT_COLUMNS,
    Gradebook,
    find_item_columns,
    get_max_points_column,
    unpivot_gradebooks,
)
from eduwatch.store import imports
from eduwatch.store.columns import DictionaryColumn
from eduwatch.store.database import Store
from eduwatch.store.imports import ImportRecord
from eduwatch.store.source_rows import NO_DAY, Partition

FIRST_DAY = NO_DAY + 1
# The canonical columns by which rows are grouped, and joined to other sources.
_JOIN_KEYS = ("course", "section", "item")


class SourceRepository:
    """Maps each source name in `settings` to a `SourceView` of its rows in `store`.

    Imports after `last_import` are ignored; None includes all that exist now. `include_undone` also exposes
    undone imports, which erasure must search.
    """

    def __init__(
        self,
        store: Store,
        settings: Settings,
        last_import: int | None = None,
        *,
        include_undone: bool = False,
    ) -> None:
        self.store = store
        self.settings = settings
        self.last_import = imports.get_latest_sequence_number(store) if last_import is None else last_import
        self.undone_ids = set() if include_undone else imports.list_undone_ids(store, self.last_import)
        self.sources = get_all_sources(settings)
        self._views: dict[str, SourceView] = {}
        self._spellings: dict[str, str] = {}

    def unify_spellings(self, column: DictionaryColumn) -> DictionaryColumn:
        """Give texts of `column` that differ only in case or spacing one spelling, in every source."""
        texts = column.dictionary.to_pylist()
        spellings = [text and self._spellings.setdefault(normalize_name(text), text) for text in texts]
        return column if spellings == texts else column.replace_dictionary(spellings)

    def add_import(self, import_record: ImportRecord) -> None:
        """Advance to `import_record`, which must be its source's first import after `last_import`."""
        self[import_record.source].add_import(import_record)
        self.last_import = import_record.id

    def __getitem__(self, source: str) -> "SourceView":
        if source not in self._views:
            self._views[source] = SourceView(self, source)
        return self._views[source]


class SourceView(PartitionReader):
    """The rows of the source `name` in `repository`, as of any date."""

    def __init__(self, repository: SourceRepository, name: str) -> None:
        super().__init__(
            repository.store, repository.settings, name, repository.last_import, repository.undone_ids
        )
        self.pruned_before = imports.get_pruned_before(repository.store, name)
        self._unify_spellings = repository.unify_spellings
        self._range_cache = DateRangeCache()
        # The latest result of `unpivot_gradebooks`, after the import ids and partition count that it read.
        self._unpivoted: tuple[tuple[int, ...], SourceRows, np.ndarray] | None = None

    def add_import(self, import_record: ImportRecord) -> None:
        """Include `import_record`, and drop what was cached from the earlier imports."""
        super().add_import(import_record)
        self._range_cache = DateRangeCache()
        for name in ("parser", "_export_parser", "session_indices"):
            self.__dict__.pop(name, None)

    @cached_property
    def parser(self) -> ColumnParser:
        """The parser of rows that have the canonical columns of the source's kind."""
        canonical_columns = self.source.canonical_columns
        numeric_columns = self._export_parser.numeric - canonical_columns.keys()
        numeric_columns |= {column for column, use in canonical_columns.items() if use == "number"}
        return replace(self._export_parser, numeric=numeric_columns)

    @cached_property
    def _export_parser(self) -> ColumnParser:
        numeric_columns = column_formats.find_numeric_columns(self.column_kinds)
        numeric_columns |= {"value", "marked"} if self.source.unpivot else set()
        return ColumnParser(self.name, self.source, self.timezone, numeric_columns)

    @cached_property
    def session_indices(self) -> np.ndarray:
        """An index for the session that each import's file name denotes, indexed by import id."""
        labels = get_session_labels(self.source, (record.file for record in self.imports))
        indices = {label: index for index, label in enumerate(dict.fromkeys(labels.values()))}
        index_by_file = {file: indices[label] for file, label in labels.items()}
        return self.build_import_lookup(lambda record: index_by_file.get(record.file, 0))

    def get_where_mask(self, rows: SourceRows) -> np.ndarray:
        """Return a mask of the `rows`, which have the export's columns, that meet the source's `where`."""
        where = self.source.where
        return self._export_parser.evaluate_condition(where, rows) if where else np.ones(len(rows), bool)

    def apply_mapping(self, rows: SourceRows) -> SourceRows:
        """Return `rows` with each column that the source's kind maps also under its canonical name."""
        columns = {
            key: join_columns([rows.columns[to_storage_name(name)] for name in names], " ", "skip")
            for key, names in self.source.column_mapping.items()
        }
        join_keys = {key: self._unify_spellings(columns[key]) for key in _JOIN_KEYS if key in columns}
        return rows.with_columns(columns | join_keys)

    def get_effective_imports(
        self, as_of: date, *, backfill_first_version: bool = False
    ) -> list[ImportRecord]:
        """Return the imports whose rows are visible on `as_of`.

        With `backfill_first_version`, an undated source's first version also applies to earlier dates.
        """
        if self.source.time:
            return select_latest_versions(self.imports, True) if self.source.complete else self.imports
        is_snapshot = self.source.complete and self.source.kind_spec.is_reference
        if is_snapshot and any(parse_date_stamp(record.file) for record in self.imports):
            return select_stamped_versions(self.imports, as_of)
        if self.imports and (
            backfill_first_version or is_lookup(self.name) or self.source.kind_spec.is_reference
        ):
            as_of = max(as_of, min(import_record.day for import_record in self.imports))
        return select_latest_versions(self.imports, self.source.complete, as_of)

    def get_first_date(self, as_of: date) -> date | None:
        """Return the earliest date up to `as_of` that has a row, or None."""
        return next(self._iter_dates_with_rows(as_of, 1), None)

    def get_last_date(self, as_of: date) -> date | None:
        """Return the latest date up to `as_of` that has a row, or None."""
        return next(self._iter_dates_with_rows(as_of, -1), None)

    def list_day_ordinals(self, as_of: date) -> list[int]:
        """Return the ordinals of the dates up to `as_of` that have an effective partition, ascending."""
        version_index = self.get_version_index(self.get_effective_imports(as_of))
        partitions = version_index.filter_partitions(self.get_partitions(FIRST_DAY, as_of.toordinal()))
        return sorted({partition.day_ordinal for partition in partitions})

    def _iter_dates_with_rows(self, as_of: date, step: int) -> Iterator[date]:
        """Yield the dates up to `as_of` that have rows: ascending if `step` is 1, descending if -1."""
        import_records = self.get_effective_imports(as_of)
        if not self.source.time:
            yield from sorted(import_record.day for import_record in import_records)[::step]
        version_index = self.get_version_index(import_records)
        for partition in version_index.filter_partitions(self.get_partitions(FIRST_DAY, as_of.toordinal()))[
            ::step
        ]:
            if version_index.get_import_ids(self.read_partition(partition, ()).row_ids).any():
                yield date.fromordinal(partition.day_ordinal)

    def read_rows(
        self, columns: Iterable[str], first_ordinal: int, as_of: date, *, backfill_first_version: bool = False
    ) -> SourceRows:
        """Read `columns` of the rows with an identifier, from `first_ordinal` through `as_of`, by date.

        A source without `time` is returned whole, and each row has the date of its version.
        `backfill_first_version` is as in `get_effective_imports`.
        """
        column_names = sorted({to_storage_name(column) for column in columns})
        import_records, last_ordinal = (
            self.get_effective_imports(as_of, backfill_first_version=backfill_first_version),
            as_of.toordinal(),
        )
        if self.source.unpivot:
            rows = self._read_unpivoted_rows(import_records, column_names, last_ordinal)
        elif self.source.time:
            read_range = partial(self._read_date_range, import_records, column_names)
            rows = self._range_cache.get_rows(
                column_names, max(first_ordinal, FIRST_DAY), last_ordinal, read_range
            )
        else:
            rows, row_ids = self._read_sessions(import_records, self.get_partitions(), column_names)
            rows = self._select_identified_rows(rows[np.argsort(row_ids)])
        if self.source.time:
            return rows[rows.get_day_slice(first_ordinal, last_ordinal)]
        ordinal_by_import = self.build_import_lookup(
            lambda import_record: min(import_record.day, as_of).toordinal()
        )
        rows = SourceRows(ordinal_by_import[rows.import_ids], rows.seconds, rows.import_ids, rows.columns)
        return rows[np.argsort(rows.day_ordinals, kind="stable")]

    def _select_identified_rows(self, rows: SourceRows) -> SourceRows:
        identifiers = self.identity.extract_identifiers(rows.columns)
        rows = rows.with_columns({STUDENT_COLUMN: identifiers})
        return rows[~identifiers.is_null()] if identifiers.dictionary.null_count else rows

    def _read_date_range(
        self,
        import_records: Sequence[ImportRecord],
        column_names: Sequence[str],
        first_ordinal: int,
        last_ordinal: int,
    ) -> SourceRows:
        partitions = self.get_partitions(first_ordinal, last_ordinal)
        rows, _ = self._read_sessions(import_records, partitions, column_names)
        return self._select_identified_rows(rows)

    def _read_sessions(
        self,
        import_records: Sequence[ImportRecord],
        partitions: Sequence[Partition],
        column_names: Sequence[str],
    ) -> tuple[SourceRows, np.ndarray]:
        """Return the rows of `import_records` in `partitions`, and their ids, sorted by date.

        A row that the files of several sessions share is stored once, and returned once per session.
        """
        records_by_session = defaultdict(list)
        for record in import_records:
            records_by_session[self.session_indices[record.id]].append(record)
        if len(records_by_session) < 2:
            return self.read_partitions(self.get_version_index(import_records), partitions, column_names)
        row_extents = get_row_extents(partitions)
        parts = [
            self.read_partitions(
                index, list(compress(partitions, index.get_overlap_mask(row_extents))), column_names
            )
            for index in map(self.get_version_index, records_by_session.values())
        ]
        rows = SourceRows.concat([rows for rows, _ in parts], list(parts[0][0].columns))
        order = np.argsort(rows.day_ordinals, kind="stable")
        return rows[order], np.concatenate([row_ids for _, row_ids in parts])[order]

    def _read_unpivoted_rows(
        self, import_records: Sequence[ImportRecord], column_names: Sequence[str], last_ordinal: int
    ) -> SourceRows:
        """Read `import_records` through `last_ordinal` as one row per student and item, sorted by date."""
        version_index = self.get_version_index(import_records)
        partitions = version_index.filter_partitions(
            self.get_partitions(FIRST_DAY if self.source.time else NO_DAY, last_ordinal)
        )
        key = (*(record.id for record in import_records), len(partitions))
        if self._unpivoted is None or self._unpivoted[0] != key:
            gradebooks = list(self._read_gradebooks(import_records, partitions))
            self._unpivoted = key, *unpivot_gradebooks(gradebooks, self.identity, version_index)
        _, rows, row_ids = self._unpivoted
        if not (id_columns := [name for name in column_names if name not in UNPIVOT_COLUMNS]):
            return rows
        wide_rows, wide_ids = self.read_partitions(version_index, partitions, id_columns)
        indices = pd.Index(wide_ids).get_indexer(pd.Index(row_ids))
        return rows.with_columns({name: wide_rows.columns[name][indices].compact() for name in id_columns})

    def _read_gradebooks(
        self, import_records: Sequence[ImportRecord], partitions: Sequence[Partition]
    ) -> Iterator[Gradebook]:
        """Yield the student and item columns of each of `import_records`, whose rows are in `partitions`."""
        row_extents = get_row_extents(partitions)
        for record in import_records:
            items = find_item_columns(record.column_formats, self.source, record.placeholders)
            max_columns = record.column_formats.keys() & {
                get_max_points_column(item.header) for item in items.values()
            }
            version_index = self.get_version_index([record])
            indices = np.flatnonzero(version_index.get_overlap_mask(row_extents)).tolist()
            rows, row_ids = self.read_partitions(
                version_index, [partitions[index] for index in indices], [*items, *max_columns]
            )
            order = np.argsort(row_ids)
            yield Gradebook(rows[order], row_ids[order], items)
