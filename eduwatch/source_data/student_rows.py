"""Find and delete one student's source rows, for data access requests and erasure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from eduwatch.config.settings import Settings
from eduwatch.source_data.identifiers import Identity, is_lookup, normalize_id
from eduwatch.source_data.identity_resolution import AlternateIdIndex, StudentResolver
from eduwatch.source_data.partition_batches import batch_partitions
from eduwatch.source_data.repository import SourceRepository
from eduwatch.source_data.roster import RosterHistory
from eduwatch.source_data.student_search_terms import StudentTerms, match_erased_spellings
from eduwatch.store import imports, source_rows
from eduwatch.store.columns import DictionaryColumn, StoredRows, group_indices_by_key
from eduwatch.store.database import Store
from eduwatch.store.imports import ImportRecord
from eduwatch.store.source_rows import Partition
from eduwatch.store.students import build_caseless_key, is_erased, list_student_ids, record_erased


class _PartitionMatch(NamedTuple):
    """The student's `row_ids` in one partition, and the erasure keys of their alternate ids there."""

    import_record: ImportRecord
    partition: Partition
    row_ids: np.ndarray
    erasure_keys: set[str]


def find_student_rows(store: Store, settings: Settings, student: str) -> dict[str, pd.DataFrame]:
    """Return the rows of `student` by source, with import and file, superseded and undone ones included."""
    by_import: dict[ImportRecord, list[StoredRows]] = {}
    for import_record, partition, row_ids, _ in _StudentRowSearch(store, settings, student).iter_matches():
        partition_rows = source_rows.read_partition(store, partition, import_record.column_formats)
        by_import.setdefault(import_record, []).append(
            partition_rows[np.isin(partition_rows.row_ids, row_ids)].compact()
        )
    frames: dict[str, list[pd.DataFrame]] = {}
    for import_record, parts in by_import.items():
        rows = StoredRows.concat(parts, import_record.column_formats)
        rows = rows[np.unique(rows.row_ids, return_index=True)[1]]
        cells = {
            import_record.column_formats[name].header: column.to_series()
            for name, column in rows.columns.items()
        }
        frame = pd.DataFrame({"_import": import_record.id, "_file": import_record.file, **cells})
        frames.setdefault(import_record.source, []).append(frame)
    return {source: pd.concat(parts, ignore_index=True) for source, parts in frames.items()}


def erase_student_rows(store: Store, settings: Settings, student: str) -> dict[str, int]:
    """Delete the rows of `student`, exclude them from future imports, and return the count by source."""
    deleted_row_ids: dict[str, set[int]] = {}
    with store.write_transaction():
        source_rows.discard_unfinished(store)
        search = _StudentRowSearch(store, settings, student)
        keys = {student, build_caseless_key(student), *search.iter_alternate_id_keys()}
        for import_record, partition, row_ids, erasure_keys in list(search.iter_matches()):
            source_rows.delete_rows(store, partition, import_record.column_formats, row_ids)
            deleted_row_ids.setdefault(import_record.source, set()).update(row_ids.tolist())
            keys |= erasure_keys
        record_erased(store, keys)
    return {source: len(row_ids) for source, row_ids in deleted_row_ids.items()}


def find_erased_ids(store: Store, settings: Settings) -> list[str]:
    """Return the ids that are recorded as erased but still have rows in `store`, roster ids first."""
    roster_ids = StudentTerms(store, settings).roster_ids
    roster_ids |= set(list_student_ids(store))
    other_ids: set[str] = set()
    import_records = {import_record.id: import_record for import_record in imports.list_imports(store)}
    for source in {import_record.source for import_record in import_records.values()}:
        for partition in source_rows.list_partitions(store, source):
            if not (identity := Identity.from_import(import_records[partition.import_id])).matches:
                columns = source_rows.read_partition(store, partition, identity.columns).columns
                other_ids.update(identity.extract_identifiers(columns).dictionary.drop_null().to_pylist())
    other_ids -= roster_ids
    return [
        *sorted(compress(roster_ids, is_erased(store, roster_ids))),
        *sorted(compress(other_ids, match_erased_spellings(store, other_ids))),
    ]


class _StudentRowSearch:
    """Finds the rows of `student`, also in undone imports and in sources removed from `settings`."""

    def __init__(self, store: Store, settings: Settings, student: str) -> None:
        self._store, self._student = store, student
        self._normalized_id = normalize_id(student)
        self._other_ids = StudentTerms(store, settings).roster_ids - {student}
        repository = SourceRepository(store, settings, include_undone=True)
        self._student_resolver = StudentResolver(repository, RosterHistory(repository))
        self._imports_by_id = {
            import_record.id: import_record for import_record in imports.list_imports(store)
        }
        self._identities = {name: [repository[name].identity] for name in repository.sources}
        for import_record in reversed(self._imports_by_id.values()):
            if (identity := Identity.from_import(import_record)) not in self._identities.setdefault(
                import_record.source, []
            ):
                self._identities[import_record.source].append(identity)
        for name in [name for name in self._identities if is_lookup(name)]:
            if (matches := self._identities[name][0].matches) and not self._get_alternate_id_index(
                matches
            ).is_personal:
                del self._identities[name]

    def iter_alternate_id_keys(self) -> Iterator[str]:
        """Yield the erasure keys of the alternate ids that only the student had, even if no row uses them."""
        for identity in set().union(*self._identities.values()):
            if identity.matches:
                sole_owners = self._get_alternate_id_index(identity.matches).sole_owners
                yield from map(
                    identity.get_erasure_key, sole_owners.alternate_id[sole_owners.student == self._student]
                )

    def iter_matches(self) -> Iterator[_PartitionMatch]:
        """Yield a match for each partition that has rows of the student."""
        for source, identities in self._identities.items():
            partitions_by_identity: dict[Identity, list[Partition]] = defaultdict(list)
            for partition in source_rows.list_partitions(self._store, source):
                columns = self._imports_by_id[partition.import_id].column_formats.keys()
                # Use the current identity, or else the latest one whose columns the file has.
                identity = next(candidate for candidate in identities if columns >= set(candidate.columns))
                partitions_by_identity[identity].append(partition)
            for identity, partitions in partitions_by_identity.items():
                for batch in batch_partitions(partitions):
                    yield from self._search_partitions(batch, identity)

    def _search_partitions(
        self, partitions: Sequence[Partition], identity: Identity
    ) -> Iterator[_PartitionMatch]:
        parts = [source_rows.read_partition(self._store, each, identity.columns) for each in partitions]
        rows = StoredRows.concat(parts, identity.columns)
        partition_indices = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        if identity.pattern and not identity.matches and len(identity.columns) == 1:
            mask = rows.columns[identity.columns[0]].contains(self._normalized_id)
            rows, partition_indices = rows[mask].compact(), partition_indices[mask]
        identifiers = identity.extract_identifiers(rows.columns)
        if identity.matches:
            alternate_ids = self._get_alternate_id_index(identity.matches).get_alternate_ids(self._student)
            candidates = np.flatnonzero(identifiers.find_indices(alternate_ids) >= 0)
        else:
            candidates = np.flatnonzero(
                self._match_id(self._student_resolver.normalize_ids(identifiers, date.max))
            )
        for index, group in group_indices_by_key(partition_indices[candidates]):
            indices = candidates[group]
            if match := self._build_match(
                partitions[index], identity, identifiers[indices], rows.row_ids[indices]
            ):
                yield match

    def _build_match(
        self, partition: Partition, identity: Identity, identifiers: DictionaryColumn, row_ids: np.ndarray
    ) -> _PartitionMatch | None:
        """Return the match of the rows `row_ids`, except those whose alternate id was then another's."""
        import_record, mask = self._imports_by_id[partition.import_id], np.ones(len(row_ids), bool)
        if identity.matches:
            day_ordinal = partition.day_ordinal or import_record.day.toordinal()
            mask = self._get_alternate_id_index(identity.matches).get_student_mask(
                self._student, identifiers, day_ordinal
            )
        if not mask.any():
            return None
        alternate_ids = identifiers[mask].compact().dictionary.to_pylist() if identity.matches else []
        keys = {
            identity.get_erasure_key(alternate_id, *day_ordinal)
            for alternate_id in alternate_ids
            for day_ordinal in ([], [partition.day_ordinal])
        }
        return _PartitionMatch(import_record, partition, row_ids[mask], keys)

    def _match_id(self, ids: DictionaryColumn) -> np.ndarray:
        """Return a mask of the `ids` that spell the student's id and are no other student's."""
        distinct = DictionaryColumn(np.arange(len(ids.dictionary)), ids.dictionary)
        spellings = [
            text
            for text in distinct[distinct.contains(self._normalized_id)].to_arrow().to_pylist()
            if normalize_id(text) == self._normalized_id and text not in self._other_ids
        ]
        return ids.find_indices(spellings) >= 0

    def _get_alternate_id_index(self, matches: str) -> AlternateIdIndex:
        return self._student_resolver.get_alternate_id_index(matches, date.max)
