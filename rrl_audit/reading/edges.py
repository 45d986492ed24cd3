"""A graph from a table of edges."""

import re
from dataclasses import replace
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

from rrl import Graph
from rrl_audit.reading import cells, files
from rrl_audit.reading.table import Reading, Table, listed

_END = re.compile(
    r"(source|target|from|to|src|dst|start|end|head|tail|u|v|i|j)(node)?(id)?|(node|id)[0-2ab](id)?"
)
_WEIGHT = re.compile("weights?|w|edgeweight")
_EDGE_ID = re.compile(r"(edge|link)?(id|index|key|no|number)|edge|link|column1")
_REMARK = re.compile(r"(?<=\S)\s+# .*")
_ATTRIBUTES = re.compile(r""""?\{(['"].*)?\}"?(?=\s*$)""")  # networkx's {'weight': 3}


def read_graph(edges: Any, ids: Any, n_nodes: int, reading: Reading) -> Graph:
    """The graph of a table whose rows name two ids, or two rows counted from 0, and a weight."""
    if isinstance(edges, np.ndarray) and edges.shape[:1] == (2,) and edges.size > 6:
        edges = edges.T  # a row of sources and a row of targets
    typed = pd.Series(range(n_nodes) if ids is None else ids)
    names = cells.words(typed)
    is_exact = len(set(names)) < typed.nunique()  # 1.0 names the row 1, unless both are ids
    if is_exact:
        names = typed.map(str).values
    node_of = pd.Series(range(n_nodes), names)[names != ""]
    if node_of.index.has_duplicates:
        raise ValueError(f"--edges needs unique ids, but {mode(node_of.index)!r} repeats.")
    reading = replace(
        reading,
        header=None,
        sheet=None,
        names=["source", "target", "weight"],
        ids=set(map(cells.shape, node_of.index)),
        edit=_plain,
    )
    table = files.read(edges, "edges", reading)
    spelled = table.verbatim if is_exact else table.words
    nodes = pd.DataFrame({name: node_of.reindex(spelled(name)).values for name in table.frame})
    ends, weight = _find_columns(table, nodes)
    for end in ends:
        if any(is_unknown := np.isnan(nodes[end].values)):
            where = table.quote(end, is_unknown)
            raise ValueError(f"{where} is an unknown id. Without --id, rows count from 0.")
    reading.notes.append(f"{table.name}: {listed(ends)} are the ends; weights: {weight or 1}.")
    for name in nodes.columns.drop(ends):
        if not (weight or _EDGE_ID.fullmatch(cells.key(name))):
            reading.warn(f"{table.name}: {name!r} is not used. Weights need the name weight.")
    if not weight:
        return Graph(nodes[ends].values, n_nodes)
    given = table[weight].map(lambda cell: cell.get("weight", 1) if type(cell) is dict else cell)
    weights = cells.numbers(given, table.decimal).values
    if any(is_bad := ~(weights >= 0)):
        raise ValueError(f"{table.quote(weight, is_bad)} is no weight of 0 or more.")
    return Graph(nodes[ends].values, n_nodes, weights)


def _plain(line: str) -> str:
    """A line of networkx's without its remark, and with its weight in place of its attributes."""
    weight = re.search(r"""['"]weight['"]+: (?:np\.\w+\()?([-+\w.]+)""", line)
    return _ATTRIBUTES.sub(weight[1] if weight else "1", _REMARK.sub("", line))


def _find_columns(table: Table, nodes: pd.DataFrame) -> tuple[list[str], str]:
    """The two columns that hold the ends, and the one, if any, that holds the weights.

    `nodes` has the node that each cell names, or NaN.
    """
    names = list(nodes)
    weights = [n for n in names if _WEIGHT.fullmatch(cells.key(n))] if table.named else names[2:]
    ends = [name for name in names if _END.fullmatch(cells.key(name))]
    if len(ends) != 2:
        ends = [name for name in names if name not in weights]
    if len(ends) > 2:
        ends = [n for n in ends if nodes[n].notna().all() and not _EDGE_ID.fullmatch(cells.key(n))]
    # Without a header, the first of three columns may number the edges.
    counts_up = not table.named and set(nodes[names[0]].diff().dropna()) == {1}
    may_be_end = counts_up and any(
        nodes[n].notna().all() and nodes[n].nunique() > 3 for n in weights
    )
    if len(ends) != 2 or len(weights) > 1 or may_be_end:
        raise ValueError(
            f"{table.name} needs a header with two columns of ids, called source and target, and "
            f"may have one called weight. Its columns are {listed(names)}."
        )
    return ends, "".join(weights)
