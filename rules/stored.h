/* What one call knows of a stored table, and the guard's own calls about it: the check that reads it, and the
 * restore that replaces it. They go on the client's connection, and so with the client's rights. They need
 * only a call with a claim on the table, whichever path it takes. */
#pragma once

#include "rules/call.h"

/* It starts with only the first two set, which it borrows. */
typedef struct {
    HgCall *call;
    const HgName *name;

    bool checked;
    bool may_restore; /* each check allows one restore */
    bool absent;      /* the check found no table */
    HgTable *table;   /* from the check or the restore */
    HgState *state;   /* of that table, or with no check from the ledger; NULL if unknown */
    char *problem;    /* why the check gave no table, as a clause */
    unsigned rechecks;

    HgTable *head;    /* what a restore is writing, until its outcome is known */
    HgAlert restored; /* and the alert for it */
    bool refused;     /* a restore has failed, and this call tries no other */
} HgStored;

void hg_stored_clear(HgStored *stored);

/* Valid until the ledger is next used. */
static inline const HgHistory *hg_stored_history(const HgStored *stored)
{
    return hg_ledger_find(stored->call->ledger, stored->name);
}

/* An event, with what the call and its claim know of the circumstances. `state` and `table` may be NULL. */
HgHistoryEvent hg_stored_event(const HgStored *stored, HgHistoryEventKind kind, const HgState *state,
                               const HgTable *table);

/* Applies an HG_HISTORY_SEEN event for a table that the server returned, and reports what that shows. */
void hg_stored_see(const HgStored *stored, const HgHistoryEvent *seen);

/* Writes an alert's record, if there is one. `changes` holds HgSlice, and may be NULL. */
void hg_report_alert(const HgCall *call, const HgName *name, const HgAlert *alert, HgOutcome outcome,
                     const GArray *changes);

/* The step that checks the table. Its reply sets `checked`, unless the check must be made again. */
HgStep hg_stored_check(HgStored *stored);

/* Whether the check found a stale copy that the head should replace. */
bool hg_stored_needs_restore(const HgStored *stored);

/* The step that does so. It waits for no reads, and makes stragglers of them. */
HgStep hg_stored_restore(HgStored *stored);

/* Takes the reply to either. If a restore was applied, the head is now the stored table. */
void hg_stored_take_reply(HgStored *stored, const HgMessage *reply, const char *problem);

/* No reply will come. True if a restore is unanswered, so that the call's locks must linger. */
bool hg_stored_give_up(HgStored *stored);

/* Unless it is checked: takes the ledger's newest state for the stored one. */
void hg_stored_assume(HgStored *stored);

/* The guard's own compare-and-set for a table that it writes over the checked one, if it makes one. */
HgParameter hg_stored_expectation(const HgStored *stored);

/* Whether this user's reads leave the table's present regression alone, and the way to make them for a
 * minute. A failed restore does so. */
bool hg_stored_is_backing_off(const HgStored *stored);
void hg_stored_back_off(const HgStored *stored);

/* What a call does under the write lock before its client has the end of its reply: it checks the tables that
 * a stale copy may have replaced, and restores those that one has. */
typedef struct {
    GPtrArray *names;
    bool due;
    size_t visits;   /* to those tables, round after round */
    HgStored stored; /* the table at hand, if it has a name. It takes the replies */
} HgMend;

/* `names` are HgName of the call's claim. Each is checked whenever a straggler has left it unchecked, and if
 * they are `due` once in any case. */
HgMend *hg_mend_new(HgCall *call, GPtrArray *names, bool due);

/* Gives what hg_stored_give_up does. */
bool hg_mend_free(HgMend *mend);

/* Sets the call's next step, a check or a restore. False, with no step, when nothing is left to do. */
bool hg_mend_step(HgMend *mend);
