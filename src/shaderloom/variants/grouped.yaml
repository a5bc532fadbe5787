grouped_gemm:
  template: grouped/grouped.glsl
  description: Multiplies each group of rows by a matrix of its own.
  axes:
    path:
      few_rows:
        launch: {groups: "rows * ceil_div(columns, 4 * workgroup[0] // lanes)"}
      tiled:
        tile_m: 32
        tile_n: 128
        priority: 1
        launch:
          # Each group may end in a tile that it does not fill, and so may the rows after them.
          groups: (rows // tile_m + experts + 1) * ceil_div(columns, tile_n)
          # The bound on K keeps its loops within what CPU drivers allow.
          when: rows >= 6 * experts and depth <= 1 << 15
    dtype: [float32, float16, bfloat16]
  constants:
    logical_dtype: {held_by: dtype}
  launch:
    inputs:
      x: [rows, depth]
      weight: {shape: [held, columns, depth], view: true}
      offsets: {shape: [experts], dtype: int32}
    outputs: {out: [rows, columns]}
    arguments: {first_held: 0}
    values:
      lanes: 32
      weight_start: weight.offset
      vec4_aligned: depth % 4 == 0 and weight.offset % 4 == 0
  test: {cases: "shaderloom.testing.standard.grouped:grouped_gemm"}
