"""Makes calls in eager torch and through the front end, and says how each pair of answers differs.

Tracing is slow, so the calls go into one model. Only if that fails is each traced alone.
"""

import copy
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._dynamo.exc import BackendCompilerFailed
from torch.export import Dim
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

import shaderloom as sl
import shaderloom.torch
from shaderloom.testing.compare import as_array, assert_matches, is_float
from shaderloom.testing.standard.contract import FLOAT32_STEP, wide
from torch_models import export_function
from torch_peer import describe, other_loops, torch_answer

ROUTES = ("export", "backend")
_TINY = 2.0**-126


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple
    kwargs: dict

    def answer(self):
        """Eager's results, and then the arguments, which it may have written."""
        args, kwargs = pytree.tree_map_only(torch.Tensor, _copied, (self.args, self.kwargs))
        result = torch_answer(self.function, args, kwargs)
        if isinstance(result, Exception):
            return result
        return _as_real((result, _tensors((args, kwargs))))

    def __str__(self):
        return describe(self.args, self.kwargs)


class Outcome(NamedTuple):
    call: Call
    kind: str
    """agrees, differs or refused; or, where torch itself fails, invalid or untraced."""
    text: str = ""


class UntracedError(Exception):
    """torch cannot make a graph of the calls."""


def _tensors(tree):
    return [each for each in pytree.tree_leaves(tree) if torch.is_tensor(each)]


def _as_real(tree):
    def pairs(x):
        return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x.resolve_neg()

    return pytree.tree_map_only(torch.Tensor, pairs, tree)


def _copied(tensor):
    """With its strides and its offset, and the memory around it."""
    return copy.deepcopy(tensor) if tensor.layout is torch.strided else tensor.clone()


def _exported(model, tensors, device, dynamic=False, **options):
    sizes = [dict.fromkeys(range(x.ndim), Dim.AUTO) for x in tensors] if dynamic else None
    try:
        exported = export_function(model, *tensors, sizes=sizes or None)
    except Exception as error:
        raise UntracedError(repr(error)) from None
    return shaderloom.torch.compile(exported, device, **options)(*tensors)


def _through_backend(model, tensors, device, dynamic=False, **options):
    torch.compiler.reset()
    options = {"device": device, **options}
    compiled = torch.compile(
        model, backend="shaderloom", fullgraph=True, dynamic=dynamic, options=options
    )
    try:
        return compiled(*tensors)
    except BackendCompilerFailed as error:
        inner = error.inner_exception
        raise (
            UntracedError(repr(inner)) if type(inner).__module__.startswith("torch") else inner
        ) from None
    except torch._dynamo.exc.TorchDynamoException as error:
        raise UntracedError(repr(error)) from None


def compiled_answers(calls, route, device, **options):
    """For each call, what `Call.answer` gives in eager."""
    given = list(map(_copied, _tensors([call[1:] for call in calls])))
    flat = [(call.function, *pytree.tree_flatten(call[1:])) for call in calls]

    def model(*tensors):
        waiting, results = list(tensors), []
        for function, leaves, spec in flat:
            own = [waiting.pop(0) if isinstance(x, torch.Tensor) else x for x in leaves]
            args, kwargs = pytree.tree_unflatten(own, spec)
            results.append(pytree.tree_leaves(function(*args, **kwargs)))
        return results

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        run = _exported if route == "export" else _through_backend
        results = run(model, given, device, **options)
    return [
        (result, [given.pop(0) for _ in _tensors(call[1:])])
        for call, result in zip(calls, results, strict=True)
    ]


def outcomes(calls, route, device, judge, **options):
    answers = [call.answer() for call in calls]
    valid = [not isinstance(each, Exception) for each in answers]
    if not all(valid):
        kept = [call for call, is_valid in zip(calls, valid, strict=True) if is_valid]
        rest = iter(outcomes(kept, route, device, judge, **options) if kept else ())
        pairs = zip(calls, valid, strict=True)
        return [next(rest) if is_valid else Outcome(call, "invalid") for call, is_valid in pairs]
    try:
        ours = compiled_answers(calls, route, device, **options)
    except (sl.UnsupportedError, sl.ArgumentError, UntracedError) as error:
        if len(calls) > 1:
            return [outcomes([call], route, device, judge, **options)[0] for call in calls]
        kind = "refused" if isinstance(error, sl.Error) else "untraced"
        return [Outcome(calls[0], kind, str(error))]
    return [_judged(*each, judge) for each in zip(calls, ours, answers, strict=True)]


def _judged(call, ours, theirs, judge):
    actual, expected = pytree.tree_leaves(_as_real(ours)), pytree.tree_leaves(theirs)
    if len(actual) != len(expected):
        return Outcome(call, "differs", f"{len(actual)} results, not {len(expected)}")
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        try:
            if not torch.is_tensor(wanted):
                assert not torch.is_tensor(got), f"a tensor, not {wanted!r}"
                assert got == wanted, f"{got!r}, not {wanted!r}"
            elif (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
                raise AssertionError(f"{describe([got], {})}, not {describe([wanted], {})}")
            elif not torch.equal(got, wanted) or judge in (exact, elementwise):
                # A float64 scalar is computed in float32.
                got, wanted = (x.float() if x.dtype is torch.float64 else x for x in (got, wanted))
                judge(as_array(got), as_array(wanted), call, number)
        except AssertionError as difference:
            return Outcome(call, "differs", f"result {number}: {difference}")
    return Outcome(call, "agrees")


def _in_float64(call, number, expected):
    """Eager's answer for the same arguments in float64, if it has one."""

    def widened(x):
        if torch.is_tensor(x):
            return x.double() if x.is_floating_point() else x
        return torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x

    answer = Call(call.function, *pytree.tree_map(widened, call[1:])).answer()
    if isinstance(answer, Exception):
        return wide(expected)
    truth = wide(as_array(pytree.tree_leaves(answer)[number]))
    return truth if truth.shape == expected.shape else wide(expected)


def _without_subnormals(call):
    """A driver may flush them, also where they are only a step on the way to the result."""
    torch.set_flush_denormal(True)
    try:
        return call.answer()[0]
    finally:
        torch.set_flush_denormal(False)


def _largest(array):
    return abs(array[np.isfinite(array)]).max(initial=0)


def exact(actual, expected, call, number):
    assert_matches(actual, expected)


def unspecified(actual, expected, call, number):
    """Any values are right. The shape and the dtype have been compared."""


def elementwise(actual, expected, call, number):
    """Within 16 ULP of float32 or 1 of 16 bits: of either of ATen's loops, or of float64."""
    if not is_float(expected.dtype):
        return assert_matches(actual, expected)
    ulp = 16 if expected.itemsize == 4 else 1
    try:
        return assert_matches(actual, expected, ulp=ulp)
    except AssertionError:
        others = [] if number else [*other_loops(*call), _without_subnormals(call)]
    with np.errstate(all="ignore"):
        truth = _in_float64(call, number, expected)
        truth = np.where(np.isfinite(wide(expected)), truth, wide(expected))
        bound = 2 * np.nan_to_num(abs(wide(expected) - truth), posinf=0)
        # A driver may flush the subnormal of which a subnormal result is made.
        bound += _TINY * ((abs(truth) < _TINY) & (wide(expected) != 0))
        others.append(truth.astype(expected.dtype))
    inputs = {f"input {n}": each for n, each in enumerate(_tensors(call[1:]))}
    return assert_matches(actual, expected, ulp=ulp, atol=bound, accept=others, inputs=inputs)


def composite(actual, expected, call, number):
    """NaN and infinities as in eager, and the rest about as near float64 as eager is.

    That is twice eager's own greatest error, plus 32 float32 steps of the largest result.
    """
    try:
        _near_float64(actual, expected, call, number)
    except AssertionError:
        # Eager's plain kernels are right too. oneDNN skips a convolution's padding where they
        # multiply zeros, and flash attention gives 0 for a row of NaN.
        without_onednn = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
        with without_onednn, sdpa_kernel(SDPBackend.MATH):
            own = pytree.tree_leaves(call.answer())[number]
        own = own.float() if own.dtype is torch.float64 else own
        _near_float64(actual, as_array(own), call, number)


def _near_float64(actual, expected, call, number):
    if not is_float(expected.dtype):
        return assert_matches(actual, expected)
    with np.errstate(all="ignore"):
        truth = _in_float64(call, number, expected)
        own_error = _largest(wide(expected) - truth)
        truth = np.where(np.isfinite(wide(expected) - truth), truth, wide(expected))
        bound = 2 * own_error + 32 * FLOAT32_STEP * _largest(truth) + _TINY
        return assert_matches(actual, expected, ulp=1, atol=bound, accept=[truth])
