"""Lists of edges, as graph libraries and collections write them."""

import numpy as np
import pytest

from rrl_audit.reading.edges import read_graph
from rrl_audit.reading.table import Reading


@pytest.mark.parametrize(
    ("edges", "weights"),
    [
        ("0 2 {}\n5 7 {}\n", [1, 1]),
        ("0 2 {'weight': 3}\n5 7 {'colour': 'dark red', 'weight': np.float64(0.5)}\n", [3, 0.5]),
        ("0,2,{'weight': 3, 'k': 1}\r\n5,7,{}\r\n", [3, 1]),
        ("# Directed graph\n# Nodes: 80 Edges: 2\n# FromNodeId\tToNodeId\n0\t2\n5\t7\n", [1, 1]),
        ("% sym positive weights\n% 2 80 80\n0 2 3\n5 7 2\n", [3, 2]),
        ("0 2  # the first\n# 3 4\n5 7\n#end", [1, 1]),
        ("# weight source target\n3 0 2\n2 5 7\n", [3, 2]),
        ("edge_id,node1,node2\n10,0,2\n11,5,7\n", [1, 1]),
        ("id,parent,child,weight\n10,0,2,3\n11,5,7,2\n", [3, 2]),
        ("relation,user,friend\nlikes,0,2\nknows,5,7\n", [1, 1]),
        ("Source,Target,Type,Id,Label,Weight\n0,2,Undirected,0,,3\n5,7,Undirected,1,,2\n", [3, 2]),
        (",0,1\n0,0,2\n1,5,7\n", [1, 1]),
        ([(0, 2, 3), (5, 7, 1)], [3, 1]),
        ([(0, 2, {"weight": 3}), (5, 7, {})], [3, 1]),
        (np.array([[0, 5, 2, 7], [2, 7, 0, 5]]), [1, 1]),
        ("0 2 1.5\n5 7 0.5\n", [1.5, 0.5]),
    ],
)
def test_edges_have_the_right_ends(write, edges, weights):
    graph = read_graph(write(edges) if isinstance(edges, str) else edges, None, 80, Reading())
    assert graph.edges.tolist() == [[0, 2], [5, 7]] and graph.weights.tolist() == weights


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("e,p,q\n0,0,2\n1,5,7\n", "called source and target"),
        ("".join(f"{k},{2 * k},{3 * k + 1}\n" for k in range(9)), "needs a header"),
        ("%%MatrixMarket matrix coordinate real general\n9 9 1\n1 2 1\n", "Matrix Market"),
        ("graph [\n  node [\n    id 0\n  ]\n]\n", "GML"),
    ],
)
def test_unclear_edges_are_refused(write, edges, message):
    with pytest.raises(ValueError, match=message):
        read_graph(write(edges), None, 80, Reading())


@pytest.mark.parametrize("ids", [["a", "b", "c"], ["#a", "#b", "#c"]])
def test_a_comment_among_named_nodes_is_no_edge(write, ids):
    edges = write("# friends\n{0} {1}\n# more\n{1} {2}\n".format(*ids))
    assert read_graph(edges, ids, 3, Reading()).edges.tolist() == [[0, 1], [1, 2]]


def test_a_column_that_may_hold_weights_gets_a_warning(write):
    edges = write("id,source,target,strength\n0,0,2,0.5\n1,5,7,3\n")
    read_graph(edges, None, 80, reading := Reading())
    [warning] = reading.warnings
    assert "'strength' is not used" in warning
