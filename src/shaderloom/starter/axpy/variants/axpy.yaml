# yaml-language-server: $schema=../variants.schema.json
axpy:
  description: out = alpha * x + y
  template: axpy.glsl
  # Each combination of the axes is compiled to one SPIR-V module.
  axes:
    dtype: [float32, float16, bfloat16]
    storage: [buffer, texture]
  # Constants make more variants of the same module. A device with no 16-bit types holds
  # float16 and bfloat16 as float32, and this one tells the shader how to round its results.
  constants:
    logical_dtype: {held_by: dtype}
  # What a call takes and makes, and its grid. `alpha` gets no value here, so the caller gives it.
  launch:
    inputs: {x: [...], y: [...]}
    outputs: {out: [...]}
    values: {n: out.size}
    threads: (n + 3) // 4
  test:
    reference: reference.py:axpy
