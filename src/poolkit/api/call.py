"""Running a request on arrays: at once if a kernel can address them, and otherwise after moving them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from poolkit.api.prepare import Elsewhere, Request, prepare
from poolkit.core import checks
from poolkit.core.arrays import HOST, KINDS, NUMPY, VIEWS, Kind, Place, adopt, describe, restore
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.tensor import TensorInfo, dense_like

#: By the name of a library whose arrays wrap others, what takes their (request, arrays, device, out).
WRAPPERS: dict[str, Callable[[Request, tuple[Any, ...], Any, Any], Any]] = {}


def call(
    request: Request, arrays: tuple[Any, ...], device: Any = None, out: Any = None, check: Any = True
) -> Any:
    """The one result, or a tuple of them."""
    return call_as(type(request), request, arrays, device, out, check)


def call_as(
    record: Callable[..., Request],
    fields: Iterable[Any],
    arrays: tuple[Any, ...],
    device: Any,
    out: Any,
    check: Any = True,
) -> Any:
    """`call` of ``record(*fields)``, which is made only on a miss: it would add a quarter to a warm call."""
    first, run = arrays[0], None
    try:
        kind = KINDS[type(first)]
        if out is None and len(arrays) == 1:
            every, run = arrays, prepare(record, kind, (kind.key(first),), device, check, *fields)
        else:
            every = arrays if out is None else arrays + (out if type(out) is tuple else (out,))
            if len({*map(type, every)}) == 1:
                run = prepare(record, kind, (*map(kind.key, every),), device, check, *fields)
    except (Elsewhere, KeyError, TypeError):
        pass  # Options that cannot be hashed raise TypeError; any real fault is raised again below.
    if run:
        return run(every)
    if list in map(type, fields):
        return call_as(record, [*map(hashable, fields)], arrays, device, out, check)
    return _call_slowly(record(*fields), arrays, device, out, check)


def _prepared(request: Request, kind: Kind, arrays: tuple[Any, ...], device: Any, check: Any) -> Any:
    return prepare(
        type(request), kind, tuple(map(kind.key, arrays)), *map(hashable, (device, check, *request))
    )


def _call_slowly(request: Request, values: tuple[Any, ...], device: Any, out: Any, check: Any) -> Any:
    for value in values:
        if wrapper := WRAPPERS.get(type(value).__module__.partition(".")[0]):
            return wrapper(request, values, device, out)
    names = request.names
    adopted = [adopt(name, value, may_copy=True) for name, value in zip(names, values, strict=True)]
    kind, first = adopted[0]
    place = describe(names[0], kind, first).place
    outs = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
    adopted_outs = [adopt("out", value) for value in outs]
    if any(describe("out", *o).place != place or (place != HOST and o[0] is not kind) for o in adopted_outs):
        raise BadValueError(f"out must be on the same device as {names[0]}, and from the same library")

    def run(kind: Kind, *arrays: Any) -> list[Any]:
        results = _prepared(request, kind, arrays, device, check)(arrays)
        return [*results] if type(results) is tuple else [results]

    inputs = [_move(name, *a, kind, place, first) for name, a in zip(names, adopted, strict=True)]
    try:
        if any(o[0] is not kind for o in adopted_outs):
            raise Elsewhere
        results = run(kind, *inputs, *(array for _, array in adopted_outs))
    except Elsewhere:
        results = _run_from_host(run, kind, place, inputs, adopted_outs)
    results = outs or [restore(result, values[0]) for result in results]
    return results[0] if len(results) == 1 else tuple(results)


def _run_from_host(
    run: Callable[..., list[Any]], kind: Kind, place: Place, inputs: list[Any], outs: list[tuple[Kind, Any]]
) -> list[Any]:
    """For device arrays sent to another device, and for outputs of another library or byte order."""
    views = [out_kind.to_numpy(array) for out_kind, array in outs]
    if not all(out_kind.is_writable(array) for out_kind, array in outs):
        raise BadValueError("out is read-only; an output must be writable")
    targets = [
        view if view.dtype.isnative else np.empty_like(view, view.dtype.newbyteorder()) for view in views
    ]
    results = run(VIEWS[kind.order], *map(kind.to_numpy, inputs), *targets)
    for (out_kind, array), view, result in zip(outs, views, results, strict=False):
        out_kind.mark_written(array)
        if place != HOST or result is not view:
            out_kind.assign(array, result)
    return [] if outs else [_move("result", NUMPY, result, kind, place, inputs[0]) for result in results]


def _move(name: str, source: Kind, array: Any, kind: Kind, place: Place, model: Any) -> Any:
    """An array as one of ``kind`` at ``place``, in native byte order. Only host arrays are ever copied."""
    shape, dtype, strides, origin = describe(name, source, array)
    if source is kind and origin == place and dtype.isnative:
        return array
    if origin != HOST:
        raise BadValueError(
            f"{name} must be on the host, or on the first input's device and from its library"
        )
    values = source.to_numpy(array)
    if not dtype.isnative:
        values = values.astype(dtype.newbyteorder())
    if kind in VIEWS.values():
        return values
    if dtype.kind not in "biuf" and dtype.name != "bfloat16":
        raise BadTypeError(f"{name} has dtype {dtype}; it must hold numbers")
    moved = kind.allocator(dense_like(TensorInfo(shape, values.dtype, strides=strides)), place)(model)
    kind.assign(moved, values)
    return moved


def hashable(option: Any) -> Any:
    """Lists and arrays of numbers as tuples. A record inside another stays one."""
    items = None if hasattr(option, "_fields") else checks.sequence(option)
    if items is not None:
        return tuple(map(hashable, items))
    if isinstance(option, np.ndarray) and option.ndim == 0:
        return option.item()
    try:
        hash(option)
    except TypeError:
        raise BadTypeError(
            f"the option {option!r:.80} must be a number, a string or a sequence of numbers"
        ) from None
    return option
