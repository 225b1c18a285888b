"""Two ways in which kernels are compiled unlike other numba code.

A computed index never counts from the end, which would cost three instructions at each use.
And loops stay as written, unless a part asks otherwise: most are over a few classes or bytes,
where the checks before a vectorised loop take longer than the loop.
"""

from typing import Any

from numba.core import compiler, ir, lowering, typed_passes, types
from numba.core.compiler_machinery import register_pass


class _Lower(lowering.Lower):
    """numba's lowering to LLVM, with unsigned array indices and, by default, plain loops."""

    def pre_lower(self) -> None:
        """Retype each array index as unsigned, so that numba emits no test for a negative one.

        Unless the function is to be vectorised, also have LLVM optimise it for size, which leaves
        its loops as written.
        """
        super().pre_lower()  # type: ignore[no-untyped-call]
        if not self.metadata.get("vectorise"):
            self.builder.function.attributes.add("optsize")
        calls = self.fndesc.calltypes
        for step, call in list(calls.items()):
            indexes = isinstance(step, ir.SetItem) or getattr(step, "op", None) == "getitem"
            if indexes and isinstance(call.args[0], types.Array):
                array, index, *value = call.args
                del calls[step]
                calls[step] = call.replace(args=(array, _unsigned(index), *value))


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


class ScalarCompiler(compiler.Compiler):
    """numba's compiler with unsigned indices, which leaves loops as they are written."""

    vectorise = False

    def define_pipelines(self) -> Any:
        """Return numba's usual pipeline, with its lowering pass replaced by `_Lowering`."""
        self.state.metadata["vectorise"] = self.vectorise
        (pipeline,) = super().define_pipelines()  # type: ignore[no-untyped-call]
        pipeline.passes = [
            (_Lowering if step is typed_passes.NativeLowering else step, name)
            for step, name in pipeline.passes
        ]
        return [pipeline]


class VectorCompiler(ScalarCompiler):
    """numba's compiler with unsigned indices, which lets LLVM vectorise and unroll loops."""

    vectorise = True
