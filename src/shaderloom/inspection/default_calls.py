"""The calls whose pipelines are the standard library's default variants. They are only planned.

Each new pipeline is compiled for every GPU, so add a call where it takes another variant or sets
other specialization constants.
"""

from collections.abc import Iterator
from itertools import cycle, islice

from shaderloom.graph.fusion.chains import limits
from shaderloom.graph.fusion.masks import attention_by_position
from shaderloom.graph.fusion.rotary import rotary
from shaderloom.inspection.calls import Input, OperatorCall, call
from shaderloom.ops.families.channels_last import has_matrices, pack_filters, packed_conv2d
from shaderloom.ops.families.convolution import conv2d, window_of
from shaderloom.ops.families.matmul import linear
from shaderloom.ops.families.quantized_matmul import quantized_linear
from shaderloom.ops.families.random_kernels import advanced_generator
from shaderloom.ops.families.token_sampling import sample_token
from shaderloom.ops.families.windows import by_channel
from shaderloom.ops.fusion.mapping import run_term
from shaderloom.ops.fusion.terms import ADD, MUL, Term
from shaderloom.ops.planning.plan import Value

x = Input.of


def default_calls() -> Iterator[OperatorCall]:
    groups = _gemms, _quantized, _convolutions, _attention, _rows, _elementwise, _movement, _sorts
    for group in (*groups, _signals):
        for dtype in ("float32", "float16"):
            yield from (each._replace(dtype=dtype) for each in group(dtype == "float16"))


def _gemms(half: bool) -> Iterator[OperatorCall]:
    for rows in (1, 2, 4, 8):
        yield call("linear", x(rows, 512), x(1024, 512))
        yield call("linear", x(rows, 4096), x(4096, 4096))
    yield call("mm", x(1, 1024), x(1024, 4096))
    yield call("mm", x(8, 4096), x(4096, 512))
    yield call("linear", x(7, 2051), x(1001, 2051), x(1001), activation="gelu")
    for m, n, k in ((32, 64, 64), (512, 1536, 1024), (4096, 4096, 4096)):
        yield call("linear", x(m, k), x(n, k))
    yield call("mm", x(4096, 4096), x(4096, 4096))
    yield call("mm", x(2048, 2048, transposed=True), x(2048, 2048))
    yield call("mm", x(33, 67), x(67, 65))
    yield call("mm", x(515, 1023), x(1023, 1537))
    yield call("linear", x(2049, 1023), x(2051, 1023))
    for size_k in (2048, 8192):
        yield call(normalized_linear, x(1, size_k), x(size_k), x(4096, size_k))
    # Split K.
    yield call("linear", x(64, 8192), x(64, 8192), x(64), activation="relu")
    for m, n in ((512, 1536), (2048, 4096)):
        steps = {"activation": "gelu", "mul": x(m, n), "add": x(m, n)}
        yield call("linear", x(m, 1024), x(n, 1024), x(n), **steps)
    if not half:
        for rows in (1, 2048):
            yield call("linear", x(rows, 4096), x(4096, 4096, dtype="float16"), mixed=True)
        yield call("mm", x(512, 512, dtype="int8"), x(512, 512, dtype="int8"))
        yield call("mm", x(512, 512, dtype="int64"), x(512, 512, dtype="int64"))
        yield call("cdist", x(512, 64), x(512, 64), 3.0)


def _quantized(half: bool) -> Iterator[OperatorCall]:
    int8 = x(4096, 4096, dtype="int8"), x(4096)
    int4 = x(4096, 2048, dtype="uint8"), x(4096, 128)
    for rows in (1, 8, 2048):
        yield call("quantized_linear", x(rows, 4096), *int8)
        yield call("quantized_linear", x(rows, 4096), *int4)
        if not half:
            yield call("quantized_linear", x(rows, 4096, dtype="int8"), *int8, input_scales=x(rows))
    yield call(normalized_linear, x(1, 2048), x(2048), x(4096, 1024, dtype="uint8"), x(4096, 64))
    yield call("quantized_linear", x(4, 512), x(1024, 256, dtype="uint8"), x(1024, 16))
    yield call("quantized_linear", x(128, 4096), *int4, x(4096, 128, dtype="int8"), x(4096))
    yield call("quantized_linear", x(4, 2052), x(1001, 2052, dtype="int8"), x(1001, 513))
    yield call("quantized_embedding", x(512, dtype="int32"), *int4)
    if not half:
        yield call("quantize", x(512, 4096), 0.1)
        yield call("dequantize", *int8, axis=0)
        yield call("quantize_rows", x(512, 4096))


def _convolutions(half: bool) -> Iterator[OperatorCall]:
    yield call("conv2d", x(1, 16, 14, 14), x(32, 16, 3, 3), padding=1)
    yield call("conv2d", x(1, 3, 224, 224), x(64, 3, 7, 7), x(64), stride=2, padding=3)
    yield call(
        "conv2d", x(32, 128, 28, 28), x(128, 128, 3, 3), x(128), padding=1, activation="relu"
    )
    yield call("conv2d", x(1, 96, 56, 56), x(96, 1, 3, 3), x(96), padding=1, groups=96)
    if half:
        yield call("conv2d", x(16, 256, 56, 56), x(128, 256, 1, 1), x(128))
        yield call("conv2d", x(1, 96, 57, 57), x(96, 1, 7, 7), groups=96, activation="hardswish")
        yield call("avg_pool2d", x(1, 64, 56, 56), 2)
        yield call(channels_last_conv2d, x(16, 3, 224, 224), x(64, 3, 7, 7), stride=2)
        for images, channels, side in ((16, 64, 56), (16, 256, 14), (1, 128, 28), (1, 512, 7)):
            image = x(images, side, side, channels)
            yield call(channels_last_conv2d, image, x(channels, channels, 3, 3))
        yield call(channels_last_conv2d, x(16, 56, 56, 96), x(96, 1, 5, 5))
    else:
        yield call("max_pool2d", x(1, 64, 112, 112), 3, stride=2, padding=1)
        yield call("adaptive_avg_pool2d", x(1, 64, 57, 57), (7, 7))
        yield call("conv_transpose3d", x(1, 32, 8, 8, 8), x(32, 16, 2, 2, 2), stride=2)
        yield call("interpolate", x(1, 3, 480, 640), (224, 224), mode="bicubic", antialias=True)


def _attention(half: bool) -> Iterator[OperatorCall]:
    def attention(
        heads: int, queries: int, keys: int, size: int, **options: object
    ) -> OperatorCall:
        shared = x(1, heads // 4 if options.get("enable_gqa") else heads, keys, size)
        query = x(1, heads, queries, size)
        return call("scaled_dot_product_attention", query, shared, shared, **options)

    for size in (32, 64, 80, 96, 128):
        yield attention(8, 512, 512, size)
    for size in (64, 128):
        yield attention(32, 1, 4096, size, enable_gqa=True)
        yield attention(32, 2048, 2048, size, is_causal=True, enable_gqa=True)
        for queries, window in ((1, 0), (1, 1024), (512, 0)):
            query, cache = x(1, 32, queries, size), x(1, 8, 4096, size)
            positions, constants = x(queries, 1, dtype="int32"), {"window": window}
            yield call(attention_by_position, query, cache, cache, positions, None, True, constants)
    yield call(sample_token, x(1, 49152), x(1, 7, dtype="int32"))
    yield attention(8, 4, 300, 96 if half else 32)
    yield attention(8, 1, 100, 80, attn_mask=x(1, 100, dtype="bool"))
    yield attention(12, 197, 197, 64, attn_mask=x(197, 197))
    yield attention(8, 512, 512, 128, attn_mask=x(512, 512, dtype="bool"))


def _rows(half: bool) -> Iterator[OperatorCall]:
    for rows, size in ((4096, 30), (4096, 1024), (1, 4096), (2048, 8192), (4, 128256)):
        yield call("softmax", x(rows, size), -1)
    for rows, size in ((4096, 768), (2048, 8191)):
        yield call("layer_norm", x(rows, size), (size,), x(size), x(size))
    yield call("rms_norm", x(2048, 4096), (4096,), x(4096))
    yield call("sum", x(4096, 4096), 0)
    if half:
        yield call("group_norm", x(2, 320, 64, 64), 32, x(320), x(320))
        yield call("argmax", x(1, 128256), -1)
    else:
        yield call("log_softmax", x(512, 1000), -1)
        yield call("var", x(512, 4099), -1)
        yield call("var", x(4099, 511), 0)
        yield call("cumsum", x(64, 4096), -1)


def _elementwise(half: bool) -> Iterator[OperatorCall]:
    # From 2^20 elements on, an invocation takes several vec4s.
    large = x(2048, 4096)
    yield call("add", x(7, 33), x(33))
    yield call("pow", large, large)
    yield call("gelu", large)
    yield call("tan", large)
    yield call("to", large, "float32" if half else "float16")
    yield call(swiglu, large, large)
    if half:
        yield call("atan2", large, large)
        yield call("floor_divide", large, large)
        yield call("where", x(2048, 4096, dtype="bool"), large, 0.0)
        yield call(rotary, x(1, 32, 512, 128), x(512, 128), x(512, 128))
    else:
        yield call("add", large, large)
        yield call("remainder", large, large)
        yield call("arange", 0.0, 4096.0)
        yield call(long_chain, *[large, x(4096), x(2048, 1), large] * 2)


def _movement(half: bool) -> Iterator[OperatorCall]:
    def texture(*shape: int) -> Input:
        return x(*shape, storage="texture")

    yield call("to", x(64, 56, 56), storage="texture")
    yield call("linear", texture(512, 1024), texture(1536, 1024))
    if half:
        yield call("contiguous", x(1024, 4096, transposed=True))
        yield call("index_copy", x(1, 8, 4096, 128), 2, x(1, dtype="int64"), x(1, 8, 1, 128))
        yield call("add", texture(64, 56, 56), texture(64, 56, 56))
        yield call("conv2d", texture(1, 64, 56, 56), texture(64, 64, 3, 3), padding=1)
        yield call("softmax", texture(512, 1024), -1)
    else:
        yield call("contiguous", x(1023, 4095, transposed=True))
        yield call("view", x(512, 1024), "int16")
        yield call("embedding", x(512, dtype="int64"), x(8000, 1024))
        yield call("gather", x(512, 1000), 1, x(512, 7, dtype="int32"))


def _signals(half: bool) -> Iterator[OperatorCall]:
    if not half:
        yield call("stft", x(480000), 400, 160, window=x(400))
        yield call("rfft", x(16, 4 * 3 * 7 * 11 * 13))
        draw = x(4, dtype="int32"), 0
        yield call("randn", 4096, _draw=draw)
        yield call("randint", 10, (4096,), _draw=draw)
        yield call("multinomial", x(8, 4096), 4, True, _draw=draw)
        yield call(advanced_generator, *draw)


def _sorts(half: bool) -> Iterator[OperatorCall]:
    experts = x(8, 512, 1024, transposed=True)
    for rows in (2, 1024):
        yield call("grouped_mm", x(rows, 512), experts, offs=x(8, dtype="int32"))
    if not half:
        yield call("topk", x(1, 128256), 50)
        yield call("sort", x(5000, dtype="int64"))
        yield call("index_add", x(64, 32), 0, x(5000, dtype="int32"), x(5000, 32))
        yield call("histc", x(5000), 8, 0, 7)


def normalized_linear(input: Value, norm_weight: Value, *weight: Value) -> Value:
    """The weight is a matrix, or codes and their scales."""
    norm = {"dtype": input.dtype, "eps": 1e-5, "weight": norm_weight, "rounds_twice": True}
    product = quantized_linear if len(weight) > 1 else linear
    return product(input, *weight, _fused={"norm": norm})


def swiglu(gate: Value, up: Value) -> Value:
    silu = Term("unary_silu", (gate,), gate.dtype)
    return run_term(Term(MUL, (silu, up), gate.dtype), gate.shape)


def long_chain(*tensors: Value) -> Value:
    """As many steps and tensors as fusion would gather on the device."""
    (max_tensors, max_steps), first = limits(tensors[0].device), tensors[0]
    rows, term = (
        cycle(("tanh", "exp", "erf", "sin", "log1p")),
        Term(MUL, (first, first), first.dtype),
    )
    for other in islice(cycle(tensors[:max_tensors]), (max_steps - 1) // 2):
        unary = Term(f"unary_{next(rows)}", (term,), first.dtype)
        term = Term(ADD, (unary, other, 1.0), first.dtype)
    return run_term(term, first.shape)


def channels_last_conv2d(image: Value, weight: Value, stride: int = 1) -> Value:
    """As a graph runs it. The image is [batch, height, width, channels], unless it is RGB."""
    image = image if image.shape[1] == 3 else by_channel(image)
    padding, groups = weight.shape[2] // 2, image.shape[1] // weight.shape[1]
    if not has_matrices(image.device, image.dtype):
        return conv2d(image, weight, None, stride, padding, 1, groups)
    window, after = window_of(weight.shape[2:], stride, padding, 1)
    filters, how = (
        pack_filters(weight, groups > 1),
        {"depthwise": groups > 1, "channels_last": True},
    )
    return packed_conv2d(image, filters, None, tuple(window), after, groups, **how)
