"""Cases derived from a family's `launch` block and its reference function."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shaderloom.core.errors import ArgumentError, Error, did_you_mean
from shaderloom.core.expressions import spelled
from shaderloom.core.specs import Shape, TensorSpec
from shaderloom.registry.launch import LEADING
from shaderloom.registry.launcher import Launcher
from shaderloom.registry.scope import Scope
from shaderloom.testing.answers import (
    Answer,
    Question,
    Reference,
    allow_rounding,
    as_pushed,
    outputs_of,
)
from shaderloom.testing.block import Block
from shaderloom.testing.calls import LAST, Call, CallFinder, input_spec, scope_of
from shaderloom.testing.compare import Array
from shaderloom.testing.launch import launch_by_block
from shaderloom.testing.shrinking import Resizable, Sizes
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.values import float_argument, with_sparse_specials
from shaderloom.testing.views import positions

SPECIAL = "special values, which `special: false` leaves out"
_SPARSE_CASES = 6


class DerivedCases:
    def __init__(self, trial: Trial, block: Block, launcher: Launcher) -> None:
        self.trial, self._block, self._launcher = trial, block, launcher
        self._device = trial.device.capabilities
        self._finder = CallFinder([launcher], self._device)
        self._declared: dict[str, Any] = {**launcher.constants, **launcher.members}
        scalars = [*launcher.required, *launcher.block.arguments]
        self._arguments = list(dict.fromkeys([*scalars, *block.arguments]))
        others = [*launcher.sizes, *launcher.definitions, *launcher.members]
        inputs = list(launcher.block.inputs)
        self._first_input = inputs[:1]
        self._reference = Reference(trial, block, inputs, self._arguments, others)
        self.latest: Resizable | None = None

    def __iter__(self) -> Iterator[Case]:
        found = False
        for arguments in self.argument_sets():
            calls = [call for each in self.starts(arguments) for call in self._finder.calls(each)]
            if not calls:
                continue
            found = True
            self.study(calls[0])
            yield from map(self.case, calls)
            for varied in self._with_other_arguments(calls[0]):
                self.study(varied)
                yield self.case(varied)
            if self._block.special is not False:
                yield from (self.case(call, special=True) for call in self._for_specials(calls))
        if not found:
            raise self.no_call_error("test")

    def argument_sets(self) -> Iterator[dict[str, Any]]:
        launcher, stated = self._launcher, self._block.arguments
        for name in stated:
            if name not in launcher.accepted:
                taken = sorted(launcher.accepted - launcher.derived.keys())
                hint = " It is a size: put it under `sizes`." * (name in launcher.sizes)
                raise self._block.error(
                    name,
                    f"{launcher.kernel.name} takes no argument '{name}'."
                    f"{hint or did_you_mean(name, taken)} It takes {', '.join(taken) or 'none'}.",
                )
        choices = {}
        for name in dict.fromkeys([*launcher.required, *stated]):
            shape = getattr(self._declared.get(name), "shape", ())
            if name in stated:
                values = stated[name] if np.ndim(stated[name]) > len(shape) else [stated[name]]
            elif self._is_float(name):
                values = [float_argument(self.trial.rng, shape)]
            else:
                raise self._block.error(
                    "test",
                    f"The test has no value for the integer '{name}', which callers give. Give it "
                    f"some, as in `arguments: {{{name}: [1, 2]}}`; or if it follows from the "
                    f"shapes, say how in `launch`, as in `values: {{{name}: "
                    f"{next(iter(launcher.block.outputs))}.size}}`.",
                )
            choices[name] = [tuple(each) if isinstance(each, list) else each for each in values]
        for chosen in itertools.product(*choices.values()):
            yield dict(zip(choices, chosen, strict=True))

    def starts(self, arguments: Mapping[str, Any]) -> Iterator[Call]:
        """A call for each entry of `shapes` and of `sizes`. `when` may not hold for it yet."""
        first = self._finder.first_sizes()
        for shapes in self._block.shapes:
            yield self._with_shapes(Call(first, arguments), shapes)
        for sizes in self._block.sizes or [{}] * (not self._block.shapes):
            for name in sizes.keys() - first.keys():
                known = [each for each in first if each != LAST]
                raise self._block.error(
                    "sizes",
                    f"The inputs of {self._launcher.kernel.family} name no size '{name}'."
                    f"{did_you_mean(name, known)} They name {', '.join(known) or 'none'}.",
                )
            yield Call({**first, **sizes}, arguments, tuple(sizes))

    def no_call_error(self, key: str) -> Error:
        launcher, block = self._launcher, self._block
        sizes = ", ".join(f"{name}: [64, 100]" for name in launcher.sizes)
        example = f"sizes: {{{sizes}}}" if sizes else "shapes: [[3, 64]]"
        tried = "None of the stated sizes suits" if block.sizes or block.shapes else "No sizes suit"
        return block.error(
            key,
            f"{tried} {launcher.kernel.name}. It needs `when: {spelled(launcher.block.when)}`, and "
            f"operands and a workgroup within this device's limits. Under `{key}`, give sizes that "
            f"it serves, as in `{example}`, and `arguments` if `when` reads any.",
        )

    def study(self, call: Call, draws: int = 16) -> None:
        scope = scope_of(self._launcher, self._device, call)
        self._reference.study(lambda: self._question(scope, self._arrays(scope, False)), draws)

    def case(self, call: Call, special: bool = False) -> Case:
        self.latest = self._resizable(call, special)
        arrays, answer = self.solve(call, special)
        return self.posed(call, arrays, answer, special)

    def _resizable(self, call: Call, special: bool) -> Resizable | None:
        """The named sizes and then the leading dimensions, where 0 leaves one out."""
        launcher, names = self._launcher, [name for name in call.sizes if name != LEADING]
        if any(launcher.shapes[name] is None for name in call.shapes.keys() - self._first_input):
            return None  # No size describes that shape.

        def resized(sizes: Sizes) -> Call:
            named: dict[str, Any] = dict(zip(names, sizes, strict=False))
            if LEADING in call.sizes:
                named[LEADING] = tuple(filter(None, sizes[len(names) :]))
            return replace(call, sizes=named, pinned=(), shapes={})

        return Resizable(
            (*(call.sizes[name] for name in names), *call.sizes.get(LEADING, ())),
            lambda sizes: [self.case(resized(sizes), special)],
            lambda sizes: all(sizes[: len(names)]) and self._finder.serves(resized(sizes)),
        )

    def solve(self, call: Call, special: bool = False) -> tuple[dict[str, Array], Answer]:
        """Draw the inputs of a call, and find what is right for them."""
        launcher, scope = self._launcher, scope_of(self._launcher, self._device, call)
        arrays = self._arrays(scope, special)
        answer = self._reference.answer(self._question(scope, arrays), special)
        wide = launcher.fixed.get("dtype")
        if launcher.logical and launcher.logical.is_floating_point and launcher.logical != wide:
            # The macros round every store. Operators take the wide variant for such outputs.
            for name in answer.expected.keys() - launcher.typed:
                if launcher.physical[name] == wide:
                    allow_rounding(answer, name, launcher.logical)
        return arrays, answer

    def posed(
        self, call: Call, arrays: Mapping[str, Array], answer: Answer, special: bool = False
    ) -> Case:
        scope = scope_of(self._launcher, self._device, call)
        words = [f"{name}={scope[name]}" for name in self._launcher.sizes]
        words += [f"{name} of shape {array.shape}" for name, array in arrays.items()]
        words += [f"{name}={call.arguments[name]}" for name in self._block.arguments]
        words += [f"without {name}" for name in call.absent]
        for name in call.views:
            spec = scope.specs[name]
            words.append(f"{name} a view with strides {spec.strides} and offset {spec.offset}")
        scalars = {name: scope[name] for name in self._arguments}
        run = partial(launch_by_block, self.trial, scope, arrays)
        return answer.case({**arrays, **scalars}, run, ", ".join(words + [SPECIAL] * special))

    def _with_shapes(self, call: Call, stated: Shape | Mapping[str, Shape]) -> Call:
        launcher, inputs = self._launcher, list(self._launcher.block.inputs)
        shapes = stated if isinstance(stated, Mapping) else dict.fromkeys(inputs[:1], stated)
        for name in shapes.keys() - launcher.operands.keys():
            hint = did_you_mean(name, launcher.operands)
            raise self._block.error("shapes", f"'{name}' is not an operand in `launch`.{hint}")
        try:
            specs = {k: input_spec(launcher, self._device, k, v) for k, v in shapes.items()}
            scope = Scope(launcher, self._device, specs, call.arguments)
        except ArgumentError as error:
            raise self._block.error("shapes", str(error)) from None
        sizes = {name: scope[name] for name in call.sizes if name in scope}
        if LAST in call.sizes and inputs[0] in shapes:
            shape = shapes[inputs[0]] or (1,)
            sizes = {LEADING: shape[:-1], LAST: shape[-1], **sizes}
        return replace(call.resized(sizes), pinned=tuple(sizes), shapes=shapes)

    def _with_other_arguments(self, call: Call) -> list[Call]:
        """A default such as 1.0 or false would hide an argument that the shader ignores."""
        taken = self._reference.parameters.values()
        others = {
            name: float_argument(self.trial.rng, getattr(self._declared[name], "shape", ()))
            for name in self._launcher.block.arguments
            if name in taken and name not in call.arguments and self._is_float(name)
        }
        flipped = [
            {name: not default}
            for name, default in self._launcher.block.arguments.items()
            if name in taken and name not in call.arguments and isinstance(default, bool)
        ]
        changes = filter(None, [others, *flipped])
        varied = (replace(call, arguments={**call.arguments, **each}) for each in changes)
        return list(filter(self._finder.serves, varied))

    def _for_specials(self, calls: list[Call]) -> list[Call]:
        if not self._reference.mixes:
            return calls
        return calls[:: max(len(calls) // _SPARSE_CASES, 1)]

    def _is_float(self, name: str) -> bool:
        return name in self._declared and "float" in self._declared[name].scalar

    def _arrays(self, scope: Scope, special: bool) -> dict[str, Array]:
        given = [name for name in self._launcher.block.inputs if name in scope.specs]
        return {name: self._values(scope.specs[name], special) for name in given}

    def _values(self, spec: TensorSpec, special: bool) -> Array:
        # In a sum, many NaNs would hide all else, and extremes overflow in one order only.
        # Arithmetic on the extremes of an int64 that is held as int32 overflows, unreported.
        special &= spec.physical.itemsize >= spec.dtype.itemsize
        sparse = special and self._reference.mixes
        values = self.trial.values(spec.shape, spec.dtype, special=special and not sparse)
        if sparse and spec.dtype.is_floating_point:
            values = with_sparse_specials(self.trial.rng, values)
        return values.reshape(-1)[positions(spec)] if 0 in spec.strides else values

    def _question(self, scope: Scope, arrays: Mapping[str, Array]) -> Question:
        def value_of(name: str) -> Any:
            is_pushed = name in self._declared and name not in self._launcher.fixed
            if is_pushed and not isinstance(scope[name], str):
                return as_pushed(scope[name], self._declared[name].scalar)
            return scope[name]

        made = {name: scope.spec(name) for name in self._launcher.block.outputs}
        return Question(arrays, value_of, outputs_of(made))
