import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from rrl import Graph, PaperVariant, datasets, metrics, paper_trial, shifts, sweep

WORLD = datasets.make_world(400, random_state=0)
VARIANTS = ["baseline", "UQ-only", "structure-only", "full"]


def fit(variant, world=WORLD, rows=slice(None)):
    structure = {"feature_groups": world.feature_groups, "group_graph": world.group_graph}
    model = PaperVariant(variant, **structure)
    return model.fit(world.X[rows], world.y[rows], reference=world.Z[rows])


def test_the_four_variants_are_two_predictors():
    baseline, uq, structure, full = (fit(name).predict_proba(WORLD.X) for name in VARIANTS)
    assert_array_equal(baseline, uq)
    assert_array_equal(structure, full)
    assert np.abs(baseline - full).max() > 0.01


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_has_only_its_own_parts(variant):
    model = fit(variant)
    moved = model.predict_proba(WORLD.X, group_graph=Graph([], 4)) != model.predict_proba(WORLD.X)
    assert moved.any() == (variant in ("structure-only", "full"))
    assert hasattr(model, "encode") == hasattr(model, "uncertainty") == (variant in VARIANTS[1::2])


def test_uncertainty_is_the_distance_to_the_nearest_class():
    model = fit("full")
    z = model.encode(WORLD.X)
    centers = [z.mean[WORLD.y == k].mean(axis=0) for k in range(4)]
    distances = cdist(z.mean, centers, "mahalanobis", VI=np.linalg.inv(z.covariance()[0]))
    assert_allclose(model.uncertainty(WORLD.X), distances.min(axis=1) ** 2)
    nearest, second = np.sort(distances**2).T[:2]
    assert_allclose(model.uncertainty(WORLD.X, margin=True), nearest - second)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    check_estimator(PaperVariant("UQ-only"))


def test_asking_scikit_learn_for_frames_changes_no_result():
    def run():
        return sweep(paper_trial("breast_cancer"), {"tau": [1]}, seeds=1, progress=False)

    with config_context(transform_output="pandas"):
        found = run()
    assert found.equals(run())


def test_it_cross_validates_on_text_labels_with_no_reference():
    labels = np.array(list("dcba"))[WORLD.y]
    assert cross_val_score(PaperVariant(), WORLD.X, labels, cv=2).min() > 0.97


def test_misuse_names_its_cause():
    with pytest.raises(ValueError, match="variant must be one of"):
        fit("Full")
    with pytest.raises(ValueError, match="needs feature_groups and group_graph"):
        PaperVariant("full").fit(WORLD.X, WORLD.y)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        PaperVariant().fit(WORLD.X, WORLD.y[:5])
    with pytest.raises(ValueError, match="reference must be 2-D"):
        PaperVariant().fit(WORLD.X, WORLD.y, reference=WORLD.y)
    with pytest.raises(NotFittedError):
        PaperVariant().predict(WORLD.X)
    with pytest.raises(ValueError, match="data must be one of"):
        paper_trial("cora")


@pytest.mark.parametrize("variant", ["UQ-only", "full"])
def test_the_trial_matches_a_literal_run_of_the_protocol(variant):
    world, rng = datasets.make_world(random_state=0), np.random.default_rng(5)
    model, (X, y, Z) = fit(variant, world, slice(3000)), (world.X[3000:], world.y, world.Z)
    shifted = shifts.subsample(shifts.gaussian_noise(X, 1, rng), 0.2, rng)
    expected = []
    for _ in range(4):
        swap = {"group_graph": shifts.flip_edges(world.group_graph, 0.3, rng)}
        z, correct = model.encode(shifted, **swap), model.predict(shifted, **swap) == y[3000:]
        clean, intact = model.encode(X, **swap).mean, model.encode(shifted).mean
        proba, margin = model.predict_proba(shifted, **swap), {"margin": True, **swap}
        expected.append(
            {
                **metrics.classification_scores(y[3000:], proba, model.classes_),
                "stability": metrics.stability(clean, z.mean),
                "squared_stability": metrics.stability(clean, z.mean, squared=True),
                "scale_free_stability": metrics.stability(clean, z.mean, scale_free=True),
                "robustness": metrics.robustness(intact, z.mean),
                "scale_free_robustness": metrics.robustness(intact, z.mean, scale_free=True),
                "coverage": metrics.coverage(z, Z[3000:]),
                "uncertainty_aurc": metrics.aurc(correct, -model.uncertainty(shifted, **swap)),
                "margin_aurc": metrics.aurc(correct, -model.uncertainty(shifted, **margin)),
            }
        )
    records = paper_trial(n_graphs=4)(0)(np.random.default_rng(5), tau=1, p=0.3, drop=0.2)
    (found,) = (record for record in records if record["variant"] == variant)
    for name in expected[0]:
        assert_allclose(found[name], np.mean([row[name] for row in expected]), err_msg=name)


@pytest.mark.parametrize("data", ["synthetic", "digits", "breast_cancer"])
def test_with_no_shift_nothing_moves(data):
    table = sweep(paper_trial(data), seeds=1, progress=False)
    assert (table.accuracy > 0.9).all()
    assert (table[["stability", "robustness"]] == 0).all(axis=None)
    assert table.dropna().variant.tolist() == ["UQ-only", "full"]


def test_the_trial_gives_two_classes_the_models_own_probabilities():
    data = datasets.load_split("breast_cancer", 0)
    model = PaperVariant().fit(data.X_train, data.y_train)
    expected = metrics.classification_scores(data.y_test, model.predict_proba(data.X_test), [0, 1])
    found = next(paper_trial("breast_cancer")(0)(np.random.default_rng(0)))
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
