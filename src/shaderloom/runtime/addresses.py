"""Arguments that stay on the device: tensors given as addresses, and as workgroup counts."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shaderloom.core.errors import ArgumentError
from shaderloom.registry.bindings import reach_of, scalar_members
from shaderloom.registry.interface import Member
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.context import Context
from shaderloom.runtime.memory import Buffer, Memory, exposed_buffers
from shaderloom.runtime.tensor import Tensor
from shaderloom.runtime.tensor_checks import check_dense, check_size, check_tensor
from shaderloom.runtime.unbound import COUNTS_BYTES, Unbound


class Addresses:
    """Puts addresses in the place of tensors, for one kernel. It does not keep the kernel."""

    def __init__(self, kernel: Kernel, context: Context) -> None:
        self._context, self._name, self.reach = context, kernel.name, reach_of(kernel)
        self.members = scalar_members(kernel)
        blocks = [*kernel.interface.bindings, *(each.referent for each in self.members)]
        # It may leave the addresses that it is given in memory, for a later kernel to follow.
        self._exposes = any(each and each.writes and "uint64" in each.scalars for each in blocks)

    def resolved(
        self, members: Iterable[Member], values: Mapping[str, Any], unbound: Unbound
    ) -> dict[str, Any]:
        """Return the values with integers for addresses. Their memories join `unbound`."""
        return {**values} | {
            member.name: self._address(member, values[member.name], unbound)
            for member in members
            if member.scalar == "uint64" and member.name in values
        }

    def _address(self, member: Member, value: Any, unbound: Unbound) -> Any:
        label, referent = f"'{member.name}' of {self._name}", member.referent
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if member.shape and isinstance(value, list | tuple):
            return [self._address(member, each, unbound) for each in value]
        writes = referent.writes if referent else self.reach == "writes_any"
        reached = unbound.writes if writes else unbound.reads
        if not isinstance(value, Tensor | Memory):
            if referent and value is not None:
                reached += self._pointed_into(label, value)
            return 0 if referent and value is None else value

        memory = _own_buffer(label, value, self._context)
        if isinstance(value, Tensor):
            check_dense(label, value.spec)
            if referent:
                check_tensor(label, referent, value.spec)
        if referent:
            check_size(label, referent, memory)
        reached.append(memory)
        return memory.address if self._exposes else memory.block.address + memory.offset

    def _pointed_into(self, label: str, value: Any) -> list[Buffer]:
        """A wrong address would crash a software driver, and lose a GPU."""
        if not hasattr(value, "__index__"):
            kind = type(value).__name__
            raise ArgumentError(f"{label} takes a tensor, an address or None, not a {kind}.")
        address = operator.index(value)
        found = [
            each
            for each in exposed_buffers(self._context)
            if 0 <= address - each.block.address - each.offset <= each.nbytes
        ]
        if address and not found:
            raise ArgumentError(
                f"{label} is {address:#x}, which is in no tensor of this device whose address "
                "was taken. Pass the tensor itself, or keep it while its address is in use."
            )
        return found


def counts_in(groups: Tensor | Memory, kernel: str, context: Context) -> tuple[Buffer, int]:
    """Return the buffer that an indirect dispatch reads its counts from, and their offset."""
    label = f"groups of {kernel}"
    memory = _own_buffer(label, groups, context)
    if isinstance(groups, Memory):
        if memory.nbytes < COUNTS_BYTES:
            raise ArgumentError(f"{label} takes {COUNTS_BYTES} bytes or more, not {memory.nbytes}.")
        return memory, 0
    spec = groups.spec
    if spec.dtype not in ("uint32", "int32") or spec.size != 3:
        raise ArgumentError(
            f"{label} takes a tensor of three uint32 or int32, the counts along x, y and z, and "
            f"this is {spec.shape} of {spec.dtype}. To wait for a tensor and use its values on the "
            "host, pass its tolist()."
        )
    if not spec.is_contiguous:
        raise ArgumentError(
            f"{label} takes three counts side by side, and this is a view with strides "
            f"{spec.strides}. Copy it first."
        )
    return memory, 4 * spec.offset


def _own_buffer(label: str, value: Tensor | Memory, context: Context) -> Buffer:
    memory = value.memory if isinstance(value, Tensor) else value
    if not isinstance(memory, Buffer):
        raise ArgumentError(f"{label} takes a buffer, not a {memory.storage}.")
    if memory.context is not context:
        raise ArgumentError(f"{label} was given a tensor of another device.")
    return memory
