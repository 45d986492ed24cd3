"""The exact likelihood of rows under one condition, and their expected clean signal.

    x | j, c ~ N(a·μ_j + b, a²C_j + N + diag(faults))
    E[z | x, j, c] = μ_j + a·C_j (a²C_j + N + diag(faults))⁻¹ (x − a·μ_j − b)

`faults` (n, m) is noise in single cells of single rows. It is infinite in a missing cell, which
gives that cell a precision of 0 and so integrates it out. Every covariance is a diagonal plus a few
axes, so Woodbury's identity inverts it in two small steps: the shared axes, then each component's.
A row with only k faults instead corrects the inverse that has none, by a k × k solve.

Categories are independent within a component, and no condition touches them. So a row's levels
only change the components' prior weights.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rrl._checks import Array
from rrl._noise import softmax
from rrl._signal.conditions import CLEAN, Condition, split_gaps
from rrl._signal.mixture import Mixture

BLOCK = 2**18  # numbers at a time, which fit the processor's cache
FEW_FAULTS = 20  # up to here the k × k solve is the quicker
FEW_MATRICES = 100  # for fewer, LAPACK is quicker than `_inverse_root`
NO_FAULT = 1e-30  # the variance of a sound cell that only pads a solve to the size of its block
# A row's gain and distance both start from 1, with the weight of this many cells. That steadies
# them where there are few cells, or little signal.
PRIOR_CELLS = 10


class Likelihood(NamedTuple):
    """What the mixture makes of n rows. Rows run along the last axis, where NumPy is fastest."""

    evidence: Array  # (n,) log p(x)
    classes: Array  # (K, n) log p(x | k), up to a constant for each row
    distance: Array  # (n,) squared Mahalanobis distance to the likeliest component, per cell
    gain: Array  # (n,) how much of that component's mean the row holds; 1 is all of it
    components: Array  # (J, n) p(j | x)
    denoised: Array  # (m, n) E[z | x]. Unless it was asked for, it may hold in faulty cells only.
    repaired: Array  # (n, m) the rows, with that in their faulty cells
    faults: Array  # (n, m) with the gaps, or one column of 0


class _Fit(NamedTuple):
    """What both ways of inverting give, for n rows."""

    evidence: Array
    components: Array
    likeliest: Array  # component
    distance: Array  # to that, and not yet per cell
    denoised: Array


class _Inverses(NamedTuple):
    """For each of p patterns of faults, the inverse covariances K − H_jᵀH_j, where K = P − GᵀG."""

    precision: Array  # P (p, 1, m)
    shared: Array  # G (p, q, m)
    own: Array  # every H_j (p, J·r, m)
    own_roots: Array  # (p, J, r, r), which turn own[j] K into H_j
    means: Array  # K times the means (p, J, m)
    own_means: Array  # H_j times the means (p, J·r, 1)
    squares: Array  # the means' squared lengths under K (p, J, 1)
    logdet: Array  # (J, p)


_Blocks = Iterator[tuple[Array, _Fit]]  # the numbers of some rows, and their fit

# Rows without faults are the common case, so their inverses are kept while the model lives.
_FAULTLESS: WeakKeyDictionary[Mixture, WeakKeyDictionary[Condition, _Inverses]]
_FAULTLESS = WeakKeyDictionary()


def evaluate(
    mixture: Mixture,
    condition: Condition,
    X: Array,
    levels: Array | None = None,
    faults: Array | float = 0.0,
    *,
    denoise: bool = False,
) -> Likelihood:
    """The likelihood of rows with these `levels`, and the numbers `X` (n, m), NaN in their gaps."""
    X, gaps = split_gaps(X)
    faults = gaps + faults
    prior = mixture.log_weights[:, None]
    if levels is not None and levels.size:
        prior = prior + mixture.log_levels[levels.T].sum(axis=0).T
    known = _FAULTLESS.setdefault(mixture, WeakKeyDictionary())
    if condition not in known:
        known[condition] = _invert(mixture, condition, 0 * mixture.means[:1])
    faultless = known[condition]
    if faults.any():
        prior = prior + np.zeros(len(X))
        blocks = _by_blocks(mixture, condition, faultless, X, faults, prior, denoise)
        rows, fits = zip(*blocks, strict=True)
        order = np.hstack(rows).argsort()
        fit = _Fit(*(np.hstack(field).take(order, -1) for field in zip(*fits, strict=True)))
        X = np.where(faults, fit.denoised.T, X)
    else:
        fit = _by_woodbury(mixture, condition, faultless, X[None], prior, denoise)

    means = faultless.means[0, fit.likeliest]
    return Likelihood(
        evidence=fit.evidence,
        classes=np.log(mixture.by_class(fit.components)) - mixture.log_prior[:, None],
        distance=per_cell(fit.distance.clip(min=0), X.shape[1] - np.isinf(faults).sum(axis=1)),
        gain=per_cell(np.vecdot(X, means), faultless.squares.take(fit.likeliest)),
        components=fit.components,
        denoised=fit.denoised,
        repaired=X,
        faults=faults,
    )


def fill_gaps(mixture: Mixture, X: Array) -> Array:
    """The rows with each NaN replaced by its expected value, if the row is otherwise clean."""
    return evaluate(mixture, CLEAN, X).repaired if np.isnan(X).any() else X


def per_cell(measured: Array, expected: Array | int) -> Array:
    """A gain, or a distance per cell."""
    return (measured + PRIOR_CELLS) / (expected + PRIOR_CELLS)


def _bayes(prior: Array, distances: Array, logdet: Array, denoised: Array) -> _Fit:
    """Bayes' rule over the components. The first three arguments are (J, n)."""
    joint = distances * -0.5
    joint += prior - logdet / 2
    likeliest = joint.argmax(axis=0)
    at = likeliest, np.arange(len(likeliest))
    components = softmax(joint, least=-600)
    return _Fit(joint[at] - np.log(components[at]), components, likeliest, distances[at], denoised)


def _by_blocks(
    mixture: Mixture,
    condition: Condition,
    faultless: _Inverses,
    X: Array,
    faults: Array,
    prior: Array,
    denoise: bool,
) -> _Blocks:
    """Blocks of rows, each fitted in the way that suits its faults."""
    n_faults = np.count_nonzero(faults, axis=1)
    if len(at := np.flatnonzero(n_faults == 0)):
        yield at, _by_woodbury(mixture, condition, faultless, X[None, at], prior[:, at], denoise)

    # The k × k solve needs each inverse as a matrix, and denoises only the faulty cells.
    small = mixture.means.size * X.shape[1] <= BLOCK
    plain = condition.name in ("clean", "broken") or (condition.name == "noise" and not denoise)
    few = FEW_FAULTS if small and plain else 0
    if len(at := np.flatnonzero((n_faults > 0) & (n_faults <= few))):
        yield from _by_solves(mixture, faultless, X, faults, prior, at[n_faults[at].argsort()])

    # Rows with the same faults share their inverses. Patterns with as many rows are stacked.
    sharing = defaultdict(list)
    for row in np.flatnonzero(n_faults > few):
        sharing[faults[row].tobytes()].append(row)
    step = 1 + BLOCK // (mixture.own.size + mixture.means.size + mixture.shared.size)
    for _, patterns in groupby(sorted(sharing.values(), key=len), key=len):
        for rows in _blocks(np.array(list(patterns)), step):
            inverses = _invert(mixture, condition, faults[rows[:, 0]])
            at = rows.ravel()
            yield at, _by_woodbury(mixture, condition, inverses, X[rows], prior[:, at], True)


def _blocks(rows: Array, size: int) -> list[Array]:
    return np.split(rows, range(size, len(rows), size))


def _invert(mixture: Mixture, condition: Condition, faults: Array) -> _Inverses:
    """The inverses for some patterns of `faults`, (p, m)."""
    p, m = faults.shape
    variances = condition.gain**2 * mixture.floor + condition.level + faults[:, None]
    precision = 1 / variances
    axes = np.vstack([condition.gain * mixture.shared, condition.factor.reshape(-1, m)])
    weighted = axes * precision
    root, logdet = woodbury_root(np.tensordot(weighted, axes.T, 1))
    shared = root @ weighted
    logdet += np.log(np.where(precision, variances, 1)).sum(axis=(1, 2))

    def times_k(rows: Array) -> Array:
        return rows * precision - np.tensordot(shared, rows.T, 1).mT @ shared

    axes = condition.gain * mixture.own
    own = times_k(axes.reshape(-1, m)).reshape(p, *axes.shape)
    own_roots, own_logdet = woodbury_root(own @ axes.mT.copy())
    own = own_roots @ own
    centers = condition.gain * mixture.means + condition.offset
    means = times_k(centers)
    return _Inverses(
        precision=precision,
        shared=shared,
        own=own.reshape(p, -1, m),
        own_roots=own_roots,
        means=means,
        own_means=(own @ centers[..., None]).reshape(p, -1, 1),
        squares=np.vecdot(means, centers)[..., None],
        logdet=logdet + own_logdet.T,
    )


def _by_woodbury(
    mixture: Mixture, condition: Condition, inv: _Inverses, X: Array, prior: Array, denoise: bool
) -> _Fit:
    """The fit of `X` (p, n, m), which holds n rows for each of the inverses' patterns."""
    p, n, m = X.shape
    J = len(mixture.means)
    shared = inv.shared @ X.mT
    own = inv.own @ X.mT
    own -= inv.own_means
    own = own.reshape(p, J, -1, n)
    # xᵀKx is added last: all components share it, and it would round their differences away.
    length = np.ravel((X**2 @ inv.precision.mT)[..., 0] - np.einsum("pqn,pqn->pn", shared, shared))
    distances = inv.squares - 2 * (inv.means @ X.mT) - np.einsum("pjrn,pjrn->pjn", own, own)
    logdet = inv.logdet.repeat(n, axis=1) if p > 1 else inv.logdet
    fit = _bayes(prior, _side_by_side(distances), logdet, denoised=X[0].T)
    if denoise:  # Σ_j p(j | x) (μ_j + a·C_j u_j), with u_j the inverse covariance times x's offset
        weights = fit.components.reshape(J, p, n).swapaxes(0, 1)
        own *= weights[:, :, None]
        u = (X * inv.precision).mT - inv.means.mT @ weights - inv.shared.mT @ shared
        u -= inv.own.mT @ own.reshape(p, -1, n)
        denoised = mixture.means.T @ weights
        denoised += condition.gain * (mixture.floor * u + mixture.shared.T @ (mixture.shared @ u))
        denoised += mixture.own.reshape(-1, m).T @ (inv.own_roots.mT @ own).reshape(p, -1, n)
        fit = fit._replace(denoised=_side_by_side(denoised))
    return fit._replace(evidence=fit.evidence - length / 2, distance=fit.distance + length)


def _by_solves(
    mixture: Mixture, inv: _Inverses, X: Array, faults: Array, prior: Array, rows: Array
) -> _Blocks:
    """Blocks of the `rows`, with their fit, for a condition that is only a level of noise.

    Let Λ be an inverse covariance without faults, and D the faults in the cells S. With
    u = (Λ(x − μ))_S, the faults added (Λ_SS + D⁻¹)⁻¹u to those cells, and uᵀ times that to the
    squared distance. The rows come by their number of faults, so a block needs little padding.
    """
    J, m = mixture.means.shape
    own = inv.own.reshape(mixture.own.shape)
    inverses = np.eye(m) * inv.precision - inv.shared.mT @ inv.shared - own.mT @ own
    means = np.einsum("jab,jb->aj", inverses, mixture.means)
    squares = np.vecdot(means.T, mixture.means)
    inverses = inverses.T.copy()  # (m, m, J)

    typical = np.count_nonzero(faults[rows]) // len(rows)
    for block in _blocks(rows, 1 + BLOCK // (J * (2 * m + typical**2))):
        x = X[block]
        noise = faults[block]
        each = np.arange(len(block))
        k = int(np.count_nonzero(noise[-1]))
        cells = np.argsort(noise == 0, stable=True).T[:k]  # (k, n)
        variances = np.maximum(noise[each, cells], NO_FAULT)[..., None]
        inner = inverses.reshape(-1, J).take(m * cells[:, None] + cells, axis=0)
        inner[np.diag_indices(k)] += 1 / variances
        root, logdet = _inverse_root(inner)  # (k, k, n, J)
        logdet += np.log(np.nan_to_num(variances, posinf=1)).sum(axis=0)

        products = np.tensordot(x, inverses, 1)
        white = np.einsum("abnj,bnj->anj", root, products[each, cells] - means[cells])
        distances = (x[:, None] @ products)[:, 0] - 2 * x @ means + squares
        distances -= np.einsum("anj,anj->nj", white, white)
        fit = _bayes(prior[:, block], distances.T, inv.logdet + logdet.T, denoised=x.T)
        x[each, cells] -= np.einsum("abnj,anj->bn", root, white * fit.components.T)
        yield block, fit


def _side_by_side(stack: Array) -> Array:
    """(p, k, n) as (k, p·n)."""
    return stack.swapaxes(0, 1).reshape(stack.shape[1], -1)


def woodbury_root(gram: Array) -> tuple[Array, Array]:
    """L⁻¹ and log |LLᵀ|, where LLᵀ = I + gram, for a stack (..., k, k)."""
    inner = np.eye(gram.shape[-1]) + gram
    if np.prod(gram.shape[:-2]) < FEW_MATRICES:
        root = np.linalg.cholesky(inner)
        return np.linalg.inv(root), 2 * np.log(np.linalg.diagonal(root)).sum(axis=-1)
    root, logdet = _inverse_root(inner.T.copy())
    return root.T.mT.copy(), logdet.T


def _inverse_root(A: Array) -> tuple[Array, Array]:
    """L⁻¹ in place of A = LLᵀ, and log |A|, for a stack (k, k, ...).

    Cholesky's steps run over the whole stack at once. LAPACK's calls take several times as long.
    """
    for i in range(len(A)):
        row = np.einsum("ab...,b...->a...", A[:i, :i], A[i, :i])
        A[i, i] = 1 / np.sqrt(A[i, i] - np.einsum("a...,a...->...", row, row))
        row *= -A[i, i]
        A[i, :i] = np.einsum("a...,ab...->b...", row, A[:i, :i])
        A[i, i + 1 :] = 0
    return A, -2 * np.log(A.diagonal()).sum(axis=-1)
