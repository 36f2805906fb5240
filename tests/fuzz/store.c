#include "tests/fuzz/store.h"

#include "tests/unit/support/builders.h"
#include "thrift/hive/call.h"
#include "thrift/hive/reply.h"

void fuzz_store_clear(FuzzStore *store)
{
    g_clear_pointer(&store->table, hg_table_unref);
}

static GBytes *put(FuzzStore *store, const HgMessage *call, const HgTable *table)
{
    if (!table)
        return test_exception_reply(&call->header, 2, "no table was sent");
    fuzz_store_clear(store);
    store->table = hg_table_new(NULL, table->value);
    return hg_reply_success(&call->header);
}

GBytes *fuzz_store_answer(FuzzStore *store, const HgMessage *call)
{
    const HgHeader *header = &call->header;

    switch (header->method->kind) {
    case HG_METHOD_ALTER: {
        g_auto(HgAlter) alter = {0};
        return put(store, call, hg_call_read_alter(call, &alter) ? alter.table : NULL);
    }
    case HG_METHOD_CREATE: {
        g_autoptr(HgTable) table = hg_call_read_create(call);
        return put(store, call, table);
    }
    case HG_METHOD_DROP:
        fuzz_store_clear(store);
        return hg_reply_success(header);
    case HG_METHOD_GET_TABLE:
        return store->table ? test_table_reply(header, store->table)
                            : test_exception_reply(header, 2, "no such table");
    case HG_METHOD_GET_TABLES:
        return test_table_reply(header, store->table);
    default: {
        HgWriter writer = hg_writer_new_answer(header, HG_MESSAGE_REPLY);
        hg_write_struct(&writer);
        hg_write_end(&writer);
        return hg_writer_finish(&writer);
    }
    }
}
