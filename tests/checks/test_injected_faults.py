"""Faults of random day and size in a synthetic term leave the alerts of the undisturbed term."""

import shutil
from datetime import timedelta

import numpy as np
import pytest

from helpers.faulty_term import AT_RISK, QUIET, QUIET_FROM, SyntheticTerm, to_date

AS_OF = 62


@pytest.fixture(scope="module")
def undisturbed_alerts(initialized_directory, tmp_path_factory):
    term = SyntheticTerm(shutil.copytree(initialized_directory, tmp_path_factory.mktemp("copy") / "term"))
    earlier_alerts = term.get_alerted_students()
    assert term.run(AS_OF) == []
    assert QUIET in term.get_alerted_students() - earlier_alerts
    return earlier_alerts, term.get_alerted_students()


def omit_class(term, students, day, random):
    term.drop_activity(students, day)


def omit_holiday(term, students, day, random):
    term.drop_activity(term.ids, day, day + random.integers(7, 12))


def truncate_gradebook(term, students, day, random):
    term.gradebook = term.gradebook.iloc[: random.integers(0, len(term.gradebook) * 0.8)]


def reformat_ids(term, students, day, random):
    rows = term.activity
    is_changed = rows["Student ID"].isin([*students, QUIET]) & (rows.Date >= to_date(day))
    template = random.choice(["{}", "{}.0"])
    rows.loc[is_changed, "Student ID"] = rows["Student ID"][is_changed].astype(int).map(template.format)


def rename_status(term, students, day, random):
    rows = term.attendance
    rows.loc[(rows.Status == "Present") & (rows.Date >= to_date(day)), "Status"] = "Zugegen"


def mistype_roster_date(term, students, day, random):
    column, sign = [("Start Date", -1), ("End Date", 1)][random.integers(2)]
    term.roster.loc[random.integers(len(term.roster)), column] += timedelta(
        sign * int(random.integers(365, 9000))
    )


FAULTS = [omit_class, omit_holiday, truncate_gradebook, reformat_ids, rename_status, mistype_roster_date]


@pytest.mark.parametrize("seed", range(2 * len(FAULTS)))
def test_fault_raises_no_false_alert_and_loses_no_true_one(term, undisturbed_alerts, seed):
    random, (earlier_alerts, expected) = np.random.default_rng(seed), undisturbed_alerts
    students = random.permutation(sorted(set(term.ids) - AT_RISK))[: random.integers(10, 50)]
    # A student who stops within a few days of a group cannot be distinguished from it.
    FAULTS[seed % len(FAULTS)](term, students, int(random.integers(QUIET_FROM + 5, 50)), random)
    assert len(term.run(AS_OF)) == 1
    # A frozen alert stays open, although it may have cleared in the undisturbed term.
    assert expected & AT_RISK <= term.get_alerted_students() <= expected | earlier_alerts
