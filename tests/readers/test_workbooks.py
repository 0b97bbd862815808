"""Reading workbooks: cell formatting, sheet selection and size limits."""

import zipfile
from datetime import date, datetime

import openpyxl
import pytest
import xlwt

from eduwatch.errors import Problem
from eduwatch.readers import limits
from eduwatch.readers.reader import read_table
from helpers.assertions import raises_in_terminal


def write_workbook(path, edit=lambda workbook: None, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    edit(workbook)
    workbook.save(path)
    return path


@pytest.mark.parametrize("name", ["marks.xlsx", "marks.xls", "marks.csv"])
def test_cells_are_formatted_as_csv_text(tmp_path, name):
    row = [20417.0, "00601", 0.1 + 0.2, date(2025, 3, 4), datetime(2025, 3, 4, 9, 30, 7), True, "#DIV/0!"]
    table = read_table(write_workbook(tmp_path / name, Marks=[["Autumn"], [], list("abcdefg"), [], row]))
    expected = ["20417", "00601", "0.3", "2025-03-04", "2025-03-04 09:30:07", "TRUE", "#DIV/0!"]
    assert table.frame.iloc[0].tolist() == expected
    assert table.get_line_number(0) == 5


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.07, "0%", "7%"),
        (1, "0.00%", "100%"),
        (0.855, "0.0%;[Red]-0.0%", "85.5%"),
        (85, '0"%"', "85"),
        (85, r"0\%", "85"),
        ("absent", "0%", "absent"),
    ],
)
def test_percent_formatted_cell_is_a_percentage(tmp_path, value, number_format, expected):
    def set_format(workbook):
        for reference in ("B3", "D9"):
            workbook["Marks"][reference].number_format = number_format

    rows = [["id", "mark"], [1, 0.5], [2, value]]
    path = write_workbook(tmp_path / "a.xlsx", set_format, Cover=[["Exported"]], Marks=rows)
    assert read_table(path).get_column("mark").tolist() == ["0.5", expected]

    xls_workbook = xlwt.Workbook()
    xls_workbook.add_sheet("Cover").write(0, 0, "Exported")
    sheet = xls_workbook.add_sheet("Marks")
    for row, column, cell in ((1, 1, "id"), (1, 2, "mark"), (2, 1, 1), (2, 2, 0.5), (3, 1, 2)):
        sheet.write(row, column, cell)
    sheet.write(3, 2, value, xlwt.easyxf(num_format_str=number_format))
    xls_workbook.save(tmp_path / "a.xls")
    assert read_table(tmp_path / "a.xls").get_column("mark").tolist() == ["0.5", expected]


def test_sheet_is_selected_by_name_or_expected_columns(tmp_path):
    path = write_workbook(
        tmp_path / "a.xlsx", Cover=[["Exported"]], One=[["id", "x"], [1, 2]], Two=[["id", "y"], [3, 4]]
    )
    assert read_table(path).get_column("id")[0] == "1"
    assert read_table(path, expected_columns=["id", "y"]).get_column("id")[0] == "3"
    assert read_table(path, sheet="two").get_column("id")[0] == "3"
    with raises_in_terminal("no sheet 'Twoo'; did you mean 'Two'"):
        read_table(path, sheet="Twoo")


def test_vertically_merged_cell_fills_its_rows(tmp_path):
    rows = [["class", "counsellor"], ["A", "ann@x.edu"], ["B"], ["C"]]
    path = write_workbook(tmp_path / "a.xlsx", lambda workbook: workbook["S"].merge_cells("B2:B3"), S=rows)
    assert read_table(path).get_column("counsellor").fillna("").tolist() == ["ann@x.edu", "ann@x.edu", ""]


def test_distant_cell_is_rejected_before_loading(tmp_path):
    path = write_workbook(
        tmp_path / "a.xlsx", lambda workbook: workbook["S"].cell(1_048_576, 16_384, "x"), S=[["id"], [1]]
    )
    with pytest.raises(Problem, match="cells from corner to corner"):
        read_table(path)


def test_uncompressed_size_over_the_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 1_000_000)
    path = write_workbook(tmp_path / "a.xlsx", S=[["id"], [1]])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/filler.xml", " " * 2_000_000)
    with pytest.raises(Problem, match="over 1 MB unpacked"):
        read_table(path)


def test_corrupt_workbook_and_other_archives_are_rejected(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", S=[["id"], [1]])
    for corrupt_content in (path.read_bytes()[:900], b"\xd0\xcf\x11\xe0" + bytes(600)):
        path.write_bytes(corrupt_content)
        with pytest.raises(Problem, match=r"a\.xlsx is damaged"):
            read_table(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("marks.csv", "id\n1\n")
    with pytest.raises(Problem, match="unpack it"):
        read_table(path)
