scale: {template: scale.glsl, axes: {splits: [true, false]}}
constants: {template: constants.glsl}
blocks: {template: blocks.glsl}
image_add: {template: image_add.glsl, axes: {dimensions: [2, 3]}}
measure: {template: measure.glsl}
tail: {template: tail.glsl}
pick: {template: pick.glsl}
subgroups:
  template: subgroups.glsl
  subgroup_size: 8
rounded:
  template: rounded.glsl
  axes: {dtype: [float32]}
  constants: {logical_dtype: [float32, float16]}
needs_int64:
  template: measure.glsl
  requires: [shaderInt64]
