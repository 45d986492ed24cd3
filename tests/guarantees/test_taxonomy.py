import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from rrl import SelectiveClassifier, Taxonomy, metrics
from rrl._guarantees.backoff import candidate_answers
from rrl._guarantees.scores import read_scores

PARENTS = {"cat": "pet", "dog": "pet", "pet": "mammal", "fox": "mammal", "hen": "bird"}
TREE = Taxonomy(PARENTS | {"mammal": "animal", "bird": "animal", "wolf": "mammal"})


class Echo:
    """A model whose rows are its probabilities."""

    classes_ = np.array(["cat", "dog", "fox", "hen"])

    def predict_proba(self, X):
        return np.asarray(X)


def draw(n, rng):
    """Calibrated probabilities, which tell a cat from a dog less well than either from the rest."""
    shared = rng.normal(0, 3, (n, 3))[:, [0, 0, 1, 2]]
    proba = special.softmax(shared + rng.normal(0, 1, (n, 4)), axis=1)
    return proba, Echo.classes_[(proba.cumsum(axis=1) < rng.random((n, 1))).sum(axis=1)]


def is_wrong(answers, labels):
    paths = [[None, label, *TREE.ancestors(label)] for label in labels]
    return np.array([answer not in path for answer, path in zip(answers, paths, strict=True)])


@settings(max_examples=20)
@given(st.integers(0, 999), st.floats(0.05, 0.99))
def test_answers_and_their_errors_equal_a_literal_climb(seed, threshold):
    proba, y = draw(20, np.random.default_rng(seed))
    truth = np.where(np.arange(20) < 3, -1, np.searchsorted(Echo.classes_, y))
    below = {name: [k] for k, name in enumerate(Echo.classes_)}
    below |= {"pet": [0, 1], "mammal": [0, 1, 2], "bird": [3]}
    expected = []
    for row in proba:
        top = Echo.classes_[row.argmax()]
        path = [top, *TREE.ancestors(top)][:-1]
        expected.append(next((node for node in path if row[below[node]].sum() >= threshold), None))
    ladder = candidate_answers(read_scores(Echo(), proba, None), TREE)
    cut = special.logit(threshold)
    assert ladder.answers(np.full(20, cut)).tolist() == expected
    answered, wrong, _ = ladder.outcomes(truth, np.zeros(20))
    assert (answered >= cut).tolist() == [answer is not None for answer in expected]
    assert ((wrong >= cut) == np.where(truth < 0, answered >= cut, is_wrong(expected, y))).all()


@pytest.mark.filterwarnings("ignore:The risk holds overall")
def test_backing_off_answers_more_at_the_same_risk():
    rng, shares, failures = np.random.default_rng(0), [], np.zeros(2)
    new, truth = draw(4000, rng)
    for _ in range(8):
        X, y = draw(1500, rng)
        gate = SelectiveClassifier(Echo(), taxonomy=TREE, random_state=rng).calibrate(X, y)
        answers, accepted = gate.answer(new), gate.accept(new)
        assert (answers == Echo.classes_[new.argmax(axis=1)])[accepted].all()
        answered, wrong = np.not_equal(answers, None), is_wrong(answers, truth)
        failures += [wrong[rows].sum() > 0.05 * rows.sum() for rows in (answered, accepted)]
        shares.append(
            [answered.mean(), SelectiveClassifier(Echo()).calibrate(X, y).accept(new).mean()]
        )
    assert failures.max() <= stats.binom.ppf(0.99, 8, 0.1)
    assert np.divide(*np.mean(shares, axis=0)) > 1.5
    assert {"cat", "pet", "mammal", None} <= set(answers) and "animal" not in set(answers)


def test_classes_that_cannot_be_told_apart_still_get_their_category():
    X, y = np.tile([0.5, 0.49, 0.005, 0.005], (400, 1)), ["cat", "dog"] * 200
    gate = SelectiveClassifier(Echo(), taxonomy=TREE).calibrate(X, y)
    assert gate.certified_ and set(gate.answer(X)) == {"pet"} and not gate.accept(X).any()


def test_a_taxonomy_works_with_groups_shifts_and_per_class():
    (X, y), sites = draw(6000, np.random.default_rng(0)), np.arange(6000) % 2
    gate = SelectiveClassifier(Echo(), 0.1, per_class=True, taxonomy=TREE)
    answers = gate.calibrate(X, y, [lambda X, rng: X], groups=sites).answer(X, groups=sites)
    answered = np.not_equal(answers, None)
    rates = pd.Series(is_wrong(answers, y)[answered]).groupby([y[answered], sites[answered]]).mean()
    assert answered.mean() > 0.4 and len(rates) == 8 and rates.max() < 0.1


def test_numbers_and_text_keep_their_types():
    model, tree = Echo(), Taxonomy(dict(zip(np.arange(4), np.array(list("aabb")), strict=True)))
    model.classes_ = np.arange(4)
    X = np.tile([[0.97, 0.01, 0.01, 0.01], [0.01, 0.01, 0.5, 0.48]], (300, 1))
    gate = SelectiveClassifier(model, taxonomy=tree).calibrate(X, [0, 2, 0, 3] * 150)
    assert repr(gate.answer(X[:2]).tolist()) == "[0, 'b']"


def test_a_dict_a_series_and_pairs_give_one_tree():
    expected = Taxonomy(PARENTS).parents
    assert Taxonomy(pd.Series(PARENTS | {"bird": np.nan})).parents == expected
    assert Taxonomy(np.array([*PARENTS.items()] * 2)).parents == expected
    assert len(Taxonomy({k: k + 1 for k in range(5000)}).ancestors(0)) == 5000


@pytest.mark.parametrize(
    ("parents", "cause"),
    [
        ({"a": "b", "b": "c", "c": "a", "d": "a"}, "cycle: 'a' → 'b' → 'c' → 'a'"),
        ({"a": "a"}, "cycle"),
        ([("a", "b"), ("a", "c")], "'a' has two parents, 'b' and 'c'"),
        (pd.Series(["b", "c"], ["a", "a"]), "two parents"),
        ({"pet": ["cat", "dog"]}, "one parent"),
        (["ab", "cd"], "pairs"),
        ({None: "a"}, "no name"),
    ],
)
def test_a_bad_tree_names_its_fault(parents, cause):
    with pytest.raises(ValueError, match=cause):
        Taxonomy(parents)


@pytest.mark.parametrize(
    ("tree", "error", "cause"),
    [
        (Taxonomy({"cat": "pet", "dog": "pet", "hen": None}), ValueError, "'fox' is missing"),
        (Taxonomy(PARENTS | {"pug": "dog"}), ValueError, "'dog' has children"),
        (PARENTS, TypeError, "must be an rrl.Taxonomy"),
    ],
)
def test_a_tree_that_does_not_fit_the_model_is_an_error(tree, error, cause):
    with pytest.raises(error, match=cause):
        SelectiveClassifier(Echo(), taxonomy=tree).calibrate(*draw(9, np.random.default_rng(0)))


def test_mistake_distance_by_hand():
    levels = {"cat": 0, "pet": 0, None: 0, "dog": 1, "fox": 2, "hen": 3, "bird": 3}
    for tree in (TREE, Taxonomy(PARENTS)):
        assert {a: metrics.mistake_distance(["cat"], [a], tree) for a in levels} == levels
    assert metrics.mistake_distance(["cat"] * 7, list(levels), TREE) == 9 / 4
    with pytest.raises(ValueError, match="'cow' is missing"):
        metrics.mistake_distance(["cat"], ["cow"], TREE)
