"""Delimited text: encodings, dialects, comments, and formats that only look like it."""

import gzip
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from prepared import assert_same, csv, kinds, plain, prepare, values

from rrl_audit.reading import files
from rrl_audit.reading.table import LIMITS, Reading

NUMBERS = np.c_[plain()["b"], np.arange(80) % 2, np.arange(80) // 20]


def savetxt(rows=NUMBERS, **options):
    np.savetxt(text := io.StringIO(), rows, **options)
    return text.getvalue()


ABOVE = "our own data\nmade by a script, on Monday\n"


@pytest.mark.parametrize(
    ("sep", "mark", "above"),
    [(" ", "# ", ABOVE), (" ", "#", ""), (",", "% ", ABOVE), ("\t", "# ", ""), (";", "#", ABOVE)],
)
def test_a_header_in_a_comment(write, sep, mark, above):
    header = above + sep.join(["b", "label", "site"])
    path = write(savetxt(header=header, delimiter=sep, comments=mark, footer="the very end"))
    for label in ("label", 2):
        job = prepare(path, label, group="b")
        assert job.y.tolist() == [0, 1] * 40
        assert_allclose(values(job, "site"), NUMBERS[:, 2])


@pytest.mark.parametrize("below", ["-------", "kg,none,code"])
def test_more_comments_may_follow_the_header(write, below):
    path = write(savetxt(header=f"b,label,site\n{below}", delimiter=","))
    table = files.read(path, "", Reading(names=["label"]))
    assert list(table.frame) == ["b", "label", "site"] and len(table.frame) == len(NUMBERS)


@pytest.mark.parametrize(
    ("first", "n_rows"),
    [("smith,,,", 81), (",,,maybe", 81), ("Our own survey,,,", 80), ("Rows,80", 80)],
)
def test_a_mostly_empty_first_row_without_a_header(write, first, n_rows):
    table = plain()
    table.insert(0, "name", [chr(97 + i // 9) + chr(97 + i % 9) for i in range(80)])
    path = write(f"{first}\n{csv(table, header=False)}")
    assert len(files.read(path, "", Reading()).frame) == n_rows


@pytest.mark.parametrize("headings", ["Left,,Right,,", "Left,Left,Right,Right,Outcome"])
def test_headings_above_the_row_that_names_the_label(write, headings):
    rows = csv(plain()[["a", "b", "b", "a", "kind"]], header=False)
    table = files.read(write(f"{headings}\nx,y,x,y,kind\n{rows}"), "", Reading(names=["kind"]))
    assert list(table.frame) == ["Left x", "Left y", "Right x", "Right y", "kind"]


def test_files_that_were_joined_with_their_byte_order_marks(write):
    path = write(csv(plain()).encode("utf-8-sig") * 2)
    assert len(files.read(path, "", Reading()).frame) == 160


def test_a_stray_quotation_mark_among_ragged_rows_gets_a_warning(write):
    path = write(csv(plain()) + '1,2,"no\n3,4,no,\n5,6,no\n7,8,no"\n')
    files.read(path, "", reading := Reading())
    assert "line 82: a stray quotation mark" in reading.warnings[0]


def test_comments_are_skipped_wherever_they_stand(write):
    lines = csv(plain()).splitlines(True)
    text = "# one, two, three\n" * 120 + "".join([*lines[:9], "#1,2,no\n# why\n", *lines[9:]])
    assert_same(job := prepare(write(text)), plain())
    assert "and 117 more" in "".join(job.reading.notes)  # all 122 are listed as skipped


@pytest.mark.parametrize("name", ["#", "# of rooms", "% fat"])
def test_a_hash_that_is_data_stays(write, name):
    table = plain()
    table.insert(0, name, np.resize(["#ff0000", "#00ff00", "red", "#N/A"], 80))
    job = prepare(write(table))
    assert_same(job, table)
    assert kinds(job)[name] == "category"


@pytest.mark.parametrize(
    ("form", "sep"), [("%8.3f", " "), ("%-8g", " "), ("%6g", ","), ("%-8g", "\t")]
)
@pytest.mark.parametrize("first", [[0, 0.5, -2.5, 1], [-1.5, 0.25, 3, 0]])
def test_padded_numbers_without_a_header(write, form, sep, first):
    rows = np.r_[[first], np.c_[plain()[["a", "b"]], NUMBERS[:, [2, 1]]]]
    job = prepare(write(savetxt(rows, fmt=form, delimiter=sep)), 4)
    assert job.y.tolist() == rows[:, 3].tolist()
    assert_allclose(values(job, "column 1"), rows[:, 0])


LINED_UP = {
    "doubled tabs": lambda t: "".join(
        "".join(cell + "\t" * (1 + (len(cell) < 6)) for cell in line.split(",")).rstrip() + "\n"
        for line in csv(t).splitlines()
    ),
    "doubled under the header": lambda t: (
        "a\tb\tkind\n" + csv(t, sep="\t", header=False).replace("\t", "\t\t")
    ),
    "printed": lambda t: t.to_string(index=False),
    "printed with its index": lambda t: t.to_string(),
    "spaces with an index": lambda t: t.to_csv(sep=" "),
}


@pytest.mark.parametrize("way", LINED_UP)
def test_columns_that_are_lined_up(write, way):
    assert_same(prepare(write(LINED_UP[way](plain()))), plain())


@pytest.mark.parametrize("sep", "\t ")
def test_a_doubled_separator_that_is_an_empty_cell(write, sep):
    table = plain().assign(c=plain()["a"].where(np.arange(80) % 3 == 0))
    table["d"] = table["b"].where(table["c"].isna())
    assert_same(prepare(write(csv(table, sep=sep))), table)


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("name", ["Weight\n(kg)", "Weight\r\n(kg)"])
def test_a_name_of_two_lines(write, index, name):
    job = prepare(write(plain().rename(columns={"a": name}).to_csv(index=index)))
    assert_same(job, plain())
    assert kinds(job)["Weight (kg)"] == "number"


def test_a_wide_table_with_a_cell_of_two_lines(write):
    table = pd.DataFrame(np.ones((20, 1024))).add_prefix("x").assign(note="one\ntwo")
    assert files.read(write(table), "", Reading()).frame.shape == (20, 1025)


@settings(max_examples=12)
@given(
    st.lists(st.text('ab1 ,;"\n\t.é', min_size=1), min_size=3, max_size=3), st.sampled_from(",;\t")
)
def test_text_comes_back_as_it_was_written(tmp_path_factory, odd, sep):
    ids = [f"r{i}" for i in range(77)] + ["r" + word for word in odd]
    path = tmp_path_factory.getbasetemp() / "odd.csv"
    plain().assign(id=ids).to_csv(path, sep=sep, index=False)
    assert files.read(path, "", Reading(names=["id"])).verbatim("id").tolist() == ids


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "да нет"),
        ("koi8-r", "да нет"),
        ("cp1250", "Kraków Łódź"),
        ("cp1252", "não sim"),
        ("cp1253", "ναι όχι"),
        ("cp1254", "evet hayır"),
        ("shift_jis", "いいえ はい"),
        ("gbk", "否 是"),
        ("euc_kr", "아니오 예"),
    ],
)
def test_a_legacy_encoding_is_guessed_with_a_warning(write, encoding, words):
    path = write(csv(plain().assign(kind=words.split() * 40)).encode(encoding))
    guessing, told = Reading(), Reading(encoding=encoding)
    for reading in (guessing, told):
        assert files.read(path, "", reading).words("kind").tolist() == words.split() * 40
    [warning] = guessing.warnings
    assert "guessed as" in warning and "--encoding" in warning and not told.warnings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("first", ["BMI", "ID3", "体重", "вес 😀"])
def test_unicode_needs_no_guess(write, encoding, first):
    path = write(csv(plain().rename(columns={"a": first})).encode(encoding))
    table = files.read(path, "", reading := Reading())
    assert list(table.frame) == [first, "b", "kind"] and not reading.warnings


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(write, encoding):
    text = "a,note\n" + f"1,{'x' * 1000}\n" * 1100 + "2,Besançon\n"
    assert files.read(write(text.encode(encoding)), "", Reading()).words("note")[-1] == "Besançon"


def saved(method):
    method(stream := io.BytesIO())
    return stream.getvalue()


BODY = csv(plain(), header=False)
UNREAD = [
    ("ARFF", "% about\n@RELATION r\n@attribute a numeric\n@data\n" + BODY),
    ("Orange", ("a,b,kind\ncontinuous,continuous,discrete\n,,class\n" + BODY).replace(",", "\t")),
    ("Orange", "a,b,kind\r\nc,c,no yes\r\n,,\r\n" + BODY),
    ("Orange", "kind\ta\nd\tc\nclass\n" + "no\t1\n" * 80),
    ("JSON", plain().to_json(orient="records", lines=True)),
    ("JSON", plain().to_json(orient="records", indent=2).encode("utf-16")),
    ("JSON", gzip.compress(plain().to_json().encode())),
    ("HTML", plain().to_html()),
    ("LIBSVM", "1 1:0.5 3:2\n-1 2:1e-3\n" * 40),
    ("pickle", pickle.dumps([1])),
    ("NumPy", saved(lambda stream: np.save(stream, NUMBERS))),
    ("Feather", saved(plain().to_feather)),
    ("SQLite", b"SQLite format 3\0" + bytes(99)),
]


@pytest.mark.parametrize(("name", "content"), UNREAD, ids=[name for name, _ in UNREAD])
def test_a_format_that_is_not_read_is_refused_by_name(write, name, content):
    with pytest.raises(ValueError, match=f"data.csv is in a format that is not read: .*{name}"):
        prepare(write(content))


def test_letters_and_clocks_are_not_taken_for_other_formats(write):
    letters = "x,y,kind\n" + "c,d,s\nc,m,w\n" * 40
    assert len(prepare(write(letters)).y) == 80
    assert len(prepare(write("1 10:30 11:45\n0 9:15 12:05\n" * 40), 1).y) == 80


@pytest.mark.parametrize("end", [b"\r", b"\n", b"\r\n", b",,\r"])
def test_a_flood_of_empty_lines_is_refused(write, monkeypatch, end):
    monkeypatch.setitem(LIMITS, "lines", 10_000)
    with pytest.raises(ValueError, match="past the limit of 10,000 lines"):
        prepare(write(gzip.compress(b"a,b,kind" + end * 20_000)))
