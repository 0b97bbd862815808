"""Access control, computed for each request from the settings and the caseloads."""

from functools import cached_property

from eduwatch.alerts.routing import resolve_recipients
from eduwatch.config.rules import REFERRAL_ORIGIN
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.store import caseloads, instructors
from eduwatch.store.alert_search import AccessScope, get_visible_alerts
from eduwatch.store.database import Store


class Viewer:
    """The permissions of the signed-in `address` under `config`."""

    def __init__(self, address: str, config: WorkspaceConfig) -> None:
        self.address, self._rules, self._settings = address, config.rules, config.settings

    @property
    def can_review(self) -> bool:
        """Whether the viewer is the operator or an auditor."""
        return self.address in (self._settings.operator, *self._settings.auditors)

    @property
    def is_manager(self) -> bool:
        return self.address in self._settings.managers

    def can_open(self, store: Store, path: str) -> bool:
        """Return whether the viewer has the role that `path` needs. Students' pages check `scope` instead."""
        if path.startswith("/review"):
            return self.can_review
        if path.startswith("/overview"):
            return self.is_manager or self.can_review
        return not path.startswith("/refer") or instructors.has_students(store, self.address)

    def find_home_endpoint(self, store: Store) -> str | None:
        """Return the endpoint of the viewer's first page, or None if they have no role."""
        if self.has_students(store):
            return "students.list_students"
        if self.is_manager:
            return "overview.show_overview"
        if self.can_review:
            return "review.show_health"
        return "referrals.show_form" if instructors.has_students(store, self.address) else None

    @cached_property
    def scope(self) -> AccessScope:
        """The caseloads, rules and inboxes that the viewer may access."""
        settings, rules = self._settings, self._rules.items()
        is_operator = self.address == settings.operator
        return AccessScope(
            caseloads=[
                owner for owner in (self.address, "", *settings.alerts.cover) if self._is_recipient_for(owner)
            ],
            rules=[name for name, rule in rules if any(map(self._is_recipient_for, rule.to))],
            escalating=[REFERRAL_ORIGIN, *(name for name, rule in rules if rule.urgent)]
            if is_operator
            else [],
            inboxes=[self.address, settings.alerts.resolve_delegate(self.address)],
        )

    def _is_recipient_for(self, owner: str) -> bool:
        """Return whether the viewer is `owner` ('' for the operator) or receives their mail."""
        return self.address in (
            owner or self._settings.operator,
            *resolve_recipients(self._settings, [owner]),
        )

    def has_students(self, store: Store) -> bool:
        """Return whether the viewer has a caseload in `store`, a rule's alerts or an escalation."""
        scope = self.scope
        has_caseload = any(caseloads.has_students(store, owner) for owner in scope.caseloads)
        has_urgent_rules = any(origin != REFERRAL_ORIGIN for origin in scope.escalating)
        return bool(has_caseload or scope.rules or has_urgent_rules or get_visible_alerts(store, scope))
