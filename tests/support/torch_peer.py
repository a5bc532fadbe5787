"""Makes one call in torch and in shaderloom, and judges the two answers by the contract."""

import warnings

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import shaderloom as sl
from shaderloom.core.dtypes import OPERATOR_DTYPES, as_dtype
from shaderloom.core.specs import dense_spec
from shaderloom.testing.compare import as_array, assert_matches, is_float
from shaderloom.testing.standard.contract import FLOAT32_STEP, elementwise_bound, torch_dtype, wide

DTYPES = [torch_dtype(each) for each in OPERATOR_DTYPES]
TORCH_REFUSALS = (RuntimeError, TypeError, ValueError, IndexError, OverflowError, AssertionError)


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def upload(device, tensor, storage):
    """Copy a tensor's whole memory, so that its strides and offset reach the operator."""
    if (tensor.is_contiguous() and not tensor.storage_offset()) or not tensor.numel():
        return device.tensor(tensor, storage)
    flat = device.tensor(tensor.new_empty(0).set_(tensor.untyped_storage()), storage)
    view = {"shape": tuple(tensor.shape), "strides": tensor.stride()}
    return flat.with_spec(flat.spec._replace(**view, offset=tensor.storage_offset()))


def on_device(device, storage, arguments):
    return tree_map_only(torch.Tensor, lambda each: upload(device, each, storage), arguments)


def in_plan(plan, storage, arguments):
    def value(tensor):
        spec = dense_spec(tuple(tensor.shape), as_dtype(tensor.dtype), storage, plan.capabilities)
        return plan.input(spec, spec.nbytes)

    return tree_map_only(torch.Tensor, value, arguments)


def torch_answer(function, args, kwargs):
    """Return the result, or the error with which torch refuses."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(*args, **kwargs)
    except TORCH_REFUSALS as refusal:
        return refusal


def our_answer(function, args, kwargs, device, storage):
    """Return the results on the host, or the error with which they are refused."""
    try:
        args, kwargs = on_device(device, storage, (args, kwargs))
        return [each.numpy() for each in tree_leaves(function(*args, **kwargs))]
    except sl.Error as refusal:
        return refusal


def _map_floats(change, arguments):
    def each(tensor):
        return change(tensor) if tensor.is_floating_point() else tensor

    arguments = tree_map_only(torch.Tensor, each, arguments)
    return tree_map_only(
        torch.dtype, lambda d: torch.float64 if d.is_floating_point else d, arguments
    )


def _in_float64(function, args, kwargs, change=torch.Tensor.double):
    args, kwargs = _map_floats(change, (args, kwargs))
    return wide(as_array(function(*args, **kwargs)))


def exact(actual, expected, function, args, kwargs):
    assert_matches(actual, expected)


def stably(actual, expected, function, args, kwargs):
    """Ours is stable even where it is not asked to be."""
    if actual.tobytes() == expected.tobytes():
        return
    x, dim, descending = (*args, *(None, -1, False)[len(args) :])
    stable = x.sort(**{"dim": dim, "descending": descending} | kwargs | {"stable": True})
    is_order = np.array_equal(expected, as_array(tree_leaves(function(*args, **kwargs))[-1]))
    assert_matches(actual, stable.indices if is_order else stable.values)


def selected(actual, expected, function, args, kwargs):
    """Exact, but torch does not say which of equal elements it names. Ours is the stable choice."""
    values, indices = function(*args, **kwargs)
    if not np.array_equal(expected, as_array(indices)) or np.array_equal(actual, expected):
        return assert_matches(actual, expected)
    x, k, dim, flag = (*args, *(None, None, -1, None)[len(args) :])[:4]
    is_top = "topk" in function.__name__
    order = x.argsort(dim=dim, descending=is_top and flag is not False, stable=True)
    stable = order.narrow(dim, 0, k) if is_top else order.narrow(dim, k - 1, 1)
    named = x.gather(dim, stable).reshape(values.shape)
    torch.testing.assert_close(named, values, rtol=0, atol=0, equal_nan=True)
    return assert_matches(actual, stable.reshape(indices.shape))


def _spread(tensor):
    """The same values, at strides that keep ATen out of its vector loops."""
    return torch.stack([tensor, tensor], -1)[..., 0]


def _in_vectors(function, args, kwargs):
    """The answer of ATen's vector loops alone, which leave the last elements to a scalar one."""
    shape = torch.broadcast_shapes(
        *(each.shape for each in tree_leaves((args, kwargs)) if torch.is_tensor(each))
    )

    def tiled(tensor):
        return tensor.expand(shape).reshape(-1).repeat(64) if tensor.ndim else tensor

    args, kwargs = tree_map_only(torch.Tensor, tiled, (args, kwargs))
    return function(*args, **kwargs).reshape(-1)[: shape.numel()].reshape(shape)


def other_loops(function, args, kwargs):
    """What ATen's scalar loop answers, and what its vector loop does."""
    spread_args, spread_kwargs = tree_map_only(torch.Tensor, _spread, (args, kwargs))
    return [function(*spread_args, **spread_kwargs), _in_vectors(function, args, kwargs)]


def elementwise(name):
    """Within 4 ULP of float32 or 1 of 16 bits, of either of ATen's loops, or the op's own bound."""

    def judge(actual, expected, function, args, kwargs):
        if not is_float(expected.dtype) or not any(map(torch.is_tensor, args)):
            return assert_matches(actual, expected, ulp=1)
        operands = [as_array(each) for each in args[:2] if each is not None]
        with np.errstate(all="ignore"):
            operands = [wide(each).astype(expected.dtype) for each in operands]
            bound = elementwise_bound(name, *operands, alpha=kwargs.get("alpha", 1))
        ulp = 4 if expected.itemsize == 4 else 1
        try:
            return assert_matches(actual, expected, ulp=ulp, **bound)
        except AssertionError:
            others = other_loops(function, args, kwargs)
        inputs = {f"input {n}": np.broadcast_to(x, expected.shape) for n, x in enumerate(operands)}
        return assert_matches(actual, expected, ulp=ulp, accept=others, inputs=inputs, **bound)

    return judge


def _against_float64(actual, expected, truth, scale):
    with np.errstate(all="ignore"):
        atol = 8 * FLOAT32_STEP * np.nan_to_num(scale, posinf=0)
        assert_matches(actual, truth.astype(expected.dtype), ulp=1, atol=atol, accept=[expected])


def summed(actual, expected, function, args, kwargs):
    """Against float64, within 8 float32 steps of the same operator on the magnitudes."""
    if not is_float(expected.dtype):
        return assert_matches(actual, expected)
    positive = kwargs | {name: abs(kwargs[name]) for name in kwargs.keys() & {"alpha", "beta"}}
    magnitudes = _in_float64(function, args, positive, lambda each: each.double().abs())
    return _against_float64(actual, expected, _in_float64(function, args, kwargs), abs(magnitudes))


def scaled(actual, expected, function, args, kwargs):
    """Against float64, within 8 float32 steps of the largest result: for what is normalized."""
    truth = _in_float64(function, args, kwargs)
    return _against_float64(actual, expected, truth, abs(truth[np.isfinite(truth)]).max(initial=0))


def attended(actual, expected, function, args, kwargs):
    """As `scaled`, plus one step of the largest score: exp turns its error into a relative one."""
    truth = _in_float64(function, args, kwargs)
    query, key = (np.linalg.norm(wide(as_array(each)), axis=-1).max(initial=0) for each in args[:2])
    score = query * key * abs(kwargs.get("scale") or max(args[0].shape[-1], 1) ** -0.5)
    largest = abs(truth[np.isfinite(truth)]).max(initial=0)
    return _against_float64(actual, expected, truth, largest * (1 + score / 8))


def disagreement(ours, theirs, args, kwargs, device, storage, judge=exact):
    """Say how the two differ in a call: in refusing it, or in shape, dtype or values."""
    expected = torch_answer(theirs, args, kwargs)
    actual = our_answer(ours, args, kwargs, device, storage)
    if isinstance(expected, Exception):
        return None if isinstance(actual, Exception) else f"accepted, but torch says: {expected}"
    if isinstance(actual, Exception):
        return f"refused: {actual}"
    expected = [as_array(each) for each in tree_leaves(expected)]
    if len(actual) != len(expected):
        return f"{len(actual)} results, not {len(expected)}"
    try:
        for pair in zip(actual, expected, strict=True):
            judge(*pair, theirs, args, kwargs)
    except AssertionError as difference:
        return str(difference)
    return None


def describe(args, kwargs):
    def brief(tensor):
        return f"{name_of(tensor.dtype)}{list(tensor.shape)}"

    args, kwargs = tree_map_only(torch.Tensor, brief, (args, kwargs))
    return ", ".join([*map(str, args), *(f"{key}={value}" for key, value in kwargs.items())])


def assert_none(problems):
    __tracebackhide__ = True
    assert not problems, f"{len(problems)} calls differ:\n" + "\n".join(problems[:12])
