/* All that the ledger knows of one table. Outside this folder it is read-only: see hg_ledger_apply. Times are
 * by the wall clock, so that they hold after a restart and on another guard. */
#pragma once

#include "rules/ledger/lineage.h"
#include "rules/ledger/state.h"
#include "rules/record.h"

typedef enum {
    HG_CERTAINTY_SENT,         /* forwarded, with no answer: it may land yet */
    HG_CERTAINTY_ACKNOWLEDGED, /* stored, though perhaps not exactly so */
    HG_CERTAINTY_SEEN,         /* the server returned it */
} HgCertainty;

typedef struct {
    HgState *state;
    HgCertainty certainty;
    uint64_t since; /* by the history's clock: when it was first seen, or last written on purpose */
} HgKnownState;

/* The newest whole table that a client may rely on: it was acknowledged, or a read or a check showed it. */
typedef struct {
    uint64_t since; /* by the history's clock: when a write last changed it. 0 if there is no head */
    HgPointer pointer;
    uint64_t digest;
    int64_t moved;       /* when the table got this pointer, at the earliest; 0 if nobody knows */
    int64_t settles;     /* from then on, seeing it stored settles it */
    int64_t expires;     /* from then on, its files may be gone */
    int32_t access_time; /* the latest that the table had before it went back */
    bool settled;        /* only a straggler can bring it back */
    bool doubted;        /* a write of unknown effect may have replaced it on purpose */
    GBytes *bytes;       /* NULL unless it may be restored */
    HgProtocol protocol;
} HgHead;

/* Why the table went back. That is decided once, when it is first seen so. */
typedef enum {
    HG_REGRESSION_NONE,
    HG_REGRESSION_STALE,  /* a stale copy replaced it */
    HG_REGRESSION_UNSURE, /* that, or a repair, or a backup */
    HG_REGRESSION_STANDS, /* somebody's edit, or a mirror that its next sync heals */
} HgRegression;

/* An alert that still holds. Zeroed, it is none. */
typedef struct {
    HgRule rule; /* regressed or forked */
    int64_t since;
    GBytes *lost;   /* the newest pointer that the table lacks; NULL if it lacks only other changes */
    GBytes *stored; /* the pointer that it went back to, or the fork's; NULL for none */
} HgDamage;

/* `held` says that commits are blocked. */
typedef void (*HgDamageVisitor)(const HgName *name, const HgDamage *damage, bool held, void *data);

/* Zeroed, it is that of a table of which nothing is known. */
typedef struct {
    HgKnownState *states; /* least recently stored first */
    size_t count;
    HgLineage lineage;
    HgTrail trail;
    HgHead head;
    uint64_t clock;       /* counts changes, to tell which of two came first */
    int64_t last_seen;    /* when the table was last seen or written. It alone is not worth saving */
    HgPointer pointer;    /* the stored one, when that was last known */
    uint64_t bare_digest; /* of the last state with no pointer */
    int32_t access_time;  /* the latest ever seen */
    int32_t create_time;  /* 0 if unknown */
    bool current;         /* the last state is what the server has, for all that the guard knows */
    bool tracked;         /* the guard knows each pointer that it has forwarded since */

    bool straggled;         /* a straggler overlapped a write, and the table was not seen since its end */
    GArray *replaced;       /* uint64_t: digests of states that it, or an unanswered write, may bring back */
    int64_t replaced_until; /* how long an unanswered write is expected to */

    HgRegression regression;
    bool reported; /* the regression has had its alert. With none, a forgotten one still holds the table */
    HgDamage regressed;
    HgDamage forked;

    /* These mean nothing to another process. */
    uint64_t reply_hash; /* of the bytes in which the newest state was last seen, or 0 */
    HgPointer glimpsed;  /* a new pointer that a read showed while a write overlapped it */
    bool missed_read;    /* since a state was last seen, a write overlapped a read */
} HgHistory;

/* Leaves it zeroed. */
void hg_history_clear(HgHistory *history);

/* The memory that it takes, beyond the struct. */
size_t hg_history_size(const HgHistory *history);

/* Forgets the oldest states, down to `limit`, and moves as many pointers as go with that to the trail. */
void hg_history_trim(HgHistory *history, size_t limit);

/* For when writes may have been missed: forgets the head and all pointers. States, damage and a hold stay. */
void hg_history_forget_lineage(HgHistory *history);

/* For a blank history, of a table that is known only to be held for this regression. */
void hg_history_assume_held(HgHistory *history, const HgDamage *damage);

/* Adds what is known of another table that had the same name, as of a dropped one. */
void hg_history_inherit(HgHistory *history, const HgHistory *from, int64_t now);

/* Whether a reply with this hash tells nothing but that the table is still the same, which it notes. */
bool hg_history_repeats(HgHistory *history, uint64_t reply_hash, int64_t now);

/* The newest state, or NULL if the table is gone or a write's outcome is unknown. */
const HgKnownState *hg_history_current(const HgHistory *history);

/* Whether `state` is that one. */
bool hg_history_is_at(const HgHistory *history, const HgState *state);

/* The known state that equals `state`, or NULL. */
HgKnownState *hg_history_find(const HgHistory *history, const HgState *state);

/* Makes `state` the last known state. One that is new has the lowest certainty. */
HgKnownState *hg_history_remember(HgHistory *history, const HgState *state);
void hg_history_forget(HgHistory *history, HgKnownState *known);

void hg_history_drop_head(HgHistory *history);
HgDamage hg_damage_copy(const HgDamage *damage);
void hg_damage_clear(HgDamage *damage);

/* Adds a digest to `replaced`, and looks for one there. */
void hg_history_note_replaced(HgHistory *history, uint64_t digest);
bool hg_history_was_replaced(const HgHistory *history, uint64_t digest);

/* Whether the table has left `pointer` behind: it is earlier in the chain, abandoned, a dropped table's, or
 * that of a write which a later one superseded. */
bool hg_history_is_past(const HgHistory *history, HgPointer pointer);
bool hg_history_is_abandoned(const HgHistory *history, HgPointer pointer);

/* Whether the table mirrors one of another format, whose next sync sets any pointer right. */
bool hg_history_is_mirror(const HgHistory *history);

/* Whether the table lacks a commit, so that no other may build on it until that is restored or given up. */
bool hg_history_is_held(const HgHistory *history);

/* What is to be repaired first, or NULL. */
const HgDamage *hg_history_damage(const HgHistory *history);

/* Whether `pointer` was stored or sent, and whether it was stored. */
bool hg_history_remembers(const HgHistory *history, HgPointer pointer);
bool hg_history_saw_stored(const HgHistory *history, HgPointer pointer);

/* The state with this pointer, if the table has only ever had one; else NULL. */
const HgState *hg_history_sole_state(const HgHistory *history, HgPointer pointer);
