"""Validation, serialization and display of algorithm results."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from eduwatch import Chart, Clusters, Dataset, Outliers, Problem, Segments
from eduwatch.api.details import details_from_json, details_to_json
from eduwatch.runner.jobs import Job, run_jobs
from eduwatch.runner.registry import discover_plugins
from eduwatch.runner.serialization import compute_input_hash
from eduwatch.testing import made_up

INVALID_RESULTS = {
    "OutlierDetector": [
        ("None", "fit returned None; return eduwatch.Outliers"),
        ("Clusters(score)", "fit returned a Clusters"),
        ("Outliers(score[1:], score > 1)", "score has 39 values for 40 students"),
        ("Outliers(score.set_axis(score.index + 1), score > 1)", "score is not on the index"),
        ("Outliers(data.numeric, score > 1)", "score is a DataFrame"),
        ("Outliers(np.ones((40, 1)), score > 1)", "not one value for each student"),
        ("Outliers(None, None)", "score is None"),
        ("Outliers(score, None)", "flagged is None"),
        ("Outliers(score.shift(), score > 1)", "score is missing or infinite for 1 of 40"),
        ("Outliers(score / 0, score > 1)", "score is missing or infinite"),
        ("Outliers(score.astype(str), score > 1)", "give numbers"),
        ("Outliers(score, np.sign(score))", "give True or False"),
        ("Outliers(score, (score > 1).astype('boolean').shift())", "flagged is missing"),
        ("Outliers(score, score > 1, details={'Model': self})", "'Model' is a Mine"),
        ("Outliers(score, score > 1, details=[1])", "details is a list"),
        ("Outliers(score, score > 1, details={'Half': chr(0xD800)})", "surrogates not allowed"),
        ("Outliers(score, score > 1, details={'All': 'x' * 2_000_000})", "show a summary"),
        (
            "Outliers(score, score > 1, details={'C': Chart(data.frame, 'bar', 'marc', 'mark')})",
            "did you mean 'mark'",
        ),
    ],
    "Clusterer": [
        ("Clusters(score.shift())", "put every student in a cluster"),
        ("Clusters(score > 60, membership=score)", "keep it between 0 and 1"),
    ],
    "Segmenter": [
        ("Segments(None)", "labels is None"),
        ("Segments(score > 60, loss=float('nan'))", "give finite numbers"),
        ("Segments(score > 60, boundaries=['low'])", "a list of numbers"),
    ],
    "RuleLearner": [
        ("RuleSet.from_conditions(['mark <'], data)", "mine.py, line 14"),
        ("RuleSet.of([Rule('mark <', True, 0.5)], Target.of(data))", "Rule 1:"),
        ("RuleSet.of([Rule('marc < 4', True, 0.5)], Target.of(data))", "did you mean 'mark'"),
        ("RuleSet.of([Rule('mark < 0', True, 1.5)], Target.of(data))", "between 0 and 1"),
        ("RuleSet.of([Rule('mark < 0', True, float('nan'))], Target.of(data))", "between 0 and 1"),
        ("RuleSet.of([Rule('mark < 50', True, 0.5, 'many')], Target.of(data))", "support"),
        ("RuleSet([], Target.of(data).overall, None)", "base_rate"),
        ("RuleSet.of(['mark < 4'], Target.of(data))", "eduwatch.Rule"),
    ],
}


@pytest.mark.parametrize(
    ("base", "result", "expected_error"),
    [(base, *case) for base in INVALID_RESULTS for case in INVALID_RESULTS[base]],
)
def test_invalid_result_fails_with_a_hint(author, base, result, expected_error):
    job_result = author.run_plugin(f"return {result}", base=base)
    assert (job_result.status, job_result.result) == ("failed", None)
    assert expected_error in job_result.error


@pytest.mark.parametrize("score", ["score.sort_values()", "score.to_numpy()", "score.tolist()"])
def test_series_arrays_and_lists_are_aligned_to_the_index(author, score):
    job_result = author.run_plugin(f"return Outliers({score}, score > 60)")
    assert job_result.outputs.score.tolist() == made_up(40).frame.mark.tolist()


def test_groups_are_numbered_by_descending_risk_and_a_band_may_be_missing(author):
    data = Dataset(pd.DataFrame({"mark": [90.0, 10.0, 50.0, None]}), concern={"mark": "low"})
    clusters = author.run_plugin(
        "return Clusters(pd.Series(['a', ('b',), 3, 3]))", base="Clusterer", data=data
    )
    assert clusters.outputs.to_dict("list") == {"cluster": [3, 1, 2, 2], "membership": [1, 1, 1, 1]}
    bands = author.run_plugin("return Segments(-data.frame.mark)", base="Segmenter", data=data)
    assert bands.outputs.band.fillna(0).tolist() == [3, 1, 2, 0]


def test_a_learner_fits_earlier_students_and_is_applied_to_current_ones(author):
    current = Dataset(pd.DataFrame({"mark": [10.0, 90.0]}, ["a", "b"]))
    body = "return RuleSet.from_conditions(['mark < 50'], data, {'Rows': len(data.target)})"
    job = author.create_job(body, base="RuleLearner", data=current)
    trained, untrained = run_jobs([replace(job, training=made_up(200)), job])
    assert trained.details == {"Rows": 200}
    assert trained.outputs.rule.to_dict() == {"a": 0, "b": -1}
    assert trained.outputs.probability.a > 0.5 > trained.outputs.probability.b
    assert untrained.status == "skipped"


@pytest.mark.parametrize("name", ["kprototypes", "density_peaks", "id3", "c45", "fisher", "scorecard"])
def test_a_built_in_gives_the_same_in_a_worker_and_from_its_logged_parameters(name):
    algorithm_info, data = discover_plugins(None).get_algorithm(name), made_up()
    [first] = run_jobs([Job(algorithm_info, {}, data)])
    [second] = run_jobs([Job(algorithm_info, json.loads(json.dumps(first.params)), data)])
    assert first.outputs.equals(second.outputs)
    direct = (
        algorithm_info.plugin.load()
        .algorithms[name]()
        .fit(data if algorithm_info.kind == "tree-rule" else replace(data, target=None))
    )
    expected = (
        direct.probability(data.frame)
        if algorithm_info.kind == "tree-rule"
        else getattr(direct, "score", direct.labels)
    )
    np.testing.assert_allclose(first.outputs.iloc[:, 0], expected)


def test_logged_parameters_round_trip(author):
    fields = """
        limit: float = float("inf")
        pair: tuple[int, int] = (1, 2)
        strength: float = Field(default=1, alias="lambda")
    """
    job = author.create_job(
        "print(self)", top="from pydantic import Field", fields=fields, params={"lambda": "2"}
    )
    [first] = run_jobs([job])
    [second] = run_jobs([replace(job, params=json.loads(json.dumps(first.params)))])
    assert second.output == first.output == "seed=0 limit=inf pair=(1, 2) strength=2.0\n"


def test_details_survive_strict_json_with_their_order_and_index():
    table = pd.DataFrame({"mean": [1.5, np.nan], 2: ["甲", None]}, pd.Index([4, 7], name="cluster"))
    details = {
        "Z": np.int64(3),
        "Loss": np.inf,
        "Text": "hi",
        "Table": table,
        "A": Chart(table, "bar", "cluster", "mean"),
    }
    decoded = details_from_json(
        json.loads(json.dumps(details_to_json(details), allow_nan=False, sort_keys=True))
    )
    assert list(decoded) == list(details)
    assert (decoded["Z"], decoded["Text"], decoded["A"].kind) == (3, "hi", "bar")
    assert decoded["Table"].fillna({"mean": 0, "2": ""}).to_dict("list") == {
        "cluster": [4, 7],
        "mean": [1.5, 0],
        "2": ["甲", ""],
    }
    assert details_to_json(decoded) == details_to_json(details)


def test_a_chart_of_an_unknown_kind_is_refused():
    with pytest.raises(Problem, match="did you mean 'scatter'"):
        Chart(pd.DataFrame({"a": [1]}), "scater", "a", "a")


def test_result_display_is_truncated_and_escaped():
    labels = pd.Series([1, 1, 2] * 1000)
    details = {"<b>Note</b>": "<script>", "Table": pd.DataFrame({"<i>": ["<u>"], "mean": [1 / 3]})}
    results = {
        "3,000 students in 2 clusters": Clusters(labels, details=details),
        "3,000 students in 2 bands": Segments(labels, details=details),
        "1,000 of 3,000 students flagged": Outliers(labels / 2, labels > 1, details=details),
    }
    for title, result in results.items():
        text, html = repr(result), result._repr_html_()
        assert text.startswith(title)
        assert len(text.splitlines()) < 25
        assert "0.333<" in html
        assert not any(tag in html for tag in ("<b>", "<script>", "<i>", "<u>"))


def test_input_hash_depends_on_values_and_not_on_dtypes():
    frame = pd.DataFrame({"mark": [0.0, np.nan, 3.0], "course": ["a", None, "b"]})
    converted = frame.astype({"mark": "Int64", "course": "category"}).set_axis(["x", "y", "z"])
    assert compute_input_hash(Dataset(frame)) == compute_input_hash(Dataset(converted))
    assert compute_input_hash(Dataset(frame)).startswith("61b6d3603f819f66")  # Stored runs depend on it.
    others = [
        Dataset(frame),
        Dataset(frame[::-1]),
        Dataset(frame.fillna({"mark": 0})),
        Dataset(frame.fillna({"course": "nan"})),
        Dataset(frame.rename(columns={"mark": "grade"})),
        Dataset(frame, concern={"mark": "low"}),
        Dataset(frame, pd.Series([True, False, True])),
        Dataset(frame, pd.Series([True, True, True])),
    ]
    assert len(set(map(compute_input_hash, others))) == len(others)


def test_importing_eduwatch_loads_no_web_mail_or_plotting_library():
    heavy = {"flask", "jinja2", "waitress", "smtplib", "apprise", "matplotlib", "distributed", "pytest"}
    code = "import sys, eduwatch_plugins, eduwatch.testing; from eduwatch import *; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
