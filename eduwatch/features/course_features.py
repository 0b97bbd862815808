"""Features with `by = "course"`: their values per course, and the course that stands for each student."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from eduwatch.api.dataset import Concern
from eduwatch.conditions import Expression


@dataclass(frozen=True)
class CourseFeatures:
    """`frame` has a row per student and course. `students` and `courses` identify those rows.

    `students` holds row indices of the student-level frame, which has `student_count` rows. `concerns` has
    the direction of each column of `frame`.
    """

    frame: pd.DataFrame
    students: np.ndarray
    courses: np.ndarray
    student_count: int
    concerns: Mapping[str, Concern | None]

    def select_students(self, mask: np.ndarray) -> "CourseFeatures":
        """Keep the students in `mask`, renumbered."""
        is_kept = mask[self.students]
        return CourseFeatures(
            self.frame[is_kept].reset_index(drop=True),
            (mask.cumsum() - 1)[self.students[is_kept]],
            self.courses[is_kept],
            int(mask.sum()),
            self.concerns,
        )

    def find_worst_rows(self, name: str, preferred: np.ndarray | None = None) -> np.ndarray:
        """Return each student's row where `name` is most worrying, or -1. Rows in `preferred` come first."""
        risk = self.frame[name].to_numpy(float) * (1 if self.concerns[name] == "high" else -1)
        result = np.full(self.student_count, -1)
        for mask in [~np.isnan(risk), *([] if preferred is None else [preferred])]:
            indices = np.flatnonzero(mask)
            scores, highest = np.nan_to_num(risk[indices], nan=-np.inf), np.full(self.student_count, -np.inf)
            np.maximum.at(highest, self.students[indices], scores)
            indices = indices[scores == highest[self.students[indices]]]
            students, first_indices = np.unique(self.students[indices], return_index=True)
            result[students] = indices[first_indices]
        return result

    def reduce_to_students(self, name: str) -> np.ndarray:
        """Return each student's value of `name`: their most worrying, or their mean without a `concern`."""
        if self.concerns[name]:
            return self.take_values(name, self.find_worst_rows(name))
        return self.frame[name].groupby(self.students).mean().reindex(range(self.student_count)).to_numpy()

    def select_rows(
        self, names: Collection[str], condition: Expression | None, student_frame: pd.DataFrame
    ) -> dict[str, np.ndarray]:
        """Map those of `names` that are per course to the row that stands for each student, or -1.

        A `condition` on several of them reads one course, preferably one where it is true. It takes its other
        names from `student_frame`.
        """
        shared_names = [name for name in self.frame if condition and name in condition.names]
        selected = {name: self.find_worst_rows(name) for name in names if self.concerns.get(name)}
        if condition and len(shared_names) > 1 and condition.names <= set(student_frame):
            columns = (
                student_frame.iloc[self.students].reset_index(drop=True).assign(**self.frame[shared_names])
            )
            selected |= dict.fromkeys(
                shared_names, self.find_worst_rows(shared_names[0], condition.holds(columns))
            )
        return selected

    def take_values(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return `name` at `rows`, with NaN for -1."""
        return np.asarray(np.append(self.frame[name].to_numpy(float), np.nan)[rows])

    def take_courses(self, rows: np.ndarray) -> np.ndarray:
        """Return the course of each of `rows`, with None for -1."""
        return np.asarray(np.append(self.courses.astype(object), np.array([None]))[rows])

    def get_course_values(self, name: str, course: str) -> np.ndarray:
        """Return `name` for each student of `course`."""
        return np.asarray(self.frame[name].to_numpy(float)[self._rows_by_course[course]])

    @cached_property
    def _rows_by_course(self) -> Mapping[object, np.ndarray]:
        return {course: np.asarray(rows) for course, rows in self.frame.groupby(self.courses).indices.items()}
