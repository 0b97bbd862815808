"""Pool small groups of students, so that a report discloses none of them."""

import pandas as pd

MIN_GROUP_SIZE = 10
MISSING_GROUP = "(not given)"
SMALL_GROUPS = "(small groups)"


def build_group_masks(values: pd.Series) -> dict[str, pd.Series]:
    """Return a membership mask for each reportable group in `values`, pooling the small groups.

    `values` is indexed by student, and a group's size is its number of distinct students. Omitted groups
    could be recovered by subtraction from the totals, so a pool below `MIN_GROUP_SIZE` absorbs the next
    smallest group.
    """
    values = values.fillna(MISSING_GROUP)
    sizes = pd.Series(values.index).groupby(values.to_numpy()).nunique()
    reported = sizes[sizes >= MIN_GROUP_SIZE]
    pool_name = SMALL_GROUPS
    if 0 < values.index[~values.isin(reported.index)].nunique() < MIN_GROUP_SIZE and len(reported):
        pool_name = f"{reported.idxmin()} + {SMALL_GROUPS}"
        reported = reported.drop(reported.idxmin())
    groups = {str(group): values == group for group in reported.index}
    pooled = ~values.isin(reported.index)
    return groups | {pool_name: pooled} if groups and pooled.any() else groups
