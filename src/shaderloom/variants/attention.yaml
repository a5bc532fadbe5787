.floats: &floats [float32, float16, bfloat16]
.size_classes: [&decoding 0, &many_queries 1, &wide_heads 2, &stacked 3]

attention:
  template: attention/attention.glsl
  description: Scaled dot-product attention with an online softmax.
  axes:
    path:
      cooperative:
        priority: 1
        optional: true
        dtype: [float16, bfloat16]
        storage: buffer
        tile:
          # Short tiles of keys leave room for more workgroups, which hide each other's softmax.
          - {size_class: *many_queries, subgroups: 4, tile_keys: 32}
          - {size_class: *wide_heads, subgroups: 8, tile_keys: 32}
          - {size_class: *stacked, subgroups: 4, tile_keys: 16}
      portable:
    dtype: *floats
    storage: [buffer, texture]
  constants:
    logical_dtype: {held_by: dtype}
    tile:
      - {size_class: *decoding, tile_queries: 1}
      - {size_class: *many_queries, tile_queries: 8}
  exclude:
    - {size_class: *stacked, dtype: bfloat16}
  test: {cases: "shaderloom.testing.standard.attention:attention"}
  tune: {fixed: size_class, cases: "shaderloom.testing.standard.workloads:attention"}

attention_merge:
  template: attention/merge.glsl
  description: Joins the parts of an attention whose keys were split.
  axes: {dtype: *floats, storage: [buffer, texture]}
  constants:
    logical_dtype: {held_by: dtype}
  test: {cases: "shaderloom.testing.standard.attention:merge"}
