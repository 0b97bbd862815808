"""Coverage: regularly active students whose rows in an event stream all stop at once."""

from collections.abc import Iterator
from datetime import date

from eduwatch.checks.activity_matrix import ActivityMatrix
from eduwatch.checks.context import MIN_GROUP_SIZE, CheckContext
from eduwatch.checks.finding import CheckName, Finding
from eduwatch.checks.omissions import MIN_BASELINE_DAYS, MIN_SILENT_DAYS, Omission, find_omissions
from eduwatch.config.features import FeatureSettings

# If rows resume without the omitted days, the freeze lasts for the longest window, within these limits.
MIN_RECOVERY_DAYS, MAX_RECOVERY_DAYS = 7, 28
# After that, a total is unknown while more than this share of the days that it covers is omitted.
MAX_OMITTED_SHARE = 0.1
_TOTAL_AGGREGATES = ("count", "sum", "distinct", "active_days")


def check_coverage(context: CheckContext) -> Iterator[Finding]:
    """Yield a finding for each range of days in which a group of students in `context` lacks rows."""
    if not context.is_event_stream or context.student_count <= MIN_GROUP_SIZE:
        return
    matrix = ActivityMatrix.from_context(context)
    if matrix.day_count < MIN_BASELINE_DAYS + MIN_SILENT_DAYS:
        return
    features = {name: each for name, each in context.settings.features.items() if each.source == context.name}
    longest_window = max((each.window or 0 for each in features.values() if not each.shadow), default=0)
    recovery_days = min(max(longest_window, MIN_RECOVERY_DAYS), MAX_RECOVERY_DAYS)
    for omission in find_omissions(matrix, context):
        is_frozen = omission.end_day >= matrix.day_count - recovery_days
        unknown_features = frozenset(
            name for name, feature in features.items() if _is_understated(feature, omission, matrix)
        )
        if not is_frozen and not unknown_features:
            continue
        since, student_ids = (
            date.fromordinal(matrix.ordinals[omission.last_day + 1]),
            context.get_student_ids(omission.students),
        )
        period = (
            f"since {since}"
            if omission.end_day == matrix.day_count
            else f"from {since} through {date.fromordinal(matrix.ordinals[omission.end_day - 1])}"
        )
        yield Finding(
            CheckName.COVERAGE,
            context.name,
            since,
            f"The source '{context.name}' lacks rows {period} for {len(student_ids):,} students who"
            f" were active on {matrix.get_rates(omission.last_day)[omission.students].mean():.0%} of the days"
            " before, while its other rows continue.",
            "Check whether the export omits a class or course, and export the missing days again.",
            student_ids if is_frozen else frozenset(),
            unknown_values=dict.fromkeys(unknown_features, student_ids),
        )


def _is_understated(feature: FeatureSettings, omission: Omission, matrix: ActivityMatrix) -> bool:
    """Return whether `feature` is a total over days of `matrix`, too many of which are in `omission`."""
    ages = matrix.ordinals[-1] - matrix.ordinals - feature.offset
    is_covered = (ages >= 0) & (ages < feature.window) if feature.window else ages >= 0
    omitted_count = is_covered[omission.last_day + 1 : omission.end_day].sum()
    return feature.aggregate in _TOTAL_AGGREGATES and bool(
        omitted_count > MAX_OMITTED_SHARE * is_covered.sum()
    )
