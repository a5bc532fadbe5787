"""Users' kernels as operators: a family by its launch block, or one variant by its grid."""

import inspect
import keyword
from dataclasses import replace
from functools import lru_cache
from typing import Any

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import DType, find_dtype
from shaderloom.core.errors import ArgumentError
from shaderloom.ops.families.maps import convert, copy, overwrite
from shaderloom.ops.planning import current
from shaderloom.ops.planning.operator import Operator, Trait
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.registry import Kernel, Registry, bindings
from shaderloom.registry.family import FamilyChooser
from shaderloom.registry.launcher import LOGICAL_DTYPE, Launcher
from shaderloom.registry.scope import Scope


class FamilyOperator(Operator):
    """It takes the inputs of a launch block in order, then its arguments, axes and constants."""

    def __init__(self, registry: Registry, family: str) -> None:
        self.registry, self.family = registry, family
        self._chooser = FamilyChooser(registry, family)
        launchers, self._selectors = self._chooser.launchers, self._chooser.selectors
        blocks = [each.block for each in launchers]
        self._inputs = list({name: None for block in blocks for name in block.inputs})
        parameters = self._parameters(launchers)

        def definition(*args: Any, **kwargs: Any) -> Any:
            given = self.signature.bind(*args, **kwargs).arguments
            named = {name: given.get(each.name) for name, each in parameters.items()}
            return self._launch({name: each for name, each in named.items() if each is not None})

        definition.__name__ = family
        definition.__doc__ = "\n".join(" ".join(filter(None, row)) for row in blocks[0].rows())
        definition.__signature__ = inspect.Signature([*parameters.values()])  # type: ignore[attr-defined]
        writes = [name for name in self._inputs if any(name in block.outputs for block in blocks)]
        writes = [parameters[name].name for name in writes]
        super().__init__(definition, f"kernel::{family}", Trait.FIXED_DTYPES, writes=writes)

    def _parameters(self, launchers: list[Launcher]) -> dict[str, inspect.Parameter]:
        """By their GLSL names. A default of None leaves an argument to the launch block."""
        taken = {name for each in launchers for name in each.accepted - each.derived.keys()}
        scalars = [name for each in launchers for name in (*each.members, *each.block.arguments)]
        listed = dict.fromkeys([*self._inputs, *(name for name in scalars if name in taken)])
        placing = () if self._inputs else ("device", "storage")
        found, is_required = {}, True
        for name in {**listed, **self._selectors, **dict.fromkeys((*sorted(taken), *placing))}:
            rules = [each.block.inputs.get(name) for each in launchers]
            is_required &= all(rule and not rule.optional for rule in rules)
            found[name] = inspect.Parameter(
                name.replace(".", "_") + "_" * keyword.iskeyword(name),
                inspect.Parameter.POSITIONAL_OR_KEYWORD
                if name in listed
                else inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if is_required else None,
                annotation=Value if is_required else Value | None if name in self._inputs else Any,
            )
        return found

    def _launch(self, arguments: dict[str, Any]) -> Any:
        plan: Plan = current.executor()
        tensors = {name: arguments.pop(name) for name in self._inputs if name in arguments}
        selectors = {key: arguments.pop(key) for key in self._selectors if key in arguments}
        for name in () if self._inputs else ("device", "storage"):
            arguments.pop(name, None)
        logical = plan.dtype(selectors["dtype"]) if "dtype" in selectors else None
        if logical:
            selectors["dtype"] = plan.capabilities.physical_dtype(logical)
        specs = {name: each.spec for name, each in tensors.items()}
        launcher, held = self._chooser.choose(plan.capabilities, selectors, specs, arguments)
        logical = logical or next((tensors[k].dtype for k in launcher.typed if k in tensors), None)

        bound = {}
        for name, x in tensors.items():
            x = x if x.spec.physical is held[name].physical else convert(x, held[name].physical)
            bound[name] = _as_bound(launcher, name, x.read_as(held[name].dtype))
        # An input must not change under the shader.
        outputs = launcher.block.outputs
        written = {each.slot for name, each in bound.items() if name in outputs}
        for name in [k for k, x in bound.items() if x.slot in written and k not in outputs]:
            if name in launcher.images:
                raise ArgumentError(f"The image '{name}' is also written. Give it one of its own.")
            bound[name] = copy(bound[name])
        scope = Scope(launcher, plan.capabilities, {k: x.spec for k, x in bound.items()}, arguments)
        results, first = [], next(iter(tensors), "")
        for name, out in plan.launch_chosen(scope, bound).outputs.items():
            if name in launcher.images:
                results.append(out)
                continue
            if physical := launcher.physical[name]:
                own = physical if name in self._chooser.untyped else logical or out.dtype
                dtype = launcher.dtypes[name] or own
                rounded = name in launcher.typed and dtype is launcher.logical
                is_held = physical is plan.capabilities.physical_dtype(dtype)
                out = out.read_as(dtype if rounded and is_held else physical)
                out = convert(out, dtype)
            if name in tensors:
                overwrite(tensors[name], out)
            elif first and out.storage == bound[first].storage != tensors[first].storage:
                out = copy(out, tensors[first].storage)
            results.append(tensors.get(name, out))
        return results[0] if len(results) == 1 else tuple(results)


def _as_bound(launcher: Launcher, name: str, x: Value) -> Value:
    """An operand as the shader can take it: itself, or else a dense copy."""
    binding, storage = launcher.bindings[name], launcher.storages[name]
    if launcher.as_bound(name, x.spec) is not x.spec:
        return copy(x, storage)
    # Bound to a larger buffer, length() would be wrong and the last vec4 would overwrite others.
    overruns = name in launcher.block.outputs and x.size % 4
    needs_whole = (binding.measured or overruns) and not launcher.takes_view(name, x.ndim)
    return copy(x) if needs_whole and not _is_whole(x) else x.bindable()


def _is_whole(x: Value) -> bool:
    return x.spec.is_dense and x.spec.nbytes == x.device.slot_bytes[x.slot]


class VariantOperator(Operator):
    """What `Graph.dispatch` records. It returns the tensors that the kernel writes."""

    def __init__(self, kernel: Kernel) -> None:
        def definition(groups: Any, **arguments: Any) -> tuple[Value, ...]:
            plan: Plan = current.executor()
            for each in kernel.interface.bindings:
                x, storage = arguments.get(each.name), bindings.storage_of(each)
                if isinstance(x, Value) and not (x.storage == storage and _is_whole(x)):
                    arguments[each.name] = copy(x, storage)
            plan.dispatch(_as_held(kernel, plan.capabilities), groups, **arguments)
            return tuple(arguments[name] for name in self.writes)

        self.kernel, traits = kernel, Trait.RAW | Trait.FIXED_DTYPES
        super().__init__(definition, kernel.name, traits, writes=bindings.written_names(kernel))


variant_operator = lru_cache(maxsize=256)(VariantOperator)


def _as_held(kernel: Kernel, device: Capabilities) -> Kernel:
    """The variant for the same logical dtypes, as this device holds them; or else the kernel."""
    logical = find_dtype(kernel.constants.get(LOGICAL_DTYPE))
    dtypes = {key: each for key, each in kernel.axes.items() if type(each) is DType}
    dtypes |= {"dtype": logical} if logical and "dtype" in dtypes else {}
    axes = {**kernel.axes, **{key: device.physical_dtype(each) for key, each in dtypes.items()}}
    for other in kernel.library.kernels(kernel.family) if axes != kernel.axes else ():
        same_grid = other.needs.workgroup_size == kernel.needs.workgroup_size
        if same_grid and (other.axes, other.constants) == (axes, kernel.constants):
            declares = any(each.name == LOGICAL_DTYPE for each in other.interface.constants)
            rounding = {LOGICAL_DTYPE: dtypes["dtype"]} if declares and "dtype" in dtypes else {}
            return other if logical or not rounding else _with_constants(other, *rounding.items())
    return kernel


@lru_cache(maxsize=256)
def _with_constants(kernel: Kernel, *constants: tuple[str, Any]) -> Kernel:
    return replace(kernel, constants={**kernel.constants, **dict(constants)})
