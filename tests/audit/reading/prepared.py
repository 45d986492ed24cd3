"""What the tests of reading share."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

from rrl_audit.options import Options
from rrl_audit.study.problem import pose


def prepare(data, label="kind", **options):
    """All that the audit does before it fits anything, with every row in `rows` and `y`."""
    problem = pose(Options(data, label, **options))
    problem.remarks.report_in(problem.reading)
    return replace(problem, rows=problem.all_rows, y=problem.frame["truth"].to_numpy())


def matrix(frame):
    """A typed frame as numbers, with a category as its place among the sorted values."""
    categories = frame.select_dtypes("category").astype(object)
    codes = {name: pd.factorize(cells, sort=True)[0] for name, cells in categories.items()}
    return frame.assign(**{n: np.where(c < 0, np.nan, c) for n, c in codes.items()}).to_numpy(float)


def coded(job):
    return matrix(job.rows.features)


_CLEAN = {}


def assert_same(job, frame):
    """That a job has the matrix, labels and folds of a clean DataFrame, which is prepared once."""
    key = frame.to_csv()
    if key not in _CLEAN:
        _CLEAN[key] = prepare(frame)
    clean = _CLEAN[key]
    assert_allclose(coded(job), coded(clean), rtol=1e-6)
    assert_array_equal(job.y, clean.y)
    assert_array_equal(job.folds.tests, clean.folds.tests)
    assert job.task.names == clean.task.names


def fold(folds):
    return np.argmax(folds.tests, axis=0)


def left_out(job):
    return {
        c.name: c.kind for c in job.schema.features.columns if not c.width and c.kind != "label"
    }


def warned(job):
    return "\n".join(job.reading.warnings)


def csv(table, **options):
    return table.to_csv(index=False, **options)


def plain(n=80):
    """Two numbers and a label."""
    a, b = np.random.default_rng(0).normal(size=(2, n)).round(3)
    return pd.DataFrame({"a": a, "b": b, "kind": np.resize(["no", "yes"], n)})


def kinds(job):
    return {column.name: column.kind for column in job.schema.features.columns}


def values(job, name):
    """A column of the coded matrix."""
    return matrix(job.rows.features[[name]]).squeeze()
