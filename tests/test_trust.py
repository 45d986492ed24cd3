"""ReliableClassifier with a graph over rows, and with a graph over feature groups."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import make_circles
from sklearn.metrics import roc_auc_score

import rrl
from rrl import Graph, ReliableClassifier
from rrl._estimators.graph.labels import Labels
from rrl._estimators.graph.regression import weigh_views
from rrl.datasets import make_communities
from rrl.shifts import gaussian_noise, rewire

N = 1200
Y = np.arange(N) % 3
LABELED = np.arange(N) < 90


def rows(seed):
    return 1.5 * np.eye(3, 20)[Y] + np.random.default_rng(seed).normal(size=(N, 20))


X, GRAPH = rows(0), make_communities(Y, random_state=0)


def fit(graph, X=X):
    return ReliableClassifier().fit(X, np.where(LABELED, Y, -1), graph=graph, labeled=LABELED)


@pytest.fixture(scope="module")
def model():
    return fit(GRAPH)


@pytest.fixture(scope="module")
def plain():
    return ReliableClassifier().fit(X[LABELED], Y[LABELED]).predict_proba(X)


def test_a_right_graph_earns_trust_and_helps(model):
    assert model.graph_trust_ > 0 and model.classes_.tolist() == [0, 1, 2]
    assert model.graph_scores_["with"] > model.graph_scores_["without"] + 0.1
    assert model.score(X, Y, graph=GRAPH, labeled=~LABELED) > model.score(X, Y) + 0.2


def test_one_label_a_class_cannot_test_a_graph_so_it_is_ignored():
    labeled = np.arange(N) < 3
    with pytest.warns(UserWarning, match="needs a class with two labelled rows"):
        model = ReliableClassifier().fit(X, Y, graph=GRAPH, labeled=labeled)
    assert model.graph_trust_ == 0 and np.isnan(model.graph_scores_["with"])
    plain = ReliableClassifier().fit(X[labeled], Y[labeled])
    np.testing.assert_allclose(
        model.predict_proba(X, graph=GRAPH), plain.predict_proba(X), atol=1e-9
    )


@pytest.mark.parametrize("graph", [rewire(GRAPH, 1, 0), Graph([(0, 3)], N), Graph([], N)])
def test_a_wrong_graph_is_ignored(graph, plain):
    model = fit(graph)
    assert model.graph_trust_ == 0
    np.testing.assert_allclose(model.predict_proba(X, graph=graph), plain, atol=1e-9)


def test_noisy_rows_do_not_make_a_random_graph_look_useful():
    noisy = gaussian_noise(X, 4 * (np.arange(N) % 10 < 3), 0)
    assert [fit(rewire(GRAPH, 1, seed), noisy).graph_trust_ for seed in range(2)] == [0, 0]


def test_without_its_graph_the_model_is_the_plain_one(model, plain):
    np.testing.assert_allclose(model.predict_proba(X), plain, atol=1e-9)
    alone = GRAPH.degrees() == 0
    assert alone.any()
    np.testing.assert_allclose(model.predict_proba(X, graph=GRAPH)[alone], plain[alone])
    np.testing.assert_allclose(
        model.encode(X, graph=GRAPH).mean[alone], model.encode(X).mean[alone]
    )


def test_new_rows_on_a_like_graph_need_no_warning(model):
    graph = make_communities(Y[:600], random_state=1)
    with warnings.catch_warnings(action="error"):
        assert model.score(rows(1)[:600], Y[:600], graph=graph) > 0.9
        model.predict(gaussian_noise(X, 2, 0), graph=GRAPH)


def test_a_moved_mean_or_other_class_shares_do_not_swamp_the_fused_rows(model):
    assert model.score(X + 0.3 * np.eye(20)[0], Y, graph=GRAPH) > 0.93
    keep = (Y == 0) | (np.arange(N) < N / 2)
    graph = make_communities(Y[keep], random_state=1)
    assert model.score(rows(1)[keep], Y[keep], graph=graph) > 0.93


def test_a_guarantee_warns_if_the_graph_is_dropped_or_added(model):
    on, Z = {"graph": GRAPH, "labeled": ~LABELED}, X + 0.1
    with pytest.warns(UserWarning, match="calibrated with a graph"):
        rrl.PredictionSets(model).calibrate(X, Y, **on).predict_sets(X)
    with pytest.warns(UserWarning, match="calibrated with a graph"):
        rrl.SelectiveClassifier(model).calibrate(X, Y, **on).accept(X)
    with pytest.warns(UserWarning, match="calibrated without a graph"):
        rrl.ConfidenceRegions(model).calibrate(X, Z).contains(X, Z, graph=GRAPH)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (rewire(GRAPH, 0.8, 0), r"degree is 1 times.*agree by 0.0[01]"),
        (make_communities(Y, degree=30, random_state=0), "mean degree is [3-9]"),
        (Graph([], N), "mean degree is 0 times"),
    ],
)
def test_an_unlike_graph_gets_a_warning(model, graph, message):
    with pytest.warns(UserWarning, match=message):
        model.predict(X, graph=graph)


def test_a_graph_that_fit_never_saw_gets_a_warning():
    with pytest.warns(UserWarning, match="ignored"):
        fit(None).predict(X, graph=GRAPH)


@pytest.mark.parametrize("tau", [4, 1e4])
def test_noisy_rows_borrow_without_polluting(tau):
    noisy = np.arange(N) % 10 < 3
    X_noisy = gaussian_noise(X, tau * (noisy & ~LABELED), 1)
    model = fit(GRAPH, X_noisy)
    assert model.score(X_noisy, Y, graph=GRAPH, labeled=noisy) > 0.85
    assert model.score(X_noisy, Y, graph=GRAPH, labeled=~noisy) > 0.9
    fused, alone = model.encode(X_noisy, graph=GRAPH), model.encode(X_noisy)
    assert fused.trace()[noisy].mean() < alone.trace()[noisy].mean() / 2


def test_rows_with_gaps_and_empty_rows_borrow_from_their_neighbours():
    empty = ~LABELED & (np.arange(N) % 10 < 3)
    gappy = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
    gappy[empty] = np.nan
    model = fit(GRAPH, gappy)
    assert model.score(gappy, Y, graph=GRAPH, labeled=empty) > 0.85
    assert np.isfinite(model.edge_trust(gappy, GRAPH)).all()
    assert np.isfinite(model.encode(gappy, graph=GRAPH).mean).all()


def test_labels_of_no_weight_teach_nothing_and_do_not_vote():
    noise, labeled = np.random.default_rng(0).normal(size=(N, 8)), np.arange(N) < 900
    counted = np.arange(N) < 400
    model = ReliableClassifier().fit(
        noise,
        np.where(counted, Y, (Y + 1) % 3),
        sample_weight=counted,
        graph=GRAPH,
        labeled=labeled,
    )
    assert model.score(noise, Y, graph=GRAPH, labeled=~labeled) > 0.85


def test_noise_on_every_row_lowers_confidence(model):
    proba = model.predict_proba(gaussian_noise(X, 100, 0), graph=GRAPH)
    assert proba.max(axis=1).mean() < 0.45


def test_hubs_and_the_unit_of_the_weights_do_not_matter(model):
    spokes = np.random.default_rng(0).integers(N, size=5 * N // 2)
    hubs = Graph(np.vstack([GRAPH.edges, np.column_stack([spokes, np.arange(len(spokes)) % 5])]), N)
    assert fit(hubs).score(X, Y, graph=hubs) > model.score(X, Y, graph=GRAPH) - 0.02
    heavy = Graph(GRAPH.edges, N, 1000 * GRAPH.weights)
    found = pickle.loads(pickle.dumps(fit(heavy, X / 50))).predict_proba(X / 50, graph=heavy)
    np.testing.assert_allclose(found, model.predict_proba(X, graph=GRAPH), atol=1e-4)


def test_the_guarantees_work_on_a_graph(model):
    Z, noisy, found = model.encode(X, graph=GRAPH).mean, gaussian_noise(X, 1, 1), []
    for draw in np.random.default_rng(2).random((4, N)):
        test, on = ~LABELED & (draw < 0.5), {"graph": GRAPH, "labeled": ~LABELED & (draw >= 0.5)}
        sets = rrl.PredictionSets(model).calibrate(X, Y, **on).predict_sets(X, graph=GRAPH)
        inside = (
            rrl.ConfidenceRegions(model).calibrate(noisy, Z, **on).contains(noisy, Z, graph=GRAPH)
        )
        gate = rrl.SelectiveClassifier(model).calibrate(X, Y, shifts=[0.5], **on)
        accepted = gate.accept(X, graph=GRAPH) & test
        assert accepted.sum() > test.sum() / 2
        right = model.score(X, Y, graph=GRAPH, labeled=accepted)
        found.append([sets[range(N), Y][test].mean(), inside[test].mean(), right])
    sets, regions, right = np.mean(found, axis=0)
    assert [sets, regions] == pytest.approx([0.9, 0.9], abs=0.02) and right > 0.95


def test_unlike_neighbours_help_on_this_graph_and_on_a_new_one_and_are_not_fused():
    graph, new = (make_communities(Y, agreement=0, random_state=seed) for seed in (0, 1))
    model = fit(graph)
    assert model.graph_trust_ > 0
    assert model.score(X, Y, graph=graph, labeled=~LABELED) > model.score(X, Y) + 0.12
    assert model.score(rows(1), Y, graph=new) > model.score(rows(1), Y) + 0.12
    np.testing.assert_allclose(model.encode(X, graph=graph).mean, model.encode(X).mean, atol=1e-9)


def test_a_class_that_shows_only_in_the_degree_is_found():
    rng, y = np.random.default_rng(0), np.arange(N) % 2
    graph = Graph(rng.choice(N, (6 * N, 2), p=(1 + 3 * y) / (2.5 * N)), N)
    noise = rng.normal(size=(N, 5))
    model = ReliableClassifier().fit(noise, y, graph=graph, labeled=LABELED)
    assert model.score(noise, y, graph=graph, labeled=~LABELED) > 0.95


def test_curved_classes_gain_from_a_new_graph():
    (old, y), (new, truth) = (
        make_circles(N, noise=0.3, factor=0.5, random_state=s) for s in (0, 1)
    )
    graph, other = make_communities(y, random_state=0), make_communities(truth, random_state=1)
    model = ReliableClassifier().fit(old, y, graph=graph, labeled=np.arange(N) < 200)
    assert model.score(new, truth, graph=other) > model.score(new, truth) + 0.05


def test_known_labels_inform_their_own_graph_and_no_other(tmp_path):
    noise, labeled = np.random.default_rng(0).normal(size=(2, N, 8)), np.arange(N) < N / 2
    model = ReliableClassifier().fit(noise[0], Y, graph=GRAPH, labeled=labeled)
    assert model.score(noise[0].astype(np.float32), Y, graph=GRAPH, labeled=~labeled) > 0.9
    assert model.score(noise[1], Y, graph=GRAPH) < 0.6
    assert model.score(noise[0], Y, graph=make_communities(Y, random_state=1)) < 0.6
    assert (
        len(model.predict(noise[0, :300], graph=make_communities(Y[:300], random_state=1))) == 300
    )
    rrl.save(model, tmp_path / "model.rrl")
    found = rrl.load(tmp_path / "model.rrl").predict_proba(noise[0], graph=GRAPH)
    np.testing.assert_allclose(found, model.predict_proba(noise[0], graph=GRAPH), atol=1e-9)


def test_a_hub_does_not_hand_a_node_its_own_label_back():
    star = Graph([(0, leaf) for leaf in range(N)], N)
    scores = fit(star).graph_scores_
    assert scores["with"] < scores["without"] + 0.1


def test_few_labels_choose_a_steady_trust():
    for start in (0, 30):
        labeled = (np.arange(N) >= start) & (np.arange(N) < start + 30)
        model = ReliableClassifier().fit(X, Y, graph=GRAPH, labeled=labeled)
        assert model.graph_trust_ >= 8 and model.score(X, Y, graph=GRAPH) > 0.93


def test_class_shares_follow_the_graph_and_not_the_labelled_rows(monkeypatch):
    rng = np.random.default_rng(0)
    y = np.r_[Y[:90], rng.choice(3, N - 90, p=[0.8, 0.1, 0.1])]
    X, graph = (
        np.eye(3, 10)[y] + rng.normal(size=(N, 10)),
        make_communities(y, degree=3, random_state=0),
    )

    def score():
        model = ReliableClassifier().fit(X, y, graph=graph, labeled=LABELED)
        return model.score(X, y, graph=graph, labeled=~LABELED)

    shifted = score()
    monkeypatch.setattr("rrl._estimators.graph.model.class_mix", lambda _, shares: shares)
    assert shifted > score() + 0.03


@pytest.mark.parametrize("agreement", [1, 0])
def test_edge_trust_finds_random_edges_with_or_without_a_graph_in_fit(agreement):
    y = np.arange(N) % 2
    X = 3 * np.eye(2, 10)[y] + np.random.default_rng(0).normal(size=(N, 10))
    true = make_communities(y, agreement=agreement, random_state=0)
    graph = rewire(true, 0.3, 0)
    odd = np.equal(*y[graph.edges.T]) != agreement  # half of the random edges fit in by chance
    for seen in (graph, None):
        trust = ReliableClassifier().fit(X, y, graph=seen, labeled=LABELED).edge_trust(X, graph)
        assert trust.shape == odd.shape and 0 <= trust.min() < trust.max() <= 1
        assert roc_auc_score(odd, -trust) > 0.9
        assert 1 - trust.mean() == pytest.approx(0.3, abs=0.1)


def test_edge_trust_checks_its_graph(model):
    assert model.edge_trust(X, Graph([], N)).shape == (0,)
    with pytest.raises(ValueError, match="3 nodes, but there are 1200 rows"):
        model.edge_trust(X, Graph([], 3))


def test_the_order_of_a_new_graphs_nodes_does_not_matter(model):
    new, order = rows(1), np.random.default_rng(0).permutation(N)
    found = model.predict_proba(new[order], graph=Graph(order.argsort()[GRAPH.edges], N))
    np.testing.assert_allclose(found, model.predict_proba(new, graph=GRAPH)[order], atol=1e-4)


def test_the_evidence_is_that_of_the_gaussian_process_and_drops_a_useless_view():
    rng, targets = np.random.default_rng(0), np.eye(3)[Y[:200]]
    views = [X[:200, :3], rng.normal(size=(200, 30))]
    F, T = np.hstack(views) - np.hstack(views).mean(axis=0), targets - targets.mean(axis=0)
    scale, log_evidence = weigh_views(
        views, Labels(np.arange(200), Y[:200], [], None, np.ones(200))
    )

    def literal(scale):
        kernel = np.eye(200) + (F * scale**2) @ F.T
        noise = np.vdot(T, np.linalg.solve(kernel, T)) / 400
        return -200 * np.log(noise) - np.linalg.slogdet(kernel)[1]

    assert log_evidence == pytest.approx(literal(scale))
    assert log_evidence > max(literal(scale / 2), literal(2 * scale))
    assert scale[-1] < scale[0] / 10


def test_a_true_group_graph_improves_the_covariance():
    world = rrl.datasets.make_world(2060, n_groups=16, n_classes=2, between=0.25, random_state=0)
    residuals = world.Z[60:] - world.class_means[world.y[60:]]

    def fitted(graph):
        model = ReliableClassifier(feature_groups=world.feature_groups, group_graph=graph)
        model.fit(world.Z[:60], world.y[:60])
        density = stats.multivariate_normal(cov=model.covariance_).logpdf(residuals).mean()
        return model.group_trust_, density

    (none, plain), (trust, informed) = fitted(None), fitted(world.group_graph)
    assert none == 0 and trust > 0 and informed > plain + 2


def test_a_group_graph_that_the_data_contradict_earns_no_trust():
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(600, 4)), 3) + 0.3 * rng.normal(size=(600, 12))
    model = ReliableClassifier(feature_groups=np.arange(12) // 4, group_graph=Graph([], 3))
    found = model.fit(X, X[:, 0] > 0).predict_proba(X)
    assert model.group_trust_ == 0
    model.set_params(group_graph=None)
    np.testing.assert_allclose(found, model.fit(X, X[:, 0] > 0).predict_proba(X))
