"""The result type of every data check."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum

from eduwatch.errors import Fault, FaultKind


class CheckName(StrEnum):
    """The name of a data check. It is stored in fault keys and acceptances."""

    FRESHNESS = "freshness"
    VOLUME = "volume"
    COVERAGE = "coverage"
    MATCH_RATE = "match-rate"
    VALUES = "values"
    SCALE = "scale"
    ROSTER = "roster"
    GAP = "gap"
    LEARNER = "learner"


@dataclass(frozen=True)
class Finding:
    """An anomaly that `check` found in `source`, which began on `since`.

    `description` and `fix` are mailed and logged, so they contain no cell text; `terminal_detail` may, and is
    only printed. `frozen_students` has the ids whose features from `source` are unknown, and `unknown_values`
    maps single features to such ids.
    """

    check: CheckName
    source: str
    since: date
    description: str
    fix: str
    frozen_students: frozenset[str] = frozenset()
    terminal_detail: str = ""
    unknown_values: Mapping[str, frozenset[str]] = field(default_factory=dict)
    freezes_model: bool = False

    @property
    def is_fault(self) -> bool:
        """Whether alerts are frozen while this finding stands. Any other finding is only reported, once."""
        return self.freezes_model or bool(self.frozen_students)

    @property
    def message(self) -> str:
        """The description, the number of frozen students and the fix."""
        if not self.frozen_students:
            return f"{self.description} {self.fix}"
        return (
            f"{self.description} Alerts that depend on it are frozen for {len(self.frozen_students):,}"
            f" students. {self.fix} If the data is right, use `run --accept`."
        )

    @property
    def key(self) -> str:
        """The identity of this finding across cycles."""
        return f"{self.check} {self.source} {self.since}"

    def to_fault(self) -> Fault:
        """Return the fault that stands while alerts are frozen."""
        return Fault(FaultKind.DATA, f"{self.check} {self.source}", self.message)
