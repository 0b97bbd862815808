"""Tests of the studies' tables and parameters, against direct computations."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from eduwatch import Dataset, Problem
from eduwatch.api.details import details_from_json, details_to_json
from eduwatch.conditions import parse
from eduwatch_plugins import C45, ID3, DensityPeaks, FisherSegmentation, FuzzyKPrototypes, full_details
from helpers.workspace_builder import WorkspaceBuilder


@pytest.fixture(scope="module")
def frame():
    rng, group = np.random.default_rng(0), np.arange(90) % 3
    columns = {
        "x": rng.normal(group * 6),
        "y": 50 * rng.normal(group % 2 * 6),
        "home": rng.choice(list("abc"), 90),
    }
    return pd.DataFrame(columns, [f"s{row}" for row in range(90)])


def test_membership_matrix_follows_from_the_centres(frame):
    result = FuzzyKPrototypes(clusters=3, fuzziness=1.5, full_details=True).fit(
        Dataset(frame, concern={"x": "high"})
    )
    numbers, matrix = frame[["x", "y"]], result.details["Membership matrix"].iloc[:, 2:]
    distances = np.array(
        [
            (((numbers - [centre.x, centre.y]) / np.ptp(numbers, axis=0)) ** 2).sum(axis=1)
            + 0.2 * (frame["home"] != centre.home)
            for centre in result.details["Centres"].itertuples()
        ]
    )
    assert pytest.approx(distances**-2 / (distances**-2).sum(axis=0), abs=1e-6) == matrix.to_numpy().T
    assert matrix.idxmax(axis=1).equals("cluster " + result.labels.astype(str))


def test_oversized_table_is_truncated_with_a_note(frame, monkeypatch):
    monkeypatch.setattr(full_details, "MAX_CELLS", 60)
    details = FuzzyKPrototypes(full_details=True).fit(Dataset(frame)).details
    assert (len(details["Membership matrix"]), details["Rows omitted from: Membership matrix"]) == (10, 80)


@pytest.mark.parametrize(("scale", "compute_scale"), [("std", pd.Series.std), ("minmax", np.ptp)])
def test_every_row_has_its_density_and_distance(frame, scale, compute_scale):
    details = DensityPeaks(scale=scale, full_details=True).fit(Dataset(frame)).details
    points = frame[["x", "y"]].apply(lambda column: column / compute_scale(column)).to_numpy()
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    table = details["Density and distance"]
    density = table["ρ"].to_numpy()
    assert density == pytest.approx(
        np.exp(-((distances / details["Cut-off distance"]) ** 2)).sum(axis=1) - 1, abs=1e-3
    )
    is_unique = ~table["ρ"].duplicated(keep=False).to_numpy()
    expected = np.where(density > density[:, None], distances, distances.max(axis=1, keepdims=True)).min(
        axis=1
    )
    assert table["δ"][is_unique].to_numpy() == pytest.approx(expected[is_unique])
    assert table.index.equals(frame.index)


def test_centres_can_be_selected_by_row_or_threshold(frame):
    candidates = DensityPeaks(full_details=True).fit(Dataset(frame)).details["Centre candidates"]
    expected = DensityPeaks(clusters=3).fit(Dataset(frame)).labels
    for params in ({"centres": candidates["row"].head(3).tolist()}, {"min_rho": 1, "min_delta": 1}):
        assert DensityPeaks(**params).fit(Dataset(frame)).labels.equals(expected)
    labels = DensityPeaks(centres=candidates["row"].iloc[1:3].tolist()).fit(Dataset(frame)).labels
    assert sorted(labels.value_counts()) == [30, 60]


def test_invalid_centres_are_rejected(frame):
    with pytest.raises(ValidationError, match="give one"):
        DensityPeaks(clusters=2, min_rho=0)
    with pytest.raises(Problem, match="use rows from 1 to 90"):
        DensityPeaks(centres=[91]).fit(Dataset(frame))
    with pytest.raises(Problem, match="select 0 centres"):
        DensityPeaks(min_delta=99).fit(Dataset(frame))


def test_the_halo_of_one_cluster_is_declared_empty(frame):
    details = DensityPeaks(clusters=1, flag="halo").fit(Dataset(frame)).details
    assert details["Flagged"] == 0 and details["Halo"].startswith("empty by definition")
    assert "Halo" not in DensityPeaks(clusters=2, flag="halo").fit(Dataset(frame)).details


@pytest.mark.parametrize("learner", [ID3(min_leaf=8), C45(min_leaf=8), C45(min_leaf=8, confidence=0.1)])
def test_counts_and_gains_at_each_node_are_those_of_its_rows(frame, learner):
    frame = frame.assign(y=frame["y"].mask(np.arange(90) % 8 == 0))
    target = (frame["x"] > 3) ^ (frame["home"] == "a") ^ (np.arange(90) % 7 == 0)

    def fit_node(number):
        return (
            learner.model_copy(update={"node": number, "full_details": True})
            .fit(Dataset(frame, target))
            .details
        )

    nodes = fit_node(None)["Nodes"]
    assert len(nodes) > 4
    for _, node in nodes.iterrows():
        details, is_in_node = fit_node(node["node"]), parse(node["condition"]).holds(frame)
        counts = details["Class counts by node"]
        assert counts.groupby("feature")["True"].sum().eq(target[is_in_node].sum()).all()
        homes = counts[counts["feature"] == "home"]
        expected = pd.crosstab(frame["home"], target.where(is_in_node)).reindex(
            columns=[False, True], fill_value=0
        )
        assert homes[["False", "True"]].to_numpy().tolist() == expected.to_numpy().tolist()
        gain = details["Gain by node"].set_index("feature")["gain"]["home"]
        assert gain == pytest.approx(
            node["entropy"] - np.average(homes["entropy"], weights=homes["rows"]), abs=1e-9
        )
    with pytest.raises(Problem, match=f"nodes 1 to {len(nodes)}"):
        fit_node(len(nodes) + 1)


@pytest.mark.parametrize("learner_class", [ID3, C45])
def test_tree_before_pruning_and_min_gain_without_pruning(frame, learner_class):
    data = Dataset(frame[["x", "home"]], (frame["x"] > 3) ^ (np.arange(90) % 7 == 0))
    params = {"min_leaf": 1, "max_depth": 6, "smoothing": 0, "min_gain": 0}
    params |= {"cuts": {"x": [3, 9]}} if learner_class is ID3 else {}
    unpruned = learner_class(**params, prune=False).fit(data)
    before = learner_class(**params, full_details=True).fit(data).details["Tree before pruning"]
    assert before.table.equals(unpruned.details["Tree"].table)
    reduced = learner_class(**params | {"min_gain": 0.1}, prune=False).fit(data)
    expected = learner_class(**params, prune=False).fit(Dataset(frame[["x"]], data.target))
    assert reduced.rules == expected.rules != unpruned.rules


def test_fisher_tables_satisfy_the_recurrence_and_charts_mark_the_cuts():
    values = np.array([1, 2, 4, 11, 12, 15, 30, 34.0])
    result = FisherSegmentation(segments=3, full_details=True).fit(Dataset(pd.DataFrame({"x": values[::-1]})))
    details = details_from_json(details_to_json(result.details))
    diameters, losses, cut_points = (
        details[title].to_numpy(float)[:, 1:] for title in ("Diameters", "Minimum losses", "Cut points")
    )
    for end in range(2, 8):
        assert diameters[end, : end + 1] == pytest.approx(
            [values[start : end + 1].var() * (end + 1 - start) for start in range(end + 1)]
        )
        totals = losses[1:end, 1] + diameters[end, 2 : end + 1]
        assert (losses[end, 2], cut_points[end, 2]) == pytest.approx((totals.min(), totals.argmin() + 3))
    assert details["Loss curve"].markers == {"chosen k": [3]}
    assert (
        details["Ordered values"].markers == details["First differences"].markers == {"boundary": [3.5, 6.5]}
    )
    assert list(details["First differences"].table.iloc[1:, -1]) == list(np.diff(values))


def test_a_cycle_never_stores_full_details(tmp_path):
    builder = WorkspaceBuilder(
        tmp_path, models={"groups": {"plugin": "kprototypes", "params": {"full_details": True}}}
    )
    builder.run_day(1)
    output = builder("runs", "show", 1).output
    assert "Means and shares" in output and "Membership matrix" not in output
