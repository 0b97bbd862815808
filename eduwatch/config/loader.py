"""Load TOML into pydantic models, with errors that name the file, the key and the fix."""

import tomllib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator
from pydantic_core import ErrorDetails

from eduwatch.errors import Problem, format_suggestion

T = TypeVar("T")

MAX_BYTES = 1_000_000


class Section(BaseModel):
    """A table in a settings or rule file."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, raw_value: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in raw_value if isinstance(raw_value, dict) else ():
            if key not in keys:
                raise ValueError(f"there is no key '{key}'; {format_suggestion(key, keys)}")
        return raw_value


def read_text(path: Path) -> str:
    """Read `path` as UTF-8. Raise `Problem` if it is unreadable or larger than `MAX_BYTES`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Problem(f"{path.name} is over {MAX_BYTES:,} bytes; split it, or remove what is not TOML.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Problem(f"{path.name} is not UTF-8 text; save it again as UTF-8.") from None
    except OSError as error:
        raise Problem(f"{path} cannot be read ({error.strerror}); check the file and its owner.") from None


# Building a validator takes longer than validating a file.
_get_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def parse_toml(text: str, model_type: type[T], file_name: str, context: object = None) -> T:
    """Parse `text` as `model_type`, passing `context` to validators. Errors start with `file_name`."""
    try:
        adapter: TypeAdapter[T] = _get_adapter(model_type)
        return adapter.validate_python(tomllib.loads(text), context=context)
    except tomllib.TOMLDecodeError as error:
        raise Problem(
            f"{file_name} is not valid TOML: {error}; check the quotes and brackets there."
        ) from None
    except RecursionError:
        raise Problem(f"{file_name} is nested too deeply; remove the extra brackets.") from None
    except ValidationError as error:
        raise Problem(f"{file_name}{format_validation_error(error.errors()[0])}") from None


def format_validation_error(error: ErrorDetails) -> str:
    """Format pydantic's `error` as the suffix of a message that starts with the file name."""
    keys = [str(key) for key in error["loc"] if isinstance(key, str)]
    if error["type"] == "missing":
        cause = f"the key '{keys.pop()}' is missing; add it."
    elif error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] in ("model_type", "dict_type"):
        cause = "this must be a table; put its keys under a [heading] or in { braces }."
    else:
        cause = f"{error['msg'].replace('Input should', 'this must')}, not {error['input']!r}."
    return f", {'.'.join(keys)}: {cause}" if keys else f": {cause}"
