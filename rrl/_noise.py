"""Infer how noisy each row is, from that row alone."""

from functools import lru_cache

import numpy as np

from rrl._checks import Array

# Candidate noise variances, in units of the clean rows' mean column variance.
FAINTEST = 1e-3
_LEVELS = np.r_[0, np.geomspace(FAINTEST, 1e3, 48)]
_MOSTLY_CLEAN = np.log(np.r_[len(_LEVELS) - 1, np.ones(len(_LEVELS) - 1)])  # half is on 0


def level_log_densities(squares: Array, variances: Array, levels: Array) -> Array:
    """log N(u; 0, diag(variances) + sI) for each s in `levels`, (levels, n), given u², (n, m).

    Like every density of the signal's model, it leaves out the constant ½ log 2π of each cell.
    """
    slopes, intercepts = _level_terms(*(a.astype(float).tobytes() for a in (variances, levels)))
    densities = slopes @ squares.T
    densities += intercepts
    return densities


@lru_cache(maxsize=8)  # for one row, these take longer than the densities
def _level_terms(variances: bytes, levels: bytes) -> tuple[Array, Array]:
    total = np.frombuffer(variances) + np.frombuffer(levels)[:, None]
    return -0.5 / total, -0.5 * np.log(total).sum(axis=1, keepdims=True)


def mean_level(log_densities: Array, levels: Array) -> Array:
    """The posterior mean of s, under a prior that is even in τ = √s up to 1, with a mass at 0."""
    log_prior = 0.5 * np.log(np.r_[1, levels[1:].clip(max=1)])
    return levels @ softmax(log_densities + log_prior[:, None])


def infer_noise(squares: Array, variances: Array, *, cautious: bool = False) -> Array:
    """The noise variance s of each row u ~ N(0, diag(variances) + sI), given `squares` = u².

    The usual estimate stays near 0 on clean rows: it is the posterior mean of log s. Faint noise
    hides from it, so a covariance needs the `cautious` one, `mean_level`. A row too large for the
    grid is scaled down first, and its estimate scaled back, so that s has no ceiling.
    """
    excess = np.maximum(squares.mean(axis=1) / _LEVELS[-4], 1)
    log_densities = level_log_densities(squares / excess[:, None], variances, _LEVELS)
    if cautious:
        return excess * mean_level(log_densities, _LEVELS)
    posterior = softmax(log_densities + _MOSTLY_CLEAN[:, None])
    return excess * FAINTEST * np.expm1(np.log1p(_LEVELS / FAINTEST) @ posterior)


def softmax(logits: Array, least: float = -50) -> Array:
    """Probabilities down each column. The `least` log odds keep them from slow underflow."""
    odds = logits - logits.max(axis=0)
    np.exp(np.maximum(odds, least, out=odds), out=odds)
    odds /= odds.sum(axis=0)
    return odds
