"""One default for a workgroup size and the named constant that shares its id.

`local_size_x_id = 0` declares a constant of its own, which is 1 by default whatever
`constant_id = 0` says. A dispatch that sets neither would run one invocation that sees the other
value. Editing the module puts that right for C programs too.
"""

from shaderloom.core.instructions import Instruction, assemble, parse, string_of
from shaderloom.registry.interface import Interface

_NAME, _TYPE_INT, _SPEC_CONSTANT, _SPEC_COMPOSITE = 5, 21, 50, 51
_DECORATE, _EXECUTION_MODE_ID = 71, 331
_SPEC_ID, _LOCAL_SIZE_ID, _WORKGROUP_SIZE = 1, 38, (11, 25)


def defaults_disagree(interface: Interface) -> bool:
    defaults = {constant.id: constant.default for constant in interface.constants}
    sizes = zip(interface.workgroup_size_ids, interface.workgroup_size, strict=True)
    return any(id is not None and defaults[id] != size for id, size in sizes)


def with_named_defaults(code: bytes) -> bytes:
    header, instructions = parse(code)
    named = {words[0] for op, words in instructions if op == _NAME and string_of(words[1:])}
    integers = {words[0] for op, words in instructions if op == _TYPE_INT and words[1] == 32}
    decorations = [words for op, words in instructions if op == _DECORATE]
    spec_ids = {words[0]: words[2] for words in decorations if words[1] == _SPEC_ID}
    built_in = {words[0] for words in decorations if words[1:] == _WORKGROUP_SIZE}
    sizes: set[int] = set()
    defaults: dict[int, int] = {}
    for op, words in instructions:
        if op == _SPEC_CONSTANT and words[0] in integers and words[1] in spec_ids:
            defaults[words[1]] = words[2]
        elif (op == _SPEC_COMPOSITE and words[1] in built_in) or (
            op == _EXECUTION_MODE_ID and words[1] == _LOCAL_SIZE_ID
        ):
            sizes.update(words[2:])

    agreed: dict[int, int] = {}
    for size in sizes & defaults.keys():
        sharers = [each for each in defaults if spec_ids[each] == spec_ids[size]]
        # In a stripped module, the author's constant is the one that is no size.
        chosen = min(sharers, key=lambda c: (c not in named, c in sizes, defaults[c] == 1))
        # A default such as 0 only says that the caller must give a value.
        if 0 < defaults[chosen] < 1 << 31:
            agreed |= dict.fromkeys(sharers, defaults[chosen])
    edited = (
        Instruction(op, (*words[:2], agreed[words[1]]))
        if op == _SPEC_CONSTANT and words[1] in agreed
        else Instruction(op, words)
        for op, words in instructions
    )
    return assemble(header, edited)
