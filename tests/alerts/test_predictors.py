"""Predictors, a model's own outcome and shadow features, in cycles."""

import numpy as np
import pandas as pd
import pytest

from eduwatch import Dataset
from eduwatch.api.top_selection import TopSelector
from eduwatch.conditions import parse
from helpers.backtest_scenario import build_workspace, configure_backtest, get_term_date
from helpers.cli import get_text_body, read_outbox, write_files

AS_OF = get_term_date("next", 28)
CONSOLE_SETTINGS = 'url = "https://eduwatch.example.edu"\nauditors = ["auditor@example.edu"]'
PLUGIN = """
import eduwatch

class ByMark(eduwatch.Predictor):
    name = "by_mark"
    reason: str | None = None
    scale: float = 1

    def fit_predict(self, training, data):
        assert data.target is None
        probability = self.scale * (1 - data.frame.mark / 100)
        contributions = self.reason and (data.numeric * 0 - 1).assign(**{self.reason: 1.0})
        return eduwatch.Predictions(probability, contributions, {"Rate": training.target.mean()})

@eduwatch.hookimpl
def register_algorithms():
    return [ByMark]
"""


def run_cycle(directory, settings, **conditions):
    builder = build_workspace(directory)
    write_files(directory, {"plugins/by_mark.py": PLUGIN})
    configure_backtest(builder, settings, top=CONSOLE_SETTINGS, **(conditions or {"never": "mark < 0"}))
    builder("run", "--as-of", AS_OF)
    return builder


def get_alerted(builder, origin):
    alerts = builder.read_table("alerts", "list")
    return sorted(int(alert["student"][-3:]) for alert in alerts if alert["origin"] == origin)


def get_run_id(builder, model):
    return builder.read_table("runs", "list", "--model", model)[-1]["id"]


def read_digests(builder):
    digests = [message for message in read_outbox(builder.directory) if "to check on" in message["Subject"]]
    words = " ".join(sorted(map(get_text_body, digests))).split()
    return " ".join(word for word in words if "://" not in word)


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    settings = """
    [models]
    plain = { plugin = "by_mark" }
    ramped = { plugin = "by_mark", share = 0.3, initial_share = 0.1, ramp_up = "56d" }
    relative = { plugin = "by_mark", share = 0.5, relative = true, features = ["mark"] }
    unlikely = { plugin = "by_mark", params = { scale = 0.3 } }
    leaving = { plugin = "by_mark", outcome = "left IS NOT MISSING" }
    """
    return run_cycle(tmp_path_factory.mktemp("school"), settings, likely="plain.probability > 0.789")


@pytest.mark.parametrize(
    ("origin", "count"), [("plain", 12), ("ramped", 24), ("relative", 27), ("unlikely", 0), ("likely", 3)]
)
def test_predictor_has_the_alert_policy_of_learners(school, origin, count):
    assert get_alerted(school, origin) == list(range(count))


def test_model_learns_its_own_outcome(school):
    assert "0.333" in school("runs", "show", get_run_id(school, "plain")).output
    assert "0.083" in school("runs", "show", get_run_id(school, "leaving")).output
    assert "identical" in school("runs", "replay", get_run_id(school, "leaving")).output


def test_run_page_gives_the_models_outcome_and_cutoff(school):
    page = school.sign_in("auditor").read(f"/review/runs/{get_run_id(school, 'leaving')}")
    assert "left IS NOT MISSING" in page
    assert "leaving.probability >= 0.745" in page


def test_explanation_gives_the_cutoff(school):
    output = " ".join(school("student", "show", "next-012", "--as-of", AS_OF).output.split())
    assert "with plain.probability >= 0.745. It did not hold: plain.probability = 0.74." in output


@pytest.mark.parametrize(("reason", "other"), [("mark", "Silent days"), ("silent_days", "Mark")])
def test_contributions_supply_the_reasons(tmp_path, reason, other):
    builder = run_cycle(tmp_path, f'[models.m]\nplugin = "by_mark"\nparams = {{ reason = "{reason}" }}')
    digests = read_digests(builder)
    assert digests.count("(classmates:") == 12
    assert other not in digests
    assert "In earlier terms" not in digests


def test_feature_cannot_read_a_models_own_outcome(tmp_path):
    builder = build_workspace(tmp_path)
    feature = 'leak = { source = "roster", column = "starts" }'
    configure_backtest(builder, feature + '\n[models.m]\nplugin = "c45"\noutcome = "starts IS MISSING"')
    assert "'starts', which is part of the outcome" in builder("check", exit_code=1).output


def test_shadow_feature_changes_no_digest(tmp_path):
    live = '[alerts]\ncapacity = 3\n[models.risk]\nplugin = "scorecard"\n'
    experiment = f"""
    extra = {{ source = "marks", column = "mark", concern = "high", shadow = true }}
    derived = {{ formula = "extra * extra * extra", concern = "high" }}
    {live}
    [models.trial]
    plugin = "by_mark"
    features = ["mark", "extra"]
    alert = false
    """
    before = run_cycle(tmp_path / "before", live)
    after = run_cycle(tmp_path / "after", experiment, high="derived > 0")
    assert "next-0" in read_digests(before)
    assert read_digests(after) == read_digests(before)
    assert after.read_table("results", "risk") == before.read_table("results", "risk")
    assert get_alerted(after, "high") == []


@pytest.mark.parametrize("seed", range(20))
def test_selection_takes_the_highest_probabilities_within_the_limit(seed):
    generator = np.random.default_rng(seed)
    probability, limit = generator.integers(0, 6, 60) / 7, int(generator.integers(1, 50))
    frame, is_eligible = pd.DataFrame({"mark": generator.permutation(60) * 1.0}), probability > 0.2
    selector = TopSelector(Dataset(frame), probability, np.zeros(60, int), is_eligible)
    condition = " OR ".join(rule.condition for rule in selector.select_by_probability("my model.p", limit))
    is_selected = parse(condition).holds(frame.assign(**{"my model.p": probability}))
    assert is_selected.sum() == min(limit, is_eligible.sum())
    assert probability[is_selected].min() >= probability[~is_selected].max()
