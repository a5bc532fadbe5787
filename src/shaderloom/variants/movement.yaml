.every_dtype: &every_dtype
  dtype: [float32, float16, bfloat16, int32, int64, int16, int8, uint8, bool]
  storage: [buffer, texture]

transpose:
  template: movement/transpose.glsl
  description: Swaps the last two dimensions, where both are multiples of 4.
  axes: *every_dtype
  test: {cases: "shaderloom.testing.standard.movement:transpose"}

gather:
  template: movement/gather.glsl
  description: Picks slices or elements by an int32 or int64 index.
  defaults: {max_rank: 6}
  axes: *every_dtype
  test: {cases: "shaderloom.testing.standard.movement:gather"}

scatter:
  template: movement/scatter.glsl
  description: Writes slices in place, where an int32 or int64 index says.
  defaults: {max_rank: 6}
  axes: *every_dtype
  test: {cases: "shaderloom.testing.standard.movement:scatter"}
