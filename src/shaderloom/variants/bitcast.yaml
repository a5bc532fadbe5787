bitcast:
  template: movement/bitcast.glsl
  description: Copies the bits of one dtype to another, though either may be held in 32 bits.
  launch:
    inputs: {x: {dtype: any}}
    outputs: {out: {dtype: any}}
    values: {words: "ceil_div(out.size * out.itemsize, 4)"}
    threads: words
  test: {cases: "shaderloom.testing.standard.bitcast:bitcast"}
