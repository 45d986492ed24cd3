"""What each release stored opens whole, and answers about as well as it did."""

import gzip
import json
import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import sklearn
from model_files import amounts, answers, savable
from packaging.version import parse as parse_version
from released import HERE, with_frame

import rrl

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

RELEASES = ("3cdf828", "9d206c2", "ee343fa")
# These hold no classifier, regressor or monitor of ours, so their answers have not moved.
UNCHANGED = {
    *("ridge", "per_row", "paper", "neural", "regions", "gaussians", "graph", "causal_graph"),
    *("taxonomy", "audit", "scores", "diagnosis", "estimate", "check", "day", "revealed"),
    "logistic_gate",
}
CARRIED_OVER = {"classes_", "scaling_", "wild_cells_", "counted", "history", "next_ids"}
THRESHOLDS = {"threshold_"}
DECISIONS = {"predict", "predict_sets", "accept", "by_site", "answer", "decision", "condition"}
PROBABILITIES = {"predict_proba", "proba", "with_graph"}


@cache
def pickles(release):
    return pickle.loads(gzip.decompress((HERE / f"{release}.pkl.gz").read_bytes()))


@cache
def stored(release):
    return dict(np.load(HERE / f"{release}.npz"))


def inputs(release):
    return with_frame({key: value for key, value in stored(release).items() if "/" not in key})


def check(release, name, fitted):
    now = answers(name, fitted, **inputs(release))
    questions = [key.split("/")[1] for key in stored(release) if key.startswith(f"{name}/")]
    assert questions
    for question in questions:
        then = stored(release)[f"{name}/{question}"]
        if name.split()[-1] in UNCHANGED or question in CARRIED_OVER | THRESHOLDS:
            assert_same(now[question], then, f"{name}: {question}")
        else:
            assert_about_as_good(now[question], then, question, stored(release))


def assert_same(now, then, label):
    if then.dtype.kind == "f":
        np.testing.assert_allclose(now, then, 1e-4, 1e-4, err_msg=label)
    else:
        np.testing.assert_array_equal(now, then, err_msg=label)


def assert_about_as_good(now, then, question, data):
    assert now.shape == then.shape, question
    if question in PROBABILITIES:
        assert np.abs(now - then).sum(axis=1).mean() / 2 < 0.12, question
    elif question == "predict" and then.dtype.kind == "f":
        errors = [np.mean((answer - amounts(data["X"])) ** 2) for answer in (now, then)]
        assert errors[0] < 1.1 * errors[1]
    elif question == "interval":
        assert np.diff(now).mean() == pytest.approx(np.diff(then).mean(), rel=0.3)
    elif question in DECISIONS:
        assert np.mean(now == then) >= 0.85, question
    elif question == "graph_trust_":
        assert (now > 0) == (then > 0)
    elif question in ("mean", "fused"):
        assert np.corrcoef(now.ravel(), then.ravel())[0, 1] > 0.85, question
    elif then.dtype.kind == "f":
        assert np.isfinite(now[np.isfinite(then)]).all(), question


PICKLED = [(release, name) for release in RELEASES for name in pickles(release)]


@pytest.mark.parametrize(("release", "name"), PICKLED)
def test_an_old_pickle_answers_as_well_even_when_stored_again(release, name, tmp_path):
    if name.startswith("pickled") and parse_version(sklearn.__version__) < parse_version("1.8"):
        pytest.skip("It may hold the pickle of a newer scikit-learn's estimator.")
    fitted = pickle.loads(pickles(release)[name])
    again = pickle.loads(pickle.dumps(fitted))
    if savable({name: again}):
        rrl.save(again, tmp_path / "again.rrl")
        again = rrl.load(tmp_path / "again.rrl")
    check(release, name, again)


@cache
def model_file(release):
    return rrl.load(HERE / f"{release}.rrl")


@pytest.mark.parametrize(("release", "name"), [p for p in PICKLED if p[0] != RELEASES[0]])
def test_an_old_model_file_answers_as_well(release, name):
    assert (name in model_file(release)) != name.startswith("pickled")
    if name in model_file(release):
        check(release, name, model_file(release)[name])


def test_an_old_pickle_loads_before_rrl_is_imported():
    """Forgetting our own modules before each is far quicker than a new process."""
    code = """
import pickle, sys
for data in pickle.load(sys.stdin.buffer):
    for module in [module for module in sys.modules if module.startswith("rrl")]:
        del sys.modules[module]
    sys.meta_path[:] = [finder for finder in sys.meta_path if "rrl" not in finder.__module__]
    pickle.loads(data)
"""
    old = [pickles(release)[name] for release in RELEASES for name in ("gate", "audit")]
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(old), check=True)


def test_todays_objects_need_no_migration():
    code = """
import pickle, sys, numpy, rrl
X = numpy.random.default_rng(0).random((40, 3))
y = X[:, 0] > 0.5
monitor = rrl.Monitor(rrl.ReliableClassifier().fit(X, y)).calibrate(X, y)
pickle.loads(pickle.dumps(monitor))
assert "rrl._migration" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["classifier", "gate", "sets", "regressor", "monitor"])
def test_an_old_model_loses_its_rows_when_stored_again(name):
    old = pickles("ee343fa")[name]
    cells = np.r_[stored("ee343fa")["X"][:, 2], stored("ee343fa")["new"][:, 2]]
    new = pickle.dumps(pickle.loads(old))
    held = [sum(cell.tobytes() in data for cell in cells) for data in (old, new)]
    assert held[0] > 100 and held[1] == 0


@pytest.mark.parametrize("release", RELEASES)
class TestOldObjects:
    def test_an_audit_still_prints_and_saves(self, release, tmp_path):
        audit = pickle.loads(pickles(release)["audit"])
        audit.save(tmp_path)
        assert f"{audit.results['accuracy']:.1%}" in repr(audit)
        assert (tmp_path / "rows.csv").read_text(encoding="utf-8").count("\n") == 301
        assert json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))["accuracy"]

    def test_a_classifier_can_do_all_that_a_new_one_can(self, release):
        model = pickle.loads(pickles(release)["classifier"])
        rows = stored(release)["X"].copy()
        rows[0, 3] = -9999
        assert type(model) is rrl.ReliableClassifier
        assert model.diagnose(rows).cells[0, 3] > 0.5
        assert abs(model.repair(rows)[0, 3]) < 5
        rows[:, 0] *= 100
        assert [fault.column for fault in model.check_batch(rows).faults] == [0]

    def test_a_classifier_can_be_refitted(self, release):
        model = pickle.loads(pickles(release)["classifier"])
        X, y = stored(release)["X"], stored(release)["y"]
        assert model.get_params() == rrl.ReliableClassifier().get_params()
        fresh = rrl.ReliableClassifier().fit(X, y)
        np.testing.assert_allclose(
            model.fit(X, y).predict_proba(X), fresh.predict_proba(X), 0, 1e-9
        )

    def test_a_gate_goes_on_deciding_until_its_model_is_refitted(self, release):
        gate = pickle.loads(pickles(release)["gate"])
        X, y = stored(release)["X"], stored(release)["y"]
        accepted = gate.accept(X)
        assert accepted.mean() > 0.5
        assert np.mean((gate.model.predict(X) != gate.model.classes_[y])[accepted]) < gate.risk
        gate.model.fit(2 * X, gate.model.classes_[y])
        with pytest.warns(UserWarning, match="has changed"):
            assert not gate.accept(X).any()
        assert not gate.certified_
