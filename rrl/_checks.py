"""Input checks and type names that the whole module shares."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Seed = int | np.random.Generator | np.random.RandomState | None


def as_rng(random_state: Seed) -> np.random.Generator:
    """A generator from anything that NumPy or scikit-learn calls a random state."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31 - 1))
    return np.random.default_rng(random_state)


def as_floats(
    values: ArrayLike, name: str, ndim: int | None = None, *, gaps: bool = False
) -> Array:
    """`values` as a finite float64 array. With `gaps`, it may hold NaN."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if ndim is not None and array.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-D, but has shape {array.shape}.")
    if np.isinf(array).any():
        raise ValueError(f"{name} contains infinity.")
    if not gaps and np.isnan(array).any():
        raise ValueError(f"{name} contains NaN.")
    return array


def check_same_shape(**arrays: Array) -> None:
    """Refuse arrays that differ in shape, which NumPy might broadcast silently."""
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise ValueError(f"Mismatched shapes: {shapes}.")


def matching_floats(ndim: int, **named: ArrayLike) -> list[Array]:
    """Each of the `named` values as by `as_floats`. They must have one shape, and not be empty."""
    arrays = {name: as_floats(values, name, ndim) for name, values in named.items()}
    check_same_shape(**arrays)
    for name, array in arrays.items():
        if not array.size:
            raise ValueError(f"{name} is empty.")
    return list(arrays.values())


def check_share(value: float, name: str, *, closed: bool = False) -> None:
    """Require 0 < value < 1, or 0 <= value <= 1 if `closed`."""
    if not (isinstance(value, Real) and (0 <= value <= 1 if closed else 0 < value < 1)):
        strictly = "" if closed else "strictly "
        raise ValueError(f"{name} must lie {strictly}between 0 and 1, got {value!r}.")


def check_nonnegative(value: float, name: str) -> None:
    """Require a finite number that is at least 0."""
    if not (isinstance(value, Real) and 0 <= value < np.inf):
        raise ValueError(f"{name} must be a finite number and not negative, got {value!r}.")


def check_count(value: int, name: str, minimum: int = 1) -> None:
    """Require a whole number that is at least `minimum`."""
    if not (isinstance(value, int | np.integer) and value >= minimum):
        raise ValueError(f"{name} must be a whole number, at least {minimum}, got {value!r}.")


def check_choice(value: object, name: str, choices: tuple[object, ...]) -> None:
    """Require one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, got {value!r}.")


def check_encodable(offsets: Array, unit: float) -> None:
    """Refuse a row so many `unit`s from the training rows' centre that its square may overflow."""
    if (far := np.abs(offsets).max(axis=1) / 1e100 > unit).any():
        raise ValueError(f"Row {far.argmax()} of X is too far from the training rows to encode.")
