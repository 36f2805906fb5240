#include "rules/ledger/shape.h"

#include "rules/pointer.h"

#include <xxhash.h>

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

const char *hg_part_name(HgShapePart part)
{
    static const char *const names[HG_PART_COUNT] = {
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
    return names[part];
}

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

/* When Hive reads a table, it spells a serialization.format of one control character as that one's digit. */
static uint64_t hash_storage_parameters(HgValue parameters)
{
    uint64_t sum = 0;
    HgCursor cursor = hg_value_elements(parameters);
    for (HgValue key, value; hg_cursor_next(&cursor, &key) && hg_cursor_next(&cursor, &value);) {
        HgSlice text = hg_value_string(value);
        uint64_t hash = hg_value_hash(value);
        if (text.len == 1 && (uint8_t)text.data[0] <= 9 &&
            hg_slice_equal(hg_value_string(key), HG_LITERAL("serialization.format")))
            hash = hg_string_hash((HgSlice){&(char){(char)('0' + text.data[0])}, 1});
        sum += hg_hash_fold(hg_value_hash(key), hash);
    }
    return sum;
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
            hash = fold_field(hash, id, hash_storage_parameters(storage[id]));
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

HgShape hg_shape_of(const HgTable *table)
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
                                      hash_unless_empty(serde[SERDE_PARAMETERS]));
    parts[HG_PART_STORAGE] = hash_other_storage(storage);
    parts[HG_PART_PARTITION_KEYS] = hash_columns(fields[HG_TABLE_PARTITION_KEYS], &keys);
    parts[HG_PART_VIEW_ORIGINAL_TEXT] = hash_unless_empty(fields[HG_TABLE_VIEW_ORIGINAL_TEXT]);
    parts[HG_PART_VIEW_EXPANDED_TEXT] = hash_unless_empty(fields[HG_TABLE_VIEW_EXPANDED_TEXT]);
    parts[HG_PART_TYPE] = hash_unless_empty(fields[HG_TABLE_TYPE]);
    parts[HG_PART_REWRITE_ENABLED] = hash_unless_empty(fields[HG_TABLE_REWRITE_ENABLED]);
    return shape;
}
