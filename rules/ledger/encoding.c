#include "rules/ledger/encoding.h"

#include "rules/origin.h"
#include "thrift/scanner.h"

/* Each code_ function writes its argument, or reads into it. What it reads into is zeroed. */
#define NUMBER(field) ((field) = (__typeof__(field))hg_code_number(coder, (uint64_t)(field)))
#define CHOICE(field, most) ((field) = (__typeof__(field))hg_code_choice(coder, field, most))
#define FLAG(field) CHOICE(field, true)
#define HASH(field) ((field) = hg_code_hash(coder, field))
#define MOSTLY(field, usual) ((field) = code_unusual_hash(coder, field, usual))

/* What repeats is written once, so a few malformed bytes could otherwise stand for gigabytes. */
#define EXPANSION_MAX ((size_t)256 << 20)

typedef void (*Code)(HgCoder *coder, void *value);

static const HgState no_state;

static bool reads(const HgCoder *coder)
{
    return !coder->out;
}

static void code_bytes(HgCoder *coder, GBytes **bytes)
{
    if (!hg_code_choice(coder, *bytes != NULL, true))
        return;
    HgSlice content = hg_code_slice(coder, hg_slice_of_bytes(*bytes));
    if (reads(coder))
        *bytes = g_bytes_new(content.data, content.len);
}

static uint64_t code_unusual_hash(HgCoder *coder, uint64_t hash, uint64_t usual)
{
    return hg_code_choice(coder, hash != usual, true) ? hg_code_hash(coder, hash) : usual;
}

/* A table's pointers begin alike. Gives the location that it has read, and NULL if it writes. */
static GBytes *code_location(HgCoder *coder, HgSlice location, HgSlice before)
{
    const size_t word = sizeof(uint64_t);
    size_t shared = 0;
    while (shared + word <= MIN(location.len, before.len) &&
           memcmp(location.data + shared, before.data + shared, word) == 0)
        shared += word;
    CHOICE(shared, before.len);
    HgSlice rest = hg_code_slice(coder, reads(coder) ? HG_NO_SLICE : hg_slice_after(location, shared));
    if (!reads(coder))
        return NULL;
    g_autoptr(GString) whole = g_string_new_len(before.data, (gssize)shared);
    g_string_append_len(whole, rest.data, (gssize)rest.len);
    return g_bytes_new(whole->str, whole->len);
}

/* States. Each is written as its differences from the one before. */

/* It passes the old parameters before this one, and takes the name of the next if that is the same. */
static HgStateParameter code_parameter(HgCoder *coder, HgStateParameter parameter,
                                       const HgStateParameter **old, const HgStateParameter *end)
{
    size_t passed = 0;
    while (!reads(coder) && *old + passed < end && hg_slice_compare((*old)[passed].name, parameter.name) < 0)
        passed++;
    *old += CHOICE(passed, (size_t)(end - *old));
    bool known = *old < end && hg_slice_equal((*old)->name, parameter.name);
    parameter.name = CHOICE(known, *old < end) ? (*old)++->name : hg_code_slice(coder, parameter.name);
    HASH(parameter.value);
    return parameter;
}

/* A run of unchanged parameters, then one other, and so on. `read` is NULL if it writes. */
static void code_parameters(HgCoder *coder, const HgState *state, HgStateParameter *read, size_t count,
                            const HgState *before)
{
    const HgStateParameter *written = state->parameters;
    const HgStateParameter *old = before->parameters;
    const HgStateParameter *end = old + before->count;
    for (size_t i = 0; i < count; i++) {
        size_t most = MIN(count - i, (size_t)(end - old));
        size_t run = 0;
        while (!read && run < most && written[i + run].value == old[run].value &&
               (state->names == before->names || hg_slice_equal(written[i + run].name, old[run].name)))
            run++;
        CHOICE(run, most);
        if (read)
            memcpy(read + i, old, run * sizeof *old);
        old += run;
        i += run;
        if (i < count && read)
            read[i] = code_parameter(coder, (HgStateParameter){0}, &old, end);
        else if (i < count)
            code_parameter(coder, written[i], &old, end);
    }
}

static void code_shape(HgCoder *coder, HgShape *shape, const HgShape *before)
{
    if (!hg_code_choice(coder, memcmp(shape, before, sizeof *shape) != 0, true)) {
        *shape = *before;
        return;
    }
    for (HgShapePart part = 0; part < HG_PART_COUNT; part++)
        MOSTLY(shape->parts[part], before->parts[part]);
    MOSTLY(shape->schema, before->schema);
}

static void code_state(HgCoder *coder, HgState **state, const HgState *before)
{
    const HgState *written = *state ? *state : &no_state;
    HgState fields = *written;
    code_shape(coder, &fields.shape, &before->shape);
    MOSTLY(fields.statistics, before->statistics);
    NUMBER(fields.access_time);
    g_autoptr(GBytes) location = code_location(coder, fields.location, before->location);
    CHOICE(fields.count, before->count + coder->rest.len);
    g_autofree HgStateParameter *read = *state ? NULL : g_new(HgStateParameter, fields.count);
    code_parameters(coder, written, read, fields.count, before);
    if (*state)
        return;
    fields.location = hg_slice_of_bytes(location);
    *state = hg_state_assemble(&fields, read);
    coder->failed |= (*state)->pointer != hg_pointer_of(fields.location);
}

static void code_states(HgCoder *coder, HgHistory *history)
{
    size_t count = hg_code_count(coder, history->count);
    size_t size = 0;
    for (size_t i = 0; i < count && !coder->failed; i++) {
        if (reads(coder)) {
            history->states = g_renew(HgKnownState, history->states, ++history->count);
            history->states[i] = (HgKnownState){0};
        }
        HgKnownState *known = &history->states[i];
        code_state(coder, &known->state, i ? known[-1].state : &no_state);
        CHOICE(known->certainty, HG_CERTAINTY_SEEN);
        NUMBER(known->since);
        size += known->state->size;
        coder->failed |= reads(coder) && size > EXPANSION_MAX;
    }
}

/* The lineage. */

/* Reads into `field`, which has room for `size` bytes. Gives the length. */
static size_t code_array(HgCoder *coder, void *field, size_t len, size_t size)
{
    HgSlice bytes = hg_slice_up_to(hg_code_slice(coder, (HgSlice){field, len}), size);
    if (reads(coder))
        memcpy(field, bytes.data, bytes.len);
    return bytes.len;
}

static void code_origin(HgCoder *coder, HgOrigin *origin)
{
    code_array(coder, origin->address.ip, sizeof origin->address.ip, sizeof origin->address.ip);
    NUMBER(origin->address.port);
    code_bytes(coder, &origin->user);
    NUMBER(origin->time);
    origin->method_len = code_array(coder, origin->method, origin->method_len, sizeof origin->method);
}

static void code_suspects(HgCoder *coder, GArray **suspects)
{
    const GArray *written = *suspects;
    size_t count = hg_code_choice(coder, written ? written->len : 0, HG_SUSPECTS_MAX);
    for (size_t i = 0; i < count; i++) {
        HgOrigin read = {0};
        code_origin(coder, written ? &g_array_index(written, HgOrigin, i) : &read);
        if (!written)
            hg_suspects_add(suspects, &read);
        hg_origin_clear(&read);
    }
}

static void code_lineage_entry(HgCoder *coder, HgLineageEntry *entry, const HgLineageEntry *before)
{
    GBytes *read =
        code_location(coder, hg_slice_of_bytes(entry->location), hg_slice_of_bytes(before->location));
    if (read) {
        entry->location = read;
        entry->pointer = hg_pointer_of(hg_slice_of_bytes(read));
    }
    MOSTLY(entry->previous, before->pointer);
    MOSTLY(entry->other_previous, entry->previous);
    if (NUMBER(entry->snapshot.id)) {
        NUMBER(entry->snapshot.rows);
        NUMBER(entry->snapshot.checkpoint);
    }
    code_suspects(coder, &entry->suspects);
    FLAG(entry->stored);
    FLAG(entry->in_chain);
    FLAG(entry->superseded);
    FLAG(entry->abandoned);
    FLAG(entry->dropped);
    FLAG(entry->lost_successor);
    FLAG(entry->lost_state);
}

static void code_lineage(HgCoder *coder, HgLineage *lineage)
{
    size_t count = hg_code_count(coder, lineage->count);
    size_t size = 0;
    for (size_t i = 0; i < count && !coder->failed; i++) {
        if (reads(coder)) {
            lineage->entries = g_renew(HgLineageEntry, lineage->entries, ++lineage->count);
            lineage->entries[i] = (HgLineageEntry){0};
        }
        HgLineageEntry *entry = &lineage->entries[i];
        code_lineage_entry(coder, entry, i ? entry - 1 : &(HgLineageEntry){0});
        size += g_bytes_get_size(entry->location);
        coder->failed |= reads(coder) && (size > EXPANSION_MAX || !entry->pointer);
    }
}

/* The rest of a history. */

static bool is_whole_table(const HgHead *head)
{
    HgValue table = {HG_TYPE_STRUCT, head->protocol, hg_slice_of_bytes(head->bytes)};
    return table.bytes.len && hg_scan_value(table, NULL, NULL) == table.bytes.len;
}

static void code_head(HgCoder *coder, HgHead *head)
{
    if (!NUMBER(head->since))
        return;
    HASH(head->pointer);
    HASH(head->digest);
    NUMBER(head->moved);
    NUMBER(head->settles);
    NUMBER(head->expires);
    NUMBER(head->access_time);
    FLAG(head->settled);
    FLAG(head->doubted);
    code_bytes(coder, &head->bytes);
    CHOICE(head->protocol, HG_PROTOCOL_COMPACT);
    coder->failed |= reads(coder) && head->bytes && !is_whole_table(head);
}

static void code_damage(HgCoder *coder, HgDamage *damage)
{
    if (!NUMBER(damage->since))
        return;
    bool forked = damage->rule == HG_RULE_FORKED;
    damage->rule = FLAG(forked) ? HG_RULE_FORKED : HG_RULE_REGRESSED;
    code_bytes(coder, &damage->lost);
    code_bytes(coder, &damage->stored);
}

static void code_replaced(HgCoder *coder, HgHistory *history)
{
    size_t count = hg_code_count(coder, history->replaced ? history->replaced->len : 0);
    for (size_t i = 0; i < count; i++) {
        if (reads(coder))
            hg_history_note_replaced(history, hg_code_hash(coder, 0));
        else if (history->replaced)
            hg_code_hash(coder, g_array_index(history->replaced, uint64_t, i));
    }
    NUMBER(history->replaced_until);
}

/* All but the trail's entries and `last_seen`. A trail that it reads is empty, and ends where the saved one
 * did. */
static void code_history(HgCoder *coder, void *value)
{
    HgHistory *history = value;
    uint64_t trail_end = hg_trail_end(&history->trail);

    code_states(coder, history);
    code_lineage(coder, &history->lineage);
    CHOICE(trail_end, INT64_MAX);
    if (reads(coder))
        history->trail.expired = trail_end;
    code_head(coder, &history->head);
    NUMBER(history->clock);
    HASH(history->pointer);
    HASH(history->bare_digest);
    NUMBER(history->access_time);
    NUMBER(history->create_time);
    FLAG(history->current);
    FLAG(history->tracked);
    FLAG(history->straggled);
    code_replaced(coder, history);
    CHOICE(history->regression, HG_REGRESSION_STANDS);
    FLAG(history->reported);
    code_damage(coder, &history->regressed);
    code_damage(coder, &history->forked);
}

static void code_pair(HgCoder *coder, void *value)
{
    HgTrailEntry *entry = value;
    HASH(entry->pointer);
    HASH(entry->previous);
    MOSTLY(entry->other_previous, entry->previous);
    FLAG(entry->abandoned);
    NUMBER(entry->time);
}

static void code_damage_note(HgCoder *coder, void *value)
{
    HgDamageNote *note = value;
    code_damage(coder, &note->damage);
    FLAG(note->held);
}

static void code_announcement(HgCoder *coder, void *value)
{
    HgAnnouncement *write = value;
    FLAG(write->may_override);
    if (hg_code_choice(coder, write->state != NULL, true))
        code_state(coder, &write->state, &no_state);
}

/* Saving. */

static GBytes *encode(Code code, void *value)
{
    HgCoder coder = hg_coder_new();
    code(&coder, value);
    return hg_coder_seal(&coder);
}

static void add_encoded(HgCoder *change, HgOperation operation, Code code, void *value)
{
    g_autoptr(GBytes) data = encode(code, value);
    operation.data = hg_slice_of_bytes(data);
    hg_change_add(change, operation);
}

void hg_announcement_save(HgAnnouncement write, const HgName *name, uint64_t number, HgCoder *change)
{
    add_encoded(change, hg_operation_on(HG_OPERATION_WRITE, name, number), code_announcement, &write);
}

void hg_ledger_entry_save(HgLedgerEntry *entry, const HgName *name, HgCoder *change)
{
    HgHistory *history = &entry->history;
    const HgTrail *trail = &history->trail;
    const HgDamage *damage = hg_history_damage(history);
    g_autoptr(GBytes) bytes = encode(code_history, history);
    HgOperation operation = hg_operation_on(HG_OPERATION_HISTORY, name, (uint64_t)history->last_seen);
    operation.data = hg_slice_of_bytes(bytes);
    if (entry->checksum == hg_coder_checksum(operation.data))
        return;

    hg_change_add(change, operation);
    if (damage)
        add_encoded(change, hg_operation_on(HG_OPERATION_DAMAGE, name, 0), code_damage_note,
                    &(HgDamageNote){*damage, hg_history_is_held(history)});
    if (trail->expired != entry->trail_first)
        hg_change_add(change, hg_operation_on(HG_OPERATION_EXPIRE_PAIRS, name, trail->expired));
    for (uint64_t number = MAX(entry->trail_end, trail->expired); number < hg_trail_end(trail); number++)
        add_encoded(change, hg_operation_on(HG_OPERATION_PAIR, name, number), code_pair,
                    hg_trail_at(trail, number));
    entry->checksum = hg_coder_checksum(operation.data);
    entry->trail_first = trail->expired;
    entry->trail_end = hg_trail_end(trail);
}

/* Loading. */

static bool decode(HgSlice bytes, Code code, void *value)
{
    HgCoder coder = hg_coder_open(bytes);
    code(&coder, value);
    return hg_coder_is_done(&coder);
}

bool hg_damage_note_decode(HgDamageNote *note, HgSlice bytes)
{
    *note = (HgDamageNote){0};
    if (decode(bytes, code_damage_note, note) && note->damage.since)
        return true;
    hg_damage_clear(&note->damage);
    return false;
}

static bool load_history(HgLedgerEntry *entry, const HgOperation *operation)
{
    if (!decode(operation->data, code_history, &entry->history)) {
        hg_history_clear(&entry->history);
        return false;
    }
    entry->history.last_seen = (int64_t)operation->number;
    entry->checksum = hg_coder_checksum(operation->data);
    entry->trail_end = hg_trail_end(&entry->history.trail);
    return true;
}

static bool load_pair(HgLedgerEntry *entry, const HgOperation *operation)
{
    HgTrailEntry pair = {0};
    if (!decode(operation->data, code_pair, &pair))
        return false;
    /* Those beyond the end are left from another table of this name. */
    if (operation->number < entry->trail_end) {
        hg_trail_continue_at(&entry->history.trail, operation->number);
        hg_trail_add(&entry->history.trail, &pair);
    }
    return true;
}

/* One that is malformed was a write of unknown effect. */
static bool load_write(HgHistory *history, HgSlice bytes)
{
    HgAnnouncement write = {0};
    bool intact = decode(bytes, code_announcement, &write);
    g_autoptr(HgState) state = write.state;
    hg_watch_apply(history,
                   &(HgHistoryEvent){.kind = HG_HISTORY_UNANSWERED,
                                     .state = intact ? state : NULL,
                                     .cause = write.may_override ? HG_CAUSE_OVERRIDE : HG_CAUSE_ALTER,
                                     .previous = state ? state->previous : 0});
    return intact;
}

bool hg_ledger_entry_load(HgLedgerEntry *entry, HgCoder loaded)
{
    HgHistory *history = &entry->history;
    HgOperation operation;
    bool intact = true;
    bool more = hg_change_next(&loaded, &operation);

    if (more && operation.kind == HG_OPERATION_HISTORY) {
        intact = load_history(entry, &operation);
        while ((more = hg_change_next(&loaded, &operation)) && operation.kind == HG_OPERATION_PAIR)
            intact &= load_pair(entry, &operation);
        hg_trail_continue_at(&history->trail, entry->trail_end);
    }
    for (; more; more = hg_change_next(&loaded, &operation)) {
        if (operation.kind == HG_OPERATION_GAP)
            hg_history_forget_lineage(history);
        else if (operation.kind == HG_OPERATION_DROP_DATABASE)
            hg_watch_apply(history, &(HgHistoryEvent){.kind = HG_HISTORY_DATABASE_DROPPED});
        else if (operation.kind == HG_OPERATION_WRITE)
            intact &= load_write(history, operation.data);
        /* The store's row is not what the table now is, even if the table should come to look like it. */
        entry->checksum = 0;
    }
    return intact && hg_coder_is_done(&loaded);
}
