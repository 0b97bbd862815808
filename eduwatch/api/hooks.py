"""The pluggy hook specifications. Each hook only registers classes or functions."""

from collections.abc import Callable

import pandas as pd
import pluggy

from eduwatch.api.algorithms import Algorithm
from eduwatch.api.connectors import Connector
from eduwatch.api.notifiers import Notifier

# From a window's rows, with the columns `student`, `day` and `value`, to a number for each `student`.
AggregateFunction = Callable[[pd.DataFrame], pd.Series]

hookspec = pluggy.HookspecMarker("eduwatch")
hookimpl = pluggy.HookimplMarker("eduwatch")


@hookspec
def register_algorithms() -> list[type[Algorithm]]:
    """Return the `Algorithm` subclasses that this plugin provides."""
    raise NotImplementedError


@hookspec
def register_notifiers() -> list[type[Notifier]]:
    """Return the `Notifier` subclasses that this plugin provides."""
    raise NotImplementedError


@hookspec
def register_sources() -> list[type[Connector]]:
    """Return the `Connector` subclasses that this plugin provides."""
    raise NotImplementedError


@hookspec
def register_aggregates() -> list[AggregateFunction]:
    """Return functions, whose names a feature can give as its `aggregate`."""
    raise NotImplementedError
