import base64
import io
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from rrl import Gaussians, metrics, plots

TABLE = pd.DataFrame(
    [
        {"tau": tau, "p": p, "method": method, "score": 10 * tau + p}
        for tau in (0, 1)
        for p in (0, 2)
        for method in ("full", "baseline")
    ]
)
OUTCOMES = [1, 0, 1, 1], [0.95, 0.55, 0.55, 0.95]
DRAW = {
    "bars": lambda **ax: plots.bars(TABLE, "score", "tau", by="method", **ax),
    "ellipses": lambda **ax: plots.ellipses(Gaussians(np.eye(3), 1.0), **ax),
    "heatmap": lambda **ax: plots.heatmap(TABLE, "tau", "p", "score", **ax),
    "images": lambda **ax: plots.images(np.eye(4), limits=(0, 1), **ax),
    "lines": lambda **ax: plots.lines(TABLE, "tau", "score", by="method", **ax),
    "reliability": lambda **ax: plots.reliability(*OUTCOMES, **ax),
    "risk_coverage": lambda **ax: plots.risk_coverage(*OUTCOMES, **ax),
    "surface": lambda **ax: plots.surface(TABLE, "tau", "p", "score", **ax),
}


@pytest.fixture(autouse=True)
def style():
    with plt.rc_context():
        plots.use_style()
        yield
    plt.close("all")


@pytest.mark.parametrize("name", sorted(set(plots.__all__) - {"slider", "use_style"}))
def test_every_plot_draws_on_the_given_axes_or_makes_its_own(name):
    ax = plt.figure().add_subplot(projection="3d" if name == "surface" else None)
    assert DRAW[name](ax=ax) is ax
    assert ax.has_data()
    ax.figure.canvas.draw()
    assert DRAW[name]().figure is not ax.figure


def test_lines_show_the_mean_and_one_standard_deviation():
    ax = DRAW["lines"]()
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(ax.lines[0].get_xydata(), [[0, 1], [1, 11]])
    assert_allclose([band.min(), band.max()], [1 - 2**0.5, 11 + 2**0.5])


def test_a_method_keeps_its_colour_in_any_order():
    def colors(table):
        lines = plots.lines(table, "tau", "score", by="method").lines
        return {line.get_label(): line.get_color() for line in lines}

    assert colors(TABLE) == colors(TABLE[::-1])
    assert len(set(colors(TABLE).values())) == 2


@pytest.mark.parametrize("plot", [plots.lines, plots.bars])
def test_other_names_avoid_the_colours_of_known_methods(plot):
    table = pd.concat(TABLE.assign(method=name) for name in ("mine", "yours", "full", "MLP"))
    handles = plot(table, "tau", "score", by="method").get_legend().legend_handles
    colors = [h.get_color() if plot is plots.lines else h.get_facecolor() for h in handles]
    assert len(set(colors)) == 4


def test_bars_and_heatmaps_show_the_means():
    assert [bar.get_width() for bar in DRAW["bars"]().patches] == [1, 11, 1, 11]
    assert_array_equal(DRAW["heatmap"]().images[0].get_array(), [[0, 10], [2, 12]])


def test_bars_of_single_values_have_no_error_bars_so_each_container_takes_labels():
    ax = plots.bars(TABLE.query("p == 0"), "score", "tau", by="method")
    labels = [text.get_text() for bars in ax.containers for text in ax.bar_label(bars)]
    assert labels == ["0", "10", "0", "10"]


def test_curves_show_the_metrics():
    curve = DRAW["risk_coverage"]().lines[0].get_data()
    assert_allclose(curve, metrics.risk_coverage_curve(*OUTCOMES))
    assert_allclose(DRAW["reliability"]().lines[1].get_xydata(), [[0.55, 0.5], [0.95, 1]])


def test_an_ellipse_is_the_contour_at_its_level():
    z = Gaussians.from_covariance([[1, 2]], [[3, 1], [1, 1]])
    outline = plots.ellipses(z, level=0.8).patches[0].get_patch_transform()
    points = outline.transform([[1, 0], [0, 1], [0.6, -0.8]])
    assert_allclose(z[[0, 0, 0]].squared_mahalanobis(points), stats.chi2.ppf(0.8, 2))


@pytest.mark.parametrize("name", [r"$\frac$", "_hidden", "<b>"])
def test_names_stay_text(name):
    ax = plots.bars(TABLE.assign(method=name), "score", "method", by="method")
    ax.figure.canvas.draw()
    assert ax.get_legend().texts[0].get_text().replace(r"\$", "$").strip() == name


def test_bad_shapes_name_their_cause():
    with pytest.raises(ValueError, match="not square"):
        plots.images(np.eye(3), limits=(0, 1))
    with pytest.raises(ValueError, match="two dimensions"):
        plots.ellipses(Gaussians([[0]], 1.0))


def draw_shade(value):
    ax = plt.subplots(figsize=(1, 1))[1]
    ax.set(facecolor=str(value), yticks=[value / 3])  # labels of unequal width
    return ax


def test_a_slider_keeps_its_frames_in_order_and_opens_at_the_start():
    html = plots.slider(draw_shade, [0.0, 0.4, 1.0], label="shade", start=0.4).html
    frames = [plt.imread(io.BytesIO(base64.b64decode(s))) for s in re.findall('64,(.*?)"', html)]
    assert_allclose([frame[30, 80, 0] for frame in frames], [0, 0.4, 1], atol=0.01)
    assert re.findall(r'name="(.*?)" style="display:(\w+)', html) == [
        ("0", "none"),
        ("0.4", "block"),
        ("1", "none"),
    ]
    assert 'aria-valuetext="0.4"' in html
    assert plt.get_fignums() == []


def test_the_frames_of_a_slider_share_one_layout():
    axes = [draw_shade(0.0), draw_shade(1.0)]
    plots.slider(axes.__getitem__, [0, 1], label="shade")
    assert_allclose(axes[0].get_position().bounds, axes[1].get_position().bounds)


def test_the_words_of_a_slider_stay_text():
    text = '"><script>'
    html = plots.slider(lambda _: draw_shade(0.0), [text], label=text, alt=text).html
    assert "<script>" not in html and html.count("&quot;&gt;&lt;script&gt;") == 5


def test_a_slider_names_its_misuse():
    with pytest.raises(ValueError, match="at least one value"):
        plots.slider(draw_shade, [], label="shade")
    with pytest.raises(ValueError, match="not one of the values"):
        plots.slider(draw_shade, [0.0], label="shade", start=2)
    with pytest.raises(TypeError, match="must return the figure"):
        plots.slider(lambda _: None, [0.0], label="shade")
