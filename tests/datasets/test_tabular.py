import csv
import shutil
import subprocess
import sys
from contextlib import nullcontext
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given, settings, strategies as st

from ivnet.datasets import iter_inputs, load, read_label_grid, read_lines

BASE_CSV = "a,b,kind\n1.5,2,007\n-3,4.25,NA\n5,6,NA\n"
SAMPLES = [[1.5, 2], [-3, 4.25], [5, 6]]


@pytest.fixture
def write_csv(tmp_path):
    def write_text(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return tmp_path / "t.csv"

    return write_text


CSV_DIALECTS = {
    "commas": BASE_CSV,
    "tabs": BASE_CSV.replace(",", "\t"),
    "bars": BASE_CSV.replace(",", "|"),
    "spaces": BASE_CSV.replace(",", " "),
    "aligned": "   a     b  kind \n 1.5     2   007 \n  -3  4.25    NA \n   5     6    NA \n",
    "spaces and decimal commas": BASE_CSV.replace(",", " ").replace(".", ","),
    "R's write.table": '"a" "b" "kind"\n"1" 1.5 2 "007"\n"2" -3 4.25 "NA"\n"3" 5 6 "NA"\n',
    "semicolons": BASE_CSV.replace(",", ";"),
    "decimal commas": BASE_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": BASE_CSV.replace("1.5", '"1,5"').replace("4.25", '"4,25"'),
    "padded": BASE_CSV.replace(",", " , "),
    "byte-order mark": "\ufeff" + BASE_CSV,
    "crlf": BASE_CSV.replace("\n", "\r\n"),
    "cr": BASE_CSV.replace("\n", "\r"),
    "empty rows": "\n,,\n" + BASE_CSV.replace("\n", "\n\n,,\n  \n"),
    "empty columns": BASE_CSV.replace("\n", ",,,\n"),
    "title": "Measurements\n\n" + BASE_CSV,
    "padded title": '"Measurements, May",,\n' + BASE_CSV,
    "separator hint": "sep=;\n" + BASE_CSV.replace(",", ";"),
    "pandas index": ",a,b,kind\n0,1.5,2,007\n1,-3,4.25,NA\n2,5,6,NA\n",
    "id": "Id,a,b,kind\n1,1.5,2,007\n2,-3,4.25,NA\n3,5,6,NA\n",
}


@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_csv_dialects_give_the_same_dataset(write_csv, dialect):
    data = load(write_csv(CSV_DIALECTS[dialect]))
    assert data.samples.tolist() == SAMPLES
    assert data.labels.tolist() == ["007", "NA", "NA"]
    assert (data.kind, data.columns, data.label_column) == ("vectors", ("a", "b"), "kind")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.from_regex(r'[0-9A-Zé][0-9a-z ,;."]{0,5}[0-9A-Z]', fullmatch=True),
            st.floats(-1e9, 1e9),
            st.integers(-999, 999),
        ),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
)
def test_csv_module_output_round_trips(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "round.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("label", "u", "v"), *rows])
    data = load(path, decimal=".")
    assert data.labels.tolist() == [row[0] for row in rows]
    np.testing.assert_allclose(data.samples, [row[1:] for row in rows], 1e-12, 1e-15)


@pytest.mark.parametrize("label", ["a;b", "a|b", "a\tb"])
def test_another_separator_in_every_label_is_text(write_csv, label):
    assert load(write_csv("a,b,label\n" + f"1,2,{label}\n" * 5)).labels.tolist() == [label] * 5


def test_sample_names_are_spreadsheet_row_numbers(write_csv):
    path = write_csv("Title\na,label\n1,x\n\n2,y\n")
    assert list(load(path).names) == [f"{path}:3", f"{path}:5"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_separator_directive_is_applied_and_is_not_a_row(write_csv, encoding):
    path = write_csv("sep=:\r\na:label\r\n1.5:x,y\r\n", encoding)
    data = load(path)
    assert (data.labels.tolist(), list(data.names)) == (["x,y"], [f"{path}:2"])
    assert read_label_grid(path, {}).tolist() == [["a", "label"], ["1.5", "x,y"]]


def test_rows_may_omit_trailing_cells(write_csv):
    path = write_csv("a;label;note\n1,5;x;wet\n2,5;y\n3,5;x\n4,5;y;dry\n")
    assert load(path, ignore_columns=["note"]).samples.ravel().tolist() == [1.5, 2.5, 3.5, 4.5]


@pytest.mark.parametrize(
    ("text", "options", "labels", "columns"),
    [
        ("Letter,1,2\nT,2,8\nT,5,1\n", {}, ["T", "T"], ("1", "2")),
        ("a,Class,b\n1,01,3\n4,1,6\n", {}, ["01", "1"], ("a", "b")),
        ("a,digit\n1,2\n3,4\n", {"label_column": "digit"}, ["2", "4"], ("a",)),
        ("digit,a\n1,2\n3,4\n", {"columns": ["a"]}, ["1", "3"], ("a",)),
        ("5.1,3.5,x\n4.9,3,y\n7,3,x\n", {}, ["x", "y", "x"], None),
        ("0,1,0\n5,1,x\n4,9,x\n", {}, ["x", "x"], ("0", "1")),
        ("1,2\n1.5,7\n2.5,7\n", {"label_column": "2"}, ["2", "7", "7"], None),
        ("5,0,0\n4,9,3\n", {"label_column": "1"}, ["5", "4"], None),
        ("k,400,410\nx,1,2\nx,3,4\n", {"header": True}, ["x", "x"], ("400", "410")),
    ],
)
def test_header_and_label_column(write_csv, text, options, labels, columns):
    data = load(write_csv(text), **options)
    assert (data.labels.tolist(), data.columns) == (labels, columns)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,label\n", "no rows of data"),
        ("a,digit\n1,2\n", "which column holds the labels; choose one of 'a', 'digit'"),
        ("a,kind,note\n1,x,wet\n2,x,dry\n", "if one holds comments, leave the column out"),
        ("label,class,a\n1,2,3\n", "which column holds the labels"),
        ("file,a,digit\nx.png,1,2\ny.png,1,2\n", "which column holds the labels"),
        ("k,400,410\nx,1,2\nx,3,4\n", "cannot tell whether the first row"),
        ("a,a,label\n1,2,x\n", "several columns named 'a'"),
        ("a;label\n1,234;x\n", "'1,234' may have decimals or grouped thousands"),
        ("a;label\n1.234;x\n", "'1.234' may have decimals or grouped thousands"),
        ("a;label\n1,5;x\n2,5;x\n1.234;x\n", "row 4, column 'a' holds '1.234'"),
        (BASE_CSV + "7,n/a,x\n", "row 5, column 'b' holds 'n/a', not a number"),
        (BASE_CSV + "7,inf,x\n", "row 5, column 'b' holds 'inf'"),
        (BASE_CSV + "7,,x\n", "row 5, column 'b' is empty"),
        (BASE_CSV + "7,8\n", "row 5 has no label"),
        (BASE_CSV + "7,8,9,x\n", "row 5 has more than 3 cells"),
        (BASE_CSV + "7,8,9,,x\n", "row 5 has more than 3 cells"),
        (BASE_CSV + "7\0\x31,8,x\n", "holds a NUL character"),
        ("k,1,2,3,4\nx,5,6,7,8\n" * 2, "row 3 repeats the header"),
        ("a,,label\n1,2,x\n1,,x\n", "row 3, column '' is empty"),
        (BASE_CSV + "3.5,12.25,Summe\n", "row 5 holds the totals"),
        (BASE_CSV + "4,12,Total\n", "row 5 holds the totals"),
        (BASE_CSV + BASE_CSV, "row 5, column 'a' holds 'a'"),
        ("# a b label\n1 2 3\n4 5 6\n", "row 1 has 4 cells but most have 3"),
        ("Measured in May, by me\n" + BASE_CSV, "row 1 has 2 cells but most have 3"),
    ],
)
def test_invalid_table_error_names_the_cause(write_csv, text, message):
    with pytest.raises(ValueError, match=rf"t\.csv: .*{message}"):
        load(write_csv(text))


@pytest.mark.parametrize(("decimal", "other"), [(",", "2"), (None, "2,5")])
def test_decimal_mark_is_specified_or_inferred_from_another_cell(write_csv, decimal, other):
    assert load(write_csv(f"a;b;label\n1,234;{other};x\n"), decimal=decimal).samples[0, 0] == 1.234


@pytest.mark.parametrize("encoding", ["cp1252", "cp850", "utf-16"])
def test_encoding_option_overrides_detection(write_csv, encoding):
    path = write_csv("Title\na,label\n1,é\n", encoding)
    with pytest.raises(ValueError, match=r"is not utf-8 text.*specify its encoding"):
        load(path, encoding="utf-8")
    assert load(path, encoding=encoding).labels.tolist() == ["é"]


@pytest.mark.parametrize("preceding_row_count", [0, 40_000])
@pytest.mark.parametrize("label", ["é", "niño", "5 €", "Größe"])
def test_excel_encodings_are_detected(write_csv, label, preceding_row_count):
    text = "a\tlabel\r\n" + "1\tx\r\n" * preceding_row_count + f"2\t{label}\r\n"
    for encoding in "utf-8", "utf-8-sig", "utf-16":
        assert load(write_csv(text, encoding)).labels[-1] == label
    with pytest.warns(UserWarning, match="read as Windows-1252"):
        assert load(write_csv(text, "cp1252")).labels[-1] == label


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", ["кошка", "собака"]),
        ("cp1251", ["А", "Б"]),
        ("cp1250", ["Dvořák", "Němec"]),
        ("cp1253", ["γάτα", "σκύλος"]),
        ("cp1254", ["ağaç", "kuş"]),
        ("shift_jis", ["ねこ", "いぬ"]),
        ("mac_roman", ["Müller", "Größe"]),
    ],
)
def test_other_code_pages_need_the_encoding(write_csv, encoding, labels):
    path = write_csv("a,label\n1,{}\n2,{}\n".format(*labels), encoding)
    with pytest.raises(ValueError, match="specify its encoding"):
        load(path)
    assert load(path, encoding=encoding).labels.tolist() == labels


@pytest.mark.parametrize(
    "labels", [["crème", "brûlée"], ["Søren", "Åsa"], ["João", "avó"], ["Ä", "ö"], ["°C", "µm"]]
)
def test_western_words_are_read_as_windows_1252(write_csv, labels):
    with pytest.warns(UserWarning, match="read as Windows-1252"):
        data = load(write_csv("a,label\n1,{}\n2,{}\n".format(*labels), "cp1252"))
    assert data.labels.tolist() == labels


def test_semicolons_separate_cells_that_hold_commas(write_csv):
    data = load(write_csv("Meier, A;956,70\nKoch, B;12,50\nMeier, A;3,25\n"))
    assert data.labels.tolist() == ["Meier, A", "Koch, B", "Meier, A"]
    assert data.samples.tolist() == [[956.7], [12.5], [3.25]]


@pytest.mark.parametrize(("option", "separator"), [(":", ":"), ("tab", "\t"), (",", ",")])
def test_separator_option_overrides_inference(write_csv, option, separator):
    path = write_csv("1,a;b\n2,a;b\n".replace(",", separator))
    assert load(path, separator=option).labels.tolist() == ["a;b", "a;b"]
    with pytest.raises(ValueError, match="separator='::' must be one character"):
        load(path, separator="::")


@pytest.mark.parametrize("first_row", ["0,1,2,3", "1,2,3,4"])
def test_range_row_above_integers_requires_header_option(write_csv, first_row):
    path = write_csv(f"{first_row}\n2,0,1,3\n1,1,0,2\n")
    with pytest.raises(ValueError, match="cannot tell whether the first row"):
        load(path, label_column="1")
    assert [len(load(path, label_column="1", header=header)) for header in (False, True)] == [3, 2]


def test_range_row_with_a_recurring_label_is_data(write_csv):
    assert load(write_csv("x,0,1,2,3\ny,2,0,1,3\nx,1,1,0,2\n")).labels.tolist() == [*"xyx"]


def test_ascii_csv_imports_only_pandas(write_csv):
    script = (
        "import sys, ivnet.datasets; ivnet.datasets.load(sys.argv[1]);"
        "print({'chardet', 'clevercsv', 'openpyxl', 'python_calamine', 'PIL'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, write_csv(BASE_CSV)]).strip()
        == b"set()"
    )


@pytest.mark.parametrize(
    ("names", "image"),
    [
        ("pixel0,pixel1,pixel2,pixel3", [[1, 2], [3, 4]]),
        ("pixel4,pixel2,pixel3,pixel1", [[4, 2], [3, 1]]),
        ("1x1,2x1,1x2,2x2", [[1, 3], [2, 4]]),
    ],
)
def test_pixel_columns_are_images(write_csv, names, image):
    path = write_csv(f"label,{names}\n7,1,2,3,4\n")
    for data in load(path), next(iter_inputs(path)):
        assert (data.kind, data.samples.tolist()) == ("images", [image])


@pytest.mark.parametrize(
    "text",
    [BASE_CSV, "b,a\n2,1.5\n4.25,-3\n6,5\n", "label,b,note,a\n,2,x,1.5\n?,4.25,,-3\n,6,y,5\n"],
)
def test_prediction_matches_columns_by_name(write_csv, text):
    batches = list(
        iter_inputs(write_csv(text), columns=["a", "b"], label_column="kind", batch_size=2)
    )
    assert [batch.samples.tolist() for batch in batches] == [SAMPLES[:2], SAMPLES[2:]]
    assert (batches[0].labels, batches[0].columns) == (None, ("a", "b"))


@pytest.mark.parametrize(
    ("text", "message"),
    [("a,c\n1,2\n", "has no column 'b'; it has 'a', 'c'"), ("5,3\n3,4\n", "has no header")],
)
def test_prediction_never_matches_by_position(write_csv, text, message):
    with pytest.raises(ValueError, match=message):
        list(iter_inputs(write_csv(text), columns=["a", "b"]))


@pytest.mark.parametrize("batch_size", [1, 2, 3, 4])
@pytest.mark.parametrize("row", ["7,8,9,x", "7,8,9,,x", "7,8,9,,,,,x"])
def test_overlong_row_is_rejected_at_any_index_in_a_batch(write_csv, batch_size, row):
    with pytest.raises(ValueError, match="row 5 has more than 3 cells"):
        list(iter_inputs(write_csv(f"{BASE_CSV}{row}\n1,2,x\n"), batch_size=batch_size))


@pytest.mark.parametrize(
    ("row", "message"),
    [("7,8,9,x", "row 1505 has more than 3"), ("7,8,9,9,x", "line 1505")],
)
def test_error_beyond_the_sampled_rows_has_its_row_number(write_csv, row, message):
    with pytest.raises(ValueError, match=message):
        load(write_csv(BASE_CSV + "1,2,x\n" * 1500 + row))


def test_unknown_option_raises_type_error(write_csv):
    with pytest.raises(TypeError, match="unknown option 'label'"):
        load(write_csv(BASE_CSV), label="kind")


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return path


def test_workbook_is_read_from_its_only_table(tmp_path):
    rows = [
        [],
        ["Title"],
        ["a", "b", "label", "note"],
        [1.234, 2, 7, 'a, "b",\nc, d'],
        [3, 4, "007"],
    ]
    path = write_workbook(tmp_path / "t.XLSX", empty=[], data=rows)
    data = load(path, ignore_columns=["note"])
    assert (data.samples.tolist(), data.labels.tolist()) == ([[1.234, 2], [3, 4]], ["7", "007"])
    assert list(data.names) == [f"{path}:4", f"{path}:5"]
    assert next(iter_inputs(path, columns=["b"])).samples.tolist() == [[2], [4]]
    write_workbook(path, cover=[["by", "me"]], data=rows)
    assert len(load(path, columns=["a"])) == 2


def test_workbook_with_several_tables_needs_the_sheet(tmp_path):
    header = ["a", "label"]
    path = write_workbook(
        tmp_path / "t.xlsx", May=[header, [1, "x"]], June=[header, [2, "y"], [3, "y"]]
    )
    with pytest.raises(ValueError, match="tables on the sheets 'May', 'June'; specify the sheet"):
        load(path)
    assert load(path, sheet="May").labels.tolist() == ["x"]
    with pytest.raises(ValueError, match="has no sheet 'July'; it has 'May', 'June'"):
        load(path, sheet="July")


def write_formatted_label(path, value, number_format):
    with xlsxwriter.Workbook(path) as book:
        sheet, style = book.add_worksheet(), book.add_format({"num_format": number_format})
        sheet.write_row(2, 1, ["a", "label"])
        sheet.write(3, 1, 1.125)
        sheet.write(3, 2, value, style)
    return path


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [(7, "000", "007"), (12.5, "0.00", "12.50"), (-7, "00.0", "-07.0"), (950, "#,##0", "950")],
)
def test_workbook_label_is_read_as_displayed(tmp_path, value, number_format, expected):
    data = load(write_formatted_label(tmp_path / "t.xlsx", value, number_format))
    assert (data.samples.tolist(), data.labels.tolist()) == ([[1.125]], [expected])


@pytest.mark.parametrize(
    ("value", "number_format"), [(46024, "d-mmm"), (1250.75, "#,##0.00"), (0.5, "0%")]
)
def test_workbook_label_with_locale_dependent_format_is_rejected(tmp_path, value, number_format):
    with pytest.raises(ValueError, match=r"row 4 stores the label .* format the cell as text"):
        load(write_formatted_label(tmp_path / "t.xlsx", value, number_format))


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
@pytest.mark.parametrize("extension", ["ods", "xls"])
def test_numeric_label_warns_where_formats_are_not_read(tmp_path, extension):
    cells = {"number": (7, "000"), "date": (46024, "d-mmm"), "text": ("007", "@")}
    files = [write_formatted_label(tmp_path / f"{name}.xlsx", *cells[name]) for name in cells]
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", extension, *files]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    for name in "number", "date":
        with pytest.warns(UserWarning, match="without their display format.*save it as .xlsx"):
            load(tmp_path / f"{name}.{extension}")
    assert load(tmp_path / f"text.{extension}").labels.tolist() == ["007"]


def test_decimal_mark_applies_only_to_text_cells_of_a_workbook(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", data=[["a", "label"], [1.25, "x"], ["2,5", "y"]])
    assert load(path, decimal=",").samples.tolist() == [[1.25], [2.5]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([" ", "x"], "row 4, column 'a' is empty"),
        ([True, "x"], "row 4, column 'a' holds 'True'"),
        ([3], "row 4 has no label"),
        ([3, "x", 4], "row 4 has more than 2 cells"),
    ],
)
def test_invalid_workbook_error_names_the_row(tmp_path, row, message):
    path = write_workbook(tmp_path / "t.xlsx", data=[["a", "label"], [1, "x"], [2, "y"], row])
    with pytest.raises(ValueError, match=message):
        load(path)


def test_workbook_column_of_durations_is_not_numeric(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["duration", "label"])
    workbook.active.append([timedelta(hours=30), "x"])
    workbook.save(path := tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="row 2, column 'duration' holds '1 day"):
        load(path)


def test_read_lines_takes_a_sheet_of_one_column(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", data=[[7], [], ['5" nail']])
    assert read_lines(path, {}) == ["7", '5" nail']
    with pytest.raises(ValueError, match="has several columns"):
        read_lines(write_workbook(path, data=[[7, "seven"]]), {})


def test_split_selects_sheet_or_file_by_name(tmp_path):
    path = write_workbook(
        tmp_path / "t.xlsx", Test=[["a", "label"], [1, "x"]], Train=[["a", "label"], [2, "y"]]
    )
    (tmp_path / "test.csv").write_text("a,label\n1,x\n")
    (tmp_path / "train.csv").write_text("a,label\n2,y\n")
    for source in path, tmp_path:
        assert [load(source, split=split).labels[0] for split in ("test", "train")] == ["x", "y"]


def test_load_rejects_wrong_extension(tmp_path):
    with pytest.raises(ValueError, match="a workbook needs an extension"):
        load(write_workbook(tmp_path / "t.csv", data=[["a", "label"], [1, "x"]]))
    (tmp_path / "t.xlsx").write_text(BASE_CSV)
    with pytest.raises(ValueError, match=r"t\.xlsx: cannot be read as a workbook"):
        load(tmp_path / "t.xlsx")


def test_names_match_in_any_letter_case(write_csv):
    data = load(write_csv("KIND,B,A\nx,2,1\n"), columns=np.array(["a", "b"]), label_column="kind")
    assert (data.samples.tolist(), data.columns) == ([[1, 2]], ("a", "b"))
    assert load(write_csv("X,x,label\n1,2,a\n"), columns=["x", "X"]).samples.tolist() == [[2, 1]]
    with pytest.raises(ValueError, match="no column named 'X'"):
        load(write_csv("x,label\n1,a\n"), columns=["x", "X"])


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("width", [1, 2, 3, 5])
@pytest.mark.parametrize("labels", [["x", "y", "x"], [2, 3, 5]])
def test_pandas_default_header(write_csv, index, width, labels):
    samples = np.arange(3 * width).reshape(3, width) + 0.5
    frame = pd.DataFrame(samples)
    frame[width] = labels
    data = load(write_csv(frame.to_csv(index=index)), label_column=str(width))
    assert (data.samples.tolist(), data.labels.tolist()) == (samples.tolist(), [*map(str, labels)])
    (batch,) = iter_inputs(write_csv(pd.DataFrame(samples).to_csv(index=index)))
    assert batch.samples.tolist() == samples.tolist()


@pytest.mark.parametrize("comments", [("wet", "dry"), ("", "wet"), ("", ""), ('"a\nb"', "")])
def test_ignore_columns_skips_comment_column(write_csv, comments):
    path = write_csv("a,label,Note\n1,x,{}\n2,y,{}\n".format(*comments))
    with pytest.raises(ValueError, match=r"row 2, column 'Note'.*ignore_columns"):
        load(path)
    assert load(path, ignore_columns=["note"]).columns == ("a",)
    assert next(iter_inputs(path, ignore_columns=["note", "absent"])).columns == ("a",)
    with pytest.raises(ValueError, match="has no column 'nose'"):
        load(path, ignore_columns="nose")


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("preceding_row_count", [0, 1500])
@pytest.mark.parametrize("row", ["{}x,1,a", "x,{}1,a", "x,1,{}a"])
@pytest.mark.parametrize(
    ("gap_row_count", "closing_quote"), [(0, '"'), (200, '"'), (30_000, '"'), (3, "")]
)
def test_unescaped_quote_is_rejected_with_its_row_number(
    write_csv, separator, preceding_row_count, row, gap_row_count, closing_quote
):
    valid_row = "y,2,b"
    rows = [
        *[valid_row] * preceding_row_count,
        row.format('"'),
        *[valid_row] * gap_row_count,
        row.format(closing_quote),
        valid_row,
    ]
    text = "\n".join(["Title", "label,u,note", *rows]).replace(",", separator)
    with pytest.raises(ValueError, match=rf"row {preceding_row_count + 3}\b"):
        load(write_csv(text), columns=["u"])


def test_quote_can_be_a_label(write_csv):
    assert load(write_csv('a,label\n1,""""\n2,5"\n')).labels.tolist() == ['"', '5"']


@pytest.mark.parametrize("length", [256, 20_000, 200_000])
def test_overlong_label_is_rejected(write_csv, length):
    assert len(load(write_csv(BASE_CSV + f"1,2,{'x' * 255}\n"))) == 4
    with pytest.raises(ValueError, match=r"row 5 has a .* characters"):
        load(write_csv(BASE_CSV + f"1,2,{'x' * length}\n"))


def create_csv_with_column(name, values):
    rows = (f"{value},{number % 3},{'xy'[number % 2]}\n" for number, value in enumerate(values))
    return f"{name},a,label\n" + "".join(rows)


@pytest.mark.parametrize("values", [range(1, 4), [70, 3, 912], [*range(20)] * 3, ["S1", "S2"]])
@pytest.mark.parametrize("name", ["Unnamed: 0.1", "sample_id", "PassengerId", "Row No.", "index"])
def test_identifiers_are_reported_and_are_not_features(write_csv, name, values):
    is_unambiguous = values in (range(1, 4), ["S1", "S2"])
    with (
        nullcontext() if is_unambiguous else pytest.warns(UserWarning, match=f"{name!r} is read as")
    ):
        data = load(write_csv(create_csv_with_column(name, values)))
    assert (data.columns, data.id_columns) == (("a",), (name,))


@pytest.mark.parametrize("values", [[1.33, 1.52, 2.42], [3, 8, 3, 3, 8, 1, 1]])
def test_unnamed_first_column_of_measurements_is_a_feature(write_csv, values):
    assert load(write_csv(create_csv_with_column("", values))).samples[:, 0].tolist() == values


@pytest.mark.parametrize("values", [range(12), range(30, 0, -1), range(1001, 1151)])
def test_row_counter_of_another_name_needs_an_option(write_csv, values):
    path = write_csv(create_csv_with_column("Probe", values))
    with pytest.raises(ValueError, match="'Probe' counts the rows; if it is a feature"):
        load(path)
    assert load(path, ignore_columns=["Probe"]).columns == ("a",)
    assert load(path, columns=["Probe", "a"]).columns == ("Probe", "a")


def test_row_counter_without_header_warns(write_csv):
    path = write_csv(create_csv_with_column("n", range(5, 200)).partition("\n")[2])
    with pytest.warns(UserWarning, match="'1' counts the rows.*ignore_columns"):
        assert load(path).samples.shape == (195, 2)
    assert load(path, ignore_columns=["1"]).samples.shape == (195, 1)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("index", [1.33, 1.52, 2.42]),
        ("index", [3, 8, 3, 3, 8, 1, 1]),
        ("ID", [12.5, 20, 25.4]),
        ("score", [3, 0, 7, 9, 1, 4, 8, 2, 6, 5]),
        ("acid", [70, 3, 912]),
        ("year", range(1990, 2020)),
        ("hour", [*range(24)] * 5),
    ],
)
def test_features_resembling_ids_are_kept(write_csv, name, values):
    assert load(write_csv(create_csv_with_column(name, values))).columns == (name, "a")


@pytest.mark.parametrize("mark", ";|")
@pytest.mark.parametrize("header", ["", "label,len (a{0}b),y\n"])
def test_comma_is_found_when_labels_hold_another_separator(tmp_path, mark, header):
    path = tmp_path / "table.csv"
    path.write_text((header + "a{0}b,1.5,2\nc{0}d,2.5,3\na{0}b,1.5,4\n").format(mark))
    data = load(path)
    assert data.labels.tolist() == [f"a{mark}b", f"c{mark}d", f"a{mark}b"]
    assert data.samples.tolist() == [[1.5, 2], [2.5, 3], [1.5, 4]]


def test_non_ascii_separator_is_rejected(tmp_path):
    (tmp_path / "table.csv").write_text("label§x\na§1\n", encoding="utf-8")
    with pytest.raises(ValueError, match="must be one character in ASCII"):
        load(tmp_path / "table.csv", separator="§")


def test_workbook_label_is_rounded_half_up(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["label", "x"])
    for row, (value, number_format) in enumerate([(2.5, "0"), (0.125, "0.00")], 2):
        book.active.append([value, row / 4])
        book.active.cell(row, 1).number_format = number_format
    book.save(tmp_path / "table.xlsx")
    assert load(tmp_path / "table.xlsx").labels.tolist() == ["3", "0.13"]


def test_polish_labels_are_not_decoded_as_spanish(tmp_path):
    (tmp_path / "table.csv").write_text("label,x\nGdańsk,1.5\nPoznań,2.5\n", encoding="cp1250")
    with pytest.raises(ValueError, match="may be cp1250"):
        load(tmp_path / "table.csv")


@pytest.mark.parametrize("separator", [";", "\t"])
def test_label_grid_keeps_decimal_commas_in_grouped_amounts(tmp_path, separator):
    expected = [["7 129,50", "7 242,50"], ["7 454,50", "9 506,50"]]
    path = tmp_path / "labels.csv"
    path.write_text("".join(separator.join(row) + "\n" for row in expected))
    assert read_label_grid(path, {}).tolist() == expected
