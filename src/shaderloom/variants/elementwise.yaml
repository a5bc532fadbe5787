# One row is one operator: docs/operators.md explains the keys.

.floats: &floats [float32, float16, bfloat16]
.integers: &integers [int32, int64, int16, int8, uint8]
.bits: &bits [int32, int64, int16, int8, uint8, bool]
.numbers: &numbers [float32, float16, bfloat16, int32, int64, int16, int8, uint8]
.all: &all [float32, float16, bfloat16, int32, int64, int16, int8, uint8, bool]

.map: &map
  float: null
  int: null
  scalars: {}
  result_dtype: null
  other_dtypes: promote
  internal: false
  library: math
  integer_functions: null
  rounds: true
  scatters: false
  chains: true
  loops: false
  max_rank: 4

# Operands are strided views. One that is left out is a scalar, NAME_scalar.
.view: &view {view: true}
.view_or_scalar: &view_or_scalar {view: true, optional: true}
.values: &values
  widest: max(x.itemsize, out.itemsize)
  # From 2^20 elements on a GPU is full, and each invocation gains by loading 32 bytes.
  vec4s_per_thread: min(max(8 // widest, 1), 4) if count >= 1 << 20 else 1
.launch: &launch
  inputs: {x: *view}
  outputs: {out: {view: true, dtype: result_dtype}}
  arguments: {x_scalar: 0}
  values: *values
  threads: ceil_div(count, 4 * vec4s_per_thread)
.two_operands: &two_operands
  <<: *launch
  inputs: {a: *view_or_scalar, b: *view_or_scalar}
  arguments: {a_scalar: 0, b_scalar: 0}
  values: {<<: *values, widest: "max(a.itemsize, b.itemsize, out.itemsize)"}

.family: &family
  template: elementwise/map.glsl
  constants:
    logical_dtype: {held_by: dtype}

unary:
  <<: *family
  description: Elementwise functions of one tensor, x.
  defaults: {<<: *map, operands: [x], scalar_type: float32}
  axes:
    op:
      abs: {float: sl_abs(x), int: abs(x), dtype: *numbers, other_dtypes: refuse}
      neg: {float: sl_neg(x), int: -x, dtype: *numbers, other_dtypes: refuse}
      sign: {float: sl_sign(x), int: sign(x), dtype: *all}
      reciprocal: {float: "sl_divide(1.0, x)"}
      sqrt: {float: sl_sqrt(x)}
      rsqrt: {float: sl_rsqrt(x)}
      exp: {float: sl_exp(x)}
      exp2: {float: sl_exp2(x)}
      expm1: {float: sl_expm1(x)}
      log: {float: sl_log(x)}
      log2: {float: sl_log2(x)}
      log10: {float: sl_log10(x)}
      log1p: {float: sl_log1p(x)}
      sin: {float: sl_sin(x)}
      cos: {float: sl_cos(x)}
      tan: {float: sl_tan(x)}
      asin: {float: sl_asin(x)}
      acos: {float: sl_acos(x)}
      atan: {float: sl_atan(x)}
      sinh: {float: sl_sinh(x)}
      cosh: {float: sl_cosh(x)}
      tanh: {float: sl_tanh(x)}
      asinh: {float: sl_asinh(x)}
      acosh: {float: sl_acosh(x)}
      atanh: {float: sl_atanh(x)}
      erf: {float: sl_erf(x)}
      erfc: {float: sl_erfc(x)}
      sigmoid: {float: sl_sigmoid(x)}
      floor: {float: sl_floor(x), other_dtypes: keep}
      ceil: {float: sl_ceil(x), other_dtypes: keep}
      round: {float: sl_round(x), other_dtypes: keep}
      trunc: {float: sl_trunc(x), other_dtypes: keep}
      isnan: {float: sl_isnan(x), result_dtype: bool}
      isinf: {float: sl_isinf(x), result_dtype: bool}
      bitwise_not: {int: ~x, dtype: *integers, other_dtypes: refuse}
      relu: {float: sl_relu(x), int: "max(x, 0)", dtype: *numbers, other_dtypes: refuse}
      silu: {float: sl_silu(x), other_dtypes: refuse}
      gelu: {float: sl_gelu(x), other_dtypes: refuse}
      gelu_tanh: {float: sl_gelu_tanh(x), other_dtypes: refuse, internal: true}
      hardsigmoid: {float: sl_hardsigmoid(x), other_dtypes: refuse}
      hardswish: {float: sl_hardswish(x), other_dtypes: refuse}
      leaky_relu:
        float: sl_select(x > 0.0, x, x * negative_slope)
        scalars: {negative_slope: 0.01}
        other_dtypes: refuse
      elu:
        float: sl_select(sl_less(x, 0.0), alpha * sl_expm1(x), x)
        scalars: {alpha: 1.0}
        other_dtypes: refuse
      softplus:
        float: sl_softplus(x, beta, threshold)
        scalars: {beta: 1.0, threshold: 20.0}
        other_dtypes: refuse
      hardshrink:
        float: sl_select(sl_less_equal(sl_abs(x), lambd), 0.0, x)
        scalars: {lambd: 0.5}
        scalar_type: own
        other_dtypes: refuse
      hardtanh:
        float: sl_clamp(x, min_val, max_val)
        int: min(max(x, min_val), max_val)
        scalars: {min_val: -1, max_val: 1}
        scalar_type: own
        dtype: *numbers
        other_dtypes: refuse
      # pow(x, 3). ATen rounds the square in bfloat16.
      cube:
        float: sl_round_if(logical_dtype == SL_BFLOAT16, x * x) * x
        internal: true
      # pow(x, -2), likewise.
      inverse_square:
        float: >-
          logical_dtype == SL_BFLOAT16 ? sl_inverse_square(x, sl_round_logical(x * x), 7)
          : sl_inverse_square(x, x * x, 23)
        internal: true
    dtype: *floats
    storage: [buffer, texture]
  launch: *launch
  test: {cases: "shaderloom.testing.standard.elementwise:unary"}

binary:
  <<: *family
  description: Elementwise functions of a and b, which broadcast. Either may be a scalar.
  defaults: {<<: *map, operands: [a, b], wide_scalar: false}
  axes:
    op:
      add:
        float: "alpha == 1.0 ? a + b : alpha == -1.0 ? a - b : sl_fma(alpha, b, a)"
        int: a + alpha * b
        scalars: {alpha: 1}
        dtype: *all
      mul: {float: a * b, int: a * b, wide_scalar: true, dtype: *all}
      div: {float: "sl_divide(a, b)", wide_scalar: true}
      # Of two 16-bit tensors, ATen rounds the quotient before it truncates.
      div_trunc:
        float: sl_trunc(sl_round_if(b_access != SCALAR, sl_divide_exactly(a, b)))
        int: sl_trunc_divide(a, b)
        wide_scalar: true
        internal: true
        chains: false
        <<: &division {dtype: *numbers, integer_functions: division, other_dtypes: refuse}
      floor_divide:
        <<: *division
        float: sl_floor_divide(a, b, b_access != SCALAR)
        int: sl_floor_divide(a, b)
        chains: false
        wide_scalar: true
      remainder: {<<: *division, float: "sl_remainder(a, b)", int: "sl_remainder(a, b)"}
      fmod: {<<: *division, float: "sl_fmod(a, b)", int: "sl_fmod(a, b)"}
      pow: {<<: *division, float: "sl_pow(a, b)", int: "sl_pow(a, b)", integer_functions: power}
      atan2: {float: "sl_atan2(a, b)"}
      hypot: {float: "sl_hypot(a, b)", other_dtypes: refuse}
      minimum: {float: "sl_min(a, b)", int: "min(a, b)", dtype: *all}
      maximum: {float: "sl_max(a, b)", int: "max(a, b)", dtype: *all}
      # gt and ge are lt and le with the operands swapped.
      eq: {float: "sl_equal(a, b)", int: a == b, result_dtype: bool, dtype: *all}
      ne: {float: "!sl_equal(a, b)", int: a != b, result_dtype: bool, dtype: *all}
      lt: {float: "sl_less(a, b)", int: a < b, result_dtype: bool, dtype: *all}
      le: {float: "sl_less_equal(a, b)", int: a <= b, result_dtype: bool, dtype: *all}
      bitwise_and: {int: a & b, dtype: *bits, other_dtypes: refuse}
      bitwise_or: {int: a | b, dtype: *bits, other_dtypes: refuse}
      bitwise_xor: {int: a ^ b, dtype: *bits, other_dtypes: refuse}
      # Folds index b, of a dimension of this size, into the flat index a.
      fold_index:
        int: a * size + sl_checked_index(b, -size, size)
        scalars: {size: 1}
        integer_functions: indexing
        dtype: [int32, int64]
        logical_dtype: {held_by: dtype, only: [int32, int64]}
        internal: true
        chains: false
    dtype: *floats
    storage: [buffer, texture]
  launch: *two_operands
  test: {cases: "shaderloom.testing.standard.elementwise:binary"}

where:
  template: elementwise/map.glsl
  description: a where the condition holds, else b.
  defaults:
    <<: *map
    operands: [condition, a, b]
    float: sl_select(condition != 0, a, b)
    int: "condition != 0 ? a : b"
    library: math/bits
    rounds: false
  axes: {dtype: *all, storage: [buffer, texture]}
  launch:
    <<: *two_operands
    inputs: {condition: {view: true, dtype: bool}, a: *view_or_scalar, b: *view_or_scalar}
  test: {cases: "shaderloom.testing.standard.elementwise:where"}

generate:
  <<: *family
  description: Tensors made from scalars and the position, i.
  defaults: {<<: *map, operands: [], library: math/bits, max_rank: 1}
  axes:
    op:
      full: {float: value, int: value, scalars: {value: 0}, dtype: *all}
      # The tails carry what float32 drops of Python's start and step.
      arange:
        float: sl_fma(step, float(i), start) + fma(step_tail, float(i), start_tail)
        int: start + step * int(i)
        scalars: {start: 0, step: 1, start_tail: 0, step_tail: 0}
        dtype: *numbers
    dtype: *all
    storage: [buffer, texture]
  launch: {<<: *launch, inputs: {}, arguments: {}, values: {<<: *values, widest: out.itemsize}}
  test: {cases: "shaderloom.testing.standard.movement:generate"}

cast:
  <<: *family
  description: Converts a strided view to another dtype.
  defaults: {<<: *map, operands: [x], float: x, int: x, library: math/casts}
  axes:
    dtype:
      float32: {}
      float16: {}
      bfloat16: {}
      int64: {float: sl_to_int64(x)}
      int32: &to_int32 {float: sl_to_int32(x)}
      int16: *to_int32
      int8: *to_int32
      uint8: *to_int32
      bool: {float: sl_size_bits(x) != 0, int: x != 0}
    input_dtype: *all
    storage: [buffer, texture]
  exclude:
    - {dtype: float16, input_dtype: float16}
    - {dtype: bfloat16, input_dtype: bfloat16}
    - {dtype: int64, input_dtype: int64}
    - {dtype: int16, input_dtype: int16}
    - {dtype: int8, input_dtype: int8}
    - {dtype: uint8, input_dtype: uint8}
    - {dtype: bool, input_dtype: bool}
  launch: {<<: *launch, inputs: {x: {view: true, dtype: input_dtype}}}
  test: {cases: "shaderloom.testing.standard.movement:cast"}

copy:
  template: elementwise/map.glsl
  description: Copies one strided view to another, in any storage.
  defaults: {<<: *map, operands: [x], float: x, int: x, rounds: false, scatters: true, max_rank: 8}
  axes:
    dtype: [float32, float16, bfloat16, int32, int64, int16, int8, uint8, bool, uint16, uint32]
    input_storage: [buffer, texture, texture2d]
    storage:
      follows: input_storage
      values: {buffer: [buffer, texture, texture2d], texture: [buffer, texture], texture2d: buffer}
  launch: *launch
  test: {cases: "shaderloom.testing.standard.movement:copy"}
