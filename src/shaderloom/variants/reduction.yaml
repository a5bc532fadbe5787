.floats: &floats [float32, float16, bfloat16]
.summed: &summed [float32, float16, bfloat16, int32, int64]
.ordered: &ordered [float32, float16, bfloat16, int32, int64, bool]

reduce:
  template: reduction/reduce.glsl
  description: Reduces one run of dimensions to float32, int32 or int64 accumulators.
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
        then: sum
        dtype: *floats
      first_match:
        start: 0x7fffffff
        term: "MATCHES(x, centre) ? int(position) : 0x7fffffff"
        combine: min(a, b)
        centred: true
        result_dtype: int32
        then: amin
    dtype: *summed
    storage: [buffer, texture]
  test: {cases: "shaderloom.testing.standard.reduction:reduce"}

scan:
  template: reduction/scan.glsl
  description: Running sums, as float32, int32 or int64.
  axes: {dtype: *summed, storage: [buffer, texture]}
  test: {cases: "shaderloom.testing.standard.reduction:scan"}

normalize:
  template: reduction/normalize.glsl
  description: Normalizes each row. group_norm is layer_norm with weights by channel.
  axes:
    op:
      softmax: {affine: false}
      log_softmax: {affine: false}
      layer_norm: {affine: true}
      rms_norm: {affine: true}
    dtype: *floats
    storage: [buffer, texture]
  constants:
    logical_dtype: {held_by: dtype}
  test: {cases: "shaderloom.testing.standard.reduction:normalize"}
