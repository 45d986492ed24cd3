"""Named columns keep their meaning through a frozen estimator, and through a fit that fails."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge

import rrl

pytestmark = pytest.mark.usefixtures("quick")

X = pd.DataFrame(np.random.default_rng(0).normal(size=(160, 3)), columns=["a", "b", "c"])
y = (X.a > 0).astype(int)
BACKWARDS = X[["c", "b", "a"]]
KINDS = [(rrl.ReliableClassifier, LogisticRegression), (rrl.ReliableRegressor, Ridge)]


@pytest.mark.parametrize(("ours", "theirs"), KINDS)
def test_a_frozen_estimator_gets_the_columns_in_its_own_order(ours, theirs):
    frozen = FrozenEstimator(theirs().fit(X[:80], y[:80]))
    model = ours(estimator=frozen).fit(BACKWARDS[80:], y[80:])
    assert np.mean(np.abs(model.predict(X) - frozen.predict(X))) < 0.1


@pytest.mark.parametrize(("ours", "theirs"), KINDS)
def test_a_fit_that_fails_leaves_the_model_as_it_was(ours, theirs):
    model = ours(estimator=theirs()).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="tol"):
        model.set_params(estimator__tol=-1).fit(BACKWARDS * 3, y)
    assert (model.predict(X) == before).all()


def test_predicted_labels_may_be_one_column():
    model = rrl.ReliableClassifier().fit(X, y)
    assert model.estimate_accuracy(X, y.to_frame()) == model.estimate_accuracy(X, y)


@pytest.mark.parametrize("names", [[0, 1, 2], [400.5, 3, 410.0]])
@pytest.mark.parametrize("ours", [rrl.ReliableClassifier, rrl.ReliableRegressor])
def test_columns_that_are_named_by_numbers_match_by_name(ours, names, tmp_path):
    table = X.set_axis(names, axis=1)
    rrl.save(ours().fit(table, y), tmp_path / "model.rrl")
    model = rrl.load(tmp_path / "model.rrl")
    backwards = table[names[::-1]].copy()
    assert (model.predict(backwards) == model.predict(X.to_numpy())).all()

    backwards.loc[0, names[0]] = np.nan
    assert f"olumn {names[0]} is missing" in model.diagnose(backwards).reason[0]
    repaired = model.repair(backwards)
    pd.testing.assert_frame_equal(repaired[names], model.repair(backwards[names]))
    assert repaired.columns.equals(backwards.columns)
    with pytest.raises(ValueError, match="lacks columns"):
        model.predict(table.rename(columns={names[0]: 99}))
    [fault] = model.check_batch(table[names[1:]]).faults
    assert (fault.column, fault.kind) == (names[0], "missing")


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X.set_axis([f"ann{i}@example.org".encode() for i in X.index]),
        lambda X: X.to_records(index=False),
        lambda X: np.ma.masked_greater(X.to_numpy(), 2),
        lambda X: X.to_numpy().tolist(),
    ],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_gate_keeps_plain_copies_of_its_rows(form, tmp_path):
    rows = form(X)
    gate = rrl.SelectiveClassifier(rrl.ReliableClassifier().fit(X, y), 0.2).calibrate(rows, list(y))
    for row in rows if isinstance(rows, list) else ():
        row[0] = 0
    rrl.save(gate, path := tmp_path / "gate.rrl")
    assert rrl.load(path).certified_ and b"example.org" not in path.read_bytes()
