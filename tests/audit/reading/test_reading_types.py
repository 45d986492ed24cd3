"""What the reader hands over: a typed frame, pandas' own frame, and a label's values."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from prepared import csv, plain

from rrl_audit.reading import files, labels
from rrl_audit.reading.features import Features
from rrl_audit.reading.table import Reading

RNG = np.random.default_rng(0)
AMOUNTS = RNG.uniform(1, 9, 80).round(2)
MINUTES = RNG.permutation(np.arange(20, 180, 2))


class Read:
    """A first table, and the later ones that are read like it."""

    def __init__(self, data, roles=(), missing=(), **options):
        roles = {"kind": "label"} | dict(roles)
        self.reading = Reading(names=list(roles), **options).with_missing(missing)
        self.table = files.read(data, "data", self.reading)
        self.features = Features.of(self.table, roles, self.reading)
        self.columns = {column.name: column for column in self.features.columns}
        self.frame = self.features.frame(self.table, self.reading)

    def later(self, data, **options):
        reading = self.features.reading(**options)
        return self.features.read(data, "new", reading), reading

    def later_frame(self, data, **options):
        return self.features.frame(*self.later(data, **options))

    def own(self, data=None, titles=None):
        read = (self.table, self.reading) if data is None else self.later(data)
        own = [self.columns[name].title for name in self.features.unlabeled]
        titles = {title.strip(): title for title in titles or own}
        return self.features.as_pandas(*read, titles).rename(columns=titles)


def with_x(values, form="{}"):
    return plain().assign(x=[form.format(value) for value in values])


def test_the_frame_has_numbers_and_every_level(write):
    table = plain(1000).assign(shop=[f"Shop {i % 200}" for i in range(1000)])
    table.loc[0, "shop"] = None
    read = Read(write(table))
    assert_frame_equal(read.frame[["a", "b"]], table[["a", "b"]])
    assert read.frame["shop"].cat.categories.size == 200
    assert read.frame["shop"].tolist() == [np.nan, *table["shop"][1:]]
    later = read.later_frame(table[:3].assign(shop=["SHOP 7", "Outlet", "?"]))
    assert later["shop"].tolist() == ["Shop 7", "Outlet", np.nan]


def test_no_rare_value_is_stored(write):
    names = ["Anna"] * 30 + ["Boris"] * 30 + [f"Rare{i // 2}" for i in range(20)]
    table = plain().assign(name=names, kind=[*RNG.uniform(size=79), 0.123456])
    table.loc[0, "a"] = 98765.4321
    read = Read(write(table))
    stored = pickle.dumps(read.features)
    assert b"Anna" in stored and b"rare" not in stored.lower() and b"0.123456" not in stored
    assert np.array(98765.4321, ">f8").tobytes() not in stored
    assert read.frame["name"].tolist() == names and not read.reading.warnings


def test_codes_can_be_called_a_category(write):
    table = plain().assign(agent=np.resize([9, 240, np.nan, 14], 80))
    for data in (table, write(table)):
        read = Read(data, {"agent": "category"})
        assert read.frame["agent"][:4].tolist() == ["9", "240", np.nan, "14"]
        assert read.later_frame(table[:1].astype({"agent": int}))["agent"].tolist() == ["9"]
        assert_array_equal(read.own()["agent"], table["agent"])


def test_whole_numbers_that_never_repeat_are_doubted_and_can_be_called_numbers():
    table = plain(3000)
    table.insert(0, "income", RNG.choice(np.arange(20_000, 90_000), 3000, replace=False))
    assert "--number income" in Read(table).columns["income"].doubt
    assert_array_equal(Read(table, {"income": "number"}).frame["income"], table["income"])
    for name in ("Unnamed: 0", "customer_id", "X"):
        index = Read(table.rename(columns={"income": name})).features.columns[0]
        assert index.kind == "identifier" and not index.doubt
    with pytest.raises(ValueError, match="'x', line 1, .*: 'no' is no number"):
        Read(with_x(plain()["kind"]), {"x": "number"})


@pytest.mark.parametrize("form", ["{}", "S{}"])
def test_an_identifier_that_repeats_is_doubted(write, form):
    table = plain().assign(shop_id=[form.format(i % 25 * 7) for i in range(80)])
    assert "--category shop_id" in Read(write(table)).columns["shop_id"].doubt


@pytest.mark.parametrize(
    "forms",
    [("{} kg", "{} g"), ("${}", "€{}"), ("{}k", "{}"), ("{}%", "{}"), ("{} GB", "{} TB")]
    + [("{}m", "{}cm"), ("{} °C", "{} °F")],
)
@pytest.mark.parametrize("every", [2, 20])
def test_mixed_units_are_refused(forms, every):
    table = with_x(forms[i % every == 0].format(x) for i, x in enumerate(AMOUNTS))
    with pytest.raises(ValueError, match="'x', .* not in the column's unit.*--category"):
        Read(table)
    assert "x" not in Read(table, {"x": "ignored"}).frame


@pytest.mark.parametrize("words", ["1st 2nd 3rd", "3G 4G", "64GB 128GB 256GB 1TB", "2 3 2A 3A"])
def test_a_few_values_in_several_units_are_a_category(words):
    column = np.resize(words.split(), 80)
    assert Read(with_x(column)).frame["x"].tolist() == list(column)


@pytest.mark.parametrize(
    ("first", "later"),
    [("{} kg", "{} lb"), ("${}", "{} €"), ("{}%", "{}"), ("{}", "{}%"), ("{}", "{} lb")]
    + [("{}k", "{}M")],
)
def test_another_unit_in_a_later_table_is_refused(write, first, later):
    read = Read(with_x(AMOUNTS, first))
    for rows in (1, 80):
        with pytest.raises(ValueError, match="'x', line 2.* is not in the column's unit"):
            read.later_frame(write(with_x(AMOUNTS, later)[:rows]))


@pytest.mark.parametrize(
    ("first", "later"), [("{} kg", "{}KG"), ("{} lb", "{} lbs"), ("${}", "{}"), ("{}", "${}")]
)
def test_the_same_unit_may_be_spelled_otherwise(write, first, later):
    read = Read(with_x(AMOUNTS, first))
    assert_allclose(read.later_frame(write(with_x(AMOUNTS, later)))["x"], AMOUNTS)


def test_an_amount_can_be_called_missing():
    read = Read(with_x([999, *AMOUNTS[1:]], "{} kg"), missing="999 kg")
    assert_allclose(read.frame["x"], [np.nan, *AMOUNTS[1:]])


TIMES = {
    "short": lambda m: f"{m // 60}h {m % 60}m".removeprefix("0h ").removesuffix(" 0m"),
    "long": lambda m: f"{m // 60} hours, {m % 60} minutes".removeprefix("0 hours, "),
    "minutes": lambda m: f"{m} min",
    "either": lambda m: f"{m / 60} h" if m > 60 else f"{m * 60} s",
    "clock": lambda m: f"{m // 60:02}:{m % 60:02}:00",
    "noon": lambda m: f"{m // 60 or 12}:{m % 60:02} AM",
}


@pytest.mark.parametrize("first", TIMES)
def test_times_are_converted(first):
    read = Read(with_x(map(TIMES[first], MINUTES)))
    assert_allclose(read.frame["x"] * (1 if first == "minutes" else 1440), MINUTES)
    for spell in TIMES.values():
        later = with_x(map(spell, MINUTES))
        assert_allclose(read.later_frame(later)["x"], read.frame["x"])
    assert_allclose(read.later_frame(later[:1])["x"], read.frame["x"][:1])


def test_bare_numbers_may_later_have_one_currency_but_not_two():
    read = Read(with_x(AMOUNTS))
    assert_allclose(read.later_frame(with_x(AMOUNTS, "${}"))["x"], AMOUNTS)
    with pytest.raises(ValueError, match="not in the column's unit"):
        read.later_frame(with_x(f"{'$€'[i % 2]}{x}" for i, x in enumerate(AMOUNTS)))


def test_a_clock_of_two_parts_is_refused_beside_other_times_until_told():
    long = with_x(map(TIMES["clock"], MINUTES))
    short = long.assign(x=long["x"].str[:5])
    for first, later in ((long, short), (short, long)):
        read = Read(first)
        with pytest.raises(ValueError, match="pass --clock"):
            read.later_frame(later)
        assert_allclose(read.later_frame(later, clock="h:mm")["x"], read.frame["x"])
        assert_allclose(Read(first, clock="h:mm").later_frame(later)["x"], read.frame["x"])
    race = with_x(f"{m // 60}:{m % 60:02}:30".removeprefix("0:") for m in MINUTES)
    with pytest.raises(ValueError, match="pass --clock"):
        Read(race)
    assert_allclose(Read(race, clock="m:ss").frame["x"] * 1440, MINUTES + 0.5)


@pytest.mark.parametrize("word", ["NA", "N/A", "null", "Nan"])
def test_a_class_that_looks_like_a_gap_is_refused_until_told(write, word):
    def classes(kinds, missing=(), **options):
        table = plain().assign(kind=np.resize(kinds, 80))
        read = Read(write(table), missing=missing)
        read.reading.missing = options.get("gaps", read.reading.missing)
        return labels.read_classes(read.table, "kind", read.reading)[0]

    with pytest.raises(ValueError, match=f"--not-missing {word} if it is a class"):
        classes([word, "EU", "APAC"])
    assert classes([word, "EU", "APAC"], gaps={""}) == ["APAC", "EU", word]
    assert classes([word, "EU", "APAC"], word) == ["APAC", "EU"]
    assert classes([word, "0", "1"]) == ["0", "1"]


def test_na_is_a_level_beside_other_codes(write):
    table = plain().assign(
        region=np.resize(["NA", "EU", "APAC"], 80), sex=["F", "M", "NA", "M"] * 20
    )
    read = Read(path := write(table))
    for frame in (read.frame, read.later_frame(write(table[:1], "new.csv"))):
        assert frame["region"][0] == "NA"
    assert read.frame["sex"].isna().sum() == 20
    assert Read(path, missing="NA").frame["region"].isna().sum() == 27


def test_na_is_a_level_even_if_it_fills_the_top_of_a_file(write):
    table = plain(800).assign(region=np.repeat(["NA", "EU"], 400))
    assert Read(write(table)).frame["region"].tolist() == table["region"].tolist()


CELLS = {
    "share": ["0.3", "1e3", "", "-2"],
    "tier": ["Gold", "Basic ", "None", "NA", "?", "gold"],
    "paid": ["True", "False"],
    "zip": ["007", "1200", "35"],
    "price": ["$5", "$7.50", "$9", "$11"],
    "term": ["36 months", "60 months"],
    "day": ["2024-01-31", "2024-02-01"],
    "kind": ["no", "yes"],
}


@pytest.mark.parametrize("gap", [",", ", "])
@settings(max_examples=2)
@given(seed=st.integers(0, 99))
def test_a_users_model_gets_what_pandas_reads(tmp_path_factory, gap, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.choice(words, 120) for name, words in CELLS.items()})
    path = tmp_path_factory.getbasetemp() / "spaced.csv"
    path.write_text(csv(table).replace(",", gap))
    read = Read(path)
    assert_frame_equal(read.own(), pd.read_csv(path).iloc[:, :-1])
    for skips in (False, True):
        expected = pd.read_csv(path, skipinitialspace=skips).iloc[:, -2::-1]
        for data in (None, path):
            assert_frame_equal(read.own(data, list(expected)), expected)


def test_a_later_table_gets_the_first_ones_types_and_spellings(write):
    table = plain().assign(
        tier=["Gold", "gold", "Basic", "Gold"] * 20,
        code=["007", "A1"] * 40,
        paid=[True, False] * 40,
        n=np.arange(80) % 9,
    )
    later = table[:3].assign(tier=["GOLD", "gold", "Tin"], code="007", paid="yes", n=[1, "x", "?"])
    own = Read(write(table)).own(write(later.drop(columns="b"), "new.csv"))
    expected = later.assign(
        b=np.nan, tier=["Gold", "gold", "Tin"], paid=True, n=[1, np.nan, np.nan]
    )
    assert_frame_equal(own, expected.drop(columns="kind"), check_dtype=False)
    assert [dtype.kind for dtype in own.dtypes] == list("ffOObf")


def test_a_users_model_gets_thousands_beside_decimal_commas(write):
    table = plain().assign(n=np.arange(80) % 9 * 1010 + 1000)
    dotted = table.assign(n=[f"{n:,}".replace(",", ".") for n in table["n"]])
    path = write(csv(dotted, sep=";", decimal=","), "new.csv")
    for own in (Read(path).own(), Read(write(table)).own(path)):
        assert_allclose(own, table.drop(columns="kind"))


def test_a_first_row_without_a_number_is_no_row_of_units(write):
    path = write("id,price\nc1,on request\n" + "".join(f"c{i},{i}.5\n" for i in range(2, 9)))
    assert len(files.read(path, "", Reading()).frame) == 8


def test_a_pandas_category_keeps_its_codes_and_stores_no_rare_value(write):
    sizes = pd.CategoricalDtype(["Small", "Unique", "Large"], ordered=True)
    table = plain().assign(
        size=pd.Series(["Unique", *["Large", "Small"] * 39, "Large"], dtype=sizes)
    )
    read = Read(table.assign(bin=pd.cut(table["a"], 3)))
    assert b"Unique" not in pickle.dumps(read.features)
    for later in (None, table.assign(bin=pd.cut(table["a"], 3))):
        assert read.own(later)["size"].equals(table["size"])
        assert read.own(later)["bin"].equals(pd.cut(table["a"], 3))
    own = read.own(write(table[1:2].assign(size="LARGE")))["size"]
    assert own.cat.ordered and own.cat.codes.tolist() == [2]


@pytest.mark.parametrize("form", ["${:,.2f}", "{:.2f} €", "{:.2f}"])
def test_a_label_may_be_a_number(write, form):
    prices = (AMOUNTS * 1000 + 0.5).round(2)
    table = plain().assign(kind=["", "on request", *map(form.format, prices[2:])])
    read = Read(write(table))
    assert labels.is_quantity(read.table, "kind", read.reading)
    values = read.features.values(read.table, "kind", read.reading)
    assert_allclose(values, [np.nan, np.nan, *prices[2:]])
    assert "line 3: 'on request'" in read.reading.warnings[-1]
    late = files.read(write("id;value\nr1;1.200,50\n", "late.csv"), "", reading := Reading())
    assert read.features.values(late, "value", reading).tolist() == [1200.5]
    with pytest.raises(ValueError, match="'id', line 2: 'r1' is no number"):
        read.features.values(late, "id", reading)


@pytest.mark.parametrize(
    ("label", "expected"),
    [(np.arange(400) % 26, False), (np.arange(400) % 3 / 2, False), (np.arange(400) % 30 / 4, True)]
    + [(np.arange(400) ** 2 // 999, True), ([f"c{i}" for i in range(400)], False)],
)
def test_which_labels_are_quantities(label, expected):
    read = Read(plain(400).assign(kind=label))
    assert labels.is_quantity(read.table, "kind", read.reading) is expected


WORDS = ["Gold", None, "Basic", None] * 20
IDS = [2**60 + i for i in range(79)] + [None]
OTHER_FRAMES = {
    "Arrow": lambda t: pa.table(t | {"plan": pa.array(WORDS).dictionary_encode()}),
    "polars": lambda t: pl.DataFrame(t).cast({"plan": pl.Categorical}),
    "lazy": lambda t: pl.LazyFrame(t),
}


@pytest.mark.parametrize("kind", OTHER_FRAMES)
def test_polars_and_arrow_frames_keep_their_nulls(kind):
    columns = plain().to_dict("list") | {"plan": WORDS, "id": IDS, "n": [1, None, 5, 8] * 20}
    read = Read(OTHER_FRAMES[kind](columns), {"id": "id"})
    assert_frame_equal(read.frame, Read(pd.DataFrame(columns), {"id": "id"}).frame)
    assert read.frame["plan"].isna().sum() == 40 and read.own()["n"].dtype.kind in "if"
    assert read.table.verbatim("id").tolist() == [*map(str, IDS[:-1]), ""]


@pytest.mark.parametrize(
    "label",
    [
        pa.chunked_array([pa.array(WORDS).dictionary_encode()]),
        pl.Series(WORDS, dtype=pl.Categorical),
    ],
)
def test_a_null_label_is_no_label(label):
    table = Read(plain()).table
    assert table.words(table.find(label, "--label")).tolist() == [word or "" for word in WORDS]


def test_labels_in_another_order_of_a_repeated_index_are_refused():
    frame = plain().set_axis(np.arange(80) // 2)
    with pytest.raises(ValueError, match="in another order, and it has repeats"):
        Read(frame).table.find(frame["kind"][::-1], "--label")


def test_several_sheets_with_the_label_are_refused_until_one_is_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx", engine="openpyxl") as writer:
        plain(30).to_excel(writer, sheet_name="May", index=False)
        plain(40).to_excel(writer, sheet_name="June", index=False)
    with pytest.raises(ValueError, match="the sheets 'May', 'June'. Name one with --sheet"):
        Read(path)
    assert len(Read(path, sheet="June").frame) == 40
