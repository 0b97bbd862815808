"""Resolve identifiers to student ids. Alternate ids (cards, addresses) can be shared or reassigned."""

from collections.abc import Callable
from datetime import date
from functools import cache, cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eduwatch.config.roster import ROSTER
from eduwatch.source_data.identifiers import (
    STUDENT_COLUMN,
    extract_alternate_ids,
    split_match_columns,
    to_storage_name,
)
from eduwatch.source_data.repository import SourceRepository
from eduwatch.source_data.roster import RosterHistory
from eduwatch.source_data.rows import SourceRows, split_timestamps
from eduwatch.store.columns import DictionaryColumn

_Fold = Callable[["pd.Series[str]"], "pd.Series[str]"]


class AlternateIdIndex:
    """Maps the values of the roster column `matches` to students, from the roster versions up to `as_of`."""

    def __init__(
        self, repository: SourceRepository, rosters: RosterHistory, matches: str, as_of: date
    ) -> None:
        self._roster_view, self._effective_date = (
            repository[ROSTER],
            rosters.versions.get_effective_date(as_of),
        )
        self._versions = [
            import_record
            for import_record in rosters.versions.imports
            if import_record.day <= self._effective_date
        ]
        roster = repository.settings.roster
        column_names = [
            *split_match_columns(matches),
            *(to_storage_name(column) for join in roster.join for column in join.roster_columns),
        ]
        term_columns = [
            to_storage_name(column) for column in (roster.starts, roster.ends, roster.left) if column
        ]
        rows, row_ids = self._roster_view.read_partitions(
            self._roster_view.get_version_index(self._versions),
            self._roster_view.get_partitions(),
            [*column_names, *term_columns],
        )
        rows = rosters.lookups.join(rows, as_of, [*column_names, *term_columns])
        assignments = {
            "alternate_id": extract_alternate_ids(rows.columns, matches).to_series(),
            "student": self._roster_view.identity.extract_identifiers(rows.columns).to_series(),
            "row_id": row_ids,
        }
        for key, column, default in (
            ("starts", roster.starts, 0),
            ("ends", roster.ends, np.inf),
            ("left", roster.left, np.inf),
        ):
            day_ordinals = (
                split_timestamps(rosters.parser.read_times(rows, column))[0]
                if column
                else np.zeros(len(rows))
            )
            assignments[key] = np.where(day_ordinals, day_ordinals, default)
        self.assignments = pd.DataFrame(assignments).dropna()
        pairs = self.assignments.drop_duplicates(["alternate_id", "student"])
        self.sole_owners = pairs.drop_duplicates("alternate_id", keep=False)
        self._shared_assignments = self.assignments[
            ~self.assignments.alternate_id.isin(self.sole_owners.alternate_id)
        ]
        self._sole_students = DictionaryColumn.from_values(self.sole_owners.student)
        self.get_alternate_ids = cache(lambda student: pairs.alternate_id[pairs.student == student].tolist())

    @property
    def is_personal(self) -> bool:
        """Whether the column identifies individuals (a card), not groups (a class): over 90% own a value."""
        return self.sole_owners.student.nunique() > 0.9 * self.assignments.student.nunique()

    def resolve_students(self, alternate_ids: DictionaryColumn, day_ordinals: np.ndarray) -> DictionaryColumn:
        """Return the owner of each of `alternate_ids` on `day_ordinals`, or null if not unique."""
        students = self._sole_students.take_or_null(alternate_ids.find_indices(self.sole_owners.alternate_id))
        indices = np.flatnonzero(alternate_ids.find_indices(self._shared_assignments.alternate_id) >= 0)
        if not len(indices):
            return students
        events = pd.DataFrame(
            {"alternate_id": alternate_ids[indices].to_series(), "day": day_ordinals[indices]}
        )
        resolved = events.merge(self._resolve_shared_ids(events.drop_duplicates()), how="left").student
        order = np.arange(len(day_ordinals))
        order[indices] = len(day_ordinals) + np.arange(len(indices))
        return DictionaryColumn.concat([students, DictionaryColumn.from_values(resolved.astype("str"))])[
            order
        ]

    def find_ambiguous_students(self, as_of: date) -> list[str]:
        """Return the students whose every alternate id resolves to nobody on `as_of`, as for namesakes."""
        shared = self._shared_assignments.drop_duplicates(["alternate_id", "student"])
        owners = self.resolve_students(
            DictionaryColumn.from_values(shared.alternate_id), np.full(len(shared), as_of.toordinal())
        )
        is_resolved = ~owners.is_null()
        return sorted(
            {*shared.student[~is_resolved]} - {*shared.student[is_resolved], *self.sole_owners.student}
        )

    def get_student_mask(self, student: str, alternate_ids: DictionaryColumn, day_ordinal: int) -> np.ndarray:
        """Return a mask of the `alternate_ids` that belong to `student` on `day_ordinal`."""
        mask = alternate_ids.find_indices(self.get_alternate_ids(student)) >= 0
        if mask.any() and len(self._shared_assignments):
            indices = np.flatnonzero(mask)
            mask[indices] = self.resolve_students(
                alternate_ids[indices], np.full(len(indices), day_ordinal)
            ).equals(student)
        return mask

    def _resolve_shared_ids(self, events: pd.DataFrame) -> pd.DataFrame:
        """Resolve `events` by the roster that is effective on each one's date, or else by the latest."""
        version_ordinals = np.unique([import_record.day.toordinal() for import_record in self._versions])
        effective_ordinals = version_ordinals[
            (np.searchsorted(version_ordinals, events.day, "right") - 1).clip(0)
        ]
        owners = [
            self._find_unique_owners(events[effective_ordinals == ordinal], date.fromordinal(ordinal))
            for ordinal in np.unique(effective_ordinals)
        ]
        return pd.concat([*owners, self._find_unique_owners(events, self._effective_date)]).drop_duplicates(
            ["alternate_id", "day"]
        )

    def _find_unique_owners(self, events: pd.DataFrame, as_of: date) -> pd.DataFrame:
        """Return the `events` that have one owner in the roster of `as_of`, or else one owner in term."""
        import_ids = self._roster_view.get_version_index(
            self._roster_view.get_effective_imports(as_of)
        ).get_import_ids(self._shared_assignments.row_id.to_numpy())
        candidates = events.merge(self._shared_assignments[import_ids > 0])
        in_term = candidates[
            candidates.day.between(candidates.starts, candidates.ends) & (candidates.day < candidates.left)
        ]
        candidate_sets = (
            frame[["alternate_id", "day", "student"]].drop_duplicates() for frame in (candidates, in_term)
        )
        return pd.concat(
            frame.drop_duplicates(["alternate_id", "day"], keep=False) for frame in candidate_sets
        )


class StudentResolver:
    """Resolves the identifiers in a source's rows to the student ids in `rosters`."""

    def __init__(self, repository: SourceRepository, rosters: RosterHistory) -> None:
        self._repository, self._rosters = repository, rosters
        self._index_cache: dict[tuple[str, tuple[int, ...]], AlternateIdIndex] = {}
        self._spelling_cache: dict[tuple[int, ...], _SpellingIndex] = {}

    def get_alternate_id_index(self, matches: str, as_of: date) -> AlternateIdIndex:
        """Return the cached index of the roster column `matches` as of `as_of`."""
        key = (matches, self._rosters.get_version_key(as_of))
        if key not in self._index_cache:
            self._index_cache[key] = AlternateIdIndex(self._repository, self._rosters, matches, as_of)
        return self._index_cache[key]

    def get_ambiguous_mask(self, source: str, students: DictionaryColumn, as_of: date) -> np.ndarray:
        """Return a mask of the `students` to whom no row of `source` can be attributed on `as_of`."""
        matches = self._repository[source].identity.matches
        if not matches:
            return np.zeros(len(students.codes), bool)
        ambiguous = self.get_alternate_id_index(matches, as_of).find_ambiguous_students(as_of)
        return students.find_indices(ambiguous) >= 0

    def resolve_students(self, source: str, rows: SourceRows, as_of: date) -> DictionaryColumn:
        """Return the student id of each of `rows` of `source`, using the roster as of `as_of`."""
        if matches := self._repository[source].identity.matches:
            return self.get_alternate_id_index(matches, as_of).resolve_students(
                rows.columns[STUDENT_COLUMN], rows.day_ordinals
            )
        return self.normalize_ids(rows.columns[STUDENT_COLUMN], as_of)

    def normalize_ids(self, ids: DictionaryColumn, as_of: date) -> DictionaryColumn:
        """Convert `ids` to their spelling in the roster of `as_of`, where the match is unambiguous.

        An id may differ in letter case or, failing that, also in leading zeros or a final `.0`.
        """
        version_key = self._rosters.get_version_key(as_of)
        if version_key not in self._spelling_cache:
            roster_ids = self._rosters.get_enrolments(as_of).student.compact().get_distinct_values()
            self._spelling_cache[version_key] = _SpellingIndex(roster_ids)
        return self._spelling_cache[version_key].respell(ids)


class _SpellingIndex:
    """Finds the one of `roster_ids` that another spelling of an id stands for."""

    def __init__(self, roster_ids: "pd.Series[str]") -> None:
        self._roster_ids = roster_ids
        self._exact_ids = pa.array(roster_ids, pa.large_string())

    @cached_property
    def _lookups(self) -> list[tuple[_Fold, "pd.Series[str]"]]:
        """Each way to fold an id, strictest first, with the roster ids by their unique folded form."""
        folds: list[_Fold] = [lambda texts: texts.str.lower(), _fold_number_format]
        lookups = [(fold, self._roster_ids.set_axis(fold(self._roster_ids))) for fold in folds]
        return [(fold, lookup[~lookup.index.duplicated(keep=False)]) for fold, lookup in lookups]

    def respell(self, ids: DictionaryColumn) -> DictionaryColumn:
        """Return `ids`, with each one that is not in the roster replaced by its only match, if any."""
        is_known = np.array(ids.dictionary.is_null())
        # Arrow hashes the second argument, and a source usually has fewer ids than all of the roster's terms.
        is_known[pc.index_in(self._exact_ids, ids.dictionary).drop_null().to_numpy()] = True
        if is_known.all():
            return ids
        texts = ids.get_distinct_values()
        unknown = texts[~is_known]
        matches = pd.Series(None, unknown.index, "str")
        for fold, lookup in self._lookups:
            matches = matches.fillna(lookup.reindex(fold(unknown)).set_axis(unknown.index))
        if matches.isna().all():
            return ids
        return ids.replace_dictionary(matches.reindex(texts.index).fillna(texts))


def _fold_number_format(ids: "pd.Series[str]") -> "pd.Series[str]":
    """Return `ids` in lower case, with numbers such as `01001` and `1001.0` reduced to `1001`."""
    return ids.str.lower().str.replace(r"^0*(\d+)(?:\.0+)?$", r"\1", regex=True)
