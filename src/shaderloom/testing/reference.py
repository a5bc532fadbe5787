"""Cases made from a `reference` function alone, for elementwise kernels with no launch block."""

import inspect
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shaderloom.core.dtypes import float16
from shaderloom.core.errors import CheckError, did_you_mean
from shaderloom.core.specs import Shape, ceil_div
from shaderloom.registry.bindings import declared_dtype, scalar_members
from shaderloom.registry.interface import Binding, Member
from shaderloom.testing import operands
from shaderloom.testing.answers import flush_slack, flushed_inputs, saturated
from shaderloom.testing.block import Block
from shaderloom.testing.compare import Array, as_array, bits, is_float
from shaderloom.testing.guards import poison
from shaderloom.testing.launch import (
    count_value,
    launch,
    logical_dtype,
    queries_image_size,
    stated_tile,
)
from shaderloom.testing.shrinking import Resizable
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.values import float_argument, round_once

_ONE_ROW = ("height", "depth")
_MAX_PER_INVOCATION = 64


class ReferenceCases:
    """Works out how to call a kernel and its reference, and yields their cases."""

    def __init__(self, trial: Trial, block: Block) -> None:
        self._trial, self._block, self._kernel = trial, block, trial.kernel
        self._function = block.function
        self._bindings = operands.tensor_bindings(trial.kernel)
        self._output = operands.output_binding(trial.kernel, self._bindings[-1].name)
        self._members = scalar_members(trial.kernel)
        self._dtypes = {b.name: logical_dtype(trial, b) for b in self._bindings}
        self._counts = self._find_counts()
        self._parameters = self._match_parameters()
        self._check_counts()
        if block.sizes:
            raise block.error("sizes", "`sizes` needs a `launch` block, whose shapes name them.")
        self._elements_per_count = 1
        self.tile = 1
        self._multiple = 1
        """What the kernel's sizes must be a multiple of."""
        self.latest: Resizable | None = None
        self._finding: CheckError | None = None
        """One of the probes. A case is likely to meet it too, and can be shrunk."""

    def __iter__(self) -> Iterator[Case]:
        shapes = self.plan()
        for arguments in self._argument_sets():
            for shape in shapes:
                self.latest = self._resizable(shape, arguments)
                yield self._case(shape, arguments)
        if self._finding:
            raise self._finding

    def _resizable(
        self, shape: Shape | Mapping[str, Shape], arguments: Mapping[str, Any]
    ) -> Resizable | None:
        # Stated arguments may describe the stated shapes.
        if isinstance(shape, Mapping) or (self._block.shapes and arguments):
            return None
        return Resizable(
            shape,
            lambda sizes: [self._case(sizes, arguments)],
            lambda sizes: all(sizes) and math.prod(sizes) % self._multiple == 0,
        )

    def _find_counts(self) -> list[Member]:
        names = [member.name for member in self._members]
        for name in self._block.arguments:
            if name not in names:
                raise self._block.error(
                    name,
                    f"{self._kernel.name} has no push constant '{name}'."
                    f"{did_you_mean(name, names)} It has {', '.join(names) or 'none'}.",
                )
        open_integers = [
            member
            for member in self._members
            if "float" not in member.scalar
            and member.name not in (*self._block.arguments, *_ONE_ROW)
        ]
        for member in open_integers:
            if not operands.is_count(member):
                raise self._block.error(
                    "test",
                    f"The test has no value for the integer '{member.name}'. Give it some, as in "
                    f"`arguments: {{{member.name}: [1, 2]}}`; or if it is the number of elements, "
                    "call it n, count, size, numel or length.",
                )
        return open_integers

    def _check_counts(self) -> None:
        """A wrong guess gives the kernel and the reference one value, and both may then agree."""
        several = len(self._counts) + any(b.measured for b in self._bindings) > 1
        doubts = {
            member.name: (
                several
                + (member.name in self._parameters.values())
                + (not operands.is_plain_count(self._kernel, member))
            )
            for member in self._counts
        }
        if doubts and doubts[name := max(doubts, key=doubts.__getitem__)] > 1:
            raise self._block.error(
                "test",
                f"The test cannot tell whether '{name}' is the number of elements. Give "
                f"{self._kernel.family} a `launch` block, whose shapes say what it is, as in "
                f"`inputs: {{{self._bindings[0].name}: [..., {name}]}}`; or give it values, as in "
                f"`arguments: {{{name}: [3, 8]}}`. If it is that number, call it n.",
            )

    def _match_parameters(self) -> dict[str, str]:
        """Map each of the reference's parameters to the name of its value."""
        kernel = self._kernel
        names = {name: name for name in (*kernel.parameters, *kernel.axes, *kernel.constants)}
        names |= {member.name.rpartition(".")[2]: member.name for member in self._members}
        names |= {name: b.name for b in self._bindings for name in (*b.aliases, b.name)}
        matched: dict[str, str] = {}
        for name, parameter in inspect.signature(self._function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                rest = [b.name for b in self._bindings if b.reads] + [m.name for m in self._members]
                matched |= {other: other for other in rest if other not in matched.values()}
            elif name in names:
                matched[name] = names[name]
            elif (
                parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL
            ):
                offered = [b.name for b in self._bindings] + [m.name for m in self._members]
                raise self._block.error(
                    "reference",
                    f"The reference takes '{name}', which the shader does not declare."
                    f"{did_you_mean(name, names)} It declares {', '.join(offered)}.",
                )
        return matched

    def _argument_sets(self) -> Iterator[dict[str, Any]]:
        choices = {}
        for member in self._members:
            if member.name in self._block.arguments:
                value = self._block.arguments[member.name]
                is_list = np.ndim(value) > len(member.shape)
                choices[member.name] = value if is_list else [value]
        for values in itertools.product(*choices.values()):
            yield dict(zip(choices, values, strict=True))

    def _scalars(self, arguments: Mapping[str, Any], count: int) -> dict[str, Any]:
        scalars = {}
        for member in self._members:
            if member.name in arguments:
                scalars[member.name] = arguments[member.name]
            elif member in self._counts:
                scalars[member.name] = count_value(member, count)
            elif "float" in member.scalar:
                scalars[member.name] = float_argument(self._trial.rng, member.shape)
            else:
                scalars[member.name] = 1
        return scalars

    def plan(self) -> list[Shape | Mapping[str, Shape]]:
        """Find the tile and what a count counts, and return the shapes to try."""
        kernel, output = self._kernel, self._output
        width = kernel.needs.workgroup_size[0]
        lanes = operands.lanes(output, declared_dtype(kernel, output))
        room = min(_MAX_PER_INVOCATION * width, self.longest_row())
        if self._counts and lanes > 1 and 2 * lanes < self._probe(room, 3)[0] <= 3 * lanes:
            self._elements_per_count = lanes

        bounded = bool(self._counts) or any(b.measured for b in self._bindings)
        bounded |= bool(output.dimensions) and queries_image_size(kernel)
        if stated := stated_tile(kernel, self._block):
            self.tile = stated
        else:
            reach, written = self._probe(room, room // self._elements_per_count)
            if 0.9 * reach < written and reach < room:
                self.tile = width * ceil_div(reach, width)
            else:
                self.tile = width * (lanes if output.dimensions or not bounded else 1)

        if not bounded:
            self._multiple = self.tile
        elif not self._counts and not output.dimensions:
            # length() does not count a vector that is only partly there.
            self._multiple = lanes

        if self._block.shapes:
            return list(self._block.shapes)
        if bounded:
            # Only whole vectors that end inside a tile show a bound that is off by one vector.
            sizes = [*self._trial.sizes(self.tile), self.tile + 4]
            sizes = [self._multiple * ceil_div(size, self._multiple) for size in sizes]
        else:
            # A shader that cannot tell where its operands end can only be given whole tiles.
            sizes = [self.tile, 3 * self.tile]
        sizes.append(max(4 * self.tile, self.tile * ceil_div(1024, self.tile)))
        return [(size,) for size in sorted({min(size, self.longest_row()) for size in sizes})]

    def longest_row(self) -> int:
        """Plain shaders may assume that a flat tensor is one row of texels; keep that true."""
        limits = self._trial.device.capabilities.limits
        rows = [limits[f"maxImageDimension{b.dimensions}D"] for b in self._bindings if b.dimensions]
        if not rows or operands.uses_macros(self._kernel):
            return 2**31
        return int(4 * min(rows) - 64)

    def _probe(self, room: int, count: int) -> tuple[int, int]:
        """Launch one workgroup. Return how far into the output it wrote, and how many elements."""
        trial, output, dtype = self._trial, self._output, self._dtypes[self._output.name]
        inputs = self._scalars(next(self._argument_sets()), count)
        for binding in self._bindings:
            if self._is_input(binding):
                inputs[binding.name] = np.ones(room, self._dtypes[binding.name].numpy)
        outputs = {b.name: ((room,), self._dtypes[b.name]) for b in self._bindings if b.writes}
        tensor = launch(trial, inputs, outputs, 1)[output.name]
        try:
            after = trial._guards.read(tensor)
        except CheckError as finding:
            self._finding = finding
            after = trial._guards.read(tensor)
        trial._guards.take()
        before = np.full(1, 1 if self._is_input(output) else poison(dtype), after.dtype)
        changed = np.flatnonzero(bits(after) != bits(before))
        return (int(changed[-1]) + 1 if changed.size else 0), changed.size

    def _is_input(self, binding: Binding) -> bool:
        if binding.name in self._parameters.values() or not binding.writes:
            return True
        return binding is not self._output and binding.reads

    def _case(self, shape: Shape | Mapping[str, Shape], arguments: Mapping[str, Any]) -> Case:
        arrays = {
            b.name: self._trial.values(
                self._shape_of(b, shape),
                self._dtypes[b.name],
                special=self._block.special is not False,
            )
            for b in self._bindings
            if self._is_input(b)
        }
        size = math.prod(self._shape_of(self._output, shape))
        scalars = self._scalars(arguments, ceil_div(size, self._elements_per_count))

        exact = self._evaluate(arrays, scalars, shape, np.dtype(np.float64))
        expected = self._rounded(exact)
        # A driver may or may not fuse a multiply and an add, so float32 arithmetic is right too.
        accept = [self._rounded(self._evaluate(arrays, scalars, shape, np.dtype(np.float32)))]
        for flushed in flushed_inputs(arrays) if self._block.special is not False else ():
            for precision in map(np.dtype, ("float64", "float32")):
                answer = self._evaluate({**arrays, **flushed}, scalars, shape, precision)
                accept.append(self._rounded(answer))
        if "shaderFloat16" in self._kernel.needs.features:
            accept.append(self._rounded(self._evaluate(arrays, scalars, shape, float16.numpy)))
        if self._output.image_format == "rgba16f" and not operands.uses_macros(self._kernel):
            accept.append(self._rounded({name: saturated(value) for name, value in exact.items()}))

        atol = {
            name: flush_slack(value, self._dtypes[name]) + self._block.atol
            for name, value in expected.items()
        }
        label = f"shape {shape}" + "".join(f", {name}={value}" for name, value in arguments.items())
        return Case({**arrays, **scalars}, expected, label=label, atol=atol, accept=accept)

    def _shape_of(self, binding: Binding, shape: Shape | Mapping[str, Shape]) -> Shape:
        if not isinstance(shape, Mapping):
            return shape
        if binding.name not in shape:
            raise self._block.error("shapes", f"{dict(shape)} has no shape for '{binding.name}'.")
        return shape[binding.name]

    def _evaluate(
        self,
        arrays: Mapping[str, Array],
        scalars: Mapping[str, Any],
        shape: Shape | Mapping[str, Shape],
        precision: np.dtype[Any],
    ) -> dict[str, Array]:
        """Call the reference with floats of one precision. Return its outputs by binding."""
        kernel = self._kernel
        known: dict[str, Any] = {**kernel.parameters, **kernel.axes, **kernel.constants}
        with np.errstate(all="ignore"):
            for member in self._members:
                value = np.asarray(scalars[member.name]).astype(member.scalar)
                value = value.astype(precision) if is_float(value.dtype) else value
                known[member.name] = value if member.shape else value.item()
            for name, array in arrays.items():
                known[name] = array.astype(precision if is_float(array.dtype) else array.dtype)
            result = self._function(**{key: known[name] for key, name in self._parameters.items()})

        outputs = {}
        named = result if isinstance(result, Mapping) else {self._output.name: result}
        for name, value in named.items():
            binding = operands.output_binding(kernel, name)
            array, wanted = as_array(value), self._shape_of(binding, shape)
            if value is None or array.shape not in (wanted, ()):
                got = "None" if value is None else f"the shape {array.shape}"
                raise self._block.error(
                    "reference",
                    f"The reference returned {got} for '{name}', whose shape is {wanted}. "
                    "For operands of several shapes, give the family a `launch` block.",
                )
            outputs[binding.name] = np.broadcast_to(array, wanted)
        for binding in self._bindings:
            if binding.name not in outputs and binding.name not in arrays:
                raise self._block.error(
                    "reference",
                    f"The shader writes '{binding.name}', so the reference must return a dict "
                    "with that key.",
                )
        return outputs

    def _rounded(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        return {name: round_once(value, self._dtypes[name]) for name, value in outputs.items()}
