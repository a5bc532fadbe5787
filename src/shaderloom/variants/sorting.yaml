sort_tiles:
  template: sorting/tiles.glsl
  description: Sorts tiles of rows into runs of records, of which it keeps the first k.
  axes:
    dtype: {float32: {words: 2}, int32: {words: 2}, int64: {words: 3}}
  launch:
    inputs: {x: [rows, size]}
    outputs: {out: {shape: [rows, count, words], dtype: int32}}
    arguments: {k: null, descending: false}
    values:
      tile: next_power_of_two(min(max(size, 8), 1024))
      span: max(tile, 2 * workgroup[0])
      kept: min(k, tile)
      count: size // tile * kept + min(size % tile, kept)
    groups: ceil_div(rows * ceil_div(size, tile), span // tile)
  test: {cases: "shaderloom.testing.standard.sorting:sort_tiles"}

sort_merge:
  template: sorting/merge.glsl
  description: Merges sorted runs of records, and keeps the first k of each result.
  defaults: {ways: 4}
  axes: {words: [2, 3]}
  launch:
    inputs: {x: [rows, size, words]}
    outputs: {out: [rows, count, words]}
    arguments: {k: null}
    values:
      kept: min(k, ways * run)
      count: size // (ways * run) * kept + min(size % (ways * run), kept)
    threads: rows * size
  test: {cases: "shaderloom.testing.standard.sorting:sort_merge"}

search:
  template: sorting/search.glsl
  description: Finds where values would go in sorted rows.
  axes: {dtype: [float32, int32, int64]}
  launch:
    inputs: {sequence: [rows, size], values: [rows, count]}
    outputs: {out: {shape: [rows, count], dtype: int32}}
    arguments: {right: false}
    threads: rows * count
  test: {cases: "shaderloom.testing.standard.sorting:search"}
