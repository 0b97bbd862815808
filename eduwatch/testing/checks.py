"""The contract checks. Each raises if an algorithm violates the contract, and may return a note."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from eduwatch.api.algorithms import Algorithm, Skip
from eduwatch.api.dataset import Dataset
from eduwatch.api.kinds import KINDS
from eduwatch.api.results import Predictions
from eduwatch.api.rule_validation import select_alerting_rules
from eduwatch.api.ruleset import DEFAULT_SHARE, RuleSet
from eduwatch.errors import Problem
from eduwatch.runner import fitting
from eduwatch.runner.loader import check_class
from eduwatch.testing import sample_data
from eduwatch.testing.complexity import check_complexity
from eduwatch.testing.fitting import check_edge_cases, fit_and_validate, prepare_input


@dataclass(frozen=True)
class Check:
    """One check of the plugin contract.

    Attributes
    ----------
    name : str
        The name that `plugins check` prints.
    test : callable
        Takes an algorithm and a dataset. Raises on failure, and may return a note.
    hint : str, default=""
        How to fix a failure.
    """

    name: str
    test: Callable[[Algorithm, Dataset], str | None]
    hint: str = ""

    def __call__(self, algorithm: Algorithm, data: Dataset | None = None) -> None:
        """Raise, with `hint` as a note, if `algorithm` fails on `data` (default: a synthetic cohort)."""
        try:
            self.run(algorithm, data)
        except Exception as error:
            if self.hint:
                error.add_note(self.hint)
            raise

    def run(self, algorithm: Algorithm, data: Dataset | None) -> str:
        """Run the check for `algorithm` on a copy of `data`, and return its note or skip reason."""
        data = data or sample_data.made_up()
        try:
            return self.test(algorithm, sample_data.take_rows(data, np.arange(len(data.frame)))) or ""
        except Skip as reason:
            if self is CHECKS[0]:
                raise Problem(f"It skips an ordinary cohort, so nothing can be checked: {reason}") from None
            return f"Skips: {reason}"

    def __str__(self) -> str:
        return self.name


def _check_ordinary_cohort(algorithm: Algorithm, data: Dataset) -> None:
    check_class(type(algorithm))
    result, _ = fit_and_validate(algorithm, data)
    if isinstance(result, RuleSet):
        select_alerting_rules(result, data, DEFAULT_SHARE)
    if KINDS[algorithm.kind].predicts_in_worker:  # A cycle never scores the rows that it trains on.
        fit_and_validate(algorithm, data, sample_data.take_rows(data, np.arange(0, len(data.frame), 2)))


def _check_parameter_round_trip(algorithm: Algorithm, data: Dataset) -> None:
    restored = fitting.configure_algorithm(type(algorithm), fitting.dump_params(algorithm))
    if vars(restored) != vars(algorithm):  # Possibly only a type differs, such as list for tuple.
        _compare_results(algorithm, restored, data, "with the logged parameters")


def _check_index_alignment(algorithm: Algorithm, data: Dataset) -> None:
    labels = 1000 + 3 * np.random.default_rng(0).permutation(len(data.frame))
    fit_and_validate(algorithm, sample_data.with_index(data, pd.Index(labels)))


def _check_input_unchanged(algorithm: Algorithm, data: Dataset) -> None:
    for case in (data, sample_data.with_missing_values(data)):
        fit_input, original = prepare_input(algorithm, case), prepare_input(algorithm, case)
        with suppress(Exception):  # Another check reports exceptions.
            fitting.fit_and_serialize(algorithm, fit_input)
        if not fit_input.frame.equals(original.frame):
            raise Problem("fit changed data.frame.")
        if not pd.Series(fit_input.target).equals(pd.Series(original.target)):
            raise Problem("fit changed data.target.")
        if fit_input.concern != original.concern:
            raise Problem("fit changed data.concern.")


def _check_determinism(algorithm: Algorithm, data: Dataset) -> None:
    for _ in range(3):  # A random initialization can give the same result by chance.
        _compare_results(algorithm, algorithm, data, "the second time")


def _compare_results(first: Algorithm, second: Algorithm, data: Dataset, context: str) -> None:
    (result, outputs), (second_result, second_outputs) = (
        fit_and_validate(first, data),
        fit_and_validate(second, data),
    )
    if (
        isinstance(result, RuleSet)
        and isinstance(second_result, RuleSet)
        and result.to_dict() != second_result.to_dict()
    ):
        raise Problem(f"The same data gave other rules {context}.")
    for name in outputs:
        if not outputs[name].equals(second_outputs[name]):
            raise Problem(f"The same data gave another {name} {context}.")
    if (
        isinstance(result, Predictions)
        and isinstance(second_result, Predictions)
        and not pd.DataFrame(result.contributions).equals(pd.DataFrame(second_result.contributions))
    ):
        raise Problem(f"The same data gave other contributions {context}.")


def _check_missing_values(algorithm: Algorithm, data: Dataset) -> str:
    if KINDS[algorithm.kind].is_supervised:
        fit_and_validate(algorithm, data, applied_to=sample_data.with_missing_values(data))
    return check_edge_cases(
        algorithm, sample_data.with_missing_values(data), sample_data.with_empty_feature(data)
    )


def _check_constant_columns(algorithm: Algorithm, data: Dataset) -> str:
    return check_edge_cases(
        algorithm, sample_data.with_constant_feature(data), sample_data.with_identical_rows(data)
    )


def _check_unseen_categories(algorithm: Algorithm, data: Dataset) -> str:
    if KINDS[algorithm.kind].is_supervised:
        fit_and_validate(algorithm, data, applied_to=sample_data.with_new_categories(data))
    return check_edge_cases(algorithm, sample_data.with_new_categories(data))


def _check_tiny_cohorts(algorithm: Algorithm, data: Dataset) -> str:
    return check_edge_cases(
        algorithm, *(sample_data.take_rows(data, np.arange(size) % len(data.frame)) for size in (3, 1))
    )


def _check_single_class(algorithm: Algorithm, data: Dataset) -> str:
    if not KINDS[algorithm.kind].is_supervised:
        return "Only learners have a target."
    return check_edge_cases(
        algorithm, *(replace(data, target=pd.Series(label, data.frame.index)) for label in (False, True))
    )


_OR_SKIP = "or raise eduwatch.Skip with the reason."
CHECKS = (
    Check("ordinary cohort", _check_ordinary_cohort),
    Check(
        "parameters",
        _check_parameter_round_trip,
        "Use types that JSON can hold, since a replay reads parameters from the log.",
    ),
    Check(
        "right index",
        _check_index_alignment,
        "Assume no index of 0, 1, 2..., and put results on data.frame.index.",
    ),
    Check("input unchanged", _check_input_unchanged, "Work on a copy."),
    Check(
        "same answer twice",
        _check_determinism,
        "Start every random choice from self.seed, and read no clock.",
    ),
    Check(
        "missing values",
        _check_missing_values,
        f"Fill them in, even where a whole feature is missing, {_OR_SKIP}",
    ),
    Check(
        "constant columns",
        _check_constant_columns,
        f"Allow for a spread of zero and for identical rows, {_OR_SKIP}",
    ),
    Check(
        "unseen categories",
        _check_unseen_categories,
        "Take categories from the data, and allow for new and rare ones.",
    ),
    Check("tiny cohorts", _check_tiny_cohorts, f"Allow for three students, and for one, {_OR_SKIP}"),
    Check("one class", _check_single_class, f"Allow for a target that is the same for everyone, {_OR_SKIP}"),
    Check(
        "time and memory",
        check_complexity,
        "Work on whole columns, and on pairs of students in blocks or a sample.",
    ),
)
