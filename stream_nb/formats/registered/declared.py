"""The types that a schema declares, by dotted name."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

from stream_nb.records.fields import FieldType, FieldTypes

# A schema may refer to itself, and so have no end.
_MAX_DEPTH = 8
_MAX_FIELDS = 20_000

Node = TypeVar("Node")
Described = tuple[FieldType, Iterable[tuple[str, Node]]]  # a type, and the fields within it


def declared_types(root: Node, describe: Callable[[Node], Described[Node]]) -> FieldTypes:
    """Walk a schema breadth first, and return each field's type by its dotted name.

    `describe` gives a node's type and fields, so this serves every format. The walk is limited,
    since a schema may contain itself.
    """
    types: dict[str, FieldType] = {}
    _, top_fields = describe(root)
    queue = deque((name, node, 1) for name, node in top_fields)
    while queue:
        name, node, depth = queue.popleft()
        types[name], fields = describe(node)
        if depth < _MAX_DEPTH and len(types) + len(queue) < _MAX_FIELDS:
            queue += ((f"{name}.{inner}", node, depth + 1) for inner, node in fields)
    return types
