/* What needs no device: messages, checksums, and conversions between dtypes. */
static const struct {
    const char *name;
    uint32_t size, widened, format;
    const char *features[2]; /* what a device needs to hold it at its own width */
} dtypes[DTYPE_COUNT] = {SL_DTYPES};

#ifdef _MSC_VER
#define __thread __declspec(thread)
#define __attribute__(ignored)
#endif
static __thread char last_error[2048];

const char *sl_last_error(void) { return last_error; }

static __attribute__((format(__printf__, 1, 2))) void set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
}

static sl_status vk_status(sl_device *device, const char *name, int result, void *made,
                           size_t size) {
    if (result >= 0) return SL_OK;
    if (made) memset(made, 0, size);
    device->is_lost |= result == VK_ERROR_DEVICE_LOST;
    CHECK(result != VK_ERROR_DEVICE_LOST, DEVICE_LOST, "The device was lost in %s.", name);
    CHECK(result != VK_ERROR_INCOMPATIBLE_DRIVER, DEVICE, "No Vulkan driver was found.");
    if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
        result == VK_ERROR_TOO_MANY_OBJECTS || result == VK_ERROR_OUT_OF_POOL_MEMORY)
        return FAIL(OUT_OF_MEMORY, "Memory ran out in %s (VkResult %d).", name, result);
    return FAIL(DEVICE, "%s failed with VkResult %d.", name, result);
}

/* Makes `device->scratch` this large. Its contents last until the next call. */
static sl_status need_scratch(sl_device *device, size_t size) {
    if (size < device->scratch_size) return SL_OK;
    free(device->scratch);
    device->scratch_size = 0;
    ALLOCATE(device->scratch, size + 1);
    device->scratch_size = size + 1;
    return SL_OK;
}

/* ---- XXH64 ---- */

#define PRIME_1 0x9E3779B185EBCA87u
#define PRIME_2 0xC2B2AE3D27D4EB4Fu
#define PRIME_3 0x165667B19E3779F9u
#define PRIME_4 0x85EBCA77C2B2AE63u
#define PRIME_5 0x27D4EB2F165667C5u

static uint64_t rotated(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }
static uint64_t mixed(uint64_t sum, uint64_t word) {
    return rotated(sum + word * PRIME_2, 31) * PRIME_1;
}

static uint64_t word_at(const uint8_t *bytes, size_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

static uint64_t checksum(const void *data, size_t size, uint64_t seed) {
    const uint8_t *bytes = data;
    uint64_t sum = seed + PRIME_5;
    size_t at = 0;
    if (size >= 32) {
        uint64_t a = seed + PRIME_1 + PRIME_2, b = seed + PRIME_2, c = seed, d = seed - PRIME_1;
        for (; size - at >= 32; at += 32) {
            a = mixed(a, word_at(bytes + at, 8));
            b = mixed(b, word_at(bytes + at + 8, 8));
            c = mixed(c, word_at(bytes + at + 16, 8));
            d = mixed(d, word_at(bytes + at + 24, 8));
        }
        const uint64_t lanes[] = {a, b, c, d};
        sum = rotated(a, 1) + rotated(b, 7) + rotated(c, 12) + rotated(d, 18);
        for (int i = 0; i < 4; i++) sum = (sum ^ mixed(0, lanes[i])) * PRIME_1 + PRIME_4;
    }
    sum += size;
    for (; size - at >= 8; at += 8)
        sum = rotated(sum ^ mixed(0, word_at(bytes + at, 8)), 27) * PRIME_1 + PRIME_4;
    for (; size - at >= 4; at += 4)
        sum = rotated(sum ^ word_at(bytes + at, 4) * PRIME_1, 23) * PRIME_2 + PRIME_3;
    for (; at < size; at++) sum = rotated(sum ^ bytes[at] * PRIME_5, 11) * PRIME_1;
    sum = (sum ^ sum >> 33) * PRIME_2;
    sum = (sum ^ sum >> 29) * PRIME_3;
    return sum ^ sum >> 32;
}

/* ---- Dtypes. Floats are converted by their bits, so no compiler flag changes a result. ---- */

const char *sl_dtype_name(sl_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT ? dtypes[dtype].name : NULL;
}
size_t sl_dtype_size(sl_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT ? dtypes[dtype].size : 0;
}

static uint64_t shifted_to_even(uint64_t bits, int count) {
    return (bits + ((uint64_t)1 << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

/* Takes the bits of a float whose fraction and bias are these. */
static uint16_t half_of(uint64_t bits, int fraction_bits, int bias, int is_negative) {
    const uint64_t one = (uint64_t)1 << fraction_bits, fraction = bits & (one - 1);
    const int exponent = (int)(bits >> fraction_bits & (uint64_t)(2 * bias + 1)) - bias;
    uint64_t half = 0;
    if (exponent > bias && fraction) {
        half = 0x7C00 | MOST(fraction >> (fraction_bits - 10), 1);
    } else if (exponent > 15) {
        half = 0x7C00;
    } else if (exponent >= -14) {
        half = shifted_to_even((uint64_t)(exponent + 15) * one | fraction, fraction_bits - 10);
    } else if (exponent >= -25) {
        half = shifted_to_even(one | fraction, fraction_bits - 24 - exponent);
    }
    return (uint16_t)(half | (is_negative ? 0x8000 : 0));
}

static uint32_t narrowed(uint32_t bits, sl_dtype to) {
    if (to == SL_FLOAT32) return bits;
    if (to == SL_FLOAT16) return half_of(bits, 23, 127, (int)(bits >> 31));
    if ((bits & 0x7FFFFFFF) > 0x7F800000 && bits << 16) return (bits >> 16 & 0x8000) | 0x7FC0;
    return (uint32_t)shifted_to_even(bits, 16);
}

static uint32_t widened(uint32_t bits, sl_dtype from) {
    if (from != SL_FLOAT16) return from == SL_BFLOAT16 ? bits << 16 : bits;
    uint32_t sign = (bits & 0x8000) << 16, rest = bits & 0x7FFF, bias = 112;
    if (rest >= 0x7C00) return sign | 0x7F800000 | rest << 13;
    if (!rest) return sign;
    for (; rest < 0x400; rest <<= 1) bias--;
    return sign | ((rest << 13) + (bias << 23));
}

/* Floats are rounded to `logical` on the way. */
static sl_status convert(void *target, sl_dtype to, const void *source, sl_dtype from,
                         sl_dtype logical, size_t count) {
    const size_t read = dtypes[from].size, written = dtypes[to].size;
    if (from == to && to == logical) {
        if (count) memcpy(target, source, count * read);
        return SL_OK;
    }
    for (size_t i = 0; i < count; i++) {
        const uint8_t *element = (const uint8_t *)source + i * read;
        uint8_t *result = (uint8_t *)target + i * written;
        uint64_t bits = read == 2   ? word_at(element, 2)
                        : read == 4 ? word_at(element, 4)
                                    : word_at(element, read);
        if (from <= SL_BFLOAT16) {
            if (from != logical) bits = narrowed(widened((uint32_t)bits, from), logical);
            if (to != logical) bits = widened((uint32_t)bits, logical);
        } else if (from == SL_INT16 || from == SL_INT32) {
            bits = (uint64_t)(from == SL_INT16 ? (int16_t)bits : (int64_t)(int32_t)bits);
        } else if (from == SL_INT64 && bits + 0x80000000u > UINT32_MAX) {
            return FAIL(UNSUPPORTED, "%lld is beyond int32, which holds int64 here.",
                        (long long)bits);
        }
        if (written == 4) memcpy(result, &bits, 4);
        else memcpy(result, &bits, written);
    }
    return SL_OK;
}

static sl_status count_elements(const sl_tensor *tensor, uint64_t most, uint64_t *count) {
    CHECK(sl_dtype_name(tensor->dtype), ARGUMENT, "%d is not an sl_dtype.", (int)tensor->dtype);
    CHECK((unsigned)tensor->rank <= SL_MAX_RANK, ARGUMENT, "The rank cannot be %d.", tensor->rank);
    *count = 1;
    for (int i = 0; i < tensor->rank; i++) {
        const uint64_t size = (uint64_t)tensor->shape[i];
        CHECK(size <= INT32_MAX, ARGUMENT, "Dimension %d cannot be %lld.", i, (long long)size);
        *count = size && *count > most / size ? most + 1 : *count * size;
    }
    CHECK(*count <= most, UNSUPPORTED, "A tensor has too many elements.");
    return SL_OK;
}

sl_status sl_tensor_to_float32(const sl_tensor *tensor, float *values) {
    uint64_t count;
    REQUIRE(tensor);
    TRY(count_elements(tensor, INT32_MAX, &count));
    REQUIRE(tensor->dtype <= SL_BFLOAT16 && (!count || (values && tensor->data)));
    return convert(values, SL_FLOAT32, tensor->data, tensor->dtype, tensor->dtype, (size_t)count);
}
