"""Search and redact the cells of imported rows, identically in the store and in an incoming export."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from eduwatch.config.roster import ROSTER
from eduwatch.config.settings import Settings
from eduwatch.source_data.identifiers import Identity, get_all_sources, to_storage_name
from eduwatch.source_data.partition_batches import batch_partitions
from eduwatch.source_data.required_columns import get_required_columns
from eduwatch.source_data.unpivot import find_item_columns
from eduwatch.store import imports, source_rows
from eduwatch.store.columns import DictionaryColumn
from eduwatch.store.database import Store
from eduwatch.store.imports import ColumnFormat
from eduwatch.store.redactor import Redactor
from eduwatch.store.source_rows import Partition

StoredMatch = tuple[imports.ImportRecord, Partition, str, Mapping[str, str | None]]


class CellRedactor:
    """Applies `redactor` to the cells of the source `source_name`, whose rows name a student by `identity`.

    A value that equals an id by coincidence must not change a feature, so columns that identify or date a
    row are exempt, as are numeric columns that `settings` read. A match in another numeric column is blanked.
    """

    def __init__(self, redactor: Redactor, settings: Settings, source_name: str, identity: Identity) -> None:
        # Rows are deduplicated by their text, so a row must be redacted alike each time it is exported.
        self._redactor, self._identity = redactor.without_later_namesakes(), identity
        self._source = get_all_sources(settings).get(source_name)
        self._exempt_columns = set() if identity.pattern else set(identity.columns)
        self._read_columns: set[str] = set()
        if self._source:
            required_columns = get_required_columns(source_name, self._source, settings)
            self._read_columns = set(map(to_storage_name, required_columns.columns))
            self._exempt_columns |= {
                to_storage_name(column) for column, use in required_columns.value_columns if use == "time"
            }
            self._exempt_columns.add(to_storage_name(self._source.time or ""))
        if source_name.partition(":")[0] == ROSTER:
            roster = settings.roster
            self._exempt_columns |= set(map(to_storage_name, [*roster.key, *roster.name, *roster.counsellor]))
            self._exempt_columns |= {
                to_storage_name(column) for other in settings.sources.values() for column in other.matches
            }

    def select_columns(self, formats: Mapping[str, ColumnFormat]) -> list[str]:
        """Return the names in `formats` that are not exempt."""
        items = find_item_columns(formats, self._source, ()) if self._source and self._source.unpivot else {}
        return [
            name
            for name, column_format in formats.items()
            if name not in self._exempt_columns
            if column_format.kind != "number" or not (name in self._read_columns or name in items)
        ]

    def find_replacements(
        self, name: str, column: DictionaryColumn, column_format: ColumnFormat
    ) -> Mapping[str, str | None]:
        """Map each text of the column `name` that has a match to its replacement."""
        return self.adapt_replacements(name, self.search_columns([column]), column_format)

    def search_columns(self, columns: Iterable[DictionaryColumn]) -> dict[str, str]:
        """Map each text of `columns` that has a match to its redacted form."""
        texts = pa.chunked_array([column.dictionary for column in columns], pa.large_string()).unique()
        return self._redactor.find_replacements(texts.drop_null().to_pylist())

    def adapt_replacements(
        self, name: str, replacements: Mapping[str, str], column_format: ColumnFormat
    ) -> Mapping[str, str | None]:
        """Return the results of `search_columns`, `replacements`, as they apply to the column `name`."""
        if (pattern := self._identity.pattern) and name in self._identity.columns:
            return {
                old: new
                for old, new in replacements.items()
                if re.findall(pattern, old)[:1] == re.findall(pattern, new)[:1]
            }
        return dict.fromkeys(replacements) if column_format.kind == "number" else replacements

    def redact_placeholders(self, placeholders: Mapping[str, str]) -> dict[str, str]:
        """Redact the `placeholders` that were read from a file's name."""
        return {name: self._redactor.redact(text) for name, text in placeholders.items()}


def find_stored_matches(store: Store, settings: Settings, redactor: Redactor) -> Iterator[StoredMatch]:
    """Yield the import, partition, column name and replacements for each stored column that has a match."""
    import_records, sources = (
        {import_record.id: import_record for import_record in imports.list_imports(store)},
        get_all_sources(settings),
    )
    for source in dict.fromkeys(import_record.source for import_record in import_records.values()):
        partitions_by_identity: dict[Identity, list[Partition]] = defaultdict(list)
        configured = Identity.from_settings(source, sources[source], settings) if source in sources else None
        for partition in source_rows.list_partitions(store, source):
            record = import_records[partition.import_id]
            if configured and record.column_formats.keys() >= set(configured.columns):
                partitions_by_identity[configured].append(partition)
            else:
                partitions_by_identity[Identity.from_import(record)].append(partition)
        for identity, partitions in partitions_by_identity.items():
            cell_redactor = CellRedactor(redactor, settings, source, identity)
            for batch in batch_partitions(partitions):
                yield from _search_partitions(store, batch, import_records, cell_redactor)


def _search_partitions(
    store: Store,
    partitions: Sequence[Partition],
    import_records: Mapping[int, imports.ImportRecord],
    cell_redactor: CellRedactor,
) -> Iterator[StoredMatch]:
    columns: dict[tuple[Partition, str], DictionaryColumn] = {}
    for partition in partitions:
        names = cell_redactor.select_columns(import_records[partition.import_id].column_formats)
        rows = source_rows.read_partition(store, partition, names)
        columns |= {(partition, name): column for name, column in rows.columns.items()}
    matches = cell_redactor.search_columns(columns.values())
    for (partition, name), column in columns.items() if matches else ():
        record = import_records[partition.import_id]
        column_matches = {text: matches[text] for text in column.dictionary.to_pylist() if text in matches}
        if replacements := cell_redactor.adapt_replacements(
            name, column_matches, record.column_formats[name]
        ):
            yield record, partition, name, replacements


def redact_stored_cells(store: Store, settings: Settings, redactor: Redactor) -> Counter[str]:
    """Redact every stored row, and return the count of changed cells by source."""
    counts = Counter[str]()
    for import_record, partition, name, replacements in find_stored_matches(store, settings, redactor):
        counts[import_record.source] += source_rows.replace_cells(
            store, partition, import_record.column_formats, name, replacements
        )
    return counts
