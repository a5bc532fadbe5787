/* Running a family of an emitted library, as its launch block says. */
enum { OPERAND = 1, TEXT_VALUE, INTEGER_VALUE, REAL_VALUE, INTEGERS, REALS };
enum { MAX_DISPATCHES_WAITING = 256 };

sl_argument sl_operand(const char *name, sl_device_tensor *tensor) {
    return (sl_argument){name, OPERAND, 1, {.tensor = tensor}};
}

sl_argument sl_text(const char *name, const char *text) {
    return (sl_argument){name, TEXT_VALUE, 1, {.text = text}};
}

sl_argument sl_int(const char *name, int64_t value) {
    return (sl_argument){name, INTEGER_VALUE, 1, {.integer = value}};
}

sl_argument sl_float(const char *name, double value) {
    return (sl_argument){name, REAL_VALUE, 1, {.real = value}};
}

sl_argument sl_ints(const char *name, const int64_t *values, size_t count) {
    return (sl_argument){name, INTEGERS, count, {.integers = values}};
}

sl_argument sl_floats(const char *name, const double *values, size_t count) {
    return (sl_argument){name, REALS, count, {.reals = values}};
}

const char *sl_kernel_last_variant(const sl_device *device) {
    return device && device->last_variant ? device->last_variant : "";
}

static sl_status open_family(sl_device *device, const struct shaderloom_library *library,
                             const char *name, Unit **opened) {
    const struct shaderloom_family *family = library->families;
    const struct shaderloom_family *end = family + library->family_count;
    Unit *unit = device->families;
    CHECK(library->version == FORMAT_VERSION, UNSUPPORTED,
          "The library has version %u, and this runtime reads version %d.", library->version,
          FORMAT_VERSION);
    while (family < end && strcmp(family->name, name) != 0) family++;
    CHECK(family < end, ARGUMENT,
          "The library has no family '%s'. To run an elementwise row or another operator, export "
          "a program that calls it.",
          name);
    CHECK(family->word_count, UNSUPPORTED, "%s has no launch block to say how it runs.", name);
    while (unit && (unit->counts != family->words || unit->modules != library->modules))
        unit = unit->next;
    if ((*opened = unit) != NULL) return SL_OK;
    ALLOCATE(unit, sizeof *unit);
    *unit = (Unit){device, .modules = library->modules, .module_count = library->module_count,
                   .next = device->families};
    *opened = device->families = unit;
    const sl_status status = open_unit(unit, family->words, family->word_count);
    if (status != SL_OK) close_unit(&device->families, unit);
    return status;
}

/* A tensor goes into the slot of its parameter's number. NULL leaves an optional one out. */
static sl_status take_argument(Unit *unit, const sl_argument *argument) {
    const char *name = argument->name, *family = TEXT_AT(ROWS(Root)->name);
    const int kind = argument->kind;
    uint32_t index = 0, word = 0;
    CHECK(name && kind >= OPERAND && kind <= REALS, ARGUMENT,
          "An argument must come from sl_operand, sl_int or their like.");
    while (index < PORT_COUNT(SL_INPUT) && strcmp(TEXT_AT(PORTS(SL_INPUT)[index].name), name) != 0)
        index++;
    CHECK(index < PORT_COUNT(SL_INPUT), ARGUMENT, "%s does not take '%s'. %s", family, name,
          TEXT_AT(ROWS(Root)->usage));
    CHECK(!unit->arguments[index].count, ARGUMENT, "'%s' of %s is given twice.", name, family);
    CHECK(!PORTS(SL_INPUT)[index].is_number == (kind == OPERAND), ARGUMENT,
          "'%s' of %s takes %s tensor.", name, family, kind == OPERAND ? "no" : "a");
    int64_t *numbers = unit->numbers + (size_t)index * TENSOR_VALUES;
    Tensor *tensor = kind == OPERAND ? argument->value.tensor : NULL;
    Values values = {argument->count, NULL, NULL};
    if (tensor) {
        CHECK(tensor->device == unit->device, ARGUMENT, "'%s' is a tensor of another device.",
              name);
        give_tensor(unit, index, &tensor->host, tensor->physical, tensor->storage);
        numbers[AT_IDENTITY] = (int64_t)(intptr_t)tensor;
        unit->slots[index] = tensor;
    } else if (kind == TEXT_VALUE && argument->value.text) {
        while (word < ROW_COUNT(Word) &&
               strcmp(TEXT_AT(ROWS(Word)[word]), argument->value.text) != 0)
            word++;
        CHECK(word < ROW_COUNT(Word), ARGUMENT,
              "'%s' of %s is never '%s': its axes and its launch block have no such text.", name,
              family, argument->value.text);
        *numbers = FIRST_WORD + word;
        values.integers = numbers;
    }
    if (kind == OPERAND) return SL_OK;
    if (kind == INTEGER_VALUE || kind == INTEGERS)
        values.integers = kind == INTEGERS ? argument->value.integers : &argument->value.integer;
    if (kind == REAL_VALUE || kind == REALS)
        values.reals = kind == REALS ? argument->value.reals : &argument->value.real;
    CHECK(values.count && (values.integers || values.reals), ARGUMENT, "'%s' of %s has no values.",
          name, family);
    unit->arguments[index] = values;
    return SL_OK;
}

/* The one output port has the caller's count of outputs, for formulas to check. */
static sl_status launch(Unit *unit, const sl_argument *arguments, size_t count, Tensor **outputs,
                        size_t output_count) {
    sl_device *device = unit->device;
    uint64_t schedule;
    memset(unit->arguments, 0, PORT_COUNT(SL_INPUT) * sizeof *unit->arguments);
    unit->arguments[PORT_COUNT(SL_INPUT)].count = output_count;
    for (size_t i = 0; i < count; i++) TRY(take_argument(unit, &arguments[i]));
    evaluate(unit);
    TRY(count_of(unit, ROWS(Root)->choice, &schedule));
    if (device->stream.dispatches >= MAX_DISPATCHES_WAITING ||
        unit->pipelines.count > MAX_PIPELINES)
        TRY(finish(device));
    if (unit->pipelines.count > MAX_PIPELINES) clear_map(device, &unit->pipelines);
    TRY(run_schedule(&device->stream, unit, schedule, NULL, outputs));
    device->last_variant = unit->last_kernel;
    return SL_OK;
}

sl_status sl_kernel_run(sl_device *device, const struct shaderloom_library *library,
                        const char *family, const sl_argument *arguments, size_t argument_count,
                        sl_device_tensor **outputs, size_t output_count) {
    Unit *unit;
    for (size_t i = 0; outputs && i < output_count; i++) outputs[i] = NULL;
    REQUIRE(device && library && family && (arguments || !argument_count) &&
            (outputs || !output_count));
    TRY(open_family(device, library, family, &unit));
    const sl_status status = launch(unit, arguments, argument_count, outputs, output_count);
    memset((void *)unit->slots, 0, PORT_COUNT(SL_INPUT) * sizeof(Tensor *));
    for (uint32_t i = 0; i < ROW_COUNT(Slot); i++) release(&unit->slots[i]);
    return status;
}
