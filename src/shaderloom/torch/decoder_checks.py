"""Shows that keys and values are all that a language model carries from one token to the next.

The model runs on a few tokens, in torch. Nothing here knows one architecture from another.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.progress import progress_bar
from shaderloom.torch.decomposition import without_onednn

_PROBE_TOKENS = 16
_MASK_ROWS = 256
_NARROW = (torch.float16, torch.bfloat16)
_UNSUPPORTED_SETTINGS = {"s_aux": "sinks (s_aux)", "position_bias": "a position_bias"}

_attend: ContextVar[Callable[..., Any]] = ContextVar("attend")


class Layer(NamedTuple):
    """One call of attention."""

    shapes: tuple[torch.Size, torch.Size]
    """Of its keys and its values: [1, heads, tokens, size]."""
    window: int | None
    softcap: float | None = None


class Refusal(Exception):
    """A reason, to which `refusing` adds the model's name."""


def require_size(name: str, value: Any, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise ArgumentError(f"{name} must be an integer of {least} or more, not {value!r}.")


def require_model(owner: str, model: Any) -> None:
    if not all(hasattr(model, name) for name in ("config", "get_input_embeddings")):
        raise ArgumentError(f"{owner} takes a model of transformers, not a {type(model).__name__}.")


@contextmanager
def refusing(model: Any, step: str, owner: str) -> Iterator[None]:
    """Turn any failure into an error that names the model."""
    try:
        yield
    # A model may fail in any way, once it is called as what it is not.
    except Exception as error:
        first_line, *rest = str(error).strip().splitlines() or [""]
        # torch lists the conditions on sizes that it could not prove.
        first_line += next((f" {x.strip(' -')}" for x in rest if x.lstrip().startswith("- ")), "")
        ours = isinstance(error, Refusal)
        reason = error if ours else f"{step} raised {type(error).__name__}: {first_line}"
        message = f"{owner} cannot serve {type(model).__name__}: {reason}"
        raise UnsupportedError(message) from (None if ours else error)


@contextmanager
def replaced_attention(
    model: Any, attend: Callable[..., Any], make_mask: Callable[..., Any] | None = None
) -> Iterator[None]:
    """Of transformers' hooks, these change least between its releases."""
    from transformers import AttentionInterface, AttentionMaskInterface

    # The model makes no mask for a name that has no mask function.
    name = "shaderloom_masked" if make_mask else "shaderloom_cached"
    AttentionInterface.register(name, _call_attend)
    if make_mask:
        AttentionMaskInterface.register(name, make_mask)
    previous = _attend.set(attend)
    try:
        with _implementation(model, name):
            yield
    finally:
        _attend.reset(previous)


@contextmanager
def _implementation(model: Any, name: str) -> Iterator[None]:
    configs = [model.config]
    if getattr(model.config, "is_encoder_decoder", False):
        # T5's decoder has a copy.
        configs.append(model.get_decoder().config)
    usual = [config._attn_implementation for config in configs]
    for config in configs:
        config._attn_implementation = name
    try:
        yield
    finally:
        for config, own in zip(configs, usual, strict=True):
            config._attn_implementation = own


@contextmanager
def probing(model: Any, owner: str) -> Iterator[float]:
    """For trial runs, which leave the model as it was. Yield the error that rounding explains."""
    with (
        progress_bar("Checking the model"),
        refusing(model, "Running it", owner),
        torch.no_grad(),
        _restored(model),
        _precise(model) as bound,
    ):
        yield bound


def _call_attend(*args: Any, **settings: Any) -> Any:
    return _attend.get()(*args, **settings)


def proven_layers(
    model: Any,
    max_length: int,
    batched: bool,
    decoder: Callable[[list[Layer], int, int], Callable[..., Tensor]],
) -> list[Layer]:
    """Return the model's attention layers, or refuse it.

    `decoder` makes caches of a length and a batch size, and a function from tokens and positions to
    the last logits.
    """
    positions = getattr(model.config, "max_position_embeddings", None) or max_length
    count = min(_PROBE_TOKENS, max_length, max(positions, 2))
    with probing(model, "CachedDecoder") as bound:
        if getattr(model.config, "is_encoder_decoder", False):
            raise Refusal("It is an encoder-decoder. CachedEncoderDecoder takes some of those.")
        tokens = sample_integers(model.get_input_embeddings().weight.shape[0], count)[None]
        layers, last = _isolated_layers(model, tokens, max_length)
        _check_positions(model, tokens[:, -1:], count - 1, last, max_length, bound)

        # With SDPA, transformers may leave a soft cap out.
        is_capped = any(layer.softcap for layer in layers)
        with _implementation(model, "eager") if is_capped else nullcontext():
            expected = model(input_ids=tokens, use_cache=True).logits
        require_same_logits(decoder(layers, count, 1), tokens, expected, bound)
        if batched:
            ends = torch.tensor([count // 2 - 1, count - 1])
            places = torch.arange(count).minimum(ends[:, None])
            logits = decoder(layers, count, 2)(tokens[0, places], places)
            if not _agree([logits], [expected[0, ends]], bound):
                raise Refusal("In a batch, its logits are not those that it gives for each text.")
    return layers


def require_same_logits(
    step: Callable[..., Tensor], tokens: Tensor, expected: Tensor, bound: float
) -> None:
    """`step` reads the tokens in two halves."""
    start, count = 0, tokens.shape[1]
    for end in (count // 2, count):
        logits = step(tokens[:, start:end], torch.arange(start, end))
        if not _agree([logits], [expected[:, end - 1]], bound):
            raise Refusal(
                f"With a key-value cache, its logits at position {end - 1} are not those that "
                "it gives for the whole text."
            )
        start = end


def sample_integers(limit: int, count: int) -> Tensor:
    seeded = torch.Generator().manual_seed(0)
    return torch.tensor(torch.randint(limit, (count,), generator=seeded, device="cpu").tolist())


def _check_positions(
    model: Any, token: Tensor, position: int, inputs: list[Tensor], max_length: int, bound: float
) -> None:
    """`inputs` are what the token gave to attention at that position of a text."""
    uncounted = Refusal(
        "What a token gives to attention does not follow from it and its position_ids. "
        "The model counts positions in its own way, or keeps other state."
    )
    if not _agree(_first_inputs(model, token, [position]), inputs, bound):
        raise uncounted
    end = max_length - 1
    # Past the end of a table of positions, decoding raises too.
    with suppress(IndexError, RuntimeError):
        if not _agree(_first_inputs(model, token.repeat(1, 2), [position, end]), inputs, bound):
            raise Refusal(
                f"Earlier keys change as a text grows to {max_length} tokens, as with dynamic "
                "rotary scaling. A smaller max_length may do."
            )
        # A count of the model's own may matter only late in a text.
        counted = _first_inputs(model, token, [end], **_cache_claiming(model, end))
        if not _agree(_first_inputs(model, token, [end]), counted, bound):
            raise uncounted


def _cache_claiming(model: Any, length: int) -> dict[str, Any]:
    """The argument that gives a model a cache which holds nothing and reports a length."""
    from transformers import DynamicCache

    cache: Any = DynamicCache()
    cache.get_seq_length = lambda *_, **__: length
    cache.update = lambda key, value, *_, **__: (key, value)
    # transformers renamed it, and a model's **kwargs would swallow the wrong name.
    is_renamed = "cache" in inspect.signature(model.forward).parameters
    return {"cache" if is_renamed else "past_key_values": cache}


def _agree(actual: list[Tensor], expected: list[Tensor], bound: float) -> bool:
    def is_close(a: Tensor, b: Tensor) -> bool:
        # A model may rule tokens out with the lowest logit there is.
        usual = b.abs() < torch.finfo(b.dtype).max
        return bool(torch.where(a == b, 0, a - b).norm() <= bound * b[usual].norm())

    return len(actual) == len(expected) and all(map(is_close, actual, expected))


def _own_values(query: Tensor, value: Tensor) -> Tensor:
    """The result of attention in which each token sees only itself."""
    return value.repeat_interleave(query.shape[1] // value.shape[1], 1).transpose(1, 2).contiguous()


def _isolated_layers(
    model: Any, tokens: Tensor, max_length: int
) -> tuple[list[Layer], list[Tensor]]:
    """Cut attention's paths between tokens, and make one token NaN: no other may become so.

    NaN survives every weight, so this finds a convolution or a recurrence however weak it is.
    Return the layers, and the last token's queries, keys and values.
    """
    count, layers, last = tokens.shape[1], list[Layer](), list[Tensor]()
    poisoned = torch.arange(count) == count // 2 - 1
    masks: dict[Tensor, Callable[..., Tensor]] = {}
    windows: dict[Tensor, int | None] = {}
    names = {module: name for name, module in model.named_modules()}

    def require_clean(x: Tensor, place: str) -> None:
        if x[..., ~poisoned, :].isnan().any():
            raise Refusal(
                f"Tokens reach each other outside attention, before {place}, as in a convolution "
                "or a recurrence. A key-value cache does not hold that state."
            )

    def make_mask(*_: Any, mask_function: Callable[..., Tensor], **__: Any) -> Tensor:
        causal = torch.ones(1, 1, count, count, dtype=torch.bool).tril()
        masks[causal] = mask_function
        return causal

    def attend(
        module: Any, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **settings: Any
    ) -> tuple[Tensor, None]:
        place, mask = names.get(module, "attention"), (*rest, settings.get("attention_mask"))[0]
        for name in _UNSUPPORTED_SETTINGS:
            if settings.get(name) is not None:
                raise Refusal(f"{place} is attention with {_UNSUPPORTED_SETTINGS[name]}.")
        for x in (query, key, value):
            if x.ndim != 4 or (x.shape[0], x.shape[2]) != (1, count):
                raise Refusal(f"{place} does not have one query, key and value for each token.")
            require_clean(x, place)
            last.append(x[:, :, -1].clone())
        if mask is not None and mask not in windows:
            if mask not in masks:
                raise Refusal(f"{place} takes a mask that the model computes itself.")
            windows[mask] = _window(masks[mask], max_length, place)
        window = settings.get("sliding_window") if mask is None else windows[mask]
        layers.append(Layer((key.shape, value.shape), window, settings.get("softcap")))
        return _own_values(query, value).masked_fill(poisoned[:, None, None], torch.nan), None

    def poison(module: Any, inputs: Any, embedded: Tensor) -> Tensor:
        return embedded.masked_fill(poisoned[:, None], torch.nan)

    with (
        model.get_input_embeddings().register_forward_hook(poison),
        replaced_attention(model, attend, make_mask),
    ):
        output = model(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False)
    if not layers:
        raise Refusal("No layer of it calls attention through transformers' AttentionInterface.")
    require_clean(output.logits, "the logits")
    return layers, last


def _window(mask_function: Callable[..., Tensor], max_length: int, place: str) -> int | None:
    """How many keys a query sees, or None for all. The mask must be causal, with one window."""
    queries = torch.cat([torch.tensor([max_length - 1]), sample_integers(max_length, _MASK_ROWS)])[
        :, None
    ]
    keys, first = torch.arange(max_length)[None], torch.tensor(0)
    ages = queries - keys
    visible = mask_function(first, first, queries, keys).expand_as(ages)
    window = int(visible[0].sum())
    if not torch.equal(visible, (ages >= 0) & (ages < window)):
        raise Refusal(
            f"Over {max_length} positions, the mask of {place} is neither causal nor a sliding "
            "window."
        )
    return window if window < max_length else None


def _first_inputs(model: Any, tokens: Tensor, positions: list[int], **more: Any) -> list[Tensor]:
    """The first token's queries, keys and values, when each token sees only itself."""
    found: list[Tensor] = []

    def attend(_: Any, query: Tensor, key: Tensor, value: Tensor, *__: Any, **___: Any) -> Any:
        found.extend(x[:, :, 0].clone() for x in (query, key, value))
        return _own_values(query, value), None

    with replaced_attention(model, attend):
        model(input_ids=tokens, position_ids=torch.tensor([positions]), use_cache=False, **more)
    return found


@contextmanager
def _restored(model: Any) -> Iterator[None]:
    """Undo what the probes leave in a model that keeps state on its modules."""
    tables = [
        x for each in model.modules() for x in (vars(each), each._buffers, each._forward_hooks)
    ]
    copies = [dict(table) for table in tables]
    tensors = {id(x): x for table in tables for x in table.values() if type(x) is Tensor}
    values = [x.clone() for x in tensors.values()]
    try:
        yield
    finally:
        for table, copy in zip(tables, copies, strict=True):
            table.clear()
            table.update(copy)
        with torch.inference_mode():
            for tensor, value in zip(tensors.values(), values, strict=True):
                if not torch.equal(tensor, value):
                    tensor.copy_(value)


@contextmanager
def _precise(model: Any) -> Iterator[float]:
    """Compute on its device, in float32 if possible. Yield the error that rounding explains."""
    weights = list(model.parameters())
    narrow = any(each.dtype in _NARROW for each in weights)
    # Quantized weights are tensor subclasses, which need not convert.
    plain = all(type(each) is torch.nn.Parameter for each in weights)
    with ExitStack() as stack:
        stack.enter_context(torch.device(model.device))
        # oneDNN may round float32 operands, after `set_float32_matmul_precision`.
        stack.enter_context(without_onednn())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if narrow and plain:
            stack.enter_context(_InFloat32())
        yield 1e-3 if plain else 0.1


class _InFloat32(TorchFunctionMode):
    """Widens each weight as it is read, so that no copy of the model is held."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ == "__get__":
            return func(*args)
        return func(*_widened(args), **{k: _widened(v) for k, v in (kwargs or {}).items()})


def _widened(x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)(map(_widened, x))
    if isinstance(x, Tensor):
        return x.float() if x.dtype in _NARROW else x
    return torch.float32 if isinstance(x, torch.dtype) and x in _NARROW else x
