/* Carries out a schedule: of loading, of a program's call, or of a kernel's. */

static sl_status need_slot(Unit *unit, uint64_t row) {
    Tensor wanted;
    uint64_t count;
    TRUST(row < ROW_COUNT(Slot));
    if (unit->slots[row]) return SL_OK;
    const Slot *slot = ROWS(Slot) + row;
    TRY(describe(unit, slot->values, &wanted));
    wanted.place = slot->place;
    TRUST(slot->place == ON_DEVICE || (slot->place <= IN_WINDOW && wanted.storage == SL_BUFFER));
    if (slot->place == IN_WINDOW) {
        TRUST(ROWS(Slot)[slot->parent].place == ON_DEVICE);
        TRY(need_slot(unit, slot->parent));
        TRY(count_of(unit, slot->offset, &wanted.offset));
        TRY(count_elements(&wanted.host, MAX_ELEMENTS, &count));
        wanted.buffer = unit->slots[slot->parent]->buffer;
        TRUST(wanted.buffer && wanted.offset % ALIGNMENT == 0 &&
              wanted.offset + MOST(count * dtypes[wanted.physical].size, 1) <=
                  unit->slots[slot->parent]->size);
    }
    return make_tensor(wanted, &unit->slots[row]);
}

/* Only loading has a `file`, and only a kernel's call has `outputs`. */
static sl_status run_step(Encoder *encoder, Unit *unit, const Step *step, File *file,
                          Tensor ***outputs) {
    Tensor **linked = unit->linked;
    uint64_t value, row = 0;
    TRY(count_of(unit, step->when, &value));
    if (!value) return SL_OK;
    TRY(count_of(unit, step->value, &value));
    for (uint32_t i = 0; i < step->links.count; i++) {
        TRY(count_of(unit, ROWS(Item)[step->links.first + i], &row));
        TRY(need_slot(unit, row));
        linked[i] = unit->slots[row];
    }
    if (encoder == &unit->device->stream) TRY(open_stream(unit->device));
    TRUST(step->action == DO_CALL ? value < ROW_COUNT(Plan)
                                  : step->links.count == 1u + (step->action == DO_COPY));
    switch (step->action) {
    case DO_CALL:
        for (uint32_t i = 0; i < ROWS(Plan)[value].count; i++)
            TRY(record_dispatch(encoder, unit, ROWS(Dispatch) + ROWS(Plan)[value].first + i,
                                step->links.count));
        return SL_OK;
    case DO_COPY: return copy(encoder, linked[0], 0, linked[1], 0, value);
    case DO_ZERO: zero(encoder, *linked); return SL_OK;
    case DO_UPLOAD: return read_blob(unit, file, value, *linked, NULL);
    case DO_READ: return SL_OK;
    case DO_RELEASE:
        TRUST(file);
        for (uint32_t i = 0; i < ROW_COUNT(Slot); i++)
            TRUST(ROWS(Slot)[i].place != IN_WINDOW || ROWS(Slot)[i].parent != row);
        release(&unit->slots[row]);
        limit_spares(unit->device, STAGING_BYTES); /* on a phone, they are the host's memory too */
        return SL_OK;
    default:
        TRUST(outputs);
        (*linked)->is_public = 1;
        *(*outputs)++ = *linked;
        unit->slots[row] = NULL;
        return SL_OK;
    }
}

static sl_status run_schedule(Encoder *encoder, Unit *unit, uint64_t row, File *file,
                              Tensor **outputs) {
    TRUST(row < ROW_COUNT(Schedule));
    const Step *steps = ROWS(Step) + ROWS(Schedule)[row].first;
    for (uint32_t i = 0; i < ROWS(Schedule)[row].count; i++)
        TRY(run_step(encoder, unit, steps + i, file, outputs ? &outputs : NULL));
    return SL_OK;
}

/* `list` has the unit, which was made by calloc. */
static void close_unit(Unit **list, Unit *unit) {
    sl_device *device = unit->device;
    while (*list != unit) list = &(*list)->next;
    *list = unit->next;
    for (uint32_t i = 0; unit->slots && i < ROW_COUNT(Slot); i++) release(&unit->slots[i]);
    destroy_spares(device);
    clear_map(device, &unit->pipelines);
    for (void **block; (block = unit->allocations) != NULL; free(block)) unit->allocations = *block;
    free(unit);
}
