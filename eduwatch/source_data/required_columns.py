"""The columns that the settings require of a source's files."""

from typing import NamedTuple

from eduwatch.conditions.type_checking import ColumnUse
from eduwatch.config.roster import ROSTER
from eduwatch.config.settings import Settings
from eduwatch.config.sources import SourceSettings
from eduwatch.source_data.identifiers import to_storage_name


class RequiredColumns(NamedTuple):
    """`key_columns` identify and date a row. `value_columns` are read, each with its type of use."""

    key_columns: list[str]
    value_columns: list[tuple[str, ColumnUse]]

    @property
    def columns(self) -> list[str]:
        """The distinct names of all required columns."""
        return list(dict.fromkeys([*self.key_columns, *(column for column, _ in self.value_columns)]))


def get_required_columns(name: str, source: SourceSettings, settings: Settings) -> RequiredColumns:
    """Return the columns that `settings` require of `source`, which is called `name`."""
    if name in settings.sources:
        feature_uses = [
            (column, use)
            for column, use in settings.get_source_uses(name)
            if to_storage_name(column) not in source.canonical_columns
        ]
        return RequiredColumns(
            [*source.student, *filter(None, [source.time]), *source.key],
            [*source.interpreted_uses, *feature_uses],
        )
    roster = settings.roster
    text_columns = [
        *roster.name,
        *roster.counsellor,
        *roster.protected,
        *roster.profile_columns,
        *(column for join in roster.join for column in join.roster_columns),
    ]
    text_columns += [column for other in settings.sources.values() for column in other.matches]
    value_columns: list[tuple[str, ColumnUse]] = [(column, "text") for column in text_columns]
    value_columns += [(column, "time") for column in (roster.starts, roster.ends, roster.left) if column]
    value_columns += roster.where.uses.items() if roster.where else ()
    return RequiredColumns(
        roster.key if name == ROSTER else source.student, [*value_columns, *settings.get_source_uses(ROSTER)]
    )
