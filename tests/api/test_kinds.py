"""Each entry of `KINDS` is complete, and agrees with what its algorithms produce."""

import numpy as np
import pytest

from eduwatch import Predictions, Predictor, Problem, scaffold
from eduwatch.api.kinds import KINDS
from eduwatch.runner.jobs import Job, run_jobs
from eduwatch.runner.registry import discover_plugins
from eduwatch.store.runs import get_result_columns
from eduwatch.testing import CHECKS, made_up


@pytest.mark.parametrize("kind", KINDS.values(), ids=list(KINDS))
def test_scaffolded_plugin_produces_the_declared_storable_outputs(tmp_path, kind):
    scaffold.create_plugin_file(tmp_path, "sample", kind.name)
    [job_result] = run_jobs([Job(discover_plugins(tmp_path).get_algorithm("sample"), {}, made_up(40))])
    assert isinstance(job_result.result, kind.result_class)
    assert list(job_result.outputs) == list(kind.outputs)
    assert len(set(get_result_columns(kind).values())) == len(kind.outputs)
    assert kind.is_supervised == ("probability" in kind.outputs)


def test_plugin_of_an_unknown_kind_fails_to_load(author):
    author.write_plugin(fields="kind = 'other'")
    with pytest.raises(Problem, match="is of no kind"):
        discover_plugins(author.directory).get_algorithm("mine")


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda rows: None, "fit_predict returned None"),
        (lambda rows: Predictions(np.zeros((len(rows), 2))), "not one value for each student"),
        (lambda rows: Predictions(np.zeros(300)), "300 values for 150 students"),
        (lambda rows: Predictions(rows.mark), "keep it between 0 and 1"),
        (lambda rows: Predictions(rows.mark * np.nan), "missing or infinite"),
        (lambda rows: Predictions(rows.attendance, np.zeros((len(rows), 2))), "one column for each feature"),
        (lambda rows: Predictions(rows.attendance, rows.add_suffix("s")), "'marks', which is no feature"),
        (lambda rows: Predictions(rows.attendance, rows), "programme.* give numbers"),
    ],
)
def test_contract_rejects_invalid_predictions(result, message):
    class Invalid(Predictor):
        name = "invalid"

        def fit_predict(self, training, data):
            return result(data.frame)

    with pytest.raises(Problem, match=message):
        CHECKS[0](Invalid())
