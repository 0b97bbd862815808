"""What all of a viewer's students share: the latest cycle's dates and freezes, and the follow-ups."""

from collections.abc import Sequence
from datetime import date
from functools import cached_property
from typing import NamedTuple

from eduwatch.alerts.follow_ups import FollowUp, get_pending_follow_ups
from eduwatch.clock import get_today
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.errors import FaultKind
from eduwatch.features.freshness import get_last_dates
from eduwatch.source_data.repository import SourceRepository
from eduwatch.store import caseloads, cycle_ends, operator_state
from eduwatch.store.alert_search import VisibleAlert
from eduwatch.store.cycle_ends import FreezeCause
from eduwatch.store.database import Store
from eduwatch.web.authorization import Viewer


class DataDates(NamedTuple):
    """The date of the newest row that a cycle read, and the earlier date of each source that it froze."""

    newest: date
    lagging_sources: dict[str, date]


class Caseload:
    """Reads from `store` the students and alerts that `viewer` may access."""

    def __init__(self, store: Store, config: WorkspaceConfig, viewer: Viewer) -> None:
        self.store, self.viewer = store, viewer
        self.urgent_rules = {name for name, rule in config.rules.items() if rule.urgent}
        self.settings, self._cycle_end = config.settings, cycle_ends.get_latest_cycle_end(self.store)
        self._frozen = self._cycle_end.frozen if self._cycle_end else {}

    def get_data_dates(self) -> DataDates | None:
        """Return how recent the latest cycle's data was, or None if there is no cycle or no data."""
        if self._cycle_end is None:
            return None
        cycle = self._cycle_end.cycle
        last_dates = get_last_dates(
            SourceRepository(self.store, self.settings, cycle.last_import), cycle.as_of
        )
        if not last_dates:
            return None
        newest = max(last_dates.values())
        frozen = {
            fault.subject for fault in operator_state.get_faults(self.store) if fault.kind is FaultKind.SOURCE
        }
        return DataDates(
            newest,
            {
                name: last_date
                for name, last_date in last_dates.items()
                if name in frozen and last_date < newest
            },
        )

    @cached_property
    def follow_ups(self) -> dict[int, FollowUp]:
        """The pending follow-ups of the viewer's own students by student key, the earliest first."""
        student_keys = caseloads.list_student_keys(self.store, self.viewer.scope.caseloads)
        pending = get_pending_follow_ups(self.store, self.settings, student_keys)
        return dict(sorted(pending.items(), key=lambda item: item[1].due))

    def list_due_students(self) -> list[int]:
        """Return the keys of the students whose follow-up is due today or earlier."""
        today = get_today(self.settings)
        return [student_key for student_key, follow_up in self.follow_ups.items() if follow_up.due <= today]

    def get_status(self, alert: VisibleAlert) -> str:
        """Return the condition status of `alert`: "matched", "frozen" or "cleared"."""
        if alert.gone_since:
            return "cleared"
        frozen = alert.decision == "frozen" or (alert.cohort, alert.origin) in self._frozen
        return "frozen" if frozen else "matched"

    def get_freeze_causes(self, alert: VisibleAlert) -> Sequence[FreezeCause]:
        """Return the reasons why the latest cycle froze `alert`."""
        return self._frozen.get((alert.cohort, alert.origin), [])
