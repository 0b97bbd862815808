"""Group a source's rows by enrolment and course, for features with `by = "course"`."""

from datetime import date
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from eduwatch.source_data.enrolment_resolution import EnrolmentResolver
from eduwatch.source_data.enrolments import NO_END, Enrolments
from eduwatch.source_data.kinds.context import EnrolmentBatch
from eduwatch.source_data.rows import split_timestamps
from eduwatch.store.columns import DictionaryColumn

_COURSE_BITS = 28


class Grouping(NamedTuple):
    """One subject key and start ordinal per group, and each row's group: the group count if it has none."""

    subject_keys: np.ndarray
    group_indices: np.ndarray
    starts: np.ndarray


class CourseGrouper:
    """Gives each pair of one of `enrolments` and a course an integer key, which is equal in every source."""

    def __init__(self, resolver: EnrolmentResolver, enrolments: Enrolments, as_of: date) -> None:
        self._resolver, self._enrolments, self._as_of = resolver, enrolments, as_of
        self._course_ids: dict[str | None, int] = {None: 0}

    def group_rows(self, batch: EnrolmentBatch, has_time: bool) -> Grouping:
        """Group `batch` by the courses that each student takes, among those that have any row in it.

        Without an `enrolments` source, a student takes each course in which they have a row: since they
        started, if the source `has_time`.
        """
        starts, courses = self._enrolments.starts, batch.rows.columns["course"]
        group_indices, unassigned_index = batch.group_indices, len(batch.enrolment_indices)
        batch_starts = starts[batch.enrolment_indices]
        if has_time and batch.rows.day_ordinals.min(initial=NO_END) < batch_starts.max():
            is_early = batch.rows.day_ordinals < batch_starts.take(group_indices, mode="clip")
            group_indices = np.where(is_early, np.int32(unassigned_index), group_indices)
        code_count = max(len(courses.dictionary), 1)
        pairs, row_counts, row_order = _sort_into_runs(
            group_indices.astype(np.int64) * code_count + courses.codes
        )
        pair_groups, pair_codes = np.divmod(pairs, code_count)
        course_ids = self._get_course_ids(courses)[pair_codes]
        is_valid = (pair_groups != unassigned_index) & (course_ids > 0)
        pair_keys = (
            batch.enrolment_indices[pair_groups[is_valid]].astype(np.int64) << _COURSE_BITS
            | course_ids[is_valid]
        )
        if (taken := self._taken_courses) is None:
            keys = sort_distinct(pair_keys)
            group_starts = starts[keys >> _COURSE_BITS]
        else:
            taken_indices, taken_ids = np.divmod(taken.index.to_numpy(), 1 << _COURSE_BITS)
            taken = taken[
                np.isin(taken_ids, course_ids[is_valid]) & np.isin(taken_indices, batch.enrolment_indices)
            ]
            keys, group_starts = taken.index.to_numpy(), taken.to_numpy()
        indices = np.searchsorted(keys, pair_keys)
        group_by_pair = np.full(len(pairs), len(keys), np.int32)
        group_by_pair[is_valid] = np.where(np.append(keys, -1)[indices] == pair_keys, indices, len(keys))
        row_groups = np.empty(len(row_order), np.int32)
        row_groups[row_order] = group_by_pair.repeat(row_counts)
        return Grouping(keys, row_groups, group_starts)

    def decode_keys(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the enrolment index, course id and course name of each of `keys`."""
        enrolment_indices, course_ids = np.divmod(keys, 1 << _COURSE_BITS)
        return enrolment_indices, course_ids, np.array(list(self._course_ids), object)[course_ids]

    def _get_course_ids(self, courses: DictionaryColumn) -> np.ndarray:
        """Return the id of each entry in the dictionary of `courses`, assigning ids to new names."""
        ids = [
            self._course_ids.setdefault(name, len(self._course_ids))
            for name in courses.dictionary.to_pylist()
        ]
        return np.array(ids, np.int64)

    @cached_property
    def _taken_courses(self) -> pd.Series | None:
        """The start ordinal of each key in the `enrolments` sources, sorted by key. None without any."""
        if (courses := self._resolver.get_courses(self._enrolments, self._as_of)) is None:
            return None
        indices = courses.group.to_numpy(np.int64)
        names = DictionaryColumn.from_values(courses.course)
        keys = indices << _COURSE_BITS | self._get_course_ids(names)[names.codes]
        starts = np.maximum(split_timestamps(courses.starts.to_numpy())[0], self._enrolments.starts[indices])
        distinct_keys, row_counts, row_order = _sort_into_runs(keys)
        return pd.Series(
            np.minimum.reduceat(starts[row_order], row_counts.cumsum() - row_counts), distinct_keys
        )


def sort_distinct(keys: np.ndarray) -> np.ndarray:
    """Return the distinct `keys`, which are not negative, in order. `np.unique` hashes, and is slower."""
    keys = np.sort(keys)
    return np.asarray(keys[np.diff(keys, prepend=-1) != 0])


def _sort_into_runs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct `keys` in order, the count of each, and the indices that sort `keys`.

    `keys` are not negative. Sorting them with their indices in the low bits is several times as fast as
    `argsort` or a hash table.
    """
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits < 64:
        order = keys << index_bits
        order |= np.arange(len(keys))
        order.sort()
        sorted_keys = order >> index_bits
        order &= (1 << index_bits) - 1
    else:
        order = np.argsort(keys)
        sorted_keys = keys[order]
    run_starts = np.flatnonzero(np.append(len(keys) > 0, sorted_keys[1:] != sorted_keys[:-1]))
    return sorted_keys[run_starts], np.diff(run_starts, append=len(keys)), order
