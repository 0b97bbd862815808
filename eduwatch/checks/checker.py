"""Run the data checks. Findings depend only on stored rows and acceptances, so replays reproduce them."""

from contextlib import suppress
from datetime import date

from eduwatch.checks.context import CheckContext
from eduwatch.checks.coverage import check_coverage
from eduwatch.checks.finding import Finding
from eduwatch.checks.freshness import check_freshness
from eduwatch.checks.gaps import check_gaps
from eduwatch.checks.match_rate import check_match_rate, check_reformatted_ids
from eduwatch.checks.roster import check_roster
from eduwatch.checks.submissions import check_submissions
from eduwatch.checks.values import check_mark_scale, check_renamed_words, check_statuses
from eduwatch.checks.volume import check_volume
from eduwatch.errors import Problem
from eduwatch.source_data.enrolment_resolution import EnrolmentResolver
from eduwatch.store import data_checks

_SOURCE_CHECKS = (
    check_freshness,
    check_volume,
    check_coverage,
    check_submissions,
    check_match_rate,
    check_reformatted_ids,
    check_statuses,
    check_mark_scale,
    check_renamed_words,
    check_gaps,
)


class DataChecker:
    """Checks the roster and the sources of `resolver` as of any date, and caches the findings."""

    def __init__(self, resolver: EnrolmentResolver) -> None:
        self._resolver = resolver
        self._acceptances = data_checks.list_acceptances(
            resolver.repository.store, resolver.repository.last_import
        )
        self._findings: dict[date, list[Finding]] = {}

    def get_findings(self, as_of: date) -> list[Finding]:
        """Return the findings on `as_of` that the operator has not accepted."""
        if as_of not in self._findings:
            self._findings[as_of] = [
                finding for finding in self._run_checks(as_of) if finding.key not in self._acceptances
            ]
        return self._findings[as_of]

    def get_frozen_students(self, as_of: date) -> dict[str, frozenset[str]]:
        """Map each source that freezes students on `as_of` to their ids."""
        frozen: dict[str, frozenset[str]] = {}
        for finding in self.get_findings(as_of):
            if finding.frozen_students:
                frozen[finding.source] = finding.frozen_students.union(frozen.get(finding.source, ()))
        return frozen

    def get_unknown_students(self, feature: str, as_of: date) -> frozenset[str]:
        """Return the ids of the students whose value of `feature` cannot be trusted on `as_of`."""
        source = self._resolver.settings.features[feature].source
        return frozenset[str]().union(
            self.get_frozen_students(as_of).get(str(source), ()),
            *(finding.unknown_values.get(feature, ()) for finding in self.get_findings(as_of)),
        )

    def _run_checks(self, as_of: date) -> list[Finding]:
        resolver = self._resolver
        findings = list(check_roster(resolver.rosters, as_of))
        enrolments = resolver.rosters.get_enrolments(as_of)[resolver.get_current_mask(as_of)]
        for name in resolver.settings.feature_sources if len(enrolments) else ():
            if name in resolver.settings.sources:
                context = CheckContext(resolver, name, enrolments, as_of)
                with suppress(Problem):  # The feature store reports a source that cannot be read.
                    for check in _SOURCE_CHECKS:
                        findings += check(context)
        return findings
