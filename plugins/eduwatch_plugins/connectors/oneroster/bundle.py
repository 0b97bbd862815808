"""Open a OneRoster bundle, and read the columns that are needed from its files."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pandas as pd

import eduwatch
from eduwatch import Problem

Files = Mapping[str, Path | zipfile.Path]  # By lowercase name without `.csv`.


class _Schema(NamedTuple):
    required: tuple[str, ...]
    optional: tuple[str, ...]


# Every file also has `sourcedId` and `status`. No other column, such as `password`, leaves this module.
SCHEMAS = {
    "users": _Schema((), ("role", "enabledUser", "identifier", "givenName", "familyName", "email")),
    "roles": _Schema(("userSourcedId", "role"), ("roleType", "endDate")),
    "academicSessions": _Schema((), ("startDate", "endDate")),
    "classes": _Schema(("title",), ("classCode", "classType", "termSourcedIds")),
    "enrollments": _Schema(("classSourcedId", "userSourcedId", "role"), ("primary", "beginDate", "endDate")),
    "lineItems": _Schema(("classSourcedId",), ("title", "dueDate", "resultValueMax")),
    "results": _Schema(
        ("lineItemSourcedId", "studentSourcedId", "score"), ("scoreStatus", "textScore", "missing")
    ),
}
_NUMBER_COLUMNS = {"score", "resultValueMax"}
_ENUM_COLUMNS = {
    "status",
    "role",
    "roleType",
    "enabledUser",
    "classType",
    "primary",
    "scoreStatus",
    "missing",
}
_FILE_KEYS = {"manifest", *map(str.lower, SCHEMAS)}
_MARKERS = {"manifest": b"oneroster", "users": b"sourcedid"}
_MARKER_SEARCH_BYTES = 4096
# RuntimeError is raised for an encrypted member, or an unsupported compression method.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


@dataclass(frozen=True)
class ParseOptions:
    """The `timezone` of parsed times, and the connector's parameters that affect parsing."""

    timezone: str
    encoding: str | None
    time_format: str | None
    values: Mapping[str, float]


class BundleFile(NamedTuple):
    """The `rows` of one file. Unless `is_delta`, they replace all earlier rows."""

    rows: pd.DataFrame
    is_delta: bool


def find_enclosing_bundle(path: Path) -> Path | None:
    """Return `path` if it is a bundle, or its directory if the manifest there lists it; otherwise None."""
    try:
        if path.suffix.lower() == ".csv":
            manifest = (path.parent / "manifest.csv").read_bytes().decode(errors="replace").lower()
            is_listed = path.stem == "manifest" or re.search(
                rf"file\.{re.escape(path.stem.lower())}\b", manifest
            )
            return path.parent if is_listed and "oneroster" in manifest else None
        if path.is_dir():
            return path if any(map(_identifies_bundle, path.iterdir())) else None
        with zipfile.ZipFile(path) as archive:
            members = (zipfile.Path(archive, name) for name in archive.namelist())
            return path if any(map(_identifies_bundle, members)) else None
    except (OSError, *_ZIP_ERRORS):
        return None


def _identifies_bundle(file: Path | zipfile.Path) -> bool:
    """Return whether `file` is OneRoster's manifest.csv or users.csv. Other exports use these names too."""
    if not (marker := _MARKERS.get(_get_file_key(file.name) or "")):
        return False
    with file.open("rb") as stream:
        return marker in stream.read(_MARKER_SEARCH_BYTES).replace(b"\0", b"").lower()  # UTF-16 has NULs.


def find_bundles(directory: Path, pattern: str) -> list[Path]:
    """Return the path `pattern`, relative to `directory`, or else its glob matches in sorted order."""
    path = directory / Path(pattern).expanduser()
    paths = [path] if path.exists() else sorted(Path(path.anchor).glob(str(path.relative_to(path.anchor))))
    if not paths:
        raise Problem(f"No bundle is at path = '{pattern}'; name a OneRoster zip file or directory.")
    return paths


@contextmanager
def open_bundle(path: Path, max_unpacked_mb: int) -> Iterator[Files]:
    """Yield the files of the bundle at `path`. Raise `Problem` if it is over `max_unpacked_mb`.

    A zip file is read in place, so that no copy of its passwords reaches the disk.
    """
    try:
        if path.is_dir():
            files = [file for file in path.iterdir() if file.is_file() and _get_file_key(file.name)]
            _check_size(path, sum(file.stat().st_size for file in files), max_unpacked_mb)
            yield _index_files(path, files)
        else:
            with zipfile.ZipFile(path) as archive:
                # `zipfile` never returns more than a member's declared size.
                _check_size(path, sum(member.file_size for member in archive.infolist()), max_unpacked_mb)
                names = filter(_get_file_key, archive.namelist())
                yield _index_files(path, [zipfile.Path(archive, name) for name in names])
    except _ZIP_ERRORS:
        raise Problem(
            f"{path.name} is not a zip file, or is truncated or encrypted; export it again."
        ) from None
    except OSError as error:
        raise Problem(f"{path} cannot be read ({error.strerror}); check the path and its owner.") from None


def _get_file_key(name: str) -> str | None:
    path = PurePosixPath(name.lower())
    return path.stem if path.suffix == ".csv" and path.stem in _FILE_KEYS else None


def _check_size(path: Path, byte_count: int, max_unpacked_mb: int) -> None:
    if byte_count > max_unpacked_mb * 10**6:
        raise Problem(
            f"{path.name} is {byte_count / 10**6:,.0f} MB unpacked, over max_unpacked_mb = "
            f"{max_unpacked_mb}; export fewer schools or terms, or raise the limit."
        )


def _index_files(path: Path, files: list[Path] | list[zipfile.Path]) -> Files:
    files_by_key: Files = {str(_get_file_key(file.name)): file for file in files}
    if len(files_by_key) < len(files):
        raise Problem(f"{path.name} has several files of the same name; put one bundle in each zip file.")
    if not files_by_key:
        raise Problem(f"{path.name} has no OneRoster file, such as users.csv; export it again.")
    return files_by_key


def compute_digest(files: Files) -> str:
    """Return a SHA-256 digest of the contents of `files`."""
    digest = hashlib.sha256()
    for key in sorted(files):
        with files[key].open("rb") as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def read_files(files: Files, options: ParseOptions) -> dict[str, BundleFile]:
    """Parse those of `files` that the manifest does not mark absent. The keys are those of `SCHEMAS`.

    Without a manifest, a file is a delta if it has a `status`, which a bulk file must leave blank.
    """
    properties = _read_manifest(files["manifest"], options) if "manifest" in files else {}
    parsed_files = {}
    for name, schema in SCHEMAS.items():
        mode = properties.get(f"file.{name.lower()}")
        if name.lower() not in files or mode == "absent":
            continue
        if properties and mode not in ("bulk", "delta"):
            raise Problem(f"manifest.csv does not give file.{name} as bulk, delta or absent; correct it.")
        full_schema = _Schema(("sourcedId", *schema.required), ("status", *schema.optional))
        rows = _read_columns(files[name.lower()], full_schema, options)
        is_delta = mode == "delta" if properties else rows.empty or bool(rows.status.notna().any())
        parsed_files[name] = BundleFile(rows, is_delta)
    return parsed_files


def _read_manifest(file: Path | zipfile.Path, options: ParseOptions) -> dict[str, str]:
    """Return the properties in the manifest `file`, in lower case."""
    rows = _read_columns(file, _Schema(("propertyName", "value"), ()), options)
    properties = dict(zip(rows.propertyName.str.lower(), rows.value.fillna("").str.lower(), strict=True))
    if not properties.get("oneroster.version", "").startswith(("1.1", "1.2")):
        raise Problem("manifest.csv does not give oneroster.version as 1.1 or 1.2; export one of those.")
    return properties


def _read_columns(file: Path | zipfile.Path, schema: _Schema, options: ParseOptions) -> pd.DataFrame:
    """Return the columns of `file` that `schema` names. An optional column that is absent is blank."""
    frames = []
    for chunk in eduwatch.read_chunks(file, expected_columns=schema.required, encoding=options.encoding):
        names = [*schema.required, *filter(chunk.find_column, schema.optional)]
        frames.append(pd.DataFrame({name: _parse_column(chunk, name, options) for name in names}))
    return convert_types(
        pd.concat(frames, ignore_index=True).reindex(columns=[*schema.required, *schema.optional])
    )


def _parse_column(chunk: eduwatch.TextTable, name: str, options: ParseOptions) -> "pd.Series":
    if name == "sourcedId" and (is_blank := chunk.get_column(name).isna()).any():
        raise chunk.locate_error(Problem("the id is blank; export it again."), int(is_blank.argmax()), name)
    if name.endswith("Date"):
        return chunk.read_times(name, options.timezone, options.time_format)
    if name in _NUMBER_COLUMNS:
        return chunk.read_numbers(name, options.values)
    return chunk.get_column(name).str.lower() if name in _ENUM_COLUMNS else chunk.get_column(name)


def convert_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with each column as times, numbers or text, according to its name."""
    return frame.astype(
        {
            name: "datetime64[s]"
            if name.endswith("Date")
            else "float64"
            if name in _NUMBER_COLUMNS
            else "str"
            for name in frame.columns
        }
    )
