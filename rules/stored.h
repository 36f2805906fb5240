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

/* The step that checks the table. Its reply sets `checked`, unless the check must be made again. */
HgStep hg_stored_check(HgStored *stored);
void hg_stored_take_check(HgStored *stored, const HgMessage *reply, const char *problem);

/* In place of a check: takes the ledger's newest state for the stored one. */
void hg_stored_assume(HgStored *stored);

/* Whether the connection's last call has read the table, under a Hive lock, so lately that a check would show
 * the same. Only a writer that ignores both the guard and that lock can have come between. */
bool hg_stored_was_just_read(const HgStored *stored);

/* `alter` with `table` in place of its own, and without the client's compare-and-set. */
GBytes *hg_stored_replace(const HgStored *stored, const HgMessage *alter, const HgTable *table);

/* Whether the check found a stale copy that the head should replace. */
bool hg_stored_needs_restore(const HgStored *stored);

/* The step that does so. It waits for no reads, and makes stragglers of them. */
HgStep hg_stored_restore(HgStored *stored);

/* Reports the restore. If it was applied, the head is now the stored table. */
void hg_stored_take_restore(HgStored *stored, HgOutcome outcome);

/* Whether this user's reads leave the table's present regression alone, and the way to make them for a
 * minute. A failed restore does so. */
bool hg_stored_is_backing_off(const HgStored *stored);
void hg_stored_back_off(const HgStored *stored);
