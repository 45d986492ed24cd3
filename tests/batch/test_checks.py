"""Which columns of a batch are at fault, and which batches are left alone."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from customers import FAULTS, NAMES, SHUFFLED, X, Y, customers, kinds, orders
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from rrl import _batch
from rrl._batch import Profile, assess
from rrl._batch.assessment import MOVED, _move

OLD = customers(800, 0)[0].to_numpy()
PROFILE = Profile.of(customers(800, 0)[0], customers(800, 0)[1] == "yes")
ORDERS = Profile.of(orders(1000, 0))
NEW = orders(450, 1)
THIRD = np.arange(450) % 3 == 0


def check_batch(batch, reference, **options):
    return _batch.check_batch(Profile.of(reference, **options), batch)


def check(batch, profile=PROFILE):
    return _batch.check_batch(profile, batch)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_and_repaired(name):
    values, kind, words = FAULTS[name]
    batch = X.assign(length=values)
    before = batch.copy()
    result = check(batch)
    assert kinds(result) == {"length": kind}
    assert words in result.faults[0].note
    if kind == "rescaled":
        assert np.abs(result.repaired.length - X.length).mean() < 0.15 * X.length.std()
    else:
        assert result.repaired.length.isna().all()
    assert result.repaired.drop(columns="length").equals(X.drop(columns="length"))
    assert batch.equals(before)


def test_a_swap_and_a_second_fault_are_undone_together():
    rng = np.random.default_rng(0)
    rows = rng.normal(rng.normal(size=(1200, 3)) @ rng.normal(size=(3, 14)), 0.5) + np.arange(14)
    old, new = np.split(rows, [800])
    batch = new.copy()
    batch[:, [2, 5]] = new[:, [5, 2]]
    batch[:, 9] *= 10
    result = check_batch(batch, old)
    assert kinds(result) == {2: "swapped", 5: "swapped", 9: "rescaled"}
    assert [fault.partner for fault in result.faults] == [5, 2, None]
    assert result.faults[0].note == result.faults[1].note
    assert result.faults[0].note == "Column 2 and Column 5 have been swapped."
    assert_allclose(result.repaired, new, rtol=0.03)


def test_three_new_units_among_eight_columns_are_undone():
    result = check(X.assign(length=X.length * 10, mass=X.mass * 10, heat=X.heat / 10))
    assert kinds(result) == dict.fromkeys(["length", "mass", "heat"], "rescaled")
    assert_allclose(result.repaired, X, rtol=0.03)


@pytest.mark.parametrize("code", [999, -999])
def test_a_new_code_for_never_does_not_rescale_the_other_cells(code):
    def with_days(rows, never):
        return np.c_[rows, np.where(rows[:, 0] > 9.5, 10 * rows[:, 1], never)]

    batch = with_days(X.to_numpy(), code)
    repaired = check_batch(batch, with_days(OLD, -1)).repaired[:, -1]
    assert (np.isnan(repaired) | (repaired == batch[:, -1])).all()


def test_a_new_year_gets_a_note_and_no_fault():
    result = check_batch(np.c_[X, np.full(400, 2024)], np.c_[OLD, 2021 + np.arange(800) % 3])
    assert result.faults == [] and result.notes[0].startswith("Column 8 has changed")


def test_a_rating_at_its_top_code_is_stuck_if_the_rest_of_the_rows_disagree():
    rating = np.digitize(OLD[:, 0], [6, 7.5, 8.5, 10]) + 1
    assert kinds(check_batch(np.c_[X, np.full(400, 5)], np.c_[OLD, rating])) == {8: "stuck"}


def test_two_faults_are_found_among_gaps():
    batch = X.assign(length=SHUFFLED, mass=X.mass * 2.54)
    batch = batch.mask(np.random.default_rng(1).random(X.shape) < 0.15)
    assert kinds(check(batch)) == {"length": "unrelated", "mass": "rescaled"}


SELECTIONS = {
    "all": np.ones(len(X), dtype=bool),
    "one class": Y == "yes",
    "the longest": X.length > X.length.quantile(0.6),
    "the very shortest": X.length < X.length.quantile(0.1),
    "a band": X.length.between(7, 9),
    "by two columns": X.length + X.mass / 4 > 16,
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_other_customers_are_left_alone(name):
    batch = X[SELECTIONS[name]]
    result = check(batch)
    assert result.faults == []
    assert result.repaired.equals(batch)


@settings(max_examples=8, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.integers(0, 7), st.floats(0, 0.7), st.floats(0.15, 0.3), st.integers(-150, 150))
def test_no_range_of_any_column_in_any_unit_is_a_fault(column, start, length, power):
    rows = X.to_numpy()
    low, high = np.quantile(rows[:, column], [start, start + length])
    batch = rows[(low <= rows[:, column]) & (rows[:, column] <= high)]
    assert check_batch(batch * 10.0**power, OLD * 10.0**power).faults == []


def test_a_class_that_differs_in_one_column_is_no_offset():
    y = np.arange(1600) % 5 == 0
    rows = customers(1600, 2)[0].to_numpy() + np.outer(y, [3, 0, 0, 0, 0, 0, 0, 0])
    batch = rows[800:][y[800:]]
    assert kinds(check_batch(batch, rows[:800])) == {0: "rescaled"}
    result = check_batch(batch, rows[:800], labels=y[:800])
    assert result.faults == [] and result.notes[0].startswith("Column 0 has changed")


def test_what_cannot_be_told_apart_gets_a_note_and_no_repair():
    old, new = np.split(np.random.default_rng(0).normal(size=(1400, 5)), [1000])
    result = check_batch(new + [1, 0, 0, 0, 0], old)
    assert result.faults == []
    assert [note[:20] for note in result.notes] == ["Column 0 has changed"]
    assert kinds(check_batch(new + [10, 0, 0, 0, 0], old)) == {0: "rescaled"}

    old[:, 1] += 2 * old[:, 0]  # two related columns, and no third to say which was shuffled
    new[:, 1] += 2 * new[::-1, 0]
    result = check_batch(new, old)
    assert result.faults == []
    assert result.notes


def test_a_new_range_of_dates_is_no_change_of_unit():
    days = np.arange(1200.0)
    assert check_batch(np.c_[X, days[800:]], np.c_[OLD, days[:800]]).faults == []


def test_embeddings_that_move_as_a_whole_blame_no_column():
    rng = np.random.default_rng(0)
    rows = rng.normal(rng.normal(size=(600, 10)) @ rng.normal(size=(10, 300)))
    rows[:, 7] *= 1e-30  # a dead unit
    old, new = np.split(rows, [400])
    result = check_batch(new + rng.normal(scale=2, size=300), old)
    assert result.faults == []
    assert [note[:23] for note in result.notes] == ["Many columns have moved"]
    new[:, 280] *= 2.54
    assert kinds(check_batch(new, old)) == {280: "rescaled"}


def with_plan(rows, plan=None):
    """The rows, with the indicators of a category that follows the first column."""
    if plan is None:
        plan = np.digitize(np.random.default_rng(0).normal(rows[:, 0]), [7, 9, 13])
    return np.c_[rows, np.eye(4)[np.broadcast_to(plan, len(rows))]]


def test_a_category_may_be_selected_but_not_stuck_or_shuffled():
    profile, new = Profile.of(with_plan(OLD)), with_plan(customers(2500, 1)[0].to_numpy())
    for j in range(8, 12):  # the last is rare
        assert check(new[new[:, j] == 1][:300], profile).faults == []
        assert check(new[new[:, j] == 0][:300], profile).faults == []
    shuffled = np.c_[new[:400, :8], new[400:800, 8:]]
    for batch, kind in ((with_plan(new[:400, :8], 2), "stuck"), (shuffled, "unrelated")):
        result = kinds(check(batch, profile))
        assert set(result.values()) == {kind}
        assert min(result) >= 8


def test_a_rescaled_indicator_gets_its_exact_values_back():
    new = with_plan(X.to_numpy())
    result = check_batch(new * np.where(np.arange(12) == 9, 100, 1), with_plan(OLD))
    assert kinds(result) == {9: "rescaled"}
    assert_allclose(result.repaired, new)


def with_rare_values(n, seed):
    """Customers with a category of thirty levels, most of them rare, and a long-tailed count."""
    rng = np.random.default_rng(seed)
    level = (rng.geometric(0.2, n) - 1).clip(max=29)
    return np.c_[customers(n, seed)[0], np.eye(30)[level], rng.geometric(0.5, n)]


def test_rare_values_by_themselves_raise_no_note():
    profile = Profile.of(with_rare_values(1000, 0))
    result = [check(with_rare_values(500, seed), profile) for seed in range(1, 4)]
    assert not any(each.faults for each in result)
    assert not any("has changed" in note for each in result for note in each.notes)
    assert not any("Column 38" in note for each in result for note in each.notes)


def test_a_few_large_cells_of_a_sparse_column_are_no_change_of_unit():
    def with_counts(n, seed):
        rng = np.random.default_rng(seed)
        topic = rng.random((n, 1)) < 0.05
        return np.c_[customers(n, seed)[0], rng.lognormal(0, 1.5, (n, 6)) * topic]

    profile = Profile.of(with_counts(500, 0))
    assert not any(check(with_counts(25, seed), profile).faults for seed in range(1, 21))
    batch = with_counts(600, 1) * np.where(np.arange(14) == 8, 100, 1)
    assert kinds(check(batch, profile)) == {8: "rescaled"}


def test_whole_numbers_that_become_fractions_are_rescaled_though_no_column_relates_to_them():
    seconds = np.random.default_rng(0).lognormal(5, 1, 1200).round()
    old = np.c_[OLD, seconds[:800]]
    [fault] = check_batch(np.c_[X, 2.54 * seconds[800:]], old).faults
    assert (fault.column, fault.scale) == (8, pytest.approx(2.54, rel=0.1))
    long_calls = seconds[800:] > 150
    with_means = np.where(np.arange(400) % 10, seconds[800:], seconds.mean())
    assert check_batch(np.c_[X, with_means][long_calls], old).faults == []


def test_an_age_that_is_always_41_is_stuck_unless_the_rest_of_the_rows_agree():
    old = OLD.round()
    new = customers(3000, 1)[0].round()
    assert kinds(check_batch(new[:200].assign(age=41).to_numpy(), old)) == {4: "stuck"}
    assert check_batch(new[new.age == 34].to_numpy(), old).faults == []


def test_a_table_whose_rows_repeat_by_nature_is_healthy():
    old, new = (np.asarray(rows)[:, :4] > 7 * np.arange(1, 5) for rows in (OLD, X))
    assert check_batch(new, old.astype(float))[::2] == ([], [])


def test_copies_add_no_evidence_but_a_frozen_feed_is_stuck():
    assert check(pd.concat([X[:10]] * 50)).faults == []
    assert kinds(check(X.iloc[[0] * 50])) == dict.fromkeys(NAMES, "stuck")
    assert kinds(check(X * np.nan)) == dict.fromkeys(NAMES, "missing")


def test_a_frame_keeps_its_index_order_and_types():
    batch = X.assign(length=2.54 * X.length, age=X.age.round().astype("Int64"))[NAMES[::-1]]
    batch.index = np.arange(len(X))[::-1] // 2
    repaired = check(batch).repaired
    assert repaired.index.equals(batch.index)
    assert repaired.dtypes.equals(batch.dtypes)
    assert_allclose(repaired.length, X.length, rtol=0.03)
    assert kinds(check(X.drop(columns="mass"))) == {"mass": "missing"}


@pytest.mark.parametrize(
    ("values", "kind", "words"),
    [
        (NEW.amount.mask(THIRD), "missing", "has gone missing in 33% of the rows."),
        (NEW.amount.mask(THIRD, 0), "filled", "has been filled with 0 in 33% of the rows."),
        (NEW.amount.mask(THIRD, -999), "filled", "has been filled with -999 in 33% of the rows."),
        (NEW.amount.mask(THIRD, 55.5), "filled", "has been filled with 55.5 in 3"),
    ],
)
def test_a_default_in_a_third_of_the_rows_is_named_and_blanked(values, kind, words):
    result = check(NEW.assign(amount=values), ORDERS)
    assert kinds(result) == {"amount": kind}
    assert words in result.faults[0].note
    assert result.repaired.equals(NEW.assign(amount=NEW.amount.mask(THIRD)))


def test_no_small_factor_passes_for_a_default_of_zero():
    [fault] = check(NEW.assign(mass=NEW.mass.mask(THIRD, 0)), ORDERS).faults
    assert (fault.kind, fault.value) == ("filled", 0)


@pytest.mark.parametrize("factor", [100, 0.001])
def test_a_slip_in_a_third_of_the_rows_is_undone_in_those_rows(factor):
    result = check(NEW.assign(amount=NEW.amount.mask(THIRD, NEW.amount * factor)), ORDERS)
    [fault] = result.faults
    assert (fault.column, fault.scale) == ("amount", factor)
    assert fault.share == pytest.approx(1 / 3, abs=0.03)
    assert np.isclose(result.repaired.amount, NEW.amount).mean() > 0.97


@pytest.mark.parametrize(
    ("names", "frame"),
    [
        ({"basic": "Basic"}, pd.DataFrame),
        ({"gold": "GOLD"}, pl.from_pandas),
        ({"basic": "B", "plus": "P", "gold": "G"}, pd.DataFrame),
    ],
)
def test_a_rename_is_undone(names, frame):
    result = check(frame(NEW.assign(plan=NEW.plan.replace(names))), ORDERS)
    assert {fault.level: fault.value for fault in result.faults} == names
    assert {fault.kind for fault in result.faults} == {"renamed"}
    assert list(result.repaired["plan"]) == list(NEW.plan)
    assert result.notes == []


def test_renames_that_could_go_either_way_are_named_and_not_undone():
    batch = NEW.assign(shop=NEW.shop.replace({"a": "x", "b": "y"}))
    result = check(batch, ORDERS)
    assert [(fault.kind, fault.level) for fault in result.faults] == [("renamed", None)] * 2
    assert result.repaired.equals(batch)


def test_a_level_that_appears_or_disappears_is_no_fault():
    result = check(NEW.assign(shop=NEW.shop.mask(THIRD, "f")), ORDERS)
    assert result[::2] == ([], ["`shop` holds new or very rare values: 'f'."])
    assert check(NEW.assign(shop="f"), ORDERS).faults == []
    for kept in (NEW.plan != "basic", NEW.plan == "gold", NEW.shop == "a"):
        assert check(NEW[kept], ORDERS).faults == []


@pytest.mark.parametrize("values", [X.length + 4, X.length * 2.54, X.length / 1.6])
def test_a_change_at_noon_is_named_with_its_share_and_its_repair_does_no_harm(values):
    batch = X.assign(length=X.length.where(X.index < 200, values))
    result = check(batch)
    [fault] = result.faults
    assert (fault.column, fault.kind) == ("length", "rescaled")
    assert fault.share == pytest.approx(0.5, abs=0.1)
    errors = [(rows.length - X.length).abs().mean() for rows in (result.repaired, batch)]
    assert errors[0] < 0.7 * errors[1]


def test_columns_that_share_a_name_go_by_position():
    old, batch = (rows.set_axis(["size"] * 8, axis=1) for rows in (customers(800, 0)[0], X))
    result = check_batch(batch * np.where(np.arange(8) == 3, 10, 1), old)
    assert kinds(result) == {3: "rescaled"}
    assert_allclose(result.repaired, X)


def test_blank_text_is_a_gap():
    assert kinds(check(NEW.assign(shop=" "), ORDERS)) == {"shop": "missing"}


def test_a_category_can_be_stuck_or_shuffled():
    [fault] = check(NEW.assign(plan="gold"), ORDERS).faults
    assert fault.note == "`plan` is stuck at 'gold'."
    assert kinds(check(NEW.assign(plan=NEW.plan.to_numpy()[::-1]), ORDERS)) == {"plan": "unrelated"}


def test_a_category_of_many_even_levels_can_be_stuck_or_shuffled():
    def with_region(n, seed):
        rows = customers(n, seed)[0]
        ranks = np.random.default_rng(seed).normal(rows.length, 0.5)
        return rows.assign(region=pd.qcut(ranks, 25, labels=False).astype(str))

    profile, new = Profile.of(with_region(2000, 0)), with_region(500, 1)
    shuffled = new.assign(region=new.region.to_numpy()[::-1])
    assert kinds(check(shuffled, profile)) == {"region": "unrelated"}
    assert kinds(check(new.assign(region="3"), profile)) == {"region": "stuck"}


def test_three_columns_of_other_rows_are_blamed_together():
    joined = ["length", "mass", "plan"]
    batch = NEW.assign(**orders(450, 2)[joined])
    assert kinds(check(batch, ORDERS)) == dict.fromkeys(joined, "unrelated")


@pytest.mark.parametrize("factor", [0.8, 0.9, 0.95, 1.1])
def test_sizes_that_change_together_do_not_get_the_weight_repaired(factor):
    rng = np.random.default_rng(0)
    size = rng.lognormal(0, 0.2, (1500, 1))
    stones = np.c_[size**3, size, size, size, np.ones((1500, 4))] * rng.lognormal(
        0, 0.01, (1500, 8)
    )
    old, new = np.split(stones, [1000])
    batch = new * np.r_[1, [factor] * 3, [1] * 4]
    result = check_batch(batch, old)
    assert result.faults or result.notes
    assert np.array_equal(result.repaired[:, 0], new[:, 0])
    assert np.abs(result.repaired - new).mean() <= np.abs(batch - new).mean()


@pytest.mark.parametrize("order", [np.array, np.random.default_rng(0).permutation])
def test_a_price_that_held_one_value_a_day_is_not_stuck_but_can_be_in_cents(order):
    prices = np.random.default_rng(0).uniform(10, 20, 20).repeat(40)
    profile = Profile.of(np.c_[OLD, order(prices)])
    for price in (15.55, 23.0):
        assert check(np.c_[X, np.full(400, price)], profile).faults == []
    [fault] = check(np.c_[X, np.full(400, 1555.0)], profile).faults
    assert (fault.column, fault.scale) == (8, 100)


def test_a_group_that_fails_as_a_whole_is_judged_by_the_others():
    rng = np.random.default_rng(0)
    rows = rng.normal(rng.normal(size=(700, 3)) @ rng.normal(size=(3, 90)), 0.3)
    rows[500:, :30] = rng.permutation(rows[500:, :30])
    result = check_batch(rows[500:], rows[:500], groups=np.arange(90) // 30)
    assert result.faults and all(fault.column < 30 for fault in result.faults)


def test_every_column_in_new_units_is_undone():
    result = check(X * 10)
    assert kinds(result) == dict.fromkeys(NAMES, "rescaled")
    assert_allclose(result.repaired, X, rtol=0.03)


def test_an_unchecked_column_can_only_go_missing():
    assert assess(PROFILE, X.assign(length=9.5), unchecked=["length"]).faults == []
    missing = assess(PROFILE, X.assign(length=np.nan), unchecked=["length"])
    assert kinds(missing) == {"length": "missing"}
    with pytest.raises(ValueError, match="unchecked must be a list of the columns"):
        assess(PROFILE, X, unchecked="length")


def test_gradual_drift_is_followed_and_an_abrupt_change_is_not():
    recent = PROFILE
    for day in range(40):
        batch = customers(200, day + 10)[0].eval(f"length = length + {day / 20}")
        recent = recent.blend(batch)
    assert kinds(assess(PROFILE, batch)) == {"length": "rescaled"}
    assert assess(PROFILE, batch, recent).faults == []
    assert assess(PROFILE, X, recent).faults == []  # it has returned to normal
    assert kinds(assess(PROFILE, batch.eval("mass = 10 * mass"), recent)) == {"mass": "rescaled"}


def test_a_large_batch_is_judged_by_a_sample_whatever_its_order():
    batch = orders(9000, 3).eval("amount = 2.54 * amount")
    assessment = assess(ORDERS, batch)
    assert assessment.n_tested <= 2000 and kinds(assessment) == {"amount": "rescaled"}
    assert assess(ORDERS, batch[::-1]) == assessment


def test_few_healthy_batches_have_moved_and_a_selection_has():
    batches = np.split(ORDERS.columns.read(orders(4000, 1)), 40)
    assert sum(_move(ORDERS, rows)[0] < MOVED for rows in batches) <= 2
    assert not assess(ORDERS, NEW).moved
    assessment = assess(ORDERS, NEW[NEW.shop < "c"])
    assert assessment.moved and assessment.most_moved == ["shop"]


@pytest.mark.parametrize("n", [1, 3, 19])
def test_a_small_batch_is_not_judged(n):
    assessment = assess(PROFILE, X[:n].assign(length=X.length * 100, mass=np.nan))
    assert not (assessment.judged or assessment.faults or assessment.moved)
    assert "too few" in assessment.notes[0]


@settings(max_examples=15, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.integers(0, 2**16), st.integers(1, 60), st.integers(20, 60), st.integers(1, 4))
def test_any_mix_of_odd_cells_is_assessed(seed, n_old, n_new, m):
    rng = np.random.default_rng(seed)
    cells = np.r_[0, 1, np.nan, 1e200, -1e-200, rng.normal(size=20)]

    def table(n):
        return np.column_stack(
            [rng.choice(rng.choice(cells, rng.integers(1, 9)), n) for _ in range(m)]
        )

    profile, batch = Profile.of(table(n_old)), table(n_new)
    result = check(batch, profile.blend(table(30)))
    untouched = np.setdiff1d(range(m), list(kinds(result)))
    assert np.array_equal(result.repaired[:, untouched], batch[:, untouched], equal_nan=True)


def test_a_profile_holds_no_cell_that_only_a_row_or_two_hold():
    rows = np.c_[OLD[:100], np.r_[np.zeros(98), 77.0, 77.0]]
    assert np.intersect1d(Profile.of(rows).quantiles, rows).tolist() == [0]


@pytest.mark.parametrize("seed", range(10))
def test_common_values_may_lie_close_to_others(seed):
    """The narrow bin of a common value then reaches past its neighbour, and leaves a bin empty."""
    rng = np.random.default_rng(seed)
    values = np.r_[0, 0.001, np.sort(rng.uniform(1, 9, 8)), 9.999, 10]
    shares = np.r_[1, 20, [5] * 8, 20, 1] / 82
    healthy, batch = (rng.choice(values, (n, 3), p=shares) for n in (2000, 400))
    assert assess(Profile.of(healthy), batch).faults == []
