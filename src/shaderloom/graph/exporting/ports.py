"""An exported program's inputs, outputs and states, and the checks of each input alone."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shaderloom.core import descriptions
from shaderloom.core.capabilities import Capabilities
from shaderloom.core.descriptions import FIRST_WORD, Description, Place, Row, Span
from shaderloom.core.dtypes import DTYPES, DType, bfloat16, bool_, float16, float32, int64
from shaderloom.core.sizes import Size, evaluate
from shaderloom.core.specs import MAX_ELEMENTS, dense_spec
from shaderloom.graph import memory
from shaderloom.graph.exporting.exploring import Exploration
from shaderloom.graph.exporting.formulas import Formulas
from shaderloom.graph.exporting.slots import Slots
from shaderloom.graph.ir import IR, Ref, named_leaves
from shaderloom.graph.stages import Stage, last_readers
from shaderloom.registry.describing import supported

_NUMBERS = {bool: bool_, int: int64, float: float32}


class Ports:
    """Inputs and then outputs are numbered as one list. Each tensor has a slot on either side."""

    def __init__(
        self,
        out: Description,
        ir: IR,
        profile: Capabilities,
        formulas: Formulas,
        slots: Slots,
        found: Mapping[Stage, Exploration],
    ) -> None:
        self._out, self._profile, self._formulas = out, profile, formulas
        self._reserved = reserved = dict[Any, int]()
        """The most bytes of each shape and dtype."""
        for key, nbytes in (pair for each in found.values() for pair in each.transferred.items()):
            reserved[key] = max(reserved.get(key, 0), nbytes)
        self._inputs, self._outputs = dict[Ref, Any](), list[Any]()
        self._examples = {each.name: each.example for each in ir.symbols}
        self.rows: list[list[Row]] = [[], [], []]
        named = [*((each.name, each.value) for each in ir.inputs), *named_leaves(ir.outputs)]
        for number, (name, value) in enumerate(named):
            if is_output := number >= len(ir.inputs):
                formula = 1 if isinstance(value, Ref) else formulas(value)
            else:
                formula = out.all(self._checks(number, name, value))
            ends = 0, 0
            if isinstance(value, Ref):
                nbytes = self._room(value)
                place = Place.FOR_READBACK if is_output else Place.FOR_UPLOAD
                ends = slots.add_bytes(nbytes, place), slots.add_bytes(nbytes)
                # The slot on the host or that on the device, as a call has it.
                on_device = out.argument(number, 0 if is_output else descriptions.STORAGE)
                slot = out.select(on_device, *ends[::-1])
                if is_output:
                    self._outputs.append(slot)
                else:
                    self._inputs[value] = slot
            self.rows[is_output].append(self._row(name, value, formula, ends))
        self.rows[2] = [self._row(x.name, x.ref, 1, (0, slots.held[x.ref])) for x in ir.states]
        out.extend("word", [(out.text(name),) for name in DTYPES])
        size = dense_spec((2,), int64, "buffer", profile)
        count = max(len(stage.reads) for stage in found)
        self.sizes = [slots.add(size, Place.FOR_READBACK) for _ in range(count)]
        """Where any stage leaves the sizes that are read."""
        self._carry(list(found), slots)

    def slots_of(self, stage: Stage) -> tuple[list[Any], list[Any]]:
        """Where a stage's inputs come from, and where its outputs go."""
        ends = [*self.sizes[: len(stage.reads)], *map(self._inputs.get, stage.carried)]
        return [self._inputs[ref] for ref in stage.inputs], ends if stage.reads else self._outputs

    def _carry(self, stages: Sequence[Stage], slots: Slots) -> None:
        """Place the tensors that pass between stages."""
        last = last_readers(stages)
        lives = {
            ref: memory.Lifetime(max(self._room(ref), 1), number, last[ref])
            for number, stage in enumerate(stages)
            for ref in stage.carried
        }
        if lives:
            offsets, total = memory.place(list(lives.values()))
            whole = slots.add_bytes(total)
            for (ref, life), offset in zip(lives.items(), offsets, strict=True):
                self._inputs[ref] = slots.add_window(whole, offset, life.nbytes)

    def _room(self, ref: Ref) -> int:
        return self._reserved.get((ref.shape, ref.dtype), 0)

    def _row(self, name: str, value: Any, formula: Any, slots: tuple[int, int]) -> Row:
        out, (dtype, physical), shape = self._out, self._dtypes(value), getattr(value, "shape", ())

        def tensor(sizes: Any) -> Span:
            return out.tensor(len(shape), (dtype.code, physical.code), 0, sizes)

        bounds = [_bounds(each) for each in shape]
        spans = (n for end in (0, 1) for n in tensor(each[end] for each in bounds))
        head = out.text(name), not isinstance(value, Ref), out.row(formula)
        return *head, *slots, *spans, *tensor(self._formulas(shape))

    def _dtypes(self, value: Any) -> tuple[DType, DType]:
        if isinstance(value, Ref):
            return value.dtype, self._profile.physical_dtype(value.dtype)
        example = evaluate(value, self._examples)
        dtype = next(each for kind, each in _NUMBERS.items() if isinstance(example, kind))
        return dtype, dtype

    def _checks(self, number: int, name: str, value: Any) -> Iterator[Any]:
        out, (dtype, physical), shape = self._out, self._dtypes(value), getattr(value, "shape", ())
        rank, given, held, on_device = (out.argument(number, n) for n in range(descriptions.SHAPE))
        if not isinstance(value, Ref):
            rule = f"'{name}' is a size, and takes an integer on the host."
            yield out.require(1 - on_device, rule)
        rounds = (1 - on_device) * out.equal(given, float32.code) * (dtype in (float16, bfloat16))
        problem = f"'{name}' takes {dtype}, not ", given + FIRST_WORD, "."
        yield out.require(out.equal(given, dtype.code) + rounds, *problem)
        yield supported(
            out,
            out.equal(held, physical.code),
            f"The profile {self._profile.name} holds '{name}' as {physical}, and this tensor is ",
            "held as ",
            held + FIRST_WORD,
            ". Export for this device, or `disable` the features that the profile lacks.",
        )
        problem = f"'{name}' takes {len(shape)} dimensions, not ", rank, "."
        yield out.require(out.equal(rank, len(shape)), *problem)
        sizes = [out.argument(number, descriptions.SHAPE + n) for n in range(len(shape))]
        for place, (size, own) in enumerate(zip(shape, sizes, strict=True)):
            (least, most), lead = _bounds(size), f"Dimension {place} of '{name}'"
            problem = f"{lead} is ", own, f", but {size} has the bounds {least} to {most}."
            fixed = f"{lead} must be {most}, and is ", own, "."
            yield out.require((own >= least) * (own <= most), *fixed if least == most else problem)
        if isinstance(value, Ref):
            room = self._room(value) // physical.itemsize
            count = math.prod(sizes)
            problem = f"'{name}' has ", count, f" elements, and no call takes over {room}."
            yield out.require(count <= room, *problem)


def _bounds(size: Any) -> list[int]:
    ends = (size.low, size.high) if type(size) is Size else (size, size)
    return [min(max(int(each), 0), MAX_ELEMENTS) for each in ends]
