"""The fast formulas against slow, literal ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from sklearn.covariance import oas

from rrl._estimators import calibration
from rrl._estimators import pool as pooling
from rrl._signal import spectrum
from rrl._signal.conditional import conditionals
from rrl._signal.conditions import Condition
from rrl._signal.encoder import Baseline, Quantiles
from rrl._signal.likelihood import evaluate
from rrl._signal.mixture import Mixture
from rrl._signal.screens import fit_screen


def random_signal(rng, m, rank, owner=(0, 0, 1)):
    owner, weights = np.array(owner), rng.dirichlet(np.full(len(owner), 5))
    means, own = rng.normal(size=(len(owner), m)), rng.normal(size=(len(owner), rank, m))
    prior = np.log(np.bincount(owner, weights))
    levels = np.log(np.vstack([rng.dirichlet([1, 1, 1], len(owner)).T, np.ones(len(owner))]))
    return Mixture(owner, np.log(weights), means, 0.3, rng.normal(size=(2, m)), own, prior, levels)


def covariance(signal, j):
    axes = np.vstack([signal.shared, signal.own[j]])
    return signal.floor * np.eye(axes.shape[1]) + axes.T @ axes


def log_density(x, mean, cov):
    constant = len(x) / 2 * np.log(2 * np.pi)
    return stats.multivariate_normal(mean, cov).logpdf(x) + constant if len(x) else 0.0


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(1, 7), st.integers(0, 3), st.booleans())
def test_the_likelihood_and_the_denoised_row_are_exact(seed, m, rank, faulty):
    rng = np.random.default_rng(seed)
    signal, X = random_signal(rng, m, rank), 2 * rng.normal(size=(9, m))
    c = Condition(
        "any", rng.random(), rng.random(), rng.normal(size=(3, m)), rng.normal(size=(2, m))
    )
    faults = rng.choice([0, 0, 2.5, np.inf], (5, m))[rng.integers(5, size=9)] * 1.0
    faults = faults if faulty else np.zeros_like(X)
    levels = rng.integers(4, size=(9, 1))
    fit = evaluate(signal, c, X, levels, faults, denoise=True)
    [(_, z)] = conditionals(signal, c, X, faults, np.full(9, 2))

    for i, (x, seen) in enumerate(zip(X, np.isfinite(faults), strict=True)):
        joint, expected = [], []
        for j, mean in enumerate(signal.means):
            clean, center = covariance(signal, j), c.gain * mean + c.offset[j]
            cov = c.gain**2 * clean + c.factor.T @ c.factor + np.diag(c.level + faults[i])
            cov = cov[np.ix_(seen, seen)]
            prior = signal.log_weights[j] + signal.log_levels[levels[i, 0], j]
            joint.append(prior + log_density(x[seen], center[seen], cov))
            expected.append(
                mean + c.gain * clean[:, seen] @ np.linalg.solve(cov, (x - center)[seen])
            )
        left = clean - c.gain**2 * clean[:, seen] @ np.linalg.solve(cov, clean[seen])
        np.testing.assert_allclose(z.mean[i], expected[2], atol=1e-8)
        np.testing.assert_allclose(z.axes[i].T @ z.axes[i] + np.diag(z.variances[i]), left, 0, 1e-8)
        posterior = special.softmax(joint)
        assert fit.evidence[i] == pytest.approx(special.logsumexp(joint), abs=1e-8)
        np.testing.assert_allclose(fit.denoised[:, i], posterior @ expected, atol=1e-8)
        classes = special.softmax(fit.classes[:, i] + signal.log_prior)
        np.testing.assert_allclose(classes, np.bincount(signal.owner, posterior), atol=1e-8)


@pytest.mark.parametrize("rank", [2, 6])
def test_a_spectrum_gives_gaussian_densities(rank):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 6)) @ rng.normal(size=(6, 6)) + 3
    fit = spectrum.fit_spectrum(X, np.ones(50))
    fit = fit if rank == 6 else fit.truncated(rank)
    cov = (fit.axes * (fit.variances - fit.rest)) @ fit.axes.T + fit.rest * np.eye(6)
    found, along = fit.log_densities(X, np.array([0, 2.0]))
    for row, level in zip(found, (0, 2), strict=True):
        slow = [log_density(x, fit.center, cov + level * np.eye(6)) for x in X]
        np.testing.assert_allclose(row, slow)
    np.testing.assert_allclose(fit.log_density(X), found[0])
    np.testing.assert_allclose(
        fit.solve(X, along), np.linalg.solve(cov, (X - fit.center).T).T, atol=1e-9
    )
    if rank == 6:
        np.testing.assert_allclose(cov, oas(X)[0] + spectrum.FLOOR * np.eye(6))


def test_the_screen_measures_a_part_against_what_the_rest_predicts():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(99, 5)) @ rng.normal(size=(5, 5))
    screen = fit_screen(X, np.ones(99), [np.array([0, 3]), np.array([1])])
    center, axes, variances, _ = screen.overall
    cov, part, rest = (axes * variances) @ axes.T, [0, 3], [1, 2, 4]
    slopes = np.linalg.solve(cov[np.ix_(rest, rest)], cov[np.ix_(rest, part)])
    off = (X - center)[:, part] - (X - center)[:, rest] @ slopes
    left = cov[np.ix_(part, part)] - cov[np.ix_(part, rest)] @ slopes
    scores = screen.test(X).scores
    np.testing.assert_allclose(scores.odd_groups[0], np.vecdot(off @ np.linalg.inv(left), off) / 2)
    np.testing.assert_allclose(scores.odd_groups[1], scores.cells[1])


def test_the_pool_minimises_its_penalised_log_loss():
    rng = np.random.default_rng(0)
    y, prior, weights = rng.integers(3, size=200), np.log([0.2, 0.3, 0.5]), rng.random(200)
    experts = rng.normal(size=(3, 3, 200)) + np.eye(3)[y].T
    damage = np.vstack([np.ones(200), np.log1p(rng.random(200) / pooling.KNEES), rng.random(200)])
    found = pooling.ExpertLogits(experts, damage, *rng.uniform(0.5, 1.5, (2, 200)))
    baseline = Baseline(Quantiles(1, 0.6, 0.5), Quantiles(1, 1.4, 1.5), 200)
    start = pooling.Pool(calibration.PRIOR_THETA, calibration.STRAIN_POWERS, baseline)

    def loss(flat):
        pool = start._replace(theta=flat[:15].reshape(3, 5), bias=flat[15:, None])
        penalty = np.sum((pool.theta - start.theta) ** 2)
        penalty += np.sum((pool.bias / pooling.BIAS_DEVIATION) ** 2)
        return penalty / 2 - weights @ np.log(pool.predict_proba(prior, found)[y, range(200)])

    best = pooling.fit_pool(start, prior, found, y, weights)
    slow = optimize.minimize(loss, np.zeros(18)).fun
    assert loss(np.r_[best.theta.ravel(), best.bias.ravel()]) == pytest.approx(slow, abs=0.05)


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(1, 7), st.integers(0, 3), st.sampled_from([0, 0.7]))
def test_the_small_solve_agrees_with_woodbury(seed, m, rank, level):
    rng = np.random.default_rng(seed)
    signal, X = random_signal(rng, m, rank), 2 * rng.normal(size=(9, m))
    faults = rng.choice([0, 0, 2.5, np.inf], X.shape)
    solved, inverted = (
        evaluate(signal, Condition(name, level), X, faults=faults) for name in ("noise", "any")
    )
    for field in ("evidence", "classes", "distance", "components"):
        np.testing.assert_allclose(getattr(solved, field), getattr(inverted, field), atol=1e-8)
    known = np.isinf(faults) | (level == 0)
    np.testing.assert_allclose(solved.denoised.T[known], inverted.denoised.T[known], atol=1e-8)
