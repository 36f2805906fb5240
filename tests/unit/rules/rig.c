#include "tests/unit/rules/rig.h"

#include "thrift/hive/edit.h"
#include "thrift/hive/reply.h"

Rig rig;

const char *text(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *made = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return g_string_chunk_insert(rig.texts, made);
}

const char *text_of(HgSlice slice)
{
    return slice.data ? g_string_chunk_insert_len(rig.texts, slice.data, (gssize)slice.len) : "";
}

static const char *join(const HgSlice *slices, size_t count)
{
    g_autoptr(GString) joined = g_string_new(NULL);
    for (size_t i = 0; i < count; i++)
        g_string_append_printf(joined, "%s%s", i ? "," : "", text_of(slices[i]));
    return text("%s", joined->str);
}

static void keep_record(const HgRecord *record, void *data G_GNUC_UNUSED)
{
    g_autofree HgSlice *suspects = g_new(HgSlice, record->suspect_count);
    for (size_t i = 0; i < record->suspect_count; i++)
        suspects[i] = hg_slice_of(
            text("%s:%s", text_of(record->suspects[i].user), text_of(record->suspects[i].method)));
    Entry entry = {
        .summary = text("%s %s %s", hg_verdict_name(record->verdict), hg_rule_name(record->rule),
                        hg_outcome_name(record->outcome)),
        .mode = hg_mode_name(record->mode),
        .user = text_of(record->user),
        .table = text_of(record->table),
        .renamed = text_of(record->renamed_table),
        .reason = text_of(record->reason),
        .stored = text_of(record->stored_location),
        .sent = text_of(record->sent_location),
        .changes = join(record->changes, record->change_count),
        .lost = join(record->lost_locations, record->lost_count),
        .suspects = join(suspects, record->suspect_count),
        .delivered = record->delivered,
        .finding = hg_record_is_finding(record),
    };
    g_ptr_array_add(rig.records, g_memdup2(&entry, sizeof entry));
}

static bool may_write(void *data G_GNUC_UNUSED)
{
    return !rig.leaderless;
}

static void fence_widened(const HgName *name G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
    rig.widenings++;
}

static void free_call(gpointer data)
{
    Call *call = data;
    if (call->exchange)
        hg_exchange_finish(call->exchange, HG_CLIENT_GONE);
    hg_message_clear(&call->call);
    hg_message_clear(&call->sent);
    hg_message_clear(&call->reply);
    hg_message_clear(&call->kept);
    g_free(call);
}

static void start_engine(void)
{
    HgEngineHooks hooks = {.record = keep_record, .may_write = may_write, .fence_widened = fence_widened};
    rig.engine = hg_engine_new(rig.policy, false, &hooks);
    hg_engine_advance(rig.engine, rig.now);
}

int rig_set_up(void **state G_GNUC_UNUSED)
{
    rig = (Rig){
        .policy = hg_policy_new(),
        .now = {SECOND, SECOND},
        .records = g_ptr_array_new_with_free_func(g_free),
        .calls = g_ptr_array_new_with_free_func(free_call),
        .tables = g_ptr_array_new_with_free_func((GDestroyNotify)hg_table_unref),
        .texts = g_string_chunk_new(4096),
    };
    start_engine();
    model_init(&rig.server);
    return 0;
}

int rig_tear_down(void **state G_GNUC_UNUSED)
{
    g_ptr_array_unref(rig.calls);
    pass_time(rig.policy->fence_linger);
    HgEngineStats left = hg_engine_stats(rig.engine);
    bool leaked = left.calls || left.waiting || left.write_locks || left.read_locks ||
                  hg_engine_deadline(rig.engine) != HG_NEVER;
    hg_engine_free(rig.engine);
    hg_policy_unref(rig.policy);
    model_clear(&rig.server);
    g_clear_pointer(&rig.caller, hg_caller_unref);
    g_ptr_array_unref(rig.records);
    g_ptr_array_unref(rig.tables);
    g_string_chunk_free(rig.texts);
    return leaked ? -1 : 0;
}

static const HgTable *keep(HgTable *made)
{
    g_ptr_array_add(rig.tables, made);
    return made;
}

const HgTable *table(const TestTable *spec)
{
    return keep(test_table(spec));
}

const HgTable *hive_table(void)
{
    return table(&(TestTable){.parameters = TEST_STRINGS("EXTERNAL", "TRUE")});
}

const HgTable *iceberg(const char *pointer, const char *previous)
{
    return table(&(TestTable){.parameters = TEST_STRINGS("EXTERNAL", "TRUE", HG_KEY_TABLE_TYPE, "ICEBERG",
                                                         "snapshot", pointer, HG_KEY_POINTER, pointer,
                                                         previous ? HG_KEY_PREVIOUS : NULL, previous)});
}

const HgTable *with(const HgTable *base, const char *key, const char *value)
{
    HgParameter parameter = {hg_slice_of(key), hg_slice_of(value)};
    return keep(hg_edit_table(base, &(HgTableEdit){.parameters = &parameter, .parameter_count = 1}));
}

const HgTable *touched(const HgTable *base, int32_t time)
{
    return keep(hg_edit_table(base, &(HgTableEdit){.set_access_time = true, .access_time = time}));
}

const HgTable *named(const HgTable *base, const char *name)
{
    return keep(hg_edit_table(base, &(HgTableEdit){.name = hg_slice_of(name)}));
}

const HgTable *with_field(const HgTable *base, int16_t id, const TestTable *from)
{
    HgField field = {id, table(from)->fields[id]};
    return keep(hg_edit_table(base, &(HgTableEdit){.fields = &field, .field_count = 1}));
}

const HgTable *stored(void)
{
    return keep(hg_table_ref(model_table(&rig.server, "t")));
}

const char *stored_parameter(const char *key)
{
    return text_of(hg_table_parameter(model_table(&rig.server, "t"), key));
}

GBytes *alter_call(const HgTable *sent)
{
    return test_alter(&(TestAlter){.table = sent});
}

GBytes *commit_call(const char *pointer, const char *previous, bool compare_and_set)
{
    return test_alter(
        &(TestAlter){.table = iceberg(pointer, previous), .expected = compare_and_set ? previous : NULL});
}

GBytes *rename_call(const char *from, const HgTable *sent)
{
    return test_alter(&(TestAlter){.name = from, .table = sent});
}

GBytes *read_call(const char *name)
{
    return test_call(HG_PROTOCOL_BINARY, "get_table", TEST_STRINGS("db", name));
}

GBytes *drop_call(void)
{
    return test_call(HG_PROTOCOL_BINARY, "drop_table", TEST_STRINGS("db", "t"));
}

GBytes *update_call(const char *const *sets)
{
    HgWriter writer = test_begin_call(HG_PROTOCOL_BINARY, "update_table_params");
    hg_write_field(&writer, 1, HG_TYPE_LIST);
    hg_write_list(&writer, HG_TYPE_STRUCT, g_strv_length((char **)sets) / 3);
    for (; *sets; sets += 3) {
        hg_write_struct(&writer);
        hg_write_string_field(&writer, 2, HG_LITERAL("db"));
        hg_write_string_field(&writer, 3, hg_slice_of(sets[0]));
        const HgTable *base = model_table(&rig.server, sets[0]);
        if (g_str_equal(sets[1], HG_KEY_POINTER))
            base = with(base, HG_KEY_PREVIOUS, text_of(hg_table_parameter(base, HG_KEY_POINTER)));
        hg_write_value_field(&writer, 4, with(base, sets[1], sets[2])->fields[HG_TABLE_PARAMETERS]);
        hg_write_end(&writer);
    }
    return test_finish(&writer);
}

static void finish(Call *call, bool answered)
{
    call->state = CALL_DONE;
    answered &= !call->client_gone;
    call->success = answered && hg_message_is_success(&call->reply);
    call->error = answered ? text_of(hg_reply_error_text(&call->reply)) : "";
    if (call->exchange)
        hg_exchange_finish(g_steal_pointer(&call->exchange), answered ? HG_CLIENT_PRESENT : HG_CLIENT_GONE);
}

static void step(Call *call);

/* The client's reply is complete. */
static void go_on_or_finish(Call *call)
{
    if (!call->exchange || !hg_exchange_has_more(call->exchange)) {
        finish(call, true);
        return;
    }
    hg_message_clear(&call->kept);
    call->kept = call->reply;
    call->reply = (HgMessage){0};
    hg_exchange_go_on(call->exchange, call->client_gone ? HG_CLIENT_GONE : HG_CLIENT_PRESENT);
    step(call);
}

static void step(Call *call)
{
    HgStep next = call->exchange ? hg_exchange_step(call->exchange) : (HgStep){HG_STEP_FORWARD, NULL};
    call->step = next.kind;
    call->state = next.kind == HG_STEP_WAIT ? CALL_WAITING : CALL_SENT;
    if (next.kind == HG_STEP_ANSWER) {
        hg_message_clear(&call->reply);
        call->reply = test_decode_reply(g_bytes_ref(next.message));
        assert_ptr_equal(call->reply.header.method, call->call.header.method);
        assert_int_equal(call->reply.header.sequence, call->call.header.sequence);
        go_on_or_finish(call);
    } else if (next.kind == HG_STEP_RELEASE) {
        hg_message_clear(&call->reply);
        call->reply = call->kept;
        call->kept = (HgMessage){0};
        finish(call, true);
    } else if (next.kind != HG_STEP_WAIT) {
        hg_message_clear(&call->sent);
        call->sent =
            test_decode_call(g_bytes_ref(next.kind == HG_STEP_FORWARD ? call->call.bytes : next.message));
        call->messages++;
    }
}

void step_woken(void)
{
    for (Call *woken; (woken = hg_engine_next_woken(rig.engine));) {
        assert_int_equal(woken->state, CALL_WAITING);
        step(woken);
    }
}

Call *start(const char *user, GBytes *bytes)
{
    Call *call = g_new0(Call, 1);
    g_ptr_array_add(rig.calls, call);
    call->call = test_decode_call(bytes);
    call->call.user = user ? g_bytes_new(user, strlen(user)) : NULL;
    g_autoptr(HgCaller) caller = rig.caller ? hg_caller_ref(rig.caller) : connection_from(7);
    if (!rig.unguarded)
        call->exchange = hg_exchange_new(rig.engine, caller, &call->call, false, call);
    step(call);
    step_woken();
    return call;
}

void serve(Call *call)
{
    assert_int_equal(call->state, CALL_SENT);
    hg_message_clear(&call->reply);
    call->reply = test_decode_reply(model_serve(&rig.server, &call->sent));
    call->state = CALL_SERVED;
}

void reply(Call *call)
{
    assert_int_equal(call->state, CALL_SERVED);
    HgReplyUse use =
        call->exchange ? hg_exchange_reply_begins(call->exchange, &call->reply.header) : HG_REPLY_RELAY;
    HgMessage shown = call->reply;
    if (use == HG_REPLY_RELAY) {
        shown.whole = false;
        shown.bytes = NULL;
    }
    if (call->exchange)
        hg_exchange_reply(call->exchange, &shown, NULL);
    if (use == HG_REPLY_TAKE)
        step(call);
    else
        go_on_or_finish(call);
    step_woken();
}

Call *run(Call *call)
{
    while (call->state == CALL_SENT || call->state == CALL_SERVED) {
        if (call->state == CALL_SENT)
            serve(call);
        reply(call);
    }
    return call;
}

void break_connection(Call *call)
{
    finish(call, false);
    step_woken();
}

void rig_restart(void)
{
    for (guint i = 0; i < rig.calls->len; i++) {
        Call *made = g_ptr_array_index(rig.calls, i);
        if (made->state != CALL_DONE)
            finish(made, false);
    }
    hg_engine_free(rig.engine);
    start_engine();
}

void pass_time(int64_t duration)
{
    rig.now.steady += duration;
    rig.now.wall += duration;
    hg_engine_advance(rig.engine, rig.now);
    step_woken();
}

Call *call(const char *user, GBytes *bytes)
{
    Call *made = run(start(user, bytes));
    assert_int_equal(made->state, CALL_DONE);
    return made;
}

Call *alter(const HgTable *sent)
{
    return call("writer", alter_call(sent));
}

void create(const HgTable *sent)
{
    assert_true(call("creator", test_create(HG_PROTOCOL_BINARY, sent))->success);
}

void commit(const char *pointer, const char *previous)
{
    assert_string_equal(call("committer", commit_call(pointer, previous, false))->error, "");
}

const HgTable *read_table(void)
{
    assert_true(call("reader", read_call("t"))->success);
    return stored();
}

HgCaller *connection_from(uint8_t host)
{
    HgAddress address = hg_address_of_ip((uint8_t[]){10, 0, 0, host}, 4, 40000);
    return hg_caller_new(&address, rig.calls->len);
}

static void call_on_lock(const char *method, int64_t id)
{
    HgWriter writer = test_begin_call(HG_PROTOCOL_BINARY, method);
    hg_write_struct_field(&writer, 1);
    hg_write_number_field(&writer, 1, HG_TYPE_I64, id);
    call("locker", test_finish(&writer));
}

int64_t take_lock(const char *name)
{
    const int exclusive = 3;
    HgWriter writer = test_begin_call(HG_PROTOCOL_BINARY, "lock");
    hg_write_struct_field(&writer, 1);
    hg_write_field(&writer, 1, HG_TYPE_LIST);
    hg_write_list(&writer, HG_TYPE_STRUCT, 1);
    hg_write_struct(&writer);
    hg_write_number_field(&writer, 1, HG_TYPE_I32, exclusive);
    hg_write_string_field(&writer, 3, HG_LITERAL("db"));
    hg_write_string_field(&writer, 4, hg_slice_of(name));
    hg_write_end(&writer);
    call("locker", test_finish(&writer));
    call_on_lock("check_lock", rig.server.last_lock);
    return rig.server.last_lock;
}

void release_lock(int64_t id)
{
    call_on_lock("unlock", id);
}

const char *pointer_shown(const Call *read)
{
    assert_true(read->success);
    g_autoptr(GPtrArray) tables = hg_reply_read_tables(&read->reply);
    return text_of(hg_table_parameter(g_ptr_array_index(tables, 0), HG_KEY_POINTER));
}

const Entry *record(guint back)
{
    assert_true(back < rig.records->len);
    return g_ptr_array_index(rig.records, rig.records->len - 1 - back);
}

guint count_records(const char *summary_prefix)
{
    guint count = 0;
    for (guint i = 0; i < rig.records->len; i++)
        count += g_str_has_prefix(record(i)->summary, summary_prefix);
    return count;
}

guint count_findings(void)
{
    guint count = 0;
    for (guint i = 0; i < rig.records->len; i++)
        count += record(i)->finding;
    return count;
}

const HgTable *copy_overtaken_by_a_commit(void)
{
    create(iceberg("M1", NULL));
    const HgTable *copy = read_table();
    commit("M2", "M1");
    return copy;
}
