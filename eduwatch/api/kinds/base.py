"""The description of an algorithm kind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from eduwatch.api.algorithms import Result
from eduwatch.api.dataset import Dataset

# A result as plain data: JSON values, and a table with a row per student.
EncodedResult = tuple[dict[str, Any], pd.DataFrame]
OutputType = Literal["Int64", "bool", "float"]


@dataclass(frozen=True)
class AlgorithmKind:
    """What the algorithms that extend `base_class` receive, return and alert on."""

    base_class: type[Any]
    result_class: type[Result]
    encode: Callable[[Any, pd.DataFrame], EncodedResult]
    """In the worker: convert a result for the given features to plain data, without its details."""
    decode: Callable[[dict[str, Any], pd.DataFrame, Dataset], tuple[Result, pd.DataFrame]]
    """In the main process: validate that data, and return the result and the `outputs` for a dataset."""
    template: str
    """The source code that `plugins new` writes."""
    class_suffix: str
    """The suffix of the class name in that code."""
    outputs: Mapping[str, OutputType]
    """The pandas dtype of each `MODEL.output`: at most one float and one other. The first ranks students."""
    is_supervised: bool = False
    """Whether it is trained on known outcomes, and has the output `probability`."""
    predicts_in_worker: bool = False
    """Whether its worker also receives the students to score, and calls `fit_predict`."""
    alert_selection: Literal["top_share", "flagged"] | None = None
    """Which students it alerts on: the likeliest `share`, those with the output `flagged`, or none."""
    group_output: str | None = None
    """The output that numbers groups from 1, to which a model's `names` apply."""

    @property
    def name(self) -> str:
        return str(self.base_class.kind)

    @property
    def can_alert(self) -> bool:
        return self.alert_selection is not None
