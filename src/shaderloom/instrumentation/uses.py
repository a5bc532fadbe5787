"""How much of a load from shared memory the source really asked for.

glslang loads a whole vector for a swizzle, and both arms of a simple `?:`, `&&` or `||`. Counting
all of that as read would find races in GLSL that has none.
"""

from shaderloom.instrumentation.module import Instruction, Module
from shaderloom.instrumentation.opcodes import Op, Storage

_ARITHMETIC = range(109, 192)


class Uses:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._users: dict[int, list[Instruction]] = {}
        self._positions: dict[int, int] = {}
        for position, each in enumerate(module.code):
            has_result = len(each) > 2 and each[1] in module.types
            for word in {*each[3 if has_result else 1 :]} & self._users.keys():
                self._users[word].append(each)
            if has_result:
                self._users[each[2]], self._positions[each[2]] = [], position
        self.components = {
            each[2]: used
            for each in module.code
            if each[0] == Op.LOAD
            and module.storage(each[3]) == Storage.WORKGROUP
            and (used := self._components(each))
        }
        """By the result of a load: the components that are used, if they are not all."""

    def _components(self, load: Instruction) -> tuple[int, ...]:
        op, *operands = self._module.types[load[1]]
        used: set[int] = set()
        for each in self._users[load[2]] if op == Op.TYPE_VECTOR else ():
            if each[0] == Op.COMPOSITE_EXTRACT:
                used.add(each[4])
            elif each[0] == Op.VECTOR_SHUFFLE and each[3] == each[4]:
                used.update(component % operands[1] for component in each[5:])
            else:
                return ()
        return tuple(sorted(used)) if used and len(used) < operands[1] else ()

    def condition(self, loaded: int) -> tuple[int, bool] | None:
        """An earlier boolean, and the value that it must have for a loaded value to matter."""
        module, value = self._module, loaded
        while len(users := self._users[value]) == 1 and (each := users[0])[0] in _ARITHMETIC:
            if each[0] in (Op.SELECT, Op.LOGICAL_AND, Op.LOGICAL_OR) and each[3] != value:
                condition = each[3]
                if module.values[condition][0] == Op.COMPOSITE_CONSTRUCT:
                    # Before SPIR-V 1.4, a vector is selected by a vector of one boolean.
                    parts = module.values[condition][3:]
                    condition = parts[0] if len({*parts}) == 1 else condition
                is_earlier = self._positions.get(condition, -1) < self._positions[loaded]
                if is_earlier and module.type_of(condition) == module.boolean:
                    return condition, each[0] != Op.LOGICAL_OR and each[4] == value
            value = each[2]
        return None
