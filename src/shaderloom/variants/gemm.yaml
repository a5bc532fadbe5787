# Within a size class the first tile that the device can run is the default, and the others are
# candidates for `shaderloom tune`.

.floats: &floats [float32, float16, bfloat16]
.epilogue: &epilogue {expression: x}

.size_classes: [&few_rows 0, &few_rows_across 1, &few_rows_shallow 2, &small 3, &medium 4, &large 5]

gemm:
  template: gemm/gemm.glsl
  description: Batched matrix products with a fused epilogue.
  defaults: {<<: *epilogue, a_holds: null, b_holds: null, weight_bits: 0, native_dot: false}
  axes:
    path:
      cooperative:
        priority: 1
        optional: true
        # Two workgroups with one stage each hide each other's barriers, and beat one with two.
        tile:
          - {size_class: *large, tile_m: 128, tile_n: 128, tile_k: 32, stages: 1, subgroups_m: 2, subgroups_n: 2, subgroups_k: 1}
          - {size_class: *medium, tile_m: 64, tile_n: 64, tile_k: 64, stages: 1, subgroups_m: 2, subgroups_n: 2, subgroups_k: 1}
          - {size_class: *small, tile_m: 16, tile_n: 32, tile_k: 128, stages: 1, subgroups_m: 1, subgroups_n: 1, subgroups_k: 4}
          - {size_class: *small, tile_m: 32, tile_n: 32, tile_k: 32, stages: 2, subgroups_m: 2, subgroups_n: 2, subgroups_k: 1}
      tiled:
        tile:
          - {size_class: *large, tile_m: 128, tile_n: 128, tile_k: 8, stages: 2, group_size: 128, lanes_n: 8}
          - {size_class: *large, tile_m: 128, tile_n: 64, tile_k: 8, stages: 2, group_size: 128, lanes_n: 8}
          - {size_class: *medium, tile_m: 64, tile_n: 64, tile_k: 8, stages: 2, group_size: 128, lanes_n: 16}
          - {size_class: *small, tile_m: 32, tile_n: 32, tile_k: 16, stages: 2, group_size: 64, lanes_n: 8}
      few_rows:
        tile:
          - {size_class: *few_rows, tile_n: 4, tile_k: 2048, group_size: 64}
          - {size_class: *few_rows_across, tile_n: 128, tile_k: 32, group_size: 128}
          - {size_class: *few_rows_shallow, tile_n: 8, tile_k: 512, group_size: 128}
    operands:
      alike:
      # float32 activations with weights that stay 16 bits wide.
      float16_weights: &mixed {b_holds: float16, dtype: float32, storage: buffer, logical_dtype: float32}
      bfloat16_weights: {<<: *mixed, b_holds: bfloat16}
      # fp32_precision="bf16" on matrix hardware. The other paths round as they load.
      bfloat16_products: {<<: *mixed, a_holds: bfloat16, b_holds: bfloat16}
      int8_weights: {weight_bits: 8, storage: buffer}
      int4_weights: {weight_bits: 4, storage: buffer}
      int8_dot: &int8 {a_holds: int32, b_holds: int32, native_dot: true, dtype: float32, storage: buffer, logical_dtype: float32}
      int8_unpacked: {<<: *int8, native_dot: false}
    dtype: *floats
    storage: [buffer, texture]
  constants:
    logical_dtype: {held_by: dtype}
    tile: [{size_class: 0}]
  exclude:
    - {path: cooperative, storage: texture}
    - {path: cooperative, dtype: float32, operands: [alike, float16_weights, bfloat16_weights, int8_weights, int4_weights, int8_dot, int8_unpacked]}
    - {path: [tiled, few_rows], operands: bfloat16_products}
    # Only the commonest operands have tiles for every size.
    - {path: tiled, size_class: [*small, *large], storage: texture}
    - {path: tiled, size_class: [*small, *large], dtype: float32, logical_dtype: [float16, bfloat16]}
    - {path: tiled, size_class: [*small, *large], operands: [int8_weights, int4_weights, int8_unpacked]}
    - {path: cooperative, operands: [int8_weights, int4_weights, bfloat16_products], stages: 2}
    - {path: tiled, tile_n: 64, size_class: *large, operands: [float16_weights, bfloat16_weights, int8_dot]}
    - {size_class: *few_rows_across, operands: [int8_weights, int4_weights, int8_dot, int8_unpacked]}
  test: {cases: "shaderloom.testing.standard.products:gemm"}
  tune: {fixed: size_class, cases: "shaderloom.testing.standard.workloads:gemm"}

gemm_merge:
  template: gemm/merge.glsl
  description: Adds up the parts of a product whose k was split, and runs its epilogue.
  defaults: *epilogue
  axes: &every_float {dtype: *floats, storage: [buffer, texture]}
  constants: &logical
    logical_dtype: {held_by: dtype}
  test: {cases: "shaderloom.testing.standard.products:gemm_merge"}

depthwise:
  template: convolution/depthwise.glsl
  description: A convolution with one input channel in each group, and the epilogue of gemm.
  defaults: *epilogue
  axes: *every_float
  constants: *logical
  test: {cases: "shaderloom.testing.standard.images:depthwise"}

pool:
  template: convolution/pool.glsl
  description: Max, average and adaptive pooling.
  axes:
    op:
      max: {start: -SL_INF, combine: "sl_max(a, b)"}
      mean: {start: "0.0", combine: a + b}
    <<: *every_float
  constants: *logical
  test: {cases: "shaderloom.testing.standard.images:pool"}
