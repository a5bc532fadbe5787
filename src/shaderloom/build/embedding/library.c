#ifndef SHADERLOOM_LIBRARY_DEFINED
#define SHADERLOOM_LIBRARY_DEFINED
struct shaderloom_family {
    const char *name;
    const uint32_t *words;
    size_t word_count;
};

struct shaderloom_module {
    const uint32_t *code;
    size_t size; /* in bytes */
};

struct shaderloom_library {
    uint32_t version;
    size_t family_count;
    const struct shaderloom_family *families;
    size_t module_count;
    const struct shaderloom_module *modules;
};
#endif
