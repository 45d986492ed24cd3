import numpy as np
import pytest

from rrl._estimators.intervals import SIZE_TREES


@pytest.fixture(autouse=True)
def one_share_of_gaps(monkeypatch):
    """Each share costs many draws. A module's fixtures are fitted before this, with all three."""
    monkeypatch.setattr("rrl._estimators.regressor.GAP_SHARES", [0.3])


@pytest.fixture
def quick(monkeypatch):
    """Far cheaper fits, for tests that do not judge how good an interval is."""
    monkeypatch.setattr("rrl._estimators.trees.N_TREES", 8)
    monkeypatch.setattr("rrl._estimators.folds.FOLDS", 2)
    monkeypatch.setattr("rrl._estimators.regressor.COPIED_ROWS", 20)
    monkeypatch.setitem(SIZE_TREES, "max_iter", 1)


@pytest.fixture
def fewer_trees(monkeypatch):
    monkeypatch.setattr("rrl._estimators.trees.N_TREES", 30)


@pytest.fixture(scope="session")
def table():
    """Eight sensors of three causes, and a number that depends on them. 500 rows train."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(1500, 3))
    X = rng.normal(causes @ rng.normal(size=(3, 8)), 0.2) * np.arange(1, 9) + 10
    y = rng.normal(2 * causes[:, 0] + np.sin(2 * causes[:, 1]), 0.3)
    return X[:500], y[:500], X[500:], y[500:]
