"""Add a shadow model to a workspace's settings for each combination of the values that are compared."""

import json
import math
import tomllib
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import tomlkit

from eduwatch.config.settings import SETTINGS_FILE, ModelSettings
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.errors import Problem, format_suggestion
from eduwatch.runner.jobs import check_params
from eduwatch.runner.registry import discover_plugins
from eduwatch.workspace import Workspace

MAX_VARIANTS = 50
# A key that is none of these is a parameter of the model's algorithm.
SETTING_KEYS = ModelSettings.model_fields.keys() - {"plugin", "params", "alert"}


class Variants(NamedTuple):
    """A `config` with the added models. `baselines` maps each to the first variant of the same model."""

    config: WorkspaceConfig
    baselines: dict[str, str]


def add_variants(workspace: Workspace, values: Mapping[str, Sequence[Any]]) -> Variants:
    """Return the configuration of `workspace` with variants for `values`, which is keyed by "MODEL.KEY"."""
    if not values:
        return Variants(workspace.config, {})
    registry, texts = discover_plugins(workspace.directory), workspace.config.texts
    document, params_by_variant, baselines = tomllib.loads(texts[SETTINGS_FILE]), {}, dict[str, str]()
    for model_name, model_values in _group_by_model(values, workspace.settings.models).items():
        model, names = workspace.settings.models[model_name], []
        for combination in product(*model_values.values()):
            changes = dict(zip(model_values, combination, strict=True))
            names.append(name := _format_name(model_name, changes))
            settings = {key: changes.pop(key) for key in SETTING_KEYS & changes.keys()}
            table = document["models"][model_name] | settings | {"alert": False}
            document["models"][name] = {key: value for key, value in table.items() if value is not None}
            params_by_variant[name] = model.params | changes
            check_params(registry.get_algorithm(model.plugin), params_by_variant[name])
        baselines |= {name: names[0] for name in names if name != names[0]}
    config = WorkspaceConfig.parse({**texts, SETTINGS_FILE: tomlkit.dumps(document)})
    for name, params in params_by_variant.items():  # Set after parsing, because TOML has no None.
        config.settings.models[name].params.update(params)
    return Variants(config, baselines)


def _group_by_model(
    values: Mapping[str, Sequence[Any]], models: Mapping[str, ModelSettings]
) -> dict[str, dict[str, Sequence[Any]]]:
    grouped: dict[str, dict[str, Sequence[Any]]] = {}
    for path, path_values in values.items():
        model, _, key = path.rpartition(".")
        if model not in models:
            hint = format_suggestion(model, models) if model else f"write it as MODEL.{key}."
            raise Problem(f"'{path}' names no model; {hint}")
        if not isinstance(path_values, list | tuple | range) or not path_values:
            raise Problem(f"The values of '{path}' are {path_values!r}; give a list of one or more.")
        grouped.setdefault(model, {})[key] = path_values
    variant_count = sum(math.prod(map(len, by_key.values())) for by_key in grouped.values())
    if variant_count > MAX_VARIANTS:
        raise Problem(
            f"The values make {variant_count:,} variants; compare at most {MAX_VARIANTS} at a time."
        )
    return grouped


def _format_name(model: str, changes: Mapping[str, Any]) -> str:
    assignments = (
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)}"
        for key, value in changes.items()
    )
    return f"{model}[{', '.join(assignments)}]"
