"""Cases of a `unary` or `binary` row that gives a reference function of its own."""

import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from shaderloom.core.dtypes import find_dtype
from shaderloom.core.errors import did_you_mean
from shaderloom.core.specs import Shape
from shaderloom.ops.families import rows
from shaderloom.testing.answers import Question, Reference, as_pushed
from shaderloom.testing.block import Block
from shaderloom.testing.derived import SPECIAL
from shaderloom.testing.shrinking import Resizable, Sizes
from shaderloom.testing.standard.harness import Harness
from shaderloom.testing.trial import Case, Trial

_TILE = 512

Shapes = Mapping[str, Shape]


class RowCases:
    """A row is run by its operator, which works out the template's strided arguments."""

    def __init__(self, trial: Trial, block: Block) -> None:
        self._trial, self._block, kernel = trial, block, trial.kernel
        self._operands, defaults = kernel.parameters["operands"], kernel.parameters["scalars"]
        self._fixed = {**kernel.parameters, **kernel.axes, **kernel.constants}
        self._reference = Reference(trial, block, self._operands, defaults, self._fixed)
        self.latest: Resizable | None = None

    def __iter__(self) -> Iterator[Case]:
        trial, block, operands = self._trial, self._block, self._operands
        for scalars in _scalar_sets(trial, block, self._reference):
            flat = dict.fromkeys(operands, (_TILE,))
            self._reference.study(partial(self._question, scalars, False, flat))
            specials = (False, True) if block.special is not False else (False,)
            for special, shapes in itertools.product(specials, _shapes(trial, block, operands)):
                self.latest = self._resizable(scalars, special, shapes)
                yield self._case(scalars, special, shapes)

    def _resizable(self, scalars: Mapping[str, Any], special: bool, shapes: Shapes) -> Resizable:
        """The sizes of the result, which cap those of each operand."""

        def cases(sizes: Sizes) -> list[Case]:
            cut = {k: tuple(map(min, v, sizes[len(sizes) - len(v) :])) for k, v in shapes.items()}
            return [self._case(scalars, special, cut)]

        return Resizable(np.broadcast_shapes(*shapes.values()), cases)

    def _question(self, scalars: Mapping[str, Any], special: bool, shapes: Shapes) -> Question:
        trial, operands = self._trial, self._operands
        arrays = {name: trial.values(shapes[name], special=special) for name in operands}
        known = {**self._fixed, **{name: _as_seen(trial, each) for name, each in scalars.items()}}
        shape = np.broadcast_shapes(*(shapes[name] for name in operands))
        dtype = find_dtype(trial.kernel.parameters["result_dtype"]) or trial.dtype
        return Question(arrays, known.__getitem__, {"out": (shape, dtype)})

    def _case(self, scalars: Mapping[str, Any], special: bool, shapes: Shapes) -> Case:
        kernel, asked = self._trial.kernel, self._question(scalars, special, shapes)
        operator = partial(getattr(rows, kernel.family), kernel.axes["op"], **scalars)
        run = Harness(self._trial).runner(operator, *asked.arrays.values())
        label = [f"{name} of shape {shapes[name]}" for name in self._operands] + [SPECIAL] * special
        return self._reference.answer(asked, special).case(
            {**asked.arrays, **scalars}, partial(_named, run), ", ".join(label)
        )


def _named(run: Any) -> dict[str, Any]:
    return {"out": run()}


def _as_seen(trial: Trial, scalar: Any) -> Any:
    """A scalar is float32, or is rounded to the dtype of the tensors."""
    is_wide = trial.kernel.parameters.get("scalar_type") == "float32"
    if is_wide and trial.dtype.is_floating_point:
        return as_pushed(scalar, "float32")
    return np.asarray(scalar).astype(trial.dtype.numpy).item()


def _scalar_sets(trial: Trial, block: Block, reference: Reference) -> list[dict[str, Any]]:
    defaults = trial.kernel.parameters["scalars"]
    for name in block.arguments.keys() - defaults.keys():
        raise block.error(
            name,
            f"The row has no scalar '{name}'.{did_you_mean(name, defaults)} "
            f"It has {', '.join(defaults) or 'none'}.",
        )
    choices = {k: v if isinstance(v, list) else [v] for k, v in block.arguments.items()}
    combinations = itertools.product(*choices.values())
    sets = [{**defaults, **dict(zip(choices, each, strict=True))} for each in combinations]
    # A default such as 1.0 would hide a scalar that the expression ignores.
    others = (defaults.keys() - choices.keys()) & set(reference.parameters.values())
    if others and trial.dtype.is_floating_point:
        sets.append({**sets[0], **{name: 1.5 * defaults[name] or 0.5 for name in others}})
    return sets


def _shapes(trial: Trial, block: Block, operands: list[str]) -> list[Shapes]:
    if block.sizes:
        raise block.error("sizes", "An elementwise row names no sizes. Give `shapes` instead.")
    flat = [(size,) for size in (*trial.sizes(_TILE), _TILE + 4, 8 * _TILE)]
    broadcast = dict(zip(operands, [(3, 1, 7), (5, 1)], strict=False))
    found = []
    for each in block.shapes or (*flat, broadcast):
        shapes = each if isinstance(each, Mapping) else dict.fromkeys(operands, each)
        for name in set(operands) - shapes.keys():
            raise block.error("shapes", f"{dict(shapes)} has no shape for '{name}'.")
        found.append(shapes)
    return found
