"""numba compilers that optimise each kernel once.

By default numba optimises every function and generates its machine code, and then does both again
for the copy that it links into each caller. Here a function that only kernels call stays as LLVM's
IR, and a kernel is optimised after everything is linked into it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numba
from numba._dynfunc import make_function
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.target_extension import CPU, jit_registry
from numba.core.targetconfig import ConfigStack

UNUSED_PASSES = (
    untyped_passes.DeadBranchPrune,
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    untyped_passes.LiteralPropagationSubPipelinePass,
    untyped_passes.LiteralUnroll,
    untyped_passes.RewriteSemanticConstants,
    typed_passes.NopythonRewrites,
)


class LinkOnlyLibrary(JITCodeLibrary):
    """An LLVM module that is simplified and linked into kernels, but never loaded by itself."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class LeanLower(Lower):
    """Emits no code for the deletion of a variable that holds no counted reference."""

    def delvar(self, name: str) -> None:
        model = self.context.data_model_manager[self.typeof(name)]
        if self.context.enable_nrt and model.contains_nrt_meminfo():
            super().delvar(name)


@register_pass(mutates_CFG=True, analysis_only=False)
class LeanLowering(typed_passes.NativeLowering):
    """The pass that runs `LeanLower`."""

    _name, lowering_class = "censorsim_lowering", LeanLower


class LeanCompiler(Compiler):
    """numba's pipeline without its passes for closures, array expressions and literal branches."""

    def define_pipelines(self) -> Any:
        # numba compiles its overloads again for each set of the caller's flags, so equalise them.
        flags = ConfigStack().top()
        flags.forceinline = flags.no_compile = flags.no_cpython_wrapper = True
        flags.no_cfunc_wrapper = flags.release_gil = True
        (pipeline,) = pipelines = super().define_pipelines()
        is_kernel_code = self.state.func_id.modname.startswith("censorsim.")
        pipeline.passes = [
            (LeanLowering if step is typed_passes.NativeLowering else step, description)
            for step, description in pipeline.passes
            if not (is_kernel_code and step in UNUSED_PASSES)
        ]
        pipeline.finalize()
        return pipelines


class LinkOnlyCompiler(LeanCompiler):
    """Lowers a function that Python never calls into a `LinkOnlyLibrary`."""

    def compile_extra(self, function: Any) -> Any:
        context, flags = self.state.targetctx, self.state.flags
        self.state.library = LinkOnlyLibrary(context.codegen(), function.__qualname__)
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        result = super().compile_extra(function)
        # Callers find the function by its entry point, which has a null address.
        module, name = result.fndesc.lookup_module(), function.__name__
        entry_point = make_function(module, name, "", 0, result.environment, ())
        context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


@contextmanager
def link_overloads_only() -> Iterator[None]:
    """Use `LinkOnlyCompiler` for numba's implementations of `min`, `np.empty` and the like.

    The caller must hold numba's compiler lock.
    """
    default = jit_registry.pop(CPU)
    jit_registry[CPU] = partial(numba.jit, pipeline_class=LinkOnlyCompiler)
    try:
        yield
    finally:
        del jit_registry[CPU]
        jit_registry[CPU] = default


class KernelCompiler(LeanCompiler):
    """Compiles a function that Python calls."""

    def compile_extra(self, function: Any) -> Any:
        with link_overloads_only():
            return super().compile_extra(function)
