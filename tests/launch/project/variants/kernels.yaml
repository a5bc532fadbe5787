.floats: &floats
  axes: {dtype: [float32, float16]}
  constants:
    logical_dtype: {held_by: dtype}

bias_relu:
  <<: *floats
  template: bias_relu.glsl
  axes: {dtype: [float32, float16], storage: [buffer, texture]}
  launch:
    inputs: {x: [..., columns], bias: {shape: [columns], optional: true}}
    outputs: {out: [..., columns]}
    arguments: {alpha: 1.0}
    values: {n: out.size, has_bias: bias.given}
    threads: (n + 3) // 4

# It follows strides, has two outputs of two dtypes, and takes a workgroup for each row.
row_stats:
  <<: *floats
  template: row_stats.glsl
  launch:
    inputs: {x: [..., columns]}
    outputs: {sums: [...], positives: {shape: [...], dtype: int32}}
    groups: sums.size

# A float32 output beside one of the input's dtype.
scaled:
  <<: *floats
  template: scaled.glsl
  launch:
    inputs: {x: [n]}
    outputs: {out: [n], wide: [n]}
    threads: n

converted:
  template: converted.glsl
  axes: {dtype: [float32, int32], out_dtype: [int8, float16, float32]}
  launch:
    inputs: {x: [n]}
    outputs: {out: [n]}
    threads: n

matmul:
  template: matmul.glsl
  launch:
    inputs: {a: [m, k], b: [k, n]}
    outputs: {out: [m, n]}
    threads: [n, m]

# In place, with its argument in a uniform block.
accumulate:
  template: accumulate.glsl
  launch:
    inputs: {total: [...], x: [...]}
    outputs: {total: }
    threads: x.size

reverse_into:
  template: reverse_into.glsl
  launch:
    inputs: {target: [n], x: [n]}
    outputs: {target: }
    threads: n

# Adds the number of the row that ran.
which:
  template: which.glsl
  axes:
    path:
      general: {number: 0}
      fours:
        number: 1
        priority: 1
        launch: {when: n > 0 and n % 4 == 0}
  launch:
    inputs: {x: [n]}
    outputs: {out: [n]}
    threads: n
    when: n > 0

halves:
  template: halves.glsl
  launch:
    inputs: {x: [..., 2 * half]}
    outputs: {out: [..., half]}
    threads: out.size

iota:
  template: iota.glsl
  launch:
    outputs: {out: {shape: [n], dtype: int32}}
    threads: n

undeclared: {template: iota.glsl}
