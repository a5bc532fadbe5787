scale:
  description: Multiplies a buffer by a factor, in place.
  template: scale.glsl
  axes:
    dtype: [float32, int32]
  constants:
    local_size_x: [32, 64]
  launch:
    inputs: {values: [count]}
    outputs: {values: [count]}
    threads: count
