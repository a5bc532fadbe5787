.floats: &floats [float32, float16, bfloat16]
.logical: &logical
  logical_dtype: {held_by: dtype}

.bias: &bias {view: true, optional: true}
.sliding: &sliding {out_height: , out_width: , window_height: , window_width: , channels_last: false}

.size_classes: &size_classes
  SHALLOW: &shallow 0
  DEEP: &deep 1
  SMALL: &small 2
  MEDIUM: &medium 3
  LARGE: &large 4

# A call takes the tile of its best size class, or else the last. Where tiles are few, subgroups
# split K, and not workgroups, so that a convolution is always one dispatch.
convolution:
  template: convolution/implicit_gemm.glsl
  description: A convolution on matrix hardware, of images whose channels may come last.
  optional: true
  defaults: {fused: null}
  axes: {dtype: [float16, bfloat16], storage: [buffer]}
  constants:
    <<: *logical
    tile:
      - {size_class: *large, tile_m: 128, tile_n: 64, tile_k: 32, subgroups_n: 2, subgroups_k: 1}
      - {size_class: *medium, tile_m: 64, tile_n: 64, tile_k: 64, subgroups_n: 2, subgroups_k: 1}
      - {size_class: *small, tile_m: 32, tile_n: 32, tile_k: 128, subgroups_n: 2, subgroups_k: 2}
      - {size_class: *deep, tile_m: 16, tile_n: 32, tile_k: 256, subgroups_n: 1, subgroups_k: 8}
      - {size_class: *shallow, tile_m: 32, tile_n: 32, tile_k: 32, subgroups_n: 2, subgroups_k: 1}
  launch:
    inputs:
      x: {shape: [images, all_channels, height, width], view: true}
      weight: [all_filters, padded_k]
      bias: *bias
    outputs: {out: }
    arguments: {<<: *sliding, group_count: , rows: , columns: }
    values:
      <<: *size_classes
      matrix: device.matrix[dtype]
      matrix_m: matrix[0]
      matrix_n: matrix[1]
      matrix_k: matrix[2]
      # Small tiles have one row of matrices for each subgroup, which is all that fits on Intel.
      subgroups_m: tile_m // matrix_m // (4 if size_class == LARGE else 1)
      group_size: subgroups_m * subgroups_n * subgroups_k * device.subgroup_size
      results_at_once: 1 if device.registers < 255 else 4 if size_class == LARGE else 2
      channels: all_channels // group_count
      filters: all_filters // group_count
      taps: window_height * window_width
      size_k: channels * taps
      tap_channels: channels if taps > 1 else 8 if channels % 8 == 0 else 1
      size: [width, height]
      out_size: [out_width, out_height]
      pixels: rows if channels_last else columns
      size_m: pixels if channels_last else filters
      size_n: filters if channels_last else pixels
      batches: group_count if channels_last else group_count * images
      # As measured on the layers of ResNet-50 and MobileNetV2, on a GPU that 128 workgroups fill.
      tiles_32: batches * ceil_div(size_m, 32) * ceil_div(size_n, 32)
      tiles_64: batches * ceil_div(size_m, 64) * ceil_div(size_n, 64)
      best_class: >-
        SHALLOW if device.kind == 'cpu' or device.registers < 192
        else LARGE if size_n > 32 and size_m > 64 and tiles_64 >= 768
        else SHALLOW if size_k <= 64 or tap_channels % 8 != 0
        else MEDIUM if min(size_m, size_n) > 32 and tiles_64 >= 128
        else DEEP if tiles_32 < 64 and size_k >= 384 else SMALL
      ragged_k: size_k % tile_k != 0
      vec4_aligned: columns % 4 == 0
      unrolls: device.kind != 'cpu'
    when: matrix_m > 0 and (size_class == best_class or size_class == SHALLOW)
    groups: batches * ceil_div(size_m, tile_m) * ceil_div(size_n, tile_n)
  test: {cases: "shaderloom.testing.standard.images:convolution"}
  tune: {fixed: size_class}

depthwise:
  template: convolution/depthwise.glsl
  description: A convolution with one input channel in each group, and the epilogue of gemm.
  defaults: {fused: null}
  axes: {dtype: *floats, storage: [buffer, texture]}
  constants: *logical
  launch:
    inputs: {x: , weight: , bias: *bias}
    outputs: {out: }
    arguments: *sliding
    values:
      images: x.shape[0]
      channels: x.shape[3 if channels_last else 1]
      height: x.shape[1 if channels_last else 2]
      width: x.shape[2 if channels_last else 3]
      size: [width, height]
      out_size: [out_width, out_height]
      multiplier: 1 if channels_last else rows // channels
      taps: window_height * window_width
      roomy: device.registers >= 192
      small_window: taps <= (49 if roomy else 9)
      unrolls: small_window and device.kind != 'cpu'
      whole_rows: not channels_last and small_window and width % 4 + out_width % 4 == 0
      by_rows: channels_last or whole_rows
      # Strips save loads, where enough invocations are left to fill a large GPU.
      strip: 4 if roomy and by_rows and taps > 1 and taps <= 25 and out.size >= 1 << 20 else 1
      strips: ceil_div(out_height, strip) if by_rows else 1
      line_vec4s: >-
        out_width * channels // 4 if channels_last
        else out_width // 4 if whole_rows else ceil_div(columns, 4)
      thread_count: images * (1 if channels_last else rows) * strips * line_vec4s
      vec4_aligned: columns % 4 == 0
    threads: thread_count
  test: {cases: "shaderloom.testing.standard.images:depthwise"}

pool:
  template: convolution/pool.glsl
  description: Max, average and adaptive pooling.
  axes:
    op:
      max: {start: -SL_INF, combine: "sl_max(a, b)"}
      mean: {start: "0.0", combine: a + b}
    dtype: *floats
    storage: [buffer, texture]
  constants: *logical
  launch:
    inputs: {x: [planes, height, width, channels]}
    outputs: {out: [planes, out_height, out_width, channels]}
    arguments: {out_height: , out_width: }
    values:
      count: out.size
      size: [width, height]
      out_size: [out_width, out_height]
      channels_last: channels > 1
    threads: ceil_div(count, 4)
  test: {cases: "shaderloom.testing.standard.images:pool"}

overlap_add:
  template: convolution/overlap_add.glsl
  description: col2im along one dimension, which sums the taps of the windows that overlap.
  axes: {dtype: [float32, int32, int64]}
  launch:
    inputs: {x: [outer, taps, middle, positions, inner]}
    outputs: {out: [outer, middle, size, inner]}
    arguments: {size: }
    threads: out.size
  test:
    reference: "shaderloom.testing.standard.images:overlap_add"
    sizes: [{outer: 2, middle: 3, inner: 2, taps: [2, 5], positions: [1, 7]}]
    arguments: {size: 23, stride: [1, 3], padding: 2, dilation: [1, 2]}

antialias:
  template: convolution/antialias.glsl
  description: Resizes the middle dimension with a triangle, cubic or Lanczos filter.
  axes: {dtype: [float32]}
  launch:
    inputs: {x: [outer, size, inner]}
    outputs: {out: [outer, count, slices, inner]}
    arguments: {count: , max_taps: }
    values:
      # This bounds the loop, and the error of its sum.
      slice_taps: 256
      slices: ceil_div(max_taps, slice_taps)
    threads: out.size
  test: {cases: "shaderloom.testing.standard.images:antialias"}
