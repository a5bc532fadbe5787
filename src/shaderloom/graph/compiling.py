"""From a recorded graph to the one that is scheduled, for a device that need not be present."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from shaderloom.core.dtypes import DTYPES
from shaderloom.core.errors import Error
from shaderloom.core.specs import dense_spec
from shaderloom.graph.calls import View
from shaderloom.graph.fusion import fuse
from shaderloom.graph.ir import IR, Options
from shaderloom.graph.passes import simplify, with_options
from shaderloom.graph.precision import apply_precision
from shaderloom.graph.schedule import Scheduler
from shaderloom.ops.planning.plan import Plan

# The likeliest bindings cover every power of two, and a family serves a wide range of sizes.
_MAX_BINDINGS = 128


def optimize(ir: IR, options: Options, plan: Plan) -> IR:
    """Run every pass. Fusion sees the final dtypes, with no dead or repeated nodes."""
    ir = with_options(simplify(apply_precision(ir, options, plan)), options)
    return with_options(simplify(fuse(ir, options, plan)), options) if options.fuse else ir


def families_used(ir: IR, options: Options, plan: Plan) -> set[str]:
    """Those whose kernels a graph runs: on this device, and with all optional dtypes or none."""
    own, families = plan.capabilities, set[str]()
    optional = {feature for dtype in DTYPES.values() for feature in dtype.features}
    # Long rows and scans take kernels that short ones do not.
    symbols = tuple(replace(s, max=s.max or max(s.example, 1 << 16)) for s in ir.symbols)
    for features in {own.features, own.features | optional, own.features - optional}:
        device = replace(own, features=features)
        other, views = replace(plan.blank(), capabilities=device), {}
        # A graph need not work on every device.
        with suppress(Error):
            optimized = replace(optimize(ir, options, other), symbols=symbols)
            held: list[tuple[Any, Any]] = [*optimized.constants.items()]
            for ref, each in held + [(state.ref, state) for state in optimized.states]:
                spec = dense_spec(ref.shape, ref.dtype, each.storage or options.storage, device)
                views[ref] = View(ref, spec, spec.nbytes)
            explored = Scheduler(optimized, other, options.storage, views).explore()
            for _, choices, _ in islice(explored, _MAX_BINDINGS):
                families.update(
                    x.kernel.family for c in choices.values() for x in c.plan.dispatches
                )
    return families
