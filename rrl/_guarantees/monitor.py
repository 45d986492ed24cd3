"""A promise that survives drift: score batches in order, and learn from labels that come late."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from rrl import _frames
from rrl._batch import Assessment, Fault, Profile, assess, undo
from rrl._checks import Array, check_count, check_share
from rrl._estimators.folds import quantile_bins
from rrl._guarantees import feed
from rrl._guarantees.answers import ask
from rrl._guarantees.base import Guarantee
from rrl._guarantees.causes import Cause, Verdict, verdict
from rrl._guarantees.control import SAMPLE
from rrl._guarantees.day import Day
from rrl._guarantees.feed import Reading
from rrl._guarantees.gate import SelectiveClassifier
from rrl._guarantees.ids import as_values, label_numbers
from rrl._guarantees.late_labels import enter_labels
from rrl._guarantees.ledger import Ledger, Revealed
from rrl._guarantees.scores import check_calibration
from rrl._guarantees.task_classes import Catch, Classes
from rrl._guarantees.task_number import Number
from rrl._guarantees.tasks import Baseline, Task
from rrl._labels import check_index

_SCORED = "n_rows status note faults n_accepted threshold width estimate low high"


class Monitor(Guarantee):
    """Score batches in order, say when they come to harm, and steer the error toward `risk`.

    This is a kind of adaptive conformal prediction. Labels may come late, in part and in any order.
    Errors beyond `risk` are a debt, which a stricter threshold or wider intervals pay back.
    Whatever the drift, that excess grows no faster than the square root of time:
    :doc:`monitoring` proves it. The promise is about the rows that get labels, and not about one
    batch or the share accepted. With no labels nothing is promised.

    Parameters
    ----------
    model : fitted classifier, regressor, Pipeline or None
        It is not copied. With None, pass `answers` to each call. :func:`save` stores a monitor of
        our own models or of none, and pickle any other.
    risk : float
        The error among a classifier's accepted rows, the share of the class to `catch` that is
        missed, or the share of intervals that miss.
    catch : one of the classes, optional
        Flag as few rows as will catch this class. The first threshold is certified, with 90%
        confidence.
    max_delay : int
        A row waits for its label through this many further batches, and is then forgotten.
    max_waiting : int
        The most rows that are remembered. The oldest batch goes first, and the last always stays.
        Labels that come for forgotten rows end the promise.
    unchecked : list of names, or of positions in an array
        Columns whose only fault is to go missing.

    Attributes
    ----------
    classes_ : array or None
    threshold_ : float or None
        Until labels come: the probability that flags a row, or the multiple of a regressor's own
        intervals.
    certified_ : bool
        Whether the first threshold is certified, for rows like the calibration rows.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = np.r_[-2:-1:100j, 1:2:100j][:, None], np.repeat(["no", "yes"], 100)
    >>> monitor = Monitor(LogisticRegression().fit(X[::2], y[::2])).calibrate(X[1::2], y[1::2])
    >>> day = monitor.score([[0.0], [1.5]], ids=["a", "b"])
    >>> day.accept, day.status
    (array([False,  True]), 'ok')
    >>> monitor.reveal(["b"], ["yes"]).counted
    1
    """

    __module__ = "rrl"

    profile_: Profile | None = None  # of the calibration rows, if they are a table
    _recent: Profile | None = None  # of the latest healthy batches, once there are any
    _baseline: Baseline
    _ledger: Ledger

    def __init__(
        self,
        model: Any,
        risk: float = 0.1,
        *,
        catch: Any = None,
        max_delay: int = 100,
        max_waiting: int = 2_000_000,
        unchecked: Sequence[Any] = (),
    ) -> None:
        self.model = model
        self.risk = risk
        self.catch = catch
        self.max_delay = max_delay
        self.max_waiting = max_waiting
        self.unchecked = unchecked

    def calibrate(
        self,
        X: Any,
        y: ArrayLike,
        *,
        answers: Any = None,
        threshold: SelectiveClassifier | None = None,
        profile: Profile | None = None,
    ) -> Self:
        """Start afresh from labelled, healthy rows on which the model did not train.

        `answers` stands in for the model's: probabilities, whose columns' names or numbers are the
        classes; predictions; a tuple of predictions and intervals; or a function of the rows that
        gives one of those. `X` may then be None.

        `threshold` is a calibrated gate, whose threshold then holds until labels come. A class to
        catch gets its own certified threshold, and intervals get their conformal width.
        """
        check_share(self.risk, "risk")
        check_count(self.max_delay, "max_delay", 0)
        check_count(self.max_waiting, "max_waiting")
        check_index(X, y=y)
        ask_about = partial(ask, self.model, answers)
        with self._calibrating(X) as X:
            reply: Any = ask_about(X)
            labels = label_numbers(as_values(y, "y", len(reply.prediction)), reply.classes)
            if np.isnan(labels).any():
                raise ValueError("y contains NaN, None or empty text. Leave those rows out.")
            if reply.classes is not None:
                check_calibration(self.model, X, None, reply, labels)
            strata = quantile_bins(labels, 4) if reply.classes is None else labels
            profile = profile or feed.profile_of(X, strata, self.model, ask_about)
            self._start(reply, labels, threshold)
        self.profile_ = profile
        self._recent = None
        return self

    def score(
        self,
        X: Any,
        ids: ArrayLike | None = None,
        *,
        answers: Any = None,
        replaces: int | None = None,
        own: Any = None,
    ) -> Day:
        """Answer the next batch, say how it looks, and remember its rows until their labels come.

        `ids` names each row, and by default counts the rows scored so far. A batch that comes again
        under its ids, complete or mended, takes its earlier place and keeps its labels; so does any
        batch that `replaces` one by its number. Other repeated ids are an error. After any error
        the monitor is as it was.

        `answers` is as in :meth:`calibrate`. If they come from a :class:`ReliableClassifier` or a
        :class:`ReliableRegressor`, pass it as `own`: its answers on rows with gaps are trusted, and
        its own estimate of the accuracy is heeded.
        """
        task = self._task
        ledger = self._ledger
        check_index(X, ids=ids)
        if replaces not in (None, *range(len(ledger.records))):
            raise ValueError(f"replaces must be the number of an earlier batch, not {replaces!r}.")
        X = self._completed(X)
        assessment, faults, cleared, reading = self._read(X, answers, replaces, own or self.model)
        if not np.array_equal(reading.answers.classes, self.classes_):
            raise ValueError("The model's classes have changed. Call calibrate again.")
        scores = task.scores(reading.answers)
        ids = np.arange(len(scores)) + ledger.n_rows if ids is None else ids
        rows, batch = ledger.new_rows(as_values(ids, "ids", len(scores)), scores, replaces)
        if is_changed := self._model_changed():
            warnings.warn("The model has changed. Call calibrate to start afresh.", stacklevel=2)

        # Nothing fails from here on. Decide the rows, as if any earlier version had never come.
        ledger.clear(batch)
        is_inconsistent = any(doubt.partner is not None for doubt in assessment.doubts)
        reading = reading._replace(
            unsure=reading.unsure | task.debt.is_over_limit,
            guessed=1 if is_inconsistent else reading.unsure.mean(),
        )
        prediction = reading.answers.prediction
        day = Day(
            batch,
            np.ravel(ids),
            prediction if self.classes_ is None else self.classes_[prediction],
            status="",
            faults=faults,
            note="",
            certified=self.certified_ and not (faults or is_changed or task.late_examples),
            assessment=assessment,
        )
        day = task.decide(day, rows, reading)

        # The status. On a broken day, what the answers show is put down to the fault.
        applies = {
            "fault": faults,
            "model": is_changed,
            "relation": is_inconsistent,
            "moved": assessment.moved or assessment.new_levels or assessment.doubts,
            "cleared": cleared,
        }
        causes = [*(() if faults else day.causes), *task.standing()]
        status, ranked = verdict([*causes, *(Cause(kind) for kind in applies if applies[kind])])
        notes = [*(fault.note for fault in faults + cleared), *assessment.notes]
        notes += [cause.note for cause in ranked if cause.note]
        if not ledger.total.n_checked:
            notes.append(self.promise)
        day = day._replace(status=status, causes=ranked, note=" ".join(dict.fromkeys(notes)))

        # Remember the batch. Only a healthy one may change what counts as normal.
        is_new = batch == len(ledger.records)
        if self.profile_ and assessment.judged and is_new and not (faults or is_inconsistent):
            healthy = undo(self.profile_.columns, X, cleared) if cleared else X
            self._recent = (self._recent or self.profile_).blend(healthy)
        ledger.forfeited = task.debt.forfeited
        ledger.add(batch, _record(day, rows, cleared), rows)
        task.count(batch)
        ledger.forget(self.max_delay, self.max_waiting, batch)
        return day

    def reveal(self, ids: Any, y: ArrayLike) -> Revealed:
        """Take the labels `y` of the rows `ids`: any of them, in any order and at any time.

        NaN, None or empty text is no label. No row counts twice, and a later label replaces an
        earlier one. Unknown ids, and ids with two labels at once, are named in a warning and left
        out. A label that is no class, such as "pending", is an error until a class replaces it.
        """
        task = self._task
        check_index(ids, y=y)
        ids = as_values(ids, "ids", len(ids))
        y = as_values(y, "y", len(ids))
        labels = label_numbers(y, self.classes_)
        given = ~np.isnan(labels)
        revealed = enter_labels(task, ids[given], y[given], labels[given])
        for message in revealed.warnings():
            warnings.warn(message, stacklevel=2)
        return revealed

    def verdict(self, batch: int = -1) -> Verdict:
        """How a batch stands now: as it was scored, and by its own labels.

        The latest batch also answers for what all the labels so far show.
        """
        task = self._task
        record = self._ledger.records[batch]
        causes = record["causes"].copy()
        if record is self._ledger.records[-1]:
            causes += task.standing()
        causes += task.harms(self._ledger.tallies[[batch]], record["certified"])
        return verdict(causes, record["status"])

    @property
    def history(self) -> pd.DataFrame:
        """One row for each batch, brought up to date as labels come.

        ``batch``, ``n_rows``, ``status``, ``note``, ``threshold`` and ``faults``, as pairs of
        column and kind, are the day's. So are ``n_accepted``, ``accepted_share``, the intervals'
        mean ``width``, and the accuracy's ``estimate``, ``low`` and ``high``. :meth:`verdict`
        gives the status in the light of the labels.

        Of the ``n_labeled`` rows, ``n_right`` were right or covered, which gives ``accuracy``.
        ``auc`` says how well the scores ranked their errors, or the class to catch, and
        ``residual`` is a regressor's mean absolute error. The promise is about ``n_checked`` of
        them, of which ``n_errors`` failed, which gives ``error``. Compare ``running_error``, over
        all batches up to this one, with ``risk``. A class to catch adds ``flagged_share``,
        ``recall`` and ``precision``.
        """
        self._check_calibrated()
        table = pd.DataFrame(self._ledger.records, columns=_SCORED.split())
        table = table.astype(dict(threshold=float, width=float)).reset_index(names="batch")
        tally = pd.DataFrame(self._ledger.by_batch._asdict())
        table = table.join(tally.loc[:, "n_labeled":"n_errors"].astype(int)).assign(
            faults=[[fault[:2] for fault in faults] for faults in table.faults],
            accepted_share=table.n_accepted / table.n_rows,
            accuracy=tally.n_right / tally.n_labeled,
            auc=tally.auc / tally.pairs,
            residual=tally.loss / tally.n_labeled if self.classes_ is None else np.nan,
            error=tally.n_errors / tally.n_checked,
            running_error=tally.n_errors.cumsum() / tally.n_checked.cumsum(),
            risk=self.risk,
        )
        if self.catch is None:
            return table
        return table.assign(
            flagged_share=1 - table.accepted_share,
            recall=1 - table.error,
            precision=tally.precision,
        )

    @property
    def promise(self) -> str:
        """How the promise stands, in a sentence."""
        task = self._task
        for cause in task.standing():
            if cause.kind == "late":
                return cause.note
        total = self._ledger.total
        if not total.n_checked:
            return f"{task.unpromised}, so the monitor promises nothing."
        outcome = task.outcome.format(n=total.n_checked, share=total.n_errors / total.n_checked)
        return f"{outcome}, against a long-run risk of {100 * self.risk:g}%."

    @property
    def warning(self) -> str:
        """The harm that the labels so far show, or nothing. It makes the next batch "worse"."""
        return " ".join(cause.note for cause in self._task.standing())

    @property
    def _task(self) -> Task:
        self._check_calibrated()
        kind = Number if self.classes_ is None else Classes if self.catch is None else Catch
        task = kind(**vars(self._baseline))
        task.ledger = self._ledger
        return task

    def _start(self, answers: Any, y: Array, gate: SelectiveClassifier | None = None) -> None:
        """Set the baseline, an empty ledger, and the threshold that holds until labels come."""
        classes = [] if answers.classes is None else answers.classes.tolist()
        if self.catch not in (None, *classes):
            raise ValueError(f"catch={self.catch!r} is none of the model's classes, {classes}.")
        if gate and (not classes or self.catch is not None or gate.groups_ is not None):
            raise ValueError("threshold must be a gate without groups, and is only for classes.")
        task: Any
        if not classes:
            task = Number.of(answers, y, self.risk)
            self.threshold_ = task.start
        elif self.catch is None:
            task = Classes.of(answers, y, self.risk, gate and gate._cuts[0])
            self.threshold_ = None
        else:
            task = Catch.of(answers, y, self.risk, classes.index(self.catch))
            self.threshold_ = float(special.expit(-task.start))
        if classes:
            task.usual = task.first_share(answers)
        self.classes_ = answers.classes
        self._baseline = task
        self._ledger = Ledger.empty(task.fields)
        self.certified_ = gate.certified_ if gate else task.start not in (None, np.inf)

    def _completed(self, X: Any) -> Any:
        """`X` with the calibration rows' columns. Those that a frame lacks are gaps."""
        if X is not None and not (X.shape[0] if hasattr(X, "shape") else len(X)):
            raise ValueError("X has no rows.")
        X = _frames.as_table(X) if self.profile_ else X
        names = self._names or (self.profile_.columns.names if self.profile_ else None)
        return self._in_order(_frames.completed(X, names))

    def _read(
        self, X: Any, answers: Any, replaces: int | None, own: Any
    ) -> tuple[Assessment, list[Fault], list[Fault], Reading]:
        """What the columns show, the faults that stand and that are cleared, and the answers."""
        ask_about = partial(ask, self.model, answers)
        profile = self.profile_
        if profile is None or X is None:
            reply = ask_about(X)
            return (
                Assessment(),
                [],
                [],
                Reading(reply, reply, np.zeros_like(reply.prediction, bool)),
            )
        unchecked = self.unchecked
        if np.ndim(unchecked):  # a column that the model does not read is never checked
            unread = set(self._names or ()) - set(profile.columns.names)
            unchecked = [name for name in unchecked if name not in unread]
        assessment = assess(profile, X, self._recent, unchecked)
        task = self._task
        faults, cleared = feed.standing_faults(assessment, replaces, profile, task)
        # A row with a gap is less likely to stand out, so it could slip past a class's threshold.
        is_ours = hasattr(own, "check_batch") and self.catch is None
        can_ask = answers is None or callable(answers)
        reading = feed.read_batch(X, ask_about, profile, faults, cleared, can_ask, is_ours)
        if (n_answers := len(reading.answers.prediction)) != len(X):
            raise ValueError(f"X has {len(X)} rows, but {n_answers} answers.")
        if is_ours and isinstance(task, Classes) and not self._ledger.total.n_labeled:
            sample = X[:: 1 + len(X) // SAMPLE]
            reading = reading._replace(accuracy=own.estimate_accuracy(sample))
        return assessment, faults, cleared, reading


def _record(day: Day, rows: Array, cleared: list[Fault]) -> dict[str, Any]:
    """What the history keeps of a day, in the plain types that a file can hold."""
    estimate, low, high = day.accuracy or [np.nan] * 3
    return dict(
        n_rows=len(rows),
        status=day.status,
        note=day.note,
        causes=list(map(tuple, day.causes)),
        faults=list(map(tuple, day.faults)),
        cleared=list(map(tuple, cleared)),
        certified=day.certified,
        n_accepted=int(rows["accepted"].sum()),
        threshold=day.threshold,
        width=day.width,
        estimate=estimate,
        low=low,
        high=high,
    )
