"""The built-in algorithms and connectors. They load as any other plugin does."""

from collections.abc import Callable

import pandas as pd

import eduwatch
from eduwatch_plugins.aggregates import slope
from eduwatch_plugins.connectors.canvas import Canvas
from eduwatch_plugins.connectors.moodle import Moodle
from eduwatch_plugins.connectors.oneroster import OneRoster
from eduwatch_plugins.density_peaks import DensityPeaks
from eduwatch_plugins.fisher import FisherSegmentation
from eduwatch_plugins.kprototypes import FuzzyKPrototypes
from eduwatch_plugins.risk_index import RiskIndex
from eduwatch_plugins.scorecard import Scorecard
from eduwatch_plugins.trees import C45, ID3

__all__ = ["C45", "ID3", "DensityPeaks", "FisherSegmentation", "FuzzyKPrototypes", "RiskIndex", "Scorecard"]


@eduwatch.hookimpl
def register_algorithms() -> list[type[eduwatch.Algorithm]]:
    """Return the built-in algorithm classes."""
    return [FuzzyKPrototypes, DensityPeaks, ID3, C45, FisherSegmentation, Scorecard, RiskIndex]


@eduwatch.hookimpl
def register_aggregates() -> list[Callable[[pd.DataFrame], pd.Series]]:
    """Return the built-in aggregate functions."""
    return [slope]


@eduwatch.hookimpl
def register_sources() -> list[type[eduwatch.Connector]]:
    """Return the built-in connector classes."""
    return [Moodle, Canvas, OneRoster]
