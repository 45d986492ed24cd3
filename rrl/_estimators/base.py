"""What the classifier and the regressor share: reading rows, and all that the encoder answers."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from rrl import _frames
from rrl._batch import BatchCheck, Profile, check_batch
from rrl._checks import Array
from rrl._columns import Columns, checked
from rrl._estimators import foreign, inputs
from rrl._estimators.domain import Domain, fit_domain
from rrl._estimators.draws import Imputer
from rrl._estimators.training import Trained, train
from rrl._estimators.trials import Examples
from rrl._gaussians import Gaussians
from rrl._labels import as_groups, as_mask, as_weights, check_index, select_labels
from rrl._signal import encoding
from rrl._signal.diagnosis import Diagnosis, diagnose
from rrl._signal.encoder import Encoder
from rrl._signal.wild import wild_in_training
from rrl._store.state import Stored


class SignalEstimator(Stored, BaseEstimator):
    """A subclass's `fit` sets the attributes below."""

    _version = 2

    estimator: Any
    feature_groups: ArrayLike | None
    keep_wild_cells: bool

    _columns: Columns
    _encoder: Encoder
    _profile: Profile
    _domain: Domain
    _groups: Array | None  # each column's position in `group_names_`
    _gap_shares: Array  # of each column's cells, among those that the estimator was trained with
    group_names_: Array

    def encode(self, X: ArrayLike) -> Gaussians:
        """The posterior of each row's clean signal.

        Missing and broken cells are filled in, with a covariance to match. It lies in the space and
        units of `X`, with a category spelled as indicators of its levels in sorted order, or of the
        second if it has two. Rows of over 512 numbers and no `feature_groups` are encoded along at
        most 512 principal axes instead.
        """
        rows = self._validate(X)
        return encoding.restore(self._encoder, encoding.denoise(self._encoder, rows))

    def diagnose(self, X: ArrayLike) -> Diagnosis:
        """Say what is wrong with each row, and where. About 1% of healthy rows are blamed.

        Returns
        -------
        Diagnosis
            A named tuple. ``cells`` (n, columns) and ``groups`` (n, groups) hold the probability
            that each is broken, which is 1 if it is missing. ``condition`` (n,) is ``"clean"``,
            ``"missing"``, ``"noise"``, ``"fading"``, ``"broken"``, ``"mechanism"`` or a taught
            name. ``cause`` (n,) is the column whose mechanism changed, or -1. ``reason`` (n,) is a
            sentence, which also names any unseen level.
        """
        rows = self._validate(X)
        members = {
            name: np.flatnonzero(self._groups == g)
            for g, name in enumerate(self.group_names_.tolist())
        }
        unseen = self._columns.unseen(X)
        parts = []
        for chunk, posterior in self._encoder.posteriors(rows):
            new = {j: values[chunk] for j, values in unseen.items()}
            parts.append(
                diagnose(self._encoder, posterior, rows[chunk], self._columns.names, members, new)
            )
        return Diagnosis(*map(np.concatenate, zip(*parts, strict=True)))

    def repair(self, X: ArrayLike) -> Any:
        """A copy of `X` with its gaps and broken cells filled, in its own kind of frame and types.

        These are the cells that :meth:`diagnose` blames with a probability above a half. A category
        gets its likeliest level. A number gets its posterior median, within its column's training
        range, and a value that the column can hold. Other cells are untouched, even in a noisy row.
        """
        return self._imputer(X).filled(broken=True)

    def check_batch(self, X: ArrayLike, *, reference: ArrayLike | None = None) -> BatchCheck:
        """Name the columns that are at fault in a batch, and repair them.

        A batch of other customers, or with another mix of classes, is healthy. A change that such
        a selection could explain gets a note, and is left alone. So is a batch of under 20 rows.

        `X` is compared with summaries of the training rows, or with `reference`, such as recent
        healthy rows. A frame may lack columns: they have gone missing.

        Returns
        -------
        BatchCheck
            A named tuple of ``faults``, ``repaired`` and ``notes``. A frame stays a frame.
        """
        return check_batch(self._reference(reference), X)

    def novelty(self, X: ArrayLike) -> Array:
        """How unlike the training rows each row is, shape (n,). Typical rows score under 1."""
        rows = self._validate(X)
        return self._encoder.novelty(rows)

    def score_samples(self, X: ArrayLike) -> Array:
        """Minus the novelty, under the name that a Pipeline forwards."""
        return -self.novelty(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @contextmanager
    def _fitting(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, labeled: Any = None
    ) -> Iterator[Examples]:
        """Read the arguments of `fit`. A fit that fails changes nothing."""
        check_index(X, y=y, sample_weight=sample_weight, groups=groups, labeled=labeled)
        foreign.check_estimator(self.estimator, get_tags(self).estimator_type)
        before = dict(vars(self))
        try:
            table = checked(X)
            validate_data(self, table, y, skip_check_array=True)
            self._columns = Columns.of(table, checksums=self.estimator is not None)
            n = len(table)
            weights = as_weights(sample_weight, n) * as_mask(labeled, n)
            known = np.flatnonzero(weights)
            labels = select_labels(y, weights > 0, n)[1]
            column_or_1d(np.asarray(y, dtype=object), warn=True)  # of shape (n, 1)
            table = table if len(known) == n else _frames.take(table, known)
            rows = self._columns.read(table).astype(float, copy=False)
            groups = None if groups is None else as_groups(groups, n)[known]
            yield Examples(known, table, rows, labels, weights[known], groups)
        except BaseException:
            self.__dict__ = before
            raise

    def _validate(self, X: Any) -> Array:
        """The matrix of new rows, with NaN in each gap."""
        check_is_fitted(self, "_encoder")
        table = checked(X)
        names = _frames.names_of(table)
        usual = set(names) == set(self._columns.names) if names else not self._columns.named
        if not usual or table.shape[1] != self.n_features_in_:
            validate_data(self, table, skip_check_array=True, reset=False)  # for its messages
        return self._columns.read(table)

    def _reference(self, healthy: ArrayLike | None) -> Profile:
        """What a batch is compared with: some `healthy` rows, or else the training rows."""
        check_is_fitted(self, "_encoder")
        if healthy is None:
            return self._profile
        return Profile.of(healthy, groups=self._groups, columns=self._columns)

    def _fit_rows(
        self,
        examples: Examples,
        codes: Array,
        rng: np.random.Generator,
        *graphs: Any,
        **options: Any,
    ) -> Trained:
        """Fit the model of a row, whose classes have the `codes` 0, 1, ...

        `graphs` are the group graph and the causal graph, if the estimator takes those.
        """
        positions, _, rows, _, weights, groups = examples
        self.group_names_, self._groups = inputs.group_numbers(self.feature_groups, rows.shape[1])
        structure = inputs.column_structure(self._columns, rows, self.feature_groups, *graphs)
        rows = self._without_wild_cells(rows, positions, codes, structure.layout.numbers)
        trained = train(rows, codes, weights, groups, structure, rng, **options)
        self._encoder = trained.encoder
        self._profile = Profile.of_rows(rows, self._columns, codes, self._groups)
        self._domain = fit_domain(rows[:, structure.layout.numbers])
        self._gap_shares = np.zeros(rows.shape[1])
        return trained

    def _fit_estimator(self, estimator: Any, examples: Examples) -> tuple[Any, Examples]:
        """A fitted clone, and the examples that it read: their gaps are filled if it refuses them.

        A Pipeline's tags do not say whether it takes gaps, so it is tried.
        """
        _, table, rows, y, weights, _ = examples
        table = self._columns.as_fitted(table)
        gaps = np.isnan(rows)
        try:
            fitted = foreign.fit(estimator, table, y, weights)
            foreign.answers(fitted, _frames.take(table, gaps.argmax(axis=0)))
            self._gap_shares = gaps.mean(axis=0)
        except (ValueError, TypeError):
            if not gaps.any():
                raise
            table = self._columns.as_fitted(self._imputer(table).filled(broken=False))
            fitted = foreign.fit(estimator, table, y, weights)
        return fitted, examples._replace(table=table)

    def _imputer(self, X: Any) -> Imputer:
        """For the new rows `X`."""
        rows = self._validate(X)
        return Imputer(
            self._encoder, self._columns, self._domain, self._gap_shares, checked(X), rows
        )

    def _without_wild_cells(self, X: Array, known: Array, y: Array, numbers: Array) -> Array:
        """The `known` rows `X` of classes `y`, with NaN in the wild cells of their `numbers`."""
        i, j = wild_in_training(X[:, numbers[: 0 if self.keep_wild_cells else None]], y).T
        j = numbers[j]
        self.wild_cells_ = np.column_stack([known[i], j])
        if len(i):
            warnings.warn(
                f"Training cells far outside the rest of their column were read as missing: "
                f"{len(i)}, such as {X[i[0], j[0]]:g} in row {known[i[0]]}, column {j[0]}. "
                "wild_cells_ lists them, and keep_wild_cells=True keeps them.",
                stacklevel=4,
            )
            X = X.copy()
            X[i, j] = np.nan
        return X
