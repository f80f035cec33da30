"""Numba pipelines that optimise a compiled loop as a whole, and calls to code that is not made a part of it.

Numba optimises each function and makes machine code of it, and does both again in every caller that takes it in.
Leaving all that to the outermost caller saves a third of the time of a first run.
"""

from typing import Any

from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic


class _LinkedLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Keep the code for the callers. Of the module that becomes machine code, only the globals are left."""
        self._shared_module = self._final_module.clone()
        for ours, theirs in zip(self._final_module.functions, self._shared_module.functions, strict=True):
            if not ours.is_declaration and ours.linkage != binding.Linkage.internal:
                ours.linkage, theirs.linkage = "internal", "linkonce_odr"
        passes = binding.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())


class _EntryLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """The first round only gets the callees to where Numba's own would have left them."""
        for _ in range(2):
            super()._optimize_final_module()


class EntryPoint(Compiler):
    """The `pipeline_class` of a function that Python calls."""

    library_class: type[JITCodeLibrary] = _EntryLibrary

    def __init__(self, typing_context: Any, target_context: Any, _library: None, *args: Any) -> None:
        library = self.library_class(target_context.codegen(), type(self).__name__)
        library.enable_object_caching()
        super().__init__(typing_context, target_context, library, *args)


class LinkedOnly(EntryPoint):
    """The `pipeline_class` of a function that only compiled code calls. It gets no machine code of its own."""

    library_class = _LinkedLibrary


@intrinsic
def call_at(_context: object, address: types.Integer, arguments: types.BaseTuple) -> Any:
    """Call what `jit.address_of` has compiled for arguments of just these types, and which returns nothing."""
    kinds = [types.unliteral(kind) for kind in arguments]

    def generate(context: Any, builder: Any, _signature: object, args: list[Any]) -> Any:
        convention, values = context.call_conv, cgutils.unpack_tuple(builder, args[1])
        callee = builder.inttoptr(args[0], convention.get_function_type(types.none, kinds).as_pointer())
        status, _ = convention.call_function(builder, callee, types.none, kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.void(address, arguments), generate


#: For an env's own code, and what that calls.
USERS_OPTIONS = {"boundscheck": True, "no_cfunc_wrapper": True, "pipeline_class": LinkedOnly}
