"""Every way to save a table must give the matrix and labels of the clean one."""

import gzip
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from prepared import assert_same, coded, csv, fold, left_out, prepare, values, warned

from rrl_audit.reading import cells
from rrl_audit.reading.table import LIMITS

SAVED = {
    "clean": csv,
    "tabs": lambda t: csv(t, sep="\t"),
    "bars": lambda t: csv(t, sep="|"),
    "spaces": lambda t: csv(t, sep=" ", na_rep="NA"),
    "decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: csv(t, decimal=","),
    "thousands": lambda t: csv(t.assign(mass=t["mass"].map("{:,}".format))),
    "european thousands": lambda t: csv(
        t.assign(mass=[f"{m:,}".replace(",", ".") for m in t["mass"]]), sep=";", decimal=","
    ),
    "units": lambda t: csv(t.assign(mass=t["mass"].map("{} g".format))),
    "byte-order mark": lambda t: csv(t).encode("utf-8-sig"),
    "utf-16": lambda t: csv(t, sep="\t").encode("utf-16"),
    "bare utf-16": lambda t: csv(t).encode("utf-16-be"),
    "latin-1": lambda t: csv(t).encode("latin-1"),
    "windows": lambda t: csv(t, lineterminator="\r\n"),
    "old mac": lambda t: csv(t, lineterminator="\r"),
    "title": lambda t: "Survey, 2024\nExported by hand\n\n" + csv(t),
    "padded title": lambda t: "Survey,,,,,\n,,,,,\n" + csv(t),
    "units row": lambda t: csv(t).replace("\n", "\n,cm,g,,,\n", 1),
    "dashes for units": lambda t: csv(t).replace("\n", "\n,-,-,,,\n", 1),
    "full stop": lambda t: csv(t).replace("thé", "thé.", 1),
    "empty rows": lambda t: csv(t).replace("\nr9,", "\n\n  \n,,,,,\nr9,") + ",,,,,\n\n",
    "trailing separator": lambda t: csv(t, lineterminator=",\n"),
    "trailing separator on rows": lambda t: csv(t, lineterminator=",\n").replace(",\n", "\n", 1),
    "trailing separator on header": lambda t: csv(t).replace("\n", ",\n", 1),
    "total": lambda t: csv(t) + "Total,180.2,300000,,,\nSource: our survey\n",
    "joined files": lambda t: csv(t[:60]) + csv(t[60:]),
    "NA": lambda t: csv(t, na_rep="NA"),
    "?": lambda t: csv(t, na_rep="?").replace(",", ", "),
    "#N/A": lambda t: csv(t, na_rep="#N/A"),
    "names": lambda t: csv(t.rename(columns=lambda name: f" {name.upper()} ")),
    "reversed": lambda t: csv(t.iloc[:, ::-1]),
    "pandas index": lambda t: t.to_csv(),
    "R row names": lambda t: t.to_csv(index_label=False),
    "stray case": lambda t: csv(t).replace("thé", " THÉ", 1).replace("Köln", "köln ", 1),
    "gzip": lambda t: gzip.compress(csv(t).encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_saved_table_reads_as_the_clean_one(table, write, way):
    assert_same(prepare(write(SAVED[way](table))), table)


@pytest.mark.parametrize("mark", ".,")
def test_a_mark_that_could_mean_either_is_refused_until_it_is_settled(table, write, mark):
    mass = table["mass"].map("{:,}".format).str.replace(",", mark)
    path = write(csv(table[["kind"]].assign(mass=mass), sep=";"))
    with pytest.raises(ValueError, match="a decimal mark or a thousands separator. Pass --decimal"):
        prepare(path)
    job = prepare(path, decimal=".,".replace(mark, ""))
    assert coded(job)[:, 0].tolist() == table["mass"].tolist() and not warned(job)


def test_a_stray_quote_that_swallows_rows_is_refused(table, write):
    text = csv(table).replace("\nr9,", '\n"r9,').replace("\nr14,", '\nr14",')
    with pytest.raises(ValueError, match="line 11: a stray quotation mark"):
        prepare(write(text))


def test_the_clean_table_is_read_right(table, write):
    job = prepare(write(table))
    town = table["town"].map({"Besançon": 0, "Köln": 1, "Málaga": 2})
    assert_array_equal(coded(job), np.c_[town, table["length"], table["mass"]])
    assert_array_equal(np.array(job.task.names)[job.y], table["kind"])
    assert left_out(job) == {"tag": "identifier", "day": "date"}
    assert not warned(job)


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis"])
def test_other_scripts_are_detected(table, write, encoding):
    names = {"cp1251": ["зелёный чай", "чёрный кофе"], "shift_jis": ["お茶です", "コーヒーです"]}
    table = table.drop(columns="town").assign(kind=names[encoding] * 60)
    assert prepare(write(csv(table).encode(encoding))).task.names == names[encoding]


def test_excel_with_a_cover_sheet_and_a_title(table, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx", engine="openpyxl") as writer:
        pd.DataFrame({"About": ["our survey"]}).to_excel(writer, sheet_name="Cover")
        table.to_excel(writer, sheet_name="Data", index=False, startrow=2)
        writer.sheets["Data"]["A1"] = "Survey"
    assert_same(job := prepare(path), table)
    assert job.frame["line"][0] == 4 and "'Data'" in "".join(job.reading.notes)
    with pytest.raises(ValueError, match="has the sheets 'Cover', 'Data'. Name one with --sheet"):
        prepare(path, sheet="Date")


def test_embedding_lists_expand(table, write, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(120, 5)).astype("float32")
    frame = table[["kind"]].assign(vector=list(vectors))
    frame.to_parquet(tmp_path / "data.parquet")
    as_text = write(frame.assign(vector=vectors.tolist()))
    for data in (frame, tmp_path / "data.parquet", as_text):
        assert_allclose(coded(prepare(data)), vectors)
    frame.at[3, "vector"] = vectors[3, :2]
    assert np.isnan(coded(job := prepare(frame))[3]).all() and "line 4" in warned(job)


def test_npz_has_labels_edges_and_columns_beside_the_features(tmp_path):
    X, y = np.random.default_rng(0).normal(size=(40, 3)), np.tile([-1, 1], 20)
    np.savez(path := tmp_path / "data.npz", X=X, y=y, edges=[[0, 39]], batch=np.arange(40) // 10)
    job = prepare(path, None, split_by="batch")
    assert coded(job).shape == (40, 3) and job.task.classes.tolist() == [-1, 1]
    assert job.graph.edges.tolist() == [[0, 39]]
    assert_array_equal(fold(job.folds), np.arange(40) // 10)
    np.savez(path, X=X, y=y.astype(object))
    with pytest.raises(ValueError, match="never unpickled"):
        prepare(path, None)


@pytest.mark.parametrize(
    ("module", "extra"), [("python_calamine", "excel"), ("pyarrow.parquet", "parquet")]
)
def test_a_missing_extra_is_named(table, tmp_path, monkeypatch, module, extra):
    getattr(table, f"to_{extra}")(path := tmp_path / "data.xlsx")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"rrl\[{extra}\]"):
        prepare(path)


def test_a_missing_header_is_detected(table, write):
    path = write(csv(table, header=False))
    assert_same(prepare(path, "6"), table)
    assert len(prepare(path, 6, header=True).y) == 119
    assert len(prepare(write(table), 6, header=False).y) == 121
    assert len(prepare(write(csv(table[["town", "kind"]], header=False)), 2).y) == 120
    assert len(prepare(write(table[["town", "kind"]]), 2).y) == 120
    assert len(prepare(write(table.set_axis(range(6), axis=1)), "5").y) == 120


def test_a_class_that_is_called_as_the_label_is_no_header(table, write):
    assert len(prepare(write(table.assign(kind=["kind", "other"] * 60).to_csv())).y) == 120


def test_a_class_called_average_is_no_row_of_totals(table, write):
    frame = pd.concat([table] * 2)[["kind", "length"]].assign(
        kind=["good"] * 220 + ["average"] * 20
    )
    assert len(prepare(write(frame)).y) == 240


def test_lines_are_those_of_the_file(table, write):
    table.loc[0, "tag"] = "two\nlines"
    job = prepare(write("Title\n\n" + csv(table).replace("\nr2,", "\n\nr2,")))
    assert job.frame["line"][:3].tolist() == [4, 6, 8]


def test_nothing_is_dropped_or_retyped_silently(table, write):
    table["mass"] = table["mass"].astype(object)
    table.loc[3, "mass"], table.loc[4, "length"], table.loc[6, "kind"] = "heavy", np.inf, "NA"
    table["note"] = [f"a remark of several words, number {i % 30}" for i in range(120)]
    table["row"], table["one"], table["none"] = range(120), 1, None
    job = prepare(write(table), missing="NA")
    assert "line 5: 'heavy'" in warned(job) and "line 6: 'inf'" in warned(job)
    assert job.y[6] == -1
    assert "NA" in prepare(write(table), not_missing="NA").task.names
    assert list(left_out(job).values())[2:] == ["free text", "identifier", "constant", "empty"]


def test_sentinels_are_pointed_out_and_can_be_declared(table):
    table.loc[9, "length"] = -9999
    assert "--missing length=-9999" in warned(prepare(table))
    assert "'mass': -999" in warned(prepare(table.assign(mass=np.r_[-999, 50 * table["mass"][1:]])))
    job = prepare(table.assign(frost=np.r_[-1, np.arange(119) * 7 % 30]), missing=-9999)
    assert np.isnan(coded(job)[9]).sum() == 1 and not warned(job)


@pytest.mark.parametrize("leak", [["a", "b"] * 60, np.tile([0, 1], 60) + np.linspace(0, 0.5, 120)])
def test_a_column_that_gives_the_label_away(table, leak):
    assert "'outcome' almost gives the label away" in warned(prepare(table.assign(outcome=leak)))


def test_duplicates_never_cross_a_fold(table):
    doubled = pd.concat([table, table.assign(day=table["day"].to_numpy()[::-1])])
    for options in ({}, {"split_by": "day"}):
        split = prepare(doubled, **options).folds
        for held_out in (split.final, *split.tests):
            trained = np.flatnonzero(split.training(held_out)) % 120
            assert len(trained) and not set(trained) & set(np.flatnonzero(held_out) % 120)


def test_repeats_that_few_values_force_are_not_duplicates(table):
    assert prepare(table[["town", "kind"]]).folds.once.all()


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
def test_dates_are_held_out_in_order(table, form):
    days = pd.Timestamp("2023-12-01") + pd.to_timedelta(np.arange(120) // 4 * 3, "D")
    split = prepare(table.assign(day=days.strftime(form)), split_by="day").folds
    assert_array_equal(fold(split), np.arange(120) // 24)
    assert_array_equal(split.final, np.arange(120) >= 84)


def test_dates_saved_as_serial_numbers_are_pointed_out(table):
    assert "spreadsheet's dates" in warned(prepare(table.assign(day=45292 + np.arange(120) // 4)))


@pytest.mark.parametrize(
    "edges",
    [
        "r0,r1,2\nr5,r2,1\n",
        "a;b;weight\nr0;r1;2\nr5;r2;1",
        "Weight,Target,Source\n2,r1,r0\n1,r2,r5",
    ],
)
def test_edges_name_ids(table, write, edges):
    graph = prepare(table, id="tag", edges=write(edges)).graph
    assert graph.edges.tolist() == [[0, 1], [2, 5]] and graph.weights.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("r0,r999\nr1,r2\n", "line 1: 'r999' is an unknown id"),
        ("r998,r999\nr1,r2\n", "line 1: 'r998' is an unknown id"),
        ("from,to\nr1,r2\n\nr3,\n", "line 4: '' is an unknown id"),
        ("r0,r1,-1\n", "line 1: '-1' is no weight"),
        ("r0,r1,strong\n", "line 1: 'strong' is no weight"),
    ],
)
def test_bad_edges_name_their_line(table, write, edges, message):
    with pytest.raises(ValueError, match=message):
        prepare(table, id="tag", edges=write(edges))


def test_ids_that_look_like_numbers_keep_their_digits(table, write):
    path = write(table.assign(tag=[f"1501.{i}" for i in range(1, 121)]))
    graph = prepare(path, id="tag", edges=write("1501.10,1501.1\n1501.100,1501.2", "e.csv")).graph
    assert graph.edges.tolist() == [[0, 9], [1, 99]]


def test_new_rows_match_by_name_or_position(table, write):
    clean = coded(prepare(table))
    for new in (
        csv(table.iloc[:, ::-1].rename(columns=str.upper), sep=";", decimal=","),
        csv(table.drop(columns="kind"), header=False),
    ):
        assert_allclose(coded(prepare(table, new=write(new)))[120:], clean)
    assert_allclose(coded(prepare(table, new=write(table[:1])))[120:], clean[:1])
    with pytest.raises(ValueError, match="new has no column 'mass'"):
        prepare(table, new=table.drop(columns="mass"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: "", "is empty"),
        (lambda t: t[:0], "has no rows"),
        (lambda t: t[:10], "Too few rows"),
        (lambda t: t.rename(columns={"kind": "kinds"}), "Did you mean 'kinds'"),
        (lambda t: t.assign(kind="a"), "single class"),
        (lambda t: t.assign(kind=t["tag"]), "like an identifier"),
        (lambda t: t.assign(kind=["a"] * 119 + ["b"]), "one label"),
        (lambda t: t[["tag", "kind"]], "no usable features"),
        (lambda t: csv(t).replace("\nr9,", "\nr9,x,"), "line 11: 7 cells"),
        (lambda t: csv(t).replace("\nr90,", '\n"r90,'), "quot"),
        (lambda t: gzip.compress(csv(t).encode())[:300], "cannot be read"),
        (lambda t: b"PK\x03\x04 and no more", "cannot be read"),
        (lambda t: np.random.default_rng(0).bytes(5000), "is not a CSV"),
    ],
)
def test_bad_input_names_its_cause(table, write, spoil, message):
    with pytest.raises(ValueError, match=message):
        prepare(write(spoil(table)))


@pytest.mark.parametrize(
    ("unit", "limit"), [("rows", 100), ("columns", 4), ("cells", 500), ("bytes", 999)]
)
def test_limits_hold_in_every_format(table, write, tmp_path, monkeypatch, unit, limit):
    table.to_parquet(tmp_path / "a.parquet")
    table.to_excel(tmp_path / "a.xlsx", index=False)
    np.savez_compressed(tmp_path / "a.npz", X=np.zeros((120, 6)), y=np.arange(120) % 2)
    write(gzip.compress(csv(table).encode()), "a.csv.gz")
    monkeypatch.setitem(LIMITS, unit, limit)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=f"past the limit of {limit} {unit}"):
            prepare(path)


def test_an_array_is_refused_by_its_header_before_it_is_unpacked(tmp_path):
    with (
        zipfile.ZipFile(path := tmp_path / "a.npz", "w") as archive,
        archive.open("X.npy", "w") as f,
    ):
        about = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 384)}
        np.lib.format.write_array_header_1_0(f, about)
    with pytest.raises(ValueError, match="past the limit of 2,000,000 rows"):
        prepare(path, None)


def test_an_unclear_number_among_both_decimal_marks_is_refused(table, write):
    table["dotted"] = table["also"] = table["length"] + 0.001 * np.arange(120) + 0.0001
    table["mass"] = table["mass"] + 1000
    mixed = table.assign(
        length=[f"{x:.2f}".replace(".", ",") for x in table["length"]],
        mass=[f"{m:,}".replace(",", ".") for m in table["mass"]],
    )
    path = write(csv(mixed, sep=";"))
    with pytest.raises(ValueError, match="Pass --decimal"):
        prepare(path)
    assert_same(prepare(path, decimal=","), table)


def test_codes_that_differ_by_case_are_different_classes(table):
    job = prepare(table.assign(kind=np.resize(["hid", "hId", "Aa", "aa"], 120)))
    assert job.task.names == ["Aa", "aa", "hId", "hid"]


def test_keep_spelling_merges_no_label_category_or_batch(table):
    genes = ["AABB", "aabb", "Aabb"]
    table = table.assign(
        kind=np.resize(genes, 120),
        town=np.repeat(genes, 40),
        day=np.resize(np.repeat(genes, 3), 120),
    )
    with pytest.raises(ValueError, match="single class.*--keep-spelling"):
        prepare(table)
    assert "--keep-spelling" in warned(prepare(table, table.index % 2))
    job = prepare(table, keep_spelling=True, split_by="day", new=table[:3])
    town = next(column for column in job.schema.features.used if column.name == "town")
    assert job.task.names == town.levels == sorted(genes) and len(job.folds.tests) == 3
    assert_array_equal(job.frame["truth"].to_numpy()[-3:], [0, 2, 1])
    assert_array_equal(values(job, "town")[:120:40], [0, 2, 1])


@settings(max_examples=20)
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5))
def test_numbers_survive_their_spelling(cents):
    values = np.array(cents) / 100
    spelled = pd.Series([f"{value:,.2f}" for value in values])
    european = spelled.str.translate(str.maketrans(",.", ".,"))
    for column in (spelled, european, spelled.str.replace("-", "−"), values.astype(str)):
        assert_allclose(cells.numbers(pd.Series(column))[0], values)
