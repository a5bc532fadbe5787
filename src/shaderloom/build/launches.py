"""Checks each `launch` block against its shader's interface."""

import graphlib
from collections.abc import Iterator, Sequence
from typing import Any

from shaderloom.core.capabilities import KINDS, Capabilities, CooperativeMatrix
from shaderloom.core.dtypes import DTYPES, bfloat16, float16, float32
from shaderloom.core.errors import Error, did_you_mean
from shaderloom.core.expressions import Expression, names_in
from shaderloom.core.specs import STORAGES, dense_spec
from shaderloom.registry.kernel import Kernel
from shaderloom.registry.launch import LEADING
from shaderloom.registry.launcher import Launcher, LaunchError
from shaderloom.registry.scope import (
    DEVICE_LIMITS,
    DEVICE_PROPERTIES,
    OPERAND_PROPERTIES,
    WORKGROUP,
    ExpressionError,
    Scope,
)

_TEXTS = {"kind": KINDS, "storage": STORAGES, "dtype": tuple(DTYPES)}
_SAMPLE_SIZES = (8, 24)
_SAMPLE_DEVICE = Capabilities(
    "a sample device",
    (1, 1),
    frozenset(feature for dtype in DTYPES.values() for feature in dtype.features),
    {
        name: (1 << 16,) * 3 if name.endswith(("GroupCount", "GroupSize")) else 1 << 16
        for name in DEVICE_LIMITS
    },
    (32,),
    tuple(CooperativeMatrix(16, 16, 16, t, t, float32, float32) for t in (float16, bfloat16)),
)


def check_launch(kernel: Kernel) -> set[str]:
    """Raise `LaunchError` for the first mistake. Return the names that the variant uses."""
    assert kernel.launch
    launcher, block = Launcher(kernel, kernel.launch), kernel.launch
    if not block.outputs:
        raise LaunchError((), "`launch` needs `outputs`: the bindings that the shader writes.")
    if block.threads is None and block.groups is None:
        raise LaunchError((), "`launch` needs `threads` or `groups`.")
    for name in launcher.operands.keys() - block.inputs.keys():
        if launcher.has_leading([name]) and not launcher.has_leading(block.inputs):
            raise LaunchError(("outputs", name), f"'{name}' has `...`, and no input does.")
    for name in block.arguments:
        if name in (*block.values, *launcher.operands, *kernel.axes, *kernel.constants):
            problem = f"'{name}' is an argument, and also a value, an operand or an axis."
            raise LaunchError(("arguments", name), problem)
    read = _check_names(launcher)
    _check_use(launcher, read)
    for name in launcher.operands.keys() & block.inputs.keys() & block.outputs.keys():
        if block.outputs[name].shape not in (None, block.inputs[name].shape):
            raise LaunchError(
                ("outputs", name), f"'{name}' is written in place, and keeps its shape."
            )
    problems = [_sample_problem(launcher, size) for size in _SAMPLE_SIZES]
    if all(problems) and problems[0]:
        raise problems[0]
    return read | launcher.members.keys() | launcher.constants.keys()


def unused_value(name: str, kernels: Sequence[Kernel]) -> str:
    interfaces = [kernel.interface for kernel in kernels]
    known = {member.name for each in interfaces for member in each.push_constants}
    known |= {constant.name for each in interfaces for constant in each.constants}
    return (
        f"'{name}' is not a push constant or a specialization constant of the shader, and no "
        f"expression reads it.{did_you_mean(name, known)}"
    )


def _check_names(launcher: Launcher) -> set[str]:
    block = launcher.block
    known = {*launcher.sizes, *launcher.definitions, *launcher.accepted, WORKGROUP, *DTYPES}
    known |= {f"{operand}.{each}" for operand in launcher.operands for each in OPERAND_PROPERTIES}
    known |= {f"device.{each}" for each in (*DEVICE_PROPERTIES, *DEVICE_LIMITS)}
    needs: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
    for keys, expression in block.expressions():
        for name in names_in(expression):
            if name not in known:
                hint = f" Did you mean '{name}.size'?" * (name in launcher.operands)
                raise LaunchError(
                    keys,
                    f"'{name}' is not a size, a value, a constant or a property."
                    f"{hint or did_you_mean(name, known - DTYPES.keys())} "
                    f"The inputs name the sizes {', '.join(launcher.sizes) or '(none)'}.",
                )
            needs.setdefault(keys, set()).update(_entries_read(launcher, name))
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        path = " needs ".join(keys[-1] for keys in reversed(cycle))
        raise LaunchError(cycle[0], f"this depends on itself: {path}.") from None
    return block.names_read()


def _check_use(launcher: Launcher, read: set[str]) -> None:
    """Refuse what would be evaluated without an error, and launch the shader wrongly."""
    block, declared = launcher.block, {*launcher.members, *launcher.constants}
    for name, rule in launcher.operands.items():
        if name in block.outputs and (rule.optional or block.outputs[name].optional):
            raise LaunchError(
                launcher.keys_of(name), f"'{name}' is written, so it cannot be optional."
            )
        has_offset = f"{name}.offset" in read or f"{name}_offset" in declared
        if rule.view and name in block.inputs and not has_offset:
            raise LaunchError(
                launcher.keys_of(name),
                f"'{name}' takes a view, and nothing passes its offset. Declare {name}_offset and "
                f"{name}_strides, or read {name}.offset and {name}.strides under `values`.",
            )
    for name in block.arguments.keys() - read - declared:
        if hint := did_you_mean(name, set(launcher.required) & declared):
            raise LaunchError(("arguments", name), f"the shader has no '{name}'.{hint}")
    for keys, expression in block.expressions():
        for name, text in _comparisons(expression):
            choices = _TEXTS.get(name.rpartition(".")[2], (text,)) if "." in name else (text,)
            if text not in choices:
                raise LaunchError(
                    keys, f"{name} is never '{text}'. It is one of {', '.join(choices)}."
                )


def _comparisons(expression: Expression) -> Iterator[tuple[str, str]]:
    """Each name that is compared with a text, and that text."""
    match expression:
        case ["==" | "!=", str(name), ["text", text]] | ["==" | "!=", ["text", text], str(name)]:
            yield name, text
        case [_, *operands]:
            for each in operands:
                yield from _comparisons(each)


def _entries_read(launcher: Launcher, name: str) -> Iterator[tuple[str, ...]]:
    if name == WORKGROUP:
        for constant in filter(None, launcher.workgroup_constants):
            yield from _entries_read(launcher, constant)
    elif name not in launcher.sizes:
        yield from (("values", name), ("arguments", name))
        operand = launcher.derived[name][0] if name in launcher.derived else name.partition(".")[0]
        if operand not in launcher.block.inputs:
            yield "outputs", operand


def _sample_problem(launcher: Launcher, size: int) -> LaunchError | None:
    """Evaluate the block with every size at one value, which finds what has the wrong type."""
    members, sizes = launcher.members, dict.fromkeys(launcher.sizes, size)
    arguments = {
        name: (size,) * members[name].shape[0] if name in members and members[name].shape else size
        for name in launcher.required
    }
    forward = Scope(launcher, _SAMPLE_DEVICE, {}, arguments | sizes | {LEADING: (2, 3)})
    try:
        specs = {}
        for name in launcher.block.inputs:
            shape = (size,) * 4 if launcher.shapes[name] is None else forward.shape_of(name)
            dtype = launcher.dtypes[name] or launcher.physical[name] or float32
            specs[name] = dense_spec(shape, dtype, "buffer", _SAMPLE_DEVICE)
            forward.specs[name] = specs[name]
    except Error as error:
        return _located(error)
    try:
        scope = Scope(launcher, _SAMPLE_DEVICE, specs, arguments)
    except Error:
        problem = "a size must stand alone in some input, or in a linear form such as 2 * half."
        return LaunchError(("inputs",), problem)
    try:
        scope.applies()
        for name in launcher.block.outputs:
            scope.spec(name)
        scope.groups()
        return _misfit(launcher, scope.constants())
    except Error as error:
        return _located(error)


def _located(error: Error) -> LaunchError | None:
    """Other errors may be those of the sample alone."""
    return LaunchError(error.keys, str(error)) if isinstance(error, ExpressionError) else None


def _misfit(launcher: Launcher, constants: dict[str, Any]) -> LaunchError | None:
    for name, value in constants.items():
        declared = launcher.members.get(name) or launcher.constants[name]
        shape, problem = getattr(declared, "shape", ()), ""
        if isinstance(value, tuple) != bool(shape):
            problem = "a list" if shape else "one number"
        elif isinstance(value, float) and "float" not in declared.scalar:
            problem = "an integer"
        if problem:
            keys = ("arguments" if name in launcher.block.arguments else "values", name)
            return LaunchError(keys, f"the shader declares '{name}' as {problem}.")
    return None
