"""The type of a NumPy array."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Record = dict[str, Any]  # an object of results.json, or one that will be
