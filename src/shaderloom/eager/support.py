"""What a device supports, found by planning a small call of each operator."""

from collections.abc import Callable
from typing import Any

from shaderloom.core.dtypes import DType, bool_, float32, int8, int32, int64
from shaderloom.core.errors import ArgumentError, Error, UnsupportedError
from shaderloom.core.specs import Shape, dense_spec
from shaderloom.ops.catalog import explain_unknown, operators_of
from shaderloom.ops.planning.draws import DRAW, STATE_SHAPE
from shaderloom.ops.planning.operator import Operator
from shaderloom.ops.planning.plan import Plan

_SHAPE = (4, 4)
# Operators whose tensors cannot be matrices.
_SHAPES: dict[str, Shape] = {
    "bmm": (4, 4, 4),
    "irfft": (4, 4, 2),
    **dict.fromkeys(("adaptive_avg_pool2d", "avg_pool2d", "conv2d", "max_pool2d"), (4, 4, 4, 4)),
    **dict.fromkeys(("adaptive_max_pool2d", "adaptive_max_pool3d", "interpolate"), (4,) * 4),
    **dict.fromkeys(("adaptive_avg_pool3d", "avg_pool3d", "max_pool3d"), (4,) * 4),
    **{f"conv_transpose{rank}d": (4,) * (rank + 2) for rank in (1, 2, 3)},
}
# What suits those tensors, by parameter name. Any other required parameter gets a tensor.
_ARGUMENTS: dict[str, Any] = {
    **dict.fromkeys(("dim", "dim0", "dim1"), 0),
    **dict.fromkeys(("fill_value", "k", "num_groups", "s", "split_size_or_sections"), 1),
    **dict.fromkeys(("repeats", "shape", "size"), _SHAPE),
    **dict.fromkeys(("kernel_size", "output_size"), 2),
    "dims": (1, 0),
    "normalized_shape": _SHAPE[1:],
    "pad": (1, 1),
}


def supports(new_plan: Callable[[], Plan], op: object, dtype: object, storage: str) -> bool:
    plan = new_plan()
    name = op if isinstance(op, str) else getattr(op, "name", repr(op))
    if not (found := operators_of(plan.registry).get(name)):
        raise ArgumentError(f"There is no operator '{name}'.{explain_unknown(name)}")
    try:
        chosen = plan.dtype(dtype)
    except UnsupportedError:
        return False
    # A misspelt storage is the caller's mistake, not a gap in support.
    dense_spec((), chosen, storage, plan.capabilities)
    try:
        found.plan(plan, (), _sample(plan, found, chosen, storage))
    except Error:
        return False
    return True


def _sample(plan: Plan, op: Operator, dtype: DType, storage: str) -> dict[str, Any]:
    shape = _SHAPES.get(op.name, _SHAPE)

    def tensor(dtype: DType = dtype, shape: Shape = shape) -> Any:
        spec = dense_spec(shape, dtype, storage, plan.capabilities)
        return plan.input(spec, spec.nbytes)

    x, positions, vector, mask = tensor(), tensor(int64), tensor(int64, shape[:1]), tensor(bool_)
    plan.true_counts = {x.slot: 1, mask.slot: 1}
    special: dict[str, dict[str, Any]] = {
        "arange": {"end": 4},
        "batch_norm": dict.fromkeys(("running_mean", "running_var"), tensor(shape=shape[:1])),
        "bucketize": {"boundaries": tensor(shape=shape[:1])},
        "cat": {"tensors": (x, x)},
        "clamp": {"min": x},
        "col2im": {"output_size": 3, "dilation": 1, "padding": 0, "stride": 1},
        "dequantize": {"scales": 1.0},
        "embedding": {"input": positions},
        "embedding_bag": {"input": positions},
        "fold": {"output_size": 3},
        "gather": {"index": positions},
        "getitem": {"key": (positions,)},
        "grouped_mm": {"mat_b": tensor(shape=(4, 4, 4)), "offs": vector},
        "hardtanh": {"min_val": 0},
        "index": {"indices": (positions,)},
        **{name: {"index": vector} for name in ("index_add", "index_copy", "index_select")},
        "index_put": {"indices": (vector,)},
        "index_reduce": {"index": vector, "reduce": "prod"},
        "interpolate": {"size": 2},
        "masked_fill": {"mask": mask, "value": 1},
        "masked_scatter": {"mask": mask},
        "masked_select": {"mask": mask},
        "multinomial": {"num_samples": 1},
        "nonzero_static": {"size": 2},
        "quantize": {"scales": 1.0},
        "quantized_embedding": {
            "input": positions,
            "weight": tensor(int8),
            "scales": tensor(shape=(4, 1)),
        },
        "quantized_linear": {
            "weight": tensor(int8),
            "scales": tensor(float32, (4, 1)),
            "input_scales": tensor(float32, ()) if dtype is int8 else None,
        },
        "randint": {"high": 2},
        "randperm": {"n": 2},
        "scatter": {"index": positions, "src": x},
        "scatter_add": {"index": positions},
        "scatter_reduce": {"index": positions, "reduce": "sum"},
        "select": {"index": 0},
        "stft": {"n_fft": 4},
        "view": {"dtype": int8},
        "where": {"condition": mask},
    }
    parameters = op.signature.parameters
    arguments = {
        name: _ARGUMENTS.get(name, x)
        for name, each in parameters.items()
        if name == "size" or (each.default is each.empty and each.kind is not each.VAR_POSITIONAL)
    }
    if "device" in parameters:
        arguments |= {"dtype": dtype, "device": plan, "storage": storage}
    if DRAW in parameters:
        spec = dense_spec(STATE_SHAPE, int32, "buffer", plan.capabilities)
        arguments[DRAW] = plan.input(spec, spec.nbytes), 0
    return arguments | special.get(op.name, {})
