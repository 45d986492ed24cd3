"""The guarantees read any model's scores rightly, and notice when the model changes."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, NuSVC
from sklearn.tree import DecisionTreeClassifier

import rrl
from rrl import ConfidenceRegions, PredictionSets, SelectiveClassifier


def blobs(n, n_classes=3, seed=0):
    y = np.arange(n) % n_classes
    return 2.3 * np.eye(n_classes, 5)[y] + np.random.default_rng(seed).normal(size=(n, 5)), y


def ovo():
    return SVC(decision_function_shape="ovo")


@pytest.mark.parametrize("guarantee", [PredictionSets, SelectiveClassifier])
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (ovo(), 3),
        (ovo(), 4),
        (NuSVC(decision_function_shape="ovo"), 3),
        (make_pipeline(StandardScaler(), ovo()), 3),
        (GridSearchCV(ovo(), {"C": [1]}, cv=2), 3),
        (FrozenEstimator(ovo().fit(*blobs(90))), 3),
    ],
)
def test_scores_for_pairs_of_classes_are_refused(guarantee, model, n_classes):
    X, y = blobs(120, n_classes)
    with pytest.raises(ValueError, match="decision_function_shape='ovr'"):
        guarantee(model.fit(X, y)).calibrate(X[y == 0], y[y == 0])


def test_scores_that_are_not_for_the_predicted_class_are_refused():
    class Hidden:
        svc = ovo().fit(*blobs(90))
        classes_, predict, decision_function = svc.classes_, svc.predict, svc.decision_function

    with pytest.raises(ValueError, match="one score to each class"):
        PredictionSets(Hidden()).calibrate(*blobs(90))


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [(ovo(), 2), (SVC(), 3), (OneVsRestClassifier(ovo()), 3), (BaggingClassifier(ovo(), 3), 3)],
)
def test_support_vector_machines_with_a_score_for_each_class_work(model, n_classes):
    sets = PredictionSets(model.fit(*blobs(150, n_classes))).calibrate(*blobs(500, n_classes, 1))
    X, y = blobs(1000, n_classes, 2)
    assert sets.predict_sets(X)[np.arange(1000), y].mean() > 0.86


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [(SGDClassifier(random_state=0), 3), (LogisticRegression(), 2), (GaussianNB(), 3)],
)
def test_huge_scores_do_as_well_as_small_ones(model, n_classes):
    loud = copy.deepcopy(model.fit(*blobs(2000, n_classes)))
    if hasattr(loud, "coef_"):
        loud.coef_, loud.intercept_ = 5000 * model.coef_, 5000 * model.intercept_
    else:
        loud.var_ = np.full_like(model.var_, 1e-4)
    (X, y), (new, truth) = blobs(1500, n_classes, 1), blobs(4000, n_classes, 2)
    quiet, huge = (SelectiveClassifier(m, 0.03).calibrate(X, y).accept(new) for m in (model, loud))
    assert 0.4 < huge.mean() == pytest.approx(quiet.mean(), abs=0.06)
    assert (loud.predict(new) != truth)[huge].mean() < 0.035
    sets = PredictionSets(loud, 0.98).calibrate(X, y).predict_sets(new)
    assert sets[np.arange(4000), truth].mean() > 0.97 and sets.sum(axis=1).mean() < 1.7


def test_probabilities_must_be_probabilities():
    model = LogisticRegression().fit(*blobs(90))
    model.predict_proba = model.decision_function
    with pytest.raises(ValueError, match="not from 0 to 1"):
        SelectiveClassifier(model).calibrate(*blobs(90))


@pytest.mark.parametrize("as_table", [False, True])
def test_empty_cells_pass_through_the_guarantees_and_their_noise(as_table):
    X, y = blobs(1200)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    X = pd.DataFrame(X).astype("Float64") if as_table else X
    model = HistGradientBoostingClassifier(max_iter=10).fit(X[:600], y[:600])
    X, y, seen, predict = X[600:].copy(), y[600:], [], model.predict_proba
    X[4 if as_table else (slice(None), 4)] = np.nan
    model.predict_proba = lambda rows: seen.append(pd.isna(rows)) or predict(rows)
    assert SelectiveClassifier(model, 0.2).calibrate(X, y, [0.3]).accept(X).mean() > 0.5
    assert PredictionSets(model).calibrate(X, y).predict_sets(X)[np.arange(600), y].mean() >= 0.9
    whole = [empty for empty in seen if len(empty) == len(X)]
    assert len(whole) == 5 and all(np.array_equal(empty, pd.isna(X)) for empty in whole)


class Foreign:
    """A model of another library, which shows no arrays."""

    def fit(self, X, y):
        self._inner = GaussianNB().fit(X, y)
        self.classes_ = self._inner.classes_
        return self

    def predict_proba(self, X):
        return self._inner.predict_proba(X)


def refit(model):
    model.fit(*blobs(300, seed=5))


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (Foreign(), refit),
        (rrl.ReliableClassifier(), refit),
        (LogisticRegression(), lambda model: model.fit(blobs(300)[0], blobs(300)[1] + 1)),
        (LogisticRegression(), refit),
        (LogisticRegression(), lambda model: model.intercept_.put(0, 1)),
        (KNeighborsClassifier(), refit),
        (DecisionTreeClassifier(min_samples_leaf=3), refit),
        (HistGradientBoostingClassifier(max_iter=5), refit),
        (make_pipeline(StandardScaler(), GaussianNB()), lambda model: model[0].fit(blobs(9)[0])),
    ],
)
def test_a_changed_model_ends_the_promise(model, change):
    X, y = blobs(600, seed=1)
    gate = SelectiveClassifier(model.fit(*blobs(300)), 0.25).calibrate(X, y)
    sets, kept = PredictionSets(model).calibrate(X, y), pickle.loads(pickle.dumps(gate))
    change(model)
    assert not gate.certified_ and not pickle.loads(pickle.dumps(gate)).certified_
    with pytest.warns(UserWarning, match="model has changed") as caught:
        assert not gate.accept(X).any() and sets.predict_sets(X).all()
        assert set(gate.answer(X)) == {None}
    assert len(caught) == 3
    with warnings.catch_warnings(action="error"):
        assert kept.certified_ and kept.accept(X).any()


def test_a_new_calibration_renews_the_promise():
    X, y = blobs(600, seed=1)
    gate = SelectiveClassifier(LogisticRegression().fit(*blobs(300)), 0.25).calibrate(X, y)
    refit(gate.model)
    gate = pickle.loads(pickle.dumps(gate))
    assert not gate.certified_
    assert gate.calibrate(X, y).certified_ and gate.accept(X).any()


def test_a_refit_that_changes_no_answer_ends_no_promise():
    model = LogisticRegression().fit(*blobs(300))
    gate = SelectiveClassifier(model, 0.25).calibrate(*blobs(600, seed=1))
    model.fit(*blobs(300))
    assert gate.certified_
    model.fit(blobs(300)[0][:, :3], blobs(300)[1])
    assert not gate.certified_


def test_a_model_that_answers_at_random_is_not_taken_for_a_changed_one():
    model, rng = LogisticRegression().fit(*blobs(300)), np.random.default_rng(0)
    steady = model.predict_proba
    model.predict_proba = lambda X: steady(X + 0.01 * rng.normal(size=X.shape))
    gate = SelectiveClassifier(model, 0.25).calibrate(*blobs(600, seed=1))
    assert all(gate.certified_ for _ in range(20))


def test_a_model_of_texts_is_watched_too():
    texts, y = ["good fine", "bad poor", "fine", "poor"] * 30, [0, 1] * 60
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, y)
    gate = SelectiveClassifier(model).calibrate(texts, y)
    assert gate.certified_
    model.fit(texts, y[::-1])
    assert not gate.certified_


def test_a_changed_graph_ends_the_promise():
    class Linked(LogisticRegression):
        def predict_proba(self, X, graph):
            return super().predict_proba(X)

        def predict(self, X, graph):
            return super().predict(X)

    (X, y), ends = blobs(600, seed=1), np.random.default_rng(0).integers(600, size=(2, 2000, 2))
    graph = rrl.Graph(ends[0], 600)
    gate = SelectiveClassifier(Linked().fit(*blobs(300)), 0.25).calibrate(X, y, graph=graph)
    assert gate.accept(X, graph=rrl.Graph(ends[0][::-1, ::-1], 600)).any()
    heavier = rrl.Graph(graph.edges, 600, np.r_[2, graph.weights[1:]])
    for changed in (rrl.Graph(graph.edges[1:], 600), heavier, rrl.Graph(ends[1], 600)):
        with pytest.warns(UserWarning, match="graph has changed"):
            assert not gate.accept(X, graph=changed).any()


def test_regions_notice_a_refit_even_after_saving(tmp_path):
    X = blobs(200)[0]
    encoder = rrl.RidgeEncoder(n_components=2).fit(X)
    Z, noisy = encoder.transform(X), rrl.shifts.gaussian_noise(X, 1, 0)
    rrl.save(ConfidenceRegions(encoder).calibrate(noisy, Z), tmp_path / "regions.rrl")
    regions = rrl.load(tmp_path / "regions.rrl")
    assert regions.contains(noisy, Z).mean() == pytest.approx(0.9, abs=0.01)
    regions.encoder.fit(noisy)
    with pytest.warns(UserWarning, match="encoder has changed"):
        assert regions.contains(noisy, Z + 1e6).all()


def test_teaching_a_shift_ends_the_promise_even_after_saving(tmp_path):
    X, y = blobs(600, seed=1)
    X[::7, 2] = np.nan
    model = rrl.ReliableClassifier().fit(*blobs(300))
    gate = SelectiveClassifier(model, 0.25).calibrate(X, y, [0.2])
    with pytest.raises(ValueError):
        model.learn_shift(X[:60], y[:60] + 7)
    rrl.save(gate, tmp_path / "gate.rrl")
    for each in (gate, rrl.load(tmp_path / "gate.rrl")):
        assert each.certified_
        each.model.learn_shift(X[:60] + 3, y[:60])
        assert not each.certified_


@pytest.mark.filterwarnings("error")
def test_the_graph_of_fit_gets_no_warning_but_a_dropped_edge_or_a_refit_does():
    rng = np.random.default_rng(0)
    X, y = blobs(450)
    ends = rng.integers(450, size=(9000, 2))
    graph = rrl.Graph(ends[y[ends[:, 0]] == y[ends[:, 1]]], 450)
    train = np.arange(450) < 150
    model = rrl.ReliableClassifier().fit(X, y, graph=graph, labeled=train)
    gate = SelectiveClassifier(model).calibrate(X, y, graph=graph, labeled=~train)
    assert gate.accept(X, graph=graph).mean() > 0.9
    with pytest.warns(UserWarning, match="graph has changed"):
        assert not gate.accept(X, graph=rrl.Graph(graph.edges[1:], 450)).any()
    model.fit(X, y, graph=rrl.Graph(ends, 450), labeled=train)
    assert not gate.certified_
