/* Reading an exported program's file, a chunk at a time. docs/c-runtime.md gives the format. */
typedef struct {
    const char *name;
    FILE *stream;
    const uint8_t *data;
    uint64_t size, (*blobs)[2]; /* of each: where it ends, and its checksum */
    uint32_t blob_count;
} File;

#define INTACT(condition, problem) CHECK(condition, FILE, "%s %s.", file->name, problem)
#define READABLE(condition) \
    CHECK(condition, FILE, "%s cannot be read (%s).", file->name, strerror(errno))

/* It also goes on with a checksum. */
static sl_status read_at(File *file, uint64_t offset, void *bytes, size_t size, uint64_t *sum) {
    INTACT(offset + size <= file->size, "is cut short");
    if (file->data) memcpy(bytes, file->data + offset, size);
    else
        READABLE(!fseeko(file->stream, (int64_t)offset, SEEK_SET) &&
                 fread(bytes, 1, size, file->stream) == size);
    *sum = checksum(bytes, size, *sum);
    return SL_OK;
}

/* It takes `data` and `size`; or else `name`, which is then a path. */
static sl_status open_file(Unit *unit, File *file) {
    uint32_t head[4] = {0}; /* the magic, the version, and the number of blobs */
    uint64_t sum = 0, stored = 0, ignored = 0;
    if (!file->data) {
        file->stream = fopen(file->name, "rb");
        /* A folder opens, and only a read fails. */
        READABLE(file->stream && (fgetc(file->stream) != EOF || !ferror(file->stream)) &&
                 !fseeko(file->stream, 0, SEEK_END));
        file->size = (uint64_t)ftello(file->stream);
    }
    TRY(read_at(file, 0, head, (size_t)LEAST(sizeof head, file->size), &sum));
    INTACT(!memcmp(head, "SHLMPROG", (size_t)LEAST(8, file->size)),
           "is not an exported program. program.export() writes one, and save() does not");
    TRY(read_at(file, sizeof head, &stored, sizeof stored, &ignored));
    CHECK(head[2] == FORMAT_VERSION, FILE,
          "%s has format version %u, and this runtime reads version %d.", file->name, head[2],
          FORMAT_VERSION);
    const uint64_t start = sizeof head + sizeof stored,
                   size = head[3] * (uint64_t)sizeof *file->blobs;
    INTACT(head[3] && start + size <= file->size, "is cut short or damaged");
    OWN(file->blobs, head[3] + 1);
    TRY(read_at(file, start, file->blobs + 1, (size_t)size, &sum));
    INTACT(sum == stored, "is damaged");
    /* The file has sizes. Before the first blob stands the end of the directory. */
    **file->blobs++ = start + size;
    for (uint32_t i = 0; i < head[3]; i++) {
        INTACT(file->blobs[i][0] <= file->size - (file->blobs - 1)[i][0], "is cut short");
        file->blobs[i][0] += (file->blobs - 1)[i][0];
    }
    INTACT(file->blobs[head[3] - 1][0] == file->size, "has bytes after its end");
    file->blob_count = head[3];
    return SL_OK;
}

/* Reads into a tensor; or else into new memory of the unit's, which `module` then describes. */
static sl_status read_blob(Unit *unit, File *file, uint64_t blob, const Tensor *tensor,
                           struct shaderloom_module *module) {
    uint64_t sum = 0;
    uint8_t *bytes = NULL;
    TRUST(file && blob < file->blob_count);
    const uint64_t start = (file->blobs - 1)[blob][0], size = file->blobs[blob][0] - start;
    const size_t width = tensor ? dtypes[tensor->host.dtype].size : 1;
    if (tensor) TRY(need_scratch(unit->device, (size_t)LEAST(size, CHUNK)));
    else OWN(bytes, size);
    for (uint64_t done = 0; done < size; done += CHUNK) {
        const size_t part = (size_t)LEAST(size - done, CHUNK);
        uint8_t *chunk = tensor ? unit->device->scratch : bytes + done;
        TRY(read_at(file, start + done, chunk, part, &sum));
        const sl_status status =
            tensor ? transfer(tensor, done / width, part / width, chunk, NULL) : SL_OK;
        /* The export has checked that every value fits. */
        INTACT(status != SL_ERROR_UNSUPPORTED, "is damaged");
        TRY(status);
    }
    INTACT(sum == file->blobs[blob][1], "is damaged: a checksum does not match");
    if (!tensor) *module = (struct shaderloom_module){(void *)bytes, (size_t)size};
    return SL_OK;
}
