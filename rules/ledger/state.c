#include "rules/ledger/state.h"

#define HIVE_SERDES "org.apache.hadoop.hive.serde2."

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
        made->digest = hg_hash_fold(made->digest ^ hg_string_hash(name), value);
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
    HgState bare = {.shape = hg_shape_of(table), .access_time = table->access_time};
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

HgDifferences hg_state_differences(const HgState *before, const HgState *after)
{
    return (HgDifferences){.before = before, .after = after};
}

/* Takes the parameter whose name comes first, from either state or both. */
static bool next_parameter(HgDifferences *differences, HgDifference *difference)
{
    const HgStateParameter *before = &differences->before->parameters[differences->next_before];
    const HgStateParameter *after = &differences->after->parameters[differences->next_after];
    bool has_before = differences->next_before < differences->before->count;
    bool has_after = differences->next_after < differences->after->count;
    if (!has_before && !has_after)
        return false;

    int order = has_before && has_after ? hg_slice_compare(before->name, after->name) : has_before ? -1 : 1;
    *difference = (HgDifference){.name = order <= 0 ? before->name : after->name, .part = HG_PART_COUNT};
    if (order <= 0) {
        difference->before = before->value;
        differences->next_before++;
    }
    if (order >= 0) {
        difference->after = after->value;
        differences->next_after++;
    }
    return true;
}

bool hg_differences_next(HgDifferences *differences, HgDifference *difference)
{
    while (next_parameter(differences, difference)) {
        if (difference->before != difference->after)
            return true;
    }
    while (differences->next_part < HG_PART_COUNT) {
        HgShapePart part = differences->next_part++;
        *difference =
            (HgDifference){hg_slice_of(hg_part_name(part)), part, differences->before->shape.parts[part],
                           differences->after->shape.parts[part]};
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
