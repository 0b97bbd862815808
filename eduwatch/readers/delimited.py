"""Parse delimited text. Arrow parses regular blocks; `csv` parses the rest and reports all errors."""

import csv
import io
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from eduwatch.errors import Problem
from eduwatch.readers import limits
from eduwatch.readers.header import MAX_HEADER_SEARCH_ROWS, Row, count_expected_columns, find_header
from eduwatch.readers.raw_table import RawBlock, RawTable

BLOCK_LENGTH = 8_000_000
_IRREGULAR_BLOCK_ROWS = 20_000
SEPARATORS = "\t;,|"
_SAMPLE_BYTES = 16_000_000
# With more candidates, chardet often misidentifies a file that has only a few short non-ASCII names.
_ENCODINGS = [
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "gb18030",
    "cp1252",
]
# Western text has single accented letters. Without any, it may be GBK with too few characters to recognize.
_UNPAIRED_BYTE_PATTERN = re.compile(rb"[\x80-\xff](?<![\x80-\xff]{2})(?![\x80-\xff])")
_ENCODING_HINT = (
    'save it as UTF-8, or name its encoding in the settings, such as encoding = "gbk" or "cp1252".'
)
_UNCLOSED_QUOTE_MESSAGE = 'a quote (") opens here and is not closed; close it, or remove it.'


def open_text(path: Path | zipfile.Path, encoding: str | None, offset: int = 0) -> TextIO:
    """Open `path` as text in `encoding`, or in the detected encoding if that is None.

    With `offset`, the text is the first line followed by the lines from that byte.
    """
    try:
        codec = encoding or _detect_encoding(path)
        return (
            io.TextIOWrapper(_read_header_and_tail(path, offset), codec)
            if offset
            else path.open(encoding=codec)
        )
    except (LookupError, ValueError):
        raise Problem(f"{path.name}: there is no encoding '{encoding}'; {_ENCODING_HINT}") from None


def _read_header_and_tail(path: Path | zipfile.Path, offset: int) -> io.BytesIO:
    with path.open("rb") as file:
        header = file.readline(limits.MAX_LINE_LENGTH)
        file.seek(offset - 1)
        if file.read(1) != b"\n":
            raise Problem(f"{path.name}: no line starts at offset {offset}.")
        return io.BytesIO(header + file.read())


def _detect_encoding(path: Path | zipfile.Path) -> str:
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    encoding = chardet.detect(
        sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, no_match_encoding=None
    )["encoding"]
    if encoding is None:
        raise Problem(f"{path.name} is neither a workbook nor text in a supported encoding; {_ENCODING_HINT}")
    if encoding == "Windows-1252" and not _UNPAIRED_BYTE_PATTERN.search(sample):
        raise Problem(f"{path.name} could be GBK or Windows-1252 text; {_ENCODING_HINT}")
    return "utf-8" if encoding == "ascii" else encoding


class DelimitedReader:
    """A single-pass parser of `stream`. Errors are prefixed with `file_name`."""

    def __init__(self, stream: TextIO, file_name: str) -> None:
        self.stream, self.file_name = stream, file_name
        self.separator, self.column_count = ",", 0
        self.line_number = 1  # The next line to parse.

    def read_raw_table(self, expected_columns: Collection[str]) -> RawTable | None:
        """Detect the separator and header, guided by `expected_columns`. Return None for an empty file."""
        text = self._read_lines().removeprefix("\ufeff")
        if re.match(r"\s*<(\?xml|!doctype|html|table|meta|head)", text, re.IGNORECASE):
            raise Problem(
                f"{self.file_name} is a web page or XML; open it in a spreadsheet and save it as xlsx."
            )
        if re.match(r"(?:\s*+%.*+)*+\s*@relation\s", text, re.IGNORECASE):
            raise Problem(
                f"{self.file_name} is an ARFF file, which is not supported; save it as CSV from Weka."
            )
        separators = SEPARATORS
        if declared := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):
            separators, text, self.line_number = declared[1], text[declared.end() :], 2
        samples = {separator: _parse_sample_rows(text, separator) for separator in separators}
        self.separator = max(
            samples, key=lambda separator: _score_separator(samples[separator], expected_columns)
        )
        sample_rows = samples[self.separator]
        header_index = find_header(sample_rows, expected_columns)
        lines = io.StringIO(text)
        leading_rows = [
            row
            for _, row in islice(
                self._parse_rows(lines, len(text)),
                MAX_HEADER_SEARCH_ROWS if header_index is None else header_index + 1,
            )
        ]
        if header_index is None or not "".join(leading_rows[-1]).strip(SEPARATORS):
            return None
        self.column_count = len(leading_rows[-1])
        return RawTable(
            leading_rows[-1],
            sample_rows[header_index + 1 :],
            self._generate_blocks(lines.read()),
            self.separator,
        )

    def _generate_blocks(self, text: str) -> Iterator[RawBlock]:
        text = text or self._read_lines()
        while text:
            if block := self._parse_regular_block(text):
                yield block
            else:
                yield from self._parse_irregular_blocks(text)
            text = self._read_lines()

    def _read_lines(self, length: int | None = None) -> str:
        """Read `length` characters (default `BLOCK_LENGTH`), and then to the end of the line."""
        try:
            text = self.stream.read(BLOCK_LENGTH if length is None else length)
            line_remainder = self.stream.readline(limits.MAX_LINE_LENGTH + 1)
        except UnicodeError:
            raise Problem(
                f"{self.file_name} is not all {self.stream.encoding} text; {_ENCODING_HINT}"
            ) from None
        text += line_remainder
        if (start := _find_long_line(text)) is not None:
            cause = (
                f"the line is over {limits.MAX_LINE_LENGTH:,} characters long; "
                "check that this file is a table."
            )
            raise self._build_error(self.line_number + text.count("\n", 0, start), cause)
        if (nul_index := text.find("\0")) >= 0:
            cause = "there are zero bytes, as in a file that is damaged or not text; export it again as CSV."
            raise self._build_error(self.line_number + text.count("\n", 0, nul_index), cause)
        return text.removesuffix("\x1a")

    def _parse_regular_block(self, text: str) -> RawBlock | None:
        """Parse `text` with Arrow. Return None if row lengths differ or the quoting is ambiguous."""
        table = _parse_with_arrow(text, self.separator, self.column_count)
        if table is None:
            return None
        line_counts = np.ones(len(table), np.int64)
        if '"' in text:
            line_counts += sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
        starts = np.cumsum(line_counts) - line_counts
        if line_counts.max() > 1:
            lines = io.StringIO(text).readlines()
            rows = (
                lines[starts[index] : starts[index] + line_counts[index]]
                for index in np.flatnonzero(line_counts > 1)
            )
            if line_counts[-1] > 1 or not all(map(self._is_one_row, rows)):
                return None
        block = RawBlock([column.chunk(0) for column in table[:-1].columns], self.line_number + starts[:-1])
        self.line_number += int(starts[-1])
        return block

    def _parse_irregular_blocks(self, text: str) -> Iterator[RawBlock]:
        numbered_rows = (pair for pair in self._parse_rows(io.StringIO(text), len(text)) if pair[1])
        column_count, short_lines, row_count = self.column_count, list[int](), 0
        while batch := list(islice(numbered_rows, _IRREGULAR_BLOCK_ROWS)):
            short_lines += [line for line, row in batch if 1 < len(row) < column_count]
            row_count += len(batch)
            # Join all cells beyond the header into one, so that a long row cannot widen the block.
            rows = [
                row if len(row) <= column_count else [*row[:column_count], "".join(row[column_count:])]
                for _, row in batch
            ]
            yield RawBlock.from_rows(rows, [line for line, _ in batch])
        if row_count > 1 and short_lines == [self.line_number - 1] and not text.endswith("\n"):
            raise self._build_error(
                short_lines[0], "the file stops in the middle of a row; export or copy it again."
            )

    def _parse_rows(self, text: io.StringIO, length: int) -> Iterator[tuple[int, Row]]:
        """Yield (line number, row) for rows that start in `text`. The last may continue in the stream."""
        consumed_lines: list[str] = []

        def generate_lines() -> Iterator[str]:
            for line in chain(text, iter(lambda: self._read_lines(0), "")):
                consumed_lines.append(line)
                yield line
            consumed_lines.append("")  # The parser reads past EOF only inside quotes.

        parser = _create_parser(generate_lines(), self.separator)
        while text.tell() < length:
            try:
                row = next(parser)
            except csv.Error:
                length_message = f"a cell is over {limits.MAX_CELL_LENGTH:,} characters long; shorten it."
                raise self._build_error(
                    self.line_number, _UNCLOSED_QUOTE_MESSAGE if len(consumed_lines) > 1 else length_message
                ) from None
            if len(consumed_lines) > 1 and not self._is_one_row(consumed_lines):
                raise self._build_error(self.line_number, _UNCLOSED_QUOTE_MESSAGE)
            line_number, self.line_number = self.line_number, self.line_number + len(consumed_lines)
            consumed_lines.clear()
            yield line_number, tuple(row)  # Unlike lists, tuples are untracked by the garbage collector.

    def _is_one_row(self, lines: list[str]) -> bool:
        """Return whether `lines` are one row with a multiline cell, not rows joined by a stray quote."""
        separators = [line.count(self.separator) for line in lines]
        if set(separators) == {self.column_count - 1} and sum(separators) >= 6:
            return False
        try:
            return len(list(_create_parser(lines, self.separator, strict=True))) == 1
        except csv.Error:
            return False

    def _build_error(self, line_number: int, cause: str) -> Problem:
        return Problem(f"{self.file_name}, line {line_number}: {cause}")


def _find_long_line(text: str) -> int | None:
    """Return the index in `text` of the first line longer than `limits.MAX_LINE_LENGTH`, or None."""
    start = 0
    while len(text) - start > limits.MAX_LINE_LENGTH:
        newline_index = text.rfind("\n", start, start + limits.MAX_LINE_LENGTH + 1)
        if newline_index < 0:
            return start
        start = newline_index + 1
    return None


def _parse_with_arrow(text: str, separator: str, column_count: int) -> pa.Table | None:
    """Parse `text` plus a blank sentinel row, or return None if Arrow cannot.

    The sentinel is parsed as a separate row only if every quote is closed.
    """
    if ('"' in text and f'{separator} "' in text) or not separator.isascii():
        return None
    first_row = next(_create_parser([text[: text.find("\n")][: limits.MAX_CELL_LENGTH]], separator), [])
    names = [str(index) for index in range(max(len(first_row), column_count))]
    if len(names) > limits.MAX_COLUMNS:
        return None
    data = text.encode() + (b"\n" if text.endswith("\n") else b"\n\n")
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
            ),
        ).combine_chunks()
    except pa.ArrowInvalid:
        return None


def _create_parser(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _parse_sample_rows(text: str, separator: str) -> list[Row]:
    rows: list[Row] = []
    # A wrong separator may raise csv.Error. A real error recurs in the full parse, with its line number.
    with suppress(csv.Error):
        rows.extend(
            islice(
                _create_parser(io.StringIO(text[: limits.MAX_LINE_LENGTH]), separator), MAX_HEADER_SEARCH_ROWS
            )
        )
    return rows


def _score_separator(rows: list[Row], expected_columns: Collection[str]) -> tuple[int, int, int]:
    """Score `rows` split at one separator: (expected columns matched, rows split, header width)."""
    header_index = find_header(rows, expected_columns)
    if header_index is None:
        return 0, 0, 0
    column_count = len(rows[header_index])
    split_row_count = sum(len(row) > 1 for row in rows[header_index:]) if column_count > 1 else 0
    return count_expected_columns(rows[header_index], expected_columns), split_row_count, column_count
