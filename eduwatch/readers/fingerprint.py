"""Detect that a file has changed, without reading it."""

from pathlib import Path

from eduwatch.errors import Problem


def get_fingerprint(path: Path) -> str:
    """Return a string that changes when `path` is written or replaced. It is stored between cycles.

    It includes ctime, because a copy may preserve both size and mtime.
    """
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def get_fingerprint_size(fingerprint: str) -> int:
    """Return the size in bytes of the file that had `fingerprint`."""
    return int(fingerprint.partition(" ")[0])


def check_unchanged(path: Path, fingerprint: str) -> None:
    """Raise `Problem` if `path` no longer has `fingerprint`."""
    if get_fingerprint(path) != fingerprint:
        raise Problem(f"{path.name} changed while it was read; try again once the export has finished.")
