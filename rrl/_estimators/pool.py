"""Pool the mixture with two linear classifiers, by weights that depend on the row's damage.

    p(k | x) = Σ_c p(c | x) softmax_k(logit)
    logit_k = log p(k) + η_k + w₁·log p(x | k, c) + w₂·logistic_k(x) + w₃·discriminant_k(x)
    w = exp(θ · damage) · min(gain, strain^−γ)

Real classes are not Gaussian, which a logistic regression does not mind. With few rows both
overfit, which a heavily shrunk discriminant does not. θ is fitted on held-out rows and on augmented
copies of them. So is the class bias η, which corrects a mixture that spills over a class's edge,
and fades with any damage.

The second factor of w is at most 1, and allows for damage that no copy had. `gain` is the strength
of the row's signal, as a share of the usual: when a signal fades by a, Bayes' rule scales its
logits by a. `strain` is the row's distance from the mixture, as a multiple of what nine in ten
held-out rows keep within.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from rrl._checks import Array
from rrl._estimators.linear import LinearExperts
from rrl._noise import softmax
from rrl._signal.conditions import Condition
from rrl._signal.encoder import Baseline, Encoder
from rrl._signal.likelihood import Likelihood, woodbury_root
from rrl._signal.posterior import Hypothesis, Posterior

# A row's own gain also measures how hard it is, which its logits show already, so it counts only
# down to this.
MIN_GAIN = 0.7
KNEES = np.array([[0.03], [0.5], [8.0]])  # a weight may change its trend at these noise variances
BIAS_DEVIATION = 0.2  # of the prior on η; for θ it is 1
CURVATURE = 0.1  # of a typical row's log loss in θ, which only speeds up the optimiser
MAX_LOG_WEIGHT = 10  # keeps the optimiser's trial steps from overflow


class ExpertLogits(NamedTuple):
    """What is pooled, for n rows."""

    experts: Array  # (3, K, n) from the mixture and the two linear experts
    # (terms, n) what θ weighs: 1, the noise past each knee, and the lost share of the signal
    damage: Array
    gain: Array  # (n,)
    distance: Array  # (n,)

    @property
    def intact(self) -> Array:
        """The share of η that is left, (n,)."""
        return np.exp(-self.damage[1]) * (1 - self.damage[-1])

    def margins(self, y: Array) -> Array:
        """How far each expert puts each row's true class above the average class, (3, n)."""
        return self.experts[:, y, range(len(y))] - self.experts.mean(axis=1)


class Pool(NamedTuple):
    """The experts' weights, and what the held-out rows that set them were like."""

    theta: Array  # (3, terms)
    strain_powers: Array  # γ (3, 1)
    baseline: Baseline
    bias: Array | float = 0.0  # η (K, 1)

    def predict_proba(self, log_prior: Array, logits: ExpertLogits) -> Array:
        """p(k | x, c), (K, n)."""
        weights = np.exp(self.theta @ logits.damage) * self.caution(logits)
        pooled = np.einsum("en,ekn->kn", weights, logits.experts)
        pooled += self.bias * logits.intact + log_prior[:, None]
        return softmax(pooled)

    def caution(self, logits: ExpertLogits) -> Array:
        """min(gain, strain^−γ), (3, n). The usual gain is about held-out rows' lower quartile."""
        median, tail, _ = self.baseline.gain
        gain = np.maximum(2 * logits.gain / (median + tail), MIN_GAIN)
        strain = np.maximum(logits.distance / self.baseline.distance.tail, 1)
        return np.minimum(gain, strain**-self.strain_powers)


class Experts(NamedTuple):
    """All that a classifier adds to its encoder."""

    linear: LinearExperts
    pool: Pool
    margins: Array  # (3,) the mean of each expert's margins on held-out rows
    taught_pools: tuple[Pool, ...] = ()  # one for each of the encoder's taught conditions

    def pool_for(self, encoder: Encoder, condition: Condition) -> Pool:
        pairs = zip(encoder.taught, self.taught_pools, strict=True)
        return next((pool for taught, pool in pairs if taught.condition is condition), self.pool)

    def predict_proba(self, encoder: Encoder, posterior: Posterior) -> Array:
        """p(k | x), (n, K)."""

        def under(hypothesis: Hypothesis) -> Array:
            condition, rows, _, likelihood = hypothesis
            logits = expert_logits(self.linear, condition, likelihood, posterior.levels[rows])
            pool = self.pool_for(encoder, condition)
            return pool.predict_proba(encoder.mixture.log_prior, logits)

        return posterior.average(posterior.weights, under).clip(max=1)  # the sum may round to more


def expert_logits(
    linear: LinearExperts, condition: Condition, likelihood: Likelihood, levels: Array
) -> ExpertLogits:
    """The linear experts read the row less any offset or move, with its faulty cells repaired."""
    rows = likelihood.denoised if condition.name == "mechanism" else likelihood.repaired.T
    if np.ndim(condition.offset):
        rows = rows - np.mean(condition.offset, axis=0)[:, None]
    experts = np.empty((3, *likelihood.classes.shape))
    experts[0] = likelihood.classes
    np.matmul(linear.coef, rows, out=experts[1:])
    experts[1:] += linear.intercept
    for column in levels.T:
        experts[1] += linear.levels[column].T
    lost = linear.lost_share(likelihood.faults, levels)
    experts[1:, :, lost == 1] = 0
    damage = np.ones((len(KNEES) + 2, len(lost)))
    damage[1:-1] = np.log1p(condition.level / KNEES) if condition.name == "noise" else 0
    damage[-1] = lost
    return ExpertLogits(experts, damage, likelihood.gain, likelihood.distance)


def join(parts: list[ExpertLogits]) -> ExpertLogits:
    """The logits of several batches of rows, as one."""
    return ExpertLogits(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))


def fit_pool(prior: Pool, log_prior: Array, logits: ExpertLogits, y: Array, weights: Array) -> Pool:
    """The pool with the least weighted log loss, under a normal prior around `prior`."""
    experts = logits.experts * prior.caution(logits)[:, None]
    damage = logits.damage
    reach_of_bias = BIAS_DEVIATION * logits.intact
    truth = y, np.arange(len(y))
    # The terms are nearly collinear. Whitening them saves most of the optimiser's steps.
    whiten, _ = woodbury_root(CURVATURE * (damage * weights) @ damage.T)

    def unpack(flat: Array) -> tuple[Array, Array]:
        change, bias = np.split(flat, [prior.theta.size])
        return change.reshape(prior.theta.shape) @ whiten, bias[:, None]

    def loss(flat: Array) -> tuple[float, Array]:
        change, bias = unpack(flat)
        scale = np.exp(((prior.theta + change) @ damage).clip(max=MAX_LOG_WEIGHT))
        pooled = np.einsum("en,ekn->kn", scale, experts) + log_prior[:, None] + bias * reach_of_bias
        errors = softmax(pooled)
        value = weights @ (pooled.max(axis=0) - np.log(errors.max(axis=0)) - pooled[truth])
        value += (np.vdot(change, change) + np.vdot(bias, bias)) / 2
        errors[truth] -= 1
        errors *= weights
        slopes = np.einsum("ekn,kn->en", experts, errors) * scale
        by_theta = (slopes @ damage.T + change) @ whiten.T
        return value, np.append(by_theta, errors @ reach_of_bias + bias.T)

    start = np.zeros(prior.theta.size + len(log_prior))
    options = {"gtol": 0.05, "ftol": 0}  # to a twentieth of a posterior deviation
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    change, bias = unpack(best)
    return prior._replace(theta=prior.theta + change, bias=BIAS_DEVIATION * bias)
