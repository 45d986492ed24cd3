"""A monitor's threshold on a classifier: to trust its answers, or to catch one class."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import special, stats

from rrl._checks import Array
from rrl._estimators.accuracy import AccuracyEstimate
from rrl._guarantees.causes import Cause
from rrl._guarantees.control import FEW_ERRORS, MONTH, SAMPLE, Examples
from rrl._guarantees.curve import ErrorCurve
from rrl._guarantees.day import Day
from rrl._guarantees.feed import Reading
from rrl._guarantees.fixed_sequence import most_errors
from rrl._guarantees.ledger import LATEST, Tally, labeled, latest
from rrl._guarantees.scores import SLACK, ClassScores
from rrl._guarantees.tasks import HARM, MISTYPED, Task, is_over, ranks_worse


class Threshold(Task):
    """Accept the rows whose score reaches a cut."""

    fields = {"answer": "i4"}  # noqa: RUF012
    curve: ErrorCurve

    def first_cut(self, answers: ClassScores) -> Any:
        """The cut before any label: the certified one, which may depend on the predicted class."""
        if self.start is None:
            return self.curve.cut(self.scores(answers), self.risk)
        return np.take(self.start, answers.prediction, mode="clip")

    def first_share(self, answers: ClassScores) -> float:
        return np.mean(self.scores(answers) >= self.first_cut(answers))

    def tally(self, rows: Array) -> Tally:
        known = labeled(rows)
        is_right = known["label"] == known["answer"]
        wrong = ~is_right if self.catch is None else known["label"] == self.catch
        expected = self.curve(known["score"])
        overall = self.curve(rows["score"]).mean()
        surprise = np.mean(wrong - expected)
        ranks = stats.rankdata(-known["score"])
        pairs = len(known) * wrong.var()
        return Tally(
            n_labeled=len(known),
            n_right=is_right.sum(),
            n_checked=known["accepted"].sum(),
            n_errors=wrong[known["accepted"]].sum(),
            n_strange=np.sum(known["label"] < 0),
            loss=len(known) * (overall + surprise),
            pairs=pairs,
            auc=pairs * _auc(ranks, wrong),
            usual_auc=pairs * _auc(ranks, expected),
            error=overall + surprise * max(overall / expected.mean(), 1),
        )

    def harms(self, tallies: Array, certified: bool = False) -> Iterator[Cause]:
        yield from super().harms(tallies, certified)
        run = latest(tallies, "pairs", 4 * FEW_ERRORS)
        if ranks_worse(run):
            yield Cause("ranking", run.auc / run.pairs, run.usual_auc / run.pairs)
        run = latest(tallies, "n_labeled", self.enough)
        if is_over(run.n_strange, run.n_labeled, MISTYPED, 5 * MISTYPED):
            yield Cause("new_class", run.n_strange / run.n_labeled)
        error = run.loss / max(run.n_labeled, 1)
        if self.catch is None and self._is_harmful(error, run.n_labeled):
            yield Cause("accuracy", max(1 - error, 0), 1 - self.loss)

    def _is_harmful(self, error: float, n_rows: float) -> bool:
        """Whether the error has doubled or risen by ten points, and has risen beyond chance."""
        harmful = self.loss + min(max(self.loss, self.risk / 2), HARM)
        return error > harmful and self._has_risen(error, n_rows, self.loss)

    def _accepts_under(self, least: float, answers: ClassScores) -> bool:
        """Whether the first cut accepts under `least` of the rows, and clearly fewer than usual."""
        share = self.first_share(answers)
        return share < least and self._has_risen(1 - share, len(answers.odds), 1 - self.usual)

    def _has_risen(self, share: float, n_rows: float, usual: float) -> bool:
        """Whether a share is over that of the calibration rows, beyond the chance in both."""
        n_effective = n_rows * self.n_rows / (n_rows + self.n_rows)
        return is_over(share * n_effective, n_effective, usual)


class Classes(Threshold):
    """The score is the log-odds of the answer."""

    outcome = "Of {n:,.0f} accepted rows with labels, {share:.1%} were wrong"
    unpromised = "No accepted row has a label yet"

    @classmethod
    def of(cls, answers: ClassScores, y: Array, risk: float, start: Any) -> Self:
        wrong = y != answers.prediction
        examples = Examples.summary(answers.top_odds, wrong, risk)
        return cls(risk, examples, len(y), wrong.mean(), start, curve=ErrorCurve.fit(examples))

    def scores(self, answers: ClassScores) -> Array:
        return answers.top_odds

    def decide(self, day: Day, rows: Array, reading: Reading) -> Day:
        """An answer is judged by its probability given the repaired row."""
        answers = reading.answers
        scores = reading.repaired.odds_of(answers.prediction)
        late = self.late_examples
        payment = self.debt.payment
        curve = ErrorCurve.fit(late) if late else self.curve
        cut = curve.cut(scores, self.risk, payment)
        is_sound = reading.repaired is answers
        if late and is_sound:  # easy batches may pay for a hard one, up to a point
            before = self.ledger.rows[-SAMPLE:]  # and only the latest, or the cut lags under drift
            before = before[before["batch"] >= day.batch - 3 * LATEST]
            pooled = np.r_[before["score"][self.ledger.is_sound[before["batch"]]], scores]
            cut = curve.cut(pooled, self.risk, payment)
            cut = max(cut, curve.cut(scores, 3 * self.risk))
        elif self.start is not None and not late:
            cut = np.maximum(self.first_cut(answers), -np.inf if is_sound else cut)
        cuts = np.where(reading.unsure, np.inf, cut)
        rows["answer"] = answers.prediction
        rows["accepted"] = accept = scores >= cuts
        estimate = self._estimate(1 - curve(scores).mean(), reading)

        harms = []
        # What only the latest labels suggest is left to the tests of labels.
        error = min(1 - estimate.accuracy, self.curve(rows["score"]).mean() if late else 1)
        if self._is_harmful(error, len(scores)):
            harms.append(Cause("estimate", estimate.accuracy, 1 - self.loss))
        if (share := accept.mean()) < self.usual / 2:
            # Steering alone accepts fewer for a while. That is harm once it is deep, and lasts.
            shares = self.ledger.column("n_accepted") / self.ledger.column("n_rows")
            lately = np.r_[self.usual, shares, share][-2 * LATEST :]
            is_harm = lately.max() < self.usual / 3 or self._accepts_under(self.usual / 2, answers)
            harms.append(Cause("accepted" if is_harm else "fewer", share, self.usual))
        return day._replace(
            accept=accept,
            confidence=special.expit(scores),
            threshold=float(special.expit(cuts.min())) if cuts.min() < np.inf else np.inf,
            accuracy=estimate,
            causes=tuple(harms),
        )

    def examples_of(self, rows: Array, weights: Array) -> Examples:
        return Examples(rows["score"], rows["label"] != rows["answer"], weights)

    def _estimate(self, accuracy: float, reading: Reading) -> AccuracyEstimate:
        """Its interval allows for chance, and for how far the latest estimates missed.

        Until labels tell, drift is expected to cause a miss of half of what would be harm.
        """
        tally = self.ledger.by_batch
        recent = np.flatnonzero(tally.n_labeled)[-MONTH:]
        misses = (1 - self.ledger.column("estimate") - tally.error)[recent]
        variance = accuracy * (1 - accuracy)
        beyond_chance = max(np.sum(misses**2 - variance / tally.n_labeled[recent]), 0)
        drift = ((HARM / 2) ** 2 + beyond_chance) / (1 + len(recent))
        n_rows = len(reading.unsure)
        margin = 2 * np.sqrt(drift + variance / n_rows) + 1 / n_rows
        low = accuracy - margin - reading.guessed
        high = accuracy + margin
        if own := reading.accuracy:  # our classifier knows of rows that it cannot explain
            accuracy = min(accuracy, own.accuracy)
            low = min(low, own.low)
            high = max(high, own.high)
        return AccuracyEstimate(*np.clip([accuracy, low, high], 0, 1).tolist())


class Catch(Threshold):
    """The score is the log-odds against the class. A row of it that is accepted is a miss."""

    outcome = "Of {n:,.0f} labelled rows of the class, {share:.1%} were missed"
    unpromised = "Only labels for rows that passed can show misses, and there are none yet"

    @classmethod
    def of(cls, answers: ClassScores, y: Array, risk: float, catch: int) -> Self:
        """The first cut misses as many of the class as an exact binomial test lets pass."""
        scores = -answers.odds[:, catch]
        sought = y == catch
        descending = np.sort(scores[sought])[::-1]
        start = np.r_[descending + SLACK, np.inf][most_errors(len(descending), risk, 0.1)]
        if start == np.inf:
            warnings.warn(
                "The class has too few rows to certify that risk, so all rows are flagged until "
                "labels come.",
                stacklevel=4,
            )
        examples = Examples.summary(scores, sought, risk * max(len(descending), 1) / len(y))
        curve = ErrorCurve.fit(examples)
        of_class = examples._replace(weights=examples.weights * examples.errors)
        return cls(risk, of_class, len(y), sought.mean(), start, curve=curve, catch=catch)

    def scores(self, answers: ClassScores) -> Array:
        return -answers.odds[:, self.catch]

    def decide(self, day: Day, rows: Array, reading: Reading) -> Day:
        scores = self.scores(reading.repaired)
        late = self.late_examples
        cut = self.bound(late) + SLACK if late else self.start
        rows["answer"] = reading.answers.prediction
        rows["accepted"] = accept = (scores >= cut) & ~reading.unsure
        least = max(2 * self.usual - 1 - HARM / 2, self.usual / 2)  # twice as many are flagged
        if accept.mean() < least and self._accepts_under(least, reading.answers):
            day = day._replace(causes=(Cause("flagged", 1 - accept.mean(), 1 - self.usual),))
        return day._replace(
            accept=accept,
            flag=~accept,
            confidence=special.expit(-scores),
            threshold=0.0 if reading.unsure.all() else float(special.expit(-cut)),
        )

    def tally(self, rows: Array) -> Tally:
        """A flagged row's label weighs less if rows that passed seldom get one.

        If those that have one are all of the class, they are taken to be every miss.
        """
        tally = super().tally(rows)
        caught = labeled(rows[~rows["accepted"]])["label"] == self.catch
        n_passed = rows["accepted"].sum()
        weight = 1
        if n_passed and len(caught) and not 0 < tally.n_errors == tally.n_checked:
            weight = min(tally.n_checked / n_passed * (len(rows) - n_passed) / len(caught), 1)
        return tally._replace(
            n_checked=tally.n_errors + round(weight * caught.sum()),
            precision=caught.mean() if len(caught) else np.nan,
            flag_weight=weight,
        )

    def examples_of(self, rows: Array, weights: Array) -> Examples:
        sought = rows["label"] == self.catch
        return Examples(rows["score"][sought], sought[sought], weights[sought])


def _auc(ranks: Array, wrong: Array) -> float:
    """The area under the ROC curve, or 0.5 if there is none. `wrong` may hold chances."""
    variance = wrong.mean() * (1 - wrong.mean())
    return 0.5 + np.mean((ranks - ranks.mean()) * wrong) / len(ranks) / (variance or np.inf)
