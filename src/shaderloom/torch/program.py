"""A program that takes and returns what its PyTorch model does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import torch

from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.sizes import Evaluator
from shaderloom.eager import Device, Tensor
from shaderloom.graph.generator import has_generator, starting_from
from shaderloom.graph.ir import Options
from shaderloom.graph.program import Program
from shaderloom.graph.reports import Profile
from shaderloom.ops.families.maps import convert, overwrite
from shaderloom.ops.planning.arguments import exact_key
from shaderloom.ops.planning.operator import Operator
from shaderloom.ops.planning.plan import Value
from shaderloom.torch.arrays import address_of, to_numpy, to_torch
from shaderloom.torch.complex_numbers import Complex, as_pairs, is_complex, read_complex
from shaderloom.torch.fallback import HostValue, record_callback
from shaderloom.torch.lowering import Lowering
from shaderloom.torch.rules.random import seed_from_torch
from shaderloom.torch.sharing import find_overlap, is_writable, same_bits
from shaderloom.torch.structure import Arguments, Reader, plain_outputs


@dataclass
class CallingConvention:
    """A model's flat inputs and outputs. Inputs go by their place among the flat ones."""

    arguments: Arguments
    fixed: Mapping[int, tuple[str, Any]]
    """The name and value of each input that tracing made a constant."""
    doubles: Sequence[int]
    """The float64 inputs that are held as float32."""
    written: Mapping[int, Any]
    """The new value of each input that the model writes to."""
    output_spec: Any
    outputs: Sequence[tuple[Any, Any]]
    """Each output, with the fake tensor that describes it."""
    names: Sequence[str] = ()
    """That of each input."""
    merged: Mapping[int, int] = field(default_factory=dict)
    """Inputs whose example was another's too, so that the graph reads that other in their place."""


class TorchProgram(Program):
    """An `sl.Program` that is called as `exported.module()` is, and returns torch's tensors."""

    def __init__(self, lowering: Lowering, interface: CallingConvention, options: Options) -> None:
        self.fallbacks = sorted(lowering.on_host)
        """The operators that run in torch on the CPU."""
        self._arguments, self._fixed = interface.arguments, interface.fixed
        self._doubles, self._written = interface.doubles, list(interface.written)
        self._names, self._merged = interface.names, interface.merged
        self._unsaved, self._borrowed = lowering.symbols.unsaved, lowering.borrowed
        leaves = (_output(lowering, value, fake) for value, fake in interface.outputs)
        outputs, self._read = plain_outputs(interface.output_spec, leaves)
        if self._written:
            outputs = (outputs, *interface.written.values())
        graph = lowering.graph
        if has_generator(ir := graph.finish(outputs)):
            ir = starting_from(ir, seed_from_torch())
        super().__init__(ir, options, graph.target, graph.registry)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._arguments.flatten(args, kwargs), ())

    def on_device(self, /, *args: Any, **kwargs: Any) -> Any:
        returned = self._output_places[: len(self._output_places) - len(self._written)]
        return self._call(self._arguments.flatten(args, kwargs), returned)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        arrays = self._arrays(self._arguments.flatten(args, kwargs)) if args or kwargs else ()
        return super().profile(*arrays)

    @classmethod
    def load(cls, path: str | PathLike[str], device: Device | None = None) -> Any:
        """A saved program holds nothing of torch, so this is a plain `sl.Program`."""
        return Program.load(path, device)

    def _call(self, leaves: Sequence[Any], kept: tuple[int, ...]) -> Any:
        """`kept` are the places of the outputs that stay on the device."""
        tensors, numbers, resident = self._boundary.read(self._arrays(leaves), self.device)
        if self._written or self._merged:
            self._check_sharing(leaves)
            # The new values of inputs are the last outputs, and go to where those inputs are.
            written = enumerate(self._written, len(self._output_places) - len(self._written))
            kept += tuple(n for n, place in written if isinstance(leaves[place], Tensor))
        with self._lock:
            outputs = self._call_with(tensors, numbers, resident, kept)
            if self._written:
                outputs, *values = outputs
                for place, value in zip(self._written, values, strict=True):
                    _write(leaves[place], value)
            return self._read(outputs)

    def _require_savable(self) -> None:
        for text in self._unsaved:
            raise UnsupportedError(
                f"The model was traced for {text}, which a saved program cannot check."
            )
        for name, weight, address in self._borrowed:
            if address_of(weight) != address:
                raise ArgumentError(
                    f"The memory of '{name}' has moved since compiling, as by share_memory() or "
                    "resize_(). Save before that, or compile again."
                )
        super()._require_savable()

    def _check_sharing(self, leaves: Sequence[Any]) -> None:
        names = self._names
        for place in self._written:
            if not is_writable(leaves[place]):
                raise ArgumentError(
                    f"The model writes to '{names[place]}', so it must be a tensor or a writable "
                    "array whose elements do not overlap."
                )
        given = dict(zip(names, leaves, strict=True))
        if self._written and (found := find_overlap(given, [names[n] for n in self._written])):
            raise ArgumentError(f"{found} Pass a clone.")
        for place, other in self._merged.items():
            if not same_bits(leaves[place], leaves[other]):
                raise ArgumentError(
                    f"'{names[place]}' and '{names[other]}' differ, but were one tensor in the "
                    "export, which reads only the second. Export with a tensor for each."
                )

    def _arrays(self, leaves: Sequence[Any]) -> list[Any]:
        arrays = [to_numpy(as_pairs(each) if is_complex(each) else each) for each in leaves]
        for place in self._doubles:
            if getattr(arrays[place], "dtype", None) == "float64":
                arrays[place] = arrays[place].astype("float32")
        for place, (name, value) in reversed(list(self._fixed.items())):
            given = arrays.pop(place)
            if type(given) is not type(value) or exact_key(given) != exact_key(value):
                raise ArgumentError(f"'{name}' was exported as {value!r}, and is {given!r}.")
        return arrays

    def _bind_sizes(self, numbers: tuple[int, ...]) -> dict[str, int]:
        binding = super()._bind_sizes(numbers)
        for text, condition in self._unsaved.items():
            if not condition(Evaluator(binding)):
                given = ", ".join(f"{name} = {value}" for name, value in binding.items())
                raise ArgumentError(f"The model was traced for {text}, and got {given}.")
        return binding


@Operator
def _copy_(target: Value, value: Value) -> None:
    overwrite(target, convert(value, target.dtype))


def _write(target: Any, value: Any) -> None:
    if isinstance(target, Tensor):
        _copy_(target, value)
    elif isinstance(target, np.ndarray):
        target[...] = value
    else:
        target.detach().copy_(to_torch(value))


def _output(lowering: Lowering, value: Any, fake: Any) -> tuple[Any, Reader]:
    if isinstance(value, Complex):
        return value.pairs, read_complex
    if isinstance(value, HostValue):
        return None, _kept_on_host(lowering, value)
    if isinstance(fake, torch.SymFloat | torch.SymBool) and hasattr(value, "dtype"):
        return value, lambda array: array.item()
    if getattr(fake, "dtype", None) is torch.float64:
        return value, lambda got: got if isinstance(got, Tensor) else to_torch(got).double()
    return value, to_torch


def _kept_on_host(lowering: Lowering, value: HostValue) -> Callable[[Any], Any]:
    kept: list[Any] = []

    def keep(result: Any) -> list[Any]:
        kept[:] = [result]
        return []

    record_callback(lowering.graph, value, [], keep)
    return lambda _: kept.pop()
