"""What an audit concludes."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from audits import audit, blobs, brief_audit, planted, quick_model, rivaled
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC, LinearSVC

import rrl
from rrl_audit.model import decisions
from rrl_audit.model.groups import Grouping
from rrl_audit.reading.features import Features
from rrl_audit.reading.memory import from_memory
from rrl_audit.reading.table import Reading
from rrl_audit.study.feature_groups import feature_groups
from rrl_audit.study.labeled_rows import suspects

pytestmark = pytest.mark.usefixtures("few_trees")


def retold(**changes):
    """The planted audit, as if it had found something else."""
    result = copy.copy(planted()[2])
    result.results = result.results | changes
    return result


def test_the_figures_follow_from_the_rows():
    result = planted()[2]
    found, rows = result.results, result.rows.query("source == 'file' and label.notna()")
    assert (found["format_version"], found["n_rows"], found["n_labeled"]) == (1, 600, 599)
    right = rows["label"] == rows["prediction"]
    assert_allclose(found["accuracy"], right.mean(), 1e-5)
    assert_allclose(found["auroc"], roc_auc_score(rows["label"], rows["probability_yes"]), 1e-5)
    precision = average_precision_score(rows["label"] == "no", rows["probability_no"])
    assert_allclose(found["methods"][0]["average_precision"], precision, 1e-5)
    assert_allclose(rows[["probability_no", "probability_yes"]].max(axis=1), rows["confidence"])
    recall = recall_score(rows["label"], rows["prediction"], average=None)
    assert_allclose([part["accuracy"] for part in found["classes"]], recall, 1e-5)
    sets = zip(rows["label"], rows["prediction_set"].map(json.loads), strict=True)
    coverage = np.mean([label in members for label, members in sets])
    assert_allclose(found["held_out"]["set_coverage"], coverage, 1e-5)
    error = 1 - right[rows["decision"] == "accept"].mean()
    assert_allclose(found["held_out"]["accepted_error"], error, 1e-5)
    assert coverage > 0.88 and error < 0.05 and (rows["runner_up"] != rows["prediction"]).all()
    assert_array_equal(rows["reason"] != "", rows["decision"] == "abstain")
    assert rows["reason"].str.contains(r"Torn between '(?:no|yes)' \(\d+%\) and").any()


def test_planted_faults_are_found():
    train, new, result = planted()
    found, rows = result.results, result.rows
    assert rows["suspect_label"][0] and not rows["suspect_label"][1]
    assert rows["novelty_p"][1] < 0.01 < rows["novelty_p"][0]
    assert found["influence"][0]["column"] == "p"
    assert "Weakest group: In “site”, “b”" in str(result)
    assert rows["group_site"].tolist() == [*train["site"], *new["site"]]
    decay = pd.DataFrame(found["decay"]).query("method == 'ReliableClassifier'")
    for _, curve in decay.groupby("shift")["accuracy"]:
        assert abs(curve.iloc[0] - found["accuracy"]) < 1e-5
        assert curve.iloc[-1] < curve.iloc[0] - 0.1


def test_new_and_unlabelled_rows_come_from_the_model_and_gate_that_are_returned():
    train, new, result = planted()
    model, gate = pickle.loads(pickle.dumps((result.model, result.gate)))
    rows, given = result.rows.iloc[[2, *range(600, 700)]], pd.concat([train[2:3], new])
    assert_array_equal(rows["prediction"], model.predict(given.iloc[:, ::-1]))
    assert_allclose(rows["confidence"], model.predict_proba(given).max(axis=1))
    assert_array_equal(rows["decision"] == "accept", gate.accept(given))
    assert (np.diff(rows["novelty_p"].to_numpy()[model.novelty(given).argsort()]) <= 0).all()
    assert set(rows["guarantee"]) == {"certified"} and result.rows["guarantee"][0] == "estimate"
    assert f"threshold is a confidence of {gate.threshold_:.4g}" in str(result)


def test_gaps_reach_the_classifier():
    train, _, result = planted()
    empty = pd.DataFrame(np.nan, [0], train.columns)
    assert_allclose(result.model.predict_proba(empty), 0.5, atol=0.02)
    assert result.model.diagnose(train[10:11]).cells[0, 3] == 1


def test_one_wild_cell_is_noted_and_does_not_set_the_size_of_the_noise():
    X, y = blobs(200, gap=6)
    X[0, 0] = 1e6
    results = brief_audit(X, y, curves=True).results
    assert results["notes"].count("'X[0]': training read extreme cells as missing.") == 1
    decay = pd.DataFrame(results["decay"])
    assert decay.query("shift == 'noise' and amount == 0.5")["accuracy"].item() > 0.85


def test_labels_that_cannot_be_learned_score_chance_even_with_duplicates():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(80, 30)), (4, 1)), np.tile(np.arange(80) % 2, 4)
    result = rivaled(X, y)
    assert max(method["accuracy"] for method in result.results["methods"]) < 0.68
    assert set(result.rows["decision"]) == {"abstain"} and "Nothing is certified" in str(result)


def test_split_by_exposes_a_model_that_only_knows_the_customer():
    rng, customer = np.random.default_rng(0), np.arange(200) // 5
    X, y = rng.normal(size=(40, 30))[customer] + 0.1 * rng.normal(size=(200, 30)), customer % 2
    assert rrl.ReliableClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    found = brief_audit(X, y, split_by=customer).results
    assert found["accuracy"] < 0.75 and len(found["batches"]) == 40


def test_a_rows_set_is_calibrated_on_the_other_folds():
    """In the second half, 30 rows get little probability for their class."""
    y = np.arange(200) % 2
    for_truth = np.repeat([0.9, 0.2], [170, 30])
    table = pd.DataFrame({"y": y, "half": np.arange(200) // 100, "x": np.arange(200.0) % 13})
    table["p"] = np.where(y, for_truth, 1 - for_truth) + np.linspace(0, 1e-3, 200)
    first, second = brief_audit(table, "y", proba="p", split_by="half").results["batches"]
    assert first["set_coverage"] == 1 and second["set_coverage"] == 0.7


def test_a_rare_class_that_is_always_wrong_is_called_out():
    y = np.where(np.arange(900) % 90, "fine", "fraud")
    result = brief_audit(pd.DataFrame({"y": y}), "y", proba=np.linspace(0.001, 0.02, 900))
    assert "merely picks the majority class" in str(result)
    assert "--catch fraud --risk" in str(result)
    assert "'fraud' (100.0% of 10). The risk" in result.results["warnings"][0]
    barely = [{"name": "a", "error": 3 / 58, "n_checked": 58}]
    assert decisions.over_risk(barely, 0.05) == []


def test_suspects_are_fair_to_a_rare_class():
    rng = np.random.default_rng(0)
    y = (rng.random(5000) < 0.1).astype(int)
    rare = special.expit(rng.normal(y, 1) - 0.5 + special.logit(0.1))  # the true probability
    y[:20], rare[:10], rare[10:20] = np.repeat([0, 1], 10), 0.97, 0.003
    found = suspects(np.c_[1 - rare, rare], y)
    assert found[:20].all() and found[20:][y[20:] == 1].mean() < 0.05


def test_a_graph_that_helps_and_its_odd_edges():
    (X, y), rng = blobs(200, gap=2), np.random.default_rng(0)
    alike = 2 * rng.integers(0, 100, (800, 2)) + rng.integers(0, 2, (800, 1))
    unlike = 2 * rng.integers(0, 100, (30, 2)) + [0, 1]
    ids = np.array([f"n{i}" for i in range(200)])
    edges = pd.DataFrame(ids[np.r_[alike, unlike]], columns=["source", "target"])
    result = brief_audit(X, y, edges=edges, id=ids, risk=0.2)
    assert "It helps" in str(result) and result.results["gate"]["guarantee"] == "estimate"
    least = pd.DataFrame(result.results["graph"]["least_trusted"])
    ends = least[["source", "target"]].map(lambda name: int(name[1:]) % 2)
    assert (ends["source"] != ends["target"]).mean() > 0.5
    assert "Least trusted edges" in result._repr_html_()
    assert "see --edges" in str(rrl.score(result.model, X))
    assert rrl.score(result.model, X, y, edges=edges, id=ids).results["new"]["accuracy"] > 0.93


def test_losing_is_said_first():
    methods = copy.deepcopy(planted()[2].results["methods"])
    methods[2] |= {"accuracy": 0.999, "p_value": 0.001, "ece": 0}
    said = str(retold(methods=methods))
    assert said.startswith("A better model: Boosting wins") and "--model boosting" in said
    assert said.count("worse than boosting") == 2


def test_boosting_can_have_the_gate(tmp_path):
    X = np.random.default_rng(0).normal(size=(700, 3))
    y = (np.floor(2 * X[:, 0]) % 2).astype(int)
    result = rivaled(X[:600], y[:600], new=X[600:], model="boosting", risk=0.1, out=tmp_path)
    boosting, ours, logistic, _ = result.results["methods"]
    assert boosting["method"] == "boosting" and boosting["accuracy"] > logistic["accuracy"] + 0.2
    assert result.gate.accept(X[600:]).mean() > 0.8 and ours["method"] == "ReliableClassifier"
    assert "do not apply to boosting: novel rows" in str(result)
    assert_allclose(
        rrl.load(tmp_path / "model.rrl").predict_proba(X), result.model.predict_proba(X)
    )


def test_the_users_own_classifier(table):
    steps = make_column_transformer(
        (SimpleImputer(), ["length"]), (OneHotEncoder(handle_unknown="ignore"), ["town"])
    )
    own = make_pipeline(steps, LogisticRegression(class_weight={"café": 1, "thé": 2}))
    result = brief_audit(table, "kind", model=own)
    assert result.results["methods"][0]["method"] == "your Pipeline"
    assert result.results["accuracy"] > 0.85 and not hasattr(own, "classes_")
    scores_only = quick_model(table[["length", "kind"]], "kind", model=LinearSVC())
    assert np.mean(scores_only.predict(table) == table["kind"]) > 0.85


@pytest.mark.parametrize(
    "columns", [["p_yes"], ["score"], ["P(no)"], ["p_yes", "P(no)"], ["rest", "score"]]
)
def test_saved_probabilities_find_their_classes(columns):
    X, y = blobs(300)
    yes = special.expit(3 * X[:, 0] - 4.5).round(3)
    frame = pd.DataFrame({"p_yes": yes, "score": yes, "P(no)": 1 - yes, "rest": 1 - yes})[columns]
    result = brief_audit(
        frame.assign(y=np.array(["no", "yes"])[y]), "y", proba=columns, curves=True
    )
    assert_allclose(result.rows["probability_yes"], yes)
    assert result.results["gate"]["n_calibration"] == 300 and result.gate.certified_
    assert "influence" in result.results["not_applicable"] and not result.results["decay"]


@pytest.mark.parametrize(
    ("classes", "name"),
    [((0, 1), None), ((1, 2), None), ((-1, 1), "p_1"), (("<=50K", ">50K"), "p_>50K")],
)
def test_one_column_of_probabilities_is_not_taken_for_the_other_class(classes, name):
    X, y = blobs(100)
    second, labels = special.expit(3 * X[:, 0] - 4.5), np.array(classes)[y]
    fitted = quick_model(X, labels, proba=pd.Series(second, name=name))
    assert fitted.predictor.places == [1]
    assert quick_model(np.c_[second, X], labels, proba=1).predictor.places == [1]


def test_a_table_of_probabilities_is_paired_by_its_names():
    X, y = blobs(100)
    proba = pd.DataFrame({"yes": 0.1 + 0.8 * y, "no": 0.9 - 0.8 * y})
    assert quick_model(X, np.array(["no", "yes"])[y], proba=proba).predictor.places == [1, 0]


def test_the_users_scores_are_read_as_the_gate_reads_them():
    X, y = blobs(1500)
    large = quick_model(1000 * (X - [1.5, 0, 0, 0]), y, model=SGDClassifier(random_state=0))
    assert large.gate.accept(1000 * (X - [1.5, 0, 0, 0])).mean() > 0.3
    with pytest.raises(ValueError, match="decision_function_shape='ovr'"):
        quick_model(X[:90], np.arange(90) % 3, model=SVC(decision_function_shape="ovo"))
    tuned = FixedThresholdClassifier(LogisticRegression(), threshold=0.95)
    assert "predict gives others" in str(brief_audit(X[:100], y[:100], model=tuned))


def test_a_causal_graph_counts_columns_as_the_table_does():
    (X, y), rng = blobs(600), np.random.default_rng(1)
    X[:, 1:] = np.cumsum(X[:, 1:] * [1, 0.4, 0.4], axis=1) + [30, 10, 20]
    own = rrl.ReliableClassifier(causal_graph=rrl.CausalGraph([(1, 2), (2, 3)], n_nodes=4))
    frame = pd.DataFrame(X).assign(y=y)
    frame.insert(0, "unused", rng.random(600))
    fitted = quick_model(frame, "y", model=own, ignore="unused")
    causes = fitted.diagnose(frame[:100] + [0, 0, 0, 4, 4, 0]).cause
    assert np.mean(causes == fitted.columns_.index("2")) > 0.8


def test_rivals_do_not_see_saved_probabilities(tmp_path):
    X, y = blobs(100, gap=0)
    frame = pd.DataFrame(X).assign(y=y, p=0.1 + 0.7 * y + X[:, 0] / 100)
    found = rivaled(frame, "y", proba="p", out=tmp_path).results
    assert found["accuracy"] == 1 and max(m["accuracy"] for m in found["methods"][1:]) < 0.7
    assert rrl.score(tmp_path / "model.rrl", frame).results["new"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"proba": "length"}, "from 0 to 1"),
        ({"proba": "town"}, "numbers"),
        ({"proba": ["length", "length"]}, "twice"),
        ({"proba": "length", "model": "boosting"}, "either"),
        ({"model": "forest"}, "one of reliable"),
        ({"model": LinearRegression(), "catch": "thé"}, "is for classes"),
        ({"catch": "tea"}, "no class 'tea'"),
        ({"task": "regression"}, "kind"),
        ({"model": 3}, "classifier or regressor"),
        ({"model": FrozenEstimator(LinearSVC().fit(*blobs(20)))}, "classes, 0, 1, are not"),
        ({"feature_groups": ["a=length", "b=length"]}, "in both"),
        ({"feature_groups": "a=lenght"}, "Did you mean"),
        ({"feature_groups": ["a", "b"]}, "for each of the"),
    ],
)
def test_a_wrong_option_names_its_cause(table, options, cause):
    with pytest.raises(ValueError, match=cause):
        audit(table, "kind", **options)


@pytest.mark.parametrize(
    "given",
    [
        {"gps": ["lat", "lon"], "mic": "mel_*"},
        ["gps=LAT,lon", "mic=3-4"],
        ["gps", "gps", "mic", "mic", "other columns"],
    ],
)
def test_ways_to_name_groups_of_columns(given):
    names = ["lat", "lon", "mel_1", "mel_2", "age"]
    table = from_memory(pd.DataFrame(blobs(30, width=5)[0], columns=names), "data")
    found = feature_groups(given, table, Features.of(table, {}, Reading()))
    assert [found[name] for name in names] == ["gps", "gps", "mic", "mic", "other columns"]


def test_a_common_number_gets_a_band_of_its_own():
    days = np.r_[np.full(400, -1), np.arange(1, 101), np.nan]
    table = from_memory(pd.DataFrame({"days": days}), "data")
    found = pd.Series(Grouping.fit(table, "days", Reading()).of(table, Reading())).value_counts()
    quarters = dict.fromkeys(["1 to 25", "26 to 50", "51 to 75", "76 or more"], 25)
    assert found.to_dict() == {"-1": 400, "": 1} | quarters


def test_the_weakest_of_many_groups_is_found_by_evidence():
    rng = np.random.default_rng(0)
    shop = np.r_[np.full(280, "big"), np.arange(1600) // 4].astype(object)
    correct = rng.random(len(shop)) < np.where(shop == "big", 0.65, 0.8)
    rows = pd.DataFrame({"prediction": correct.astype(int)}).assign(
        given="a", truth=1, covered=1, set_size=1, accepted=True
    )
    parts = decisions.breakdown(rows, planted()[2].model.task, shop)
    big = next(part for part in parts if part["name"] == "big")
    counts = pd.crosstab(shop == "big", ~correct)
    assert_allclose(big["p_value"], stats.fisher_exact(counts, "greater").pvalue)
    assert sum(part["accuracy"] < big["accuracy"] for part in parts) > 25
    result = retold(groups={"shop": parts})
    assert "In “shop”, “big”" in str(result) and "beyond chance" in str(result)
    assert ">big</td>" in result._repr_html_() and "The first 25 of 401" in result._repr_html_()
