"""Reading delimited text: detection of encoding, separator and header, limits and errors."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eduwatch.errors import Problem
from eduwatch.readers import delimited, limits
from eduwatch.readers.reader import read_chunks, read_table
from eduwatch.readers.type_inference import infer_column_types
from helpers.assertions import raises_in_terminal

CLEAN_CSV = "id,name,mark\n00601,Ann Null,70\nNA,José,\n601,Bo,5.5\n"
EXPECTED_ROWS = [["00601", "Ann Null", "70"], ["NA", "José", ""], ["601", "Bo", "5.5"]]


@pytest.fixture
def write_file(tmp_path):
    def write(content, encoding="utf-8"):
        path = tmp_path / "marks.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", 60)


def get_cells(table):
    return table.frame.fillna("").to_numpy().tolist()


@pytest.mark.parametrize("expected_columns", [(), ("ID", "mark")])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        CLEAN_CSV.rstrip(),
        *(CLEAN_CSV.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN_CSV.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", ",\n", "\n,,\n")),
        "\ufeff" + CLEAN_CSV + "\x1a",
        "sep=^\n" + CLEAN_CSV.replace(",", "^"),
        "Marks, autumn term\n\n" + CLEAN_CSV,
        "Marks\n" + CLEAN_CSV,
        "Course,Biology\nGroup,All\n" + CLEAN_CSV,
        CLEAN_CSV.replace("José,", "José"),
        CLEAN_CSV.replace("José", "Jose\u0301"),
        CLEAN_CSV.replace("00601", '="00601"'),
        CLEAN_CSV.replace("Ann Null", ' "Ann Null" '),
        CLEAN_CSV.replace("mark\n", "mark\n,,Manual Posting\n    Points Possible,,100\n"),
        CLEAN_CSV.replace("601,Bo", "id,name,mark\n601,Bo"),
        CLEAN_CSV + "Total,,75.5\n",
    ],
)
def test_irregular_file_parses_like_the_clean_file(write_file, text, expected_columns):
    table = read_table(write_file(text), expected_columns=expected_columns)
    assert list(table.frame.columns) == ["id", "name", "mark"]
    assert get_cells(table) == EXPECTED_ROWS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_common_encodings_are_detected(write_file, encoding):
    assert get_cells(read_table(write_file(CLEAN_CSV, encoding))) == EXPECTED_ROWS


def test_gbk_is_detected(write_file):
    assert get_cells(read_table(write_file("学号,姓名\n1,张伟\n", "gbk"))) == [["1", "张伟"]]


@pytest.mark.parametrize("words", [("男", "女"), ("出勤", "缺勤"), ("是", "否")])
def test_gbk_with_few_distinct_characters_is_refused_as_ambiguous(write_file, words):
    path = write_file("id,value\n" + "1,{}\n2,{}\n".format(*words) * 200, "gbk")
    with pytest.raises(Problem, match="could be GBK or Windows-1252 text; save it as UTF-8, or name its"):
        read_table(path)


def test_the_encoding_setting_overrides_detection(write_file):
    path = write_file("id,sex\n" + "1,男\n2,女\n" * 200, "gbk")
    assert get_cells(read_table(path, encoding="gbk"))[0] == ["1", "男"]
    with pytest.raises(Problem, match="is not all utf-8 text"):
        read_table(path, encoding="utf-8")
    with pytest.raises(Problem, match="no encoding 'gkb'"):
        read_table(path, encoding="gkb")


def test_column_lookup_ignores_case_and_whitespace(write_file):
    table = read_table(write_file('" Student  ID\t",mark\n7,1\n'))
    assert table.get_column("studentid").tolist() == ["7"]
    with raises_in_terminal("no column 'marks'; did you mean 'mark'"):
        table.get_column("marks")


def test_duplicate_and_empty_headers_get_unique_names(write_file):
    path = write_file(",id,Quiz,quiz,Quiz (2),\n0,a,1,2,3,x\n1,b,4,5,6,y\n")
    names = ["column 1", "id", "Quiz", "quiz (3)", "Quiz (2)", "column 6"]
    assert list(read_table(path).frame.columns) == names
    with raises_in_terminal("more than one column 'quiz'"):
        read_table(path, expected_columns=["quiz"])


def test_header_only_file_yields_an_empty_table(write_file):
    assert [chunk.frame.shape for chunk in read_chunks(write_file("id,mark\n"))] == [(0, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n \n,,\n", "is empty"),
        ('id,name\n1,Ann\n2,"Bo\n3,Cy\n', "line 3: a quote"),
        ('id,name\n1,Ann\n2,"Bo', "line 3: a quote"),
        ('id,name\n1,"Ann\n2,"Bo"\n3,Cy\n', "line 2: a quote"),
        ('id,name,a,b\n1,Ann,x,y\n2,",x,y\n3,",x,y\n', "line 3: a quote"),
        ('"id,name\n1,Ann\n', "line 1: a quote"),
        ('id,name\n1,"Ann\n' + "2,Bo\n" * 50_000, "line 2: a quote"),
        ("id,name,mark\n\n1,Ann,5\n2,Lee, Bo,6\n", "line 4: there are more cells"),
        ("id,name,mark,\n1,Ann,5,\n2,Lee, Bo,6,\n3,Cy,7,\n", "line 3: there are more cells"),
        ("id,name,mark\n1,Ann,5\n2,B", "line 3: the file stops in the middle"),
        ("id,name\n" + "1,Ann\n" * 90 + "2,B\0\n", "line 92: there are zero bytes"),
        ("<html><table><tr><td>1</td></tr></table></html>", "is a web page"),
        ("@relation marks\n@attribute mark numeric\n@data\n1\n", "is an ARFF file, which is not supported"),
        ("\ufeff% Marks, 2025\r\n%\r\n\r\n @RELATION\t'a b'\r\n@DATA\r\n1,2\r\n", "is an ARFF file"),
        (
            "id,note\n1,a\n2," + "x" * (limits.MAX_CELL_LENGTH + 1) + "\n",
            "line 3, column 'note': the cell is over",
        ),
        (",".join(f"c{n}" for n in range(limits.MAX_COLUMNS + 1)), "over 1,900 columns"),
        ("," * limits.MAX_COLUMNS + "id\n" + "1," * limits.MAX_COLUMNS + "1", "over 1,900 columns"),
        ("id\n" + "x" * 12_000_000, "line 2: the line is over"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_file_error_has_location(write_file, text, message):
    with raises_in_terminal(rf"marks\.csv.*{message}"):
        read_table(write_file(text))


@pytest.mark.parametrize("row_count", [0, 5, 12])
def test_the_line_limit_is_exact_anywhere_in_a_block(write_file, monkeypatch, row_count):
    monkeypatch.setattr(limits, "MAX_LINE_LENGTH", 20)
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", 60)
    prefix = "id,note\n" + "1,a\n" * row_count + "2," + "x" * 18
    assert len(read_table(write_file(prefix + "\n3,b\n")).frame) == row_count + 2
    with pytest.raises(Problem, match=f"line {row_count + 2}: the line is over 20 characters"):
        read_table(write_file(prefix + "x\n3,b\n"))


def test_missing_path_and_directory_are_rejected(tmp_path):
    with pytest.raises(Problem, match="cannot be read"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(Problem, match="is not a file"):
        read_table(tmp_path)


def test_oversized_file_is_rejected_before_reading(write_file):
    path = write_file(CLEAN_CSV)
    with path.open("ab") as file:
        file.truncate(limits.MAX_TEXT_BYTES + 1)
    with pytest.raises(Problem, match="over 8 GB"):
        read_table(path)


@pytest.mark.parametrize("appended_text", ["9,9\n", '9,"9'])
def test_file_modified_during_read_is_rejected(write_file, small_blocks, appended_text):
    path = write_file("id,mark\n" + "1,2\n" * 100)
    chunks = read_chunks(path)
    next(chunks)
    with path.open("a") as file:
        file.write(appended_text)
    with pytest.raises(Problem, match="changed while it was read"):
        list(chunks)


def test_error_line_number_includes_titles_blank_lines_and_multiline_cells(write_file, small_blocks):
    path = write_file("Marks\n\nid,note,mark\n" + '1,"a\nb",5\n\n' * 20 + "2,c,absent\n")
    with raises_in_terminal(r"marks\.csv, line 64, column 'mark': 'absent' is not a number"):
        [chunk.read_numbers("MARK") for chunk in read_chunks(path)]


def test_later_chunk_disambiguates_earlier_chunks(write_file, small_blocks):
    path = write_file("id\tday\tfee\n" + "1\t04/03/2025\t1.250\n" * 30 + "2\t25/03/2025\t7,5\n")
    chunks = list(read_chunks(path))
    assert len(chunks) > 3
    assert chunks[0].read_times("day", "UTC")[0] == pd.Timestamp("2025-03-04")
    assert chunks[0].read_numbers("fee")[0] == 1250


def test_later_chunk_cannot_change_the_format(write_file, small_blocks):
    path = write_file("id;day;fee\n" + "1;25/03/2025;1,5\n" * 30 + "2;03/25/2025;1.5\n" * 30)
    with raises_in_terminal("column 'day'"):
        [chunk.read_times("day", "UTC") for chunk in read_chunks(path)]
    with raises_in_terminal("column 'fee'"):
        [chunk.read_numbers("fee") for chunk in read_chunks(path)]


@pytest.mark.parametrize(
    ("text", "fee"),
    [
        ('id,fee\n1,"1,250"\n', 1250),
        ("id,fee\n1,1.250\n", 1.25),
        ("id;fee\n1;1,250\n", 1.25),
        ("id;fee;mark\n1;1.250;7,5\n", 1250),
        ("id;fee;mark\n1;1,250;7.5\n", 1250),
    ],
)
def test_other_columns_and_separator_disambiguate_decimal_mark(write_file, text, fee):
    assert read_table(write_file(text)).read_numbers("fee")[0] == fee


@pytest.mark.parametrize("text", ["id\tfee\n1\t1,250\n", "id;fee\n1;1.250\n"])
def test_ambiguous_number_error_suggests_decimal_setting(write_file, text):
    table = read_table(write_file(text))
    with raises_in_terminal(r"line 2, column 'fee'.*decimal ="):
        table.read_numbers("fee")
    assert {table.read_numbers("fee", decimal=mark)[0] for mark in ".,"} == {1.25, 1250}


def test_type_inference_uses_every_row(write_file):
    path = write_file("id,mark,code,word\n" + "007,1,NA,1\n" * 3000 + "8,1.5,3,x\n")
    assert infer_column_types(read_table(path)).iloc[-1].tolist() == ["8", 1.5, 3.0, "x"]


@given(
    rows=st.lists(st.lists(st.text('a1 ,;"\n好', max_size=5), min_size=2, max_size=2), max_size=12),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block_length=st.integers(20, 200),
)
def test_rows_and_line_numbers_round_trip_for_any_block_length(
    tmp_path_factory, rows, separator, quoting, block_length
):
    text, line_numbers = io.StringIO(), []
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n")
    for row in [["id", "a", "b"], *([n, *row] for n, row in enumerate(rows))]:
        line_numbers.append(text.getvalue().count("\n") + 1)
        writer.writerow(row)
    path = tmp_path_factory.mktemp("rows") / "rows.csv"
    path.write_text(text.getvalue(), encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_LENGTH", block_length)
        table = read_table(path, expected_columns=["id"], encoding="utf-8")
    assert get_cells(table) == [[str(n), *(cell.strip() for cell in row)] for n, row in enumerate(rows)]
    assert table.line_numbers.tolist() == line_numbers[1:]


@pytest.mark.parametrize(
    ("file_name", "shape", "numeric_column_count"),
    [
        ("campus-card-doors.csv", (43156, 6), 3),
        ("canvas-gradebook.csv", (100, 24), 20),
        ("gradescope.csv", (5, 21), 8),
        ("moodle-grades.xlsx", (8, 10), 7),
        ("moodle-log.csv", (7033, 9), 2),
        ("survey-decimal-comma.csv", (717, 78), 78),
        ("uci-dropout.csv", (4424, 37), 36),
        ("uci-student-mat.csv", (395, 33), 16),
        ("wenjuanxing.xls", (800, 14), 6),
    ],
)
def test_real_exports_read_unedited(shared, file_name, shape, numeric_column_count):
    frame = infer_column_types(read_table(shared / "data/exports" / file_name))
    assert frame.shape == shape
    assert len(frame.select_dtypes("number").columns) == numeric_column_count


@pytest.mark.parametrize("row_count", [3, 300, 30_000])
@pytest.mark.parametrize(("name", "encoding"), [("José", "cp1252"), ("张伟", "utf-8")])
def test_single_non_ascii_name_determines_the_encoding(write_file, row_count, name, encoding):
    ascii_rows = "1,Ann Lee,tutor@example.edu\n" * row_count
    path = write_file(f"id,name,tutor\n{ascii_rows}2,{name},tutor@example.edu\n{ascii_rows}", encoding)
    assert read_table(path).get_column("name")[row_count] == name


@pytest.mark.parametrize("row_count", [3, 300, 30_000])
def test_a_chinese_header_above_ascii_rows_is_detected_as_gbk(write_file, row_count):
    path = write_file("学号,时间\n" + "20250001,2025-03-04 08:00\n" * row_count, "gbk")
    assert list(read_table(path).frame.columns) == ["学号", "时间"]


@pytest.mark.parametrize(
    "text",
    [
        "```csv\nid,mark\nann,5\nbo,6\nTotal,11\n```",
        "```\nid\nann\nbo\n```\n",
        "~~~\nid;mark\nann;5\nbo;6\n~~~\n",
        "| id | mark |\n| --- | ---: |\n| ann | 5 |\n| bo | 6 |\n",
        "id,mark,day\n(text),%,dd/mm/yyyy\nann,5,\nbo,6,\n",
        "id,mass (kg),mark\n,kg,-\nann,5,-\nbo,6,-\n",
        "id,mark\n,分\nann,5\nbo,6\n",
    ],
)
def test_fences_and_units_are_not_rows(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    assert read_table(tmp_path / "a.csv").get_column("id").tolist() == ["ann", "bo"]


@pytest.mark.parametrize("rows", ["ann,(none)\nbo,5", "text,(none)\ntext,(none)", "```,5\nbo,6"])
def test_data_that_resembles_a_fence_or_units_is_kept(tmp_path, rows):
    (tmp_path / "a.csv").write_text(f"id,mark\n{rows}\n")
    assert len(read_table(tmp_path / "a.csv").frame) == 2
