#include "rules/throttle.h"

#include <xxhash.h>

#define SETS 4096
#define WAYS 16

/* Times here are nanoseconds, so that a high rate is not rounded. */
#define MICROSECOND INT64_C(1000)
#define SECOND (G_USEC_PER_SEC * MICROSECOND)

/* One address under one scope. */
typedef struct {
    uint64_t key;
    int64_t paid_at; /* when its calls so far would have ended at the allowed rate */
} Account;

struct HgThrottle {
    Account sets[SETS][WAYS];
};

HgThrottle *hg_throttle_new(void)
{
    return g_new0(HgThrottle, 1);
}

/* The key's account, or else the one to replace. */
static Account *find_account(HgThrottle *throttle, uint64_t key)
{
    Account *set = throttle->sets[key % SETS];
    Account *least = set;
    for (Account *account = set; account < set + WAYS; account++) {
        if (account->key == key)
            return account;
        if (account->paid_at < least->paid_at)
            least = account;
    }
    return least;
}

/* The calls that keep or release a lock, and those that open and close a connection for them. */
static bool is_exempt(const HgMethod *method)
{
    switch (method->kind) {
    case HG_METHOD_SET_UGI:
    case HG_METHOD_CHECK_LOCK:
    case HG_METHOD_HEARTBEAT:
    case HG_METHOD_UNLOCK:
    case HG_METHOD_END_TRANSACTION:
        return true;
    default:
        return (method->flags & HG_METHOD_NO_REPLY) || g_str_equal(method->name, "heartbeat_txn_range") ||
               g_str_equal(method->name, "abort_txns");
    }
}

/* The index of the scope that limits the first of the call's tables to have a limit, or -1. */
static int find_scope(const HgPolicy *policy, const HgAddress *source, const GPtrArray *names)
{
    for (guint i = 0; i < (names ? names->len : 1); i++) {
        const HgName *name = names ? names->pdata[i] : NULL;
        int index = hg_policy_limiting_scope(policy, name, source);
        if (index >= 0 && hg_policy_mode(policy, name, source) == HG_MODE_ENFORCE)
            return index;
    }
    return -1;
}

HgDelay hg_throttle_admit(HgThrottle *throttle, const HgPolicy *policy, const HgAddress *source,
                          const HgMessage *call, int64_t now)
{
    int index = is_exempt(call->header.method) ? -1 : find_scope(policy, source, call->names);
    if (index < 0)
        return (HgDelay){0};
    unsigned rate = ((const HgScope *)policy->scopes->pdata[index])->max_calls_per_second;
    /* With the rate in the key, a reload to another one starts afresh. */
    uint64_t key = XXH3_64bits_withSeed(source->ip, sizeof source->ip, (uint64_t)index << 32 | rate);
    Account *account = find_account(throttle, key);
    if (account->key != key)
        *account = (Account){.key = key};
    account->paid_at = MAX(account->paid_at, now * MICROSECOND) + SECOND / rate;
    int64_t until = (account->paid_at - SECOND) / MICROSECOND;
    return (HgDelay){until > now ? until : 0, key, rate};
}

void hg_throttle_cancel(HgThrottle *throttle, HgDelay delay)
{
    Account *account = find_account(throttle, delay.key);
    if (account->key == delay.key)
        account->paid_at -= SECOND / delay.rate;
}
