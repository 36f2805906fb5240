/* One table's share of a write: what was sent for it, what is stored, the verdict, and what the ledger is
 * told of it. An alter, create or drop has one, and update_table_params one for each table. */
#pragma once

#include "rules/judge.h"
#include "rules/stored.h"

typedef struct {
    HgCall *call;
    const HgName *name;
    const HgName *new_name; /* NULL unless the call renames the table */
    const HgAlter *alter;   /* at most one of these two is set */
    const HgParameterUpdate *update;
    HgStored stored;

    HgTable *table;           /* what the table is to become; NULL if that is not known whole */
    HgState *sent;            /* the state that the client asks for; NULL for a drop */
    HgState *rewritten;       /* the state that a rewrite sends instead, or NULL */
    int32_t access_time_seen; /* the ledger's when the call arrived */

    HgCase facts;
    HgJudgement judgement;
    bool breaks_hold; /* it passes only because the policy audits `regressed` */
    HgAlert alert;    /* what the write's outcome set off */
} HgTableWrite;

/* It borrows all of these. */
HgTableWrite hg_table_write_make(HgCall *call, const HgName *name, const HgAlter *alter,
                                 const HgParameterUpdate *update);
void hg_table_write_clear(HgTableWrite *write);

/* The value that the client's call gives a parameter, or an absent slice. */
HgSlice hg_table_write_parameter(const HgTableWrite *write, const char *key);

/* The snapshot that the call brings, if any. */
HgSnapshot hg_table_write_snapshot(const HgTableWrite *write);

/* What the configuration says to do about this rule, for this table and caller. */
HgAction hg_table_write_action(const HgTableWrite *write, HgRule rule);

/* Has the store note what the call may do, in case the guard dies before it knows. */
void hg_table_write_announce(const HgTableWrite *write);

/* What must happen before it is judged. */
bool hg_table_write_needs_check(const HgTableWrite *write);
bool hg_table_write_needs_restore(const HgTableWrite *write);

/* Counts as checked if it is an alter that passes as a commit on what its connection has just read. */
void hg_table_write_spare_check(HgTableWrite *write);

/* Sets the judgement, with the policy's action applied, and prepares any rewrite. */
void hg_table_write_judge(HgTableWrite *write);

/* In place of all that: gives it success with nothing written, if it is only a touch. */
bool hg_table_write_skip(HgTableWrite *write);

/* Once it is judged: whether it changes more than the access time, and must therefore wait for read locks. */
bool hg_table_write_changes_table(const HgTableWrite *write);
bool hg_table_write_needs_drain(const HgTableWrite *write);

/* The alter to send in place of the client's, or NULL if that goes as it is. */
GBytes *hg_table_write_edit_alter(const HgTableWrite *write);

/* Tells the ledger the outcome of a call that was sent. A passive one is judged here. */
void hg_table_write_settle(HgTableWrite *write);

/* The server acknowledged it, so what was sent is now the head if a client is told of it. */
void hg_table_write_deliver(const HgTableWrite *write, HgDelivery delivery);
