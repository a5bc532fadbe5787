.floats: &floats [float32, float16, bfloat16]
.size_classes: &size_classes
  DECODING: &decoding 0
  MANY_QUERIES: &many_queries 1
  WIDE_HEADS: &wide_heads 2
  STACKED: &stacked 3
  FEW_REGISTERS: &few_registers 4

attention:
  template: attention/attention.glsl
  description: Scaled dot-product attention with an online softmax.
  defaults: {merged_by: attention_merge}
  axes:
    path:
      cooperative:
        priority: 1
        optional: true
        dtype: [float16, bfloat16]
        storage: buffer
        # Short tiles of keys leave room for more workgroups, which hide each other's softmax.
        # The last tile serves wherever the best one was not built or does not fit the device.
        tile:
          - {size_class: *wide_heads, subgroups: 8, tile_keys: 32}
          - {size_class: *stacked, subgroups: 4, tile_keys: 16}
          - {size_class: *many_queries, subgroups: 4, tile_keys: 32}
        launch:
          values:
            matrix_m: device.matrix[dtype][0]
            matrix_n: device.matrix[dtype][1]
            matrix_k: device.matrix[dtype][2]
            group_size: subgroups * device.subgroup_size
            unrolls: device.kind != 'cpu'
            shares_queries: device.registers < 255 and key_size > 64
            can_stack: device.subgroup_size >= 2 * matrix_m
            stack: 2 if size_class == STACKED and can_stack else 1
            tile_queries: subgroups * stack * matrix_m
            # A stack needs the registers that small heads leave, and enough queries to fill a GPU.
            best_class: >-
              STACKED if can_stack and key_size + value_size <= 128 and rows >= 1 << 15
              else WIDE_HEADS if key_size >= 128 and device.registers >= 255 else MANY_QUERIES
            shared_bytes: >-
              16 * tile_keys * ((key_size + value_size) // 8 + 2)
              + 16 * tile_queries * (tile_keys // 4 + 1) + 4 * tile_queries
              + 16 * (tile_queries * (key_size // 8 + 1) if shares_queries else 1)
            mask_vec4_aligned: mask.given and gcd(4, keys, mask_layout) == 4
            fill_mask_vec4_aligned: fill_mask.given and gcd(4, keys, fill_mask_layout) == 4
            keys_per_split: keys
            splits: 1
          when: >-
            device.fast_matrices and device.registers >= 192
            and matrix_m > 0 and not decodes and alignment == 8
            and key_size % matrix_k == 0 and value_size % matrix_n == 0
            and (size_class == MANY_QUERIES or size_class == best_class)
            and shared_bytes <= device.maxComputeSharedMemorySize
            and tile_keys % (8 * device.subgroup_size // (stack * matrix_m)) == 0
      portable:
        launch:
          outputs:
            out: &out {shape: [batches, heads, queries, value_size], view: true}
            partials:
              shape: [splits * rows if splits_keys else 1, width + 1, 4]
              dtype: float32
          values:
            vec4_aligned: alignment >= 4
            width: ceil_div(value_size, 4)
            key_tiles: ceil_div(keys, workgroup[0])
            # Fewer than 256 workgroups split the keys, at the cost of a second dispatch.
            filling_splits: >-
              min(256 // tiles, key_tiles, 32,
              device.maxStorageBufferRange // (16 * rows * (width + 1))) if key_tiles > 2 else 1
            wanted_splits: 1 if value_size % 4 else max(filling_splits, ceil_div(keys, max_keys_per_split))
            keys_per_split: ceil_div(key_tiles, wanted_splits) * workgroup[0]
            splits: ceil_div(keys, keys_per_split)
            splits_keys: splits > 1
          when: >-
            size_class == (DECODING if decodes
            else MANY_QUERIES if device.registers >= 128 else FEW_REGISTERS)
    dtype: *floats
    storage: [buffer, texture]
  constants:
    logical_dtype: {held_by: dtype}
    tile:
      - {size_class: *decoding, tile_queries: 1}
      - {size_class: *many_queries, tile_queries: 8}
      - {size_class: *few_registers, tile_queries: 4}
  exclude:
    - {size_class: *stacked, dtype: bfloat16}
  launch:
    inputs:
      query: {shape: [batches, heads, queries, key_size], view: true}
      key: {shape: [batches, key_heads, keys, key_size], view: true}
      value: {shape: [batches, value_heads, keys, value_size], view: true}
      mask: &mask {shape: [batches, heads, queries, keys], view: true, optional: true}
      fill_mask: *mask
    outputs: {out: *out}
    arguments: {max_keys_per_split: }
    values:
      <<: *size_classes
      query_layout: [query.offset, "query.strides[0]", "query.strides[1]", "query.strides[2]"]
      key_layout: [key.offset, "key.strides[0]", "key.strides[1]", "key.strides[2]"]
      value_layout: [value.offset, "value.strides[0]", "value.strides[1]", "value.strides[2]"]
      mask_layout: [mask.offset, "mask.strides[0]", "mask.strides[1]", "mask.strides[2]"]
      fill_mask_layout:
        [fill_mask.offset, "fill_mask.strides[0]", "fill_mask.strides[1]", "fill_mask.strides[2]"]
      out_layout: [out.offset, "out.strides[0]", "out.strides[1]", "out.strides[2]"]
      alignment: gcd(8, key_size, value_size, query_layout, key_layout, value_layout)
      heads_per_key: heads // key_heads
      heads_per_value: heads // value_heads
      has_mask: mask.given
      has_fill_mask: fill_mask.given
      decodes: queries <= 4
      rows: batches * heads * queries
      tiles: batches * heads * ceil_div(queries, tile_queries)
    groups: tiles * splits
  test: {cases: "shaderloom.testing.standard.attention:attention"}
  tune: {fixed: size_class, cases: "shaderloom.testing.standard.workloads:attention"}

attention_merge:
  template: attention/merge.glsl
  description: Joins the parts of an attention whose keys were split.
  axes: {dtype: *floats, storage: [buffer, texture]}
  constants:
    logical_dtype: {held_by: dtype}
  launch:
    inputs: {partials: {shape: [splits * rows, width + 1, 4], dtype: float32}}
    outputs: {out: }
    arguments: {splits: }
    threads: rows * width
  test: {cases: "shaderloom.testing.standard.attention:merge"}
