"""When LLVM optimises a kernel: once, after its helpers are linked in.

Left alone, numba optimises each helper three times and makes machine code of it, and does all that
again in each caller, and in each caller's caller.
"""

from typing import Any

from llvmlite import binding as llvm
from numba.core import codegen


class KernelLibrary(codegen.JITCodeLibrary):
    """The LLVM module of a kernel that Python calls."""

    vectorise = False

    def _optimize_functions(self, module: Any) -> None:
        """Shrink new code with a few cheap passes, before it is copied into every caller."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_simplify_cfg_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        """Optimise the module, and leave its loops as they are, unless it is to `vectorise`."""
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = self.vectorise
        tuning.loop_unrolling = self.vectorise
        tuning.loop_interleaving = self.vectorise
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class VectorHelperLibrary(KernelLibrary):
    """The LLVM module of a helper whose loops are vectorised before its callers take it in."""

    vectorise = True

    def _finalize_final_module(self) -> None:
        """Make no machine code, since only other modules use this one."""
        self._finalized = True


class HelperLibrary(VectorHelperLibrary):
    """The LLVM module of any other helper."""

    def _optimize_final_module(self) -> None:
        """Leave the module as it is, to be optimised as part of each kernel that calls it."""
