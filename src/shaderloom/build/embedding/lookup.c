static int has(const char *const *list, const char *text) {
    while (*list && strcmp(*list, text) != 0) list++;
    return *list != NULL;
}

static int matches(const shaderloom_kernel *kernel, const char *name, const char *const *wanted) {
    if (strcmp(kernel->family, name) != 0 && strcmp(kernel->name, name) != 0) return 0;
    while (wanted && *wanted && has(kernel->selectors, *wanted)) wanted++;
    return !wanted || !*wanted;
}

const struct shaderloom_library *PREFIX_library(void) { return &library; }

size_t PREFIX_count(void) { return sizeof table / sizeof table[0] - 1; }

const shaderloom_kernel *PREFIX_at(size_t index) {
    return index < PREFIX_count() ? &table[index] : NULL;
}

const char *const *PREFIX_extensions(const shaderloom_kernel *kernel) {
    size_t at = 0;
    while (at < PREFIX_count() && &table[at] != kernel) at++;
    return extensions[at];
}

const shaderloom_kernel *PREFIX_lookup(const char *name, const char *const *selectors) {
    const shaderloom_kernel *kernel;
    for (kernel = table; name && kernel->name; kernel++) {
        if (matches(kernel, name, selectors)) return kernel;
    }
    return NULL;
}

const shaderloom_kernel *PREFIX_lookup_for_device(const char *device_name, const char *name,
                                                  const char *const *selectors) {
    const shaderloom_kernel *first = PREFIX_lookup(name, selectors);
    size_t row, at;
    for (row = 0; first && device_name && rankings[row].device_name; row++) {
        const uint32_t *kernels = rankings[row].kernels;
        if (strcmp(rankings[row].device_name, device_name) != 0) continue;
        for (at = 0; at < rankings[row].count && &table[kernels[at]] != first; at++) continue;
        if (at == rankings[row].count) continue;
        for (at = 0; at < rankings[row].ranked; at++) {
            if (matches(&table[kernels[at]], name, selectors)) return &table[kernels[at]];
        }
    }
    return first;
}
