pow:
  description: GLSL's own pow, and the math library's
  template: pow.glsl
  axes:
    source: [glsl, shaderloom]
