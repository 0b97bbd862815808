"""Build a `path` pattern that matches a set of files and their later versions, but no other file."""

import glob
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from eduwatch.ingest.file_discovery import find_files, match_placeholders
from eduwatch.source_data.file_names import DATE_STAMP

GENERATED_ROSTER_FILE = "students.csv"  # The roster that init writes, if no file is one.

_WILDCARD_MARKER = "\0"


def get_relative_path(file: Path, workspace_directory: Path) -> str:
    """Return the POSIX path of `file`, relative to `workspace_directory` if it is inside it."""
    return (_get_relative_directory(file, workspace_directory) / file.name).as_posix()


def find_common_pattern(
    files: Sequence[Path],
    workspace_directory: Path,
    placeholder: str,
    stamp_pattern: re.Pattern[str] = DATE_STAMP,
) -> str | None:
    """Return a pattern that matches exactly `files`, or None.

    A match of `stamp_pattern` in the file names becomes `*`, and any other difference becomes `placeholder`.
    """
    names = list({stamp_pattern.sub(_WILDCARD_MARKER, file.name) for file in files})
    if len(files) == 1 and _WILDCARD_MARKER not in names[0]:
        return None
    name = placeholder.join(map(_escape_pattern, _find_common_affixes(names) if len(names) > 1 else names))
    path = (
        Path(_escape_pattern(str(_get_relative_directory(files[0], workspace_directory)))) / name
    ).as_posix()
    matched_files = {file.path.resolve() for file in find_files(workspace_directory, path)}
    is_exact = (
        matched_files == {file.resolve() for file in files}
        and match_placeholders(path, GENERATED_ROSTER_FILE) is None
    )
    return path if is_exact else None


def _get_relative_directory(file: Path, workspace_directory: Path) -> Path:
    """Return the parent of `file`, relative if inside `workspace_directory` so that both can be moved."""
    directory, base = file.parent.resolve(), workspace_directory.resolve()
    return directory.relative_to(base) if directory.is_relative_to(base) else directory


def _find_common_affixes(names: Sequence[str]) -> tuple[str, str]:
    """Return the common prefix and suffix of `names` in whole words: `maths` and `music` share none."""
    prefix = re.sub(r"[^\W_]+$", "", _find_common_prefix(names))
    suffix = _find_common_prefix([name[len(prefix) :][::-1] for name in names])[::-1]
    return prefix, re.sub(r"^[^\W_]+", "", suffix)


def _find_common_prefix(texts: Sequence[str]) -> str:
    return "".join(
        characters[0]
        for characters in takewhile(lambda characters: len(set(characters)) == 1, zip(*texts, strict=False))
    )


def _escape_pattern(text: str) -> str:
    return re.sub("[{}]", "?", glob.escape(text)).replace(_WILDCARD_MARKER, "*")
