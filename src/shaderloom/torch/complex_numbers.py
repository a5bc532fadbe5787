"""complex64 tensors, each held as two real ones: what a Fourier transform's result is used for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.graph.recorder import GraphTensor
from shaderloom.ops.families import spectral
from shaderloom.torch.arrays import to_torch
from shaderloom.torch.fallback import HostValue
from shaderloom.torch.rules.table import Call, Rule, by_position, find_rule

_ADVICE = "It has no complex form. Compute on .real and .imag, or on torch.view_as_real()."
_RULES: dict[str, Callable[..., Any]] = {}
# These move or sum the elements of their complex arguments, and so take each part by itself.
_BY_PARTS = """
    _unsafe_index _unsafe_view alias as_strided broadcast_to cat clone contiguous cumsum detach
    diagonal expand flatten flip gather index index_select lift_fresh lift_fresh_copy mean neg
    permute repeat reshape resolve_conj resolve_neg roll select select_scatter slice slice_scatter
    split split_with_sizes squeeze stack sum t transpose unbind unflatten unfold unsqueeze view
"""


class Complex(HostValue):
    """It is a `HostValue` too, so that with `fallback=True` torch can take it from there."""

    @classmethod
    def of(cls, real: Any, imag: Any) -> Complex:
        return cls(_joined, ((real, imag), {}))

    @classmethod
    def viewing(cls, pairs: Any) -> Complex:
        return cls(_viewed, ((pairs,), {}))

    @property
    def shape(self) -> tuple[Any, ...]:
        held = self.arguments[0]
        return tuple(held[0].shape if len(held) == 2 else held[0].shape[:-1])

    @property
    def parts(self) -> tuple[Any, ...]:
        held = self.arguments[0]
        return tuple(held if len(held) == 2 else [ops.select(*held, -1, n) for n in range(2)])

    @property
    def pairs(self) -> Any:
        held = self.arguments[0]
        return held[0] if len(held) == 1 else ops.cat([ops.unsqueeze(x, -1) for x in held], -1)


def _joined(real: torch.Tensor, imag: torch.Tensor) -> torch.Tensor:
    return torch.complex(real.float(), imag.float())


def _viewed(pairs: torch.Tensor) -> torch.Tensor:
    return _joined(*pairs.unbind(-1))


def is_complex(fake: Any) -> bool:
    is_tensor = isinstance(fake, torch.Tensor)
    return is_tensor and fake.dtype is torch.complex64 and fake.layout is torch.strided


def as_pairs(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.detach().resolve_conj())


def read_complex(pairs: Any) -> Any:
    """An output. One that stays on the device keeps its last dimension of 2."""
    tensor = to_torch(pairs)
    return _viewed(tensor) if isinstance(tensor, torch.Tensor) else tensor


def complex_rule(node: torch.fx.Node) -> Rule | None:
    """The rule of a call, if it takes or gives a complex tensor."""
    op: Any = node.target
    fakes = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    if not any(map(is_complex, pytree.tree_leaves(fakes))):
        return None
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten":
        return _refuse
    name = op._opname.removesuffix("_copy") if torch.Tag.view_copy in op.tags else op._opname
    if name in _RULES:
        return partial(by_position, _RULES[name], op._schema.arguments)
    return _by_parts if name in _BY_PARTS.split() else _refuse


def _refuse(*_: Any) -> Any:
    raise UnsupportedError(_ADVICE)


def _by_parts(call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    op: Any = call.node.target
    rule = find_rule(op, call.lowering.graph)
    # A real tensor would go into both parts.
    values = args[:1] if "index" in op._opname or op._opname == "gather" else (args, kwargs)
    if not rule or any(
        isinstance(x, GraphTensor | torch.dtype) for x in pytree.tree_leaves(values)
    ):
        raise UnsupportedError(_ADVICE)

    def part(n: int) -> Any:
        return rule(call, *pytree.tree_map_only(Complex, lambda z: z.parts[n], (args, kwargs)))

    return pytree.tree_map(Complex.of, part(0), part(1))


def _lowers(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _parts(z: Any) -> tuple[Any, ...]:
    """Those of a tensor or a number, which may be real."""
    if isinstance(z, Complex):
        return z.parts
    if isinstance(z, complex):
        return z.real, z.imag
    return z.to("float32") if isinstance(z, GraphTensor) else z, 0.0


def _result(call: Call, real: Any, imag: Any) -> Complex:
    """Either part may be a number, or broadcast."""

    def whole(x: Any) -> Any:
        tensor = x.to("float32") if isinstance(x, GraphTensor) else ops.scalar_tensor(x)
        return ops.expand(tensor, call.shape)

    return Complex.of(whole(real), whole(imag))


@_lowers("_fft_r2c")
def _real_to_complex(call: Call, *args: Any) -> Complex:
    return Complex.viewing(spectral.fft_r2c(*args))


@_lowers("_fft_c2c")
def _complex_to_complex(call: Call, z: Complex, *args: Any) -> Complex:
    return Complex.viewing(spectral.fft_c2c(z.pairs, *args))


@_lowers("_fft_c2r")
def _complex_to_real(call: Call, z: Complex, *args: Any) -> Any:
    return spectral.fft_c2r(z.pairs, *args)


@_lowers("stft")
def _stft(call: Call, *args: Any) -> Complex:
    rule = find_rule(call.node.target, call.lowering.graph)
    if not rule or any(isinstance(each, Complex) for each in args):
        raise UnsupportedError(_ADVICE)
    return Complex.viewing(rule(call, args, {}))


@_lowers("view_as_complex")
def _view_as_complex(call: Call, pairs: Any) -> Complex:
    return Complex.viewing(pairs)


@_lowers("view_as_real")
def _view_as_real(call: Call, z: Complex) -> Any:
    return z.pairs


@_lowers("complex")
def _complex(call: Call, real: Any, imag: Any) -> Complex:
    return _result(call, real, imag)


@_lowers("polar")
def _polar(call: Call, size: Any, angle: Any) -> Complex:
    return Complex.of(size * ops.cos(angle), size * ops.sin(angle))


@_lowers("real")
def _real(call: Call, z: Complex) -> Any:
    return z.parts[0]


@_lowers("imag")
def _imag(call: Call, z: Complex) -> Any:
    return z.parts[1]


@_lowers("abs", "absolute")
def _abs(call: Call, z: Complex) -> Any:
    return ops.hypot(*z.parts)


@_lowers("angle")
def _angle(call: Call, z: Complex) -> Any:
    return ops.atan2(*z.parts[::-1])


@_lowers("conj", "_conj", "conj_physical", "_conj_physical")
def _conjugate(call: Call, z: Complex) -> Complex:
    real, imag = z.parts
    return Complex.of(real, -imag)


@_lowers("to", "_to_copy", "type_as")
def _converted(call: Call, z: Any, *_: Any, **__: Any) -> Any:
    real, imag = _parts(z)
    if is_complex(call.node.meta["val"]):
        return z if isinstance(z, Complex) else _result(call, real, imag)
    return ops.logical_or(real, imag) if call.dtype == "bool" else real


@_lowers("copy")
def _copy(call: Call, _: Any, source: Any, *__: Any) -> Complex:
    if not is_complex(call.node.meta["val"]):
        _refuse()
    return _result(call, *_parts(source))


@_lowers("zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty")
def _zeros(call: Call, *_: Any, **__: Any) -> Any:
    if is_complex(call.node.meta["val"]):
        return _result(call, 0.0, 0.0)
    return ops.zeros(call.shape, dtype=call.dtype)


@_lowers("constant_pad_nd")
def _padded(call: Call, z: Complex, amounts: Any, value: Any) -> Complex:
    pairs = zip(z.parts, _parts(value), strict=True)
    return Complex.of(*[ops.pad(x, amounts, value=each) for x, each in pairs])


def _product(z: Any, w: Any) -> tuple[Any, Any]:
    if not isinstance(z, Complex | complex):
        z, w = w, z
    (a, b), (c, d) = _parts(z), _parts(w)
    return (a * c - b * d, a * d + b * c) if isinstance(w, Complex | complex) else (a * c, b * c)


@_lowers("mul")
def _mul(call: Call, z: Any, w: Any) -> Complex:
    return _result(call, *_product(z, w))


@_lowers("div")
def _div(call: Call, z: Any, w: Any, rounding_mode: None = None) -> Complex:
    if isinstance(w, Complex | complex):
        raise UnsupportedError("The divisor must be real. Write z * w.conj() / w.abs() ** 2.")
    return _result(call, *[each / _parts(w)[0] for each in _parts(z)])


@_lowers("add")
def _add(call: Call, z: Any, w: Any, alpha: Any = 1) -> Complex:
    (a, b), (c, d) = _parts(z), _parts(w) if alpha == 1 else _product(w, alpha)
    return _result(call, a + c, b + d)


@_lowers("sub")
def _sub(call: Call, z: Any, w: Any, alpha: Any = 1) -> Any:
    return _add(call, z, w, -alpha)


@_lowers("exp")
def _exp(call: Call, z: Complex) -> Any:
    real, imag = z.parts
    return _polar(call, ops.exp(real), imag)
