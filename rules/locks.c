#include "rules/locks.h"

#include "thrift/hive/call.h"
#include "thrift/hive/reply.h"

#define TEXT_MAX 256

typedef struct {
    HgLockInfo info; /* it owns the caller and the name */
    GStringChunk *texts;
    bool excludes; /* other writers, from the table that it is named for. A query locks its inputs too */
    int64_t transaction;
    int64_t asked;
    int64_t heard;
    GList by_age;
    GList by_silence;
} Lock;

struct HgLocks {
    GHashTable *by_id;
    GTree *by_transaction;
    GQueue by_age;
    GQueue by_silence;
    GHashTable *holders; /* each table's HgName to the exclusive lock that was acquired on it last */
};

static gint compare_by_transaction(gconstpointer left, gconstpointer right)
{
    const Lock *a = left;
    const Lock *b = right;
    if (a->transaction != b->transaction)
        return a->transaction < b->transaction ? -1 : 1;
    return (a->info.id > b->info.id) - (a->info.id < b->info.id);
}

static guint hash_table_name(gconstpointer name)
{
    return (guint)hg_string_hash(((const HgName *)name)->table);
}

static gboolean equal_in_any_catalog(gconstpointer left, gconstpointer right)
{
    const HgName *a = left;
    const HgName *b = right;
    return hg_slice_equal(a->table, b->table) && hg_slice_equal(a->database, b->database);
}

HgLocks *hg_locks_new(void)
{
    HgLocks *locks = g_new0(HgLocks, 1);
    locks->by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
    locks->by_transaction = g_tree_new(compare_by_transaction);
    locks->holders = g_hash_table_new(hash_table_name, equal_in_any_catalog);
    return locks;
}

static void forget(HgLocks *locks, Lock *lock)
{
    g_hash_table_remove(locks->by_id, &lock->info.id);
    g_tree_remove(locks->by_transaction, lock);
    g_queue_unlink(&locks->by_age, &lock->by_age);
    g_queue_unlink(&locks->by_silence, &lock->by_silence);
    if (lock->info.name && g_hash_table_lookup(locks->holders, lock->info.name) == lock)
        g_hash_table_remove(locks->holders, lock->info.name);
    hg_caller_unref(lock->info.caller);
    g_clear_pointer(&lock->info.name, hg_name_unref);
    g_string_chunk_free(lock->texts);
    g_free(lock);
}

void hg_locks_free(HgLocks *locks)
{
    while (!g_queue_is_empty(&locks->by_age))
        forget(locks, g_queue_peek_head(&locks->by_age));
    g_hash_table_unref(locks->by_id);
    g_tree_unref(locks->by_transaction);
    g_hash_table_unref(locks->holders);
    g_free(locks);
}

static HgSlice keep(GStringChunk *texts, HgSlice text)
{
    return hg_slice_keep(texts, hg_slice_up_to(text, TEXT_MAX));
}

static Lock *add(HgLocks *locks, int64_t id, HgCaller *caller, const HgMessage *call, int64_t now)
{
    if (locks->by_age.length == HG_LOCKS_MAX)
        forget(locks, g_queue_peek_head(&locks->by_silence));
    HgLockCall request = hg_call_read_lock(call);
    HgName *name = call->names && call->names->len ? hg_name_ref(call->names->pdata[0]) : NULL;
    GStringChunk *texts = g_string_chunk_new(TEXT_MAX);
    Lock *lock = g_new(Lock, 1);
    *lock = (Lock){
        .info = {id, hg_caller_ref(caller), name, .user = keep(texts, request.user),
                 .host = keep(texts, request.host), .agent = keep(texts, request.agent),
                 .exclusive = request.exclusive},
        .texts = texts,
        .excludes = name && request.first_is_exclusive,
        .transaction = request.transaction,
        .asked = now,
        .by_age.data = lock,
        .by_silence.data = lock,
    };
    g_hash_table_insert(locks->by_id, &lock->info.id, lock);
    g_tree_insert(locks->by_transaction, lock, lock);
    g_queue_push_tail_link(&locks->by_age, &lock->by_age);
    g_queue_push_tail_link(&locks->by_silence, &lock->by_silence);
    return lock;
}

/* The server has shown that it still has the lock, or that it has not. */
static void hear(HgLocks *locks, Lock *lock, bool alive, int64_t now)
{
    if (!alive) {
        forget(locks, lock);
        return;
    }
    lock->heard = now;
    g_queue_unlink(&locks->by_silence, &lock->by_silence);
    g_queue_push_tail_link(&locks->by_silence, &lock->by_silence);
}

static void note_state(HgLocks *locks, HgCaller *caller, const HgMessage *call, const HgMessage *reply,
                       int64_t now)
{
    int64_t id;
    HgLockState state;
    if (!hg_reply_read_lock(reply, &id, &state))
        return;
    bool alive = state == HG_LOCK_ACQUIRED || state == HG_LOCK_WAITING;
    Lock *lock = g_hash_table_lookup(locks->by_id, &id);
    if (!lock && alive && call->header.method->kind == HG_METHOD_LOCK)
        lock = add(locks, id, caller, call, now);
    if (!lock)
        return;
    lock->info.acquired = state == HG_LOCK_ACQUIRED;
    if (lock->info.acquired && lock->excludes)
        g_hash_table_replace(locks->holders, lock->info.name, lock);
    hear(locks, lock, alive, now);
}

void hg_locks_note(HgLocks *locks, HgCaller *caller, const HgMessage *call, const HgMessage *reply,
                   int64_t now)
{
    HgMethodKind kind = call->header.method->kind;
    bool success = hg_message_is_success(reply);
    if (kind == HG_METHOD_LOCK || (kind == HG_METHOD_CHECK_LOCK && success)) {
        note_state(locks, caller, call, reply, now);
        return;
    }
    /* Each exception that these calls declare means that the lock or transaction is gone, except unlock's
     * second, which means that an open transaction still needs the lock. */
    if (reply->header.type != HG_MESSAGE_REPLY || (kind == HG_METHOD_UNLOCK && reply->result_field > 1))
        return;
    bool alive = kind == HG_METHOD_HEARTBEAT && success;
    HgLockCall request = hg_call_read_lock(call);
    Lock *lock = g_hash_table_lookup(locks->by_id, &request.lock);
    if (lock)
        hear(locks, lock, alive, now);

    /* Where a call names both, its failure may be the lock's alone. */
    if (request.transaction <= 0 || (!alive && request.lock > 0))
        return;
    Lock last = {.transaction = request.transaction, .info.id = INT64_MIN};
    for (GTreeNode *next; (next = g_tree_upper_bound(locks->by_transaction, &last));) {
        lock = g_tree_node_value(next);
        if (lock->transaction != last.transaction)
            return;
        last.info.id = lock->info.id;
        hear(locks, lock, alive, now);
    }
}

int64_t hg_locks_held_by(const HgLocks *locks, const HgAddress *source, const HgName *name, int64_t now)
{
    const Lock *lock = locks->by_age.length ? g_hash_table_lookup(locks->holders, name) : NULL;
    bool holds = lock && now - lock->heard < HG_LOCK_LIFETIME &&
                 memcmp(lock->info.caller->address.ip, source->ip, sizeof source->ip) == 0;
    return holds ? lock->info.id : 0;
}

void hg_locks_each(const HgLocks *locks, int64_t now, HgLockVisitor visit, void *data)
{
    for (const GList *link = locks->by_age.head; link; link = link->next) {
        const Lock *lock = link->data;
        HgLockInfo info = lock->info;
        info.age = now - lock->asked;
        info.silence = now - lock->heard;
        visit(&info, data);
    }
}
