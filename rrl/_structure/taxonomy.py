"""A tree whose leaves are classes."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rrl._frames import as_pandas, names_of
from rrl._store.state import Stored
from rrl._structure.graph import check_acyclic


class Taxonomy(Stored):
    """Which class or category belongs to which wider one, to any depth.

    The leaves are the classes. No single root is needed: nodes without a parent count as siblings.

    Parameters
    ----------
    parents : dict or Series ``{child: parent}``, or ``(child, parent)`` pairs in a list or table
        Names are compared as they are, so the class ``1`` is not ``"1"``. A parent of None, NaN or
        blank text puts a class at the top, in no category.

    Examples
    --------
    >>> tree = Taxonomy({"cat": "pet", "dog": "pet", "pet": "animal", "fox": "animal"})
    >>> tree.ancestors("cat")
    ['pet', 'animal']
    >>> tree
    Taxonomy(n_leaves=3, n_categories=2)
    """

    __module__ = "rrl"

    parents: dict[Hashable, Hashable]

    def __init__(self, parents: Any) -> None:
        self.parents = {}
        for child, parent in _pairs(parents):
            if child is None:
                raise ValueError(f"A child of {parent!r} has no name.")
            if self.parents.setdefault(child, parent) != parent:
                raise ValueError(
                    f"{child!r} has two parents, {self.parents[child]!r} and {parent!r}."
                )
        check_acyclic(self.parents.items(), "taxonomy")
        for parent in list(self.parents.values()):
            if parent is not None:
                self.parents.setdefault(parent, None)

    def ancestors(self, node: Hashable) -> list[Any]:
        """The categories that hold `node`, from the narrowest to the widest."""
        if node not in self:
            raise ValueError(
                f"{_plain(node)!r} is missing from the taxonomy, whose names start "
                f"{list(self.parents)[:3]}."
            )
        ancestors = []
        while (node := self.parents[node]) is not None:
            ancestors.append(node)
        return ancestors

    def __contains__(self, node: Hashable) -> bool:
        return node in self.parents

    def __repr__(self) -> str:
        inner = len(set(self.parents.values()) - {None})
        return f"Taxonomy(n_leaves={len(self.parents) - inner}, n_categories={inner})"


def lineages(tree: Taxonomy, classes: list[Any]) -> list[list[Any]]:
    """Each class followed by its ancestors, after a check that the classes are leaves."""
    if not isinstance(tree, Taxonomy):
        raise TypeError(
            f"taxonomy must be an rrl.Taxonomy, not {type(tree).__name__}. "
            "Use Taxonomy({child: parent})."
        )
    categories = set(tree.parents.values())
    if inner := [name for name in classes if name in categories]:
        raise ValueError(f"The class {inner[0]!r} has children in the taxonomy. It must be a leaf.")
    return [[name, *tree.ancestors(name)] for name in classes]


def _pairs(parents: Any) -> list[Iterable]:
    """The (child, parent) pairs: a table's columns of those names, or else its only two."""
    if isinstance(parents, Mapping | pd.Series):
        parents = list(parents.items())
    elif names_of(parents):  # pandas would lose the names of another library's columns
        parents = as_pandas(parents)
    table = pd.DataFrame(parents, dtype=object)
    table.columns = table.columns.astype(str).str.strip().str.lower()
    if "child" in table and "parent" in table:
        table = table[["child", "parent"]]
    if table.shape[1] != 2 or table.columns[0] == "parent" or table.columns[1] == "child":
        raise ValueError(
            "A taxonomy needs pairs of child and parent, but these have the columns "
            f"{list(table.columns)}."
        )
    return [map(_plain, pair) for pair in table.to_numpy()]


def _plain(name: Any) -> Any:
    """A NumPy scalar as Python's own, and NaN or blank text as None."""
    if pd.api.types.is_list_like(name):
        raise ValueError(f"A node has one parent, not {name!r}. Write {{child: parent}}.")
    if pd.isna(name) or not str(name).strip():
        return None
    return name.item() if isinstance(name, np.generic) else name
