# A GEMM takes the first tile whose `when` holds: that of its best size class, or else the path's
# last, when that class was not built or does not fit the device. Further tiles of one class are
# candidates for `shaderloom tune`. Only a device with registers to spare takes the larger tiles.
# The few_rows path computes its tile instead.
#
# `mixed` storage is for devices that bind few storage buffers, of which Vulkan promises four.
# The main operands are buffers, and the others, such as a bias or scales, are copied to textures.

.floats: &floats [float32, float16, bfloat16]
.storages: &storages [buffer, mixed, texture]
# The generator sets `fused` to the steps of a prologue and an epilogue.
.epilogue: &epilogue {fused: null}
.epilogue_inputs: &epilogue_inputs {bias: {view: true, optional: true}}

.size_classes: &size_classes
  FEW_ROWS: &few_rows 0
  SMALL: &small 3
  MEDIUM: &medium 4
  LARGE: &large 5
  FEW_REGISTERS: &few_registers 6

# B may be a matrix, an image's patches or quantized codes. The `operands` axis gives the dtypes.
.gemm_inputs: &gemm_inputs
  a: {shape: [outer_batches, inner_batches, rows, size_k], dtype: any, view: true}
  b: {dtype: any, view: true}
  <<: *epilogue_inputs

gemm:
  template: gemm/gemm.glsl
  description: Batched matrix multiplication with a fused epilogue.
  defaults:
    <<: *epilogue
    a_holds: null
    b_holds: null
    weight_bits: 0
    native_dot: false
    needs_a_along_k: false
    merged_by: gemm_merge
  axes:
    path:
      cooperative:
        priority: 1
        optional: true
        # Two workgroups with one stage each hide each other's barriers, and beat one with two.
        tile:
          - {size_class: *large, tile_m: 128, tile_n: 128, tile_k: 32, stages: 1, subgroups_m: 2, subgroups_n: 2, subgroups_k: 1}
          - {size_class: *small, tile_m: 16, tile_n: 32, tile_k: 128, stages: 1, subgroups_m: 1, subgroups_n: 1, subgroups_k: 4}
          - {size_class: *small, tile_m: 32, tile_n: 32, tile_k: 32, stages: 2, subgroups_m: 2, subgroups_n: 2, subgroups_k: 1}
          # One matrix of eight rows for each subgroup: a second spills on Intel.
          - {size_class: *few_registers, tile_m: 32, tile_n: 32, tile_k: 32, stages: 1, subgroups_m: 4, subgroups_n: 2, subgroups_k: 1}
          - {size_class: *medium, tile_m: 64, tile_n: 64, tile_k: 64, stages: 1, subgroups_m: 2, subgroups_n: 2, subgroups_k: 2}
        launch:
          values:
            matrix: device.matrix[a_holds or dtype]
            matrix_m: matrix[0]
            matrix_n: matrix[1]
            matrix_k: matrix[2]
            group_size: subgroups_m * subgroups_n * subgroups_k * device.subgroup_size
            results_at_once: 1 if device.registers < 255 else 4 if size_class == LARGE else 2
            skips_last_prefetch: device.registers >= 255 and size_k <= 512
          when: >-
            device.fast_matrices and matrix_m > 0 and not has_few_rows
            and subgroups_m * matrix_m <= tile_m
            and (size_class == MEDIUM or size_class == best_class if roomy
            else size_class == FEW_REGISTERS)
      tiled:
        tile:
          - {size_class: *large, tile_m: 128, tile_n: 128, tile_k: 8, stages: 2, group_size: 128, lanes_n: 8}
          - {size_class: *large, tile_m: 128, tile_n: 64, tile_k: 8, stages: 2, group_size: 128, lanes_n: 8}
          - {size_class: *small, tile_m: 32, tile_n: 32, tile_k: 16, stages: 2, group_size: 64, lanes_n: 8}
          - {size_class: *medium, tile_m: 64, tile_n: 64, tile_k: 8, stages: 2, group_size: 128, lanes_n: 16}
          - {size_class: *few_registers, tile_m: 32, tile_n: 32, tile_k: 8, stages: 1, group_size: 64, lanes_n: 8}
        launch:
          values:
            prefetches: size_class != FEW_REGISTERS or storage != 'texture'
          when: >-
            size_class == FEW_REGISTERS
            or device.registers >= (255 if size_class == LARGE else 128)
            and (size_class == MEDIUM or size_class == best_class)
      few_rows:
        priority: 2
        needs_a_along_k: true
        tile: [{size_class: *few_rows}]
        launch:
          values:
            # Loads of single elements, and int8 products, take more registers for each row.
            costs: (1 if min(a_alignment, b_alignment) < 4 else 0) + (1 if a_holds == int32 else 0)
            most_rows: >-
              8 if roomy else 4 >> costs if device.registers >= 128
              else 2 if costs + weight_bits == 0 else 1
            tile_m: next_power_of_two(min(rows, most_rows))
            # Unrolled, each of 32 elements that are loaded singly would hold a scale or a texel.
            unrolls: >-
              device.kind != 'cpu'
              and (roomy or b_alignment > 1 or weight_bits == 0 and storage != 'texture')
            # Lanes share the K of four columns. Each takes `loads` vectors of a column at a time.
            is_gemv: roomy and b_along_k and rows == 1
            is_deep: roomy and b_along_k and size_k >= 2048
            b_vector_width: gcd(b_alignment, 32 if is_gemv or is_deep else 8)
            load_size: max(b_vector_width, 8)
            loads: >-
              (2 if weight_bits == 0 and (is_deep or normalizes and size_k > 1024) else 1)
              if is_gemv else 32 // load_size if is_deep else 1
            # Each step along K waits for memory, so a small GEMV takes all of K in one. A larger
            # one has invocations enough, and fewer lanes leave it less to add up and to normalize.
            most_lanes: next_power_of_two(min(max(ceil_div(size_k, loads * load_size), 8), 256))
            least_lanes: min(max(most_lanes // 4, 8), 32)
            enough_lanes: (1 << (18 if normalizes and size_k > 2048 else 19)) // (batches * columns)
            lanes: >-
              next_power_of_two(min(max(enough_lanes, least_lanes), most_lanes)) if is_gemv
              else 64 if b_along_k else 4
            group_size: >-
              (256 if normalizes and (is_deep or lanes > 64) else max(lanes, 128)) if is_gemv
              else 64 if is_deep else 128
            tile_n: 4 * group_size // lanes
            tile_k: lanes * loads * load_size
            wanted_groups: enough if is_gemv else 8 * enough
            prefetches: is_gemv
            # The prologue keeps the row in shared memory, beside the sums.
            row_size: next_power_of_two(max(size_k, 1024))
            can_normalize: >-
              normalizes and rows == 1 and b_along_k and a_holds != int32 and not splits_k
              and size_k % 8 == 0 and size_k <= (8192 if roomy else 2048)
              and row_size * a.itemsize + 20 * group_size <= device.maxComputeSharedMemorySize
            row_capacity: row_size if can_normalize else 0
          when: has_few_rows
    operands:
      alike:
      # float32 activations with weights that stay 16 bits wide.
      float16_weights: &widened {b_holds: float16, dtype: float32, storage: [buffer, mixed], logical_dtype: float32}
      bfloat16_weights: {<<: *widened, b_holds: bfloat16}
      # fp32_precision="bf16" on matrix hardware. The other paths round as they load.
      bfloat16_products: {<<: *widened, a_holds: bfloat16, b_holds: bfloat16}
      int8_weights: &quantized
        weight_bits: 8
        storage: [buffer, mixed]
        launch:
          inputs: {<<: *gemm_inputs, scales: , zero_points: &optional {optional: true}}
          values: {has_zero_points: zero_points.given}
      int4_weights: {<<: *quantized, weight_bits: 4}
      int8_dot: &int8
        <<: *widened
        a_holds: int32
        b_holds: int32
        native_dot: true
        launch:
          inputs: {<<: *gemm_inputs, scales: , a_scales: , a_zero_points: *optional, b_sums: *optional}
          values: {a_scaled_by_row: a_scales.size > 1, a_has_zero_points: a_zero_points.given}
      int8_unpacked: {<<: *int8, native_dot: false}
    dtype: *floats
    storage: *storages
  constants:
    logical_dtype: {held_by: dtype}
    tile: [{size_class: 0}]
  exclude:
    - {path: cooperative, storage: [mixed, texture]}
    - {path: cooperative, dtype: float32, operands: [alike, float16_weights, bfloat16_weights, int8_weights, int4_weights, int8_dot, int8_unpacked]}
    - {path: [tiled, few_rows], operands: bfloat16_products}
    # No device that we can run has bfloat16 matrices of eight rows.
    - {path: cooperative, size_class: *few_registers, dtype: [float32, bfloat16]}
    # Only the commonest operands have tiles for every size.
    - {path: tiled, size_class: [*small, *large], storage: texture}
    - {size_class: [*small, *medium, *large], storage: mixed}
    - {path: tiled, size_class: [*small, *large], dtype: float32, logical_dtype: [float16, bfloat16]}
    - {path: tiled, size_class: [*small, *large], operands: [int8_weights, int4_weights, int8_unpacked]}
    - {path: cooperative, operands: [int8_weights, int4_weights, bfloat16_products], stages: 2}
    - {path: tiled, tile_n: 64, size_class: *large, operands: [float16_weights, bfloat16_weights, int8_dot]}
  launch:
    inputs: *gemm_inputs
    outputs:
      out:
      partials: {shape: [splits * vectors if splits_k else 1, 4], dtype: float32}
    arguments: {rows: , inner_batches: , a_alignment: , b_alignment: , image_sizes: [1, 1, 1], normalizes: false}
    values:
      <<: *size_classes
      batches: outer_batches * inner_batches
      has_few_rows: rows <= 8
      # Vulkan does not say how many workgroups fill a device. This many fill a large GPU.
      enough: 128
      roomy: device.registers >= 192
      # A CPU gains nothing from larger tiles, and takes seconds to compile them.
      best_class: >-
        FEW_ROWS if has_few_rows else SMALL if device.kind == 'cpu'
        else LARGE if roomy and min(rows, columns) > 64
        and batches * ceil_div(rows, 128) * ceil_div(columns, 128) >= enough
        else MEDIUM if min(rows, columns) > 32
        and batches * ceil_div(rows, 64) * ceil_div(columns, 64) >= enough
        else SMALL
      tiles: batches * ceil_div(rows, tile_m) * ceil_div(columns, tile_n)
      vectors: batches * rows * ceil_div(columns, 4)
      steps: ceil_div(size_k, tile_k)
      # Split-K fills the device when there are few tiles, at the cost of a second dispatch.
      wanted_groups: 2 * enough
      wanted_splits: >-
        min(wanted_groups // tiles, steps // 4,
        device.maxStorageBufferRange // (16 * vectors)) if steps >= 16 else 1
      # lavapipe ends a shader's loops after 65,535 iterations in all.
      k_per_split: min(ceil_div(steps, max(wanted_splits, 1)) * tile_k, 1 << 15)
      splits: ceil_div(size_k, k_per_split)
      splits_k: splits > 1
      can_normalize: false
      ragged_k: size_k % tile_k != 0
      vec4_aligned: columns % 4 == 0
      a_vector_width: a_alignment
      b_vector_width: gcd(b_alignment, 8)
      unrolls: device.kind != 'cpu'
    groups: tiles * splits
  test: {cases: "shaderloom.testing.standard.products:gemm"}
  tune: {fixed: size_class, cases: "shaderloom.testing.standard.workloads:gemm"}

gemm_merge:
  template: gemm/merge.glsl
  description: Adds up the partial sums of a split-K GEMM, and runs its epilogue.
  defaults: *epilogue
  axes: {dtype: *floats, storage: *storages}
  constants:
    logical_dtype: {held_by: dtype}
  launch:
    inputs: {partials: {shape: [splits * vec4_count, 4], dtype: float32}, <<: *epilogue_inputs}
    outputs: {out: }
    arguments: {splits: }
    values: {vec4_aligned: columns % 4 == 0}
    threads: vec4_count
  test: {cases: "shaderloom.testing.standard.products:gemm_merge"}

pairwise:
  template: gemm/pairwise.glsl
  description: Combines a term of each row of a with each of b, for integer matmul and distances.
  defaults: {tile: 32, combine: x + y}
  axes:
    op:
      product: {term: a * b, dtype: [int32, int64]}
      # The p-norms of a - b before their roots, for a p of 0, 1, 2, infinity and any other.
      unequal: {term: "sl_min(sl_ceil(abs(a - b)), 1.0)"}
      absolute: {term: abs(a - b)}
      square: {term: (a - b) * (a - b)}
      # ATen's cdist passes over NaN, and its pdist does not.
      greatest:
        term: "condensed ? abs(a - b) : sl_select(sl_isnan(a - b), 0.0, abs(a - b))"
        combine: sl_max(x, y)
      power: {term: "sl_pow(abs(a - b), p)"}
    dtype: [float32]
  launch:
    inputs: {a: [batches, rows, size_k], b: [batches, columns, size_k]}
    outputs: {out: [batches, slices, pairs]}
    arguments: {condensed: false}
    values:
      # This bounds the loops, and the error of a float sum.
      slice_k: 2048
      slices: ceil_div(size_k, slice_k)
      pairs: rows * (rows - 1) // 2 if condensed else rows * columns
    when: not condensed or rows == columns
    groups: batches * slices * ceil_div(rows, tile) * ceil_div(columns, tile)
  test: {cases: "shaderloom.testing.standard.pairwise:pairwise"}
