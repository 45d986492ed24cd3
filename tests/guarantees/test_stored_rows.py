"""A guarantee keeps no rows, reads columns by name, and sees a change without false alarms."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import rrl

pytestmark = pytest.mark.filterwarnings("error")
WRAPPERS = [rrl.PredictionSets, rrl.SelectiveClassifier, rrl.Monitor]


def table(seed, n=400):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["net pay", "age", "debt"])
    return X, (X["net pay"] + 0.2 * rng.normal(size=n) > 0).to_numpy(int)


def ask(wrapper, X):
    if isinstance(wrapper, rrl.Monitor):
        return wrapper.score(X).accept
    return wrapper.predict_sets(X) if hasattr(wrapper, "predict_sets") else wrapper.accept(X)


def boosting():
    return lightgbm.LGBMClassifier(n_estimators=20, num_leaves=4, verbose=-1, n_jobs=1)


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_pickle_holds_no_cell_of_the_calibration_rows(wrap):
    def rows(seed):
        X, y = table(seed)
        shop = np.resize(["northgate", "southgate"], len(X))
        return X.assign(email=[f"user{i}@example.org" for i in range(len(X))], shop=shop), y

    columns = make_column_transformer(("passthrough", ["net pay", "age"]))
    model = make_pipeline(columns, LogisticRegression()).fit(*rows(0))
    X, y = rows(1)
    wrapper = wrap(model).calibrate(X, y)
    ask(wrapper, X)
    stored = pickle.dumps(wrapper)
    assert b"example.org" not in stored and b"northgate" not in stored
    assert not any(cell.tobytes() in stored for cell in X.iloc[:, :3].to_numpy().ravel())


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_named_columns_are_put_in_order_for_a_model_that_reads_by_position(wrap, frame):
    model = boosting().fit(*table(0))
    (X, y), new = table(1), table(2)[0]
    expected = ask(wrap(model).calibrate(X, y), new)
    for first, later in ((X, new.iloc[:, ::-1]), (X.iloc[:, ::-1], new)):
        assert (ask(wrap(model).calibrate(frame(first), y), frame(later)) == expected).all()


def test_a_model_that_knows_no_names_gets_the_columns_as_they_were_calibrated():
    X, y = table(0)
    model = boosting().fit(X.to_numpy(), y)
    gate = rrl.SelectiveClassifier(model).calibrate(*table(1))
    assert (gate.accept(X.iloc[:, ::-1]) == gate.accept(X)).all()
    with pytest.raises(ValueError, match=r"lacks columns.*age"):
        gate.accept(X.rename(columns={"age": "years"}))


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_later_frame_may_lack_a_column_that_a_pipeline_drops(wrap):
    X, y = table(0)
    dropping = make_column_transformer(("drop", ["age"]), remainder="passthrough")
    model = make_pipeline(dropping, LogisticRegression()).fit(X, y)
    expected = ask(wrap(model).calibrate(*table(1)), X)
    for later in (X.drop(columns="age"), X.rename(columns={"age": "id"})):
        assert (ask(wrap(model).calibrate(*table(1)), later) == expected).all()


class Counting(LogisticRegression):
    def predict_proba(self, X):
        self.calls = getattr(self, "calls", 0) + 1
        self.last = np.array(X)
        return super().predict_proba(X)


@pytest.mark.parametrize(
    "model",
    [boosting(), RandomForestClassifier(5, max_depth=3), KNeighborsClassifier(15), Counting()],
)
def test_use_and_storage_are_no_change_but_a_refit_is(model):
    gate = rrl.SelectiveClassifier(model.fit(*table(0)), 0.2).calibrate(*table(1))
    for each in (gate, pickle.loads(pickle.dumps(gate))):
        each.model.predict_proba(table(2, 30)[0])
        each.model.n_jobs = 2
        assert each.certified_ and pickle.loads(pickle.dumps(each)).certified_
        each.model.n_jobs = None
        each.model.fit(*table(3))
        assert not each.certified_
