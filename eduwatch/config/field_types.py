"""Annotated pydantic field types shared by settings and rule files."""

import re
import unicodedata
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, PlainValidator

from eduwatch.conditions import Expression, parse
from eduwatch.errors import Problem

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
_LOCAL_PART = r"[a-z0-9!#$%&'*+/=^_`{|}~.-]+"
ADDRESS_PATTERN = re.compile(rf"{_LOCAL_PART}@[a-z0-9-]+(?:\.[a-z0-9-]+)*", re.IGNORECASE | re.ASCII)


def _parse_days(raw_value: Any) -> int:
    if match := re.fullmatch(r"(\d{1,5}) *([dwy])", str(raw_value).strip().lower()):
        return int(match[1]) * {"d": 1, "w": 7, "y": 365}[match[2]]
    raise ValueError(f'{raw_value!r} is not a number of days; write it like "7d" or "2w".')


def _parse_seconds(raw_value: Any) -> float:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) *([smh]?)", str(raw_value).strip().lower())
    if match and float(match[1]) > 0:
        return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[match[2]]
    raise ValueError(f'{raw_value!r} is not a length of time; write it like "30s" or "5m".')


def _normalize_address(raw_value: str) -> str:
    if not ADDRESS_PATTERN.fullmatch(raw_value.strip()):
        raise ValueError(f"{raw_value!r} is not an email address; write one like ann@example.edu.")
    return raw_value.strip().lower()


def _parse_expression(raw_value: Any) -> Expression:
    if not isinstance(raw_value, str):
        raise ValueError(f"{raw_value!r} is not a condition; put it in quotes.")
    try:
        return parse(unicodedata.normalize("NFC", raw_value))  # Cells are also normalized to NFC.
    except Problem as error:
        raise ValueError(str(error)) from None


def _wrap_in_list(raw_value: Any) -> Any:
    return [raw_value] if isinstance(raw_value, str) else raw_value


def _validate_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is no regular expression ({error}); correct {pattern!r}.") from None
    return pattern


def _validate_path(path: str) -> str:
    names = PLACEHOLDER.findall(path)
    if not path.strip() or "\0" in path or len(set(names)) < len(names):
        raise ValueError(
            f'{path!r} is not a valid path; write one like "data/marks-{{course}}.csv", each {{name}} once.'
        )
    return path


def _validate_nonempty(names: list[str]) -> list[str]:
    if not names:
        raise ValueError("the list names no column; name at least one.")
    return names


def _validate_condition(expression: Expression) -> Expression:
    if not expression.is_condition:
        raise ValueError(f"{expression} is not a condition; compare it with something.")
    return expression


Days = Annotated[int, BeforeValidator(_parse_days)]
Seconds = Annotated[float, BeforeValidator(_parse_seconds)]
Address = Annotated[str, AfterValidator(_normalize_address)]
Addresses = Annotated[list[Address], BeforeValidator(_wrap_in_list)]
Names = Annotated[list[str], BeforeValidator(_wrap_in_list)]
ParsedExpression = Annotated[Expression, PlainValidator(_parse_expression), PlainSerializer(str)]
Pattern = Annotated[str, AfterValidator(_validate_pattern)]
Glob = Annotated[str, AfterValidator(_validate_path)]
Columns = Annotated[Names, AfterValidator(_validate_nonempty)]
Condition = Annotated[ParsedExpression, AfterValidator(_validate_condition)]
