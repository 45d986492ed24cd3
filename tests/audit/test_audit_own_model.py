"""A model of the user's gets the user's own table, and saved probabilities find their classes."""

import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from audits import audit, blobs, brief_audit, quick_model, rivaled
from numpy.testing import assert_allclose
from scipy import special
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import rrl
from rrl_audit import cli
from rrl_audit.study import assessment, methods

pytestmark = pytest.mark.usefixtures("few_trees")


def customers(n=300, seed=0):
    """The number `b` and the `plan` each tell the class, and `a` does only by its gaps."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    return pd.DataFrame(
        {
            "id": np.arange(n) + 1000 * seed,
            "a": np.where(rng.random(n) < np.where(y, 0.95, 0.05), np.nan, rng.normal(size=n)),
            "b": rng.normal(size=n) + 3.5 * y,
            "plan": np.take(["Basic", "Gold"], y ^ (rng.random(n) < 0.1)),
            "y": np.take(["stays", "leaves"], y),
        }
    )


def picking(step, columns):
    return make_pipeline(make_column_transformer((step, columns)), LogisticRegression())


def boosting(**options):
    return HistGradientBoostingClassifier(max_iter=15, **options)


OWN = {
    "gaps": picking(SimpleImputer(add_indicator=True), ["a"]),
    "position": picking(StandardScaler(), [2]),
    "dtype": picking(OneHotEncoder(), make_column_selector(dtype_exclude="number")),
    "spelling": picking(OneHotEncoder(categories=[["Basic", "Gold"]]), ["plan"]),
    "names": boosting(categorical_features=["plan"], monotonic_cst={"b": -1}),
}


@pytest.mark.parametrize(("case", "as_file"), [*((case, True) for case in OWN), ("dtype", False)])
def test_a_pipeline_scores_as_it_does_by_itself(case, as_file, tmp_path):
    table, later = customers(), customers(200, 1)
    table.to_csv(tmp_path / "table.csv", index=False)
    later.iloc[:, ::-1].to_csv(tmp_path / "later.csv", index=False)
    model = quick_model(tmp_path / "table.csv" if as_file else table, "y", id="id", model=OWN[case])
    assert np.mean(model.predict(later) == later["y"]) > 0.85
    assert_allclose(model.predict_proba(tmp_path / "later.csv"), model.predict_proba(later))
    assert_allclose(model.predict_proba(later.drop(columns="id")), model.predict_proba(later))
    assert not hasattr(OWN[case], "classes_")


def test_a_model_that_takes_no_gaps_has_no_such_curve():
    result = brief_audit(customers(), "y", model=picking(StandardScaler(), ["b"]), curves=True)
    assert result.results["accuracy"] > 0.92
    assert {case["shift"] for case in result.results["decay"]} == {"noise"}
    assert result.results["influence"][0]["column"] == "b"
    assert any("curve is left out" in note for note in result.results["notes"])


def test_a_bare_classifier_that_refuses_the_table_gets_numbers():
    later = customers(100, 1).assign(a=np.nan)
    model = quick_model(customers(), "y", model=LogisticRegression())
    assert np.mean(model.predict(later) == later["y"]) > 0.85
    assert np.isfinite(model.predict_proba(later.assign(b=np.nan))).all()
    model = quick_model(customers()[["b", "y"]], "y", model=LogisticRegression())
    assert model.predictor.fitted.feature_names_in_.tolist() == ["b"]


@pytest.mark.parametrize("case", ["bare", "picks", "fitted"])
def test_a_pipeline_on_raw_text(case):
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    words = np.array([["pay", "card", "bank"], ["rain", "sun", "wind"]])
    texts = [" ".join([*rng.choice(words[k], 2), *map(str, rng.integers(99, size=4))]) for k in y]
    own = make_pipeline(TfidfVectorizer(), LogisticRegression())
    own = picking(TfidfVectorizer(), "text") if case == "picks" else own
    own = own.fit(["pay card bank", "rain sun wind"], [0, 1]) if case == "fitted" else own
    result = audit(pd.DataFrame({"text": texts, "y": y}), "y", model=own)
    assert result.results["accuracy"] > 0.95 and "rivals" in result.results["not_applicable"]
    new = rrl.score(result, pd.DataFrame({"text": ["sun and rain", "pay by card"]}))
    assert new.rows["prediction"].tolist() == [1, 0] and "Deciding" in str(new)


class Strict(LogisticRegression):
    """Like XGBoost, it wants the labels 0, 1, 2 with none left out."""

    def fit(self, X, y):
        if set(y) != set(range(len(set(y)))):
            raise ValueError("Invalid classes inferred from unique values of y.")
        return super().fit(X, y)


def test_a_fold_may_lack_a_class():
    X, y = blobs(100, gap=6)
    labels = np.where(np.arange(100) == 0, 1, 2 * y)
    assert brief_audit(X, labels, model=Strict()).results["accuracy"] > 0.95


@pytest.mark.parametrize("wrap", [lambda model: model, FrozenEstimator])
def test_a_fitted_model_is_audited_as_it_is(wrap):
    past, table, later = customers(seed=2), customers(), customers(300, 1)
    own = picking(OneHotEncoder(), ["plan"]).fit(past[["plan", "b"]], past["y"])
    result = rivaled(table, "y", model=wrap(own), risk=0.2)
    assert_allclose(result.rows["confidence"], own.predict_proba(table).max(axis=1))
    assert result.results["gate"]["n_calibration"] == 300 and not result.results["cross_validated"]
    assert "If it trained" not in str(result)

    model = pickle.loads(pickle.dumps(result.model))
    for rows in (later, later.assign(plan="Gold")):
        estimate = rrl.score(model, rows.drop(columns="y")).results["new"]["estimated_accuracy"]
        assert estimate["low"] < own.score(rows, rows["y"]) < estimate["high"]
        assert rows is not later or abs(estimate["value"] - own.score(rows, rows["y"])) < 0.1


def test_a_model_that_trained_on_these_rows_is_pointed_out():
    X, y = blobs(200, gap=1)
    forest = RandomForestClassifier(10, random_state=0).fit(X, y)
    assert "If it trained on these rows" in str(rivaled(X, y, model=forest))


def test_a_fitted_model_may_know_a_class_with_no_rows():
    X, y = blobs(300)
    own = LogisticRegression().fit(X, np.where(X[:, 1] > 1, 2, y))
    assert_allclose(quick_model(X, y, model=own).predict_proba(X), own.predict_proba(X))


@pytest.mark.parametrize(
    "respell",
    [str.upper, "{} ".format, lambda word: word.lower() + "."],
    ids=["case", "space", "stop"],
)
def test_a_later_category_arrives_in_the_audited_spelling(respell):
    model = quick_model(customers(), "y", model=picking(OneHotEncoder(), ["plan"]))
    new = customers(seed=1)
    found = model.predict_proba(new.assign(plan=new["plan"].map(respell)))
    assert_allclose(found, model.predict_proba(new))


@pytest.mark.parametrize("word", ["?", "None", "NA", "n.a."])
def test_a_file_has_the_gaps_that_pandas_finds_in_it(word, tmp_path):
    customers().replace({"plan": {"Gold": word}}).to_csv(path := tmp_path / "a.csv", index=False)
    table = pd.read_csv(path)
    fitted = picking(OneHotEncoder(), ["plan"]).fit(table[["b", "plan"]], table["y"])
    model = quick_model(path, "y", model=fitted)
    assert (model.predict(path) == fitted.predict(table)).all()


def test_a_category_called_none_reaches_the_model_alike_from_any_table(tmp_path):
    table = customers().replace({"plan": {"Gold": "None"}})
    table.to_csv(path := tmp_path / "a.csv", index=False)
    fitted = picking(OneHotEncoder(handle_unknown="ignore"), ["plan"])
    fitted.fit(table[["b", "plan"]], table["y"])
    for audited in (table, path):
        model = quick_model(audited, "y", model=fitted, not_missing="None")
        for later in (table, path, table.astype({"plan": "category"})):
            assert (model.predict(later) == fitted.predict(table)).all()


def test_an_ordered_category_keeps_its_codes_in_any_later_rows():
    table = customers().astype({"plan": pd.CategoricalDtype(["Gold", "Basic"], ordered=True)})
    codes = FunctionTransformer(lambda X: X["plan"].cat.codes.to_frame())
    new = customers(seed=1).assign(plan="BASIC")
    model = quick_model(table, "y", model=picking(codes, ["plan"]), new=new)
    assert set(model.predict(new[:1])) == {"stays"}
    assert set(model.predict(new.assign(plan="Gold"))) == {"leaves"}


@pytest.mark.parametrize("name", ["b", "plan"])
def test_a_repair_fills_an_absent_or_empty_column_for_a_model_that_takes_no_gaps(name):
    steps = make_column_transformer((OneHotEncoder(), ["plan"]), (StandardScaler(), ["b"]))
    model = quick_model(customers(600), "y", model=make_pipeline(steps, LogisticRegression()))
    new = customers(seed=1)
    for rows in (new.drop(columns=name), new.assign(**{name: np.nan})):
        found = rrl.score(model, rows, repair=True).results["new"]
        assert found["repaired"] and found["accuracy"] > 0.85


def test_a_stuck_category_is_filled_in_for_a_model_that_takes_no_gaps():
    model = quick_model(customers(600), "y", model=picking(OneHotEncoder(), ["plan"]))
    found = rrl.score(model, customers(seed=1).assign(plan="Gold"), repair=True).results["new"]
    assert found["repaired"] and [fault["column"] for fault in found["faults"]] == ["plan"]


def test_a_class_that_a_fitted_model_lacks_is_pointed_out():
    X, y = blobs(200)
    warnings = brief_audit(X, y + 1, model=LogisticRegression().fit(X, y)).results["warnings"]
    assert "can never answer '2'" in " ".join(warnings)


def test_shuffled_probabilities_void_the_certificate():
    X, y = blobs(1200)
    table = pd.DataFrame(X).assign(p_1=special.expit(3 * X[:, 0] - 4.5), y=y)
    model = quick_model(table[:800], "y", proba="p_1")
    new = table[800:].drop(columns="y")
    assert rrl.score(model, new).results["new"]["status"] in ("ok", "moved")
    shuffled = new.assign(p_1=np.random.default_rng(0).permutation(new["p_1"]))
    found = rrl.score(model, shuffled).results["new"]
    assert found["status"] in ("worse", "broken") and found["guarantee"] == "void"


def test_a_model_that_fails_gives_its_own_reason():
    with pytest.raises(ValueError, match="Your model failed on the columns 'id', .*column"):
        audit(customers(), "y", model=picking(StandardScaler(), ["age"]))


def sharp(k, n=240):
    """Class numbers, and probabilities whose highest is always theirs."""
    y = np.arange(n) % k
    return y, special.softmax(5 * np.eye(k)[y] + np.random.default_rng(0).random((n, k)), axis=1)


def saved(labels, proba):
    result = brief_audit(pd.DataFrame({"y": labels}), "y", proba=proba)
    return result.results["accuracy"], result.model


def test_probabilities_in_the_order_of_text_labels():
    y, proba = sharp(12)
    labels = y.astype(str)
    assert saved(labels, proba[:, np.unique(labels).astype(int)])[0] == 1
    assert saved(labels, proba)[0] == 1


def test_probabilities_with_titles():
    y, proba = sharp(3)
    labels = np.take(["low", "medium", "high"], y)
    assert saved(labels, pd.DataFrame(proba, columns=["pLow", "pMedium", "pHigh"]))[0] == 1
    assert saved(y, pd.DataFrame(proba)[[2, 0, 1]])[0] == 1
    assert saved(y - 1, pd.DataFrame(proba[:, ::-1], columns=["p_1", "p_0", "p_-1"]))[0] == 1
    assert saved(y, pd.DataFrame(proba).sample(frac=1, random_state=0))[0] == 1


def test_a_far_better_pairing_is_pointed_out():
    y, proba = sharp(3)
    table = pd.DataFrame({"y": np.take(["low", "medium", "high"], y)})
    assert "accuracy is 0%, and 100% if" in str(brief_audit(table, "y", proba=proba))


def test_the_probability_of_the_predicted_class_is_pointed_out():
    X, y = blobs(200)
    top = special.expit(np.abs(3 * X[:, 0] - 4.5))
    assert "never under 0.5" in str(brief_audit(pd.DataFrame({"y": y}), "y", proba=top))


def test_a_doubtful_pairing_is_pointed_out():
    y, proba = sharp(3)
    table = pd.DataFrame({"y": np.take(["a", "b", "c"], y)})[y != 1]
    guessed = brief_audit(table, "y", proba=proba[y != 1])
    assert guessed.results["accuracy"] == 1 and "pairing is a guess" in str(guessed)
    assert "The model also knows 1, which no row has." in guessed.results["notes"]
    assert "worse than chance" in str(brief_audit(table, "y", proba=proba[y != 1, 0]))


def test_probabilities_as_they_are_really_saved():
    y, proba = sharp(10)
    assert saved(y, proba.round(2))[0] == 1
    accuracy, model = saved(y[y != 4], proba[y != 4])
    assert accuracy == 1 and sorted(model.classes_) == list(range(10))
    y, _ = sharp(3)
    assert saved(y, np.eye(3)[y % 2] * 1.0000001)[0] == pytest.approx(2 / 3)


def test_a_pickle_leads_from_audit_to_score_and_watch(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    past, later = customers(seed=2), customers(seed=1)
    own = boosting()
    own.fit(past[["plan", "b", "a"]].astype({"plan": "category"}), past["y"])
    joblib.dump(own, "mine.joblib")
    customers().to_csv("a.csv", index=False)
    later.to_csv("b.csv", index=False)
    mine = ["--model", "mine.joblib"]
    monkeypatch.setattr(assessment, "choose", lambda problem: methods.choose(problem)[:1])
    assert cli.main(["audit", "a.csv", "--label", "y", "--id", "id", "--risk", "0.1", *mine]) == 0
    for command in ("score", "watch"):
        arguments = [command, "rrl-audit/model.rrl", "b.csv"]
        assert cli.main(arguments) == 1 and "mine.joblib" in capsys.readouterr().err
        assert cli.main([*arguments, *mine]) == 0
        rows = pd.read_csv(f"rrl-{command}/rows.csv")
        expected = own.predict_proba(later[["plan", "b", "a"]])
        assert_allclose(rows[["probability_leaves", "probability_stays"]], expected, atol=1e-5)
    assert not json.loads((tmp_path / "rrl-audit/results.json").read_bytes())["cross_validated"]


def test_another_file_is_refused_before_it_is_opened(tmp_path, monkeypatch):
    X, y = blobs(100)
    joblib.dump(LogisticRegression().fit(*blobs(100, 1)), mine := tmp_path / "mine.joblib")
    rrl.save(quick_model(X, y, model=mine), saved := tmp_path / "model.rrl")
    assert rrl.score(saved, X, y, model=mine).results["new"]["accuracy"] > 0.85
    joblib.dump(LogisticRegression().fit(*blobs(100, 2)), mine)
    monkeypatch.setattr(joblib, "load", lambda *_: pytest.fail("It was opened."))
    with pytest.raises(ValueError, match="not the file that was audited"):
        rrl.score(saved, X, model=mine)
    with pytest.raises(ValueError, match="needs none"):
        rrl.score(quick_model(X, y, model="logistic"), X, model=mine)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a,b", "as a pickle"),
        (pickle.dumps({}), "not a dict"),
        (pickle.dumps(boosting()), "fitted"),
    ],
    ids=["text", "dict", "unfitted"],
)
def test_a_file_that_holds_no_fitted_model_says_so(tmp_path, content, cause):
    (tmp_path / "mine.pkl").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        audit(*blobs(40), model=tmp_path / "mine.pkl")


def test_lightgbm_gets_its_categories_and_its_names_from_a_file(tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    past, table = (customers(seed=k).rename(columns={"b": "net sum"}) for k in (2, 0))
    typed = past[["plan", "net sum"]].astype({"plan": "category"})
    own = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(typed, past["y"])
    table.to_csv(path := tmp_path / "a.csv", index=False)
    expected = own.predict_proba(table[["plan", "net sum"]].astype({"plan": "category"}))
    assert_allclose(quick_model(path, "y", model=own).predict_proba(path), expected)
