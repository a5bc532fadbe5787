"""Buffer and uniform blocks, and the blocks that a shader reaches by their addresses."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from shaderloom.build.reflection.layout import end_of, flattened, members_of
from shaderloom.build.reflection.spirv import Decoration, Op, Spirv, Storage
from shaderloom.registry.interface import Binding, Member, Reach

_PHYSICAL_ADDRESSES = 5347


def storage_block(module: Spirv, block: int, name: str, variable: int = 0) -> Binding:
    """One declaration of a storage buffer, in no set yet."""
    members = members_of(module, block, "member")
    values, last = flattened(members), members[-1]
    is_unsized = last.shape[:1] == (0,)
    is_plain = len(members) == 1 and not last.fields
    return Binding(
        name,
        set=0,
        binding=0,
        kind="storage_buffer",
        reads=_allows(module, block, Decoration.NON_READABLE, variable),
        writes=_allows(module, block, Decoration.NON_WRITABLE, variable),
        scalars=tuple(dict.fromkeys(value.scalar for value in values)),
        stride=last.strides[0] if is_unsized else 0,
        size=last.offset if is_unsized else end_of(values),
        layouts=() if is_plain else (members,),
    )


def uniform_block(module: Spirv, block: int, name: str) -> Binding:
    values, layouts = values_of(module, block, "member"), (members_of(module, block, "member"),)
    size = end_of(values)
    return Binding(
        name, 0, 0, "uniform_buffer", True, False, size=size, members=values, layouts=layouts
    )


def values_of(module: Spirv, block: int, unnamed: str) -> tuple[Member, ...]:
    """The values that a caller gives for a block, each reference with what it refers to."""

    def referent(pointer: int) -> Binding | None:
        if (target := _target(module, pointer)) is None:
            return None
        found = storage_block(module, target, module.name(target))
        # A cast can take `readonly` off any reference.
        return replace(found, writes=found.writes or _writable(module, _casts(module)))

    return flattened(members_of(module, block, unnamed, referent))


def reach_of(module: Spirv) -> Reach | None:
    if _PHYSICAL_ADDRESSES not in module.capabilities:
        return None
    # The references that the runtime does not see: all but those among the push constants.
    unseen, pending = _casts(module), list[int]()
    for _, type_id, storage in module.variables:
        if storage in (Storage.PUSH_CONSTANT, Storage.UNIFORM, Storage.STORAGE_BUFFER):
            pending += (held := [*_pointers_in(module, type_id)])
            unseen.update(() if storage == Storage.PUSH_CONSTANT else held)
            # Other languages' pointers do not say whether they write.
            unseen.update(each for each in held if _target(module, each) is None)
    pending += unseen
    followed = set[int]()
    while pending:
        if (pointer := pending.pop()) not in followed:
            followed.add(pointer)
            pending += (held := [*_pointers_in(module, module.types[pointer][1][1])])
            unseen.update(held)
    if not unseen:
        return "arguments"
    return "writes_any" if _writable(module, unseen) else "reads_any"


def _allows(module: Spirv, block: int, ban: int, variable: int = 0) -> bool:
    indices = range(len(module.types[block][1]))
    return ban not in module.decorated(variable) and any(
        ban not in module.decorated((block, index)) for index in indices
    )


def _target(module: Spirv, pointer: int) -> int | None:
    """The block that a `buffer_reference` refers to."""
    target = module.types[pointer][1][1]
    return target if Decoration.BLOCK in module.decorated(target) else None


def _writable(module: Spirv, pointers: Iterable[int]) -> bool:
    targets = (_target(module, each) for each in pointers)
    return any(each is None or _allows(module, each, Decoration.NON_WRITABLE) for each in targets)


def _casts(module: Spirv) -> set[int]:
    """The references that the shader makes from integers, or from references of other types."""
    made = set(module.result_types((Op.CONVERT_U_TO_PTR, Op.BITCAST)))
    return {each for each in made if module.types[each][0] == Op.TYPE_POINTER}


def _pointers_in(module: Spirv, type_id: int) -> Iterator[int]:
    """The pointer types that a value holds. They are not followed."""
    pending, seen = [type_id], set[int]()
    while pending:
        if (type_id := pending.pop()) in seen:
            continue
        seen.add(type_id)
        op, operands = module.types[type_id]
        if op == Op.TYPE_POINTER:
            yield type_id
        elif op in (Op.TYPE_STRUCT, Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
            pending += operands if op == Op.TYPE_STRUCT else operands[:1]
