.floats: &floats [float32, float16, bfloat16]

affine:
  template: quantization/affine.glsl
  description: Floats to integer codes and back, by scales that are given or found for each row.
  axes:
    op:
      quantize:
        launch:
          inputs: {x: [...], scales: &optional {optional: true}, zero_points: *optional}
          outputs: {codes: {shape: [...], dtype: any}}
          arguments: &unscaled {default_scale: 0.0}
          values:
            <<: &mapping {has_scales: scales.given, has_zero_points: zero_points.given}
            count: x.size
            byte_codes: codes.itemsize == 1
          threads: ceil_div(count, 4)
      dequantize:
        launch:
          inputs: {codes: [...], scales: *optional, zero_points: *optional}
          outputs: {out: [...]}
          arguments: *unscaled
          values: {<<: *mapping, count: out.size}
          threads: ceil_div(count, 4)
      quantize_rows:
        launch:
          inputs: {x: [..., width]}
          outputs:
            codes: {shape: [..., width], dtype: int8}
            scales: {shape: [..., 1], dtype: float32}
          values: {vec4_aligned: width % 4 == 0}
          groups: scales.size
    dtype: *floats
  constants: &logical
    logical_dtype: {held_by: dtype}
  test: {cases: "shaderloom.testing.standard.quantization:affine"}

quantized_gather:
  template: movement/gather.glsl
  description: Picks rows of int8 or int4 codes, and decodes them.
  defaults: {max_rank: 2, decodes: true}
  axes: {dtype: *floats, storage: [buffer, mixed]}
  constants:
    <<: *logical
    bits: [8, 4]
  launch:
    inputs: {x: {view: true, dtype: any}, index: {dtype: any}, scales: , zero_points: *optional}
    outputs: {out: }
    values:
      count: out.size
      rank: 2
      sizes: [step, index.size]
      x_strides: [1, 0]
      index_strides: [0, 1]
      index_words: index.itemsize // 4
      least: 0
      slices: x.shape[0]
      has_zero_points: zero_points.given
    threads: ceil_div(count, 4)
  test: {cases: "shaderloom.testing.standard.quantization:quantized_gather"}
  tune: {fixed: bits}
