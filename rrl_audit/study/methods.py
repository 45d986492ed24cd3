"""The audited model and its rivals, and how each is fitted."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import f_classif, f_regression
from sklearn.linear_model import LogisticRegression, Ridge

import rrl
from rrl._estimators.trees import fit_trees
from rrl_audit.arrays import Array
from rrl_audit.model.encoding import Encoding
from rrl_audit.model.predictors import Own, Predictor, Reliable, Standard
from rrl_audit.model.task import Task
from rrl_audit.study import own_model
from rrl_audit.study.comparison import losses
from rrl_audit.study.problem import Problem
from rrl_audit.study.split import MANY_ROWS

PENALTIES = (1.0, 10, 100, 1000, 0.1)  # among which a linear model chooses
TUNING_ROWS = 200  # with fewer the choice is luck
BOOSTING_BUDGET = 2.5e6  # of trees a round × rows × columns: a few seconds a fold


class Method(NamedTuple):
    name: str
    fit: Callable[[Array], Predictor]  # from a mask of the training rows
    trains: bool = True  # or else it came fitted, and every row can test it
    in_full: bool = True  # or else it was cut short, and no win over it is claimed
    is_ours: bool = False


def choose(problem: Problem) -> list[Method]:
    """First the audited method, then its rivals."""
    given = problem.given
    methods = []
    if isinstance(given, Own):
        methods.append(_own(problem, given))
    elif given:
        methods.append(Method("saved probabilities", lambda train: given, trains=False))
    if not problem.features.empty:
        model: Any = None if given else problem.options.model
        built_in = [_reliable(problem, model), _linear(problem), _boosting(problem, model)]
        first = built_in.pop({"logistic": 1, "linear": 1, "boosting": 2}.get(model, 0))
        methods += [first, *built_in]
    return methods


def most_telling(problem: Problem) -> pd.Index:
    """The features in order: the categories, then the numbers that say most by themselves."""
    sample = problem.folds.tuning_sample()
    features = problem.features.iloc[sample]
    columns = Encoding.fit(features).columns
    test = f_regression if problem.task.is_number else f_classif
    strength = test(np.nan_to_num(columns.read(features)), problem.y[sample])[0]
    strength[columns.categorical] = np.inf
    return features.columns[np.argsort(-strength)]


def _own(problem: Problem, own: Own) -> Method:
    task = problem.task
    sample = problem.folds.sample(problem.folds.unrepeated)
    own = own_model.tried(own, problem.rows[sample], problem.y[sample], task, problem.remarks)
    trains = not own_model.is_fitted(own.fitted)

    def fit(train: Array) -> Own:
        return own_model.fit(own, problem.rows[train], problem.y[train], task) if trains else own

    return Method(f"your {type(own.fitted).__name__}", fit, trains)


def _reliable(problem: Problem, model: Any) -> Method:
    """Our estimator, with the settings of `model` if that is one."""
    kind = rrl.ReliableRegressor if problem.task.is_number else rrl.ReliableClassifier
    estimator = clone(model) if isinstance(model, kind) else kind(random_state=problem.folds.seed)
    names = list(problem.features)
    if getattr(estimator, "causal_graph", None):  # whose nodes count in the file's order
        names = [name for column in problem.schema.features.columns for name in column.names]
    if problem.feature_groups:
        estimator.feature_groups = [problem.feature_groups[problem.schema.owners[n]] for n in names]
    elif estimator.feature_groups is not None:
        raise ValueError("Give feature_groups to audit, which numbers the columns its own way.")
    X = problem.features[names]
    y = problem.y

    def fit(train: Array) -> Reliable:
        fitted = clone(estimator)
        if problem.graph:
            labeled = problem.labeled.copy()
            labeled[problem.labeled] = train
            nodes = problem.all_rows.features[names]
            fitted.fit(nodes, problem.frame.truth, graph=problem.graph, labeled=labeled)
        else:
            fitted.fit(X[train], y[train])
        if problem.typos:
            taught = problem.folds.sample(train & problem.folds.given_typos())
            fitted.learn_shift(problem.typos[taught].features, y[taught], X.iloc[taught], "typos")
        for column in X.columns[fitted.wild_cells_[:, 1]].map(problem.schema.owners).unique():
            problem.remarks.add("wild_cells", column=column)
        return Reliable(fitted)

    return Method(kind.__name__, fit, is_ours=True)


def _linear(problem: Problem) -> Method:
    """A linear model, with the penalty that does best on a third of the tuning rows."""
    task = problem.task
    y = problem.y

    def fit(train: Array, penalty: float) -> Standard:
        features = problem.features.iloc[train]
        encoding = Encoding.fit(features)
        classifier = LogisticRegression(C=1 / penalty, max_iter=300)
        model = Ridge(penalty) if task.is_number else classifier
        model.fit(encoding.indicators(features), y[train])
        return Standard(encoding, _places(task, y[train]), None, model.coef_.T, model.intercept_)

    rows = problem.folds.tuning_sample()
    test, train = np.split(rows, [len(rows) // 3])

    def loss(penalty: float) -> float:
        return losses(task, fit(train, penalty).answers(problem.rows[test], task), y[test]).mean()

    can_tune = len(rows) >= TUNING_ROWS and len(set(y[train])) > 1
    penalty = min(PENALTIES, key=loss) if can_tune else PENALTIES[0]
    name = "linear regression" if task.is_number else "logistic regression"
    return Method(name, partial(fit, penalty=penalty))


def _boosting(problem: Problem, model: Any) -> Method:
    """Boosting, which is cut short where it would take far longer than all the rest."""
    task = problem.task
    names = problem.features.columns
    labels = problem.y[problem.folds.unrepeated]
    n_trees = len(task.names) if len(task.names) > 2 else 1  # in each round
    # A tree has costs beyond those of its rows and its columns.
    cost = n_trees * (len(labels) + 5000)
    in_full = model == "boosting" or cost * (len(names) + 20) <= BOOSTING_BUDGET
    # On many rows, stopping early costs no accuracy and halves the time. It needs every class.
    has_rare_class = not task.is_number and min(Counter(labels).values()) < 30
    stops_early = in_full and len(labels) >= MANY_ROWS and not has_rare_class
    # Without a penalty, the steps for one of many classes can run away.
    settings: dict[str, Any] = {"l2_regularization": 1.0, "early_stopping": stops_early}
    if not task.is_number:
        settings["kind"] = HistGradientBoostingClassifier
    if not in_full:
        rounds = min(max(400 // n_trees, 3), 30)
        settings.update(max_iter=rounds, learning_rate=0.3, max_leaf_nodes=15)
        names = most_telling(problem)[: max(20, int(8 * BOOSTING_BUDGET / cost))]
        problem.remarks.add("cut_short", rounds=rounds, n_columns=len(names))

    def fit(train: Array) -> Standard:
        features = problem.features.loc[train, names]
        encoding = Encoding.fit(features)
        y = problem.y[train]
        X = encoding.columns.read(features)
        trees = fit_trees(X, y, encoding.columns.categorical, **settings)
        return Standard(encoding, _places(task, y), trees)

    return Method("boosting", fit, in_full=in_full)


def _places(task: Task, y: Array) -> Array | None:
    return None if task.is_number else np.unique(y)
