import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_checks

import rrl
from rrl import ReliableClassifier, metrics, shifts


@pytest.fixture(scope="module")
def stripes(table):
    """Classes that are stripes of one column, which trees can follow and a few Gaussians cannot."""
    X, _, new, _ = table
    edges = np.quantile(X[:, 0], np.arange(1, 9) / 9)
    y, truth = (np.array(list("cab"))[np.searchsorted(edges, A[:, 0]) % 3] for A in (X, new))
    return X, y, new, truth


@pytest.fixture(scope="module")
def model(stripes):
    boosting = HistGradientBoostingClassifier(max_iter=10, learning_rate=0.2, max_depth=4)
    return ReliableClassifier(estimator=boosting, blend=True).fit(*stripes[:2])


@pytest.fixture(scope="module")
def thirds(table):
    X, y, new, truth = table
    return X, np.digitize(y, [-1, 1]), new, np.digitize(truth, [-1, 1])


def gappy(X):
    return shifts.subsample(X, 0.3, 0, fill=np.nan)


def ece(model, X, y):
    return metrics.classification_scores(y, model.predict_proba(X), model.classes_)["ece"]


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(
    "check",
    [
        "check_classifier_data_not_an_array",
        "check_classifiers_classes",
        "check_classifiers_one_label",
        "check_dtype_object",
        "check_estimators_dtypes",
        "check_estimators_overwrite_params",
        "check_estimators_pickle",
        "check_fit2d_1feature",
        "check_fit_idempotent",
        "check_methods_subset_invariance",
        "check_sample_weights_not_overwritten",
    ],
)
def test_scikit_learn_conventions_that_an_estimator_could_break(check):
    model = ReliableClassifier(estimator=DecisionTreeClassifier(random_state=0))
    getattr(estimator_checks, check)("ReliableClassifier", model)


def test_the_pool_is_as_good_as_the_better_expert(model, stripes):
    X, y, new, truth = stripes
    assert model.score(new, truth) > 0.95 > 0.8 > ReliableClassifier().fit(X, y).score(new, truth)
    rows = gappy(new)
    scores = metrics.classification_scores(truth, model.predict_proba(rows), model.classes_)
    assert scores["accuracy"] > model.estimator_.score(rows, truth) - 0.01
    assert max(ece(model, new, truth), scores["ece"]) < 0.07


def test_a_useless_estimator_does_no_harm(thirds):
    X, y, new, truth = thirds
    guess = DummyClassifier(strategy="stratified", random_state=0)
    model = ReliableClassifier(estimator=guess, blend=True).fit(X, y)
    assert model.pool_weights_[1] < 0.05
    assert model.score(new, truth) > ReliableClassifier().fit(X, y).score(new, truth) - 0.02


def test_an_answer_does_not_depend_on_its_batch(model, stripes):
    new = stripes[2]
    rows = np.vstack([new[:5], gappy(new[:10]), shifts.gaussian_noise(new[:5], 5, 0)])
    alone = np.vstack([model.predict_proba(row[None]) for row in rows])
    np.testing.assert_allclose(model.predict_proba(rows), alone, atol=1e-7)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(copy.predict_proba(rows[::-1]), alone[::-1], atol=1e-7)


@pytest.mark.usefixtures("quick")
def test_a_healthy_row_is_read_once_and_a_gap_is_drawn(thirds):
    X, y, new, _ = thirds
    read = []
    spy = FunctionTransformer(lambda rows: read.append(rows) or rows)
    model = ReliableClassifier(estimator=make_pipeline(spy, RidgeClassifier())).fit(X, y)
    rows = np.tile(X.mean(axis=0), (2, 1))
    rows[1, 3] = np.nan
    read.clear()
    model.predict_proba(rows)
    (table,) = read
    assert len(table) == 1 + 16
    assert (np.delete(table, 3, axis=1) == np.delete(rows[0], 3)).all()
    assert table[0, 3] == rows[0, 3]
    z = model.encode(rows)[1]
    assert table[1:, 3].mean() == pytest.approx(z.mean[0, 3], abs=table[1:, 3].std() / 4)
    assert table[1:, 3].var() == pytest.approx(z.covariance()[0, 3, 3], rel=0.5)


@pytest.mark.usefixtures("quick")
def test_a_count_that_is_mostly_zero_is_mostly_drawn_as_zero(thirds):
    X, y, _, _ = thirds
    rng = np.random.default_rng(0)
    X = np.c_[X, rng.exponential(size=len(X)) * (rng.random(len(X)) < 0.25)]
    read = []
    spy = FunctionTransformer(lambda rows: read.append(rows) or rows)
    model = ReliableClassifier(estimator=make_pipeline(spy, RidgeClassifier())).fit(X, y)
    model.predict_proba(np.c_[X[:, :-1], np.full(len(X), np.nan)])
    assert np.mean(read[-1][:, -1] == 0) > 0.7
    assert 0.08 < read[-1][:, -1].mean() < 0.4


@pytest.mark.usefixtures("quick")
def test_a_pipeline_gets_its_names_types_and_categories(thirds):
    X, y, _, _ = thirds
    frame = pd.DataFrame(X).add_prefix("x").set_index(np.arange(len(X))[::-1])
    frame["plan"] = np.where(X[:, 0] > 10, 10, 30)
    frame["tier"] = pd.Categorical(np.digitize(X[:, 1], [9, 11]))
    frame["size"] = np.exp(X[:, 2] / 3)
    seen = []
    pipeline = make_pipeline(
        FunctionTransformer(lambda table: seen.append(table.dtypes) or table),
        make_column_transformer(
            (OneHotEncoder(), ["plan", "tier"]),
            (FunctionTransformer(np.log), ["size"]),
            (StandardScaler(), ["x0", "x3", "x4", "x5"]),
        ),
        RidgeClassifier(),
    )
    model = ReliableClassifier(estimator=pipeline, blend=True).fit(frame, y, 1 + y)
    holes = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.3)
    assert model.score(holes[frame.columns[::-1]], y) > 0.7
    assert all(dtypes.equals(frame.dtypes) for dtypes in seen)


@pytest.mark.parametrize(
    ("estimator", "n_classes"),
    [
        (make_pipeline(StandardScaler(), SVC()), 3),
        (RidgeClassifier(), 2),
        (OutputCodeClassifier(LinearDiscriminantAnalysis(), code_size=4, random_state=0), 3),
    ],
)
def test_an_estimator_needs_no_probabilities(thirds, estimator, n_classes):
    X, y, new, truth = thirds
    y, truth = y.clip(max=n_classes - 1), truth.clip(max=n_classes - 1)
    model = ReliableClassifier(estimator=estimator, blend=True).fit(X, y)
    assert model.score(new, truth) > model.estimator_.score(new, truth) - 0.02
    assert ece(model, gappy(new), truth) < 0.07


@pytest.mark.parametrize("has_seen", [False, True])
def test_a_frozen_estimator_is_not_refitted_nor_believed_on_its_own_rows(thirds, has_seen):
    X, y, new, truth = thirds
    tree = DecisionTreeClassifier(random_state=0)
    tree.fit(*((X, y) if has_seen else (new[:300], truth[:300])))
    nodes = tree.tree_
    model = ReliableClassifier(estimator=FrozenEstimator(tree), blend=True).fit(X, y)
    assert model.estimator_.tree_ is nodes
    assert (model.pool_weights_ == 0.5).all() == has_seen
    assert model.score(new[300:], truth[300:]) >= tree.score(new[300:], truth[300:])


def test_a_taught_shift_is_learned_as_without_the_estimator(thirds):
    X, y, new, truth = thirds
    shifted = 0.3 * new + np.arange(8)
    scores = []
    for estimator in (None, LinearDiscriminantAnalysis()):
        model = ReliableClassifier(estimator=estimator).fit(X, y)
        model.learn_shift(shifted[:200], truth[:200])
        scores.append(model.score(shifted[200:], truth[200:]))
    assert scores[1] > max(0.7, scores[0] - 0.01)


def test_the_guarantees_hold_for_the_pool(model, stripes):
    rows, truth = gappy(stripes[2]), stripes[3]
    sets = rrl.PredictionSets(model).calibrate(rows[::2], truth[::2]).predict_sets(rows[1::2])
    assert 0.85 < sets[truth[1::2, None] == model.classes_].mean() < 0.95
    assert model.estimate_accuracy(stripes[2]).accuracy > 0.9


def test_a_graph_must_beat_the_pool(stripes):
    X, y = stripes[:2]
    order = np.argsort(y, kind="stable")
    graph = rrl.Graph(np.c_[order[:-1], order[1:]], len(y))
    model = ReliableClassifier(estimator=DecisionTreeClassifier(random_state=0))
    model.fit(X, y, graph=graph, labeled=np.arange(len(y)) < 350)
    assert model.graph_scores_["without"] > 0.9
    assert model.score(X[350:], y[350:]) > 0.9
    assert np.mean(model.predict(X, graph=graph)[350:] == y[350:]) > 0.9


@pytest.mark.usefixtures("quick")
def test_bad_input_is_named(thirds):
    X, y = thirds[0][:60], thirds[1][:60]
    with pytest.raises(TypeError, match="must be a scikit-learn classifier"):
        ReliableClassifier(estimator=LinearRegression()).fit(X, y)
    with pytest.raises(ValueError, match=r"y has shape \(60, 2\). It must be one column"):
        ReliableClassifier().fit(X, np.c_[y, y])
    with pytest.raises(ValueError, match=r"knows the classes \[1, 2, 3\], but y holds \[0, 1, 2\]"):
        ReliableClassifier(estimator=FrozenEstimator(SVC().fit(X, y + 1))).fit(X, y)
