"""What the verdicts claim and advise, on results that are edited to reach each case."""

import base64
import copy
import csv
import io
import re
from functools import cache
from xml.etree import ElementTree

import jinja2
import numpy as np
import pandas as pd
import pytest
from audits import planted, priced, screened
from hypothesis import given, settings
from hypothesis import strategies as st

import rrl
from rrl_audit import cli
from rrl_audit.report.charts import chart
from rrl_audit.report.pages import TEMPLATES
from rrl_audit.report.text import csv_lines

SVG = "{http://www.w3.org/2000/svg}"
FAULT = {"column": "q", "kind": "rescaled", "note": "`q` is about 2.54 times what it was."}


@pytest.fixture
def audit():
    result = copy.copy(planted()[2])
    result.results = copy.deepcopy(result.results)
    result.rows = result.rows.copy()
    return result


@cache
def scored():
    _, new, result = planted()
    return rrl.score(result.model, new)


@pytest.fixture
def score():
    return copy.deepcopy(scored())


def as_csv(rows):
    return b"".join(csv_lines(rows))


def alerts(result):
    return re.findall('<p class="rrl-alert">(.*)</p>', result._html(page=True))


def parsed(image):
    return ElementTree.fromstring(base64.b64decode(image))


def test_a_healthy_score_has_no_alarm_but_names_a_dominant_class(score):
    score.results["new"]["majority"] = {"name": "no", "share_of_accepted": 1.0, "dominates": True}
    assert alerts(score) == [] and "100.0% of those are “no”, the majority class" in str(score)


def test_a_shift_with_no_sign_of_harm_is_no_alarm(score):
    moved = {"status": "moved", "shift_found": True, "guarantee": "void", "void_because": ["shift"]}
    score.results["new"] |= moved
    assert alerts(score) == [] and "no sign of harm" in str(score)


@pytest.mark.parametrize("repaired", [False, True])
def test_a_score_opens_with_its_status_and_its_faults(score, repaired):
    score.results["warnings"] = ["A cell is odd."]
    score.results["new"] |= {"status": "broken", "faults": [FAULT], "repaired": repaired}
    status, first = str(score).splitlines()[:2]
    assert status.startswith("Status: broken") and "Act now" in alerts(score)[0]
    assert "“q” is about 2.54" in first and "“q” is about 2.54" in alerts(score)[1]
    assert ("No certificate covers" in first) == repaired == ("--repair" not in first)


@pytest.mark.parametrize("command", ["audit", "score"])
@pytest.mark.parametrize("guarantee", ["void", "none"])
def test_advice_names_only_options_that_the_command_takes(request, capsys, command, guarantee):
    result = request.getfixturevalue(command)
    causes = ["shift", "fault", "measured_error", "estimated_error", "outage"]
    result.results["gate"]["guarantee"] = "none"
    result.results["new"] |= {"status": "broken", "faults": [FAULT], "guarantee": guarantee}
    result.results["new"]["void_because"] = causes
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    taken = set(re.findall("--[a-z-]+", capsys.readouterr().out))
    advised = set(re.findall("(?<!rrl score )--[a-z-]+", str(result)))
    assert advised and advised <= taken


def test_no_group_is_the_weakest_if_no_row_is_wrong(score):
    batch = score.results["new"]
    assert "Weakest group" in str(score)
    for part in (batch, *batch["groups"]["site"]):
        part |= {"accuracy": 1.0, "p_value": 1.0}
    assert "Weakest group" not in str(score)


def test_no_win_is_claimed_over_a_rival_that_was_cut_short(audit):
    [boosting] = [method for method in audit.results["methods"] if method["method"] == "boosting"]
    boosting |= {"accuracy": 0.6, "ece": 0.3, "p_value": 1e-9}
    assert str(audit).count("better than boosting") == 2
    boosting["in_full"] = False
    assert "than boosting" not in str(audit) and "boosting was cut short" in str(audit)


def test_a_model_that_was_given_claims_no_cross_validation_and_has_its_own_look(audit):
    claim = "cross-validation|random folds|never saw its label"
    assert len(re.findall(claim, audit._html(page=True))) == 3
    audit.results["cross_validated"] = False
    assert not re.search(claim, audit._html(page=True))
    audit._outcomes = {"saved probabilities": audit._outcomes["boosting"], **audit._outcomes}
    first = re.search('base64,(.*?)"', audit._html(page=True))[1]
    legend = parsed(first).findall(f"{SVG}g[@transform]/{SVG}path[2]")
    assert (
        len({path.get("fill") for path in legend}) == len({path.get("d") for path in legend}) == 4
    )


@pytest.mark.parametrize("made", [lambda: planted()[2], lambda: priced()[1], lambda: screened()[1]])
def test_no_figure_of_a_page_is_lacking_from_the_results(made, monkeypatch):
    """The templates bear a missing key, which would hide a misspelled one."""

    class Unprintable(jinja2.ChainableUndefined):
        __str__ = __html__ = jinja2.StrictUndefined.__str__

    def checked(spell):
        return lambda value: spell(str(value) if isinstance(value, Unprintable) else value)

    monkeypatch.setattr(TEMPLATES, "undefined", Unprintable)
    for name in ("percent", "decimal", "whole", "p_value", "number"):
        monkeypatch.setitem(TEMPLATES.filters, name, checked(TEMPLATES.filters[name]))
    TEMPLATES.cache.clear()
    try:
        assert "<img" in made()._html(page=True)
    finally:
        TEMPLATES.cache.clear()


def test_lines_and_p_values_can_be_read(audit):
    audit.rows["line"] += 3371
    audit.results["methods"][1]["p_value"] = 1e-9
    page = audit._html(page=True)
    assert ">3372<" in page and "&lt;0.0001" in page and "0.0000" not in page
    assert all(name.startswith("rrl-") for name in re.findall(r'<t[dh] class="(\S+)"', page))


def test_abstentions_quote_their_text_with_the_confidence_and_the_threshold(score):
    score.rows = score.rows[:1].assign(decision="abstain", confidence=0.612, text_q="<i>wat</i>")
    page = score._html(page=True)
    assert "&lt;i&gt;wat&lt;/i&gt;" in page and ">0.612<" in page
    assert f"a confidence of {score.results['gate']['threshold']:.4g} or more" in page


def test_no_control_character_reaches_the_sheet():
    assert as_csv(pd.DataFrame({"id": ["a\u202eb\x1b", "\u202e=1"]})) == b"id\nab\n'=1\n"


@given(st.lists(st.text('a1.=+-@;,\t\n\r" é', max_size=6), min_size=1, max_size=4))
def test_no_cell_is_a_formula_however_the_line_is_split(words):
    text = as_csv(pd.DataFrame({"source": "file", "id": words, "line": 1})).decode()
    found = [row["id"] for row in csv.DictReader(io.StringIO(text, newline=""))]
    assert [word.replace("'", "") for word in found] == words
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=";")
    split = [cell for line in lines for cell in line]
    assert not any(cell.lstrip().startswith(("=", "@")) for cell in found + split)


def test_numbers_in_the_sheet_stay_numbers_and_whole_ones_keep_their_digits():
    rows = pd.DataFrame({"id": [1234567890123457.0, np.nan], "low": [-1 / 3, -np.inf]})
    assert as_csv(rows) == b"id,low\n1234567890123457,-0.333333333333\n,-inf\n"


def test_excel_and_plain_readers_both_read_an_accent():
    rows = pd.DataFrame({"source": "file", "label": ["a", "b", "thé"], "low": 1234567.25})
    content = as_csv(rows)
    assert content.startswith(b"\xef\xbb\xbf")
    row = list(csv.DictReader(io.StringIO(content.decode("utf-8"))))[-1]
    assert (row["source"], row["label"]) == ("file", "thé")
    pd.testing.assert_frame_equal(pd.read_csv(io.BytesIO(content)).iloc[:, :3], rows)


@settings(max_examples=30)
@given(st.lists(st.floats(0, 1) | st.just(np.nan), max_size=40), st.floats(0, 1))
def test_a_chart_draws_each_point_where_its_axes_say(others, first):
    y = np.array([first, *others])
    x = np.arange(len(y))
    image = parsed(chart(TEMPLATES, ["day", "<y>"], [("a & b", {"x": x, "y": y}, ["x", "y"])]))
    ticks = image.findall(f"{SVG}text[@text-anchor='end']")
    values, heights = np.array([(tick.text, tick.get("y")) for tick in ticks], float).T
    points = image.find(f".//{SVG}polyline").get("points").split()
    drawn = [float(point.split(",")[1]) for point in points]
    assert (
        2 <= len(ticks) <= 7
        and values[0] - 1e-6 <= np.nanmin(y) <= np.nanmax(y) <= values[-1] + 1e-6
    )
    np.testing.assert_allclose(drawn, np.interp(y[~np.isnan(y)], values, heights), atol=0.2)
