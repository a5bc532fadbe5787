"""Calls of operators, stated by their shapes, and the pipelines that they plan."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import as_dtype
from shaderloom.core.errors import Error
from shaderloom.core.specs import Shape, dense_spec
from shaderloom.inspection.results import Job, Result
from shaderloom.ops.catalog import operators
from shaderloom.ops.families import views
from shaderloom.ops.planning.arguments import map_leaves
from shaderloom.ops.planning.operator import Operator
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.registry import Registry

_SHORT_NAMES = {"scaled_dot_product_attention": "attention"}


@dataclass(frozen=True)
class Input:
    """A tensor with no memory."""

    shape: Shape
    dtype: str | None = None
    """None is that of the call."""
    storage: str = "buffer"
    transposed: bool = False
    """Whether it is a view, with the last two dimensions of its memory swapped."""

    @classmethod
    def of(cls, *shape: int, **options: Any) -> Self:
        return cls(shape, **options)

    def __repr__(self) -> str:
        shape = ("x".join(map(str, self.shape)) or "0-dim") + ".T" * self.transposed
        return " ".join(filter(None, [shape, self.dtype, self.storage.removeprefix("buffer")]))

    def planned(self, plan: Plan, dtype: str) -> Value:
        shape = (*self.shape[:-2], *self.shape[:-3:-1]) if self.transposed else self.shape
        spec = dense_spec(shape, as_dtype(self.dtype or dtype), self.storage, plan.capabilities)
        value = plan.input(spec, spec.nbytes)
        return views.transpose(value, -2, -1) if self.transposed else value


class OperatorCall(NamedTuple):
    operator: str | Callable[..., Any]
    """The name of one in `sl.ops`, or a function of planned tensors."""
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    dtype: str = "float32"

    def __str__(self) -> str:
        name = self.operator if isinstance(self.operator, str) else self.operator.__name__
        words = [*map(str, self.args), *(f"{key}={each}" for key, each in self.kwargs.items())]
        return f"{self.dtype} {_SHORT_NAMES.get(name, name)}({', '.join(words)})"

    def jobs(self, plan: Plan) -> list[Job]:
        def planned(each: Any) -> Any:
            return each.planned(plan, self.dtype) if isinstance(each, Input) else each

        op = operators()[self.operator] if isinstance(self.operator, str) else self.operator
        op = op if isinstance(op, Operator) else Operator(op)
        args, kwargs = map_leaves((self.args, dict(self.kwargs)), planned)
        op.plan(plan, args, {**kwargs, "device": plan} if op.makes_tensors else kwargs)
        return [Job.of(each.kernel, str(self), each.values) for each in plan.dispatches]


def call(operator: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> OperatorCall:
    return OperatorCall(operator, args, kwargs)


def plan_calls(
    calls: Iterable[OperatorCall], registry: Registry, device: Capabilities
) -> Iterator[Job | Result]:
    """Operators run on every device, so a call that cannot be planned is a failure."""
    for each in calls:
        try:
            yield from each.jobs(Plan(device, registry))
        except Error as error:
            yield Result("", str(each), "failed", f"The call cannot be planned. {error}")
