"""How a pure operator comes by random numbers.

A generator's state is a tensor of four int32: Philox's key, and a 64-bit count of the draws so far.
A random operator takes the keyword `_draw`: that tensor, and a number to add to its count.
"""

from dataclasses import dataclass
from typing import NamedTuple

from shaderloom.core.dtypes import int32
from shaderloom.core.errors import UnsupportedError
from shaderloom.core.specs import dense_spec
from shaderloom.ops.planning.plan import Plan, Value

DRAW = "_draw"
STATE_SHAPE = (4,)


class Draw(NamedTuple):
    generator: Value
    draw: int


class UnseededError(UnsupportedError):
    """Planning needs a generator."""

    def __init__(self) -> None:
        super().__init__(
            "In a graph, an operator that branches on a dynamic size cannot draw random numbers. "
            "Draw them outside it, and pass them in."
        )


@dataclass(eq=False)
class SeededPlan(Plan):
    """Its last input is a generator's state, from which it numbers the draws of its operators."""

    generator: Value | None = None
    draws: int = 0

    def seed(self) -> None:
        """Add that input."""
        spec = dense_spec(STATE_SHAPE, int32, "buffer", self.capabilities)
        self.generator = self.input(spec, spec.nbytes)


def next_draw(plan: Plan, given: tuple[Value, int] | None) -> Draw:
    """A graph gives each call its draw. Otherwise the plan does."""
    if given is not None:
        return Draw(*given)
    if not isinstance(plan, SeededPlan) or plan.generator is None:
        raise UnseededError
    plan.draws += 1
    return Draw(plan.generator, plan.draws - 1)
