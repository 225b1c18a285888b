"""When LLVM optimises a kernel: once, after its helpers are linked in.

Left alone, numba optimises each helper three times and makes machine code of it, and does all that
again in each caller, and in each caller's caller.
"""

from typing import Any

from llvmlite import binding as llvm
from numba.core import codegen


class KernelLibrary(codegen.JITCodeLibrary):
    """The LLVM module of a kernel that Python calls."""

    def _optimize_functions(self, module: Any) -> None:
        """Shrink new code with a few cheap passes, before it is copied into every caller."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_simplify_cfg_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        """Optimise the module, without numba's first pass, which prepares to prune refcounts."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class VectorHelperLibrary(KernelLibrary):
    """The LLVM module of a helper whose loops are vectorised before its callers take it in."""

    def _finalize_final_module(self) -> None:
        """Make no machine code, since only other modules use this one."""
        self._finalized = True


class HelperLibrary(VectorHelperLibrary):
    """The LLVM module of any other helper."""

    def _optimize_final_module(self) -> None:
        """Leave the module as it is, to be optimised as part of each kernel that calls it."""
