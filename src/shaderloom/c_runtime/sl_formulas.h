/* Opening a description, and evaluating its formulas with Python's arithmetic. */
#define SL_TABLE_FORM(type, letter, fields) {(letter) - 'a', sizeof(type) / 4, fields},
static const struct {
    size_t letter, words;
    const char *fields;
} forms[] = {SL_TABLES(SL_TABLE_FORM)};

/* ---- Evaluating ---- */

static Value integer(int64_t number) { return (Value){INTEGER, number, 0}; }
static Value real(double number) { return (Value){REAL, 0, number}; }
static double real_of(Value value) {
    return value.kind == REAL ? value.real : (double)value.integer;
}
static uint64_t magnitude(int64_t number) {
    return number < 0 ? 0 - (uint64_t)number : (uint64_t)number;
}

static Value of_reals(uint32_t op, double a, double b, Value failure) {
    switch (op) {
    case OP_ADD: return real(a + b);
    case OP_SUBTRACT: return real(a - b);
    case OP_MULTIPLY: return real(a * b);
    case OP_DIVIDE: return b != 0 ? real(a / b) : failure;
    case OP_MIN: return real(b < a ? b : a);
    case OP_MAX: return real(b > a ? b : a);
    case OP_LESS: return integer(a < b);
    case OP_EQUAL: return integer(a == b);
    case OP_FLOOR:
        return a > -9e18 && a < 9e18 ? integer((int64_t)a - ((double)(int64_t)a > a)) : failure;
    default: return failure;
    }
}

/* What would not fit in 64 bits fails. */
static Value of_integers(uint32_t op, int64_t a, int64_t b, Value failure) {
    int64_t result = 1;
    switch (op) {
    case OP_ADD: return (b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b) ? failure : integer(a + b);
    case OP_SUBTRACT:
        return (b < 0 ? a > INT64_MAX + b : a < INT64_MIN + b) ? failure : integer(a - b);
    case OP_MULTIPLY:
        if ((magnitude(a) | magnitude(b)) >> 31 && a && magnitude(b) > INT64_MAX / magnitude(a))
            return failure;
        return integer(a * b);
    case OP_MIN: return integer(LEAST(a, b));
    case OP_MAX: return integer(MOST(a, b));
    case OP_LESS: return integer(a < b);
    case OP_EQUAL: return integer(a == b);
    case OP_FLOOR: return integer(a);
    case OP_POWER_OF_TWO: return a >= 0 && a < 63 ? integer(result << a) : failure;
    case OP_NEXT_POWER_OF_TWO:
        while (result < a && result <= INT64_MAX / 2) result *= 2;
        return result < a ? failure : integer(result);
    case OP_GCD:
        if (a == INT64_MIN || b == INT64_MIN) return failure;
        for (; b; a = b, b = result) result = a % b;
        return integer((int64_t)magnitude(a));
    default:
        if (!b || a == INT64_MIN) return failure;
        result = a % b && (a < 0) != (b < 0); /* whether C's division rounded up */
        return integer(op == OP_MODULO ? a % b + result * b : a / b - result);
    }
}

static Value evaluated(const Unit *unit, const Formula *formula, Value failure) {
    const uint32_t op = formula->op;
    if (op == OP_FAIL || op == OP_UNSUPPORTED) return failure;
    if (op == OP_COUNT) return integer((int64_t)unit->arguments[formula->b].count);
    const Value a = unit->values[formula->a], b = op >= OP_ADD ? unit->values[formula->b] : a;
    if (op == OP_HAS_VALUE) return integer(a.kind != FAILED);
    if (a.kind == FAILED || b.kind == FAILED) return a.kind == FAILED ? a : b;
    if (op == OP_SELECT) return unit->values[real_of(a) != 0 ? formula->b : formula->c];
    if (a.kind == REAL || b.kind == REAL || op == OP_DIVIDE)
        return of_reals(op, real_of(a), real_of(b), failure);
    if (op != OP_ARGUMENT) return of_integers(op, a.integer, b.integer, failure);
    const Values *given = &unit->arguments[formula->b];
    if ((uint64_t)a.integer >= given->count) return integer(0);
    return given->reals ? real(given->reals[a.integer]) : integer(given->integers[a.integer]);
}

/* A failure holds the row of the formula that it came from. */
static void evaluate(Unit *unit) {
    for (uint32_t row = 0; row < ROW_COUNT(Formula); row++) {
        const Formula *formula = ROWS(Formula) + row;
        if (formula->op > OP_DEVICE)
            unit->values[row] = evaluated(unit, formula, (Value){FAILED, row, 0});
    }
}

/* Adds a value to the last error. In a failure's text, a 1 stands for the next of its values. */
static void print_value(const Unit *unit, Value value, int depth) {
    const uint64_t word = (uint64_t)value.integer - FIRST_WORD;
    const Formula *cause = ROWS(Formula) + (value.kind == FAILED ? value.integer : 0);
    const char *text = "A size overflows, or is divided by zero.";
#define PRINT(...) \
    snprintf(strchr(last_error, 0), sizeof last_error - strlen(last_error), __VA_ARGS__)
    if (value.kind == REAL) PRINT("%g", value.real);
    else if (value.kind == INTEGER && word < ROW_COUNT(Word))
        PRINT("%s", TEXT_AT(ROWS(Word)[word]));
    else if (value.kind == INTEGER) PRINT("%lld", (long long)value.integer);
    if (value.kind != FAILED || depth > 2) return;
    if (cause->op == OP_FAIL || cause->op == OP_UNSUPPORTED) text = TEXT_AT(cause->a);
    for (uint32_t shown = 0; *text && strlen(last_error) + 1 < sizeof last_error; text++) {
        if (*text != 1 || shown == LEAST(cause->c, 64)) PRINT("%c", *text);
        else print_value(unit, unit->values[ROWS(Item)[cause->b + shown++]], depth + 1);
    }
}

/* SL_OK if a formula has a value. Otherwise its failure becomes the last error. */
static sl_status explain(const Unit *unit, uint32_t formula) {
    const Value value = unit->values[formula];
    if (value.kind != FAILED) return SL_OK;
    *last_error = 0;
    print_value(unit, value, 0);
    return ROWS(Formula)[value.integer].op == OP_UNSUPPORTED ? SL_ERROR_UNSUPPORTED
                                                             : SL_ERROR_ARGUMENT;
}

/* A formula that counts something. The bound keeps sums of them from overflowing. */
static sl_status count_of(const Unit *unit, uint32_t formula, uint64_t *count) {
    const Value value = unit->values[formula];
    TRY(explain(unit, formula));
    *count = (uint64_t)value.integer;
    CHECK(value.kind == INTEGER && !(*count >> 40), ARGUMENT, "A size or a count comes out as %g.",
          real_of(value));
    return SL_OK;
}

/* Fills in the dtypes, the storage and the shape that some formulas give. */
static sl_status describe(const Unit *unit, Span span, Tensor *tensor) {
    uint64_t values[AT_IDENTITY] = {0};
    TRUST(span.count <= COUNT_OF(values));
    for (uint32_t i = 0; i < span.count; i++)
        TRY(count_of(unit, ROWS(Item)[span.first + i], &values[i]));
    CHECK(values[AT_RANK] <= SL_MAX_RANK, UNSUPPORTED, "A tensor has over 8 dimensions.");
    TRUST(MOST(values[AT_DTYPE], values[AT_PHYSICAL]) < DTYPE_COUNT && values[AT_STORAGE] < 3);
    *tensor = (Tensor){unit->device,
                       {NULL, (sl_dtype)values[AT_DTYPE], (int)values[AT_RANK], {0}},
                       (sl_dtype)values[AT_PHYSICAL],
                       (sl_storage)values[AT_STORAGE],
                       .next = NULL};
    memcpy(tensor->host.shape, values + AT_SHAPE, sizeof tensor->host.shape);
    return SL_OK;
}

/* ---- Opening. Every row that a field names is checked here, once. ---- */

static sl_status check_rows(const Unit *unit, int table, const uint64_t *limits) {
    const uint32_t *word = unit->tables[table];
    for (uint32_t row = 0; row < unit->counts[table]; row++) {
        for (const char *field = forms[table].fields; *field; field++, word++) {
            if (*field >= 'a') TRUST(*word < limits[*field - 'a']);
            if (*field < 'A' || *field > 'Z') continue;
            TRUST((uint64_t)word[0] + word[1] <= limits[*field - 'A']);
            word++;
        }
    }
    return SL_OK;
}

static sl_status check_tables(Unit *unit, size_t count) {
    uint64_t limits[26] = {0}, at = TABLE_COUNT;
    for (int table = 0; table < TABLE_COUNT; table++) {
        TRUST(at <= count);
        unit->tables[table] = unit->counts + at;
        limits[forms[table].letter] = (uint64_t)unit->counts[table] * (table == TABLE_Text ? 4 : 1);
        at += (uint64_t)unit->counts[table] * forms[table].words;
    }
    TRUST(at == count && ROW_COUNT(Root) == 1 && ROW_COUNT(Text) &&
          !*TEXT_AT(limits['t' - 'a'] - 1));
    for (int table = TABLE_Item; table < TABLE_COUNT; table++) TRY(check_rows(unit, table, limits));
    return SL_OK;
}

/* Operands come before their formula, so one pass evaluates all. What is fixed is settled here. */
static sl_status open_formula(Unit *unit, uint32_t row) {
    const Formula *x = ROWS(Formula) + row;
    const uint64_t bits = x->a | (uint64_t)x->b << 32;
    const int fails = x->op == OP_FAIL || x->op == OP_UNSUPPORTED;
    Value *value = &unit->values[row];
    value->kind = x->op == OP_REAL ? REAL : INTEGER;
    if (x->op <= OP_REAL) memcpy(x->op ? (void *)&value->real : &value->integer, &bits, 8);
    if (x->op == OP_DEVICE || fails) TRUST(x->a / 4 < ROW_COUNT(Text));
    if (x->op == OP_DEVICE) value->integer = answer(unit->device, TEXT_AT(x->a), x->b, x->c);
    if (fails) TRUST((uint64_t)x->b + x->c <= ROW_COUNT(Item));
    if (x->op == OP_COUNT || x->op == OP_ARGUMENT)
        TRUST(x->a <= row && x->b <= PORT_COUNT(SL_INPUT) + (uint64_t)PORT_COUNT(SL_OUTPUT));
    if (x->op >= OP_HAS_VALUE) TRUST(x->op <= OP_GCD && x->a < row && x->b < row && x->c < row);
    return SL_OK;
}

/* Zeroed memory that lasts until the unit is closed. */
static sl_status own(Unit *unit, void *pointer, uint64_t size) {
    void **block;
    CHECK(size < INT32_MAX, OUT_OF_MEMORY, "A part of the program is too large for the host.");
    ALLOCATE(block, 16 + (size_t)size);
    *block = unit->allocations;
    unit->allocations = block;
    memcpy(pointer, &(void *){(char *)block + 16}, sizeof(void *));
    return SL_OK;
}
#define OWN(pointer, count) \
    TRY(own(unit, (void *)&(pointer), (uint64_t)(count) * sizeof *(pointer)))

/* It keeps `words`, and evaluates the formulas as for a call with no arguments. */
static sl_status open_unit(Unit *unit, const uint32_t *words, size_t count) {
    unit->counts = words;
    TRY(check_tables(unit, count));
    const uint64_t ports = (uint64_t)PORT_COUNT(SL_INPUT) + PORT_COUNT(SL_OUTPUT);
    OWN(unit->values, ROW_COUNT(Formula));
    OWN(unit->arguments, ports + 1);
    OWN(unit->numbers, ports * TENSOR_VALUES + ROW_COUNT(Step));
    unit->arguments[ports].integers = unit->numbers + ports * TENSOR_VALUES;
    OWN(unit->linked, ROW_COUNT(Item));
    for (uint32_t row = 0; row < ROW_COUNT(Formula); row++) TRY(open_formula(unit, row));
    OWN(unit->slots, ROW_COUNT(Slot));
    evaluate(unit);
    return SL_OK;
}

/* Gives an input the values of a tensor. */
static void give_tensor(Unit *unit, size_t input, const sl_tensor *host, sl_dtype physical,
                        sl_storage storage) {
    int64_t *values = unit->numbers + input * TENSOR_VALUES;
    values[AT_RANK] = host->rank;
    values[AT_DTYPE] = host->dtype;
    values[AT_PHYSICAL] = physical;
    values[AT_STORAGE] = storage;
    for (int i = 0; i < SL_MAX_RANK; i++)
        values[AT_SHAPE + i] = i < host->rank ? host->shape[i] : 0;
    unit->arguments[input] = (Values){TENSOR_VALUES, values, NULL};
}
