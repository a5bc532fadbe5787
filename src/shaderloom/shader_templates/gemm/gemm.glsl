{#
  out = epilogue(A B), for batches of matrices. A path gives multiply_tile(); the operands and the
  epilogue are the same for all. A "line" is a row of A or a column of B, and k runs along it.
#}
{% import "lib/sl.glsl" as sl %}
{% import "gemm/operands.glsl" as matrices %}
{% import "gemm/quantized.glsl" as quantized %}
{% import "gemm/epilogue.glsl" as epilogue %}
{% set a_type = dtypes[a_holds or dtype] %}
{% set b_type = dtypes[b_holds or dtype] %}
{% set T, T4 = sl.scalar(a_type), sl.vector(a_type) %}
{{ sl.header(dtype) }}
{% if path == "cooperative" %}
{% import "lib/matrices.glsl" as cooperative %}
{{ cooperative.declare(a_type) }}
{% endif %}

{{ sl.workgroup("group_size", 128) }}
// Which shapes the tile is meant for. Only the launcher reads it.
{{ sl.constant("size_class", 0) }}
{{ sl.constant("tile_m", 1) }}
{{ sl.constant("tile_n", 32) }}
{{ sl.constant("tile_k", 32) }}
// Whether the last tile of k is not whole.
{{ sl.constant("ragged_k", true) }}
// Whether workgroups share k out, and leave their sums to merge.glsl.
{{ sl.constant("splits_k", false) }}
// A CPU gains little from unrolled products, and takes seconds to compile them.
{{ sl.constant("unrolls", true) }}

layout(push_constant) uniform Arguments {
    uint first_group;
    uint depth;
    uint depth_each;  // How much of k one workgroup takes.
    uint batches;
{% for name in "ab" %}
    uint {{ name }}_offset;
    uint {{ name }}_stride;
    uint {{ name }}_batch_strides[2];
{% endfor %}
    uint image_sizes[3];  // The input's height and width, and the output's width.
{{ epilogue.arguments() }}
};

{{ matrices.operand("a", "rows", a_type, storage) }}
{% if weight_bits %}
{{ quantized.weights(weight_bits) }}
{% else %}
{{ matrices.operand("b", "columns", b_type, storage, may_be_image=true) }}
{% endif %}
{{ epilogue.declare(dtype, storage, expression) }}
{{ sl.output("partials", dtypes.float32) }}

{% if T == "int" %}
{{ quantized.integer_products(native_dot) }}
{% else %}
vec4 multiply_add(float a, vec4 b, vec4 sums) { return fma(vec4(a), b, sums); }
float dot_add(vec4 a, vec4 b, float sum) {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
{% endif %}

uint batch, split;

// Takes four sums from a path, from `column` on. Those beyond the result are dropped.
void emit(uint row, uint column, {{ T4 }} sums) {
    if (row >= rows || column >= columns) return;
{% if T == "int" %}
    vec4 products = dequantize_sums(row, column, sums);
{% else %}
    vec4 products = sums;
{% endif %}
    if (splits_k) {
        uint line = (split * batches + batch) * rows + row;
        partials_texels[line * ((columns + 3) / 4) + column / 4] = products;
    } else {
        finish(batch, row, column, products);
    }
}

{% include "gemm/" ~ path ~ ".glsl" %}

void main() {
    uint tiles_m = (rows + tile_m - 1) / tile_m, tiles_n = (columns + tile_n - 1) / tile_n;
    uint group = SL_GROUP_INDEX;
    uint tile = group % (tiles_m * tiles_n), matrix = group / (tiles_m * tiles_n);
    split = matrix / batches;
    batch = matrix % batches;
    uint outer = batch / inner_batches, inner = batch % inner_batches;
    a_base = a_offset + inner * a_batch_strides[0] + outer * a_batch_strides[1];
    b_base = b_offset + inner * b_batch_strides[0] + outer * b_batch_strides[1];

    // Tiles go down bands of rows, so that those in flight share their operands in the cache.
    const uint BAND = 8;
    uint band = tile / (BAND * tiles_n), in_band = tile % (BAND * tiles_n);
    uint height = min(tiles_m - band * BAND, BAND);
    uint k = split * depth_each;
    multiply_tile(
        (band * BAND + in_band % height) * tile_m, in_band / height * tile_n,
        k, min(k + depth_each, depth));
}
