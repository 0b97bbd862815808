"""Join the lookup sheets of `[[roster.join]]` to the roster."""

from collections.abc import Sequence
from datetime import date

from eduwatch.config.roster import JoinSettings
from eduwatch.source_data.identifiers import (
    fold_case,
    get_lookup_name,
    join_columns,
    to_storage_name,
)
from eduwatch.source_data.repository import SourceRepository
from eduwatch.source_data.roster_versions import RosterVersions
from eduwatch.source_data.rows import SourceRows
from eduwatch.store.columns import DictionaryColumn
from eduwatch.store.source_rows import NO_DAY


class RosterLookups:
    """The lookup sheets in `repository`, which add columns to the roster's `versions`."""

    def __init__(self, repository: SourceRepository, versions: RosterVersions) -> None:
        self._roster, self._versions = repository.settings.roster, versions
        self._lookups = [(join, repository[get_lookup_name(join)]) for join in self._roster.join]

    def has_column(self, column: str) -> bool:
        """Return whether a lookup sheet has `column`."""
        return any(lookup.has_column(column) for _, lookup in self._lookups)

    def get_import_ids(self, as_of: date) -> list[int]:
        """Return the ids of the lookup sheets' imports that are effective on `as_of`."""
        return [record.id for _, lookup in self._lookups for record in lookup.get_effective_imports(as_of)]

    def join(self, rows: SourceRows, as_of: date, column_names: Sequence[str]) -> SourceRows:
        """Add to `rows` those of `column_names` that only the lookup sheets have on `as_of`."""
        versions = self._versions.get_effective_imports(as_of)
        present_columns = {name for import_record in versions for name in import_record.column_formats}
        for join, lookup in self._lookups:
            added_columns = [
                name for name in column_names if name not in present_columns and lookup.has_column(name)
            ]
            rows = rows.with_columns(
                self._read_lookup_columns(
                    rows, join, lookup.read_rows([*added_columns, *join.on], NO_DAY, as_of), added_columns
                )
            )
            present_columns.update(added_columns)
        return rows

    def _read_lookup_columns(
        self, rows: SourceRows, join: JoinSettings, lookup_rows: SourceRows, column_names: Sequence[str]
    ) -> dict[str, DictionaryColumn]:
        """Return `column_names` of `lookup_rows`, aligned with the roster `rows` on `join.on`."""
        roster_keys, lookup_keys = (
            fold_case(join_columns([side.columns[to_storage_name(column)] for column in names], "\0"))
            for side, names in ((rows, join.roster_columns), (lookup_rows, join.on))
        )
        counsellor_columns = {to_storage_name(column) for column in self._roster.counsellor}
        columns = {}
        for name in column_names:
            cells = lookup_rows.columns[name].to_series().groupby(lookup_keys.to_series().to_numpy())
            # A class that is listed twice has two counsellors.
            by_key = (
                cells.agg(lambda texts: ";".join(texts.dropna()))
                if name in counsellor_columns
                else cells.last()
            )
            columns[name] = DictionaryColumn.from_values(by_key.astype("str")).take_or_null(
                roster_keys.find_indices(by_key.index.tolist())
            )
        return columns
