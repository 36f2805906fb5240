/* A client's call, as the read path and the write path both see it: who sent it, its claim in the fence, its
 * waits, and what the driver was last told to do for it. */
#pragma once

#include "rules/driver.h"
#include "rules/ledger/ledger.h"
#include "rules/locks.h"
#include "rules/policy.h"
#include "rules/scheduler.h"

typedef struct HgCall {
    HgMessage message; /* its `user` is the connection's at the time of the call */
    HgCaller *caller;
    HgPolicy *policy; /* the one that it began with */
    HgMode mode;
    HgTime arrived;
    HgAddress guard; /* for a write: the address that its client dialled, if the port is not 0 */
    HgCopy copy;     /* for a write: what its connection read last */

    const HgTime *now;
    const HgEngineHooks *hooks;
    HgFence *fence;
    HgLedger *ledger;
    HgLocks *locks;
    GList link; /* among the calls in flight */

    HgClaim *claim; /* NULL if the call needs no fence */
    HgPins pins;    /* on the tables of its claim */
    HgWaiter waiter;
    bool has_waited;
    char *held_up_by; /* a clause that names the other call, once this one has waited for fence-timeout */

    HgStep step;       /* the last one; the call owns its message */
    bool awaits_reply; /* the server has yet to finish its reply to that step */
    bool replied;      /* the driver keeps the end of the client's reply, until the table is seen to */
    HgOutcome outcome; /* of the client's call, or of what was sent in its place; `skipped` until then */
} HgCall;

/* Completes a call that has its policy and the engine's parts. It takes references to what it needs. */
void hg_call_init(HgCall *call, HgCaller *caller, const HgMessage *message);

/* Tells the driver that the call has ended, and releases it. Its claim stays for another `linger`. */
void hg_call_end(HgCall *call, int64_t linger);

/* A passive call (shadow mode, replay) is only watched: it never waits, and is forwarded as it is. */
static inline bool hg_call_is_passive(const HgCall *call)
{
    return call->mode != HG_MODE_ENFORCE;
}

static inline HgMethodKind hg_call_kind(const HgCall *call)
{
    return call->message.header.method->kind;
}

/* The first table or database that it addresses, or NULL. */
static inline const HgName *hg_call_name(const HgCall *call)
{
    const GPtrArray *names = call->message.names;
    return names && names->len ? g_ptr_array_index(names, 0) : NULL;
}

/* Whether its end writes a record. */
static inline bool hg_call_is_audited(const HgCall *call)
{
    return (call->message.header.method->flags & HG_METHOD_AUDITED) || call->held_up_by;
}

HgCallInfo hg_call_info(const HgCall *call);

/* Hands a record to the driver, with when, who and what added. `name` may be NULL. */
void hg_call_report(const HgCall *call, const HgName *name, const HgRecord *record);

/* It borrows the call's user. */
HgOrigin hg_call_origin(const HgCall *call);

/* Enters the fence at these tables, and takes no lock yet. The ledger has them until the call ends. */
void hg_call_claim(HgCall *call, HgClaimKind kind, HgName *const *names, size_t count);

/* What the setting `fence` comes to: never `auto`, which covers all tables once the fence is widened. The
 * ledger keeps that, so that it outlasts a restart. */
HgFenceScope hg_fence_scope(const HgLedger *ledger, HgFenceScope setting);
void hg_fence_widen(HgLedger *ledger);

/* The longest that a read or a touch waits. */
static inline int64_t hg_call_patience(const HgCall *call)
{
    return MIN(call->policy->fence_wait, call->policy->fence_timeout);
}

/* Makes waiting the next step, unless the store has loaded its tables and saved its announcements. */
bool hg_call_awaits_store(HgCall *call);

/* For a passive write: if `policy` would have enforced it, later writes wait for it as if it had. */
void hg_call_lock_if_enforced(HgCall *call, const HgPolicy *policy);

/* Makes waiting the next step. False, with no wait, if the call's waits already add up to `limit`. */
bool hg_call_wait(HgCall *call, int64_t limit);

/* Sets `held_up_by` to the call that its claim waits for. */
void hg_call_blame(HgCall *call);

/* Asks the driver's hook. If that says no, hg_engine_retry_writes will end the call's next wait. */
bool hg_call_may_write(HgCall *call);

/* Sets the next step and returns it. It takes over `message`. No answer follows another. */
HgStep hg_call_set_step(HgCall *call, HgStepKind kind, GBytes *message);

/* Answers with a reply that the guard took; or with a refusal, if that could not be taken whole. */
void hg_call_pass_on(HgCall *call, const HgMessage *reply, const char *problem);
