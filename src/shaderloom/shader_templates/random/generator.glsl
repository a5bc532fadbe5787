{# The generator's state is four words: Philox's key, and a 64-bit count of the draws so far. #}
{% import "lib/sl.glsl" as sl %}

{# Needs the push constant `draw`, which is added to that count. #}
{% macro declare() %}
#include "lib/random.glsl"
{{ sl.input("generator", dtypes.int32) }}

uvec4 generator_state() {
    uvec4 state = uvec4(generator_load4(0));
    uint carry;
    state.z = uaddCarry(state.z, draw, carry);
    state.w += carry;
    return state;
}

// Within one draw, each index and attempt has words of its own.
uvec4 random_words(uint index, uint attempt) {
    uvec4 state = generator_state();
    return sl_philox(uvec4(index, attempt, state.zw), state.xy);
}
{% endmacro %}
