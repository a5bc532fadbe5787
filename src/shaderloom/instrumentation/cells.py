"""Numbers the cells of shared memory: its scalars, or vectors that are only accessed whole."""

from shaderloom.instrumentation.module import Module
from shaderloom.instrumentation.opcodes import ACCESS_CHAINS, Op, Storage
from shaderloom.instrumentation.pointers import Pointer
from shaderloom.instrumentation.uses import Uses
from shaderloom.instrumentation.writer import Value, Writer


class Cells:
    def __init__(self, module: Module, uses: Uses) -> None:
        self._module = module
        self._by_component = self._accessed_by_component(uses)
        self.starts: dict[int, int] = {}
        """The first cell of each shared variable."""
        self.count = 0
        for key, each in module.values.items():
            if each[0] == Op.VARIABLE and each[3] == Storage.WORKGROUP:
                self.starts[key] = self.count
                self.count += self.size(key, module.pointee(key))

    def _accessed_by_component(self, uses: Uses) -> set[int]:
        module, roots, found = self._module, dict[int, int](), set()
        for each in module.code:
            if each[0] in (*ACCESS_CHAINS, Op.COPY_OBJECT):
                roots[each[2]] = roots.get(each[3], each[3])
            if each[0] == Op.LOAD and each[2] in uses.components:
                found.add(roots.get(each[3], each[3]))
            if each[0] in ACCESS_CHAINS and module.storage(each[3]) == Storage.WORKGROUP:
                composite = module.pointee(each[3])
                for index in each[4:]:
                    if module.types[composite][0] == Op.TYPE_VECTOR:
                        found.add(roots[each[2]])
                    composite = module.part(composite, index)
        return found

    def size(self, root: int, type_id: int) -> int:
        """The cells of a type, as a part of this variable."""
        op, *operands = self._module.types[type_id]
        if op == Op.TYPE_STRUCT:
            return sum(self.size(root, member) for member in operands)
        if op == Op.TYPE_ARRAY:
            return (self._module.literal(operands[1]) or 1) * self.size(root, operands[0])
        if op == Op.TYPE_MATRIX or (op == Op.TYPE_VECTOR and root in self._by_component):
            return operands[1] * self.size(root, operands[0])
        return 1

    def first(self, writer: Writer, pointer: Pointer) -> Value:
        module, root = self._module, pointer.root
        cell = writer.number(self.starts[root])
        for composite, index in pointer.steps:
            op, *operands = module.types[composite]
            if op == Op.TYPE_STRUCT:
                cell += sum(self.size(root, each) for each in operands[: module.literal(index)])
            else:
                cell += writer.as_uint(writer.existing(index)) * self.size(root, operands[0])
        return cell

    def name(self, root: int, cell: int) -> str:
        """A cell as GLSL would reach it, such as `pairs[3].sum`."""
        path = self._path(root, self._module.pointee(root), cell - self.starts[root])
        return self._module.names.get(root, "") + path

    def _path(self, root: int, type_id: int, cell: int) -> str:
        op, *operands = self._module.types[type_id]
        if op == Op.TYPE_STRUCT:
            for member, each in enumerate(operands):
                if cell < self.size(root, each):
                    name = self._module.names.get((type_id, member), f"member{member}")
                    return f".{name}{self._path(root, each, cell)}"
                cell -= self.size(root, each)
        if op != Op.TYPE_ARRAY and self.size(root, type_id) == 1:
            return ""
        index, within = divmod(cell, self.size(root, operands[0]))
        return f"[{index}]{self._path(root, operands[0], within)}"
