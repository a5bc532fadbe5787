.floats: &floats [float32, float16, bfloat16]
.summed: &summed [float32, float16, bfloat16, int32, int64]

reduce:
  template: reduction/reduce.glsl
  description: Reduces adjacent dimensions, accumulating in float32, int32 or int64.
  # Each row is a macro of reduction/states.glsl, whose state has `parts` numbers.
  axes:
    op:
      sum: {parts: 1}
      prod: {parts: 1}
      extreme: {parts: 1}
      position: {parts: 2}
      variance: {parts: 3, dtype: *floats}
    dtype: *summed
    storage: [buffer, texture]
  launch:
    inputs:
      x: {shape: [outer, size, inner], optional: true}
      partials: {shape: [outer, size, inner, parts], optional: true}
    outputs: {out: [outer, chunks, inner, "parts if writes_partials else 1"]}
    arguments: {divisor: 1}
    values:
      reads_partials: partials.given
      writes_partials: chunk_size < size
      result_dtype: out.dtype
      along_rows: inner == 1
      vec4_aligned: (size if along_rows else inner) % 4 == 0
      jobs: outer * ceil_div(inner, 4)
      steps: ceil_div(size, 4) if along_rows else size
      covering_lanes: 1 if steps <= 8 else 8 if steps <= 64 else 32 if steps <= 256 else workgroup[0]
      # Down columns, neighbouring thread groups read neighbouring memory, so a workgroup has many.
      lanes: covering_lanes if along_rows or jobs < 16 else min(covering_lanes, 8)
      # A second pass pays from 32 steps on. Rows are then split until all of an invocation's
      # loads are in flight at once. Columns merge with fewer lanes, so each keeps 16 steps.
      most_chunks: >-
        ceil_div(steps, 4 * lanes) * min(steps // (32 * lanes), 1) if along_rows
        else steps // (16 * lanes)
      # 2^18 invocations fill a large GPU.
      filling_chunks: min(ceil_div(1 << 18, max(jobs * lanes, 1)), most_chunks)
      # At most 256 steps each keep rounding errors small, and loops within what CPU drivers allow.
      chunk_size: >-
        ceil_div(steps, max(filling_chunks, ceil_div(steps, 256 * lanes), 1))
        * (4 if along_rows else 1)
      chunks: ceil_div(size, chunk_size) if writes_partials else 1
    threads: jobs * chunks * lanes
  test: {cases: "shaderloom.testing.standard.reduction:reduce"}

scan:
  template: reduction/scan.glsl
  description: Running sums or products, as float32, int32 or int64.
  axes: {dtype: *summed, storage: [buffer, texture]}
  launch:
    inputs: {x: [outer, size, inner], carries: {optional: true}}
    outputs: {out: [outer, size, inner]}
    values: {chunks: "ceil_div(size, chunk_size)"}
    threads: outer * chunks * inner
  test: {cases: "shaderloom.testing.standard.reduction:scan"}

segments:
  template: reduction/segments.glsl
  description: Reduces each segment of adjacent slices into a slice of `initial`.
  axes:
    op:
      sum: {float: a + b, int: a + b, identity: 0}
      prod: {float: a * b, int: a * b, identity: 1}
      amax: {float: "sl_max(a, b)", int: "max(a, b)", identity: null}
      amin: {float: "sl_min(a, b)", int: "min(a, b)", identity: null}
    dtype: [float32, int32, int64]
  launch:
    inputs:
      x: [outer, size, inner]
      bounds: {shape: [segments + 1], dtype: int32}
      initial: [outer, segments, inner]
    outputs: {out: [outer, segments, inner]}
    threads: out.size
  test: {cases: "shaderloom.testing.standard.reduction:segments"}

histogram:
  template: reduction/histogram.glsl
  description: Counts elements in equal bins.
  axes: {dtype: *floats}
  constants:
    logical_dtype: {held_by: dtype}
  launch:
    inputs: {x: [size], limits: {shape: [2], optional: true}, counts: [bins]}
    outputs: {counts: [bins]}
    arguments: {low: 0.0, high: 0.0}
    values: {has_limits: limits.given}
    threads: size
  test: {cases: "shaderloom.testing.standard.reduction:histogram"}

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
