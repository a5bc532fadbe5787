"""A module's bindings, push constants, specialization constants and workgroup."""

import re
from dataclasses import replace

from shaderloom.build.reflection.blocks import reach_of, storage_block, uniform_block, values_of
from shaderloom.build.reflection.expressions import (
    Expression,
    evaluate,
    expression_of,
    literal,
    size_expression,
)
from shaderloom.build.reflection.layout import end_of, shared_layout, without_underscore
from shaderloom.build.reflection.spirv import (
    LOCAL_SIZE,
    LOCAL_SIZE_ID,
    Decoration,
    Op,
    Spirv,
    Storage,
)
from shaderloom.core.errors import UnsupportedError
from shaderloom.core.formats import SPIRV_FORMATS
from shaderloom.registry.interface import Binding, Interface, Member, SpecializationConstant

_WORKGROUP_SIZE = 25
_DIMENSIONS = {1: 2, 2: 3}
_DESCRIPTOR_STORAGE = (Storage.UNIFORM_CONSTANT, Storage.UNIFORM, Storage.STORAGE_BUFFER)
_DECLARATION = re.compile(r"(?:buffer|uniform)\s[\w\s]{0,200}?(\w+)\s*[{;]")


def workgroup_of(module: Spirv) -> list[Expression]:
    for constant in module.constants:
        if module.decorated(constant).get(Decoration.BUILT_IN) == _WORKGROUP_SIZE:
            return [expression_of(module, constant, (index,)) for index in range(3)]
    for mode, *sizes in module.modes:
        if mode == LOCAL_SIZE:
            return [*sizes]
        if mode == LOCAL_SIZE_ID:
            return [expression_of(module, size) for size in sizes]
    raise ValueError("it has no workgroup size")


def shared_bytes_of(module: Spirv) -> Expression:
    shared = [type_id for _, type_id, storage in module.variables if storage == Storage.WORKGROUP]
    return size_expression("layout", *(part for t in shared for part in shared_layout(module, t)))


def interface_of(module: Spirv, workgroup: list[Expression], source: str) -> Interface:
    push_constants: tuple[Member, ...] = ()
    for _, type_id, storage in module.variables:
        if storage == Storage.PUSH_CONSTANT:
            push_constants = values_of(module, type_id, "push")
    push_bytes = end_of(push_constants)
    x, y, z = (evaluate(size, {}) for size in workgroup)
    x_id, y_id, z_id = (
        size[1] if isinstance(size, list) and size[0] == "constant" else None for size in workgroup
    )
    return Interface(
        bindings=_bindings(module, source),
        push_constants=push_constants,
        push_bytes=push_bytes + -push_bytes % 4,
        constants=_constants(module, (x_id, y_id, z_id)),
        workgroup_size=(x, y, z),
        workgroup_size_ids=(x_id, y_id, z_id),
        reach=reach_of(module),
    )


def _constants(
    module: Spirv, workgroup_ids: tuple[int | None, ...]
) -> tuple[SpecializationConstant, ...]:
    # `local_size_x_id` declares a constant with no name, which a named one may share an id with.
    by_id: dict[int, int] = {}
    for constant in module.constants:
        spec_id = module.decorated(constant).get(Decoration.SPEC_ID)
        if spec_id is not None and not (spec_id in by_id and module.name(by_id[spec_id])):
            by_id[spec_id] = constant
    names = [module.name(constant) for constant in by_id.values()]
    unnamed = {i: f"local_size_{axis}" for axis, i in zip("xyz", workgroup_ids, strict=True)}
    return tuple(
        SpecializationConstant(
            name=without_underscore(module.name(constant), names)
            or unnamed.get(spec_id, f"constant{spec_id}"),
            id=spec_id,
            scalar=module.scalar(module.constants[constant][1])[0],
            default=literal(module, constant),
        )
        for spec_id, constant in sorted(by_id.items())
    )


def _bindings(module: Spirv, source: str) -> tuple[Binding, ...]:
    measured = module.measured_variables()
    slots: dict[tuple[int, int], list[tuple[str, Binding]]] = {}
    for variable, type_id, storage in module.variables:
        if storage not in _DESCRIPTOR_STORAGE:
            continue
        if module.types[type_id][0] == Op.TYPE_STRUCT:
            declared_as = module.name(type_id)
            view = _block(module, variable, type_id, storage, variable in measured)
        else:
            declared_as = module.name(variable)
            view = _image(module, variable, type_id)
        slots.setdefault((view.set, view.binding), []).append((declared_as, view))

    order: dict[str, int] = {}
    if any(len(views) > 1 for views in slots.values()):
        for name in _DECLARATION.findall(source):
            order.setdefault(name, len(order))
    names = [view.name for views in slots.values() for _, view in views]
    bindings = []
    for _, views in sorted(slots.items()):
        views.sort(key=lambda pair: order.get(pair[0], len(order)))
        bindings.append(_merged([view for _, view in views], names))
    return tuple(bindings)


def _merged(views: list[Binding], all_names: list[str]) -> Binding:
    first = views[0]
    for view in views:
        if (view.kind, view.dimensions) != (first.kind, first.dimensions):
            raise UnsupportedError(
                f"'{first.name}' and '{view.name}' share binding {first.binding}, "
                "but are different kinds of resource."
            )
    names = [without_underscore(view.name, all_names) for view in views if view.name]
    name, *aliases = dict.fromkeys(names) or [f"binding{first.binding}"]
    if not names and first.set:
        name = f"set{first.set}_{name}"
    return replace(
        first,
        name=name,
        aliases=tuple(aliases),
        reads=any(view.reads for view in views),
        writes=any(view.writes for view in views),
        scalars=tuple(dict.fromkeys(scalar for view in views for scalar in view.scalars)),
        stride=max(view.stride for view in views),
        size=max(view.size for view in views),
        measured=any(view.measured for view in views),
        layouts=tuple(dict.fromkeys(layout for view in views for layout in view.layouts)),
    )


def _slot(module: Spirv, variable: int) -> tuple[int, int]:
    decorations = module.decorated(variable)
    return decorations.get(Decoration.DESCRIPTOR_SET, 0), decorations.get(Decoration.BINDING, 0)


def _block(module: Spirv, variable: int, block: int, storage: int, measured: bool) -> Binding:
    members = module.types[block][1]
    name = module.name(variable) or module.name((block, 0) if len(members) == 1 else block)
    if storage == Storage.UNIFORM and Decoration.BUFFER_BLOCK not in module.decorated(block):
        declared = uniform_block(module, block, name)
    else:
        declared = storage_block(module, block, name, variable)
    number, binding = _slot(module, variable)
    return replace(declared, set=number, binding=binding, measured=measured)


def _image(module: Spirv, variable: int, type_id: int) -> Binding:
    name, decorations = module.name(variable), module.decorated(variable)
    op, operands = module.types[type_id]
    is_sampler = op == Op.TYPE_SAMPLED_IMAGE
    if is_sampler:
        op, operands = module.types[operands[0]]
    if op == Op.TYPE_IMAGE:
        sampled_type, dimension, _, arrayed, multisampled, usage, image_format = operands[:7]
        is_plain = dimension in _DIMENSIONS and not arrayed and not multisampled
        if is_plain and (is_sampler or usage == 2):
            return Binding(
                name,
                *_slot(module, variable),
                kind="sampler" if is_sampler else "storage_image",
                reads=Decoration.NON_READABLE not in decorations,
                writes=not is_sampler and Decoration.NON_WRITABLE not in decorations,
                scalars=(module.scalar(sampled_type)[0],),
                dimensions=_DIMENSIONS[dimension],
                image_format=SPIRV_FORMATS[image_format],
            )
    raise UnsupportedError(
        f"'{name}' cannot be bound. A binding is one storage or uniform buffer, "
        "or one 2D or 3D image or sampler, and never an array of them."
    )
