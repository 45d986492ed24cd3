"""A gate that accepts rows only where their error rate is certified."""

import warnings
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from rrl._checks import Array, Seed, as_rng, check_share
from rrl._guarantees.backoff import candidate_answers
from rrl._guarantees.fixed_sequence import Evidence, rows_needed
from rrl._guarantees.ids import as_values
from rrl._guarantees.scores import DECIMALS, ClassScores, differs_from_predict, read_scores
from rrl._guarantees.shifted import Shift, shifted
from rrl._guarantees.strata import CalibrationRows, ClassGuarantee
from rrl._labels import class_numbers
from rrl._structure.graph import Graph
from rrl._structure.taxonomy import Taxonomy

NEGLIGIBLE = 0.1  # of the risk: `predict` may differ from the top class on so few accepted rows


class SelectiveClassifier(ClassGuarantee):
    """Accept confident rows, certifying that the error among them is at most `risk`.

    The certificate holds with probability `confidence_level` over calibration sets: for clean
    rows like the calibration rows, under each listed shift, under mixtures of those, and under
    no other shift. Calibration rows must be independent, and the model must not have trained on
    them. On a graph they are not independent, so there the risk is an estimate. A calibration
    label that the model never saw is an error if accepted.

    Thresholds get exact binomial tests, from strict to loose; :doc:`guarantees` has the proof. If
    none passes, the gate warns and accepts nothing. On small data that is a normal result. This is
    "learn then test", a relative of conformal prediction.

    Parameters
    ----------
    model : fitted classifier, Pipeline or None
        It is not copied. If you refit or teach it, calibrate again: until then the gate warns and
        accepts nothing. The certificate is for the model's most probable class, so there is a
        warning if its ``predict`` gives another. With None, `X` holds the probabilities, and the
        classes are its columns' names or numbers.
    risk : float
    confidence_level : float
    per_class : bool
        Certify the error among the accepted rows of every *true* class that the model knows.
        Otherwise `risk` can be met by always getting a rare class wrong.
    random_state : int, Generator or None
        Seeds the shifts, the order of tied rows, and the choice of rows to set aside.
    taxonomy : Taxonomy, optional
        Lets :meth:`answer` back off from a class to a category that holds it.

    Attributes
    ----------
    certified_ : bool
        Whether the gate answers anything, in any group. It turns False if the model changes.
    threshold_ : float or array
        The top probability that a row needs; infinite if nothing is certified. It has an axis for
        `groups_` if there are any, then one for the predicted class with `per_class`.
    answer_threshold_ : float or array
        The summed probability that :meth:`answer` needs. Without a taxonomy it is `threshold_`.
    groups_ : array or None
    rows_needed_ : int
        The fewest accepted rows (of each class and group) that certify `risk`, if none is wrong.
    lowest_risk_ : float or None
        If nothing is certified, a low risk that these rows would have certified, if any. It is a
        hint: a risk chosen after seeing the labels needs fresh rows.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = np.r_[-2:-1:100j, 1:2:100j][:, None], np.repeat(["no", "yes"], 100)
    >>> model = LogisticRegression().fit(X[::2], y[::2])
    >>> SelectiveClassifier(model).calibrate(X[1::2], y[1::2]).accept([[0.0], [1.5]])
    array([False,  True])
    """

    __module__ = "rrl"

    taxonomy: Taxonomy | None = None

    def __init__(
        self,
        model: Any,
        risk: float = 0.05,
        confidence_level: float = 0.9,
        per_class: bool = False,
        random_state: Seed = 0,
        *,
        taxonomy: Taxonomy | None = None,
    ) -> None:
        self.model = model
        self.risk = risk
        self.confidence_level = confidence_level
        self.per_class = per_class
        self.random_state = random_state
        self.taxonomy = taxonomy

    @property
    def certified_(self) -> bool:
        """Whether the gate has a certificate for its model as it is now."""
        return self._certified and not self._model_changed()

    def calibrate(
        self,
        X: Any,
        y: ArrayLike,
        shifts: Iterable[Shift] = (),
        *,
        graph: Graph | None = None,
        labeled: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        pilot: tuple[Any, Any] | None = None,
    ) -> Self:
        """Find the lowest certified threshold, on the rows that `labeled` marks, or on all.

        A shift is a function ``(X, rng) -> X`` that treats each row by itself, or a number:
        Gaussian noise of that many times the root mean variance of the numeric columns. With shifts
        or a taxonomy, a tenth of the rows is set aside to choose where the tests start.

        `groups` names each row's group, such as its site. Each group gets a threshold of its own,
        and their certificates hold all at once.

        `pilot` is ``(probabilities, y)`` for held-out rows other than these, such as the training
        rows under ``cross_val_predict``, with the hardest shift if there are any. It says where the
        test should start, so that more is accepted. A poor pilot cannot make the certificate
        false. It is not used with `per_class`, or for the categories of a taxonomy.
        """
        check_share(self.risk, "risk")
        check_share(self.confidence_level, "confidence_level")
        if not isinstance(shifts, Iterable):
            raise TypeError(f"shifts must be a list of numbers or functions, got {shifts!r}.")
        # A stream of its own, in case the same seed drew the data.
        rng = np.random.default_rng(as_rng(self.random_state).integers(2**63))
        with self._calibrating(X, graph) as X:
            rows = self._calibration_rows(X, y, graph, labeled, groups)
            differs = differs_from_predict(self.model, X, graph, rows.scores)
            moved = (shifted(X, shift, rng) for shift in shifts if shift != 0)
            copies = [rows.scores, *(read_scores(self.model, copy, graph) for copy in moved)]
            if any(len(copy.proba) != len(rows.truth) for copy in copies):
                raise ValueError(
                    "A shift changed the number of rows. It must keep each in its place."
                )
            pilot_errors = _errors_by_rank(*pilot, rows.scores.classes) if pilot else None

            # Per class, a prediction of a common class must be surer than one of a rare class.
            sizes = rows.class_sizes()
            prior = (sizes + 1) / (sizes.sum() + 2)
            offsets = special.logit(prior).round(DECIMALS) * self.per_class
            seed = int(rng.integers(2**63))

            def evidence(tree: Taxonomy | None) -> list[Evidence]:
                outcomes = [
                    candidate_answers(copy, tree).outcomes(rows.truth, offsets[copy.prediction])
                    for copy in copies
                ]
                return [
                    Evidence(
                        [copy.of(members) for copy in outcomes],
                        self._strata(rows, members),
                        sets_aside=len(copies) > 1 or tree is not None,
                        seed=seed,
                        pilot=None if self.per_class or tree else pilot_errors,
                    )
                    for members in rows.members
                ]

            # A row that is accepted must also be answered with its class, so its cut is no lower.
            tested = evidence(self.taxonomy)
            cuts = answer_cuts = self._lowest_cuts(tested, self.risk)
            if self.taxonomy:
                cuts = self._lowest_cuts(evidence(None), self.risk, answer_cuts)

        self.groups_ = rows.names
        self._certified = bool(answer_cuts.min() < np.inf)
        self._cuts = cuts[:, None] + offsets
        self._answer_cuts = answer_cuts[:, None] + offsets
        self.threshold_ = self._as_probability(self._cuts)
        self.answer_threshold_ = self._as_probability(self._answer_cuts)
        self.rows_needed_ = rows_needed(self.risk, self._level(tested, self.risk))
        self.lowest_risk_ = None if self._certified else self._lowest_risk(tested)
        for message in self._cautions(rows, answer_cuts, differs):
            warnings.warn(message, stacklevel=2)
        return self

    def accept(
        self, X: Any, *, graph: Graph | None = None, groups: ArrayLike | None = None
    ) -> Array:
        """Whether to trust the model's most probable class for each row, shape (n,).

        With a taxonomy, these are rows that :meth:`answer` gives a class, and they have a
        certificate of their own.
        """
        return self._accepts(*self._read(X, graph, groups, "it accepts nothing"))

    def answer(
        self, X: Any, *, graph: Graph | None = None, groups: ArrayLike | None = None
    ) -> Array:
        """Each row's most probable class, else its narrowest ancestor that is sure, else None.

        The result has shape (n,) and holds objects. An ancestor is right if the true class lies
        below it, and `risk` is certified over all the answers together. An ancestor of every class
        would say nothing, and is never given.
        """
        scores, group = self._read(X, graph, groups, "it answers nothing")
        if self.model is None and self._names:  # an array's columns are those of the calibration
            scores = scores._replace(classes=np.asarray(self._names))
        cuts = self._answer_cuts[group, scores.prediction * self.per_class]
        return candidate_answers(scores, self.taxonomy).answers(np.where(group < 0, np.inf, cuts))

    def _accepts(self, scores: ClassScores, group: Array) -> Array:
        cuts = self._cuts[group, scores.prediction * self.per_class]
        return (scores.top_odds >= cuts) & (group >= 0)

    def _as_probability(self, cuts: Array) -> Any:
        """A last bit low, so that every row whose log-odds meet the cut also meets this."""
        lower = np.nextafter(special.expit(cuts), 0)
        return self._as_attribute(np.where(cuts < np.inf, lower, np.inf))

    def _level(self, groups: list[Evidence], risk: float) -> float:
        """Each group's chance of a false certificate. One that is too small to pass takes none."""
        delta = 1 - self.confidence_level
        return delta / max(sum(group.size >= rows_needed(risk, delta) for group in groups), 1)

    def _lowest_cuts(self, groups: list[Evidence], risk: float, floors: Any = -np.inf) -> Array:
        """Each group's lowest certified cut, or infinity."""
        level = self._level(groups, risk)
        pairs = zip(groups, np.broadcast_to(floors, len(groups)), strict=True)
        return np.array([group.cut(risk, level, floor) for group, floor in pairs])

    def _lowest_risk(self, groups: list[Evidence]) -> float | None:
        """The lowest risk of two digits that these rows certify."""
        risks = [digits / 10**k for k in (5, 4, 3, 2) for digits in range(10, 100)]
        first = bisect_left(
            risks, True, key=lambda r: r > self.risk and self._lowest_cuts(groups, r).min() < np.inf
        )
        return [*risks, None][first]

    def _cautions(self, rows: CalibrationRows, cuts: Array, differs: Array) -> Iterator[str]:
        """What the certificate lacks or hides, as seen on the clean calibration rows."""
        if (shut := cuts == np.inf).any():
            hint = f" The lowest risk that could be certified is {self.lowest_risk_}."
            yield (
                f"Nothing is certified at risk {self.risk:g}, so the gate accepts nothing"
                f"{rows.naming(shut)}. That needs at least {self.rows_needed_} accepted rows"
                f"{' of each class' * self.per_class} with no error, and more with errors."
                f"{hint if self.lowest_risk_ else ''}"
            )
        accepted = self._accepts(rows.scores, rows.group)
        if not accepted.any():
            return
        if (share := differs[accepted].mean()) > NEGLIGIBLE * self.risk:
            yield (
                "The certificate is for the most probable class, but the model's predict gives "
                f"another for {share:.1%} of accepted rows. Use the top of predict_proba."
            )
        poor = rows.neglected(accepted, rows.scores.prediction != rows.truth, self.risk)
        if poor and not self.per_class:
            yield f"The risk holds overall but not for {poor}. Use per_class=True."


def _errors_by_rank(proba: Any, y: Any, classes: Array) -> Array:
    """Whether each of the pilot's rows is wrong, from the surest down."""
    scores = read_scores(None, proba)
    truth = class_numbers(as_values(y, "The pilot's y", len(scores.proba)), classes)
    shuffled = np.random.default_rng(0).permutation(len(truth))  # tied rows may be sorted by label
    order = np.lexsort((shuffled, -scores.top_odds))
    return (scores.prediction != truth)[order]
