"""A program's generator of random numbers: a state that its nodes read, and each call advances."""

from dataclasses import replace
from itertools import count
from typing import Any

from shaderloom.core.errors import ArgumentError
from shaderloom.eager import Device
from shaderloom.eager.generator import generator_state
from shaderloom.graph.ir import IR, Node, State
from shaderloom.graph.nodes import NodeMaker
from shaderloom.ops.families.random_kernels import advanced_generator
from shaderloom.ops.planning.draws import DRAW

GENERATOR = "generator.state"


def with_generator(ir: IR, maker: NodeMaker, device: Device) -> IR:
    """Give each random node a draw of its own, so that none equals another or is a constant."""
    if maker.generator is None or not any(maker.generator in node.inputs for node in ir.nodes):
        return ir
    if has_generator(ir) or any(each.name == GENERATOR for each in ir.inputs):
        raise ArgumentError(f"A graph that draws random numbers needs the name '{GENERATOR}'.")
    ref, numbers = maker.generator, count()

    def numbered(node: Node) -> Node:
        if ref not in node.inputs:
            return node
        return replace(node, arguments={**node.arguments, DRAW: (ref, next(numbers))})

    nodes = tuple(map(numbered, ir.nodes))
    op: Any = advanced_generator
    last, _ = maker.node(op, {"generator": ref, "draws": next(numbers)}, "")
    initial = generator_state(device._generator.spawn())
    state = State(GENERATOR, ref, last.outputs[0], initial, "buffer")
    return replace(ir, nodes=(*nodes, last), states=(*ir.states, state))


def has_generator(ir: IR) -> bool:
    return any(state.name == GENERATOR for state in ir.states)


def starting_from(ir: IR, seed: int) -> IR:
    initial = generator_state(seed)
    states = (s._replace(initial=initial) if s.name == GENERATOR else s for s in ir.states)
    return replace(ir, states=tuple(states))
