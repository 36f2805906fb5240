/* What a chain has lost in the end, and what an operator can do about it. */
#pragma once

#include "audit/report/chain.h"

/* Commits that are still lost. */
typedef struct {
    const HgLink *base; /* the last commit that they share with the table; NULL if there is none */
    GPtrArray *lost;    /* HgLink, oldest first */
    uint64_t commits_lost;
    uint64_t rows_lost; /* as far as the records say */
    uint64_t commits_since;
    const HgLink *fork; /* the first of those, if the table has gone on without them; else NULL */
    bool by_repointing; /* it is the newest that has not forked, so pointing the table at it loses nothing */
} HgBranch;

enum {
    HG_STEP_RECOVER, /* keep the table, and add the lost rows. Not for the branch to re-point to */
    HG_STEP_REPOINT, /* point the table at the newest lost commit */
    HG_STEP_ACCEPT,  /* offered after the last branch, for all */
    HG_STEP_COUNT,
};

/* For one branch. All of it is printable. */
typedef struct {
    char *finding;               /* one sentence on what has happened */
    char *advice[HG_STEP_COUNT]; /* NULL if the step is not to be offered */
    char *command[HG_STEP_COUNT];
    char *sql[HG_STEP_COUNT]; /* for where the command cannot run; NULL if SQL cannot quote the name */
} HgRepair;

/* HgBranch, in the order in which to repair them: the one to re-point to, and then the others, oldest first.
 * Any commit before the re-point would fork the table again. Valid until the chain changes. */
GArray *hg_chain_branches(const HgChain *chain);

/* Sets the chain's state, and returns it. */
HgTableState hg_chain_assess(HgChain *chain);
const char *hg_table_state_name(HgTableState state);

/* For the branch at `index` in hg_chain_branches. */
HgRepair hg_repair_plan(const HgChain *chain, const GArray *branches, guint index);
void hg_repair_clear(HgRepair *repair);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HgRepair, hg_repair_clear)
