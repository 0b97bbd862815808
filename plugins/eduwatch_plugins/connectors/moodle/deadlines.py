"""Apply Moodle's rules for groups: whose deadline counts, who is in which team, and who can open an item.

`work` has a row for each student (`userid`) and item (`cmid`). `memberships` has `userid`, `courseid`,
`groupid` and `groupingid`, with a row for each grouping of each group that a user is in.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

_WORK_KEY = ["cmid", "userid"]
# These conditions delay an item, whereas others, such as a low grade for a resit, select who must do it.
_DELAYING_CONDITIONS = ("date", "completion")


def look_up_cells(work: pd.DataFrame, rows: pd.DataFrame, keys: list[str], column: str) -> pd.Series:
    """Return for each row of `work` the number in `column` of the first of `rows` with the same `keys`."""
    rows = rows[[*keys, column]].astype(dict.fromkeys(keys, "int64")).drop_duplicates(keys)
    return work[keys].merge(rows, how="left")[column].astype(float).set_axis(work.index)


def resolve_deadlines(work: pd.DataFrame, overrides: pd.DataFrame, memberships: pd.DataFrame) -> pd.Series:
    """Return the effective deadline of each row of `work` as a Unix time, or 0 for none.

    An extension precedes the user's override, that of a group, and the default. Among groups, an assignment
    takes the lowest `sortorder`, and a quiz the latest close.
    """
    # An assignment's override replaces the lesser ones whole, so one that sets no deadline has the default.
    default_deadlines = work.drop_duplicates("cmid").set_index("cmid").due.astype(float)
    overrides = overrides.assign(due=overrides.due.fillna(overrides.cmid.map(default_deadlines)))
    own = overrides.dropna(subset="userid").sort_values("is_extension", ascending=False)
    members = memberships[["groupid", "userid"]].astype({"groupid": float})
    shared = overrides.dropna(subset="groupid").drop(columns="userid").merge(members)
    latest_first = -shared.due.replace(0, np.inf)
    shared = shared.assign(order=shared.sortorder.where(shared.module == "assign", latest_first))
    return (
        look_up_cells(work, own, _WORK_KEY, "due")
        .fillna(look_up_cells(work, shared.sort_values("order"), _WORK_KEY, "due"))
        .fillna(work.due.astype(float))
    )


def resolve_teams(work: pd.DataFrame, memberships: pd.DataFrame) -> pd.Series:
    """Return the team's group id for each row of `work`. A student in none or several is in the group 0."""
    candidates = work.loc[work.is_team == 1, [*_WORK_KEY, "courseid", "team_grouping"]].merge(memberships)
    is_eligible = (candidates.team_grouping == 0) | (candidates.team_grouping == candidates.groupingid)
    teams = candidates[is_eligible].drop_duplicates([*_WORK_KEY, "groupid"])
    sole_teams = teams.drop_duplicates(_WORK_KEY, keep=False)
    return look_up_cells(work, sole_teams, _WORK_KEY, "groupid").fillna(0).astype("int64")


def get_restricted_mask(work: pd.DataFrame, memberships: pd.DataFrame) -> pd.Series:
    """Return whether each row of `work` has an item or section restriction that may exempt the student."""
    is_restricted = pd.Series(False, work.index)
    for column in ("availability", "section_availability"):
        candidates = work[work[column].astype("str").str.contains('"type"')]
        for (course_id, tree), rows in candidates.groupby(["courseid", column]):
            course_memberships = memberships[memberships.courseid == course_id]
            is_allowed = _evaluate_restriction(json.loads(str(tree)), rows.userid, course_memberships)
            is_restricted[rows.index[~is_allowed]] = True
    return is_restricted


def _evaluate_restriction(
    node: Mapping[str, Any], user_ids: pd.Series, memberships: pd.DataFrame, is_negated: bool = False
) -> np.ndarray:
    """Return which `user_ids` the availability tree `node`, inverted if `is_negated`, is known to admit."""
    if operator := node.get("op"):  # "&", "|", "!&" or "!|"
        is_negated ^= operator.startswith("!")
        masks = [_evaluate_restriction(child, user_ids, memberships, is_negated) for child in node["c"]]
        combine = np.all if operator.endswith("&") != is_negated else np.any
        return np.asarray(combine(masks, axis=0)) if masks else np.ones(len(user_ids), bool)
    if node["type"] not in ("group", "grouping"):
        return np.full(len(user_ids), node["type"] in _DELAYING_CONDITIONS)
    if node.get("id"):
        memberships = memberships[memberships[f"{node['type']}id"] == int(node["id"])]
    elif node["type"] == "grouping":  # It refers to the item's own grouping, which is not read.
        return np.zeros(len(user_ids), bool)
    return np.asarray(user_ids.isin(memberships.userid) != is_negated)
