"""Locate plugins and load them through pluggy. `Plugin.load` runs plugin code in the calling process."""

import hashlib
import inspect
import linecache
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib import import_module, metadata
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import pluggy

from eduwatch.api import hooks
from eduwatch.api.algorithms import Algorithm
from eduwatch.api.connectors import Connector
from eduwatch.api.kinds import KINDS
from eduwatch.api.notifiers import Notifier
from eduwatch.config.features import CORE_AGGREGATES
from eduwatch.errors import Problem, format_suggestion
from eduwatch.runner.preloading import find_library_imports

T = TypeVar("T", Algorithm, Notifier, Connector)

BUILT_IN = "built-in"
NAME_PATTERN = re.compile(r"\w[\w-]*")
HOOK_NAMES = ("register_algorithms", "register_notifiers", "register_sources", "register_aggregates")


class LoadedPlugin(NamedTuple):
    """The classes and functions that a plugin registers, by name, and its source code."""

    algorithms: dict[str, type[Algorithm]]
    notifiers: dict[str, type[Notifier]]
    connectors: dict[str, type[Connector]]
    aggregates: dict[str, hooks.AggregateFunction]
    code: str


@dataclass(frozen=True)
class Plugin:
    """An installed module, or a file in a workspace's `plugins/` directory.

    A file and its helper modules are read once into `sources` and executed from there. The recorded code is
    therefore the executed code even if the file changes, and it can be sent to another machine.
    """

    origin: str
    module: str
    version: str = ""
    sources: dict[str, str] = field(default_factory=dict)
    libraries: Sequence[str] = ()
    """The imports that the fork server preloads for its workers."""

    def load(self) -> LoadedPlugin:
        """Import the plugin and call its hooks."""
        if self.sources:
            return _register_module(self._execute_sources(), _join_sources(self.sources))
        return _load_installed(self.module)

    def _execute_sources(self) -> ModuleType:
        for previous_importer in [finder for finder in sys.meta_path if isinstance(finder, _SourceImporter)]:
            previous_importer.uninstall()
        importer = _SourceImporter(self.sources)
        sys.meta_path.append(importer)
        module = sys.modules[self.module] = module_from_spec(importer.create_spec(self.module, self.origin))
        importer.exec_module(module)
        return module


def list_installed_plugins() -> list[Plugin]:
    """Return a plugin for each entry point in the group `eduwatch`, built-ins first."""
    return list(_find_installed_plugins(*sys.path))


@cache  # Listing reads the metadata of every installed package.
def _find_installed_plugins(*_import_path: str) -> list[Plugin]:
    plugins = [_create_plugin(entry_point) for entry_point in metadata.entry_points(group="eduwatch")]
    return sorted(plugins, key=lambda plugin: (plugin.origin != BUILT_IN, plugin.origin, plugin.module))


def read_plugin_file(path: Path) -> Plugin:
    """Read the plugin at `path`, and the helper modules (`_*.py`) in the same directory."""
    sources = {}
    for file in [path, *sorted(path.parent.glob("_*.py"))]:
        try:
            sources[f"plugins/{file.name}"] = decode_source(file.read_bytes())
        except OSError as error:
            raise Problem(
                f"{file.name} cannot be read ({error.strerror}); check the file and its owner."
            ) from None
        except (SyntaxError, UnicodeError):
            raise Problem(f"{file.name} is not UTF-8 text; save it again as UTF-8.") from None
    # The prefix stops a file named random.py or sklearn.py from shadowing a library.
    module = "eduwatch_workspace_" + re.sub(r"\W", "_", path.stem)
    code = _join_sources(sources)
    version = compute_code_checksum(code)[:8]
    return Plugin(f"plugins/{path.name}", module, version, sources, find_library_imports(code))


@lru_cache(maxsize=16)
def compute_code_checksum(code: str) -> str:
    """Return the SHA-256 of `code` in hexadecimal."""
    return hashlib.sha256(code.encode()).hexdigest()


def _create_plugin(entry_point: metadata.EntryPoint) -> Plugin:
    assert entry_point.dist
    package_metadata = entry_point.dist.metadata
    return Plugin(
        BUILT_IN if package_metadata["Name"] == "eduwatch" else package_metadata["Name"],
        entry_point.value,
        package_metadata["Version"],
    )


@cache  # A module is imported once, so its source must be read at that moment, not after an upgrade.
def _load_installed(target: str) -> LoadedPlugin:
    name, _, attribute = target.partition(":")
    module = import_module(name)
    file = Path(inspect.getfile(module))
    files = sorted(file.parent.rglob("*.py")) if module.__package__ else [file]
    sources = {
        path.relative_to(file.parent).as_posix(): decode_source(path.read_bytes())
        for path in files
        if path.suffix == ".py"
    }
    return _register_module(getattr(module, attribute) if attribute else module, _join_sources(sources))


def _join_sources(sources: dict[str, str]) -> str:
    if len(sources) == 1:
        return "".join(sources.values())
    return "\n".join(f"# ---- {name}\n{source}" for name, source in sources.items())


def _register_module(module: object, code: str) -> LoadedPlugin:
    """Call the hooks of `module`, with its own plugin manager so that an error affects no other plugin."""
    manager = pluggy.PluginManager("eduwatch")
    manager.add_hookspecs(hooks)
    manager.register(module, "plugin")
    implemented = [caller.name for caller in manager.get_hookcallers(module) or []]
    for name in implemented:
        if name not in HOOK_NAMES:
            raise Problem(f"There is no hook '{name}'; {format_suggestion(name, HOOK_NAMES)}")
    for name in HOOK_NAMES:
        if name not in implemented and hasattr(module, name):
            raise Problem(f"{name} is not marked as a hook; put @eduwatch.hookimpl above it.")
    if not implemented:
        raise Problem(
            "It registers nothing; add register_algorithms with @eduwatch.hookimpl, "
            "or, if it only helps other plugins, begin its name with an underscore."
        )
    algorithms = _collect_classes(manager.hook.register_algorithms, Algorithm)  # type: ignore[type-abstract]
    notifiers = _collect_classes(manager.hook.register_notifiers, Notifier)  # type: ignore[type-abstract]
    connectors = _collect_classes(manager.hook.register_sources, Connector)  # type: ignore[type-abstract]
    aggregates = _collect_functions(manager.hook.register_aggregates)
    return LoadedPlugin(algorithms, notifiers, connectors, aggregates, code)


def _call_hook(hook: pluggy.HookCaller, item_type: str) -> Sequence[Any]:
    hook_result: Any = next(iter(hook()), None) if hook.get_hookimpls() else []
    if not isinstance(hook_result, list | tuple):
        raise Problem(f"{hook.name} returned {hook_result!r}; return a list of {item_type}.")
    return hook_result


def _collect_functions(hook: pluggy.HookCaller) -> dict[str, hooks.AggregateFunction]:
    functions: dict[str, hooks.AggregateFunction] = {}
    for function in _call_hook(hook, "functions"):
        if not (inspect.isfunction(function) and NAME_PATTERN.fullmatch(name := function.__name__)):
            raise Problem(f"{hook.name} lists {function!r}; list functions that are defined with `def`.")
        if name in CORE_AGGREGATES or functions.setdefault(name, function) is not function:
            raise Problem(f"There is already an aggregate '{name}'; rename the function.")
    return functions


def _collect_classes(hook: pluggy.HookCaller, base_class: type[T]) -> dict[str, type[T]]:
    classes: dict[str, type[T]] = {}
    for plugin_class in _call_hook(hook, "classes"):
        if not (isinstance(plugin_class, type) and issubclass(plugin_class, base_class)):
            raise Problem(
                f"{hook.name} lists {plugin_class!r};"
                f" list classes that extend eduwatch.{base_class.__name__}."
            )
        check_class(plugin_class)
        if classes.setdefault(plugin_class.name, plugin_class) is not plugin_class:
            raise Problem(
                f"{classes[plugin_class.name].__name__} and {plugin_class.__name__} "
                f"are both named '{plugin_class.name}'; rename one."
            )
    return classes


def check_class(plugin_class: type[Algorithm | Notifier | Connector]) -> None:
    """Raise `Problem` if `plugin_class` has an invalid name or kind, or is abstract."""
    class_name, name = plugin_class.__name__, getattr(plugin_class, "name", None)
    if not isinstance(name, str) or not NAME_PATTERN.fullmatch(name):
        raise Problem(
            f"{class_name} needs a name of letters, digits and underscores;"
            f' add name = "{class_name.lower()}".'
        )
    if issubclass(plugin_class, Algorithm) and getattr(plugin_class, "kind", None) not in list(KINDS):
        *others, last = (kind.base_class.__name__ for kind in KINDS.values())
        raise Problem(f"{class_name} is of no kind; extend {', '.join(others)} or {last}.")
    if inspect.isabstract(plugin_class):
        raise Problem(
            f"{class_name} has no {' or '.join(sorted(plugin_class.__abstractmethods__))} method; add it."
        )


class _SourceImporter(Loader, MetaPathFinder):
    """Imports modules from `sources`, and registers their text for tracebacks and `inspect`."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources
        self.module_names: list[str] = []

    def uninstall(self) -> None:
        sys.meta_path.remove(self)
        for name in self.module_names:
            sys.modules.pop(name, None)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        file = f"plugins/{fullname}.py"
        return self.create_spec(fullname, file) if fullname.startswith("_") and file in self.sources else None

    def create_spec(self, name: str, file: str) -> ModuleSpec:
        linecache.cache[file] = (0, None, self.sources[file].splitlines(keepends=True), file)
        self.module_names.append(name)
        spec = ModuleSpec(name, self, origin=file)
        spec.has_location = True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        file = str(module.__file__)
        exec(compile(self.sources[file], file, "exec", dont_inherit=True), vars(module))
