import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import rrl
from rrl import Graph, ReliableClassifier
from rrl._signal.units import fit_units
from rrl.shifts import gaussian_noise


def blobs(n=120, m=8, n_classes=3, gap=4, seed=0):
    y = np.arange(n) % n_classes
    return gap * np.eye(n_classes, m)[y] + np.random.default_rng(seed).normal(size=(n, m)), y


def scores(model, X, y):
    return rrl.metrics.classification_scores(y, model.predict_proba(X), model.classes_)


@parametrize_with_checks([ReliableClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("tau", [0, 1, 2, 4, 20])
def test_calibrated_at_every_noise_level(digits, model, tau):
    assert scores(model, gaussian_noise(digits.X_test, tau, 1), digits.y_test)["ece"] < 0.05


def test_classes_of_many_shapes_are_told_apart():
    X = np.random.default_rng(0).normal(size=(1200, 20))
    X[:, :2] += 4 * np.sign(X[:, :2])
    y = X[:, 0] * X[:, 1] > 0
    assert ReliableClassifier().fit(X[:800], y[:800]).score(X[800:], y[800:]) > 0.97


def test_encoding_denoises_and_its_variance_follows_the_noise(digits, model):
    clean, tau = digits.X_test[:600], np.linspace(0.2, 3, 600)
    noisy = gaussian_noise(clean, tau, 0)
    z = model.encode(noisy)
    error = ((z.mean - clean) ** 2).sum(axis=1)
    assert error.mean() < 0.25 * ((noisy - clean) ** 2).sum(axis=1).mean()
    assert z.trace().mean() == pytest.approx(error.mean(), rel=0.2)
    assert np.corrcoef(z.trace(), tau)[0, 1] > 0.9


@pytest.mark.parametrize("cell", [9999, -1e200])
def test_wild_training_cells_are_reported_and_spoil_nothing(digits, cell):
    X = digits.X_train.copy()
    X[[5, 6, 7], [0, 1, 27]] = cell  # in a pixel that is always blank, mostly blank, and busy
    with pytest.warns(UserWarning, match="row 5, column 0"):
        model = ReliableClassifier().fit(X, digits.y_train)
    assert model.wild_cells_.tolist() == [[5, 0], [6, 1], [7, 27]] and X[5, 0] == cell
    found = scores(model, gaussian_noise(digits.X_test, 2, 1), digits.y_test)
    assert found["ece"] < 0.05 and found["accuracy"] > 0.72


def test_a_repeated_missing_code_is_found_and_can_be_kept(digits):
    X = digits.X_train[:, :24].copy()
    for column, count in [(0, 3), (20, 30), (21, 100)]:
        X[:count, column] = -9999
    with pytest.warns(UserWarning, match="keep_wild_cells"):
        assert len(ReliableClassifier().fit(X, digits.y_train).wild_cells_) == 133
    assert len(ReliableClassifier(keep_wild_cells=True).fit(X, digits.y_train).wild_cells_) == 0


def test_extreme_cells_that_mark_part_of_a_class_are_signal():
    X, y = np.random.default_rng(0).normal(size=(2000, 5)), np.arange(2000) < 60
    X[:25, 0] += 500
    assert ReliableClassifier().fit(X, y).predict(X[:25]).all()


@pytest.mark.parametrize("m", [1, 3, 8])
def test_a_few_binary_columns(m):
    y = np.arange(2000) // 2 % 2
    X = 1.0 * (np.random.default_rng(0).random((2000, m)) < 0.2 + 0.6 * y[:, None])
    found = scores(ReliableClassifier().fit(X[::2], y[::2]), X[1::2], y[1::2])
    peer = LogisticRegression().fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    assert found["accuracy"] > peer - 0.01 and found["ece"] < 0.05


@pytest.mark.parametrize(("n", "m"), [(100, 513), (40, 100)])
def test_clean_rows_are_not_novel_when_columns_outnumber_rows(n, m):
    X, y = blobs(n + 200, m)
    assert np.mean(ReliableClassifier().fit(X[:n], y[:n]).novelty(X[n:]) > 1) < 0.4


def test_ink_in_a_mostly_blank_pixel_is_not_wild():
    X, y = load_digits(return_X_y=True)
    X[:50, 63] = np.r_[14, 1, np.zeros(48)]
    assert len(ReliableClassifier().fit(X[:50], y[:50]).wild_cells_) == 0


def test_a_rare_class_far_away_is_not_wild():
    X, y = blobs(600, n_classes=2)
    X[:6, 3], y[:6] = X[:6, 3] + 500, 2
    model = ReliableClassifier().fit(X, y)
    assert len(model.wild_cells_) == 0 and (model.predict(X[:6]) == 2).all()


@pytest.mark.parametrize(
    ("load", "factor"),
    [(load_wine, 1e-30), (load_wine, -1), (load_digits, 1e30)],
)
def test_a_common_factor_changes_nothing(load, factor):
    X, y = load(return_X_y=True)
    X, y, new = X[:400], y[:400], gaussian_noise(X[:50], 2, 0)
    one, other = ReliableClassifier().fit(X, y), ReliableClassifier().fit(factor * X, y)
    exact = 1e-8 if factor > 0 else 0.3  # a mirror image draws other noise, so it is only close
    np.testing.assert_allclose(
        one.predict_proba(new), other.predict_proba(factor * new), atol=exact
    )
    if factor > 0:
        np.testing.assert_allclose(one.novelty(new), other.novelty(factor * new), atol=1e-6)
        np.testing.assert_allclose(one.encode(new).mean, other.encode(factor * new).mean / factor)


def test_a_common_factor_changes_nothing_with_fewer_rows_than_columns():
    factor = 3.7e-6
    X, y = load_digits(return_X_y=True)
    X, y, labeled = X[:600] / 7 - 0.3, y[:600], np.arange(600) < 40
    graph = Graph.from_neighbors(X, 10)
    one, other = (
        ReliableClassifier().fit(rows, y, graph=graph, labeled=labeled) for rows in (X, factor * X)
    )
    assert one.graph_trust_
    np.testing.assert_allclose(one.predict_proba(X), other.predict_proba(factor * X), atol=1e-9)
    # A graph's views are in single precision, and its regression stops at a tolerance of 1e-4.
    np.testing.assert_allclose(
        one.predict_proba(X, graph=graph), other.predict_proba(factor * X, graph=graph), atol=1e-4
    )


def test_columns_in_different_units_are_scaled():
    X, y = load_wine(return_X_y=True)
    peer = cross_val_score(make_pipeline(StandardScaler(), LogisticRegression()), X, y).mean()
    fits = cross_validate(ReliableClassifier(), X, y, return_estimator=True)
    assert fits["test_score"].mean() >= peer - 0.02
    assert all(model.scaling_ == "columns" for model in fits["estimator"])
    assert ReliableClassifier(scale="none").fit(X, y).scaling_ == "none"


def test_one_tiny_informative_column_is_found():
    X, y = blobs(300, n_classes=2, gap=0)
    X[:, 0] = (X[:, 0] + 6 * y) / 1e4
    assert ReliableClassifier().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.97


def test_pixels_and_principal_components_are_not_scaled():
    X, y = load_digits(return_X_y=True)
    for rows in (X, PCA(55).fit_transform(X)):
        assert fit_units(rows, y, "auto", [], np.random.default_rng(0), table=False)[1] == "none"


def test_novelty_finds_unseen_classes_noise_and_faded_rows(digits):
    seen = digits.y_train < 7
    model = ReliableClassifier().fit(digits.X_train[seen], digits.y_train[seen])
    assert roc_auc_score(digits.y_test >= 7, model.novelty(digits.X_test)) > 0.9
    X = digits.X_test[digits.y_test < 7]
    usual = np.median(model.novelty(X))
    assert abs(usual) < 0.5
    for odd in (0.5 * X, 0 * X, gaussian_noise(X, 1, 0)):
        assert np.median(model.novelty(odd)) > usual + 0.2


def test_wide_input_is_reduced():
    X, y = blobs(100, m=4096, gap=40)
    model = ReliableClassifier().fit(X[:60], y[:60])
    assert model.score(X[60:], y[60:]) == 1
    assert model.encode(X).mean.shape[1] <= 512
    noisy = gaussian_noise(X[60:], 2, 0)
    assert model.novelty(noisy).min() > model.novelty(X[60:]).max()


@settings(max_examples=8)
@given(
    sizes=st.lists(st.integers(1, 6), min_size=2, max_size=4),
    m=st.integers(1, 30),
    constant=st.integers(0, 3),
    dtype=st.sampled_from([np.float16, np.float32, np.int64]),
)
def test_tiny_classes_and_constant_columns_give_valid_answers(sizes, m, constant, dtype):
    y = np.repeat(range(len(sizes)), sizes)
    X = (20 * y[:, None] + np.random.default_rng(m).normal(size=(len(y), m))).astype(dtype)
    X[:, :constant] = 3
    model = ReliableClassifier().fit(X, y)
    proba = model.predict_proba(X)
    assert proba.shape == (len(y), len(sizes)) and (proba >= 0).all()
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    assert np.isfinite(model.novelty(X)).all() and np.isfinite(model.encode(X).logdet()).all()


def test_a_class_of_one_row_can_be_predicted():
    X, y = blobs(91, m=20, n_classes=4, gap=12)
    keep = (y < 3) | (np.arange(91) == 3)
    model = ReliableClassifier("none").fit(X[keep], y[keep])
    assert model.score(X[y == 3], y[y == 3]) > 0.8


def test_copies_of_a_row_do_not_make_it_overconfident():
    X, y = blobs(2060, m=40, n_classes=2, gap=1)
    model = ReliableClassifier().fit(np.tile(X[:60], (8, 1)), np.tile(y[:60], 8))
    assert scores(model, X[60:], y[60:])["ece"] < 0.15


@pytest.mark.parametrize("names", [[-1, 1, 5], ["b", "a", "$c$"]])
def test_labels_and_dataframes(names):
    X, y = blobs()
    index = np.random.default_rng(0).permutation(len(y))
    frame, labels = pd.DataFrame(X, index, list("abcdefgh")), pd.Series(np.take(names, y), index)
    model = ReliableClassifier().fit(frame, labels)
    assert model.classes_.tolist() == sorted(names) and model.score(frame, labels) > 0.95
    same = ReliableClassifier().fit(X, labels.to_numpy()).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(frame), same, atol=1e-9)


def test_unlabelled_rows_and_their_placeholders_are_ignored():
    X, y = blobs()
    labeled = np.arange(len(y)) < 60
    marked = [label if known else None for label, known in zip(y, labeled, strict=True)]
    found = ReliableClassifier().fit(X, marked, labeled=labeled).predict_proba(X)
    np.testing.assert_allclose(
        found, ReliableClassifier().fit(X[:60], y[:60]).predict_proba(X), atol=1e-9
    )


def test_pipeline_search_and_pickle():
    X, y = blobs()
    pipeline = make_pipeline(StandardScaler(), ReliableClassifier())
    grid = {"reliableclassifier__scale": ["none", "columns"]}
    best = GridSearchCV(pipeline, grid, cv=2).fit(X, y).best_estimator_
    loaded = pickle.loads(pickle.dumps(best))
    np.testing.assert_allclose(loaded.predict_proba(X), best.predict_proba(X), atol=1e-9)
    np.testing.assert_allclose(
        loaded.score_samples(X), -best[1].novelty(best[0].transform(X)), atol=1e-9
    )


def test_prediction_needs_less_memory_than_its_input(digits, model):
    X = np.tile(digits.X_test, (40, 1))
    tracemalloc.start()
    model.predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_a_wild_cell_takes_no_more_memory_than_a_gap(digits, model):
    X = np.tile(digits.X_test, (2, 1))
    peaks = []
    for cell in (np.nan, -9999):
        X[0, 20] = cell
        tracemalloc.start()
        model.predict_proba(X)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"scale": "yes"}, {}, "scale must be one of"),
        ({}, {"y": np.zeros(120)}, "one class"),
        ({}, {"y": np.arange(119)}, "Mismatched shapes"),
        ({}, {"y": np.linspace(0, 1, 120)}, "continuous"),
        ({}, {"X": np.full((120, 8), np.inf)}, "infinity"),
        ({}, {"labeled": np.arange(120)}, "boolean mask"),
        ({}, {"graph": rrl.Graph([], 5)}, "5 nodes, but there are 120 rows"),
        ({"group_graph": rrl.Graph([], 2)}, {}, "needs feature_groups"),
    ],
)
def test_bad_input_names_its_cause(options, arguments, message):
    X, y = blobs()
    with pytest.raises(ValueError, match=message):
        ReliableClassifier(**options).fit(**{"X": X, "y": y, **arguments})
