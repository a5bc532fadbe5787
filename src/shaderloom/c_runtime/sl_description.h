/* The rows of a description, which core/descriptions.py writes. Every field is a 32-bit word. */
// clang-format off
#define FORMAT_VERSION 1
#define FIRST_WORD INT64_C(0x4C1F3A9D52E80000) /* a text is this plus its row among the words */

/* Each table's letter, and its fields: '.' is a number, a letter a row, and a capital a span. */
#define SL_TABLES(X) \
    X(Text, 't', ".") X(Formula, 'f', "....") X(Item, 'i', "f") X(Word, 'w', "t") \
    X(Kernel, 'k', "t...BE") X(Binding, 'b', "......") X(Field, 'e', "t....") \
    X(Dispatch, 'd', "kffffffIU") X(Use, 'u', ".ff") X(Plan, 'p', "D") X(Step, 's', ".ffI") \
    X(Schedule, 'c', "S") X(Slot, 'm', ".mfI") X(Port, 'o', "t.fmmIII") X(Root, 'r', "ttfOOO")
#define SL_TABLE_NUMBER(type, letter, fields) TABLE_##type,
enum { SL_TABLES(SL_TABLE_NUMBER) TABLE_COUNT };

typedef struct { uint32_t first, count; } Span;
typedef Span Plan, Schedule;
typedef uint32_t Text, Item, Word;

enum {
    OP_INTEGER, OP_REAL, OP_DEVICE, OP_COUNT, OP_ARGUMENT, OP_FAIL, OP_UNSUPPORTED, OP_HAS_VALUE,
    OP_SELECT, OP_FLOOR, OP_POWER_OF_TWO, OP_NEXT_POWER_OF_TWO, OP_ADD, OP_SUBTRACT, OP_MULTIPLY,
    OP_DIVIDE, OP_MIN, OP_MAX, OP_LESS, OP_EQUAL, OP_FLOOR_DIVIDE, OP_MODULO, OP_GCD
};
typedef struct { uint32_t op, a, b, c; } Formula;

/* The values of a tensor: those of an argument, or formulas that describe one. */
enum { AT_RANK, AT_DTYPE, AT_PHYSICAL, AT_STORAGE, AT_SHAPE, AT_IDENTITY = 12, TENSOR_VALUES };

/* `first_group` is one more than the offset of that push constant, or 0. */
typedef struct { uint32_t name, module, push_bytes, first_group; Span bindings, fields; } Kernel;

enum { ROLE_TENSOR, ROLE_FAULT, ROLE_UNIFORMS };
typedef struct { uint32_t set, binding, type, role, writes, size; } Binding;

/* One scalar. For a specialization constant, `offset` is its id. */
enum { BLOCK_PUSH, BLOCK_SPECIALIZATION, BLOCK_FIRST_BINDING };
enum { KIND_FLOAT, KIND_SIGNED, KIND_UNSIGNED, KIND_BOOL };
typedef struct { uint32_t name, block, offset, kind, size; } Field;

/* It has a value for each of its kernel's fields, and a use for each binding. */
typedef struct {
    uint32_t kernel, groups[3], subgroup_size, full_subgroups, unrolls;
    Span values, uses;
} Dispatch;
typedef struct { uint32_t link, offset, range; } Use; /* a range of 0 is all the rest */

/*
 * Links give slots. The value is a call's plan, a copy's bytes, or an upload's blob. Reads end a
 * stage: each appends a size to the argument after the outputs, and the next stage is then chosen.
 */
enum { DO_CALL, DO_COPY, DO_ZERO, DO_UPLOAD, DO_RELEASE, DO_RETURN, DO_READ };
typedef struct { uint32_t action, when, value; Span links; } Step;

/* A tensor, which is made at its first use. A window is a part of an earlier slot's buffer. */
enum { ON_DEVICE, FOR_UPLOAD, FOR_READBACK, IN_WINDOW };
typedef struct { uint32_t place, parent, offset; Span values; } Slot;

/* A family's parameters are input ports. An input's `value` checks it alone. */
typedef struct {
    uint32_t name, is_number, value, host_slot, device_slot;
    Span least, most, actual;
} Port;

/* The choice is a schedule; or, in a file's last blob, the blob of a profile's description. */
enum { SCHEDULE_LOAD, SCHEDULE_RESET };
typedef struct { uint32_t name, usage, choice; Span ports[3]; } Root;
