"""Check what the user gives an estimator, and put it in the form that the model takes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rrl._checks import Array
from rrl._columns import Columns
from rrl._labels import as_values, class_numbers
from rrl._signal.conditions import BUILT_IN
from rrl._signal.layout import Layout
from rrl._structure.causal import CausalGraph
from rrl._structure.graph import Graph, as_groups, read_groups

MIN_EXAMPLES = 10  # of a taught condition: two for each fold


class Structure(NamedTuple):
    """What is known about the columns. A group or a graph holds only those of numbers."""

    layout: Layout
    members: list[Array]  # each group's positions among the numbers
    nodes: Array | None  # each number's node in the group graph
    group_graph: Graph | None
    causal_graph: CausalGraph | None


def group_numbers(feature_groups: ArrayLike | None, n_columns: int) -> tuple[Array, Array | None]:
    """The groups' names in order, and each column's position among them."""
    if feature_groups is None:
        return np.arange(0), None
    return np.unique(read_groups(feature_groups, n_columns), return_inverse=True)


def column_structure(
    columns: Columns,
    X: Array,
    feature_groups: ArrayLike | None,
    group_graph: Graph | None = None,
    causal_graph: CausalGraph | None = None,
) -> Structure:
    """The categories, the groups and the graphs of the rows `X`."""
    m = X.shape[1]
    layout = Layout.of(columns, X)
    if causal_graph is not None:
        _check_causal_graph(causal_graph, columns)
        layout = Layout(np.arange(m), ())
    nodes = None
    if group_graph is not None and len(layout.numbers):
        nodes = as_groups(feature_groups, group_graph, m)[layout.numbers]
    members = []
    if (group := group_numbers(feature_groups, m)[1]) is not None:
        group = group[layout.numbers]
        members = [np.flatnonzero(group == g) for g in np.unique(group)]
    return Structure(layout, members, nodes, group_graph, causal_graph)


def _check_causal_graph(graph: CausalGraph, columns: Columns) -> None:
    if not isinstance(graph, CausalGraph):
        raise TypeError(f"causal_graph must be an rrl.CausalGraph, not {type(graph).__name__}.")
    if graph.n_nodes != (m := len(columns.names)):
        raise ValueError(f"causal_graph has {graph.n_nodes} nodes, but there are {m} columns.")
    for j, levels in columns.levels.items():
        if len(levels) + (j in columns.rare) > 2:
            raise ValueError(f"causal_graph is linear, but {columns.names[j]!r} is a category.")


def check_examples(X: Array, clean: Array | None, name: str) -> None:
    """Refuse a condition that cannot be taught from these rows, or under this name."""
    if not isinstance(name, str) or not name.strip() or name in BUILT_IN:
        raise ValueError(f"name must be text, and none of {BUILT_IN}, got {name!r}.")
    if clean is not None and len(clean) != len(X):
        raise ValueError(
            f"clean must hold a partner for each of the {len(X)} rows, but has {len(clean)}."
        )
    if (n := len(np.unique(np.nan_to_num(X[~np.isnan(X).all(axis=1)]), axis=0))) < MIN_EXAMPLES:
        raise ValueError(f"Too few examples: a shift needs {MIN_EXAMPLES} different rows, not {n}.")


def known_classes(labels: ArrayLike, name: str, classes: Array, n_rows: int) -> Array:
    """The position of each row's label among the `classes`, which must hold it."""
    labels = as_values(labels, name, n_rows)
    codes = class_numbers(labels, classes)
    if codes.min() < 0:
        raise ValueError(
            f"{name} has unknown labels, such as {labels[codes < 0][:1].tolist()}; the classes "
            f"start {classes[:3].tolist()}. A new class needs a new fit."
        )
    return codes
