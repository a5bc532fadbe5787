"""The functions and tables that templates call. Argument names are part of the format."""

from collections.abc import Callable, Mapping
from typing import Any

from shaderloom.build.executorch.dtypes import TYPES, get_higher_precision_dtype, type_of
from shaderloom.core.errors import ArgumentError, did_you_mean

Slot = int | list[int]
Dtypes = str | list[str]

_STORAGES = ("buffer", "texture3d", "texture2d")
_ACCESS = {"r": "readonly", "w": "writeonly", "rw": ""}
_ZEROS = {"int": "0", "uint": "0u", "float": "0.0", "bool": "false"}
_ARITHMETIC = "GL_EXT_shader_explicit_arithmetic_types_"
_IMAGE_FORMATS = {name: type_.image_format for name, type_ in TYPES.items()}
_IMAGES, _SAMPLERS = (
    {n: {name: f"{type_.prefix}{word}{n}D" for name, type_ in TYPES.items()} for n in (2, 3)}
    for word in ("image", "sampler")
)


class Helpers:
    """Every public method is a template's function.

    With `old_types`, unsigned texels are `ivec4`, as they were in ExecuTorch 0.6.
    """

    def __init__(
        self, variables: Mapping[str, Any], warn: Callable[[str, None], None], old_types: bool
    ) -> None:
        self._variables = variables
        self._warn = warn
        self._old_types = old_types

    def environment(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in _FUNCTIONS},
            "get_higher_precision_dtype": get_higher_precision_dtype,
            "accum_vec_type": self.texel_type,
            "accum_scalar_type": self.texel_component_type,
            "IMAGE_FORMAT": dict(_IMAGE_FORMATS),
            "IMAGE_T": {n: dict(table) for n, table in _IMAGES.items()},
            "SAMPLER_T": {n: dict(table) for n, table in _SAMPLERS.items()},
            "get_pos": {3: lambda pos: pos, 2: lambda pos: f"{pos}.xy"},
            "PRECISION": "highp",
            "B": [0],
            "C": [3],
        }

    def buffer_scalar_type(self, dtype: str) -> str:
        if dtype in TYPES:
            return TYPES[dtype].scalar
        return f"{dtype}_t" if dtype[-1].isdigit() else dtype

    def buffer_gvec_type(self, dtype: str, n: int) -> str:
        if n == 1:
            return self.buffer_scalar_type(dtype)
        if type_of(dtype).bits == 64:
            self._warn("a buffer vector of a 64-bit dtype has 32-bit components.", None)
        return f"{type_of(dtype).vector}{n}"

    def texel_component_type(self, dtype: str) -> str:
        kind = type_of(dtype).kind
        return "int" if kind == "uint" and self._old_types else kind

    def gvec_type(self, dtype: str, n: int) -> str:
        kind = self.texel_component_type(dtype)
        return kind if n == 1 else f"{TYPES[kind].vector}{n}"

    def texel_type(self, dtype: str) -> str:
        return self.gvec_type(dtype, 4)

    def texel_load_type(self, dtype: str, storage_type: str) -> str:
        is_buffer = storage_type.lower() == "buffer"
        return self.buffer_gvec_type(dtype, 4) if is_buffer else self.texel_type(dtype)

    def texel_load_component_type(self, dtype: str, storage_type: str) -> str:
        is_buffer = storage_type.lower() == "buffer"
        return self.buffer_scalar_type(dtype) if is_buffer else self.texel_component_type(dtype)

    def layout_declare_buffer(
        self,
        slot: Slot,
        access_type: str | None,
        var_name: str,
        dtype: str,
        precision: str = "PRECISION",
        is_scalar_array: bool = True,
        vec_size: int = 4,
    ) -> str:
        if vec_size != 1:
            type_of(dtype)
        element = self.buffer_gvec_type(dtype, 1 if is_scalar_array else vec_size)
        block = f"buffer {precision} restrict {_access(access_type)} {var_name}Buffer"
        return f"\n{_layout(slot)} {block} {{\n    {element} {var_name}[];\n}};\n"

    def layout_declare_image(
        self,
        slot: Slot,
        access_type: str | None,
        var_name: str,
        dtype: str,
        precision: str = "PRECISION",
        image_ndim: int = 3,
    ) -> str:
        layout = _layout(slot, f", {type_of(dtype).image_format}")
        image = _IMAGES[image_ndim][dtype]
        return f"{layout} uniform {precision} restrict {_access(access_type)} {image} {var_name};"

    def layout_declare_sampler(
        self,
        slot: Slot,
        access_type: str | None,
        var_name: str,
        dtype: str,
        precision: str = "PRECISION",
        access_qualifier: str | None = None,
        image_ndim: int = 3,
    ) -> str:
        type_of(dtype)
        return f"{_layout(slot)} uniform {precision} {_SAMPLERS[image_ndim][dtype]} {var_name};"

    def layout_declare_tensor(
        self,
        slot: Slot,
        access_type: str,
        var_name: str,
        dtype: str,
        storage_type: str,
        is_scalar_array: bool = True,
        precision: str = "PRECISION",
        vec_size: int = 4,
    ) -> str:
        storage = _one_of(storage_type.lower(), _STORAGES, "storage")
        common = slot, access_type, var_name, dtype, precision
        if storage == "buffer":
            return self.layout_declare_buffer(*common, is_scalar_array, vec_size)
        dimensions = 3 if storage == "texture3d" else 2
        if _access(access_type) == "readonly":
            return self.layout_declare_sampler(*common, image_ndim=dimensions)
        return self.layout_declare_image(*common, image_ndim=dimensions)

    def layout_declare_ubo(self, slot: Slot, *args: str, precision: str = "PRECISION") -> str:
        if len(args) % 2:
            raise ArgumentError("layout_declare_ubo takes pairs of a type and a name.")
        types, names = args[0::2], args[1::2]
        members = "".join(f"  {type_} {name};\n" for type_, name in zip(types, names, strict=True))
        block = "_".join([*names, "UBO"])
        return f"\n{_layout(slot)} uniform {precision} restrict readonly {block} {{\n{members}}};"

    def layout_declare_spec_const(
        self, slot: Slot, type_name: str, var_name: str, initial_val: object = None
    ) -> str:
        zero = _ZEROS[_one_of(type_name, tuple(_ZEROS), "type of constant")]
        value = zero if initial_val is None else initial_val
        return f"layout(constant_id = {_take(slot)}) const {type_name} {var_name} = {value};"

    def define_active_storage_type(self, storage_type: str) -> str:
        return f"#define USING_{_one_of(storage_type.lower(), _STORAGES, 'storage').upper()}"

    def define_required_extensions(
        self, storage_type: Dtypes | None = None, dtypes: Dtypes | None = None
    ) -> str:
        if storage_type is None or dtypes is None:
            # Until ExecuTorch 1.1 it took only the dtypes.
            storage_type, dtypes = "buffer", storage_type or dtypes or []
            if dtypes in _STORAGES:
                raise ArgumentError("define_required_extensions needs dtypes after the storage.")
        return _extensions(dtypes if str(storage_type).lower() == "buffer" else [], stored=True)

    def define_explicit_type_extensions(self, dtypes: Dtypes) -> str:
        return _extensions(dtypes, stored=False)

    def macro_define(self, name: str) -> str:
        if name not in self._variables:
            raise NameError(name=name)
        return f"#define {name} {self._variables[name]}"


_FUNCTIONS = [name for name in vars(Helpers) if name[0] != "_" and name != "environment"]


def _one_of(name: str, choices: tuple[str, ...], what: str) -> str:
    if name not in choices:
        raise ArgumentError(
            f"there is no {what} {name!r}.{did_you_mean(name, choices)} "
            f"It can be {', '.join(choices)}."
        )
    return name


def _access(name: str | None) -> str:
    return "" if name is None else _ACCESS[_one_of(name.lower(), tuple(_ACCESS), "access")]


def _take(slot: Slot) -> int:
    if not isinstance(slot, list):
        return slot
    slot[0] += 1
    return slot[0] - 1


def _layout(slot: Slot, more: str = "") -> str:
    return f"layout(set = 0, binding = {_take(slot)}{more})"


def _extensions(dtypes: Dtypes, *, stored: bool) -> str:
    names = []
    for dtype in dtypes if isinstance(dtypes, list | tuple) else [dtypes]:
        if (type_ := TYPES.get(dtype)) and type_.arithmetic:
            if stored and type_.bits < 32:
                names.append(f"GL_EXT_shader_{type_.bits}bit_storage")
            names.append(_ARITHMETIC + type_.arithmetic)
    return "\n" + "".join(f"#extension {name} : require\n" for name in names)
