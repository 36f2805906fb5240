#include "rules/ledger/state.h"

#include <xxhash.h>

#define HIVE_SERDES "org.apache.hadoop.hive.serde2."

enum {
    COLUMN_NAME = 1,
    COLUMN_TYPE = 2,
    COLUMN_COMMENT = 3,
    SERDE_NAME = 1,
    SERDE_CLASS = 2,
    SERDE_PARAMETERS = 3,
    STORAGE_COMPRESSED = 5,
    STORAGE_BUCKETS = 6,
    STORAGE_PARAMETERS = 10,
    STORAGE_SKEW = 11,
    STORAGE_LAST = 12,
    SKEW_LAST = 3,
    OWNER_IS_USER = 1,
};

static const char *const part_names[HG_PART_COUNT] = {
    [HG_PART_OWNER] = "owner",
    [HG_PART_OWNER_TYPE] = "ownerType",
    [HG_PART_RETENTION] = "retention",
    [HG_PART_COLUMNS] = "sd.cols",
    [HG_PART_LOCATION] = "sd.location",
    [HG_PART_INPUT_FORMAT] = "sd.inputFormat",
    [HG_PART_OUTPUT_FORMAT] = "sd.outputFormat",
    [HG_PART_SERDE_CLASS] = "sd.serdeInfo.serializationLib",
    [HG_PART_SERDE] = "sd.serdeInfo",
    [HG_PART_STORAGE] = "sd",
    [HG_PART_PARTITION_KEYS] = "partitionKeys",
    [HG_PART_VIEW_ORIGINAL_TEXT] = "viewOriginalText",
    [HG_PART_VIEW_EXPANDED_TEXT] = "viewExpandedText",
    [HG_PART_TYPE] = "tableType",
    [HG_PART_REWRITE_ENABLED] = "rewriteEnabled",
};

/* The shape. */

uint64_t hg_hash_fold(uint64_t hash, uint64_t value)
{
    return XXH3_64bits_withSeed(&value, sizeof value, hash);
}

/* Puts a struct's fields, up to `last`, at their ids. */
static void spread(HgValue structure, HgValue *by_id, int last)
{
    for (int id = 0; id <= last; id++)
        by_id[id] = HG_NO_VALUE;
    HgCursor cursor = hg_value_fields(structure);
    for (HgField field; hg_cursor_next_field(&cursor, &field);) {
        if (field.id > 0 && field.id <= last)
            by_id[field.id] = field.value;
    }
}

static uint64_t hash_unless_empty(HgValue value)
{
    HgCursor cursor = hg_value_elements(value);
    HgValue first;
    bool filled = hg_value_string(value).len || hg_value_integer(value) || hg_cursor_next(&cursor, &first);
    return filled ? hg_value_hash(value) : 0;
}

static uint64_t fold_field(uint64_t hash, int id, uint64_t value)
{
    return value ? hg_hash_fold(hash + (uint64_t)id, value) : hash;
}

static uint64_t fold_lower_case(uint64_t hash, HgSlice text)
{
    char lower[128];
    size_t done = 0;
    do {
        size_t len = MIN(sizeof lower, text.len - done);
        for (size_t i = 0; i < len; i++) {
            char byte = text.data[done + i];
            lower[i] = byte >= 'A' && byte <= 'Z' ? (char)(byte - 'A' + 'a') : byte;
        }
        hash = XXH3_64bits_withSeed(lower, len, hash);
        done += len;
    } while (done < text.len);
    return hash;
}

static uint64_t hash_columns(HgValue columns, uint64_t *schema)
{
    uint64_t hash = 0;
    *schema = 0;
    HgCursor cursor = hg_value_elements(columns);
    for (HgValue column; hg_cursor_next(&cursor, &column);) {
        HgValue fields[COLUMN_COMMENT + 1];
        spread(column, fields, COLUMN_COMMENT);
        *schema = fold_lower_case(*schema, hg_value_string(fields[COLUMN_NAME]));
        *schema = fold_lower_case(*schema, hg_value_string(fields[COLUMN_TYPE]));
        hash = hg_hash_fold(hash ^ *schema, hash_unless_empty(fields[COLUMN_COMMENT]));
    }
    return hash;
}

static uint64_t hash_location(HgSlice location)
{
    while (location.len > 1 && location.data[location.len - 1] == '/')
        location.len--;
    return hg_pointer_of(location);
}

/* When Hive reads a table, it spells the storage's serialization.format of one control character as a digit.
 */
static uint64_t hash_parameters(HgValue map, bool of_storage)
{
    g_auto(HgParameters) parameters = hg_parameters_read(map);
    uint64_t hash = 0;
    for (size_t i = 0; i < parameters.count; i++) {
        HgSlice key = parameters.items[i].key;
        HgSlice text = parameters.items[i].value;
        if (of_storage && text.len == 1 && (uint8_t)text.data[0] <= 9 &&
            hg_slice_equal(key, HG_LITERAL("serialization.format")))
            text.data = &"0123456789"[(uint8_t)text.data[0]];
        hash = hg_hash_fold(hash ^ hg_string_hash(key), hg_string_hash(text));
    }
    return hash;
}

static uint64_t hash_other_storage(const HgValue *storage)
{
    HgValue skew[SKEW_LAST + 1];
    spread(storage[STORAGE_SKEW], skew, SKEW_LAST);
    uint64_t hash = 0;
    for (int id = 1; id <= SKEW_LAST; id++)
        hash = fold_field(hash, STORAGE_LAST + id, hash_unless_empty(skew[id]));
    for (int id = STORAGE_COMPRESSED; id <= STORAGE_LAST; id++) {
        /* Both 0 and -1 say "no buckets". */
        bool unbucketed = id == STORAGE_BUCKETS && hg_value_integer(storage[id]) < 0;
        if (id == STORAGE_PARAMETERS)
            hash = fold_field(hash, id, hash_parameters(storage[id], true));
        else if (id != HG_STORAGE_SERDE && id != STORAGE_SKEW && !unbucketed)
            hash = fold_field(hash, id, hash_unless_empty(storage[id]));
    }
    return hash;
}

HgField hg_shape_owner_type(const HgTable *table)
{
    bool cdh = table->fields[HG_TABLE_OWNER_TYPE_CDH].type != HG_TYPE_NONE;
    int16_t id = cdh ? HG_TABLE_OWNER_TYPE_CDH : HG_TABLE_OWNER_TYPE;
    return (HgField){id, table->fields[id]};
}

static HgShape shape_of(const HgTable *table)
{
    const HgValue *fields = table->fields;
    HgValue storage[STORAGE_LAST + 1];
    HgValue serde[SERDE_PARAMETERS + 1];
    spread(table->storage, storage, STORAGE_LAST);
    spread(storage[HG_STORAGE_SERDE], serde, SERDE_PARAMETERS);
    int64_t owner_type = hg_value_integer(hg_shape_owner_type(table).value);
    uint64_t keys;

    HgShape shape;
    uint64_t *parts = shape.parts;
    parts[HG_PART_OWNER] = hash_unless_empty(fields[HG_TABLE_OWNER]);
    parts[HG_PART_OWNER_TYPE] = owner_type == OWNER_IS_USER ? 0 : (uint64_t)owner_type;
    parts[HG_PART_RETENTION] = hash_unless_empty(fields[HG_TABLE_RETENTION]);
    parts[HG_PART_COLUMNS] = hash_columns(table->columns, &shape.schema);
    parts[HG_PART_LOCATION] = hash_location(table->location);
    parts[HG_PART_INPUT_FORMAT] = hash_unless_empty(storage[HG_STORAGE_INPUT_FORMAT]);
    parts[HG_PART_OUTPUT_FORMAT] = hash_unless_empty(storage[HG_STORAGE_OUTPUT_FORMAT]);
    parts[HG_PART_SERDE_CLASS] = hash_unless_empty(serde[SERDE_CLASS]);
    parts[HG_PART_SERDE] = fold_field(hash_unless_empty(serde[SERDE_NAME]), SERDE_PARAMETERS,
                                      hash_parameters(serde[SERDE_PARAMETERS], false));
    parts[HG_PART_STORAGE] = hash_other_storage(storage);
    parts[HG_PART_PARTITION_KEYS] = hash_columns(fields[HG_TABLE_PARTITION_KEYS], &keys);
    parts[HG_PART_VIEW_ORIGINAL_TEXT] = hash_unless_empty(fields[HG_TABLE_VIEW_ORIGINAL_TEXT]);
    parts[HG_PART_VIEW_EXPANDED_TEXT] = hash_unless_empty(fields[HG_TABLE_VIEW_EXPANDED_TEXT]);
    parts[HG_PART_TYPE] = hash_unless_empty(fields[HG_TABLE_TYPE]);
    parts[HG_PART_REWRITE_ENABLED] = hash_unless_empty(fields[HG_TABLE_REWRITE_ENABLED]);
    return shape;
}

/* The parameters. */

static bool is_statistic(HgSlice name)
{
    return hg_slice_equal(name, HG_LITERAL("numFiles")) || hg_slice_equal(name, HG_LITERAL("totalSize")) ||
           hg_slice_equal(name, HG_LITERAL("numFilesErasureCoded")) ||
           hg_slice_equal(name, HG_LITERAL("COLUMN_STATS_ACCURATE"));
}

static bool is_left_out(HgSlice name)
{
    return is_statistic(name) || hg_slice_equal(name, HG_LITERAL("transient_lastDdlTime")) ||
           hg_slice_equal(name, HG_LITERAL("DO_NOT_UPDATE_STATS")) ||
           hg_slice_equal(name, HG_LITERAL(HG_KEY_REPLACES));
}

/* The hash of a parameter's value; 0 if a state leaves it out. */
static uint64_t hash_parameter(const HgParameter *parameter)
{
    if (hg_slice_equal(parameter->key, HG_LITERAL(HG_KEY_POINTER)) ||
        hg_slice_equal(parameter->key, HG_LITERAL(HG_KEY_PREVIOUS)))
        return hg_pointer_of(parameter->value);
    return is_left_out(parameter->key) ? 0 : MAX(hg_string_hash(parameter->value), 1);
}

static HgSlice keep_text(char **space, HgSlice text)
{
    HgSlice kept = {*space, text.len};
    if (text.len)
        memcpy(*space, text.data, text.len);
    *space += text.len;
    return kept;
}

/* A state is one allocation: the struct, its parameters, and then their text. */
HgState *hg_state_assemble(const HgState *fields, const HgStateParameter *parameters)
{
    size_t size = sizeof(HgState) + fields->count * sizeof(HgStateParameter) + fields->location.len;
    for (size_t i = 0; i < fields->count; i++)
        size += parameters[i].name.len;

    HgState *made = g_rc_box_alloc(size);
    *made = *fields;
    made->size = size;
    char *space = (char *)&made->parameters[fields->count];
    made->location = fields->location.len ? keep_text(&space, fields->location) : HG_NO_SLICE;
    for (HgShapePart part = 0; part < HG_PART_COUNT; part++)
        made->digest = hg_hash_fold(made->digest, made->shape.parts[part]);
    for (size_t i = 0; i < fields->count; i++) {
        HgSlice name = parameters[i].name;
        uint64_t value = parameters[i].value;
        made->parameters[i] = (HgStateParameter){keep_text(&space, name), value};
        made->names = XXH3_64bits_withSeed(name.data, name.len, made->names);
        made->digest = hg_hash_fold(made->digest ^ made->names, value);
        if (hg_slice_equal(name, HG_LITERAL(HG_KEY_POINTER)))
            made->pointer = value;
        else if (hg_slice_equal(name, HG_LITERAL(HG_KEY_PREVIOUS)))
            made->previous = value;
        else if (hg_slice_equal(name, HG_LITERAL(HG_KEY_TABLE_TYPE)) &&
                 value != hg_string_hash(HG_LITERAL("")))
            made->table_type = value;
    }
    return made;
}

HgState *hg_state_with(const HgState *state, const HgParameters *parameters)
{
    HgState fields = {.shape = state->shape, .access_time = state->access_time};
    fields.location = hg_parameters_get(parameters, HG_LITERAL(HG_KEY_POINTER));
    g_autofree HgStateParameter *kept = g_new(HgStateParameter, parameters->count);
    for (size_t i = 0; i < parameters->count; i++) {
        const HgParameter *parameter = &parameters->items[i];
        uint64_t value = hash_parameter(parameter);
        if (value)
            kept[fields.count++] = (HgStateParameter){parameter->key, value};
        else if (is_statistic(parameter->key))
            fields.statistics = hg_hash_fold(fields.statistics ^ hg_string_hash(parameter->key),
                                             hg_string_hash(parameter->value));
    }
    return hg_state_assemble(&fields, kept);
}

HgState *hg_state_new(const HgTable *table)
{
    HgState bare = {.shape = shape_of(table), .access_time = table->access_time};
    return hg_state_with(&bare, &table->parameters);
}

HgState *hg_state_ref(const HgState *state)
{
    return g_rc_box_acquire((gpointer)state);
}

void hg_state_unref(HgState *state)
{
    g_rc_box_release(state);
}

bool hg_state_is_view(const HgState *state)
{
    return state->shape.parts[HG_PART_TYPE] == hg_string_hash(HG_LITERAL("VIRTUAL_VIEW"));
}

bool hg_state_may_have(const HgState *state, HgSlice key, HgSlice value)
{
    uint64_t hash = hash_parameter(&(HgParameter){key, value});
    for (size_t i = 0; i < state->count; i++) {
        if (hg_slice_equal(state->parameters[i].name, key))
            return state->parameters[i].value == hash;
    }
    return !hash;
}

/* Comparing. */

HgDifferences hg_state_differences(const HgState *before, const HgState *after)
{
    return (HgDifferences){.before = before, .after = after};
}

bool hg_differences_next(HgDifferences *differences, HgDifference *difference)
{
    const HgState *before = differences->before;
    const HgState *after = differences->after;
    while (differences->next_before < before->count || differences->next_after < after->count) {
        const HgStateParameter *old = &before->parameters[differences->next_before];
        const HgStateParameter *now = &after->parameters[differences->next_after];
        /* The name that comes first is taken, from either state or both. */
        int order = differences->next_before < before->count ? -1 : 1;
        if (order < 0 && differences->next_after < after->count)
            order = hg_slice_compare(old->name, now->name);
        differences->next_before += order <= 0;
        differences->next_after += order >= 0;
        *difference = (HgDifference){order <= 0 ? old->name : now->name, HG_PART_COUNT,
                                     order <= 0 ? old->value : 0, order >= 0 ? now->value : 0};
        if (difference->before != difference->after)
            return true;
    }
    while (differences->next_part < HG_PART_COUNT) {
        HgShapePart part = differences->next_part++;
        *difference = (HgDifference){hg_slice_of(part_names[part]), part, before->shape.parts[part],
                                     after->shape.parts[part]};
        if (difference->before != difference->after)
            return true;
    }
    return false;
}

static bool is_addition(const HgDifference *difference, char *const *additions)
{
    for (; difference->after && additions && *additions; additions++) {
        HgSlice name = {*additions, strcspn(*additions, "=")};
        const char *value = name.data[name.len] ? name.data + name.len + 1 : NULL;
        if (hg_slice_equal(name, difference->name) &&
            (!value || hg_string_hash(hg_slice_of(value)) == difference->after))
            return true;
    }
    return false;
}

/* What a client changes in a table by merely reading it. */
static bool is_side_effect(const HgDifference *difference)
{
    /* A Hive 2 client does not know that owners have a type. */
    if (difference->part == HG_PART_OWNER_TYPE)
        return !difference->after;
    return difference->part == HG_PART_SERDE_CLASS &&
           difference->before == hg_string_hash(HG_LITERAL(HIVE_SERDES "MetadataTypedColumnsetSerDe")) &&
           difference->after == hg_string_hash(HG_LITERAL(HIVE_SERDES "lazy.LazySimpleSerDe"));
}

bool hg_state_is_copy(const HgState *copy, const HgState *original, char *const *additions)
{
    if (copy->digest == original->digest)
        return true;
    HgDifferences differences = hg_state_differences(original, copy);
    for (HgDifference difference; hg_differences_next(&differences, &difference);) {
        if (!hg_slice_equal(difference.name, HG_LITERAL(HG_KEY_POINTER)) && !is_side_effect(&difference) &&
            !is_addition(&difference, additions))
            return false;
    }
    return true;
}
