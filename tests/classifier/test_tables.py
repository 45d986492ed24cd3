"""Clean tables of awkward kinds, weights, and causal graphs."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from rrl import CausalGraph, ReliableClassifier


def accuracy(X, y, n, model=None):
    return (model or ReliableClassifier()).fit(X[:n], y[:n]).score(X[n:], y[n:])


def test_a_class_whose_only_sign_is_its_noise():
    rng = np.random.default_rng(0)
    y = rng.random(5000) < 0.05
    X = rng.normal(rng.normal(size=(5000, 4)) @ rng.normal(size=(4, 20)), 0.2 + 2.8 * y[:, None])
    said = ReliableClassifier().fit(X[:3000], y[:3000]).predict(X[3000:])
    assert said[y[3000:]].mean() > 0.75 and y[3000:][said].mean() > 0.95


def test_heavy_tails_are_drawn_in_and_encodings_keep_their_units():
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(3000, 10))
    X, y, model = np.exp(2 * logs), rng.normal(logs[:, :3].sum(axis=1)) > 0, ReliableClassifier()
    assert accuracy(X, y, 2000, model) > accuracy(X, y, 2000, LogisticRegression()) + 0.03
    assert np.median(np.abs(model.encode(X).mean / X - 1)) < 0.01


@pytest.mark.parametrize("shape", ["chessboard", "ball"])
def test_curved_classes_in_few_columns(shape):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (5000, 5)) if shape == "chessboard" else rng.normal(size=(5000, 5))
    y = np.floor(X[:, :2]).sum(axis=1) % 2 if shape == "chessboard" else (X**2).sum(axis=1) > 4.4
    assert accuracy(X, y, 4000) > 0.91


def test_few_rows_of_many_columns_do_as_well_as_the_nearest_mean():
    rng, y = np.random.default_rng(0), np.arange(3140) % 7
    X = rng.normal(0.25 * rng.normal(size=(7, 64))[y])
    means = np.array([X[:140][y[:140] == k].mean(axis=0) for k in range(7)])
    nearest = np.linalg.norm(X[140:, None] - means, axis=2).argmin(axis=1)
    assert accuracy(X, y, 140) > np.mean(nearest == y[140:]) - 0.02


def test_weights_set_the_prior_and_only_their_ratios_matter():
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    X, weights = rng.normal(y[:, None], 1, (600, 2)), np.where(y, 4.0, 1.0)
    weights[:10], X[:10] = 0, 1e6
    model = ReliableClassifier().fit(X, y, weights)
    np.testing.assert_allclose(model.predict_proba([[np.nan] * 2]), [[0.2, 0.8]])
    assert model.predict_proba([[0.5, 0.5]])[0, 1] == pytest.approx(0.8, abs=0.07)
    other = ReliableClassifier().fit(X[10:], y[10:], sample_weight=weights[10:] * 1e-9)
    np.testing.assert_allclose(other.predict_proba(X[10:]), model.predict_proba(X[10:]), atol=1e-9)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 1, -1, 1], "negative"), ([1, 1], "shape"), ([0] * 4, "zero"), ([1, 1, np.nan, 1], "NaN")],
)
def test_bad_weights_name_their_cause(weights, message):
    with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
        ReliableClassifier().fit(np.eye(4), [0, 1, 0, 1], weights)


@pytest.fixture(scope="module", params=[300, 2000])
def causal(request):
    rng, n = np.random.default_rng(0), request.param
    edges = np.array(
        [(i, j) for j in range(1, 20) for i in rng.choice(j, min(j, 2), replace=False)]
    )
    B = np.zeros((20, 20))
    B[edges[:, 1], edges[:, 0]] = rng.uniform(0.5, 1, len(edges)) * rng.choice([-1, 1], len(edges))
    effects, y = np.linalg.inv(np.eye(20) - B), rng.integers(3, size=n + 600)
    X = rng.normal(0.6 * rng.normal(size=(3, 20))[y]) @ effects.T
    return edges, effects, (X[:n], y[:n]), (X[n:], y[n:]), ReliableClassifier().fit(X[:n], y[:n])


def test_a_changed_mechanism_is_named_and_told_from_a_broken_sensor(causal):
    edges, effects, train, (X, y), plain = causal
    model = ReliableClassifier(causal_graph=CausalGraph(edges, 20)).fit(*train)
    column = np.arange(600) % 20
    moved = X + 6 * effects.T[column]
    assert model.causal_trust_ >= 0.75 and np.mean(model.diagnose(moved).cause == column) > 0.8
    assert model.score(moved, y) > plain.score(moved, y) + 0.05
    assert (
        model.score(X, y) > plain.score(X, y) - 0.01 and np.mean(model.diagnose(X).cause < 0) > 0.97
    )

    found = model.diagnose(X + 6 * X.std(axis=0) * np.eye(20)[column])
    has_effects = np.isin(column, edges[:, 0])
    assert (
        np.mean((found.cause < 0) & (found.cells[range(600), column] > 0.5), where=has_effects)
        > 0.8
    )


def test_a_wrong_causal_graph_changes_nothing(causal):
    edges, effects, train, (X, _), plain = causal
    wrong = CausalGraph(np.random.default_rng(1).permutation(20)[edges], 20)
    model, moved = ReliableClassifier(causal_graph=wrong).fit(*train), X + 6 * effects[:, 3]
    assert model.causal_trust_ == 0 and (model.diagnose(moved).cause == -1).all()
    np.testing.assert_allclose(model.predict_proba(moved), plain.predict_proba(moved), atol=1e-9)


def test_bad_causal_graphs_name_their_cause():
    for edges, message in [
        ([(0, 1), (1, 2), (2, 0)], "cycle"),
        ([(1, 1)], "1 → 1"),
        ([(0, 3)], "missing node"),
    ]:
        with pytest.raises(ValueError, match=message):
            CausalGraph(edges, 3)
    with pytest.raises(ValueError, match="3 nodes, but there are 4 columns"):
        ReliableClassifier(causal_graph=CausalGraph([], 3)).fit(np.eye(4), [0, 1, 0, 1])
    with pytest.raises(TypeError, match="must be an rrl.CausalGraph"):
        ReliableClassifier(causal_graph=[(0, 1)]).fit(np.eye(4), [0, 1, 0, 1])
