/* The histories of all tables, within a limit of bytes. The least recently used go first.
 *
 * With a store behind it, the ledger is a cache. It asks for a table that it lacks, and hands over each
 * change. Until a table has arrived its history starts blank, and what happens to it meanwhile is applied to
 * the stored one later. So nobody has to wait, and nothing that is stored is replaced by less. */
#pragma once

#include "base/time.h"
#include "rules/ledger/encoding.h"

typedef struct HgLedger HgLedger;

typedef struct {
    size_t bytes;
    size_t tables;
    uint64_t evictions;
} HgLedgerStats;

/* A store. It does its jobs in order, and gives each a sequence number, or 0 if it refuses the job. None of
 * these may call the ledger. */
typedef struct {
    uint64_t (*save)(GBytes *change, unsigned flags, void *data);
    uint64_t (*load)(const HgName *name, void *data); /* NULL asks for the values and the damage */
    /* Whether there is no more point in waiting for that job. */
    bool (*is_settled)(uint64_t sequence, void *data);
    /* The same for telling the other guards of the changes so far. `mark` is the callee's, and 0 at first. */
    bool (*is_shared)(uint64_t *mark, void *data);
    void *data;
} HgBacking;

/* What one call needs of the store. Zeroed, it is nothing. It must not move. */
typedef struct {
    GSList *tables;
    GSList first_table; /* the last link of that, so that most calls allocate none */
    GSList *announced;
    uint64_t number; /* of its last announcement */
    uint64_t load;   /* the jobs that it waits for */
    uint64_t save;
    uint64_t mark; /* for is_shared */
} HgPins;

/* It reads the time from `now`, which must outlive it, and keeps nothing until it is given limits. */
HgLedger *hg_ledger_new(const HgTime *now);
void hg_ledger_free(HgLedger *ledger);

/* Takes effect at once. With either at 0, nothing is kept, in the store either. */
void hg_ledger_set_limits(HgLedger *ledger, size_t bytes, unsigned states);

/* The table's history, or a blank one; valid until the ledger is next used. */
const HgHistory *hg_ledger_find(HgLedger *ledger, const HgName *name);

/* The hot path: the table's state if a reply with this hash tells nothing new, and so needs no event; else
 * NULL. It changes nothing that is worth saving. With a state, it sets `own_name` to its own equal of `name`,
 * so that idle connections need not keep one each. */
const HgState *hg_ledger_repeats(HgLedger *ledger, const HgName *name, uint64_t reply_hash,
                                 const HgName **own_name);

/* The only way to change a history; by itself the ledger only forgets, by its limits. The caller clears the
 * alert, which only a seen or written table raises, and a restore never. */
HgAlert hg_ledger_apply(HgLedger *ledger, const HgName *name, const HgHistoryEvent *event);

/* Empties the memory. What the store has is loaded anew. */
void hg_ledger_clear(HgLedger *ledger);

/* Small facts that outlast a restart. A value is absent until it is set or loaded, and a NUL follows it. */
HgSlice hg_ledger_value(const HgLedger *ledger, const char *name);
void hg_ledger_set_value(HgLedger *ledger, const char *name, HgSlice value);

/* Also those that only the store has. */
void hg_ledger_each_damaged(const HgLedger *ledger, HgDamageVisitor visit, void *data);

HgLedgerStats hg_ledger_stats(const HgLedger *ledger);

/* The rest does nothing without a store. */

/* Before the first call. */
void hg_ledger_attach(HgLedger *ledger, const HgBacking *backing);

/* Takes the result of a load, or NULL if that failed. False if it was malformed. */
bool hg_ledger_take_loaded(HgLedger *ledger, uint64_t sequence, GBytes *loaded);

/* Loads the table if need be, and keeps it in memory until hg_ledger_unpin. */
void hg_ledger_pin(HgLedger *ledger, HgPins *pins, const HgName *name);

/* Has the store note a write until hg_ledger_unpin. If the guard dies first, it counts as unanswered. A call
 * announces all its writes at once. */
void hg_ledger_announce(HgLedger *ledger, HgPins *pins, const HgName *name, HgAnnouncement write);

/* Whether there is no more point in waiting for those loads and announcements. */
bool hg_ledger_is_ready(HgLedger *ledger, HgPins *pins);

void hg_ledger_unpin(HgLedger *ledger, HgPins *pins);

/* Whether a write, or a new head, has yet to be handed to the store. */
bool hg_ledger_has_urgent_change(const HgLedger *ledger);

/* Hands over all that has changed. Gives the sequence of the last urgent change, or 0. */
uint64_t hg_ledger_save(HgLedger *ledger);
bool hg_ledger_is_saved(const HgLedger *ledger, uint64_t sequence);
