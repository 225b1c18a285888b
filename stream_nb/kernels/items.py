"""The address of an array's item, in a third of the LLVM code that numba emits for it."""

from typing import Any, Literal

from numba.core import cgutils, types


def item_address(context: Any, builder: Any, kind: Any, array: Any, index: list[Any]) -> Any:
    """Emit code for a pointer to one item of an array of the numba type `kind`.

    A negative index does not count from the end. Bounds are checked if numba's own are.
    """
    model = context.data_model_manager[kind]
    shape = cgutils.unpack_tuple(builder, model.get(builder, array, "shape"))
    strides = None
    if kind.layout == "A":
        strides = cgutils.unpack_tuple(builder, model.get(builder, array, "strides"))
    data = model.get(builder, array, "data")
    checked = context.enable_boundscheck
    return cgutils.get_item_pointer2(
        context, builder, data, shape, strides, kind.layout, index, boundscheck=checked
    )


def index_parts(context: Any, builder: Any, kind: Any, index: Any) -> list[Any]:
    """Emit code that turns an integer, or a tuple of them, into one machine word for each axis."""
    if isinstance(kind, types.Integer):
        return [context.cast(builder, index, kind, types.intp)]
    given = zip(cgutils.unpack_tuple(builder, index), kind, strict=True)
    return [context.cast(builder, value, each, types.intp) for value, each in given]


def mark_access(access: Any, kind: Literal["item", "field"]) -> Any:
    """Tell LLVM whether a load or store is of an array's item, or of a referenced tuple's field.

    It then knows that storing an item moves no array, and looks each array up outside its loops.
    """
    module = access.module
    offset = cgutils.intp_t(0)
    node = module.add_metadata([kind, module.add_metadata(["stream_nb"]), offset])
    access.set_metadata("tbaa", module.add_metadata([node, node, offset]))
    return access
