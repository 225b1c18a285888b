"""Passing large named tuples to kernels by reference.

numba passes a tuple as all its arrays' descriptors, hundreds of numbers for a model, and emits code
to take them apart at every call. That code took most of the compiler's time. So a kernel sees one
of this package's named tuples with more than three fields as a pointer. It can read the fields by
name, but cannot unpack or index the tuple.
"""

import hashlib
from typing import Any

from numba import extending
from numba.core import cgutils, imputils, types
from numba.core.datamodel import models
from numba.core.typing import templates
from numba.core.typing.typeof import typeof_impl

from stream_nb.kernels.items import mark_access

_MOST_FIELDS_BY_VALUE = 3
_typeof_tuple = typeof_impl.dispatch(tuple)


class Reference(types.Type):
    """numba's type for a pointer to a named tuple."""

    def __init__(self, target: Any) -> None:
        self.target = target
        # The name goes into the name of each function that takes the tuple, so it must be short.
        layout = hashlib.sha256(f"{target.fields}{target.types}".encode()).hexdigest()
        super().__init__(f"{target.instance_class.__name__}_{layout[:16]}")

    @property
    def key(self) -> Any:
        """The tuple's type, by which references compare."""
        return self.target


@typeof_impl.register(tuple)
def _typeof(value: tuple[Any, ...], context: Any) -> Any:
    """Return a tuple's numba type, which is a reference for a large named tuple of this package."""
    kind = _typeof_tuple(value, context)
    is_ours = type(value).__module__.startswith("stream_nb.")
    return Reference(kind) if kind and is_ours and len(value) > _MOST_FIELDS_BY_VALUE else kind


@extending.register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    """The data model that tells numba to hold a reference in an LLVM pointer."""

    def __init__(self, manager: Any, reference: Reference) -> None:
        pointer = manager.lookup(reference.target).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)  # type: ignore[no-untyped-call]


@extending.unbox(Reference)  # type: ignore[untyped-decorator]
def _unbox(reference: Reference, value: Any, unboxer: Any) -> Any:
    """Emit code that lays a Python tuple's fields out on the stack, for the length of the call."""
    native = unboxer.unbox(reference.target, value)
    pointer = cgutils.alloca_once_value(unboxer.builder, native.value)
    return extending.NativeValue(pointer, native.is_error, native.cleanup)


@templates.infer_getattr
class _FieldTyper(templates.AttributeTemplate):
    """The rule that gives the type of `reference.field`."""

    key = Reference

    def generic_resolve(self, reference: Reference, field: str) -> Any:  # type: ignore[override]
        """Return the field's type, or None if the tuple has no such field."""
        return dict(zip(reference.target.fields, reference.target.types, strict=True)).get(field)


@imputils.lower_getattr_generic(Reference)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, reference: Reference, pointer: Any, field: str) -> Any:
    """Emit code for `reference.field`."""
    index = reference.target.fields.index(field)
    load = builder.load(cgutils.gep_inbounds(builder, pointer, 0, index))
    if isinstance(reference.target.types[index], Reference):
        # So that LLVM may read its fields ahead of a loop that might not have needed them.
        size = context.get_abi_sizeof(load.type.pointee)
        for name, number in (("dereferenceable", size), ("align", 8)):
            load.set_metadata(name, builder.module.add_metadata([cgutils.intp_t(number)]))
    return mark_access(load, "field")
