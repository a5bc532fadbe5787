"""`Program.export`: the dispatches of every size, their SPIR-V and the weights, for C."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import ArgumentError, Error, UnsupportedError
from shaderloom.core.profiles import Profile, devices_of
from shaderloom.core.specs import MAX_ELEMENTS
from shaderloom.graph.exporting.container import Blobs
from shaderloom.graph.exporting.describing import Described, describe_choice
from shaderloom.graph.ir import IR, Options, symbol_names
from shaderloom.ops.planning.plan import Plan


def export(
    path: str | PathLike[str],
    ir: IR,
    options: Options,
    plan: Plan,
    target: Profile | Iterable[Profile] | None,
) -> None:
    """`plan` is for the program's own device. No other profile needs a device."""
    if callbacks := sorted({node.op for node in ir.nodes if node.callback}):
        raise UnsupportedError(
            "A program that calls the host cannot be exported, and this calls "
            f"{', '.join(callbacks)}."
        )
    if unbounded := _unbounded(ir):
        raise UnsupportedError(
            "An exported program needs a bound on every size, and there is none on "
            f"{', '.join(unbounded)}. Give one, as in Dim(name, max=512) or symbol(name, max=512)."
            + " For a size from item(), write torch._check(n <= 512)."
            * bool(ir.reads)
        )
    ir = replace(
        ir, symbols=tuple(replace(x, max=MAX_ELEMENTS) if x.max is None else x for x in ir.symbols)
    )
    blobs, programs = Blobs(), []
    for profile in [plan.capabilities] if target is None else _profiles(target):
        blank = replace(plan.blank(), capabilities=profile)
        try:
            programs.append(Described(ir, options, blank, blobs))
        except Error as error:
            lead = f"The program cannot be exported for {profile.name}."
            raise type(error)(f"{lead} {error}") from None
    blobs.write(path, describe_choice(programs))


def _unbounded(ir: IR) -> list[str]:
    """A size that is read needs no bound unless memory grows with it, as it does not in x[:n]."""
    sizes = [size for ref in ir.producers() for size in ref.shape]
    growing = symbol_names([x for x in sizes if getattr(x, "high", x) > MAX_ELEMENTS])
    names = (each.name for each in ir.symbols if each.max is None)
    return [f"'{name}'" for name in names if name in growing or name not in ir.reads]


def _profiles(target: Profile | Iterable[Profile]) -> list[Capabilities]:
    listed = target if isinstance(target, Iterable) and not isinstance(target, str) else [target]
    # An open device stands for its capabilities.
    found = [x for each in listed for x in devices_of(getattr(each, "capabilities", each))]
    if not found:
        raise ArgumentError("target lists no profile. Leave it out to export for this device.")
    return list(dict.fromkeys(found))
