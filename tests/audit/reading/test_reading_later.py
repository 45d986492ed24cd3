"""Tomorrow's table is read as the audited one was, and no reading rests on a lucky guess."""

import csv as csv_module
import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from prepared import csv, kinds, plain, prepare, values, warned

from rrl_audit.reading import cells, files
from rrl_audit.reading.features import Features
from rrl_audit.reading.table import NoRows, Reading

TABLE = plain().assign(plan=np.resize(["Basic", "Gold", "Gold"], 80), flag=np.repeat([0, 1], 40))
TABLE.insert(0, "id", [f"c{i}" for i in range(80)])


def learn(data, **roles):
    reading = Reading(names=["kind"])
    table = files.read(data, "data", reading)
    return Features.of(table, {"kind": "label"} | roles, reading)


def code(features, data, **options):
    """A later table's matrix, and its warnings."""
    reading = features.reading(names=["kind"])
    frame = features.frame(features.read(data, "new", reading), reading, **options)
    numbers = {name: cells.cat.codes for name, cells in frame.select_dtypes("category").items()}
    X = frame.assign(**numbers).to_numpy(float, copy=True)
    X[frame.isna()] = np.nan
    return X, "\n".join(reading.warnings)


@pytest.fixture(scope="module")
def features():
    return learn(TABLE)


@pytest.fixture(scope="module")
def expected(features):
    return code(features, TABLE)[0]


ROWS = {
    "a record array": lambda t: t.to_records(index=False),
    "Series": lambda t: [row for _, row in t.iterrows()],
    "named tuples": lambda t: list(t.itertuples(index=False)),
    "dictionaries": lambda t: t.to_dict("records"),
}


@pytest.mark.parametrize("form", ROWS)
@settings(max_examples=2)
@given(order=st.permutations(list(TABLE)))
def test_rows_with_names_are_read_by_name(features, expected, form, order):
    rows = ROWS[form](TABLE[order][:3])
    assert_array_equal(code(features, rows)[0], expected[:3])
    assert_array_equal(code(features, rows[2])[0], expected[2:3])


def test_a_series_is_a_column_if_the_model_has_only_one():
    features = learn(TABLE[["id", "a", "kind"]])
    for column in (TABLE["a"], TABLE["a"].rename(None), TABLE["a"].tolist()):
        assert_array_equal(code(features, column)[0].ravel(), TABLE["a"])
    assert code(features, TABLE.iloc[5])[0].tolist() == [[TABLE["a"][5]]]


def test_a_mask_marks_gaps():
    X = np.ma.masked_greater(plain()[["a", "b"]].to_numpy(), 1)
    assert np.isnan(code(learn(plain()), X)[0]).sum() == X.mask.sum() > 0


@pytest.mark.parametrize("index", [range(80), TABLE["id"].tolist(), range(200, 40, -2)])
def test_labels_are_aligned_by_their_index(index):
    table = plain().set_axis(index)
    X, y = table[["a", "b"]], table["kind"].sample(frac=1, random_state=0)
    job = prepare(X, y)
    assert job.y.tolist() == [0, 1] * 40
    for unaligned in (prepare(X.to_numpy(), y), prepare(X, y.set_axis(range(500, 580)))):
        assert_array_equal(unaligned.y, y == "yes")
        assert not warned(unaligned)


# Three columns, of which the last is empty: a gap in all rows, or a trailing separator.
DOUBTFUL = [(True, True, "\n"), (True, True, ",\n"), (False, False, ",\n"), (False, True, ",\n")]


@pytest.mark.parametrize("order", [["kind", "a", "b"], ["a", "kind", "b"], ["a", "b", "kind"]])
@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("end", ["\n", ",\n"])
@pytest.mark.parametrize("empty", [[], ["b"]])
def test_a_file_without_a_header_reads_as_with_one(write, order, labelled, end, empty):
    features = learn(plain()[order])
    later = plain()[order].assign(**dict.fromkeys(empty, np.nan))
    later = later if labelled else later.drop(columns="kind")
    path = write(csv(later, header=False, lineterminator=end))
    if order[-1] != "kind" and (labelled, bool(empty), end) in DOUBTFUL:
        with pytest.raises(ValueError, match="may or may not hold 'kind'. Add a header"):
            code(features, path)
    else:
        assert_array_equal(code(features, path)[0], code(features, later)[0])


@pytest.mark.parametrize("words", ["no yes", "f t", "N Y", "FALSE TRUE", "No. Yes."])
def test_a_flag_may_be_spelled_out(features, expected, write, words):
    later = TABLE.assign(flag=np.repeat(words.split(), 40))
    for data in (later, write(later)):
        X, warnings = code(features, data)
        assert_array_equal(X, expected)
        assert not warnings


def test_no_is_not_zero_in_a_column_of_amounts(features):
    X, warnings = code(features, TABLE[:1].assign(a="no"))
    assert np.isnan(X).sum() == 1 and "'no' counts as missing" in warnings


@pytest.mark.parametrize("form", ["c{}", "{}", "f{0:x}-e{0:x}", "Ann Le{}", "{}@shop.example"])
@pytest.mark.parametrize("empty", [slice(77, 80), slice(0, 2), slice(0, 80)])
def test_rows_that_hold_only_an_id_are_kept(features, write, form, empty):
    later = TABLE.astype(object).assign(id=[form.format(i * 37) for i in range(80)])
    later.iloc[empty, 1:] = None
    X = code(features, write(later))[0]
    assert len(X) == 80 and np.isnan(X[empty]).all()


def test_rows_with_only_an_id_may_open_a_file_without_a_header(features, write):
    assert len(code(features, write("c98,,,,,\nc99,,,,,\n" + csv(TABLE, header=False)))[0]) == 82


@pytest.mark.parametrize("note", ["Source: our survey", "Source: our survey,,,,,", "END"])
def test_a_note_is_still_no_row(features, write, note):
    assert len(code(features, write(f"{note}\n{csv(TABLE, header=False)}"))[0]) == 80
    assert len(code(features, write(csv(TABLE) + note))[0]) == 80


@pytest.mark.parametrize("name", ["a", "kind"])
def test_a_name_that_stands_twice_is_named(features, write, name):
    later = pd.concat([TABLE, TABLE[[name]]], axis=1)
    for data in (later, write(later)):
        with pytest.raises(ValueError, match=f"'{name}' stands twice, once as .*column 7"):
            code(features, data)


def test_only_a_name_that_is_needed_can_clash(features, expected):
    assert_array_equal(code(features, pd.concat([TABLE, TABLE[["id"]]], axis=1))[0], expected)
    assert_array_equal(code(features, TABLE.assign(PLAN="Gold"))[0], expected)
    with pytest.raises(ValueError, match="'plan' stands twice"):
        code(features, TABLE.rename(columns={"plan": "Plan"}).assign(PLAN="Gold"))


def test_a_label_that_came_beside_the_features_may_be_a_column_later():
    features = prepare(plain()[["a", "b"]], plain()["kind"]).schema.features
    for name in ("label", "LABEL"):
        later = features.read(plain().rename(columns={"kind": name}), "new", features.reading())
        assert later.words("label").tolist() == plain()["kind"].tolist()


def test_each_named_tuple_has_its_own_order(features):
    rows = [next(table.itertuples(index=False)) for table in (TABLE, TABLE.iloc[1:, ::-1])]
    assert_array_equal(code(features, rows)[0], code(features, TABLE[:2])[0])


def test_a_column_may_be_absent_on_request(features):
    X, warnings = code(features, TABLE.drop(columns="a"), allow_absent=True)
    assert np.isnan(X).sum() == 80 and "no column 'a'" in warnings


@pytest.mark.parametrize("content", ["", "id,a,b,kind\n"])
def test_no_rows_are_an_error_of_their_own(features, write, content):
    with pytest.raises(NoRows):
        code(features, write(content))


@pytest.mark.parametrize("later", [["Not OK", "OK."], ["NOT-OK", "Ok"], ["notOk", "ok"]])
def test_labels_that_are_spelled_otherwise_match_with_a_warning(later):
    job = prepare(plain().assign(kind=["not_ok", "ok"] * 40), new=plain().assign(kind=later * 40))
    assert job.frame["truth"].tolist() == [0, 1] * 80 and "as 'not_ok'" in warned(job)


def test_signs_and_digits_are_no_spelling():
    found = Reading().places(np.array(["A-", "12", "aA"], object), ["A+", "1-2", "Aa", "aa"], "")
    assert found.tolist() == [-1, -1, -1]


def test_a_code_for_missing_is_pointed_out_only_when_it_is_new():
    table = plain().assign(days=np.where(np.arange(80) % 2, np.arange(80) * 3 % 50, -1))
    features = learn(table)
    assert not code(features, table)[1]
    assert "--missing days=-9999" in code(features, table.replace({"days": {-1: -9999}}))[1]


def test_the_last_day_of_time_is_a_date():
    dates = ["9999-12-31", "31/12/9999 23:59", "0001-01-01", "2024-02-30"]
    expected = np.array(["9999-12-31", "9999-12-31", "0001-01-01"], "datetime64[D]").astype(int)
    assert_array_equal(cells.days(np.array(dates, object)), [*expected, np.nan])
    table = plain().assign(until=[f"2024-01-{1 + i // 4:02}" for i in range(79)] + dates[:1])
    assert kinds(prepare(table))["until"] == "date"
    assert prepare(table, split_by="until").folds.final[-1]  # which takes the latest rows


@settings(max_examples=15)
@given(st.lists(st.text("ABO+-~{}", min_size=1, max_size=5), min_size=2, max_size=4))
def test_plain_ascii_is_ascii(tmp_path_factory, words):
    labels = np.resize([f"A{word}" for word in [*words, "B-", "+", "-"]], 80)
    path = tmp_path_factory.getbasetemp() / "ascii.csv"
    plain().assign(kind=labels).to_csv(path, index=False)
    assert files.read(path, "", Reading(names=["kind"])).verbatim("kind").tolist() == list(labels)


@pytest.mark.parametrize("name", ["PAR1", "PAR1_x", "BZh9", "PK", "%PDF-1", "$FL2@", "MZ"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_first_name_is_no_mark_of_a_format(write, name, pack):
    table = plain().rename(columns={"a": name})
    read = files.read(write(pack(csv(table).encode())), "", Reading())
    assert_array_equal(read.frame[name], table[name])


@pytest.mark.parametrize(
    ("word", "hours"),
    [("PT1.5H", 1.5), ("PT120M", 2), ("PT1,5H", 1.5), ("P1DT0.5H", 24.5), ("P2D", 48)]
    + [("PT5400.0S", 1.5), ("-PT90M", -1.5), ("1.5h 30m", 2), ("100h 90min", 101.5)],
)
def test_a_duration_is_the_sum_of_its_parts(word, hours):
    assert_allclose(cells.numbers(pd.Series([word]), unit="h").values, hours)


def test_a_duration_in_months_is_a_gap_with_a_warning():
    job = prepare(plain().assign(x=["P1M", *(f"PT{m}M" for m in range(79))]))
    assert np.isnan(values(job, "x")[0]) and "'P1M' counts as missing" in warned(job)


def test_a_long_cell_changes_no_setting_of_the_csv_module(write):
    before = csv_module.field_size_limit()
    table = files.read(write(plain(2).assign(note="x" * (before + 1))), "", Reading())
    assert len(table.verbatim("note")[0]) == before + 1
    assert csv_module.field_size_limit() == before


def test_a_users_model_gets_the_users_columns(write):
    table = TABLE.rename(columns={"a": "Weight  (kg) "}).assign(paid=TABLE["a"] > 0, n=range(80))
    table.loc[3, "b"] = table.loc[4, "plan"] = np.nan
    typed = table.astype({"plan": "category", "b": "float32"}).rename(columns={"flag": 7})
    for data, frame in ((typed, typed), (write(table), pd.read_csv(write(table)))):
        features = learn(data)
        reading = features.reading()
        later = features.read(frame.iloc[:, ::-1] if data is typed else data, "new", reading)
        found = features.as_pandas(
            later, reading, {cells.text(t): t for t in frame.columns.drop("kind")}
        )
        assert [dtype.kind for dtype in found.dtypes] == list("OffOibi")
        frame = frame.drop(columns="kind")
        pd.testing.assert_frame_equal(
            found, frame.rename(columns=cells.text), check_dtype=data is typed
        )


class Lengths:
    """Stands in for a TextEncoder."""

    n_features_out_ = 1

    def fit(self):
        return self

    def transform(self, texts):
        return np.array([[len(text)] for text in texts], float)


def test_a_column_of_text_is_read_as_it_was_typed(write):
    texts = [
        "a b; c",
        "# my card",
        'say "hi", then',
        "1.50",
        "why",
        "Hi,\n\nso, a, b\nBye",
        "ok",
        None,
    ]
    table = plain().assign(query=np.resize(np.array(texts, object), 80))
    reading = Reading(names=["kind", "query"])
    first = files.read(write(table[["query", "kind"]]), "", reading)
    features = Features.of(first, {"query": "text", "kind": "label"}, reading, Lengths())
    lengths = table["query"].str.len().to_numpy(float)
    assert_array_equal(features.frame(first, reading)["query[0]"], lengths)
    assert not reading.warnings
    for rows in (slice(0, 7), slice(3, 4), slice(0, 1)):
        alone = table[["query"]][rows]
        for data in (write(alone), alone["query"].tolist()):
            assert_array_equal(code(features, data)[0].ravel(), lengths[rows])
