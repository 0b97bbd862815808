"""Compute the features of one source for a set of enrolments on one date."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from eduwatch.checks.gaps import find_gaps
from eduwatch.config.features import FeatureSettings
from eduwatch.config.roster import ROSTER
from eduwatch.errors import Problem
from eduwatch.features import aggregates
from eduwatch.features.aggregates import NO_ROW
from eduwatch.features.course_groups import CourseGrouper, Grouping
from eduwatch.runner.aggregation import PluginAggregator
from eduwatch.source_data.calendar import Breaks, count_days_since, get_window_start
from eduwatch.source_data.enrolment_resolution import EnrolmentResolver
from eduwatch.source_data.enrolments import Enrolments
from eduwatch.source_data.identifiers import to_storage_name
from eduwatch.source_data.kinds.context import EnrolmentBatch
from eduwatch.source_data.rows import ColumnParser, SourceRows
from eduwatch.store.columns import DictionaryColumn
from eduwatch.store.source_rows import NO_DAY


@dataclass
class FeatureWindow:
    """The `rows` in the window of `feature`, with one group per enrolment, or per enrolment and course.

    Excluded rows belong to an extra last group, which is dropped from every result.
    """

    feature: FeatureSettings
    is_numeric: bool
    parser: ColumnParser
    rows: SourceRows
    group_indices: np.ndarray
    window_starts: np.ndarray
    window_end: date

    @property
    def group_count(self) -> int:
        return len(self.window_starts) + 1

    @cached_property
    def cells(self) -> DictionaryColumn:
        return self.rows.columns[to_storage_name(str(self.feature.column))]

    @cached_property
    def numbers(self) -> np.ndarray:
        return self.parser.read_numbers(self.rows, str(self.feature.column))

    @cached_property
    def matching_group_indices(self) -> np.ndarray:
        """`group_indices`, with rows that fail `where` or lack a value moved to the excluded group."""
        mask = self.parser.evaluate_condition(self.feature.where, self.rows) if self.feature.where else True
        if self.feature.column and self.is_numeric:
            mask = mask & ~np.isnan(self.numbers)
        elif self.feature.column and self.cells.dictionary.null_count:
            mask = mask & ~self.cells.is_null()
        return (
            self.group_indices
            if np.all(mask)
            else np.where(mask, self.group_indices, np.int32(self.group_count - 1))
        )

    def compute_values(self, breaks: Breaks, aggregator: PluginAggregator) -> np.ndarray:
        """Return the feature's value for each group. `days_since` skips `breaks`."""
        if self.feature.uses_plugin:
            return aggregator.apply(self.feature.aggregate, self._build_plugin_rows(), self.group_count - 1)
        group_indices, group_count = self.matching_group_indices, self.group_count
        match self.feature.aggregate:
            case "count":
                result = aggregates.count_by_group(group_indices, group_count)
            case "sum":
                result = aggregates.sum_by_group(group_indices, group_count, self.numbers)
            case "mean":
                result = aggregates.divide_or_nan(
                    aggregates.sum_by_group(group_indices, group_count, self.numbers),
                    aggregates.count_by_group(group_indices, group_count),
                )
            case "share":
                result = aggregates.divide_or_nan(
                    aggregates.count_by_group(group_indices, group_count),
                    aggregates.count_by_group(self.group_indices, group_count),
                )
            case "distinct":
                result = aggregates.count_distinct_by_group(group_indices, group_count, self.cells.codes)
            case "active_days":
                result = aggregates.count_distinct_by_group(
                    group_indices, group_count, self.rows.day_ordinals
                )
            case "days_since":
                last_ordinals = aggregates.max_by_group(
                    group_indices, group_count, self.rows.day_ordinals, NO_DAY
                )[:-1]
                return count_days_since(
                    np.maximum(last_ordinals, self.window_starts), self.window_end, breaks
                ).astype(float)
            case _:
                return self.take_selected(self.numbers if self.is_numeric else self.cells)
        return result[:-1]

    def _build_plugin_rows(self) -> pd.DataFrame:
        """Return the matching rows in time order, with a group index in place of each id."""
        indices = np.flatnonzero(self.matching_group_indices != self.group_count - 1)
        indices = indices[np.lexsort((self.rows.seconds[indices], self.rows.day_ordinals[indices]))]
        columns = {
            "student": self.matching_group_indices[indices].astype(np.int64),
            "day": self.rows.day_ordinals[indices].astype(np.int64) - self.window_end.toordinal(),
        }
        return pd.DataFrame(columns | ({"value": self.numbers[indices]} if self.feature.column else {}))

    @cached_property
    def selected_row_indices(self) -> np.ndarray:
        """The row of each group that is the `min` or `max`, or else the last. `NO_ROW` if there is none."""
        candidates = np.flatnonzero(self.matching_group_indices != self.group_count - 1)
        if self.feature.aggregate in ("min", "max"):
            values = self.numbers[candidates] * (-1 if self.feature.aggregate == "min" else 1)
            group_indices = self.matching_group_indices[candidates]
            candidates = candidates[
                values
                == aggregates.max_by_group(group_indices, self.group_count, values, -np.inf)[group_indices]
            ]
        return aggregates.find_last_rows(
            self.matching_group_indices, self.group_count, self.rows, candidates
        )[:-1]

    def take_selected(self, column: np.ndarray | DictionaryColumn) -> np.ndarray:
        """Return the value of `column` in each group's selected row, or NaN if there is none."""
        has_row = self.selected_row_indices != NO_ROW
        selected = column[self.selected_row_indices[has_row]]
        result = np.full(len(has_row), np.nan, object if isinstance(selected, DictionaryColumn) else float)
        result[has_row] = (
            selected.to_series().to_numpy() if isinstance(selected, DictionaryColumn) else selected
        )
        return result

    def get_import_ids(self) -> np.ndarray:
        """Return the distinct ids of the imports that the feature's values are computed from."""
        if self.feature.aggregate in ("min", "max", "last"):
            return np.unique(
                self.rows.import_ids[self.selected_row_indices[self.selected_row_indices != NO_ROW]]
            )
        group_indices = (
            self.group_indices if self.feature.aggregate == "share" else self.matching_group_indices
        )
        return np.unique(self.rows.import_ids[group_indices != self.group_count - 1])


class SourceFeatureCalculator:
    """Computes the features of `source` for `enrolments` on `as_of`.

    If the source can go stale, windows end on the date of its last row, and its features are missing while it
    has no rows. Its gaps are skipped like breaks.
    """

    def __init__(
        self,
        resolver: EnrolmentResolver,
        source: str,
        enrolments: Enrolments,
        as_of: date,
        course_grouper: CourseGrouper | None = None,
    ) -> None:
        self.course_grouper = course_grouper or CourseGrouper(resolver, enrolments, as_of)
        self._resolver, self._source, self._enrolments = resolver, source, enrolments
        self._settings = settings = resolver.settings
        last_date = (
            as_of
            if settings.get_stale_after(source) is None
            else resolver.repository[source].get_last_date(as_of)
        )
        self._as_of, self._window_end, self._has_no_rows = as_of, last_date or as_of, last_date is None
        self._has_time = source != ROSTER and settings.sources[source].time is not None
        self.feature_names = [name for name, feature in settings.features.items() if feature.source == source]
        self.shadow_errors: dict[str, Problem] = {}

    @cached_property
    def _breaks(self) -> Breaks:
        if not self._has_time or self._settings.get_stale_after(self._source) is None:
            return self._settings.breaks
        view, first_ordinal = self._resolver.repository[self._source], int(self._enrolments.starts.min())
        return [*self._settings.breaks, *find_gaps(view, first_ordinal, self._as_of)]

    def compute_values(self, aggregator: PluginAggregator) -> dict[str, pd.Series]:
        """Map each feature name to its values by subject key. Empty if there are no rows or enrolments.

        The error of a shadow feature goes to `shadow_errors`, so that it affects no other feature.
        """
        value_parts: dict[str, list[np.ndarray]] = defaultdict(list)
        key_parts: dict[str, list[np.ndarray]] = defaultdict(list)
        # A student who shares their only identifier has no rows, which is not the same as being inactive.
        is_ambiguous = self._resolver.student_resolver.get_ambiguous_mask(
            self._source, self._enrolments.student, self._as_of
        )
        for name, subject_keys, window in self.iter_windows(self.feature_names):
            try:
                values = window.compute_values(self._breaks, aggregator)
            except Problem as error:
                if not window.feature.shadow:
                    raise error.with_context(f"features.{name}: ") from None
                self.shadow_errors[name] = error.with_context(f"features.{name}: ")
                continue
            indices = self.course_grouper.decode_keys(subject_keys)[0] if window.feature.by else subject_keys
            value_parts[name].append(np.where(is_ambiguous[indices], np.nan, values))
            key_parts[name].append(subject_keys)
        return {
            name: pd.Series(np.concatenate(parts), np.concatenate(key_parts[name]))
            for name, parts in value_parts.items()
        }

    def get_source_row_value(self, name: str, column: str) -> pd.Series:
        """Return, by subject key, `column` of the row that the feature `name` selects."""
        parts = [
            pd.Series(window.take_selected(window.rows.columns[to_storage_name(column)]), keys, "str")
            for _, keys, window in self.iter_windows([name], [column])
        ]
        return pd.concat(parts) if parts else pd.Series(dtype="str")

    def iter_windows(
        self, feature_names: Sequence[str], extra_columns: Sequence[str] = ()
    ) -> Iterator[tuple[str, np.ndarray, FeatureWindow]]:
        """Yield the name, subject keys and window of each of `feature_names`, per enrolment batch.

        A subject key is an index into the enrolments or, for a feature with `by`, a key of `course_grouper`.
        `extra_columns` are loaded in addition to those that the features read.
        """
        if self._has_no_rows or not len(self._enrolments):
            return
        parser = self._resolver.get_parser(self._source)
        features = {name: self._settings.features[name] for name in feature_names}
        for batch in self._read_batches(feature_names, extra_columns):
            starts = self._enrolments.starts[batch.enrolment_indices]
            groupings: dict[str | None, Grouping] = {
                None: Grouping(batch.enrolment_indices, batch.group_indices, starts)
            }
            if any(feature.by for feature in features.values()):
                groupings["course"] = self.course_grouper.group_rows(batch, self._has_time)
            slices: dict[object, tuple[SourceRows, np.ndarray, np.ndarray, date]] = {}
            for name, feature in features.items():
                grouping, key = groupings[feature.by], (feature.by, feature.window, feature.offset)
                if key not in slices:
                    slices[key] = self._slice_window(batch.rows, grouping, feature)
                is_numeric = _is_numeric_feature(self._resolver, name)
                yield name, grouping.subject_keys, FeatureWindow(feature, is_numeric, parser, *slices[key])

    def _read_batches(
        self, feature_names: Sequence[str], extra_columns: Sequence[str]
    ) -> Iterable[EnrolmentBatch]:
        if self._source == ROSTER:
            all_indices = np.arange(len(self._enrolments), dtype=np.int32)
            return [EnrolmentBatch(self._enrolments.rows, all_indices, all_indices)]
        uses = [use for name in feature_names for use in self._settings.get_feature_uses(name)]
        columns = [*self._resolver.get_parser(self._source).get_columns_to_load(uses), *extra_columns]
        starts, features = self._enrolments.starts, [self._settings.features[name] for name in feature_names]
        first_ordinal = min(int(self._get_window_starts(feature, starts).min()) for feature in features)
        if any(feature.by for feature in features):  # A row before any window shows that a course is taken.
            first_ordinal = min(first_ordinal, int(starts.min()))
        return self._resolver.read_batches(
            self._source,
            self._enrolments,
            self._as_of,
            columns=columns,
            first_ordinal=first_ordinal,
            last_date=self._window_end,
        )

    def _get_window_end(self, feature: FeatureSettings) -> date:
        if not feature.offset:
            return self._window_end
        first_skipped_ordinal = get_window_start(self._window_end, feature.offset, self._breaks)
        return date.fromordinal(max(first_skipped_ordinal - 1, 1))

    def _get_window_starts(self, feature: FeatureSettings, starts: np.ndarray) -> np.ndarray:
        """Return the first ordinal of the window of `feature` for subjects that begin at `starts`."""
        if feature.window is None:
            return starts
        first_ordinal = get_window_start(self._get_window_end(feature), feature.window, self._breaks)
        return np.full(len(starts), first_ordinal, np.int32)

    def _get_first_ordinal(self) -> int:
        first_date = self._resolver.repository[self._source].get_first_date(self._window_end)
        return (first_date or self._window_end).toordinal()

    def _slice_window(
        self, rows: SourceRows, grouping: Grouping, feature: FeatureSettings
    ) -> tuple[SourceRows, np.ndarray, np.ndarray, date]:
        """Return the `rows` in the window of `feature`, their groups, each group's start, and the end."""
        group_indices, window_end = grouping.group_indices, self._get_window_end(feature)
        window_starts = self._get_window_starts(feature, grouping.starts)
        first_ordinal = int(window_starts.min(initial=window_end.toordinal() + 1))
        if self._has_time or feature.offset:
            day_slice = rows.get_day_slice(
                first_ordinal if self._has_time else NO_DAY, window_end.toordinal()
            )
            rows, group_indices = rows[day_slice], group_indices[day_slice]
        # Without a `window`, undated rows count even if they were imported before the student started.
        if (window_starts > first_ordinal).any() if self._has_time else feature.window is not None:
            is_before_window = rows.day_ordinals < np.append(window_starts, np.int32(NO_DAY))[group_indices]
            group_indices = np.where(is_before_window, np.int32(len(window_starts)), group_indices)
        if not window_starts.all():  # Without a `starts`, the window starts at the source's first row.
            window_starts = np.where(window_starts, window_starts, self._get_first_ordinal())
        return rows, group_indices, window_starts, window_end


def is_text_feature(resolver: EnrolmentResolver, name: str) -> bool:
    """Return whether the feature `name` has text values."""
    feature = resolver.settings.features[name]
    return (
        feature.source is not None and feature.aggregate == "last" and not _is_numeric_feature(resolver, name)
    )


def _is_numeric_feature(resolver: EnrolmentResolver, name: str) -> bool:
    feature, use = resolver.settings.features[name], resolver.settings.get_column_use(name)
    return resolver.get_parser(str(feature.source)).resolve_use(feature.column or "", use) == "number"
