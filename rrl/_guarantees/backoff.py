"""The answers that a gate may give for a row, from its most probable class up a taxonomy."""

from typing import NamedTuple

import numpy as np
from scipy import special

from rrl._checks import Array
from rrl._guarantees.fixed_sequence import Outcomes
from rrl._guarantees.scores import DECIMALS, ClassScores
from rrl._structure.taxonomy import Taxonomy, lineages


class Candidates(NamedTuple):
    """Each row's possible answers, from the narrowest. It gets the first that meets a threshold."""

    names: Array  # the distinct answers, and then None
    below: Array  # (answers, classes + 1) what each holds; the last column is for other labels
    nodes: Array  # (n, levels) positions in `names`
    odds: Array  # (n, levels) of the classes below each answer; they never fall along a row

    def answers(self, cuts: Array) -> Array:
        """Each row's answer at its own threshold, or None."""
        meets = self.odds >= cuts[:, None]
        first = self.nodes[np.arange(len(cuts)), meets.argmax(axis=1)]
        return self.names[np.where(meets[:, -1], first, -1)]

    def outcomes(self, truth: Array, offsets: Array) -> Outcomes:
        """An answer is right if it holds the true class. Each row's odds lose its offset."""
        odds = (self.odds - offsets[:, None]).round(DECIMALS)
        is_right = self.below[self.nodes, truth[:, None]]
        return Outcomes(odds[:, -1], np.where(is_right, -np.inf, odds).max(axis=1), odds)


def candidate_answers(scores: ClassScores, tree: Taxonomy | None) -> Candidates:
    """Each row's top class and its ancestors, but for those that hold every class."""
    classes = scores.classes.tolist()
    paths = [[name] for name in classes] if tree is None else lineages(tree, classes)
    vacuous = set(paths[0][1:]).intersection(*paths)
    depth = max(map(len, paths)) - len(vacuous)
    position: dict = {}
    nodes = np.zeros((len(classes), depth), dtype=int)
    for row, path in zip(nodes, paths, strict=True):
        for level, name in enumerate(path[: len(path) - len(vacuous)]):
            row[level:] = position.setdefault(name, len(position))  # a short path repeats its end
    below = np.zeros((len(position), len(classes) + 1), dtype=bool)
    below[nodes.T, range(len(classes))] = True

    nodes = nodes[scores.prediction]
    odds = [scores.top_odds]
    for node in nodes.T[1:]:
        inside, outside = (
            special.logsumexp(np.where(part, special.log_expit(scores.odds), -np.inf), axis=1)
            for part in (below[node, :-1], ~below[node, :-1])
        )
        odds.append(np.maximum(odds[-1], (inside - outside).round(DECIMALS)))
    return Candidates(np.fromiter([*position, None], object), below, nodes, np.transpose(odds))
