"""Checks of indices into buffers, arrays, vectors and images.

A bad index is replaced by 0, so that the kernel harms no memory but its own operands.
"""

from collections.abc import Sequence
from functools import cache, partial

from shaderloom.core.constant_operations import wrapped
from shaderloom.instrumentation.findings import NewSite, Notes
from shaderloom.instrumentation.matrices import Footprint
from shaderloom.instrumentation.module import Instruction, Module
from shaderloom.instrumentation.opcodes import Capability, Op, Storage
from shaderloom.instrumentation.pointers import READS, UPDATES, WRITES, Pointer, Pointers, Step
from shaderloom.instrumentation.writer import Value, Writer, define

_LOD, _CONST_OFFSET, _OFFSET = 0x2, 0x8, 0x10
_SAMPLED = 1


class Bounds:
    """Each method writes its checks, and returns the instruction to put after them."""

    def __init__(self, module: Module, pointers: Pointers, notes: Notes) -> None:
        self._module, self._pointers, self._notes = module, pointers, notes
        self._comparison = cache(self._define_comparison)

    def _define_comparison(self, dimensions: int) -> int:
        def body(writer: Writer, site: Value, *values: Value) -> Value:
            valid = values[0] < values[dimensions]
            for index, bound in zip(values[1:dimensions], values[dimensions + 1 :], strict=True):
                valid &= index < bound
            self._notes.note(writer, ~valid, site, *values)
            return valid

        module = self._module
        return define(module, body, [module.uint] * (1 + 2 * dimensions), module.boolean)

    def access_chain(self, writer: Writer, new_site: NewSite, each: Instruction) -> Instruction:
        module, (result, base, *indices) = self._module, each[2:]
        root, steps, valid = self._pointers[base]
        composite, verb = module.pointee(base), self._pointers.verb(result)
        for index in indices:
            reached = Pointer(root, steps)
            if length := self._length(writer, reached, composite, index):
                site = new_site(partial(self._describe_index, verb, reached, index))
                index, fits = self._checked(writer, site, index, length)
                valid = (fits & writer.existing(valid) if valid else fits).id
            steps += (Step(composite, index),)
            composite = module.part(composite, index)
        self._pointers.known[result] = Pointer(root, steps, valid)
        return [*each[:4], *(step.subscript for step in steps[len(steps) - len(indices) :])]

    def component(self, writer: Writer, new_site: NewSite, each: Instruction) -> Instruction:
        vector, index = each[3], each[-1]
        verb = READS if each[0] == Op.VECTOR_EXTRACT_DYNAMIC else WRITES
        site = new_site(partial(self._describe_index, verb, self._pointers.origin(vector), index))
        length = writer.number(self._module.types[self._module.type_of(vector)][2])
        return [*each[:-1], self._checked(writer, site, index, length)[0]]

    def matrix(
        self, writer: Writer, new_site: NewSite, each: Instruction, footprint: Footprint
    ) -> tuple[Instruction, Value]:
        """Check the last element of a cooperative load or store; its access chain has the first.

        Also returns whether all of it is within bounds.
        """
        module, (root, steps, valid) = self._module, footprint.pointer
        array, (composite, first) = Pointer(root, steps[:-1]), steps[-1]
        fits = writer.existing(valid) if valid else writer.true
        if not (length := self._length(writer, array, composite)):
            return each, fits
        verb = f"{footprint.verb} a cooperative matrix in"
        site = new_site(partial(self._describe_index, verb, array, first))
        reach = footprint.stride * (footprint.lines - 1) + (footprint.width - 1)
        last = writer.as_uint(writer.existing(first)) + reach
        fits &= writer.call(self._comparison(1), site, last, length)
        safe = [*(step.subscript for step in steps[:-1]), self._or_zero(writer, fits, first)]
        changed, at = list(each), footprint.pointer_word
        changed[at] = writer.value(Op.ACCESS_CHAIN, module.type_of(each[at]), root, *safe).id
        changed[footprint.stride_word] = self._or_zero(writer, fits, each[footprint.stride_word])
        return changed, fits

    def image(self, writer: Writer, new_site: NewSite, each: Instruction) -> Instruction:
        """The coordinate stays as it is, since Vulkan ignores a store outside an image."""
        module, op = self._module, each[0]
        image, coordinate, *rest = each[1:] if op == Op.IMAGE_WRITE else each[3:]
        origin = self._pointers.origin(image)
        if op == Op.IMAGE_TEXEL_POINTER:
            image = writer.load(image).id
        _, _, dim, _, _, _, usage, *_ = module.types[module.type_of(image)]
        dimensions = dim + 1
        at = [*map(writer.as_uint, writer.components(writer.existing(coordinate)))][:dimensions]
        if op == Op.IMAGE_FETCH and rest and rest[0] & (_CONST_OFFSET | _OFFSET):
            offsets = writer.components(writer.existing(rest[1 + bool(rest[0] & _LOD)]))
            at = [place + writer.as_uint(by) for place, by in zip(at, offsets, strict=True)]

        module.require(Capability.IMAGE_QUERY)
        vector = module.type(Op.TYPE_VECTOR, module.uint, dimensions)
        if usage == _SAMPLED:
            size = writer.value(Op.IMAGE_QUERY_SIZE_LOD, vector, image, module.number(0))
        else:
            size = writer.value(Op.IMAGE_QUERY_SIZE, vector, image)
        verb = {Op.IMAGE_WRITE: WRITES, Op.IMAGE_TEXEL_POINTER: UPDATES}.get(Op(op), READS)
        if op == Op.IMAGE_FETCH and rest and rest[0] & _LOD and module.literal(rest[1]) != 0:
            site = new_site(partial(self._describe_level, origin))
            writer.call(self._comparison(1), site, writer.as_uint(writer.existing(rest[1])), 1)
        site = new_site(partial(self._describe_texel, verb, origin, dimensions))
        writer.call(self._comparison(dimensions), site, *at, *writer.components(size))
        return each

    def _length(
        self, writer: Writer, pointer: Pointer, composite: int, index: int | None = None
    ) -> Value | None:
        """None where there is nothing to check, or no way to."""
        module = self._module
        op, *operands = module.types[composite]
        if op == Op.TYPE_STRUCT:
            return None
        if op == Op.TYPE_RUNTIME_ARRAY:
            if module.storage(pointer.root) == Storage.PHYSICAL_STORAGE_BUFFER:
                return None  # The address is checked instead.
            member = module.literal(pointer.steps[0].subscript) or 0
            return writer.value(Op.ARRAY_LENGTH, module.uint, pointer.root, member)
        if op == Op.TYPE_COOPERATIVE_MATRIX:
            return writer.value(Op.COOPERATIVE_MATRIX_LENGTH, module.uint, composite)
        if op not in (Op.TYPE_ARRAY, Op.TYPE_VECTOR, Op.TYPE_MATRIX):
            return None
        length = module.literal(operands[1]) if op == Op.TYPE_ARRAY else operands[1]
        if length is None:
            return writer.as_uint(writer.existing(operands[1]))
        fixed = None if index is None else module.literal(index)
        return None if fixed is not None and fixed < length else writer.number(length)

    def _checked(self, writer: Writer, site: Value, index: int, length: Value) -> tuple[int, Value]:
        given = writer.as_uint(writer.existing(index))
        fits = writer.call(self._comparison(1), site, given, length)
        return self._or_zero(writer, fits, index), fits

    def _or_zero(self, writer: Writer, fits: Value, integer: int) -> int:
        zero = self._module.constant(Op.CONSTANT_NULL, self._module.type_of(integer))
        return fits.select(writer.existing(integer), writer.existing(zero)).id

    def _describe_index(self, verb: str, array: Pointer, index: int, words: Sequence[int]) -> str:
        given, length = words[:2]
        shown = str(_signed(given))
        if given >> 31 and not self._module.types[self._module.type_of(index)][2]:
            shown = f"{given} ({shown} as an int)"
        name = self._pointers.name(array)
        return f"{verb} {name} out of bounds: the index is {shown}, and the length is {length}"

    def _describe_level(self, image: Pointer, words: Sequence[int]) -> str:
        name = self._pointers.name(image)
        return f"reads {name} out of bounds: the level is {_signed(words[0])}, and it has only 0"

    def _describe_texel(self, verb: str, image: Pointer, count: int, words: Sequence[int]) -> str:
        texel, extent = tuple(map(_signed, words[:count])), tuple(words[count : 2 * count])
        name = self._pointers.name(image)
        return f"{verb} {name} out of bounds: the texel is {texel}, and the extent is {extent}"


def _signed(word: int) -> int:
    return wrapped(word, "int32")
