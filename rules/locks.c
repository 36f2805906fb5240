#include "rules/locks.h"

#include "thrift/hive/call.h"
#include "thrift/hive/reply.h"

#define TEXT_MAX 256

typedef struct {
    int64_t id;
    GQueue locks;
} Transaction;

typedef struct {
    int64_t id;
    Transaction *transaction; /* may be NULL */
    HgCaller *caller;
    HgName *name;
    GBytes *user;
    GBytes *host;
    GBytes *agent;
    bool exclusive;
    bool acquired;
    int64_t asked;
    int64_t heard;
    GList by_age;
    GList by_silence;
    GList in_transaction;
} Lock;

struct HgLocks {
    GHashTable *locks;
    GHashTable *transactions;
    GHashTable *holders; /* each table's HgName to the exclusive lock that was acquired on it last */
    GQueue by_age;
    GQueue by_silence;
};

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
    locks->locks = g_hash_table_new(g_int64_hash, g_int64_equal);
    locks->transactions = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    locks->holders = g_hash_table_new(hash_table_name, equal_in_any_catalog);
    return locks;
}

static void forget(HgLocks *locks, Lock *lock)
{
    g_hash_table_remove(locks->locks, &lock->id);
    if (lock->name && g_hash_table_lookup(locks->holders, lock->name) == lock)
        g_hash_table_remove(locks->holders, lock->name);
    g_queue_unlink(&locks->by_age, &lock->by_age);
    g_queue_unlink(&locks->by_silence, &lock->by_silence);
    if (lock->transaction) {
        g_queue_unlink(&lock->transaction->locks, &lock->in_transaction);
        if (g_queue_is_empty(&lock->transaction->locks))
            g_hash_table_remove(locks->transactions, &lock->transaction->id);
    }
    hg_caller_unref(lock->caller);
    g_clear_pointer(&lock->name, hg_name_unref);
    g_bytes_unref(lock->user);
    g_bytes_unref(lock->host);
    g_bytes_unref(lock->agent);
    g_free(lock);
}

void hg_locks_free(HgLocks *locks)
{
    while (!g_queue_is_empty(&locks->by_age))
        forget(locks, g_queue_peek_head(&locks->by_age));
    g_hash_table_unref(locks->locks);
    g_hash_table_unref(locks->transactions);
    g_hash_table_unref(locks->holders);
    g_free(locks);
}

static GBytes *keep(HgSlice text)
{
    return text.data ? g_bytes_new(text.data, MIN(text.len, TEXT_MAX)) : NULL;
}

static void join_transaction(HgLocks *locks, Lock *lock, int64_t id)
{
    lock->transaction = g_hash_table_lookup(locks->transactions, &id);
    if (!lock->transaction) {
        lock->transaction = g_new0(Transaction, 1);
        lock->transaction->id = id;
        g_hash_table_insert(locks->transactions, &lock->transaction->id, lock->transaction);
    }
    g_queue_push_tail_link(&lock->transaction->locks, &lock->in_transaction);
}

static Lock *add(HgLocks *locks, int64_t id, HgCaller *caller, const HgMessage *call, int64_t now)
{
    if (locks->by_age.length == HG_LOCKS_MAX)
        forget(locks, g_queue_peek_head(&locks->by_silence));
    HgLockCall request = hg_call_read_lock(call);
    Lock *lock = g_new(Lock, 1);
    *lock = (Lock){
        .id = id,
        .caller = hg_caller_ref(caller),
        .name = call->names && call->names->len ? hg_name_ref(g_ptr_array_index(call->names, 0)) : NULL,
        .user = keep(request.user),
        .host = keep(request.host),
        .agent = keep(request.agent),
        .exclusive = request.exclusive,
        .asked = now,
        .by_age.data = lock,
        .by_silence.data = lock,
        .in_transaction.data = lock,
    };
    g_hash_table_insert(locks->locks, &lock->id, lock);
    g_queue_push_tail_link(&locks->by_age, &lock->by_age);
    g_queue_push_tail_link(&locks->by_silence, &lock->by_silence);
    if (request.transaction > 0)
        join_transaction(locks, lock, request.transaction);
    return lock;
}

static void hear(HgLocks *locks, Lock *lock, int64_t now)
{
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
    Lock *lock = g_hash_table_lookup(locks->locks, &id);
    if (state != HG_LOCK_ACQUIRED && state != HG_LOCK_WAITING) {
        if (lock)
            forget(locks, lock);
        return;
    }
    if (!lock && call->header.method->kind == HG_METHOD_LOCK)
        lock = add(locks, id, caller, call, now);
    if (!lock)
        return;
    lock->acquired = state == HG_LOCK_ACQUIRED;
    hear(locks, lock, now);
    if (lock->acquired && lock->exclusive && lock->name)
        g_hash_table_replace(locks->holders, lock->name, lock);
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
    Lock *lock = g_hash_table_lookup(locks->locks, &request.lock);
    if (lock && alive)
        hear(locks, lock, now);
    else if (lock)
        forget(locks, lock);

    const Transaction *transaction = g_hash_table_lookup(locks->transactions, &request.transaction);
    bool ended = kind == HG_METHOD_END_TRANSACTION || (!alive && request.lock <= 0);
    for (GList *link = transaction ? transaction->locks.head : NULL, *next; link; link = next) {
        next = link->next;
        if (ended)
            forget(locks, link->data);
        else if (alive)
            hear(locks, link->data, now);
    }
}

int64_t hg_locks_held_by(const HgLocks *locks, const HgAddress *source, const HgName *name, int64_t now)
{
    const Lock *lock = locks->by_age.length ? g_hash_table_lookup(locks->holders, name) : NULL;
    bool holds = lock && now - lock->heard < HG_LOCK_LIFETIME &&
                 memcmp(lock->caller->address.ip, source->ip, sizeof source->ip) == 0;
    return holds ? lock->id : 0;
}

void hg_locks_each(const HgLocks *locks, int64_t now, HgLockVisitor visit, void *data)
{
    for (const GList *link = locks->by_age.head; link; link = link->next) {
        const Lock *lock = link->data;
        HgLockInfo info = {
            .id = lock->id,
            .caller = lock->caller,
            .name = lock->name,
            .user = hg_slice_of_bytes(lock->user),
            .host = hg_slice_of_bytes(lock->host),
            .agent = hg_slice_of_bytes(lock->agent),
            .exclusive = lock->exclusive,
            .acquired = lock->acquired,
            .age = now - lock->asked,
            .silence = now - lock->heard,
        };
        visit(&info, data);
    }
}
