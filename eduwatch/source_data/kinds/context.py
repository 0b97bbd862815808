"""The input of a kind's transform: rows assigned to enrolments, and the tables that they are joined to."""

from collections.abc import Callable, Mapping
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd

from eduwatch.config.sources import SourceSettings
from eduwatch.source_data.enrolments import Enrolments
from eduwatch.source_data.kinds.array_table import ArrayTable
from eduwatch.source_data.repository import SourceView
from eduwatch.source_data.rows import SourceRows
from eduwatch.store.columns import DictionaryColumn, Selection


class EnrolmentBatch(NamedTuple):
    """Source rows assigned to enrolments of distinct students.

    `group_indices` holds each row's index into `enrolment_indices`, or its length if the row is unassigned.
    """

    rows: SourceRows
    enrolment_indices: np.ndarray
    group_indices: np.ndarray

    @property
    def is_assigned(self) -> np.ndarray:
        return self.group_indices < len(self.enrolment_indices)

    def select_rows(self, selection: Selection) -> "EnrolmentBatch":
        """Return the batch with only the rows in `selection`."""
        return EnrolmentBatch(self.rows[selection], self.enrolment_indices, self.group_indices[selection])

    def with_columns(self, columns: Mapping[str, DictionaryColumn]) -> "EnrolmentBatch":
        """Return the batch with `columns` added to its rows, or replaced."""
        return self._replace(rows=self.rows.with_columns(columns))


class KindContext(NamedTuple):
    """The source `view` and the date `as_of`. `enrolments` has one entry per group of the batch."""

    view: SourceView
    enrolments: Enrolments
    as_of: date
    load_assignments: Callable[[], ArrayTable]
    load_courses: Callable[[], pd.DataFrame | None]

    @property
    def source(self) -> SourceSettings:
        return self.view.source
