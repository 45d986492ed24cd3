"""Fit and calibrate the final model.

A *pilot* is held-out answers that owe nothing to the calibration rows. So it may choose how many
of those there are, where the gate's test starts and how wide intervals are, and the certificate
still holds.
"""

from contextlib import suppress

import numpy as np
from scipy import special

from rrl.metrics import risk_coverage_curve
from rrl_audit.model.audit_model import AuditModel
from rrl_audit.model.rule import CONFIDENCE_LEVEL, Evidence
from rrl_audit.study.cross_validation import Fit, held_out_answers
from rrl_audit.study.methods import Method
from rrl_audit.study.problem import Problem

LOST_SHARE = 0.1  # of rows, which a gate may lose to its proof before more rows calibrate it


def deliver(problem: Problem, method: Method) -> tuple[AuditModel, Fit]:
    """The final model, and its predictor with the rows that were held out to calibrate it."""
    folds = problem.folds
    task = problem.task
    needs_sizes = task.is_number and not method.is_ours  # of its errors, as it has no intervals
    pilot = None
    if needs_sizes or method.trains and task.kind == "classes":
        with suppress(ValueError):  # too few rows are left to fit on
            pilot = _pilot(problem, method)
    held_out = folds.final
    if not method.trains:  # Then every row may calibrate, but for those of a pilot.
        held_out = folds.reserved if pilot else folds.unrepeated
    elif pilot and not needs_sizes and _needs_more(pilot, sum(held_out & folds.once), task.risk):
        held_out = folds.reserved
    train = folds.training(held_out)
    predictor = method.fit(train)

    is_independent = not (problem.graph or problem.by)
    model = AuditModel(problem.schema, task, predictor, is_independent, folds.seed)
    if method.trains:
        model.remember(problem.rows.prints[train & ~folds.separate])
    calibrating = folds.calibration(held_out)
    evidence = _evidence(problem, method, [Fit(predictor, calibrating)])
    if needs_sizes:
        model.fit_sizes(pilot or evidence)
        evidence = evidence._replace(answers=model.with_intervals(evidence.answers))
    healthy = problem.rows[folds.unrepeated], problem.y[folds.unrepeated]
    model.set_rule(problem.rows[calibrating], evidence, folds.once[calibrating], healthy, pilot)
    return model, Fit(predictor, held_out)


def _evidence(problem: Problem, method: Method, fits: list[Fit]) -> Evidence:
    typos = problem.typos if method.is_ours else None
    with_typos = (held_out_answers(problem, fits, typos),) if typos else ()
    tested = np.any([fit.test for fit in fits], axis=0)
    return Evidence(held_out_answers(problem, fits), problem.y[tested], with_typos)


def _pilot(problem: Problem, method: Method) -> Evidence:
    """Cross-validate within the rows that never calibrate."""
    folds = problem.folds
    usable = folds.once & ~folds.reserved
    if problem.typos:
        usable &= folds.given_typos()
    fits = [
        Fit(method.fit(folds.training(test | folds.reserved)), test & usable)
        for test in folds.tests
        if usable[test].any()
    ]
    return _evidence(problem, method, fits)


def _needs_more(pilot: Evidence, n_rows: int, risk: float) -> bool:
    """Whether `n_rows` like the pilot's would certify far fewer rows than are within the risk."""
    proba = pilot.copies[-1]  # with typos, if there are any
    shares, errors = risk_coverage_curve(proba.argmax(axis=1) == pilot.y, proba.max(axis=1))
    accepted = shares * n_rows
    wrong = errors * accepted
    p_values = special.betainc(accepted - wrong, wrong + 1, 1 - risk)  # a binomial tail
    certified = shares[p_values <= (1 - CONFIDENCE_LEVEL) ** 2].max(initial=0)
    return shares[errors <= risk].max(initial=0) - certified > LOST_SHARE
