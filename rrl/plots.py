"""Figures in one style. Each plot draws on `ax`, or on a new figure, and returns the axes.

`slider` turns any of them into a figure that the reader can move.
Names taken from the data are shown as plain text, never as mathtext.

>>> ax = risk_coverage([1, 1, 0], [0.9, 0.8, 0.6], label="my model")
>>> ax.get_xlabel()
'share of rows accepted'
"""

import base64
import io
import re
from collections.abc import Callable, Iterable
from html import escape
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from numpy.typing import ArrayLike
from scipy import stats

from rrl import metrics
from rrl._checks import as_floats, check_share
from rrl._gaussians import Gaussians

__all__ = [
    "bars",
    "ellipses",
    "heatmap",
    "images",
    "lines",
    "reliability",
    "risk_coverage",
    "slider",
    "surface",
    "use_style",
]

# Okabe and Ito's colour-blind-safe palette, with grey in place of its yellow.
_PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777", "#000000"]
_BLUE, _RED, _GREEN, _PINK, _ORANGE, _, _GREY, _BLACK = _PALETTE  # sky blue is too like blue
_MOST_MARKERS = 20  # on a longer line, markers would hide the line
_FEWEST_IN_BIN = 0.01  # with a smaller share of the rows, a bin's accuracy is mostly chance
# A method keeps its colour and marker in every figure.
_LOOKS = {
    (_BLUE, "o"): ["ReliableClassifier", "ReliableRegressor", "both", "per-row", "margin"],
    (_BLUE, "+"): ["full"],
    (_GREY, "s"): ["logistic regression", "baseline", "neither", "top probability"],
    (_RED, "x"): ["UQ-only", "global"],
    (_RED, "^"): ["MLP", "denoising MLP", "SGC", "overall mean", "confidence"],
    (_ORANGE, "D"): ["structure-only", "structure"],
    (_ORANGE, "v"): ["one temperature"],
    (_GREEN, "x"): ["uncertainty", "no graph", "nearest class"],
    (_GREEN, "D"): ["NeuralEncoder", "nearest neighbours"],
    (_GREEN, "X"): ["boosting"],
    (_PINK, "P"): ["trace", "chance"],
    (_BLACK, "v"): ["PCA"],
    (_BLACK, "o"): ["accuracy"],
}
_METHODS = {name: look for look, names in _LOOKS.items() for name in names}
_LABELS = {
    "tau": "noise τ",
    "p": "edge flip probability p",
    "drop": "share of cells dropped",
    "ece": "ECE",
    "aurc": "AURC",
    "augrc": "AUGRC",
    "squared_stability": "squared stability",
    "scale_free_stability": "scale-free stability",
    "scale_free_robustness": "scale-free robustness",
}


def use_style() -> None:
    """Give every later matplotlib figure the book's look."""
    plt.style.use(Path(__file__).with_name("plots.mplstyle"))
    plt.rc("axes", prop_cycle=plt.cycler(color=_PALETTE))


def lines(
    table: pd.DataFrame, x: str, y: str, *, by: str | None = None, ax: Axes | None = None
) -> Axes:
    """Mean `y` against `x`, one line for each value of `by`, ± 1 standard deviation."""
    ax = _axes(ax, x, y)
    parts = _parts(table, by)
    for name, rows in parts.items():
        mean = rows.groupby(x)[y].mean()
        spread = rows.groupby(x)[y].std().fillna(0)
        look = _look(ax, name, parts)
        if len(mean) > _MOST_MARKERS:
            look["marker"] = ""
        ax.plot(mean.index, mean, markersize=5, **look)
        ax.fill_between(
            mean.index, mean - spread, mean + spread, color=look["color"], alpha=0.15, linewidth=0
        )
    ax.grid(True, axis="y")
    return _legend(ax)


def bars(
    table: pd.DataFrame, x: str, y: str, *, by: str | None = None, ax: Axes | None = None
) -> Axes:
    """Horizontal bars of mean `x` for each category in `y`, ± 1 standard deviation."""
    ax = _axes(ax, x, "")
    categories = table[y].unique()
    parts = _parts(table, by)
    for k, (name, rows) in enumerate(parts.items()):
        cells = rows.groupby(y)[x].agg(["mean", "std"]).reindex(categories)
        look = _look(ax, name, parts)
        del look["marker"]
        height = 0.8 / len(parts)
        centers = np.arange(len(categories)) - 0.4 + (k + 0.5) * height
        spread = cells["std"] if cells["std"].count() else None
        ax.barh(centers, cells["mean"], height, xerr=spread, error_kw={"lw": 0.8}, **look)
    ax.set_yticks(range(len(categories)), map(_plain, categories))
    ax.set_ylim(len(categories) - 0.5, -0.5)
    ax.grid(True, axis="x")
    return _legend(ax)


def heatmap(table: pd.DataFrame, x: str, y: str, value: str, *, ax: Axes | None = None) -> Axes:
    """Mean `value` over `x` and `y`. Each cell states it, with its standard deviation if any."""
    ax = _axes(ax, x, y)
    cells = table.groupby([y, x])[value]
    mean = cells.mean().unstack()
    spread = cells.std().unstack().to_numpy()
    image = ax.imshow(mean, origin="lower", aspect="auto")
    digits = int(np.clip(3 - np.log10(np.nanmax(np.abs(mean)) or 1), 0, 3))
    for (i, j), number in np.ndenumerate(mean):
        text = f"{number:.{digits}f}"
        if np.isfinite(spread[i, j]):
            text += f"\n±{spread[i, j]:.{digits}f}"
        color = "black" if np.greater(image.norm(number), 0.55) else "white"
        ax.text(j, i, text, ha="center", va="center", color=color, fontsize="small")
    ax.set_xticks(range(mean.shape[1]), map(_plain, mean.columns))
    ax.set_yticks(range(mean.shape[0]), map(_plain, mean.index))
    ax.figure.colorbar(image, ax=ax, label=_label(value)).outline.set_visible(False)
    ax.tick_params(length=0)
    ax.set_frame_on(False)
    return ax


def surface(table: pd.DataFrame, x: str, y: str, value: str, *, ax: Any = None) -> Axes:
    """Mean `value` over `x` and `y`, on axes made with ``projection="3d"``."""
    ax = _axes(plt.figure().add_subplot(projection="3d") if ax is None else ax, x, y)
    mean = table.pivot_table(value, y, x, dropna=False)
    ax.plot_surface(*np.meshgrid(mean.columns, mean.index), mean, cmap="cividis")
    ax.set_zlabel(_label(value))
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.get_major_locator().set_params(nbins=4)
        axis.labelpad = 10
    ax.set_box_aspect(None, zoom=0.85)
    return ax


def risk_coverage(
    correct: ArrayLike, confidence: ArrayLike, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """The error rate among accepted rows, against the share accepted."""
    ax = _axes(ax, "share of rows accepted", "error on accepted rows")
    ax.plot(*metrics.risk_coverage_curve(correct, confidence), **_look(ax, label, marker=""))
    return _legend(ax)


def reliability(
    correct: ArrayLike,
    confidence: ArrayLike,
    *,
    n_bins: int = 10,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Accuracy against confidence. Bins with under 1% of the rows are too noisy, and left out."""
    ax = _axes(ax, "confidence", "accuracy")
    counts, mean_confidence, accuracy = metrics._calibration_bins(correct, confidence, n_bins)
    shown = counts >= _FEWEST_IN_BIN * counts.sum()
    ax.plot([0, 1], [0, 1], color=_BLACK, linestyle=":", linewidth=0.8)
    ax.plot(mean_confidence[shown], accuracy[shown], **_look(ax, label))
    return _legend(ax)


def ellipses(
    z: Gaussians, *, level: float = 0.9, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Each Gaussian's mean and its `level` region, in the first two coordinates."""
    check_share(level, "level")
    if z.mean.shape[1] < 2:
        raise ValueError("Ellipses need Gaussians of at least two dimensions.")
    ax = _axes(ax, "z₁", "z₂")
    centers = z.mean[:, :2]
    (dots,) = ax.plot(*centers.T, linestyle="", **_look(ax, label, marker="."))
    for i, center in enumerate(centers):
        variances, directions = np.linalg.eigh(z[i].covariance()[0, :2, :2])
        diameters = 2 * np.sqrt(stats.chi2.ppf(level, 2) * variances)
        angle = np.angle(complex(*directions[:, 0]), deg=True)
        ax.add_patch(Ellipse(center, *diameters, angle=angle, fill=False, color=dots.get_color()))
    ax.autoscale_view()
    return _legend(ax)


def images(X: ArrayLike, *, limits: tuple[float, float], ax: Axes | None = None) -> Axes:
    """Rows of `X` side by side as square images, from white to black between `limits`."""
    X = as_floats(X, "X", ndim=2)
    side = round(np.sqrt(X.shape[1]))
    if side**2 != X.shape[1]:
        raise ValueError(f"Rows of {X.shape[1]} columns are not square images.")
    tiles = np.insert(X.reshape(-1, side, side), side, np.nan, axis=2)  # a blank edge parts them
    ax = _axes(ax, "", "")
    ax.imshow(np.hstack(list(tiles)), cmap="gray_r", clim=limits)
    ax.set(xticks=[], yticks=[], frame_on=False)
    return ax


def slider(
    draw: Callable[[Any], Figure | Axes],
    values: Iterable[Any],
    *,
    label: str,
    start: Any = None,
    alt: str = "",
) -> "_Slider":
    """A figure that the reader can move. As a cell's last line, it shows in a notebook.

    `draw(value)` returns a new figure, or its axes. Every frame is drawn now and kept as a
    picture, so the slider needs no kernel and no network. It opens at the value `start`, or else
    at the first. All frames take that one's layout, so give them the same axis limits. `alt`
    describes the figure to those who cannot see it. For a web page, write out the result's `html`.

    >>> def draw(variance):
    ...     return ellipses(Gaussians([[0, 0]], variance))
    >>> slider(draw, [1, 2, 4], label="variance")
    <slider over variance, with 3 frames>
    """
    values = list(values)
    if not values:
        raise ValueError("A slider needs at least one value.")
    if start is not None and start not in values:
        raise ValueError(f"start={start!r} is not one of the values.")
    first = 0 if start is None else values.index(start)
    frames: dict[int, str] = {}
    places: list[Any] = []
    for k in dict.fromkeys([first, *range(len(values))]):  # the opening frame is drawn first
        figure = getattr(draw(values[k]), "figure", None)
        if not isinstance(figure, Figure):
            raise TypeError("draw must return the figure or the axes that it drew.")
        if len(places) == len(figure.axes):  # steady, and twice as quick as a new layout
            figure.set_layout_engine("none")
            for ax, place in zip(figure.axes, places, strict=True):
                ax.set_position(place)
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
        frames[k] = base64.b64encode(picture.getvalue()).decode()
        places = places or [ax.get_position() for ax in figure.axes]
        plt.close(figure)
    names = [escape(f"{v:g}" if isinstance(v, float) else str(v)) for v in values]
    return _Slider(label, names, frames, first, alt)


class _Slider:
    """Frames and a range input, as HTML. Where scripts are off, it shows the opening frame.

    The `names` are already escaped, and the `frames` are pictures in base 64.
    """

    _MOVE = (
        "const box = this.closest('.rrl-slider'), frames = box.querySelectorAll('img');"
        "frames.forEach((frame, k) => frame.style.display = k == this.value ? 'block' : 'none');"
        "this.ariaValueText = box.querySelector('b').textContent = frames[this.value].dataset.name"
    )

    def __init__(self, label: str, names: list[str], frames: dict[int, str], first: int, alt: str):
        self._summary = f"<slider over {label}, with {len(frames)} frames>"
        pictures = "".join(
            f'<img src="data:image/png;base64,{frames[k]}"'
            f' alt="{escape(alt or label)}" data-name="{name}"'
            f' style="display:{"block" if k == first else "none"};max-width:100%;margin:auto">'
            for k, name in enumerate(names)
        )
        self.html = (
            f'<div class="rrl-slider">{pictures}'
            '<label style="display:block;max-width:30em;margin:0.5em auto;text-align:center">'
            f"{escape(label)}: <b>{names[first]}</b>"
            f'<input type="range" min="0" max="{len(frames) - 1}" value="{first}"'
            f' aria-valuetext="{names[first]}"'
            f' autocomplete="off" oninput="{escape(self._MOVE)}"'
            ' style="display:block;width:100%;height:2em;margin:0"></label></div>'
        )

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return self._summary


def _parts(table: pd.DataFrame, by: str | None) -> dict[Any, pd.DataFrame]:
    return dict(list(table.groupby(by, sort=False))) if by else {None: table}


def _axes(ax: Axes | None, x: str, y: str) -> Axes:
    ax = plt.subplots()[1] if ax is None else ax
    ax.set(xlabel=_label(x), ylabel=_label(y))
    return ax


def _label(column: str) -> str:
    return _LABELS.get(column, _plain(column))


def _look(ax: Axes, name: Any, others: Iterable = (), **fixed: Any) -> dict[str, Any]:
    """A method's own look. Any other name gets a colour that is free on `ax` and among `others`."""
    drawn = [line.get_color() for line in ax.lines] + [bar.get_facecolor() for bar in ax.patches]
    reserved = [_METHODS[other][0] for other in others if other in _METHODS]
    taken = [to_hex(color) for color in drawn + reserved]
    cycle = plt.rcParams["axes.prop_cycle"].by_key().get("color", _PALETTE)
    least_used = min(cycle, key=lambda color: taken.count(to_hex(color)))
    color, marker = _METHODS.get(name, (least_used, "o"))
    label = None if name is None else re.sub("^_", " _", _plain(name))  # "_" would hide it
    return {"color": color, "marker": marker, "label": label, **fixed}


def _legend(ax: Axes) -> Axes:
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax


def _plain(name: object) -> str:
    return str(name).replace("$", r"\$")
