"""Group and order the students of a caseload for the list's tabs and for search."""

from eduwatch.store import alert_search
from eduwatch.store.student_search import StudentIndex
from eduwatch.web.caseload_context import Caseload
from eduwatch.web.student_status import StudentStatus, group_by_student

ALERT_TABS = ("new", "waiting", "answered", "eased")
TABS = (*ALERT_TABS, "follow-up", "all")


def group_by_tab(caseload: Caseload) -> dict[str, list[int]]:
    """Return the student keys of each tab but "all": by descending priority, or by follow-up date."""
    alerts = group_by_student(alert_search.get_visible_alerts(caseload.store, caseload.viewer.scope))
    statuses = (StudentStatus(caseload, student_key, each) for student_key, each in alerts.items())
    tabs: dict[str, list[int]] = {tab: [] for tab in ALERT_TABS}
    for status in sorted(statuses, key=StudentStatus.get_sort_key, reverse=True):
        tabs[status.tab].append(status.student_key)
    return tabs | {"follow-up": list(caseload.follow_ups)}


def index_students(caseload: Caseload) -> StudentIndex:
    """Return the index of every student whom the viewer of `caseload` may open."""
    return StudentIndex(alert_search.list_visible_students(caseload.store, caseload.viewer.scope))
