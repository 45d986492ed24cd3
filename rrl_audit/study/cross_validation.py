"""Answers from models that did not see the rows."""

from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from rrl_audit.arrays import Array
from rrl_audit.model.predictors import Predictor, Reliable
from rrl_audit.model.schema import Rows
from rrl_audit.study.methods import Method
from rrl_audit.study.problem import Problem


class Fit(NamedTuple):
    predictor: Predictor
    test: Array  # a mask of the rows that it is to answer


class Contender(NamedTuple):
    """A method that has been cross-validated."""

    method: Method
    fits: list[Fit]  # one for each fold
    answers: Array  # to all the labelled rows


def held_out_answers(problem: Problem, fits: list[Fit], rows: Rows | None = None) -> Array:
    """Each fit's answers to its test rows, in the order of the rows.

    They are the labelled rows on their graph, unless other `rows` are given, which have none.
    """

    def answers(predictor: Predictor, test: Array) -> Array:
        if problem.graph and not rows and isinstance(predictor, Reliable):
            everywhere = predictor.answers(problem.all_rows, problem.task, problem.graph)
            return everywhere[problem.labeled][test]
        return predictor.answers((rows or problem.rows)[test], problem.task)

    by_fit = np.concatenate([answers(*fit) for fit in fits if fit.test.any()])
    _, places = np.nonzero([fit.test for fit in fits])
    return by_fit[places.argsort()]


def cross_validate(problem: Problem, methods: list[Method], final: Fit) -> list[Contender]:
    """Fit each method on each fold. A rival that fails is left out.

    The `final` fit of the first method serves for a fold that holds out the same rows.
    """
    contenders: list[Contender] = []
    hidden = None if problem.options.progress else True  # None hides it unless on a terminal
    for method in methods:
        is_audited = not contenders
        tests = tqdm(
            problem.folds.tests, f"Cross-validating {method.name}", leave=False, disable=hidden
        )
        try:
            fits = [
                final
                if is_audited and np.array_equal(test, final.test)
                else Fit(method.fit(problem.folds.training(test)), test)
                for test in tests
            ]
            contenders.append(Contender(method, fits, held_out_answers(problem, fits)))
        except Exception as error:  # each library has errors of its own
            if is_audited:
                raise
            problem.remarks.add("failed_rival", method=method.name, error=error)
    return contenders
