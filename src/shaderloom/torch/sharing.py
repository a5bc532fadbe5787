"""Inputs and weights that share memory. A program holds each apart, unlike eager torch."""

from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from shaderloom.eager import Tensor
from shaderloom.torch.arrays import address_of, to_numpy
from shaderloom.torch.writes import storage_of, written_storages

# Telling strided views apart can take exponential time.
_MAX_WORK: Any = 1 << 16


def find_overlap(tensors: Mapping[str, Any], written: Collection[str]) -> str:
    """Say which written tensor has an element in common with another, if one does."""
    spans = {name: span for name, each in tensors.items() if (span := _span(each))}
    names = list(spans)
    starts, ends = np.array(list(spans.values()), np.uint64).reshape(-1, 2).T
    for name in filter(spans.__contains__, written):
        start, end = spans[name]
        for other in (names[n] for n in np.flatnonzero((starts < end) & (start < ends))):
            if other != name and _overlap(tensors[name], tensors[other]):
                return f"The model writes to '{name}', which shares memory with '{other}'."
    return ""


def written_names(exported: ExportedProgram) -> list[str]:
    """The inputs and weights that a model writes, in place or by its signature."""
    storages = written_storages(exported.graph_module)
    signature, placeholders = exported.graph_signature, exported.graph.find_nodes(op="placeholder")
    pairs = zip(signature.input_specs, placeholders, strict=True)
    in_place = [spec.target or node.name for spec, node in pairs if storage_of(node) in storages]
    return in_place + [spec.target for spec in signature.output_specs if spec.target]


def is_writable(x: Any) -> bool:
    if isinstance(x, np.ndarray) and x.flags.writeable:
        strides = x.strides
    elif is_strided(x):
        strides = x.stride()
    elif isinstance(x, Tensor):
        strides = x.spec.strides
    else:
        return False
    return 0 in x.shape or all(n == 1 or step for n, step in zip(x.shape, strides, strict=True))


def same_bits(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return _same_on_device(a, b) if isinstance(a, Tensor) else _same_on_device(b, a)
    a, b = np.asarray(to_numpy(a)), np.asarray(to_numpy(b))
    return bool(a.shape == b.shape and a.tobytes() == b.tobytes())


def is_strided(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.layout is torch.strided


def _same_on_device(a: Any, b: Any) -> bool:
    """Only the answer comes to the host."""
    b = b if isinstance(b, Tensor) else a.device.tensor(to_numpy(b))
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    # Reciprocals tell the two zeros apart.
    return bool((((a == b) & ((a != 0) | (1 / a == 1 / b))) | ((a != a) & (b != b))).all())


def _span(x: Any) -> tuple[int, int] | None:
    """Addresses between which the elements lie. The examples of an export may have no memory."""
    if isinstance(x, np.ndarray | Tensor):
        # These are few, so each is compared with everything.
        return 0, 1 << 63
    if not is_strided(x) or not x.numel() or x.untyped_storage().device.type == "meta":
        return None
    if is_traceable_wrapper_subclass(x):
        return None
    start = address_of(x)
    return start, start + x.untyped_storage().nbytes()


def _overlap(a: Any, b: Any) -> bool:
    first, second = (x.memory.allocation if isinstance(x, Tensor) else None for x in (a, b))
    if first is not second:
        return False
    try:
        return bool(np.shares_memory(_footprint(a), _footprint(b), _MAX_WORK))
    except np.exceptions.TooHardError:
        return True


def _footprint(x: Any) -> Any:
    """An array at a tensor's addresses. It is never read, so they may be another device's."""
    if isinstance(x, np.ndarray):
        return x
    if isinstance(x, Tensor):
        itemsize, strides = x.spec.physical.itemsize, x.spec.strides
        address = x.memory.span[0] + x.spec.offset * itemsize
    else:
        itemsize, strides, address = x.itemsize, x.stride(), x.data_ptr()
    layout = {"shape": tuple(x.shape), "strides": tuple(n * itemsize for n in strides)}
    interface = {"version": 3, "data": (address, True), "typestr": f"|V{itemsize}"}
    return np.asarray(SimpleNamespace(__array_interface__=interface | layout))
