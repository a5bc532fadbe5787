.every_dtype: &every_dtype
  dtype: [float32, float16, bfloat16, int32, int64, int16, int8, uint8, bool]
  storage: [buffer, texture]

transpose:
  template: movement/transpose.glsl
  description: Swaps the last two dimensions, where both are multiples of 4.
  axes: *every_dtype
  launch:
    inputs: {x: [..., rows, columns]}
    outputs: {out: [..., columns, rows]}
    values: {blocks: [columns // 4, rows // 4]}
    groups: >-
      x.size // max(rows * columns, 1)
      * ceil_div(blocks[0], workgroup[0]) * ceil_div(blocks[1], workgroup[1])
    when: rows % 4 == 0 and columns % 4 == 0
  test: {cases: "shaderloom.testing.standard.movement:transpose"}

gather:
  template: movement/gather.glsl
  description: Picks slices or elements by an int32 or int64 index.
  defaults: {max_rank: 6}
  axes: *every_dtype
  launch: &indexed
    inputs: {x: {view: true}, index: {view: true, dtype: any}}
    outputs: {out: }
    values: {index_words: index.itemsize // 4}
    threads: ceil_div(count, 4)
  test: {cases: "shaderloom.testing.standard.movement:gather"}

scatter:
  template: movement/scatter.glsl
  description: Writes slices in place, where an int32 or int64 index says.
  defaults: {max_rank: 6}
  axes: *every_dtype
  launch: *indexed
  test: {cases: "shaderloom.testing.standard.movement:scatter"}
