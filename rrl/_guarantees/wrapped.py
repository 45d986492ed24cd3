"""How the guarantees talk to the fitted model that they wrap."""

from typing import Any

from sklearn.pipeline import Pipeline

from rrl._gaussians import Gaussians
from rrl._structure.graph import Graph


def graph_options(graph: Graph | None) -> dict[str, Graph]:
    """The keyword that passes `graph` on, or none, as most models take no such argument."""
    return {} if graph is None else {"graph": graph}


def encoding(encoder: Any, X: Any, graph: Graph | None) -> Gaussians:
    """The encoder's Gaussians, or unit balls around its output if it has only `transform`."""
    if isinstance(encoder, Pipeline):
        return encoding(encoder[-1], encoder[:-1].transform(X) if len(encoder) > 1 else X, graph)
    options = graph_options(graph)
    if hasattr(encoder, "encode"):
        return encoder.encode(X, **options)
    if hasattr(encoder, "transform"):
        return Gaussians(encoder.transform(X, **options), 1.0)
    raise TypeError(f"{type(encoder).__name__} has no encode or transform.")
