"""Cuts a graph where the host must read a size from a tensor before it can record what follows.

Each stage is a graph of its own. What a later one needs leaves it as an output, on the device.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shaderloom.graph.ir import IR, Input, Node, Ref, symbol_names


@dataclass(frozen=True, eq=False)
class Stage:
    ir: IR
    """Except in the last stage, its outputs are the tensors of `reads`, and then `carried`."""
    reads: tuple[str, ...] = ()
    """The symbols that are known once it has run."""
    carried: tuple[Ref, ...] = ()

    @property
    def inputs(self) -> list[Ref]:
        return [each.value for each in self.ir.inputs if isinstance(each.value, Ref)]


def stages_of(ir: IR) -> list[Stage]:
    if not ir.reads:
        return [Stage(ir)]
    stages, rest = [], ir
    while rest.reads:
        nodes, later = _cut(rest)
        own, pending = ([ref for x in part for ref in x.outputs] for part in (nodes, later))
        reads = {name: ref for name, ref in rest.reads.items() if ref not in pending}
        assert reads, "A pass has made a size depend on itself."
        unread = {name: ref for name, ref in rest.reads.items() if name not in reads}
        rest = replace(rest, nodes=later, reads=unread)
        # A state that is final and no longer needed is written now, and so can be in place.
        needed = rest.users()
        settled = tuple(x for x in rest.states if x.final in own and x.ref not in needed)
        unsettled = tuple(x for x in rest.states if not any(x is each for each in settled))
        rest = replace(rest, states=unsettled).renamed({x.final: x.ref for x in settled})

        carried = tuple(filter(rest.users().__contains__, own))
        outputs = tuple(reads.values()), carried
        part = replace(rest, nodes=nodes, states=settled, outputs=outputs, reads={})
        stages.append(Stage(_trimmed(part), tuple(reads), carried))
        rest = replace(rest, inputs=(*rest.inputs, *(Input("", ref) for ref in carried)))
    return [*stages, Stage(_trimmed(rest))]


def last_readers(stages: Sequence[Stage]) -> dict[Ref, int]:
    """The number of the last stage that takes each input or carried tensor."""
    return {ref: number for number, stage in enumerate(stages) for ref in stage.inputs}


def _cut(ir: IR) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    """The nodes up to the first that needs an unread size, and the others."""
    pending = {ref for node in ir.nodes for ref in node.outputs}
    now, later = list[Node](), list[Node]()
    for node in ir.nodes:
        # A pass may have moved a node ahead of the one that computes its size.
        stops = later and not pending.issuperset(ir.reads.values())
        if stops or not pending.isdisjoint(node.inputs) or not node.symbols.isdisjoint(ir.reads):
            later.append(node)
        else:
            now.append(node)
            pending.difference_update(node.outputs)
    return tuple(now), tuple(later)


def _trimmed(ir: IR) -> IR:
    """With only its own inputs and symbols, so that the others' values share its recordings."""
    used = ir.users()
    inputs = tuple(each for each in ir.inputs if each.value in used)
    shapes = [ref.shape for ref in (*used, *ir.producers())]
    names = symbol_names([shapes, [node.arguments for node in ir.nodes], ir.outputs])
    symbols = tuple(each for each in ir.symbols if each.name in names)
    guards = tuple(each for each in ir.guards if symbol_names(each) <= names)
    return replace(ir, symbols=symbols, inputs=inputs, guards=guards)
