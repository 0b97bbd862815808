"""Parse the cells of a column of marks: numbers, fractions, percentages and words."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from eduwatch.readers.cells import MISSING_MARKERS
from eduwatch.readers.numbers import is_number, parse_numbers, parse_plain_numbers
from eduwatch.store.columns import DictionaryColumn

_EXCUSED = "ex|exc|excused|exempt|exempted|免修|免考|免交|缓考"
_NOT_SUBMITTED = "missing|not submitted|no submission|未交|未提交|缺交"
_SUBMITTED = "submitted|已交|已提交"
_NOT_DUE = "not due"
_PASSING = r"[a-d][+-]?|p|s|cr|pass|passed|merit|distinction|优秀?|良好?|中等?|及格|合格|通过"
_FAILING = "f|u|nc|np|fail|failed|不及格|不合格|未通过|缺考|旷考|作弊"


def parse_marks(cells: DictionaryColumn, values: Mapping[str, float]) -> pd.DataFrame:
    """Return a row for each of `cells`. `values` maps words to numbers; any other word has no `mark`.

    The columns are `mark`; `max_points`, where the cell states it (`8/10`, `85%`); `passed`, where a word
    states it; `is_excused`; and `has_entry`, which is true unless the cell is blank or says "not submitted".
    """
    cells = cells.compact()  # The dictionary may keep other days' cells, or their other decimal mark.
    texts = cells.get_distinct_values()
    numbers = None if values else parse_plain_numbers(texts)
    columns = _parse_texts(texts, values) if numbers is None else _describe_numbers(numbers.to_numpy())
    return pd.DataFrame({name: column[cells.codes] for name, column in columns.items()}, copy=False)


def parse_statuses(cells: DictionaryColumn) -> dict[str, np.ndarray]:
    """Return a mask of the `cells` that say "excused", "not submitted", "submitted" and "not due" each."""
    words = cells.get_distinct_values().fillna("").str.normalize("NFKC").str.lower()
    patterns = {
        "excused": _EXCUSED,
        "not submitted": _NOT_SUBMITTED,
        "submitted": _SUBMITTED,
        "not due": _NOT_DUE,
    }
    return {
        status: words.str.fullmatch(pattern).to_numpy(bool)[cells.codes]
        for status, pattern in patterns.items()
    }


def _describe_numbers(marks: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns of `parse_marks` for `marks` that are all plain numbers or blank."""
    return {
        "mark": marks,
        "max_points": np.full(len(marks), np.nan),
        "passed": np.full(len(marks), np.nan),
        "is_excused": np.zeros(len(marks), bool),
        "has_entry": ~np.isnan(marks),
    }


def _parse_texts(texts: "pd.Series[str]", values: Mapping[str, float]) -> dict[str, np.ndarray]:
    words = texts.fillna("").str.normalize("NFKC").str.lower()
    fraction = words.str.extract(r"^(\d+(?:[.,]\d+)?) ?/ ?(\d+(?:[.,]\d+)?)$")
    numerator, denominator = (fraction[index].str.replace(",", ".").astype(float) for index in (0, 1))
    is_mapped = words.isin([word.lower() for word in values])
    marks = parse_numbers(texts.where(is_number(texts) | is_mapped), values, ".").fillna(numerator)
    distinct_marks = {
        "mark": marks,
        "max_points": denominator.mask(words.str.endswith("%"), 100.0),
        "passed": np.select([words.str.fullmatch(_PASSING), words.str.fullmatch(_FAILING)], [1, 0], np.nan),
        "is_excused": words.str.fullmatch(_EXCUSED) & marks.isna(),
        "has_entry": marks.notna() | ~(words.isin(MISSING_MARKERS) | words.str.fullmatch(_NOT_SUBMITTED)),
    }
    return {name: np.asarray(column) for name, column in distinct_marks.items()}
