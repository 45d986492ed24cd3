import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mapie.classification import SplitConformalClassifier
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import rrl
from rrl import ConfidenceRegions, PredictionSets


class Echo:
    """A model whose rows are its probabilities."""

    def __init__(self, classes):
        self.classes_ = np.array(classes)

    def predict_proba(self, X):
        return np.asarray(X)


@pytest.fixture(scope="module")
def world():
    return rrl.datasets.make_world(3000, separation=2.5, random_state=0)


def test_sets_equal_mapies(world):
    X, y = np.split(world.X, 3), np.split(world.y, 3)
    model = LogisticRegression().fit(X[0], y[0])
    oracle = SplitConformalClassifier(model, confidence_level=0.9, conformity_score="lac")
    expected = oracle.conformalize(X[1], y[1]).predict_set(X[2])[1][:, :, 0]
    sets = PredictionSets(model).calibrate(X[1], y[1])
    assert (sets.predict_sets(X[2]) != expected).mean() < 0.001  # MAPIE can round one rank up
    loaded = pickle.loads(pickle.dumps(sets))
    np.testing.assert_array_equal(loaded.predict_sets(X[2]), sets.predict_sets(X[2]))


@settings(max_examples=8)
@given(st.integers(20, 60), st.integers(5, 95))
def test_every_row_left_out_in_turn_is_covered_at_the_promised_rate(n, percent):
    p = np.random.default_rng(n).random(n)
    X, covered = np.column_stack([p, 1 - p]), 0
    for i in range(n):
        sets = PredictionSets(Echo([0, 1]), percent / 100)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("warnings.warn", lambda *args, **kwargs: None)
            sets.calibrate(np.delete(X, i, axis=0), np.zeros(n - 1, dtype=int))
        covered += sets.predict_sets(X[[i]])[0, 0]
    assert covered == -(-n * percent // 100)


def test_99_rows_at_55_percent_use_the_55th_score():
    p = np.arange(1, 100) / 100
    sets = PredictionSets(Echo([0, 1]), 0.55).calibrate(np.column_stack([p, 1 - p]), [0] * 99)
    assert sets.threshold_ == np.sort(p)[::-1][54]


def test_too_few_rows_give_every_label_and_say_how_many_are_needed():
    with pytest.warns(UserWarning, match="needs 9 rows"):
        sets = PredictionSets(Echo([0, 1])).calibrate([[1, 0]] * 5, [0] * 5)
    assert sets.predict_sets([[1, 0]]).all()


@pytest.mark.parametrize("classes", [[0, 1, 2], [-1, 1, 7], ["a", "b", "c"]])
def test_one_hot_probabilities_and_a_class_missing_from_calibration(classes):
    index = np.random.default_rng(0).permutation(20)
    X = pd.DataFrame(np.eye(3)[[0, 2] * 10], index)
    sets = PredictionSets(Echo(classes)).calibrate(X, pd.Series(classes[::2] * 10, index))
    assert sets.predict_sets([[1, 0, 0]]).tolist() == [[True, False, False]]


def test_float16_probabilities_are_accepted():
    X = np.full((30, 3), 1 / 3, dtype=np.float16)
    assert PredictionSets(Echo([0, 1, 2])).calibrate(X, [0, 1, 2] * 10).predict_sets(X).all()


def test_a_rare_class_is_missed_overall_and_covered_per_class():
    rng = np.random.default_rng(0)
    y = (rng.random(60_000) < 0.01).astype(int)
    X = rng.normal(size=(60_000, 1)) + y[:, None]
    model, X, y = LogisticRegression().fit(X[:20_000], y[:20_000]), X[20_000:], y[20_000:]
    with pytest.warns(UserWarning, match="per_class=True"):
        overall = PredictionSets(model).calibrate(X[::2], y[::2])
    per_class = PredictionSets(model, per_class=True).calibrate(X[::2], y[::2])
    rare = X[1::2][y[1::2] == 1]
    assert overall.predict_sets(rare)[:, 1].mean() < 0.1
    assert per_class.predict_sets(rare)[:, 1].mean() > 0.84


def test_a_model_with_scores_only(world):
    X, y = np.split(world.X, 3), np.split(world.y, 3)
    sets = PredictionSets(LinearSVC().fit(X[0], y[0])).calibrate(X[1], y[1]).predict_sets(X[2])
    assert sets[range(1000), y[2]].mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(
    "encoder", [PCA(16), make_pipeline(StandardScaler(), rrl.RidgeEncoder("per_row"))]
)
def test_regions_cover_the_clean_encoding(world, encoder):
    Z = encoder.fit(world.X[:1000]).transform(world.X[1000:])
    X = rrl.shifts.mixed_noise(world.X[1000:], 2, 0)
    regions = ConfidenceRegions(encoder).calibrate(X[::2], Z[::2])
    assert regions.contains(X[1::2], Z[1::2]).mean() == pytest.approx(0.9, abs=0.04)
    with pytest.warns(UserWarning, match="radius is 0"):
        regions.calibrate(world.X[1000:], Z)
    with pytest.warns(UserWarning, match="needs 9 rows"):
        assert regions.calibrate(X[:5], Z[:5]).contains(X, Z + 1e6).all()


def test_bad_use_names_its_cause():
    with pytest.raises(RuntimeError, match="calibrate"):
        PredictionSets(Echo([0, 1])).predict_sets([[1, 0]])
    with pytest.raises(ValueError, match="coverage"):
        PredictionSets(Echo([0, 1]), 90).calibrate([[1, 0]], [0])
    with pytest.raises(ValueError, match="No calibration label"):
        PredictionSets(Echo([0, 1])).calibrate([[1, 0]], ["0"])
    with pytest.raises(ValueError, match="Mismatched shapes"):
        ConfidenceRegions(PCA(1).fit(np.eye(3))).calibrate(np.eye(3), np.eye(3))
