"""The audit of a number and of a class to catch, and what its model file holds."""

import pickle
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from audits import brief_audit, final_model, loans, priced, prices, quick_model, screened
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.linear_model import LinearRegression

import rrl

pytestmark = pytest.mark.usefixtures("few_trees")
DECIMAL = re.compile(rb"-?\d+\.\d+")


def coverage(model, table):
    low, high = model.predict_interval(table).T
    return table["price"].between(low, high)


def test_the_figures_of_a_number_follow_from_its_rows():
    result = priced()[1]
    found, rows = result.results, result.rows.query("source == 'file' and label.notna()")
    assert (found["task"], found["n_labeled"]) == ("regression", 599)
    assert_allclose(found["mae"], metrics.mean_absolute_error(rows.label, rows.prediction), 1e-5)
    assert_allclose(found["r2"], metrics.r2_score(rows.label, rows.prediction), 1e-5)
    covered = rows["label"].between(rows["low"], rows["high"])
    assert_allclose(found["held_out"]["coverage"], covered.mean(), 1e-5)
    assert_allclose(found["held_out"]["width"], (rows["high"] - rows["low"]).mean(), 1e-5)
    assert 0.85 < covered.mean() < 0.96
    for band in found["by_prediction"]:
        inside = rows["prediction"].between(band["low"] * (1 - 1e-5), band["high"] * (1 + 1e-5))
        assert band["coverage"] == pytest.approx(covered[inside].mean(), abs=0.02)
    names = [method["method"] for method in found["methods"]]
    assert names == ["ReliableRegressor", "linear regression", "boosting", "the median"]
    assert found["methods"][-1]["p_value"] < 0.001 and found["influence"][0]["column"] == "size"


def test_the_report_of_a_number_opens_with_its_worst_miss():
    table, result = priced()
    page = result._repr_html_()
    misses = page[page.index("Worst misses") :]
    assert misses.index(f"{table['price'][0]:,.0f}") < misses.index(
        "</tr>", misses.index("<tbody>")
    )
    assert page.count("<img") == 6 and "was taken as a number" in str(result)


def test_new_rows_get_the_intervals_of_the_model_that_is_returned():
    result = priced()[1]
    new = result.rows.query("source == 'new'")
    assert_allclose(new[["low", "high"]], result.model.predict_interval(prices(200, 1)))
    assert_allclose(new["prediction"], result.model.predict(prices(200, 1)))
    assert result.rows.loc[1, "low"] < result.rows.loc[1, "prediction"] < result.rows.loc[1, "high"]
    with pytest.raises(AttributeError, match="is for classes"):
        result.model.predict_proba(prices(5))


@pytest.mark.parametrize("name", ["boosting", "linear", "own"])
def test_a_model_without_intervals_gets_some_that_follow_its_errors(name):
    table, new = (prices(n, seed).query("shop != 'Mall'") for n, seed in [(1500, 0), (3000, 1)])
    past = prices(100, 2).query("shop != 'Mall'")
    model = LinearRegression().fit(past[["size"]], past["price"]) if name == "own" else name
    covered = coverage(final_model(table, "price", model=model, risk=0.1), new)
    assert 0.86 < covered.mean() < 0.94 and covered[new["size"] > 8].mean() > 0.8


@pytest.mark.parametrize("function", [rrl.audit, rrl.score])
def test_a_wrong_keyword_is_named_with_the_function(function):
    with pytest.raises(TypeError, match=rf"^{function.__name__}\(\) got an unexpected .* 'riks'"):
        function("a.csv", riks=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"risk": 5}, "risk must"), ({"random_state": -1}, "seed must"), ({"task": "x"}, "task must")],
)
def test_a_wrong_option_is_refused_before_the_file_is_read(options, message):
    with pytest.raises(ValueError, match=message):
        rrl.audit("absent.csv", **options)


def test_too_few_rows_for_the_risk_give_infinite_intervals():
    result = brief_audit(prices(40), "price", model="linear")
    assert np.isinf(result.rows["high"]).all() and "every interval is infinite" in str(result)
    assert "<img" in result._repr_html_()


def test_the_task_can_be_overridden():
    table = prices(150).assign(price=lambda rows: (rows["price"] // 300).clip(0, 3))
    assert final_model(table, "price", model="linear").task.kind == "classes"
    assert final_model(table, "price", model="linear", task="regression").task.kind == "number"


def test_the_figures_of_a_catch_follow_from_its_rows():
    result = screened()[1]
    found, rows = result.results, result.rows.query("source == 'file'")
    bad, flagged = rows["label"] == "bad", rows["decision"] == "flag"
    assert set(result.rows["decision"]) == {"flag", "pass"} and found["catch"] == "bad"
    threshold = result.model.rule.threshold
    assert_array_equal(result.rows["decision"] == "flag", result.rows.probability_bad >= threshold)
    assert_allclose(found["held_out"]["recall"], metrics.recall_score(bad, flagged), 1e-5)
    assert_allclose(found["held_out"]["precision"], metrics.precision_score(bad, flagged), 1e-5)
    precision, recall, cuts = metrics.precision_recall_curve(bad, rows["probability_bad"])
    for step in found["thresholds"]:
        at = np.abs(cuts - step["threshold"]).argmin()
        assert_allclose([step["precision"], step["recall"]], [precision[at], recall[at]], 1e-5)
    assert "misses at most 20.0%" in str(result) and "Every threshold" in result._repr_html_()


def test_a_catch_holds_its_risk_and_flags_few_rows():
    new = loans(20_000, 99)
    flagged = []
    for seed in range(5):
        model = final_model(loans(2000, seed), "state", catch="BAD", risk=0.2, model="logistic")
        flagged.append(model.predict_proba(new)[:, 0] >= model.rule.threshold)
    recalls = np.array(flagged)[:, new["state"] == "bad"].mean(axis=1)
    assert np.sum(recalls < 0.8) <= 1 and np.mean(flagged) < 0.5


def test_too_few_rows_of_the_class_flag_every_row():
    result = brief_audit(loans(150), "state", catch="bad", model="logistic")
    assert set(result.rows["decision"]) == {"flag"} and "rows support flagging" in str(result)


@pytest.mark.parametrize("label", ["price", "dear"])
@pytest.mark.parametrize("name", ["reliable", "boosting", "linear"])
def test_a_model_file_holds_no_row_and_no_rare_value(label, name, tmp_path):
    table = prices(400).assign(size=lambda rows: rows["size"] + rows["age"] / 1000)
    table["dear"] = table["price"] > 600
    table["agent"] = [f"agent{k % 20}" if k % 10 else f"rare{k // 20}x" for k in range(400)]
    table = table.drop(columns={"price", "dear"} - {label})
    model = quick_model(table, label, model=name, group="age", risk=0.2)
    rrl.save(model, path := tmp_path / "model.rrl")
    with zipfile.ZipFile(path) as archive:
        content = pickle.dumps(model) + b"".join(map(archive.read, archive.namelist()))
    cells = table.select_dtypes("float").to_numpy().ravel()
    assert b"agent1" in content and not any(f"rare{k}x".encode() in content for k in range(20))
    for offset in range(8):
        stored = np.frombuffer(content, np.uint64, len(content) // 8 - 1, offset)
        assert not np.isin(cells.view(np.uint64), stored).any()
    assert not {repr(cell).encode() for cell in cells.tolist()} & set(DECIMAL.findall(content))
    scored = rrl.score(path, table.drop(columns=label))
    assert_array_equal(scored.rows["prediction"], model.predict(table))


def test_a_named_column_of_whole_amounts_is_refused_until_told():
    income = np.random.default_rng(0).permutation(np.arange(20_000, 21_200, 4))
    table = pd.DataFrame({"income": income, "x": np.sin(income), "y": income > 20_600})
    with pytest.raises(ValueError, match="'income' helps to predict.*--number"):
        final_model(table, "y", model="logistic")
    model = final_model(table, "y", model="logistic", number="income")
    assert np.mean(model.predict(table) == table["y"]) > 0.95
