"""The managers' overview: its figures, its pooling, its CSV and the monthly mail."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest

from eduwatch.report.pooling import MIN_GROUP_SIZE, build_group_masks
from helpers.cli import get_text_body, read_outbox
from helpers.workspace_builder import ANN, LOW_MARK_RULE, OPERATOR, WorkspaceBuilder, to_date, to_student_id

UNITS = ["=Arts"] * 14 + ["Law"] * 11 + ["Music"] * 3 + ["Nursing"] * 72


def read_csv(builder):
    text = builder.sign_in("dean").open("/overview.csv").data.decode("utf-8-sig")
    rows = csv.DictReader(io.StringIO(text))
    return {(row["section"], row["group"]): [cell for cell in list(row.values())[3:] if cell] for row in rows}


@pytest.fixture(scope="module")
def term(tmp_path_factory):
    """Students 0-27 are named on day 1, and 28-39 wait for capacity until day 8. The term ends on day 40."""
    builder = WorkspaceBuilder(
        tmp_path_factory.mktemp("term"),
        students=len(UNITS),
        rules={"low": LOW_MARK_RULE | {"then": "Has {mark} in {mark.Course}"}},  # Columns ignore case.
        url="https://eduwatch.example.edu",
        managers=["dean@example.edu"],
        alerts={"capacity": 14},
        outcome={"source": "roster", "when": "result = 'Fail'", "label": "failed"},
    )
    builder.settings["roster"] |= {"unit": "unit", "cohort": "term"}
    for number, row in builder.roster.items():
        result = "Fail" if number < 20 or number >= 94 else "Pass"
        row |= {"unit": UNITS[number], "term": "Spring", "ends": to_date(40), "result": result}
    builder.marks += [
        (to_student_id(number), to_date(1), "Physics" if number < 10 else "Maths", number // 2)
        for number in range(40)
    ]
    builder.run_day(1)
    csv_by_day = {1: read_csv(builder)}
    builder.run_day(3)
    alert_ids = {row["student"]: row["id"] for row in builder.list_alerts()}
    for number in range(10):
        builder("alerts", "ack", alert_ids[to_student_id(number)], "--verdict", "helpful")
    builder("alerts", "ack", alert_ids[to_student_id(10)], "--verdict", "already-knew")
    counsellor = builder.sign_in(ANN.partition("@")[0])
    pages = [builder.get_student_url(to_student_id(number)) for number in (12, 14, 16)]
    for page, button in zip(pages, ("wrong", "contacted", "attempt"), strict=True):
        counsellor.submit_response(page, button)
    counsellor.post(f"{pages[1]}/undo")
    builder.run_day(8)
    builder.run_day(30)
    csv_by_day[30], builder.page_text = read_csv(builder), builder.sign_in("dean").read("/")
    builder.run_day(41)
    builder.csv_by_day = csv_by_day | {41: read_csv(builder)}
    return builder


def test_students_beyond_capacity_are_counted_as_waiting(term):
    figures = term.csv_by_day[1]
    assert figures["named", ""] == ["28", "0", "28"]
    assert figures["queued", ""] == figures["queued_by_unit", "Nursing"] == ["12"]


def test_figures_by_week_unit_course_and_origin(term):
    # Students, answered, median days to contact if ten were contacted, and awaiting an answer.
    assert term.csv_by_day[30] == {
        ("named", ""): ["40", "12", "2", "28"],
        ("named_by_week", "2025-03-03"): ["28", "12", "2", "16"],
        ("named_by_week", "2025-03-10"): ["12", "0", "12"],
        ("named_by_unit", "'=Arts"): ["14", "12", "2", "2"],
        ("named_by_unit", "Nursing"): ["12", "0", "12"],
        ("named_by_unit", "Law + (small groups)"): ["14", "0", "14"],
        ("named_by_course", "Physics"): ["10", "10", "2", "0"],
        ("named_by_course", "Maths"): ["30", "2", "28"],
        ("origin", "low"): ["40", "10", "1", "1"],
    }
    assert "=Arts 14 86% 2 2" in term.page_text
    assert not re.search(r"Music|Pupil|9\d{6}|ann@", term.page_text)


def test_an_ended_cohort_shows_outcomes_without_claiming_a_cause(term):
    assert term.csv_by_day[41] == {("ended_cohort", "Spring"): ["40", "20", "60", "6"]}
    page_text = term.sign_in("dean").read("/overview")
    assert "Spring 40 50% 10%" in page_text
    assert "does not show whether contact helped" in page_text


def test_the_monthly_mail_has_the_rows_of_the_page(term):
    summaries = {
        each["To"]: get_text_body(each)
        for each in read_outbox(term.directory)
        if each["Subject"] == "eduwatch in 2025-03"
    }
    assert sorted(summaries) == ["dean@example.edu", OPERATOR]
    for text in summaries.values():
        rows = [line.strip().replace(" | ", " ") for line in text.splitlines() if " | " in line]
        assert len(rows) == 12
        assert [row for row in rows if row not in term.page_text] == []
    assert not re.search("Cycles:|audit verify", summaries["dean@example.edu"])


def test_fewer_than_ten_named_students_give_no_figures(builder):
    builder.edit_file("eduwatch.toml", "auditors =", 'managers = ["dean@example.edu"]\nauditors =')
    assert read_csv(builder) == {}
    assert "Fewer than 10 students have been named" in builder.sign_in("dean").read("/")


@pytest.mark.parametrize("seed", range(30))
def test_reported_groups_are_large_and_leave_no_remainder(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.integers(1, 120)
    groups = rng.choice(["a", "b", "c", "d", None], row_count, p=rng.dirichlet(np.ones(5)))
    values = pd.Series(groups, rng.integers(0, 40, row_count), "str")
    masks = list(build_group_masks(values).values())
    assert all(values.index[mask].nunique() >= MIN_GROUP_SIZE for mask in masks)
    assert not masks or (np.sum(masks, axis=0) == 1).all()
