/* The path of a call that takes the write lock: an alter, update_table_params, a create or a drop.
 *
 *   lock -> check -> [restore] -> judge -> [drain] -> send -> [mend]
 *
 * After a wait to drain it begins again at the check. A passive one is sent at once, and judged at its reply.
 * The functions do for it what those of rules/exchange.h describe. */
#pragma once

#include "rules/call.h"

typedef struct HgWriteCall HgWriteCall;

bool hg_write_covers(const HgMethod *method);

HgWriteCall *hg_write_begin(HgCall *call);

/* Tells the store of the write, once its tables are loaded and before its first step. */
void hg_write_announce(const HgWriteCall *write);

HgStep hg_write_step(HgWriteCall *write);
HgReplyUse hg_write_reply_begins(const HgWriteCall *write);
void hg_write_reply(HgWriteCall *write, const HgMessage *reply, const char *problem);
bool hg_write_has_more(const HgWriteCall *write);
void hg_write_go_on(HgWriteCall *write, HgDelivery delivery);
HgVerdict hg_write_verdict(const HgWriteCall *write);
bool hg_write_acknowledges_change(const HgWriteCall *write);
void hg_write_set_enforced(HgWriteCall *write, HgVerdict verdict);

/* Writes the records and frees `write`. True if its locks must linger, since the server may still write. */
bool hg_write_finish(HgWriteCall *write, HgDelivery delivery);
