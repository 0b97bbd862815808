"""Give each course a distinct name, because the source kinds match courses by name."""

import pandas as pd


def build_course_names(titles: "pd.Series[str]", codes: "pd.Series[str]") -> "pd.Series[str]":
    """Return `titles`, which are indexed by id. Equal titles are suffixed with `codes`, or else the ids."""
    ids = pd.Series(titles.index, titles.index, dtype="str")
    names = titles = titles.fillna(ids)
    for suffixes in (codes.fillna(ids), ids):
        is_duplicate = names.str.casefold().str.replace(r"\s", "", regex=True).duplicated(keep=False)
        names = names.mask(is_duplicate, titles + " (" + suffixes + ")")
    return names
