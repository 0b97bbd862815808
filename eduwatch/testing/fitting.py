"""Fit an algorithm in this process, and validate its result as a cycle does."""

from dataclasses import replace

import pandas as pd

from eduwatch.api.algorithms import Algorithm, Result, Skip
from eduwatch.api.dataset import Dataset
from eduwatch.api.kinds import KINDS
from eduwatch.runner import fitting
from eduwatch.runner.result_validation import validate_result
from eduwatch.testing.sample_data import copy_dataset


def prepare_input(algorithm: Algorithm, data: Dataset) -> Dataset:
    """Return a copy of `data`, without the target unless `algorithm` is supervised."""
    return copy_dataset(data if KINDS[algorithm.kind].is_supervised else replace(data, target=None))


def fit_and_validate(
    algorithm: Algorithm, data: Dataset, applied_to: Dataset | None = None
) -> tuple[Result, pd.DataFrame]:
    """Fit `algorithm` on `data`, and return its result and outputs for `applied_to` (default: `data`)."""
    kind, applied_to = KINDS[algorithm.kind], applied_to or data
    scored = copy_dataset(replace(applied_to, target=None)) if kind.predicts_in_worker else None
    fit_input = prepare_input(algorithm, data)
    payload = fitting.fit_and_serialize(algorithm.model_copy(deep=True), fit_input, scored)
    return validate_result(kind, payload, applied_to)


def check_edge_cases(algorithm: Algorithm, *cases: Dataset) -> str:
    """Check that `algorithm` gives a valid result or skips on each of `cases`. Return the skip reasons."""
    reasons = {}
    for data in cases:
        try:
            fit_and_validate(algorithm, data)
        except Skip as reason:
            reasons[f"Skips: {reason}"] = True
    return " ".join(reasons)
