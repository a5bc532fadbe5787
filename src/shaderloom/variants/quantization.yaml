.floats: &floats [float32, float16, bfloat16]

affine:
  template: quantization/affine.glsl
  description: Floats to integer codes and back, by scales that are given or found for each row.
  axes:
    op: [quantize, dequantize, quantize_rows]
    dtype: *floats
  constants: &logical
    logical_dtype: {held_by: dtype}
  test: {cases: "shaderloom.testing.standard.quantization:affine"}

quantized_gather:
  template: movement/gather.glsl
  description: Picks rows of int8 or int4 codes, and decodes them.
  defaults: {max_rank: 2, storage: buffer, decodes: true}
  axes: {dtype: *floats}
  constants:
    <<: *logical
    bits: [8, 4]
  test: {cases: "shaderloom.testing.standard.quantization:quantized_gather"}
  tune: {fixed: bits}
