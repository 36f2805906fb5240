/* What a call does under the write lock before its client has the end of its reply: it checks the tables that
 * a stale copy may have replaced, and restores those that one has. */
#pragma once

#include "rules/stored.h"

typedef struct HgMend HgMend;

HgMend *hg_mend_new(HgCall *call);

/* True if a restore is unanswered, so that the call's locks must linger. */
bool hg_mend_free(HgMend *mend);

/* Adds one of the tables of the call's claim. It is checked if it is `due`, and whenever a straggler has left
 * it unchecked. */
void hg_mend_add(HgMend *mend, const HgName *name, bool due);

/* Sets the call's next step, a check or a restore. False, with no step, when nothing is left to do. */
bool hg_mend_step(HgMend *mend);
void hg_mend_reply(HgMend *mend, const HgMessage *reply, const char *problem);
