"""The regressor that knows when not to trust itself."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from rrl import _frames
from rrl._checks import Array, Seed, as_floats, as_rng, check_choice, check_share
from rrl._estimators import foreign
from rrl._estimators.base import SignalEstimator
from rrl._estimators.boosting import Boosting
from rrl._estimators.draws import Draws
from rrl._estimators.folds import (
    Splits,
    follow_time,
    later_folds,
    make_folds,
    observations,
    quantile_bins,
)
from rrl._estimators.intervals import Intervals, Reading, Sizes, bounds_of, fit_sizes
from rrl._estimators.trials import Examples, Trial, has_seen, joined
from rrl._signal.blame import blame
from rrl._signal.spectrum import FEW_ROWS

N_BINS = 6  # of y, as the mixture's classes
SPLIT_ROWS = 1000  # from here on, a fifth of the rows can be spared to calibrate on
GAP_SHARES = (0.1, 0.3, 0.5)  # of its cells, that each copy of a held-out row loses
COPIED_ROWS = 600  # since more add only time


class ReliableRegressor(RegressorMixin, SignalEstimator):
    """Any regressor behind the encoder, with conformal intervals that follow the row.

    A healthy row gets the estimator's own answer. In any other, the missing and broken cells are
    drawn several times, and the answers are averaged. `X` is a pandas, polars or Arrow frame, which
    may hold categories and gaps, or an array.

    Parameters
    ----------
    estimator : regressor or Pipeline, optional
        Gradient boosting by default. A clone is fitted on all the rows, and a few more on parts of
        them, to measure its errors. A ``FrozenEstimator`` is never refitted, so give `fit` rows
        that it has not seen. Only the default can be stored by :func:`save`.
    feature_groups : array of shape (m,), optional
        Each column's group, by number or by name: a sensor that can fail by itself.
    keep_wild_cells : bool
        As in :class:`ReliableClassifier`.
    random_state : int, Generator or None

    Attributes
    ----------
    estimator_ : regressor or None
        The fitted `estimator`, if one was given.
    ordered_ : bool
        Whether the errors were measured on later rows, as the rows were in time order.
    wild_cells_, group_names_ : array
        As in :class:`ReliableClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = ReliableRegressor().fit(X, y)
    >>> rows = X[[0, 0]]
    >>> rows[1, 2:] = np.nan
    >>> low, high = model.predict_interval(rows).T
    >>> print((high - low).argmax())
    1
    """

    __module__ = "rrl"
    _Boosting = Boosting

    _model: Any  # that predicts
    _twin: Any  # that the intervals are built around, which may be the same
    _intervals: Intervals

    def __init__(
        self,
        estimator: Any = None,
        feature_groups: ArrayLike | None = None,
        *,
        keep_wild_cells: bool = False,
        random_state: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.feature_groups = feature_groups
        self.keep_wild_cells = keep_wild_cells
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        ordered: bool | None = None,
    ) -> Self:
        """Fit the encoder and the estimator, and calibrate the intervals on held-out rows.

        Parameters
        ----------
        sample_weight : array of shape (n,), optional
            A row of weight 0 is left out.
        groups : array of shape (n,), optional
            Each row's subject. Its rows are held out together, so intervals suit new subjects.
        ordered : bool, optional
            Whether the rows are in time order, and new ones will come later. Errors are then
            measured on later rows. By default that is done if the order turns out to matter.
        """
        check_choice(ordered, "ordered", (True, False, None))
        with self._fitting(X, y, sample_weight, groups) as examples:
            y = as_floats(examples.y, "y")
            subjects = observations(examples.rows) if examples.groups is None else examples.groups
            if not np.ptp(subjects):
                raise ValueError("Two different rows are needed, but X holds 1 sample.")

            rng = as_rng(self.random_state)
            bins = quantile_bins(y, np.clip(len(y) // FEW_ROWS, 1, N_BINS))
            self._fit_rows(examples, bins, rng, scale="columns", table=True, task="regression")
            estimator = Boosting(self._columns) if self.estimator is None else self.estimator
            self._model, examples = self._fit_estimator(estimator, examples._replace(y=y))
            if self.estimator is None:  # it takes gaps, but answers their draws better
                self._gap_shares[:] = 0
            self._calibrate(estimator, examples, subjects, ordered, rng)
        return self

    @property
    def estimator_(self) -> Any:
        return None if isinstance(self._model, Boosting) else self._model

    def predict(self, X: ArrayLike) -> Array:
        """The estimator's answer to each row, averaged over the draws of a damaged one."""
        return np.concatenate([self._predict(draws) for draws in self._imputer(X).draws()])

    def predict_interval(self, X: ArrayLike, confidence_level: float = 0.9) -> Array:
        """The low and the high end of an interval around each prediction, shape (n, 2).

        It holds y in a share `confidence_level` of rows like those of `fit`. It is as wide as the
        row is hard to predict, need not be symmetric, and stays where y can be. A damaged row's is
        wider, by how much its draws disagree. If a row may be real or broken, it covers both.
        """
        return self._answer(X, confidence_level)[1:].T

    def _predict(self, draws: Draws) -> Array:
        return draws.mean(foreign.numbers(self._model, draws.table))

    def _answer(self, X: ArrayLike, level: float) -> Array:
        """(3, n): the predictions, the low ends and the high ends."""
        check_share(level, "confidence_level")
        imputer = self._imputer(X)
        self._intervals.warn_if_infinite(level)
        parts = []
        for chunk, posterior in self._encoder.posteriors(imputer.rows):
            blamed = blame(self._encoder, posterior)
            draws = imputer.draw(chunk, posterior, blamed.weights)
            prediction = self._predict(draws)
            # What the interval must hold: the prediction, and the ends under either reading.
            ends = self._intervals.ends(draws, self._twin, level)
            points = np.vstack([prediction, ends, ends])
            if blamed.doubtful.any():
                other = imputer.draw(chunk, posterior, blamed.other, blamed.doubtful)
                points[3:, blamed.doubtful] = self._intervals.ends(other, self._twin, level)
            parts.append([prediction, points.min(axis=0), points.max(axis=0)])
        return np.hstack(parts)

    def _calibrate(
        self,
        estimator: Any,
        examples: Examples,
        subjects: Array,
        ordered: bool | None,
        rng: np.random.Generator,
    ) -> None:
        """Learn the errors' sizes by cross-validation, and score rows that those have not seen.

        Many rows spare a fifth, which one twin of the estimator answers: that is split conformal
        prediction. Few rows, or rows in time order, are scored fold by fold.
        """
        _, _, rows, y, weights, _ = examples

        def split(among: Array) -> Splits:
            """Random folds of some rows."""
            folds = make_folds(np.zeros_like(among), rng, subjects[among])
            return [(np.delete(among, fold), among[fold]) for fold in folds]

        def run(estimator: Any, splits: Splits) -> list[Trial]:
            """A held-out row counts as often as its weight says."""
            return [
                examples.trial(estimator, train, held[foreign.resample(weights[held], len(held))])
                for train, held in splits
            ]

        def sizes_of(trials: list[Trial]) -> Sizes:
            held, answers = joined(trials)
            return fit_sizes(rows[held], answers, y[held], self._columns.categorical)

        everything = np.arange(len(y))
        first_rows = np.unique_all(subjects).indices
        spared = split(everything)[:1] if len(first_rows) >= SPLIT_ROWS else []
        splits = split(spared[0][0] if spared else everything)
        trials = run(estimator, splits)
        self._twin = self._model

        # Has a frozen estimator seen the rows, and does their order matter? Both tests take the
        # first row of each subject.
        held, answers = joined(trials)
        tested, at, _ = np.intersect1d(held, first_rows, return_indices=True)
        sample = rows[tested], y[tested], answers[at]
        if foreign.is_frozen(estimator):
            boosting = Boosting(self._columns)
            rivals = run(boosting, splits)
            if has_seen(*sample, joined(rivals)[1][at]):
                warnings.warn(
                    "The frozen estimator seems to have been trained on these rows, which hides "
                    "its errors. The intervals are those of gradient boosting, stretched to hold "
                    "its answers. Fit on rows that the estimator has not seen.",
                    stacklevel=3,
                )
                estimator, trials, self._twin = boosting, rivals, rivals[0].model
        self.ordered_ = ordered = follow_time(*sample) if ordered is None else ordered
        if ordered:
            spared, trials = [], run(estimator, later_folds(subjects))

        # Each trial is scored in sizes that were learned without it.
        sizes = sizes_of(trials)
        if spared:
            trials = run(estimator, spared)
            self._twin = trials[0].model
        scores = []
        for _, held, answers in trials:
            others = [trial for trial in trials if trial.held is not held]
            unbiased = sizes_of(others) if others else sizes
            spreads = unbiased.skew * unbiased(rows[held], answers)
            scores.append(Reading(answers, spreads).scores(y[held]))
        if ordered:  # only the last period's model knows each level that may be drawn
            trials = trials[-1:]
        self._intervals = Intervals(
            sizes,
            [np.concatenate(scores), *(scores if ordered else [])],
            [self._gap_scores(examples, trials, sizes, share, rng) for share in GAP_SHARES],
            bounds_of(y),
        )

    def _gap_scores(
        self,
        examples: Examples,
        trials: list[Trial],
        sizes: Sizes,
        share: float,
        rng: np.random.Generator,
    ) -> Array:
        """The scores of held-out rows that lose a `share` of their cells, and so are drawn."""
        scores = []
        for model, held, _ in trials:
            copied = rng.permutation(held)[: COPIED_ROWS // len(trials)]
            lost = rng.random((len(copied), self.n_features_in_)) < share
            table = self._columns.write(_frames.take(examples.table, copied), lost * np.nan, lost)
            for draws in self._imputer(table).draws():
                now, copied = np.split(copied, [len(draws.counts)])
                scores.append(sizes.read(draws, model).scores(examples.y[now])[draws.counts > 1])
        return np.concatenate(scores)
