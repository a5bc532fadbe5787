.floats: &floats [float32, float16, bfloat16]
.summed: &summed [float32, float16, bfloat16, int32, int64]
.ordered: &ordered [float32, float16, bfloat16, int32, int64, bool]

reduce:
  template: reduction/reduce.glsl
  description: Reduces adjacent dimensions to float32, int32 or int64 accumulators.
  # `then` is the row that combines the results of this one's chunks.
  defaults: {term: x, centred: false, result_dtype: null}
  axes:
    op:
      sum: {start: 0, combine: a + b, then: sum}
      prod: {start: 1, combine: a * b, then: prod}
      amax: {start: LEAST, combine: "sl_max(a, b)", then: amax, dtype: *ordered}
      amin: {start: GREATEST, combine: "sl_min(a, b)", then: amin, dtype: *ordered}
      squared_deviation:
        start: 0
        term: (x - centre) * (x - centre)
        combine: a + b
        centred: true
        launch: &centred {inputs: {x: [outer, size, inner], centres: [outer, 1, inner]}}
        then: sum
        dtype: *floats
      first_match:
        start: 0x7fffffff
        term: "MATCHES(x, centre) ? int(position) : 0x7fffffff"
        combine: min(a, b)
        centred: true
        launch: *centred
        result_dtype: int32
        then: amin
    dtype: *summed
    storage: [buffer, texture]
  launch:
    inputs: {x: [outer, size, inner]}
    outputs: {out: [outer, chunks, inner]}
    arguments: {final_divisor: 1}
    values:
      along_rows: inner == 1
      vec4_aligned: (size if along_rows else inner) % 4 == 0
      jobs: outer * ceil_div(inner, 4)
      steps: ceil_div(size, 4) if along_rows else size
      covering_lanes: 1 if steps <= 8 else 8 if steps <= 64 else 32 if steps <= 256 else workgroup[0]
      # Down columns, neighbouring thread groups read neighbouring memory, so a workgroup has many.
      lanes: covering_lanes if along_rows or jobs < 16 else min(covering_lanes, 8)
      # 2^18 invocations fill a large GPU. Each should take at least 16 steps.
      filling_chunks: min(ceil_div(1 << 18, max(jobs * lanes, 1)), steps // (16 * lanes))
      # At most 256 steps each keep rounding errors small, and loops within what CPU drivers allow.
      chunk_size: >-
        ceil_div(steps, max(filling_chunks, ceil_div(steps, 256 * lanes), 1))
        * (4 if along_rows else 1)
      chunks: 1 if chunk_size >= size else ceil_div(size, chunk_size)
      divisor: final_divisor if chunks == 1 else 1
    threads: jobs * chunks * lanes
  test: {cases: "shaderloom.testing.standard.reduction:reduce"}

scan:
  template: reduction/scan.glsl
  description: Running sums, as float32, int32 or int64.
  axes: {dtype: *summed, storage: [buffer, texture]}
  launch:
    inputs: {x: [outer, size, inner], carries: {optional: true}}
    outputs: {out: [outer, size, inner]}
    values: {chunks: "ceil_div(size, chunk_size)"}
    threads: outer * chunks * inner
  test: {cases: "shaderloom.testing.standard.reduction:scan"}

normalize:
  template: reduction/normalize.glsl
  description: Normalizes each row. group_norm is layer_norm with weights by channel.
  axes:
    op:
      softmax: {affine: false}
      log_softmax: {affine: false}
      layer_norm: &affine
        affine: true
        launch:
          inputs: {x: [rows, size], weight: {optional: true}, bias: {optional: true}}
          arguments: {channel_size: 1, channel_groups: 1}
          values: {has_weight: weight.given, has_bias: bias.given}
      rms_norm: *affine
    dtype: *floats
    storage: [buffer, texture]
  constants:
    logical_dtype: {held_by: dtype}
  launch:
    inputs: {x: [rows, size]}
    outputs: {out: [rows, size]}
    values:
      vectors: ceil_div(size, 4)
      vec4_aligned: size % 4 == 0
      # With few rows, more lanes shorten the wait; with many, fewer lanes spend less on sharing.
      each: 8 if rows >= 1024 else 2
      lanes: >-
        1 if vectors <= each else 8 if vectors <= 8 * each else 32 if vectors <= 32 * each
        else workgroup[0]
      most_cached: >-
        16 if device.registers >= 255
        else min(device.registers, 128) // (16 if vec4_aligned else 32)
      cached_vec4s: >-
        next_power_of_two(ceil_div(vectors, lanes)) if vectors <= most_cached * lanes else 0
    threads: rows * lanes
  test: {cases: "shaderloom.testing.standard.reduction:normalize"}
