// Where texel number t lies in a texture of the given extent.

ivec2 sl_texel(uint t, ivec2 extent) {
    uint y = t / uint(extent.x);
    return ivec2(t - y * uint(extent.x), y);
}

ivec3 sl_texel(uint t, ivec3 extent) {
    ivec2 flattened = sl_texel(t, extent.xy);
    return ivec3(flattened.x, sl_texel(uint(flattened.y), extent.yz));
}
