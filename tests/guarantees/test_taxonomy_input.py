"""A taxonomy as users keep it: in a table, with blank cells at the top."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rrl

PARENTS = {"cat": "pet", "dog": "pet", "pet": None, "fox": None}


@pytest.mark.parametrize("blank", ["", " ", None, np.nan, pd.NA])
def test_a_blank_parent_is_no_parent(blank):
    assert rrl.Taxonomy({"cat": "pet", "dog": "pet", "fox": blank}).parents == PARENTS


@pytest.mark.parametrize(
    "titles", [["child", "parent"], ["intent", "domain"], [0, 1], ["Child ", "Parent"]]
)
def test_a_table_is_read_as_pairs(titles):
    assert rrl.Taxonomy(pd.DataFrame(PARENTS.items(), columns=titles)).parents == PARENTS


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("extra", [{}, {"note": list("wxyz")}])
def test_columns_called_child_and_parent_are_found_in_any_order(frame, extra):
    table = frame({"parent": list(PARENTS.values()), **extra, "child": list(PARENTS)})
    assert rrl.Taxonomy(table).parents == PARENTS


@pytest.mark.parametrize("titles", [["a", "b", "c"], ["parent", "name"]])
def test_a_table_that_does_not_say_which_is_which_is_refused(titles):
    with pytest.raises(ValueError, match="child and parent"):
        rrl.Taxonomy(pd.DataFrame([list("xyz")[: len(titles)]], columns=titles))
