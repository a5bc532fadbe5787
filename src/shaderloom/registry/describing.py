"""A kernel's needs and its dispatches, as the C runtime reads them."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from shaderloom.core.capabilities import Needs
from shaderloom.core.descriptions import Description, Formula, Op, Row
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.facts import allows_subgroups, varies_subgroups
from shaderloom.core.features import PROMOTED, USES_SUBGROUPS, Version
from shaderloom.core.profiles import PACKAGED, read_profiles
from shaderloom.registry.bindings import FAULT_BINDING, FIRST_GROUP
from shaderloom.registry.interface import DESCRIPTOR_TYPES, Binding, Member
from shaderloom.registry.kernel import Kernel

Use = tuple[int, Any, Any]
"""One of a step's links, and the offset and the bytes of it that are needed."""

LACKS = "The device lacks "

_KINDS = ("float", "int", "uint", "bool")
_PUSH, _SPECIALIZATION, _FIRST_UNIFORM = range(3)
_TENSOR, _FAULT, _UNIFORMS = range(3)
# As c_runtime/sl_types.h has them.
_MAX_BINDINGS, _MAX_SETS, _MAX_CONSTANTS = 64, 8, 128
_MAX_UNIFORM_BLOCKS, _MAX_UNIFORM_BYTES = 16, 16384


def supported(out: Description, condition: Any, *message: Any) -> Any:
    return out.require(condition, *message, op=Op.UNSUPPORTED)


def needs_met(out: Description, needs: Needs) -> Iterator[Any]:
    """For each need: 1, or else a failure that names it."""

    def has_vulkan(version: Version) -> Any:
        return out.device("version") >= 100 * version[0] + version[1]

    yield supported(out, has_vulkan(needs.vulkan), LACKS, "Vulkan {}.{}.".format(*needs.vulkan))
    for name in needs.features:
        yield supported(out, out.device(name), LACKS, name, ".")
    for name in needs.extensions:
        is_core = name in PROMOTED and has_vulkan(PROMOTED[name])
        yield supported(out, out.select(is_core, 1, out.device(name)), LACKS, name, ".")
    if size := needs.subgroup_size:
        yield supported(out, allows_subgroups(out, size), LACKS, f"subgroups of {size}.")
    widths = {f"maxComputeWorkGroupSize[{n}]": each for n, each in enumerate(needs.workgroup_size)}
    yield from limits_met(out, needs.limits | widths)


def limits_met(out: Description, limits: Mapping[str, int]) -> Iterator[Any]:
    for name, amount in limits.items():
        if amount > _minimums().get(name, 0):
            own = out.device(name)
            yield supported(out, own >= amount, LACKS, f"{name} of {amount} (it has ", own, ").")


@functools.cache
def _minimums() -> dict[str, Any]:
    """The limits that every device has."""
    limits = dict(read_profiles(PACKAGED / "vulkan-1.1.json")[0].limits)
    triples = {name: each for name, each in limits.items() if isinstance(each, tuple)}
    return limits | {f"{name}[{n}]": each[n] for name, each in triples.items() for n in range(3)}


def describe_dispatch(
    out: Description,
    kernel: Kernel,
    *,
    module: int,
    subgroup_size: int | None,
    groups: Sequence[Any],
    workgroup: Sequence[Any],
    values: Mapping[str, Any],
    uses: Mapping[str, Use],
    checks: Iterable[Any],
) -> Row:
    """`values` has every member, and the specialization constants to set. `uses` is by binding.

    Each of `checks` is 1, or a failure that refuses any grid but an empty one.
    """
    interface, first_group = kernel.interface, 0
    bindings = sorted(interface.bindings, key=lambda each: (each.set, each.binding))
    _require_small(kernel)
    members = []
    for member in interface.push_constants:
        if (member.name, member.scalar, member.shape) == (FIRST_GROUP, "uint32", ()):
            first_group = member.offset + 1
        else:
            members.append((_PUSH, member))
    for each in interface.constants:
        if each.name in values:
            members.append((_SPECIALIZATION, Member(each.name, each.scalar, each.id)))
    for number, binding in enumerate(bindings, _FIRST_UNIFORM):
        if binding.kind == "uniform_buffer" and binding.name not in uses:
            members += [(number, member) for member in binding.members]

    fields, numbers = [], []
    for block, member in members:
        if (kind := member.scalar.rstrip("0123456789")) not in _KINDS:
            raise UnsupportedError(
                f"'{member.name}' of {kernel.name} is a {member.scalar}, which the C runtime "
                "cannot set."
            )
        scalar = _KINDS.index(kind), int(member.scalar.removeprefix(kind) or 32) // 8
        for offset, value in _leaves(kernel, member, values):
            fields.append((out.text(member.name), block, offset, *scalar))
            numbers.append(value)
    row = out.add(
        "kernel",
        out.text(kernel.name),
        module,
        interface.push_bytes + -interface.push_bytes % 4,
        first_group,
        *out.extend("binding", [_binding(each, each.name in uses) for each in bindings]),
        *out.extend("field", fields),
    )
    uses_subgroups = subgroup_size or not USES_SUBGROUPS.isdisjoint(kernel.needs.features)
    subgroups = _subgroups(out, subgroup_size, workgroup) if uses_subgroups else (0, 0)
    grid = _checked_grid(out, groups, bool(first_group), out.all(checks))
    return (
        row,
        *map(out.row, (*grid, *subgroups, 1 - out.device("needs_folding"))),
        *out.items(numbers),
        *out.extend("use", [_use(out, x, *uses.get(x.name, (0, 0, 0))) for x in bindings]),
    )


def size_suits(out: Description, kernel: Kernel, binding: Binding, nbytes: Any) -> Any:
    """1, or else the failure of `check_size`."""
    label, checks = f"'{binding.name}' of {kernel.name}", []
    if least := binding.size:
        problem = f"{label} takes {least} bytes or more, not ", nbytes, "."
        checks.append(out.require(nbytes >= least, *problem))
    if binding.measured and binding.stride == 1:
        empty = f"{label} is empty, and Vulkan would give it a length() of 1."
        checks.append(supported(out, nbytes > 0, empty))
    return out.all(checks)


def workgroup_fits(out: Description, size: Sequence[Any]) -> Any:
    """1 or 0."""
    fits = [x <= out.device(f"maxComputeWorkGroupSize[{n}]") for n, x in enumerate(size)]
    fits += math.prod(size) > 0, math.prod(size) <= out.device("maxComputeWorkGroupInvocations")
    return out.all(fits)


def _require_small(kernel: Kernel) -> None:
    bindings = kernel.interface.bindings
    blocks = [each.size for each in bindings if each.kind == "uniform_buffer"]
    for what, count, most in (
        ("bindings", len(bindings), _MAX_BINDINGS),
        ("descriptor sets", kernel.needs.descriptor_sets, _MAX_SETS),
        ("specialization constants", len(kernel.interface.constants), _MAX_CONSTANTS),
        ("uniform blocks", len(blocks), _MAX_UNIFORM_BLOCKS),
        ("bytes in a uniform block", max(blocks, default=0), _MAX_UNIFORM_BYTES),
    ):
        if count > most:
            raise UnsupportedError(
                f"{kernel.name} has {count} {what}, and the C runtime takes up to {most}."
            )


def _within(out: Description, amount: Any, limit: str) -> Any:
    if type(amount) is not Formula and amount <= _minimums()[limit]:
        return 1
    return out.device(limit) >= amount


def _checked_grid(
    out: Description, groups: Sequence[Any], splits: bool, check: Any
) -> tuple[Any, ...]:
    fit = [_within(out, x, f"maxComputeWorkGroupCount[{n}]") for n, x in enumerate(groups)]
    fits = supported(
        out,
        out.all([groups[0] < 2**32 if splits else fit[0], *fit[1:]]),
        "A kernel has more workgroups than the device's maxComputeWorkGroupCount. A dispatch is "
        f"split along x if the kernel has the push constant `uint {FIRST_GROUP}`.",
    )
    return out.select(out.all(groups), groups[0] * out.all([check, fits]), 0), *groups[1:]


def _subgroups(out: Description, required: int | None, workgroup: Sequence[Any]) -> tuple[Any, Any]:
    """The size to pin, or 0; and whether they are to be full. `Pipelines` chooses alike."""
    size, varies = required or out.device("subgroup_size"), varies_subgroups(out)
    too_many = varies * (size * out.device("maxComputeWorkgroupSubgroups") < math.prod(workgroup))
    pins = 1 - too_many
    if required:
        pins = supported(out, pins, f"A workgroup has too many subgroups of {required}.")
    is_full = out.device("computeFullSubgroups") * out.equal(workgroup[0] % size, 0)
    return pins * varies * size, pins * is_full


def _binding(binding: Binding, is_tensor: bool) -> Row:
    is_fault = FAULT_BINDING in (binding.name, *binding.aliases)
    role = _FAULT if is_fault else _TENSOR if is_tensor else _UNIFORMS
    kind = DESCRIPTOR_TYPES[binding.kind]
    return binding.set, binding.binding, kind, role, binding.writes, binding.size


def _use(out: Description, binding: Binding, link: int, offset: Any, nbytes: Any) -> Row:
    """Memory is cut to size only for a shader that measures it, so most sizes share their sets."""
    limit, extent = "maxStorageBufferRange", 0
    if binding.kind == "storage_buffer":
        beyond = f" bytes is beyond the device's {limit} of "
        problem = "A tensor of ", nbytes, beyond, out.device(limit), "."
        offset = out.select(supported(out, _within(out, nbytes, limit), *problem), offset, -1)
    if binding.measured:
        extent = out.apply(Op.MAX, nbytes + (binding.size - nbytes) % binding.stride, 1)
    return link, out.row(offset), out.row(extent)


def _leaves(kernel: Kernel, member: Member, values: Mapping[str, Any]) -> Iterator[tuple[int, Any]]:
    """The offset and the value of each scalar."""
    if member.name not in values:
        raise ArgumentError(f"{kernel.name} is missing '{member.name}'.")
    for index in itertools.product(*map(range, member.shape)):
        leaf = values[member.name]
        for place, length in zip(index, member.shape, strict=True):
            if not isinstance(leaf, tuple | list) or len(leaf) != length:
                count = " by ".join(map(str, member.shape))
                raise ArgumentError(f"'{member.name}' of {kernel.name} takes {count} values.")
            leaf = leaf[place]
        if member.scalar == "uint64" and isinstance(leaf, int) and leaf >> 63 == 1:
            leaf -= 1 << 64
        yield member.offset + sum(map(operator.mul, index, member.strides)), leaf
