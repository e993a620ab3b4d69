import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairscale_ray import InputError
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import as_labels, as_numbers, as_text, read_table, write_csv

SAVED = {
    "plain.csv": "patient_id,score\n007,0.5\nNA,0.25\n",
    "excel.csv": "\ufeffPatient ID;Score\r\n007;0,5\r\n;\r\n\r\nNA;0,25\r\n",
    "titled.csv": "Export of 3 May, site A;\n;\npatient_id;score\n007;0,5\nNA;0,25\n",
    "hinted.csv": "sep=;\npatient_id;score\n007;0.5\nNA;0.25",
    "tabs.tsv": "patient-id\t score \t\n 007\t50%\t\nNA\t25%\t\n",
    "quoted.csv.gz": '"patient_id","score"\n"007","0,5"\n"NA","0,25"\n',
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_read_alike(tmp_path, name):
    data = SAVED[name].encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    table = read_table(tmp_path / name, ["patient_id", "score"])
    assert list(table.columns) == ["patient_id", "score"]
    assert table["patient_id"].tolist() == ["007", "NA"]
    assert as_numbers(table["score"]).tolist() == [0.5, 0.25]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_text_is_read_in_the_encoding_named(tmp_path, encoding):
    (tmp_path / "t.csv").write_text("Größe;score\nZürich;0,5\n", encoding)
    assert read_table(tmp_path / "t.csv", ["größe"], encoding).to_dict("records") == [
        {"größe": "Zürich", "score": "0,5"}
    ]
    with pytest.raises(InputError, match="not a text encoding"):
        read_table(tmp_path / "t.csv", encoding="klingon")


def test_identical_copies_of_a_column_are_one_column(tmp_path):
    (tmp_path / "t.csv").write_text("score,id,score\n0.5,a,0.5\n,b,\n")
    assert list(read_table(tmp_path / "t.csv", ["score"]).columns) == ["score", "id"]


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Vendor export"]}).to_excel(book, sheet_name="Notes")
        data = pd.DataFrame({"ID": [7, "008"], "Ill": [True, False]})
        data.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    table = read_table(tmp_path / "book.xlsx", ["id", "ill"])
    assert table["id"].tolist() == ["7", "008"]
    assert as_labels(table["ill"]).tolist() == [1, 0]


def test_parquet_keeps_a_named_index_and_its_ids_match_text(tmp_path):
    pd.DataFrame({"score": [0.5]}, index=pd.Index([7.0], name="id")).to_parquet(tmp_path / "t.parquet")
    assert as_text(read_table(tmp_path / "t.parquet", ["id"])["id"]).tolist() == ["7"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"id,scroe\n1,2\n", "Did you mean 'scroe'"),
        (b"id,score,score\n1,2,3\n", "2 columns could be 'score'"),
        (b"id,score\n1,0,5\n", "Expected 2 columns, got 3"),
        ("id,score\né,1\n".encode("cp1252"), "not UTF-8 text. Name its encoding with --encoding"),
        pytest.param(b"id,score," + b"x" * (5 << 20), "longer than the limit of 4 MB", id="long header"),
        pytest.param(
            b"id,score\n" + b"1,2\n" * 40 + b"x" * (13 << 20), "longer than the limit of 4 MB", id="long row"
        ),
        pytest.param(b"score" + b",x" * 20_000, "the most is 20,000", id="wide"),
    ],
)
def test_an_unreadable_file_is_refused_with_its_cause(tmp_path, data, message):
    (tmp_path / "t.csv").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t.csv", ["score"])


@pytest.mark.parametrize(
    ("convert", "cell"), [(as_numbers, "1,234"), (as_numbers, "high"), (as_numbers, "inf"), (as_labels, "2")]
)
def test_a_bad_cell_is_named_with_its_row(convert, cell):
    with pytest.raises(InputError, match=f"'x', row 2 .*'{cell}'"):
        convert(pd.Series(["1", cell], name="x"))


def test_labels_are_read_in_any_usual_spelling():
    cells = pd.Series(["Yes", "no ", "TRUE", "false", "1.0", "0,0", "", "N/A", None])
    np.testing.assert_array_equal(as_labels(cells), [1, 0, 1, 0, 1, 0, np.nan, np.nan, np.nan])


@given(st.lists(st.floats(-1, 1), min_size=1))
def test_decimal_commas_give_the_same_numbers(numbers):
    cells = pd.Series([repr(number).replace(".", ",") for number in numbers])
    assert as_numbers(cells).tolist() == numbers


def test_written_text_cannot_run_as_a_formula_and_reads_back(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "@a", "-b.png", "-1"], "value": [-1.5, 2, 3, 4]})
    write_csv(frame, Location.of(tmp_path / "t.csv"))
    assert (tmp_path / "t.csv").read_text() == "'=name,value\n'=1+1,-1.5\n'@a,2.0\n'-b.png,3.0\n-1,4.0\n"
    assert read_table(tmp_path / "t.csv").iloc[:, 0].tolist() == frame["=name"].tolist()


def test_decimal_commas_in_every_column_are_not_taken_for_separators(tmp_path):
    (file := tmp_path / "numbers.csv").write_text("a;b;c\n0,5;-1,25;2,0\n1,5;0,75;3,5\n")
    assert read_table(file).apply(as_numbers).to_dict("list") == {
        "a": [0.5, 1.5],
        "b": [-1.25, 0.75],
        "c": [2, 3.5],
    }
