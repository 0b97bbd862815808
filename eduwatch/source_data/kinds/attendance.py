"""The kind `attendance`: classify statuses, and apply corrections from later exports."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from eduwatch.config.source_kinds import AttendanceStatus
from eduwatch.source_data.kinds.context import EnrolmentBatch, KindContext
from eduwatch.store.columns import DictionaryColumn

# The words include Ed-Fi's AttendanceEventCategory values. The letters are the register codes of England's
# Department for Education; A, T and Y have their more common meanings: absent, tardy and yes.
_LATE = "late|tardy|present late|late present|left early|early departure|l|t|迟到|早退"
_VOCABULARY: Mapping[AttendanceStatus, str] = {
    "present": (
        f"{_LATE}|present|attended|in attendance|on time|remote|online|yes|true|1|y|/|\\|b|k|p|v|w"
        "|出勤|已出勤|正常|到课|已到|签到|已签到|是"
    ),
    "partial": "partial|half day|half|half day present|half day absent|0.5|半天",
    "absent": (
        "absent|absence|unexcused|unexcused absence|absent unexcused|unauthorised|unauthorized"
        "|unauthorised absence|unauthorized absence|truant|no show|no|false|0|a|g|n|o|u"
        "|缺勤|缺课|缺席|旷课|未到|未签到|否"
    ),
    "excused": (
        "excused|excused absence|absent excused|authorised|authorized|authorised absence|authorized absence"
        "|sick|ill|illness|medical|leave|on leave|suspended|c|c1|c2|e|h|i|j|j1|m|r|s"
        "|请假|病假|事假|公假"
    ),
    "ignored": (
        "holiday|closed|school closed|cancelled|canceled|no class|no school|not taken|not enrolled|n/a|-|--|?"
        "|#|d|q|x|z|y1|y2|y3|y4|y5|y6|y7|放假|假期|节假日|停课|未考勤"
    ),
}
_ATTENDED: Mapping[AttendanceStatus | None, str] = {"present": "1", "partial": "0.5", "absent": "0"}


def _normalize_status(text: str) -> str:
    """Fold the case, width, spacing and punctuation of `text`, and strip an Ed-Fi descriptor's namespace."""
    folded = unicodedata.normalize("NFKC", text).casefold().strip()
    return re.sub(r"^uri://.*#|[\s_(),:–-]+", "", folded) or folded


_STATUS_BY_WORD = {
    _normalize_status(word): status for status, words in _VOCABULARY.items() for word in words.split("|")
}
_LATE_WORDS = set(map(_normalize_status, _LATE.split("|")))


def classify_statuses(
    texts: Iterable[str | None], overrides: Mapping[AttendanceStatus, list[str]] = {}
) -> list[AttendanceStatus | None]:
    """Return the status that each of `texts` means, or None if unknown. `overrides` take precedence."""
    known = _STATUS_BY_WORD | {
        _normalize_status(word): status for status, words in overrides.items() for word in words
    }
    return [known.get(_normalize_status(text or "")) for text in texts]


def lists_presences(
    texts: Sequence[str | None], overrides: Mapping[AttendanceStatus, list[str]] = {}
) -> bool:
    """Return whether any of `texts` is a presence. Late arrivals are none: exports of absences list them."""
    return any(
        status == "present" and _normalize_status(text or "") not in _LATE_WORDS
        for text, status in zip(texts, classify_statuses(texts, overrides), strict=True)
    )


def interpret_statuses(batch: EnrolmentBatch, context: KindContext) -> EnrolmentBatch:
    """Add `attended` to `batch`, and drop the rows that a later export corrects."""
    batch = batch.select_rows(_get_uncorrected_mask(batch, context))
    source = context.source
    # Without a `status`, every row is an absence.
    cells = (
        batch.rows.columns["status"]
        if source.status
        else DictionaryColumn.from_constant("absent", len(batch.rows))
    )
    texts = cells.dictionary.to_pylist()
    attended = list(map(_ATTENDED.get, classify_statuses(texts, source.statuses)))
    batch = batch.with_columns({"attended": cells.replace_dictionary(attended)})
    return (
        batch
        if lists_presences(texts, source.statuses)
        else batch.select_rows(~_get_withdrawn_mask(batch, context))
    )


def _get_withdrawn_mask(batch: EnrolmentBatch, context: KindContext) -> np.ndarray:
    """Select the absences that a later version of their file omits, although it covers their date."""
    rows, records = batch.rows, context.view.imports_by_id
    date_ranges = pd.Series(rows.day_ordinals).groupby(rows.import_ids).agg(["min", "max"])
    import_ids = date_ranges.index.tolist()
    is_withdrawn = np.zeros(len(rows), bool)
    for import_id, (first_ordinal, last_ordinal) in zip(import_ids, date_ranges.to_numpy(), strict=True):
        file = records[import_id].version_of
        earlier_ids = [
            other for other in import_ids if other < import_id and records[other].version_of == file
        ]
        days = rows.get_day_slice(first_ordinal, last_ordinal)
        is_withdrawn[days] |= np.isin(rows.import_ids[days], earlier_ids)
    return is_withdrawn


def _get_uncorrected_mask(batch: EnrolmentBatch, context: KindContext) -> np.ndarray | slice:
    """Select the rows of each student and session that are in the latest import to have any."""
    rows = batch.rows
    if not len(rows) or not np.ptp(rows.import_ids):
        return slice(None)
    part_indices: dict[str, int] = {}
    part_by_import = context.view.build_import_lookup(
        lambda import_record: part_indices.setdefault(import_record.part, len(part_indices))
    )
    keys = [batch.group_indices, rows.day_ordinals, rows.seconds, part_by_import[rows.import_ids]]
    # A time of day identifies the session, whichever file has the row.
    keys.append(np.where(rows.seconds == 0, context.view.session_indices[rows.import_ids], 0))
    keys += [rows.columns[key].codes for key in ("course", "session") if key in context.source.column_mapping]
    return np.asarray(pd.Series(rows.import_ids).groupby(keys).transform("max") == rows.import_ids)
