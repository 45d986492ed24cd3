"""Small line charts, as SVG from a template. Drawing with matplotlib would cost more than a run."""

import base64
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from rrl_audit.arrays import Array


@jinja2.pass_environment
def chart(
    templates: jinja2.Environment, titles: list[str], lines: list[Any], aim: float | None = None
) -> str:
    """An image in base 64, at a size that a phone shows in full. It marks the height `aim`.

    The `titles` are those of x and y. A line is its name, its records, and their keys for x, y and
    maybe the ends of a band. A point that is not finite is left out. The first line is on top.
    """
    points = {}
    for name, records, keys in lines:
        table = pd.DataFrame(records)[keys].to_numpy(float)
        points[name] = table[np.isfinite(table).all(axis=1)]
    x = np.concatenate([table[:, 0] for table in points.values()])
    y = np.concatenate([table[:, 1:].ravel() for table in points.values()])
    svg = templates.get_template("chart.svg").render(
        titles=titles,
        x_ticks=_ticks(x, is_whole=titles[0] == "day"),
        y_ticks=_ticks(np.append(y, aim or []), is_whole=False),
        lines=points,
        aim=aim,
    )
    return base64.b64encode(svg.encode()).decode()


def _ticks(values: Array, is_whole: bool) -> list[float]:
    """A few round numbers that span the values."""
    from matplotlib.ticker import MaxNLocator  # late, as a score has no chart

    locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=is_whole)
    low, high = (values.min(), values.max()) if values.size else (0, 1)
    least = 1 if is_whole else abs(high) / 100 + 1e-9  # so that no two labels read the same
    return list(locator.tick_values(low, max(high, low + least)))
