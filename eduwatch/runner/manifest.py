"""Describe what a loaded plugin registers, as data that a process can use without importing it."""

import ast
import inspect
from contextlib import suppress
from itertools import pairwise
from textwrap import dedent
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from eduwatch.runner.loader import LoadedPlugin
from eduwatch.runner.protocol import Packet


class ParameterInfo(NamedTuple):
    """The description of one parameter of an algorithm or a connector."""

    type: str
    default: Any
    required: bool
    description: str


def describe_plugin(loaded_plugin: LoadedPlugin, packet: Packet) -> Packet:
    """Worker task: return what `loaded_plugin` registers, and its source code."""
    read_docstrings = packet.header["read_docstrings"]
    algorithms = {
        name: (algorithm.kind, *_describe_class(algorithm, read_docstrings))
        for name, algorithm in loaded_plugin.algorithms.items()
    }
    connectors = {
        name: (connector.needs_stored_tables, *_describe_class(connector, read_docstrings))
        for name, connector in loaded_plugin.connectors.items()
    }
    sections = {
        "algorithms": algorithms,
        "notifiers": list(loaded_plugin.notifiers),
        "connectors": connectors,
        "aggregates": list(loaded_plugin.aggregates),
    }
    return Packet(sections | {"code": loaded_plugin.code})


def _describe_class(
    plugin_class: type[BaseModel], read_docstrings: bool
) -> tuple[str, dict[str, ParameterInfo]]:
    summary = " ".join(inspect.cleandoc(plugin_class.__doc__ or "").split("\n\n")[0].split())
    fields = sorted(plugin_class.model_fields.items(), key=lambda item: item[0] == "seed")
    docstrings = _read_field_docstrings(plugin_class) if read_docstrings else {}
    return summary, {
        info.alias or name: _describe_parameter(info, docstrings.get(name, "")) for name, info in fields
    }


def _read_field_docstrings(plugin_class: type[BaseModel]) -> dict[str, str]:
    """Map the fields of `plugin_class` to their docstrings.

    pydantic's `use_attribute_docstrings` would read them at import, in a sixth of a command's start-up.
    """
    docstrings = {}
    for base_class in reversed(plugin_class.__mro__[: plugin_class.__mro__.index(BaseModel)]):
        with suppress(OSError, TypeError, SyntaxError):  # A class that was created dynamically has no source.
            [definition] = ast.parse(dedent(inspect.getsource(base_class))).body
            for pair in pairwise(getattr(definition, "body", ())):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        docstrings[name] = text
    return docstrings


def _describe_parameter(info: FieldInfo, docstring: str) -> ParameterInfo:
    default = None if info.is_required() else info.get_default(call_default_factory=True, validated_data={})
    return ParameterInfo(
        _format_annotation(info.annotation),
        to_jsonable_python(default, fallback=repr),
        info.is_required(),
        " ".join((info.description or docstring).split()),
    )


def _format_annotation(annotation: Any) -> str:
    """Format `annotation` in Python syntax, without `Annotated` constraints."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _format_annotation(arguments[0])
    if origin in (Union, UnionType, Literal):
        return " | ".join(map(_format_annotation, arguments))
    if arguments:
        return f"{_format_annotation(origin)}[{', '.join(map(_format_annotation, arguments))}]"
    if isinstance(annotation, type):
        return "None" if annotation is NoneType else annotation.__name__
    return "..." if annotation is ... else repr(annotation)
