"""Types are decided once, and every kind of frame is read and written by them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rrl._batch import Profile
from rrl._columns import Columns
from rrl._frames import in_order, take

FRAME = pd.DataFrame(
    {
        "price": np.float32([1.5, 2, 3, np.nan, 5, 6, 7, 8]),
        "count": pd.array([1, None, 3, 4, 5, 6, 7, 8], dtype="Int32"),
        "shop": ["b", "a", "b", "a", None, "b", "a", "a"],
        "tier": pd.Categorical(["x", "y", None, "x", "y", "x", "y", "x"]),
        "member": [True, False] * 4,
    }
)
KINDS = [pd.DataFrame.copy, pl.from_pandas, pa.Table.from_pandas]
COLUMNS = Columns.of(FRAME)
ROWS = COLUMNS.read(FRAME)


def types(table):
    return table.dtypes.tolist() if isinstance(table, pd.DataFrame) else table.schema


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_frame_is_read_alike_and_by_name(kind):
    columns = Columns.of(kind(FRAME))
    assert columns.levels == {2: ["a", "b"], 3: ["x", "y"], 4: [False, True]}
    assert columns.whole[:2].tolist() == [False, True]
    np.testing.assert_array_equal(ROWS[2:5, 2:], [[1, np.nan, 1], [0, 0, 0], [np.nan, 1, 1]])
    backwards = kind(FRAME.iloc[:, ::-1].assign(other=0))
    np.testing.assert_array_equal(columns.read(backwards), ROWS)
    np.testing.assert_array_equal(columns.read(take(backwards, np.array([2, 2]))), ROWS[[2, 2]])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=4, derandomize=True, deadline=None)
@given(st.integers(0, 999))
def test_written_cells_are_read_back_and_types_stay(kind, seed):
    rows = np.random.default_rng(seed).permuted(ROWS, axis=0)
    table = kind(FRAME.iloc[:, ::-1])
    written = COLUMNS.write(table, rows)
    assert type(written) is type(table) and types(written) == types(table)
    np.testing.assert_array_equal(COLUMNS.read(written), rows)
    np.testing.assert_array_equal(COLUMNS.read(table), ROWS)


@pytest.mark.parametrize("kind", KINDS)
def test_absent_columns_are_refused_or_added(kind):
    table = kind(FRAME[["price", "member"]])
    with pytest.raises(ValueError, match="lacks columns.*count"):
        COLUMNS.read(table)
    table = COLUMNS.complete(table)
    assert np.isnan(COLUMNS.read(table)[:, 1:4]).all()
    np.testing.assert_array_equal(COLUMNS.read(COLUMNS.write(table, ROWS)), ROWS)


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_is_put_in_order_or_refused(kind):
    table = in_order(kind(FRAME), ["tier", "price"])
    assert types(table) == types(kind(FRAME[["tier", "price"]]))
    with pytest.raises(ValueError, match="lacks columns.*shop"):
        in_order(table, ["tier", "shop"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_column_of_whole_numbers_widens_for_a_fraction(kind):
    table = kind(FRAME.assign(price=np.arange(8)))
    np.testing.assert_array_equal(COLUMNS.read(COLUMNS.write(table, ROWS)), ROWS)


@pytest.mark.parametrize("kind", KINDS)
def test_gaps_and_unseen_levels_are_filled_for_a_model_that_refuses_them(kind):
    frame = FRAME.assign(memo=[*"abcdefg", None])
    later = frame.assign(shop=["new", *frame.shop[1:]])
    filled = Profile.of(frame).without_gaps(kind(later))
    assert types(filled) == types(kind(later))
    filled = filled if kind is pd.DataFrame.copy else filled.to_pandas()
    assert filled.notna().all(axis=None)
    assert (filled.shop[0], filled.memo[7]) == ("a", "")


def test_an_unseen_level_is_a_gap_and_is_named():
    later = FRAME.assign(shop=["new"] + ["a"] * 7)
    assert np.isnan(COLUMNS.read(later)[0, 2])
    assert COLUMNS.unseen(later)[2].tolist() == ["new"] + [None] * 7


@pytest.mark.parametrize(("checksums", "unseen"), [(False, 1), (True, np.nan)])
def test_a_rare_level_is_not_stored(checksums, unseen):
    names = pd.DataFrame({"name": pd.Categorical(["usual"] * 9 + ["secret"] * 2)})
    columns = Columns.of(names, checksums=checksums)
    assert b"secret" not in pickle.dumps(columns)
    later = pd.DataFrame({"name": ["usual", "secret", "new"]})
    np.testing.assert_array_equal(columns.read(later)[:, 0], [0, 1, unseen])


def test_text_in_a_column_of_numbers_is_refused_by_name():
    with pytest.raises(ValueError, match="'price' held numbers"):
        COLUMNS.read(FRAME.assign(price="free"))


def test_indicators_are_a_block_and_independent_flags_are_not():
    rng = np.random.default_rng(0)
    full = np.eye(3)[rng.integers(3, size=500)]
    dropped = np.eye(4)[rng.integers(4, size=500), 1:]
    flags = rng.random((500, 9)) < 0.02
    columns = Columns.of(np.c_[rng.normal(size=500), full, dropped, flags])
    assert [block.tolist() for block in columns.blocks] == [[1, 2, 3], [4, 5, 6]]
