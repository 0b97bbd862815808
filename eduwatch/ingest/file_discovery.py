"""Find the input files that match a source's `path` pattern."""

import glob
import re
from hashlib import file_digest, sha256
from pathlib import Path
from typing import NamedTuple

from eduwatch.config.field_types import PLACEHOLDER
from eduwatch.readers.fingerprint import get_fingerprint

_BLOCK_BYTES = 1 << 18
_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}
_TOKEN_PATTERN = re.compile(r"\*\*/|\{[^{}/]+\}|\[[^]/]+\]|.", re.DOTALL)
# Lock files of spreadsheet programs, and incomplete downloads.
_TEMPORARY_FILE_PATTERN = re.compile(r"^~\$|\.(tmp|part|crdownload)$")


class SourceFile(NamedTuple):
    """An input file. `name` is as matched in the workspace, and `fingerprint` detects modification."""

    path: Path
    name: str
    placeholders: dict[str, str]
    fingerprint: str

    def compute_checksums(self, prefix_size: int) -> tuple[str, str]:
        """Return the SHA-256 checksums of the file's first `prefix_size` bytes, and of all of it."""
        hasher = sha256()
        with self.path.open("rb") as file:
            while block := file.read(min(prefix_size - file.tell(), _BLOCK_BYTES)):
                hasher.update(block)
            return hasher.hexdigest(), file_digest(file, lambda: hasher).hexdigest()


def find_files(workspace_directory: Path, path: str) -> list[SourceFile]:
    """Return the files that match `path` in `workspace_directory`, oldest modification time first.

    A file named exactly `path` takes precedence, even if the name contains [brackets].
    """
    if (workspace_directory / path).is_file():
        return [SourceFile(workspace_directory / path, path, {}, get_fingerprint(workspace_directory / path))]
    names = glob.glob(PLACEHOLDER.sub("*", path), root_dir=workspace_directory, recursive=True)  # noqa: PTH207
    files = [
        SourceFile(
            workspace_directory / name,
            name.encode(errors="replace").decode(),
            placeholders,
            get_fingerprint(workspace_directory / name),
        )
        for name in names
        if (workspace_directory / name).is_file() and not _TEMPORARY_FILE_PATTERN.search(Path(name).name)
        if (placeholders := match_placeholders(path, name.encode(errors="replace").decode())) is not None
    ]
    return sorted(files, key=lambda file: (file.path.stat().st_mtime_ns, file.name))


def is_glob(path: str) -> bool:
    """Return whether `path` contains a wildcard or a placeholder."""
    return bool(re.search(r"[*?{]", path))


def match_placeholders(path: str, name: str) -> dict[str, str] | None:
    """Return the value of each {placeholder} of `path` in the file `name`, or None if it does not match."""
    match = re.fullmatch("".join(map(_token_to_regex, _TOKEN_PATTERN.findall(path))), name)
    return dict(zip(PLACEHOLDER.findall(path), match.groups(), strict=True)) if match else None


def _token_to_regex(token: str) -> str:
    if token in _WILDCARDS or len(token) == 1:
        return _WILDCARDS.get(token, re.escape(token))
    return "([^/]+?)" if token.startswith("{") else "[^/]"
