"""A dated file that has only grown is parsed from its previous end, with the result of parsing all of it."""

import pytest

from eduwatch.ingest import file_importer
from eduwatch.ingest.undo import undo_import
from helpers.import_scenario import ROSTER, VISITS

HEADER = "id,day,n\n"
ANN, BO = "ann,2025-03-01,1\n", "bo,2025-03-02,2\n"


@pytest.fixture
def append_text(builder):
    builder.configure(ROSTER, VISITS, total='source = "visits", aggregate = "sum", column = "n"')

    def append_and_import(text, encoding="utf-8"):
        with (builder.directory / "visits.csv").open("a", encoding=encoding, newline="") as file:
            file.write(text)
        return builder.import_files()

    return append_and_import


@pytest.fixture
def parsed_row_counts(monkeypatch):
    counts, build_batch = [], file_importer.build_batch

    def count_rows(*arguments):
        counts.append(len((batch := build_batch(*arguments)).rows))
        return batch

    monkeypatch.setattr(file_importer, "build_batch", count_rows)
    return counts


def test_only_appended_rows_are_parsed_and_a_repeated_row_is_a_new_event(
    builder, append_text, parsed_row_counts
):
    append_text(HEADER + ANN * 5 + BO)
    assert (append_text(ANN + BO), parsed_row_counts[-1]) == ({"visits.csv": 2}, 2)
    undo_import(builder.store, builder.last_import - 1)
    assert builder.get_feature("total") == {"ann": 6, "bo": 4}


def test_appended_row_that_another_file_has_is_stored_once(builder, append_text):
    append_text(HEADER + ANN)
    builder.import_files("visits-2.csv", "id,day,n / bo,2025-03-02,2")
    assert append_text(BO) == {"visits.csv": 0}
    assert builder.get_feature("total") == {"ann": 1, "bo": 2}


@pytest.mark.parametrize(
    ("first", "second", "encoding", "expected"),
    [
        (HEADER + ANN, BO, "utf-16", 2),
        ("Visits\n\n" + HEADER + ANN, BO + HEADER + BO, "utf-8", 4),
        (HEADER + ANN.strip(), "\n" + BO, "utf-8", 2),
        (HEADER + "ann,13/03/2025,1\n", "bo,04/03/2025,2\n", "utf-8", 2),
        ("id;day;n\r\nann;2025-03-01;1,0\r\n", "bo;2025-03-02;1,250\r\n", "utf-8-sig", 1.25),
        ("id;day;n\nann;2025-03-01;1\n", "bo;2025-03-02;2,5\n", "utf-8", 2.5),
    ],
)
def test_appended_rows_are_read_as_part_of_their_file(
    builder, append_text, first, second, encoding, expected
):
    append_text(first, encoding)
    append_text(second, encoding)
    assert builder.get_feature("total") == {"ann": 1, "bo": expected}


def test_error_in_an_appended_row_names_its_line_in_the_file(builder, append_text):
    append_text(HEADER + ANN * 5)
    (builder.directory / "visits.csv").write_text(HEADER + ANN * 5 + "bo,2025-13-45,2\n")
    assert "line 7" in builder.try_import().problems["visits"]
