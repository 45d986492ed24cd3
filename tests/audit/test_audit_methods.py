"""Equal rows, rivals and folds, and what leaves an audit's verdict as it is."""

import pickle
from enum import Enum
from functools import cache

import numpy as np
import pandas as pd
import pytest
from audits import blobs, brief_audit, fish, quick_model, rivaled
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_wine

import rrl
from rrl_audit.model.repeats import find_repeats
from rrl_audit.study import methods

pytestmark = pytest.mark.usefixtures("few_trees")


@cache
def model():
    return quick_model(fish(600, 0), "kind")


def test_order_repeats_and_precision_change_no_verdict_of_an_audit():
    def figures(rows):
        found = rivaled(rows, "kind", group="lake", risk=0.15).results
        tests = [*found["methods"][1:], *found["groups"]["lake"]]
        numbers = [part[key] for part in tests for key in ("accuracy", "p_value")]
        return [found["gate"]["threshold"], found["gate"]["n_calibration"], *numbers]

    rows = fish(100, 3)
    single = dict.fromkeys(rows.select_dtypes("number"), np.float32)
    other = pd.concat([rows] * 10).iloc[:, ::-1].astype(single)
    assert figures(other) == pytest.approx(figures(rows), abs=1e-3)


@settings(max_examples=25, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 1)), min_size=30), st.booleans())
def test_repeating_a_table_adds_no_observation(rows, few_values):
    prints, y = np.array([*rows, *((k, 0) for k in range(50, 60))]).T
    cells = pd.DataFrame(
        {"a": prints * (not few_values), "b": np.arange(len(y)) * (not few_values)}
    )
    once = find_repeats(prints, y, cells)
    thrice = find_repeats(np.tile(prints, 3), np.tile(y, 3), pd.concat([cells] * 3))
    assert thrice.observation.tolist() == 3 * once.observation.tolist()
    assert thrice.unrepeated.sum() == len(y)


def test_equal_rows_keep_their_weight():
    X, y = load_wine(return_X_y=True)
    X[::10], y[::10] = 0, 0
    assert (quick_model(X, y).predict(X[::10]) == 0).all()


def test_the_copies_of_an_oversampled_class_stay_together():
    prints, y = np.r_[:300, np.repeat(np.arange(300, 305), 60)], np.repeat([0, 1], 300)
    cells = pd.DataFrame(blobs(305)[0][prints])
    assert len(set(find_repeats(prints, y, cells).observation)) == 305


def test_a_column_with_two_values_does_not_stop_boosting():
    X, y = blobs(200)
    X[2:, 1] = np.nan
    assert "boosting" in [method["method"] for method in rivaled(X, y).results["methods"]]


def test_a_rival_that_fails_is_left_out(monkeypatch):
    monkeypatch.setattr(methods.HistGradientBoostingClassifier, "fit", lambda *_, **__: 1 / 0)
    result = rivaled(*blobs(60))
    assert "boosting" not in str(result) + str(result.results["methods"])
    assert "The rival boosting failed" in result._repr_html_()


def test_no_win_is_claimed_over_boosting_that_was_cut_short(monkeypatch):
    monkeypatch.setattr(methods, "BOOSTING_BUDGET", 0)
    said = str(rivaled(*blobs(60)))
    assert "boosting was cut short" in said and "than boosting" not in said


def test_a_large_table_has_three_folds_and_the_final_model_is_one(monkeypatch):
    monkeypatch.setattr("rrl_audit.study.split.MANY_ROWS", 100)
    X, y = blobs(100, gap=5)
    result = brief_audit(X, y, model="logistic", risk=0.4)
    same = np.isclose(result.rows["confidence"], result.model.predict_proba(X).max(axis=1), 0, 1e-8)
    assert result.results["split"]["n_folds"] == 3 and 30 <= same.sum() < 40


def test_a_taught_model_is_certified_only_once_it_is_calibrated_again():
    taught = pickle.loads(pickle.dumps(model()))
    earlier = taught.gate
    assert earlier.certified_ and earlier.model is taught
    taught.learn_shift(fish(60, 2).assign(mass=lambda rows: rows["mass"] + 200))
    assert not taught.gate.certified_ and not earlier.certified_
    assert rrl.score(taught, fish(200, 3)).results["new"]["guarantee"] == "estimate"
    assert taught.gate.accept(fish(200, 3)).mean() > 0.5
    assert taught.calibrate(fish(300, 4)).gate.certified_


def test_the_stored_state_is_flat_and_has_a_version():
    state = model().__getstate__()
    kinds = {type(value).__module__.partition(".")[0] for value in state.values()}
    assert kinds <= {"builtins", "numpy", "rrl", "rrl_audit"} and state["schema.label"] == "kind"
    with pytest.raises(ValueError, match="newer rrl"):
        object.__new__(type(model())).__setstate__(state | {"state_version": 99})


def test_classes_of_any_type_give_a_report(tmp_path):
    rows = fish(60, 1).iloc[:, :2]
    bands = pd.qcut(rows.pop("length"), 2)
    result = brief_audit(rows, bands, out=tmp_path)
    assert rrl.load(tmp_path / "model.rrl").classes_.tolist() == list(bands.cat.categories)
    assert rrl.score(result, rows, bands).results["new"]["unseen_classes"] == []
    result = brief_audit(rows, list(Enum("Size", "small large")) * 30, out=tmp_path)
    assert "model.rrl" in str(result) and "Size" in result.results["notes"][-1]
    assert (tmp_path / "report.html").exists() and not (tmp_path / "model.rrl").exists()
