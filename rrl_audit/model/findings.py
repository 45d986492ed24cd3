"""What our estimators see in rows besides their label, in terms of the table's own columns."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats

from rrl_audit.arrays import Array, Record
from rrl_audit.model.predictors import Predictor, Reliable

FALSE_ALARM_RATE = 0.05  # of each test that the audit makes


class Findings(NamedTuple):
    novelty: Array
    diagnosis: Array  # a sentence for each row that is not clean
    counts: Counter[tuple[str, str]]  # of rows, by a finding's kind and name

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        novelty, diagnosis, counts = zip(*parts, strict=True)
        return cls(np.concatenate(novelty), np.concatenate(diagnosis), sum(counts, Counter()))

    def records(self) -> list[Record]:
        """The share of rows with each finding, the commonest first."""
        return [
            {"kind": kind, "name": name, "share": count / len(self.novelty)}
            for (kind, name), count in self.counts.most_common()
        ]

    def risen(self, usual_counts: dict[tuple[str, str], int], n_usual: int) -> list[Record]:
        """Those that are commoner than usual, by Fisher's test with Bonferroni's correction."""
        risen = []
        for record in self.records():
            key = record["kind"], record["name"]
            usual = usual_counts.get(key, 0)
            chance = chance_of_rise(self.counts[key], len(self.novelty), usual, n_usual)
            if chance * len(self.counts) < FALSE_ALARM_RATE:
                risen.append(record | {"usual_share": usual / n_usual})
        return risen


def examine(predictor: Predictor, features: pd.DataFrame, owners: dict[str, str]) -> Findings:
    """The findings in some rows. A model other than ours finds nothing."""
    if not isinstance(predictor, Reliable):
        return Findings(np.full(len(features), np.nan), np.full(len(features), ""), Counter())
    fitted = predictor.fitted
    diagnosis = fitted.diagnose(features)
    is_faulty = diagnosis.condition != "clean"
    counts = Counter(("condition", str(name)) for name in diagnosis.condition[is_faulty])
    chances = {"column": by_column(fitted, diagnosis.cells, owners)}
    if fitted.feature_groups is not None:
        chances["group"] = pd.DataFrame(diagnosis.groups, columns=map(str, fitted.group_names_))
    counts += (pd.concat(chances, axis=1) > 0.5).sum().to_dict()
    sentences = np.where(is_faulty, diagnosis.reason.astype(object), "")
    return Findings(fitted.novelty(features), sentences, counts)


def by_column(fitted: Any, cells: Array, owners: dict[str, str]) -> pd.DataFrame:
    """The chance that a column is broken, which for an embedding is that of its worst number."""
    return pd.DataFrame(cells.T, fitted.feature_names_in_).groupby(owners).max().T


def chance_of_rise(count: Any, n: Any, usual_count: Any, n_usual: Any) -> Any:
    """Fisher's one-sided p-value for `count` of `n` rows, against `usual_count` of `n_usual`."""
    return stats.hypergeom.sf(count - 1, n + n_usual, count + usual_count, n)
