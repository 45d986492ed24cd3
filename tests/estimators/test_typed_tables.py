"""Tables as users have them: categories, skewed amounts, gaps that mean something, rare names."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from rrl import ReliableClassifier

KINDS = [pd.DataFrame.copy, pl.from_pandas, pa.Table.from_pandas]


def customers(n, seed):
    rng = np.random.default_rng(seed)
    plan = rng.integers(3, size=n)
    income = np.exp(rng.normal(10 + plan, 0.4))
    frame = pd.DataFrame(
        {
            "plan": np.array(["basic", "plus", "gold"])[plan],
            "income": income,
            "spend": income * rng.lognormal(-2, 0.1, n),
            "visits": pd.array(rng.poisson(40 + 30 * plan), dtype="Int32"),
            "member": rng.random(n) < 0.2 + 0.3 * plan,
        }
    )
    return frame, rng.normal(np.log(income), 0.7) > 12.5


X, Y = customers(900, 0)
NEW, TRUTH = customers(600, 1)


def pipeline(**options):
    steps = make_column_transformer(
        (OneHotEncoder(), ["plan"]),
        (make_pipeline(FunctionTransformer(np.log), StandardScaler()), ["income", "spend"]),
    )
    return make_pipeline(steps, LogisticRegression(**options))


@pytest.fixture(scope="module")
def model():
    return ReliableClassifier(estimator=pipeline(class_weight="balanced")).fit(X, Y)


def test_a_healthy_row_gets_the_estimators_own_answer_with_its_class_weights(model):
    own = pipeline(class_weight="balanced").fit(X, Y).predict_proba(NEW)
    same = np.isclose(model.predict_proba(NEW), own, rtol=0, atol=1e-12).all(axis=1)
    assert same.mean() > 0.98 and same[model.diagnose(NEW).condition == "clean"].all()
    assert model.predict(NEW.assign(spend=np.nan))[TRUTH].mean() > 0.8


@pytest.mark.usefixtures("quick")
def test_an_estimators_own_threshold_holds_in_damaged_rows_too():
    eager = FixedThresholdClassifier(pipeline(), threshold=0.05)
    model = ReliableClassifier(estimator=eager).fit(X, Y)
    for rows in (NEW, NEW.assign(spend=np.nan)):
        assert np.mean(model.predict(rows) == model.estimator_.predict(NEW)) > 0.97


@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_of_frame_is_answered_and_repaired_in_its_own_types(model, kind):
    try:
        pipeline().fit(kind(X), Y)
    except (AttributeError, TypeError):
        assert sklearn.__version__.startswith(("1.6.", "1.7."))
        pytest.skip("This scikit-learn's ColumnTransformer cannot read that kind of frame.")
    holes = NEW[:200].astype({"member": "boolean"})
    holes = holes.mask(np.eye(5, dtype=bool)[np.arange(200) % 5]).iloc[:, ::-1]
    table = kind(holes)
    fitted = ReliableClassifier(estimator=pipeline(class_weight="balanced")).fit(kind(X), Y)
    np.testing.assert_allclose(fitted.predict_proba(table), model.predict_proba(holes), atol=1e-6)
    repaired = fitted.repair(table)
    assert type(repaired) is type(table)
    if kind is not KINDS[0]:
        assert repaired.schema == table.schema
        repaired = repaired.to_pandas()
    assert repaired.notna().all(axis=None) and np.mean(repaired.plan == NEW.plan[:200]) > 0.97
    assert np.median(np.abs(repaired.spend / NEW.spend[:200] - 1)[2::5]) < 0.12


def test_an_unseen_level_is_a_gap_and_is_named(model):
    new, empty = (NEW[:20].assign(plan=level) for level in ("platinum", None))
    np.testing.assert_allclose(model.predict_proba(new), model.predict_proba(empty))
    assert model.diagnose(new).reason[0] == "Column 'plan' has the unseen level 'platinum'."


@pytest.mark.usefixtures("quick")
def test_a_rare_level_reaches_the_estimator_and_is_not_repaired():
    rare = X.assign(plan=["trial", *X.plan[1:]])
    model = ReliableClassifier(estimator=pipeline(), blend=True).fit(rare, Y)
    assert model.repair(rare).plan[0] == "trial"
    assert "unseen" in model.diagnose(NEW[:1].assign(plan="new")).reason[0]


@pytest.mark.usefixtures("quick")
def test_an_estimator_keeps_the_gaps_that_it_was_trained_with():
    rows, new = (t.assign(spend=t.spend.mask(y)) for t, y in ((X, Y), (NEW, TRUTH)))
    rows, new = (t.astype({"plan": "category"}) for t in (rows, new))
    model = ReliableClassifier(estimator=HistGradientBoostingClassifier(max_iter=20)).fit(rows, Y)
    assert model.score(new, TRUTH) > 0.99
    refusing = ReliableClassifier(estimator=pipeline()).fit(rows, Y)
    assert np.isfinite(refusing.predict_proba(new)).all()


@pytest.mark.parametrize("factor", [100, 0.01, 0])
def test_a_slip_is_undone_and_a_zero_is_filled(model, factor):
    repaired = model.repair(NEW.assign(spend=factor * NEW.spend))
    assert np.mean(np.isclose(repaired.spend, NEW.spend, rtol=1e-9 if factor else 0.3)) > 0.9


def test_a_few_zeros_in_training_do_not_make_a_zero_real():
    rows, y = customers(2000, 2)
    rows.loc[:2, "spend"] = 0
    repaired = ReliableClassifier().fit(rows, y).repair(NEW.assign(spend=0.0))
    assert np.mean(np.isclose(repaired.spend, NEW.spend, rtol=0.3)) > 0.9


def test_a_real_extreme_keeps_its_answer(model):
    rich = NEW[NEW.plan == "gold"][:1].assign(income=3 * X.income.max())
    rich = rich.assign(spend=rich.income * np.exp(-2))
    assert model.diagnose(rich).condition == "clean"


def test_a_block_of_indicators_is_one_category():
    rng = np.random.default_rng(0)
    numbers = rng.normal(rng.normal(size=(900, 3)) @ rng.normal(size=(3, 6)), 0.3)
    blocks = np.hstack([np.eye(k)[rng.integers(k, size=900)] for k in (3, 4, 5)])
    model = ReliableClassifier().fit(np.c_[numbers, blocks][:600], numbers[:600, 0] > 0)
    noisy = np.c_[rng.normal(numbers, numbers.std(axis=0)), blocks][600:]
    assert np.mean(model.diagnose(noisy).condition == "noise") > 0.7
    rows = np.c_[numbers, blocks][600:]
    rows[:, 9:12] = np.nan
    repaired = model.repair(rows)[:, 9:13]
    assert np.isin(repaired, [0, 1]).all() and (repaired.sum(axis=1) == 1).all()
    np.testing.assert_allclose(model.encode(rows).mean[:, 6:9], rows[:, 6:9])


def test_categories_are_encoded_as_indicators_and_may_stand_alone(model):
    z = model.encode(NEW.assign(plan=None))
    assert z.mean.shape == (600, 7) and np.allclose(z.mean[:, :3].sum(axis=1), 1)
    assert np.mean(np.array(["basic", "gold", "plus"])[z.mean[:, :3].argmax(1)] == NEW.plan) > 0.9
    alone = ReliableClassifier().fit(X[["plan", "member"]], X.visits > 60)
    assert alone.score(NEW[["plan", "member"]], NEW.visits > 60) > 0.9
    assert alone.encode(NEW[["plan", "member"]]).mean.shape == (600, 4)


@pytest.mark.usefixtures("quick")
def test_a_stored_model_holds_no_rare_value():
    rng = np.random.default_rng(0)
    rows = X.assign(name=[f"person {i}" for i in range(900)], level=rng.normal(size=900))
    stored = pickle.dumps(ReliableClassifier().fit(rows, np.r_[2, Y[1:]]))
    assert b"person" not in stored
    cells = np.r_[rows.income, rows.spend, rows.level]
    assert not any(cell.tobytes() in stored for cell in cells)


def test_rows_of_one_subject_are_held_out_together():
    rng = np.random.default_rng(0)
    subject = np.r_[np.arange(600) // 10, 60 + np.arange(600)]
    rows = rng.normal(rng.normal(size=(660, 30))[subject], 0.2)
    y = (rng.random(660) < 0.5)[subject]
    sure = [
        ReliableClassifier().fit(rows[:600], y[:600], groups=groups).predict_proba(rows[600:])
        for groups in (None, subject[:600])
    ]
    assert sure[1].max(axis=1).mean() < 0.65 < sure[0].max(axis=1).mean()


@pytest.mark.usefixtures("quick")
def test_a_frozen_model_that_reads_by_position_gets_its_own_order():
    rows = X[["income", "visits"]].astype(float).add_prefix("a b ")
    frozen = FrozenEstimator(LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(rows, Y))
    model = ReliableClassifier(estimator=frozen).fit(rows.iloc[:, ::-1], Y)
    assert np.mean(model.predict_proba(rows) == frozen.predict_proba(rows)) > 0.98


@pytest.mark.parametrize("blend", [False, True])
@pytest.mark.usefixtures("quick")
def test_metadata_routing_gets_no_weights_that_nobody_gave(blend):
    with sklearn.config_context(enable_metadata_routing=True):
        model = ReliableClassifier(estimator=pipeline(), blend=blend)
        model.fit(X.iloc[[0, *range(99)]], Y[[0, *range(99)]])
    assert model.score(NEW, TRUTH) > 0.8


@pytest.mark.usefixtures("quick")
def test_nulls_in_an_arrow_dictionary_are_no_labels():
    labels = pa.chunked_array([pa.array(["a", "b", None, None] * 10).dictionary_encode()])
    with pytest.raises(ValueError, match="y contains NaN or None"):
        ReliableClassifier().fit(X[:40], labels)
    model = ReliableClassifier().fit(X[:40], labels, labeled=np.arange(40) % 4 < 2)
    assert model.classes_.tolist() == ["a", "b"]
