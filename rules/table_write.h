/* One table's share of a write: what was sent for it, what is stored, the verdict, and what the ledger and
 * the audit log are told of it. An alter, create or drop has one, and update_table_params one for each table.
 */
#pragma once

#include "rules/judge.h"
#include "rules/stored.h"
#include "thrift/hive/call.h"

typedef struct HgTableWrite HgTableWrite;

/* It borrows all of these. At most one of `alter` and `update` is set. */
HgTableWrite *hg_table_write_new(HgCall *call, const HgName *name, const HgAlter *alter,
                                 const HgParameterUpdate *update);

HgStored *hg_table_write_stored(HgTableWrite *write);

/* Has the store note what the call may do, in case the guard dies before it knows. */
void hg_table_write_announce(const HgTableWrite *write);

/* What must happen before it is judged. */
bool hg_table_write_needs_check(const HgTableWrite *write);
bool hg_table_write_needs_restore(const HgTableWrite *write);

/* Counts as checked if it is an alter that passes as a commit on what its connection has just read. */
void hg_table_write_spare_check(HgTableWrite *write);

/* Sets the judgement, with the policy's action applied, and prepares any rewrite. */
HgVerdict hg_table_write_judge(HgTableWrite *write);
HgJudgement hg_table_write_judgement(const HgTableWrite *write);

/* Replaces the judgement. `detail` adds to its reason; it is borrowed, and may be NULL. */
void hg_table_write_overrule(HgTableWrite *write, HgJudgement judgement, const char *detail);

/* In place of all that: gives it success with nothing written, if it is only a touch. */
bool hg_table_write_skip(HgTableWrite *write);

/* Once it is judged: whether it changes more than the access time, whether it must therefore wait for the
 * table's read locks, and whether a rewrite has another table to write. */
bool hg_table_write_changes_table(const HgTableWrite *write);
bool hg_table_write_needs_drain(const HgTableWrite *write);
bool hg_table_write_is_rewritten(const HgTableWrite *write);

/* The alter to send in place of the client's, or NULL if that goes as it is. */
GBytes *hg_table_write_edit_alter(const HgTableWrite *write);

/* What a blocked client is told. */
char *hg_table_write_refusal(const HgTableWrite *write);

/* Tells the ledger the outcome of a call that was sent. A passive one is judged here. */
void hg_table_write_settle(HgTableWrite *write);

/* The server acknowledged it, so what was sent is now the head if a client is told of it. */
void hg_table_write_deliver(const HgTableWrite *write, HgDelivery delivery);

/* Writes the record and any alert, and frees `write`. */
void hg_table_write_finish(HgTableWrite *write, HgDelivery delivery);
