"""Parse what an export's file name says and its rows do not: its date, and its attendance session."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from fnmatch import fnmatchcase
from functools import lru_cache

from eduwatch.config.field_types import PLACEHOLDER
from eduwatch.config.sources import SourceSettings

DATE_STAMP = re.compile(r"(?<!\d)20\d\d[-_.]?[01]\d[-_.]?[0-3]\d([-_T ]?\d\d([-_.:]?\d\d){1,2})?(?!\d)")
DATE_OR_MONTH_STAMP = re.compile(rf"{DATE_STAMP.pattern}|(?<!\d)20\d\d[-_.](0[1-9]|1[0-2])(?![-_.]?\d)")

# The patterns below apply to a lower-case name.
_CLOCK_TIME = re.compile(r"(?<!\d)\d{1,2}[.:]\d\d([.:]\d\d)? ?[ap]m\b")
_SESSION_TOKEN = re.compile(
    r"(?<![a-z])(?:(?:am|pm|morning|afternoon|evening)(?![a-z])"
    r"|(?:period|lesson|session|block|p) ?\d\d?(?!\d))"
    r"|上午|下午|晚上|[早晚]自习|第[\d一二三四五六七八九十 ]+节"
)
_RANDOM_ID = re.compile(r"\b[\da-f]{8}( [\da-f]{4}){3} [\da-f]{12}\b|\b(?=[a-f]*\d)[\da-f]{8,}\b")
_NAME_TOKEN = re.compile(r"[a-z]+\d{3}(?!\d)|[a-z]+|[^\W\da-z]+")  # A course code keeps its number.
_VERSION_TOKEN = re.compile(
    r"(v|w|wk|q|t|z|s|st|nd|rd|th|rev|ver|version|week|day|month|term|semester|export|report|part)\d*"
    r"|(correct|amend|updat|revis|fix|edit|re?export|download)[a-z]*"
    r"|copy|of|to|final|new|newer|latest|old|older|first|second|backup|bak|full|all|ytd|cumulative|csv|tsv|txt|xlsx?"
    r"|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?"
    r"|dec(ember)?|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|spring|summer|autumn|fall|winter"
)
_CHINESE_VERSION_WORD = re.compile(
    r"副本|更正|修正|修改|更新|最新|最终|补录|备份|导出|[新旧]?版|第?[\d一二三四五六七八九十]+[年月日周]"
)


@lru_cache(maxsize=4096)
def parse_date_stamp(file_name: str) -> date | None:
    """Return the last date in `file_name`, or None. A month without a day is its first day."""
    for match in reversed(list(DATE_OR_MONTH_STAMP.finditer(file_name))):
        digits = re.sub(r"\D", "", match[0])
        with suppress(ValueError):
            return date(int(digits[:4]), int(digits[4:6]), int(digits[6:8] or 1))
    return None


def get_session_labels(source: SourceSettings, file_names: Iterable[str]) -> dict[str, frozenset[str]]:
    """Map each of `file_names` to the tokens that distinguish its session from the others in `source`.

    Files with equal labels are versions of one register. Every label is empty unless `source` is
    `attendance` without a `session` column.
    """
    if source.kind != "attendance" or source.session or not source.path:
        return dict.fromkeys(file_names, frozenset())
    pattern = PLACEHOLDER.sub("*", source.path).replace("**/", "*")
    # Files of an earlier `path` have other constant tokens, so they are compared with each other.
    groups: dict[bool, dict[str, frozenset[str]]] = defaultdict(dict)
    for name in file_names:
        groups[fnmatchcase(name, pattern)][name] = _extract_tokens(name, bool(source.course))
    labels: dict[str, frozenset[str]] = {}
    for tokens_by_name in groups.values():
        constant_tokens = frozenset.intersection(*tokens_by_name.values())
        labels |= {name: tokens - constant_tokens for name, tokens in tokens_by_name.items()}
    return labels


@lru_cache(maxsize=4096)
def _extract_tokens(file_name: str, has_course: bool) -> frozenset[str]:
    """Return the session tokens of `file_name` and, unless `has_course`, words that may name a course."""
    text = _CLOCK_TIME.sub(" ", unicodedata.normalize("NFKC", file_name).casefold())
    text = _RANDOM_ID.sub(" ", re.sub(r"[\W_]+", " ", text))
    session_tokens = {token.replace(" ", "") for token in _SESSION_TOKEN.findall(text)}
    words = _NAME_TOKEN.findall(_CHINESE_VERSION_WORD.sub(" ", _SESSION_TOKEN.sub(" ", text)))
    course_tokens = {word for word in words if not (has_course or _VERSION_TOKEN.fullmatch(word))}
    return frozenset(session_tokens | course_tokens)
