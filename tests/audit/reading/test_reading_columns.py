"""What a column is taken for, and that later tables are read as the first one was."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from audits import final_model
from numpy.testing import assert_allclose, assert_array_equal
from prepared import coded, csv, kinds, plain, prepare, values, warned

import rrl
from rrl_audit.reading import cells
from rrl_audit.reading.table import shorten

RNG = np.random.default_rng(0)
NOISE = pd.DataFrame(RNG.normal(size=(20_000, 2)), columns=["a", "b"])
NOISE["kind"] = np.repeat(["no", "yes"], 10_000)
SAMPLE = NOISE.sample(200, random_state=0)

INDEXED = {
    "pandas": lambda t: t.to_csv(),
    "R's write.csv": lambda t: t.set_axis(t.index.astype(str)).to_csv(quoting=2),
    "R's write.table": lambda t: t.to_csv(sep=" ", index_label=False),
    "R's copies": lambda t: t.set_axis([*t.index[:-9], *(t.index[:9] + 0.1)]).to_csv(),
    "R's second save": lambda t: t.to_csv(index_label="X"),
    "saved twice": lambda t: t.reset_index(names="Unnamed: 0.1").to_csv(),
    "drawn with replacement": lambda t: t.sample(200, replace=True, random_state=0).to_csv(),
    "reset twice": lambda t: csv(t.reset_index(names="level_0")),
}


@pytest.mark.parametrize("step", [4, 15])
def test_an_index_under_a_name_of_its_own_is_refused_if_it_would_leak(write, step):
    table = SAMPLE.set_axis(SAMPLE.index.to_series().rank() * step).rename_axis("obs")
    with pytest.raises(ValueError, match="--ignore obs"):
        prepare(write(table.to_csv()))
    job = prepare(write(table.assign(kind=["no", "yes"] * 100).to_csv()))
    assert kinds(job)["obs"] == "identifier"


@pytest.mark.parametrize("way", INDEXED)
def test_a_saved_index_is_no_feature(write, way):
    job = prepare(write(INDEXED[way](SAMPLE)))
    assert sorted(column.name for column in job.schema.features.used) == ["a", "b"]


@pytest.mark.parametrize("span", [30, 300, 3000, 10**6])
def test_measured_whole_numbers_are_features(span):
    table = pd.DataFrame(np.random.default_rng(span).integers(0, span, (200, 30))).add_prefix("x")
    assert len(prepare(table, SAMPLE["kind"]).schema.features.used) == 30


def test_long_ids_are_no_amounts(write):
    accounts = pd.Series(RNG.integers(0, 10**18, 80))
    columns = {dtype: accounts.astype(dtype) for dtype in ("str", "string", "object", "int64")}
    table = plain().assign(**columns)
    for kind_of in map(kinds, map(prepare, (table, write(table)))):
        assert {kind_of[name] for name in columns} == {"identifier"}


def test_ids_stay_as_they_were_typed(write):
    ids = ["1.0", "1", "a  b", "a b", "007", " c", "NA", "1e3", "e\u0301", *map(str, range(2, 73))]
    table = plain().assign(id=ids)
    for data in (table, write(table)):
        job = prepare(data, id="id", edges=write("1.0,a b\n1,a  b\n", "edges.csv"))
        assert job.frame["id"].tolist() == ids
        assert job.graph.edges.tolist() == [[0, 3], [1, 2]]


def test_ids_after_a_space_match_those_of_edges(write):
    text = csv(plain().assign(id=[f"c{i}" for i in range(80)])).replace(",", ", ")
    job = prepare(write(text), id="id", edges=write("c1, c2\nc3,c4\n", "edges.csv"))
    assert job.graph.edges.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "form", ["np.float32({})", "tensor({})", "tensor([{}])", "Decimal('{}')", "[{}]"]
)
def test_a_number_as_python_prints_it(form):
    given = plain()["a"]
    assert_allclose(cells.numbers(given.map(form.format)).values, given)


VECTORS = RNG.normal(size=(80, 3)).round(3)


PRINTED = [
    "[np.float32({}), np.float32({}), np.float32({})]",
    "tensor([{}, {}, {}])",
    "tensor([[{}, {},\n {}]], device='cuda:0', grad_fn=<AddBackward0>)",
    "[tensor({}), tensor({}), tensor({})]",
    "array([{}, {}, {}], dtype=float32)",
    "tf.Tensor([{} {} {}], shape=(3,), dtype=float32)",
    "DenseVector([{}, {}, {}])",
    "(3,[0,1,2],[{},{},{}])",
    "c({}, {}, {})",
    "{} {} {}",
    "({}, {}, {})",
    "{{{},{},{}}}",
    "['{}', '{}', '{}']",
]


def test_embeddings_as_libraries_print_them(write):
    columns = {f"v{k}": [form.format(*row) for row in VECTORS] for k, form in enumerate(PRINTED)}
    features = prepare(write(plain()[["kind"]].assign(**columns))).rows.features
    for name, form in zip(columns, PRINTED, strict=True):
        assert_allclose(features.filter(like=f"{name}["), VECTORS, err_msg=form)


@pytest.mark.parametrize("form", ["[{} {} ... {}]", "tensor([{}, {},  ..., {}])", "[{}, {}, {}"])
def test_a_shortened_embedding_is_named(write, form):
    table = plain().assign(v=[form.format(*row) for row in VECTORS])
    assert "'v' was left out: its values were cut when saved" in warned(prepare(write(table)))
    with pytest.raises(ValueError, match="cut when saved.*Save them in full"):
        prepare(write(table[["v", "kind"]]))


def test_bins_are_categories(write):
    columns = {
        f"{bins} {right}": pd.cut(plain()["a"], bins, right=right)
        for bins in ([-np.inf, 0, np.inf], [-9, -1, 0, 1, 9])
        for right in (True, False)
    }
    table = plain().assign(**columns)
    for job in map(prepare, (table, write(table))):
        assert {kinds(job)[name] for name in columns} == {"category"}
        assert [len(set(values(job, name))) for name in columns] == [2, 2, 4, 4]


AMOUNTS = RNG.uniform(1000, 9000, 80).round(2)


UNITS = ["R$ {}", "US${}", "{} €", "CHF {}", "Rs. {}", "₩{}", "{} zł", "{} %", "{}°", "{} years"]
UNITS += ["{} mg/dL", "{}km/h", "{} m²", "{} kg/m2", "{} °C", "{} mL/min/1.73m2", "{}/h"]
UNITS += ["{} sq ft", "{} x10^9/L", '{}"']


@pytest.mark.parametrize("marks", [",.", ".,"])
def test_amounts_lose_their_unit(write, marks):
    digits = [f"{x:,.2f}".translate(str.maketrans(",.", marks)) for x in AMOUNTS]
    table = plain().assign(**{f"x{k}": [*map(form.format, digits)] for k, form in enumerate(UNITS)})
    job = prepare(write(table), new=table[:1])
    for k, form in enumerate(UNITS):
        assert_allclose(values(job, f"x{k}"), [*AMOUNTS, AMOUNTS[0]], err_msg=form)


def test_codes_with_digits_are_no_amounts():
    forms = ["P{}", "Room {}", "{}-A7", "10.0.{}.1", "{} Jan 2024"]
    kind_of = kinds(
        prepare(plain().assign(**{f: [f.format(int(x)) for x in AMOUNTS] for f in forms}))
    )
    assert {kind_of[form] for form in forms} == {"identifier"}


SECONDS = RNG.integers(0, 3600, 80)
SPANS = pd.to_timedelta(SECONDS, "s")


def test_durations_are_numbers(write):
    columns = {
        "timedelta": SPANS,
        "time": (pd.Timestamp(0) + SPANS).time,
        "clock": [f"00:{s // 60:02}:{s % 60:02}" for s in SECONDS],
        "spelled": [f"{s // 60}m {s % 60}s" for s in SECONDS],
        "noon": (pd.Timestamp(0) + SPANS).strftime("%I:%M:%S %p"),
        "iso": [span.isoformat() for span in SPANS],
    }
    table = plain().assign(**columns)
    for job in map(prepare, (table, write(table))):
        for name in columns:
            assert_allclose(values(job, name) * 86_400, SECONDS, err_msg=name)


def test_durations_of_whole_or_negative_days(write):
    table = plain().assign(x=pd.to_timedelta(hours := (SECONDS % 40 - 9) * 12, "h"))
    for data in (table, write(table)):
        assert_allclose(values(prepare(data), "x") * 24, hours)


def test_iso_dates_stay_iso_beside_others():
    found = cells.days(np.array(["2024-01-02", "2024/03/04 10:00", "25/03/2024", "1/2/2024"], "O"))
    expected = np.array(["2024-01-02", "2024-03-04", "2024-03-25", "2024-02-01"], "datetime64[D]")
    assert_array_equal(found, expected.astype(int))


def test_dates_that_could_be_read_either_way_are_refused_if_their_order_depends_on_it():
    table = plain().assign(day=[f"0{1 + i // 16}/02/2024" for i in range(80)])
    assert prepare(table, split_by="day").folds.final[-1]
    with pytest.raises(ValueError, match="the day or the month may come first"):
        prepare(table.replace("05/02/2024", "01/03/2024"), split_by="day")


@pytest.mark.parametrize(
    ("first", "later"), [([False, True], [0, 1]), ([0, 1], [False, True]), (["N", "Y"], [0.0, 1.0])]
)
def test_true_is_one_in_later_rows(write, first, later):
    table = plain().assign(kind=first * 40, flag=np.repeat(first, 40))
    job = prepare(write(table), new=table.assign(kind=later * 40, flag=np.repeat(later, 40)))
    assert_array_equal(job.frame["truth"].to_numpy()[80:], job.frame["truth"].to_numpy()[:80])
    assert_array_equal(coded(job)[80:], coded(job)[:80])


Y = np.arange(80) % 2
STRONG = (RNG.normal(size=80) + 2.5 * Y + 9).round(2)


@pytest.mark.parametrize(
    "column",
    [
        [f"about {x}" for x in STRONG],
        [f"{'AB'[y]}-{k}" for y, k in zip(Y, RNG.permutation(80), strict=True)],
        [f"it was a {['bad', 'good'][y]} day number {s}" for y, s in zip(Y, SECONDS, strict=True)],
        pd.Timestamp(0) + pd.to_timedelta((STRONG * 50).round(), "D"),
    ],
)
def test_a_column_with_signal_is_not_left_out_silently(column):
    assert "'x' was left out" in warned(prepare(plain().assign(x=column)))
    assert not warned(prepare(plain().assign(x=np.random.default_rng(0).permutation(column))))


def test_whole_numbers_that_never_repeat_and_predict_the_label_are_refused_until_told(write):
    table = plain().assign(x=STRONG.argsort().argsort())
    with pytest.raises(ValueError, match="'x' helps to predict the label.*--number x.*--ignore x"):
        prepare(table)
    with pytest.raises(ValueError, match="--number 'column 1'"):
        prepare(write(csv(table[["x", "a", "kind"]], header=False)), 3)
    assert_array_equal(values(prepare(table, number="x"), "x"), table["x"])


def test_the_index_of_a_sorted_table_gets_no_warning(write):
    table = plain().sort_values("kind").assign(id=range(80))
    assert not warned(prepare(write(table.reset_index(drop=True).to_csv())))


BANK = plain().assign(balance=np.r_[-1, -500, AMOUNTS[2:]], days=np.where(Y, SECONDS, -1))


def test_following_the_advice_on_a_code_for_missing_changes_one_column(write):
    path = write(BANK.rename(columns={"days": "days ago"}))
    advice = shlex.split(re.search(r"pass --missing (.*)\.", warned(prepare(path)))[1])
    for missing in (advice, {"Days_ago": -1}, "5=-1.0"):
        job = prepare(path, missing=missing, new=path)
        assert np.isnan(values(job, "days ago")).sum() == 80 and values(job, "balance")[0] == -1
    with pytest.raises(ValueError, match="--missing: .* no column 'day ago'"):
        prepare(path, missing="day ago=-1")


def test_a_missing_word_may_hold_an_equals_sign():
    job = prepare(plain().assign(x=["<=5", *AMOUNTS[1:]]), missing="<=5")
    assert np.isnan(values(job, "x")[0]) and not warned(job)


def test_a_stored_model_reads_later_files_as_the_first(write, tmp_path):
    table = BANK.assign(mass=[f"1.{s % 900 + 100}" for s in SECONDS], town=["Abc", "ABC"] * 40)
    table = table.drop(columns=["a", "b", "balance"])
    options = {"decimal": ",", "missing": ["days=-1", "gone"], "keep_spelling": True}
    job = prepare(path := write(table), **options)
    rrl.save(final_model(path, "kind", model="logistic", **options), tmp_path / "model.rrl")
    features = rrl.load(tmp_path / "model.rrl").schema.features
    reading = features.reading()
    assert features.frame(features.read(path, "new", reading), reading).equals(job.rows.features)
    assert values(job, "mass").min() > 1000 and not reading.warnings


def test_a_long_name_keeps_both_ends_and_gets_no_code():
    assert shorten(f"\u202e{'a' * 99}{'z' * 99}", 12) == "aaaaaaa…zzzz"
