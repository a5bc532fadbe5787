add_rms_norm:
  template: add_rms_norm.glsl
  axes:
    dtype: [float32, float16, bfloat16]
  constants:
    logical_dtype: {held_by: dtype}
  launch:
    inputs: {x: [..., columns], residual: [..., columns], weight: [columns]}
    outputs: {out: [..., columns], total: [..., columns]}
    arguments: {eps: 1.0e-6}
    groups: x.size // max(columns, 1)  # one workgroup for each row
  test: {reference: "reference.py:add_rms_norm"}
