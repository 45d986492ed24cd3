"""A certificate is given only where it holds."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from audits import blobs, brief_audit, final_model

import rrl
from rrl_audit.model.audit_model import AuditModel
from rrl_audit.study import delivery

pytestmark = pytest.mark.usefixtures("few_trees")


def with_zeros(n, seed, share=0.25, ones=0.3):
    """Independent rows, of which `share` are all zero, and `ones` of those are class 1."""
    (X, y), rng = blobs(n, seed, gap=5, width=8), np.random.default_rng([seed, 1])
    zero = rng.random(n) < share
    X[zero], y[zero] = 0, rng.random(zero.sum()) < ones
    return X, y


@cache
def model():
    return final_model(*blobs(1500, gap=4), model="logistic")


def scored(X, y=None, fitted=None):
    result = rrl.score(fitted or model(), X, y)
    assert set(result.rows["guarantee"]) == {result.results["new"]["guarantee"]}
    return result.results["new"], str(result)


@pytest.mark.parametrize(("ones", "name"), [(0.3, "logistic"), (1, "logistic")])
def test_the_risk_holds_when_many_rows_are_equal(ones, name):
    X, y = with_zeros(5000, 99, ones=ones)
    for seed in range(3):
        fitted = final_model(*with_zeros(1000, seed, ones=ones), model=name, random_state=seed)
        accepted = fitted.gate.accept(X)
        assert np.sum(accepted & (fitted.predict(X) != y)) <= 0.05 * accepted.sum()


def test_equal_rows_that_differ_in_label_each_count():
    (X, y), rng = blobs(10, gap=8, width=12), np.random.default_rng(0)
    X, y = np.tile(X, (300, 1)), np.tile(y, 300) ^ (rng.random(3000) < 0.02)
    assert final_model(X, y, model="logistic").gate.accept(X).mean() > 0.8


def test_copies_do_not_add_up_to_a_certificate():
    X, y = blobs(60, gap=8)
    assert not final_model(np.tile(X, (10, 1)), np.tile(y, 10), model="logistic").gate.certified_


@pytest.mark.parametrize("usual", [0, 0.25])
def test_zeroed_rows_are_a_shift(usual):
    fitted = final_model(*with_zeros(1000, 0, usual), model="logistic", risk=0.15)
    assert scored(with_zeros(300, 1, usual)[0], fitted=fitted)[0]["guarantee"] == "certified"
    for n in (30, 300):
        found = scored(with_zeros(n, 1, 0.9)[0], fitted=fitted)[0]
        assert found["status"] != "ok" and found["guarantee"] == "void"


def test_a_few_copies_are_no_shift():
    found = scored(np.tile(blobs(200, 1, gap=4)[0], (3, 1)))[0]
    assert found["n_tested"] == 200 and found["guarantee"] == "certified"
    found, said = scored(blobs(1500, gap=4)[0])
    assert found["shift_found"] is False and "learned from copies of 1,050" in said


def test_shifted_rows_without_a_label_are_tested_too():
    X, y = blobs(400, gap=6)
    X[300:, 0] += 5
    result = brief_audit(X, np.where(np.arange(400) < 300, y, np.nan))
    assert result.results["unlabeled"]["most_shifted"] == ["X[0]"]
    assert set(result.rows["guarantee"][300:]) == {"void"}
    assert str(result).startswith("Fault: In the unlabelled rows: “X[0]” is about 5.")


def test_an_unseen_class_voids_the_guarantee_and_is_named():
    X, y = blobs(200, 1, gap=4)
    found, said = scored(X, np.where(np.arange(200) % 5 < 2, "wolf", y))
    assert found["shift_found"] is False and "unseen_class" in found["void_because"]
    assert found["status"] == "worse" and "“wolf”" in said
    found, said = scored(X, np.where(np.arange(200) == 0, "typo", y))
    assert found["guarantee"] == "certified" and "“typo”" in said


def test_labels_that_refute_the_guarantee_void_it():
    X, y = blobs(200, 1, gap=4)
    assert scored(X, y)[0]["guarantee"] == "certified"
    assert "measured_error" in scored(X, y ^ (np.arange(200) < 30))[0]["void_because"]


def test_too_few_rows_to_test_is_said():
    found, said = scored(blobs(3, 1, gap=4)[0])
    assert found["shift_found"] is None and "too few to test for shift" in said


def test_the_gate_does_not_depend_on_luck():
    """The error is about 12%, so three rows in four are within a risk of 10%."""
    new, truth = blobs(5000, 99, gap=2.35)
    shares, errors = [], []
    for seed in range(6):
        fitted = final_model(*blobs(800, seed, gap=2.35), model="logistic", risk=0.1)
        accepted = fitted.gate.accept(new)
        shares.append(accepted.mean())
        errors.append(np.sum(accepted & (fitted.predict(new) != truth)) / max(accepted.sum(), 1))
        assert fitted.rule.n_rows == 400
    assert min(shares) > 0.5 and np.mean(errors) < 0.1


def test_an_easy_table_keeps_its_rows_for_training():
    assert model().rule.n_rows == 450


def test_the_pilot_owes_nothing_to_the_calibration_rows(monkeypatch):
    X, y = blobs(300, gap=2)
    pilots = []
    monkeypatch.setattr(delivery, "_needs_more", lambda pilot, *_: pilots.append(pilot) or True)
    monkeypatch.setattr(AuditModel, "set_rule", lambda _, rows, *others: pilots.append(rows))
    final_model(X, y, model="logistic")
    calibrates = np.isin(X[:, 0], pilots[1].features["X[0]"])
    X[calibrates, 0] += 1
    final_model(X, y, model="logistic")
    assert calibrates.sum() == 150
    np.testing.assert_allclose(pilots[0].answers, pilots[2].answers, atol=1e-6)


def test_without_a_certificate_the_audit_says_what_it_supports():
    result = brief_audit(*blobs(60, gap=6), model="logistic", risk=0.05)
    assert result.results["gate"]["guarantee"] == "none"
    assert result.results["supported"]["share"] > 0.9 and "rows support accepting" in str(result)


def test_two_hundred_shops_are_told_apart_and_each_fold_holds_the_risk():
    rng = np.random.default_rng(0)
    shop = rng.integers(200, size=2400)
    table = pd.DataFrame({"shop": [f"s{k}" for k in shop], "x": rng.normal(size=2400)})
    found = brief_audit(table, (shop % 2) ^ (rng.random(2400) < 0.02)).results
    assert found["accuracy"] > 0.95 and found["held_out"]["accepted_share"] > 0.8
    assert found["held_out"]["accepted_error"] < 0.05
