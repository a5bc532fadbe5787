"""What a program says of itself: its memory, its nodes, and its kernels' times."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple

from shaderloom.core.files import saving
from shaderloom.core.sizes import Evaluator
from shaderloom.core.tables import aligned
from shaderloom.graph.arena import Placement
from shaderloom.graph.calls import Call
from shaderloom.graph.ir import IR, Node, Ref
from shaderloom.graph.replay import Replay
from shaderloom.graph.schedule import Choices, Schedule
from shaderloom.ops.planning.arguments import leaves


class MemoryUse(NamedTuple):
    """Bytes on the device. Each tensor between operators counts in steps of 256."""

    peak_bytes: int
    """What the planner placed those tensors in."""
    live_bytes: int
    """The largest set of them that is in use at once."""
    reserved_bytes: int
    """What is allocated for them, to serve every size within the bounds."""
    constant_bytes: int
    state_bytes: int


class TimedLaunch(NamedTuple):
    variant: str
    node: str
    start: float
    seconds: float


@dataclass(frozen=True, repr=False)
class Profile:
    """Each launch of one run, timed alone by the device's clock. It prints as a table."""

    device: str
    launches: tuple[TimedLaunch, ...]

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.launches)

    def table(self) -> str:
        """The time of each variant, longest first."""
        counts = Counter(each.variant for each in self.launches)
        totals = dict.fromkeys(counts, 0.0)
        for each in self.launches:
            totals[each.variant] += each.seconds
        rows = [(name, counts[name], totals[name]) for name in counts]
        rows = [*sorted(rows, key=lambda row: -row[2]), ("total", counts.total(), self.seconds)]
        whole = self.seconds or 1
        return _table(
            ("variant", "launches", "microseconds", "share"),
            [(name, str(n), f"{time * 1e6:.1f}", f"{time / whole:.1%}") for name, n, time in rows],
        )

    def chrome_trace(self, path: str | PathLike[str] | None = None) -> dict[str, Any]:
        """The run in Chrome's trace format, which Perfetto opens. `path` gets it as JSON."""
        events = [
            {"name": variant, "cat": "kernel", "ph": "X", "pid": 0, "tid": 0}
            | {"ts": start * 1e6, "dur": seconds * 1e6, "args": {"node": node}}
            for variant, node, start, seconds in self.launches
        ]
        trace = {"traceEvents": events, "otherData": {"device": self.device}}
        if path is not None:
            with saving(path) as file:
                file.write(json.dumps(trace).encode())
        return trace

    __repr__ = table


def timed_launches(replays: Collection[Replay]) -> tuple[TimedLaunch, ...]:
    launches: list[TimedLaunch] = []
    nodes = (node for each in replays for node in each.launchers)
    for recording in (recording for each in replays for recording in each.recordings):
        earlier = launches[-1].start + launches[-1].seconds if launches else 0.0
        for kernel, start, seconds in recording.profile():
            launches.append(TimedLaunch(kernel.name, _title(next(nodes)), earlier + start, seconds))
    return tuple(launches)


def _title(node: Node | None) -> str:
    if node is None:
        return "results"
    return f"{node.op} [{node.label}]" if node.label else node.op


def explain(
    ir: IR,
    schedule: Schedule,
    choices: Choices,
    sizes: Evaluator,
    placement: Placement,
    use: MemoryUse,
) -> str:
    variants: dict[Node | None, list[str]] = {}
    for action, _, node in schedule.steps:
        for each in choices[action].plan.dispatches if isinstance(action, Call) else ():
            if all(leaves(sizes(each.groups))):
                variants.setdefault(node, []).append(each.kernel.name)
    names = {each.value: each.name for each in ir.inputs} | {s.ref: s.name for s in ir.states}
    states = {state.ref for state in ir.states}

    def name(ref: Ref) -> str:
        if ref not in names:
            names[ref] = (ref in ir.constants and ir.constants[ref].name) or f"%{len(names)}"
        return names[ref]

    def row(ref: Ref, what: str, work: str) -> tuple[str, ...]:
        view = schedule.views[ref]
        spec = view.spec.at(sizes)
        held = f" as {spec.physical}" if spec.physical is not spec.dtype else ""
        if isinstance(view.slot, Ref):
            where = f"state {name(view.slot)}" if view.slot in states else "constant"
        else:
            place = placement.places[view.slot][0]
            where = f"at {place}" if isinstance(place, int) else f"in {place[1]} {place[2]}"
        tensor = f"{spec.dtype}{held} {list(spec.shape)}"
        return name(ref), what, tensor, spec.storage, f"{sizes(view.nbytes)} B {where}", work

    rows = [row(each.value, "input", "") for each in ir.inputs if isinstance(each.value, Ref)]
    for node in ir.nodes:
        what = f"{_title(node)}({', '.join(map(name, node.inputs))})"
        for ref in node.outputs:
            if view := schedule.views.get(ref):
                idle = "folded" if view.slot is ref else "no kernel"
                work = ", ".join(variants.get(node, ())) or ("host" if node.callback else idle)
                work = "the same" if node in variants and ref is not node.outputs[0] else work
                rows.append(row(ref, what, work))
    if None in variants:
        rows.append(("", "results", "", "", "", ", ".join(variants[None])))
    binding = "".join(f", {key}={value}" for key, value in sizes.binding.items())
    return (
        f"{_table(('value', 'node', 'tensor', 'storage', 'memory', 'variants'), rows)}\n\n"
        f"{sum(map(len, variants.values()))} launches{binding}. Peak {use.peak_bytes} B, "
        f"largest live set {use.live_bytes} B, reserved {use.reserved_bytes} B, "
        f"constants {use.constant_bytes} B, states {use.state_bytes} B."
    )


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(aligned([head, *rows], widest=60))
