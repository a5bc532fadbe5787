"""What a reference function says is right, and how far rounding may take a kernel from that."""

import inspect
import keyword
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from shaderloom.core.dtypes import DType, bfloat16, float16, float32
from shaderloom.core.errors import did_you_mean
from shaderloom.core.specs import Shape, TensorSpec
from shaderloom.testing.block import Block
from shaderloom.testing.compare import Array, as_array, is_float
from shaderloom.testing.operands import uses_macros
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.values import round_once

_TINY = 2.0**-126
_PERTURBATIONS = 12
_PERTURBATION = 2.0**-22
_JUMP = 2.0**-10
"""A result that moves by more than this share under a perturbation is at a discontinuity."""
_ROUNDINGS = 4
_FLOOR = 2.0**-20


class Question(NamedTuple):
    """One call of the reference."""

    arrays: Mapping[str, Array]
    """An optional input that is absent is not among them."""
    value_of: Callable[[str], Any]
    """Gives any other parameter."""
    outputs: Mapping[str, tuple[Shape, DType]]


@dataclass(frozen=True)
class Answer:
    expected: dict[str, Array]
    accept: list[dict[str, Array]]
    atol: dict[str, Array]
    ulp: float | None

    def case(self, inputs: Mapping[str, Any], run: Callable[[], Any], label: str) -> Case:
        bounds: dict[str, Any] = {"ulp": self.ulp, "atol": self.atol, "accept": self.accept}
        return Case(inputs, self.expected, run=run, label=label, **bounds)


class Reference:
    """A family's reference function, with its parameters matched to the names of a launch."""

    def __init__(
        self,
        trial: Trial,
        block: Block,
        inputs: Sequence[str],
        arguments: Collection[str],
        others: Collection[str],
    ) -> None:
        self._trial, self._block, self._inputs = trial, block, inputs
        self._signature = inspect.signature(block.function).parameters
        self._positional: Sequence[str] = ()
        self.parameters = self._match(arguments, others)
        """The name in the launch of each parameter."""
        self.mixes = False
        """Whether an output element depends on several elements of one input, as in a sum."""
        self._typical: dict[str, float] = {}

    def study(self, draw: Callable[[], Question], draws: int = 16) -> None:
        """Learn from random inputs whether the function mixes elements, and its results' size."""
        rng, seen = np.random.default_rng(0), dict[str, list[Array]]()
        for _ in range(draws):
            question, other = draw(), draw().arrays
            exact = self._evaluate(question)
            for name, value in exact.items():
                seen.setdefault(name, []).append(value.reshape(-1))
            for name, array in () if self.mixes else question.arrays.items():
                half = rng.random(array.shape) < 0.5
                first, second = (
                    self._evaluate(question, {name: np.where(mask, other[name], array)})
                    for mask in (half, ~half)
                )
                self.mixes |= any(
                    np.any(_differs(first[key], value) & _differs(second[key], value))
                    for key, value in exact.items()
                )
            if min(sum(map(len, each)) for each in seen.values()) > 1024:
                break
        self._typical = {name: _typical(np.concatenate(each)) for name, each in seen.items()}

    def answer(self, question: Question, special: bool = False) -> Answer:
        kernel, exact = self._trial.kernel, self._evaluate(question)
        # A driver may or may not fuse a multiply and an add, so float32 arithmetic is right too.
        others = [self._evaluate(question, precision=float32)]
        if "shaderFloat16" in kernel.needs.features:
            others.append(self._evaluate(question, precision=float16))
        if not uses_macros(kernel):
            images = {b.name for b in kernel.interface.bindings if b.image_format == "rgba16f"}
            others.append({k: saturated(v) if k in images else v for k, v in exact.items()})
        if special:
            others += [
                self._evaluate(question, arrays, precision)
                for arrays in self._as_a_driver_may_read(question.arrays)
                for precision in (None, float32)
            ]

        def rounded(outputs: Mapping[str, Array]) -> dict[str, Array]:
            return {k: round_once(v, question.outputs[k][1]) for k, v in outputs.items()}

        expected = rounded(exact)
        atol = {k: flush_slack(v, question.outputs[k][1]) for k, v in expected.items()}
        ulp = self._block.ulp
        # No count of ULPs bounds a sum that cancels, so only an exact test does without these.
        if ulp is None or (ulp and self.mixes):
            atol = {k: atol[k] + v for k, v in self._error_bounds(question, exact).items()}
        atol = {name: each + self._block.atol for name, each in atol.items()}
        if ulp is None and self.mixes and any(each.itemsize == 2 for each in expected.values()):
            ulp = 2  # A fused kernel may round an intermediate, as separate operators would.
        return Answer(expected, list(map(rounded, others)), atol, ulp)

    def _as_a_driver_may_read(self, arrays: Mapping[str, Array]) -> list[dict[str, Array]]:
        floats = {k: _wide(v) for k, v in arrays.items() if is_float(v.dtype)}
        found = flushed_inputs(arrays)
        if self.mixes and self._block.special is None:
            # GLSL's min and max may pass over a NaN.
            for end in (-np.inf, np.inf):
                found.append({k: np.where(np.isnan(v), end, v) for k, v in floats.items()})
        return found

    def _error_bounds(self, question: Question, exact: Mapping[str, Array]) -> dict[str, Array]:
        """A few roundings of each term that goes into a result, and more for a long sum.

        Cancellation hides how large those terms are, so they are measured by perturbing the inputs.
        """
        exact = {name: _wide(each) for name, each in exact.items()}
        floats = {k: _wide(v) for k, v in question.arrays.items() if is_float(v.dtype)}
        squares = {name: np.zeros(each.shape) for name, each in exact.items()}
        jumps = {k: _JUMP * np.maximum(abs(v), max(_typical(v), 1)) for k, v in exact.items()}
        rng = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            for _ in range(_PERTURBATIONS):
                noise = {k: rng.standard_normal(v.shape) * _PERTURBATION for k, v in floats.items()}
                moved = self._evaluate(question, {k: v * (1 + noise[k]) for k, v in floats.items()})
                for name, value in exact.items():
                    change = abs(_wide(moved[name]) - value)
                    squares[name] += np.where(change <= jumps[name], change, 0) ** 2

            in_float16 = "shaderFloat16" in self._trial.kernel.needs.features
            step = _ROUNDINGS * 2.0 ** (-11 if in_float16 else -24)
            bounds = {}
            for name, value in exact.items():
                terms = abs(value) + np.sqrt(squares[name] / _PERTURBATIONS) / _PERTURBATION
                bound = step * math.sqrt(self._max_terms(question, value.size)) * terms
                # GLSL bounds the absolute error of its functions, and 1 + tanh(x) cancels.
                bound = bound + _FLOOR * self._typical.get(name, 0)
                for array in () if self.mixes else floats.values():
                    if array.shape == value.shape:
                        # A zero that comes of a zero keeps its sign.
                        bound = np.where((array == 0) & (value == 0), 0, bound)
                bounds[name] = np.nan_to_num(bound, posinf=0)
        return bounds

    def _max_terms(self, question: Question, results: int) -> int:
        """The most terms that one result may add up."""
        arrays = question.arrays.values() if self.mixes else ()
        return max([1, *(n for a in arrays for n in (*a.shape, a.size // max(results, 1)))])

    def _match(self, arguments: Collection[str], others: Collection[str]) -> dict[str, str]:
        names = {
            spelling + "_" * keyword.iskeyword(spelling): name
            for name in (*others, *arguments, *self._inputs)
            for spelling in (name.rpartition(".")[2], name.replace(".", "_"))
        }
        parameters = list(self._signature.values())
        first = parameters[: len(self._inputs)]
        if not any(names.get(each.name) in self._inputs for each in parameters) and all(
            each.name not in names and each.kind < each.KEYWORD_ONLY for each in first
        ):
            self._positional, parameters = self._inputs[: len(first)], parameters[len(first) :]
            if any(each.kind is each.VAR_POSITIONAL for each in first):
                self._positional = self._inputs
        matched: dict[str, str] = {}
        for each in parameters:
            if each.kind is each.VAR_KEYWORD:
                taken = (*matched.values(), *self._positional)
                matched |= {k: k for k in (*self._inputs, *arguments) if k not in taken}
            elif each.name in names:
                matched[each.name] = names[each.name]
            elif each.default is each.empty and each.kind is not each.VAR_POSITIONAL:
                raise self._block.error(
                    "reference",
                    f"The reference takes '{each.name}', which is no input, size or argument of "
                    f"{self._trial.kernel.family}.{did_you_mean(each.name, names)} "
                    f"Its inputs and arguments are {', '.join([*self._inputs, *arguments])}.",
                )
        return matched

    def _evaluate(
        self,
        question: Question,
        changed: Mapping[str, Array] | None = None,
        precision: DType | None = None,
    ) -> dict[str, Array]:
        """Call the function with floats of one precision, by default float64."""
        floats = precision.numpy if precision else np.dtype(np.float64)
        with np.errstate(all="ignore"):
            # These are copies, so a reference may work in place.
            arrays = {
                name: np.array(each, floats if is_float(each.dtype) else each.dtype)
                for name, each in {**question.arrays, **(changed or {})}.items()
            }
            named = {}
            for key, name in self.parameters.items():
                own = self._signature.get(key)
                if name not in self._inputs:
                    named[key] = question.value_of(name)
                elif name in arrays or not own or own.default is own.empty:
                    named[key] = arrays.get(name)
            try:
                result = self._block.function(*map(arrays.get, self._positional), **named)
            except IndexError as error:
                error.add_note("Integer inputs are random. For indices, write `cases` instead.")
                raise
        if result is None and question.outputs.keys() <= arrays.keys():
            result = {name: arrays[name] for name in question.outputs}
        return self._by_output(result, question)

    def _by_output(self, result: Any, question: Question) -> dict[str, Array]:
        names = list(question.outputs)
        if not isinstance(result, Mapping):
            several = isinstance(result, tuple) or (isinstance(result, list) and len(names) > 1)
            values = list(result) if several else [result]
            if len(values) != len(names):
                raise self._block.error(
                    "reference",
                    f"The reference returned {len(values)} of the outputs, and there are "
                    f"{len(names)}. Return {', '.join(names)}, in that order.",
                )
            result = dict(zip(names, values, strict=True))
        if result.keys() != set(names):
            raise self._block.error(
                "reference", f"The reference returned {list(result)}, and the outputs are {names}."
            )
        outputs = {}
        for name, (shape, _) in question.outputs.items():
            array = as_array(result[name])
            if result[name] is None or array.shape not in (shape, ()):
                got = "None" if result[name] is None else f"the shape {array.shape}"
                given = ", ".join(f"{k} of shape {v.shape}" for k, v in question.arrays.items())
                raise self._block.error(
                    "reference",
                    f"For {given or 'no input'}, the reference returned {got} for '{name}', "
                    f"and the launch makes it {shape}.",
                )
            outputs[name] = np.broadcast_to(array, shape)
        return outputs


def allow_rounding(answer: Answer, name: str, dtype: DType) -> None:
    """Let a wide output be rounded to a narrower dtype."""
    expected = answer.expected[name]
    info = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    step = np.maximum(float(info.eps) * abs(_wide(expected)), float(info.smallest_subnormal))
    answer.atol[name] = answer.atol[name] + np.nan_to_num(step, posinf=0)
    for each in [answer.expected, *answer.accept]:
        answer.accept.append({**each, name: round_once(each[name], dtype).astype(expected.dtype)})


def as_pushed(value: Any, scalar: str) -> Any:
    """An argument as the shader sees it."""
    with np.errstate(all="ignore"):
        array = np.asarray(value).astype(scalar)
    array = array.astype(np.float64) if is_float(array.dtype) else array
    return array if array.ndim else array.item()


def outputs_of(specs: Mapping[str, TensorSpec]) -> dict[str, tuple[Shape, DType]]:
    return {name: (spec.shape, spec.dtype) for name, spec in specs.items()}


def saturated(values: Array) -> Array:
    """Vulkan lets an image store round toward zero, and so never overflow."""
    return np.where(np.isfinite(values), np.clip(values, -65504, 65504), values)


def flushed_inputs(arrays: Mapping[str, Array]) -> list[dict[str, Array]]:
    """The floats with their smallest normals as zeros: all of them, and then each alone.

    Any fraction of the smallest normal is subnormal, and may be flushed.
    """
    floats = {k: _wide(v) for k, v in arrays.items() if is_float(v.dtype)}
    flushed = {k: np.where(abs(v) <= _TINY, np.copysign(0, v), v) for k, v in floats.items()}
    return [flushed, *({name: each} for name, each in flushed.items())]


def flush_slack(expected: Array, dtype: DType) -> Array:
    """A subnormal intermediate may be flushed, which moves a result by the smallest normal."""
    flushes = dtype in (float32, bfloat16)
    return np.asarray((expected != 0) * (_TINY if flushes else 0.0))


def _wide(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64, copy=False)


def _differs(first: Array, second: Array) -> Array:
    first, second = _wide(first), _wide(second)
    return np.asarray((first != second) & ~(np.isnan(first) & np.isnan(second)))


def _typical(values: Array) -> float:
    finite = abs(_wide(values)[np.isfinite(_wide(values))])
    return float(np.quantile(finite, 0.9)) if finite.size else 0.0
