# A complex number is two floats. These compute in float32 and in buffers alone.

fft_roots:
  template: spectral/roots.glsl
  description: The twiddle factors of a transform of length n, or Bluestein's chirp.
  launch:
    outputs: {result: [count, 2]}
    arguments: {count: , chirp: false, inverse: false}
    threads: count
  test: {cases: "shaderloom.testing.standard.spectral:roots"}

fft_pass:
  template: spectral/stockham.glsl
  description: One pass of Stockham's FFT, which joins `radix` transforms of length `span`.
  launch:
    inputs: {x: [rows, n, 2], roots: [n, 2]}
    outputs: {result: [rows, n, 2]}
    arguments: {radix: 4, inverse: false}
    threads: rows * (n // radix)
  test: {cases: "shaderloom.testing.standard.spectral:stockham_pass"}

fft_resize:
  template: spectral/resize.glsl
  description: Cuts, pads, mirrors and scales real or complex rows, before and after a transform.
  launch:
    inputs: {x: [rows, length, parts], factors: {optional: true}}
    outputs: {out: [rows, width, out_parts]}
    arguments: {width: , out_parts: 2, hermitian: 0, divisor: 1, by_root: false}
    values: {multiplies: factors.given}
    threads: rows * width
  test: {cases: "shaderloom.testing.standard.spectral:resize"}
