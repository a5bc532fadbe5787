static int has(const char *const *list, const char *text) {
    while (*list && strcmp(*list, text) != 0) list++;
    return *list != NULL;
}

size_t PREFIX_count(void) { return sizeof table / sizeof table[0] - 1; }

const shaderloom_kernel *PREFIX_at(size_t index) {
    return index < PREFIX_count() ? &table[index] : NULL;
}

const shaderloom_kernel *PREFIX_lookup(const char *name, const char *const *selectors) {
    const shaderloom_kernel *kernel;
    for (kernel = table; name && kernel->name; kernel++) {
        const char *const *wanted = selectors;
        if (strcmp(kernel->family, name) != 0 && strcmp(kernel->name, name) != 0) continue;
        while (wanted && *wanted && has(kernel->selectors, *wanted)) wanted++;
        if (!wanted || !*wanted) return kernel;
    }
    return NULL;
}
