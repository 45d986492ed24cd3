"""The paper's variants of every earlier release. In 0.1.0 the head was pickled as an object."""

from rrl._paper.variants import HEAD_FIELDS
from rrl._store.state import State


def migrate(state: State, version: int) -> State:
    if head := state.pop("head_", None):
        fields = head if isinstance(head, dict) else vars(head)
        state["_head"] = {field: fields[field] for field in HEAD_FIELDS}
    return state
