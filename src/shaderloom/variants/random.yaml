# Each launch is a function of the generator's state and of `draw`: see random/generator.glsl.

random_floats:
  template: random/floats.glsl
  description: Samples of a standard distribution.
  axes: {distribution: [uniform, normal, exponential]}
  launch:
    inputs: {generator: [4]}
    outputs: {out: [count]}
    arguments: {count: , bits: 24}
    threads: ceil_div(count, 4)
  test: {cases: "shaderloom.testing.standard.random:floats"}

random_integers:
  template: random/integers.glsl
  description: Uniform integers from `first` to `last`.
  axes: {dtype: [int32, int64]}
  launch:
    inputs: {generator: [4]}
    outputs: {out: [count]}
    arguments: {count: }
    threads: count
  test: {cases: "shaderloom.testing.standard.random:integers"}

random_categories:
  template: random/categorical.glsl
  description: Indices into each row, from the running sums of its integer weights.
  launch:
    inputs: {sums: [rows, categories], generator: [4]}
    outputs: {out: [rows, samples]}
    arguments: {samples: }
    threads: rows * samples
  test: {cases: "shaderloom.testing.standard.random:categories"}

random_advance:
  template: random/advance.glsl
  description: The generator's state after `draw` more draws.
  launch:
    inputs: {generator: [4]}
    outputs: {out: [4]}
    threads: 1
  test: {cases: "shaderloom.testing.standard.random:advance"}

random_parameters:
  template: random/parameters.glsl
  description: Copies the parameters of a distribution, and reports one outside their range.
  launch:
    inputs: {x: }
    outputs: {out: }
    threads: x.size
  test: {cases: "shaderloom.testing.standard.random:parameters"}
