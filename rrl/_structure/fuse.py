"""Let rows borrow from their neighbours, each in proportion to how unsure it is."""

import warnings

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.exceptions import ConvergenceWarning

from rrl._checks import Array, check_nonnegative
from rrl._gaussians import Gaussians
from rrl._structure.graph import Graph, check_graph

_MAX_STEPS = 1000


def fuse(z: Gaussians, graph: Graph, strength: float = 1.0, *, floor: float = 0.0) -> Gaussians:
    """Combine each row's Gaussian with its neighbours'.

    The fused means Z minimise ``sum(p[i] * |Z[i] - mean[i]|**2) + strength * trace(Z.T @ L @ Z)``,
    where ``p[i]`` is 1 / (row i's mean variance + `floor`). So a noisy row borrows from its
    neighbours without polluting them. A fused variance averages the row's own, with weight
    ``p[i]``, and its squared distances to its fused neighbours, with weight `strength` for each
    unit of edge weight. It shrinks where they agree, and grows where they disagree.

    This trusts the graph that it is given. :class:`ReliableClassifier` learns how far to.

    Parameters
    ----------
    z : Gaussians
    graph : Graph
        One node for each row. A node with no edges keeps its Gaussian.
    strength : float
        The precision of the belief that two neighbours are equal, in units of 1 / variance.
    floor : float
        How much even noise-free neighbours differ, as a variance.

    Examples
    --------
    >>> z = Gaussians([[0.0], [10.0]], [[0.01], [100.0]])
    >>> fuse(z, Graph([(0, 1)], n_nodes=2)).mean.round(1)
    array([[0. ],
           [0.1]])
    """
    if not isinstance(z, Gaussians):
        raise TypeError(f"z must be rrl.Gaussians(mean, variances), not {type(z).__name__}.")
    check_graph(graph, len(z))
    check_nonnegative(strength, "strength")
    check_nonnegative(floor, "floor")
    precision = 1 / (z.trace() / z.mean.shape[1] + floor)
    links = strength * graph.adjacency()
    mean = z.mean.copy()
    smooth(mean, precision, links)

    pull = strength * graph.degrees()[:, None]
    along = np.linalg.solve(z.basis, (mean - np.median(mean, axis=0)).T).T
    disagreement = (links @ along**2 - 2 * along * (links @ along) + pull * along**2).clip(min=0)
    total = precision[:, None] + pull
    own = precision[:, None] / total
    # Single cells count as far as the row does.
    scales = None if z.scales is None else z.scales**own
    factors = None if z.factors is None else z.factors * np.sqrt(own)[:, None]
    variances = own * z.variances + disagreement / total
    return Gaussians(mean, variances, z.basis, scales=scales, factors=factors)


def smooth(X: Array, precision: Array, links: sparse.csr_array, *, rough: bool = False) -> None:
    """Overwrite `X` with the Z that solves ``(P + L) Z = P X``. A node without links keeps its row.

    P is diag(precision), and L the Laplacian of `links`. A large graph has no room for a copy.
    """
    # A block of columns is one cache line wide. It is solved as one vector, to share each product.
    dtype, width, tolerance = (np.float32, 16, 1e-3) if rough else (np.float64, 8, 1e-10)
    degrees = links.sum(axis=1)
    scaling = sparse.diags_array((precision + degrees) ** -0.5)  # Jacobi's preconditioner
    coupling = (scaling @ links @ scaling).astype(dtype)

    def product(flat: Array) -> Array:
        return flat - (coupling @ flat.reshape(len(X), -1)).ravel()

    for block in np.hsplit(X, range(width, X.shape[1], width)):
        center = precision @ block / precision.sum()  # a constant passes through, and hides errors
        target = scaling @ (precision[:, None] * (block - center))
        size = np.abs(target).max(axis=0) + 1e-300  # so that all columns count alike
        system = LinearOperator((target.size, target.size), product, dtype=dtype)
        flat = (target / size).astype(dtype).ravel()
        flat, failed = cg(system, flat, rtol=tolerance, maxiter=_MAX_STEPS)
        linked = degrees[:, None] > 0
        np.copyto(block, center + scaling @ flat.reshape(target.shape) * size, where=linked)
        if failed:
            warnings.warn(
                f"Fusion did not converge in {_MAX_STEPS} steps. "
                "Lower the strength, or the largest edge weights.",
                ConvergenceWarning,
                stacklevel=3,
            )
