"""Import and initialize the libraries of a plugin in the fork server, so that its workers inherit them."""

import ast
import pkgutil
import sys
from contextlib import suppress
from importlib import import_module, invalidate_caches

import pandas as pd
import pluggy
import pydantic

from eduwatch.api import hooks
from eduwatch.api.algorithms import Algorithm
from eduwatch.api.dataset import Dataset
from eduwatch.api.details import details_to_json
from eduwatch.api.kinds import KINDS
from eduwatch.api.results import Predictions
from eduwatch.api.ruleset import RuleSet
from eduwatch.runner.serialization import pack_datasets, unpack_datasets

# These take up to a second to import, and start no threads then, so the server can still fork safely.
FORK_SAFE_PACKAGES = ("scipy", "sklearn")


def find_library_imports(code: str) -> list[str]:
    """Return the names that `code` imports from `FORK_SAFE_PACKAGES`, also within functions."""
    names: list[str] = []
    with suppress(SyntaxError, ValueError, RecursionError):  # The worker reports invalid code.
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names += [f"{node.module}.{alias.name}" for alias in node.names]
    return sorted({name for name in names if name.partition(".")[0] in FORK_SAFE_PACKAGES})


def import_libraries(names: list[str]) -> None:
    """Import each of `names`. For the name of a class or function, this imports its module."""
    loaded_names = set(sys.modules)
    for name in names:
        with suppress(Exception):  # If it matters, the worker raises the same error.
            import_module(name)
    if not sys.modules.keys() <= loaded_names:
        warm_up()


def warm_up() -> None:
    """Exercise the libraries as a task does, on a tiny table.

    In the fork server, this triggers their lazy initialization. In an idle worker, it copies the pages that
    a task would write to, which saves the task half of its 5,000 page faults.
    """
    frame = pd.DataFrame({"number": [0.0, 1.0], "text": ["a", "b"]})
    [data] = unpack_datasets(pack_datasets(Dataset(frame, pd.Series([False, True]))))
    RuleSet.from_conditions(["number > 0"], data)
    pydantic.create_model("WarmUp", __base__=Algorithm, number=(float, pydantic.Field(0, ge=0)))
    KINDS["predictor"].encode(Predictions(data.numeric["number"], data.numeric), data.frame)
    details_to_json({"table": frame})
    invalidate_caches()
    pkgutil.resolve_name(f"{__name__}:warm_up")
    pluggy.PluginManager("eduwatch").add_hookspecs(hooks)
    if "sklearn" in sys.modules:
        with suppress(Exception):
            tree = import_module("sklearn.tree").DecisionTreeClassifier(random_state=0)
            tree.fit(data.numeric, data.target).predict_proba(data.numeric)
