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
from rrl_audit.model.predictors import Reliable
from rrl_audit.model.rule import CONFIDENCE_LEVEL, Evidence
from rrl_audit.study.cross_validation import Fit, held_out_answers
from rrl_audit.study.methods import Method
from rrl_audit.study.problem import Problem

LOST_SHARE = 0.1  # of rows, which a gate may lose to its proof before more rows calibrate it


def deliver(problem: Problem, method: Method) -> tuple[AuditModel, Fit]:
    """The final model, and its predictor with the rows that were held out to calibrate it."""
    folds = problem.folds
    task = problem.task
    needs_widths = task.is_number and not method.is_ours
    pilot = None
    if method.trains:
        held_out = folds.final
        if task.kind == "classes" or needs_widths:
            with suppress(ValueError):  # too few rows are left to fit on
                pilot = _pilot(problem, method)
        if pilot and not needs_widths and _needs_more(pilot, held_out[folds.once].sum(), task.risk):
            held_out = folds.reserved
        calibrating = folds.calibration(held_out)
    else:
        held_out = calibrating = folds.training(folds.final) if needs_widths else folds.unrepeated
    train = folds.training(held_out)
    predictor = method.fit(train)
    if needs_widths and not method.trains:
        pilot = _evidence(problem, [Fit(predictor, train)])

    is_independent = not (problem.graph or problem.by)
    model = AuditModel(problem.schema, task, predictor, is_independent, folds.seed)
    if method.trains:
        model.remember(problem.rows.prints[train & ~folds.separate])
    evidence = _evidence(problem, [Fit(predictor, calibrating)])
    if needs_widths:
        model.fit_sizes(pilot or evidence)
        evidence = evidence._replace(answers=model.with_intervals(evidence.answers))
    healthy = problem.rows[folds.unrepeated], problem.y[folds.unrepeated]
    model.set_rule(problem.rows[calibrating], evidence, folds.once[calibrating], healthy, pilot)
    return model, Fit(predictor, held_out)


def _evidence(problem: Problem, fits: list[Fit]) -> Evidence:
    knows_typos = problem.typos and isinstance(fits[0].predictor, Reliable)
    with_typos = (held_out_answers(problem, fits, problem.typos),) if knows_typos else ()
    tested = np.any([fit.test for fit in fits], axis=0)
    return Evidence(held_out_answers(problem, fits), problem.y[tested], with_typos)


def _pilot(problem: Problem, method: Method) -> Evidence:
    """Cross-validate within the rows that never calibrate."""
    folds = problem.folds
    tests = [test & folds.once & ~folds.reserved for test in folds.tests]
    fits = [
        Fit(method.fit(folds.training(fold | folds.reserved)), test)
        for fold, test in zip(folds.tests, tests, strict=True)
        if test.any()
    ]
    return _evidence(problem, fits)


def _needs_more(pilot: Evidence, n_rows: int, risk: float) -> bool:
    """Whether `n_rows` like the pilot's would certify far fewer rows than are within the risk."""
    proba = pilot.with_typos[0] if pilot.with_typos else pilot.answers
    shares, errors = risk_coverage_curve(proba.argmax(axis=1) == pilot.y, proba.max(axis=1))
    accepted = shares * n_rows
    wrong = errors * accepted
    p_values = special.betainc(accepted - wrong + 1e-9, wrong + 1, 1 - risk)  # a binomial tail
    certified = shares[p_values <= (1 - CONFIDENCE_LEVEL) ** 2].max(initial=0)
    return shares[errors <= risk].max(initial=0) - certified > LOST_SHARE
