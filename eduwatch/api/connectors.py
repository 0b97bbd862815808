"""The interface of a connector, which reads a roster and tables of the source kinds from another system."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

from eduwatch.errors import Problem

SECRET_SUFFIX = "_env"

Rows = pd.DataFrame | Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Snapshot:
    """`rows` replace every stored row of `table`. The snapshots of one read are concatenated."""

    table: str
    rows: Rows


@dataclass(frozen=True)
class Update:
    """`rows` are added to `table`, and replace the stored rows that equal one of them in the columns `key`.

    With an empty `key`, nothing is replaced. Rows of the same read never replace each other.
    """

    table: str
    rows: Rows
    key: Sequence[str] = ()


@dataclass(frozen=True)
class Deletion:
    """Withdraws the stored rows of `table` that equal one of `keys` in every column that `keys` has.

    Rows of the same read are not affected.
    """

    table: str
    keys: Rows


@dataclass(frozen=True)
class Cursor:
    """A JSON-serializable `value` that the next read receives. It must hold no secret or student data."""

    value: Any


@dataclass(frozen=True)
class Notice:
    """A warning for the operator, who is mailed each `message` once. It must name no student."""

    message: str


Change = Snapshot | Update | Deletion | Cursor | Notice


@dataclass(frozen=True)
class ReadRequest:
    """The input of `Connector.read`.

    Attributes
    ----------
    as_of : date
        The last day that the cycle will consider. Later rows are allowed.
    cursor : JSON value or None
        The last `Cursor` of the previous read. If None, the read replaces all that is stored.
    timezone : str
        The workspace's IANA time zone.
    directory : Path
        The absolute workspace directory, against which relative paths are resolved.
    timeout : float
        The seconds after which the read is terminated.
    stored_tables : mapping of str to DataFrame
        The stored rows as text, by table, even if `cursor` is None. See `Connector.needs_stored_tables`.
    """

    as_of: date
    cursor: Any = None
    timezone: str = "UTC"
    directory: Path = field(default_factory=Path.cwd)
    timeout: float = 600
    stored_tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)


class Connector(BaseModel):
    """Base class of connectors. Its pydantic fields are its parameters; `name` selects it in the settings.

    A parameter whose name ends in `_env` names an environment variable that holds a secret.
    """

    model_config = ConfigDict(extra="forbid")

    name: ClassVar[str]
    needs_stored_tables: ClassVar[bool | tuple[str, ...]] = False
    """True for all tables in `ReadRequest.stored_tables`, or the names of some."""

    @abstractmethod
    def read(self, request: ReadRequest) -> Iterator[Change]:
        """Yield what has changed since `request.cursor`. If this raises, nothing of the read is stored.

        The message of a `Problem` is mailed to the operator, so it must not quote student data.
        """

    @classmethod
    def find_input_path(cls, path: Path) -> Path | None:
        """Return the parameter `path` with which `init` should use this connector for `path`, or None."""
        return None

    @field_validator("*")
    @classmethod
    def _check_variable_name(cls, value: Any, info: ValidationInfo) -> Any:
        if str(info.field_name).endswith(SECRET_SUFFIX) and value and not str(value).isidentifier():
            raise ValueError("this is not the secret; name the environment variable that holds it.")
        return value


def get_secret(variable: str) -> str:
    """Return the value of the environment variable `variable`. Raise `Problem` if it is unset or empty."""
    if not os.environ.get(variable):
        raise Problem(f"The environment variable {variable} is not set; put the connector's secret in it.")
    return os.environ[variable]
