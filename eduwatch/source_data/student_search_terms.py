"""The ids, names and alternate ids by which text can refer to each student who was ever on the roster."""

from collections.abc import Iterable
from datetime import date
from functools import cached_property

import pandas as pd

from eduwatch.config.settings import Settings
from eduwatch.source_data.identifiers import (
    join_columns,
    normalize_id,
    to_storage_name,
)
from eduwatch.source_data.repository import SourceRepository
from eduwatch.source_data.roster import RosterHistory
from eduwatch.store.database import Store
from eduwatch.store.redactor import Redactor, Term, build_term_keys, parse_term
from eduwatch.store.students import ErasedKeys, build_caseless_key

MAX_LEADING_ZEROS = 6


class StudentTerms:
    """Reads every version of the roster in `store`, undone imports included, when first needed."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings

    @cached_property
    def _rosters(self) -> RosterHistory:
        return RosterHistory(SourceRepository(self._store, self._settings, include_undone=True))

    @cached_property
    def _roster_terms(self) -> pd.DataFrame:
        """Distinct rows of `student`, `name` and the roster columns that sources match on."""
        roster, roster_view = self._settings.roster, self._rosters.roster_view
        name_columns = list(map(to_storage_name, roster.name))
        alternates = [
            to_storage_name(column)
            for source_settings in self._settings.sources.values()
            for column in source_settings.matches
            if column not in roster.name
        ]
        lookup_columns = [to_storage_name(column) for join in roster.join for column in join.roster_columns]
        columns = [*name_columns, *alternates, *lookup_columns]
        rows, _ = roster_view.read_partitions(
            roster_view.get_version_index(self._rosters.versions.imports),
            roster_view.get_partitions(),
            columns,
        )
        rows = self._rosters.lookups.join(rows, date.max, columns)
        names = (
            join_columns([rows.columns[name] for name in name_columns], " ", "skip") if name_columns else None
        )
        frame = pd.DataFrame(
            {f"alternate {name}": rows.columns[name].to_series() for name in alternates}
            | {
                "student": roster_view.identity.extract_identifiers(rows.columns).to_series(),
                "name": names and names.to_series(),
            }
        )
        return frame.dropna(subset="student").drop_duplicates()

    @cached_property
    def roster_ids(self) -> set[str]:
        return set(self._roster_terms.student.tolist())

    def find_roster_spellings(self, student: str) -> set[str]:
        """Return `student`, and the ids under which a roster listed them with other leading zeros.

        Such an id is the same student's only with the same name, and unless the newest roster lists both.
        """
        roster_terms, newest_roster = self._roster_terms, self._rosters.get_enrolments(date.max)
        current_ids = set(newest_roster.student[newest_roster.listed].to_series().tolist())
        namesakes = roster_terms.student[
            roster_terms.name.isin(roster_terms.name[roster_terms.student == student].dropna())
        ]
        return {student} | {
            other
            for other in namesakes
            if normalize_id(other) == normalize_id(student) and not {other, student} <= current_ids
        }

    def build_keys(self, student: str) -> set[str]:
        """Return the `Redactor` keys of the terms that refer to `student` and to no other student."""
        other_terms = self.get_other_terms(student)
        own_rows = self._roster_terms[self._roster_terms.student.isin(self.find_roster_spellings(student))]
        texts = {student, student.lstrip("0"), *_list_texts(own_rows)}
        return {key for text in texts if parse_term(text) not in other_terms for key in build_term_keys(text)}

    def get_other_terms(self, student: str | None = None) -> set[Term]:
        """Return the terms of all students except `student`."""
        excluded_ids = self.find_roster_spellings(student) if student else set()
        return set(
            map(parse_term, _list_texts(self._roster_terms[~self._roster_terms.student.isin(excluded_ids)]))
        )


def create_erasure_redactor(store: Store, settings: Settings) -> Redactor:
    """Return a `Redactor` for all students erased from `store`."""
    return Redactor.for_erased_students(store, StudentTerms(store, settings).get_other_terms)


def _list_texts(roster_terms: pd.DataFrame) -> set[str]:
    """Return the cells of `roster_terms`, with each name also surname first and surname last."""
    texts = {text for _, column in roster_terms.items() for text in column.dropna().tolist()}
    for name in roster_terms.name.dropna().unique().tolist():
        name_parts = name.replace(",", " ").split()
        texts |= {" ".join(name_parts[index:] + name_parts[:index]) for index in range(1, len(name_parts))}
    return texts


def match_erased_spellings(store: Store, ids: Iterable[str | None]) -> list[bool]:
    """Return whether each of `ids` equals an erased id, ignoring letter case and leading zeros."""
    erased, unpadded_ids = ErasedKeys(store), [normalize_id(text or "") for text in ids]
    matches = (
        erased.contains(build_caseless_key(text and "0" * zero_count + text) for text in unpadded_ids)
        for zero_count in range(MAX_LEADING_ZEROS + 1)
    )
    return list(map(any, zip(*matches, strict=True)))
