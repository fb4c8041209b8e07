"""Every private name of PyTorch's that poolkit uses, where there is no public way or no quick one.

A release may drop any of them. Each then has a substitute that is slower and still right, and
``tests/integrations/torch/test_private.py`` says which one has gone.
"""

import ctypes
import weakref
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from types import FunctionType
from typing import Any

import torch
import torch.utils._device
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import TorchDispatchMode

#: The names that this PyTorch lacks.
missing: list[str] = []


def _find(name: str, substitute: Any = None) -> Any:
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        missing.append(name)
        return substitute


def _always(*_: Any) -> bool:
    return True


# What stands between a call and its kernel. With a substitute, every call counts as intercepted.
dispatch_modes = _find("_C._len_torch_dispatch_stack", _always)
is_tracing = _find("_C._is_tracing", _always)
is_transforming = _find("_C._are_functorch_transforms_active", _always)
is_key_included = _find("_C._dispatch_tls_is_dispatch_key_included", _always)
PRE_DISPATCH = _find("_C.DispatchKey.PreDispatch")
#: Unlike ``torch.compiler.is_compiling`` in some versions, it also answers within the compiler's own code.
compile_context = _find("_guards.CompileContext.try_get", lambda: None)

# The stack of function modes. A mode can be entered in public, but only on top of the others.
_MODE: Any = torch.overrides.TorchFunctionMode
function_modes = _find("_C._len_torch_function_stack", int)
function_mode_at = _find("_C._get_function_stack_at")
_pop = _find("_C._pop_torch_function_stack", lambda: _MODE.__exit__(_MODE(), None, None, None))
_push = _find("_C._push_on_torch_function_stack", _MODE.__enter__)
#: The mode behind ``torch.set_default_device``, which insists on the bottom of the stack.
DefaultDeviceMode = _find("utils._device.DeviceContext", ())

_top_saving_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)

_Guards = _find("_C._dynamo.guards.TensorGuards")

_storage_users = _find("_C._storage_Use_Count", _always)
_forbid_pointer = _find("_C._set_throw_on_mutable_data_ptr", _always)

#: The method with which ``DataParallel`` makes a shallow copy of a module.
REPLICATE = "_replicate_for_data_parallel"

# The public way builds a Python object, which takes longer than a launch. Builds for the CPU alone lack it.
current_stream = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
)


def push_function_mode(mode: Any) -> None:
    return _undone_later(_push, mode) if is_dynamo_compiling() else _push(mode)  # type: ignore[no-any-return]


def pop_function_mode() -> Any:
    return _undone_later(_pop) if is_dynamo_compiling() else _pop()


def _undone_later(change: Callable[..., Any], *arguments: Any) -> Any:
    """Inside a checkpoint Dynamo refuses side effects, unless it is told that they are harmless."""
    allowing = getattr(torch._dynamo.utils, "_disable_side_effect_safety_checks_for_current_subtracer", None)
    return allowing(change, *arguments) if allowing else change(*arguments)


def saving_hooks() -> Any:
    """The innermost hooks that take the tensors which autograd saves, as a checkpoint's do, or None.

    Before PyTorch 2.8 one can only tell whether there are any.
    """
    if _top_saving_hooks:
        return _top_saving_hooks(True)
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("there are hooks"):
            return None
    except RuntimeError:
        return True


def is_in_forward_mode() -> bool:
    """Whether forward-mode differentiation is under way."""
    return getattr(forward_ad, "_current_level", 0) >= 0


def is_profiling() -> bool:
    return getattr(profiler, "_is_profiler_enabled", True)


def guard_for(tensors: tuple[torch.Tensor, ...]) -> Callable[..., bool]:
    """Tells in one step whether other tensors have the same class, type, device, shape and strides.

    They must also have the same dispatch keys, which show lazy negation, tracing and transforms.
    """
    if not _Guards:
        return lambda *_: False
    return _Guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check  # type: ignore[no-any-return]


def is_compiler_exporting() -> bool:
    """For code that Dynamo traces: whether that is for an export. PyTorch 2.6 cannot tell, so it is yes."""
    # In some releases the public function is true whenever Dynamo traces it.
    return getattr(torch.compiler, "_is_exporting_flag", True)


def hooks_of(module: torch.nn.Module) -> list[dict[int, Any]]:
    return [
        module._forward_pre_hooks,
        module._forward_hooks,
        module._backward_pre_hooks,
        module._backward_hooks,
    ]


def has_hooks(module: torch.nn.Module) -> bool:
    """Its own, or those that every module has."""
    home = torch.nn.modules.module
    return any(
        len(hooks)
        for hooks in (*hooks_of(module), home._global_backward_pre_hooks, home._global_backward_hooks)
    )


def tensor_stores(module: torch.nn.Module) -> list[Any]:
    """The dictionaries of a module's parameters and buffers."""
    return [module._parameters, module._buffers]


def version(x: torch.Tensor) -> int:
    """It grows when the tensor is changed in place, outside inference mode."""
    return 0 if x.is_inference() else x._version


def is_alone(x: torch.Tensor) -> bool:
    """Whether a tensor's memory can be reached only through this one Python object."""
    storage = x.untyped_storage()  # This is its second user.
    users: int = x._use_count()  # type: ignore[attr-defined]
    return not weakref.getweakrefcount(x) and users == 1 and _storage_users(storage._cdata) == 2


class WithoutPointers(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """For tensors on the meta device: compiled code that asks where one lies gets an error, and not zero.

    Under any dispatch mode, function modes also see the operators of TorchScript and of extensions.
    """

    def __torch_dispatch__(self, operator: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        results = operator(*arguments, **keywords or {})
        for result in results if isinstance(results, tuple | list) else [results]:
            if isinstance(result, torch.Tensor) and result.is_meta and result.layout == torch.strided:
                _forbid_pointer(result)
        return results


def allocator_on(device: torch.device) -> Callable[[Any, Any, torch.dtype], torch.Tensor]:
    """What compiled graphs allocate with, in a third of the time. It knows only the current GPU."""
    quick = _find(f"_C._dynamo.guards._empty_strided_{device.type}")
    if quick and (device.type == "cpu" or torch.cuda.device_count() == 1):
        return quick  # type: ignore[no-any-return]
    return lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)


def _as_strided(x: torch.Tensor, shape: Any, strides: Any, offset: int) -> torch.Tensor:
    return x.as_strided(shape, strides, int(x.storage_offset()) + offset)


#: A part of a tensor's memory, from an offset on, that autograd does not take for a view.
part_of = _find("_C._dynamo.guards._reinterpret_tensor", _as_strided)


def extension() -> ctypes.CDLL:
    """PyTorch's own library, through which the symbols of its OpenMP runtime resolve."""
    return ctypes.CDLL(torch._C.__file__)


def without_wrappers(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """``function.apply``, less the Python around both passes, which only transforms and checks need."""
    if node := getattr(function, "_backward_cls", None):
        node.apply = function.backward
    return super(torch.autograd.Function, function).apply  # type: ignore[misc, no-any-return]


def with_own_graphs(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of a function, which does not count towards the original's eight graphs."""
    return FunctionType(function.__code__.replace(), function.__globals__)


def never_start_a_graph(*functions: Callable[..., Any]) -> None:
    """Let `torch.compile` begin in what the functions call. A graph that began outside still passes through.

    The compiler keeps eight graphs for each function, too few for one that stands before every model.
    """
    with suppress(AttributeError):
        frames: Any = torch._C._dynamo.eval_frame
        for function in functions:
            if hasattr(frames, "skip_code"):
                frames.skip_code(function.__code__)
            else:
                strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
                frames.set_code_exec_strategy(function.__code__, strategy)
