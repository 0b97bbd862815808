"""The reviewers' search index, which covers every student who was ever on a roster."""

import threading

from eduwatch.clock import get_today
from eduwatch.source_data.repository import SourceRepository
from eduwatch.source_data.roster import RosterHistory
from eduwatch.store import audit_log, imports, students
from eduwatch.store.student_search import NamedStudent, StudentIndex
from eduwatch.workspace import Workspace


class RosterIndexCache:
    """Keeps the index between requests, because building it reads every version of the roster."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._version: object = None
        self._index = StudentIndex([])

    def get_index(self, workspace: Workspace) -> StudentIndex:
        """Return the index of `workspace`. An import, cycle, erasure or change of settings rebuilds it."""
        store, settings = workspace.store, workspace.settings
        version = (
            imports.get_latest_sequence_number(store),
            [audit_log.count_entries_after(store, kind, 0) for kind in ("cycle", "erasure")],
            settings.roster,
            get_today(settings),
        )
        with self._lock:
            if version != self._version:
                names = RosterHistory(SourceRepository(store, settings)).get_names_by_student(
                    get_today(settings)
                )
                self._index = StudentIndex(
                    NamedStudent(key, student_id, names.get(student_id, ""))
                    for student_id, key in students.get_student_keys(store).items()
                )
                self._version = version
            return self._index
