"""The trained encoder: its gradients, its contract as an estimator, and what it learns."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import rrl
from rrl import Graph, NeuralEncoder, datasets, losses, shifts
from rrl._neural.layers import Adam, VarianceHead, initial_layers, mlp
from rrl._neural.objective import Objective, cross_entropy
from rrl._neural.training import batches, hold_out

TASKS = ["classification", "contrastive", "reconstruction"]
DIGITS = datasets.load_split("digits", random_state=0)
X, Y = DIGITS.X_train[:200], DIGITS.y_train[:200]
GRAPH = Graph.from_neighbors(X, 5)
SOME = np.arange(200) < 60


def quick(task="classification", **options):
    return NeuralEncoder(task, **{"max_epochs": 1, "patience": None} | options)


@cache
def trained(task):
    return NeuralEncoder(task).fit(DIGITS.X_train, DIGITS.y_train)


def batch_of(rows, codes, graph, size=8):
    rng = np.random.default_rng(0)
    return next(batches(rows, codes, graph, size, 1, rng, np.arange(len(rows))))


def tiny_problem(encoder, labeled=True):
    """An objective in double precision, with weights and a batch."""
    rng = np.random.default_rng(0)
    rows, codes = rng.normal(size=(12, 5)), np.where(labeled, np.arange(12) % 3, -1)
    graph = Graph(rng.integers(12, size=(20, 2)), 12, rng.random(20))
    widths = {"mean": [5, 4, 4, 4], "variance": [3, 3, 4]}
    if encoder.task != "contrastive":
        widths["head"] = [4, 3 if encoder.task == "classification" else 5]
    weights = {
        part: [a + 0.3 * rng.normal(size=a.shape) for a in initial_layers(widths[part], rng)]
        for part in widths
    }
    scales, head = encoder._scales(4, graph), VarianceHead.fit(rows, 1)
    objective = Objective(encoder.task, scales, encoder.phi, encoder.feature_groups, head)
    return objective, weights, batch_of(rows, codes, graph), graph


@pytest.mark.parametrize("objective", ["repaired", "paper"])
@pytest.mark.parametrize(
    ("task", "labeled", "options"),
    [
        ("classification", True, {}),
        ("classification", np.arange(12) < 6, {"phi": "trace"}),
        ("contrastive", False, {"lambda_sparsity": 0.3}),
        ("reconstruction", False, {"lambda_sparsity": 0.3, "feature_groups": [0, 0, 1, 1]}),
    ],
)
def test_every_weights_gradient_matches_finite_differences(task, labeled, options, objective):
    encoder = quick(task, objective=objective, lambda_uncertainty=0.7, batch_size=8, **options)
    function, weights, batch, _ = tiny_problem(encoder, labeled)
    teacher = pickle.loads(pickle.dumps(weights))
    _, gradients = function(weights, teacher, batch)
    rng = np.random.default_rng(0)
    for part, arrays in weights.items():
        for array, gradient in zip(arrays, gradients[part], strict=True):
            direction = rng.normal(size=array.shape)  # an error in any cell shows along it
            ends = []
            for step in (1e-6, -2e-6):
                array += step * direction
                ends.append(function(weights, teacher, batch)[0]["objective"])
            array += 1e-6 * direction
            slope = (ends[0] - ends[1]) / 2e-6
            assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-5, abs=1e-7)
    assert all(gradient.any() for gradient in gradients["mean"] + gradients["variance"])


@pytest.mark.parametrize("objective", ["repaired", "paper"])
def test_the_objective_is_the_documented_sum(objective):
    encoder = quick(objective=objective, lambda_uncertainty=0.7, lambda_structure=3, batch_size=8)
    function, weights, batch, graph = tiny_problem(encoder)

    def encode(rows):
        return mlp(weights["mean"], rows)[0], function.variance_head(weights["variance"], rows)[0]

    (mean, log_variance), ends = encode(batch.rows[:8]), encode(batch.rows[8:])
    pairs = Graph(np.arange(8).reshape(4, 2), 8)
    task = cross_entropy(mlp(weights["head"], mean)[0], batch.targets)[0]
    phi = losses.uncertainty(log_variance)[0]
    fit = losses.likelihood(mean, log_variance, encode(batch.clean)[0])[0]
    laplacian = losses.laplacian(ends[0], pairs)[0] / 4  # for an edge of weight 1
    psi = losses.symmetric_kl(ends[1], pairs)[0] / 4
    expected = {
        "paper": task + 0.7 * phi + 3 * graph.weights.sum() * (laplacian + psi),
        "repaired": task + 3 * laplacian / 4 + 0.03 * (fit + 0.7 * phi + 3 * psi) / 4,
    }
    assert function(weights, weights, batch)[0]["objective"] == pytest.approx(expected[objective])


def test_edges_are_drawn_in_proportion_to_weight():
    graph = Graph([(0, 1), (1, 2), (2, 3)], 5, [1, 2, 7])
    batch = batch_of(np.arange(5.0)[:, None], np.full(5, -1), graph, size=10**6)
    pairs = batch.rows[batch.edges.edges, 0].astype(int)
    assert (pairs[:, 1] == pairs[:, 0] + 1).all()
    assert_allclose(np.bincount(pairs[:, 0]) / len(pairs), [0.1, 0.2, 0.7], atol=0.003)


def test_a_tenth_of_each_class_is_held_out_but_scarce_labels_are_not():
    codes = np.repeat([-1, 0, 1], [100, 30, 5])
    training, validation = hold_out(codes, np.random.default_rng(0))
    assert_array_equal(np.bincount(codes[training] + 1), [90, 27, 5])
    assert_array_equal(np.bincount(codes[validation] + 1), [10, 3, 5])
    assert_array_equal(np.intersect1d(training, validation), range(130, 135))


def test_adam_matches_the_literal_update():
    adam = Adam({"part": [np.ones(3)]}, 0.1)
    weights, first, second = np.ones(3), 0, 0
    for t, gradient in enumerate(np.random.default_rng(0).normal(size=(20, 3)), start=1):
        adam.step({"part": [gradient]})
        first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
        weights -= 0.1 * first / (1 - 0.9**t) / np.sqrt(second / (1 - 0.99**t))
    assert_allclose(adam.weights["part"][0], weights, atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("task", TASKS[:2])
def test_scikit_learns_checks(task):
    check_estimator(quick(task, learning_rate=0.04, hidden_layer_sizes=(16,)))


def test_the_same_seed_gives_the_same_model():
    a, b, c = (
        quick(random_state=seed).fit(X, Y, graph=GRAPH, labeled=SOME).encode(X)
        for seed in (3, 3, 4)
    )
    assert_array_equal(a.mean, b.mean)
    assert_array_equal(a.variances, b.variances)
    assert not np.allclose(a.mean, c.mean)


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (255, -1e6)])
def test_overall_scale_and_offset_do_not_matter(scale, offset):
    expected = quick().fit(X, Y).encode(X)
    z = quick().fit(X * scale + offset, Y).encode(X * scale + offset)
    assert_allclose(z.mean, expected.mean, atol=0.02)
    assert_allclose(z.variances, expected.variances, rtol=0.02)


@pytest.mark.parametrize("task", TASKS)
def test_the_trace_follows_the_noise_and_calibrated_regions_cover(task):
    encoder, clean, rng = trained(task), DIGITS.X_test, np.random.default_rng(1)
    tau, Z = rng.uniform(0, 2, len(clean)), encoder.transform(clean)
    noisy = shifts.gaussian_noise(clean, tau, rng)
    assert stats.spearmanr(tau, encoder.encode(noisy).trace()).statistic > 0.9
    seen = np.arange(len(clean)) % 719 < 360  # the split repeats its 719 test digits
    regions = rrl.ConfidenceRegions(encoder).calibrate(noisy[seen], Z[seen])
    for level in (1, 2):
        unseen = shifts.gaussian_noise(clean[~seen], level, rng)
        assert 0.85 < regions.contains(unseen, Z[~seen]).mean() < 0.95


@pytest.mark.parametrize("task", TASKS)
def test_the_trace_goes_on_growing_beyond_the_training_noise(task):
    rows = [shifts.gaussian_noise(X, tau, 0) for tau in (1, 4, 30, 1e4, 1e50)]
    traces = [trained(task).encode(noisy).trace() for noisy in rows]
    assert (np.diff(traces, axis=0) > 0).all()


@pytest.mark.parametrize("task", TASKS[1:])
def test_a_probe_keeps_up_with_principal_components_and_beats_them_under_noise(task):
    def accuracy(encoder):
        probe = LogisticRegression(max_iter=1000)
        probe.fit(encoder.transform(DIGITS.X_train), DIGITS.y_train)
        rows = [shifts.gaussian_noise(DIGITS.X_test, tau, 0) for tau in (0, 1)]
        return np.array([probe.score(encoder.transform(x), DIGITS.y_test) for x in rows])

    gain = accuracy(trained(task)) - accuracy(PCA(16).fit(DIGITS.X_train))
    assert gain[0] > -0.03 and gain[1] > 0


def test_the_graph_helps_when_labels_are_few():
    rows, y = DIGITS.X_train, DIGITS.y_train
    labeled = pd.Series(y).groupby(y).cumcount().to_numpy() < 5
    alone = NeuralEncoder().fit(rows[labeled], y[labeled])
    helped = NeuralEncoder().fit(rows, y, graph=Graph.from_neighbors(rows, 10), labeled=labeled)
    assert helped.score(rows, y, labeled=~labeled) > alone.score(rows, y, labeled=~labeled) + 0.03


@pytest.mark.parametrize("phi", ["logdet", "trace"])
def test_the_papers_objective_collapses_the_covariance(phi):
    options = {"phi": phi, "max_epochs": 4, "learning_rate": 0.015}
    paper, repaired = (quick(objective=o, **options).fit(X, Y) for o in ("paper", "repaired"))
    assert 0 < paper.encode(X).trace().mean() < 0.05 * repaired.encode(X).trace().mean()
    assert "likelihood" not in paper.history_


def test_group_sparsity_shrinks_whole_groups():
    groups = np.arange(16) // 4
    plain, sparse = (
        quick(lambda_sparsity=weight, feature_groups=groups, max_epochs=3).fit(X, Y).transform(X)
        for weight in (0, 5)
    )
    assert losses.sparsity(sparse, groups)[0] < 0.5 * losses.sparsity(plain, groups)[0]


def test_history_holds_every_term_from_before_training():
    encoder = quick(max_epochs=3, lambda_sparsity=0.1).fit(X, Y, graph=GRAPH, labeled=SOME)
    terms = {"task", "contrastive", "likelihood", "uncertainty", "sparsity", "laplacian"}
    assert set(encoder.history_) == terms | {"symmetric_kl", "objective", "trace"}
    assert {values.shape for values in encoder.history_.values()} == {(4,)}
    assert encoder.history_["task"][0] == pytest.approx(np.log(10), abs=0.2)
    assert encoder.history_["objective"][-1] < encoder.history_["objective"][0]


def test_early_stopping_ends_a_fit_to_random_labels_and_running_out_of_epochs_warns():
    encoder = NeuralEncoder().fit(X, np.random.default_rng(0).permutation(Y))
    assert len(encoder.history_["task"]) < 12
    with pytest.warns(ConvergenceWarning, match="max_epochs=2"):
        NeuralEncoder(max_epochs=2).fit(X, Y)


def test_the_progress_bar_is_optional(monkeypatch):
    bars = []

    def bar(n, disable, **_):
        bars.append((n, disable))
        return range(n)

    monkeypatch.setattr("rrl._neural.encoder.trange", bar)
    quick().fit(X, Y)
    quick(progress=True, max_epochs=2).fit(X, Y)
    assert bars == [(1, True), (2, False)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        *((task, {"learning_rate": 10}, "objective rose") for task in TASKS),
        ("classification", {"learning_rate": 1e30}, "contains (NaN|infinity)"),
        ("contrastive", {"learning_rate": 1e300}, "contains (NaN|infinity)"),
        ("reconstruction", {"lambda_uncertainty": 1e60}, "contains (NaN|infinity)"),
    ],
)
def test_divergence_is_an_error_that_names_the_cause(task, options, cause):
    encoder = quick(task, **options)
    with pytest.raises(ValueError, match=f"diverged.*{cause}.*learning_rate"):
        encoder.fit(X, Y)
    with pytest.raises(NotFittedError):
        encoder.transform(X)


def test_a_dead_network_is_an_error():
    encoder = quick(hidden_layer_sizes=(1, 1, 1, 1), learning_rate=0.3, max_epochs=5)
    with pytest.raises(ValueError, match="every row has the same mean"):
        encoder.fit(X, Y)


@pytest.mark.parametrize("task", TASKS)
def test_a_pickled_encoder_gives_identical_output(task):
    a, b = trained(task).encode(X), pickle.loads(pickle.dumps(trained(task))).encode(X)
    assert_array_equal(a.mean, b.mean)
    assert_array_equal(a.variances, b.variances)
    np.testing.assert_allclose(a.mean, trained(task).transform(X), atol=1e-9)


def test_a_dataframe_with_text_labels_gives_the_same_model():
    index = np.arange(200)[::-1]
    frame = pd.DataFrame(X, index, [f"pixel {j}" for j in range(64)])
    encoder = quick().set_output(transform="pandas").fit(frame, pd.Series(Y.astype(str), index))
    expected = quick().fit(X, Y)
    np.testing.assert_allclose(encoder.predict_proba(frame), expected.predict_proba(X), atol=1e-9)
    assert_array_equal(encoder.predict(frame), expected.predict(X).astype(str))
    assert_array_equal(encoder.transform(frame).index, index)
    with pytest.raises(ValueError, match="feature names"):
        encoder.encode(frame.iloc[:, ::-1])


@pytest.mark.parametrize("placeholder", [-1, 3, np.nan, None, "?"])
def test_labels_outside_the_mask_are_ignored(placeholder):
    y = [label if known else placeholder for label, known in zip(Y - 1, SOME, strict=True)]
    encoder, expected = quick().fit(X, y, labeled=SOME), quick().fit(X, Y, labeled=SOME)
    assert_array_equal(encoder.predict(X), expected.predict(X) - 1)
    assert encoder.score(X, y, labeled=SOME) == expected.score(X[SOME], Y[SOME])


def test_a_graph_pulls_linked_rows_together_whatever_the_unit_of_its_weights():
    def means(graph):
        return quick("contrastive", max_epochs=2).fit(X, graph=graph).transform(X)

    plain, linked = means(None), means(GRAPH)
    roughness = [losses.laplacian(z, GRAPH)[0] / z.var(axis=0).sum() for z in (plain, linked)]
    assert roughness[1] < 0.9 * roughness[0]
    assert_array_equal(means(Graph(GRAPH.edges, 200, GRAPH.weights * 1e300)), linked)
    assert_array_equal(means(Graph([], 200)), plain)


@pytest.mark.parametrize("task", TASKS[1:])
def test_only_classification_predicts(task):
    for name in ("predict", "predict_proba", "score", "classes_"):
        assert not hasattr(trained(task), name)


def test_it_works_inside_the_guarantees():
    data = datasets.load_split("digits", random_state=0, repeat_to=0)
    rows, y = shifts.gaussian_noise(data.X_test, 2, 0), data.y_test
    encoder = trained("classification")
    sets = rrl.PredictionSets(encoder).calibrate(rows[::2], y[::2]).predict_sets(rows[1::2])
    assert 0.84 < sets[np.arange(len(sets)), y[1::2]].mean() < 0.96
    gate = rrl.SelectiveClassifier(encoder, 0.2).calibrate(data.X_test[::2], y[::2], shifts=[2])
    accepted = gate.accept(rows[1::2])
    assert 0.2 < accepted.mean() < 0.9
    assert encoder.score(rows[1::2], y[1::2], labeled=accepted) > 0.78


def test_it_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), quick(max_epochs=3))
    search = GridSearchCV(pipeline, {"neuralencoder__n_components": [1, 16]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"neuralencoder__n_components": 16}
    pipeline, clean = search.best_estimator_, DIGITS.X_test[:719]
    noisy, Z = shifts.mixed_noise(clean, 2, 0), pipeline.transform(clean)
    regions = rrl.ConfidenceRegions(pipeline).calibrate(noisy[::2], Z[::2])
    assert 0.84 < regions.contains(noisy[1::2], Z[1::2]).mean() < 0.96


def test_score_weighs_rows_as_if_they_were_repeated():
    pipeline, counts = make_pipeline(quick()).fit(X, Y), np.arange(200) % 4
    expected = pipeline.score(X.repeat(counts, axis=0), Y.repeat(counts))
    assert pipeline.score(X, Y, sample_weight=counts) == expected != pipeline.score(X, Y)
    encoder = pipeline[0]
    assert encoder.score(X, Y, counts, labeled=SOME) == encoder.score(X, Y, counts * SOME)
    with pytest.raises(ValueError, match=r"sample_weight must have shape \(200,\), not \(5,\)"):
        encoder.score(X, Y, counts[:5])


def test_asking_scikit_learn_for_frames_changes_no_result():
    with config_context(transform_output="pandas"):
        z = quick().fit(X, Y).encode(X)
    np.testing.assert_allclose(z.variances, quick().fit(X, Y).encode(X).variances, atol=1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("task", "rows"),
    [
        ("reconstruction", np.full((20, 3), 0.1)),
        ("contrastive", X[:20, 20:21]),
        ("classification", X[:2]),
        ("classification", np.tile(X[:6], 20)),
        ("reconstruction", X[:20] > 0),
    ],
    ids=["constant", "one column", "two rows", "wide", "boolean"],
)
def test_odd_shapes_train_with_the_defaults(task, rows):
    z = NeuralEncoder(task).fit(rows, np.arange(len(rows)) % 2).encode(rows + 1)
    assert z.mean.shape == (len(rows), 16) and np.isfinite(z.logdet()).all()


def test_there_are_at_least_as_many_components_as_classes():
    assert quick().fit(X, np.arange(200) % 25).transform(X).shape == (200, 25)


def test_wild_cells_are_named():
    rows = X.copy()
    rows[7, 3] = 9999
    with pytest.warns(UserWarning, match="Row 7 holds most of the variance"):
        encoder = quick().fit(rows, Y)
    rows[9, 3] = 1e300
    with pytest.raises(ValueError, match="Row 9 of X is too far"):
        encoder.predict_proba(rows)


@pytest.mark.parametrize(
    "options",
    [
        {"task": "regression"},
        {"objective": "mine"},
        {"phi": "det"},
        {"n_components": 0},
        {"hidden_layer_sizes": 128},
        {"hidden_layer_sizes": (0,)},
        {"noise": 0},
        {"noise": 255},
        {"lambda_uncertainty": -1},
        {"lambda_structure": np.nan},
        {"lambda_sparsity": "some"},
        {"feature_groups": [0] * 64},
        {"learning_rate": 0},
        {"batch_size": 1},
        {"max_epochs": 0},
        {"patience": 0},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        quick(**options).fit(X, Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, 'use task="contrastive"'),
        ({"y": Y[:5]}, "200 rows, but y has shape"),
        ({"y": np.zeros(200)}, "one class"),
        ({"y": X[:, 20]}, "continuous"),
        ({"y": np.where(SOME, Y, np.nan)}, "labeled="),
        ({"y": Y, "labeled": np.arange(60)}, "boolean mask"),
        ({"y": Y, "graph": Graph([], 5)}, "5 nodes, but there are 200 rows"),
    ],
)
def test_bad_labels_and_graphs_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(X, **arguments)
