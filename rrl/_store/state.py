"""The one flat, versioned state that pickles and model files hold of each public object."""

from collections.abc import Callable
from functools import cache, cached_property
from importlib import import_module
from typing import Any, ClassVar, get_args, get_type_hints

State = dict[str, Any]
_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


class Stored:
    """The first base of every public class.

    The state has a key for each attribute, except cached properties. Its values are arrays, plain
    settings and other public objects. An attribute that the class annotates as a record, which is
    a dataclass or a NamedTuple, is flattened by the type hints, so no private class is stored:

    - ``_units: Units`` has a key for each field, such as ``"_units.center"``;
    - ``Units | None`` has those keys, or else ``"_units"`` holds None;
    - ``tuple[Group, ...]`` has its length under ``"_groups"``, then ``"_groups.0.columns"``.

    To change a key, raise `_version`, and tell `rrl._migration` how older states get there.
    """

    _version: ClassVar[int] = 1

    def __getstate__(self) -> State:
        state: State = {"state_version": self._version}
        for name, value in vars(self).items():
            if not isinstance(getattr(type(self), name, None), cached_property):
                state |= _flatten(name, value, _hints(type(self)).get(name))
        return state

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop("state_version", 0)
        if version > self._version:
            raise ValueError(f"This {type(self).__name__} was stored by a newer rrl. Upgrade rrl.")
        if version < self._version:
            state = import_module("rrl._migration").migrate(type(self), state, version)
            state.pop("state_version", None)
        for name in dict.fromkeys(key.partition(".")[0] for key in state):
            vars(self)[name] = _rebuild(name, state, _hints(type(self)).get(name))


def _flatten(key: str, value: Any, hint: Any) -> State:
    record = _record_in(hint)
    if not record or value is None:
        return {key: value}
    state: State = {}
    if isinstance(value, record):
        for field in record.__match_args__:
            state |= _flatten(f"{key}.{field}", getattr(value, field), _hints(record)[field])
    else:
        state[key] = len(value)
        for number, item in enumerate(value):
            state |= _flatten(f"{key}.{number}", item, record)
    return state


def _rebuild(key: str, state: State, hint: Any) -> Any:
    record = _record_in(hint)
    if record and key not in state:
        hints = _hints(record)
        fields = record.__match_args__
        return record(*(_rebuild(f"{key}.{field}", state, hints[field]) for field in fields))
    if record and state[key] is not None:
        return tuple(_rebuild(f"{key}.{number}", state, record) for number in range(state[key]))
    return state[key]


def _record_in(hint: Any) -> Any:
    """The record of ``Units``, ``Units | None`` or ``tuple[Units, ...]``, or else None.

    Both a dataclass and a NamedTuple list their fields in ``__match_args__``.
    """
    kind = next(iter(get_args(hint)), hint)
    return kind if hasattr(kind, "__match_args__") and not issubclass(kind, Stored) else None
