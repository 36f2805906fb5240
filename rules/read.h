/* The path of every call that takes no write lock. It may take a read lock, be bridged, or teach the ledger
 * something. A straggler, and a read that shows a stale copy, go on:
 *
 *   read -> lock -> mend -> [read again]
 *
 * The functions do for it what those of rules/exchange.h describe. */
#pragma once

#include "rules/stored.h"

/* The members are read.c's own. They are here so that an exchange can hold them without an allocation. */
typedef struct {
    HgCall *call;
    int64_t lock;     /* the Hive lock that a read of one table began under, or 0 */
    bool takes_reply; /* the reply under way is for the bridge, not for the client */
    unsigned repeats;
    GPtrArray *stale; /* HgName: the tables that the reply shows as stale copies; NULL if there is none */

    HgMend *mend;        /* while it goes on */
    HgClaim *read_claim; /* meanwhile, since the call's own is then a writer's */
} HgReadCall;

HgReadCall hg_read_begin(HgCall *call);
HgStep hg_read_step(HgReadCall *read);
HgReplyUse hg_read_reply_begins(HgReadCall *read, const HgHeader *header);
void hg_read_reply(HgReadCall *read, const HgMessage *reply, const char *problem);
bool hg_read_has_more(const HgReadCall *read);
void hg_read_go_on(HgReadCall *read, HgDelivery delivery);

/* Writes any records and releases `read`. True if its locks must linger, since the server may still be at
 * work.
 */
bool hg_read_finish(HgReadCall *read, HgDelivery delivery);
