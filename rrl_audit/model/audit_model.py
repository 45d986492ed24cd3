"""The model that an audit delivers."""

import os
import warnings
from collections.abc import Iterator
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import joblib
import numpy as np
import pandas as pd

import rrl
from rrl._batch import Profile
from rrl._estimators.intervals import Sizes, fit_sizes
from rrl._store.state import Stored
from rrl_audit.arrays import Array
from rrl_audit.model.findings import Findings, by_column, examine
from rrl_audit.model.predictors import Own, Predictor, Reliable, Saved
from rrl_audit.model.repeats import find_repeats
from rrl_audit.model.rule import Evidence, Rule, bands, calibrate
from rrl_audit.model.schema import Rows, Schema
from rrl_audit.model.task import Task
from rrl_audit.model.typos import with_typos
from rrl_audit.quiet import quiet
from rrl_audit.reading.table import listed

MOST_ROWS = 2000  # whose diagnoses say what is usual
CHUNK_CELLS = 500_000  # that a model answers at once


class Usual(NamedTuple):
    """What the model made of its calibration rows."""

    novelty: Array  # sorted
    counts: dict[tuple[str, str], int]  # of the findings in the same rows
    class_mix: Array


class AuditModel(Stored):
    """The final model of an audit, with its calibration. ``model.rrl`` holds one, and no rows.

    Its methods take rows as the audit did: a file, a DataFrame or an array, gaps and categories
    included. Labels `y` are a column's name or a value for each row, by default the audit's label.

    Attributes
    ----------
    classes_ : array
    columns_ : list
        The audited table's columns, without the label.
    history_ : list
        What it was taught since the audit, and when it was calibrated again, as short phrases.
    """

    _version = 2
    schema: Schema
    task: Task
    sizes: Sizes | None = None  # of the errors, if it predicts a number and gives no intervals
    rule: Rule
    usual: Usual
    identity: str  # by which a watch knows its model
    has_changed = False  # whether its answers have, since the rule was set

    def __init__(
        self, schema: Schema, task: Task, predictor: Predictor, independent: bool, seed: int
    ) -> None:
        self.classes_ = task.classes
        self.columns_ = schema.features.unlabeled
        self.history_: list[str] = []
        self.schema = schema
        self.task = task
        self.predictor = predictor
        self.independent = independent  # rows in a graph or in batches are not
        self.seed = seed
        self.trained = np.empty(0, np.uint32)  # parts of fingerprints, to know those rows again

    @property
    def gate(self) -> rrl.SelectiveClassifier:
        """The calibrated gate, unless the task is a number or a class to catch."""
        if self.rule.gate is None:
            raise AttributeError("This model has no gate. rrl.score gives its decisions.")
        gate = copy(self.rule.gate)
        gate.model = self
        gate._watch()
        gate._certified &= not self.has_changed
        return gate

    @property
    def group_names_(self) -> Array:
        """The groups of columns, in the order that `diagnose` gives them."""
        return self._estimator().group_names_

    def predict_proba(self, X: Any, *, graph: rrl.Graph | None = None) -> Array:
        """Probabilities of shape (n, classes), with columns in the order of `classes_`."""
        self._needs("classes")
        return self.answers(self._read(X), graph)

    def predict(self, X: Any, *, graph: rrl.Graph | None = None) -> Array:
        """The predicted number, or the most probable class, of each row."""
        answers = self.answers(self._read(X), graph)
        return answers[:, 0] if self.task.is_number else self.classes_[answers.argmax(axis=1)]

    def predict_interval(self, X: Any) -> Array:
        """The low and the high end of each number's interval, at the audit's risk, shape (n, 2)."""
        self._needs("a number")
        return self.rule.first_day(self.answers(self._read(X))).interval

    def novelty(self, X: Any) -> Array:
        """How unlike the training rows each row is."""
        return self._estimator().novelty(self._read(X).features)

    def diagnose(self, X: Any) -> Any:
        """As :meth:`rrl.ReliableClassifier.diagnose`; `cells` and `cause` follow `columns_`."""
        ours = self._estimator()
        owners = self.schema.owners
        diagnosis = ours.diagnose(self._read(X).features)
        cells = by_column(ours, diagnosis.cells, owners)
        cells = cells.reindex(columns=self.columns_, fill_value=0.0)
        places = cells.columns.get_indexer([*map(owners.get, ours.feature_names_in_), None])
        return diagnosis._replace(cells=cells.to_numpy(), cause=places[diagnosis.cause])

    def estimate_accuracy(self, X: Any) -> Any:
        """The accuracy on these rows and its interval, estimated without labels."""
        self._needs("classes")
        rows = self._read(X)
        if self.ours:
            return self.ours.estimate_accuracy(rows.features)
        monitor = deepcopy(self.rule.monitor)
        return monitor.score(self.checked(rows), answers=self.answers(rows)).accuracy

    def learn_shift(self, X: Any, y: Any = None, clean: Any = None, name: str = "degraded") -> Self:
        """Teach it a shift, as :meth:`rrl.ReliableClassifier.learn_shift` does.

        The gate keeps its threshold, which is no longer certified. To earn a certificate that
        covers the shift, `calibrate` on other labelled rows that have it.
        """
        self._needs("classes")
        rows, frame, is_labeled = self._read_labeled(X, y)
        if clean is not None:
            clean = self._read(clean)
            if len(clean) != len(is_labeled):
                raise ValueError(f"X has {len(is_labeled):,} rows, but clean has {len(clean):,}.")
            clean = clean[is_labeled].features
        truth = frame.truth.to_numpy()
        self._estimator().learn_shift(rows.features, truth, clean=clean, name=name)
        self.remember(rows.prints[~find_repeats(rows.prints, truth, rows.features).separate])
        self.has_changed = True
        self.history_.append(f"taught {name!r} from {len(rows):,} rows")
        self.identity = joblib.hash([self.identity, rows.prints])
        return self

    def calibrate(self, X: Any, y: Any = None) -> Self:
        """Set the thresholds on fresh labelled rows, which it has not learned from.

        The guarantee then covers rows like these, and later batches are compared with them.
        """
        rows, frame, _ = self._read_labeled(X, y)
        if (learned := self.learned_from(rows)).mean() > 0.5:
            raise ValueError(
                f"The model learned from {learned.sum():,} of these {len(rows):,} rows, so they "
                "cannot test it. Calibrate on other rows."
            )
        truth = frame.truth.to_numpy()
        typos = [with_typos(self.schema, rows, frame, self.seed)] if self.knows_typos else []
        evidence = Evidence(self.answers(rows), truth, tuple(map(self.answers, typos)))
        self.set_rule(rows, evidence, find_repeats(rows.prints, truth, rows.features).once)
        self.history_.append(f"calibrated on {len(rows):,} rows")
        if self.guarantee == "none":
            warnings.warn(f"These rows certify nothing at risk {self.task.risk:g}.", stacklevel=2)
        return self

    def opened(self, path: str | os.PathLike[str] | None) -> Self:
        """This model, joined with the pickle of your own that was audited.

        Opening a pickle runs any code in it. A file with another checksum is refused unopened.
        """
        model = copy(self)
        if isinstance(self.predictor, Own) and self.predictor.checksum:
            model.predictor = self.predictor.opened(path)
        elif path is not None:
            raise ValueError("--model is for the audit of a pickle, and this model needs none.")
        return model

    # The rest serves the commands, and takes rows that are already read.

    @property
    def ours(self) -> Any:
        """Our fitted estimator, if it is the one that answers."""
        return self.predictor.fitted if isinstance(self.predictor, Reliable) else None

    @property
    def guarantee(self) -> str:
        """What the rule promises of rows like those that set it."""
        if not self.rule.monitor.certified_:
            return "none"
        return "certified" if self.independent and not self.has_changed else "estimate"

    @property
    def knows_typos(self) -> bool:
        return bool(self.schema.text_columns) and "typos" in getattr(self.ours, "shifts_", ())

    @property
    def can_repair(self) -> bool:
        """Whether mending a column can change its answers."""
        return bool(self.rule.monitor.profile_) and not isinstance(self.predictor, Saved)

    def answers(self, rows: Rows, graph: rrl.Graph | None = None) -> Array:
        parts = [rows] if graph else _chunks(rows)
        answers = [self.predictor.answers(part, self.task, graph) for part in parts]
        return self.with_intervals(np.vstack(answers))

    def fit_sizes(self, pilot: Evidence) -> None:
        """Learn how the size of the errors follows the prediction, and no column."""
        answers, y, _ = pilot
        self.sizes = fit_sizes(answers[:, :0], answers[:, 0], y, np.empty(0, bool))

    def with_intervals(self, answers: Array) -> Array:
        if self.sizes is None:
            return answers
        return answers + np.outer(self.sizes(answers[:, :0], answers[:, 0]), [0, -1, 1])

    def examine(self, rows: Rows) -> Findings:
        return Findings.joined(
            examine(self.predictor, part.features, self.schema.owners) for part in _chunks(rows)
        )

    def checked(self, rows: Rows) -> pd.DataFrame | None:
        """The features whose faults matter to the model, if there are any."""
        features = rows.features
        if self.schema.own and not getattr(self.predictor, "encoding", None):
            is_read = features.columns.map(self.schema.owners).isin(self.schema.own)
            features = features.loc[:, is_read]
        return None if features.empty else features

    def remember(self, prints: Array) -> None:
        """Note that the model learned from these rows."""
        self.trained = np.union1d(self.trained, prints.astype(np.uint32))

    def learned_from(self, rows: Rows) -> Array:
        """A mask of the copies of training rows, unless they are so few that it may be chance."""
        alike = np.isin(rows.prints.astype(np.uint32), self.trained)
        return alike & (alike.mean() > 10 * len(self.trained) / 2**32)

    @quiet()
    def set_rule(
        self,
        rows: Rows,
        evidence: Evidence,
        distinct: Array,
        healthy: tuple[Rows, Array] | None = None,
        pilot: Evidence | None = None,
    ) -> None:
        """Calibrate on `rows`. Later batches should be like them, or like the `healthy` ones."""
        profile = self._profile(*healthy or (rows, evidence.y))
        fresh = distinct & ~self.learned_from(rows)
        self.rule = calibrate(self.task, evidence, fresh, pilot, profile)
        self.has_changed = False
        sample = np.random.default_rng(self.seed).permutation(len(rows))[:MOST_ROWS]
        findings = self.examine(rows[sample])
        class_mix = np.mean(evidence.y[:, None] == np.arange(len(self.classes_)), axis=0)
        self.usual = Usual(np.sort(findings.novelty), dict(findings.counts), class_mix)
        self.identity = joblib.hash([repr(self.task), self.history_, evidence.answers])

    def _profile(self, rows: Rows, y: Array) -> Profile | None:
        if (X := self.checked(rows)) is None:
            return None
        strata = bands(y) if self.task.is_number else pd.factorize(y)[0]
        together: Any = self.schema.owners
        if getattr(self.ours, "feature_groups", None) is not None:
            together = dict(zip(self.ours.feature_names_in_, self.ours.feature_groups, strict=True))
        return Profile.of(X, strata, pd.factorize(X.columns.map(together))[0])

    def _needs(self, predicted: str) -> None:
        if self.task.is_number == (predicted == "classes"):
            raise AttributeError(f"This method is for {predicted}.")

    def _estimator(self) -> Any:
        if self.ours is None:
            raise AttributeError("Only our own estimators can do this, and the model is another.")
        return self.ours

    def _read(self, X: Any) -> Rows:
        reading = self.schema.reading()
        rows = self.schema.rows(self.schema.features.read(X, "X", reading), reading)
        _pass_on(reading.warnings)
        return rows

    def _read_labeled(self, X: Any, y: Any) -> tuple[Rows, pd.DataFrame, Array]:
        """The rows that have a label, what `Schema.read_rows` says of them, and their mask."""
        y = self.schema.label if y is None else y
        reading = self.schema.reading(y if isinstance(y, str) else "")
        table = self.schema.features.read(X, "X", reading)
        schema = replace(self.schema, label=table.find(y, "y"))
        rows = schema.rows(table, reading)
        frame = schema.read_rows(table, reading, self.task)
        is_labeled = (frame.given != "").to_numpy()
        if unseen := set(frame.given[is_labeled & ~self.task.has_truth(frame.truth)]):
            raise ValueError(f"The model does not know {listed(unseen)}. Audit again to add it.")
        if not is_labeled.any():
            raise ValueError(f"No row of {table.name} has a label.")
        _pass_on(reading.warnings)
        return rows[is_labeled], frame[is_labeled], is_labeled


def _chunks(rows: Rows) -> Iterator[Rows]:
    n_chunks = 1 + rows.features.size // CHUNK_CELLS
    return (rows[chunk] for chunk in np.array_split(np.arange(len(rows)), n_chunks))


def _pass_on(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=4)
