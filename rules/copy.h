/* The table that a connection read last, as hashes. It shows what a write on that connection was made from,
 * but mostly proves nothing: a pooled client reads on one connection and writes on another. */
#pragma once

#include "rules/ledger/state.h"

/* Zeroed, it is none. */
typedef struct {
    HgName *name;
    HgState *state;
    int64_t time; /* of the read, by the steady clock */

    /* Set while the read may stand in for a check: it is the connection's last call, and no write overlapped
     * it. */
    int64_t lock;   /* the Hive lock that it was made under, or else 0 */
    int64_t began;  /* by the steady clock */
    uint64_t ended; /* by the fence's */
} HgCopy;

/* Replaces the copy. It only takes references, and so allocates nothing. */
void hg_copy_note(HgCopy *copy, const HgName *name, const HgState *state, int64_t now);

/* Moves the copy out, for the connection's next write. One that is too old counts as none. */
HgCopy hg_copy_take(HgCopy *copy, int64_t now);

/* Its state if it is a copy of `name`, or else NULL. */
const HgState *hg_copy_of(const HgCopy *copy, const HgName *name);

void hg_copy_clear(HgCopy *copy);
