"""The mean and the covariance of each row's clean signal."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import linalg

from rrl._checks import Array
from rrl._gaussians import Gaussians
from rrl._noise import mean_level
from rrl._signal.conditional import conditionals, quantiles_of
from rrl._signal.conditions import CLEAN, LEVELS
from rrl._signal.encoder import Encoder
from rrl._signal.mixture import Mixture
from rrl._signal.posterior import Hypothesis, Posterior
from rrl._signal.spectrum import FLOOR, MAX_AXES

HIDDEN_NOISE = 0.03  # a variance that goes unseen, as clean rows differ by as much among themselves
HIDDEN_SHARE = 0.25  # and so does this share of the narrowest axis's variance
N_COMPONENTS = 8  # draws of a row's component, whose means show the doubt about it
NOISE_DOUBT = 12  # few cells show their noise only roughly, so m are widened by 1 + this / m^1.5


def is_reduced(encoder: Encoder) -> bool:
    """Whether encodings lie along the screen's axes, as for wide rows with no groups."""
    return len(encoder.reach) > MAX_AXES and not encoder.screen.groups


def denoise(encoder: Encoder, X: Array) -> Gaussians:
    """The posterior of the clean numbers in standard units, and then of the indicators."""
    m = len(encoder.reach)
    shown, _ = encoder.layout.shown()
    axes = linalg.block_diag(encoder.screen.overall.axes, np.eye(len(shown)))
    mean, cells = np.zeros((2, len(X), len(axes)))  # `cells` is the variance that faults add
    variances = np.zeros((len(X), axes.shape[1]))
    factors = np.zeros((len(X), 0, len(axes)))
    for chunk, posterior in encoder.posteriors(X, denoise=True):
        numbers = posterior.average(posterior.weights, lambda h: h.likelihood.denoised)
        along_axes = posterior.average(posterior.weights, partial(_under_noise, encoder, posterior))
        levels = encoder.level_probabilities(posterior, posterior.weights)[:, shown]
        mean[chunk] = np.hstack([numbers, levels])
        variances[chunk] = FLOOR + np.hstack([along_axes, levels * (1 - levels).clip(min=0)])
        for rows, in_cells, roots in _under_faults(encoder.mixture, posterior):
            if (more := roots.shape[1] - factors.shape[1]) > 0:
                factors = np.pad(factors, [(0, 0), (0, more), (0, 0)])
            cells[chunk][rows, :m] = in_cells
            factors[chunk][rows, : roots.shape[1], :m] = roots

    if is_reduced(encoder):
        return Gaussians(mean @ axes, variances + cells @ axes**2, factors=factors @ axes)
    overlaps = axes.T**2 + FLOOR / axes.size
    usual = variances @ overlaps / overlaps.sum(axis=0)  # in each cell
    if m > MAX_AXES:  # too wide for a basis
        return Gaussians(mean, usual + cells, factors=factors)
    scales = np.sqrt(1 + cells / usual) if cells.any() else None
    return Gaussians(mean, variances, axes, scales=scales, factors=factors)


def restore(encoder: Encoder, z: Gaussians) -> Gaussians:
    """Gaussians from `denoise` in the user's units and order, unless they are reduced."""
    if is_reduced(encoder):
        return z
    units = encoder.units
    m = len(units.scale)
    mean = z.mean.copy()
    slopes = np.ones_like(mean)
    mean[:, :m], slopes[:, units.heavy] = units.restore(z.mean[:, :m])
    scale = np.r_[units.scale, np.ones(len(z.basis) - m)]
    scales = slopes if z.scales is None else slopes * z.scales

    first = m - len(encoder.layout.numbers)  # past the stand-in of a table with no numbers
    order = first + np.r_[encoder.layout.numbers, encoder.layout.shown()[1]].argsort(stable=True)
    return Gaussians(
        mean[:, order],
        z.variances[:, first:],
        (scale[:, None] * z.basis)[order, first:],
        scales=scales[:, order] if np.any(scales != 1) else None,
        factors=(z.factors * (scale * slopes)[:, None])[..., order],
    )


@np.errstate(over="ignore", invalid="ignore")
def pooled_covariance(encoder: Encoder) -> Array:
    """The spread of the numbers within the components, in the units of an encoding."""
    units = encoder.units.scale.copy()
    units[encoder.units.heavy] *= encoder.units.knees
    factor = encoder.pooled.factor
    if is_reduced(encoder):
        factor = factor @ encoder.screen.overall.axes
        units = np.ones(factor.shape[1])
    factor = factor * units
    return factor.T @ factor + np.diag(encoder.pooled.rest * units**2)


def _under_noise(encoder: Encoder, posterior: Posterior, hypothesis: Hypothesis) -> Array:
    """The variances along the screen's axes that a hypothesis's noise leaves, (p, its rows).

    Along an axis where the signal has variance λ and the noise s, a share s / (λ + s) of the row is
    lost. The components' means stand in for it, and bring the doubt about which it is.
    """
    condition, rows, faults, likelihood = hypothesis
    _, axes, variances, _ = encoder.screen.overall
    m = len(axes)
    hidden = max(HIDDEN_NOISE, HIDDEN_SHARE * variances[-1])
    level = mean_level(posterior.noise[:, rows], LEVELS)
    noise = condition.level + np.sum((condition.factor.reshape(-1, m) @ axes) ** 2, axis=0)[:, None]
    unseen = 3 * hidden  # as much as a clean row allows for
    if condition.name == "noise":
        noise = np.maximum(noise, level) + HIDDEN_NOISE
        unseen = 0
    elif condition is CLEAN:
        # Faint noise passes for clean, and is then larger than it looks. But a row has one fault at
        # a time, or the noise that gaps might hide would drown their own variance.
        unseen = (hidden + 2 * level) * ~faults.any(axis=1)

    spread = np.sum((encoder.pooled.factor @ axes) ** 2, axis=0)[:, None] + encoder.pooled.rest
    lost = noise / (condition.gain**2 * spread + noise)
    means = axes.T @ encoder.mixture.means.T
    doubt = means**2 @ likelihood.components - (means @ likelihood.components) ** 2
    return unseen + (1 + NOISE_DOUBT / m**1.5) * (lost * spread + lost**2 * doubt.clip(min=0))


def _under_faults(mixture: Mixture, posterior: Posterior) -> Iterator[tuple[Array, Array, Array]]:
    """Blocks of rows, and their faulty cells' covariance: variances (·, m) and factors (·, r, m).

    It is that under the likeliest hypothesis and its likeliest component, plus the spread of the
    means under a few other components.
    """
    best = posterior.weights.argmax(axis=0)
    for h, (condition, rows, faults, likelihood) in enumerate(posterior.hypotheses):
        at = (best[rows] == h) & faults.any(axis=1)
        if not at.any():
            continue
        rows = rows[at]
        X = posterior.X[rows]
        faults = faults[at]
        components = likelihood.components[:, at]
        drawn = quantiles_of(components, np.arange(0.5, N_COMPONENTS) / N_COMPONENTS)
        pairs, pair = np.unique_inverse(drawn + len(components) * np.c_[: len(rows)])
        i, j = divmod(pairs, len(components))
        means = np.vstack([z.mean for _, z in conditionals(mixture, condition, X[i], faults[i], j)])
        between = (means[pair] - likelihood.denoised.T[at, None]) / np.sqrt(N_COMPONENTS)

        for block, z in conditionals(mixture, condition, X, faults, components.argmax(axis=0)):
            faulty = faults[block] > 0
            axes = np.hstack([z.axes, between[block]]) * faulty[:, None]
            # They are 0 in the sound cells, so a row needs no more factors than it has faults.
            rank = faulty.sum(axis=1).max()
            widest = np.linalg.eigh(axes @ axes.mT).eigenvectors.mT[:, -rank:]
            yield rows[block], z.variances * faulty, widest @ axes
