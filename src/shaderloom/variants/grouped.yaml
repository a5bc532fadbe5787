grouped_gemm:
  template: grouped/grouped.glsl
  description: Multiplies each group of rows by a matrix of its own.
  axes:
    path:
      few_rows:
        launch:
          values: {lanes: 32}
          groups: rows * ceil_div(columns, 4 * workgroup[0] // lanes)
      tiled:
        tile_m: 32
        tile_n: 128
        priority: 1
        launch:
          # Each expert may end in a tile that it does not fill, and so may the rows after them.
          groups: &tiles (rows // tile_m + experts + 1) * ceil_div(columns, tile_n)
          when: has_many_rows
      cooperative:
        tile_m: 64
        tile_n: 128
        priority: 2
        optional: true
        dtype: [float16, bfloat16]
        launch:
          values:
            matrix: device.matrix[dtype]
            matrix_m: matrix[0]
            matrix_n: matrix[1]
            matrix_k: matrix[2]
            group_size: 4 * device.subgroup_size
            unrolls: device.kind != 'cpu'
          groups: *tiles
          when: >-
            device.fast_matrices and device.registers >= 192 and matrix_m > 0 and has_many_rows
            and size_k % 8 == 0 and weight.offset % 8 == 0 and columns % 4 == 0
    dtype: [float32, float16, bfloat16]
  constants:
    logical_dtype: {held_by: dtype}
  launch:
    inputs:
      x: [rows, size_k]
      weight: {shape: [held, columns, size_k], view: true}
      offsets: {shape: [experts], dtype: int32}
    outputs: {out: [rows, columns]}
    arguments: {first_held: 0}
    values:
      # The bound on K keeps a tile's loops within what CPU drivers allow.
      has_many_rows: rows >= 6 * experts and size_k <= 1 << 14
      weight_start: weight.offset
      vec4_aligned: size_k % 4 == 0 and weight.offset % 4 == 0
  test: {cases: "shaderloom.testing.standard.grouped:grouped_gemm"}
