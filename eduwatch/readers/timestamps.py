"""Parse columns of dates and times. The order of day and month is detected once per column."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import tzinfo
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eduwatch.errors import Problem
from eduwatch.readers import timestamp_formats
from eduwatch.readers.cells import AmbiguousFormatError, DistinctValues
from eduwatch.readers.timestamp_formats import ParsedTime

TimeZone = str | tzinfo

_DATE_AND_TIME = (
    rf"(?s)^(?P<date>.*?)"
    rf"(?P<time>(?:(?:{timestamp_formats.DAY_PERIOD}) ?)?\d\d?(?::\d|[时点時點]| ?[AaPp][Mm]).*)?$"
)
_COMPACT_TIMESTAMP = r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:[T ]?(\d\d)(\d\d)(\d\d)?(Z|[+-]\d+)?)?$"
_SHORT_FIRST_FIELD = r"^\D*\d\d?\D"
_SERIAL = r"\d{5,13}([.,]\d+)?"
_AMBIGUOUS_ORDER_MESSAGE = (
    "could be day first or month first, and no other date in the column tells which; "
    'set time_format = "%d/%m/%Y" or "%m/%d/%Y".'
)
_AMBIGUOUS_YEAR_MESSAGE = (
    'could have its year first or last; set time_format, such as "%y/%m/%d" or "%d/%m/%y".'
)
_MISSING_YEAR_MESSAGE = (
    'has no year; export whole dates, or begin time_format with the year, as in "2025 %d/%m".'
)


def parse_times(
    texts: "pd.Series[str]", timezone: TimeZone, time_format: str | None = None, day_first: bool | None = None
) -> "pd.Series[pd.Timestamp]":
    """Parse `texts` as naive times in `timezone`.

    `time_format` is a strptime format, and `day_first` the order of day and month; None means detect.
    """
    if not time_format and (iso_times := _parse_iso(texts, timezone)) is not None:
        return iso_times
    cells = DistinctValues(texts)
    times = pd.Series(pd.NaT, cells.texts.index, "datetime64[s]")
    unparsed = cells.texts[~cells.missing]
    if time_format:
        times[:] = _parse_with_format(cells.texts, time_format, timezone)
        day_first = _is_format_day_first(time_format)
        # Accept unambiguous values in other formats: a workbook mixes date cells with text cells.
        unparsed = unparsed[times[unparsed.index].isna()]
        if day_first is None:
            unparsed = unparsed[~unparsed.str.contains(_SHORT_FIRST_FIELD)]
    times[unparsed.index] = _parse_without_format(cells, unparsed, timezone, day_first)
    mismatch_message = f'does not fit time_format "{time_format}"; correct one of them.'
    cells.raise_first_invalid(
        times.isna() & ~cells.missing,
        mismatch_message if time_format else "is not a date; correct it, or set time_format.",
    )
    return pd.Series(cells.expand_to_rows(times.to_numpy(), "NaT"), texts.index, name=texts.name)


def is_day_first(texts: "pd.Series[str]") -> bool | None:
    """Return whether `texts` are day first, or None if ambiguous (`4/3/2025`, unlike `13/3/2025`)."""
    if not (is_candidate := texts.str.contains(_SHORT_FIRST_FIELD)).any():
        return None
    dates, _ = _split_date_and_time(DistinctValues(texts[is_candidate]).texts)
    return _detect_day_first(_extract_date_fields(dates))


def _parse_iso(texts: "pd.Series[str]", timezone: TimeZone) -> "pd.Series[pd.Timestamp] | None":
    """Parse `texts` with Arrow (the fast path for large files). Return None unless all are ISO 8601."""
    cells = pa.array(texts.astype("str"))
    for arrow_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            cells[:10].cast(arrow_type)  # Fail fast: a failing cast scans the whole array.
            microsecond_times = cells.cast(arrow_type).to_numpy(zero_copy_only=False)
            times = pd.Series(microsecond_times.astype("datetime64[s]"), texts.index, name=texts.name)
            return _to_local_time(times.dt.tz_localize("UTC"), timezone) if arrow_type.tz else times
    return None


def _parse_with_format(
    texts: "pd.Series[str]", time_format: str, timezone: TimeZone
) -> "pd.Series[pd.Timestamp]":
    if year := re.match(r"\d{4} ", time_format):
        texts, time_format = year[0] + texts, f"%Y {time_format[5:]}"
    if not re.search("%[YyG]", time_format):
        raise Problem(f'time_format "{time_format}" has no year; add %Y, or begin with one: "2025 %d/%m".')
    has_timezone = "%z" in time_format.lower()
    try:
        times = pd.to_datetime(
            texts, format=time_format.replace("%-", "%"), errors="coerce", utc=has_timezone
        )
    except (ValueError, re.error):
        raise Problem(f'time_format "{time_format}" is not a format; write one like "%d/%m/%Y".') from None
    return (_to_local_time(times, timezone) if has_timezone else times).dt.floor("s").dt.as_unit("s")


def _is_format_day_first(time_format: str) -> bool | None:
    fields = "".join(re.findall("%-?([dmy])", time_format.replace("%M", "").lower()))
    return {"dmy": True, "mdy": False}.get(fields)


def _parse_without_format(
    cells: DistinctValues, texts: "pd.Series[str]", timezone: TimeZone, day_first: bool | None
) -> "pd.Series[pd.Timestamp]":
    texts = _expand_compact_timestamps(texts)
    is_serial = texts.str.fullmatch(_SERIAL)
    dates, times_of_day = _split_date_and_time(texts[~is_serial])
    dates_without_year = [
        date_text
        for date_text in dates.unique()
        if timestamp_formats.lacks_year(timestamp_formats.tokenize_date(date_text))
    ]
    cells.raise_first_invalid(dates.isin(dates_without_year), _MISSING_YEAR_MESSAGE)
    if day_first is None:
        day_first = _resolve_day_first(cells, dates)
    textual_times = _parse_distinct(
        dates, partial(timestamp_formats.parse_date, day_first=day_first)
    ) + _parse_distinct(times_of_day, timestamp_formats.parse_time_of_day)
    parsed_times = pd.concat(
        [textual_times, _parse_distinct(texts[is_serial], timestamp_formats.parse_serial_time)]
    ).reindex(texts.index)
    times = pd.Series(parsed_times["seconds"].to_numpy().astype("datetime64[s]"), texts.index)
    is_utc = parsed_times["utc"] > 0
    times[is_utc] = _to_local_time(times[is_utc].dt.tz_localize("UTC"), timezone)
    return times


def _expand_compact_timestamps(texts: "pd.Series[str]") -> "pd.Series[str]":
    """Rewrite `texts` such as `20250304103000` as `2025-03-04 10:30:00`."""
    is_compact = texts.str.fullmatch(_COMPACT_TIMESTAMP)
    if not is_compact.any():
        return texts
    expanded = texts[is_compact].str.replace(_COMPACT_TIMESTAMP, r"\1-\2-\3 \4:\5:\6\7", regex=True)
    return texts.mask(is_compact, expanded.str.replace(r" ?:+(Z|[+-]\d+)?$", r"\1", regex=True))


def _split_date_and_time(texts: "pd.Series[str]") -> tuple["pd.Series[str]", "pd.Series[str]"]:
    """Split `texts` into dates and times of day, which have far fewer distinct values than their pairs."""
    cells = pa.array(texts)
    if pc.all(pc.match_substring_regex(cells, r"^[^ :]*[\d日] \d\d?:")).as_py():  # Fast path.
        halves = pc.split_pattern(cells, " ", max_splits=1)
        dates, times_of_day = pc.list_element(halves, 0), pc.list_element(halves, 1)
    else:
        dates, times_of_day = pc.extract_regex(cells, _DATE_AND_TIME).flatten()
    return pd.Series(dates, texts.index, "str").str.strip(), pd.Series(times_of_day, texts.index, "str")


def _extract_date_fields(dates: "pd.Series[str]") -> pd.DataFrame:
    """Return the three numeric fields of each of `dates` whose day-month order could be ambiguous."""
    tokens = {
        date_text: timestamp_formats.tokenize_date(date_text)
        for date_text in dates.unique()
        if "年" not in date_text
    }
    numbers = {
        date_text: [int(token[:9]) for token in date_tokens]
        for date_text, date_tokens in tokens.items()
        if timestamp_formats.needs_day_month_order(date_tokens)
    }
    return pd.DataFrame(list(numbers.values()), list(numbers), ["first", "second", "year"])


def _detect_day_first(fields: pd.DataFrame) -> bool | None:
    day_first_count, month_first_count = (
        fields["first"].between(13, 31).sum(),
        fields["second"].between(13, 31).sum(),
    )
    return bool(day_first_count >= month_first_count) if day_first_count or month_first_count else None


def _resolve_day_first(cells: DistinctValues, dates: "pd.Series[str]") -> bool:
    """Return whether `dates` are day first. Raise `CellParseError` if their order is ambiguous."""
    fields = _extract_date_fields(dates)
    short_years = fields[fields["year"] <= 31]
    # The year may come first if the last field varies like a day of the month.
    if short_years["year"].nunique() > max(2, short_years["first"].nunique()):
        cells.raise_first_invalid(dates.isin(short_years.index), _AMBIGUOUS_YEAR_MESSAGE)
    day_first = _detect_day_first(fields)
    if day_first is None:
        is_ambiguous = (fields["first"] != fields["second"]) & fields[["first", "second"]].isin(
            range(1, 13)
        ).all(axis=1)
        cells.raise_first_invalid(
            dates.isin(fields.index[is_ambiguous]), _AMBIGUOUS_ORDER_MESSAGE, AmbiguousFormatError
        )
    return bool(day_first)


def _parse_distinct(texts: "pd.Series[str]", parse: Callable[[str], ParsedTime]) -> pd.DataFrame:
    """Apply `parse` once per distinct value of `texts`; return columns `seconds` and `utc`."""
    codes, distinct = pd.factorize(texts)
    parsed_times = np.fromiter(chain.from_iterable(map(parse, distinct.tolist())), float).reshape(-1, 2)
    return pd.DataFrame(parsed_times[codes], texts.index, list(ParsedTime._fields))


def _to_local_time(times: "pd.Series[pd.Timestamp]", timezone: TimeZone) -> "pd.Series[pd.Timestamp]":
    return times.dt.tz_convert(timezone).dt.tz_localize(None)
