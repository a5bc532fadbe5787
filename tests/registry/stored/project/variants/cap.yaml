# The source of the stored libraries. Never build those again: add a folder for a new format.
cap:
  template: cap.glsl
  defaults: {table: {1: one}}
  axes:
    dtype: [float32, int32]
  constants:
    ceiling: [2.5, .inf]

future:
  template: future.glsl
  optional: true
