"""The paper's encoder, with its global covariance."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from rrl import Graph, RidgeEncoder, datasets

WORLD = datasets.make_world(300, random_state=0)
X, Z = WORLD.X, WORLD.Z
STRUCTURE = {"feature_groups": WORLD.feature_groups, "group_graph": WORLD.group_graph}


def literal_mean(graph, smoothing=0.5):
    centered = X - X.mean(axis=0)
    W = np.linalg.solve(centered.T @ centered + np.eye(64), centered.T @ Z)
    M = np.kron(np.linalg.inv(np.eye(4) + smoothing * graph.laplacian().toarray()), np.eye(4))
    return (centered @ W + Z.mean(axis=0)) @ M.T


@pytest.mark.parametrize("smoothing", [0, 0.5, 3])
def test_the_mean_and_covariance_match_the_literal_formula(smoothing):
    encoder = RidgeEncoder(smoothing=smoothing, **STRUCTURE).fit(X, Z)
    mean = literal_mean(WORLD.group_graph, smoothing)
    assert_allclose(encoder.transform(X), mean)
    assert_allclose(encoder.encode(X).mean, mean)
    assert_allclose(encoder.encode(X).covariance()[7], (Z - mean).T @ (Z - mean) / 300, atol=1e-7)


def test_swapping_the_graph_moves_the_mean_and_leaves_the_fit():
    encoder, other = RidgeEncoder(**STRUCTURE).fit(X, Z), Graph([(0, 2)], 4, [2])
    swapped = encoder.encode(X, group_graph=other)
    assert_allclose(swapped.mean, literal_mean(other))
    assert_allclose(swapped.covariance(), encoder.encode(X).covariance())
    assert_allclose(encoder.transform(X), literal_mean(WORLD.group_graph))


def test_an_isolated_group_keeps_its_own_encoding():
    encoder = RidgeEncoder(feature_groups=WORLD.feature_groups, group_graph=Graph([(0, 1)], 4))
    assert_allclose(encoder.fit_transform(X, Z)[:, 8:], RidgeEncoder().fit_transform(X, Z)[:, 8:])


def test_groups_may_be_named_unequal_and_interleaved():
    encoder = RidgeEncoder(feature_groups=["a", "b", "a"], group_graph=Graph([(0, 1)], 2))
    M = [[0.75, 0.25, 0], [0.25, 0.75, 0], [0, 0, 1]]
    assert_allclose(
        encoder.fit_transform(X, Z[:, :3]), RidgeEncoder().fit_transform(X, Z[:, :3]) @ M
    )


def test_no_reference_means_principal_components():
    found = RidgeEncoder(n_components=3).fit_transform(X)
    assert_allclose(np.abs(found), np.abs(PCA(3, svd_solver="full").fit_transform(X)), atol=0.02)
    assert RidgeEncoder().fit_transform(X[:, :2]).shape == (300, 2)


def test_a_single_reference_column_stays_a_column():
    assert RidgeEncoder().fit(X, Z[:, :1]).encode(X).covariance().shape == (300, 1, 1)


@pytest.mark.parametrize("reference", [np.c_[Z[:, 0], np.full(300, 0.1)], np.zeros((300, 2))])
def test_a_constant_reference_column_gets_a_floored_variance(reference):
    z = RidgeEncoder().fit(X, reference).encode(X)
    assert 0 < z.covariance()[0, 1, 1] < 1e-6
    assert z.squared_mahalanobis(reference).max() < 30


def test_a_point_outside_a_flat_cloud_is_far_and_finite():
    rows = np.array([[0.0, 0, 0], [1, 1, 1]])
    z = RidgeEncoder().fit(rows, rows).encode(rows)
    distance = z.squared_mahalanobis(z.mean + [100, -100, 0])
    assert ((distance > 1e4) & np.isfinite(distance)).all()


def test_frames_are_read_by_position_and_pickles_agree():
    frame = pd.DataFrame(X, index=np.arange(300)[::-1]).add_prefix("x")
    encoder = pickle.loads(pickle.dumps(RidgeEncoder().fit(frame, pd.DataFrame(Z))))
    assert_allclose(encoder.encode(frame).sample(0), RidgeEncoder().fit(X, Z).encode(X).sample(0))
    assert encoder.set_output(transform="pandas").transform(frame).index.equals(frame.index)


def test_it_can_be_searched_over():
    def score(encoder, X, Z):
        return -np.mean((encoder.transform(X) - Z) ** 2)

    search = GridSearchCV(RidgeEncoder(**STRUCTURE), {"smoothing": [5, 0]}, scoring=score, cv=2)
    assert search.fit(X, Z).best_params_ == {"smoothing": 0}


KINDS = [
    {},
    {"covariance": "per_row"},
    {"covariance": "per_row", "denoise": True},
    {"covariance": "learned"},
]


@pytest.mark.parametrize(
    "labels", [WORLD.y, WORLD.y.astype(str).tolist(), pd.Series(WORLD.y, dtype="category")]
)
def test_a_pipelines_labels_pass_it_by(labels):
    pipeline = make_pipeline(RidgeEncoder(), LogisticRegression()).fit(X, labels)
    np.testing.assert_allclose(pipeline[0].transform(X), RidgeEncoder().fit_transform(X), atol=1e-9)
    assert pipeline.score(X, labels) > 0.99


@pytest.mark.parametrize("options", KINDS, ids=str)
@pytest.mark.parametrize("reference", [None, Z], ids=["components", "reference"])
def test_asking_scikit_learn_for_frames_changes_only_the_container(options, reference):
    expected = RidgeEncoder(**options).fit(X, reference).encode(X)
    with config_context(transform_output="pandas"):
        encoder = RidgeEncoder(**options).fit(X, reference)
        frame, z = encoder.transform(X), encoder.encode(X)
    assert isinstance(frame, pd.DataFrame)
    assert_array_equal(frame, expected.mean)
    assert_array_equal(z.variances, expected.variances)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("options", KINDS, ids=str)
def test_scikit_learns_checks(options):
    check_estimator(RidgeEncoder(**options))


def test_fitting_leaves_its_input_alone():
    rows, reference = X.copy(), Z.copy()
    RidgeEncoder(**STRUCTURE).fit(rows, reference).encode(rows)
    assert_array_equal(np.c_[rows, reference], np.c_[X, Z])


@pytest.mark.parametrize(
    ("options", "rows", "reference", "cause"),
    [
        ({}, X * np.nan, Z, "NaN"),
        ({}, X, Z * np.nan, "y contains NaN"),
        ({}, X, Z[:10], "inconsistent numbers of samples"),
        ({"covariance": "full"}, X, Z, "covariance must be one of"),
        ({"smoothing": -1}, X, Z, "smoothing"),
        ({"group_graph": WORLD.group_graph}, X, Z, "needs feature_groups"),
        (STRUCTURE, X, Z[:, :8], "each of 8 columns"),
        (STRUCTURE | {"group_graph": Graph([], 3)}, X, Z, "3 nodes, but there are 4 groups"),
    ],
)
def test_bad_fits_name_their_cause(options, rows, reference, cause):
    with pytest.raises(ValueError, match=cause):
        RidgeEncoder(**options).fit(rows, reference)


def test_encode_needs_a_fit_and_the_same_columns():
    with pytest.raises(NotFittedError):
        RidgeEncoder().encode(X)
    with pytest.raises(ValueError, match="64 features"):
        RidgeEncoder().fit(X, Z).encode(X[:, :5])
