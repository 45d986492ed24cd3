"""The gate's search is the procedure that the book proves, and keeps its promise in hard cases."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rrl._guarantees.fixed_sequence import (
    EVERYTHING,
    Evidence,
    Outcomes,
    first_failure,
    start_sizes,
)


def outcomes(scores, wrong):
    return Outcomes(scores, np.where(wrong, scores, -np.inf), scores)


def certified(scores, copies, strata, risk, delta, seed, sets_aside):
    evidence = Evidence(copies, strata, sets_aside, seed)
    return evidence.certified(np.r_[scores, EVERYTHING], risk, delta)


@settings(max_examples=20)
@given(st.integers(0, 9999), st.integers(1, 3))
def test_the_search_equals_a_literal_fixed_sequence_test(seed, n_strata):
    rng = np.random.default_rng(seed)
    scores, stratum = rng.permutation(150).astype(float), rng.integers(n_strata, size=150)
    wrong = rng.random(150) < 0.4 - scores / 400
    sizes, expected = start_sizes(np.bincount(stratum).min(), 0.3, 0.1), set()
    for size in sizes:
        for threshold in np.sort(scores)[::-1]:
            accepted = np.bincount(stratum, scores >= threshold)
            errors = np.bincount(stratum, (scores >= threshold) & wrong)
            looser = np.bincount(stratum, scores >= threshold - 1)
            if looser.min() <= size:
                continue
            if stats.binom.cdf(errors, accepted, 0.3).max() > 0.1 / len(sizes):
                break
            if accepted.min() > size:
                expected.add(threshold)
    strata = [np.flatnonzero(stratum == k) for k in range(n_strata)]
    found = certified(scores, [outcomes(scores, wrong)], strata, 0.3, 0.1, seed, False)
    assert set(found) - {EVERYTHING} == expected


@settings(max_examples=20)
@given(st.integers(0, 9999))
def test_a_sequence_ends_at_its_first_failure_when_answers_change_along_it(seed):
    rng = np.random.default_rng(seed)
    answered = rng.integers(0, 20, 60).astype(float)
    wrong = np.where(rng.random(60) < 0.4, answered - rng.integers(0, 9, 60), -np.inf)
    failures = [
        t
        for t in range(12, -10, -1)
        if stats.binom.cdf((wrong >= t).sum(), (answered >= t).sum(), 0.4) > 0.1
    ]
    end = first_failure(Outcomes(answered, wrong, None), 12, 0.4, 0.1)
    assert end == max(failures, default=-np.inf)


@pytest.mark.parametrize(
    ("levels", "n_copies", "n_strata"), [(1, 1, 1), (1000, 1, 2), (1000, 2, 1), (4, 2, 2)]
)
def test_the_promise_holds_when_every_threshold_is_just_too_risky(levels, n_copies, n_strata):
    rng, failures = np.random.default_rng(0), 0
    strata = np.array_split(np.arange(60 * n_strata), n_strata)
    for seed in range(400):
        scores = rng.integers(levels, size=60 * n_strata).astype(float)
        wrong = (rng.random(len(scores)) < 0.1001) & (np.arange(len(scores)) < 60)
        copies = [outcomes(scores, wrong), outcomes(-scores, False)][:n_copies]
        failures += len(certified(scores, copies, strata, 0.1, 0.1, seed, n_copies > 1)) > 0
    assert 0 < failures <= stats.binom.ppf(0.99, 400, 0.1)


def test_the_promise_holds_when_the_risk_rises_and_falls():
    rng, failures, useful = np.random.default_rng(0), 0, 0
    rates = np.array([0.11, 0, 0, 0.3, 0, 0.2, 0, 0.2])  # from the surest rows to the least sure
    risks = rates.cumsum() / np.arange(1, 9)
    for seed in range(400):
        level = rng.integers(8, size=300)
        rows = outcomes(-level.astype(float), rng.random(300) < rates[level])
        passed = certified(rows.answered, [rows], [np.arange(300)], 0.1, 0.1, seed, False)
        failures += (risks[(-passed).astype(int).clip(max=7)] > 0.1).any()
        useful += len(passed) > 0
    assert failures <= 40 and useful > 10


def test_tied_rows_that_are_sorted_by_label_are_no_evidence():
    rows = outcomes(np.zeros(200), np.arange(200) >= 150)
    assert len(certified(rows.answered, [rows], [np.arange(200)], 0.05, 0.1, 0, False)) == 0
