"""Evaluation of learners and predictors: on their training rows, by cross-validation, and on a test file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from eduwatch import metrics
from eduwatch.analyze.evaluation import AnalysisResult, build_contingency_table, join_keys
from eduwatch.analyze.input_dataset import InputDataset
from eduwatch.api.dataset import Dataset
from eduwatch.api.details import Details
from eduwatch.api.results import Predictions
from eduwatch.api.rule import Label, Target
from eduwatch.api.ruleset import RuleSet
from eduwatch.errors import Problem, format_suggestion
from eduwatch.report.curves import build_curve_details
from eduwatch.runner.jobs import Job, JobResult, run_jobs

MAX_CURVES = 8
DECIMALS = 8  # A pure leaf's probability differs from 0 or 1 only beyond these.


class _ClassPredictions(NamedTuple):
    """Each row's predicted class, and its `probabilities`, with a column for each class index."""

    prediction: pd.Series
    probabilities: pd.DataFrame


@dataclass(frozen=True)
class SupervisedEvaluator:
    """Evaluates models of the target of `training`, by `fold_count` folds and on `test`.

    `selected_class` restricts the rules and the curves to one class.
    """

    training: InputDataset
    test: InputDataset | None
    fold_count: int
    selected_class: Label | None

    def evaluate(self, job: Job, job_result: JobResult) -> AnalysisResult:
        """Evaluate the successful `job_result`, and refit `job` to predict held-out rows."""
        result, outputs, target = job_result.result, job_result.outputs, self.training.data.target
        assert result is not None and outputs is not None and target is not None
        prediction, known = self._predict(job, job_result).prediction, target.dropna().astype(object)
        if isinstance(result, RuleSet):
            outputs = outputs.assign(rule=(outputs["rule"] + 1).astype("Int64").where(outputs["rule"] >= 0))
        analysis = AnalysisResult(rows=join_keys(self.training, outputs.assign(prediction=prediction)))
        tables = self._evaluate_test_file(analysis, job) | self._cross_validate(
            analysis, job, job_result.seed
        )
        analysis.add_estimate(
            "Accuracy on the rows learned from", metrics.estimate_proportion(prediction[known.index] == known)
        )
        majority_share = known.value_counts(normalize=True).max()
        analysis.details["Accuracy of always guessing the commonest class"] = f"{majority_share:.1%}"
        event = result.event if isinstance(result, RuleSet) else target.name
        analysis.details["Probabilities are of"] = "the prediction" if event is None else str(event)
        if isinstance(result, RuleSet):
            analysis.metrics["rules"] = len(result.rules)
            analysis.details["Rules"] = self._build_rule_table(result)
        analysis.add_details(tables)
        analysis.add_plugin_details(job_result.details, self.training)
        return analysis

    def _evaluate_test_file(self, analysis: AnalysisResult, job: Job) -> Details:
        if self.test is None:
            return {}
        test_job = replace(job, data=Dataset(self.test.data.frame, concern=job.data.concern))
        [job_result] = run_jobs([test_job])
        if job_result.outputs is None:
            raise Problem(f"On {self.test.file}: {job_result.error}")
        predictions, target = self._predict(test_job, job_result), self.test.data.target
        rows = job_result.outputs[["probability"]].round(DECIMALS).assign(prediction=predictions.prediction)
        tables = {} if target is None else self._add_metrics(analysis, "Test", predictions, target.dropna())
        analysis.supplementary_titles.add("Test rows")
        return tables | {"Test rows": join_keys(self.test, rows)}

    def _cross_validate(self, analysis: AnalysisResult, job: Job, seed: int) -> Details:
        """Predict each row that has a class from the other folds. `seed` determines the folds."""
        assert job.training is not None and job.training.target is not None
        frame, target, concern = job.training.frame, job.training.target, job.training.concern
        if len(target) < 2 or not self.fold_count:
            return {}
        fold_indices = assign_folds(target, self.fold_count, seed)
        jobs = [
            replace(
                job,
                data=Dataset(frame[is_test], concern=concern),
                training=Dataset(frame[~is_test], target[~is_test], concern),
            )
            for is_test in (fold_indices == fold for fold in np.unique(fold_indices))
        ]
        job_results = run_jobs(jobs)
        for job_result in job_results:
            if job_result.status == "failed":
                raise Problem(f"In cross-validation: {job_result.error}")
        predictions, probabilities = zip(*map(self._predict, jobs, job_results), strict=True)
        pooled = _ClassPredictions(pd.concat(predictions), pd.concat(probabilities))
        return self._add_metrics(analysis, "Cross-validated", pooled, target)

    def _predict(self, job: Job, job_result: JobResult) -> _ClassPredictions:
        result, frame = job_result.result, job.data.frame
        if isinstance(result, Predictions):
            probability = pd.Series(result.probability)
            return _ClassPredictions(probability > 0.5, pd.DataFrame({0: 1 - probability, 1: probability}))
        if not isinstance(result, RuleSet):
            # Omitting a skipped fold would inflate accuracy, so predict the majority class.
            assert job.training
            result = RuleSet.from_conditions([], job.training)
        classes = Target.of(self.training.data).classes
        probabilities = result.class_probabilities(frame).reindex(columns=list(classes), fill_value=0.0)
        return _ClassPredictions(result.predict(frame), probabilities.set_axis(range(len(classes)), axis=1))

    def _add_metrics(
        self, analysis: AnalysisResult, prefix: str, predictions: _ClassPredictions, truth: pd.Series
    ) -> Details:
        """Add the metrics of `predictions` against `truth` to `analysis`; return the tables and curves."""
        truth, target = truth.astype(object), Target.of(self.training.data)
        prediction, probabilities = (
            predictions.prediction[truth.index],
            predictions.probabilities.loc[truth.index],
        )
        analysis.add_estimate(f"{prefix} accuracy", metrics.estimate_proportion(prediction == truth))
        tables: Details = {
            f"{prefix} predictions": build_contingency_table(truth.rename("class"), prediction, "predicted ")
        }
        event = target.event if self.selected_class is None else self.selected_class
        commonest_classes = [target.classes[index] for index in np.argsort(-target.tally())[:MAX_CURVES]]
        rankings = {
            str(label): (probabilities[target.classes.index(label)], truth == label)
            for label in (commonest_classes if event is None else [event])
        }
        if event is not None:
            analysis.add_estimate(f"{prefix} AUC", metrics.estimate_auc(*rankings[str(event)]), ".3f")
            tables[f"{prefix} calibration for {event}"] = metrics.compute_calibration(
                *rankings[str(event)]
            ).round(DECIMALS)
        curves = {
            f"{title} ({prefix.lower()})": chart for title, chart in build_curve_details(rankings).items()
        }
        analysis.supplementary_titles.update(curves)
        return tables | curves

    def _build_rule_table(self, rules: RuleSet) -> pd.DataFrame:
        table = (
            rules.table()
            .round({"probability": DECIMALS})
            .rename(columns={"condition": "IF", "prediction": "THEN"})
        )
        table = table.set_axis(pd.RangeIndex(1, len(table) + 1, name="rule")).reset_index()
        return table.loc[[self.selected_class in (None, rule.prediction) for rule in rules.rules]]


def assign_folds(target: pd.Series, fold_count: int, seed: int) -> np.ndarray:
    """Return each row's index among `fold_count` folds, stratified by `target` and shuffled from `seed`."""
    class_codes = pd.factorize(target)[0]
    order = np.lexsort((np.random.default_rng(seed).permutation(len(target)), class_codes))
    return np.argsort(order) % fold_count


def find_class(name: str, classes: Sequence[Label]) -> Label:
    """Return the one of `classes` that the text `name` spells, in any letter case, or raise `Problem`."""
    by_name: dict[str, Label] = {str(int(label)): label for label in classes if isinstance(label, bool)}
    by_name |= {str(label).casefold(): label for label in classes} | {str(label): label for label in classes}
    for key in (name, name.casefold()):
        if key in by_name:
            return by_name[key]
    raise Problem(f"--class names no class '{name}'; {format_suggestion(name, map(str, classes))}")
