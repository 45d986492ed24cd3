"""Excel and Parquet, whose cells have types."""

import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from openpyxl import Workbook
from prepared import assert_same, coded, kinds, plain, prepare, values, warned

from rrl_audit.reading import files
from rrl_audit.reading.table import LIMITS, Reading


@pytest.fixture
def sheet(tmp_path):
    def save(header, table, merged=()):
        book = Workbook()
        for row in [*header, *table.to_numpy().tolist()]:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


def test_cells_that_are_merged_down_repeat_their_value(tmp_path):
    table = plain().assign(site=np.repeat(list("wxyz"), 20), k=np.arange(80))
    table.set_index(["site", "k"]).to_excel(path := tmp_path / "book.xlsx")
    assert prepare(path, group="site").frame["group_site"].tolist() == table["site"].tolist()


@pytest.mark.parametrize(
    ("header", "merged", "names"),
    [
        ([["size", None, "kind"], ["a", "b"]], ["A1:B1", "C1:C2"], ["a", "b"]),
        ([["size", None, "kind"], ["a", "b"]], [], ["a", "b"]),
        ([["size"], ["a", "b", "kind"]], ["A1:B1"], ["a", "b"]),
        ([["a", "b", "kind"]] + [[]], ["A1:A2", "B1:B2", "C1:C2"], ["a", "b"]),
        ([["a", "b", "kind"], ["cm", "cm"]], ["C1:C2"], ["a", "b"]),
        ([["Survey"], ["a", "b", "kind"]], ["A1:C1"], ["a", "b"]),
    ],
)
def test_a_header_of_two_rows(sheet, header, merged, names):
    job = prepare(sheet(header, plain(), merged))
    assert_same(job, plain())
    assert list(kinds(job)) == [*names, "kind"]


@pytest.mark.parametrize("index", [None, "id"])
def test_columns_of_two_levels_as_pandas_saves_them(tmp_path, write, index):
    levels = pd.MultiIndex.from_tuples([("size", "a"), ("size", "b"), ("kind", "")])
    table = plain().set_axis(levels, axis=1).rename_axis(index)
    table.to_excel(path := tmp_path / "book.xlsx")
    for data in (path, write(table.to_csv())):
        assert_same(job := prepare(data), plain())
        assert list(kinds(job))[1:] == ["a", "b", "kind"]


def test_headings_tell_repeated_names_apart(sheet):
    table = plain().assign(c=plain()["a"] ** 2, d=plain()["b"] ** 2)[["kind", *"abcd"]]
    header = [["kind", "left", None, "right"], [None, "x", "y", "x", "y"]]
    job = prepare(sheet(header, table, ["A1:A2", "B1:C1", "D1:E1"]))
    assert list(kinds(job)) == ["kind", "left x", "left y", "right x", "right y"]
    assert len(job.y) == 80


def test_excels_escapes_are_undone(sheet):
    table = plain()
    table.loc[1, "kind"] = "yes_x000D_"
    assert_same(prepare(sheet([[*table]], table)), plain())


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_on_request(tmp_path, state):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx", engine="openpyxl") as writer:
        plain(40).to_excel(writer, sheet_name="Old", index=False)
        plain().to_excel(writer, sheet_name="Data", index=False)
        writer.sheets["Old"].sheet_state = state
    assert len(prepare(path).y) == 80 and len(prepare(path, sheet="Old").y) == 40


def test_the_decimal_mark_applies_to_text_cells_alone(sheet):
    table = plain().assign(a=3.241 + np.arange(80) % 7, b=["1.500", "2.750"] * 40)
    job = prepare(sheet([[*table]], table), decimal=",", group="a")
    assert_allclose(values(job, "a"), table["a"])
    assert values(job, "b")[:2].tolist() == [1500, 2750]
    assert values(prepare(table, decimal=","), "b")[:2].tolist() == [1500, 2750]


def test_a_sheet_keeps_whole_labels_and_ids_whole(sheet):
    table = plain().assign(kind=[1, 2] * 40, id=[None, *range(79)]).astype(object)
    job = prepare(sheet([[*table]], table.where(table.notna(), None)), id="id")
    assert job.task.classes.tolist() == [1, 2] and job.frame["id"][:3].tolist() == ["", "0", "1"]


VECTORS = np.random.default_rng(0).normal(size=(80, 4)) * [1, 0, 1, 1]
SPARK = [
    {"type": 1, "size": None, "indices": None, "values": row.tolist()}
    if i % 2
    else {"type": 0, "size": 4, "indices": [0, 2, 3], "values": row[[0, 2, 3]].tolist()}
    for i, row in enumerate(VECTORS)
]


@pytest.mark.parametrize(
    "column", [VECTORS[:, None].tolist(), VECTORS.reshape(80, 2, 2).tolist(), SPARK]
)
def test_nested_lists_and_sparks_vectors_are_embeddings(tmp_path, column):
    pq.write_table(pa.table({"v": column, "kind": plain()["kind"]}), path := tmp_path / "a.parquet")
    job = prepare(path)
    assert_allclose(coded(job), VECTORS)
    assert not warned(job)


LONG = "x" * 10_000


def test_a_workbook_counts_at_its_expanded_size(tmp_path, monkeypatch):
    with zipfile.ZipFile(path := tmp_path / "a.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
        book.writestr("xl/sharedStrings.xml", f"<sst><si><t>a</t></si><si><t>{LONG}</t></si></sst>")
        book.writestr("xl/worksheets/sheet1.xml", '<row><c t="s"><v>1</v></c></row>' * 200)
    monkeypatch.setitem(LIMITS, "bytes", 1_000_000)
    with pytest.raises(ValueError, match="past the limit of 1,000,000 bytes"):
        prepare(path)


DELTA = {"use_dictionary": False, "column_encoding": {"note": "DELTA_BYTE_ARRAY"}}


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (pa.array([LONG] * 200), {}),
        (pa.array([LONG] * 200).dictionary_encode(), {}),
        (pa.array([LONG] * 200, pa.large_string()), {}),
        (pa.array([LONG] * 200), DELTA),
        (pa.array([[LONG]] * 200), {}),
        (pa.array([{"text": LONG, "n": 1}] * 200), {}),
        (pa.array([[("k", LONG)]] * 200, pa.map_(pa.string(), pa.string())), {}),
        (pa.array([LONG.encode()] * 200, pa.binary(10_000)), {}),
    ],
)
def test_parquet_counts_at_its_expanded_size(tmp_path, monkeypatch, column, options):
    table = pa.Table.from_pandas(plain(200)).append_column("note", column)
    pq.write_table(table, path := tmp_path / "a.parquet", **options)
    monkeypatch.setitem(LIMITS, "bytes", 3_000_000)
    assert len(files.read(path, "", Reading()).frame) == 200
    monkeypatch.setitem(LIMITS, "bytes", 1_000_000)
    with pytest.raises(ValueError, match="past the limit of 1,000,000 bytes"):
        prepare(path)
