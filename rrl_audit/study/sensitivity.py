"""How held-out answers suffer when cells get noise, go missing or are shuffled."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rrl_audit.arrays import Array, Record
from rrl_audit.model.schema import Rows, stacked
from rrl_audit.study.comparison import losses, scores
from rrl_audit.study.cross_validation import Contender, Fit, held_out_answers
from rrl_audit.study.methods import most_telling
from rrl_audit.study.problem import Problem

DEGRADED_CELLS = 200_000  # as a wide row is slow to answer when it is degraded
MOST_SHUFFLED = 25  # columns


def decay(problem: Problem, contenders: list[Contender]) -> list[Record]:
    """Each method's scores under growing noise, and as more cells are dropped. Texts stay."""
    sample = _sample(problem)
    rows = problem.rows[sample]
    cells = rows.features.drop(columns=problem.schema.embedded)
    numbers = cells.select_dtypes("number")
    numbers = numbers.loc[:, ~numbers.fillna(0).isin([0, 1]).all()]
    rng = np.random.default_rng(problem.folds.seed)
    shifts = {}
    if not numbers.empty:
        tails = numbers.quantile([0.005, 0.995], interpolation="nearest").to_numpy()
        spread = np.nanstd(numbers.to_numpy().clip(*tails), axis=0)  # without wild cells
        noise = spread * rng.normal(size=numbers.shape)
        shifts["noise"] = {
            size: rows.with_features(numbers + size * noise) for size in (0, 0.5, 1, 2)
        }
    if not cells.empty:
        luck = rng.random(cells.shape)
        shifts["drop"] = {
            share: rows.with_features(cells.mask(luck < share)) for share in (0, 0.1, 0.25, 0.5)
        }

    y = problem.y[sample]
    curves = []
    for shift, steps in shifts.items():
        try:
            curves += [
                {"shift": shift, "amount": amount, "method": contender.method.name}
                | scores(problem.task, _answers(problem, contender, degraded, sample), y)
                for amount, degraded in steps.items()
                for contender in contenders
            ]
        except ValueError:
            problem.remarks.add("refused_shift", shift=shift)
    return curves


def influence(problem: Problem, audited: Contender) -> list[Record]:
    """The ten columns whose shuffling raises the loss most."""
    sample = _sample(problem)
    sample = sample[: 10 + len(sample) // 4]
    rows = problem.rows[sample]
    others = problem.rows[np.roll(sample, 1)]  # which is a shuffle, as the order is random
    owners = problem.schema.owners
    columns = most_telling(problem).map(owners).unique()[:MOST_SHUFFLED]

    def shuffled(column: str) -> Rows:
        names = [name for name in owners if owners[name] == column]
        features = rows.features.assign(**others.features[names])
        return replace(rows, features=features, own=rows.own.assign(**others.own.filter([column])))

    tiled = np.tile(sample, 1 + len(columns))
    answers = _answers(problem, audited, stacked([rows, *map(shuffled, columns)]), tiled)
    loss = losses(problem.task, answers, problem.y[tiled]).reshape(-1, len(sample)).mean(axis=1)
    rises = pd.Series(loss[1:] - loss[0], columns).nlargest(10)
    key = "mae_rise" if problem.task.is_number else "log_loss_rise"
    return [{"column": column, key: rise} for column, rise in rises.items()]


def _sample(problem: Problem) -> Array:
    size = np.clip(DEGRADED_CELLS // problem.features.shape[1], 500, 2000)
    return problem.folds.sample(problem.folds.unrepeated)[:size]


def _answers(problem: Problem, contender: Contender, rows: Rows, places: Array) -> Array:
    """Held-out answers to `rows`, which are altered copies of the labelled rows at `places`."""
    fits = [Fit(predictor, test[places]) for predictor, test in contender.fits]
    return held_out_answers(problem, fits, rows)
