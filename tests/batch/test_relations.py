"""The fast formulas of the batch check, against slow and literal ones."""

import numpy as np
import pytest
from customers import orders
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from rrl._batch import Profile
from rrl._batch.profile import FEW, KNOTS
from rrl._batch.relations import Relations


@pytest.fixture(scope="module")
def relations():
    """Of a batch with a shuffled length. The age has gaps, and the plan is a category."""
    old, new = orders(600, 0), orders(60, 1)
    profile = Profile.of(old.assign(age=old.age.mask(old.width < 15)))
    rows = profile.columns.read(new.assign(length=new.length.to_numpy()[::-1]))
    return Relations(profile, profile.blocks[0], profile.covariances[0], rows)


def divergence(relations, kept):
    """Kullback and Leibler's, between the batch's Gaussian and the usual one."""
    ratio = np.linalg.inv(relations.usual[kept][:, kept]) @ relations.seen[kept][:, kept]
    return (ratio.trace() - np.log(np.linalg.det(ratio)) - kept.sum()) / 2


def test_a_misfit_is_the_fall_in_divergence_less_what_chance_gives(relations):
    trusted = relations.without([2])
    usual = relations.usual[trusted][:, trusted]
    free = np.zeros(len(trusted))
    free[trusted] = np.diag((usual - relations.ridge * np.eye(len(usual))) @ np.linalg.inv(usual))
    sets = [[0], [4], [8], [0, 3, 8]]
    for columns, misfit in zip(sets, relations.misfits(trusted, sets), strict=True):
        rest = trusted & relations.without(columns)
        fall = divergence(relations, trusted) - divergence(relations, rest)
        n_parameters = (free.sum() ** 2 - free[rest].sum() ** 2) / 2
        assert misfit == pytest.approx(fall - n_parameters * relations.chance)


@pytest.mark.parametrize("j", [0, 4, 8])
def test_a_posterior_is_bayes_rule_with_the_density_of_the_rest(relations, j):
    profile, usual = relations.profile, relations.usual
    own, trusted = relations.owners == j, relations.without([j, 2])
    slopes = usual[trusted][:, own] @ np.linalg.inv(usual[own][:, own])
    explained = slopes @ usual[own][:, trusted]
    residual = usual[trusted][:, trusted] - explained
    chi_squared = profile.n_rows * np.trace(np.linalg.inv(residual) @ explained)
    shrinkage = 1 - slopes.size / chi_squared
    assert 0.9 < shrinkage < 1

    cells = np.append(profile.quantiles[j], np.nan)
    points = profile.features(np.tile(cells[:, None], len(profile.gaps)))[:, own]
    rest = relations.values[:, trusted]
    noise = multivariate_normal(cov=residual)
    densities = np.array([noise.pdf(rest - slopes @ point) for point in points]).T
    prior = np.append(np.full(KNOTS, (1 - profile.gaps[j]) / KNOTS), profile.gaps[j])
    joint = prior * densities**shrinkage
    literal = (1 - FEW) * joint / joint.sum(axis=1, keepdims=True) + FEW * prior
    assert_allclose(relations.posterior(j, trusted), literal, atol=1e-8)
