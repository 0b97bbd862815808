"""Discover algorithms, notifiers, connectors and aggregates, loading each plugin in isolation."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from eduwatch.api.notifiers import Notifier
from eduwatch.config.features import CORE_AGGREGATES
from eduwatch.errors import Problem, format_suggestion
from eduwatch.runner import loader
from eduwatch.runner.fork_client import start_fork_server
from eduwatch.runner.loader import BUILT_IN, Plugin, compute_code_checksum
from eduwatch.runner.manifest import ParameterInfo
from eduwatch.runner.preloading import find_library_imports
from eduwatch.runner.process_pool import run_tasks
from eduwatch.runner.protocol import Packet, Reply, Task
from eduwatch.runner.worker import execute_task

IMPORT_TIMEOUT_SECONDS = 20
MAX_CACHED_REPLIES = 200

# A plugin, and the header that `describe_plugin` returned for it.
_PluginManifest = tuple[Plugin, dict[str, Any]]

_reply_cache: dict[str, Reply] = {}


@dataclass(frozen=True)
class AlgorithmInfo:
    """The metadata of an algorithm, usable without importing it. `code` is its plugin's source code."""

    name: str
    kind: str
    origin: str
    version: str
    description: str
    parameters: dict[str, ParameterInfo]
    code: str = field(repr=False)
    plugin: Plugin = field(repr=False)


@dataclass(frozen=True)
class ConnectorInfo:
    """The metadata of a connector, usable without importing it."""

    name: str
    description: str
    parameters: dict[str, ParameterInfo]
    needs_stored_tables: bool | Sequence[str]
    plugin: Plugin = field(repr=False)

    def needs_stored_table(self, table: str) -> bool:
        """Return whether a read from a cursor gets the stored rows of `table`."""
        return self.needs_stored_tables is True or table in (self.needs_stored_tables or ())


class PluginLoadError(Problem):
    """A plugin failed to load. Carries its `traceback` and its captured `output`."""

    def __init__(self, message: str, traceback: str = "", output: str = "") -> None:
        super().__init__(message)
        self.traceback, self.output = traceback, output


class _LoadFailure(NamedTuple):
    origin: str
    names: set[str]  # The names that the plugin appears to provide.
    reply: Reply


@dataclass
class PluginRegistry:
    """What the plugins register, by name, and the plugins that failed to load."""

    algorithms: dict[str, AlgorithmInfo] = field(default_factory=dict)
    notifiers: dict[str, Plugin] = field(default_factory=dict)
    connectors: dict[str, ConnectorInfo] = field(default_factory=dict)
    aggregates: dict[str, Plugin] = field(default_factory=dict)
    aggregate_code: dict[str, str] = field(default_factory=dict)
    _load_failures: list[_LoadFailure] = field(default_factory=list)

    @property
    def failures(self) -> list[tuple[str, str]]:
        """The origin and error message of each plugin that cannot be used."""
        return [(failure.origin, str(failure.reply.error)) for failure in self._load_failures]

    def get_algorithm(self, name: str) -> AlgorithmInfo:
        """Return the algorithm `name`. Raise `Problem` if it is unknown or failed to load."""
        if name not in self.algorithms:
            raise self.find_load_error(name) or self._build_unknown_name_error(
                "algorithm", name, self.algorithms
            )
        return self.algorithms[name]

    def load_notifier(self, name: str) -> type[Notifier]:
        """Import the notifier `name` into this process, since it needs credentials that workers lack."""
        if name not in self.notifiers:
            raise self.find_load_error(name) or self._build_unknown_name_error(
                "notifier", name, self.notifiers
            )
        return self.notifiers[name].load().notifiers[name]

    def get_connector(self, name: str) -> ConnectorInfo:
        """Return the connector `name`. Raise `Problem` if it is unknown or failed to load."""
        if name not in self.connectors:
            raise self.find_load_error(name) or self._build_unknown_name_error(
                "connector", name, self.connectors
            )
        return self.connectors[name]

    def get_aggregate_plugin(self, name: str) -> Plugin:
        """Return the plugin of the aggregate `name`. Raise `Problem` if it is unknown or failed to load."""
        if name not in self.aggregates:
            raise self.find_load_error(name) or self._build_unknown_name_error(
                "aggregate", name, [*CORE_AGGREGATES, *self.aggregates]
            )
        return self.aggregates[name]

    def find_load_error(self, name: str) -> PluginLoadError | None:
        """Return the error of a failed plugin that appears to provide `name`, or None."""
        for origin, names, reply in self._load_failures:
            if name in names:
                return PluginLoadError(
                    f"{origin} failed to load: {reply.error}", reply.traceback, reply.output
                )
        return None

    def _build_unknown_name_error(self, category: str, name: str, known_names: Iterable[str]) -> Problem:
        failed_origins = ", ".join(dict(self.failures))
        hint = (
            f" It may be in {failed_origins}, which failed to load; see `eduwatch plugins list`."
            if failed_origins
            else ""
        )
        return Problem(f"There is no {category} '{name}'; {format_suggestion(name, known_names)}{hint}")


def discover_plugins(workspace_directory: Path | None, *, read_docstrings: bool = False) -> PluginRegistry:
    """Inspect the installed plugins, and the current files in `workspace_directory`/plugins if given.

    `read_docstrings` describes each parameter by the docstring below its field, which takes 0.2 s.
    """
    start_fork_server()
    registry, candidates = PluginRegistry(), loader.list_installed_plugins()
    for path in sorted(workspace_directory.glob("plugins/[!_.]*.py")) if workspace_directory else ():
        try:
            candidates.append(loader.read_plugin_file(path))
        except Problem as problem:
            registry._load_failures.append(
                _LoadFailure(f"plugins/{path.name}", {path.stem}, Reply("failed", str(problem)))
            )
    packet = Packet({"read_docstrings": read_docstrings})
    tasks = [
        Task("eduwatch.runner.manifest:describe_plugin", vars(plugin), packet, IMPORT_TIMEOUT_SECONDS)
        for plugin in candidates
    ]
    manifests = []
    for plugin, reply in zip(candidates, run_inspection_tasks(tasks), strict=True):
        if reply.status == "ok":
            manifest = reply.payload.header
            if not plugin.sources and plugin.origin != BUILT_IN:  # A package's code is known only now.
                plugin = replace(plugin, libraries=find_library_imports(manifest["code"]))
            manifests.append((plugin, manifest))
        else:
            registry._load_failures.append(_LoadFailure(plugin.origin, _guess_names(plugin), reply))
    for name, (plugin, manifest) in _resolve_name_conflicts(
        manifests, "algorithms", registry._load_failures
    ).items():
        kind, description, parameters = manifest["algorithms"][name]
        parameters = {key: ParameterInfo(*values) for key, values in parameters.items()}
        registry.algorithms[name] = AlgorithmInfo(
            name, kind, plugin.origin, plugin.version, description, parameters, manifest["code"], plugin
        )
    for name, (plugin, _) in _resolve_name_conflicts(manifests, "notifiers", registry._load_failures).items():
        registry.notifiers[name] = plugin
    for name, (plugin, manifest) in _resolve_name_conflicts(
        manifests, "aggregates", registry._load_failures
    ).items():
        registry.aggregates[name], registry.aggregate_code[name] = plugin, manifest["code"]
    for name, (plugin, manifest) in _resolve_name_conflicts(
        manifests, "connectors", registry._load_failures
    ).items():
        needs_stored_tables, description, parameters = manifest["connectors"][name]
        parameters = {key: ParameterInfo(*values) for key, values in parameters.items()}
        registry.connectors[name] = ConnectorInfo(name, description, parameters, needs_stored_tables, plugin)
    return registry


def _resolve_name_conflicts(
    manifests: list[_PluginManifest], section: str, failures: list[_LoadFailure]
) -> dict[str, _PluginManifest]:
    """Map each name in `section` to its provider, and append conflicts to `failures`.

    A built-in wins a conflict. Otherwise the name is unavailable.
    """
    providers_by_name: dict[str, list[_PluginManifest]] = {}
    for plugin, manifest in manifests:
        for name in manifest[section]:
            providers_by_name.setdefault(name, []).append((plugin, manifest))
    for name, providers in providers_by_name.items():
        if len(providers) > 1:
            locations = " and ".join(
                plugin.origin if plugin.sources else f"{plugin.module} ({plugin.origin})"
                for plugin, _ in providers
            )
            conflict = Reply("failed", f"The name '{name}' is used by {locations}; rename one.")
            failures += [
                _LoadFailure(plugin.origin, {name}, conflict)
                for plugin, _ in providers
                if plugin.origin != BUILT_IN
            ]
    return {
        name: providers[0]
        for name, providers in providers_by_name.items()
        if len(providers) == 1 or providers[0][0].origin == BUILT_IN
    }


def _guess_names(plugin: Plugin) -> set[str]:
    """Guess the names that `plugin` provides from its source and origin, without loading it."""
    declared_names = re.findall(
        r"""\bname\b[^=\n]*=\s*["']([\w-]+)["']""", plugin.sources.get(plugin.origin, "")
    )
    return {*declared_names, Path(plugin.origin).stem.removeprefix("eduwatch-").replace("-", "_")}


def run_inspection_tasks(tasks: Sequence[Task]) -> list[Reply]:
    """Run `tasks` and return their replies in order.

    Built-ins run in this process. Successful replies for workspace files are cached by source text.
    """
    replies = [
        execute_task(task)
        if task.plugin["origin"] == BUILT_IN
        else _reply_cache.get(_compute_cache_key(task))
        for task in tasks
    ]
    pending_indices = [index for index, reply in enumerate(replies) if reply is None]
    for index, reply in zip(pending_indices, run_tasks(tasks[i] for i in pending_indices), strict=True):
        task, replies[index] = tasks[index], reply
        if reply.status == "ok" and task.plugin["sources"]:
            if len(_reply_cache) >= MAX_CACHED_REPLIES:
                _reply_cache.clear()
            _reply_cache[_compute_cache_key(task)] = reply
    return [reply for reply in replies if reply]


def _compute_cache_key(task: Task) -> str:
    return compute_code_checksum(repr(task))
