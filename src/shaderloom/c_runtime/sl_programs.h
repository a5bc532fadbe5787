/* Loading and calling an exported program. */
enum { MAX_RECORDINGS = 256, MAX_ENTRIES = 1 << 16, MAX_PARTS = 16, PART_DISPATCHES = 64 };

/* An input: whether it is set. An output: what the last run gave, and whether on the device. */
typedef struct {
    int is_set, is_on_device;
    Tensor result;
    int64_t number;
    void *converted;
} End;

struct sl_program {
    Unit unit;
    End *ends;
    Map recordings; /* by the numbers of a call, along with their descriptor sets */
    uint32_t recording_count;
    Entry *latest; /* the one that `reads` and `ends` describe */
    Span reads;    /* the steps that end its stage; the last stage has none */
    int has_results;
    VkCommandBuffer parts[MAX_PARTS]; /* of a run that had no recording; they are used again */
    uint32_t part_count;              /* those that hold the call of `latest` */
};

/* The file's last blob picks the description that suits this device. */
static sl_status load(sl_program *program, File *file) {
    Unit *unit = &program->unit;
    struct shaderloom_module words, *modules;
    uint64_t blob;
    TRY(open_file(unit, file));
    TRY(read_blob(unit, file, file->blob_count - 1, NULL, &words));
    TRY(open_unit(unit, words.code, words.size / 4));
    TRY(count_of(unit, ROWS(Root)->choice, &blob));
    TRY(read_blob(unit, file, blob, NULL, &words));
    unit->slots = NULL;
    TRY(open_unit(unit, words.code, words.size / 4));
    OWN(program->ends, (uint64_t)PORT_COUNT(SL_INPUT) + PORT_COUNT(SL_OUTPUT));
    OWN(modules, unit->module_count = file->blob_count);
    unit->modules = modules;
    for (const Kernel *kernel = ROWS(Kernel); kernel < ROWS(Kernel) + ROW_COUNT(Kernel); kernel++) {
        TRUST(kernel->module < file->blob_count);
        if (!modules[kernel->module].code)
            TRY(read_blob(unit, file, kernel->module, NULL, &modules[kernel->module]));
    }
    TRY(run_schedule(&unit->device->stream, unit, SCHEDULE_LOAD, file, NULL));
    TRY(sl_program_reset(program));
    TRY(finish(unit->device));
    destroy_spares(unit->device);
    return SL_OK;
}

static sl_status create_program(sl_device *device, File file, sl_program **made) {
    if (made) *made = NULL;
    CHECK(device && file.name && made, ARGUMENT, "Loading needs a device, a source and a result.");
    TRY(finish(device));
    ALLOCATE(*made, sizeof **made);
    (*made)->unit.device = device;
    (*made)->unit.next = device->programs;
    device->programs = &(*made)->unit;
    const sl_status status = load(*made, &file);
    if (file.stream) fclose(file.stream);
    if (status == SL_OK) return SL_OK;
    sl_program_free(*made);
    *made = NULL;
    return status;
}

sl_status sl_program_load(sl_device *device, const char *path, sl_program **program) {
    return create_program(device, (File){.name = path}, program);
}

sl_status sl_program_load_memory(sl_device *device, const void *data, size_t size,
                                 sl_program **program) {
    return create_program(device, (File){data ? "The data" : NULL, NULL, data, size, NULL, 0},
                          program);
}

static void free_parts(sl_program *program) {
    const sl_device *device = program->unit.device;
    program->part_count = 0;
    for (VkCommandBuffer *part = program->parts; part < program->parts + MAX_PARTS; *part++ = NULL)
        if (*part) device->vkFreeCommandBuffers(device->handle, device->command_pool, 1, part);
}

void sl_program_free(sl_program *program) {
    if (!program) return;
    settle(program->unit.device);
    free_parts(program);
    clear_map(program->unit.device, &program->recordings);
    close_unit(&program->unit.device->programs, &program->unit);
}

const char *sl_program_profile(const sl_program *program) {
    const Unit *unit = (const Unit *)program;
    return unit ? TEXT_AT(ROWS(Root)->name) : "";
}

int sl_program_count(const sl_program *program, sl_port port) {
    const Unit *unit = (const Unit *)program;
    return unit && (unsigned)port <= SL_STATE ? (int)PORT_COUNT(port) : 0;
}

static const char *const port_kinds[] = {"input(s)", "output(s)", "state(s)"};

/* Declares `unit`, `port` and its `name`. */
#define FIND_PORT(kind)                                                                          \
    REQUIRE(program);                                                                            \
    CHECK(index >= 0 && index < sl_program_count(program, kind), ARGUMENT,                       \
          "The index is %d, and the program has %d %s.", index, sl_program_count(program, kind), \
          port_kinds[(unsigned)(kind) % 3]);                                                     \
    Unit *unit = (Unit *)&program->unit;                                                         \
    const Port *port = PORTS(kind) + index;                                                      \
    const char *name = TEXT_AT(port->name)

sl_status sl_program_describe(const sl_program *program, sl_port kind, int index,
                              sl_port_info *info) {
    Tensor least, most;
    FIND_PORT(kind);
    REQUIRE(info);
    TRY(describe(unit, port->least, &least));
    TRY(describe(unit, port->most, &most));
    *info = (sl_port_info){name, most.host.dtype, most.host.rank, {0}, {0}};
    memcpy(info->min_shape, least.host.shape, sizeof info->min_shape);
    memcpy(info->max_shape, most.host.shape, sizeof info->max_shape);
    return SL_OK;
}

/* A constant that is a size has its value only in a call. */
sl_status sl_program_prepare(sl_program *program) {
    REQUIRE(program);
    Unit *unit = &program->unit;
    TRY(finish(unit->device));
    for (const Dispatch *each = ROWS(Dispatch); each < ROWS(Dispatch) + ROW_COUNT(Dispatch);
         each++) {
        const Span fields = ROWS(Kernel)[each->kernel].fields;
        int is_fixed = 1;
        Entry *entry;
        for (uint32_t i = 0; i < LEAST(fields.count, each->values.count); i++)
            is_fixed &= ROWS(Field)[fields.first + i].block != BLOCK_SPECIALIZATION ||
                        ROWS(Formula)[ROWS(Item)[each->values.first + i]].op <= OP_REAL;
        if (is_fixed) TRY(find_pipeline(unit, each, &entry));
    }
    return SL_OK;
}

/* ---- Inputs. One whose setting fails is unset, so that no run takes its earlier value. ---- */

static sl_status write_input(Unit *unit, const Port *port, const sl_tensor *host, uint64_t count) {
    Tensor own;
    /* After a failed wait, the device may still be reading. */
    if (unit->device->is_busy) TRY(finish(unit->device));
    TRY(describe(unit, port->most, &own));
    TRY(need_slot(unit, port->host_slot));
    const Tensor *slot = unit->slots[port->host_slot];
    TRUST(slot->mapped && count * dtypes[own.physical].size <= slot->size);
    return convert(slot->mapped, own.physical, host->data, host->dtype, own.host.dtype,
                   (size_t)count);
}

static sl_status copy_input(Unit *unit, const Port *port, const Tensor *tensor) {
    TRY(need_slot(unit, port->device_slot));
    TRY(open_stream(unit->device));
    return copy(&unit->device->stream, tensor, 0, unit->slots[port->device_slot], 0, tensor->size);
}

/* One of `host` and `tensor` is NULL. Formulas check what one input can tell alone. */
static sl_status set_input(sl_program *program, int index, const sl_tensor *host,
                           const Tensor *tensor) {
    int64_t before[TENSOR_VALUES];
    uint64_t count;
    Tensor own;
    FIND_PORT(SL_INPUT);
    int64_t *numbers = unit->numbers + (size_t)index * TENSOR_VALUES;
    const int was_set = program->ends[index].is_set;
    program->ends[index].is_set = 0;
    CHECK(host || (tensor && tensor->device == unit->device), ARGUMENT,
          "'%s' was given NULL for its shape or its tensor, or a tensor of another device.", name);
    const sl_tensor *given = host ? host : &tensor->host;
    TRY(describe(unit, port->most, &own));
    TRY(count_elements(given, INT32_MAX, &count));
    memcpy(before, numbers, sizeof before);
    give_tensor(unit, (size_t)index, given, tensor ? tensor->physical : own.physical,
                (sl_storage)!host);
    if (port->is_number && host && host->data && host->dtype == SL_INT64 && count)
        memcpy(numbers + AT_IDENTITY, host->data, sizeof *numbers);
    if (!was_set || memcmp(before, numbers, sizeof before) != 0) {
        evaluate(unit);
        TRY(explain(unit, port->value));
    }
    CHECK(!host || host->data || !count, ARGUMENT, "The data of '%s' is NULL.", name);
    if (!port->is_number)
        TRY(host ? write_input(unit, port, host, count) : copy_input(unit, port, tensor));
    program->ends[index].is_set = 1;
    return SL_OK;
}

sl_status sl_program_set_tensor(sl_program *program, int index, const sl_tensor *tensor) {
    return set_input(program, index, tensor, NULL);
}

sl_status sl_program_set_device_tensor(sl_program *program, int index, sl_device_tensor *tensor) {
    return set_input(program, index, NULL, tensor);
}

sl_status sl_program_set_input(sl_program *program, int index, const void *data,
                               const int64_t *shape, int rank) {
    sl_port_info info;
    TRY(sl_program_describe(program, SL_INPUT, index, &info));
    sl_tensor tensor = {data, info.dtype, rank, {0}};
    for (int i = 0; shape && i < LEAST(rank, SL_MAX_RANK); i++) tensor.shape[i] = shape[i];
    return set_input(program, index, shape || !rank ? &tensor : NULL, NULL);
}

/* ---- Running ---- */

/* Finds the recording for the inputs' sizes, and what its outputs come out as. */
static sl_status choose_recording(sl_program *program, size_t key_size) {
    Unit *unit = &program->unit;
    sl_device *device = unit->device;
    Span *reads = &program->reads;
    uint64_t row;
    program->latest = NULL;
    program->part_count = 0;
    evaluate(unit);
    TRY(count_of(unit, ROWS(Root)->choice, &row));
    TRUST(row < ROW_COUNT(Schedule));
    *reads = ROWS(Schedule)[row];
    for (; reads->count && ROWS(Step)[reads->first].action != DO_READ; reads->count--)
        reads->first++;
    for (uint32_t i = 0; !reads->count && i < PORT_COUNT(SL_OUTPUT); i++) {
        End *output = &program->ends[PORT_COUNT(SL_INPUT) + i];
        const Value value = unit->values[PORTS(SL_OUTPUT)[i].value];
        const float single = (float)real_of(value);
        TRY(explain(unit, PORTS(SL_OUTPUT)[i].value));
        TRY(describe(unit, PORTS(SL_OUTPUT)[i].actual, &output->result));
        output->is_on_device =
            unit->numbers[(PORT_COUNT(SL_INPUT) + (size_t)i) * TENSOR_VALUES] != 0;
        output->number = value.integer;
        if (output->result.physical == SL_FLOAT32) memcpy(&output->number, &single, sizeof single);
    }
    /* Sizes may be specialization constants, and so make pipelines without end. */
    const int has_too_many = unit->pipelines.count > MAX_PIPELINES + ROW_COUNT(Dispatch);
    if (has_too_many || program->recording_count > MAX_RECORDINGS ||
        program->recordings.count > MAX_ENTRIES) {
        clear_map(device, &program->recordings);
        program->recording_count = 0;
    }
    if (has_too_many) clear_map(device, &unit->pipelines);
    return find_entry(&program->recordings, unit->numbers, key_size, &program->latest);
}

/* Validates the steps before any is submitted, so that a refused call changes no state. */
static sl_status check_steps(const Unit *unit, const Step *step, const Step *last) {
    uint32_t checked[256] = {0}; /* plans, counted from 1: the layers of a model share them */
    for (uint64_t runs, plan; step < last; step++) {
        TRY(count_of(unit, step->when, &runs));
        if (!runs) continue;
        TRY(count_of(unit, step->value, &plan));
        if (step->action != DO_CALL || checked[plan % COUNT_OF(checked)] == plan + 1) continue;
        TRUST(plan < ROW_COUNT(Plan));
        checked[plan % COUNT_OF(checked)] = (uint32_t)plan + 1;
        for (uint32_t i = 0; i < ROWS(Plan)[plan].count; i++)
            TRY(check_dispatch(unit, ROWS(Dispatch) + ROWS(Plan)[plan].first + i));
    }
    return SL_OK;
}

/* With a `count`, it fills several parts, and submits each but the last as soon as it is full. */
static sl_status record_call(sl_program *program, VkCommandBuffer *parts, uint32_t *count) {
    Unit *unit = &program->unit;
    sl_device *device = unit->device;
    Encoder encoder = {.device = device, .sets = &program->recordings};
    const VkSubmitInfo info = {INFO(SUBMIT_INFO), .commandBufferCount = 1,
                               .pCommandBuffers = &encoder.commands};
    uint64_t row;
    evaluate(unit);
    TRY(count_of(unit, ROWS(Root)->choice, &row));
    TRUST(row < ROW_COUNT(Schedule));
    TRY(begin(&encoder, parts));
    const Step *step = ROWS(Step) + ROWS(Schedule)[row].first;
    for (const Step *last = step + ROWS(Schedule)[row].count; step < last; step++) {
        if (count && *count < MAX_PARTS && encoder.dispatches >= PART_DISPATCHES) {
            const uint32_t faults = encoder.faults;
            if (*count == 1) TRY(check_steps(unit, step, last));
            TRY(end(&encoder));
            TRY(finish(device)); /* the stream sets new textures up */
            TRY(VK(vkQueueSubmit, device->queue, 1, &info, VK_NULL_HANDLE));
            TRY(begin(&encoder, &parts[(*count)++]));
            encoder.faults = faults;
        }
        TRY(run_step(&encoder, unit, step, NULL, NULL));
    }
    return end(&encoder);
}

/*
 * Recording a long call takes as long as running it, so the first run at a size overlaps the two.
 * Parts run a little slower than one recording, which is made while the second run is under way.
 */
static sl_status start_unrecorded(sl_program *program, Entry *entry) {
    sl_device *device = program->unit.device;
    uint32_t submitted = 0;
    if (!program->part_count) {
        program->part_count = 1;
        TRY(record_call(program, program->parts, &program->part_count));
        submitted = program->part_count - 1;
    }
    TRY(finish(device));
    TRY(submit(device, program->parts + submitted, program->part_count - submitted));
    if (program->part_count == 1) {
        entry->commands = *program->parts;
        *program->parts = NULL;
    } else if (entry->has_run) {
        TRY(record_call(program, &entry->commands, NULL));
    }
    entry->has_run = 1;
    program->recording_count += entry->commands != NULL;
    return SL_OK;
}

/* `size` is that of the call's numbers, which end with the sizes that earlier stages have read. */
static sl_status run_stage(sl_program *program, size_t size) {
    Unit *unit = &program->unit;
    if (!program->latest || program->latest->key_size != size ||
        memcmp(program->latest->key, unit->numbers, size) != 0)
        TRY(choose_recording(program, size));
    Entry *entry = program->latest;
    const sl_status status = entry->commands ? submit(unit->device, &entry->commands, 1)
                                             : start_unrecorded(program, entry);
    if (status != SL_OK) {
        sl_device *device = unit->device;
        device->vkQueueWaitIdle(device->queue); /* parts have no fence */
        /* Their faults are not the next run's. */
        memset(device->fault_records->mapped, 0, (size_t)device->records_used * ALIGNMENT);
        free_parts(program);
        forget_commands(device, entry);
        return status;
    }
    return sl_device_wait(unit->device);
}

static sl_status read_size(Unit *unit, const Step *step, int64_t *size) {
    uint64_t row;
    TRUST(step->links.count == 1);
    TRY(count_of(unit, ROWS(Item)[step->links.first], &row));
    TRY(need_slot(unit, row));
    const Tensor *slot = unit->slots[row];
    TRUST(slot->mapped && slot->host.dtype == SL_INT64 && slot->size >= sizeof *size);
    *size = slot->physical == SL_INT64 ? *(int64_t *)slot->mapped : *(int32_t *)slot->mapped;
    return SL_OK;
}

sl_status sl_program_run(sl_program *program) {
    REQUIRE(program);
    Unit *unit = &program->unit;
    const size_t ports = (size_t)PORT_COUNT(SL_INPUT) + PORT_COUNT(SL_OUTPUT);
    size_t *read = &unit->arguments[ports].count;
    program->has_results = 0;
    for (uint32_t i = 0; i < PORT_COUNT(SL_INPUT); i++)
        CHECK(program->ends[i].is_set, ARGUMENT, "Input %u, '%s', is not set.", i,
              TEXT_AT(PORTS(SL_INPUT)[i].name));
    TRY(sl_device_wait(unit->device)); /* a kernel's fault may have spoilt an input */
    *read = 0;
    do {
        TRY(run_stage(program, (ports * TENSOR_VALUES + *read) * sizeof(int64_t)));
        TRUST(*read + program->reads.count <= ROW_COUNT(Step));
        for (uint32_t i = 0; i < program->reads.count; i++)
            TRY(read_size(unit, ROWS(Step) + program->reads.first + i,
                          unit->numbers + ports * TENSOR_VALUES + (*read)++));
    } while (program->reads.count);
    program->has_results = 1;
    return SL_OK;
}

sl_status sl_program_reset(sl_program *program) {
    REQUIRE(program);
    return run_schedule(&program->unit.device->stream, &program->unit, SCHEDULE_RESET, NULL, NULL);
}

/* ---- Outputs and states ---- */

sl_status sl_program_keep_output(sl_program *program, int index, int on_device) {
    FIND_PORT(SL_OUTPUT);
    const size_t place = PORT_COUNT(SL_INPUT) + (size_t)index;
    CHECK(!port->is_number || !on_device, ARGUMENT, "'%s' is a number, known on the host.", name);
    unit->numbers[place * TENSOR_VALUES] = on_device != 0;
    unit->arguments[place] = (Values){1, unit->numbers + place * TENSOR_VALUES, NULL};
    return SL_OK;
}

/* An output of the last run, if that left it where it is asked for. */
static sl_status find_output(sl_program *program, int index, int on_device, End **output,
                             const Tensor **slot) {
    FIND_PORT(SL_OUTPUT);
    *output = &program->ends[PORT_COUNT(SL_INPUT) + (uint32_t)index];
    *slot = port->is_number ? NULL : unit->slots[on_device ? port->device_slot : port->host_slot];
    CHECK(program->has_results, ARGUMENT, "The program has not run, or its last run failed.");
    CHECK((*output)->is_on_device == on_device, ARGUMENT,
          "The last run left '%s' on the %s. See sl_program_keep_output.", name,
          on_device ? "host" : "device");
    TRUST(*slot || (port->is_number && !on_device && !(*output)->result.host.rank));
    return SL_OK;
}

sl_status sl_program_output(sl_program *program, int index, sl_tensor *output) {
    const Tensor *slot;
    uint64_t count;
    End *end;
    REQUIRE(output);
    TRY(find_output(program, index, 0, &end, &slot));
    const sl_dtype dtype = end->result.host.dtype, physical = end->result.physical;
    *output = end->result.host;
    output->data = slot ? (void *)slot->mapped : &end->number;
    if (!slot) return SL_OK;
    TRY(count_elements(output, INT32_MAX, &count));
    TRUST(slot->mapped && count * dtypes[physical].size <= slot->size);
    if (physical == dtype) return SL_OK;
    /* The device holds it in 32 bits, and no dtype has over 64. */
    TRUST(dtypes[physical].size == 4);
    if (!end->converted) TRY(own(&program->unit, (void *)&end->converted, 2 * slot->size));
    output->data = end->converted;
    return convert(end->converted, dtype, slot->mapped, physical, dtype, (size_t)count);
}

sl_status sl_program_device_output(sl_program *program, int index, sl_device_tensor **output) {
    const Tensor *slot;
    End *end;
    REQUIRE(output);
    *output = NULL;
    TRY(find_output(program, index, 1, &end, &slot));
    TRY(make_tensor(end->result, output));
    (*output)->is_public = 1;
    sl_status status = open_stream(slot->device);
    if (status == SL_OK) status = copy(&slot->device->stream, slot, 0, *output, 0, (*output)->size);
    if (status != SL_OK) release(output);
    return status;
}

sl_status sl_program_state(sl_program *program, int index, sl_device_tensor **state) {
    FIND_PORT(SL_STATE);
    CHECK(state, ARGUMENT, "The place for '%s' is NULL.", name);
    TRY(need_slot(unit, port->device_slot));
    *state = unit->slots[port->device_slot];
    return SL_OK;
}
