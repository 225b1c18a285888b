"""How kernels are compiled unlike other numba code. Two differences change their meaning or speed.

A computed index never counts from the end, which would cost three instructions at each use.
And loops stay as written, unless a part asks otherwise: most are over a few classes or bytes,
where the checks before a vectorised loop take longer than the loop.
The others only save the compiler's time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import compiler, ir, lowering, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import register_pass

from stream_nb.kernels.items import index_parts, item_address, mark_access
from stream_nb.kernels.linking import HelperLibrary, KernelLibrary, VectorHelperLibrary
from stream_nb.kernels.progress import report_compiling
from stream_nb.kernels.references import Reference

_NumbaLower: Any = lowering.Lower  # its methods have no annotations

# These serve closures, `with` blocks and whole-array arithmetic, none of which a kernel has.
_NEEDLESS_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    typed_passes.NopythonRewrites,
)


class _Lower(_NumbaLower):  # type: ignore[misc]
    """numba's lowering to LLVM, with unsigned array indices."""

    def pre_lower(self) -> None:
        """Retype each array index as unsigned, so that numba emits no test for a negative one."""
        super().pre_lower()
        self._describe_references()
        calls = self.fndesc.calltypes
        for step, call in list(calls.items()):
            if call and _is_computed_index(step) and isinstance(call.args[0], types.Array):
                array, index, *value = call.args
                del calls[step]
                calls[step] = call.replace(args=(array, _unsigned(index), *value))

    def post_lower(self) -> None:
        """Tell LLVM that nobody reads the `errno` that C's mathematical functions may set."""
        super().post_lower()
        for function in self.module.functions:
            if function.name in ("sqrt", "sqrtf", "exp", "log"):
                function.attributes.add("readnone")

    def _describe_references(self) -> None:
        """Tell LLVM that no store changes a referenced tuple, so its fields are read only once."""
        if self.fndesc.inline:
            return  # its callers have said so
        for argument, kind in zip(self.fnargs, self.fndesc.argtypes, strict=True):
            if isinstance(kind, Reference):
                argument.add_attribute("noalias")
                argument.attributes.dereferenceable = self.context.get_abi_sizeof(
                    argument.type.pointee
                )
                argument.attributes.align = 8

    def lower_getitem(self, kind: Any, step: Any, array: Any, index: Any, call: Any) -> Any:
        """Emit code for `array[index]`, by a short way if that is one number."""
        if not _picks_number(call):
            return super().lower_getitem(kind, step, array, index, call)
        number = self.builder.load(self._address(array, index), align=1)
        return self.context.cast(self.builder, number, call.args[0].dtype, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, call: Any) -> Any:
        """Emit code for `array[index] = value`, by a short way if that is one number."""
        if not _picks_number(call):
            return super().lower_setitem(array, index, value, call)
        number = self._cast_var(value, call.args[0].dtype)
        store = self.builder.store(number, self._address(array, index), align=1)
        return mark_access(store, "item")

    def _address(self, array: Any, index: Any) -> Any:
        """Emit code for a pointer to `array[index]`, given those two variables."""
        emitter = (self.context, self.builder)
        parts = index_parts(*emitter, self.typeof(index.name), self.loadvar(index.name))
        return item_address(*emitter, self.typeof(array.name), self.loadvar(array.name), parts)

    def delvar(self, name: str) -> None:
        """Emit nothing at the end of a variable's life, since kernels count no references."""


def _picks_number(call: Any) -> bool:
    """Return whether an indexing step picks one number of an array, by unsigned indices."""
    array, index = call.args[:2]
    if not isinstance(array, types.Array) or not isinstance(array.dtype, types.Number):
        return False
    parts = list(index.types) if isinstance(index, types.Tuple | types.UniTuple) else [index]
    return parts == [types.uintp] * array.ndim


def _is_computed_index(step: Any) -> bool:
    """Return whether a step reads or writes an item, other than at a constant negative index."""
    if isinstance(step, ir.StaticSetItem) or getattr(step, "op", None) == "static_getitem":
        parts = step.index if isinstance(step.index, tuple) else (step.index,)
        return all(isinstance(part, int) and part >= 0 for part in parts)
    return isinstance(step, ir.SetItem) or getattr(step, "op", None) == "getitem"


def _unsigned(index: Any) -> Any:
    """Return an index's numba type with each integer made unsigned. Slices stay as they are."""
    if isinstance(index, types.Tuple | types.UniTuple):
        return types.BaseTuple.from_types(list(map(_unsigned, index.types)))
    return types.uintp if isinstance(index, types.Integer) else index


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    """The compiler pass that lowers with `_Lower`."""

    _name = "stream_nb_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> Any:
        """Lower the function into the kind of module that suits it."""
        library: Any
        if not state.flags.no_cpython_wrapper:
            library = KernelLibrary
        else:
            library = VectorHelperLibrary if state.metadata["vectorise"] else HelperLibrary
            state.flags.no_compile = True
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().run_pass(state)  # type: ignore[no-untyped-call]


class ScalarCompiler(compiler.Compiler):
    """numba's compiler with unsigned indices, which leaves loops as they are written."""

    vectorise = False

    def define_pipelines(self) -> Any:
        """Return numba's usual pipeline, with its lowering pass replaced by `_Lowering`."""
        report_compiling()
        self.state.metadata["vectorise"] = self.vectorise
        (pipeline,) = super().define_pipelines()  # type: ignore[no-untyped-call]
        pipeline.passes = [
            (_Lowering if step is typed_passes.NativeLowering else step, name)
            for step, name in pipeline.passes
            if step not in _NEEDLESS_PASSES
        ]
        return [pipeline]


class VectorCompiler(ScalarCompiler):
    """numba's compiler with unsigned indices, which lets LLVM vectorise and unroll loops."""

    vectorise = True


@contextmanager
def remembering_call_types() -> Iterator[None]:
    """Have numba work out only once what a built-in function returns for given types.

    Otherwise it tries every overload of `+` or `max` again at each use, in each round of typing.
    """
    builtin: Any = types.Function
    resolve = builtin.get_call_type
    known: dict[Any, Any] = {}

    def remember(function: Any, context: Any, args: Any, keywords: Any) -> Any:
        key = (function, *args, *dict(keywords).items())
        if key not in known:
            known[key] = resolve(function, context, args, keywords)
        return known[key]

    builtin.get_call_type = remember
    try:
        yield
    finally:
        builtin.get_call_type = resolve
