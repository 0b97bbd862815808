"""Search by counsellors and reviewers."""

import re

import pytest

from eduwatch.store.student_search import NamedStudent, StudentIndex
from helpers.cli import run_cli
from helpers.console_scenario import update_roster

NAMES = [
    "Zoë O\u2019Neill",
    "Mateo Demir",
    "子涵 王",
    "Søren Łukasz-Groß",
    "\uff21\uff4e\uff4e Lee",
    "Nguyễn Văn An",
]


@pytest.mark.parametrize(
    ("query", "expected_index"),
    [
        ("Zoe", 0),
        ("ZOE\u0308", 0),
        ("o'neill", 0),
        ("O\u00b4Neill", 0),
        ("oneill zoë", 0),
        ("Demir, Mateo", 1),
        ("Demir\uff0cMateo", 1),
        ("\uff24\uff45\uff4d\uff49\uff52", 1),
        ("\uff2b\uff11", 1),
        ("王子涵", 2),
        ("soren lukasz gross", 3),
        ("ann", 4),
        ("an nguyen", 5),
    ],
)
def test_search_ignores_accents_apostrophes_width_and_order(query, expected_index):
    index = StudentIndex(NamedStudent(key, f"K{key}", name) for key, name in enumerate(NAMES))
    assert index.search(query, 10) == [expected_index]


def test_an_exact_id_comes_first():
    index = StudentIndex([NamedStudent(1, "112", "Ada"), NamedStudent(2, "12", "Zed")])
    assert index.search("12", 1) == [2]


@pytest.mark.parametrize(("username", "path"), [("ann", "/search"), ("auditor", "/review/students")])
def test_a_miss_keeps_the_query_in_the_field_and_out_of_the_url(builder, username, path):
    response = builder.sign_in(username).post(path, words='Nobody "here"')
    assert re.search(r'name="words"[^>]* value="Nobody &#34;here&#34;"', response.text)
    assert (response.request.path, response.request.query_string) == (path, b"")


@pytest.mark.parametrize(("username", "path"), [("ann", "/search"), ("auditor", "/review/students")])
def test_namesakes_show_their_unit(builder, username, path):
    client = builder.sign_in(username)
    assert "Noor Berg" not in client.post(path, words="roux").text
    builder.edit_file("eduwatch.toml", 'cohort = "course"', 'unit = "course"\ncohort = "course"')
    update_roster(builder, "Noor Berg", "Emile Roux")
    text = client.extract_text(client.post(path, words="roux, emile"))
    assert "Émile Roux S-102 · Maths" in text
    assert "Emile Roux S-104 · Maths" in text


def test_a_reviewer_no_longer_finds_an_erased_student(builder):
    auditor = builder.sign_in("auditor")
    assert "Noor Berg" in auditor.post("/review/students", words="noor").text
    run_cli(builder.directory, "student", "erase", "S-104", "--yes")
    assert "Nobody on the record" in auditor.post("/review/students", words="noor").text
